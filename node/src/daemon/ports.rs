//! The daemon reaches the chain, the evaluator and the clock only through these, so a test can stand in for each.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use async_trait::async_trait;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use scrutineer_chain::{Block, BlockHash, ChainError, Client, Keypair, Subnet};
use scrutineer_config::{BlockNumber, Campaign, CampaignId, Hotkey, PatchHash, Position};
use scrutineer_evaluator::{Evaluator, Slot};
use scrutineer_protocol::round::Machine;
use scrutineer_report::{Failure, Image, Inspection, Job, Pushed, Report};

use crate::remote::chain::Blocks;
use crate::remote::patch_sources::PatchSources;

pub type Clock = Box<dyn Fn() -> u64 + Send + Sync>;

pub type Inclusion<'a> = BoxFuture<'a, Result<Position, ChainError>>;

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
impl Fetch for PatchSources {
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
