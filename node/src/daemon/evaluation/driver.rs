//! Drives a round that is open: has its starts run, here or by a fleet's worker, and stores each
//! report with all that follows from it.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use scrutineer_config::Campaign;
use scrutineer_evaluator::Slot;
use scrutineer_ledger::LedgerError;
use scrutineer_protocol::round::{Phase, Round};
use scrutineer_protocol::round_progress;
use scrutineer_report::{Failure, Reason, Report};
use scrutineer_weights::{Confirmation, Judgement, Next, Step};

use super::driven::Driven;
use super::ending;
use crate::daemon::shared::{Campaigns, Records};
use crate::daemon::stored_patches;
use crate::runner::comparison::{Comparison, Patch, SlotRunner};
use crate::runner::fleet::{Dispatch, Fleet};
use crate::runner::{Evaluate, Venue, run_round};

pub(super) struct RoundDriver<'a> {
    pub records: &'a Records,
    pub campaigns: &'a Campaigns,
    pub driven: &'a Driven,
    pub evaluator: &'a dyn Evaluate,
    pub fleet: Option<&'a Fleet>,
    pub campaign: &'a Campaign,
}

impl RoundDriver<'_> {
    /// Runs a round's starts. An error is the host's: the round is then void, or goes on later.
    pub async fn drive(&self, slot: Slot, mut round: Round) -> anyhow::Result<()> {
        let campaign = self.campaign;
        let mut reports = self.records.ledger.reports(&round)?;
        let Some(steps) = round_progress::steps_to_resume(campaign, &round, &reports) else {
            return self.abandon(round);
        };

        let comparison = self.comparison(&round)?;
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
            host_fault: None,
        };
        run_round(campaign, &comparison.entrants, &mut reports, &mut venue).await?;
        let host_fault = venue.host_fault;

        if round.phase == Phase::AwaitingItsTurn {
            round.judgement.confirmations.iter().for_each(announce);
        }
        self.end_those_that_are_due()?;
        if let Some(fleet) = self.fleet
            && let Some(job) = job
        {
            fleet.dismiss(job, host_fault.is_some()).await;
        }

        if let Next::Void(failure) = &round.judgement.next {
            anyhow::bail!("round {} is void: {failure}", round.ordinal);
        }
        match host_fault {
            Some(failure) => Err(failure.into()),
            None => Ok(()),
        }
    }

    /// It leaves out a patch that is lost or damaged, so that only that entry's start fails.
    fn comparison(&self, round: &Round) -> Result<Comparison, LedgerError> {
        let ledger = &self.records.ledger;
        let mut patches = BTreeMap::new();
        for id in round.entrant_ids() {
            let entrant = ledger.submission(id)?;
            if let Some(patch) = stored_patches::if_sound(ledger, &entrant) {
                patches.insert(id, Patch(patch));
            }
        }

        Ok(Comparison {
            name: round.id(),
            title: format!("round {}", round.ordinal),
            seed: round.seed(),
            entrants: round.entrants.clone(),
            patches,
        })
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
        Ok(ReportSource::ThisHost(SlotRunner {
            evaluator: self.evaluator,
            slot,
            campaign: self.campaign,
            comparison,
        }))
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
                // Stored first, or the clean-up of jobs could take it for a leftover.
                let file = Fleet::job_file(self.campaign, comparison, reports)?;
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
    fn abandon(&self, mut round: Round) -> anyhow::Result<()> {
        round_progress::abandon(&mut round);

        let mut update = self.records.update();
        ending::record_judgement(&self.records.ledger, &round, &mut update)?;
        update.commit()?;
        self.end_those_that_are_due()
    }

    fn store(&self, round: &Round) -> Result<(), LedgerError> {
        let mut update = self.records.update();
        update.round(round);
        update.commit()
    }

    fn end_those_that_are_due(&self) -> anyhow::Result<()> {
        let lock = self.driven.lock();
        ending::end_in_turn(self.records, self.campaigns, self.campaign, &lock)?;
        Ok(())
    }
}

fn announce(confirmation: &Confirmation) {
    let Confirmation {
        challenger,
        gain,
        pairs,
        decision,
        ..
    } = *confirmation;
    tracing::info!(
        submission = %challenger,
        "submission {challenger}: gain {gain:.3} over {pairs} fresh pair(s): {decision:?}"
    );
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
    host_fault: Option<Failure>,
}

impl Venue for LedgerVenue<'_> {
    type Error = anyhow::Error;

    async fn start(&mut self, step: &Step, earlier: &[Report]) -> anyhow::Result<Report> {
        let ordinal = self.round.ordinal;
        let provenance = &mut self.round.provenance;
        match &self.source {
            ReportSource::ThisHost(runner) => Ok(runner.start(step, earlier, provenance).await),
            ReportSource::Fleet(dispatch) => {
                dispatch.report(earlier.len() + 1, step, provenance).await
            }
            ReportSource::Interrupted => {
                let failure = Failure::new(Reason::Interrupted, format!("in round {ordinal}"));
                Ok(Err(failure))
            }
        }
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
        update.report(self.campaign, self.round, report);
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
