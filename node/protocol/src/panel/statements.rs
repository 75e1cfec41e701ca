//! What each statement in a report does to the panel. One that comes out of turn changes nothing.

use std::collections::BTreeMap;

use scrutineer_config::{BlockNumber, Campaign, Hotkey, SubmissionId};

use super::{
    Ballot, Effects, Finding, Founding, Panel, PanelWinner, PricedWinner, Seal, SealPlace, Stage,
    Statement, Vote,
};

/// So that a liar cannot fill every validator's ledger with ballots of its own.
pub(super) const MOST_BALLOTS_OF_A_SEAT: usize = 128;

impl Panel {
    pub(super) fn take_a_statement(
        &mut self,
        campaign: &Campaign,
        seat: Hotkey,
        statement: &Statement,
        block: BlockNumber,
        effects: &mut Effects,
    ) {
        match *statement {
            Statement::Carry {
                place,
                submission,
                entry,
                price,
            } if self.may_found(seat, block) => {
                let winner = PricedWinner {
                    submission,
                    entry,
                    price,
                };
                self.carry(seat, place as usize, winner);
            }
            Statement::Found {
                winners,
                judged_until,
                ref evicted,
            } if self.may_found(seat, block) && self.carried_by(seat).len() == winners as usize => {
                self.found(seat, judged_until.min(block), block);
                self.carry_evictions(campaign, evicted);
                effects.is_founded = true;
            }
            Statement::Seal {
                term,
                submission,
                seal,
            } if term == self.term && self.takes_findings_on(submission, block) => {
                self.take_a_seal(seat, submission, seal, block);
            }
            Statement::Show {
                submission,
                ref finding,
                salt,
            } => {
                let place = self.seal_place(campaign, seat, submission);
                if let Some(ballot) = self.ballots.get_mut(&submission) {
                    ballot.open_a_seal(place, finding, salt);
                }
            }
            Statement::Tell {
                term,
                submission,
                ref finding,
            } if self.takes_findings_on(submission, block) => {
                if self.seating.quorum().is_lone() {
                    self.take_a_lone_finding(seat, submission, finding, block);
                    effects.verdicts.extend(self.count(block));
                } else if term == self.term {
                    self.take_a_late_finding(seat, submission, finding);
                }
            }
            Statement::Price { submission, price } => {
                let mut winners = self.winners.iter_mut();
                if let Some(winner) = winners.find(|it| it.submission == submission) {
                    winner.prices.insert(seat, price);
                }
            }
            _ => {}
        }
    }

    /// The first seat founds a panel. With each patience that passes, one more seat may do so.
    ///
    /// A lone seat may found it anew, as it must if it has lost its ledger.
    pub(super) fn may_found(&self, seat: Hotkey, block: BlockNumber) -> bool {
        if self.seating.quorum().is_lone() {
            return true;
        }
        let patiences = block.since(self.seating.began_at) / self.seating.patience_blocks;
        let mut in_turn = self.seating.seats.iter().take(patiences as usize + 1);
        self.founding.is_none() && in_turn.any(|it| *it == seat)
    }

    pub(super) fn carried_by(&self, seat: Hotkey) -> &[PricedWinner] {
        self.carried.get(&seat).map_or(&[], Vec::as_slice)
    }

    fn carry(&mut self, seat: Hotkey, place: usize, winner: PricedWinner) {
        let carried = self.carried.entry(seat).or_default();
        carried.truncate(place);
        let is_new = carried.iter().all(|it| it.submission != winner.submission);
        if carried.len() == place && is_new {
            carried.push(winner);
        }
    }

    fn found(&mut self, seat: Hotkey, judged_until: BlockNumber, block: BlockNumber) {
        let carried = self.carried.remove(&seat).unwrap_or_default();
        let winners = carried.into_iter().map(|winner| {
            let prices = BTreeMap::from([(seat, winner.price)]);
            let known = self.winner(winner.submission).cloned();
            match known.filter(|known| known.entry == winner.entry) {
                // Its earlier prices still hold for the present epoch.
                Some(mut known) => {
                    known.prices = prices;
                    known
                }
                None => PanelWinner::new(winner.submission, winner.entry, prices, 0, block),
            }
        });
        self.winners = winners.collect();

        self.founding = Some(Founding {
            block: self.founding.map_or(block, |first| first.block),
            judged_until,
        });
        self.carried.clear();
        self.closed.clear();
    }

    fn takes_findings_on(&self, submission: SubmissionId, block: BlockNumber) -> bool {
        self.founding.is_some() && submission.block < block && !self.is_closed(submission)
    }

    pub(super) fn seal_place(
        &self,
        campaign: &Campaign,
        seat: Hotkey,
        submission: SubmissionId,
    ) -> SealPlace {
        SealPlace {
            campaign: campaign.id,
            term: self.term,
            seat,
            submission,
        }
    }

    /// In how many ballots the seat has a vote.
    pub(super) fn ballots_of(&self, seat: Hotkey) -> usize {
        let ballots = self.ballots.values();
        ballots.filter(|it| it.votes.contains_key(&seat)).count()
    }

    fn take_a_seal(
        &mut self,
        seat: Hotkey,
        submission: SubmissionId,
        seal: Seal,
        block: BlockNumber,
    ) {
        // A seat at its limit may still join others' ballots, or it could wait for ever.
        let may_begin_one = self.ballots_of(seat) < MOST_BALLOTS_OF_A_SEAT;
        if may_begin_one || self.ballots.contains_key(&submission) {
            let ballot = self.ballots.entry(submission);
            let ballot = ballot.or_insert_with(|| Ballot::new(block));
            ballot.take_a_seal(seat, seal);
        }
    }

    /// There is nobody to hide it from, so its ballot is counted at once.
    fn take_a_lone_finding(
        &mut self,
        seat: Hotkey,
        submission: SubmissionId,
        finding: &Finding,
        block: BlockNumber,
    ) {
        let ballot = Ballot {
            stage: Stage::Counting,
            since: block,
            votes: BTreeMap::from([(seat, Vote::Shown(finding.clone()))]),
        };
        self.ballots.insert(submission, ballot);
    }

    fn take_a_late_finding(&mut self, seat: Hotkey, submission: SubmissionId, finding: &Finding) {
        if let Some(ballot) = self.ballots.get_mut(&submission)
            && ballot.is_tied(&self.seating)
        {
            ballot.take_a_late_finding(seat, finding);
        }
    }
}
