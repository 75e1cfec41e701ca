//! Counts what has happened, so that no invariant holds only because nothing tried it.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use crate::liar::Lie;
use crate::script::{PATIENCE, Start};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Seen {
    Epoch,
    /// Of one validator in one epoch, in which a miner is paid.
    EqualVectorThatPays,
    EqualVector,
    Verdict,
    Crown,
    /// Honest seats found a gain and none, in one ballot.
    CloseCall,
    Split,
    LateFinding,
    UnableFinding,
    ClearGainCrowned,
    CopyJudged,
    CopyCrowned,
    CreditBetweenHonestPrices,
    /// With winners from before the panel.
    Founding(Start),
    Alignment,
    Crash,
    RestoreThatLosesAFinding,
    BlocksReadAgain,
    LateJoiner,
    SeatAdded,
    SeatRemoved,
    VerdictWithoutASlowSeat,
    VerdictWithoutASilentSeat,
    SeatSwappedItsHotkey,
    WinnerSwappedItsHotkey,
    LostCommitment,
    OvertakenCommitment,
    StatementHeldForTheQuota,
    /// A report that was taken for lost has landed beside its replacement, and filled the quota.
    HeartbeatRefusedAfterADouble,
    OutsidersReport,
    CopiedSealLeftUnopened,
    ReportOfALiar(Lie),
}

const ALWAYS_EXPECTED: [Seen; 25] = [
    Seen::EqualVectorThatPays,
    Seen::Crown,
    Seen::CloseCall,
    Seen::Split,
    Seen::LateFinding,
    Seen::UnableFinding,
    Seen::ClearGainCrowned,
    Seen::CopyJudged,
    Seen::CreditBetweenHonestPrices,
    Seen::Alignment,
    Seen::Crash,
    Seen::RestoreThatLosesAFinding,
    Seen::BlocksReadAgain,
    Seen::LateJoiner,
    Seen::SeatAdded,
    Seen::SeatRemoved,
    Seen::VerdictWithoutASlowSeat,
    Seen::VerdictWithoutASilentSeat,
    Seen::SeatSwappedItsHotkey,
    Seen::WinnerSwappedItsHotkey,
    Seen::LostCommitment,
    Seen::OvertakenCommitment,
    Seen::StatementHeldForTheQuota,
    Seen::OutsidersReport,
    Seen::CopiedSealLeftUnopened,
];

#[derive(Debug, Default, PartialEq)]
pub struct Tally {
    counts: BTreeMap<Seen, u64>,
    /// The most blocks that a verdict has taken, once nothing went wrong any more.
    pub longest_wait: u64,
    pub failed_seeds: Vec<u64>,
}

impl Tally {
    pub fn of_a_failure(seed: u64) -> Self {
        Self {
            failed_seeds: vec![seed],
            ..Self::default()
        }
    }

    pub fn note(&mut self, seen: Seen) {
        self.note_if(true, seen);
    }

    pub fn note_if(&mut self, has_happened: bool, seen: Seen) {
        if has_happened {
            *self.counts.entry(seen).or_default() += 1;
        }
    }

    pub fn of(&self, seen: Seen) -> u64 {
        self.counts.get(&seen).copied().unwrap_or(0)
    }

    pub fn add(&mut self, other: Self) {
        for (seen, count) in other.counts {
            *self.counts.entry(seen).or_default() += count;
        }
        self.longest_wait = self.longest_wait.max(other.longest_wait);
        self.failed_seeds.extend(other.failed_seeds);
    }

    pub fn missing(&self) -> Vec<Seen> {
        let mut expected = ALWAYS_EXPECTED.to_vec();
        expected.extend(Lie::ALL.map(Seen::ReportOfALiar));
        expected.extend([Start::LonePublisher, Start::LoneNodes].map(Seen::Founding));
        expected.retain(|seen| self.of(*seen) == 0);
        expected
    }
}

impl Display for Tally {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (seen, count) in &self.counts {
            writeln!(f, "{count:>10} {seen:?}")?;
        }
        let patiences = self.longest_wait as f64 / PATIENCE as f64;
        write!(f, "The slowest verdict took {patiences:.1} patiences.")
    }
}
