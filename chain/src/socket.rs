//! One WebSocket to one endpoint, and every RPC method that the client calls on it. Each request
//! waits for its turn in the budget, and has a time limit.
//!
//! subxt's `LegacyRpcMethods` carries all but two of the requests. Catch-up consists of those two:
//!
//! - [`Socket::block_hashes`] asks for a page of hashes at once. subxt's method takes one number,
//!   which would double the requests for each block.
//! - [`Socket::storage`] fetches every block's events. subxt's method decodes hex one character at
//!   a time, where `const_hex` uses SIMD.
//!
//! subxt has no budget, and does not know how an endpoint refuses requests, so pacing and retries
//! are here too. `transport` says why the WebSocket itself is ours.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use jsonrpsee::ws_client::WsClientBuilder;
use parity_scale_codec::Decode;
use scrutineer_config::{Account, BlockNumber};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use subxt::rpcs::client::{RpcClient, RpcSubscription};
use subxt::rpcs::methods::legacy::RuntimeVersion;
use subxt::rpcs::{Error as RpcError, LegacyRpcMethods, RpcConfig, UserError};
use subxt::utils::H256;
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio::time::timeout;

use crate::budget::Budget;
use crate::error::{describe, request_failed};
use crate::{BlockHash, ChainError, Refusal, transport};

const TRIES_WHILE_LIMITED: usize = 4;
/// The JSON-RPC codes with which Substrate's transaction pool refuses a call.
const POOL_ERRORS: Range<i32> = 1000..1100;

/// Storage values by key. `None` where nothing is stored.
pub(crate) type StorageValues = HashMap<Hex, Option<Hex>>;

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
        let text = <&str>::deserialize(deserializer)?;
        const_hex::decode(text)
            .map(Self)
            .map_err(serde::de::Error::custom)
    }
}

impl Hex {
    pub fn of(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }

    fn into_hash(self) -> Result<BlockHash, ChainError> {
        self.0
            .try_into()
            .map_err(|_| request_failed("a block hash is not 32 bytes long"))
    }
}

/// The types with which subxt writes requests and reads replies.
enum Subtensor {}

impl RpcConfig for Subtensor {
    type Header = Header;
    type Hash = H256;
    type AccountId = Account;
}

/// The two fields of a block's header that we use. subxt asks for `Decode`, but reads only JSON.
#[derive(Debug, Decode, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header {
    /// In hex.
    number: String,
    parent_hash: H256,
}

pub(crate) struct Socket {
    connection: Connection,
    pub genesis: BlockHash,
    /// The endpoint's finalized head, which `listener` keeps up to date at no cost in requests.
    head: watch::Receiver<BlockNumber>,
    listener: AbortHandle,
}

impl Socket {
    pub async fn open(
        url: &str,
        budget: Arc<Budget>,
        time_limit: Duration,
    ) -> Result<Self, ChainError> {
        let connection = Connection::open(url, budget, time_limit).await?;
        let methods = &connection.methods;
        let genesis = connection
            .call("chain_getBlockHash", || methods.genesis_hash())
            .await?;

        let mut notices = connection
            .call("chain_subscribeFinalizedHeads", || {
                methods.chain_subscribe_finalized_heads()
            })
            .await?;
        let first_head = timeout(time_limit, next_announced_head(&mut notices))
            .await
            .map_err(|_| ChainError::ReadTimeout)?
            .ok_or_else(|| connection.lost("it sent no finalized head"))?;

        let (sender, head) = watch::channel(first_head);
        let listener = tokio::spawn(async move {
            while let Some(newest) = next_announced_head(&mut notices).await {
                sender.send_modify(|head| *head = newest.max(*head));
            }
        });
        Ok(Self {
            connection,
            genesis: genesis.0,
            head,
            listener: listener.abort_handle(),
        })
    }

    /// The newest finalized block that the endpoint has announced.
    pub fn head(&self) -> Result<BlockNumber, ChainError> {
        // This fails once the listener has ended and dropped its half of the channel.
        self.head
            .has_changed()
            .map_err(|_| self.connection.lost("the connection was lost"))?;
        Ok(*self.head.borrow())
    }

    /// The finalized head, as soon as it has reached `block` or `patience` has run out.
    pub async fn wait_for_head(
        &self,
        block: BlockNumber,
        patience: Duration,
    ) -> Result<BlockNumber, ChainError> {
        let _ = timeout(patience, self.head.clone().wait_for(|head| *head >= block)).await;
        self.head()
    }

