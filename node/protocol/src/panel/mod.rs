//! The panel: validators with GPUs measure together, and the chain carries the result.
//!
//! A [`Panel`] is one campaign's state. It depends only on the manifest, the hotkey swaps and the
//! seats' [`Report`]s, so every validator that has read the chain holds the same one. It changes
//! only when a report is taken in: a time-out takes effect at the next report after it.
//!
//! `statements.rs` and `counting.rs` say what a report does. `seat.rs` says what a seat reports, and
//! `alignment.rs` how it keeps its own races on the panel's leader. docs/rules.md explains it all.

mod alignment;
mod ballot;
mod checkpoint;
mod counting;
mod evictions;
mod finding;
mod own_work;
mod quota;
mod report;
mod seat;
mod seating;
mod statements;
#[cfg(test)]
mod tests;
mod winners;

use std::collections::{BTreeMap, BTreeSet};

pub use alignment::Alignment;
use ballot::Sitting;
pub use ballot::{Ballot, Ruling, SeatFinding, Stage, Verdict, Vote};
pub use checkpoint::{
    CHECKPOINT_LIMIT, Checkpoint, CommittedFile, Offer, Offers, PanelBefore, PastPanels,
    RECENT_BLOCKS, Start,
};
pub use finding::{Authorship, Finding, Millionths, Price, Salt, Seal, SealPlace};
pub use own_work::OwnWork;
pub use quota::{EPOCH_QUOTA_BYTES, OwnCommitments, Room, pack};
pub use report::{EvidenceLink, Report, Section, Statement};
use scrutineer_config::{BlockNumber, Campaign, Digest, Hotkey, ListedPanel, SubmissionId};
pub use seat::{Due, SealedFinding, Seat, Urgency};
pub use seating::{LoneSeats, Seating, Terms};
use serde::{Deserialize, Serialize};
pub use winners::{HISTORY_BLOCKS, PanelStanding, PanelWinner, PricedWinner};

use crate::rebased_try::SentToRebase;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Panel {
    pub seating: Seating,
    /// `None` until the winners from before the panel have been carried over. Until then, each
    /// validator pays as it did before.
    pub founding: Option<Founding>,
    /// It grows with each new leader, eviction and change of seats. Seals of an earlier term are void,
    /// since their races were against another leader.
    pub term: u32,
    /// In the order in which they won.
    pub winners: Vec<PanelWinner>,
    /// Where gains stack, those that have come out of the tree, in that order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub evicted: Vec<SubmissionId>,
    pub ballots: BTreeMap<SubmissionId, Ballot>,
    /// By seat.
    pub records: BTreeMap<Hotkey, SeatRecord>,
    /// The submissions that were decided lately, and when. A late seal must not begin another ballot.
    closed: BTreeMap<SubmissionId, BlockNumber>,
    pub newest_split: Option<(SubmissionId, BlockNumber)>,
    #[serde(default, skip_serializing_if = "SentToRebase::is_empty")]
    pub sent_to_rebase: SentToRebase,
    /// What each seat has carried so far.
    carried: BTreeMap<Hotkey, Vec<PricedWinner>>,
    /// The place of the newest report that counted. Blocks can so be read twice.
    pub newest_report: Option<SubmissionId>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Founding {
    pub block: BlockNumber,
    /// Commitments from before this block were judged before the panel.
    pub judged_until: BlockNumber,
}

/// How one seat has served.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SeatRecord {
    /// The block of its newest report.
    pub heard_at: Option<BlockNumber>,
    /// As its newest report has them.
    pub evidence: Option<EvidenceLink>,
    pub checkpoint: Option<Digest>,
    /// The verdicts given while it sat,
    pub verdicts: u64,
    /// those for which it was late,
    pub late: u64,
    /// and those that went against its finding.
    pub outvoted: u64,
}

/// What a report has brought about.
#[derive(Debug, Default, PartialEq)]
pub struct Effects {
    /// The panel was founded, before any of the verdicts.
    pub is_founded: bool,
    pub verdicts: Vec<Verdict>,
}

