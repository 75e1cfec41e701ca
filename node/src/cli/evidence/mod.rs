//! `scrutineer evidence`.

mod export;
mod import;
pub(crate) mod verify;

use std::path::{Path, PathBuf};

use anyhow::anyhow;
use scrutineer_config::{Hotkey, NodeFile};
use scrutineer_ledger::{Ledger, LogKey};
use scrutineer_protocol::evidence::{Fault, Summary};
use serde_json::json;

use crate::host::errors::Refusal;
use crate::host::errors::CommandError;
use super::Output;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Write the node's signed evidence as JSON files; it works beside a running node
    Export {
        /// The node file
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
        /// The folder to write; an earlier export in it is brought up to date
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
    },
    /// Check evidence, and work out every score, lead change and weight again; it needs no network
    Verify(verify::Arguments),
    /// Start a new validator's ledger from a peer's evidence, checked against the chain
    Import(import::Arguments),
    /// Make a stopped follower forget a peer's evidence, and read it anew: the way to trust one that has forked
    Forget {
        /// The node file
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
        /// The peer
        hotkey: Hotkey,
    },
}

pub(super) async fn dispatch(command: Command) -> Result<Output, CommandError> {
    match command {
        Command::Export { config, out } => export::export(&config, &out).await,
        Command::Verify(arguments) => verify::verify(&arguments).await,
        Command::Import(arguments) => crate::host::signals::until_interrupted(import::import(&arguments)).await,
        Command::Forget { config, hotkey } => forget(&config, hotkey),
    }
}

/// A fault of the evidence is a verdict of no. One of the network, the chain or the disk is not.
fn refusal(fault: Fault) -> Result<Refusal, Fault> {
    match fault {
        Fault::Unavailable(_) | Fault::Chain(_) | Fault::Ledger(_) => Err(fault),
        _ => Ok(Refusal::new(fault.code(), &fault)),
    }
}

fn forget(config: &Path, peer: Hotkey) -> Result<Output, CommandError> {
    let file = NodeFile::load(config).map_err(CommandError::bad_input)?;
    let seen = Ledger::open_read_only(&file.data_dir)?;
    if seen.evidence_signer()? == Some(peer) {
        return Err(CommandError::bad_input(anyhow!(
            "{peer} is this node's own hotkey"
        )));
    }
    let summary: Option<Summary> = seen.of_log(peer, LogKey::Summary)?;
    let bundles = summary
        .ok_or_else(|| CommandError::bad_input(anyhow!("the node has read nothing of {peer}")))?
        .bundles;
    let ledger = Ledger::open(&file.data_dir)?;
    let mut update = ledger.update(0);
    update.forget_log(peer);
    update.commit()?;
    let text = format!(
        "Forgot {bundles} bundle(s) of {peer}. The next start reads its evidence from the first."
    );
    Ok(Output::new(
        json!({"hotkey": peer, "bundles": bundles}),
        text,
    ))
}
