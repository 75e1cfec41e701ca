//! How much of the miners' emission one campaign leaves to be burnt.

use scrutineer_config::{Emission, EmissionRule, Remainder};
use serde::Serialize;

const EXAMPLE_GAINS: [f64; 3] = [0.03, 0.10, 0.30];

/// The share of the emission that is burnt, if no other campaign pays.
#[derive(Serialize)]
pub(crate) struct Burn {
    /// The share of the baseline's time that all winners together have saved.
    pub gain: f64,
    pub at_first: f64,
    pub after_decay: f64,
}

impl Burn {
    pub(super) fn examples(emission: &Emission) -> [Self; 3] {
        EXAMPLE_GAINS.map(|gain| Self::after_gain(emission, gain))
    }

    fn after_gain(emission: &Emission, gain: f64) -> Self {
        Self {
            gain,
            at_first: burnt(emission, gain, emission.start_weight),
            after_decay: burnt(emission, gain, emission.floor_weight),
        }
    }
}

/// `weight` is how far the decay has come, from `start_weight` down to `floor_weight`.
fn burnt(emission: &Emission, gain: f64, weight: f64) -> f64 {
    let unearned = 1.0 - earned(emission, gain, weight);
    if emission.remainder == Remainder::Burn {
        return unearned;
    }
    // The remainder goes to the earners, so it is burnt only if nobody earns.
    if unearned < 1.0 { 0.0 } else { 1.0 }
}

fn earned(emission: &Emission, gain: f64, weight: f64) -> f64 {
    if emission.rule == EmissionRule::Leader {
        return weight;
    }
    if emission.start_weight == 0.0 {
        return 0.0;
    }
    let credit = -(1.0 - gain).ln();
    (credit * emission.rate * weight / emission.start_weight).min(emission.cap)
}

#[cfg(test)]
mod tests {
    use scrutineer_config::BlockNumber;
    use scrutineer_weights::{Credit, credit_shares, weight_vector};
    use serde_json::json;

    use super::*;

    #[test]
    fn the_burn_shown_is_the_one_in_the_vector() {
        let [owner, miner] =
            [0, 1].map(|byte| scrutineer_config::Hotkey(scrutineer_config::Account([byte; 32])));
        for rule in [
            json!({}),
            json!({"rate": 3, "cap": 0.5}),
            json!({"start_weight": 0.5, "floor_weight": 0}),
        ] {
            let rule: Emission = serde_json::from_value(rule).unwrap();
            let amount = (-(0.7_f64.ln()) * 1e9) as u64;
            let credit = json!({"submission": "0-0", "speed": 0, "amount": amount});
            let credit: Credit = serde_json::from_value(credit).unwrap();
            let burn = Burn::after_gain(&rule, 0.3);
            for (block, shown) in [(0, burn.at_first), (rule.decay_blocks, burn.after_decay)] {
                let share = credit_shares(&rule, &[credit], BlockNumber(block))[0];
                let vector = weight_vector(&[(miner, share)], &[(miner, 1)].into(), (0, owner));
                let total: f64 = vector.iter().map(|weight| f64::from(weight.value)).sum();
                assert!(
                    (f64::from(vector[0].value) / total - shown).abs() < 1e-4,
                    "{rule:?} at {block}"
                );
            }
        }
    }
}
