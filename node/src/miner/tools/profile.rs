//! `check --profile`: the patch and the baseline under the engine's profiler, on the same requests.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Context;
use scrutineer_config::{Digest, durable};
use scrutineer_evaluator::{Device, Operation, Profiling, Tool, TraceSummary, summarize_traces};
use scrutineer_report::Measurements;
use serde::{Deserialize, Serialize};

use crate::miner::rehearsal::Built;

const MOST_OPERATIONS_PER_DEVICE: usize = 100;
/// It lies beside the baseline's traces, and goes with them.
const NOTE: &str = "summary.json";

#[derive(Serialize)]
pub(crate) struct Profile {
    /// Each engine answered these, with this many tokens in all.
    pub requests: usize,
    pub output_tokens: usize,
    pub baseline: EngineProfile,
    pub patch: EngineProfile,
    /// Whether the baseline's profile was made by an earlier check.
    pub baseline_is_reused: bool,
    /// For each device, those with the most self time in either engine, the longest first.
    pub operations: Vec<ComparedOperation>,
}

#[derive(Serialize)]
pub(crate) struct EngineProfile {
    /// How long the requests took under the profiler.
    pub seconds: f64,
    /// This and the next are the self times of all operations, in all workers.
    pub gpu_ms: f64,
    pub cpu_ms: f64,
    /// A file for each worker.
    pub traces: Vec<String>,
}

/// An engine that never ran the operation has no calls and no time.
#[derive(Serialize)]
pub(crate) struct ComparedOperation {
    pub name: String,
    pub device: Device,
    pub baseline_calls: u64,
    pub baseline_ms: f64,
    pub patch_calls: u64,
    pub patch_ms: f64,
}

/// What one profiled start has shown.
#[derive(Serialize, Deserialize)]
struct Recorded {
    requests: usize,
    output_tokens: usize,
    seconds: f64,
    summary: TraceSummary,
}

#[derive(Serialize, Deserialize)]
struct BaselineNote {
    /// The hash of all that the profile depends on.
    terms: Digest,
    recorded: Recorded,
}

pub(super) async fn compare(
    built: &Built<'_>,
    requests: Option<u32>,
    may_reuse: bool,
) -> anyhow::Result<Profile> {
    let requests = requests.unwrap_or(built.campaign().workload.concurrency);
    let profiles = built.settings().data_dir.join("profiles");

    tracing::info!("profiling the patch");
    let folder = profiles.join("patch");
    let report = built.run_patch(tool(requests, &folder)).await;
    let patch = Recorded::read(&report.context("the patch")?, &folder).await?;

    let folder = profiles.join("baseline");
    let terms = baseline_terms(built, requests);
    let earlier = read_note(&folder, terms).filter(|_| may_reuse);
    let baseline_is_reused = earlier.is_some();
    let baseline = match earlier {
        Some(recorded) => recorded,
        None => profile_baseline(built, requests, &folder, terms).await?,
    };

    Ok(Profile {
        requests: patch.requests,
        output_tokens: patch.output_tokens,
        baseline: baseline.totals(),
        patch: patch.totals(),
        baseline_is_reused,
        operations: side_by_side(&baseline.summary.operations, &patch.summary.operations),
    })
}

fn tool(requests: u32, folder: &Path) -> Tool {
    Tool::Profile(Profiling {
        requests,
        folder: folder.to_owned(),
    })
}

async fn profile_baseline(
    built: &Built<'_>,
    requests: u32,
    folder: &Path,
    terms: Digest,
) -> anyhow::Result<Recorded> {
    tracing::info!("profiling the baseline");
    let report = built.run_baseline(tool(requests, folder)).await;
    let recorded = Recorded::read(&report.context("the baseline")?, folder).await?;

    let note = BaselineNote { terms, recorded };
    let path = folder.join(NOTE);
    durable::write(&path, &serde_json::to_vec(&note)?)
        .with_context(|| format!("cannot write {}", path.display()))?;
    Ok(note.recorded)
}

fn baseline_terms(built: &Built<'_>, requests: u32) -> Digest {
    let settings = built.settings();
    Digest::of(format!(
        "{} {} {requests} {:?} {} {:?}",
        built.baseline_image(),
        built.campaign().manifest_hash(),
        settings.docker.gpus,
        settings.any_gpu,
        settings.models.folders,
    ))
}

