//! Does a campaign's builds and rounds. Where they share cores, one worker does both in turn, so
//! that nothing disturbs a timing. Otherwise builds have one worker, and each slot has one.
//!
//! [`scrutineer_protocol::schedule`] decides what comes next.
//!
//! May a retiming run now? [`scrutineer_protocol::retimings`] says when one is due, owed or
//! overdue, and `outlook.rs` remembers the first of those. The schedule alone then decides: one
//! that is owed goes before a race, one that is overdue before a build or another campaign's work,
//! and any other needs an idle host. `idle_host.rs` says whether the host is idle, and for which
//! campaign. `scheduler.rs` hides the retiming from the schedule while `health.rs` has it rest.

mod announcements;
mod builds;
mod copies;
mod driven;
mod driver;
mod ending;
mod health;
mod idle_host;
mod images;
mod lost_winners;
pub(super) mod opening;
mod outlook;
mod placing;
mod scheduler;
mod spans;
mod trees;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

pub(super) use announcements::announce_the_tree;
use anyhow::Context;
pub(super) use driven::Driven;
use driver::{RoundDriver, VoidRound};
use health::{Health, HealthByCampaign};
pub(super) use images::remove_spent_images;
use opening::Opening;
use scheduler::{Need, Scheduler, Work};
use scrutineer_config::{Campaign, CampaignId};
use scrutineer_evaluator::Slot;
use scrutineer_ledger::{LedgerError, Reader};
use scrutineer_protocol::alarm::AlarmKind;
use scrutineer_protocol::round::Round;
pub(super) use scrutineer_protocol::schedule::Duty;
use scrutineer_protocol::submission::{Event, Submission};
use scrutineer_report::Reason;
use scrutineer_weights::Stack;
pub(super) use spans::submission_span;
use tokio::time::Instant;
use tracing::Instrument;
use trees::Trees;

use super::alarms::Alarms;
use super::ports::{Chain, Fetch};
use super::shared::{Campaigns, ChainTip, Records};
use super::worker::{Activity, Wake, Worker};
use super::{next_retiming, stored_patches};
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
    /// It is asked only for the node's hotkey, and the hash of each round's seed block.
    pub chain: Arc<dyn Chain>,
    /// `None` where rounds run on this host.
    pub fleet: Option<Arc<Fleet>>,
    pub driven: Arc<Driven>,
    /// For each campaign. `None` sets no limit.
    pub retiming_starts_per_day: Option<u32>,
    pub block_time: Duration,
    pub health: HealthByCampaign,
    /// The soonest end of a rest for which the last step passed a campaign over.
    pub wakes_at: Option<Instant>,
}

impl Worker for Evaluation {
    const JOB: &str = "evaluate";

    /// Does at most one task for each campaign. If none has one, it opens at most one retiming.
    async fn step(&mut self) -> anyhow::Result<Activity> {
        let mut activity = Activity::Idle;
        let mut ends_of_rests = Vec::new();
        let mut awaiting_an_idle_host = Vec::new();
        let mut open = open_by_campaign(&self.records.ledger)?;

        for campaign in self.campaigns.all() {
            let id = campaign.id;
            if let Some(end) = self.health.with(id, |health| health.work.end_of_rest()) {
                ends_of_rests.push(end);
                continue;
            }
            ends_of_rests.extend(self.health.with(id, |it| it.retimings.end_of_rest()));

            let its_open = open.remove(&id).unwrap_or_default();
            let mut need = self.scheduler(&campaign).tidy_and_find_the_need(its_open)?;
            if let Need::AnIdleHost { overdue_at } = need {
                awaiting_an_idle_host.push((overdue_at, campaign.clone()));
                need = Need::Nothing;
            }
            if self.attend_to(&campaign, need).await == Activity::Busy {
                activity = Activity::Busy;
                // That may have taken hours.
                open = open_by_campaign(&self.records.ledger)?;
            }
        }
        if activity == Activity::Idle {
            activity = self.use_an_idle_host(awaiting_an_idle_host).await?;
        }

        self.wakes_at = ends_of_rests.into_iter().min();
        self.update_the_alarm()?;
        Ok(activity)
    }

