//! Gives a command an evaluator of its own, and tidies up after it however it ends.

use std::path::{Path, PathBuf};

use anyhow::anyhow;
use scrutineer_evaluator::{Evaluator, PreviewError, Settings};
use scrutineer_ledger::Ledger;

use crate::host::errors::CommandError;
use crate::host::files::{cache_dir, node_file};
use crate::host::signals::interruption;

/// Those of a node file or, with none, of a folder called `name` in the user's cache.
pub(crate) fn settings(config: Option<&Path>, name: &str) -> Result<Settings, CommandError> {
    if let Some(file) = node_file(config)? {
        return Ok((&file).into());
    }

    let cache = cache_dir()?;
    let mut settings = Settings::new(cache.join(name), cache.join("assets"));
    if let Ok(hub) = std::env::var("HF_ENDPOINT")
        && !hub.is_empty()
    {
        settings.models.hub = hub;
    }
    Ok(settings)
}

pub(crate) fn check_model_dir(model_dir: Option<&Path>) -> Result<(), CommandError> {
    if let Some(folder) = model_dir.filter(|folder| !folder.is_dir()) {
        let error = anyhow!("--model-dir {} is not a folder", folder.display());
        return Err(CommandError::bad_input(error));
    }
    Ok(())
}

/// For a command that draws a workload's requests with no engine.
pub(crate) fn preview_error(error: PreviewError) -> CommandError {
    match error {
        PreviewError::BadInput(failure) => CommandError::bad_input(anyhow!(failure.detail)),
        PreviewError::Download(failure) => CommandError::Environment(anyhow!(failure.detail)),
    }
}

/// `config` is the file of a stopped node. Also returns the folder of the logs.
pub(crate) async fn with_evaluator<T>(
    config: Option<&Path>,
    work: impl AsyncFnOnce(&Evaluator) -> anyhow::Result<T>,
) -> Result<(T, PathBuf), CommandError> {
    with_settings(settings(config, "prepare")?, work).await
}

/// Refuses a data folder that a node is using. Also returns the folder of the logs.
pub(crate) async fn with_settings<T>(
    settings: Settings,
    work: impl AsyncFnOnce(&Evaluator) -> anyhow::Result<T>,
) -> Result<(T, PathBuf), CommandError> {
    let _lock = lock(&settings)?;

    let logs = settings.data_dir.join("logs");
    let result = tidily(settings, work).await?;
    Ok((result, logs))
}

/// The ledger is opened for its lock: a running node's engine would be taken for a leftover, and
/// removed.
pub(crate) fn lock(settings: &Settings) -> anyhow::Result<Ledger> {
    std::fs::create_dir_all(&settings.data_dir)?;
    Ok(Ledger::open(&settings.data_dir)?)
}

/// Removes the evaluator's containers after `work`, even if that fails or is interrupted. Nothing
/// else may be using the settings' data folder.
pub(crate) async fn tidily<T>(
    settings: Settings,
    work: impl AsyncFnOnce(&Evaluator) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let evaluator = Evaluator::new(settings);
    let interrupted = interruption()?;
    let outcome = tokio::select! {
        outcome = work(&evaluator) => outcome,
        () = interrupted => Err(anyhow!("it was interrupted")),
    };

    // If both fail, the work's error is the one to tell.
    let tidied = evaluator.remove_containers().await;
    let result = outcome?;
    tidied?;
    Ok(result)
}
