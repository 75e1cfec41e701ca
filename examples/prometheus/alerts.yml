# Alert rules for a Scrutineer node that Prometheus scrapes as the job `scrutineer`. Block counts assume 12 s blocks.
groups:
  - name: scrutineer
    rules:
      - alert: ScrutineerDown
        expr: up{job="scrutineer"} == 0
        for: 2m
        labels: {severity: page}
        annotations: {summary: "The node does not answer."}
      - alert: ScrutineerAlarm
        expr: scrutineer_alarm == 1
        labels: {severity: page}
        annotations: {summary: "The alarm {{ $labels.kind }} stands. `scrutineer status` gives its cause."}
      - alert: ScrutineerBehindTheChain
        expr: scrutineer_block_lag > 25
        for: 10m
        labels: {severity: page}
        annotations: {summary: "The node is {{ $value }} blocks behind."}
      # Four epochs of 360 blocks leave time to act before the usual activity cutoff of 5,000.
      - alert: ScrutineerWeightsAreOld
        expr: scrutineer_blocks_since_weights_set > 1440
        labels: {severity: page}
        annotations: {summary: "No weights were read back from the chain for {{ $value }} blocks."}
      - alert: ScrutineerQueueIsSlow
        expr: time() - scrutineer_queue_oldest_timestamp_seconds > 6 * 3600
        labels: {severity: warn}
        annotations: {summary: "A submission has waited more than 6 hours for a round."}
      - alert: ScrutineerHostFaults
        expr: increase(scrutineer_faults_total{blame="host"}[1h]) > 5
        labels: {severity: warn}
        annotations: {summary: "The host keeps failing, so submissions are queued again."}
      # The alarm `panel_stalled` comes only once too few seats are left for a verdict.
      - alert: ScrutineerSeatIsSilent
        expr: scrutineer_seat_alive == 0
        for: 30m
        labels: {severity: warn}
        annotations: {summary: "Seat {{ $labels.seat }} has stopped reporting."}
      - alert: ScrutineerGpuMissing
        expr: scrutineer_gpus_visible < scrutineer_gpus_needed
        for: 5m
        labels: {severity: page}
        annotations: {summary: "The driver shows fewer GPUs than a campaign needs."}
      - alert: ScrutineerGpuUnwell
        expr: scrutineer_gpu_uncorrected_errors > 0 or scrutineer_gpu_slowed == 1
        for: 5m
        labels: {severity: warn}
        annotations: {summary: "GPU {{ $labels.gpu }} has memory errors, or is slowed by heat or power."}
