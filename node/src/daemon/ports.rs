//! The daemon reaches the chain, miners' hosts, the evaluator and the clock only through these, so
//! a test can stand in for each.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::BoxFuture;
use scrutineer_chain::{ChainError, Client, Keypair, Metagraph, Subnet};
use scrutineer_config::{BlockNumber, Campaign, Hotkey, PatchHash, Position};
use scrutineer_report::Failure;

use crate::remote::chain::Blocks;
use crate::remote::evidence::{Source, open_source};
use crate::remote::patch_sources::PatchSources;
use crate::runner::Evaluate;

/// All that the daemon reaches outside its process.
pub struct Ports<'a> {
    pub chain: Box<dyn Chain>,
    pub patch_sources: Arc<dyn Fetch>,
    pub evaluator: Arc<dyn Evaluate>,
    pub clock: Clock,
    pub sources: OpenSource<'a>,
}

/// Gives Unix milliseconds.
pub type Clock = Arc<dyn Fn() -> u64 + Send + Sync>;

/// Opens the URL of a peer's evidence.
pub type OpenSource<'a> = &'a dyn Fn(&str) -> anyhow::Result<Box<dyn Source>>;

/// Ends once a call that has been sent is in a block.
pub type Inclusion<'a> = BoxFuture<'a, Result<Position, ChainError>>;

/// The chain, as one validator reads and writes it.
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
    async fn metagraph(&self, mechanism: u8) -> Result<Metagraph, ChainError>;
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

    /// Replaces the validator's commitment, and returns once that is in a final block.
    async fn commit(&self, payload: &[u8]) -> Result<Position, ChainError>;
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

    async fn metagraph(&self, mechanism: u8) -> Result<Metagraph, ChainError> {
        self.client.metagraph(mechanism).await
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
        let sent = self
            .client
            .send_weights(&self.hotkey, subnet, weights, version_key)
            .await?;
        Ok(Box::pin(sent.included()))
    }

    async fn commit(&self, payload: &[u8]) -> Result<Position, ChainError> {
        self.client.set_commitment(&self.hotkey, payload).await
    }
}

/// Gets a patch, and checks it against its hash.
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

    /// Opens the evidence of one of a campaign's validators. A stand-in has none, unless it says so.
    fn open_evidence(&self, _url: &str) -> anyhow::Result<Box<dyn Source>> {
        anyhow::bail!("no validator's server can be reached")
    }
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

    fn open_evidence(&self, url: &str) -> anyhow::Result<Box<dyn Source>> {
        open_source(url)
    }
}
