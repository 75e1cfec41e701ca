//! Blocks, runtime upgrades and the transaction pool.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use parity_scale_codec::{Compact, Encode};
use tokio::sync::{mpsc, watch};

use crate::codec::{CallError, Codec, Emitted, SUBTENSOR, event};
use crate::primitives::{AccountId, Hash, blake2_256};
use crate::state::{CallContext, SUBTENSORS_ACCOUNT, State, transfer_event};
use crate::storage::Storage;
use crate::switch::{ChainFault, Change, LastingFault};
use crate::transaction::{Invalid, Transaction};
use crate::{DevnetError, Options, metadata};

/// Finality trails the best block, as on a real chain, so that a client which confuses the two
/// shows it.
const FINALITY_LAG: u64 = 1;
const POOL_LIMIT: usize = 8192;
const FIRST_TRANSACTION_VERSION: u32 = 1;
/// One block stores the new code, and the next is the first that it runs.
const BLOCKS_TO_UPGRADE: u64 = 2;

/// The two roots tell blocks apart, but are not tries: the dev chain serves no proofs.
pub(crate) struct Block {
    pub parent: Hash,
    pub state_root: Hash,
    pub extrinsics_root: Hash,
    pub extrinsics: Vec<Vec<u8>>,
    /// The next nonce of each account that signed in this block.
    nonces: HashMap<AccountId, u32>,
}

/// What the block that is being authored holds so far.
#[derive(Default)]
struct Body {
    extrinsics: Vec<Vec<u8>>,
    nonces: HashMap<AccountId, u32>,
}

/// What has become of a submitted transaction.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Progress {
    InBlock(Hash),
    Finalized(Hash),
    Invalid,
}

/// Tells the submitter of a transaction. A send may fail, since nobody has to listen.
type Watcher = mpsc::UnboundedSender<Progress>;

struct Pooled {
    transaction: Transaction,
    watcher: Watcher,
}

struct Included {
    block: u64,
    watcher: Watcher,
}

struct Runtime {
    /// The first block whose state holds this code. It runs the blocks after that one.
    since: u64,
    codec: Arc<Codec>,
}

pub(crate) struct Chain {
    /// Oldest first.
    runtimes: Vec<Runtime>,
    pending_upgrade: Option<Codec>,
    block_ms: u64,
    pending_changes: Vec<Change>,
    holds_pool: bool,
    /// How many transfers of the runtime's own begin every block.
    bookkeeping_transfers: u16,
    state: State,
    pub storage: Storage,
    pub blocks: Vec<Block>,
    pub hashes: Vec<Hash>,
    pub numbers: HashMap<Hash, u64>,
    pool: Vec<Pooled>,
    awaiting_finality: Vec<Included>,
    pub new_block: watch::Sender<()>,
}

impl Chain {
    pub fn new(options: &Options, unix_ms: u64) -> Result<Self, DevnetError> {
        let spec = options.spec_version;
        let metadata =
            metadata::of_runtime(spec, options.metadata.as_deref(), &[], options.block_ms)?;
        let codec = Arc::new(Codec::new(spec, FIRST_TRANSACTION_VERSION, metadata)?);
        let mut chain = Self {
            runtimes: vec![Runtime {
                since: 0,
                codec: codec.clone(),
            }],
            pending_upgrade: None,
            block_ms: options.block_ms,
            pending_changes: Vec::new(),
            holds_pool: false,
            bookkeeping_transfers: 0,
            state: State::genesis(options, unix_ms)?,
            storage: Storage::default(),
            blocks: Vec::new(),
            hashes: Vec::new(),
            numbers: HashMap::new(),
            pool: Vec::new(),
            awaiting_finality: Vec::new(),
            new_block: watch::Sender::new(()),
        };

        let no_events = codec.events(Vec::new())?;
        chain.storage.record(&chain.state, no_events, &codec)?;
        chain.seal(Body::default());
        Ok(chain)
    }

    pub fn best(&self) -> u64 {
        self.state.block
    }

    pub fn finalized(&self) -> u64 {
        self.best().saturating_sub(FINALITY_LAG)
    }

    /// Whether no transaction waits for a block, or to be final.
    pub fn is_idle(&self) -> bool {
        self.pool.is_empty() && self.awaiting_finality.is_empty()
    }

    /// The runtime whose code is in the state of `block`.
    pub fn codec_at(&self, block: u64) -> Arc<Codec> {
        let arrived = self
            .runtimes
            .partition_point(|runtime| runtime.since <= block);
        self.runtimes[arrived - 1].codec.clone()
    }

