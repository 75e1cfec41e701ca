//! The public networks, and the chain that a user has named.

use anyhow::anyhow;
use scrutineer_config::{ChainSettings, NodeFile};
use serde_json::json;

use super::errors::CommandError;

pub(crate) const LOCAL: &str = "ws://127.0.0.1:9944";
pub(crate) const TEST: &str = "wss://test.finney.opentensor.ai:443";
pub(crate) const FINNEY: &str = "wss://entrypoint-finney.opentensor.ai:443";
pub(crate) const FINNEY_FALLBACKS: [&str; 2] = [
    "wss://lite.chain.opentensor.ai:443",
    "wss://lite.sub.latent.to:443",
];
pub(crate) const FINNEY_ARCHIVES: [&str; 2] = [
    "wss://archive.chain.opentensor.ai:443",
    "wss://archive.sub.latent.to:443",
];

pub(crate) struct ChainChoice {
    pub network: Option<String>,
    pub netuid: Option<u16>,
    pub fallback_endpoints: Vec<String>,
    pub archive_endpoints: Vec<String>,
}

impl ChainChoice {
    /// A node file, where there is one, takes the place of the choice.
    pub fn settings(&self, node: Option<&NodeFile>) -> Result<ChainSettings, CommandError> {
        match node {
            Some(file) => Ok(file.chain.clone()),
            None => self.own_settings().map_err(CommandError::bad_input),
        }
    }

    fn own_settings(&self) -> anyhow::Result<ChainSettings> {
        let (network, netuid) = (self.network.as_deref().map(str::trim), self.netuid);
        let (network, netuid) = network
            .zip(netuid)
            .ok_or_else(|| anyhow!("name the chain with --network and --netuid"))?;
        let (endpoint, fallbacks, archives): (_, &[_], &[_]) = match &*network.to_lowercase() {
            "finney" => (FINNEY, &FINNEY_FALLBACKS, &FINNEY_ARCHIVES),
            "test" => (TEST, &[], &[]),
            "local" | "dev" => (LOCAL, &[], &[]),
            url if url.starts_with("ws://") || url.starts_with("wss://") => (network, &[], &[]),
            _ => anyhow::bail!("--network must be finney, test, local, or a ws:// or wss:// URL"),
        };
        let or_usual = |given: &[String], usual: &[&str]| match given {
            [] => json!(usual),
            [none] if none == "none" => json!([]),
            urls => json!(urls),
        };
        Ok(serde_json::from_value(json!({
            "endpoint": endpoint, "netuid": netuid, "fallback_endpoints": or_usual(&self.fallback_endpoints, fallbacks),
            "archive_endpoints": or_usual(&self.archive_endpoints, archives),
        }))?)
    }
}

