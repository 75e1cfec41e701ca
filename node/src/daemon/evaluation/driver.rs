//! Drives a round that is open: has its starts run, here or by a fleet's worker, and stores each
//! report with all that follows from it.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use scrutineer_config::{Campaign, Digest};
use scrutineer_evaluator::Slot;
use scrutineer_ledger::LedgerError;
use scrutineer_protocol::round::{Phase, Round};
use scrutineer_protocol::{round_progress, turns};
use scrutineer_report::{Failure, Reason, Report};
use scrutineer_weights::{Judgement, Next, Step};
use tokio::time::Instant;

use super::driven::Driven;
use super::trees::Trees;
use super::{ending, images, lost_winners};
use crate::daemon::shared::{Campaigns, ChainTip, Records};
use crate::runner::comparison::{Comparison, Patch, SlotRunner};
use crate::runner::fleet::{Dispatch, Fleet};
use crate::runner::{Evaluate, Venue, run_round};

#[derive(Debug, thiserror::Error)]
#[error("round {ordinal} is void: {failure}")]
pub(super) struct VoidRound {
    ordinal: u64,
    failure: Failure,
}

pub(super) struct RoundDriver<'a> {
    pub records: &'a Records,
    pub campaigns: &'a Campaigns,
    pub driven: &'a Driven,
    pub evaluator: &'a dyn Evaluate,
    pub trees: &'a Trees<'a>,
    pub fleet: Option<&'a Fleet>,
    pub tip: &'a ChainTip,
    pub retiming_starts_per_day: Option<u32>,
    pub campaign: &'a Campaign,
}

impl RoundDriver<'_> {
    /// Runs a round's starts, and returns whether it is finished. An error is the host's: it is a
    /// [`VoidRound`], or the round goes on later.
    pub async fn drive(&self, slot: Slot, mut round: Round) -> anyhow::Result<bool> {
        let campaign = self.campaign;
        let mut reports = self.records.ledger.reports(&round)?;
        let Some(steps) = round_progress::steps_to_resume(campaign, &round, &reports) else {
            self.abandon(round).await?;
            return Ok(false);
        };

        let comparison = self.comparison(&round).await;
        let source = self
            .choose_the_source(&mut round, &comparison, &reports, &slot)
            .await?;
        round.steps = steps;
        self.store(&round)?;

        // The round forgets its job with its last start.
        let job = round.phase.job();
        let mut venue = LedgerVenue {
            records: self.records,
            campaign,
            round: &mut round,
            source,
            took_ms: 0,
            host_fault: None,
        };
        run_round(campaign, &comparison.entrants, &mut reports, &mut venue).await?;
        let host_fault = venue.host_fault;
        // A winner that sits out has its own alarm, and is no reason to rest or to shun a worker.
        let host_fault = host_fault.filter(|failure| !has_made_a_winner_sit_out(&round, failure));

        self.end_those_that_are_due()?;
        self.dismiss(job, host_fault.is_some()).await;

        if let Next::Void(failure) = round.judgement.next {
            let ordinal = round.ordinal;
            return Err(VoidRound { ordinal, failure }.into());
        }
        match host_fault {
            Some(failure) => Err(failure.into()),
            None => Ok(turns::is_finished(&round)),
        }
    }

    /// The round goes on without a patch that cannot be had, since waiting here would hold up the
    /// whole campaign. A winner then sits it out. A challenger's start fails as the host's fault,
    /// and the schedule soon has it run alone.
    async fn comparison(&self, round: &Round) -> Comparison {
        let mut patches = BTreeMap::new();
        for id in Vec::from_iter(round.entrant_ids()) {
            match self.trees.files_of_an_entrant(&round.entrants, id).await {
                Ok(files) => {
                    patches.insert(id, Patch(files));
                }
                Err(failure) => {
                    tracing::error!(submission = %id, "round {}: {}", round.ordinal, failure.detail);
                }
            }
        }
        Comparison {
            name: round.id(),
            title: format!("round {}", round.ordinal),
            seed: round.seed(),
            entrants: round.entrants.clone(),
            patches,
        }
    }

    async fn choose_the_source<'a>(
        &'a self,
        round: &mut Round,
        comparison: &'a Comparison,
        reports: &[Report],
        slot: &'a Slot,
    ) -> anyhow::Result<ReportSource<'a>> {
        // A step is stored before it runs, and its report after.
        let was_under_way = round.steps.len() > reports.len();
        let is_dispatched = round.phase.job().is_some();

        if let Some(fleet) = self.fleet
            && (is_dispatched || !was_under_way)
        {
            let dispatch = self.dispatch(fleet, round, comparison, reports).await?;
            return Ok(ReportSource::Fleet(dispatch));
        }
        if was_under_way {
            return Ok(ReportSource::Interrupted);
        }

        round.provenance.hardware = Some(self.evaluator.machine(slot).await);
        let runner = SlotRunner {
            evaluator: self.evaluator,
            slot,
            campaign: self.campaign,
            comparison,
        };
        // The images of winners whose credits have settled are not kept.
        if round.entrants.purpose.is_retiming() {
            runner.build_ahead().await;
        }
        Ok(ReportSource::ThisHost(runner))
    }

    /// Gives the round to a fleet's worker, or finds the one that has had it since before a
    /// restart.
    async fn dispatch<'a>(
        &self,
        fleet: &'a Fleet,
        round: &mut Round,
        comparison: &'a Comparison,
        reports: &[Report],
    ) -> anyhow::Result<Dispatch<'a>> {
        let job = match round.phase.job() {
            Some(job) => job,
            None => {
                let kept_images = images::kept_by_a_judge(
                    &self.records.ledger,
                    self.campaigns,
                    self.tip.head(),
                    self.retiming_starts_per_day,
                )?;
                let file = Fleet::job_file(self.campaign, comparison, reports, kept_images)?;

                // Stored first, or the clean-up of jobs could take it for a leftover.
                round.phase = Phase::Dispatched { job: file.id };
                self.store(round)?;
                fleet.submit(self.campaign, file).await?
            }
        };
        let dispatch = fleet.dispatch(job, self.campaign, comparison);

        let has_begun = round.steps.len() != reports.len();
        if !has_begun && let Err(failure) = dispatch.until_ready().await? {
            // No start has run, so the round stays as it is for the next worker.
            round.phase = Phase::Running;
            self.store(round)?;
            fleet.dismiss(job, true).await;

            let ordinal = round.ordinal;
            anyhow::bail!("no worker began round {ordinal}: {}", failure.detail);
        }
        Ok(dispatch)
    }

    /// A round that another release began may have run its starts in another order, so its reports
    /// cannot be used.
    async fn abandon(&self, mut round: Round) -> anyhow::Result<()> {
        let job = round.phase.job();
        round_progress::abandon(&mut round);

        let mut update = self.records.update();
        ending::record_judgement(&self.records.ledger, &round, &mut update)?;
        update.commit()?;

        self.end_those_that_are_due()?;
        self.dismiss(job, false).await;
        Ok(())
    }

    async fn dismiss(&self, job: Option<Digest>, has_failed: bool) {
        if let Some(fleet) = self.fleet
            && let Some(job) = job
        {
            fleet.dismiss(job, has_failed).await;
        }
    }

    fn store(&self, round: &Round) -> Result<(), LedgerError> {
        let mut update = self.records.update();
        update.round(round);
        update.commit()
    }

    fn end_those_that_are_due(&self) -> anyhow::Result<()> {
        let mut lock = self.driven.lock();
        ending::end_in_turn(self.records, self.campaigns, self.campaign, &mut lock)?;
        Ok(())
    }
}

