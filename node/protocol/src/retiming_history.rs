//! What a campaign's rounds have spent on retimings and owe them, and when each winner was timed.

use std::collections::BTreeMap;

use scrutineer_config::{BlockNumber, SubmissionId};
use scrutineer_report::Reason;
use scrutineer_weights::{Purpose, Winner, retiming_starts};
use serde::{Deserialize, Serialize};

use crate::BLOCKS_IN_A_DAY;
use crate::round::Round;

/// While a credit is settling, races get this many starts for each one of a retiming.
const RACE_STARTS_FOR_EACH: u32 = 3;
/// So a retiming of six starts is owed after this many.
const OWED_AFTER_STARTS: u32 = 6 * RACE_STARTS_FOR_EACH;
/// A long race holds up those behind it for no more than four retimings.
const MOST_OWED_STARTS: u32 = 4 * OWED_AFTER_STARTS;
/// Two hours. After this a settling credit has its turn, though other campaigns fill the host.
const LONGEST_WAIT_BLOCKS: u64 = 600;
/// An hour. A winner that could not be timed at all is not tried again sooner.
const REST_BLOCKS: u64 = 300;
/// No race is of use until an inquiry has ended, so that rests only after so many tries in a row.
const VAIN_INQUIRIES_BEFORE_A_REST: u32 = 3;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct RetimingHistory {
    /// Starts of races that no retiming has answered yet.
    race_starts: u32,
    /// Each winner's newest retiming, or else its win.
    last_tries: BTreeMap<SubmissionId, Try>,
    /// The day of the newest retiming, counted in blocks from genesis.
    day: u64,
    starts_that_day: u32,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Try {
    /// 0 for a winner that has not been timed again yet.
    ordinal: u64,
    block: BlockNumber,
    was_in_vain: bool,
    /// How many retimings of an inquiry in a row have given nothing.
    #[serde(default, skip_serializing_if = "is_zero")]
    vain_inquiries: u32,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

impl RetimingHistory {
    /// Counts a round that has ended.
    pub(crate) fn note(&mut self, round: &Round, is_any_settling: bool) {
        let starts = round.steps.len() as u32;
        if let Purpose::Retiming(retiming) = round.entrants.purpose {
            // One that failed at once must still count, or it would go before every race.
            let starts = starts.max(retiming_starts(&retiming));
            self.note_a_retiming(round, retiming.winner, starts);
        } else {
            self.note_race_starts(starts);
        }

        for win in round.judgement.wins() {
            let first = Try {
                block: round.opened_at,
                ..Try::default()
            };
            self.last_tries.insert(win.challenger, first);
        }
        if !is_any_settling {
            self.race_starts = 0;
        }
    }

    pub(crate) fn note_race_starts(&mut self, starts: u32) {
        let unanswered = self.race_starts.saturating_add(starts);
        self.race_starts = unanswered.min(MOST_OWED_STARTS);
    }

    pub(crate) fn note_retiming_starts(&mut self, starts: u32) {
        let answered = starts.saturating_mul(RACE_STARTS_FOR_EACH);
        self.race_starts = self.race_starts.saturating_sub(answered);
    }

    fn note_a_retiming(&mut self, round: &Round, winner: SubmissionId, starts: u32) {
        self.note_retiming_starts(starts);

        let timings = round.judgement.timings.get(&winner);
        let has_not_run = timings.is_none_or(|timings| timings.marks.is_empty());
        let was_stopped = round.void_reason() == Some(Reason::Interrupted);
        let was_in_vain = has_not_run && !was_stopped;

        let before = self.last_tries.get(&winner).copied().unwrap_or_default();
        let vain_inquiries = if was_in_vain && round.entrants.purpose.is_an_inquiry() {
            before.vain_inquiries.saturating_add(1)
        } else {
            0
        };
        let is_tried_again_at_once = (1..VAIN_INQUIRIES_BEFORE_A_REST).contains(&vain_inquiries);
        let last = Try {
            ordinal: round.ordinal,
            block: round.opened_at,
            was_in_vain: was_in_vain && !is_tried_again_at_once,
            vain_inquiries,
        };
        self.last_tries.insert(winner, last);

        let day = round.opened_at.0 / BLOCKS_IN_A_DAY;
        if day != self.day {
            self.day = day;
            self.starts_that_day = 0;
        }
        self.starts_that_day = self.starts_that_day.saturating_add(starts);
    }

    /// The ordinal of the winner's newest retiming, or 0 if it has had none.
    pub(crate) fn last_ordinal(&self, winner: &Winner) -> u64 {
        self.last_try(winner).ordinal
    }

    /// Whether races have had so many starts that a settling credit goes before the next.
    pub(crate) fn is_owed(&self) -> bool {
        self.race_starts >= OWED_AFTER_STARTS
    }

    /// The block from which the winner has waited too long.
    pub(crate) fn waited_long_at(&self, winner: &Winner) -> BlockNumber {
        let last = self.last_try(winner);
        BlockNumber(last.block.0.saturating_add(LONGEST_WAIT_BLOCKS))
    }

    fn last_try(&self, winner: &Winner) -> Try {
        let last = self.last_tries.get(&winner.id());
        last.copied().unwrap_or_default()
    }

    pub(crate) fn rested_at(&self, winner: &Winner) -> BlockNumber {
        let last = self.last_try(winner);
        let rest = if last.was_in_vain { REST_BLOCKS } else { 0 };
        BlockNumber(last.block.0.saturating_add(rest))
    }

    /// A day after any winner was last timed.
    pub(crate) fn trickle_at(&self) -> BlockNumber {
        let newest = self.last_tries.values().map(|last| last.block.0).max();
        BlockNumber(newest.unwrap_or(0).saturating_add(BLOCKS_IN_A_DAY))
    }

    /// The first block at which `starts` more are within the operator's limit.
    pub(crate) fn allowed_at(
        &self,
        starts: u32,
        starts_per_day: Option<u32>,
    ) -> Option<BlockNumber> {
        match starts_per_day {
            Some(limit) if starts > limit => None,
            Some(limit) if self.starts_that_day.saturating_add(starts) > limit => {
                Some(BlockNumber((self.day + 1).saturating_mul(BLOCKS_IN_A_DAY)))
            }
            _ => Some(BlockNumber(0)),
        }
    }
}
