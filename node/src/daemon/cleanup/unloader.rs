//! Frees the pool and the tokenizer of a campaign that takes no more patches, once its last work is done.

use std::collections::BTreeSet;
use std::time::Duration;

use scrutineer_config::CampaignId;
use scrutineer_ledger::Ledger;

use crate::daemon::Daemon;
use crate::daemon::worker::{Activity, Worker};

pub(super) struct Unloader;

impl Worker for Unloader {
    const JOB: &str = "unload closed campaigns";

    async fn step(&mut self, daemon: &Daemon) -> anyhow::Result<Activity> {
        let head = daemon.head();
        let mut closed = daemon.evaluator.loaded_campaigns();
        closed.retain(|id| {
            daemon
                .campaign(*id)
                .is_none_or(|campaign| campaign.is_closed_at(head))
        });
        // Nearly always so, and then the ledger need not be read.
        if closed.is_empty() {
            return Ok(Activity::Idle);
        }

        for id in without_work(&daemon.ledger, closed)? {
            tracing::info!(campaign = %id, "a closed campaign is unloaded");
            daemon.evaluator.unload(id);
        }
        Ok(Activity::Idle)
    }

    fn rest(block_time: Duration) -> Duration {
        block_time * 5
    }
}

/// Those of `campaigns` that have no open submission, no running round and no audit due.
pub(super) fn without_work(
    ledger: &Ledger,
    mut campaigns: BTreeSet<CampaignId>,
) -> anyhow::Result<BTreeSet<CampaignId>> {
    for submission in ledger.open_submissions()? {
        campaigns.remove(&submission.campaign);
    }
    for claim in ledger.audits_due() {
        campaigns.remove(&claim?.campaign);
    }

    let mut idle = BTreeSet::new();
    for id in campaigns {
        if ledger.running_rounds(id)?.is_empty() {
            idle.insert(id);
        }
    }
    Ok(idle)
}
