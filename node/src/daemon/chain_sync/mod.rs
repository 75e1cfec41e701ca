//! Walks every finalized block from the stored cursor, and hands each to intake.

use std::time::Duration;

use anyhow::Context;
use futures::TryStreamExt;
use scrutineer_chain::ChainError;
use scrutineer_config::BlockNumber;
use scrutineer_protocol::alarm::AlarmKind;
use tokio::time::Instant;

use super::worker::{Activity, Worker};
use super::Daemon;

const REPORTED_GAP_BLOCKS: u64 = 100;
const REPORT_EVERY: Duration = Duration::from_secs(60);

pub(super) struct ChainSync {
    moved_at: Instant,
}

impl Default for ChainSync {
    fn default() -> Self {
        Self {
            moved_at: Instant::now(),
        }
    }
}

impl Worker for ChainSync {
    const JOB: &str = "follow the chain";

    async fn step(&mut self, daemon: &Daemon) -> anyhow::Result<Activity> {
        let outcome = self.catch_up(daemon).await;
        if let Err(error) = &outcome {
            use ChainError::{Incompatible, Missing, NoArchive, Pruned, Stalled};
            let is_plain = matches!(
                error.downcast_ref(),
                Some(Stalled(_) | Pruned(_) | NoArchive(_) | Missing { .. } | Incompatible(..))
            );
            if is_plain || self.moved_at.elapsed() > daemon.stall_after {
                daemon.alarm(AlarmKind::ChainUnreadable, Some(format!("{error:#}")))?;
            }
        }
        outcome
    }

    /// A step that finds nothing has waited for a block already.
    fn rest(_: Duration) -> Duration {
        Duration::ZERO
    }
}

impl ChainSync {
    async fn catch_up(&mut self, daemon: &Daemon) -> anyhow::Result<Activity> {
        let held_from = lists::settle(daemon).await?;
        let mut next = daemon.ledger.cursor()?.unwrap_or_default();
        let mut head = see_head(daemon, next).await?;
        if let Some(held_from) = held_from {
            if next >= held_from {
                tokio::time::sleep(daemon.block_time).await;
                return Ok(Activity::Idle);
            }
            head = head.min(BlockNumber(held_from.0 - 1));
        }
        let (is_far_behind, mut reported_at) =
            (head.since(next) > REPORTED_GAP_BLOCKS, None::<Instant>);
        let (mut blocks, mut activity) =
            (daemon.chain.reader().blocks(next..=head), Activity::Idle);
        while let Some(block) = blocks
            .try_next()
            .await
            .with_context(|| format!("blocks {next} to {head} are unread"))?
        {
            if is_far_behind && reported_at.is_none_or(|time| time.elapsed() > REPORT_EVERY) {
                tracing::info!("catching up: block {next} of {head}");
                reported_at = Some(Instant::now());
            }
            super::subnet_watch::check_before_intake(daemon, &block).await?;
            let has_a_list = intake::take_in(daemon, &block)?;
            daemon
                .tip
                .send_modify(|tip| tip.taken = Some((block.number, block.hash)));
            daemon.alarm(AlarmKind::ChainUnreadable, None)?;
            (next, activity, self.moved_at) = (block.number.next(), Activity::Busy, Instant::now());
            if has_a_list {
                return Ok(activity);
            }
            // The other workers must see the head move during a long catch-up.
            see_head(daemon, block.number).await?;
        }
        if is_far_behind {
            tracing::info!("caught up to block {head}");
        }
        Ok(activity)
    }
}

async fn see_head(daemon: &Daemon, awaited: BlockNumber) -> anyhow::Result<BlockNumber> {
    let head = daemon.chain.reader().next_head(awaited).await?;
    if head > daemon.head() {
        let mut update = daemon.update();
        update.head(head);
        update.commit_without_waiting()?;
    }
    // An endpoint that lags must not turn back the clock by which deadlines run.
    daemon
        .tip
        .send_modify(|tip| tip.head = head.max(BlockNumber(awaited.0.saturating_sub(1))));
    Ok(head)
}
