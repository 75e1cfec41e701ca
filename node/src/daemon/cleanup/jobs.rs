//! Clears from Nomad and the store the jobs that no round waits for, such as one whose worker was
//! cut off.

use std::sync::Arc;

use scrutineer_ledger::Reader;

use crate::daemon::shared::Campaigns;
use crate::daemon::worker::{Activity, Wake, Worker};
use crate::runner::fleet::Fleet;

const BLOCKS_BETWEEN_SWEEPS: u32 = 25;

pub(in crate::daemon) struct JobCleanup {
    pub ledger: Reader,
    pub campaigns: Campaigns,
    pub fleet: Arc<Fleet>,
}

impl Worker for JobCleanup {
    const JOB: &str = "clear old jobs";

    async fn step(&mut self) -> anyhow::Result<Activity> {
        // A job is in the ledger before it is anywhere else, so the ledger is read last.
        let mut leftovers = self.fleet.jobs().await?;
        let campaigns = self.campaigns.all();
        for campaign in &campaigns {
            for round in self.ledger.running_rounds(campaign.id)? {
                if let Some(job) = round.phase.job() {
                    leftovers.remove(&job);
                }
            }
        }

        for job in leftovers {
            self.fleet.remove(job).await?;
        }
        self.fleet.keep_only_the_files_of(&campaigns).await?;
        Ok(Activity::Idle)
    }

    fn wake(&self) -> Wake {
        Wake::AfterBlocks(BLOCKS_BETWEEN_SWEEPS)
    }
}
