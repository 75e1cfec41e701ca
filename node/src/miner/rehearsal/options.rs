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
    pub own_servers: Option<ServerUrls>,
    pub installed: Option<InstalledEngine>,
    /// Whether to time on GPUs of another model than the campaign's.
    pub any_gpu: bool,
    /// Indices or UUIDs. With none, Docker picks.
    pub gpus: Vec<String>,
    /// A folder that holds the campaign's model already.
    pub model_dir: Option<PathBuf>,
    /// A validator's server. `None` means those that the campaign lists.
    pub api: Option<Url>,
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
