//! Writes the demo's folder from the CPU example, filling in what differs from run to run.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use scrutineer_chain::Keypair;
use scrutineer_config::NodeFile;
use scrutineer_ledger::{Ledger, LedgerError};
use toml_edit::{Array, DocumentMut, Item};

use super::engine::Engine;
use crate::host::errors::CommandError;
use crate::host::wallet;

pub(super) const VLLM_CAMPAIGN: &str = include_str!("../../../examples/cpu-demo/campaign.toml");
pub(super) const SGLANG_CAMPAIGN: &str =
    include_str!("../../../examples/cpu-demo/campaign-sglang.toml");
pub(super) const NODE: &str = include_str!("../../../examples/cpu-demo/node.toml");
const PROMPTS: &str = include_str!("../../../examples/cpu-demo/prompts.jsonl");

/// Shows that the files beside it are the demo's own.
const MARKER: &str = ".scrutineer-demo";
const WRITTEN: [&str; 5] = [
    "campaign.toml",
    "node.toml",
    "prompts.jsonl",
    "data",
    "wallets",
];

/// Removes what an earlier demo left, whose chain is gone. Anything else is never touched.
pub(super) fn clear(dir: &Path) -> Result<(), CommandError> {
    clear_these(dir, &WRITTEN, &dir.join("data"))
}

/// `data_dir` is that of a node which runs for as long as its demo does.
pub(super) fn clear_these(dir: &Path, names: &[&str], data_dir: &Path) -> Result<(), CommandError> {
    for name in names {
        let path = dir.join(name);
        if path.exists() {
            ensure_it_may_be_removed(dir, &path, data_dir)?;
            remove(&path)?;
        }
    }

    std::fs::create_dir_all(data_dir)
        .and_then(|()| std::fs::write(dir.join(MARKER), ""))
        .with_context(|| format!("cannot write to {}", dir.display()))?;
    Ok(())
}

fn ensure_it_may_be_removed(dir: &Path, path: &Path, data_dir: &Path) -> Result<(), CommandError> {
    if !dir.join(MARKER).exists() {
        return Err(CommandError::bad_input(anyhow!(
            "{} exists and is not the demo's; choose another --dir",
            path.display()
        )));
    }
    // The earlier demo may still be running.
    match Ledger::open(data_dir) {
        Err(in_use @ LedgerError::InUse(_)) => Err(in_use.into()),
        _ => Ok(()),
    }
}

fn remove(path: &Path) -> std::io::Result<()> {
    if path.is_dir() {
        std::fs::remove_dir_all(path)
    } else {
        std::fs::remove_file(path)
    }
}

/// What differs from run to run.
pub(super) struct Blanks {
    pub engine: Engine,
    pub cache: PathBuf,
    pub docker_host: String,
    pub base_image: String,
    /// Where the miners' patches are served.
    pub url_prefix: String,
    pub endpoint: String,
    /// Whether the winner is timed again after its race.
    pub retimes: bool,
}

pub(super) fn write(dir: &Path, blanks: &Blanks, validator: &Keypair) -> anyhow::Result<NodeFile> {
    let mut campaign: DocumentMut = match blanks.engine {
        Engine::Vllm => VLLM_CAMPAIGN.parse()?,
        Engine::Sglang => SGLANG_CAMPAIGN.parse()?,
    };
    campaign["engine"]["base_image"] = (&blanks.base_image).into();
    campaign["intake"]["url_prefixes"] = Item::from(Array::from_iter([&blanks.url_prefix]));

    let mut node: DocumentMut = NODE.parse()?;
    node["cache_dir"] = blanks.cache.join("assets").display().to_string().into();
    node["chain"]["endpoint"] = (&blanks.endpoint).into();
    node["docker"]["host"] = (&blanks.docker_host).into();
    if blanks.retimes {
        node.remove("retiming");
    }

    std::fs::write(dir.join("campaign.toml"), campaign.to_string())?;
    std::fs::write(dir.join("node.toml"), node.to_string())?;
    std::fs::write(dir.join("prompts.jsonl"), PROMPTS)?;

    let file = NodeFile::load(&dir.join("node.toml"))?;
    wallet::write_key_file(&file.wallet.hotkey_file(), &validator.to_key_file())?;
    Ok(file)
}
