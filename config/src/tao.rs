//! Amounts of TAO, kept as whole rao.

use std::fmt::{self, Display, Formatter};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::ParseError;

const DECIMALS: usize = 9;
const RAO_PER_TAO: u64 = 1_000_000_000;

/// A billionth of a TAO. Its text form is decimal TAO, such as `0.15`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rao(pub u64);

impl Rao {
    /// For estimates only, since it may round.
    pub fn in_tao(self) -> f64 {
        self.0 as f64 / RAO_PER_TAO as f64
    }
}

impl Display for Rao {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let whole = self.0 / RAO_PER_TAO;
        let fraction = self.0 % RAO_PER_TAO;
        let text = format!("{whole}.{fraction:0DECIMALS$}");
        f.pad(text.trim_end_matches('0').trim_end_matches('.'))
    }
}

impl FromStr for Rao {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let expected = "an amount of TAO such as 0.15, with at most 9 decimals";
        parse_tao(text).ok_or_else(|| ParseError::new(text, expected))
    }
}

/// Works on the digits, since a float would round.
fn parse_tao(text: &str) -> Option<Rao> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
    if !is_digits(whole) || !is_digits(fraction) {
        return None;
    }
    let decimals = fraction.trim_end_matches('0');
    if decimals.len() > DECIMALS {
        return None;
    }
    let rao = format!("{whole}{decimals:0<DECIMALS$}");
    rao.parse().ok().map(Rao)
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

impl Serialize for Rao {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Rao {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "expected an amount of TAO such as \"0.15\"")]
        enum Written {
            Text(String),
            Whole(u64),
            Decimal(f64),
        }
        // A float prints as the shortest text that reads back the same, which is what was typed.
        let text = match Written::deserialize(deserializer)? {
            Written::Text(text) => text,
            Written::Whole(tao) => tao.to_string(),
            Written::Decimal(tao) => tao.to_string(),
        };
        text.trim().parse().map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_are_exact_however_they_are_written() {
        for (json, rao) in [
            ("0.15", 150_000_000),
            ("\"0.000000001\"", 1),
            ("2", 2_000_000_000),
            ("1e-7", 100),
        ] {
            assert_eq!(serde_json::from_str::<Rao>(json).unwrap(), Rao(rao));
        }
        for rao in [0, 1, 10_000_000_000, 150_000_000, u64::MAX] {
            assert_eq!(Rao(rao).to_string().parse(), Ok(Rao(rao)));
        }
    }

    #[test]
    fn what_is_not_whole_rao_is_refused() {
        for text in [
            "",
            ".",
            "-1",
            "0,15",
            "0.0000000001",
            "1e3",
            "+1",
            "18446744074",
        ] {
            assert!(text.parse::<Rao>().is_err(), "{text}");
        }
    }
}
