//! btcli's flags for choosing a chain.

use clap::Args;

use crate::host::chain_choice::ChainChoice;

/// No network is assumed, since money may move on it.
#[derive(Args)]
#[command(next_help_heading = "Chain")]
pub(super) struct ChainFlags {
    /// The chain: `finney` (mainnet), `test`, `local`, `dev`, or a ws:// or wss:// URL
    ///
    /// `local` and `dev` both mean ws://127.0.0.1:9944, where `scrutineer devnet` listens. No chain
    /// is assumed, since money may move on it.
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
}
