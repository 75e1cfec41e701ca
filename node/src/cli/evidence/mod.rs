//! `scrutineer evidence`: its flags, and its results as text.

mod verify;

use std::path::{Path, PathBuf};

use scrutineer_config::Hotkey;

use super::Output;
use crate::host::errors::CommandError;
use crate::host::hint;
use crate::operator::evidence::{export, forget, import, resume};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Write a node's signed log into a folder
    #[command(long_about = include_str!("../help/evidence-export.md"))]
    Export {
        /// The node file, which holds the validator's settings
        #[arg(long, value_name = "FILE", default_value = "node.toml")]
        config: PathBuf,
        /// The folder to write; an earlier export in it is brought up to date
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
    },
    /// Check a validator's signed log, and work out its scores and weights again
    #[command(long_about = include_str!("../help/evidence-verify.md"))]
    Verify(verify::Arguments),
    /// Start a new validator's ledger from another validator's signed log
    #[command(long_about = include_str!("../help/evidence-import.md"))]
    Import(ImportArguments),
    /// Make a follower read a validator's log anew, to trust it again after a fork
    #[command(long_about = include_str!("../help/evidence-forget.md"))]
    Forget {
        /// The node file, which holds the validator's settings
        #[arg(long, value_name = "FILE", default_value = "node.toml")]
        config: PathBuf,
        /// The hotkey of the validator whose evidence to forget
        hotkey: Hotkey,
    },
    /// Let a node sign evidence again after a restore
    #[command(long_about = include_str!("../help/evidence-resume.md"))]
    Resume {
        /// The node file, which holds the validator's settings
        #[arg(long, value_name = "FILE", default_value = "node.toml")]
        config: PathBuf,
    },
}

#[derive(clap::Args)]
pub(super) struct ImportArguments {
    /// A folder or URL that holds the evidence's `head.json`
    #[arg(value_name = "DIR")]
    source: String,
    /// The hotkey that must have signed it
    ///
    /// With this node's own hotkey, a lost ledger is made again, and its log goes on.
    #[arg(long, value_name = "HOTKEY")]
    signer: Hotkey,
    /// The node file; its data folder must hold no ledger yet
    #[arg(long, value_name = "FILE", default_value = "node.toml")]
    config: PathBuf,
}

pub(super) async fn dispatch(command: Command) -> Result<Output, CommandError> {
    match command {
        Command::Export { config, out } => export(&config, &out).await,
        Command::Verify(arguments) => verify::verify(arguments).await,
        Command::Import(arguments) => import(arguments).await,
        Command::Forget { config, hotkey } => forget(&config, hotkey),
        Command::Resume { config } => resume(&config),
    }
}

async fn export(config: &Path, out: &Path) -> Result<Output, CommandError> {
    let exported = export::export(config, out).await?;
    let text = format!(
        "Wrote {} bundle(s) with {} round(s), signed by {}.\n\
         Check them: scrutineer evidence verify {}",
        exported.bundles,
        exported.rounds,
        exported.signer,
        hint::word(out)
    );
    Ok(Output::of(&exported, text))
}

async fn import(arguments: ImportArguments) -> Result<Output, CommandError> {
    let options = import::Options {
        source: arguments.source,
        signer: arguments.signer,
        config: arguments.config,
    };
    let imported = import::import(&options).await?;
    let text = format!(
        "Imported {} round(s), {} submission(s) and {} patch(es) from {}.\n\
         `scrutineer run` goes on from block {}.",
        imported.rounds,
        imported.submissions,
        imported.patches,
        options.signer,
        imported.next_block
    );
    Ok(Output::of(&imported, text))
}

fn forget(config: &Path, peer: Hotkey) -> Result<Output, CommandError> {
    let forgotten = forget::forget(config, peer)?;
    let text = format!(
        "Forgot {} bundle(s) of {peer}. The next start reads its evidence from the first.",
        forgotten.bundles
    );
    Ok(Output::of(&forgotten, text))
}

fn resume(config: &Path) -> Result<Output, CommandError> {
    let resumed = resume::resume(config)?;
    let text = if resumed.was_paused {
        "The next `scrutineer run` signs evidence again."
    } else {
        "The node's evidence is not paused."
    };
    Ok(Output::of(&resumed, text.to_owned()))
}