    /// As [`Self::wait_for_head`], but it is an error if the head does not reach `block`.
    pub async fn require_head(
        &self,
        block: BlockNumber,
        patience: Duration,
    ) -> Result<BlockNumber, ChainError> {
        let head = self.wait_for_head(block, patience).await?;
        if head < block {
            return Err(ChainError::Behind(block.since(head)));
        }
        Ok(head)
    }

    pub fn pipeline_depth(&self) -> usize {
        self.connection.budget.pipeline_depth()
    }

    /// The hashes of `count` blocks from `first` on. `None` for a block that the endpoint lacks.
    pub async fn block_hashes(
        &self,
        first: BlockNumber,
        count: u64,
    ) -> Result<Vec<Option<BlockHash>>, ChainError> {
        let numbers = Vec::from_iter(first.0..first.0.saturating_add(count));
        let hashes: Vec<Option<Hex>> = self
            .connection
            .request("chain_getBlockHash", [&numbers])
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

    /// What `block` stores under each of `keys`.
    pub async fn storage(
        &self,
        block: BlockHash,
        keys: &[&Hex],
    ) -> Result<StorageValues, ChainError> {
        #[derive(Deserialize)]
        struct ChangeSet {
            changes: Vec<(Hex, Option<Hex>)>,
        }

        let arguments = (keys, Hex::of(&block));
        let sets: Vec<ChangeSet> = self
            .connection
            .request("state_queryStorageAt", arguments)
            .await?;
        let values: StorageValues = sets.into_iter().flat_map(|set| set.changes).collect();

        // A node lists absent values too, so one that is left out must not be taken for a default.
        let is_whole = keys.iter().all(|key| values.contains_key(key));
        if !is_whole {
            return Err(request_failed(
                "the reply leaves out storage that was asked for",
            ));
        }
        Ok(values)
    }

    pub async fn finalized_hash(&self) -> Result<BlockHash, ChainError> {
        let methods = &self.connection.methods;
        let hash = self
            .connection
            .call("chain_getFinalizedHead", || {
                methods.chain_get_finalized_head()
            })
            .await?;
        Ok(hash.0)
    }

    /// The hash of the newest block, final or not.
    pub async fn best_hash(&self) -> Result<BlockHash, ChainError> {
        let methods = &self.connection.methods;
        let hash = self
            .connection
            .call("chain_getBlockHash", || methods.chain_get_block_hash(None))
            .await?;
        let hash = hash.ok_or_else(|| request_failed("the endpoint has no best block"))?;
        Ok(hash.0)
    }

    pub async fn parent_hash(&self, block: BlockHash) -> Result<BlockHash, ChainError> {
        let methods = &self.connection.methods;
        let header = self
            .connection
            .call("chain_getHeader", || {
                methods.chain_get_header(Some(H256(block)))
            })
            .await?;
        let header = header.ok_or_else(|| request_failed("a block has no header"))?;
        Ok(header.parent_hash.0)
    }

    /// A block's extrinsics, still encoded.
    pub async fn extrinsics(&self, block: BlockHash) -> Result<Vec<Hex>, ChainError> {
        let methods = &self.connection.methods;
        let details = self
            .connection
            .call("chain_getBlock", || {
                methods.chain_get_block(Some(H256(block)))
            })
            .await?;
        let details = details.ok_or_else(|| request_failed("a block has no body"))?;
        let extrinsics = details.block.extrinsics.into_iter();
        Ok(extrinsics.map(|bytes| Hex(bytes.0)).collect())
    }

    pub async fn runtime_version(&self, block: BlockHash) -> Result<RuntimeVersion, ChainError> {
        let methods = &self.connection.methods;
        self.connection
            .call("state_getRuntimeVersion", || {
                methods.state_get_runtime_version(Some(H256(block)))
            })
            .await
    }

    pub async fn call_runtime_api<T: Decode>(
        &self,
        api: &str,
        input: &[u8],
        block: BlockHash,
    ) -> Result<T, ChainError> {
        let methods = &self.connection.methods;
        let reply = self
            .connection
            .call("state_call", || {
                methods.state_call(api, Some(input), Some(H256(block)))
            })
            .await?;
        T::decode(&mut &reply[..]).map_err(request_failed)
    }

    /// Unlike the nonce in the account's storage, this one comes after those that wait in the pool.
    pub async fn next_nonce(&self, account: &Account) -> Result<u64, ChainError> {
        let methods = &self.connection.methods;
        self.connection
            .call("system_accountNextIndex", || {
                methods.system_account_next_index(account)
            })
            .await
    }

    pub async fn submit_extrinsic(&self, extrinsic: &[u8]) -> Result<(), ChainError> {
        let methods = &self.connection.methods;
        self.connection
            .call("author_submitExtrinsic", || {
                methods.author_submit_extrinsic(extrinsic)
            })
            .await?;
        Ok(())
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.listener.abort();
    }
}

/// `None` if the subscription has ended, or sends a notice that cannot be read.
async fn next_announced_head(notices: &mut RpcSubscription<Header>) -> Option<BlockNumber> {
    let header = notices.next().await?.ok()?;
    let digits = header.number.trim_start_matches("0x");
    u64::from_str_radix(digits, 16).ok().map(BlockNumber)
}

/// The JSON-RPC client, and the pacing of its requests.
struct Connection {
    rpc: RpcClient,
    methods: LegacyRpcMethods<Subtensor>,
    budget: Arc<Budget>,
    time_limit: Duration,
    /// Set if the endpoint refuses us by closing the socket.
    closed_by: Arc<OnceLock<Refusal>>,
}

impl Connection {
    async fn open(
        url: &str,
        budget: Arc<Budget>,
        time_limit: Duration,
    ) -> Result<Self, ChainError> {
        let sent_at = budget.turn().await?;
        let connecting = timeout(time_limit, transport::connect(url, budget.clone()));
        let outcome = connecting.await.map_err(|_| ChainError::ReadTimeout)?;
        if let Err(ChainError::RateLimited(refusal)) = &outcome {
            budget.refused(sent_at, refusal);
        }

        let (sender, receiver) = outcome?;
        let closed_by = receiver.closed_by.clone();
        // jsonrpsee's limit is the longer one, so that a slow reply is reported as `ReadTimeout`.
        let builder = WsClientBuilder::new().request_timeout(time_limit * 2);
        let rpc = RpcClient::new(builder.build_with_transport(sender, receiver));
        let methods = LegacyRpcMethods::new(rpc.clone());
        Ok(Self {
            rpc,
            methods,
            budget,
            time_limit,
            closed_by,
        })
    }

