//! The node file's `[chain]`: how to reach Subtensor, and which subnet to validate.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::validate::{require, websocket_url, within};

/// How the node reaches the Bittensor chain, and which subnet it validates. The node trusts what
/// its endpoints say, so use your own or ones that you trust.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ChainSettings {
    /// The `wss://` or `ws://` URL of a Subtensor node. A URL may hold a key, so the log names
    /// endpoints by number.
    pub endpoint: String,
    /// More such URLs. The node uses one endpoint at a time, and moves to the next when that one
    /// fails, stalls, falls behind or loses a transaction. An endpoint of another chain is passed
    /// over.
    #[serde(default)]
    pub fallback_endpoints: Vec<String>,
    /// The URLs of archive nodes, which are asked only for blocks that the others have dropped. An
    /// ordinary endpoint keeps about 256 blocks, which is under an hour. So you need an archive to
    /// read a campaign that opened before that, or to catch up after a longer stop. With none
    /// listed, the fallbacks are asked.
    #[serde(default)]
    pub archive_endpoints: Vec<String>,
    /// The most requests that each endpoint gets in a second. By default a `wss://` endpoint is
    /// taken for a public one and gets 1, which is what those allow. A `ws://` endpoint is taken
    /// for your own, and has no limit.
    ///
    /// At 1, catching up on a day's blocks takes a little over two hours. Lower it if an endpoint
    /// limits the node, as when another program shares its address.
    #[serde(default)]
    #[schemars(range(min = 0.01, max = 1_000_000.0))]
    pub requests_per_second: Option<f64>,
    /// How many seconds the node waits for a connection, or for the answer to a request.
    #[serde(default = "one_minute")]
    #[schemars(range(min = 1, max = 3600))]
    pub timeout_s: u64,
    /// For how many seconds an endpoint's newest finalized block may stay the same before the node
    /// moves to the next endpoint.
    #[serde(default = "two_minutes")]
    #[schemars(range(min = 1, max = 86_400))]
    pub stall_after_s: u64,
    /// The subnet's number.
    #[schemars(range(min = 1, max = 4095))]
    pub netuid: u16,
    /// The time between two blocks, in milliseconds. Change it only for a local chain with faster
    /// blocks. The node works out from it when its weights are to be revealed, and the chain drops
    /// a mistimed reveal in silence.
    #[serde(default = "twelve_seconds")]
    #[schemars(range(min = 1, max = 600_000))]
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

/// The public source of randomness, or beacon, that unlocks encrypted weights at a set time.
/// Without this table it is drand's quicknet, which Bittensor follows. Give it only for a dev chain
/// with a beacon of its own, whose values `scrutineer devnet` prints.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Drand {
    /// The beacon's public key, as 192 hex digits. It is a compressed point of BLS12-381's group
    /// G2.
    pub public_key: String,
    /// The time of the beacon's first round, in Unix seconds.
    pub genesis_unix_s: u64,
    /// The time between two of its rounds, in milliseconds.
    #[schemars(range(min = 1, max = 600_000))]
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
