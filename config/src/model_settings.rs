//! The `[models]` of a node file or a worker file: where a host finds models and pools.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::validate::{http_url, require};
use crate::{Digest, PoolSource, document};

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct ModelSettings {
    pub hub: String,
    /// Models that are already on disk, by repository name. The operator vouches for their
    /// revision.
    pub folders: BTreeMap<String, PathBuf>,
    /// Private files or URLs to read pools from, by the pool's hash. Each takes the place of the
    /// location that a manifest gives.
    pub pools: BTreeMap<Digest, String>,
}

impl Default for ModelSettings {
    fn default() -> Self {
        Self {
            hub: "https://huggingface.co".into(),
            folders: BTreeMap::new(),
            pools: BTreeMap::new(),
        }
    }
}

impl ModelSettings {
    pub(crate) fn check(&self) -> Result<(), String> {
        for (hash, place) in &self.pools {
            let is_known = match PoolSource::of(place) {
                // A URL with any other scheme reads as a path.
                Some(PoolSource::Path(path)) => !path.is_empty() && !path.contains("://"),
                source => source.is_some(),
            };
            require(
                is_known,
                &format!("models.pools.{hash}"),
                "must be a path, an http(s):// URL or an hf:// address",
            )?;
        }
        http_url("models.hub", &self.hub)
    }

    /// Makes the paths that a file in `folder` names absolute.
    pub(crate) fn anchor(&mut self, folder: &Path) {
        for path in self.folders.values_mut() {
            document::anchor(path, folder);
        }
        for place in self.pools.values_mut() {
            if let Some(PoolSource::Path(path)) = PoolSource::of(place) {
                let mut path = PathBuf::from(path);
                document::anchor(&mut path, folder);
                *place = path.to_string_lossy().into_owned();
            }
        }
    }
}
