//! `/metrics`, for Prometheus. Every count comes from the ledger, so none starts again at a
//! restart.

mod catalogue;
#[cfg(test)]
mod reference;

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::http::header;
use axum::response::IntoResponse;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::registry::Registry;
use scrutineer_config::{Campaign, CampaignId};
use scrutineer_evaluator::Gpu;
use scrutineer_ledger::{Costs, STAGE_BUCKETS_S, Tallies};
use scrutineer_protocol::accounts::gpu_seconds;
use scrutineer_protocol::alarm::AlarmKind;
use scrutineer_protocol::api::panels::SeatView;
use scrutineer_protocol::api::rounds::RoundKind;
use scrutineer_protocol::api::stacking::TreeState;
use scrutineer_protocol::pay::mechanisms;
use scrutineer_report::{Blame, Reason};
use scrutineer_weights::CreditStatus;

use self::catalogue::{Labels, Metric, PREFIX};
use super::error::{ApiError, Result};
use super::site::{Shared, Site};

/// A patch can choose how much memory it takes, and so spell out held-out prompts, or a challenger
/// that it is merged with, to whoever reads an exact figure.
const COARSE_MEMORY_STEP: u64 = 16 << 30;

/// Their blame is the host's only so that they cost a miner nothing. No operator need hear of them.
const NOBODYS_FAULT: [Reason; 4] = [
    Reason::Deferred,
    Reason::MergeFailed,
    Reason::NeedsRebase,
    Reason::LeaderFailing,
];

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The figures at one moment.
#[derive(Debug)]
struct Snapshot {
    gauges: BTreeMap<Metric, Vec<Sample>>,
    tallies: Tallies,
    costs: Vec<(Arc<Campaign>, Costs)>,
}

#[derive(Debug)]
struct Sample {
    labels: Labels,
    value: f64,
}

/// The node's metrics for Prometheus, in the OpenMetrics text format.
#[utoipa::path(
    get, path = "/metrics", tag = "operators",
    responses((status = 200, content_type = "application/openmetrics-text"))
)]
pub(super) async fn metrics(site: Shared) -> Result<impl IntoResponse> {
    let mut snapshot = Snapshot {
        gauges: BTreeMap::new(),
        tallies: site.tallies()?,
        costs: Vec::new(),
    };
    snapshot.add_alarms(&site)?;
    snapshot.add_chain(&site)?;
    snapshot.add_consensus(&site)?;
    snapshot.add_campaigns(&site)?;
    snapshot.add_rounds(&site)?;
    snapshot.add_trees(&site)?;
    snapshot.add_panels(&site)?;
    snapshot.add_gpus(&site).await?;

    let mut registry = Registry::with_prefix(PREFIX);
    registry.register_collector(Box::new(snapshot));
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)
        .map_err(|error| ApiError::unavailable("metrics", error))?;
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], text))
}

impl Snapshot {
    fn gauge(&mut self, metric: Metric, labels: &[&dyn ToString], value: f64) {
        let labels = metric.labels(labels);
        let samples = self.gauges.entry(metric).or_default();
        samples.push(Sample { labels, value });
    }

    fn add_alarms(&mut self, site: &Site) -> Result<()> {
        let alarms = site.alarms()?;
        self.gauge(Metric::Healthy, &[], alarms.is_empty().into());
        for &kind in AlarmKind::ALL {
            let stands = alarms.iter().any(|alarm| alarm.kind == kind);
            self.gauge(Metric::Alarm, &[&kind], stands.into());
        }
        Ok(())
    }

    fn add_chain(&mut self, site: &Site) -> Result<()> {
        let ledger = &site.ledger;
        let head = ledger.head()?;
        let cursor = ledger.cursor()?.unwrap_or_default();
        let read_at_s = ledger.read_at()?.unwrap_or(0) as f64 / 1000.0;
        self.gauge(Metric::FinalizedBlock, &[], head.0 as f64);
        self.gauge(Metric::BlockLag, &[], head.next().since(cursor) as f64);
        self.gauge(Metric::LastBlockRead, &[], read_at_s);

        for mechanism in mechanisms(&site.in_force()?) {
            if let Some(block) = ledger.weights_set_at(mechanism)? {
                self.gauge(
                    Metric::BlocksSinceWeightsSet,
                    &[&mechanism],
                    head.since(block) as f64,
                );
            }
        }
        Ok(())
    }

