//! Reads finalized blocks in order, many at a time, from the archive where the endpoint has pruned
//! them.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use scrutineer_config::BlockNumber;

use crate::error::request_failed;
use crate::pool::Pool;
use crate::socket::Socket;
use crate::state::State;
use crate::{Block, BlockHash, ChainError, Client};

/// One request finds the hashes of this many blocks. It also bounds the memory of a catch-up.
const PAGE_BLOCKS: u64 = 256;
/// With a small budget, a page is cut to about this many seconds of requests.
const PAGE_SECONDS: u64 = 8;
/// An endpoint's notice of a block may trail another's.
const NOTICE_PATIENCE: Duration = Duration::from_secs(2);
/// A node's words for a block whose state it no longer holds.
const PRUNED_ERRORS: [&str; 2] = ["State already discarded", "UnknownBlock"];

impl Client {
    /// `number` must be finalized. An error never reads as an empty block.
    pub async fn block(&self, number: BlockNumber) -> Result<Block, ChainError> {
        let mut page = self.page(number, number).await?;
        page.pop().ok_or(ChainError::Pruned(number))
    }

    /// The hash of a finalized block, which an endpoint keeps long after it has dropped the block's
    /// state.
    pub async fn block_hash(&self, number: BlockNumber) -> Result<BlockHash, ChainError> {
        let known = self.with_endpoint(|socket| async move {
            socket.require_head(number, NOTICE_PATIENCE).await?;
            let mut hashes = socket.block_hashes(number, 1).await?;
            Ok(hashes.pop().flatten())
        });
        match known.await? {
            Some(hash) => Ok(hash),
            // Reading the whole block turns to the archive.
            None => Ok(self.block(number).await?.hash),
        }
    }

    /// Finalized blocks in order, with none left out, at one request each. The stream ends after
    /// its first error.
    pub fn blocks(
        &self,
        range: RangeInclusive<BlockNumber>,
    ) -> impl Stream<Item = Result<Block, ChainError>> + Send {
        let (first, last) = range.into_inner();
        // The stream's state is where the next page starts, or `None` after an error.
        let pages = stream::unfold(Some(first), move |start| async move {
            let start = start.filter(|start| *start <= last)?;
            match self.page(start, last).await {
                Ok(blocks) => {
                    let next_start = blocks.last().map(|block| block.number.next());
                    let page: Vec<_> = blocks.into_iter().map(Ok).collect();
                    Some((page, next_start))
                }
                Err(error) => Some((vec![Err(error)], None)),
            }
        });
        pages.flat_map(stream::iter)
    }

    /// At least one block, from `first` on.
    async fn page(&self, first: BlockNumber, last: BlockNumber) -> Result<Vec<Block>, ChainError> {
        let mut outcome = self
            .with_endpoint(|socket| self.read_page(socket, first, last))
            .await;
        if outcome != Err(ChainError::Pruned(first)) {
            return outcome;
        }
        let Some(pool) = self.pool_for_old_blocks() else {
            return outcome;
        };

        // A fault moves the pool on to its next endpoint, so each gets a try.
        for _ in 0..pool.len() {
            outcome = pool
                .with(Some(self.genesis()), |socket| {
                    self.read_old_page(socket, first, last)
                })
                .await;
            if !outcome.as_ref().is_err_and(ChainError::is_endpoint_fault) {
                break;
            }
        }
        outcome
    }

    /// Where to ask for a block that the endpoint in use has pruned.
    fn pool_for_old_blocks(&self) -> Option<&Pool> {
        if self.archives.len() > 0 {
            Some(&self.archives)
        } else if self.endpoints.len() > 1 {
            // With no archive, a fallback may still hold it.
            Some(&self.endpoints)
        } else {
            None
        }
    }

    /// As [`Self::read_page`], but a pruned block counts as the endpoint's fault.
    async fn read_old_page(
        &self,
        socket: Arc<Socket>,
        first: BlockNumber,
        last: BlockNumber,
    ) -> Result<Vec<Block>, ChainError> {
        match self.read_page(socket, first, last).await {
            Err(ChainError::Pruned(block)) => Err(ChainError::NoArchive(block)),
            outcome => outcome,
        }
    }

    async fn read_page(
        &self,
        socket: Arc<Socket>,
        first: BlockNumber,
        last: BlockNumber,
    ) -> Result<Vec<Block>, ChainError> {
        // Beyond its own finalized head, an endpoint would name blocks that may yet be replaced.
        let patience = NOTICE_PATIENCE.max(self.block_time());
        let head = socket.require_head(first, patience).await?;
        let wanted = last.min(head).since(first) + 1;
        let affordable = socket.pipeline_depth() as u64 * PAGE_SECONDS;
        let count = wanted.min(PAGE_BLOCKS).min(affordable);
        let hashes = socket.block_hashes(first, count).await?;

        let mut reads = stream::iter((first.0..).zip(hashes))
            .map(|(number, hash)| self.read_block(socket.clone(), BlockNumber(number), hash))
            .buffered(socket.pipeline_depth());
        let mut blocks = Vec::new();
        while let Some(outcome) = reads.next().await {
            match outcome {
                Ok(block) => blocks.push(block),
                // The next page starts here, and meets the error again if it lasts.
                Err(_) if !blocks.is_empty() => break,
                Err(error) => return Err(error),
            }
        }
        Ok(blocks)
    }

    async fn read_block(
        &self,
        socket: Arc<Socket>,
        number: BlockNumber,
        hash: Option<BlockHash>,
    ) -> Result<Block, ChainError> {
        // A node that was warp-synced lacks even the headers of old blocks.
        let hash = hash.ok_or(ChainError::Pruned(number))?;
        let state = State::open_with_events(socket, &self.runtimes, hash)
            .await
            .map_err(|error| recognise_pruning(error, number))?;
        if state.number != number {
            let problem = format!("it sent block {} for block {number}", state.number);
            return Err(request_failed(problem));
        }

        crate::block::read(state, self.settings.netuid)
            .await
            .map_err(|error| recognise_pruning(error, number))
    }
}

/// Turns a failed request into [`ChainError::Pruned`] if the node's words say so.
fn recognise_pruning(error: ChainError, block: BlockNumber) -> ChainError {
    match error {
        ChainError::Request(text) if PRUNED_ERRORS.iter().any(|words| text.contains(words)) => {
            ChainError::Pruned(block)
        }
        other => other,
    }
}
