//! Running credit: after each round, every winner's credit is worked out afresh from all its pairs.
//!
//! A **speed** is ln(baseline's time / a patch's time). A credit is the winner's speed less the
//! best speed credited before it.

use std::collections::BTreeMap;

use scrutineer_config::{Campaign, SubmissionId};

use super::winner::{CreditStatus, Winner, stated_speed};
use crate::emission::billionths;
use crate::estimate::{Estimate, MOST_PAIRS, Pairs};
use crate::pair_noise::least_gain;
use crate::round::Judgement;

/// The baseline bears a speed out if it lies within this many of its own standard errors. That
/// leaves room for the errors of the predecessor's speed and of the gain over it.
const ERRORS_APART: f64 = 3.5;
/// Among fewer, two disturbed starts of the baseline could raise the record for good.
const FEWEST_PAIRS_TO_PROVE: usize = 10;
/// Fewer pairs could miss a patch that is slow, or fails, in one start of four.
const FEWEST_PAIRS_TO_SETTLE: usize = 20;
/// A credit is precise once its 95% interval is within half a point on either side.
const WIDEST_SETTLED_INTERVAL: f64 = 0.01;

/// The speed that a challenger must beat. A banned winner's does not count, or a cheat would spoil
/// the campaign for good.
pub fn record(winners: &[Winner], is_banned: impl Fn(SubmissionId) -> bool) -> f64 {
    winners
        .iter()
        .filter(|winner| winner.sets_the_bar() && !is_banned(winner.id()))
        .map(|winner| winner.proved_speed)
        .fold(0.0, f64::max)
}

/// Adds a finished round's winners and timings to `winners`, which are oldest first.
pub fn after_a_round(
    campaign: &Campaign,
    winners: &mut Vec<Winner>,
    judgement: &Judgement,
    is_banned: impl Fn(SubmissionId) -> bool,
) {
    for win in judgement.wins() {
        winners.push(Winner::new(win.challenger, win.against.entry()));
    }

    let mut earlier = Earlier::default();
    for winner in winners {
        drop_an_early_proof(winner);
        if let Some(timings) = judgement.timings.get(&winner.id()) {
            winner.take_in(timings);
        }

        let has_pairs_of_its_own = winner.over_baseline.len() >= FEWEST_PAIRS_TO_SETTLE;
        let speed = match winner.status {
            CreditStatus::Stated if has_pairs_of_its_own => credit(campaign, winner, &earlier),
            CreditStatus::Settling | CreditStatus::Settled => credit(campaign, winner, &earlier),
            CreditStatus::Failed | CreditStatus::Stated => None,
        };
        let speed = speed.unwrap_or_else(|| Speed::as_last_credited(campaign, winner));
        earlier.take_in(winner, speed, is_banned(winner.id()));
    }
}

/// A proved speed never falls, but only once it rests on enough pairs. With no pair at all, it is
/// the panel's.
pub(super) fn drop_an_early_proof(winner: &mut Winner) {
    let has_few_pairs = (1..FEWEST_PAIRS_TO_PROVE).contains(&winner.over_baseline.len());
    if winner.status == CreditStatus::Settling && has_few_pairs {
        winner.proved_speed = 0.0;
    }
}

/// What the winners before one have shown.
#[derive(Default)]
pub(super) struct Earlier {
    /// Of those that are not banned.
    best_credited: Estimate,
    /// Of each that sets the bar, banned or not.
    credited: BTreeMap<SubmissionId, Estimate>,
    usual_speeds: BTreeMap<SubmissionId, Estimate>,
}

impl Earlier {
    pub fn take_in(&mut self, winner: &Winner, speed: Speed, is_banned: bool) {
        self.usual_speeds.insert(winner.id(), speed.usual);
        if !winner.sets_the_bar() {
            return;
        }
        let credited = Estimate {
            value: speed.mean.value.max(winner.proved_speed),
            ..speed.mean
        };
        self.credited.insert(winner.id(), credited);
        if !is_banned {
            self.best_credited = higher(self.best_credited, credited);
        }
    }

    /// What a winner's credit is measured from. The one that it beat counts even if it has been
    /// banned since, or a ban would hand a cheat's gain to its next hotkey.
    fn to_beat(&self, winner: &Winner) -> Estimate {
        let beaten = winner.predecessor.and_then(|id| self.credited.get(&id));
        higher(self.best_credited, beaten.copied().unwrap_or_default())
    }
}

