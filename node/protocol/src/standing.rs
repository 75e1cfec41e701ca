//! Who leads a campaign and who has credit in it, and what a round does to that and to its
//! challengers.
//!
//! The daemon applies these to its ledger, and a reader of evidence to what it has read.

use std::collections::{BTreeMap, BTreeSet};

use scrutineer_config::{BlockNumber, Campaign, Hotkey, PatchHash, SubmissionId};
use scrutineer_report::Failure;
use scrutineer_weights::{
    Bar, Challenger, Credit, CreditStatus, Entrants, LayerState, Next, Outcome, Purpose, Quorum,
    Retiming, Stack, Winner, after_a_round, after_a_stacked_round, awaited_winner,
    credits_after_a_screen, leaders_least_gain, record,
};
use serde::{Deserialize, Serialize};

use crate::retiming_history::RetimingHistory;
use crate::round::Round;
use crate::submission::{Event, Submission};
use crate::swaps::Swaps;

/// Two hours, from the opening of the round that has blamed a winner. By then the panel has evicted
/// it, or does not agree.
const WAIT_FOR_AN_EVICTION_BLOCKS: u64 = 600;

/// A campaign's leader and credits. Each hotkey is the one that committed, whatever swaps followed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    pub leader: Option<Leader>,
    /// One for each submission that has taken the lead, oldest first.
    pub credits: Vec<(Hotkey, Credit)>,
    #[serde(default)]
    pub grounds: Grounds,
}

