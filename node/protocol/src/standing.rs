//! Who leads a campaign and who has credit in it, and what a round does to that and to its challengers.
//!
//! The daemon applies these to its ledger, and a reader of evidence to what it has read.

use scrutineer_config::{BlockNumber, Campaign, Hotkey, PatchHash, SubmissionId};
use scrutineer_weights::{Credit, Next, Outcome, credit_round};
use serde::{Deserialize, Serialize};

use crate::round::Round;
use crate::submission::{Event, Submission};
use crate::swaps::Swaps;

/// Each hotkey is the one that committed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    pub leader: Option<Leader>,
    /// One for each submission that has taken the lead, oldest first.
    pub credits: Vec<(Hotkey, Credit)>,
}

impl Standing {
    /// For paying and showing: with the keys that its miners have now.
    pub fn under_present_keys(mut self, swaps: &Swaps) -> Self {
        if let Some(leader) = &mut self.leader {
            leader.hotkey = swaps.present_key(leader.hotkey, leader.submission);
        }
        for (hotkey, credit) in &mut self.credits {
            *hotkey = swaps.present_key(*hotkey, credit.submission);
        }
        self
    }

    /// The leader that runs in a round with this seed.
    pub fn defender(
        &self,
        campaign: &Campaign,
        swaps: &Swaps,
        seed_block: BlockNumber,
    ) -> Option<SubmissionId> {
        let leader = self.leader?;
        let ban = swaps.until(seed_block).ban_on_author(
            campaign,
            leader.hotkey,
            leader.submission,
            seed_block,
        );
        ban.is_none().then_some(leader.submission)
    }

    /// The defender's, as it was credited; 0 if there is none.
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

    /// `challengers` are the round's.
    pub fn after(
        &self,
        campaign: &Campaign,
        swaps: &Swaps,
        round: &Round,
        challengers: &[Submission],
    ) -> Self {
        let Round {
            entrants,
            judgement,
            ..
        } = round;
        if !round.decides_the_lead() {
            return self.clone();
        }
        let challenger = |id| challengers.iter().find(|challenger| challenger.id == id);
        let winner = || {
            let winner = challenger(judgement.leader?)?;
            let (patch_hash, won_at_ordinal) = (winner.patch_hash()?, round.ordinal);
            Some(Leader {
                submission: winner.id,
                hotkey: winner.hotkey,
                patch_hash,
                won_at_ordinal,
            })
        };
        let leader = self
            .leader
            .filter(|seated| Some(seated.submission) == judgement.leader)
            .or_else(winner);

        let owner = |id| {
            let credited = self
                .credits
                .iter()
                .find(|(_, credit)| credit.submission == id);
            credited
                .map(|(hotkey, _)| *hotkey)
                .or(challenger(id).map(|challenger| challenger.hotkey))
        };
        let swaps = swaps.until(round.seed_block);
        let is_banned = |id| {
            owner(id).is_some_and(|hotkey| {
                swaps
                    .ban_on_author(campaign, hotkey, id, round.seed_block)
                    .is_some()
            })
        };
        let before = Vec::from_iter(self.credits.iter().map(|(_, credit)| *credit));
        let credits = credit_round(
            &campaign.calibration,
            &before,
            entrants,
            judgement,
            is_banned,
        )
        .into_iter();
        Self {
            leader,
            credits: credits
                .filter_map(|credit| Some((owner(credit.submission)?, credit)))
                .collect(),
        }
    }
}

/// The events that bring a challenger in line with the round's judgement. What it has had already is left out.
pub fn events_due(challenger: &Submission, round: &Round) -> Vec<Event> {
    match (
        challenger.last(),
        round.judgement.outcomes.get(&challenger.id),
        &round.judgement.next,
    ) {
        (Event::RoundAssigned { .. }, Some(Outcome::Scored(score)), _) => {
            vec![Event::scored(*score, round.ordinal, round.id())]
        }
        (
            Event::RoundAssigned { .. } | Event::Scored { .. },
            Some(Outcome::Disqualified(failure)),
            _,
        ) => {
            vec![Event::Disqualified(failure.clone())]
        }
        (
            Event::RoundAssigned { .. } | Event::Scored { .. },
            Some(Outcome::Requeued(failure)),
            _,
        )
        | (Event::RoundAssigned { .. }, None, Next::Void(failure)) => {
            vec![Event::InfraFailed(failure.clone()), Event::BenchQueued {}]
        }
        _ => Vec::new(),
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leader {
    pub submission: SubmissionId,
    pub hotkey: Hotkey,
    pub patch_hash: PatchHash,
    pub won_at_ordinal: u64,
}
