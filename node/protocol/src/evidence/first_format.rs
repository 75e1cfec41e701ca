//! Reads a bundle of format 1 in bounded memory. Nearly all of one is its starts' batches and
//! gaps, which take many times their text once parsed. They decide nothing, since the verdicts of
//! that format are taken as stated.

use serde::de::IgnoredAny;

use super::Fault;

/// As release 819258e wrote them. A list that is spelt otherwise stays, and counts against the
/// limit on values.
const SAMPLE_KEYS: [&str; 2] = [r#""batches":"#, r#""gaps":"#];
const KEY_OF_A_LIST: &str = r#"":["#;

/// How much of a bundle of format 1 a reader takes in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    /// All of it, whatever memory that takes. This is for a command that a user has asked for.
    Whole,
    /// All but its batches and gaps, and within the limits of format 2. This is for a running
    /// node, which no peer may be able to stop.
    Bounded,
}

/// Empties each list of batches or gaps. `json` must be well formed.
pub(super) fn without_samples(json: &str) -> Result<String, Fault> {
    let mut kept = String::new();
    let mut rest = json;
    while let Some(found) = rest.find(KEY_OF_A_LIST) {
        let bracket = found + KEY_OF_A_LIST.len() - 1;
        let (before, list) = rest.split_at(bracket);
        kept.push_str(before);

        if SAMPLE_KEYS.iter().any(|key| before.ends_with(*key)) {
            kept.push_str("[]");
            rest = after_first_value(list)?;
        } else {
            rest = list;
        }
    }
    kept.push_str(rest);
    Ok(kept)
}

fn after_first_value(json: &str) -> Result<&str, Fault> {
    let mut values = serde_json::Deserializer::from_str(json).into_iter::<IgnoredAny>();
    values.next().transpose().map_err(Fault::wrong)?;
    Ok(&json[values.byte_offset()..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_of_batches_and_gaps_are_emptied() {
        let start = r#"{"verify":[0],"batches":[{"requests":[{"é":"]"}]}],"gaps":[[[0.5]]]}"#;
        assert_eq!(
            without_samples(start).unwrap(),
            r#"{"verify":[0],"batches":[],"gaps":[]}"#
        );
    }

    #[test]
    fn what_only_looks_like_them_stays() {
        for json in [
            r#"{"workload":{"batches":6,"tiers":[1]}}"#,
            r#"{"detail":"\"gaps\":[1]","other_gaps":[1]}"#,
            r#"["gaps",":[1"]"#,
        ] {
            assert_eq!(without_samples(json).unwrap(), json);
        }
    }
}
