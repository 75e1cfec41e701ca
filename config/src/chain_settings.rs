//! The node file's `[chain]`: how to reach Subtensor, and which subnet to validate.

use serde::{Deserialize, Serialize};

use crate::validate::{require, websocket_url, within};

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ChainSettings {
    pub endpoint: String,
    #[serde(default)]
    pub fallback_endpoints: Vec<String>,
    /// Asked only for blocks whose state the others have dropped.
    #[serde(default)]
    pub archive_endpoints: Vec<String>,
    /// The limit for each endpoint. See [`Self::budget`] for the default.
    #[serde(default)]
    pub requests_per_second: Option<f64>,
    /// For connecting, and for each request.
    #[serde(default = "one_minute")]
    pub timeout_s: u64,
    /// An endpoint is left when its finalized head has not moved for this long.
    #[serde(default = "two_minutes")]
    pub stall_after_s: u64,
    pub netuid: u16,
    #[serde(default = "twelve_seconds")]
    pub block_ms: u64,
    #[serde(default)]
    pub drand: Drand,
}

impl ChainSettings {
    /// How many requests a second an endpoint may get; `None` for no limit.
    ///
    /// Unless `requests_per_second` is set, `wss://` is taken for a public endpoint, which gets
    /// one, and `ws://` for one's own, which has no limit.
    pub fn budget(&self, endpoint: &str) -> Option<f64> {
        let is_public = url::Url::parse(endpoint).is_ok_and(|url| url.scheme() == "wss");
        self.requests_per_second.or(is_public.then_some(1.0))
    }

    pub(crate) fn check_endpoints(&self) -> Result<(), String> {
        websocket_url("chain.endpoint", &self.endpoint)?;
        for endpoint in &self.fallback_endpoints {
            websocket_url("chain.fallback_endpoints", endpoint)?;
        }
        for endpoint in &self.archive_endpoints {
            websocket_url("chain.archive_endpoints", endpoint)?;
        }

        if let Some(rate) = self.requests_per_second {
            within("chain.requests_per_second", rate, 0.01..=1_000_000.0)?;
        }
        within("chain.timeout_s", self.timeout_s, 1..=3600)?;
        within("chain.stall_after_s", self.stall_after_s, 1..=86_400)
    }

    /// Checks the subnet, the block time and the beacon.
    pub(crate) fn check_network(&self) -> Result<(), String> {
        within("chain.netuid", self.netuid, 1..=4095)?;
        within("chain.block_ms", self.block_ms, 1..=600_000)?;
        within("chain.drand.period_ms", self.drand.period_ms, 1..=600_000)?;
        let is_key = hex::decode(&self.drand.public_key).is_ok_and(|key| key.len() == 96);
        require(is_key, "chain.drand.public_key", "must be 192 hex digits")
    }
}

fn one_minute() -> u64 {
    60
}

fn two_minutes() -> u64 {
    120
}

fn twelve_seconds() -> u64 {
    12_000
}

/// The beacon that weights are timelocked to. The default is drand's quicknet, which Subtensor
/// follows.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Drand {
    /// A compressed BLS12-381 G2 point, in hex.
    pub public_key: String,
    pub genesis_unix_s: u64,
    pub period_ms: u64,
}

impl Default for Drand {
    fn default() -> Self {
        let public_key = "83cf0f2896adee7eb8b5f01fcad3912212c437e0073e911fb90022d3e760183c\
                          8c4b450b6a0a6c3ac6a5776a2d1064510d1fec758c921cc22b0e17e63aaf4bcb\
                          5ed66304de9cf809bd274ca73bab4af5a6e9c76a4bc09e76eae8991ef5ece45a";
        Self {
            public_key: public_key.into(),
            genesis_unix_s: 1_692_803_367,
            period_ms: 3000,
        }
    }
}
