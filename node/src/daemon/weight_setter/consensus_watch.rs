//! Reads the other validators' weights and the chain's consensus once in each epoch, for the pages
//! and for `weights_diverge`. Nothing that it reads changes a weight.

use std::collections::BTreeSet;
use std::sync::Arc;

use scrutineer_chain::Metagraph;
use scrutineer_config::BlockNumber;
use scrutineer_ledger::LedgerError;
use scrutineer_protocol::alarm::AlarmKind;
use scrutineer_protocol::consensus::ConsensusReading;

use crate::daemon::alarms::Alarms;
use crate::daemon::ports::Chain;
use crate::daemon::shared::Records;

const RETRY_BLOCKS: u64 = 60;
/// One usual epoch. An owner can cut a longer one short.
const LONGEST_WAIT_BLOCKS: u64 = 360;
/// For each mechanism. A day has 20 usual epochs.
const VECTORS_COMPARED: usize = 24;

pub(super) struct ConsensusWatch {
    pub records: Records,
    pub alarms: Alarms,
    pub chain: Arc<dyn Chain>,
    pub next_read: BlockNumber,
}

impl ConsensusWatch {
    /// A failure is only logged, since it must not hold up the next vector.
    pub async fn read_if_due(&mut self, head: BlockNumber, mechanisms: &BTreeSet<u8>) {
        if head < self.next_read {
            return;
        }
        self.next_read = BlockNumber(head.0 + RETRY_BLOCKS);
        match self.read(mechanisms).await {
            Ok(Some(next_read)) => {
                // An endpoint that lags can name a block that has passed.
                let latest = BlockNumber(head.0 + LONGEST_WAIT_BLOCKS);
                self.next_read = next_read.clamp(head.next(), latest);
            }
            Ok(None) => {}
            Err(error) => tracing::warn!("cannot read the other validators' weights: {error:#}"),
        }
    }

    /// Returns the block at which to read again, if there was a mechanism to read.
    async fn read(&self, mechanisms: &BTreeSet<u8>) -> anyhow::Result<Option<BlockNumber>> {
        let mut divergence = None;
        let mut next_read = None;
        for &mechanism in mechanisms {
            let metagraph = self.chain.metagraph(mechanism).await?;
            let reading = self.record(mechanism, mechanisms.len(), &metagraph)?;
            divergence = divergence.or(reading.divergence());
            next_read = Some(next_middle_of_an_epoch(&metagraph));
        }
        self.alarms.set(AlarmKind::WeightsDiverge, divergence)?;
        Ok(next_read)
    }

    fn record(
        &self,
        mechanism: u8,
        mechanism_count: usize,
        metagraph: &Metagraph,
    ) -> Result<ConsensusReading, LedgerError> {
        let ledger = &self.records.ledger;
        let mut journal = ledger.newest_weights(VECTORS_COMPARED * mechanism_count)?;
        journal.retain(|record| record.mechanism == mechanism);
        let last = ledger.consensus_reading(mechanism)?;
        let validator = self.chain.validator();
        let reading = ConsensusReading::of(metagraph, validator, &journal, last.as_ref());

        let mut update = self.records.update();
        update.consensus_reading(mechanism, &reading);
        update.registered_hotkeys(metagraph.hotkeys.clone());
        update.commit_without_waiting()?;
        Ok(reading)
    }
}

/// By then the epoch's vectors have been sent, and the last one's revealed.
fn next_middle_of_an_epoch(metagraph: &Metagraph) -> BlockNumber {
    let epoch = metagraph.epoch;
    let middle = epoch.started_at.0.saturating_add(epoch.tempo / 2);
    if metagraph.block.0 < middle {
        BlockNumber(middle)
    } else {
        BlockNumber(middle.saturating_add(epoch.tempo))
    }
}
