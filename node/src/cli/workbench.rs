//! Gives a command an evaluator of its own, and tidies up after it however it ends.

use std::path::{Path, PathBuf};

use scrutineer_config::NodeFile;
use scrutineer_evaluator::{Evaluator, Settings};

use super::{CommandError, interruption};
use crate::ledger::Ledger;

/// `config` is the file of a stopped node. Also returns the folder of the logs.
pub(super) async fn with_evaluator<T>(
    config: Option<&Path>,
    work: impl AsyncFnOnce(&Evaluator) -> anyhow::Result<T>,
) -> Result<(T, PathBuf), CommandError> {
    let settings = match config {
        Some(path) => (&NodeFile::load(path).map_err(CommandError::bad_input)?).into(),
        None => {
            crate::demo::files::cache_dir().map(|cache| Settings::new(cache.join("prepare"), cache.join("assets")))?
        }
    };
    // A running node's engine would be taken for a leftover, and removed.
    std::fs::create_dir_all(&settings.data_dir)?;
    let (_lock, logs) = (Ledger::open(&settings.data_dir)?, settings.data_dir.join("logs"));

    let (evaluator, interrupted) = (Evaluator::new(settings), interruption()?);
    let outcome = tokio::select! {
        outcome = work(&evaluator) => outcome,
        () = interrupted => Err(anyhow::anyhow!("it was interrupted")),
    };
    let tidied = evaluator.remove_containers().await;
    let result = outcome?;
    tidied?;
    Ok((result, logs))
}
