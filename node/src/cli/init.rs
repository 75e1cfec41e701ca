//! `scrutineer init`: its flags, and its result as text.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Context;
use clap::{Args, ValueEnum};
use scrutineer_config::Hotkey;

use super::Output;
use crate::host::errors::CommandError;
use crate::operator::init::{self, FollowedPeer, Options};

#[derive(Args)]
pub(super) struct Arguments {
    /// The node file to write
    #[arg(long, value_name = "FILE", default_value = "node.toml")]
    config: PathBuf,
    /// The subnet's number, which `finney` and `test` need [default: 1]
    #[arg(long, required_if_eq_any = [("network", "finney"), ("network", "test")])]
    netuid: Option<u16>,
    /// The chain whose endpoints to fill in
    #[arg(long, default_value = "local")]
    network: Network,
    /// A ws:// or wss:// URL, in place of the network's first endpoint
    #[arg(long, value_name = "URL")]
    endpoint: Option<String>,
    /// The manifest of a campaign to run; repeat it for several [default: campaign.toml, or none
    /// with `--campaigns-from`]
    #[arg(long = "campaign", value_name = "FILE")]
    campaigns: Vec<PathBuf>,
    /// Run the campaigns that this hotkey publishes, which is usually the subnet owner's
    #[arg(long, value_name = "HOTKEY")]
    campaigns_from: Option<Hotkey>,
    /// Judge no patches, and pay by the verdicts that other validators report on chain
    #[arg(long, conflicts_with = "audit")]
    no_gpu: bool,
    /// Judge no patches, and check this validator's evidence; repeat it for several
    ///
    /// Give its hotkey and the URL of its evidence, such as `5Grw…@https://a.example/v1/evidence`.
    /// If you follow just one, its verdicts count for a campaign that lists no panel.
    #[arg(long, value_name = "HOTKEY@URL", value_parser = parse_peer)]
    follow: Vec<FollowedPeer>,
    /// Also time again, on this host's GPUs, the followed validators' winners and a sample of other
    /// patches
    #[arg(long, requires = "follow")]
    audit: bool,
    /// Take miners' uploads and serve published campaigns at this address, such as 127.0.0.1:8640
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// The URL at which others reach that server [default: `http://ADDR`]
    #[arg(long, requires = "listen")]
    url: Option<String>,
    /// Where to download models [default: https://huggingface.co]
    #[arg(long, value_name = "URL", env = "HF_ENDPOINT", hide_env_values = true)]
    model_hub: Option<String>,
    /// The btcli wallet that holds the hotkey
    #[arg(long, value_name = "NAME", default_value = "default")]
    #[arg(visible_aliases = ["wallet", "wallet.name"])]
    wallet_name: String,
    /// The hotkey's name in that wallet
    #[arg(long, value_name = "NAME", default_value = "default")]
    #[arg(visible_aliases = ["hotkey", "wallet.hotkey"])]
    wallet_hotkey: String,
    /// The folder that holds btcli's wallets
    #[arg(
        long,
        visible_alias = "wallet.path",
        value_name = "DIR",
        default_value = "~/.bittensor/wallets"
    )]
    #[arg(env = "BT_WALLET_PATH")]
    wallet_path: PathBuf,
    /// The folder for the ledger and the logs [default: `data`, beside the node file]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

fn parse_peer(text: &str) -> anyhow::Result<FollowedPeer> {
    let (hotkey, url) = text
        .split_once('@')
        .context("it must be a hotkey, an @ and the URL of its evidence")?;
    Ok(FollowedPeer {
        hotkey: hotkey.trim().parse()?,
        url: url.trim().into(),
    })
}

#[derive(Clone, Copy, ValueEnum)]
enum Network {
    /// A Subtensor node on this host
    Local,
    /// Mainnet, through its public endpoints
    Finney,
    /// The public testnet
    Test,
    /// The local chain of `scrutineer devnet`
    Dev,
}

impl Arguments {
    fn into_options(self) -> Options {
        let network = match self.network {
            Network::Local => init::Network::Local,
            Network::Finney => init::Network::Finney,
            Network::Test => init::Network::Test,
            Network::Dev => init::Network::Dev,
        };
        Options {
            config: self.config,
            netuid: self.netuid,
            network,
            endpoint: self.endpoint,
            campaigns: self.campaigns,
            campaigns_from: self.campaigns_from,
            no_gpu: self.no_gpu,
            follow: self.follow,
            audit: self.audit,
            listen: self.listen,
            url: self.url,
            model_hub: self.model_hub,
            wallet_name: self.wallet_name,
            wallet_hotkey: self.wallet_hotkey,
            wallet_path: self.wallet_path,
            data_dir: self.data_dir,
            force: self.force,
        }
    }
}

pub(super) fn init(arguments: Arguments) -> Result<Output, CommandError> {
    let written = init::init(&arguments.into_options())?;
    let steps = written.next_steps.join("\n- ");
    let text = format!("Wrote {}. Next:\n- {steps}", written.config);
    Ok(Output::of(&written, text))
}
