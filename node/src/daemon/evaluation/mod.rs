//! Does a campaign's builds and rounds. Where they share cores one worker does both in turn, so that nothing
//! disturbs a timing; otherwise builds have one, and each slot has one.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex, PoisonError};

use scrutineer_config::{CampaignId, PatchHash};
use scrutineer_evaluator::Slot;
use scrutineer_ledger::LedgerError;
use scrutineer_protocol::alarm::AlarmKind;
use scrutineer_protocol::submission::Submission;
use scrutineer_report::Reason;
use tokio::time::Instant;

use super::evaluation::queue::{Duty, Queue, Work};
use super::worker::{Activity, Worker, back_off};
use super::{Daemon, stored_patches};

/// With the rests between them, about three minutes.
const FAILURES_BEFORE_AN_ALARM: u32 = 5;

/// Its clones share their back-off and their alarm.
#[derive(Clone, Default)]
pub(super) struct Evaluation {
    duty: Duty,
    campaigns: Arc<Mutex<HashMap<CampaignId, Health>>>,
}

/// Back-off is by campaign, so that one whose baseline fails here does not hold up the rest.
#[derive(Default)]
struct Health {
    is_prepared: bool,
    /// It had no open submission and no running round, so only a new submission can bring it work.
    is_empty: bool,
    is_turn_of_the_troubled: bool,
    failures: u32,
    rests_until: Option<Instant>,
    /// The newest failure, once there have been too many.
    trouble: Option<String>,
}

impl Health {
    fn is_resting(&self) -> bool {
        self.rests_until.is_some_and(|until| Instant::now() < until)
    }
}

impl Evaluation {
    pub fn new(duty: Duty) -> Self {
        Self {
            duty,
            ..Self::default()
        }
    }

    fn health<T>(&self, id: CampaignId, with: impl FnOnce(&mut Health) -> T) -> T {
        with(
            self.campaigns
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .entry(id)
                .or_default(),
        )
    }

    /// `open` are the campaign's open submissions. For an empty campaign it reads nothing.
    fn has_work(&self, queue: &Queue<'_>, open: Vec<Submission>) -> anyhow::Result<bool> {
        let id = queue.campaign.id;
        if open.is_empty() && self.health(id, |health| health.is_empty) {
            return Ok(false);
        }
        let is_empty = open.is_empty() && queue.daemon.ledger.running_rounds(id)?.is_empty();
        self.health(id, |health| health.is_empty = is_empty);
        queue.has_work(open)
    }

    /// Returns whether it ran a round.
    async fn perform(&self, mut queue: Queue<'_>) -> anyhow::Result<bool> {
        let Queue {
            daemon, campaign, ..
        } = queue;
        // While the host is known to be down, nothing is written to any submission's log.
        let slot = match (self.duty, &daemon.fleet) {
            (Duty::Builds, _) => daemon
                .evaluator
                .build(campaign, None)
                .await
                .map(|_| Slot::default())?,
            (_, Some(fleet)) => fleet.check().await.map(|_| Slot::default())?,
            (_, None) => daemon.evaluator.take_slot(campaign).await?,
        };
        let was_prepared = self.health(campaign.id, |health| {
            queue.is_turn_of_the_troubled = std::mem::take(&mut health.is_turn_of_the_troubled);
            std::mem::replace(&mut health.is_prepared, true)
        });
        if !was_prepared && self.duty != Duty::Builds {
            tracing::info!(
                "campaign {} is ready: {}",
                campaign.id,
                campaign.manifest_hash()
            );
        }
        match queue.take()? {
            None => Ok(false),
            Some(Work::Build(submission)) => {
                let id = submission.id;
                stored_patches::mend_for_a_build(daemon, campaign, &submission).await?;
                builds::gate_and_build(daemon, campaign, *submission).await?;
                if daemon
                    .ledger
                    .submission(id)?
                    .last()
                    .failure()
                    .is_some_and(|it| it.reason == Reason::ImportFailed)
                {
                    remove_spent_images(daemon).await?;
                }
                Ok(false)
            }
            Some(Work::Drive(round, _in_hand)) => {
                // Only opening a round, or a build, uses that turn up.
                self.health(campaign.id, |health| {
                    health.is_turn_of_the_troubled |= queue.is_turn_of_the_troubled
                });
                stored_patches::mend_for_a_round(daemon, campaign, &round).await?;
                rounds::drive(daemon, campaign, slot, *round).await?;
                remove_spent_images(daemon).await.map(|()| true)
            }
        }
    }