/// The baseline's last profile, if it was made under the same terms and its traces are still there.
fn read_note(folder: &Path, terms: Digest) -> Option<Recorded> {
    let bytes = std::fs::read(folder.join(NOTE)).ok()?;
    let note: BaselineNote = serde_json::from_slice(&bytes).ok()?;
    let traces = &note.recorded.summary.traces;
    let is_whole = traces.iter().all(|trace| Path::new(trace).is_file());
    (note.terms == terms && is_whole).then_some(note.recorded)
}

impl Recorded {
    async fn read(measured: &Measurements, folder: &Path) -> anyhow::Result<Self> {
        let summary = summarize_traces(folder).await?;
        let micros: u64 = measured.batches.iter().map(|batch| batch.micros).sum();
        let lengths = measured.requests().map(|it| it.sequence.output.len());
        Ok(Self {
            requests: measured.requests().count(),
            output_tokens: lengths.sum(),
            seconds: micros as f64 / 1e6,
            summary,
        })
    }

    fn totals(&self) -> EngineProfile {
        EngineProfile {
            seconds: self.seconds,
            gpu_ms: self.total_ms(Device::Gpu),
            cpu_ms: self.total_ms(Device::Cpu),
            traces: self.summary.traces.clone(),
        }
    }

    fn total_ms(&self, device: Device) -> f64 {
        let operations = self.summary.operations.iter();
        let on_the_device = operations.filter(|operation| operation.device == device);
        // `sum` would make nothing -0.
        on_the_device.fold(0.0, |total, operation| total + operation.self_ms)
    }
}

impl ComparedOperation {
    fn never_run(operation: &Operation) -> Self {
        Self {
            name: operation.name.clone(),
            device: operation.device,
            baseline_calls: 0,
            baseline_ms: 0.0,
            patch_calls: 0,
            patch_ms: 0.0,
        }
    }

    fn longer_ms(&self) -> f64 {
        self.baseline_ms.max(self.patch_ms)
    }
}

/// An operation that the patch has removed matters as much as one that it has added.
fn side_by_side(baseline: &[Operation], patch: &[Operation]) -> Vec<ComparedOperation> {
    let mut rows = BTreeMap::new();
    for operation in baseline {
        let mut row = ComparedOperation::never_run(operation);
        row.baseline_calls = operation.calls;
        row.baseline_ms = operation.self_ms;
        rows.insert((operation.device, &operation.name), row);
    }
    for operation in patch {
        let row = rows
            .entry((operation.device, &operation.name))
            .or_insert_with(|| ComparedOperation::never_run(operation));
        row.patch_calls = operation.calls;
        row.patch_ms = operation.self_ms;
    }

    let mut rows = Vec::from_iter(rows.into_values());
    rows.sort_by(|one, other| other.longer_ms().total_cmp(&one.longer_ms()));
    let (mut on_gpus, mut on_cpus): (Vec<_>, Vec<_>) =
        rows.into_iter().partition(|row| row.device == Device::Gpu);
    on_gpus.truncate(MOST_OPERATIONS_PER_DEVICE);
    on_cpus.truncate(MOST_OPERATIONS_PER_DEVICE);
    on_gpus.extend(on_cpus);
    on_gpus
}

#[cfg(test)]
mod tests {
    use super::*;

    fn operation(device: Device, name: &str, self_ms: f64) -> Operation {
        Operation {
            name: name.into(),
            device,
            calls: 1,
            self_ms,
        }
    }

    #[test]
    fn what_only_one_engine_runs_is_listed_and_no_device_crowds_out_the_other() {
        let mut baseline = vec![
            operation(Device::Gpu, "both", 2.0),
            operation(Device::Gpu, "removed", 3.0),
        ];
        for number in 0..150 {
            baseline.push(operation(Device::Cpu, &format!("op {number}"), 50.0));
        }
        let patch = [
            operation(Device::Gpu, "both", 1.0),
            operation(Device::Gpu, "added", 4.0),
        ];

        let rows = side_by_side(&baseline, &patch);

        let first = rows[..3]
            .iter()
            .map(|row| format!("{} {} {}", row.name, row.baseline_ms, row.patch_ms));
        assert_eq!(
            Vec::from_iter(first),
            ["added 0 4", "removed 3 0", "both 2 1"]
        );
        assert_eq!(rows.len(), 3 + MOST_OPERATIONS_PER_DEVICE);
    }
}
