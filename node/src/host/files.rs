//! The files and folders that several commands read.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Context;
use scrutineer_config::{Digest, NodeFile};
use scrutineer_evaluator::PATCH_SIZE_LIMIT;

use super::errors::CommandError;

pub(crate) fn node_file(path: Option<&Path>) -> Result<Option<NodeFile>, CommandError> {
    path.map(NodeFile::load)
        .transpose()
        .map_err(CommandError::bad_input)
}

pub(crate) fn cache_dir() -> anyhow::Result<PathBuf> {
    let variable = |name| {
        std::env::var_os(name)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    let user_cache =
        variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let cache = variable("SCRUTINEER_CACHE").or_else(|| Some(user_cache?.join("scrutineer")));
    Ok(std::path::absolute(cache.context(
        "set SCRUTINEER_CACHE to a folder for the demo's downloads",
    )?)?)
}

/// At most one byte past the limit, and the hash of it all. A file far past the limit is refused without one.
pub(crate) fn read_patch(path: &Path) -> std::io::Result<(Vec<u8>, Option<Digest>)> {
    const MOST_HASHED: u64 = 256 << 20;
    let source: Box<dyn Read> = if path == "-" {
        Box::new(std::io::stdin())
    } else {
        Box::new(std::fs::File::open(path)?)
    };
    let (mut source, mut patch) = (source.take(MOST_HASHED), Vec::new());
    source
        .by_ref()
        .take(PATCH_SIZE_LIMIT as u64 + 1)
        .read_to_end(&mut patch)?;
    let hash = Digest::of_reader(patch.as_slice().chain(&mut source))?;
    Ok((patch, (source.limit() > 0).then_some(hash)))
}

