//! Clears from Nomad and the store the jobs that no round waits for, such as one whose worker was cut off.

use std::sync::Arc;
use std::time::Duration;

use crate::daemon::Daemon;
use crate::daemon::worker::{Activity, Worker};
use crate::runner::fleet::Fleet;

pub(super) struct JobCleanup(pub Arc<Fleet>);

impl Worker for JobCleanup {
    const JOB: &str = "clear old jobs";

    async fn step(&mut self, daemon: &Daemon) -> anyhow::Result<Activity> {
        // A job is in the ledger before it is anywhere else, so the ledger is read last.
        let (mut jobs, campaigns) = (self.0.jobs().await?, daemon.campaigns());
        for campaign in &campaigns {
            for job in daemon
                .ledger
                .running_rounds(campaign.id)?
                .iter()
                .filter_map(|round| round.job)
            {
                jobs.remove(&job);
            }
        }
        for job in jobs {
            self.0.remove(job).await?;
        }
        self.0
            .keep_only_the_files_of(&campaigns)
            .await
            .map(|()| Activity::Idle)
    }

    fn rest(block_time: Duration) -> Duration {
        block_time * 25
    }
}
