//! `scrutineer diagnose`: a log's root cause, for whoever holds the log.

use std::fs::File;
use std::path::PathBuf;

use anyhow::Context;
use scrutineer_report::Diagnosis;

use crate::host::errors::CommandError;

pub(crate) struct Options {
    /// `-` is standard input.
    pub log: PathBuf,
    /// The paths that the patch changed, from the source root.
    pub patched: Vec<String>,
}

pub(crate) fn diagnose(options: &Options) -> Result<Diagnosis, CommandError> {
    let Options { log, patched } = options;
    let diagnosis = match log.to_str() {
        Some("-") => scrutineer_evaluator::diagnose(std::io::stdin().lock(), patched),
        _ => File::open(log).and_then(|file| scrutineer_evaluator::diagnose(file, patched)),
    };
    diagnosis
        .with_context(|| format!("cannot read {}", log.display()))
        .map_err(CommandError::bad_input)
}