    fn sound_the_alarm(&self, daemon: &Daemon) -> anyhow::Result<()> {
        let in_force: BTreeSet<CampaignId> = daemon
            .campaigns()
            .iter()
            .map(|campaign| campaign.id)
            .collect();
        let mut campaigns = self
            .campaigns
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        campaigns.retain(|id, _| in_force.contains(id));
        // After a restart, an alarm stands until the host has done something.
        let trouble = campaigns
            .values()
            .filter_map(|health| health.trouble.clone())
            .min();
        if trouble.is_some() || campaigns.values().all(|health| health.is_prepared) {
            let kind = if self.duty == Duty::Builds {
                AlarmKind::CannotBuild
            } else {
                AlarmKind::CannotEvaluate
            };
            daemon.alarm(kind, trouble)?;
        }
        Ok(())
    }
}

impl Worker for Evaluation {
    const JOB: &str = "evaluate";

    async fn step(&mut self, daemon: &Daemon) -> anyhow::Result<Activity> {
        let (mut activity, duty) = (Activity::Idle, self.duty);
        let mut open = open_by_campaign(daemon)?;
        for campaign in &daemon.campaigns() {
            if self.health(campaign.id, |health| health.is_resting()) {
                continue;
            }
            let queue = Queue {
                daemon,
                campaign,
                duty,
                is_turn_of_the_troubled: false,
            };
            let has_work = self.has_work(&queue, open.remove(&campaign.id).unwrap_or_default())?;
            let is_ready = self.health(campaign.id, |it| {
                (it.is_prepared || duty == Duty::Builds) && it.trouble.is_none()
            });
            if !has_work && (is_ready || campaign.is_closed_at(daemon.head())) {
                self.health(campaign.id, |health| {
                    (health.trouble, health.is_prepared) = (None, true)
                });
                continue;
            }
            activity = Activity::Busy;
            let outcome = self.perform(queue).await;
            let is_idle = !has_work
                && daemon
                    .driven
                    .lock()
                    .iter()
                    .all(|(id, _)| *id != campaign.id);
            self.health(campaign.id, |health| match outcome {
                Ok(ran_a_round) if ran_a_round || duty == Duty::Builds => {
                    *health = Health {
                        is_prepared: true,
                        is_turn_of_the_troubled: true,
                        ..Health::default()
                    };
                }
                // Only a finished round shows that the host is well, so the back-off stays as it is.
                Ok(_) => _ = health.trouble.take_if(|_| is_idle),
                // One fault, seen from several slots, counts once.
                Err(error) if health.is_resting() => {
                    tracing::warn!("campaign {}: {error:#}", campaign.id)
                }
                Err(error) => {
                    let pause = back_off(daemon.block_time, health.failures);
                    tracing::warn!("campaign {} rests for {pause:.0?}: {error:#}", campaign.id);
                    (health.failures, health.rests_until) =
                        (health.failures + 1, Some(Instant::now() + pause));
                    let is_lasting = health.failures >= FAILURES_BEFORE_AN_ALARM;
                    health.trouble =
                        is_lasting.then(|| format!("campaign {}: {error:#}", campaign.id));
                }
            });
            // That may have taken hours.
            open = open_by_campaign(daemon)?;
        }
        self.sound_the_alarm(daemon).map(|()| activity)
    }
}

fn open_by_campaign(daemon: &Daemon) -> Result<BTreeMap<CampaignId, Vec<Submission>>, LedgerError> {
    let mut by_campaign: BTreeMap<CampaignId, Vec<Submission>> = BTreeMap::new();
    for submission in daemon.ledger.open_submissions()? {
        by_campaign
            .entry(submission.campaign)
            .or_default()
            .push(submission);
    }
    Ok(by_campaign)
}

pub(super) async fn remove_spent_images(daemon: &Daemon) -> anyhow::Result<()> {
    let mut keep = vec![PatchHash::of(b"")];
    keep.extend(
        daemon
            .ledger
            .open_submissions()?
            .iter()
            .filter_map(Submission::patch_hash),
    );
    // In the order in which a submission passes through them, since another worker may be moving one on.
    for campaign in &daemon.campaigns() {
        for round in daemon.ledger.running_rounds(campaign.id)? {
            for id in round.entrant_ids() {
                keep.extend(daemon.ledger.submission(id)?.patch_hash());
            }
        }
        keep.extend(
            daemon
                .ledger
                .leader(campaign.id)?
                .map(|leader| leader.patch_hash),
        );
    }
    Ok(daemon.evaluator.remove_images(&keep).await?)
}