    /// A retiming falls due at a block, and every block is a change.
    fn wake(&self) -> Wake {
        self.wakes_at.map_or(Wake::OnChange, Wake::OnChangeOrAt)
    }
}

impl Evaluation {
    /// A task that fails is no error of the worker: the campaign rests, and the others go on.
    async fn attend_to(&self, campaign: &Arc<Campaign>, need: Need) -> Activity {
        let id = campaign.id;
        if !campaign.pays_at(self.tip.head()) {
            self.health.with(id, Health::note_that_no_winner_will_run);
        }

        let has_work = need != Need::Nothing;
        if !has_work && !self.must_try_the_host(campaign) {
            self.health.with(id, Health::note_that_nothing_is_needed);
            return Activity::Idle;
        }

        let outcome = self.do_the_next_task(campaign, need).await;
        let is_idle = !has_work && !self.driven.has_a_round_of(id);
        self.health.with(id, |health| match outcome {
            Ok(has_finished) if has_finished || self.duty == Duty::Builds => health.note_success(),
            // Only a finished round shows that the host is well, so the back-off stays as it is.
            Ok(_) if is_idle => health.work.trouble = None,
            Ok(_) => {}
            Err(error) => health.note_failure(id, &error, self.block_time),
        });
        Activity::Busy
    }

    /// Even with no work, the host is prepared for a campaign that has not closed, and tried again
    /// for as long as it is in trouble.
    fn must_try_the_host(&self, campaign: &Campaign) -> bool {
        let is_ready = self.health.with(campaign.id, |health| {
            (health.is_prepared || self.duty == Duty::Builds) && health.work.trouble.is_none()
        });
        !is_ready && !campaign.is_closed_at(self.tip.head())
    }

    /// Returns whether it finished a round.
    async fn do_the_next_task(&self, campaign: &Arc<Campaign>, need: Need) -> anyhow::Result<bool> {
        // First, so that nothing is written to any submission's log while the host is down.
        let slot = self.prepare_the_host(campaign).await?;
        self.note_prepared(campaign);

        let id = campaign.id;
        let mut scheduler = self.scheduler(campaign);
        // Asked again, since the wait for a slot may have been long.
        scheduler.is_host_idle = matches!(need, Need::AnIdleHost { .. }) && self.is_host_idle()?;
        scheduler.is_turn_of_the_troubled = self.health.with(id, Health::take_troubled_turn);

        let work = scheduler.take()?;
        match work {
            None => Ok(false),
            Some(Work::Build(submission)) => {
                let span = submission_span(submission.id);
                self.build(campaign, *submission).instrument(span).await?;
                Ok(false)
            }
            Some(Work::Open(opening)) => {
                let has_opened_a_race = self.open(&scheduler, opening).await?;
                if !has_opened_a_race {
                    self.give_back_the_troubled_turn(&scheduler);
                }
                Ok(false)
            }
            Some(Work::Drive(round, _in_hand)) => {
                self.give_back_the_troubled_turn(&scheduler);
                let span = spans::round_span(&round);
                self.drive(campaign, slot, *round).instrument(span).await
            }
        }
    }

    /// Only opening a race, or a build, uses that turn up.
    fn give_back_the_troubled_turn(&self, scheduler: &Scheduler<'_>) {
        self.health.with(scheduler.campaign.id, |health| {
            health.is_turn_of_the_troubled |= scheduler.is_turn_of_the_troubled;
        });
    }

