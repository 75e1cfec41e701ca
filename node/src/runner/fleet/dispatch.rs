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

/// A job that has been submitted.
pub(crate) struct Dispatch<'a> {
    fleet: &'a Fleet,
    job: Digest,
    folder: Folder,
    /// The comparison's, after which its logs are named.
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
        Dispatch {
            fleet: self,
            job,
            folder: self.folder_of(job),
            name: &comparison.name,
            longest_silence: longest_silence(campaign, comparison.patches.len()),
        }
    }
}

/// After it a worker has hung. It must be longer than any patch can take, or a slow one would pass
/// for a host's fault.
fn longest_silence(campaign: &Campaign, patches: usize) -> Duration {
    let limits = &campaign.time_limits;
    let workload = &campaign.workload;

    // An engine may first fill a cache of its own. That adds a start and a second warm-up to its
    // timed batches and its probes.
    let batches = workload.batches.saturating_add(3);
    let requests = batches.saturating_mul(workload.requests_per_batch);
    let for_requests = seconds(limits.request_s).saturating_mul(requests);
    let for_arrivals = seconds(workload.longest_replay_s()).saturating_mul(batches);
    let for_load = for_requests.saturating_add(for_arrivals);
    let for_starts = seconds(limits.priming_start_s) + seconds(limits.start_s);

    // One report may take two engines: a scorer after the baseline, or the baseline before a patch
    // whose memory is capped.
    let for_engines = for_load.saturating_add(for_starts).saturating_mul(2);
    let for_builds = seconds(limits.build_s) * 2 * (1 + patches as u32);
    for_engines.saturating_add(SPARE_TIME + for_builds)
}

fn seconds(limit: u32) -> Duration {
    Duration::from_secs(limit.into())
}

/// In each method, the outer error is of Nomad or the store, and the job goes on. The inner one
/// ends the job.
impl Dispatch<'_> {
    /// Waits until a worker has all that it needs to begin.
    pub async fn until_ready(&self) -> anyhow::Result<Result<(), Failure>> {
        Ok(self.until_written(READY).await?.map(drop))
    }

    /// Waits for the report of a start, counted from 1, and notes in `provenance` what it ran on.
    pub async fn report(
        &self,
        start: usize,
        step: &Step,
        provenance: &mut Provenance,
    ) -> anyhow::Result<Report> {
        let bytes = match self.until_written(&Answer::name(start)).await? {
            Ok(bytes) => bytes,
            Err(failure) => return Ok(Err(failure)),
        };
        let answer = match Answer::accept(&bytes, self.job, start, step) {
            Ok(answer) => answer,
            Err(why) => {
                let detail = format!("the worker's report of start {start} is refused: {why:#}");
                return Ok(Err(Failure::host(detail)));
            }
        };
        self.download_logs(start).await?;

        provenance.hardware = answer.provenance.hardware;
        for image in answer.provenance.images {
            provenance.note_image(image);
        }
        Ok(answer.report)
    }

    /// They go where the logs of a start on this host would be.
    async fn download_logs(&self, start: usize) -> anyhow::Result<()> {
        let settings = &self.fleet.settings;
        tokio::fs::create_dir_all(settings.data_dir.join("logs")).await?;

        for log in settings.start_files(&jobs::name(self.name, start)) {
            if let Some(bytes) = self.folder.read(&name_of(&log)).await? {
                tokio::fs::write(log, bytes).await?;
            }
        }
        Ok(())
    }

    async fn until_written(&self, file: &str) -> anyhow::Result<Result<Vec<u8>, Failure>> {
        let fleet = self.fleet;
        let name = fleet.name_in_nomad(self.job);
        let began_at = Instant::now();
        let mut nomad_answered_at = began_at;

        loop {
            // Asked first, so that a worker which writes the file and then ends is not taken for
            // lost.
            let state = fleet.nomad.state(&name).await;
            if let Ok(State::Ended(_)) = state {
                // Over NFS, a file that was missing stays so for a minute, unless its folder is
                // listed.
                self.folder.store.sizes(&self.folder.path).await?;
            }
            if let Some(bytes) = self.folder.read(file).await? {
                return Ok(Ok(bytes));
            }

            match state {
                Ok(state) => {
                    nomad_answered_at = Instant::now();
                    if let Some(why) = self.why_none_will_come(state, began_at.elapsed()).await? {
                        return Ok(Err(Failure::host(why)));
                    }
                }
                Err(error) if nomad_answered_at.elapsed() > fleet.patience => return Err(error),
                Err(_) => {}
            }
            tokio::time::sleep(fleet.poll_interval).await;
        }
    }

    /// `None` while the file is still worth waiting for.
    async fn why_none_will_come(
        &self,
        state: State,
        waited: Duration,
    ) -> anyhow::Result<Option<String>> {
        let why = match state {
            State::Ended(nomads_words) => match self.folder.read(ERROR).await? {
                Some(words) => format!("the worker gave up: {}", String::from_utf8_lossy(&words)),
                None => nomads_words,
            },
            State::Waiting(lack) if waited > self.fleet.patience => {
                format!("Nomad cannot place it: {lack}")
            }
            _ if waited > self.longest_silence => "its worker has hung".into(),
            _ => return Ok(None),
        };
        Ok(Some(why))
    }
}
