//! Brings a seat's own winners in line with the panel's, so that it races the panel's leader.

use scrutineer_config::{Campaign, CampaignId, SubmissionId};
use scrutineer_report::{Failure, Reason};
use scrutineer_weights::{Layer, Stack, Winner, evict};
use serde::{Deserialize, Serialize};

use super::own_work::RacePlace;
use super::{OwnWork, Panel, PricedWinner};
use crate::standing::Standing;
use crate::submission::{Event, Submission};

/// A change to a seat's own standing that no round of its own has brought. It is made only while no
/// round runs, and is told in the seat's evidence.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alignment {
    pub campaign: CampaignId,
    /// In its campaign, from 1.
    pub number: u64,
    /// The ordinal of the seat's newest round, or 0.
    pub after_round: u64,
    /// How many of its winners stay, counted from the oldest.
    pub kept: usize,
    /// The panel's winners that come after those.
    pub adopted: Vec<PricedWinner>,
    /// Where gains stack, all that the panel has evicted, in that order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub evicted: Vec<SubmissionId>,
    /// They raced a winner that does not stay, or are one, and so race again.
    pub sent_back: Vec<SubmissionId>,
}

impl Alignment {
    /// `None` if the seat is in line. The caller fills in `number` and `after_round`.
    pub fn due(campaign: CampaignId, panel: &Panel, own: &OwnWork) -> Option<Self> {
        panel.founding?;
        let is_known = |id: &SubmissionId| own.panel_winners.iter().any(|it| it.submission == *id);
        let evicted = Vec::from_iter(panel.evicted.iter().copied().filter(is_known));
        if own.is_imported && !panel.seating.quorum().is_lone() {
            let scored = own.undecided.iter().filter(|it| is_scored(it));
            return Some(Self {
                campaign,
                number: 0,
                after_round: 0,
                kept: 0,
                adopted: own.panel_winners.clone(),
                evicted,
                sent_back: scored.map(|submission| submission.id).collect(),
            });
        }

        let pairs = own.winners.iter().zip(&own.panel_winners);
        let shared = pairs
            .take_while(|(own, crowned)| {
                own.winner.submission == crowned.submission && own.winner.entry == crowned.entry
            })
            .count();
        let adopted = own.panel_winners[shared..].to_vec();
        let has_an_old_tree = evicted != own.evicted;
        let kept = if adopted.is_empty() && !has_an_old_tree {
            shared + still_in_the_running(panel, own)
        } else {
            shared
        };
        if adopted.is_empty() && !has_an_old_tree && kept == own.winners.len() {
            return None;
        }

        let first_dropped = own.winners.get(kept).map(|winner| winner.race);
        let sent_back = own.undecided.iter().filter(|submission| {
            let has_met_it = first_dropped.is_some_and(|first| first <= RacePlace::of(submission));
            is_scored(submission) && (has_met_it || has_an_old_tree)
        });
        Some(Self {
            campaign,
            number: 0,
            after_round: 0,
            kept,
            adopted,
            evicted,
            sent_back: sent_back.map(|submission| submission.id).collect(),
        })
    }

    /// What the log of each that is sent back gains.
    pub fn sending_back() -> [Event; 2] {
        let failure = Failure::new(
            Reason::Deferred,
            "the panel has another leader or other seats",
        );
        [Event::InfraFailed(failure), Event::BenchQueued {}]
    }
}

/// How many of the provisional winners the panel may yet crown. A race that was run for other seats
/// may have proved too little for these.
fn still_in_the_running(panel: &Panel, own: &OwnWork) -> usize {
    if holds_up_an_earlier_ballot(panel, own) {
        return 0;
    }
    let quorum = panel.seating.quorum();
    let provisional = own.provisional_winners().iter();
    provisional
        .take_while(|winner| winner.quorum == Some(quorum))
        .count()
}

/// Whether others wait for its finding on an earlier commitment, as when a patch came late, and a
/// provisional winner is in the way of that. Seats that raced in different orders would each wait for
/// the other's verdict for ever, so the one that left the chain's order gives way.
fn holds_up_an_earlier_ballot(panel: &Panel, own: &OwnWork) -> bool {
    let provisional = own.provisional_winners();
    let Some(first) = provisional.first() else {
        return false;
    };
    // No winner is timed before its crown, so races that wait for its timing wait for that.
    let are_races_held = provisional
        .iter()
        .any(|it| own.awaited == Some(it.winner.submission));

    own.undecided.iter().any(|submission| {
        let has_raced_it = RacePlace::of(submission) > first.race && is_scored(submission);
        let is_held = are_races_held && !submission.last().is_settled();
        submission.id < first.winner.submission
            && (has_raced_it || is_held || own.refused.contains(&submission.id))
            && panel.ballots.contains_key(&submission.id)
    })
}

/// Makes the newest of `winners` a layer that has won on this winner's tree.
fn lay_the_newest(winners: &mut [Winner], on: Option<SubmissionId>) {
    let beneath = Stack::of(winners).tree_of(on).top();
    if let Some(newest) = winners.last_mut() {
        newest.layer = Some(Layer::new(on));
        newest.predecessor = beneath;
    }
}

fn is_scored(submission: &Submission) -> bool {
    matches!(submission.last(), Event::Scored { .. })
}

impl Standing {
    /// The standing of a seat that has come in line with its panel.
    pub fn aligned(&self, campaign: &Campaign, alignment: &Alignment) -> Self {
        let mut next = self.clone();
        next.credits.truncate(alignment.kept);
        let mut winners = self.all_winners(campaign);
        winners.truncate(alignment.kept);

        let leaders = &mut next.grounds.leaders;
        if leaders.is_empty() {
            leaders.extend(self.leader);
        }
        leaders.retain(|leader| winners.iter().any(|it| it.id() == leader.submission));

        for adopted in &alignment.adopted {
            let predecessor = winners.iter().rfind(|it| it.may_lead()).map(Winner::id);
            winners.push(Winner::adopted(adopted.credit(), predecessor, campaign));
            if campaign.emission.stacks {
                lay_the_newest(&mut winners, adopted.entry.on);
            }
            // The panel keeps a credit from leading if release 819258e had left its lead vacant.
            let is_kept_from_leading = adopted.price.amount > 1 && !adopted.price.may_lead;
            if !is_kept_from_leading {
                leaders.push(adopted.as_leader(alignment.after_round));
            }
            next.credits.push((adopted.entry.hotkey, adopted.credit()));
        }
        evict(&mut winners, &alignment.evicted);
        next.set_credits(winners.iter().map(|winner| winner.credit), &[]);
        next.grounds.winners = winners;

        let mut leaders = next.grounds.leaders.iter().copied();
        next.leader = leaders.rfind(|leader| next.can_fall_back_to(leader.submission));
        next
    }
}
