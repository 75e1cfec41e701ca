//! Blocks and the transaction pool.

use std::collections::HashMap;

use parity_scale_codec::{Compact, Encode};
use sp_core::{Blake2Hasher, Hasher};
use tokio::sync::{mpsc, watch};

use crate::codec::{Codec, event_record};
use crate::state::{AccountId, State};
use crate::storage::Storage;
use crate::transaction::{Invalid, Transaction};
use crate::{DevnetError, Options};

pub(crate) type Hash = [u8; 32];

/// Finality trails the best block, as on a real chain, so that a client which confuses the two shows it.
const FINALITY_LAG: u64 = 1;
const POOL_LIMIT: usize = 8192;

pub(crate) fn blake2_256(bytes: &[u8]) -> Hash {
    Blake2Hasher::hash(bytes).0
}

/// The two roots tell blocks apart, but are not tries: the dev chain serves no proofs.
pub(crate) struct Block {
    pub parent: Hash,
    pub state_root: Hash,
    pub extrinsics_root: Hash,
    pub extrinsics: Vec<Vec<u8>>,
    /// Of the accounts that signed in this block, afterwards.
    nonces: HashMap<AccountId, u32>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Progress {
    InBlock(Hash),
    Finalized(Hash),
    Invalid,
}

type Watcher = mpsc::UnboundedSender<Progress>;

pub(crate) struct Chain {
    codec: Codec,
    state: State,
    pub storage: Storage,
    pub blocks: Vec<Block>,
    pub hashes: Vec<Hash>,
    pub numbers: HashMap<Hash, u64>,
    pool: Vec<(Transaction, Watcher)>,
    awaiting_finality: Vec<(u64, Watcher)>,
    pub new_block: watch::Sender<()>,
}

impl Chain {
    pub fn new(options: &Options, unix_ms: u64) -> Result<Self, DevnetError> {
        let mut chain = Self {
            codec: Codec::new()?,
            state: State::genesis(options, unix_ms)?,
            storage: Storage::default(),
            blocks: Vec::new(),
            hashes: Vec::new(),
            numbers: HashMap::new(),
            pool: Vec::new(),
            awaiting_finality: Vec::new(),
            new_block: watch::Sender::new(()),
        };
        chain.storage.record(&chain.state, Vec::new(), &chain.codec)?;
        chain.seal(Vec::new(), HashMap::new());
        Ok(chain)
    }

    pub fn best(&self) -> u64 {
        self.state.block
    }

    pub fn finalized(&self) -> u64 {
        self.best().saturating_sub(FINALITY_LAG)
    }

    pub fn nonce_at(&self, account: &AccountId, block: u64) -> u32 {
        self.blocks[..=block as usize].iter().rev().find_map(|block| block.nonces.get(account).copied()).unwrap_or(0)
    }

    /// The nonce after those that wait in the pool.
    pub fn next_nonce(&self, account: &AccountId) -> u32 {
        (self.state.funds(account).nonce..).find(|nonce| !self.is_pooled(account, *nonce)).unwrap_or(u32::MAX)
    }

    fn is_pooled(&self, account: &AccountId, nonce: u32) -> bool {
        self.pool.iter().any(|(waiting, _)| (&waiting.signer, waiting.nonce) == (account, nonce))
    }

    pub fn submit(&mut self, bytes: Vec<u8>) -> Result<mpsc::UnboundedReceiver<Progress>, Invalid> {
        let transaction = Transaction::check(bytes, &self.codec.metadata, &self.hashes)?;
        self.check_against_state(&transaction)?;
        if self.is_pooled(&transaction.signer, transaction.nonce) {
            return Err(Invalid::NonceInPool);
        } else if self.pool.len() >= POOL_LIMIT {
            return Err(Invalid::PoolFull);
        }
        let (watcher, progress) = mpsc::unbounded_channel();
        self.pool.push((transaction, watcher));
        Ok(progress)
    }

    fn check_against_state(&self, transaction: &Transaction) -> Result<(), Invalid> {
        let funds = self.state.funds(&transaction.signer);
        if transaction.nonce < funds.nonce || self.state.block >= transaction.dies_at {
            Err(Invalid::Stale)
        } else if funds.free < transaction.call.fee() {
            Err(Invalid::Payment)
        } else {
            Ok(())
        }
    }

    pub fn author_block(&mut self, unix_ms: u64) -> Result<(), DevnetError> {
        let mut events: Vec<_> =
            self.state.begin_block(unix_ms).into_iter().map(|event| event_record(None, event)).collect();
        let mut extrinsics = vec![self.codec.timestamp_inherent(unix_ms)?];
        events.push(event_record(Some(0), self.codec.outcome_event(Ok(()))?));

        let mut nonces = HashMap::new();
        for (transaction, watcher) in std::mem::take(&mut self.pool) {
            if self.check_against_state(&transaction).is_err() {
                let _ = watcher.send(Progress::Invalid);
            } else if transaction.nonce > self.state.funds(&transaction.signer).nonce {
                self.pool.push((transaction, watcher));
            } else {
                let mut emitted = Vec::new();
                let outcome = self.state.apply(transaction.signer, &transaction.call).map(|events| emitted = events);
                emitted.push(self.codec.outcome_event(outcome)?);
                events.extend(emitted.into_iter().map(|event| event_record(Some(extrinsics.len()), event)));
                nonces.insert(transaction.signer, transaction.nonce + 1);
                extrinsics.push(transaction.bytes);
                self.awaiting_finality.push((self.state.block, watcher));
            }
        }
        self.storage.record(&self.state, events, &self.codec)?;
        self.seal(extrinsics, nonces);
        self.notify();
        Ok(())
    }

    fn seal(&mut self, extrinsics: Vec<Vec<u8>>, nonces: HashMap<AccountId, u32>) {
        let parent = self.hashes.last().copied().unwrap_or_default();
        let (state_root, extrinsics_root) =
            (blake2_256(&self.state.unix_ms.encode()), blake2_256(&extrinsics.concat()));
        let no_digest: &[()] = &[];
        let hash = blake2_256(&(parent, Compact(self.state.block), state_root, extrinsics_root, no_digest).encode());
        self.blocks.push(Block { parent, state_root, extrinsics_root, extrinsics, nonces });
        self.hashes.push(hash);
        self.numbers.insert(hash, self.state.block);
    }

    fn notify(&mut self) {
        let (best, finalized) = (self.best(), self.finalized());
        self.awaiting_finality.retain(|(block, watcher)| {
            let hash = self.hashes[*block as usize];
            if *block == best {
                let _ = watcher.send(Progress::InBlock(hash));
            }
            if *block <= finalized {
                let _ = watcher.send(Progress::Finalized(hash));
            }
            *block > finalized
        });
        self.new_block.send_replace(());
    }
}
