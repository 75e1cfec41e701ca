//! The files and folders that several commands read.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Context;
use scrutineer_config::{Digest, NodeFile};
use scrutineer_evaluator::PATCH_SIZE_LIMIT;

use super::errors::CommandError;

/// How much of a patch's file is read for its hash.
const MOST_HASHED: u64 = 256 << 20;

pub(crate) fn node_file(path: Option<&Path>) -> Result<Option<NodeFile>, CommandError> {
    path.map(NodeFile::load)
        .transpose()
        .map_err(CommandError::bad_input)
}

pub(crate) fn cache_dir() -> anyhow::Result<PathBuf> {
    let cache = path_in_variable("SCRUTINEER_CACHE")
        .or_else(|| Some(user_cache()?.join("scrutineer")))
        .context("set SCRUTINEER_CACHE to a folder for the demo's downloads")?;
    Ok(std::path::absolute(cache)?)
}

fn user_cache() -> Option<PathBuf> {
    path_in_variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")))
}

fn path_in_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
}

/// Reads a patch from a file, or from standard input for `-`.
///
/// Returns its bytes, cut one byte past the size limit so that the gates still refuse it, and the
/// hash of the whole file. A file far past the limit has no hash.
pub(crate) fn read_patch(path: &Path) -> std::io::Result<(Vec<u8>, Option<Digest>)> {
    let source: Box<dyn Read> = if path == "-" {
        Box::new(std::io::stdin())
    } else {
        Box::new(std::fs::File::open(path)?)
    };
    let mut source = source.take(MOST_HASHED);

    let mut patch = Vec::new();
    source
        .by_ref()
        .take(PATCH_SIZE_LIMIT as u64 + 1)
        .read_to_end(&mut patch)?;

    let hash = Digest::of_reader(patch.as_slice().chain(&mut source))?;
    let has_hashed_it_all = source.limit() > 0;
    Ok((patch, has_hashed_it_all.then_some(hash)))
}
