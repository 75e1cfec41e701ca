//! The `contribution` rule: each submission that takes the lead is paid for the gain that it added, and for no other.

use scrutineer_config::{BlockNumber, Calibration, Emission, SubmissionId};
use serde::{Deserialize, Serialize};

use crate::emission::{WHOLE, billionths};
use crate::{Contender, Decision, Entrants, Judgement, Outcome, Share, leader_share};

/// In standard deviations of one start.
const SCREEN_DOUBT: f64 = 2.0;

/// Both figures are in billionths, so that sums are exact.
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
/// A vacated leader's speed is still the one to beat, or failing on purpose would earn the same gain twice.
/// A banned one's is not, or a cheat would spoil the campaign for good.
pub fn credit_round(
    calibration: &Calibration,
    before: &[Credit],
    entrants: &Entrants,
    judgement: &Judgement,
    is_banned: impl Fn(SubmissionId) -> bool,
) -> Vec<Credit> {
    let score = |id| judgement.outcomes.get(&id).and_then(Outcome::score);
    let speed = |saved: f64| billionths(-libm::log(1.0 - saved));
    let mut credits = before.to_vec();
    for vacated in credits
        .iter_mut()
        .filter(|credit| Some(credit.submission) == entrants.leader)
    {
        vacated.amount *=
            u64::from(score(vacated.submission).is_some_and(|score| score.high >= 0.0));
    }
    for won in judgement
        .confirmations
        .iter()
        .filter(|confirmation| confirmation.decision == Decision::Confirmed)
    {
        let Some(screen) = score(won.challenger) else {
            continue;
        };
        let reference = match won.against {
            Contender::Baseline => Some(0),
            Contender::Entry(id) => credits
                .iter()
                .find(|credit| credit.submission == id)
                .map(|credit| credit.speed),
        };
        // A leader could turn slow to flatter its owner's next patch. The screen, against the baseline, bounds that.
        // Its own interval would not, since a patch can widen it.
        let most = speed(screen.value).saturating_add(billionths(SCREEN_DOUBT * calibration.noise));
        let speed = reference.map_or(speed(screen.value), |reference| {
            reference.saturating_add(speed(won.gain)).min(most)
        });
        let standing = credits
            .iter()
            .filter(|credit| !is_banned(credit.submission));
        let amount = speed.saturating_sub(standing.map(|credit| credit.speed).max().unwrap_or(0));
        credits.push(Credit {
            submission: won.challenger,
            speed,
            amount,
        });
    }
    credits
}

/// Each credit's share: it decays as a leader's does, and all are scaled down together where they pass the cap.
pub fn credit_shares(rule: &Emission, credits: &[Credit], epoch_start: BlockNumber) -> Vec<Share> {
    let [rate, start, cap] =
        [rule.rate, rule.start_weight, rule.cap].map(|figure| u128::from(billionths(figure)));
    let uncapped = credits.iter().map(|credit| {
        let decayed = u128::from(leader_share(rule, credit.submission.block, epoch_start).0);
        u128::from(credit.amount) * rate / u128::from(WHOLE) * decayed / start.max(1)
    });
    let total: u128 = uncapped.clone().sum();
    uncapped
        .map(|share| {
            Share(if total > cap {
                share * cap / total
            } else {
                share
            } as u64)
        })
        .collect()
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

    /// The next submission takes `time` of the baseline's time, and beats the newest leader, which now takes `leaders`.
    fn after_win(
        before: &[Credit],
        time: f64,
        leaders: Option<f64>,
        banned: &[u64],
    ) -> Vec<Credit> {
        let (challenger, leader) = (
            id(before.len() as u64),
            before.last().map(|credit| credit.submission),
        );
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
        let won = json!({"challenger": challenger, "against": against, "pairs": 2, "gain": gain, "decision": "confirmed"});
        let judgement = json!({"next": "done", "outcomes": outcomes, "confirmations": [won], "leader": challenger});
        let entrants = Entrants {
            leader,
            challengers: Vec::new(),
        };
        let manifest = include_str!("../../config/tests/format-1.toml");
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
