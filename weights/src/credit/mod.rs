//! Credit: each submission that takes the lead is paid for the gain that it added, and for no other.

mod inquiry;
mod layer;
mod running;
mod stacked;
mod stated;
mod winner;

pub use inquiry::{awaited_winner, evict, most_inquiry_starts};
pub use layer::{Layer, LayerState};
pub use running::{after_a_round, record};
use scrutineer_config::{BlockNumber, Emission, SubmissionId};
use serde::{Deserialize, Serialize};
pub use stacked::{after_a_stacked_round, leaders_least_gain};
pub use stated::credits_after_a_screen;
pub use winner::{CreditStatus, Winner};

use crate::emission::{Share, WHOLE, billionths, from_billionths, leader_share};

/// What one winner has earned. Both figures are in billionths, so that sums are exact.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Credit {
    pub submission: SubmissionId,
    /// ln(baseline's time / its time).
    pub speed: u64,
    /// ln(best time credited before it / its time); zero while it is not paid.
    pub amount: u64,
}

impl Credit {
    pub fn new(submission: SubmissionId, speed: u64, amount: u64) -> Self {
        Self {
            submission,
            speed,
            amount,
        }
    }

    /// Its amount as a plain figure, for display. Pay is worked out from the exact one.
    pub fn value(self) -> f64 {
        from_billionths(self.amount)
    }

    /// Its speed as a plain figure, for display.
    pub fn speed_value(self) -> f64 {
        from_billionths(self.speed)
    }
}

/// Each credit's share: it decays as a leader's does, and all are scaled down together where they
/// pass the cap.
pub fn credit_shares(rule: &Emission, credits: &[Credit], epoch_start: BlockNumber) -> Vec<Share> {
    let uncapped = credits
        .iter()
        .map(|credit| uncapped_share(rule, credit, epoch_start));
    let total: u128 = uncapped.clone().sum();
    let cap = u128::from(billionths(rule.cap));

    let shares = uncapped.map(|share| {
        let capped = if total > cap {
            share * cap / total
        } else {
            share
        };
        Share(capped as u64)
    });
    shares.collect()
}

/// By how much [`credit_shares`] scales the shares down to fit the cap. For display only.
pub fn cap_factor(rule: &Emission, credits: &[Credit], epoch_start: BlockNumber) -> f64 {
    let uncapped = credits
        .iter()
        .map(|credit| uncapped_share(rule, credit, epoch_start));
    let total: u128 = uncapped.sum();
    let cap = u128::from(billionths(rule.cap));
    if total > cap {
        cap as f64 / total as f64
    } else {
        1.0
    }
}

/// The credit times the rate, times the part of its start weight that a leader of the same age
/// would have left.
fn uncapped_share(rule: &Emission, credit: &Credit, epoch_start: BlockNumber) -> u128 {
    let rate = u128::from(billionths(rule.rate));
    let undecayed = u128::from(credit.amount) * rate / u128::from(WHOLE);

    let start_weight = u128::from(billionths(rule.start_weight));
    let weight_now = u128::from(leader_share(rule, credit.submission.block, epoch_start).0);
    undecayed * weight_now / start_weight.max(1)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn id(number: u64) -> SubmissionId {
        SubmissionId {
            block: BlockNumber(number),
            event: 0,
        }
    }

    #[test]
    fn shares_follow_the_rate_decay_to_the_floor_and_stay_under_the_cap() {
        let credits = [(0, 300), (100, 100)].map(|(block, amount)| Credit {
            submission: id(block),
            speed: 0,
            amount: amount * 1_000_000,
        });
        let shares = |mut rule: Value, block| {
            rule["decay_blocks"] = 100.into();
            let shares = credit_shares(
                &serde_json::from_value(rule).unwrap(),
                &credits,
                BlockNumber(block),
            );
            Vec::from_iter(shares.iter().map(|share| share.0 / 1_000_000))
        };
        assert_eq!(shares(json!({}), 0), [300, 100]);
        assert_eq!(shares(json!({"rate": 0.5}), 50), [90, 50]);
        assert_eq!(shares(json!({}), 9999), [60, 20]);
        assert_eq!(shares(json!({"cap": 0.2}), 0), [150, 50]);
        assert_eq!(
            shares(json!({"start_weight": 0, "floor_weight": 0}), 0),
            [0, 0]
        );
    }
}