/// What the leader and the credits are worked out from. It is empty until the first race has ended,
/// and in the panel's standing.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Grounds {
    /// In the order of the credits.
    pub winners: Vec<Winner>,
    /// Those of them that the lead can fall back to.
    pub(crate) leaders: Vec<Leader>,
    pub retimings: RetimingHistory,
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

    /// Every winner with what is known of it, oldest first.
    pub fn all_winners(&self, campaign: &Campaign) -> Vec<Winner> {
        if !self.grounds.winners.is_empty() {
            return self.grounds.winners.clone();
        }
        let stated = self.credits.iter().map(|(_, credit)| {
            let leads = self.leader.map(|it| it.submission) == Some(credit.submission);
            Winner::stated(*credit, leads, campaign)
        });
        stated.collect()
    }

    /// By the node's own rounds. It is empty where gains do not stack.
    pub fn stack(&self) -> Stack {
        Stack::of(&self.grounds.winners)
    }

    /// Whether the leader's tree is in question at this block, so that no race would be fair.
    pub fn holds_races(&self, campaign: &Campaign, swaps: &Swaps, block: BlockNumber) -> bool {
        let Grounds {
            winners, retimings, ..
        } = &self.grounds;
        // One that could not be timed at all is not waited for.
        if awaited_winner(winners).is_some_and(|it| retimings.rested_at(it) <= block) {
            return campaign.pays_at(block);
        }

        let tree = self.stack().leaders_tree();
        let banned = self.banned(campaign, swaps, block);
        let mut layers = winners.iter().filter(|winner| tree.holds(winner.id()));
        layers.any(|winner| match winner.layer.as_ref().map(|it| it.state) {
            _ if banned.contains(&winner.id()) => true,
            Some(LayerState::Blamed { at }) => block.since(at) < WAIT_FOR_AN_EVICTION_BLOCKS,
            _ => false,
        })
    }

    /// The winners whose miners are banned at this block.
    pub fn banned(
        &self,
        campaign: &Campaign,
        swaps: &Swaps,
        block: BlockNumber,
    ) -> BTreeSet<SubmissionId> {
        let swaps = swaps.until(block);
        let credited = self.credits.iter().map(|(key, it)| (*key, it.submission));
        let leader = self.leader.map(|leader| (leader.hotkey, leader.submission));
        credited
            .chain(leader)
            .filter(|(hotkey, id)| swaps.ban_on_author(campaign, *hotkey, *id, block).is_some())
            .map(|(_, id)| id)
            .collect()
    }

    /// The speed over the baseline that a challenger must beat at this block.
    pub fn record(&self, campaign: &Campaign, swaps: &Swaps, block: BlockNumber) -> f64 {
        let banned = self.banned(campaign, swaps, block);
        record(&self.all_winners(campaign), |id| banned.contains(&id))
    }

    /// The leader, unless it is banned at this block.
    pub(crate) fn unbanned_leader(
        &self,
        campaign: &Campaign,
        swaps: &Swaps,
        block: BlockNumber,
    ) -> Option<SubmissionId> {
        let leader = self.leader?.submission;
        let is_banned = self.banned(campaign, swaps, block).contains(&leader);
        (!is_banned).then_some(leader)
    }

    /// The leader that runs in a race which opens at this block. One that only took the lead back
    /// from a fallen record holder does not, since beating it would prove too little.
    pub fn defender(
        &self,
        campaign: &Campaign,
        swaps: &Swaps,
        block: BlockNumber,
    ) -> Option<SubmissionId> {
        let leader = self.unbanned_leader(campaign, swaps, block)?;
        let banned = self.banned(campaign, swaps, block);
        let winners = self.all_winners(campaign);
        let mut later = winners.iter().skip_while(|it| it.id() != leader).skip(1);
        let is_outdone = later.any(|it| it.sets_the_bar() && !banned.contains(&it.id()));
        (!is_outdone).then_some(leader)
    }

    /// The speed that the unbanned leader is credited with, or 0 if there is none.
    pub fn speed_to_beat(&self, campaign: &Campaign, swaps: &Swaps, block: BlockNumber) -> u64 {
        let leader = self.unbanned_leader(campaign, swaps, block);
        self.credits
            .iter()
            .find(|(_, credit)| Some(credit.submission) == leader)
            .map_or(0, |(_, credit)| credit.speed)
    }

    /// Those of a race that opens at this block.
    pub fn entrants_of_a_race(
        &self,
        campaign: &Campaign,
        swaps: &Swaps,
        block: BlockNumber,
        challengers: Vec<Challenger>,
    ) -> Entrants {
        Entrants {
            leader: self.defender(campaign, swaps, block),
            challengers,
            purpose: Purpose::Race(self.bar(campaign, swaps, block)),
        }
    }

    pub(crate) fn bar(&self, campaign: &Campaign, swaps: &Swaps, block: BlockNumber) -> Bar {
        let defender = self.defender(campaign, swaps, block);
        let banned = self.banned(campaign, swaps, block);
        let winners = self.all_winners(campaign);
        let leader = winners.iter().find(|winner| Some(winner.id()) == defender);

        let may_drop_out = leader.filter(|it| !it.has_held_the_record).map(Winner::id);
        let is_gone = |id| banned.contains(&id) || may_drop_out == Some(id);
        Bar {
            record: record(&winners, |id| banned.contains(&id)),
            record_without_the_leader: record(&winners, is_gone),
            leaders_pairs: leader.map_or(0, |it| it.pairs_ever),
            leaders_strikes: leader.map(|it| it.strikes).unwrap_or_default(),
            quorum: quorum_at(campaign, block),
            leaders_least_gain: leaders_least_gain(campaign, &winners),
            evictions: self.stack().evicted.len(),
        }
    }

    pub fn entrants_of_a_retiming(&self, retiming: Retiming) -> Entrants {
        Entrants {
            leader: self.leader.map(|leader| leader.submission),
            challengers: Vec::new(),
            purpose: Purpose::Retiming(retiming),
        }
    }

    /// The standing that a round leaves behind once it has ended, however it ended. `challengers`
    /// are the round's.
    pub fn after(
        &self,
        campaign: &Campaign,
        swaps: &Swaps,
        round: &Round,
        challengers: &[Submission],
    ) -> Self {
        let mut banned = self.banned(campaign, swaps, round.opened_at);
        let mut next = self.clone();
        if round.entrants.purpose.is_screen() {
            let swaps = swaps.until(round.opened_at);
            let with_a_ban = challengers.iter().filter(|it| {
                let ban = swaps.ban_on_author(campaign, it.hotkey, it.id, round.opened_at);
                ban.is_some()
            });
            banned.extend(with_a_ban.map(|it| it.id));
            next.take_in_a_screen(campaign, round, challengers, &banned);
            return next;
        }

        if round.judgement.next == Next::Done {
            next.take_in(campaign, round, challengers, &banned);
        }
        let mut winners = next.grounds.winners.iter();
        let is_any_settling = winners.any(|it| it.status == CreditStatus::Settling);
        next.grounds.retimings.note(round, is_any_settling);
        next
    }

    /// Whether this winner would lead if no later one did, bans apart.
    pub(crate) fn can_fall_back_to(&self, id: SubmissionId) -> bool {
        let Grounds {
            winners, leaders, ..
        } = &self.grounds;
        leaders.iter().any(|leader| leader.submission == id)
            && winners.iter().any(|it| it.id() == id && it.may_lead())
    }

    /// The newest winner that is still paid leads.
    fn take_in(
        &mut self,
        campaign: &Campaign,
        round: &Round,
        challengers: &[Submission],
        banned: &BTreeSet<SubmissionId>,
    ) {
        let mut winners = self.all_winners(campaign);
        let judgement = &round.judgement;
        if campaign.emission.stacks {
            let entrants = &round.entrants;
            after_a_stacked_round(campaign, &mut winners, entrants, judgement, round.opened_at);
        } else {
            after_a_round(campaign, &mut winners, judgement, |id| banned.contains(&id));
        }

        let leaders = &mut self.grounds.leaders;
        if leaders.is_empty() {
            leaders.extend(self.leader);
        }
        let wins = round.judgement.wins();
        leaders.extend(wins.filter_map(|win| as_leader(win.challenger, round, challengers)));

        let may_lead = |leader: &&Leader| {
            let id = leader.submission;
            // Where gains stack, a banned winner stays until the panel evicts it.
            let is_out = banned.contains(&id) && !campaign.emission.stacks;
            !is_out && winners.iter().any(|it| it.id() == id && it.may_lead())
        };
        self.leader = leaders.iter().rfind(may_lead).copied();
        self.set_credits(winners.iter().map(|it| it.credit), challengers);
        self.grounds.winners = winners;
    }

    /// As release 819258e did, so that the vectors in its evidence still follow.
    fn take_in_a_screen(
        &mut self,
        campaign: &Campaign,
        round: &Round,
        challengers: &[Submission],
        banned: &BTreeSet<SubmissionId>,
    ) {
        if !round.decides_the_lead() {
            return;
        }
        let before = Vec::from_iter(self.credits.iter().map(|(_, credit)| *credit));
        let credits = credits_after_a_screen(
            &campaign.calibration,
            &before,
            &round.entrants,
            &round.judgement,
            |id| banned.contains(&id),
        );
        self.set_credits(credits.into_iter(), challengers);

        let leader = round.judgement.leader;
        if leader != self.leader.map(|it| it.submission) {
            self.leader = leader.and_then(|id| as_leader(id, round, challengers));
        }
    }

    /// Each is of a submission that has credit already, or is among `challengers`.
    pub(crate) fn set_credits(
        &mut self,
        credits: impl Iterator<Item = Credit>,
        challengers: &[Submission],
    ) {
        let credited = self.credits.iter().map(|(key, it)| (it.submission, *key));
        let mut authors = BTreeMap::from_iter(challengers.iter().map(|it| (it.id, it.hotkey)));
        authors.extend(credited);

        let with_authors = credits.filter_map(|it| Some((*authors.get(&it.submission)?, it)));
        self.credits = with_authors.collect();
    }
}

fn as_leader(id: SubmissionId, round: &Round, challengers: &[Submission]) -> Option<Leader> {
    let winner = challengers.iter().find(|challenger| challenger.id == id)?;
    Some(Leader {
        submission: id,
        hotkey: winner.hotkey,
        patch_hash: winner.patch_hash()?,
        won_at_ordinal: round.ordinal,
    })
}

/// The events that bring a challenger in line with the round's judgement. What it has had already
/// is left out.
pub fn events_due(challenger: &Submission, round: &Round) -> Vec<Event> {
    let awaits_a_score = matches!(challenger.last(), Event::RoundAssigned { .. });
    // A score is published before its race is over, and the challenger can still fail.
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

/// That for which a race is run, if it opens at this block.
pub fn quorum_at(campaign: &Campaign, block: BlockNumber) -> Quorum {
    campaign.panel_at(block).map_or(Quorum::LONE, Quorum::of)
}
