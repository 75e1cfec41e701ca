//! Finalized blocks, behind a trait so that a test can stand in for the chain.

use std::ops::RangeInclusive;

use async_trait::async_trait;
use futures::stream::BoxStream;
use scrutineer_chain::{Block, BlockHash, ChainError, Client};
use scrutineer_config::BlockNumber;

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