    fn add_consensus(&mut self, site: &Site) -> Result<()> {
        for mechanism in mechanisms(&site.in_force()?) {
            let Some(reading) = site.ledger.consensus_reading(mechanism)? else {
                continue;
            };
            let labels: &[&dyn ToString] = &[&mechanism];
            self.gauge(
                Metric::ValidatorsDiffering,
                labels,
                reading.differing() as f64,
            );
            if let Some(trust) = reading.trust {
                self.gauge(Metric::ValidatorTrust, labels, trust);
            }
            if let Some(trust) = reading.best_trust {
                self.gauge(Metric::BestValidatorTrust, labels, trust);
            }
        }
        Ok(())
    }

    fn add_campaigns(&mut self, site: &Site) -> Result<()> {
        for campaign in site.in_force()? {
            let id = campaign.id;
            let listed = site.campaign(id)?;
            let holdups = site.holdups(&listed)?;
            // These tallies have no sealed submission as waiting.
            let parked = holdups.parked.len() as u64;
            let in_line = self.tallies.waiting(id).saturating_sub(parked);
            self.gauge(Metric::QueueLength, &[&id], in_line as f64);

            let oldest = holdups.in_line(&site.ledger, id).next().transpose()?;
            if let Some(oldest) = oldest {
                let since_s = site.ledger.submission(oldest)?.committed_at_ms() as f64 / 1000.0;
                self.gauge(Metric::QueueOldest, &[&id], since_s);
            }

            let states = self.tallies.states.get(&id).cloned().unwrap_or_default();
            for (state, count) in states {
                self.gauge(Metric::Submissions, &[&id, &state], count as f64);
            }
        }
        Ok(())
    }

    fn add_rounds(&mut self, site: &Site) -> Result<()> {
        for campaign in site.in_force()? {
            let id = campaign.id;
            let embargo = site.embargo(id)?;
            let mut winners = site.ledger.grounds(id)?.winners;
            winners.retain(|winner| !embargo.is_sealed(winner.id()));
            let settling = winners
                .iter()
                .filter(|it| it.status == CreditStatus::Settling);
            self.gauge(Metric::CreditsSettling, &[&id], settling.count() as f64);
            self.costs.push((campaign, site.costs(id)?));
        }
        Ok(())
    }

    fn add_trees(&mut self, site: &Site) -> Result<()> {
        for campaign in site.in_force()? {
            let Some(view) = site.ledger.tree_view(&campaign)? else {
                continue;
            };
            for state in TreeState::ALL {
                let count = view.states.iter().filter(|it| it.state == state).count();
                self.gauge(Metric::TreeWinners, &[&campaign.id, &state], count as f64);
            }
        }
        Ok(())
    }

    fn add_panels(&mut self, site: &Site) -> Result<()> {
        let block = site.next_block()?;
        for campaign in site.in_force()? {
            // Its seats have nothing more to report once it has ended.
            let panel = site.ledger.panel(&campaign)?;
            let Some(panel) = panel.filter(|_| !campaign.has_ended_at(block)) else {
                continue;
            };
            self.gauge(
                Metric::PanelSeatsNeeded,
                &[&campaign.id],
                panel.seating.quorum().needed() as f64,
            );
            for seat in &panel.seating.seats {
                self.add_seat(campaign.id, &SeatView::of(&panel, *seat, block));
            }
        }
        Ok(())
    }

    /// Its counts are gauges, since they begin again if it leaves the panel and returns.
    fn add_seat(&mut self, campaign: CampaignId, seat: &SeatView) {
        let labels: &[&dyn ToString] = &[&campaign, &seat.hotkey];
        self.gauge(Metric::SeatAlive, labels, seat.is_alive.into());
        self.gauge(Metric::SeatVerdicts, labels, seat.verdicts as f64);
        self.gauge(Metric::SeatLateVerdicts, labels, seat.late as f64);
        self.gauge(Metric::SeatOutvotedVerdicts, labels, seat.outvoted as f64);
    }

    async fn add_gpus(&mut self, site: &Site) -> Result<()> {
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
        self.gauge(Metric::GpusNeeded, &[], needed.into());
        self.gauge(Metric::GpusVisible, &[], gpus.len() as f64);

        let has_secrets = site
            .in_force()?
            .iter()
            .any(|campaign| campaign.workload.held_out.is_some() || campaign.emission.stacks);
        let memory_step = if has_secrets { COARSE_MEMORY_STEP } else { 1 };
        for gpu in &gpus {
            self.add_gpu(gpu, memory_step);
        }
        Ok(())
    }

