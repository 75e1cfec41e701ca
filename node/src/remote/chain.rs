//! Finalized blocks, behind a trait so that a test can stand in for the chain.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::stream::BoxStream;
use scrutineer_chain::{Block, BlockHash, ChainError, Client};
use scrutineer_config::{BlockNumber, Campaign, ChainSettings, Hotkey};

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
/// A command's client, with the subnet that it works on.
pub(crate) struct Connection {
    pub client: Client,
    pub netuid: u16,
}

impl Connection {
    pub async fn open(settings: &ChainSettings) -> Result<Self, ChainError> {
        Ok(Self {
            client: Client::connect(settings).await?,
            netuid: settings.netuid,
        })
    }
}

/// All that the server knows of a running node, besides its ledger.
#[async_trait]
pub(crate) trait LiveNode: Send + Sync {
    /// The newest finalized block. It is 0 until the chain has answered.
    fn head(&self) -> BlockNumber;
    /// Those in force.
    fn campaigns(&self) -> Vec<Arc<Campaign>>;
    fn block_time(&self) -> Duration;
    /// Those that are registered on the subnet.
    async fn hotkeys(&self) -> Result<BTreeSet<Hotkey>, ChainError>;
}
