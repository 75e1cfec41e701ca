//! How long a patch's bytes are waited for, and whom that wait may hold up.

use std::collections::BTreeMap;

use scrutineer_config::{BlockNumber, CampaignId, Intake, SubmissionId};
use scrutineer_report::{Failure, Reason};

use crate::submission::{Event, FetchWait, Submission};

/// Once a patch has long been out of reach, and nobody waits for it.
const BLOCKS_BETWEEN_SLOW_TRIES: u64 = 10;
/// A week. A made-up URL must not keep an alarm standing for ever.
const MOST_EXCUSED_BLOCKS: u64 = 7 * 7200;

/// Whether it is still on its way from `committed` to `verified`.
pub fn is_unverified(submission: &Submission) -> bool {
    matches!(
        submission.last(),
        Event::Committed { .. } | Event::PickedUp { .. } | Event::Fetched { .. }
    )
}

pub fn awaits_bytes(submission: &Submission) -> bool {
    matches!(submission.last(), Event::PickedUp { .. })
}

/// In each campaign, the latest commitment that has its bytes and is still to be gated. `open` is
/// in chain order.
pub fn newest_arrivals(open: &[Submission]) -> BTreeMap<CampaignId, SubmissionId> {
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

/// One submission's wait, under its campaign's terms.
#[derive(Clone, Copy)]
pub struct PatchWait<'a> {
    pub submission: &'a Submission,
    pub intake: &'a Intake,
}

impl PatchWait<'_> {
    /// Whether later commitments still wait for it.
    pub fn keeps_its_place(self) -> bool {
        let has_given_way = self.submission.fetch_wait.has_given_way(self.intake);
        !self.submission.last().is_settled() && !has_given_way
    }

    /// Whether a later commitment has its bytes, and is kept from the gates until these come.
    pub fn is_in_the_way_of(self, arrival: Option<SubmissionId>) -> bool {
        arrival.is_some_and(|arrival| arrival > self.submission.id) && self.keeps_its_place()
    }

    pub fn blocks_between_tries(self, state: WaitState) -> u64 {
        let is_slow = state.is_excused && !state.is_in_the_way && self.has_long_been_excused();
        if is_slow {
            BLOCKS_BETWEEN_SLOW_TRIES
        } else {
            1
        }
    }

    /// Whether a try that failed by the miner's fault was the last. Its own blocks must not have
    /// been counted yet, so that the last try always begins at or after the deadline.
    pub fn ends_with_miners_fault(self, failure: &Failure) -> bool {
        let is_past_the_deadline =
            self.submission.fetch_wait.failed_blocks >= self.intake.fetch_deadline_blocks;
        is_past_the_deadline || failure.reason == Reason::PatchTooLarge
    }

    /// Whether a try that failed by no fault of the miner's was the last.
    pub fn ends_with_excused_fault(self, failure: &Failure, head: BlockNumber) -> bool {
        // The node's own faults are for its operator to mend, so only the week ends a wait for
        // those.
        let needs_its_miner =
            failure.reason == Reason::PatchUnavailable && self.has_long_been_excused();
        let has_waited_a_week = self.submission.fetch_wait.excused_blocks >= MOST_EXCUSED_BLOCKS;
        has_waited_a_week || (needs_its_miner && self.is_time_to_commit_again(head))
    }

    fn has_long_been_excused(self) -> bool {
        self.submission.fetch_wait.excused_blocks >= FetchWait::patience(self.intake)
    }

    /// Half of the payment's life is over, and a quarter is left in which to cite it again. With
    /// less left, the node waits on, since committing again may use up a late retry.
    fn is_time_to_commit_again(self, head: BlockNumber) -> bool {
        let life = self.intake.max_payment_age_blocks;
        match self.submission.payment {
            Some((paid_at, _)) => (life / 2..=life - life / 4).contains(&head.since(paid_at)),
            None => self.submission.fetch_wait.excused_blocks >= life / 2,
        }
    }
}

/// How a wait stands in the present block.
#[derive(Debug, Clone, Copy)]
pub struct WaitState {
    /// Its last try failed by no fault of the miner's.
    pub is_excused: bool,
    /// It holds up a later commitment.
    pub is_in_the_way: bool,
}

impl WaitState {
    /// The wait, with this block counted.
    pub fn added_to(self, wait: FetchWait) -> FetchWait {
        FetchWait {
            excused_blocks: wait.excused_blocks + u64::from(self.is_excused),
            blocks_in_the_way: wait.blocks_in_the_way + u64::from(self.is_in_the_way),
            ..wait
        }
    }
}
