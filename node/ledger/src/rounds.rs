//! Rounds, their reports, and the leaders and credits that they have decided.

use std::collections::{BTreeMap, BTreeSet};

use scrutineer_config::{Account, Campaign, CampaignId, Hotkey, SubmissionId};
use scrutineer_protocol::round::Round;
use scrutineer_protocol::standing::{Grounds, Leader, Standing};
use scrutineer_protocol::submission::Submission;
use scrutineer_report::Report;
use scrutineer_weights::{Credit, CreditStatus, Winner};

use crate::blocking::blocking;
use crate::error::Result;
use crate::index::index_start;
use crate::reader::Reader;
use crate::records::CreditPoint;
use crate::tables::{CREDIT_HISTORIES, CREDITS, GROUNDS, LEADERS, REPORTS, ROUNDS};
use crate::update::{Milestone, Update};

/// An owner with no challenger in this many rounds counts as one that has never had a turn.
const ROUNDS_SEARCHED_FOR_TURNS: usize = 32;

impl Reader {
    pub fn round(&self, campaign: CampaignId, ordinal: u64) -> Result<Option<Round>> {
        self.store.get(&ROUNDS.of(campaign).row(ordinal))
    }

    /// Newest first.
    pub fn newest_rounds(&self, campaign: CampaignId, limit: usize) -> Result<Vec<Round>> {
        let rounds = ROUNDS.of(campaign);
        self.store.scan_back(&rounds).take(limit).collect()
    }

    /// Oldest first.
    pub fn running_rounds(&self, campaign: CampaignId) -> Result<Vec<Round>> {
        let mut running = Vec::new();
        for round in self.store.scan_back(&ROUNDS.of(campaign)) {
            let round = round?;
            // Rounds end in order, so all earlier ones have ended too.
            if !round.is_running() {
                break;
            }
            running.push(round);
        }
        running.reverse();
        Ok(running)
    }

    /// The newest round in which each owner had a challenger.
    pub fn last_turns(&self, campaign: CampaignId) -> Result<BTreeMap<Account, u64>> {
        let mut last_turns = BTreeMap::new();
        for round in self.newest_rounds(campaign, ROUNDS_SEARCHED_FOR_TURNS)? {
            for challenger in &round.entrants.challengers {
                if let Some(submission) = self.find_submission(challenger.id)? {
                    last_turns
                        .entry(submission.owner())
                        .or_insert(round.ordinal);
                }
            }
        }
        Ok(last_turns)
    }

    /// Those that the submission has been a challenger in, oldest first.
    pub fn rounds_of(&self, submission: &Submission) -> Result<Vec<Round>> {
        if self.is_forgotten(submission.campaign)? {
            return Ok(Vec::new());
        }
        let rounds = ROUNDS.of(submission.campaign);
        submission
            .ordinals()
            .map(|ordinal| self.store.require(&rounds.row(ordinal)))
            .collect()
    }

    /// Earlier winners first.
    pub fn entrants(&self, round: &Round) -> Result<Vec<Submission>> {
        round.entrant_ids().map(|id| self.submission(id)).collect()
    }

    pub fn reports(&self, round: &Round) -> Result<Vec<Report>> {
        let reports = REPORTS.of(round.campaign).of(round.ordinal);
        blocking(|| self.store.scan(&reports).collect())
    }

    pub fn leader(&self, campaign: CampaignId) -> Result<Option<Leader>> {
        self.store.get(&LEADERS.row(campaign))
    }

    /// One for each submission that has taken the lead, oldest first, with its hotkey.
    pub fn credits(&self, campaign: CampaignId) -> Result<Vec<(Hotkey, Credit)>> {
        let mut credits = Vec::new();
        for credit in self.store.get_or_default(&CREDITS.row(campaign))? {
            let hotkey = self.submission(credit.submission)?.hotkey;
            credits.push((hotkey, credit));
        }
        Ok(credits)
    }

    /// By the node's own rounds.
    pub fn standing(&self, campaign: CampaignId) -> Result<Standing> {
        Ok(Standing {
            leader: self.leader(campaign)?,
            credits: self.credits(campaign)?,
            grounds: self.grounds(campaign)?,
        })
    }