    /// Switches a fault on, and returns how many blocks it takes to show in the state.
    pub fn inject(&mut self, fault: ChainFault) -> Result<u64, DevnetError> {
        match fault {
            ChainFault::HoldPool => self.holds_pool = true,
            ChainFault::LoseReveals => self.state.rules.loses_reveals = true,
            ChainFault::Bookkeeping { transfers } => self.bookkeeping_transfers = transfers,
            ChainFault::FailWeights { error } => self.fail_weights_with(&error)?,
            ChainFault::Upgrade {
                spec,
                transaction_version,
                metadata,
                without,
            } => {
                self.queue_upgrade(spec, transaction_version, metadata.as_deref(), &without)?;
                return Ok(BLOCKS_TO_UPGRADE);
            }
        }
        Ok(0)
    }

    fn fail_weights_with(&mut self, name: &str) -> Result<(), DevnetError> {
        let error = CallError::module(SUBTENSOR, name);
        if self.codec_at(self.best()).error(&error).is_none() {
            let problem = format!("{SUBTENSOR} has no error {name}");
            return Err(DevnetError::Switch(problem));
        }
        self.state.rules.fails_with = Some(error);
        Ok(())
    }

    fn queue_upgrade(
        &mut self,
        spec: u32,
        transaction_version: u32,
        metadata_file: Option<&Path>,
        without: &[String],
    ) -> Result<(), DevnetError> {
        let newest = self.codec_at(self.best()).spec_version;
        if spec <= newest {
            let problem = format!("an upgrade must raise the version from {newest}");
            return Err(DevnetError::Switch(problem));
        }

        let metadata = metadata::of_runtime(spec, metadata_file, without, self.block_ms)?;
        self.pending_upgrade = Some(Codec::new(spec, transaction_version, metadata)?);
        Ok(())
    }

    /// Switches a fault off, if it is one of the chain's.
    pub fn mend(&mut self, fault: LastingFault) {
        match fault {
            LastingFault::HoldPool => self.holds_pool = false,
            LastingFault::LoseReveals => self.state.rules.loses_reveals = false,
            LastingFault::FailWeights => self.state.rules.fails_with = None,
            LastingFault::Bookkeeping => self.bookkeeping_transfers = 0,
            _ => {}
        }
    }

    /// The change is made at the start of the next block.
    pub fn queue_change(&mut self, change: Change) -> Result<(), DevnetError> {
        // A trial on a copy, so that the caller hears of a change that cannot be made.
        self.state.clone().change(&change)?;
        self.pending_changes.push(change);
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
            .find(|nonce| !self.is_nonce_pooled(account, *nonce))
            .unwrap_or(u32::MAX)
    }

    fn pooled_transactions(&self) -> impl Iterator<Item = &Transaction> {
        self.pool.iter().map(|pooled| &pooled.transaction)
    }

    fn is_nonce_pooled(&self, account: &AccountId, nonce: u32) -> bool {
        self.pooled_transactions()
            .any(|waiting| waiting.signer == *account && waiting.nonce == nonce)
    }

