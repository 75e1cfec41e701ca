//! How much of the miners' emission one campaign leaves to be burnt, and what that costs the subnet.

use scrutineer_config::{Emission, EmissionRule, Remainder};
use serde_json::{Value, json};

/// Each is the share of the baseline's time that all winners together have saved.
const GAINS: [f64; 3] = [0.03, 0.10, 0.30];

/// The share that is burnt when the gain is fresh, and when it has decayed.
fn burnt(rule: &Emission, gain: f64) -> [f64; 2] {
    let unearned = unearned(rule, gain);
    if rule.remainder == Remainder::Burn {
        return unearned;
    }
    // The remainder goes by the shares, so it is burnt only where there is none.
    unearned.map(|share| if share < 1.0 { 0.0 } else { 1.0 })
}

/// The chain multiplies the subnet's share of all TAO emission by the part of its miners' emission that is not burnt.
fn cost(rule: &Emission) -> String {
    let rule_of_the_chain =
        "Burning costs the subnet TAO: the chain cuts its share of TAO emission by the share burnt";
    if rule.remainder == Remainder::Earners {
        return format!("{rule_of_the_chain}. This campaign gives the remainder to its earners.");
    }
    let [fresh, decayed] = burnt(rule, 0.10).map(|share| (1.0 - share) * 100.0);
    format!(
        "{rule_of_the_chain}. After a gain of 10% it keeps at most {fresh:.1}% of that TAO, and later {decayed:.1}%. \
         With `emission.remainder = \"earners\"`, the remainder goes to the winners in place of being burnt."
    )
}

fn unearned(rule: &Emission, gain: f64) -> [f64; 2] {
    [rule.start_weight, rule.floor_weight].map(|weight| match rule.rule {
        EmissionRule::Leader => 1.0 - weight,
        _ if rule.start_weight == 0.0 => 1.0,
        _ => 1.0 - (-(1.0 - gain).ln() * rule.rate * weight / rule.start_weight).min(rule.cap),
    })
}

/// As JSON and as text.
pub(in crate::cli) fn burn(rule: &Emission) -> (Value, String) {
    let cases = GAINS.map(|gain| (gain, burnt(rule, gain)));
    let json = cases.iter().map(
        |(gain, [fresh, decayed])| json!({"gain": gain, "at_first": fresh, "after_decay": decayed}),
    );
    let line = |(gain, [fresh, decayed]): &(f64, [f64; 2])| {
        let what = if rule.rule == EmissionRule::Leader {
            "a leader".into()
        } else {
            format!("a gain of {:.0}%", gain * 100.0)
        };
        format!(
            "\n  with {what}: {:.1}% at first, and {:.1}% after {} blocks",
            fresh * 100.0,
            decayed * 100.0,
            rule.decay_blocks
        )
    };
    let shown = if rule.rule == EmissionRule::Leader {
        1
    } else {
        cases.len()
    };
    let text = String::from_iter(cases[..shown].iter().map(line));
    (
        json.collect(),
        format!(
            "Emission burnt, if no other campaign pays: 100% until a patch leads;{text}\n{}",
            cost(rule)
        ),
    )
}

#[cfg(test)]
mod tests {
    use scrutineer_config::BlockNumber;
    use scrutineer_weights::{Credit, credit_shares, weight_vector};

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
            let credit =
                json!({"submission": "0-0", "speed": 0, "amount": (-(0.7_f64.ln()) * 1e9) as u64});
            let credit: Credit = serde_json::from_value(credit).unwrap();
            for (block, shown) in [0, rule.decay_blocks].into_iter().zip(burnt(&rule, 0.3)) {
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
