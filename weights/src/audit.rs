//! What an auditor's own round says of another validator's verdict on the same patch.

use scrutineer_config::{Calibration, SubmissionId};
use serde::{Deserialize, Serialize};

use crate::pair_noise::pair_noise;
use crate::round::{Decision, Judgement, Outcome, Race};
use crate::score::Score;

/// Two hosts with the same GPUs do not show quite the same gain, so this share of a gain is never
/// disputed. It is a choice, and not a measurement.
const TOLERANCE_BETWEEN_HOSTS: f64 = 0.25;
/// A score comes from one pair, and a healthy host can make either start take this many times as
/// long. The score's interval does not allow for that.
const MOST_DISTURBANCE: f64 = 1.35;
/// With fewer pairs, a disturbed one cannot be told from the rest.
const FEWEST_PAIRS_TO_OUTVOTE_ONE: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Finding {
    Agreement,
    /// The audit neither bears the verdict out nor rules it out.
    Inconclusive,
    /// A dispute: the patch is worse than the verdict says.
    Overstated,
    /// A dispute: it is better.
    Understated,
}

impl Finding {
    pub fn is_dispute(self) -> bool {
        matches!(self, Self::Overstated | Self::Understated)
    }
}

/// Compares the outcome that another validator `stated` for `entry` with the auditor's `own` round.
///
/// `won` is the race by which the entry took the lead there, if it did. In `own`, it met the same
/// opponent.
pub fn audit(
    calibration: &Calibration,
    entry: SubmissionId,
    stated: &Outcome,
    won: Option<&Race>,
    own: &Judgement,
) -> Finding {
    let (stated, found) = match (stated, own.outcomes.get(&entry)) {
        (Outcome::Scored(stated), Some(Outcome::Scored(found))) => (stated, found),
        (Outcome::Scored(_), Some(Outcome::Disqualified(_))) => return Finding::Overstated,
        (Outcome::Disqualified(_), Some(Outcome::Scored(_))) => return Finding::Understated,
        (Outcome::Disqualified(_), Some(Outcome::Disqualified(_))) => return Finding::Agreement,
        _ => return Finding::Inconclusive,
    };

    let by_the_scores = audit_score(stated, found);
    match won {
        Some(won) if !by_the_scores.is_dispute() => audit_win(calibration, won, own.race_of(entry)),
        _ => by_the_scores,
    }
}

fn audit_score(stated: &Score, found: &Score) -> Finding {
    if is_above(stated, found, MOST_DISTURBANCE) {
        Finding::Overstated
    } else if is_above(found, stated, MOST_DISTURBANCE) {
        Finding::Understated
    } else if is_above(stated, found, 1.0) || is_above(found, stated, 1.0) {
        Finding::Inconclusive
    } else {
        Finding::Agreement
    }
}

/// Whether `one` is clearly the better score, even if its patch took `slowdown` times as long.
fn is_above(one: &Score, other: &Score, slowdown: f64) -> bool {
    let slack = TOLERANCE_BETWEEN_HOSTS * one.value.abs().min(other.value.abs());
    let at_its_worst = 1.0 - (1.0 - one.low) * slowdown;
    at_its_worst > other.high + slack
}

/// A race's gain rests on all its pairs. Its test weighs disturbed starts, so one that reached a
/// bound needs no allowance for them.
fn audit_win(calibration: &Calibration, won: &Race, own: Option<&Race>) -> Finding {
    // Its opponent may have dropped out of the audit.
    let Some(own) = own.filter(|own| own.against == won.against) else {
        return Finding::Inconclusive;
    };
    if own.decision == Decision::Undecided && own.pairs < FEWEST_PAIRS_TO_OUTVOTE_ONE {
        return Finding::Inconclusive;
    }

    let most_found = own.gain + margin(calibration, own);
    let least_stated = (won.gain - margin(calibration, won)) * (1.0 - TOLERANCE_BETWEEN_HOSTS);
    if most_found < least_stated {
        Finding::Overstated
    } else if own.decision == Decision::Won {
        Finding::Agreement
    } else {
        Finding::Inconclusive
    }
}

/// Half the width of the 95% interval of a race's gain.
fn margin(calibration: &Calibration, race: &Race) -> f64 {
    let pairs = race.pairs.max(1) as f64;
    2.0 * pair_noise(calibration, race.gain) / libm::sqrt(pairs)
}

#[cfg(test)]
mod tests {
    use scrutineer_config::Campaign;
    use serde_json::{Value, from_value, json};