/// From where, and with which lone seats, a node knows a campaign's reports.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Joined {
    pub lone: LoneSeats,
    /// The first block that the node has read for the campaign.
    pub from_block: BlockNumber,
    /// A node that was its own lone seat, as after an upgrade, reads no earlier block and takes no
    /// checkpoint. It assumes that nobody else has reported, and joins anew if that proves wrong.
    pub is_assumed: bool,
}

impl Panel {
    /// Takes in a report that `hotkey` has committed at `place`. `None` if it changes nothing: it is
    /// an outsider's, or is replayed.
    pub fn take_in(
        &mut self,
        terms: Terms,
        hotkey: Hotkey,
        place: SubmissionId,
        report: &Report,
    ) -> Option<Effects> {
        if !terms.may_count(hotkey, place) || Some(place) <= self.newest_report {
            return None;
        }

        let block = place.block;
        let mut next = self.seated_at(terms, block);
        next.seat_the_publisher(terms, hotkey);
        let seat = next.seating.seat_of(hotkey, &terms.swaps.before(place))?;
        if !next.follows_the_last_report(seat, report, block) {
            return None;
        }

        next.hear(seat, report, block);
        next.newest_report = Some(place);
        let mut effects = Effects::default();
        for statement in report.statements_on(terms.campaign.id) {
            next.take_a_statement(terms.campaign, seat, statement, block, &mut effects);
        }
        effects.verdicts.extend(next.count(block));
        next.reprice(terms.campaign, block);

        *self = next;
        Some(effects)
    }

    /// The panel with the seats that it has at `block`, which must be no earlier than its reports.
    pub fn seated_at(&self, terms: Terms, block: BlockNumber) -> Self {
        let opening = terms.campaign.opens_at_block;
        let mut panel = self.clone();
        match terms.campaign.panel_at(block) {
            Some(listed) if Some(listed.from_block) > self.seating.listed_from => {
                panel.seat_anew(terms, listed);
            }
            None if self.seating.seats.is_empty() => {
                panel.seating = Seating::lone(terms.lone.fallback, opening);
            }
            _ => {}
        }
        panel
    }

    fn seat_anew(&mut self, terms: Terms, listed: &ListedPanel) {
        // What any other lone seat has reported, only some validators have taken in.
        let is_the_publishers = self.founding.is_some()
            && self.seating.lone_seat().is_some()
            && self.seating.lone_seat() == terms.lone.publisher;
        if self.seating.listed_from.is_none() && !is_the_publishers {
            *self = Self::before_its_first_seats(terms.campaign);
        }

        self.seating = Seating::listed(listed, terms.campaign.opens_at_block);
        self.begin_a_term();
        self.carried.clear();
        self.records.retain(|seat, _| listed.seats.contains(seat));
        for winner in &mut self.winners {
            winner.prices.retain(|seat, _| listed.seats.contains(seat));
        }
    }

    /// A campaign that has seats from its opening has nothing to carry over. Its standing is empty
    /// in the epoch in which it opens, whatever a seat has found since.
    fn before_its_first_seats(campaign: &Campaign) -> Self {
        let opening = campaign.opens_at_block;
        let founding = Founding {
            block: BlockNumber(0),
            judged_until: opening,
        };
        Self {
            founding: campaign.panel_at(opening).map(|_| founding),
            ..Self::default()
        }
    }

    /// With its first report, the publisher takes the place of any other lone seat.
    fn seat_the_publisher(&mut self, terms: Terms, hotkey: Hotkey) {
        let is_another_seated =
            self.seating.listed_from.is_none() && self.seating.lone_seat() != Some(hotkey);
        if is_another_seated && terms.lone.publisher == Some(hotkey) {
            *self = Self {
                seating: Seating::lone(Some(hotkey), terms.campaign.opens_at_block),
                ..Self::default()
            };
        }
    }

    fn follows_the_last_report(&self, seat: Hotkey, report: &Report, block: BlockNumber) -> bool {
        self.record_of(seat).heard_at <= Some(report.previous) && report.previous < block
    }

    fn hear(&mut self, seat: Hotkey, report: &Report, block: BlockNumber) {
        // No ballot's time runs out while too few seats are left to fill it.
        if self.is_stalled(block) {
            for ballot in self.ballots.values_mut() {
                ballot.since = block;
            }
        }

        let record = self.records.entry(seat).or_default();
        record.heard_at = Some(block);
        record.evidence = report.evidence;
        record.checkpoint = report.checkpoint;
    }

