//! `scrutineer init`: writes a commented node file. It reaches no network.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use scrutineer_config::{Hotkey, NodeFile, durable};
use scrutineer_devnet::Devnet;
use serde::Serialize;
use serde_json::json;
use toml_edit::{Array, DocumentMut, Item, Table};

use crate::host::errors::CommandError;
use crate::host::{chain_choice, hint};

const TEMPLATE: &str = include_str!("node-template.toml");
const FOLLOW_TABLE: &str = "
# This validator races nothing, and sets the weights that follow from the seats' reports on chain.
[follow]
";
const AUDIT_TABLE: &str = "
[audit]
# The share that it runs again of the entries that did not take the lead.
sample = 0.1
";

/// Each is the flag of its name.
pub(crate) struct Options {
    pub config: PathBuf,
    pub netuid: Option<u16>,
    pub network: Network,
    pub endpoint: Option<String>,
    pub campaigns: Vec<PathBuf>,
    pub campaigns_from: Option<Hotkey>,
    pub no_gpu: bool,
    pub follow: Vec<FollowedPeer>,
    pub audit: bool,
    pub listen: Option<SocketAddr>,
    pub url: Option<String>,
    pub model_hub: Option<String>,
    pub wallet_name: String,
    pub wallet_hotkey: String,
    pub wallet_path: PathBuf,
    pub data_dir: Option<PathBuf>,
    pub force: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Network {
    Local,
    Finney,
    Test,
    Dev,
}

#[derive(Clone)]
pub(crate) struct FollowedPeer {
    pub hotkey: Hotkey,
    /// Of its evidence.
    pub url: String,
}

#[derive(Serialize)]
pub(crate) struct Written {
    /// The node file's full path.
    pub config: String,
    pub next_steps: Vec<String>,
}

pub(crate) fn init(options: &Options) -> Result<Written, CommandError> {
    let path = std::path::absolute(&options.config).map_err(CommandError::bad_input)?;
    let folder = path.parent().unwrap_or(&path);
    let text = fill_template(options, folder).map_err(CommandError::bad_input)?;
    let file = NodeFile::parse(&text, &path).map_err(CommandError::bad_input)?;

    if path.exists() && !options.force {
        let why = anyhow!("{} exists; --force replaces it", path.display());
        return Err(CommandError::bad_input(why));
    }
    std::fs::create_dir_all(folder)
        .and_then(|()| durable::write(&path, text.as_bytes()))
        .with_context(|| format!("cannot write {}", path.display()))?;

    Ok(Written {
        config: path.display().to_string(),
        next_steps: next_steps(&file, &options.config),
    })
}

fn next_steps(file: &NodeFile, config: &Path) -> Vec<String> {
    let mut steps = Vec::new();
    if let Err(error) = file.load_campaigns() {
        steps.push(format!("Put the manifest in place: {error}"));
    }
    let hotkey_file = file.wallet.hotkey_file();
    if !hotkey_file.exists() {
        steps.push(format!(
            "Make the hotkey {} with btcli, or mend [wallet].",
            hotkey_file.display()
        ));
    }
    steps.push(format!(
        "Check it: scrutineer doctor --config {}",
        hint::word(config)
    ));
    steps
}

/// `folder` is where the node file will lie.
fn fill_template(options: &Options, folder: &Path) -> anyhow::Result<String> {
    let mut file: DocumentMut = TEMPLATE.parse()?;
    file["campaigns"] = manifest_paths(options, folder)?.into();
    if let Some(publisher) = options.campaigns_from {
        file["campaigns_from"] = publisher.to_string().into();
    }
    if let Some(data_dir) = &options.data_dir {
        file["data_dir"] = path_in_the_file(data_dir, folder)?.into();
    }

    file["wallet"]["path"] = path_in_the_file(&options.wallet_path, folder)?.into();
    file["wallet"]["name"] = (&options.wallet_name).into();
    file["wallet"]["hotkey"] = (&options.wallet_hotkey).into();
    fill_chain(&mut file["chain"], options)?;

    // As text, since toml_edit would put new tables between the last one and its commented keys.
    Ok(file.to_string() + &further_tables(options)?)
}

fn manifest_paths(options: &Options, folder: &Path) -> anyhow::Result<Array> {
    let mut paths = options.campaigns.clone();
    if paths.is_empty() && options.campaigns_from.is_none() {
        paths.push("campaign.toml".into());
    }
    paths
        .iter()
        .map(|path| path_in_the_file(path, folder))
        .collect()
}

/// A path on the command line starts at the working folder, and one in the file at the file's.
fn path_in_the_file(path: &Path, folder: &Path) -> anyhow::Result<String> {
    let full = if path.starts_with("~") {
        path.to_owned()
    } else {
        std::path::absolute(path)?
    };
    let shortest = full.strip_prefix(folder).unwrap_or(&full);
    let text = shortest
        .to_str()
        .with_context(|| format!("the path {} is not UTF-8", path.display()))?;
    Ok(text.to_owned())
}

fn fill_chain(chain: &mut Item, options: &Options) -> anyhow::Result<()> {
    chain["netuid"] = i64::from(options.netuid.unwrap_or(1)).into();
    match options.network {
        // The template has its endpoint.
        Network::Local => {}
        Network::Test => chain["endpoint"] = chain_choice::TEST.into(),
        Network::Finney => {
            chain["endpoint"] = chain_choice::FINNEY.into();
            chain["fallback_endpoints"] = Array::from_iter(chain_choice::FINNEY_FALLBACKS).into();
            chain["archive_endpoints"] = Array::from_iter(chain_choice::FINNEY_ARCHIVES).into();
        }
        Network::Dev => {
            let block_ms = scrutineer_devnet::Options::default().block_ms;
            chain["block_ms"] = i64::try_from(block_ms)?.into();

            let drand: DocumentMut = toml::to_string(&Devnet::drand())?.parse()?;
            let keys = drand.iter().map(|(key, value)| (key, value.clone()));
            chain["drand"] = Table::from_iter(keys).into();
        }
    }
    if let Some(endpoint) = &options.endpoint {
        chain["endpoint"] = endpoint.into();
    }
    Ok(())
}

/// Those that the template lacks.
fn further_tables(options: &Options) -> anyhow::Result<String> {
    let mut tables = String::new();
    if !options.follow.is_empty() {
        tables += &format!("\n{}", follow_table(options)?);
    } else if options.no_gpu {
        tables += FOLLOW_TABLE;
    }
    if options.audit {
        tables += AUDIT_TABLE;
    }
    if let Some(listen) = options.listen {
        let mut server = Table::from_iter([("listen", listen.to_string())]);
        server.extend(options.url.iter().map(|url| ("url", url)));
        tables += &format!("\n[server]\n{server}");
    }
    if let Some(hub) = options.model_hub.as_ref().filter(|hub| !hub.is_empty()) {
        tables += &format!("\n[models]\n{}", Table::from_iter([("hub", hub)]));
    }
    Ok(tables)
}

fn follow_table(options: &Options) -> Result<String, toml::ser::Error> {
    let evaluators: Vec<_> = options
        .follow
        .iter()
        .map(|peer| json!({"hotkey": peer.hotkey, "urls": [peer.url]}))
        .collect();
    toml::to_string(&json!({"follow": {"evaluators": evaluators}}))
}
