//! `scrutineer init`: writes a commented node file. It reaches no network.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use clap::{Args, ValueEnum};
use scrutineer_config::{Hotkey, NodeFile};
use scrutineer_devnet::Devnet;
use serde_json::json;
use toml_edit::{Array, DocumentMut, Item, Table};

use crate::host::errors::CommandError;
use super::{Output, network};
use crate::host::hint;

const TEMPLATE: &str = include_str!("node-template.toml");

#[derive(Args)]
pub(super) struct Arguments {
    /// The node file to write
    #[arg(long, value_name = "FILE", default_value = "node.toml")]
    config: PathBuf,
    /// The subnet; the public networks need it [default: 1]
    #[arg(long, required_if_eq_any = [("network", "finney"), ("network", "test")])]
    netuid: Option<u16>,
    /// Which endpoints to fill in
    #[arg(long, default_value = "local")]
    network: Network,
    /// A ws:// or wss:// URL, in place of the network's first endpoint
    #[arg(long, value_name = "URL")]
    endpoint: Option<String>,
    /// A campaign's manifest; repeat it for several [default: campaign.toml, or none with --campaigns-from]
    #[arg(long = "campaign", value_name = "FILE")]
    campaigns: Vec<PathBuf>,
    /// Follow the campaigns that this hotkey publishes
    #[arg(long, value_name = "HOTKEY")]
    campaigns_from: Option<Hotkey>,
    /// Judge nothing, and set the weights that follow from this evaluator's evidence; repeat it for several
    #[arg(long, value_name = "HOTKEY@URL", value_parser = peer)]
    follow: Vec<(Hotkey, String)>,
    /// How many of them must agree [default: a majority]
    #[arg(long, value_name = "N", requires = "follow")]
    quorum: Option<u16>,
    /// Also run their lead changes, and a sample of other entries, again on this host's GPUs
    #[arg(long, requires = "follow")]
    audit: bool,
    /// Serve uploads, published campaigns and verdicts on this address, such as 127.0.0.1:8640
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// Where miners reach that server [default: http://ADDR]
    #[arg(long, requires = "listen")]
    url: Option<String>,
    /// Where models come from [default: https://huggingface.co]
    #[arg(long, value_name = "URL", env = "HF_ENDPOINT", hide_env_values = true)]
    model_hub: Option<String>,
    /// The btcli wallet that holds the hotkey
    #[arg(long, visible_aliases = ["wallet", "wallet.name"], value_name = "NAME", default_value = "default")]
    wallet_name: String,
    /// The hotkey's name in it
    #[arg(long, visible_aliases = ["hotkey", "wallet.hotkey"], value_name = "NAME", default_value = "default")]
    wallet_hotkey: String,
    /// btcli's folder of wallets
    #[arg(
        long,
        visible_alias = "wallet.path",
        value_name = "DIR",
        default_value = "~/.bittensor/wallets"
    )]
    #[arg(env = "BT_WALLET_PATH")]
    wallet_path: PathBuf,
    /// Where the ledger goes [default: `data`, beside the node file]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

fn peer(text: &str) -> anyhow::Result<(Hotkey, String)> {
    let (hotkey, url) = text
        .split_once('@')
        .context("it must be a hotkey, an @ and the URL of its evidence")?;
    Ok((hotkey.trim().parse()?, url.trim().into()))
}

#[derive(Clone, Copy, ValueEnum)]
enum Network {
    /// A Subtensor node on this host
    Local,
    /// Mainnet, through its public endpoints
    Finney,
    /// The public testnet
    Test,
    /// `scrutineer devnet`
    Dev,
}

pub(super) fn init(arguments: &Arguments) -> Result<Output, CommandError> {
    let path = std::path::absolute(&arguments.config).map_err(CommandError::bad_input)?;
    let folder = path.parent().unwrap_or(&path);
    let text = fill(arguments, folder).map_err(CommandError::bad_input)?;
    let file = NodeFile::parse(&text, &path).map_err(CommandError::bad_input)?;
    if path.exists() && !arguments.force {
        return Err(CommandError::bad_input(anyhow!(
            "{} exists; --force replaces it",
            path.display()
        )));
    }
    let written = std::fs::create_dir_all(folder)
        .and_then(|()| scrutineer_config::durable::write(&path, text.as_bytes()));
    written.with_context(|| format!("cannot write {}", path.display()))?;

    let mut steps = Vec::from_iter(
        file.load_campaigns()
            .err()
            .map(|error| format!("Put the manifest in place: {error}")),
    );
    if !file.wallet.hotkey_file().exists() {
        steps.push(format!(
            "Make the hotkey {} with btcli, or mend [wallet].",
            file.wallet.hotkey_file().display()
        ));
    }
    steps.push(format!(
        "Check it: scrutineer doctor --config {}",
        hint::word(&arguments.config)
    ));
    let text = format!("Wrote {}. Next:\n- {}", path.display(), steps.join("\n- "));
    Ok(Output::new(
        json!({"config": path.to_string_lossy(), "next_steps": steps}),
        text,
    ))
}