fn higher(one: Estimate, other: Estimate) -> Estimate {
    if other.value > one.value { other } else { one }
}

pub(super) struct Speed {
    /// Of its undisturbed starts, which is what a successor's pairs are read against.
    usual: Estimate,
    /// With the slow starts that are its own.
    mean: Estimate,
}

impl Speed {
    /// Of a winner that is timed no more. It has no error, since no further pair could narrow that,
    /// and a credit that is measured from it could then never settle.
    pub fn standing(winner: &Winner) -> Self {
        let speed = Estimate {
            value: winner.credit.speed_value(),
            error: 0.0,
        };
        Self {
            usual: speed,
            mean: speed,
        }
    }

    pub fn as_last_credited(campaign: &Campaign, winner: &Winner) -> Self {
        let speed = stated_speed(winner.credit, &campaign.calibration);
        Self {
            usual: speed,
            mean: speed,
        }
    }
}

/// Sets the winner's credit, interval and status. `None` if it has no pair with the baseline.
pub(super) fn credit(campaign: &Campaign, winner: &mut Winner, earlier: &Earlier) -> Option<Speed> {
    let pairs = Pairs::of(&winner.over_baseline, &campaign.calibration)?;
    let by_the_baseline = pairs.usual_gain();
    let slowness = pairs.slowness();

    let to_beat = earlier.to_beat(winner);
    let usual_gain = match speed_by_the_predecessor(campaign, winner, earlier, by_the_baseline) {
        // The predecessor's own error is in both speeds, and so not in their difference.
        Some(speed) => Estimate {
            value: speed.value - to_beat.value,
            ..speed
        },
        None => by_the_baseline.minus(to_beat),
    };
    let gain = usual_gain.minus(slowness.cost);
    let usual = Estimate {
        value: to_beat.value + usual_gain.value,
        error: by_the_baseline.error,
    };
    let mean = usual.minus(slowness.cost);

    let least = least_gain(&campaign.round);
    let is_paid = gain.value > least;
    winner.credit.speed = billionths(mean.value);
    winner.credit.amount = if is_paid { billionths(gain.value) } else { 0 };
    winner.interval = gain.interval();

    let [proved_now, _] = by_the_baseline.minus(slowness.cost).interval();
    winner.proved_speed = proved_now.max(winner.proved_speed);

    let pairs = winner.over_baseline.len();
    winner.is_suspect = slowness.is_in_doubt || winner.strikes.outweigh_its_passes();
    let is_above_suspicion = !slowness.is_in_doubt && winner.strikes.is_clear();
    let is_well_tried =
        pairs >= MOST_PAIRS || (pairs >= FEWEST_PAIRS_TO_SETTLE && is_above_suspicion);
    let [low, high] = winner.interval;
    winner.has_held_the_record |= is_well_tried && low > least;

    let is_known = high - low <= WIDEST_SETTLED_INTERVAL || high <= least || pairs >= MOST_PAIRS;
    winner.status = if is_well_tried && is_known {
        CreditStatus::Settled
    } else {
        CreditStatus::Settling
    };
    Some(Speed { usual, mean })
}

/// Its predecessor's speed plus its gain over that, with the error of the gain. Prompts move a small
/// gain far less than a large one, so this is mostly the sharper figure.
///
/// `None` unless it is, and the baseline bears it out. A predecessor can run as slowly and as
/// erratically as it likes, so nothing that it does may widen what is borne out.
fn speed_by_the_predecessor(
    campaign: &Campaign,
    winner: &Winner,
    earlier: &Earlier,
    by_the_baseline: Estimate,
) -> Option<Estimate> {
    let predecessors_speed = earlier.usual_speeds.get(&winner.predecessor?)?;
    let direct = Pairs::of(&winner.over_predecessor, &campaign.calibration)?.usual_gain();
    let speed = Estimate {
        value: predecessors_speed.value + direct.value,
        ..direct
    };

    let is_sharper = speed.error <= by_the_baseline.error;
    let distance = (speed.value - by_the_baseline.value).abs();
    (is_sharper && distance <= ERRORS_APART * by_the_baseline.error).then_some(speed)
}
