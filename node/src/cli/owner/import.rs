//! `scrutineer campaign import`.

use std::path::Path;

use crate::cli::Output;
use crate::host::errors::CommandError;
use crate::owner;

pub(in crate::cli) fn import(file: &Path) -> Result<Output, CommandError> {
    let imported = owner::import::import(file)?;
    // The manifest is often sent to a file, where its notes would go unread.
    eprint!("{}", imported.notes);
    Ok(Output::of(&imported, imported.manifest.clone()))
}