/// `failure` is that of the round's newest start.
fn has_made_a_winner_sit_out(round: &Round, failure: &Failure) -> bool {
    let Some(id) = round.steps.last().and_then(|step| step.contender.entry()) else {
        return false;
    };
    let is_a_winner = round.entrants.winners().contains(&id);
    let sits_out = lost_winners::why_it_sits_out(round, id).is_some();
    failure.reason == Reason::PatchUnavailable && is_a_winner && sits_out
}

enum ReportSource<'a> {
    ThisHost(SlotRunner<'a>),
    Fleet(Dispatch<'a>),
    /// The node stopped during a start, and no fleet's worker went on with it.
    Interrupted,
}

/// Stores each report as it comes, and stops at the first fault of the host.
struct LedgerVenue<'a> {
    records: &'a Records,
    campaign: &'a Campaign,
    round: &'a mut Round,
    source: ReportSource<'a>,
    /// How long the newest report was waited for.
    took_ms: u64,
    host_fault: Option<Failure>,
}

impl Venue for LedgerVenue<'_> {
    type Error = anyhow::Error;

    async fn start(&mut self, step: &Step, earlier: &[Report]) -> anyhow::Result<Report> {
        let ordinal = self.round.ordinal;
        let provenance = &mut self.round.provenance;
        let began_at = Instant::now();
        let report = match &self.source {
            ReportSource::ThisHost(runner) => runner.start(step, earlier, provenance).await,
            ReportSource::Fleet(dispatch) => {
                dispatch.report(earlier.len() + 1, step, provenance).await?
            }
            ReportSource::Interrupted => {
                let detail = format!("in round {ordinal}");
                Err(Failure::new(Reason::Interrupted, detail))
            }
        };
        self.took_ms = began_at.elapsed().as_millis() as u64;
        Ok(report)
    }

    async fn record(
        &mut self,
        step: &Step,
        report: &Report,
        judgement: &Judgement,
    ) -> anyhow::Result<ControlFlow<()>> {
        self.host_fault = round_progress::host_fault(step, report).cloned();
        let has_host_failed = self.host_fault.is_some();

        // A report is filed under the round's newest step, so it goes in before the next is added.
        let mut update = self.records.update();
        update.report(self.campaign, self.round, report, self.took_ms);
        round_progress::after_a_start(self.round, judgement.clone(), has_host_failed);
        ending::record_judgement(&self.records.ledger, self.round, &mut update)?;
        update.commit()?;

        Ok(if has_host_failed {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        })
    }
}
