//! One WebSocket to one endpoint. Every request waits for the budget, has a time limit, and uses a legacy method.

use std::sync::{Arc, OnceLock};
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
use crate::refusal::Refusal;
use crate::{BlockHash, ChainError, transport};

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
        const_hex::decode(<&str>::deserialize(deserializer)?)
            .map(Self)
            .map_err(serde::de::Error::custom)
    }
}

impl Hex {
    pub fn of(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }

    pub fn into_hash(self) -> Result<BlockHash, ChainError> {
        self.0
            .try_into()
            .map_err(|_| request_failed("a block hash is not 32 bytes long"))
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
        let genesis = line
            .request::<Hex>("chain_getBlockHash", json!([0]))
            .await?
            .into_hash()?;
        let (start, stop) = (
            "chain_subscribeFinalizedHeads",
            "chain_unsubscribeFinalizedHeads",
        );
        let mut notices = line
            .paced(|| line.rpc.subscribe::<Header>(start, RpcParams::new(), stop))
            .await?;
        let number = |notice: Option<Result<Header, RpcError>>| {
            u64::from_str_radix(notice?.ok()?.number.trim_start_matches("0x"), 16)
                .ok()
                .map(BlockNumber)
        };
        let first = tokio::time::timeout(limit, notices.next())
            .await
            .map_err(|_| ChainError::ReadTimeout)?;
        let (heads, head) =
            watch::channel(number(first).ok_or_else(|| line.lost("it sent no finalized head"))?);
        let listener = tokio::spawn(async move {
            while let Some(newest) = number(notices.next().await) {
                heads.send_modify(|head| *head = newest.max(*head));
            }
        });
        Ok(Self {
            line,
            genesis,
            head,
            listener: listener.abort_handle(),
        })
    }

    pub fn head(&self) -> Result<BlockNumber, ChainError> {
        self.head
            .has_changed()
            .map_err(|_| self.line.lost("the connection was lost"))?;
        Ok(*self.head.borrow())
    }

    /// The finalized head, as soon as it has reached `block` or `patience` has run out.
    pub async fn head_from(
        &self,
        block: BlockNumber,
        patience: Duration,
    ) -> Result<BlockNumber, ChainError> {
        let _ =
            tokio::time::timeout(patience, self.head.clone().wait_for(|head| *head >= block)).await;
        self.head()
    }

    pub fn depth(&self) -> usize {
        self.line.budget.depth()
    }

    pub async fn request<T: DeserializeOwned>(
        &self,
        method: &str,
        arguments: Value,
    ) -> Result<T, ChainError> {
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
    closed_by: Arc<OnceLock<Refusal>>,
}

impl Line {
    async fn open(url: &str, budget: Arc<Budget>, limit: Duration) -> Result<Self, ChainError> {
        let sent_at = budget.turn().await?;
        let connecting = tokio::time::timeout(limit, transport::connect(url, budget.clone()));
        let outcome = connecting.await.map_err(|_| ChainError::ReadTimeout)?;
        if let Err(ChainError::RateLimited(refusal)) = &outcome {
            budget.refused(sent_at, refusal);
        }

        let (sender, receiver) = outcome?;
        let closed_by = receiver.closed_by.clone();
        let builder = jsonrpsee::ws_client::WsClientBuilder::new().request_timeout(limit * 2);
        Ok(Self {
            rpc: RpcClient::new(builder.build_with_transport(sender, receiver)),
            budget,
            limit,
            closed_by,
        })
    }

    fn lost(&self, how: impl std::fmt::Display) -> ChainError {
        match self.closed_by.get() {
            Some(refusal) => ChainError::RateLimited(refusal.clone()),
            None => request_failed(how),
        }
    }

    async fn request<T: DeserializeOwned>(
        &self,
        method: &str,
        arguments: Value,
    ) -> Result<T, ChainError> {
        let arguments = serde_json::value::to_raw_value(&arguments).map_err(request_failed)?;
        let reply = self
            .paced(|| self.rpc.request_raw(method, Some(arguments.clone())))
            .await?;
        serde_json::from_str(reply.get())
            .map_err(|error| request_failed(format!("{method}: {error}")))
    }

    async fn paced<T, F>(&self, send: impl Fn() -> F) -> Result<T, ChainError>
    where
        F: Future<Output = Result<T, RpcError>>,
    {
        let mut tries = 0;
        loop {
            let sent_at = self.budget.turn().await?;
            let error = match tokio::time::timeout(self.limit, send())
                .await
                .map_err(|_| ChainError::ReadTimeout)?
            {
                Ok(reply) => {
                    self.budget.answered(sent_at);
                    return Ok(reply);
                }
                Err(RpcError::User(error)) => error,
                Err(other) => return Err(self.lost(other)),
            };
            let Some(refusal) = Refusal::in_reply(&error) else {
                self.budget.answered(sent_at);
                return Err(classify(error));
            };

            self.budget.refused(sent_at, &refusal);
            tries += 1;
            if tries == TRIES_WHILE_LIMITED {
                return Err(ChainError::RateLimited(refusal));
            }
        }
    }
}

fn classify(error: UserError) -> ChainError {
    const POOL_ERRORS: std::ops::Range<i32> = 1000..1100;
    let detail = error
        .data
        .map(|data| format!(": {}", data.get().trim_matches('"')))
        .unwrap_or_default();
    let text = describe(error.message + &detail);
    if POOL_ERRORS.contains(&error.code) {
        ChainError::Refused(text)
    } else {
        ChainError::Request(text)
    }
}
