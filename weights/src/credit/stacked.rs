//! Running credit where gains stack.
//!
//! A winner's pairs are those of its whole tree, so its credit is worked out as any other is. But a
//! slow or failing tree may be an earlier winner's doing. So a credit is lowered only on pairs in
//! which the tree beneath ran well, and `inquiry.rs` says who is to blame for a tree that goes bad.

use scrutineer_config::{BlockNumber, Campaign, SubmissionId};
use scrutineer_report::Reason;

use super::inquiry::{place_the_blame, renew_the_blame};
use super::layer::{Layer, LayerState, least_sound_gain};
use super::running::{Earlier, Speed, credit, drop_an_early_proof};
use super::winner::{CreditStatus, Winner};
use crate::emission::billionths;
use crate::pair_noise::least_gain;
use crate::round::{Entrants, Judgement, Outcome, Timings};
use crate::stack::{Stack, StackedWinner};
use crate::strikes::Mark;

/// Two retimings. A tree that has changed has its credit and its record from then on.
pub(super) const PAIRS_FOR_A_NEW_TREE: usize = 4;

impl Stack {
    /// It is empty where gains do not stack.
    pub fn of(winners: &[Winner]) -> Self {
        let mut stack = Self::default();
        let mut evictions = Vec::new();
        for winner in winners {
            let Some(layer) = &winner.layer else { continue };
            stack.winners.push(StackedWinner {
                submission: winner.id(),
                on: layer.on,
            });
            evictions.extend(layer.eviction().map(|number| (number, winner.id())));
        }
        evictions.sort();
        stack.evicted = evictions.into_iter().map(|(_, id)| id).collect();
        stack
    }
}

/// As [`super::after_a_round`], for a round that opened at `block`.
pub fn after_a_stacked_round(
    campaign: &Campaign,
    winners: &mut Vec<Winner>,
    entrants: &Entrants,
    judgement: &Judgement,
    block: BlockNumber,
) {
    let mut timings = judgement.timings.clone();
    for win in judgement.wins() {
        let on = entrants.beneath(win.challenger);
        let mut winner = Winner::new(win.challenger, on);
        winner.layer = Some(Layer::new(on));
        winners.push(winner);

        // From now on it is timed beside the tree that it lies on, and not the one that it replaced.
        if let Some(timings) = timings.get_mut(&win.challenger)
            && on != win.against.entry()
        {
            timings.over_predecessor.clear();
        }
    }

    let tree = Stack::of(winners).leaders_tree();
    let mut earlier = Earlier::default();
    let mut beneath = Beneath::BASELINE;
    for winner in winners.iter_mut() {
        let speed = if tree.holds(winner.id()) {
            let review = Review {
                campaign,
                timings: timings.get(&winner.id()),
                is_built_on: tree.top() != Some(winner.id()),
                earlier: &earlier,
            };
            review.apply_to(winner, &mut beneath)
        } else {
            let_it_stand(winner);
            Some(Speed::standing(winner))
        };
        let speed = speed.unwrap_or_else(|| Speed::as_last_credited(campaign, winner));
        // A replaced winner is still paid and never timed, so a guess must do. The one that replaced
        // it would otherwise be paid for the same gain.
        if !tree.holds(winner.id()) || is_known_to_be_this_fast(winner) {
            earlier.take_in(winner, speed, false);
        }
    }
    place_the_blame(campaign, winners, &tree, block);
    if has_the_leader_failed_a_challenger(judgement) {
        renew_the_blame(winners, block);
    }
}

fn has_the_leader_failed_a_challenger(judgement: &Judgement) -> bool {
    judgement.outcomes.values().any(|outcome| {
        matches!(outcome, Outcome::Requeued(failure) if failure.reason == Reason::LeaderFailing)
    })
}

/// A winner whose tree has been replaced keeps its credit, and is timed no more.
fn let_it_stand(winner: &mut Winner) {
    if winner.status == CreditStatus::Settling {
        winner.status = CreditStatus::Settled;
    }
}

/// The speed of a tree that has changed is only a guess until it has a pair.
fn is_known_to_be_this_fast(winner: &Winner) -> bool {
    let is_untimed = winner.layer.as_ref().is_some_and(|layer| layer.is_untimed);
    !is_untimed || !winner.over_baseline.is_empty()
}

/// The tree under a winner, as this round leaves it.
struct Beneath {
    /// The highest floor of any of its layers. No tree may be slower than one under it.
    floor: f64,
    /// It ran in this round, with no failure and no short pair.
    ran_well: bool,
    is_untimed: bool,
    /// As [`fall_of`], for its newest layer that sets the bar.
    fall: f64,
}

impl Beneath {
    const BASELINE: Self = Self {
        floor: 0.0,
        ran_well: true,
        is_untimed: false,
        fall: 0.0,
    };
}

