//! Reads finalized blocks in order, many at a time, from the archive where the endpoint has pruned them.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use scrutineer_config::BlockNumber;
use serde_json::json;

use crate::error::request_failed;
use crate::pool::Pool;
use crate::socket::{Hex, Socket};
use crate::state::{EVENTS, State};
use crate::{Block, BlockHash, ChainError, Client};

/// One request finds the hashes of this many blocks. It also bounds the memory of a catch-up.
const PAGE_BLOCKS: u64 = 256;
/// With a small budget, a page is cut to about this many seconds of requests.
const PAGE_SECONDS: u64 = 8;
/// An endpoint's notice of a block may trail another's.
const NOTICE_PATIENCE: Duration = Duration::from_secs(2);

impl Client {
    /// `number` must be finalized. An error never reads as an empty block.
    pub async fn block(&self, number: BlockNumber) -> Result<Block, ChainError> {
        self.page(number, number)
            .await?
            .pop()
            .ok_or(ChainError::Pruned(number))
    }

    /// The hash of a finalized block, which an endpoint keeps long after it has dropped the block's state.
    pub async fn block_hash(&self, number: BlockNumber) -> Result<BlockHash, ChainError> {
        let known = self.with_endpoint(|socket| async move {
            let head = socket.head_from(number, NOTICE_PATIENCE).await?;
            if head < number {
                return Err(ChainError::Behind(number.since(head)));
            }
            Ok(block_hashes(&socket, number, 1).await?.pop().flatten())
        });
        match known.await? {
            Some(hash) => Ok(hash),
            None => Ok(self.block(number).await?.hash),
        }
    }

    /// Finalized blocks in order, with none left out, at one request each. The stream ends after its first error.
    pub fn blocks(
        &self,
        range: RangeInclusive<BlockNumber>,
    ) -> impl Stream<Item = Result<Block, ChainError>> + Send {
        let (first, last) = range.into_inner();
        let pages = stream::unfold(Some(first), move |next| async move {
            Some(
                match self.page(next.filter(|next| *next <= last)?, last).await {
                    Ok(blocks) => {
                        let next = blocks.last().map(|block| block.number.next());
                        (blocks.into_iter().map(Ok).collect(), next)
                    }
                    Err(error) => (vec![Err(error)], None),
                },
            )
        });
        pages.flat_map(stream::iter)
    }

    /// At least one block, from `first` on.
    async fn page(&self, first: BlockNumber, last: BlockNumber) -> Result<Vec<Block>, ChainError> {
        // With no archive, a fallback may still hold what the endpoint in use has dropped.
        let last_resort = if self.archives.len() == 0 {
            &self.endpoints
        } else {
            &self.archives
        };
        let mut outcome = self.page_from(&self.endpoints, first, last, false).await;
        if outcome == Err(ChainError::Pruned(first))
            && (self.archives.len() > 0 || self.endpoints.len() > 1)
        {
            for _ in 0..last_resort.len() {
                outcome = self.page_from(last_resort, first, last, true).await;
                if !outcome.as_ref().is_err_and(ChainError::is_the_endpoints) {
                    break;
                }
            }
        }
        outcome
    }

    async fn page_from(
        &self,
        pool: &Pool,
        first: BlockNumber,
        last: BlockNumber,
        is_last_resort: bool,
    ) -> Result<Vec<Block>, ChainError> {
        let read = |socket: Arc<Socket>| async move {
            // Beyond its own finalized head, an endpoint would name blocks that may yet be replaced.
            let head = socket
                .head_from(first, NOTICE_PATIENCE.max(self.block_time()))
                .await?;
            if head < first {
                return Err(ChainError::Behind(first.since(head)));
            }
            let count = (last.min(head).since(first) + 1)
                .min(PAGE_BLOCKS)
                .min(socket.depth() as u64 * PAGE_SECONDS);
            let hashes = block_hashes(&socket, first, count).await?;
            let reads = stream::iter((first.0..).zip(hashes))
                .map(|(number, hash)| self.read_block(socket.clone(), BlockNumber(number), hash));
            let (mut reads, mut blocks) = (reads.buffered(socket.depth()), Vec::new());
            while let Some(outcome) = reads.next().await {
                match outcome {
                    Ok(block) => blocks.push(block),
                    // The next page starts here, and meets the error again if it lasts.
                    Err(_) if !blocks.is_empty() => break,
                    Err(ChainError::Pruned(block)) if is_last_resort => {
                        return Err(ChainError::NoArchive(block));
                    }
                    Err(error) => return Err(error),
                }
            }
            Ok(blocks)
        };
        pool.with(Some(self.genesis()), read).await
    }

    async fn read_block(
        &self,
        socket: Arc<Socket>,
        number: BlockNumber,
        hash: Option<BlockHash>,
    ) -> Result<Block, ChainError> {
        let read = async {
            // A node that was warp-synced lacks even the headers of old blocks.
            let state = State::open(
                socket,
                &self.runtimes,
                hash.ok_or(ChainError::Pruned(number))?,
                &[&EVENTS],
            )
            .await?;
            if state.number != number {
                return Err(request_failed(format!(
                    "it sent block {} for block {number}",
                    state.number
                )));
            }
            Block::read(state, self.settings.netuid).await
        };
        read.await.map_err(|error| match error {
            ChainError::Request(text) if is_pruned(&text) => ChainError::Pruned(number),
            other => other,
        })
    }
}

fn is_pruned(error: &str) -> bool {
    ["State already discarded", "UnknownBlock"]
        .iter()
        .any(|words| error.contains(words))
}

pub(crate) async fn block_hashes(
    socket: &Socket,
    first: BlockNumber,
    count: u64,
) -> Result<Vec<Option<BlockHash>>, ChainError> {
    let numbers = Vec::from_iter(first.0..first.0.saturating_add(count));
    let hashes: Vec<Option<Hex>> = socket
        .request("chain_getBlockHash", json!([numbers]))
        .await?;
    if hashes.len() != numbers.len() {
        return Err(request_failed(
            "the reply leaves out block hashes that were asked for",
        ));
    }
    hashes
        .into_iter()
        .map(|hash| hash.map(Hex::into_hash).transpose())
        .collect()
}
