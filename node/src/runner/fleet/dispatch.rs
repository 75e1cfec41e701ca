//! The node's side of one job: it waits for each report, and asks Nomad whether one can still come.

use std::time::{Duration, Instant};

use scrutineer_config::{Campaign, Digest};
use scrutineer_protocol::jobs;
use scrutineer_protocol::round::Provenance;
use scrutineer_report::{Failure, Report};
use scrutineer_weights::Step;

use super::Fleet;
use super::files::{Answer, ERROR, Folder, READY, name_of};
use super::nomad::State;
use crate::runner::comparison::Comparison;

/// Besides all that a campaign's limits allow before a report: enough to download a model.
const SPARE_TIME: Duration = Duration::from_secs(6 * 3600);

pub(crate) struct Dispatch<'a> {
    fleet: &'a Fleet,
    job: Digest,
    folder: Folder,
    name: &'a str,
    longest_silence: Duration,
}

impl Fleet {
    pub fn dispatch<'a>(
        &'a self,
        job: Digest,
        campaign: &Campaign,
        comparison: &'a Comparison,
    ) -> Dispatch<'a> {
        let folder = self.folder.inner(&job.hex());
        Dispatch {
            fleet: self,
            job,
            folder,
            name: &comparison.name,
            longest_silence: longest_silence(campaign, comparison.patches.len()),
        }
    }
}

/// After it a worker has hung. It must be longer than any patch can take, or a slow one would pass for a host's fault.
fn longest_silence(
    Campaign {
        time_limits: limits,
        workload,
        ..
    }: &Campaign,
    patches: usize,
) -> Duration {
    let seconds = |limit: u32| Duration::from_secs(limit.into());
    // Two warm-ups, and the probes.
    let requests = workload
        .batches
        .saturating_add(3)
        .saturating_mul(workload.requests_per_batch);
    let builds = seconds(limits.build_s) * 2 * (1 + patches as u32);
    let starts = (seconds(limits.priming_start_s) + seconds(limits.start_s)) * 2;
    seconds(limits.request_s)
        .saturating_mul(requests)
        .saturating_add(SPARE_TIME + builds + starts)
}

/// In each method, the outer error is of Nomad or the store, and the job goes on. The inner one ends the job.
impl Dispatch<'_> {
    pub async fn until_ready(&self) -> anyhow::Result<Result<(), Failure>> {
        Ok(self.until_written(READY).await?.map(drop))
    }

    pub async fn report(
        &self,
        start: usize,
        step: &Step,
        provenance: &mut Provenance,
    ) -> anyhow::Result<Report> {
        let refused = |why| {
            Failure::host(format!(
                "the worker's report of start {start} is refused: {why:#}"
            ))
        };
        let written = self.until_written(&Answer::name(start)).await?;
        let answer = match written
            .and_then(|bytes| Answer::accept(&bytes, self.job, start, step).map_err(refused))
        {
            Ok(answer) => answer,
            Err(failure) => return Ok(Err(failure)),
        };
        tokio::fs::create_dir_all(self.fleet.settings.data_dir.join("logs")).await?;
        for log in self
            .fleet
            .settings
            .start_files(&jobs::name(self.name, start))
        {
            if let Some(bytes) = self.folder.read(&name_of(&log)).await? {
                tokio::fs::write(log, bytes).await?;
            }
        }
        provenance.hardware = answer.provenance.hardware;
        answer
            .provenance
            .images
            .into_iter()
            .for_each(|image| provenance.note_image(image));
        Ok(answer.report)
    }

    async fn until_written(&self, file: &str) -> anyhow::Result<Result<Vec<u8>, Failure>> {
        let (
            Fleet {
                nomad,
                patience,
                look_every,
                ..
            },
            name,
        ) = (self.fleet, self.fleet.name(self.job));
        let (began, mut answered) = (Instant::now(), Instant::now());
        loop {
            // Asked first, so that a worker which writes the file and then ends is not taken for lost.
            let state = nomad.state(&name).await;
            if let Ok(State::Ended(_)) = state {
                // Over NFS, a file that was missing stays so for a minute, unless its folder is listed.
                self.folder.store.sizes(&self.folder.path).await?;
            }
            if let Some(bytes) = self.folder.read(file).await? {
                return Ok(Ok(bytes));
            }
            answered = if state.is_ok() {
                Instant::now()
            } else {
                answered
            };
            let why = match state {
                Ok(State::Ended(why)) => self.folder.read(ERROR).await?.map_or(why, |words| {
                    format!("the worker gave up: {}", String::from_utf8_lossy(&words))
                }),
                Ok(State::Waiting(lack)) if began.elapsed() > *patience => {
                    format!("Nomad cannot place it: {lack}")
                }
                Ok(_) if began.elapsed() > self.longest_silence => "its worker has hung".into(),
                Err(error) if answered.elapsed() > *patience => return Err(error),
                _ => {
                    tokio::time::sleep(*look_every).await;
                    continue;
                }
            };
            return Ok(Err(Failure::host(why)));
        }
    }
}
