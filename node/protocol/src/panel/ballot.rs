//! The seats' findings on one submission, from the first seal to the verdict.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Formatter};

use scrutineer_config::{BlockNumber, Hotkey, SubmissionId};
use scrutineer_report::Reason;
use scrutineer_weights::Quorum;
use serde::{Deserialize, Serialize};

use super::{Authorship, Finding, Salt, Seal, SealPlace, Seating};

/// A tie waits this many patiences for a seat that is alive, and has no finding yet.
pub(super) const PATIENCES_FOR_A_TIE: u64 = 5;
/// After this many, a ballot with too few seals is dropped. Honest seats then seal again.
pub(super) const PATIENCES_TO_GATHER: u64 = 10;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ballot {
    pub stage: Stage,
    /// The block at which it reached that stage.
    pub since: BlockNumber,
    /// By seat.
    pub votes: BTreeMap<Hotkey, Vote>,
}

/// A ballot only goes down this list.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// Too few seats have sealed a finding for any verdict.
    Gathering,
    /// Enough have, and the rest have one patience to seal theirs.
    Sealing,
    /// No more seals count. Their seats have one patience to show their findings.
    Showing,
    /// It waits for an earlier ballot, or for a late finding that breaks its tie.
    Counting,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Vote {
    Sealed(Seal),
    Shown(Finding),
    /// It came unsealed, once the others' findings were known.
    Late(Finding),
}

/// What the panel has decided about a submission.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdict {
    pub submission: SubmissionId,
    pub block: BlockNumber,
    pub ruling: Ruling,
    /// One for each seat, in the panel's order.
    pub seats: Vec<SeatFinding>,
}

/// A panel's verdict. A patch is `crowned` if it takes the lead. It is a `split` if no finding has
/// enough seats, and the miner may then commit again on the same payment.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Ruling {
    Crowned,
    NoGain,
    Disqualified,
    Rejected,
    /// No finding has enough seats. The miner may commit again on the same payment.
    Split,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SeatFinding {
    pub seat: Hotkey,
    /// `None` if it showed none.
    pub finding: Option<Finding>,
    /// Whether it sealed or showed no finding in time.
    pub is_late: bool,
}

/// The panel as a ballot sees it in one block.
pub(super) struct Sitting<'a> {
    pub seating: &'a Seating,
    /// The seats that have not missed their heartbeats.
    pub alive: BTreeSet<Hotkey>,
    pub block: BlockNumber,
}

impl Vote {
    pub fn finding(&self) -> Option<&Finding> {
        match self {
            Self::Sealed(_) => None,
            Self::Shown(finding) | Self::Late(finding) => Some(finding),
        }
    }
}

impl Ballot {
    pub(super) fn new(block: BlockNumber) -> Self {
        Self {
            stage: Stage::Gathering,
            since: block,
            votes: BTreeMap::new(),
        }
    }

    /// Whether findings may be made public, since no seat can any longer gain by copying one.
    pub fn is_open(&self) -> bool {
        self.stage >= Stage::Showing
    }

    pub(super) fn take_a_seal(&mut self, seat: Hotkey, seal: Seal) {
        if !self.is_open() {
            self.votes.entry(seat).or_insert(Vote::Sealed(seal));
        }
    }

    pub(super) fn open_a_seal(&mut self, place: SealPlace, finding: &Finding, salt: Salt) {
        let sealed = Vote::Sealed(place.seal(finding, salt));
        if self.is_open() && self.votes.get(&place.seat) == Some(&sealed) {
            self.votes.insert(place.seat, Vote::Shown(finding.clone()));
        }
    }

    /// Whether a finding from a seat that sealed none would count.
    pub(super) fn is_tied(&self, seating: &Seating) -> bool {
        self.stage == Stage::Counting && self.majority(seating).is_none()
    }

    pub(super) fn take_a_late_finding(&mut self, seat: Hotkey, finding: &Finding) {
        self.votes
            .entry(seat)
            .or_insert_with(|| Vote::Late(finding.clone()));
    }

    /// Takes it through every stage that is over.
    pub(super) fn advance(&mut self, sitting: &Sitting) {
        while let Some(next) = self.next_stage(sitting) {
            self.stage = next;
            self.since = sitting.block;
        }
    }

    fn next_stage(&self, sitting: &Sitting) -> Option<Stage> {
        let is_out_of_patience = self.has_waited(1, sitting);
        match self.stage {
            Stage::Gathering => {
                let has_enough = self.votes.len() >= sitting.seating.quorum().needed();
                has_enough.then_some(Stage::Sealing)
            }
            Stage::Sealing => {
                let have_all_sealed = sitting.alive.iter().all(|it| self.votes.contains_key(it));
                (have_all_sealed || is_out_of_patience).then_some(Stage::Showing)
            }
            Stage::Showing => {
                let mut votes = sitting.alive.iter().filter_map(|it| self.votes.get(it));
                let have_all_shown = votes.all(|vote| vote.finding().is_some());
                (have_all_shown || is_out_of_patience).then_some(Stage::Counting)
            }
            Stage::Counting => None,
        }
    }

