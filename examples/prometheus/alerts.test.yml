# For `promtool test rules`: a well node raises nothing, and an unwell one raises every alert.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="scrutineer"}', values: 1x420}
      - {series: 'scrutineer_alarm{kind="cannot_build"}', values: 0x420}
      - {series: scrutineer_block_lag, values: 0x414 100x5}
      - {series: scrutineer_blocks_since_weights_set, values: 720x420}
      - {series: scrutineer_queue_oldest_timestamp_seconds, values: 0+60x420}
      - {series: 'scrutineer_faults_total{blame="host"}', values: 9x420}
      - {series: 'scrutineer_faults_total{blame="miner"}', values: 0+1x420}
      - {series: 'scrutineer_seat_alive{seat="a"}', values: 1x410 0x9}
      - {series: scrutineer_gpus_visible, values: 8x420}
      - {series: scrutineer_gpus_needed, values: 8x420}
      - {series: 'scrutineer_gpu_uncorrected_errors{gpu="0"}', values: 0x420}
      - {series: 'scrutineer_gpu_slowed{gpu="1"}', values: 0x420}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 7h, exp_samples: []}
  - interval: 1m
    input_series:
      - {series: 'up{job="scrutineer"}', values: 0x420}
      - {series: 'scrutineer_alarm{kind="cannot_build"}', values: 1x420}
      - {series: scrutineer_block_lag, values: 100x420}
      - {series: scrutineer_blocks_since_weights_set, values: 0+5x420}
      - {series: scrutineer_queue_oldest_timestamp_seconds, values: 0x420}
      - {series: 'scrutineer_faults_total{blame="host"}', values: 0+1x420}
      - {series: 'scrutineer_seat_alive{seat="a"}', values: 0x420}
      - {series: scrutineer_gpus_visible, values: 7x420}
      - {series: scrutineer_gpus_needed, values: 8x420}
      - {series: 'scrutineer_gpu_uncorrected_errors{gpu="0"}', values: 2x420}
      - {series: 'scrutineer_gpu_slowed{gpu="1"}', values: 1x420}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 7h
        exp_samples:
          - {labels: '{alertname="ScrutineerDown"}', value: 1}
          - {labels: '{alertname="ScrutineerAlarm"}', value: 1}
          - {labels: '{alertname="ScrutineerBehindTheChain"}', value: 1}
          - {labels: '{alertname="ScrutineerWeightsAreOld"}', value: 1}
          - {labels: '{alertname="ScrutineerQueueIsSlow"}', value: 1}
          - {labels: '{alertname="ScrutineerHostFaults"}', value: 1}
          - {labels: '{alertname="ScrutineerSeatIsSilent"}', value: 1}
          - {labels: '{alertname="ScrutineerGpuMissing"}', value: 1}
          - {labels: '{alertname="ScrutineerGpuUnwell"}', value: 2}
