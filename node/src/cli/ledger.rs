//! `scrutineer ledger`: its flags, and its results as text.

use std::path::{Path, PathBuf};

use scrutineer_config::printable;

use super::Output;
use crate::host::errors::CommandError;
use crate::operator::ledger::{backup, restore, verify};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Check a node's records, evidence and stored files for damage
    #[command(long_about = include_str!("help/ledger-verify.md"))]
    Verify {
        /// The node file, which holds the validator's settings
        #[arg(long, value_name = "FILE", default_value = "node.toml")]
        config: PathBuf,
    },
    /// Copy a node's ledger, sealing key and stored files into a folder
    #[command(long_about = include_str!("help/ledger-backup.md"))]
    Backup {
        /// The node file, which holds the validator's settings
        #[arg(long, value_name = "FILE", default_value = "node.toml")]
        config: PathBuf,
        /// A folder that is new or empty. It will hold private patches and a secret key
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
    },
    /// Put a backup into a data folder that has no ledger
    #[command(long_about = include_str!("help/ledger-restore.md"))]
    Restore {
        /// The node file, which holds the validator's settings
        #[arg(long, value_name = "FILE", default_value = "node.toml")]
        config: PathBuf,
        /// The backup's folder
        #[arg(long, value_name = "DIR")]
        from: PathBuf,
        /// Go on signing evidence from the backup, whatever the mirror holds
        ///
        /// This forks the log if the node has signed evidence since the backup.
        #[arg(long)]
        force: bool,
    },
}

pub(super) async fn dispatch(command: Command) -> Result<Output, CommandError> {
    match command {
        Command::Verify { config } => verify(&config).await,
        Command::Backup { config, out } => backup(&config, &out).await,
        Command::Restore {
            config,
            from,
            force,
        } => {
            let options = restore::Options {
                config,
                from,
                force,
            };
            restore(&options).await
        }
    }
}

async fn verify(config: &Path) -> Result<Output, CommandError> {
    let soundness = verify::verify(config).await?;
    let verdict = if soundness.ok { "sound" } else { "damaged" };
    let found = &soundness.found;
    let mut text = format!(
        "The ledger is {verdict}: {} submission(s), {} round(s) and {} signed bundle(s).",
        found.submissions, found.rounds, soundness.bundles,
    );
    for problem in &found.problems {
        text += &format!("\n- {}", printable(problem, 500));
    }
    Ok(Output {
        is_no: !soundness.ok,
        ..Output::of(&soundness, text)
    })
}

async fn backup(config: &Path, out: &Path) -> Result<Output, CommandError> {
    let backed_up = backup::backup(config, out).await?;
    let text = format!(
        "Copied the ledger as of block {} to {}. Keep it private.",
        backed_up.next_block, backed_up.out
    );
    Ok(Output::of(&backed_up, text))
}

async fn restore(options: &restore::Options) -> Result<Output, CommandError> {
    let restored = restore::restore(options).await?;
    let text = format!(
        "Restored. `scrutineer run` goes on from block {}.",
        restored.next_block
    );
    Ok(Output::of(&restored, text))
}