    /// Its memory is rounded down to a multiple of `memory_step`.
    fn add_gpu(&mut self, gpu: &Gpu, memory_step: u64) {
        let labels: &[&dyn ToString] = &[&gpu.index, &gpu.name];
        if let Some(celsius) = gpu.celsius {
            self.gauge(Metric::GpuTemperature, labels, celsius.into());
        }
        if let Some(bytes) = gpu.memory_used_bytes {
            self.gauge(
                Metric::GpuMemoryUsed,
                labels,
                (bytes - bytes % memory_step) as f64,
            );
        }
        if let Some(count) = gpu.uncorrected_errors {
            self.gauge(Metric::GpuUncorrectedErrors, labels, count as f64);
        }
        self.gauge(Metric::GpuSlowed, labels, gpu.is_slowed.into());
    }

    fn encode_gauges(&self, encoder: &mut DescriptorEncoder) -> std::fmt::Result {
        for (gauge, samples) in &self.gauges {
            let mut metric = gauge.describe(encoder)?;
            for Sample { labels, value } in samples {
                if labels.is_empty() {
                    metric.encode_gauge(value)?;
                } else {
                    metric.encode_family(labels)?.encode_gauge(value)?;
                }
            }
        }
        Ok(())
    }

    fn encode_faults(&self, encoder: &mut DescriptorEncoder) -> std::fmt::Result {
        // Each blame is there from the start, so that its first fault shows as an increase.
        let blames = [Blame::Miner, Blame::Unclear, Blame::Host];
        let mut by_blame = BTreeMap::from(blames.map(|blame| (label_of(blame), 0_u64)));
        for (code, count) in &self.tallies.faults {
            let reason = serde_json::from_value::<Reason>(code.as_str().into()).ok();
            if reason.is_some_and(|reason| NOBODYS_FAULT.contains(&reason)) {
                continue;
            }
            let blame = reason.map_or(Blame::Unclear, |reason| reason.blame());
            *by_blame.entry(label_of(blame)).or_default() += count;
        }

        let mut faults = Metric::Faults.describe(encoder)?;
        for (blame, count) in by_blame {
            let labels = Metric::Faults.labels(&[&blame]);
            faults
                .encode_family(&labels)?
                .encode_counter::<NoLabelSet, u64, u64>(&count, None)?;
        }
        Ok(())
    }

    fn encode_gpu_seconds(&self, encoder: &mut DescriptorEncoder) -> std::fmt::Result {
        let mut counter = Metric::GpuSeconds.describe(encoder)?;
        for (campaign, costs) in &self.costs {
            let by_kind = [
                (RoundKind::Race, costs.races),
                (RoundKind::Retiming, costs.retimings),
            ];
            for (kind, spent) in by_kind {
                for (part, slot_ms) in spent.parts() {
                    let labels = Metric::GpuSeconds.labels(&[&campaign.id, &kind, &part]);
                    let seconds = gpu_seconds(campaign, slot_ms);
                    counter
                        .encode_family(&labels)?
                        .encode_counter::<NoLabelSet, f64, u64>(&seconds, None)?;
                }
            }
        }
        Ok(())
    }

    fn encode_verdicts(&self, encoder: &mut DescriptorEncoder) -> std::fmt::Result {
        let mut counter = Metric::Verdicts.describe(encoder)?;
        for (campaign, costs) in &self.costs {
            let labels = Metric::Verdicts.labels(&[&campaign.id]);
            counter
                .encode_family(&labels)?
                .encode_counter::<NoLabelSet, u64, u64>(&costs.verdicts, None)?;
        }
        Ok(())
    }

    fn encode_stage_durations(&self, encoder: &mut DescriptorEncoder) -> std::fmt::Result {
        let mut stays = Metric::StageDuration.describe(encoder)?;
        for (stage, stay) in &self.tallies.stays {
            let labels = Metric::StageDuration.labels(&[stage]);
            let buckets = Vec::from_iter(STAGE_BUCKETS_S.into_iter().zip(stay.counts));
            let sum_s = stay.sum_ms as f64 / 1000.0;
            let count = stay.counts.iter().sum();
            stays
                .encode_family(&labels)?
                .encode_histogram::<NoLabelSet>(sum_s, count, &buckets, None)?;
        }
        Ok(())
    }
}

fn label_of(blame: Blame) -> &'static str {
    match blame {
        Blame::Miner => "miner",
        Blame::Unclear => "unclear",
        Blame::Host => "host",
    }
}

impl Collector for Snapshot {
    fn encode(&self, mut encoder: DescriptorEncoder) -> std::fmt::Result {
        self.encode_gauges(&mut encoder)?;
        self.encode_faults(&mut encoder)?;
        self.encode_gpu_seconds(&mut encoder)?;
        self.encode_verdicts(&mut encoder)?;
        self.encode_stage_durations(&mut encoder)
    }
}
