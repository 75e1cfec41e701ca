//! One WebSocket to one endpoint. Every request waits for the budget, has a time limit, and uses a legacy method.

use std::sync::Arc;
use std::time::Duration;

use scrutineer_config::BlockNumber;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use subxt::rpcs::client::{RpcClient, RpcParams};
use subxt::rpcs::{Error as RpcError, UserError};
use tokio::sync::watch;
use tokio::task::AbortHandle;

use crate::budget::Budget;
use crate::error::{describe, request_failed};
use crate::{BlockHash, ChainError};

const REPLY_LIMIT_BYTES: u32 = 32 << 20;
const TRIES_WHILE_LIMITED: usize = 4;

/// Bytes as JSON-RPC writes them.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Hex(pub Vec<u8>);

impl Serialize for Hex {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&const_hex::encode_prefixed(&self.0))
    }
}

impl<'de> Deserialize<'de> for Hex {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        const_hex::decode(<&str>::deserialize(deserializer)?).map(Self).map_err(serde::de::Error::custom)
    }
}

impl Hex {
    pub fn of(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }

    pub fn into_hash(self) -> Result<BlockHash, ChainError> {
        self.0.try_into().map_err(|_| request_failed("a block hash is not 32 bytes long"))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Header {
    number: String,
    pub parent_hash: Hex,
}

pub(crate) struct Socket {
    line: Line,
    pub genesis: BlockHash,
    /// The endpoint's finalized head. Notices cost no request.
    head: watch::Receiver<BlockNumber>,
    listener: AbortHandle,
}

impl Socket {
    pub async fn open(url: &str, budget: Arc<Budget>, limit: Duration) -> Result<Self, ChainError> {
        let line = Line::open(url, budget, limit).await?;
        let genesis = line.request::<Hex>("chain_getBlockHash", json!([0])).await?.into_hash()?;
        let (start, stop) = ("chain_subscribeFinalizedHeads", "chain_unsubscribeFinalizedHeads");
        let mut notices = line.paced(|| line.rpc.subscribe::<Header>(start, RpcParams::new(), stop)).await?;
        let number = |notice: Option<Result<Header, RpcError>>| {
            u64::from_str_radix(notice?.ok()?.number.trim_start_matches("0x"), 16).ok().map(BlockNumber)
        };
        let first = tokio::time::timeout(limit, notices.next()).await.map_err(|_| ChainError::ReadTimeout)?;
        let (heads, head) = watch::channel(number(first).ok_or_else(|| request_failed("it sent no finalized head"))?);
        let listener = tokio::spawn(async move {
            while let Some(newest) = number(notices.next().await) {
                heads.send_modify(|head| *head = newest.max(*head));
            }
        });
        Ok(Self { line, genesis, head, listener: listener.abort_handle() })
    }

    pub fn head(&self) -> Result<BlockNumber, ChainError> {
        self.head.has_changed().map_err(|_| request_failed("the connection was lost"))?;
        Ok(*self.head.borrow())
    }

    /// The finalized head, as soon as it has reached `block` or `patience` has run out.
    pub async fn head_from(&self, block: BlockNumber, patience: Duration) -> Result<BlockNumber, ChainError> {
        let _ = tokio::time::timeout(patience, self.head.clone().wait_for(|head| *head >= block)).await;
        self.head()
    }

    pub fn depth(&self) -> usize {
        self.line.budget.depth()
    }

    pub async fn request<T: DeserializeOwned>(&self, method: &str, arguments: Value) -> Result<T, ChainError> {
        self.line.request(method, arguments).await
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.listener.abort();
    }
}

struct Line {
    rpc: RpcClient,
    budget: Arc<Budget>,
    limit: Duration,
}

impl Line {
    async fn open(url: &str, budget: Arc<Budget>, limit: Duration) -> Result<Self, ChainError> {
        let builder = jsonrpsee::ws_client::WsClientBuilder::new()
            .max_response_size(REPLY_LIMIT_BYTES)
            .request_timeout(limit * 2)
            .connection_timeout(limit * 2);
        let sent_at = budget.turn().await;
        match tokio::time::timeout(limit, builder.build(url)).await.map_err(|_| ChainError::ReadTimeout)? {
            Ok(client) => Ok(Self { rpc: RpcClient::new(client), budget, limit }),
            Err(error) if error.to_string().contains("status code: 429") => {
                budget.refused(sent_at);
                Err(ChainError::RateLimited)
            }
            Err(error) => Err(ChainError::Unreachable(describe(error))),
        }
    }

    async fn request<T: DeserializeOwned>(&self, method: &str, arguments: Value) -> Result<T, ChainError> {
        let arguments = serde_json::value::to_raw_value(&arguments).map_err(request_failed)?;
        let reply = self.paced(|| self.rpc.request_raw(method, Some(arguments.clone()))).await?;
        serde_json::from_str(reply.get()).map_err(|error| request_failed(format!("{method}: {error}")))
    }

    async fn paced<T, F>(&self, send: impl Fn() -> F) -> Result<T, ChainError>
    where
        F: Future<Output = Result<T, RpcError>>,
    {
        for _ in 0..TRIES_WHILE_LIMITED {
            let sent_at = self.budget.turn().await;
            match tokio::time::timeout(self.limit, send()).await.map_err(|_| ChainError::ReadTimeout)? {
                Err(RpcError::User(error)) if is_rate_limit(&error) => self.budget.refused(sent_at),
                outcome => {
                    self.budget.answered(sent_at);
                    return outcome.map_err(classify);
                }
            }
        }
        Err(ChainError::RateLimited)
    }
}

/// Inside a WebSocket there is no HTTP status, and nodes and their proxies each have a code of their own.
fn is_rate_limit(error: &UserError) -> bool {
    let message = error.message.to_lowercase();
    error.code.abs() == 429 || ["rate limit", "too many requests"].iter().any(|words| message.contains(words))
}

fn classify(error: RpcError) -> ChainError {
    const POOL_ERRORS: std::ops::Range<i32> = 1000..1100;
    let RpcError::User(error) = error else { return request_failed(error) };
    let detail = error.data.map(|data| format!(": {}", data.get().trim_matches('"'))).unwrap_or_default();
    let text = describe(error.message + &detail);
    if POOL_ERRORS.contains(&error.code) { ChainError::Refused(text) } else { ChainError::Request(text) }
}
