//! The weight journal, and what the chain has shown of this validator's weights and the others'.

use scrutineer_config::{BlockNumber, Hotkey};
use scrutineer_protocol::consensus::ConsensusReading;
use scrutineer_protocol::weight_journal::{LastSent, WeightReasons, WeightRecord};

use crate::error::Result;
use crate::reader::Reader;
use crate::tables::{
    CONSENSUS, LAST_REVEAL, LAST_SENT, REGISTERED, REVEALS, WEIGHT_REASONS, WEIGHTS,
};
use crate::update::Update;

impl Reader {
    /// Newest first.
    pub fn newest_weights(&self, limit: usize) -> Result<Vec<WeightRecord>> {
        self.store.scan_back(&WEIGHTS).take(limit).collect()
    }

    pub fn weight_reasons(&self, record: &WeightRecord) -> Result<Option<WeightReasons>> {
        self.store.get(&WEIGHT_REASONS.row(record.number))
    }

    /// The last block in which the chain revealed this validator's weights.
    pub fn last_reveal(&self) -> Result<Option<BlockNumber>> {
        self.store.get(&LAST_REVEAL)
    }

    /// The blocks after `block` in which the chain revealed this validator's weights, oldest first.
    pub fn reveals_after(&self, mechanism: u8, block: BlockNumber) -> Result<Vec<BlockNumber>> {
        let mut reveals = Vec::new();
        for reveal in self.store.scan_back(&REVEALS.of(mechanism)) {
            let reveal = reveal?;
            if reveal <= block {
                break;
            }
            reveals.push(reveal);
        }
        reveals.reverse();
        Ok(reveals)
    }

    pub fn last_sent(&self, mechanism: u8) -> Result<Option<LastSent>> {
        self.store.get(&LAST_SENT.row(mechanism))
    }

    pub fn consensus_reading(&self, mechanism: u8) -> Result<Option<ConsensusReading>> {
        self.store.get(&CONSENSUS.row(mechanism))
    }

    /// By uid. It may be an epoch old, so no pay may rest on it.
    pub fn registered_hotkeys(&self) -> Result<Vec<Hotkey>> {
        self.store.get_or_default(&REGISTERED)
    }
}

impl Update<'_> {
    pub fn weights(&mut self, record: &WeightRecord) {
        self.batch.put(&WEIGHTS.row(record.number), record);
        self.weights.push(record.clone());
    }

    pub fn weight_reasons(&mut self, number: u64, reasons: &WeightReasons) {
        self.batch.put(&WEIGHT_REASONS.row(number), reasons);
    }

    pub fn reveal(&mut self, mechanism: u8, block: BlockNumber) {
        self.batch.put(&LAST_REVEAL, &block);
        self.batch.put(&REVEALS.of(mechanism).row(block), &block);
    }

    pub fn last_sent(&mut self, mechanism: u8, seen: LastSent) {
        self.batch.put(&LAST_SENT.row(mechanism), &seen);
    }

    pub fn consensus_reading(&mut self, mechanism: u8, reading: &ConsensusReading) {
        self.batch.put(&CONSENSUS.row(mechanism), reading);
    }

    pub fn registered_hotkeys(&mut self, by_uid: Vec<Hotkey>) {
        self.batch.put(&REGISTERED, &by_uid);
    }

    /// A backup lacks the vectors that the node sent after it. As in a new ledger, only a use of
    /// the hotkey after the next look at the chain can then be called foreign.
    pub fn forget_last_sent(&mut self) {
        self.batch.clear(&LAST_SENT);
    }
}
