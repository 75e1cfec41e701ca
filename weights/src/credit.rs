//! The `contribution` rule: each submission that takes the lead is paid for the gain that it added,
//! and for no other.

use scrutineer_config::{BlockNumber, Calibration, Emission, SubmissionId};
use serde::{Deserialize, Serialize};

use crate::emission::{Share, WHOLE, billionths, leader_share, speed_of};
use crate::round::{Confirmation, Entrants, Judgement};
use crate::score::Score;
use crate::step::Contender;

/// How far a winner's speed may be above what its screen showed, in standard deviations of one
/// start.
const SCREEN_DOUBT: f64 = 2.0;

/// What one winner has earned. Both figures are in billionths, so that sums are exact.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Credit {
    pub submission: SubmissionId,
    /// ln(baseline's time / its time).
    pub speed: u64,
    /// ln(best time credited before it / its time); zero once it has been vacated.
    pub amount: u64,
}

/// A campaign's credits after a finished round.
///
/// A vacated leader's speed is still the one to beat, or failing on purpose would earn the same
/// gain twice. A banned one's is not, or a cheat would spoil the campaign for good.
pub fn credit_round(
    calibration: &Calibration,
    before: &[Credit],
    entrants: &Entrants,
    judgement: &Judgement,
    is_banned: impl Fn(SubmissionId) -> bool,
) -> Vec<Credit> {
    let mut credits = before.to_vec();
    for credit in &mut credits {
        if entrants.leader == Some(credit.submission) && is_vacated(credit.submission, judgement) {
            credit.amount = 0;
        }
    }

    for win in judgement.wins() {
        let Some(screen) = judgement.score_of(win.challenger) else {
            continue;
        };
        let speed = winners_speed(win, screen, &credits, calibration);
        let speed_to_beat = credits
            .iter()
            .filter(|credit| !is_banned(credit.submission))
            .map(|credit| credit.speed)
            .max()
            .unwrap_or(0);
        credits.push(Credit {
            submission: win.challenger,
            speed,
            amount: speed.saturating_sub(speed_to_beat),
        });
    }
    credits
}

/// Whether the round's leader ended with no score, or clearly slower than the baseline.
fn is_vacated(leader: SubmissionId, judgement: &Judgement) -> bool {
    let score = judgement.score_of(leader);
    let keeps_its_credit = score.is_some_and(|score| score.high >= 0.0);
    !keeps_its_credit
}

/// The opponent's speed plus the confirmed gain, or the screen's speed if the opponent has no
/// credit.
fn winners_speed(
    win: &Confirmation,
    screen: Score,
    credits: &[Credit],
    calibration: &Calibration,
) -> u64 {
    let screen_speed = speed_of(screen.value);
    let opponents_speed = match win.against {
        Contender::Baseline => Some(0),
        Contender::Entry(id) => credits
            .iter()
            .find(|credit| credit.submission == id)
            .map(|credit| credit.speed),
    };
    let Some(opponents_speed) = opponents_speed else {
        return screen_speed;
    };

    // A leader could turn slow to flatter its owner's next patch. The screen, against the baseline,
    // bounds that. The score's own interval would not, since a patch can widen it.
    let most = screen_speed.saturating_add(billionths(SCREEN_DOUBT * calibration.noise));
    opponents_speed.saturating_add(speed_of(win.gain)).min(most)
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

    /// The next submission takes `time` of the baseline's time, and beats the newest leader, which
    /// now takes `leaders`.
    fn after_win(
        before: &[Credit],
        time: f64,
        leaders: Option<f64>,
        banned: &[u64],
    ) -> Vec<Credit> {
        let challenger = id(before.len() as u64);
        let leader = before.last().map(|credit| credit.submission);
        let scored =
            |time: f64| json!({"scored": {"value": 1.0 - time, "low": -9.0, "high": 0.99}});
        let mut outcomes = json!({challenger.to_string(): scored(time)});
        let against = leader
            .zip(leaders)
            .map_or(Contender::Baseline, |(leader, time)| {
                outcomes[leader.to_string()] = scored(time);
                Contender::Entry(leader)
            });
        let gain = 1.0 - time / leaders.unwrap_or(1.0);
        let won = json!({
            "challenger": challenger,
            "against": against,
            "pairs": 2,
            "gain": gain,
            "decision": "confirmed",
        });
        let judgement = json!({
            "next": "done",
            "outcomes": outcomes,
            "confirmations": [won],
            "leader": challenger,
        });
        let entrants = Entrants {
            leader,
            challengers: Vec::new(),
        };
        let manifest = include_str!("../../config/tests/format-2.toml");
        let calibration = scrutineer_config::Campaign::parse(manifest, "sample".as_ref())
            .unwrap()
            .calibration;
        credit_round(
            &calibration,
            before,
            &entrants,
            &serde_json::from_value(judgement).unwrap(),
            |who| banned.contains(&who.block.0),
        )
    }

    /// In thousandths.
    fn amounts(credits: &[Credit]) -> Vec<u64> {
        credits
            .iter()
            .map(|credit| (credit.amount + 500_000) / 1_000_000)
            .collect()
    }

    #[test]
    fn ten_small_steps_earn_what_the_whole_gain_earns_at_once() {
        let time = |step| 0.95_f64.powi(step);
        let steps = (1..=10).fold(Vec::new(), |credits, step| {
            after_win(&credits, time(step), Some(time(step - 1)), &[])
        });
        let at_once = after_win(&[], time(10), None, &[]);
        assert_eq!(
            (amounts(&steps), amounts(&at_once)),
            (vec![51; 10], vec![513])
        );
        assert!(
            steps
                .iter()
                .map(|credit| credit.amount)
                .sum::<u64>()
                .abs_diff(at_once[0].amount)
                < 10
        );
    }

    #[test]
    fn a_copy_of_the_leader_plus_one_percent_earns_for_that_alone() {
        assert_eq!(
            amounts(&after_win(
                &after_win(&[], 0.5, None, &[]),
                0.495,
                Some(0.5),
                &[]
            )),
            [693, 10]
        );
    }

    #[test]
    fn a_leader_that_turns_slow_on_purpose_earns_its_owner_no_more_than_the_screens_doubt_and_only_once()
     {
        let first = after_win(&[], 0.5, None, &[]);
        let second = after_win(&first, 0.5, Some(0.9), &[]);
        assert_eq!(
            amounts(&after_win(&second, 0.5, Some(0.9), &[])),
            [693, 20, 0]
        );
    }

    #[test]
    fn a_vacated_leaders_gain_is_not_earned_again_unless_it_is_banned() {
        let first = after_win(&[], 0.5, None, &[]);
        assert_eq!(amounts(&after_win(&first, 0.4, None, &[])), [0, 223]);
        assert_eq!(amounts(&after_win(&first, 0.8, None, &[])), [0, 0]);
        assert_eq!(amounts(&after_win(&first, 0.8, None, &[0])), [0, 223]);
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
