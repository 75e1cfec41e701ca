//! What a miner chooses about a rehearsal: the patch, how far to go, and what runs the engines.

use std::path::PathBuf;

use scrutineer_evaluator::Reuse;
use url::Url;

use crate::miner::installed::InstalledEngine;
use crate::miner::patch::PatchChoice;

/// The engines run in Docker, unless there are `own_servers` or an `installed` engine.
pub(crate) struct Options {
    pub patch: PatchChoice,
    pub up_to: Depth,
    pub reuse: Reuse,
    /// Run the patch on its own base, even if it merges onto the leader's tree.
    pub as_written: bool,
    pub own_servers: Option<ServerUrls>,
    pub installed: Option<InstalledEngine>,
    /// Whether winners' code may run on the `installed` engine, where nothing confines it.
    pub trusts_winners: bool,
    /// Whether to time on GPUs of another model than the campaign's.
    pub any_gpu: bool,
    /// Indices or UUIDs. With none, Docker picks.
    pub gpus: Vec<String>,
    /// A folder that holds the campaign's model already.
    pub model_dir: Option<PathBuf>,
    /// A validator's server. `None` means those that the campaign lists.
    pub api: Option<Url>,
}

impl Options {
    /// Whether winners' code must not run.
    pub(super) fn shuns_winners(&self) -> bool {
        self.installed.is_some() && !self.trusts_winners
    }
}

/// The last step to run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Depth {
    Gates,
    Build,
    Timing,
}

/// Two inference servers that the miner has started itself.
pub(crate) struct ServerUrls {
    pub baseline: Url,
    pub patched: Url,
}