    use super::Finding::*;
    use super::*;

    fn scored(value: f64) -> Value {
        json!({"scored": {"value": value, "low": value - 0.01, "high": value + 0.01}})
    }

    /// Of submission 2-0 against submission 1-0.
    fn race(gain: f64, pairs: usize, decision: &str) -> Value {
        json!({
            "challenger": "2-0",
            "against": {"entry": "1-0"},
            "pairs": pairs,
            "gain": gain,
            "decision": decision,
        })
    }

    /// The campaign's noise is 0.01.
    fn finding(stated: Value, won: Option<Value>, found: Value, race: Option<Value>) -> Finding {
        let manifest = include_str!("../../config/tests/format-2.toml");
        let campaign = Campaign::parse(manifest, "sample".as_ref()).unwrap();
        let own = json!({
            "next": "done",
            "outcomes": {"2-0": found},
            "confirmations": Vec::from_iter(race),
        });
        let won: Option<Race> = won.map(|won| from_value(won).unwrap());
        audit(
            &campaign.calibration,
            "2-0".parse().unwrap(),
            &from_value(stated).unwrap(),
            won.as_ref(),
            &from_value(own).unwrap(),
        )
    }

    fn of_scores(stated: f64, found: f64) -> Finding {
        finding(scored(stated), None, scored(found), None)
    }

    /// Both sides have the same score.
    fn of_races(won: Value, own: Value) -> Finding {
        finding(scored(0.3), Some(won), scored(0.3), Some(own))
    }

    #[test]
    fn a_score_is_disputed_only_past_what_one_disturbed_start_explains() {
        let found = |value| of_scores(0.4, value);
        assert_eq!([0.4, 0.33, 0.5].map(found), [Agreement; 3]);
        assert_eq!([0.2, 0.6].map(found), [Inconclusive; 2]);
        assert_eq!([0.1, 0.7].map(found), [Overstated, Understated]);
    }

    #[test]
    fn a_start_that_took_30_percent_longer_on_either_side_brings_no_dispute() {
        for time in [1.2, 1.0, 0.9, 0.5, 0.1] {
            for disturbed in [time * 1.3, time / 1.3] {
                assert!(!of_scores(1.0 - disturbed, 1.0 - time).is_dispute());
                assert!(!of_scores(1.0 - time, 1.0 - disturbed).is_dispute());
            }
        }
    }

    #[test]
    fn a_failure_on_one_side_alone_is_a_dispute_and_a_requeue_is_none() {
        let [out, again] = ["disqualified", "requeued"]
            .map(|kind| json!({kind: {"reason": "engine_killed", "detail": ""}}));
        assert_eq!(finding(scored(0.4), None, out.clone(), None), Overstated);
        assert_eq!(finding(out.clone(), None, scored(0.4), None), Understated);
        assert_eq!(finding(out.clone(), None, out, None), Agreement);
        assert_eq!(finding(scored(0.4), None, again, None), Inconclusive);
    }

    #[test]
    fn a_win_with_a_disturbed_score_is_borne_out_by_its_race() {
        let won = Some(race(0.1, 3, "confirmed"));
        let own = Some(race(0.09, 2, "confirmed"));
        assert_eq!(finding(scored(0.5), won, scored(0.35), own), Agreement);
    }

    #[test]
    fn a_win_with_a_true_score_and_invented_pairs_is_disputed_and_a_narrow_one_is_left_open() {
        let no_gain = race(0.0, 2, "no_gain");
        assert_eq!(of_races(race(0.1, 2, "confirmed"), no_gain), Overstated);

        let smaller = race(0.1, 2, "confirmed");
        assert_eq!(of_races(race(0.3, 2, "confirmed"), smaller), Overstated);

        let narrow = race(0.012, 9, "undecided");
        assert_eq!(of_races(race(0.03, 9, "confirmed"), narrow), Inconclusive);
    }

    #[test]
    fn a_race_that_ran_out_after_two_pairs_or_met_another_opponent_disputes_nothing() {
        let won = race(0.1, 2, "confirmed");
        let disturbed = race(-0.05, 2, "undecided");
        assert_eq!(of_races(won.clone(), disturbed), Inconclusive);

        let mut with_the_baseline = race(0.0, 2, "no_gain");
        with_the_baseline["against"] = json!("baseline");
        assert_eq!(of_races(won, with_the_baseline), Inconclusive);
    }
}
