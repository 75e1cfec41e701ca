//! Reads each block as it is made, knows the truth, and holds every history to the invariants.

use std::collections::BTreeMap;

use scrutineer_chain_types::CarriedList;
use scrutineer_config::{BlockNumber, Hotkey, SubmissionId};
use scrutineer_protocol::panel::{
    Finding, Panel, Price, Report, Ruling, Seal, SeatFinding, Statement, Verdict, Vote,
};

use crate::chain::{Chain, Commitment};
use crate::ledger::{Ledger, Vector};
use crate::liar::Lie;
use crate::script::{CALM, CLEAR_GAIN, Play, Script, TEMPO};
use crate::tally::{Seen, Tally};

/// One validator, for as long as it keeps its journal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Speaker {
    pub validator: usize,
    pub restores: u32,
}

/// A seat has one finding on each of these.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Question {
    listed_from: Option<BlockNumber>,
    term: u32,
    submission: SubmissionId,
}

pub struct Referee<'a> {
    script: &'a Script,
    /// It has no lone seat of its own, so it knows only the standings that all share.
    pub ledger: Ledger,
    pub tally: Tally,
    /// By the epoch's first block, as they were at the end of that block.
    vectors: BTreeMap<u64, Vector>,
    signed_seals: BTreeMap<(Speaker, Question), Seal>,
    signed_findings: BTreeMap<(Speaker, Question), Finding>,
    /// The findings that the panel has taken, by seat. A restore excuses nothing here.
    counted_findings: BTreeMap<(Hotkey, Question), Finding>,
    /// The most that any honest seat has said that each is worth.
    highest_amounts: BTreeMap<SubmissionId, u64>,
}

impl<'a> Referee<'a> {
    pub fn new(script: &'a Script) -> Self {
        Self {
            script,
            ledger: Ledger::new(script, None),
            tally: Tally::default(),
            vectors: BTreeMap::new(),
            signed_seals: BTreeMap::new(),
            signed_findings: BTreeMap::new(),
            counted_findings: BTreeMap::new(),
            highest_amounts: BTreeMap::new(),
        }
    }

    pub fn read_the_head(&mut self, chain: &Chain) {
        let block = chain.head();
        if block < self.ledger.cursor {
            return;
        }
        self.ledger.begin_a_block(self.script, chain);
        for commitment in &chain.blocks[block as usize].commitments {
            self.check_a_commitment(commitment);
        }
        self.ledger.cursor += 1;

        if block.is_multiple_of(TEMPO)
            && let Some(vector) = self.ledger.vector(self.script, block)
        {
            self.vectors.insert(block, vector);
            self.tally.note(Seen::Epoch);
        }
    }

    /// Whether the last seats sit, and every patch has its verdict.
    pub fn is_all_decided(&self) -> bool {
        let panel = self.ledger.panel(self.script);
        let last_entry = self.script.campaign.panels.last().unwrap();
        let mut patches = self.script.patches.iter();
        self.ledger.stored_panel.seating.listed_from == Some(last_entry.from_block)
            && patches.all(|patch| self.ledger.is_decided(&panel, patch.id))
    }

    /// Until the founding, each validator pays as it did before.
    pub fn check_a_vector(&mut self, validator: usize, ledger: &Ledger, epoch_start: u64) {
        let Some(expected) = self.vectors.get(&epoch_start) else {
            return;
        };
        assert_eq!(
            ledger.vector(self.script, epoch_start).as_ref(),
            Some(expected),
            "validator {validator} differs in the epoch from block {epoch_start}"
        );
        let pays = expected.iter().any(|(uid, _)| *uid > 0);
        self.tally.note(Seen::EqualVector);
        self.tally.note_if(pays, Seen::EqualVectorThatPays);
    }

    /// `panel` is as the speaker sees it.
    pub fn check_a_signed_report(&mut self, speaker: Speaker, panel: &Panel, report: &Report) {
        for statement in report.statements_on(self.script.campaign.id) {
            match statement {
                Statement::Seal {
                    submission, seal, ..
                } => {
                    let key = (speaker, question(panel, *submission));
                    let first = self.signed_seals.entry(key).or_insert(*seal);
                    assert_eq!(first, seal, "{key:?} has two seals");
                }
                // A lone seat's finding is the verdict, so it has no need of a journal.
                Statement::Tell { .. } if panel.seating.quorum().is_lone() => {}
                Statement::Show {
                    submission,
                    finding,
                    ..
                }
                | Statement::Tell {
                    submission,
                    finding,
                    ..
                } => {
                    let key = (speaker, question(panel, *submission));
                    let first = self.signed_findings.entry(key).or_insert(finding.clone());
                    assert_eq!(first, finding, "{key:?} has two findings");
                }
                _ => {}
            }
        }
    }

