//! From `committed` to `verified`: fetches each patch before its deadline, and settles who owns it.

use std::collections::BTreeMap;
use std::sync::Arc;

use scrutineer_chain::Commitment;
use scrutineer_config::{BlockNumber, Campaign, CampaignId, SubmissionId};
use scrutineer_protocol::alarm::AlarmKind;
use scrutineer_protocol::submission::{Event, FetchWait, Submission};
use scrutineer_report::{Blame, Failure, Reason};
use tokio::time::{Instant, timeout_at};

use super::fetcher::downloads::{Downloads, Finished, Request};
use super::worker::{Activity, Worker};
use super::{Daemon, stored_patches};

const BLOCKS_BEFORE_AN_ALARM: u64 = 15;
/// Once a patch has long been out of reach, and nobody waits for it.
const BLOCKS_BETWEEN_SLOW_TRIES: u64 = 10;
/// A week. A made-up URL must not keep an alarm standing for ever.
const MOST_EXCUSED_BLOCKS: u64 = 7 * 7200;

#[derive(Default)]
pub(super) struct Fetcher {
    downloads: Downloads,
    last_tries: BTreeMap<SubmissionId, LastTry>,
    /// The newest that has been counted. However far the head jumps, as after a pause, that is one block.
    head: BlockNumber,
    /// The head, and the newest block taken in, when the open submissions were last read.
    surveyed_at: Option<(BlockNumber, Option<BlockNumber>)>,
}

/// One that failed.
struct LastTry {
    ended_at: BlockNumber,
    /// What went wrong, if that was not the miner's fault.
    excuse: Option<String>,
}

impl Worker for Fetcher {
    const JOB: &str = "fetch patches";

    async fn step(&mut self, daemon: &Daemon) -> anyhow::Result<Activity> {
        let outcome = self.work(daemon).await;
        if outcome.is_err() {
            // They would time out while this worker rests, and their miners would be blamed.
            self.downloads = Downloads::default();
            self.surveyed_at = None;
        }
        outcome
    }
}

impl Fetcher {
    async fn work(&mut self, daemon: &Daemon) -> anyhow::Result<Activity> {
        let tip = daemon.tip();
        if tip.head == BlockNumber(0) {
            return Ok(Activity::Idle);
        }
        let position = Some((tip.head, tip.taken.map(|(block, _)| block)));
        if self.surveyed_at != position {
            self.survey(daemon, tip.head)?;
            self.surveyed_at = position;
        }

        // A slow try goes on in the next step, after a look for new commitments.
        let until = Instant::now() + Self::rest(daemon.block_time);
        loop {
            let next = timeout_at(until, self.downloads.next(&daemon.patch_sources)).await;
            match next {
                Ok(Some(finished)) => self.record(daemon, finished)?,
                Ok(None) => return Ok(Activity::Idle),
                Err(_) => return Ok(Activity::Busy),
            }
        }
    }

    /// Does all that needs no download, and queues the tries that are due.
    fn survey(&mut self, daemon: &Daemon, head: BlockNumber) -> anyhow::Result<()> {
        let is_a_new_block = head > self.head;
        if is_a_new_block {
            self.head = head;
            self.downloads.count_a_block();
        }

        let open = daemon.ledger.open_submissions()?;
        overdue::update_alarm(daemon, &open, head)?;
        let newest_arrivals = newest_arrivals(&open);

        let mut awaited = BTreeMap::new();
        let mut requests = Vec::new();
        for submission in open {
            let Some(mut fetch) = Fetch::of(daemon, submission) else {
                continue;
            };
            fetch.advance(head)?;
            if !fetch.awaits_bytes() {
                continue;
            }

            let id = fetch.submission.id;
            let last_try = self.last_tries.get(&id);
            let is_excused = last_try.is_some_and(|it| it.excuse.is_some());
            let is_in_the_way =
                fetch.is_in_the_way_of(newest_arrivals.get(&fetch.campaign.id).copied());
            if is_a_new_block {
                fetch.count_a_block(is_excused, is_in_the_way)?;
            }
            awaited.insert(id, fetch.submission.fetch_wait);

            let is_slow = is_excused && !is_in_the_way && fetch.has_long_been_excused();
            let pause = if is_slow {
                BLOCKS_BETWEEN_SLOW_TRIES
            } else {
                1
            };
            let last_tried_at = last_try.map(|it| it.ended_at);
            if last_tried_at.is_none_or(|block| head.since(block) >= pause) {
                requests.push(fetch.into_request(last_tried_at));
            }
        }

        self.downloads.queue(requests);
        self.last_tries.retain(|id, _| awaited.contains_key(id));
        self.update_alarm(daemon, &awaited)
    }

    fn update_alarm(
        &self,
        daemon: &Daemon,
        awaited: &BTreeMap<SubmissionId, FetchWait>,
    ) -> anyhow::Result<()> {
        let mut is_in_doubt = false;
        for (id, _) in awaited
            .iter()
            .filter(|(_, wait)| wait.excused_blocks >= BLOCKS_BEFORE_AN_ALARM)
        {
            match self.last_tries.get(id).map(|it| &it.excuse) {
                Some(Some(excuse)) => {
                    return Ok(daemon.alarm(
                        AlarmKind::CannotFetch,
                        Some(format!("submission {id}: {excuse}")),
                    )?);
                }
                Some(None) => {}
                // After a restart, an alarm stands until its patch has been tried.
                None => is_in_doubt = true,
            }
        }
        if !is_in_doubt {
            daemon.alarm(AlarmKind::CannotFetch, None)?;
        }
        Ok(())
    }

