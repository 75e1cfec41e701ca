//! btcli's flags for choosing a chain.

use clap::Args;
use scrutineer_config::redacted;

use crate::host::chain_choice::ChainChoice;
use crate::host::hint;

/// No network is assumed, since money may move on it.
#[derive(Args)]
#[command(next_help_heading = "Chain")]
pub(super) struct ChainFlags {
    /// The chain: `finney` (mainnet), `test`, `local`, or a ws:// or wss:// URL
    ///
    /// None is assumed, since money may move on it.
    #[arg(long, short, env = "BT_NETWORK", hide_env_values = true)]
    #[arg(visible_alias = "endpoint")]
    #[arg(aliases = ["subtensor.network", "chain", "subtensor.chain_endpoint"])]
    network: Option<String>,
    /// The subnet's number
    #[arg(long, env = "SCRUTINEER_NETUID", value_parser = clap::value_parser!(u16).range(1..=4095))]
    netuid: Option<u16>,
    /// URLs to try when the first fails, with commas between them, or `none` [default: public ones
    /// for `finney`]
    #[arg(long, value_name = "URLS", value_delimiter = ',')]
    fallback_endpoints: Vec<String>,
    /// URLs that keep old blocks, with commas between them, or `none` [default: public ones for
    /// `finney`]
    ///
    /// Other endpoints forget a block after about an hour. A `submit` that is run again later needs
    /// one.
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
            flags += &format!(" --network {}", endpoint_word(network));
        }
        if let Some(netuid) = self.netuid {
            flags += &format!(" --netuid {netuid}");
        }
        for url in &self.fallback_endpoints {
            flags += &format!(" --fallback-endpoints {}", endpoint_word(url));
        }
        flags
    }
}

/// A URL that may hold a key is not shown, since people share what a command prints.
fn endpoint_word(endpoint: &str) -> String {
    let bare = endpoint.trim_end_matches('/');
    if redacted(bare) == bare {
        hint::word(endpoint)
    } else {
        "YOUR_ENDPOINT".to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hint_shows_no_endpoints_key() {
        assert_eq!(endpoint_word("finney"), "finney");
        assert_eq!(endpoint_word("ws://127.0.0.1:9944"), "ws://127.0.0.1:9944");
        assert_eq!(endpoint_word("wss://rpc.example/Hidden42"), "YOUR_ENDPOINT");
    }
}
