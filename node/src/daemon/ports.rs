//! The daemon reaches the chain, the evaluator and the clock only through these, so a test can stand in for each.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use async_trait::async_trait;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use scrutineer_chain::{Block, BlockHash, ChainError, Client, Keypair, Subnet};
use scrutineer_config::{BlockNumber, Campaign, CampaignId, Hotkey, PatchHash, Position};
use scrutineer_evaluator::{Evaluator, Slot};
use scrutineer_report::{Failure, Image, Inspection, Job, Pushed, Report};

use super::courier::Courier;
use crate::ledger::Machine;

pub type Clock = Box<dyn Fn() -> u64 + Send + Sync>;

pub(crate) fn unix_ms() -> u64 {
    std::time::UNIX_EPOCH
        .elapsed()
        .map_or(0, |elapsed| elapsed.as_millis() as u64)
}

pub type Inclusion<'a> = BoxFuture<'a, Result<Position, ChainError>>;

/// Each method is [`Client`]'s of the same name.
#[async_trait]
pub trait Blocks: Send + Sync {
    async fn next_head(&self, block: BlockNumber) -> Result<BlockNumber, ChainError>;
    fn blocks(
        &self,
        range: RangeInclusive<BlockNumber>,
    ) -> BoxStream<'_, Result<Block, ChainError>>;
    async fn block_hash(&self, block: BlockNumber) -> Result<BlockHash, ChainError>;
}

#[async_trait]
impl Blocks for Client {
    async fn next_head(&self, block: BlockNumber) -> Result<BlockNumber, ChainError> {
        self.next_head(block).await
    }

    fn blocks(
        &self,
        range: RangeInclusive<BlockNumber>,
    ) -> BoxStream<'_, Result<Block, ChainError>> {
        Box::pin(self.blocks(range))
    }

    async fn block_hash(&self, block: BlockNumber) -> Result<BlockHash, ChainError> {
        self.block_hash(block).await
    }
}

/// Likewise, for one validator.
#[async_trait]
pub trait Chain: Send + Sync {
    fn validator(&self) -> Hotkey;
    fn reader(&self) -> &dyn Blocks;
    async fn subnet(&self, mechanism: u8, hotkeys: &[Hotkey]) -> Result<Subnet, ChainError>;
    async fn neurons(
        &self,
        uids: &[u16],
    ) -> Result<BTreeMap<u16, (Hotkey, BlockNumber)>, ChainError>;
    async fn hotkeys(&self) -> Result<BTreeSet<Hotkey>, ChainError>;
    /// The hotkey's newest commitment, and its block.
    async fn commitment_of(
        &self,
        hotkey: Hotkey,
    ) -> Result<Option<(BlockNumber, Vec<u8>)>, ChainError>;
    async fn send_weights<'a>(
        &'a self,
        subnet: &Subnet,
        weights: &[(u16, u16)],
        version_key: u64,
    ) -> Result<Inclusion<'a>, ChainError>;
}

pub(crate) struct Subtensor {
    pub client: Client,
    pub hotkey: Keypair,
}

#[async_trait]
impl Chain for Subtensor {
    fn validator(&self) -> Hotkey {
        self.hotkey.hotkey()
    }

    fn reader(&self) -> &dyn Blocks {
        &self.client
    }

    async fn subnet(&self, mechanism: u8, hotkeys: &[Hotkey]) -> Result<Subnet, ChainError> {
        self.client
            .subnet(mechanism, self.validator(), hotkeys)
            .await
    }

    async fn neurons(
        &self,
        uids: &[u16],
    ) -> Result<BTreeMap<u16, (Hotkey, BlockNumber)>, ChainError> {
        self.client.neurons(uids).await
    }

    async fn hotkeys(&self) -> Result<BTreeSet<Hotkey>, ChainError> {
        self.client.hotkeys().await
    }

    async fn commitment_of(
        &self,
        hotkey: Hotkey,
    ) -> Result<Option<(BlockNumber, Vec<u8>)>, ChainError> {
        Ok(self.client.standing(hotkey).await?.commitment)
    }

    async fn send_weights<'a>(
        &'a self,
        subnet: &Subnet,
        weights: &[(u16, u16)],
        version_key: u64,
    ) -> Result<Inclusion<'a>, ChainError> {
        Ok(Box::pin(
            self.client
                .send_weights(&self.hotkey, subnet, weights, version_key)
                .await?
                .included(),
        ))
    }
}

