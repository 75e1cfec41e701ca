//! Walks every finalized block from the stored cursor, and hands each to intake.

use std::time::Duration;

use super::worker::{Activity, Worker};
use super::{Daemon, intake};

/// The head is read again after this many blocks, so that the others see it move during a long catch-up.
const BLOCKS_PER_STEP: usize = 50;

pub(super) struct Follower;

impl Worker for Follower {
    const JOB: &str = "follow the chain";

    async fn step(&mut self, daemon: &Daemon) -> anyhow::Result<Activity> {
        let head = daemon.chain.finalized_head().await?;
        daemon.tip.send_modify(|tip| tip.head = tip.head.max(head));
        let mut next = daemon.ledger.cursor()?.unwrap_or(head);
        for _ in 0..BLOCKS_PER_STEP {
            if next > head {
                return Ok(Activity::Idle);
            }
            let block = daemon.chain.block(next).await?;
            intake::take_in(daemon, &block)?;
            daemon.tip.send_modify(|tip| tip.taken = Some((block.number, block.hash)));
            next = next.next();
        }
        Ok(Activity::Busy)
    }

    fn rest(block_time: Duration) -> Duration {
        block_time / 2
    }
}