    fn has_waited(&self, patiences: u64, sitting: &Sitting) -> bool {
        sitting.block.since(self.since) >= patiences * sitting.seating.patience_blocks
    }

    pub(super) fn has_lapsed(&self, sitting: &Sitting) -> bool {
        self.stage == Stage::Gathering && self.has_waited(PATIENCES_TO_GATHER, sitting)
    }

    /// `None` while it must wait for a seat.
    pub(super) fn ruling(&self, sitting: &Sitting) -> Option<Ruling> {
        if self.stage != Stage::Counting {
            return None;
        }
        if let Some(ruling) = self.majority(sitting.seating) {
            return Some(ruling);
        }

        let have_all_found = sitting
            .alive
            .iter()
            .all(|it| self.finding_of(*it).is_some());
        (have_all_found || self.has_waited(PATIENCES_FOR_A_TIE, sitting)).then_some(Ruling::Split)
    }

    /// Where two halves of an even panel differ, the first of these rulings stands.
    fn majority(&self, seating: &Seating) -> Option<Ruling> {
        let needed = seating.quorum().needed();
        let backers = |ruling| self.findings().filter(|it| backs(it, ruling)).count();

        if backers(Ruling::Disqualified) >= needed {
            Some(Ruling::Disqualified)
        } else if self.agreed_entry(needed).is_some() {
            Some(Ruling::Crowned)
        } else if backers(Ruling::NoGain) >= needed {
            Some(Ruling::NoGain)
        } else {
            (backers(Ruling::Rejected) >= needed).then_some(Ruling::Rejected)
        }
    }

    /// The miner and patch that at least `needed` seats have found to be faster.
    pub(super) fn agreed_entry(&self, needed: usize) -> Option<Authorship> {
        let entries = Vec::from_iter(self.findings().filter_map(|finding| match finding {
            Finding::Faster { entry, .. } => Some(*entry),
            _ => None,
        }));
        let count = |entry: &Authorship| entries.iter().filter(|it| *it == entry).count();
        entries.iter().copied().find(|it| count(it) >= needed)
    }

    fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.votes.values().filter_map(Vote::finding)
    }

    fn finding_of(&self, seat: Hotkey) -> Option<&Finding> {
        self.votes.get(&seat)?.finding()
    }

    pub(super) fn verdict(
        &self,
        submission: SubmissionId,
        ruling: Ruling,
        sitting: &Sitting,
    ) -> Verdict {
        let seats = sitting.seating.seats.iter().map(|seat| SeatFinding {
            seat: *seat,
            finding: self.finding_of(*seat).cloned(),
            is_late: !matches!(self.votes.get(seat), Some(Vote::Shown(_))),
        });
        Verdict {
            submission,
            block: sitting.block,
            ruling,
            seats: seats.collect(),
        }
    }
}

/// A seat on which a patch failed has seen no gain from it either.
fn backs(finding: &Finding, ruling: Ruling) -> bool {
    matches!(
        (finding, ruling),
        (Finding::Faster { .. }, Ruling::Crowned)
            | (Finding::NoGain { .. }, Ruling::NoGain)
            | (
                Finding::Disqualified { .. },
                Ruling::NoGain | Ruling::Disqualified
            )
            | (Finding::Rejected { .. }, Ruling::Rejected)
    )
}

impl Verdict {
    /// Whether it is a rejection for which enough seats for a verdict give this very reason.
    pub fn is_a_rejection_for(&self, reason: Reason, quorum: Quorum) -> bool {
        let findings = self.seats.iter().filter_map(|seat| seat.finding.as_ref());
        let backers =
            findings.filter(|it| backs(it, Ruling::Rejected) && it.reason() == Some(reason.code()));
        self.ruling == Ruling::Rejected && backers.count() >= quorum.needed()
    }
}

impl SeatFinding {
    /// Whether it found something else than enough of the others did.
    pub fn is_outvoted(&self, ruling: Ruling) -> bool {
        let is_at_odds = |finding| match (finding, ruling) {
            (&Finding::Unable, _) | (_, Ruling::Split) => false,
            (&Finding::Disqualified { .. }, Ruling::NoGain) => true,
            _ => !backs(finding, ruling),
        };
        self.finding.as_ref().is_some_and(is_at_odds)
    }
}

/// Its name as in JSON, such as `no_gain`.
impl Display for Ruling {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