    fn record(&mut self, daemon: &Daemon, finished: Finished) -> anyhow::Result<()> {
        let Finished {
            id,
            blocks,
            outcome,
        } = finished;
        let fetch = Fetch::of(daemon, daemon.ledger.submission(id)?);
        // It may have been found a duplicate meanwhile.
        let Some(mut fetch) = fetch.filter(|fetch| fetch.awaits_bytes()) else {
            return Ok(());
        };
        let failure = match outcome {
            Ok(patch) => {
                fetch.store(&patch)?;
                return fetch.settle_ownership();
            }
            Err(failure) => failure,
        };

        let is_excused = failure.reason.blame() == Blame::Host;
        let excuse = is_excused.then(|| failure.detail.clone());
        let earlier = self.last_tries.insert(
            id,
            LastTry {
                ended_at: self.head,
                excuse,
            },
        );
        let is_news = earlier.is_none_or(|earlier| earlier.excuse.is_some() != is_excused);
        if is_excused {
            if is_news {
                tracing::warn!("submission {id}: {failure}; trying again at no cost to its miner");
            }
            fetch.give_up_if_it_is_time(failure, self.head)
        } else {
            if is_news {
                tracing::info!("submission {id}: {failure}; trying again until its deadline");
            }
            fetch.count_against_the_deadline(failure, blocks)
        }
    }
}

/// In each campaign, the latest commitment that has its bytes and is still to be gated.
fn newest_arrivals(open: &[Submission]) -> BTreeMap<CampaignId, SubmissionId> {
    let mut newest = BTreeMap::new();
    for submission in open {
        if matches!(
            submission.last(),
            Event::Fetched { .. } | Event::Verified { .. }
        ) {
            newest.insert(submission.campaign, submission.id);
        }
    }
    newest
}

struct Fetch<'a> {
    daemon: &'a Daemon,
    campaign: Arc<Campaign>,
    commitment: Commitment,
    submission: Submission,
}

enum Ownership {
    /// No earlier commitment's bytes have arrived, and none is waited for.
    Free,
    /// An earlier commitment is still waited for.
    Contested,
    /// The same hotkey has paid again for its own patch.
    Repaid,
    TakenBy(SubmissionId),
}

impl<'a> Fetch<'a> {
    /// `None` if it is past these stages, or its campaign is not in force.
    fn of(daemon: &'a Daemon, submission: Submission) -> Option<Self> {
        if !matches!(
            submission.last(),
            Event::Committed { .. } | Event::PickedUp { .. } | Event::Fetched { .. }
        ) {
            return None;
        }
        let campaign = daemon.campaign(submission.campaign)?;
        let commitment = submission.commitment.clone()?;
        Some(Self {
            daemon,
            campaign,
            commitment,
            submission,
        })
    }

    fn awaits_bytes(&self) -> bool {
        matches!(self.submission.last(), Event::PickedUp { .. })
    }

    /// Whether a later commitment has its bytes, and is kept from the gates until these come.
    fn is_in_the_way_of(&self, arrival: Option<SubmissionId>) -> bool {
        arrival.is_some_and(|arrival| arrival > self.submission.id)
            && self.is_waited_for(&self.submission)
    }

    fn is_waited_for(&self, claim: &Submission) -> bool {
        !claim.last().is_settled() && !claim.fetch_wait.has_given_way(&self.campaign.intake)
    }

    fn has_long_been_excused(&self) -> bool {
        self.submission.fetch_wait.excused_blocks >= FetchWait::patience(&self.campaign.intake)
    }

    fn into_request(self, last_tried_at: Option<BlockNumber>) -> Request {
        let Self {
            campaign,
            commitment,
            submission,
            ..
        } = self;
        Request {
            id: submission.id,
            campaign,
            miner: submission.hotkey,
            commitment,
            last_tried_at,
        }
    }

    /// As far as it can go with no download.
    fn advance(&mut self, head: BlockNumber) -> anyhow::Result<()> {
        if let Event::Committed { .. } = self.submission.last() {
            self.submission.first_fetch = Some(head);
            self.record(Event::PickedUp {
                job_id: self.submission.id,
            })?;
        }
        if self.awaits_bytes()
            && matches!(self.ownership()?, Ownership::Repaid)
            && let Some(patch) = stored_patches::if_sound(self.daemon, &self.submission)
        {
            self.store(&patch)?;
        }
        self.settle_ownership()
    }

    fn settle_ownership(&mut self) -> anyhow::Result<()> {
        match self.ownership()? {
            Ownership::TakenBy(owner) => self.record(Event::Rejected(Failure::new(
                Reason::DuplicatePatch,
                format!("it came first as submission {owner}"),
            ))),
            Ownership::Free | Ownership::Repaid if !self.awaits_bytes() => {
                self.record(Event::Verified {
                    identity: "ok".into(),
                    patch_hash: self.commitment.patch_hash,
                })
            }
            _ => Ok(()),
        }
    }