    fn begin_a_term(&mut self) {
        self.term += 1;
        self.ballots.clear();
    }
}

/// Questions. Ask them of a panel that is [`Panel::seated_at`] the present block.
impl Panel {
    /// The standing at the end of `block`. `None` if the panel was not yet founded.
    pub fn standing_at(&self, block: BlockNumber) -> Option<PanelStanding> {
        self.founding.filter(|founding| founding.block <= block)?;

        // An epoch that is longer than the history goes by the oldest prices that are known.
        let newest = self.newest_report.map_or(block, |place| place.block);
        let block = block.max(BlockNumber(newest.0.saturating_sub(HISTORY_BLOCKS)));
        let winners = self.winners.iter().filter_map(|it| it.priced_at(block));
        let is_listed = self.seating.listed_from.is_some();
        Some(PanelStanding {
            lone_seat: self.seating.lone_seat().filter(|_| !is_listed),
            winners: winners.collect(),
        })
    }

    pub fn winner(&self, submission: SubmissionId) -> Option<&PanelWinner> {
        self.winners.iter().find(|it| it.submission == submission)
    }

    pub fn record_of(&self, seat: Hotkey) -> SeatRecord {
        self.records.get(&seat).copied().unwrap_or_default()
    }

    /// A new seat has one patience for its first report.
    pub fn is_alive(&self, seat: Hotkey, block: BlockNumber) -> bool {
        let heard_at = self.record_of(seat).heard_at;
        let since = heard_at.unwrap_or(self.seating.began_at);
        block.since(since) <= self.seating.patience_blocks
    }

    pub fn alive(&self, block: BlockNumber) -> BTreeSet<Hotkey> {
        let seats = self.seating.seats.iter().copied();
        seats.filter(|seat| self.is_alive(*seat, block)).collect()
    }

    /// Whether too few seats are alive for any verdict, so that the standing holds.
    pub fn is_stalled(&self, block: BlockNumber) -> bool {
        self.alive(block).len() < self.seating.quorum().needed()
    }

    /// Whether the panel takes no more findings on it. Only recent verdicts are remembered here,
    /// and honest seats know the older ones.
    pub fn is_closed(&self, submission: SubmissionId) -> bool {
        let is_from_before = self
            .founding
            .is_some_and(|founding| submission.block < founding.judged_until);
        is_from_before || self.closed.contains_key(&submission) || self.winner(submission).is_some()
    }

    /// Whether a seat must keep to itself what it has found about a submission with no verdict.
    pub fn is_sealed(&self, submission: SubmissionId) -> bool {
        let is_open = self.ballots.get(&submission).is_some_and(Ballot::is_open);
        self.founding.is_some()
            && !self.seating.quorum().is_lone()
            && !is_open
            && !self.is_closed(submission)
    }

    /// Whether this seat's races can count. Those of a listed panel wait for its founding, so that
    /// no winner is carried over on one seat's share of the proof.
    pub fn lets_race(&self, seat: Option<Hotkey>) -> bool {
        let awaits_founding = self.seating.listed_from.is_some() && self.founding.is_none();
        seat.is_some() && !awaits_founding
    }

    /// Whether any report at `block` would move a ballot on, as after a time-out. One that would
    /// only lapse does not count, or a liar's invented ballots would use up the others' quota.
    pub fn awaits_a_report(&self, block: BlockNumber) -> bool {
        if self.stages_under_way().next().is_none() {
            return false;
        }
        let mut counted = self.clone();
        counted.count(block);
        counted.stages_under_way().ne(self.stages_under_way())
    }

    fn stages_under_way(&self) -> impl Iterator<Item = (SubmissionId, Stage)> {
        let stages = self.ballots.iter().map(|(id, ballot)| (*id, ballot.stage));
        stages.filter(|(_, stage)| *stage > Stage::Gathering)
    }

    fn sitting<'a>(&self, seating: &'a Seating, block: BlockNumber) -> Sitting<'a> {
        Sitting {
            seating,
            alive: self.alive(block),
            block,
        }
    }
}
