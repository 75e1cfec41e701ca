//! btcli's flags for choosing a chain.

use clap::Args;

use crate::host::chain_choice::ChainChoice;
use crate::host::hint;

/// No network is assumed, since money may move on it.
#[derive(Args)]
#[command(next_help_heading = "Chain")]
pub(super) struct ChainFlags {
    /// finney, test, local, or a ws:// or wss:// URL
    #[arg(long, short, env = "BT_NETWORK", hide_env_values = true)]
    #[arg(visible_alias = "endpoint")]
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

impl ChainFlags {
    pub fn choice(&self) -> ChainChoice {
        ChainChoice {
            network: self.network.clone(),
            netuid: self.netuid,
            fallback_endpoints: self.fallback_endpoints.clone(),
            archive_endpoints: self.archive_endpoints.clone(),
        }
    }

    /// The flags that lead a suggested command to the same chain, each after a space.
    pub fn for_a_hint(&self) -> String {
        let mut flags = String::new();
        // The next command reads the variable too.
        let in_variable = std::env::var("BT_NETWORK").ok();
        if let Some(network) = &self.network
            && self.network != in_variable
        {
            flags += &format!(" --network {}", hint::endpoint(network));
        }
        if let Some(netuid) = self.netuid {
            flags += &format!(" --netuid {netuid}");
        }
        for url in &self.fallback_endpoints {
            flags += &format!(" --fallback-endpoints {}", hint::endpoint(url));
        }
        flags
    }
}
