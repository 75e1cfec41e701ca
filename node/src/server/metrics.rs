//! `/metrics`, for Prometheus. Every figure comes from the ledger, so none starts again at a restart.

use std::collections::BTreeMap;

use axum::http::header;
use axum::response::IntoResponse;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use scrutineer_ledger::{STAGE_BUCKETS_S, Tallies};
use scrutineer_protocol::alarm::AlarmKind;
use scrutineer_protocol::pay::mechanisms;
use scrutineer_report::Reason;

use super::error::{ApiError, Result};
use super::site::{Shared, Site};

/// A patch can choose how much memory it takes, and so spell out held-out prompts to whoever reads an exact figure.
const COARSE_MEMORY_STEP: u64 = 16 << 30;

type Labels = Vec<(&'static str, String)>;

#[derive(Debug, Default)]
struct Snapshot {
    /// By name and help.
    gauges: BTreeMap<(&'static str, &'static str), Vec<(Labels, f64)>>,
    tallies: Tallies,
}

/// Metrics in the OpenMetrics text format.
#[utoipa::path(get, path = "/metrics", tag = "operators", responses((status = 200, content_type = "application/openmetrics-text")))]
pub(super) async fn metrics(site: Shared) -> Result<impl IntoResponse> {
    let mut snapshot = Snapshot {
        tallies: site.ledger.tallies()?,
        ..Snapshot::default()
    };
    snapshot.chain(&site)?;
    snapshot.campaigns(&site)?;
    snapshot.gpus(&site).await?;
    let (mut registry, mut text) = (Registry::with_prefix("scrutineer"), String::new());
    registry.register_collector(Box::new(snapshot));
    prometheus_client::encoding::text::encode(&mut text, &registry)
        .map_err(|error| ApiError::unavailable("metrics", error))?;
    Ok((
        [(
            header::CONTENT_TYPE,
            "application/openmetrics-text; version=1.0.0; charset=utf-8",
        )],
        text,
    ))
}

impl Snapshot {
    fn gauge(
        &mut self,
        name: &'static str,
        help: &'static str,
        labels: &[(&'static str, &dyn ToString)],
        value: f64,
    ) {
        let labels = labels
            .iter()
            .map(|(name, value)| (*name, value.to_string()))
            .collect();
        self.gauges
            .entry((name, help))
            .or_default()
            .push((labels, value));
    }

    fn chain(&mut self, site: &Site) -> Result<()> {
        let (ledger, alarms) = (&site.ledger, site.alarms()?);
        let (head, cursor) = (ledger.head()?, ledger.cursor()?.unwrap_or_default());
        self.gauge(
            "healthy",
            "1 while no alarm stands.",
            &[],
            alarms.is_empty().into(),
        );
        for kind in AlarmKind::ALL {
            self.gauge(
                "alarm",
                "1 while this alarm stands.",
                &[("kind", &kind)],
                alarms.iter().any(|it| it.kind == kind).into(),
            );
        }
        self.gauge(
            "finalized_block",
            "The newest finalized block that the node has heard of.",
            &[],
            head.0 as f64,
        );
        self.gauge(
            "block_lag",
            "Finalized blocks that it has yet to read.",
            &[],
            head.next().since(cursor) as f64,
        );
        let read_at = ledger.read_at()?.unwrap_or(0) as f64 / 1000.0;
        self.gauge(
            "last_block_read_timestamp_seconds",
            "When it last read a block.",
            &[],
            read_at,
        );

        for mechanism in mechanisms(&site.in_force()?) {
            if let Some(block) = ledger.weights_set_at(mechanism)? {
                let help = "Blocks since weights were last read back from the chain.";
                self.gauge(
                    "blocks_since_weights_set",
                    help,
                    &[("mechanism", &mechanism)],
                    head.since(block) as f64,
                );
            }
        }
        Ok(())
    }

    fn campaigns(&mut self, site: &Site) -> Result<()> {
        for campaign in site.in_force()? {
            let labels: &[(_, &dyn ToString)] = &[("campaign", &campaign.id)];
            self.gauge(
                "queue_length",
                "Submissions on their way to a round.",
                labels,
                self.tallies.waiting(campaign.id) as f64,
            );
            if let Some(oldest) = site.ledger.waiting(campaign.id).next().transpose()? {
                let since = site.ledger.submission(oldest)?.committed_at_ms() as f64 / 1000.0;
                self.gauge(
                    "queue_oldest_timestamp_seconds",
                    "When the oldest of them was taken in.",
                    labels,
                    since,
                );
            }
            for (state, count) in self
                .tallies
                .states
                .get(&campaign.id)
                .cloned()
                .unwrap_or_default()
            {
                self.gauge(
                    "submissions",
                    "Submissions by latest state.",
                    &[labels[0], ("state", &state)],
                    count as f64,
                );
            }
        }
        Ok(())
    }

    async fn gpus(&mut self, site: &Site) -> Result<()> {
        let most = site
            .in_force()?
            .iter()
            .map(|campaign| campaign.hardware.gpu_count)
            .max();
        let needed = most.filter(|_| site.runs_rounds_here).unwrap_or(0);
        let gpus = if needed > 0 {
            site.gpus.gpus().await
        } else {
            Vec::new()
        };
        self.gauge(
            "gpus_needed",
            "The most GPUs that a campaign needs on this host.",
            &[],
            needed.into(),
        );
        self.gauge(
            "gpus_visible",
            "GPUs that the driver shows, where any are needed.",
            &[],
            gpus.len() as f64,
        );
        let has_secrets = site
            .in_force()?
            .iter()
            .any(|campaign| campaign.workload.held_out.is_some());
        let memory_step = if has_secrets { COARSE_MEMORY_STEP } else { 1 };
        for gpu in gpus {
            let memory_used = gpu
                .memory_used_bytes
                .map(|bytes| (bytes - bytes % memory_step) as f64);
            for (name, help, value) in [
                (
                    "gpu_temperature_celsius",
                    "A GPU's temperature.",
                    gpu.celsius.map(f64::from),
                ),
                (
                    "gpu_memory_used_bytes",
                    "A GPU's memory in use.",
                    memory_used,
                ),
                (
                    "gpu_uncorrected_errors",
                    "A GPU's uncorrected ECC errors since its driver loaded.",
                    gpu.uncorrected_errors.map(|count| count as f64),
                ),
                (
                    "gpu_slowed",
                    "1 while a GPU's hardware slows it for heat or power.",
                    Some(gpu.is_slowed.into()),
                ),
            ] {
                value.into_iter().for_each(|value| {
                    self.gauge(
                        name,
                        help,
                        &[("gpu", &gpu.index), ("name", &gpu.name)],
                        value,
                    )
                });
            }
        }
        Ok(())
    }
}

impl Collector for Snapshot {
    fn encode(&self, mut encoder: DescriptorEncoder) -> std::fmt::Result {
        for ((name, help), samples) in &self.gauges {
            let mut metric = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (labels, value) in samples {
                if labels.is_empty() {
                    metric.encode_gauge(value)
                } else {
                    metric.encode_family(labels)?.encode_gauge(value)
                }?;
            }
        }
        // Each blame is there from the start, so that its first fault shows as an increase.
        let mut by_blame =
            BTreeMap::from(["miner", "unclear", "host"].map(|blame| (blame.to_owned(), 0)));
        for (code, count) in &self.tallies.faults {
            let reason = serde_json::from_value::<Reason>(code.as_str().into());
            *by_blame
                .entry(reason.map_or("unclear".into(), |it| {
                    format!("{:?}", it.blame()).to_lowercase()
                }))
                .or_default() += count;
        }
        let mut faults = encoder.encode_descriptor(
            "faults",
            "Failures in submissions' logs, by blame.",
            None,
            MetricType::Counter,
        )?;
        for (blame, count) in by_blame {
            faults
                .encode_family(&[("blame", blame)])?
                .encode_counter::<NoLabelSet, u64, u64>(&count, None)?;
        }
        let help = "How long submissions stayed in each stage.";
        let mut stays = encoder.encode_descriptor(
            "stage_duration_seconds",
            help,
            None,
            MetricType::Histogram,
        )?;
        for (stage, stay) in &self.tallies.stays {
            let (buckets, labels) = (
                Vec::from_iter(STAGE_BUCKETS_S.into_iter().zip(stay.counts)),
                [("stage", stage.as_str())],
            );
            let (sum, count) = (stay.sum_ms as f64 / 1000.0, stay.counts.iter().sum());
            stays
                .encode_family(&labels)?
                .encode_histogram::<NoLabelSet>(sum, count, &buckets, None)?;
        }
        Ok(())
    }
}
