//! A campaign's terms of intake: where patches may lie, and for how long payments and fetches count.

use serde::{Deserialize, Serialize};
use url::Url;

use crate::Hotkey;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Intake {
    pub url_prefixes: Vec<String>,
    #[serde(default = "one_day")]
    pub max_payment_age_blocks: u64,
    #[serde(default = "ten_minutes")]
    pub fetch_deadline_blocks: u64,
    /// A patch that has run becomes public this long after its verdict. Unset, none ever does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reveal_after_s: Option<u32>,
}

fn one_day() -> u64 {
    7200
}

fn ten_minutes() -> u64 {
    50
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum UrlFault {
    #[error("it is not a plain URL under one of the campaign's prefixes")]
    NotAllowed,
    #[error("its path does not hold the committing hotkey")]
    HotkeyMissing,
}

impl Intake {
    /// Judges the URL as it will be requested, after `..` and the like are resolved.
    pub fn check_url(&self, url: &str, hotkey: Hotkey) -> Result<(), UrlFault> {
        let url = Url::parse(url).map_err(|_| UrlFault::NotAllowed)?;
        let is_under = |prefix: Url| {
            let rest = url.path().strip_prefix(prefix.path().trim_end_matches('/'));
            // A server may decode `%2f..` or cut at `;`, and so serve another miner's file.
            url.origin() == prefix.origin()
                && rest.is_some_and(|rest| rest.starts_with('/') && !rest.contains(['%', ';']))
        };
        let has_login = !url.username().is_empty() || url.password().is_some();
        if has_login
            || !self
                .url_prefixes
                .iter()
                .filter_map(|prefix| Url::parse(prefix).ok())
                .any(is_under)
        {
            return Err(UrlFault::NotAllowed);
        }
        let hotkey = hotkey.to_string();
        if url.path().split('/').any(|segment| segment == hotkey) {
            Ok(())
        } else {
            Err(UrlFault::HotkeyMissing)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_must_stay_under_a_prefix_and_name_its_hotkey() {
        let intake: Intake =
            toml::from_str("url_prefixes = ['https://store.example/patches']").unwrap();
        let hotkey = Hotkey(crate::Account([1; 32]));
        for (url, outcome) in [
            ("https://store.example/patches/KEY/a.diff", Ok(())),
            ("https://STORE.example:443/patches/x/KEY/a.diff", Ok(())),
            (
                "http://store.example/patches/KEY/a.diff",
                Err(UrlFault::NotAllowed),
            ),
            (
                "https://store.example.evil.example/patches/KEY/a",
                Err(UrlFault::NotAllowed),
            ),
            (
                "https://store.example@evil.example/patches/KEY/a",
                Err(UrlFault::NotAllowed),
            ),
            (
                "https://store.example/patches-old/KEY/a",
                Err(UrlFault::NotAllowed),
            ),
            (
                "https://store.example/patches/../KEY/a",
                Err(UrlFault::NotAllowed),
            ),
            (
                "https://store.example/patches/KEY/..%2fother/a",
                Err(UrlFault::NotAllowed),
            ),
            (
                "https://store.example/patches/KEY/../other/a",
                Err(UrlFault::HotkeyMissing),
            ),
            (
                "https://store.example/patches/other/a?/KEY/",
                Err(UrlFault::HotkeyMissing),
            ),
            (
                "https://store.example/patches/xKEY/a",
                Err(UrlFault::HotkeyMissing),
            ),
        ] {
            assert_eq!(
                intake.check_url(&url.replace("KEY", &hotkey.to_string()), hotkey),
                outcome,
                "{url}"
            );
        }
    }
}
