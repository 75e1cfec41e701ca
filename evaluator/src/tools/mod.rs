//! What a miner may do with an engine besides timing it: profile it, or leave it serving.
//!
//! No job asks for either, so no round can. The engine is confined just as a timed one is.

mod events;
mod self_time;
mod traces;

use std::path::{Path, PathBuf};
use std::time::Duration;

use scrutineer_config::{Campaign, Digest, private};
use scrutineer_report::{Batch, Failure, Job};
pub use self_time::{Device, Operation};
use tokio::net::TcpListener;
use tokio::sync::oneshot;
pub(crate) use traces::{MOST_ARCHIVE_BYTES, too_large};
pub use traces::{TraceSummary, summarize_traces};

use crate::disk::unless_missing;
use crate::engine::EngineClient;
use crate::launch::RunningEngine;
use crate::load::Release;
use crate::workload::{PromptBatch, PromptSet, Prompts};
use crate::{OrHostFault, blocking};

const COPYING_LIMIT: Duration = Duration::from_secs(600);

pub enum Tool {
    /// Its report has one batch: the requests that were profiled.
    Profile(Profiling),
    /// Its report is empty.
    Serve(Listening),
}

pub struct Profiling {
    /// How many of a timed batch's requests. A conversation counts as one.
    pub requests: u32,
    /// It is emptied, and gets the traces, for [`summarize_traces`] to read.
    pub folder: PathBuf,
}

pub struct Listening {
    /// Each of its connections is carried to the engine.
    pub listener: TcpListener,
    /// It is sent once the engine answers.
    pub ready: oneshot::Sender<()>,
    /// The engine is stopped once this is sent or dropped.
    pub stop: oneshot::Receiver<()>,
}

impl Tool {
    /// Every profile has the same prompts, so that any two can be compared.
    pub(crate) fn job(&self, image_id: &str, is_patched: bool) -> Job {
        let tool = match self {
            Self::Profile(_) => "profile",
            Self::Serve(_) => "serve",
        };
        let engine = if is_patched { "patch" } else { "baseline" };
        Job {
            name: format!("{tool}-{engine}"),
            image_id: image_id.to_owned(),
            seed: Digest::of("profile"),
            prompt_set: Some(0),
            verify: Vec::new(),
            verifies_itself: false,
            priming: 0,
        }
    }
}

impl Profiling {
    /// Warms the engine up, profiles the requests, and saves the traces.
    pub(crate) async fn run(
        self,
        engine: &impl RunningEngine,
        client: &EngineClient<'_>,
        prompts: PromptSet,
        reader: &Prompts,
    ) -> Result<Batch, Failure> {
        let Some(mut profiled) = prompts.timed.into_iter().next() else {
            return Err(Failure::host("the workload has no timed batch"));
        };
        keep_first_conversations(&mut profiled, self.requests);

        client.run_untimed(prompts.warm_up, reader).await?;
        client.start_profiler().await?;
        let batch = client.run_untimed(profiled, reader).await?;
        client.stop_profiler().await?;

        save_traces(engine, &self.folder).await?;
        Ok(batch)
    }
}

fn keep_first_conversations(batch: &mut PromptBatch, count: u32) {
    let mut opened = 0;
    batch.requests.retain(|request| {
        opened += u32::from(request.release != Release::AfterPrevious);
        opened <= count
    });
}

async fn save_traces(engine: &impl RunningEngine, folder: &Path) -> Result<(), Failure> {
    let doing = format!("save the traces in {}", folder.display());
    unless_missing(std::fs::remove_dir_all(folder)).or_host_fault(&doing)?;
    private::create_folder(folder).or_host_fault(&doing)?;

    let scratch = private::scratch_in(folder).or_host_fault(&doing)?;
    let archive = scratch.path().join("traces.tar");
    tokio::time::timeout(COPYING_LIMIT, engine.save_traces(&archive))
        .await
        .or_host_fault(&doing)??;

    let folder = folder.to_owned();
    blocking(move || traces::unpack(&archive, &folder)).await
}

impl Listening {
    pub(crate) async fn run(self, client: &EngineClient<'_>, campaign: &Campaign) {
        let Self {
            listener,
            ready,
            stop,
        } = self;
        // If nobody waits for this, `stop` has been dropped too.
        let _ = ready.send(());

        let connections = campaign.workload.concurrency;
        tokio::select! {
            _ = stop => {}
            () = client.target().forward(&listener, connections) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::Request;

    #[test]
    fn a_profile_takes_whole_conversations() {
        let kept = |count| {
            let turns = [Release::AtOnce, Release::AfterPrevious].repeat(3);
            let requests = turns.into_iter().map(|release| Request {
                prompt: vec![1],
                output_tokens: 1,
                release,
            });
            let mut batch = PromptBatch {
                requests: requests.collect(),
            };
            keep_first_conversations(&mut batch, count);
            batch.requests.len()
        };
        assert_eq!([kept(1), kept(2), kept(100)], [2, 4, 6]);
    }
}
