//! A campaign's terms of intake: where patches may lie, and for how long payments and fetches
//! count.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::validate::{http_url, require, within};
use crate::{Hotkey, printable};

const LONGEST_LICENCE: usize = 300;

/// How patches reach the validators, and what miners agree to by sending one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Intake {
    /// The `https://` or `http://` addresses under which miners may put their patches. A patch's
    /// URL must lie under one of them, and have the miner's hotkey as a segment of its path.
    ///
    /// To let a validator's server take uploads, its `URL/stage0/private/campaigns/` must lie under
    /// one of these.
    #[schemars(length(min = 1))]
    pub url_prefixes: Vec<String>,
    /// How many blocks may pass between the payment of a fee and the commitment that first uses it.
    /// The default is a day. `campaign check` finds fewer than 128 unfair.
    #[serde(default = "one_day")]
    #[schemars(range(min = 1, max = 1_000_000))]
    pub max_payment_age_blocks: u64,
    /// For how many blocks a validator tries to fetch a patch before it rejects the submission. The
    /// default is ten minutes. Blocks in which the validator itself was stopped or cut off do not
    /// count. `campaign check` finds fewer than 5 unfair.
    #[serde(default = "ten_minutes")]
    #[schemars(range(min = 1, max = 7200))]
    pub fetch_deadline_blocks: u64,
    /// How many seconds after its verdict a patch becomes public, even while the campaign is open.
    /// Only a patch that has run is revealed, and never one that was rejected before that. Without
    /// this key, validators reveal no patch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reveal_after_s: Option<u32>,
    /// The licence under which miners offer their patches. It is one line of up to 300 characters:
    /// a name such as `Apache-2.0`, or the address of the licence's text. Miners see it before they
    /// pay, and it goes with the winners into a release.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = LONGEST_LICENCE))]
    pub licence: Option<String>,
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

        let has_login = !url.username().is_empty() || url.password().is_some();
        let is_under_a_prefix = self
            .url_prefixes
            .iter()
            .any(|prefix| is_under(&url, prefix));
        if has_login || !is_under_a_prefix {
            return Err(UrlFault::NotAllowed);
        }

        let hotkey = hotkey.to_string();
        if url.path().split('/').any(|segment| segment == hotkey) {
            Ok(())
        } else {
            Err(UrlFault::HotkeyMissing)
        }
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        require(
            !self.url_prefixes.is_empty(),
            "intake.url_prefixes",
            "is empty, so no patch could be fetched",
        )?;
        for prefix in &self.url_prefixes {
            http_url("intake.url_prefixes", prefix)?;
        }
        if let Some(licence) = &self.licence {
            // Miners must see all of it, and just as it is written.
            let is_shown_whole = printable(licence, LONGEST_LICENCE) == *licence;
            require(
                is_shown_whole && !licence.trim().is_empty(),
                "intake.licence",
                format!("must be one line of up to {LONGEST_LICENCE} characters, such as \"MIT\""),
            )?;
        }
        within(
            "intake.max_payment_age_blocks",
            self.max_payment_age_blocks,
            1..=1_000_000,
        )?;
        within(
            "intake.fetch_deadline_blocks",
            self.fetch_deadline_blocks,
            1..=7200,
        )
    }
}

fn is_under(url: &Url, prefix: &str) -> bool {
    let Ok(prefix) = Url::parse(prefix) else {
        return false;
    };
    let Some(rest) = url.path().strip_prefix(prefix.path().trim_end_matches('/')) else {
        return false;
    };
    // A server may decode `%2f..` or cut at `;`, and so serve another miner's file.
    let is_plain = !rest.contains(['%', ';']);
    url.origin() == prefix.origin() && rest.starts_with('/') && is_plain
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_licence_is_one_line_and_counts_in_the_hash_only_where_it_is_stated() {
        let sample = include_str!("../tests/format-2.toml");
        let with = |licence: &str| {
            let key = format!("intake.licence = \"{licence}\"\nintake.url_prefixes");
            crate::Campaign::parse(&sample.replace("intake.url_prefixes", &key), "x".as_ref())
        };
        let plain = crate::Campaign::parse(sample, "x".as_ref()).unwrap();

        assert!(!serde_json::to_string(&plain).unwrap().contains("licence"));
        assert_ne!(with("MIT").unwrap().manifest_hash(), plain.manifest_hash());
        for bad in ["", " ", "one\\ntwo", "\\u001b[2J", "x".repeat(301).as_str()] {
            let refusal = with(bad).unwrap_err().to_string();
            assert!(refusal.contains("`intake.licence` must be"), "{refusal}");
        }
    }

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
