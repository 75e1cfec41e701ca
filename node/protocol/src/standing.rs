//! Who leads a campaign and who has credit in it, and what a round does to that and to its
//! challengers.
//!
//! The daemon applies these to its ledger, and a reader of evidence to what it has read.

use scrutineer_config::{BlockNumber, Campaign, Hotkey, PatchHash, SubmissionId};
use scrutineer_report::Failure;
use scrutineer_weights::{Credit, Next, Outcome, credit_round};
use serde::{Deserialize, Serialize};

use crate::round::Round;
use crate::submission::{Event, Submission};
use crate::swaps::Swaps;

/// A campaign's leader and credits. Each hotkey is the one that committed, whatever swaps followed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    pub leader: Option<Leader>,
    /// One for each submission that has taken the lead, oldest first.
    pub credits: Vec<(Hotkey, Credit)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leader {
    pub submission: SubmissionId,
    pub hotkey: Hotkey,
    pub patch_hash: PatchHash,
    /// The round in which it took the lead.
    pub won_at_ordinal: u64,
}

impl Standing {
    /// Every submission that has credit, and then the leader, which may so come twice.
    pub(crate) fn winners(&self) -> impl Iterator<Item = SubmissionId> {
        let credited = self.credits.iter().map(|(_, credit)| credit.submission);
        credited.chain(self.leader.map(|leader| leader.submission))
    }

    /// The same standing with the keys that its miners have now, for paying and showing.
    pub fn under_present_keys(mut self, swaps: &Swaps) -> Self {
        if let Some(leader) = &mut self.leader {
            leader.hotkey = swaps.present_key(leader.hotkey, leader.submission);
        }
        for (hotkey, credit) in &mut self.credits {
            *hotkey = swaps.present_key(*hotkey, credit.submission);
        }
        self
    }

    /// The leader that runs in a round with this seed block. A banned leader does not run.
    pub fn defender(
        &self,
        campaign: &Campaign,
        swaps: &Swaps,
        seed_block: BlockNumber,
    ) -> Option<SubmissionId> {
        let leader = self.leader?;
        let swaps = swaps.until(seed_block);
        let ban = swaps.ban_on_author(campaign, leader.hotkey, leader.submission, seed_block);
        ban.is_none().then_some(leader.submission)
    }

    /// The speed that the defender was credited with, or 0 if there is no defender.
    pub fn speed_to_beat(
        &self,
        campaign: &Campaign,
        swaps: &Swaps,
        seed_block: BlockNumber,
    ) -> u64 {
        let defender = self.defender(campaign, swaps, seed_block);
        self.credits
            .iter()
            .find(|(_, credit)| Some(credit.submission) == defender)
            .map_or(0, |(_, credit)| credit.speed)
    }

    /// The standing that a round leaves behind. `challengers` are the round's.
    pub fn after(
        &self,
        campaign: &Campaign,
        swaps: &Swaps,
        round: &Round,
        challengers: &[Submission],
    ) -> Self {
        if !round.decides_the_lead() {
            return self.clone();
        }
        Self {
            leader: self.leader_after(round, challengers),
            credits: self.credits_after(campaign, swaps, round, challengers),
        }
    }

    fn leader_after(&self, round: &Round, challengers: &[Submission]) -> Option<Leader> {
        let id = round.judgement.leader?;
        let has_kept_the_lead = self.leader.is_some_and(|leader| leader.submission == id);
        if has_kept_the_lead {
            return self.leader;
        }

        let winner = challengers.iter().find(|challenger| challenger.id == id)?;
        Some(Leader {
            submission: winner.id,
            hotkey: winner.hotkey,
            patch_hash: winner.patch_hash()?,
            won_at_ordinal: round.ordinal,
        })
    }

    fn credits_after(
        &self,
        campaign: &Campaign,
        swaps: &Swaps,
        round: &Round,
        challengers: &[Submission],
    ) -> Vec<(Hotkey, Credit)> {
        let swaps = swaps.until(round.seed_block);
        let before: Vec<Credit> = self.credits.iter().map(|(_, credit)| *credit).collect();
        let credits = credit_round(
            &campaign.calibration,
            &before,
            &round.entrants,
            &round.judgement,
            |id| {
                self.author_of(id, challengers)
                    .and_then(|hotkey| swaps.ban_on_author(campaign, hotkey, id, round.seed_block))
                    .is_some()
            },
        );

        credits
            .into_iter()
            .filter_map(|credit| Some((self.author_of(credit.submission, challengers)?, credit)))
            .collect()
    }

    /// The hotkey that committed a submission which has credit already, or is among `challengers`.
    fn author_of(&self, id: SubmissionId, challengers: &[Submission]) -> Option<Hotkey> {
        let credited = self
            .credits
            .iter()
            .find(|(_, credit)| credit.submission == id);
        if let Some((hotkey, _)) = credited {
            return Some(*hotkey);
        }
        let challenger = challengers.iter().find(|challenger| challenger.id == id)?;
        Some(challenger.hotkey)
    }
}

/// The events that bring a challenger in line with the round's judgement. What it has had already
/// is left out.
pub fn events_due(challenger: &Submission, round: &Round) -> Vec<Event> {
    let awaits_a_score = matches!(challenger.last(), Event::RoundAssigned { .. });
    // A score is published before its confirmation, in which the challenger can still fail.
    let can_still_fail = awaits_a_score || matches!(challenger.last(), Event::Scored { .. });

    let outcome = round.judgement.outcomes.get(&challenger.id);
    match (outcome, &round.judgement.next) {
        (Some(Outcome::Scored(score)), _) if awaits_a_score => {
            vec![Event::scored(*score, round.ordinal, round.id())]
        }
        (Some(Outcome::Disqualified(failure)), _) if can_still_fail => {
            vec![Event::Disqualified(failure.clone())]
        }
        (Some(Outcome::Requeued(failure)), _) if can_still_fail => requeue(failure),
        (None, Next::Void(failure)) if awaits_a_score => requeue(failure),
        _ => Vec::new(),
    }
}

fn requeue(failure: &Failure) -> Vec<Event> {
    vec![Event::InfraFailed(failure.clone()), Event::BenchQueued {}]
}
