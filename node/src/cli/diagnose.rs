//! The flags of `scrutineer diagnose`, and its table.

use std::path::PathBuf;

use clap::Args;
use scrutineer_report::Diagnosis;

use super::{Output, table};
use crate::host::errors::CommandError;
use crate::miner::diagnose::Options;

#[derive(Args)]
pub(super) struct Arguments {
    /// The log's file, or `-` for standard input
    log: PathBuf,
    /// The files that the patch changed, from the source's root
    ///
    /// The innermost frame in one of them is named too.
    #[arg(long, value_name = "PATH", num_args = 1..)]
    patched: Vec<String>,
}

pub(super) fn diagnose(arguments: &Arguments) -> Result<Output, CommandError> {
    let options = Options {
        log: arguments.log.clone(),
        patched: arguments.patched.clone(),
    };
    let diagnosis = crate::miner::diagnose::diagnose(&options)?;
    Ok(Output::of(&diagnosis, text(&diagnosis)))
}

/// A row for each field that is known.
fn text(diagnosis: &Diagnosis) -> String {
    let message = diagnosis.message.as_deref();
    let message = message.unwrap_or("The log shows no failure.");

    let place = diagnosis.file.as_ref().zip(diagnosis.line);
    let place = place.map(|(file, line)| format!("{file}:{line}"));
    let frame = diagnosis.patched_frame.as_ref();
    let place_in_patch = frame.map(|frame| format!("{}:{}", frame.file, frame.line));

    let ranks = diagnosis.ranks.filter(|ranks| *ranks > 1);
    let shows_no_error = diagnosis.error_type.is_none() && diagnosis.file.is_none();
    let last_activity = diagnosis.last_activity.clone().filter(|_| shows_no_error);

    let fields = [
        ("type", diagnosis.error_type.clone()),
        ("message", Some(message.to_owned())),
        ("at", place),
        ("in the patch", place_in_patch),
        ("source", frame.and_then(|frame| frame.source.clone())),
        ("kind", diagnosis.kind.map(|kind| kind.to_string())),
        ("ranks", ranks.map(|ranks| ranks.to_string())),
        ("last doing", last_activity),
    ];
    let rows = fields
        .into_iter()
        .filter_map(|(name, value)| Some([name.to_owned(), value?]));
    table::render(["FIELD", "VALUE"], rows)
}