    /// Checks a signed extrinsic and puts it in the pool.
    pub fn submit(&mut self, bytes: Vec<u8>) -> Result<mpsc::UnboundedReceiver<Progress>, Invalid> {
        let transaction = Transaction::check(bytes, &self.codec_at(self.best()), &self.hashes)?;
        self.check_against_state(&transaction)?;
        self.check_against_pool(&transaction)?;

        let (watcher, progress) = mpsc::unbounded_channel();
        self.pool.push(Pooled {
            transaction,
            watcher,
        });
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

    fn check_against_pool(&self, transaction: &Transaction) -> Result<(), Invalid> {
        let is_duplicate = self
            .pooled_transactions()
            .any(|waiting| waiting.bytes == transaction.bytes);
        if is_duplicate {
            Err(Invalid::AlreadyImported)
        } else if self.is_nonce_pooled(&transaction.signer, transaction.nonce) {
            Err(Invalid::NonceInPool)
        } else if self.pool.len() >= POOL_LIMIT {
            Err(Invalid::PoolFull)
        } else {
            Ok(())
        }
    }

    pub fn author_block(&mut self, unix_ms: u64) -> Result<(), DevnetError> {
        let codec = self.codec_at(self.best());
        let mut events = self.open_block(unix_ms, &codec);

        let mut body = Body::default();
        body.extrinsics.push(codec.timestamp_inherent(unix_ms)?);
        events.push(Emitted::by_extrinsic(0, codec.outcome_event(None)));
        events.extend(self.include_pool(&mut body, &codec));

        let revealed = self.state.open_channels(&codec);
        events.extend(revealed.into_iter().map(Emitted::by_runtime));
        events.extend(self.install_upgrade());
        events.insert(0, self.bookkeeping());

        self.storage
            .record(&self.state, codec.events(events)?, &codec)?;
        self.seal(body);
        self.notify();
        Ok(())
    }

    /// Runs what comes before the first extrinsic, and returns its events.
    fn open_block(&mut self, unix_ms: u64, codec: &Codec) -> Vec<Emitted> {
        let mut events = self.state.begin_block(unix_ms, codec);
        for change in std::mem::take(&mut self.pending_changes) {
            events.extend(self.state.change(&change).unwrap_or_default());
        }
        events.into_iter().map(Emitted::by_runtime).collect()
    }

    /// Runs every transaction whose turn has come, and returns their events.
    fn include_pool(&mut self, body: &mut Body, codec: &Codec) -> Vec<Emitted> {
        let mut events = Vec::new();
        for pooled in std::mem::take(&mut self.pool) {
            let transaction = &pooled.transaction;
            if self.check_against_state(transaction).is_err() {
                let _ = pooled.watcher.send(Progress::Invalid);
            } else if self.holds_pool || self.skips_a_nonce(transaction) {
                self.pool.push(pooled);
            } else {
                events.extend(self.include(transaction, body, codec));
                events.extend(self.include_carried(transaction, body, codec));
                self.awaiting_finality.push(Included {
                    block: self.state.block,
                    watcher: pooled.watcher,
                });
            }
        }
        events
    }

    fn skips_a_nonce(&self, transaction: &Transaction) -> bool {
        transaction.nonce > self.state.funds(&transaction.signer).nonce
    }

    /// A shielded transaction follows its carrier at once. One that cannot is dropped in silence.
    fn include_carried(
        &mut self,
        carrier: &Transaction,
        body: &mut Body,
        codec: &Codec,
    ) -> Vec<Emitted> {
        let Some(carried) = carrier.unshield(codec, &self.hashes) else {
            return Vec::new();
        };
        if self.check_against_state(&carried).is_err() || self.skips_a_nonce(&carried) {
            return Vec::new();
        }
        self.include(&carried, body, codec)
    }

    fn include(
        &mut self,
        transaction: &Transaction,
        body: &mut Body,
        codec: &Codec,
    ) -> Vec<Emitted> {
        let index = body.extrinsics.len();
        let context = CallContext {
            codec,
            extrinsic: index as u32,
        };
        let outcome = self
            .state
            .apply(transaction.signer, &transaction.call, &context);

        body.nonces
            .insert(transaction.signer, transaction.nonce + 1);
        body.extrinsics.push(transaction.bytes.clone());

        let closing = codec.outcome_event(outcome.as_ref().err());
        let events = outcome.unwrap_or_default().into_iter().chain([closing]);
        events
            .map(|event| Emitted::by_extrinsic(index, event))
            .collect()
    }

    /// Stores the pending upgrade's code, if there is one, and returns its event.
    fn install_upgrade(&mut self) -> Option<Emitted> {
        let codec = self.pending_upgrade.take()?;
        self.runtimes.push(Runtime {
            since: self.state.block,
            codec: Arc::new(codec),
        });

        // What waits was signed for the old version.
        for pooled in self.pool.drain(..) {
            let _ = pooled.watcher.send(Progress::Invalid);
        }
        Some(Emitted::by_extrinsic(0, event("System", "CodeUpdated", [])))
    }

    /// The transfers of the `bookkeeping` switch. They are events only: no funds move.
    fn bookkeeping(&self) -> Emitted {
        Emitted {
            extrinsic: None,
            event: transfer_event(SUBTENSORS_ACCOUNT, self.state.coldkey_of(0), 1),
            times: self.bookkeeping_transfers,
        }
    }

    /// Appends the block. Its hash is that of its header, encoded as Substrate does.
    fn seal(&mut self, body: Body) {
        let parent = self.hashes.last().copied().unwrap_or_default();
        let number = self.state.block;
        let state_root = blake2_256(&self.state.unix_ms.encode());
        let extrinsics_root = blake2_256(&body.extrinsics.concat());
        let no_digest: &[()] = &[];
        let header = (
            parent,
            Compact(number),
            state_root,
            extrinsics_root,
            no_digest,
        );
        let hash = blake2_256(&header.encode());

        self.blocks.push(Block {
            parent,
            state_root,
            extrinsics_root,
            extrinsics: body.extrinsics,
            nonces: body.nonces,
        });
        self.hashes.push(hash);
        self.numbers.insert(hash, number);
    }

    /// Tells the submitters of transactions, and then all who wait for a new block.
    fn notify(&mut self) {
        let best = self.best();
        let finalized = self.finalized();
        for Included { block, watcher } in &self.awaiting_finality {
            let hash = self.hashes[*block as usize];
            if *block == best {
                let _ = watcher.send(Progress::InBlock(hash));
            }
            if *block <= finalized {
                let _ = watcher.send(Progress::Finalized(hash));
            }
        }
        self.awaiting_finality
            .retain(|included| included.block > finalized);

        self.new_block.send_replace(());
    }
}
