//! How a log is kept between runs, so that it need not hold all of its past in memory.

use std::collections::BTreeMap;
use std::error::Error;

use scrutineer_chain_types::{HotkeySwap, Transfer};
use scrutineer_config::{BlockNumber, Digest, SubmissionId};

use super::Vector;
use crate::submission::{Binding, Submission};

/// The reader's own store has failed, which says nothing of the evidence.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Unreadable(pub Box<dyn Error + Send + Sync>);

/// What has been saved of one signer's log.
pub trait SavedLog: Send + Sync {
    fn submission(&self, id: SubmissionId) -> Result<Option<Submission>, Unreadable>;

    fn binding(&self, payment: (BlockNumber, u32)) -> Result<Option<Binding>, Unreadable>;

    fn vector(&self, number: u64) -> Result<Option<Vector>, Unreadable>;

    fn digest(&self, bundle: u64) -> Result<Option<Digest>, Unreadable>;

    /// The transfers that the reader's own node has kept from a block, which spares it an archive.
    fn transfers(&self, block: BlockNumber) -> Result<Vec<Transfer>, Unreadable>;
}

/// What a log has learnt since it was last saved.
#[derive(Default)]
pub struct Unsaved {
    pub swaps: Vec<HotkeySwap>,
    pub submissions: BTreeMap<SubmissionId, Submission>,
    /// By the transfer's block and event index.
    pub bindings: BTreeMap<(BlockNumber, u32), Binding>,
    pub vectors: BTreeMap<u64, Vector>,
    /// By the bundle's number.
    pub digests: BTreeMap<u64, Digest>,
}
