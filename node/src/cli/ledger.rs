//! `scrutineer ledger`: its flags, and its results as text.

use std::path::{Path, PathBuf};

use scrutineer_config::printable;

use super::Output;
use crate::host::errors::CommandError;
use crate::operator::ledger::{backup, restore, verify};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Check every record, the signed evidence and the store's files; it works beside a running
    /// node
    Verify {
        /// The node file
        #[arg(long, value_name = "FILE", default_value = "node.toml")]
        config: PathBuf,
    },
    /// Copy the ledger, the sealing key and a folder store; it works beside a running node
    Backup {
        /// The node file
        #[arg(long, value_name = "FILE", default_value = "node.toml")]
        config: PathBuf,
        /// A folder that is new or empty. It will hold private patches and a secret key
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
    },
    /// Put a backup into a data folder that has no ledger
    Restore {
        /// The node file
        #[arg(long, value_name = "FILE", default_value = "node.toml")]
        config: PathBuf,
        /// The backup
        #[arg(long, value_name = "DIR")]
        from: PathBuf,
        /// Go on signing evidence from the backup, which forks the log if it has later bundles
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
