//! Walks every finalized block from the stored cursor, and hands each to intake.

pub(super) mod intake;
pub(super) mod joining;
pub(super) mod lists;
mod reports;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::TryStreamExt;
use scrutineer_chain::{Block, ChainError};
use scrutineer_config::BlockNumber;
use scrutineer_protocol::alarm::AlarmKind;
use tokio::time::Instant;
use tracing::Instrument;

use self::intake::{Intake, Taken};
use self::joining::Joining;
use self::lists::ListSync;
use super::alarms::Alarms;
use super::ports::Chain;
use super::shared::{ChainTip, Records};
use super::subnet_watch::SubnetWatch;
use super::worker::{Activity, Wake, Worker};

/// A catch-up that is longer than this logs its progress.
const REPORTED_GAP_BLOCKS: u64 = 100;
const REPORT_EVERY: Duration = Duration::from_secs(60);

pub(super) struct ChainSync {
    pub records: Records,
    pub tip: ChainTip,
    pub alarms: Alarms,
    pub chain: Arc<dyn Chain>,
    pub intake: Intake,
    /// `None` unless the node file has `campaigns_from`.
    pub lists: Option<ListSync>,
    pub joining: Joining,
    pub subnet_watch: SubnetWatch,
    pub block_time: Duration,
    /// For this long after the last block, an error that may pass raises no `chain_unreadable`.
    pub stall_after: Duration,
    /// When it last took in a block, or else when it began.
    pub moved_at: Instant,
}

impl Worker for ChainSync {
    const JOB: &str = "follow the chain";
    const HAS_ITS_OWN_ALARM: bool = true;

    async fn step(&mut self) -> anyhow::Result<Activity> {
        let outcome = self.catch_up().await;
        if let Err(error) = &outcome {
            let has_stalled = self.moved_at.elapsed() > self.stall_after;
            if has_stalled || is_conclusive(error) {
                self.alarms
                    .set(AlarmKind::ChainUnreadable, Some(format!("{error:#}")))?;
            }
        }
        outcome
    }

    /// A step that finds nothing has waited for a block already.
    fn wake(&self) -> Wake {
        Wake::After(Duration::ZERO)
    }
}

impl ChainSync {
    async fn catch_up(&mut self) -> anyhow::Result<Activity> {
        let held_from = match &self.lists {
            Some(lists) => lists.settle().await?,
            None => None,
        };
        self.joining.join_every_panel().await?;
        let next = self.records.ledger.cursor()?.unwrap_or_default();
        let head = self.see_head(next).await?;

        match held_from {
            None => self.read_blocks(next, head).await,
            Some(held_from) if next < held_from => {
                let last_free = BlockNumber(held_from.0 - 1);
                self.read_blocks(next, head.min(last_free)).await
            }
            // The blocks are there, so nothing else paces the tries at the missing list.
            Some(_) => {
                tokio::time::sleep(self.block_time).await;
                Ok(Activity::Idle)
            }
        }
    }

    /// It stops early at a new list of campaigns, or at a panel that must be joined anew. The next
    /// step settles those first.
    async fn read_blocks(
        &mut self,
        mut next: BlockNumber,
        last: BlockNumber,
    ) -> anyhow::Result<Activity> {
        let chain = self.chain.clone();
        let mut blocks = chain.reader().blocks(next..=last);
        let mut progress = Progress::new(next, last);
        let mut activity = Activity::Idle;

        loop {
            let read = blocks.try_next().await;
            let read = read.with_context(|| format!("blocks {next} to {last} are unread"))?;
            let Some(block) = read else { break };
            progress.report(next);

            let span = tracing::debug_span!("block", block = %block.number);
            let taken = self.take_in(&block).instrument(span).await?;
            self.moved_at = Instant::now();
            next = block.number.next();
            activity = Activity::Busy;
            if taken.has_left_a_panel {
                self.joining.look_again();
            }
            if taken.has_a_new_list || taken.has_left_a_panel {
                return Ok(activity);
            }

            // The other workers must see the head move during a long catch-up.
            self.see_head(block.number).await?;
        }

        progress.finish();
        Ok(activity)
    }

    async fn take_in(&self, block: &Block) -> anyhow::Result<Taken> {
        self.subnet_watch.check_before_intake(block).await?;
        let taken = self.intake.take_in(block, self.tip.head())?;
        self.tip.set_taken(block.number, block.hash);
        self.alarms.set(AlarmKind::ChainUnreadable, None)?;
        Ok(taken)
    }

    /// Waits up to a block's time for the head to reach `awaited`, and passes on where it is.
    async fn see_head(&self, awaited: BlockNumber) -> anyhow::Result<BlockNumber> {
        let head = self.chain.reader().next_head(awaited).await?;
        if head > self.tip.head() {
            let mut update = self.records.update();
            update.head(head);
            update.commit_without_waiting()?;
        }

        // An endpoint that lags must not turn back the clock by which deadlines run.
        let already_read = BlockNumber(awaited.0.saturating_sub(1));
        self.tip.set_head(head.max(already_read));
        Ok(head)
    }
}

/// Whether the error shows by itself that blocks cannot be read. A time-out, say, may pass.
fn is_conclusive(error: &anyhow::Error) -> bool {
    use ChainError::{Incompatible, Missing, NoArchive, Pruned, Stalled};
    matches!(
        error.downcast_ref(),
        Some(Stalled(_) | Pruned(_) | NoArchive(_) | Missing { .. } | Incompatible(..))
    )
}

/// Logs how far a long catch-up has got.
struct Progress {
    last: BlockNumber,
    is_long: bool,
    reported_at: Option<Instant>,
}

impl Progress {
    fn new(first: BlockNumber, last: BlockNumber) -> Self {
        let is_long = last.since(first) > REPORTED_GAP_BLOCKS;
        Self {
            last,
            is_long,
            reported_at: None,
        }
    }

    fn report(&mut self, block: BlockNumber) {
        if self.is_long
            && self
                .reported_at
                .is_none_or(|time| time.elapsed() > REPORT_EVERY)
        {
            let head = self.last;
            tracing::info!(%block, %head, "catching up: block {block} of {head}");
            self.reported_at = Some(Instant::now());
        }
    }

    fn finish(self) {
        if self.is_long {
            let block = self.last;
            tracing::info!(%block, "caught up to block {block}");
        }
    }
}
