//! How an engine comes to run: in a sandbox or, for one's own patch alone, as a plain process.

use std::path::Path;

use scrutineer_config::Campaign;
use scrutineer_report::Failure;

use crate::assets::Assets;
use crate::engine::EngineClient;
use crate::exit::Exit;
use crate::gpus::Placement;

/// What one start of an engine is given.
pub(crate) struct Launch<'a> {
    pub campaign: &'a Campaign,
    pub assets: &'a Assets,
    /// The id that the build gave.
    pub image: &'a str,
    /// By UUID.
    pub gpus: &'a [String],
    pub placement: Placement,
    /// Whether it starts with the arguments for teacher forcing.
    pub as_scorer: bool,
    pub cache: Cache<'a>,
}

/// What an engine's cache paths hold when it starts.
#[derive(Clone, Copy)]
pub(crate) enum Cache<'a> {
    Empty,
    /// A private copy of this archive. It came from the same image, and only that image ever gets
    /// it.
    CopyOf(&'a Path),
}

pub(crate) trait Launcher: Sync {
    type Engine: RunningEngine;

    fn launch(
        &self,
        launch: Launch<'_>,
    ) -> impl Future<Output = Result<Self::Engine, Failure>> + Send;
}

/// An error from any of these is the host's, unless its reason says otherwise.
pub(crate) trait RunningEngine: Send + Sync {
    fn client<'a>(&self, campaign: &'a Campaign) -> Result<EngineClient<'a>, Failure>;

    /// Waits for the engine to stop.
    fn exit(&self) -> impl Future<Output = Result<Exit, Failure>> + Send;

    /// `None` while it runs.
    fn ended(&self) -> impl Future<Output = Result<Option<Exit>, Failure>> + Send;

    /// Writes what the cache paths hold now to `archive`, with [a checksum](crate::checksum).
    fn save_cache(
        &self,
        campaign: &Campaign,
        archive: &Path,
    ) -> impl Future<Output = Result<(), Failure>> + Send;

    /// Kills the engine and all that it started, and returns its output.
    fn remove(self) -> impl Future<Output = Result<Vec<u8>, Failure>> + Send;
}