    fn ownership(&self) -> anyhow::Result<Ownership> {
        let ours = &self.submission;
        let mut earlier = self
            .daemon
            .ledger
            .claims(ours.campaign, self.commitment.patch_hash)?;
        if let Some(successor) = earlier.iter().find(|claim| has_replaced(claim, ours)) {
            return Ok(Ownership::TakenBy(successor.id));
        }

        earlier.retain(|claim| claim.id < ours.id);
        let is_owner = |claim: &&Submission| {
            claim.has_reached(|event| matches!(event, Event::Verified { .. }))
        };
        let same_payment = |claim: &&Submission| claim.payment == ours.payment;
        Ok(match earlier.iter().find(is_owner) {
            Some(owner)
                if !self.daemon.ledger.swaps()?.have_one_author(owner, ours)
                    || ours.payment.is_none() =>
            {
                Ownership::TakenBy(owner.id)
            }
            // One payment buys one measurement, however often it is cited.
            Some(_) if let Some(used) = earlier.iter().filter(is_owner).find(same_payment) => {
                Ownership::TakenBy(used.id)
            }
            _ if earlier
                .iter()
                .any(|claim| !is_owner(&claim) && self.is_waited_for(claim)) =>
            {
                Ownership::Contested
            }
            Some(_) => Ownership::Repaid,
            None => Ownership::Free,
        })
    }

    fn count_a_block(&mut self, is_excused: bool, is_in_the_way: bool) -> anyhow::Result<()> {
        if !is_excused && !is_in_the_way {
            return Ok(());
        }
        let wait = &mut self.submission.fetch_wait;
        wait.excused_blocks += u64::from(is_excused);
        wait.blocks_in_the_way += u64::from(is_in_the_way);
        if is_in_the_way && wait.has_given_way(&self.campaign.intake) {
            tracing::warn!(
                "submission {}: later commitments no longer wait for its patch",
                self.submission.id
            );
        }
        self.store_the_wait()
    }

    fn count_against_the_deadline(&mut self, failure: Failure, blocks: u64) -> anyhow::Result<()> {
        // Without this try's own blocks, so that the last try always begins at or after the deadline.
        let is_past_the_deadline =
            self.submission.fetch_wait.failed_blocks >= self.campaign.intake.fetch_deadline_blocks;
        if is_past_the_deadline || failure.reason == Reason::PatchTooLarge {
            return self.record(Event::Rejected(failure));
        }
        self.submission.fetch_wait.failed_blocks += blocks;
        self.store_the_wait()
    }

    fn give_up_if_it_is_time(&mut self, failure: Failure, head: BlockNumber) -> anyhow::Result<()> {
        // The node's own faults are for its operator to mend, so only the week ends a wait for those.
        let needs_its_miner =
            failure.reason == Reason::PatchUnavailable && self.has_long_been_excused();
        let has_waited_a_week = self.submission.fetch_wait.excused_blocks >= MOST_EXCUSED_BLOCKS;
        if has_waited_a_week || (needs_its_miner && self.is_time_to_commit_again(head)) {
            self.record(Event::Rejected(Failure::new(
                Reason::PatchUnavailable,
                failure.detail,
            )))?;
        }
        Ok(())
    }

    /// Half of the payment's life is over, and a quarter is left in which to cite it again. With less left, waiting on
    /// serves the miner better.
    fn is_time_to_commit_again(&self, head: BlockNumber) -> bool {
        let life = self.campaign.intake.max_payment_age_blocks;
        match self.submission.payment {
            Some((paid_at, _)) => (life / 2..=life - life / 4).contains(&head.since(paid_at)),
            None => self.submission.fetch_wait.excused_blocks >= life / 2,
        }
    }

    /// A power cut that loses it only makes the wait longer.
    fn store_the_wait(&mut self) -> anyhow::Result<()> {
        let mut update = self.daemon.update();
        update.advance(&mut self.submission, [])?;
        Ok(update.commit_without_waiting()?)
    }

    fn store(&mut self, patch: &[u8]) -> anyhow::Result<()> {
        let mut update = self.daemon.update();
        update.patch(patch);
        update.advance(
            &mut self.submission,
            [Event::Fetched {
                size: patch.len(),
                patch_hash: self.commitment.patch_hash,
            }],
        )?;
        Ok(update.commit()?)
    }

    fn record(&mut self, event: Event) -> anyhow::Result<()> {
        Ok(self.daemon.advance(&mut self.submission, [event])?)
    }
}

/// Whether the miner has committed the patch again with no new payment, and that commitment has gone ahead.
fn has_replaced(claim: &Submission, ours: &Submission) -> bool {
    let is_the_same_order =
        claim.payment == ours.payment && (ours.payment.is_some() || claim.hotkey == ours.hotkey);
    claim.id > ours.id
        && is_the_same_order
        && claim.has_reached(|event| matches!(event, Event::Verified { .. }))
}
