//! The public networks, and btcli's flags for choosing a chain.

use std::path::Path;

use anyhow::anyhow;
use clap::Args;
use scrutineer_chain::Client;
use scrutineer_config::{ChainSettings, NodeFile};
use serde_json::json;

use super::CommandError;

pub(super) const LOCAL: &str = "ws://127.0.0.1:9944";
pub(super) const TEST: &str = "wss://test.finney.opentensor.ai:443";
pub(super) const FINNEY: &str = "wss://entrypoint-finney.opentensor.ai:443";
pub(super) const FINNEY_FALLBACKS: [&str; 2] = [
    "wss://lite.chain.opentensor.ai:443",
    "wss://lite.sub.latent.to:443",
];
pub(super) const FINNEY_ARCHIVES: [&str; 2] = [
    "wss://archive.chain.opentensor.ai:443",
    "wss://archive.sub.latent.to:443",
];

/// No network is assumed, since money may move on it.
#[derive(Args)]
#[command(next_help_heading = "Chain")]
pub(super) struct ChainFlags {
    /// finney, test, local, or a ws:// or wss:// URL
    #[arg(long, short, env = "BT_NETWORK", hide_env_values = true)]
    #[arg(aliases = ["subtensor.network", "chain", "subtensor.chain_endpoint"])]
    network: Option<String>,
    /// The subnet
    #[arg(long, env = "SCRUTINEER_NETUID", value_parser = clap::value_parser!(u16).range(1..=4095))]
    netuid: Option<u16>,
    /// URLs to try when the network's own fails, with commas between them
    #[arg(long, value_name = "URLS", value_delimiter = ',')]
    fallback_endpoints: Vec<String>,
    /// URLs that keep old blocks' state, for a run that goes on after more than an hour
    #[arg(long, value_name = "URLS", value_delimiter = ',')]
    archive_endpoints: Vec<String>,
}

pub(super) struct Chain {
    pub client: Client,
    pub netuid: u16,
}

impl ChainFlags {
    /// A node file, where there is one, takes the place of the flags.
    pub async fn connect(&self, node: Option<&NodeFile>) -> Result<Chain, CommandError> {
        let settings = node.map_or_else(|| self.settings(), |file| Ok(file.chain.clone()));
        let settings = settings.map_err(CommandError::bad_input)?;
        Ok(Chain {
            client: Client::connect(&settings).await?,
            netuid: settings.netuid,
        })
    }

    fn settings(&self) -> anyhow::Result<ChainSettings> {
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

pub(super) fn node_file(path: Option<&Path>) -> Result<Option<NodeFile>, CommandError> {
    path.map(NodeFile::load)
        .transpose()
        .map_err(CommandError::bad_input)
}
