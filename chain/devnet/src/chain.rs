//! Blocks, runtime upgrades and the transaction pool.

use std::collections::HashMap;
use std::sync::Arc;

use parity_scale_codec::{Compact, Encode};
use sp_core::{Blake2Hasher, Hasher};
use tokio::sync::{mpsc, watch};

use crate::codec::{Codec, Emitted, Fault, SUBTENSOR, event};
use crate::state::{AccountId, Place, SUBTENSORS_ACCOUNT, State, transfer_event};
use crate::storage::Storage;
use crate::switch::{ChainFault, Change};
use crate::transaction::{Invalid, Transaction};
use crate::{DevnetError, Options, metadata};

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
    /// Each with the first block whose state holds its code. It runs the blocks after that one.
    runtimes: Vec<(u64, Arc<Codec>)>,
    upgrade: Option<Codec>,
    changes: Vec<Change>,
    holds_pool: bool,
    bookkeeping: u16,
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
        let metadata =
            metadata::of_runtime(options.spec_version, options.metadata.as_deref(), &[])?;
        let codec = Arc::new(Codec::new(options.spec_version, 1, metadata)?);
        let mut chain = Self {
            runtimes: vec![(0, codec.clone())],
            upgrade: None,
            changes: Vec::new(),
            holds_pool: false,
            bookkeeping: 0,
            state: State::genesis(options, unix_ms)?,
            storage: Storage::default(),
            blocks: Vec::new(),
            hashes: Vec::new(),
            numbers: HashMap::new(),
            pool: Vec::new(),
            awaiting_finality: Vec::new(),
            new_block: watch::Sender::new(()),
        };
        chain
            .storage
            .record(&chain.state, codec.events([])?, &codec)?;
        chain.seal(Vec::new(), HashMap::new());
        Ok(chain)
    }

    pub fn best(&self) -> u64 {
        self.state.block
    }

    pub fn finalized(&self) -> u64 {
        self.best().saturating_sub(FINALITY_LAG)
    }

    pub fn code_at(&self, block: u64) -> Arc<Codec> {
        self.runtimes[self.runtimes.partition_point(|(since, _)| *since <= block) - 1]
            .1
            .clone()
    }

    /// Returns how many blocks it takes to show in the state.
    pub fn throw(&mut self, fault: ChainFault) -> Result<u64, DevnetError> {
        match fault {
            ChainFault::HoldPool => self.holds_pool = true,
            ChainFault::LoseReveals => self.state.rules.loses_reveals = true,
            ChainFault::Bookkeeping { transfers } => self.bookkeeping = transfers,
            ChainFault::FailWeights { error } => {
                let fault = Fault::of(SUBTENSOR, &error);
                let unknown = DevnetError::Switch(format!("{SUBTENSOR} has no error {error}"));
                self.code_at(self.best()).error(&fault).ok_or(unknown)?;
                self.state.rules.fails_with = Some(fault);
            }
            ChainFault::Upgrade {
                spec,
                transaction_version,
                metadata,
                without,
            } => {
                let newest = self.code_at(self.best()).spec_version;
                if spec <= newest {
                    return Err(DevnetError::Switch(format!(
                        "an upgrade must raise the version from {newest}"
                    )));
                }
                let metadata = metadata::of_runtime(spec, metadata.as_deref(), &without)?;
                self.upgrade = Some(Codec::new(spec, transaction_version, metadata)?);
                return Ok(2);
            }
        }
        Ok(0)
    }

    pub fn mend(&mut self) {
        (self.holds_pool, self.bookkeeping) = (false, 0);
        (self.state.rules.loses_reveals, self.state.rules.fails_with) = (false, None);
    }

    /// It is made at the start of the next block.
    pub fn change(&mut self, change: Change) -> Result<(), DevnetError> {
        self.state.clone().change(&change)?;
        self.changes.push(change);
        Ok(())
    }

    pub fn nonce_at(&self, account: &AccountId, block: u64) -> u32 {
        self.blocks[..=block as usize]
            .iter()
            .rev()
            .find_map(|block| block.nonces.get(account).copied())
            .unwrap_or(0)
    }

    /// The nonce after those that wait in the pool.
    pub fn next_nonce(&self, account: &AccountId) -> u32 {
        (self.state.funds(account).nonce..)
            .find(|nonce| !self.is_pooled(account, *nonce))
            .unwrap_or(u32::MAX)
    }

    fn is_pooled(&self, account: &AccountId, nonce: u32) -> bool {
        self.pool
            .iter()
            .any(|(waiting, _)| (&waiting.signer, waiting.nonce) == (account, nonce))
    }

    pub fn submit(&mut self, bytes: Vec<u8>) -> Result<mpsc::UnboundedReceiver<Progress>, Invalid> {
        let transaction = Transaction::check(bytes, &self.code_at(self.best()), &self.hashes)?;
        self.check_against_state(&transaction)?;
        if self
            .pool
            .iter()
            .any(|(waiting, _)| waiting.bytes == transaction.bytes)
        {
            return Err(Invalid::AlreadyImported);
        } else if self.is_pooled(&transaction.signer, transaction.nonce) {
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
        let codec = self.code_at(self.best());
        let mut opening = self.state.begin_block(unix_ms, &codec);
        for change in std::mem::take(&mut self.changes) {
            opening.extend(self.state.change(&change).unwrap_or_default());
        }
        let mut events: Vec<Emitted> = opening.into_iter().map(|event| (None, event)).collect();
        let mut extrinsics = vec![codec.timestamp_inherent(unix_ms)?];
        events.push((Some(0), codec.outcome_event(None)));

        let mut nonces = HashMap::new();
        for (transaction, watcher) in std::mem::take(&mut self.pool) {
            if self.check_against_state(&transaction).is_err() {
                let _ = watcher.send(Progress::Invalid);
            } else if self.holds_pool
                || transaction.nonce > self.state.funds(&transaction.signer).nonce
            {
                self.pool.push((transaction, watcher));
            } else {
                let place = Place {
                    codec: &codec,
                    extrinsic: extrinsics.len() as u32,
                };
                let outcome = self
                    .state
                    .apply(transaction.signer, &transaction.call, &place);
                let closing = codec.outcome_event(outcome.as_ref().err());
                let emitted = outcome.unwrap_or_default().into_iter().chain([closing]);
                events.extend(emitted.map(|event| (Some(extrinsics.len()), event)));
                nonces.insert(transaction.signer, transaction.nonce + 1);
                extrinsics.push(transaction.bytes);
                self.awaiting_finality.push((self.state.block, watcher));
            }
        }
        events.extend(
            self.state
                .open_channels(&codec)
                .into_iter()
                .map(|event| (None, event)),
        );
        if let Some(upgrade) = self.upgrade.take() {
            events.push((Some(0), event("System", "CodeUpdated", [])));
            self.runtimes.push((self.state.block, upgrade.into()));
            // What waits was signed for the old version.
            self.pool
                .drain(..)
                .for_each(|(_, watcher)| _ = watcher.send(Progress::Invalid));
        }
        let bookkeeping = (
            (
                None,
                transfer_event(SUBTENSORS_ACCOUNT, self.state.coldkey_of(0), 1),
            ),
            self.bookkeeping,
        );
        let events = codec.events(
            [bookkeeping]
                .into_iter()
                .chain(events.into_iter().map(|event| (event, 1))),
        )?;
        self.storage.record(&self.state, events, &codec)?;
        self.seal(extrinsics, nonces);
        self.notify();
        Ok(())
    }

    fn seal(&mut self, extrinsics: Vec<Vec<u8>>, nonces: HashMap<AccountId, u32>) {
        let parent = self.hashes.last().copied().unwrap_or_default();
        let (state_root, extrinsics_root) = (
            blake2_256(&self.state.unix_ms.encode()),
            blake2_256(&extrinsics.concat()),
        );
        let no_digest: &[()] = &[];
        let hash = blake2_256(
            &(
                parent,
                Compact(self.state.block),
                state_root,
                extrinsics_root,
                no_digest,
            )
                .encode(),
        );
        self.blocks.push(Block {
            parent,
            state_root,
            extrinsics_root,
            extrinsics,
            nonces,
        });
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