    /// The error for a connection that has failed: the endpoint's refusal if it gave one.
    fn lost(&self, how: impl std::fmt::Display) -> ChainError {
        match self.closed_by.get() {
            Some(refusal) => ChainError::RateLimited(refusal.clone()),
            None => request_failed(how),
        }
    }

    /// A request that subxt's methods do not carry. `arguments` must serialize as a JSON array.
    async fn request<T: DeserializeOwned>(
        &self,
        method: &str,
        arguments: impl Serialize,
    ) -> Result<T, ChainError> {
        let arguments = serde_json::value::to_raw_value(&arguments).map_err(request_failed)?;
        let reply = self
            .call(method, || {
                self.rpc.request_raw(method, Some(arguments.clone()))
            })
            .await?;
        serde_json::from_str(reply.get()).map_err(|error| unreadable_reply(method, &error))
    }

    /// Runs `send` in its turn, and again while the endpoint limits our requests. `method` names
    /// the request in errors.
    async fn call<T, F>(&self, method: &str, send: impl Fn() -> F) -> Result<T, ChainError>
    where
        F: Future<Output = Result<T, RpcError>>,
    {
        let mut tries = 0;
        loop {
            let sent_at = self.budget.turn().await?;
            let outcome = match timeout(self.time_limit, send()).await {
                Err(_) => return Err(ChainError::ReadTimeout),
                Ok(Ok(reply)) => Ok(reply),
                Ok(Err(RpcError::User(error))) => Err(classify(error)),
                Ok(Err(RpcError::Deserialization(error))) => Err(unreadable_reply(method, &error)),
                Ok(Err(other)) => return Err(self.lost(other)),
            };
            let Err(ChainError::RateLimited(refusal)) = &outcome else {
                self.budget.answered(sent_at);
                return outcome;
            };

            self.budget.refused(sent_at, refusal);
            tries += 1;
            if tries == TRIES_WHILE_LIMITED {
                return outcome;
            }
        }
    }
}

fn unreadable_reply(method: &str, error: &serde_json::Error) -> ChainError {
    request_failed(format!("{method}: {error}"))
}

/// What an error in the endpoint's reply means to us.
fn classify(error: UserError) -> ChainError {
    if let Some(refusal) = Refusal::in_reply(&error) {
        return ChainError::RateLimited(refusal);
    }

    let detail = match error.data {
        Some(data) => format!(": {}", data.get().trim_matches('"')),
        None => String::new(),
    };
    let text = describe(error.message + &detail);
    if POOL_ERRORS.contains(&error.code) {
        ChainError::Refused(text)
    } else {
        ChainError::Request(text)
    }
}