    fn check_a_commitment(&mut self, commitment: &Commitment) {
        let block = commitment.place.block;
        if Some(commitment.hotkey) == self.script.publisher() {
            let list = CarriedList::in_commitment(block, &commitment.payload);
            assert!(list.is_some(), "a report has erased the owner's list");
        }

        let before = self.ledger.panel(self.script);
        let seat = before
            .seating
            .seat_of(commitment.hotkey, &self.ledger.swaps);
        let is_an_outsiders = seat.is_none() && before.seating.listed_from.is_some();
        self.tally.note_if(is_an_outsiders, Seen::OutsidersReport);
        let old_seats = self.ledger.stored_panel.seating.clone();

        let Some((report, effects)) = self.ledger.take_in_a_report(self.script, commitment) else {
            return;
        };
        assert!(!is_an_outsiders, "an outsider's report has counted");
        let has_swapped = seat.is_some_and(|seat| seat != commitment.hotkey);
        self.tally.note_if(has_swapped, Seen::SeatSwappedItsHotkey);
        if old_seats.listed_from.is_some() {
            self.note_the_change_from(&old_seats.seats);
        }
        if self.script.role_of(commitment.hotkey).lie.is_none() {
            self.note_honest_prices(&report);
        }

        let mut winners = Vec::from_iter(before.winners.iter().map(|it| it.submission));
        let is_first_listed =
            old_seats.listed_from.is_none() && before.seating.listed_from.is_some();
        let has_carried =
            (effects.is_founded || is_first_listed) && !self.ledger.stored_panel.winners.is_empty();
        let founding = Seen::Founding(self.script.start);
        self.tally.note_if(has_carried, founding);

        for verdict in &effects.verdicts {
            self.check_a_verdict(verdict, &winners);
            self.check_the_seats_findings(verdict, &before);
            winners.extend((verdict.ruling == Ruling::Crowned).then_some(verdict.submission));
        }
        self.check_the_votes();
        self.check_the_prices(block);
    }

    fn note_the_change_from(&mut self, old: &[Hotkey]) {
        let new = &self.ledger.stored_panel.seating.seats;
        self.tally.note_if(new.len() > old.len(), Seen::SeatAdded);
        self.tally.note_if(new.len() < old.len(), Seen::SeatRemoved);
    }

    fn note_honest_prices(&mut self, report: &Report) {
        for statement in report.statements_on(self.script.campaign.id) {
            if let Some((submission, price)) = price_in(statement) {
                let highest = self.highest_amounts.entry(submission).or_default();
                *highest = price.amount.max(*highest);
            }
        }
    }

    /// `winners` are those from before it.
    fn check_a_verdict(&mut self, verdict: &Verdict, winners: &[SubmissionId]) {
        let script = self.script;
        let patch = script.patch(verdict.submission);
        let patch = patch.expect("an invented id has a verdict");
        let ruling = verdict.ruling;
        let tally = &mut self.tally;
        tally.note(Seen::Verdict);
        tally.note_if(ruling == Ruling::Crowned, Seen::Crown);
        tally.note_if(ruling == Ruling::Split, Seen::Split);
        tally.longest_wait = tally.longest_wait.max(verdict.block.0.saturating_sub(CALM));

        let Play::Speed(speed) = patch.play else {
            assert_ne!(ruling, Ruling::Crowned, "{patch:?}");
            return;
        };
        let has_failed = matches!(ruling, Ruling::Disqualified | Ruling::Rejected);
        assert!(!has_failed, "a sound patch has failed: {verdict:?}");

        let records = Records::of(script, winners);
        if speed >= records.best + CLEAR_GAIN {
            // With seats missing, the miner may have to commit again.
            let is_excused = ruling == Ruling::Split && !script.is_sound;
            let is_crowned = ruling == Ruling::Crowned;
            assert!(is_crowned || is_excused, "a gain is blocked: {verdict:?}");
            tally.note_if(is_crowned, Seen::ClearGainCrowned);
        }
        if speed <= records.best_beyond_doubt {
            tally.note(Seen::CopyJudged);
            tally.note_if(ruling == Ruling::Crowned, Seen::CopyCrowned);
        }

        let swaps_at = script.miners_swap_at[usize::from(patch.miner)];
        let swaps_later = ruling == Ruling::Crowned && swaps_at > Some(verdict.block.0);
        tally.note_if(swaps_later, Seen::WinnerSwappedItsHotkey);
    }

