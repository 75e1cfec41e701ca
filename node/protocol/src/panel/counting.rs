//! What follows each report: ballots move on, verdicts are given, and winners are priced afresh.

use std::collections::{BTreeMap, BTreeSet};

use scrutineer_config::{BlockNumber, Campaign, SubmissionId};
use scrutineer_report::Reason;

use super::ballot::{PATIENCES_TO_GATHER, Sitting};
use super::{Ballot, Finding, Panel, PanelWinner, Ruling, Stage, Verdict};

impl Panel {
    /// With too few seats alive, nothing changes.
    pub(super) fn count(&mut self, block: BlockNumber) -> Vec<Verdict> {
        if self.is_stalled(block) {
            return Vec::new();
        }
        let seating = self.seating.clone();
        let sitting = self.sitting(&seating, block);

        let memory_blocks = PATIENCES_TO_GATHER * seating.patience_blocks;
        self.closed.retain(|_, at| block.since(*at) < memory_blocks);
        for ballot in self.ballots.values_mut() {
            ballot.advance(&sitting);
        }
        self.ballots.retain(|_, it| !it.has_lapsed(&sitting));
        self.keep_ties_open(block);

        let mut verdicts = Vec::new();
        for (submission, ruling) in self.rulings(&sitting) {
            verdicts.extend(self.close(submission, ruling, &sitting));
        }
        verdicts
    }

    /// With too few seats alive, nothing changes.
    pub(super) fn reprice(&mut self, campaign: &Campaign, block: BlockNumber) {
        if self.is_stalled(block) {
            return;
        }
        let stacks = campaign.emission.stacks;
        if stacks {
            self.count_votes_to_evict();
        }

        let seating = self.seating.clone();
        let sitting = self.sitting(&seating, block);
        for winner in &mut self.winners {
            let mut price = winner.median_price(&sitting);
            if stacks {
                price.may_lead = !self.evicted.contains(&winner.submission);
                price.amount *= u64::from(price.may_lead);
            }
            winner.set_price(price, block);
        }
    }

    /// A seat that has found a gain holds back its later findings until that gain's verdict. So no
    /// time runs in a later tie that lacks its vote, or a liar could drag out one tie to split the next.
    fn keep_ties_open(&mut self, block: BlockNumber) {
        let mut held_back = BTreeSet::new();
        for ballot in self.ballots.values_mut() {
            let lacks_one = held_back.iter().any(|it| !ballot.votes.contains_key(it));
            if lacks_one && ballot.is_tied(&self.seating) {
                ballot.since = block;
            }
            for (seat, vote) in &ballot.votes {
                if matches!(vote.finding(), Some(Finding::Faster { .. })) {
                    held_back.insert(*seat);
                }
            }
        }
    }

    /// Those that are due. At most one crowns, and it comes last, since it voids all other ballots.
    fn rulings(&self, sitting: &Sitting) -> Vec<(SubmissionId, Ruling)> {
        let mut rulings = Vec::new();
        let mut crown = None;
        // A gain waits for every earlier commitment that is sure of a verdict, since it may be a
        // copy of one.
        let mut is_an_earlier_one_awaited = false;

        for (submission, ballot) in &self.ballots {
            match ballot.ruling(sitting) {
                None => is_an_earlier_one_awaited |= ballot.stage > Stage::Gathering,
                Some(Ruling::Crowned) if is_an_earlier_one_awaited => {}
                Some(Ruling::Crowned) => {
                    crown = Some((*submission, Ruling::Crowned));
                    is_an_earlier_one_awaited = true;
                }
                Some(ruling) => rulings.push((*submission, ruling)),
            }
        }
        rulings.extend(crown);
        rulings
    }

    fn close(
        &mut self,
        submission: SubmissionId,
        ruling: Ruling,
        sitting: &Sitting,
    ) -> Option<Verdict> {
        let ballot = self.ballots.remove(&submission)?;
        self.closed.insert(submission, sitting.block);
        match ruling {
            Ruling::Crowned => self.crown(submission, &ballot, sitting),
            Ruling::Split => self.newest_split = Some((submission, sitting.block)),
            Ruling::NoGain | Ruling::Disqualified | Ruling::Rejected => {}
        }

        let verdict = ballot.verdict(submission, ruling, sitting);
        if verdict.is_a_rejection_for(Reason::NeedsRebase, self.seating.quorum()) {
            self.sent_to_rebase.note(submission, sitting.block);
        }
        for found in &verdict.seats {
            let record = self.records.entry(found.seat).or_default();
            record.verdicts += 1;
            record.late += u64::from(found.is_late);
            record.outvoted += u64::from(found.is_outvoted(ruling));
        }
        Some(verdict)
    }

    fn crown(&mut self, submission: SubmissionId, ballot: &Ballot, sitting: &Sitting) {
        let Some(entry) = ballot.agreed_entry(self.seating.quorum().needed()) else {
            return;
        };
        let mut prices = BTreeMap::new();
        for (seat, vote) in &ballot.votes {
            if let Some(Finding::Faster { price, .. }) = vote.finding() {
                prices.insert(*seat, *price);
            }
        }

        let liars = self.seating.liars;
        let winner = PanelWinner::new(submission, entry, prices, liars, sitting.block);
        self.winners.push(winner);
        self.begin_a_term();
    }
}
