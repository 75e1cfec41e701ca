//! The fake chain, and each node's own endpoint to it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use futures::stream::{self, BoxStream, StreamExt};
use scrutineer::harness::{Blocks, Chain, Inclusion};
use scrutineer_chain::{
    Block, BlockHash, ChainError, CommitmentEvent, Epoch, Metagraph, PAYLOAD_LIMIT, ReportPayload,
    Subnet, WeightsOnChain,
};
use scrutineer_config::{BlockNumber, Digest, Hotkey, Position};
use serde_json::json;
use tokio::sync::Notify;

pub const BLOCK: Duration = Duration::from_millis(500);
pub const TEMPO: u64 = 12;
/// The chain's quota for a hotkey in an epoch, and the least that it counts for a commitment.
const MAX_SPACE: usize = 3100;
const LEAST_SPACE: usize = 100;
/// In a block, validators' commitments come after all that miners do.
const FIRST_VALIDATORS_EXTRINSIC: u32 = 1_000_000;

/// A vector that the chain took.
#[derive(Debug, Clone, PartialEq)]
pub struct Sent {
    pub validator: Hotkey,
    pub computed_at: u64,
    pub block: u64,
    /// For the hotkeys that held the uids in that block.
    pub values: BTreeMap<Hotkey, u16>,
}

#[derive(Default)]
pub struct State {
    pub blocks: Vec<Block>,
    /// By uid, with the block of each one's registration. The first owns the subnet.
    pub neurons: Vec<(Hotkey, u64)>,
    pub sent: Vec<Sent>,
    pool: Vec<(Hotkey, u64, Pairs)>,
    weights: BTreeMap<Hotkey, (u64, Pairs)>,
    /// Validators' commitments, all of which go into the next block.
    pooled_commitments: Vec<CommitmentEvent>,
    /// Each validator's newest, with its block.
    commitments: BTreeMap<Hotkey, (BlockNumber, Vec<u8>)>,
    /// The epoch of each validator's newest commitment, and the bytes that it has used in that one.
    used_space: BTreeMap<Hotkey, (u64, usize)>,
}

type Pairs = Vec<(u16, u16)>;

impl State {
    /// Returns the place that it will have.
    fn pool_a_commitment(
        &mut self,
        hotkey: Hotkey,
        payload: &[u8],
    ) -> Result<Position, ChainError> {
        let block = self.blocks.len() as u64;
        let epoch = block / TEMPO;
        let used_before = match self.used_space.get(&hotkey) {
            Some((its_epoch, bytes)) if *its_epoch == epoch => *bytes,
            _ => 0,
        };
        let used = used_before + payload.len().max(LEAST_SPACE);
        if payload.len() > PAYLOAD_LIMIT || used > MAX_SPACE {
            return Err(ChainError::Refused("SpaceLimitExceeded".into()));
        }
        self.used_space.insert(hotkey, (epoch, used));

        let position = Position {
            block: BlockNumber(block),
            extrinsic: FIRST_VALIDATORS_EXTRINSIC + self.pooled_commitments.len() as u32,
        };
        self.pooled_commitments.push(CommitmentEvent {
            position,
            event: position.extrinsic,
            hotkey,
            coldkey: hotkey.0,
            payload: payload.to_vec(),
        });
        Ok(position)
    }
}

#[derive(Default)]
pub struct FakeChain {
    state: Mutex<State>,
    head: AtomicU64,
    /// Not a `watch`, which wakes its readers in a random order.
    authored: Notify,
}

impl FakeChain {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn head(&self) -> u64 {
        self.head.load(Ordering::Relaxed)
    }

    pub fn author(&self, seed: u64, fill: impl FnOnce(&mut Block)) {
        let state = &mut *self.state();
        let mut block = Block::default();
        let number = state.blocks.len() as u64;
        block.number = BlockNumber(number);
        block.hash = Digest::of(format!("{seed}:{number}")).0;
        fill(&mut block);
        for event in std::mem::take(&mut state.pooled_commitments) {
            let newest = (block.number, event.payload.clone());
            state.commitments.insert(event.hotkey, newest);
            block.commitments.push(event);
        }
        state.blocks.push(block);
        for (validator, computed_at, pairs) in std::mem::take(&mut state.pool) {
            let values = pairs
                .iter()
                .map(|(uid, value)| (state.neurons[usize::from(*uid)].0, *value))
                .collect();
            state.sent.push(Sent {
                validator,
                computed_at,
                block: number,
                values,
            });
            state.weights.insert(validator, (number, pairs));
        }
        self.head.store(number, Ordering::Relaxed);
        self.authored.notify_waiters();
    }

    pub fn replace(&self, old: Hotkey, new: Hotkey) {
        let state = &mut *self.state();
        let uid = state
            .neurons
            .iter()
            .position(|(hotkey, _)| *hotkey == old)
            .unwrap();
        state.neurons[uid] = (new, self.head());
        let pairs = state.weights.values_mut().flat_map(|(_, pairs)| pairs);
        pairs
            .filter(|pair| usize::from(pair.0) == uid)
            .for_each(|pair| pair.1 = 0);
    }
}

#[derive(Clone)]
pub struct Endpoint {
    pub chain: Arc<FakeChain>,
    pub validator: Hotkey,
    pub is_down: Arc<AtomicBool>,
    /// It shows no miner's commitment in this block.
    pub blind_at: Option<u64>,
}

impl Endpoint {
    /// Each takes time, so that a crash or a gap can fall between any two.
    async fn request(&self) -> Result<(), ChainError> {
        tokio::time::sleep(BLOCK / 25).await;
        if self.is_down.load(Ordering::Relaxed) {
            Err(ChainError::ReadTimeout)
        } else {
            Ok(())
        }
    }