    /// `before` is the panel before the report that brought the verdict.
    fn check_the_seats_findings(&mut self, verdict: &Verdict, before: &Panel) {
        let ballot = before.ballots.get(&verdict.submission);
        let tally = &mut self.tally;
        let mut honest = Vec::new();
        for found in &verdict.seats {
            let SeatFinding { seat, finding, .. } = found;
            let role = self.script.role_of(*seat);
            if role.lie == Some(Lie::Copies) {
                assert!(found.is_late, "a copied seal has opened: {verdict:?}");
                let has_sealed = ballot.is_some_and(|it| it.votes.contains_key(seat));
                tally.note_if(has_sealed, Seen::CopiedSealLeftUnopened);
            }
            if role.lie.is_some() {
                continue;
            }

            honest.extend(finding);
            let is_alive = before.is_alive(*seat, verdict.block);
            let is_too_slow = role.is_slow && is_alive && finding.is_none();
            tally.note_if(is_too_slow, Seen::VerdictWithoutASlowSeat);
            tally.note_if(!is_alive, Seen::VerdictWithoutASilentSeat);
            tally.note_if(found.is_late && finding.is_some(), Seen::LateFinding);
            tally.note_if(*finding == Some(Finding::Unable), Seen::UnableFinding);
        }

        let has_a_gain = honest.iter().any(|it| matches!(it, Finding::Faster { .. }));
        let has_none = honest.iter().any(|it| matches!(it, Finding::NoGain { .. }));
        tally.note_if(has_a_gain && has_none, Seen::CloseCall);
    }

    fn check_the_votes(&mut self) {
        let panel = &self.ledger.stored_panel;
        for (submission, ballot) in &panel.ballots {
            for (seat, vote) in &ballot.votes {
                let (Vote::Shown(finding) | Vote::Late(finding)) = vote else {
                    continue;
                };
                let key = (*seat, question(panel, *submission));
                let first = self.counted_findings.entry(key).or_insert(finding.clone());
                assert_eq!(first, finding, "{key:?} has changed its vote");
            }
        }
    }

    fn check_the_prices(&mut self, block: BlockNumber) {
        let panel = &self.ledger.stored_panel;
        let mut honest = panel.seating.seats.clone();
        honest.retain(|seat| self.script.role_of(*seat).lie.is_none());
        let are_all_alive = honest.iter().all(|seat| panel.is_alive(*seat, block));

        for winner in &panel.winners {
            let price = winner.price();
            assert!(
                price.amount <= self.highest_amounts[&winner.submission],
                "no honest seat has priced it so high: {winner:?}"
            );

            let prices = Vec::from_iter(honest.iter().filter_map(|it| winner.prices.get(it)));
            if are_all_alive && prices.len() == honest.len() {
                let is_between = lies_between(price, &prices, |it| it.amount)
                    && lies_between(price, &prices, |it| it.speed)
                    && lies_between(price, &prices, |it| it.may_lead.into());
                assert!(is_between, "a liar has moved a price: {winner:?}");
                self.tally.note(Seen::CreditBetweenHonestPrices);
            }
        }
    }
}

/// The true speeds that a patch has to beat.
struct Records {
    best: f64,
    /// Of the winners whose own gain was clear. Any other may lose its credit to noise, and the same
    /// speed is then a gain again.
    best_beyond_doubt: f64,
}

impl Records {
    fn of(script: &Script, winners: &[SubmissionId]) -> Self {
        let mut best = 0.0_f64;
        let mut best_beyond_doubt = 0.0;
        for speed in winners.iter().filter_map(|id| script.speed_of(*id)) {
            if speed >= best + CLEAR_GAIN {
                best_beyond_doubt = speed;
            }
            best = best.max(speed);
        }
        Self {
            best,
            best_beyond_doubt,
        }
    }
}

fn question(panel: &Panel, submission: SubmissionId) -> Question {
    Question {
        listed_from: panel.seating.listed_from,
        term: panel.term,
        submission,
    }
}

fn price_in(statement: &Statement) -> Option<(SubmissionId, Price)> {
    match statement {
        Statement::Carry {
            submission, price, ..
        }
        | Statement::Price { submission, price }
        | Statement::Show {
            submission,
            finding: Finding::Faster { price, .. },
            ..
        }
        | Statement::Tell {
            submission,
            finding: Finding::Faster { price, .. },
            ..
        } => Some((*submission, *price)),
        _ => None,
    }
}

fn lies_between(price: Price, others: &[&Price], figure: fn(&Price) -> u64) -> bool {
    others.iter().any(|it| figure(it) <= figure(&price))
        && others.iter().any(|it| figure(it) >= figure(&price))
}