fn fill(arguments: &Arguments, folder: &Path) -> anyhow::Result<String> {
    // A path on the command line starts at the working folder, and one in the file at the file's.
    let from_file = |path: &PathBuf| {
        let full = if path.starts_with("~") {
            path.clone()
        } else {
            std::path::absolute(path)?
        };
        let text = full
            .strip_prefix(folder)
            .unwrap_or(&full)
            .to_str()
            .map(String::from);
        text.with_context(|| format!("the path {} is not UTF-8", path.display()))
    };
    // New tables are added as text: toml_edit would put them between the last table and its commented keys.
    let (mut file, mut tables): (DocumentMut, _) = (TEMPLATE.parse()?, String::new());
    let usual = (arguments.campaigns.is_empty() && arguments.campaigns_from.is_none())
        .then(|| "campaign.toml".into());
    file["campaigns"] = arguments
        .campaigns
        .iter()
        .chain(&usual)
        .map(from_file)
        .collect::<Result<Array, _>>()?
        .into();
    if let Some(publisher) = arguments.campaigns_from {
        file["campaigns_from"] = publisher.to_string().into();
    }
    if !arguments.follow.is_empty() {
        let peers = arguments
            .follow
            .iter()
            .map(|(hotkey, url)| json!({"hotkey": hotkey, "urls": [url]}));
        let quorum = arguments
            .quorum
            .map_or(arguments.follow.len() / 2 + 1, usize::from);
        let follow = json!({"quorum": quorum, "evaluators": Vec::from_iter(peers)});
        tables += &format!("\n{}", toml::to_string(&json!({"follow": follow}))?);
    }
    if arguments.audit {
        tables += "\n[audit]\n# The share that it runs again of the entries that did not take the lead.\nsample = 0.1\n";
    }
    if let Some(listen) = arguments.listen {
        let mut server = Table::from_iter([("listen", listen.to_string())]);
        server.extend(arguments.url.iter().map(|url| ("url", url)));
        tables += &format!("\n[server]\n{server}");
    }
    if let Some(hub) = arguments.model_hub.as_ref().filter(|hub| !hub.is_empty()) {
        tables += &format!("\n[models]\n{}", Table::from_iter([("hub", hub)]));
    }
    if let Some(data_dir) = &arguments.data_dir {
        file["data_dir"] = from_file(data_dir)?.into();
    }
    file["wallet"]["path"] = from_file(&arguments.wallet_path)?.into();
    file["wallet"]["name"] = (&arguments.wallet_name).into();
    file["wallet"]["hotkey"] = (&arguments.wallet_hotkey).into();

    let (chain, list) = (&mut file["chain"], |urls: [&str; 2]| {
        Item::from(Array::from_iter(urls))
    });
    chain["netuid"] = i64::from(arguments.netuid.unwrap_or(1)).into();
    match arguments.network {
        Network::Local => {}
        Network::Test => chain["endpoint"] = network::TEST.into(),
        Network::Finney => {
            chain["endpoint"] = network::FINNEY.into();
            chain["fallback_endpoints"] = list(network::FINNEY_FALLBACKS);
            chain["archive_endpoints"] = list(network::FINNEY_ARCHIVES);
        }
        Network::Dev => {
            chain["block_ms"] =
                i64::try_from(scrutineer_devnet::Options::default().block_ms)?.into();
            let drand: DocumentMut = toml::to_string(&Devnet::drand())?.parse()?;
            chain["drand"] =
                Table::from_iter(drand.iter().map(|(key, value)| (key, value.clone()))).into();
        }
    }
    if let Some(endpoint) = &arguments.endpoint {
        chain["endpoint"] = endpoint.into();
    }
    Ok(file.to_string() + &tables)
}