    /// A call that is in the pool lands even if this fails.
    async fn await_inclusion(&self, position: Position) -> Result<Position, ChainError> {
        loop {
            let head = self.next_head(position.block).await;
            if head.map_err(|_| ChainError::FinalityTimeout)? >= position.block {
                return Ok(position);
            }
        }
    }
}

#[async_trait]
impl Blocks for Endpoint {
    async fn next_head(&self, block: BlockNumber) -> Result<BlockNumber, ChainError> {
        if self.chain.head() < block.0 {
            let _ = tokio::time::timeout(BLOCK, self.chain.authored.notified()).await;
        }
        self.request()
            .await
            .map(|()| BlockNumber(self.chain.head()))
    }

    fn blocks(
        &self,
        range: RangeInclusive<BlockNumber>,
    ) -> BoxStream<'_, Result<Block, ChainError>> {
        Box::pin(
            stream::iter(range.start().0..=range.end().0).then(async |number| {
                self.request().await?;
                let mut block = self.chain.state().blocks[number as usize].clone();
                if self.blind_at == Some(number) {
                    block
                        .commitments
                        .retain(|it| ReportPayload::is_one(&it.payload));
                }
                Ok(block)
            }),
        )
    }

    async fn block_hash(&self, block: BlockNumber) -> Result<BlockHash, ChainError> {
        self.request()
            .await
            .map(|()| self.chain.state().blocks[block.0 as usize].hash)
    }
}

#[async_trait]
impl Chain for Endpoint {
    fn validator(&self) -> Hotkey {
        self.validator
    }

    fn reader(&self) -> &dyn Blocks {
        self
    }

    async fn subnet(&self, mechanism: u8, hotkeys: &[Hotkey]) -> Result<Subnet, ChainError> {
        self.request().await?;
        let state = self.chain.state();
        let head = self.chain.head();
        let owner = state.neurons[0].0;
        let own = state.weights.get(&self.validator);
        let mut uids =
            BTreeMap::from_iter(state.neurons.iter().map(|(hotkey, _)| *hotkey).zip(0_u16..));
        let validator = json!({
            "uid": uids[&self.validator],
            "weights": own.map_or(&[][..], |(_, pairs)| pairs),
            "last_sent": own.map(|(block, _)| block),
            "may_set_from": 0, "unrevealed": [], "has_permit": true,
        });
        uids.retain(|hotkey, _| *hotkey == owner || hotkeys.contains(hotkey));
        let epoch = json!({
            "head": head,
            "index": head / TEMPO,
            "started_at": head - head % TEMPO,
            "tempo": TEMPO,
        });
        Ok(serde_json::from_value(json!({
            "mechanism": mechanism,
            "epoch": epoch,
            "commit_reveal": false,
            "consensus": "Yuma",
            "owner": owner,
            "uids": uids,
            "validator": validator, "mechanisms": 1, "version_key": 0, "fewest_weights": 1,
            "burning": [owner], "registered_at": 0,
        }))
        .unwrap())
    }

    async fn neurons(
        &self,
        uids: &[u16],
    ) -> Result<BTreeMap<u16, (Hotkey, BlockNumber)>, ChainError> {
        self.request().await?;
        let neurons = &self.chain.state().neurons;
        Ok(uids
            .iter()
            .map(|uid| (*uid, neurons[usize::from(*uid)]))
            .map(|(uid, it)| (uid, (it.0, BlockNumber(it.1))))
            .collect())
    }

    /// This chain runs no consensus.
    async fn metagraph(&self, _: u8) -> Result<Metagraph, ChainError> {
        self.request().await?;
        let state = self.chain.state();
        let head = self.chain.head();
        let hotkeys = Vec::from_iter(state.neurons.iter().map(|(hotkey, _)| *hotkey));

        let mut validators = Vec::new();
        for (uid, hotkey) in (0_u16..).zip(&hotkeys) {
            if let Some((block, pairs)) = state.weights.get(hotkey) {
                validators.push(WeightsOnChain {
                    uid,
                    hotkey: *hotkey,
                    weights: pairs.clone(),
                    last_sent: Some(BlockNumber(*block)),
                    unrevealed: Vec::new(),
                    trust: None,
                });
            }
        }
        Ok(Metagraph {
            block: BlockNumber(head),
            epoch: Epoch {
                index: head / TEMPO,
                started_at: BlockNumber(head - head % TEMPO),
                tempo: TEMPO,
            },
            hotkeys,
            consensus: Vec::new(),
            validators,
        })
    }

    async fn hotkeys(&self) -> Result<BTreeSet<Hotkey>, ChainError> {
        unreachable!("only the server asks")
    }

    async fn commitment_of(
        &self,
        hotkey: Hotkey,
    ) -> Result<Option<(BlockNumber, Vec<u8>)>, ChainError> {
        self.request().await?;
        Ok(self.chain.state().commitments.get(&hotkey).cloned())
    }

    async fn commit(&self, payload: &[u8]) -> Result<Position, ChainError> {
        self.request().await?;
        let pooled = self
            .chain
            .state()
            .pool_a_commitment(self.validator, payload);
        self.await_inclusion(pooled?).await
    }

    async fn send_weights<'a>(
        &'a self,
        subnet: &Subnet,
        weights: &[(u16, u16)],
        _: u64,
    ) -> Result<Inclusion<'a>, ChainError> {
        self.request().await?;
        self.chain
            .state()
            .pool
            .push((self.validator, subnet.epoch.head.0, weights.into()));
        let position = Position {
            block: BlockNumber(self.chain.head() + 1),
            extrinsic: 0,
        };
        Ok(Box::pin(self.await_inclusion(position)))
    }
}
