//! Job in, report out: fetches a patch, gates it, builds it, runs it in a sandbox, times it and
//! teacher-forces its output. It knows nothing of the chain, of keys, or of who wins.
//!
//! Begin at [`Evaluator`]. A patch meets `fetch`, `gates`, `build` and `start`, in that order.

mod assets;
mod baseline_source;
mod build;
mod canary;
mod checksum;
mod diagnosis;
mod disk;
mod draws;
mod engine;
mod envelope;
mod evaluator;
mod exit;
mod explain;
mod fetch;
mod gates;
mod gathered;
mod gpus;
mod http;
mod launch;
mod limited;
mod load;
mod log_reading;
mod own_servers;
mod pause;
mod plain;
mod preview;
mod reuse;
mod sandbox;
mod sandboxed;
mod settings;
mod sift;
mod start;
mod time_spent;
mod tools;
mod workload;

pub use assets::files::fetch_file;
pub use assets::hub::resolve_model;
pub use assets::inherited::inherited_patch;
pub use assets::model::weight_bytes;
pub use assets::overlap::public_pool_has_held_out_file;
pub use assets::pools::{NewPool, PoolCheck, check_pool};
pub use assets::survey::Survey;
pub use baseline_source::{BaselineSource, Lineage, Traces, WinnersTree};
pub use build::release::BuildContext;
pub use canary::{CanaryKind, Sighting};
pub use diagnosis::diagnose;
pub use engine::profile::{MODEL_NAME as SERVED_MODEL_NAME, launch_command, speculates};
pub use envelope::{SealingKey, is_sealed, seal_patch};
pub use evaluator::Evaluator;
pub use fetch::{
    FailedDownload, Heard, UPLOAD_SIZE_LIMIT, download_patch, open_patch, try_download,
};
pub use gates::{CommitText, SIZE_LIMIT as PATCH_SIZE_LIMIT, Tree, Trees, inspect_patch};
pub use gpus::{Gpu, Recovery, Slot, gpus};
pub use load::bench::{Bench, BenchReport, Spread, Traffic};
pub use log_reading::read_traffic_log;
pub use own_servers::OwnServers;
pub use plain::PlainProcesses;
pub use preview::{Preview, PreviewError, draw_traffic, preview};
pub use reuse::{OwnBuild, Reuse};
pub use sandbox::login::LOGIN_VARIABLE as REGISTRY_LOGIN_VARIABLE;
use scrutineer_report::Failure;
pub use settings::Settings;
pub use sift::{Sift, SiftedRow};
pub use start::{Finished, load_limit};
pub use tools::{Device, Listening, Operation, Profiling, Tool, TraceSummary, summarize_traces};
pub use workload::{
    Flaw, HELD_OUT_PART, LeftOut, LogLengths, LogPart, LogSplit, Pool, Proposal, ShownPrompt,
    TrafficLog, fewest_public_rows,
};

/// Marks an error as the host's own, and says what was being done.
trait OrHostFault<T> {
    fn or_host_fault(self, doing: &str) -> Result<T, Failure>;
}

impl<T, E: std::error::Error> OrHostFault<T> for Result<T, E> {
    fn or_host_fault(self, doing: &str) -> Result<T, Failure> {
        self.map_err(|error| Failure::host(format!("cannot {doing}: {}", with_causes(&error))))
    }
}

/// HTTP errors keep what matters, such as "connection refused", in their sources.
fn with_causes(error: &dyn std::error::Error) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    let messages: Vec<String> = causes.map(ToString::to_string).collect();
    scrutineer_config::redacted(&messages.join(": "))
}

/// Compiles a regular expression that is written in the source.
fn pattern(text: &str) -> regex::Regex {
    regex::Regex::new(text).expect("every pattern is a constant, and the tests compile each")
}

/// Runs file or CPU work where it cannot hold up other tasks.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    tokio::task::spawn_blocking(work)
        .await
        .or_host_fault("finish a background task")?
}
