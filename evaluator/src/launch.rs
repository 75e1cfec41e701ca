//! How an engine comes to run: in a sandbox or, for one's own patch alone, as a plain process.

use std::collections::BTreeMap;
use std::path::Path;

use scrutineer_config::Campaign;
use scrutineer_report::Failure;

use crate::assets::Assets;
use crate::engine::profile::{self, Serving};
use crate::engine::{EngineClient, profiler};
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
    /// Whether its profiler can be started. It is never so in a round.
    pub with_profiler: bool,
    pub cache: Cache<'a>,
}

impl Launch<'_> {
    pub fn command(&self, serving: Serving<'_>) -> Vec<String> {
        let engine = &self.campaign.engine;
        let mut command = profile::command(engine, serving, self.as_scorer);
        if self.with_profiler {
            command.extend(profiler::arguments(engine.kind));
        }
        command
    }

    pub fn variables(&self) -> BTreeMap<String, String> {
        let engine = &self.campaign.engine;
        let mut variables = profile::primed_environment(engine);
        if self.with_profiler {
            for (name, value) in profiler::variables(engine.kind) {
                variables.insert(name.to_string(), value.to_string());
            }
        }
        variables
    }
}

/// What an engine's cache paths hold when it starts.
#[derive(Clone, Copy)]
pub(crate) enum Cache<'a> {
    Empty,
    /// A private copy of this archive. It came from the same image, and only that image ever gets
    /// it, but for the priming of [an edit](crate::reuse) on its miner's own machine.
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

    /// Writes a tar archive of the profiler's folder. It is empty if there is no such folder.
    fn save_traces(&self, archive: &Path) -> impl Future<Output = Result<(), Failure>> + Send;

    /// Kills the engine and all that it started, and returns its output.
    fn remove(self) -> impl Future<Output = Result<Vec<u8>, Failure>> + Send;
}
