//! The `[models]` of a node file or a worker file: where a host finds models and pools.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use crate::validate::{http_url, require};
use crate::{Digest, PoolSource, document};

/// Where this host finds models and pools of prompts.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct ModelSettings {
    /// The `https://` or `http://` address of the Hugging Face hub, or of a mirror, for models and
    /// for `hf://` pools. The node checks each of a model's files against its revision's hashes,
    /// and resumes a broken download.
    ///
    /// `HF_TOKEN` from the environment is sent to this address. Without it, a model is fetched with
    /// the token that `hf auth login` has saved.
    pub hub: String,
    /// The models that are already on disk, and so need no hub. Each entry gives a repository's
    /// name and its folder, such as `"Qwen/Qwen2.5-7B-Instruct" = "/data/qwen"`. The node does not
    /// check that the folder holds the campaign's revision.
    pub folders: BTreeMap<String, PathBuf>,
    /// Where to read private pools, such as a campaign's held-out pool. Each entry gives a pool's
    /// hash and its location, such as `"sha256:…" = "/data/held-out.jsonl"`, and takes the place of
    /// the location in a manifest.
    ///
    /// A location is a path, an `https://` or `http://` URL, or an `hf://` address. This file is
    /// not published, so a signed URL belongs here.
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
