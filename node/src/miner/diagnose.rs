//! `scrutineer diagnose`: a log's root cause, for whoever holds the log.

use std::path::PathBuf;

use anyhow::Context;
use clap::Args;
use serde_json::json;

use crate::host::errors::CommandError;
use super::{Output, table};

#[derive(Args)]
pub(super) struct Arguments {
    /// The log, or - for standard input
    log: PathBuf,
    /// A path that the patch changed, from the source root; the last frame in one is named too
    #[arg(long, value_name = "PATH", num_args = 1..)]
    patched: Vec<String>,
}

pub(super) fn diagnose(Arguments { log, patched }: &Arguments) -> Result<Output, CommandError> {
    let found = match log.to_str() {
        Some("-") => scrutineer_evaluator::diagnose(std::io::stdin().lock(), patched),
        _ => {
            std::fs::File::open(log).and_then(|file| scrutineer_evaluator::diagnose(file, patched))
        }
    };
    let found = found
        .with_context(|| format!("cannot read {}", log.display()))
        .map_err(CommandError::bad_input)?;

    let frame = found.patched_frame.as_ref();
    let fields = [
        ("type", found.error_type.clone()),
        (
            "message",
            found
                .message
                .clone()
                .or(Some("The log shows no failure.".into())),
        ),
        (
            "at",
            found
                .file
                .as_ref()
                .zip(found.line)
                .map(|(file, line)| format!("{file}:{line}")),
        ),
        (
            "in the patch",
            frame.map(|frame| format!("{}:{}", frame.file, frame.line)),
        ),
        ("source", frame.and_then(|frame| frame.source.clone())),
        ("kind", found.kind.map(|kind| kind.to_string())),
        (
            "ranks",
            found
                .ranks
                .filter(|ranks| *ranks > 1)
                .map(|ranks| ranks.to_string()),
        ),
        (
            "last doing",
            found
                .last_activity
                .clone()
                .filter(|_| found.error_type.is_none() && found.file.is_none()),
        ),
    ];
    let rows = fields
        .into_iter()
        .filter_map(|(name, value)| Some([name.into(), value?]));
    Ok(Output::new(
        json!(found),
        table::render(["FIELD", "VALUE"], rows),
    ))
}
