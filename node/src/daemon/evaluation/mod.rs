//! Does a campaign's builds and rounds. Where they share cores, one worker does both in turn, so
//! that nothing disturbs a timing. Otherwise builds have one worker, and each slot has one.
//!
//! [`scrutineer_protocol::schedule`] decides what comes next.

mod builds;
mod copies;
mod driven;
mod driver;
mod ending;
mod health;
mod images;
pub(super) mod opening;
mod scheduler;
mod spans;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

pub(super) use driven::Driven;
use driver::RoundDriver;
use health::{Health, HealthByCampaign};
pub(super) use images::remove_spent_images;
use scheduler::{Scheduler, Work};
use scrutineer_config::{Campaign, CampaignId};
use scrutineer_evaluator::Slot;
use scrutineer_ledger::{LedgerError, Reader};
use scrutineer_protocol::alarm::AlarmKind;
use scrutineer_protocol::round::Round;
pub(super) use scrutineer_protocol::schedule::Duty;
use scrutineer_protocol::submission::Submission;
use scrutineer_report::Reason;
pub(super) use spans::submission_span;
use tokio::time::Instant;
use tracing::Instrument;

use super::alarms::Alarms;
use super::ports::Fetch;
use super::shared::{Campaigns, ChainTip, Records};
use super::stored_patches;
use super::worker::{Activity, Wake, Worker};
use crate::runner::Evaluate;
use crate::runner::fleet::Fleet;

/// Its clones share their back-off and their alarm.
#[derive(Clone)]
pub(super) struct Evaluation {
    pub duty: Duty,
    pub records: Records,
    pub campaigns: Campaigns,
    pub tip: ChainTip,
    pub alarms: Alarms,
    pub evaluator: Arc<dyn Evaluate>,
    pub patch_sources: Arc<dyn Fetch>,
    /// `None` where rounds run on this host.
    pub fleet: Option<Arc<Fleet>>,
    pub driven: Arc<Driven>,
    pub block_time: Duration,
    pub health: HealthByCampaign,
    /// The soonest end of a rest for which the last step passed a campaign over.
    pub wakes_at: Option<Instant>,
}

impl Worker for Evaluation {
    const JOB: &str = "evaluate";

    /// Does at most one task for each campaign.
    async fn step(&mut self) -> anyhow::Result<Activity> {
        let mut activity = Activity::Idle;
        let mut ends_of_rests = Vec::new();
        let mut open = open_by_campaign(&self.records.ledger)?;

        for campaign in self.campaigns.all() {
            if let Some(end) = self.health.with(campaign.id, |health| health.end_of_rest()) {
                ends_of_rests.push(end);
                continue;
            }
            let its_open = open.remove(&campaign.id).unwrap_or_default();
            if self.attend_to(&campaign, its_open).await? == Activity::Busy {
                activity = Activity::Busy;
                // That may have taken hours.
                open = open_by_campaign(&self.records.ledger)?;
            }
        }

        self.wakes_at = ends_of_rests.into_iter().min();
        self.update_the_alarm()?;
        Ok(activity)
    }

    fn wake(&self) -> Wake {
        self.wakes_at.map_or(Wake::OnChange, Wake::OnChangeOrAt)
    }
}

impl Evaluation {
    /// `open` are the campaign's open submissions. A task that fails is no error of the worker:
    /// the campaign rests, and the others go on.
    async fn attend_to(
        &self,
        campaign: &Campaign,
        open: Vec<Submission>,
    ) -> anyhow::Result<Activity> {
        let id = campaign.id;
        let has_work = if self.note_whether_empty(id, &open)? {
            false
        } else {
            let scheduler = self.scheduler(campaign);
            scheduler.end_rounds_and_reject_the_banned(open)?.has_work()
        };

        if !has_work && !self.must_try_the_host(campaign) {
            self.health.with(id, Health::note_that_nothing_is_needed);
            return Ok(Activity::Idle);
        }

        let outcome = self.do_the_next_task(campaign).await;
        let is_idle = !has_work && !self.driven.has_a_round_of(id);
        self.health.with(id, |health| match outcome {
            Ok(ran_a_round) if ran_a_round || self.duty == Duty::Builds => health.note_success(),
            // Only a finished round shows that the host is well, so the back-off stays as it is.
            Ok(_) if is_idle => health.trouble = None,
            Ok(_) => {}
            Err(error) => health.note_failure(id, &error, self.block_time),
        });
        Ok(Activity::Busy)
    }

    /// Returns whether the campaign has no open submission and no running round. It remembers a
    /// yes, so that an empty campaign costs no read.
    fn note_whether_empty(&self, id: CampaignId, open: &[Submission]) -> Result<bool, LedgerError> {
        if open.is_empty() && self.health.with(id, |health| health.is_empty) {
            return Ok(true);
        }
        let is_empty = open.is_empty() && self.records.ledger.running_rounds(id)?.is_empty();
        self.health.with(id, |health| health.is_empty = is_empty);
        Ok(is_empty)
    }