    pub fn grounds(&self, campaign: CampaignId) -> Result<Grounds> {
        self.store.get_or_default(&GROUNDS.row(campaign))
    }

    /// `None` for a submission that has never won.
    pub fn winner(&self, campaign: &Campaign, id: SubmissionId) -> Result<Option<Winner>> {
        // The standing holds every winner's pairs, so it is read only for one of them.
        if !self.winners(campaign.id)?.contains(&id) {
            return Ok(None);
        }
        let winners = self.standing(campaign.id)?.all_winners(campaign);
        Ok(winners.into_iter().find(|winner| winner.id() == id))
    }

    /// Oldest first. It is empty for a submission that has never won a race, and in a forgotten
    /// campaign.
    pub fn credit_history(
        &self,
        campaign: CampaignId,
        winner: SubmissionId,
    ) -> Result<Vec<CreditPoint>> {
        let row = CREDIT_HISTORIES.of(campaign).row(winner);
        self.store.get_or_default(&row)
    }

    /// The leader, and all that hold a credit.
    pub(crate) fn winners(&self, campaign: CampaignId) -> Result<BTreeSet<SubmissionId>> {
        let credits = self.store.get_or_default(&CREDITS.row(campaign))?;
        let credited = credits.into_iter().map(|credit| credit.submission);
        let leader = self.leader(campaign)?.map(|leader| leader.submission);
        Ok(credited.chain(leader).collect())
    }
}

impl Update<'_> {
    pub fn round(&mut self, round: &Round) {
        let row = ROUNDS.of(round.campaign).row(round.ordinal);
        self.batch.put(&row, round);
        self.rounds.push(round.clone());
    }

    /// The report of the round's newest step. `took_ms` is how long the node waited for it, which
    /// is all that is known of the cost of a start that failed. The round must be in the same
    /// update, or the time is not counted.
    pub fn report(&mut self, campaign: &Campaign, round: &Round, report: &Report, took_ms: u64) {
        let start = round.steps.len() as u64;
        let row = REPORTS.of(round.campaign).of(round.ordinal).row(start);
        // A report may hold millions of tokens.
        let spent = blocking(|| {
            self.batch.put(&row, report);
            index_start(
                &mut self.batch,
                campaign,
                round,
                report,
                self.unix_ms,
                took_ms,
            )
        });

        let of_its_round = (round.campaign, round.ordinal);
        let total = self.round_effects.spent.entry(of_its_round).or_default();
        *total = *total + spent;
    }

    /// The standing that `round` has left. It goes in the same update as the round.
    pub fn standing(&mut self, round: &Round, before: &Standing, now: &Standing) -> Result<()> {
        let campaign = round.campaign;
        self.leader_and_credits(campaign, before, now);

        let leader = now.leader.map(|leader| leader.submission);
        self.round_effects.leaders.insert(campaign, leader);

        for (place, winner) in now.grounds.winners.iter().enumerate() {
            let has_changed = before.grounds.winners.get(place) != Some(winner);
            if has_changed && winner.status != CreditStatus::Stated {
                let mut history = self.ledger.credit_history(campaign, winner.id())?;
                CreditPoint::of(winner, round.ordinal).add_to(&mut history);
                let row = CREDIT_HISTORIES.of(campaign).row(winner.id());
                self.batch.put(&row, &history);
            }
        }
        Ok(())
    }

    pub(crate) fn leader_and_credits(
        &mut self,
        campaign: CampaignId,
        before: &Standing,
        now: &Standing,
    ) {
        if before.leader != now.leader {
            self.milestones.push(match now.leader {
                Some(leader) => Milestone::LeadTaken(leader),
                None => Milestone::LeadVacant(campaign),
            });
        }

        let credits: Vec<Credit> = now.credits.iter().map(|(_, credit)| *credit).collect();
        self.batch.put(&CREDITS.row(campaign), &credits);
        self.batch
            .put_or_delete(&LEADERS.row(campaign), now.leader.as_ref());
        self.batch.put(&GROUNDS.row(campaign), &now.grounds);
    }
}