/// What one round means for one layer of the leader's tree.
struct Review<'a> {
    campaign: &'a Campaign,
    /// `None` if it did not run.
    timings: Option<&'a Timings>,
    is_built_on: bool,
    earlier: &'a Earlier,
}

impl Review<'_> {
    /// Returns its speed, if its credit has been worked out afresh. `beneath` moves up to its tree.
    fn apply_to(&self, winner: &mut Winner, beneath: &mut Beneath) -> Option<Speed> {
        let mut layer = winner.layer.clone()?;
        let is_new = winner.over_baseline.is_empty();
        let least = least_sound_gain(self.campaign, layer.floor.max(beneath.floor));
        let proved_speed = winner.proved_speed;
        drop_an_early_proof(winner);
        if let Some(timings) = self.timings {
            take_in(winner, &mut layer, timings, least);
        }

        let is_short = winner.over_baseline.last().is_some_and(|it| *it < least);
        let is_in_doubt = layer.lag.is_doubtful() || winner.strikes.outweigh_its_passes();
        let has_run = self.timings.is_some();
        let may_be_anothers_doing = (is_short || is_in_doubt) && !(has_run && beneath.ran_well);
        let is_left_as_it_is = layer.is_condemned() || (may_be_anothers_doing && !is_new);
        let speed = if is_left_as_it_is {
            winner.proved_speed = proved_speed;
            None
        } else {
            self.rework(winner, &mut layer, beneath)
        };
        if is_in_doubt && !layer.is_condemned() {
            winner.status = CreditStatus::Settling;
        }

        let fall = if winner.sets_the_bar() {
            fall_of(winner)
        } else {
            beneath.fall
        };
        *beneath = Beneath {
            fall,
            floor: layer.floor.max(beneath.floor),
            ran_well: self.timings.is_some_and(|it| has_run_well(it, least)),
            is_untimed: layer.is_untimed,
        };
        winner.layer = Some(layer);
        speed
    }

    fn rework(&self, winner: &mut Winner, layer: &mut Layer, beneath: &Beneath) -> Option<Speed> {
        let amount = winner.credit.amount;
        let speed = credit(self.campaign, winner, self.earlier)?;
        self.make_good(winner, fall_of(winner).min(beneath.fall));
        layer.floor = if self.is_built_on {
            layer.floor.max(winner.proved_speed)
        } else {
            winner.proved_speed
        };

        let has_enough_pairs = winner.over_baseline.len() >= PAIRS_FOR_A_NEW_TREE;
        layer.is_untimed &= !has_enough_pairs || beneath.is_untimed;
        if layer.is_untimed {
            winner.credit.amount = amount;
        }
        Some(speed)
    }

    /// A tree can fall too little, or too seldom, for an inquiry. The winner beneath has then paid
    /// for that `fall`, so those above it do not pay again.
    fn make_good(&self, winner: &mut Winner, fall: f64) {
        if fall <= 0.0 {
            return;
        }
        let [low, high] = winner.interval.map(|end| end + fall);
        winner.interval = [low, high];

        let gain = (low + high) / 2.0;
        if gain > least_gain(&self.campaign.round) {
            winner.credit.amount = billionths(gain);
        }
    }
}

/// How far its tree's speed lies below what it has proved.
fn fall_of(winner: &Winner) -> f64 {
    (winner.proved_speed - winner.credit.speed_value()).max(0.0)
}

/// Its strikes cost it nothing yet, since they may be an earlier winner's.
fn take_in(winner: &mut Winner, layer: &mut Layer, timings: &Timings, least: f64) {
    winner.take_in_the_starts(timings);
    for gain in &timings.over_baseline {
        layer.lag = layer.lag.after(*gain < least);
    }
    if let LayerState::OnTrial { starts } = &mut layer.state {
        *starts += timings.marks.len();
    }
}

fn has_run_well(timings: &Timings, least: f64) -> bool {
    let has_passed = timings.marks.iter().all(|mark| *mark == Mark::Passed);
    let gains = &timings.over_baseline;
    has_passed && !gains.is_empty() && gains.iter().all(|gain| *gain >= least)
}

/// The least gain over the baseline at which the leader's tree is not short. `None` with no leader.
pub fn leaders_least_gain(campaign: &Campaign, winners: &[Winner]) -> Option<f64> {
    let tree = Stack::of(winners).leaders_tree();
    Some(least_sound_gain(
        campaign,
        floor_under(winners, tree.top()?),
    ))
}

/// The highest floor in this winner's tree.
pub(super) fn floor_under(winners: &[Winner], top: SubmissionId) -> f64 {
    let tree = Stack::of(winners).tree_of(Some(top));
    let in_the_tree = winners.iter().filter(|winner| tree.holds(winner.id()));
    let layers = in_the_tree.filter_map(|winner| winner.layer.as_ref());
    layers.map(|layer| layer.floor).fold(0.0, f64::max)
}
