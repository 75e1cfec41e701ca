//! What an auditor's own round says of another validator's verdict on the same patch.

use scrutineer_config::SubmissionId;
use serde::{Deserialize, Serialize};

use crate::{Confirmation, Contender, Decision, Judgement, Outcome};

/// Two hosts with the same GPUs do not show quite the same gain, so this share of one is never disputed.
const BETWEEN_HOSTS: f64 = 0.25;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Finding {
    Agreement,
    /// The audit neither bears the verdict out nor rules it out.
    Inconclusive,
    /// A dispute: the patch is worse than was claimed.
    Overstated,
    /// A dispute: it is better.
    Understated,
}

impl Finding {
    pub fn is_dispute(self) -> bool {
        matches!(self, Self::Overstated | Self::Understated)
    }
}

/// `won` is the confirmation by which the entry took the lead, if it did. In `own`, it met the same opponent.
pub fn audit(
    entry: SubmissionId,
    claimed: &Outcome,
    won: Option<&Confirmation>,
    own: &Judgement,
) -> Finding {
    let (claimed, found) = match (claimed, own.outcomes.get(&entry)) {
        (Outcome::Scored(claimed), Some(Outcome::Scored(found))) => (claimed, found),
        (Outcome::Scored(_), Some(Outcome::Disqualified(_))) => return Finding::Overstated,
        (Outcome::Disqualified(_), Some(Outcome::Scored(_))) => return Finding::Understated,
        (Outcome::Disqualified(_), Some(Outcome::Disqualified(_))) => return Finding::Agreement,
        _ => return Finding::Inconclusive,
    };
    let slack = BETWEEN_HOSTS * claimed.value.abs().min(found.value.abs());
    if found.high + slack < claimed.low {
        return Finding::Overstated;
    } else if claimed.high + slack < found.low {
        return Finding::Understated;
    }
    let Some(won) = won else {
        return Finding::Agreement;
    };
    let opponents_worst = match won.against {
        Contender::Baseline => Some(0.0),
        Contender::Entry(id) => own
            .outcomes
            .get(&id)
            .and_then(Outcome::score)
            .map(|score| score.low),
    };
    let best_gain = opponents_worst.map(|worst| 1.0 - (1.0 - found.high) / (1.0 - worst));
    if best_gain.is_some_and(|best| best < won.gain * (1.0 - BETWEEN_HOSTS)) {
        Finding::Overstated
    } else if own
        .confirmations
        .iter()
        .any(|it| it.challenger == entry && it.decision == Decision::Confirmed)
    {
        Finding::Agreement
    } else {
        Finding::Inconclusive
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::Finding::*;
    use super::*;

    fn scored(value: f64) -> Value {
        json!({"scored": {"value": value, "low": value - 0.01, "high": value + 0.01}})
    }

    /// The leader scores 0.3 in the audit.
    fn finding(
        claimed: Value,
        claimed_gain: Option<f64>,
        found: Value,
        is_confirmed: bool,
    ) -> Finding {
        let won = |gain| json!({"challenger": "2-0", "against": {"entry": "1-0"}, "pairs": 2, "gain": gain, "decision": "confirmed"});
        let confirmations = Vec::from_iter(is_confirmed.then(|| won(0.1)));
        let own = json!({"next": "done", "outcomes": {"1-0": scored(0.3), "2-0": found}, "confirmations": confirmations});
        let won = claimed_gain.map(|gain| from_value(won(gain)).unwrap());
        audit(
            "2-0".parse().unwrap(),
            &from_value(claimed).unwrap(),
            won.as_ref(),
            &from_value(own).unwrap(),
        )
    }

    #[test]
    fn scores_are_disputed_only_past_their_intervals_and_the_difference_between_hosts() {
        let found = |value| finding(scored(0.4), None, scored(value), false);
        assert_eq!(
            [0.4, 0.33, 0.5, 0.2, 0.6].map(found),
            [Agreement, Agreement, Agreement, Overstated, Understated]
        );
    }

    #[test]
    fn a_failure_on_one_side_alone_is_a_dispute_and_an_unclear_one_is_none() {
        let [out, again] = ["disqualified", "requeued"]
            .map(|kind| json!({kind: {"reason": "engine_killed", "detail": ""}}));
        assert_eq!(finding(scored(0.4), None, out.clone(), false), Overstated);
        assert_eq!(finding(out.clone(), None, scored(0.4), false), Understated);
        assert_eq!(finding(out.clone(), None, out, false), Agreement);
        assert_eq!(finding(scored(0.4), None, again, false), Inconclusive);
    }

    #[test]
    fn a_lead_change_with_a_true_score_and_invented_pairs_is_disputed_and_a_narrow_one_is_left_open()
     {
        assert_eq!(
            finding(scored(0.3), Some(0.1), scored(0.3), false),
            Overstated
        );
        assert_eq!(
            finding(scored(0.31), Some(0.015), scored(0.305), false),
            Inconclusive
        );
        assert_eq!(
            finding(scored(0.37), Some(0.1), scored(0.37), true),
            Agreement
        );
    }
}