    /// Returns whether it opened a race. The chain is asked while no lock is held.
    async fn open(&self, scheduler: &Scheduler<'_>, opening: Opening) -> anyhow::Result<bool> {
        let is_a_race = !opening.entrants.purpose.is_retiming();
        let seed_block = opening.seed_block();
        let read = self.chain.reader().block_hash(seed_block).await;
        let read = read.with_context(|| format!("cannot read the seed block {seed_block}"));

        match read {
            Ok(seed_hash) => Ok(scheduler.open(seed_block, seed_hash)? && is_a_race),
            Err(error) if is_a_race => Err(error),
            // A winner's block can be so old that an endpoint lacks it, and has every race's.
            Err(error) => {
                let id = scheduler.campaign.id;
                self.health.with(id, |health| {
                    health.races_go_first = true;
                    health.note_a_failed_retiming(id, &error, self.block_time);
                });
                Ok(false)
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
        let standing = records.ledger.standing(campaign.id)?;
        let trees = self.trees(campaign, standing.stack());
        if matches!(submission.last(), Event::BenchQueued {}) {
            return builds::place_again(&trees, &standing, &submission).await;
        }

        stored_patches::mend_for_a_build(records, &*self.patch_sources, campaign, &submission)
            .await?;
        builds::gate_and_build(&trees, &standing, submission).await?;

        // Such a patch leaves an image behind, and brings no round after which that would go.
        let submission = records.ledger.submission(id)?;
        let reason = submission.last().failure().map(|failure| failure.reason);
        let has_no_tree = matches!(submission.last(), Event::Building {});
        if reason == Some(Reason::ImportFailed) || has_no_tree {
            self.remove_images().await?;
        }
        Ok(())
    }

    /// Returns whether the round is finished.
    async fn drive(&self, campaign: &Campaign, slot: Slot, round: Round) -> anyhow::Result<bool> {
        let id = campaign.id;
        let records = &self.records;
        let trees = self.trees(campaign, records.ledger.own_stack(id)?);

        let driver = RoundDriver {
            records,
            campaigns: &self.campaigns,
            driven: &self.driven,
            evaluator: &*self.evaluator,
            trees: &trees,
            fleet: self.fleet.as_deref(),
            tip: &self.tip,
            retiming_starts_per_day: self.retiming_starts_per_day,
            campaign,
        };
        let is_a_retiming = round.entrants.purpose.is_retiming();
        let ordinal = round.ordinal;
        let outcome = driver.drive(slot, round).await;
        self.note_lost_winners(campaign, ordinal)?;

        let is_finished = match outcome {
            // The winner may have caused it, and must not be able to hold up its rivals' races.
            Err(error) if is_a_retiming && error.is::<VoidRound>() => {
                self.health.with(id, |health| {
                    health.note_a_failed_retiming(id, &error, self.block_time);
                });
                return Ok(false);
            }
            outcome => outcome?,
        };

        // A race says nothing of retimings, whose failures count for as long as one is to come.
        if is_finished && (is_a_retiming || !self.has_a_retiming_to_come(campaign)?) {
            self.health.with(id, Health::forget_failed_retimings);
        }

        self.remove_images().await?;
        Ok(is_finished)
    }

    fn has_a_retiming_to_come(&self, campaign: &Campaign) -> Result<bool, LedgerError> {
        let ledger = &self.records.ledger;
        let limit = self.retiming_starts_per_day;
        let next = next_retiming::read(ledger, campaign, self.tip.head(), limit)?;
        Ok(next.is_some())
    }

    async fn remove_images(&self) -> anyhow::Result<()> {
        let keep = images::kept_by_a_judge(
            &self.records.ledger,
            &self.campaigns,
            self.tip.head(),
            self.retiming_starts_per_day,
        )?;
        Ok(self.evaluator.remove_images(&keep).await?)
    }

    fn trees<'a>(&'a self, campaign: &'a Campaign, stack: Stack) -> Trees<'a> {
        Trees {
            records: &self.records,
            evaluator: &*self.evaluator,
            patch_sources: &*self.patch_sources,
            campaign,
            stack,
        }
    }

    fn scheduler<'a>(&'a self, campaign: &'a Arc<Campaign>) -> Scheduler<'a> {
        self.health.with(campaign.id, |health| Scheduler {
            records: &self.records,
            campaigns: &self.campaigns,
            tip: &self.tip,
            driven: &self.driven,
            duty: self.duty,
            validator: self.chain.validator(),
            campaign,
            starts_per_day: self.retiming_starts_per_day,
            are_retimings_resting: health.retimings.end_of_rest().is_some(),
            races_go_first: health.races_go_first,
            is_turn_of_the_troubled: false,
            is_host_idle: false,
        })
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
        let troubles = healths.iter().filter_map(|(id, it)| it.trouble(*id));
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