    /// Even with no work, the host is prepared for a campaign that has not closed, and tried again
    /// for as long as it is in trouble.
    fn must_try_the_host(&self, campaign: &Campaign) -> bool {
        let is_ready = self.health.with(campaign.id, |health| {
            (health.is_prepared || self.duty == Duty::Builds) && health.trouble.is_none()
        });
        !is_ready && !campaign.is_closed_at(self.tip.head())
    }

    /// Returns whether it ran a round.
    async fn do_the_next_task(&self, campaign: &Campaign) -> anyhow::Result<bool> {
        // First, so that nothing is written to any submission's log while the host is down.
        let slot = self.prepare_the_host(campaign).await?;
        self.note_prepared(campaign);

        let is_turn_of_the_troubled = self.health.with(campaign.id, Health::take_troubled_turn);
        let work = self.scheduler(campaign).take(is_turn_of_the_troubled)?;
        match work {
            None => Ok(false),
            Some(Work::Build(submission)) => {
                let span = submission_span(submission.id);
                self.build(campaign, *submission).instrument(span).await?;
                Ok(false)
            }
            Some(Work::Drive(round, _in_hand)) => {
                // Only opening a round, or a build, uses that turn up.
                self.health.with(campaign.id, |health| {
                    health.is_turn_of_the_troubled |= is_turn_of_the_troubled;
                });
                let span = spans::round_span(&round);
                self.drive(campaign, slot, *round).instrument(span).await?;
                Ok(true)
            }
        }
    }

    /// Only a worker that runs rounds on this host needs a slot of its own.
    async fn prepare_the_host(&self, campaign: &Campaign) -> anyhow::Result<Slot> {
        if self.duty == Duty::Builds {
            self.evaluator.build(campaign, None).await?;
            return Ok(Slot::default());
        }
        if let Some(fleet) = &self.fleet {
            fleet.check().await?;
            return Ok(Slot::default());
        }
        Ok(self.evaluator.take_slot(campaign).await?)
    }

    fn note_prepared(&self, campaign: &Campaign) {
        let id = campaign.id;
        let was_prepared = self.health.with(id, |health| {
            std::mem::replace(&mut health.is_prepared, true)
        });
        if !was_prepared && self.duty.has_rounds() {
            let manifest_hash = campaign.manifest_hash();
            tracing::info!(campaign = %id, "campaign {id} is ready: {manifest_hash}");
        }
    }

    async fn build(&self, campaign: &Campaign, submission: Submission) -> anyhow::Result<()> {
        let id = submission.id;
        let records = &self.records;
        stored_patches::mend_for_a_build(records, &*self.patch_sources, campaign, &submission)
            .await?;
        builds::gate_and_build(records, &*self.evaluator, campaign, submission).await?;

        // Such a patch leaves an image behind, and brings no round after which that would go.
        let submission = records.ledger.submission(id)?;
        let reason = submission.last().failure().map(|failure| failure.reason);
        if reason == Some(Reason::ImportFailed) {
            remove_spent_images(&records.ledger, &self.campaigns, &*self.evaluator).await?;
        }
        Ok(())
    }

    async fn drive(&self, campaign: &Campaign, slot: Slot, round: Round) -> anyhow::Result<()> {
        let records = &self.records;
        stored_patches::mend_for_a_round(records, &*self.patch_sources, campaign, &round).await?;

        let driver = RoundDriver {
            records,
            campaigns: &self.campaigns,
            driven: &self.driven,
            evaluator: &*self.evaluator,
            fleet: self.fleet.as_deref(),
            campaign,
        };
        driver.drive(slot, round).await?;
        remove_spent_images(&records.ledger, &self.campaigns, &*self.evaluator).await
    }

    fn scheduler<'a>(&'a self, campaign: &'a Campaign) -> Scheduler<'a> {
        Scheduler {
            records: &self.records,
            campaigns: &self.campaigns,
            tip: &self.tip,
            driven: &self.driven,
            duty: self.duty,
            campaign,
        }
    }

    fn update_the_alarm(&self) -> Result<(), LedgerError> {
        let kind = match self.duty {
            Duty::Builds => AlarmKind::CannotBuild,
            Duty::Both | Duty::Rounds => AlarmKind::CannotEvaluate,
        };
        let campaigns = self.campaigns.all();
        let in_force: BTreeSet<CampaignId> = campaigns.iter().map(|campaign| campaign.id).collect();

        // Held until the alarm is set, so that no other slot sets it from an older view.
        let mut healths = self.health.lock();
        healths.retain(|id, _| in_force.contains(id));
        let troubles = healths.values().filter_map(|health| health.trouble.clone());
        let trouble = troubles.min();

        // After a restart, an alarm stands until the host has done something.
        if trouble.is_some() || healths.values().all(|health| health.is_prepared) {
            self.alarms.set(kind, trouble)?;
        }
        Ok(())
    }
}

fn open_by_campaign(ledger: &Reader) -> Result<BTreeMap<CampaignId, Vec<Submission>>, LedgerError> {
    let mut by_campaign: BTreeMap<CampaignId, Vec<Submission>> = BTreeMap::new();
    for submission in ledger.open_submissions()? {
        let its_open = by_campaign.entry(submission.campaign).or_default();
        its_open.push(submission);
    }
    Ok(by_campaign)
}