#[async_trait]
pub trait Fetch: Send + Sync {
    /// From another of the campaign's validators that has stored it.
    async fn ask_peers(
        &self,
        campaign: &Campaign,
        hotkey: Hotkey,
        hash: PatchHash,
    ) -> Result<Vec<u8>, Failure>;
    async fn fetch(
        &self,
        campaign: &Campaign,
        hotkey: Hotkey,
        url: &str,
        hash: PatchHash,
    ) -> Result<Vec<u8>, Failure>;
}

#[async_trait]
impl Fetch for Courier {
    async fn ask_peers(
        &self,
        campaign: &Campaign,
        hotkey: Hotkey,
        hash: PatchHash,
    ) -> Result<Vec<u8>, Failure> {
        self.ask_peers(campaign, hotkey, hash).await
    }

    async fn fetch(
        &self,
        campaign: &Campaign,
        hotkey: Hotkey,
        url: &str,
        hash: PatchHash,
    ) -> Result<Vec<u8>, Failure> {
        self.fetch(campaign, hotkey, url, hash).await
    }
}

/// But for `machine`, each method is [`Evaluator`]'s of the same name.
#[async_trait]
pub trait Evaluate: Send + Sync {
    async fn machine(&self, slot: &Slot) -> Machine;
    async fn take_slot(&self, campaign: &Campaign) -> Result<Slot, Failure>;
    async fn gate(&self, campaign: &Campaign, patch: &[u8]) -> Result<Inspection, Failure>;
    async fn build(&self, campaign: &Campaign, patch: Option<&[u8]>) -> Result<Image, Failure>;
    async fn check_imports(&self, campaign: &Campaign, patch: &[u8]) -> Result<(), Failure>;
    async fn push(&self, campaign: &Campaign, image: &Image) -> Result<Option<Pushed>, Failure>;
    async fn run_in(
        &self,
        slot: &Slot,
        campaign: &Campaign,
        job: &Job,
        patch: Option<&[u8]>,
    ) -> Report;
    async fn remove_images(&self, keep: &[PatchHash]) -> Result<(), Failure>;
    async fn remove_assets(&self, spent: &[Campaign], kept: &[Campaign]) -> Result<(), Failure>;
    async fn remove_containers(&self) -> Result<(), Failure>;
    fn loaded_campaigns(&self) -> BTreeSet<CampaignId>;
    fn unload(&self, campaign: CampaignId);
}

#[async_trait]
impl Evaluate for Evaluator {
    async fn machine(&self, slot: &Slot) -> Machine {
        let processors = tokio::fs::read_to_string("/proc/cpuinfo")
            .await
            .unwrap_or_default();
        let values = |key| {
            processors
                .lines()
                .filter_map(move |line| line.strip_prefix(key)?.split_once(':'))
        };
        Machine {
            cpu: values("model name")
                .next()
                .map_or("", |(_, name)| name.trim())
                .into(),
            cores: values("processor").count(),
            gpus: slot.gpu_names().into(),
        }
    }

    async fn take_slot(&self, campaign: &Campaign) -> Result<Slot, Failure> {
        self.take_slot(campaign).await
    }

    async fn gate(&self, campaign: &Campaign, patch: &[u8]) -> Result<Inspection, Failure> {
        self.gate(campaign, patch).await
    }

    async fn build(&self, campaign: &Campaign, patch: Option<&[u8]>) -> Result<Image, Failure> {
        self.build(campaign, patch).await
    }

    async fn check_imports(&self, campaign: &Campaign, patch: &[u8]) -> Result<(), Failure> {
        self.check_imports(campaign, patch).await
    }

    async fn push(&self, campaign: &Campaign, image: &Image) -> Result<Option<Pushed>, Failure> {
        self.push(campaign, image).await
    }

    async fn run_in(
        &self,
        slot: &Slot,
        campaign: &Campaign,
        job: &Job,
        patch: Option<&[u8]>,
    ) -> Report {
        self.run_in(slot, campaign, job, patch).await
    }

    async fn remove_images(&self, keep: &[PatchHash]) -> Result<(), Failure> {
        self.remove_images(keep).await
    }

    async fn remove_assets(&self, spent: &[Campaign], kept: &[Campaign]) -> Result<(), Failure> {
        self.remove_assets(spent, kept).await
    }

    async fn remove_containers(&self) -> Result<(), Failure> {
        self.remove_containers().await
    }

    fn loaded_campaigns(&self) -> BTreeSet<CampaignId> {
        self.loaded_campaigns()
    }

    fn unload(&self, campaign: CampaignId) {
        self.unload(campaign);
    }
}
