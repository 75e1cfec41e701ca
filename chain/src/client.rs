//! The connection to one endpoint. Every request has a time limit, and a broken socket is replaced.

use std::sync::Arc;
use std::time::Duration;

use scale_value::Value;
use scrutineer_config::{BlockNumber, ChainSettings};
use subxt::backend::LegacyBackend;
use subxt::error::StorageError;
use subxt::ext::scale_decode::DecodeAsType;
use subxt::rpcs::RpcClient;
use subxt::{OnlineClient, OnlineClientAtBlock, PolkadotConfig};
use tokio::sync::Mutex;

use crate::ChainError;
use crate::error::{describe, request_failed};
use crate::names::Name;

pub type BlockHash = [u8; 32];

pub(crate) type Connection = OnlineClient<PolkadotConfig>;
pub(crate) type AtBlock = OnlineClientAtBlock<PolkadotConfig>;

const READ_LIMIT: Duration = Duration::from_secs(60);

/// A client for one subnet. It reads finalized blocks only.
pub struct Client {
    pub(crate) settings: ChainSettings,
    genesis: BlockHash,
    connection: Mutex<Option<Connection>>,
}

impl Client {
    pub async fn connect(settings: &ChainSettings) -> Result<Self, ChainError> {
        let connection = open(&settings.endpoint).await?;
        Ok(Self {
            settings: settings.clone(),
            genesis: connection.genesis_hash().0,
            connection: Some(connection).into(),
        })
    }

    pub fn genesis(&self) -> BlockHash {
        self.genesis
    }

    pub async fn finalized_head(&self) -> Result<BlockNumber, ChainError> {
        self.read_head(async |at| Ok(BlockNumber(at.block_number()))).await
    }

    /// Runs `read` on the state of the newest finalized block.
    pub(crate) async fn read_head<T, F>(&self, read: impl FnOnce(AtBlock) -> F) -> Result<T, ChainError>
    where
        F: Future<Output = Result<T, ChainError>>,
    {
        self.read(|connection| async move { read(connection.at_current_block().await.map_err(request_failed)?).await })
            .await
    }

    pub(crate) async fn read<T, F>(&self, read: impl FnOnce(Connection) -> F) -> Result<T, ChainError>
    where
        F: Future<Output = Result<T, ChainError>>,
    {
        self.within(READ_LIMIT, ChainError::ReadTimeout, read).await
    }

    pub(crate) async fn within<T, F>(
        &self,
        limit: Duration,
        on_timeout: ChainError,
        work: impl FnOnce(Connection) -> F,
    ) -> Result<T, ChainError>
    where
        F: Future<Output = Result<T, ChainError>>,
    {
        let connection = self.connection().await?;
        let outcome = tokio::time::timeout(limit, Box::pin(work(connection))).await.unwrap_or(Err(on_timeout));
        if matches!(outcome, Err(ChainError::Request(_) | ChainError::ReadTimeout | ChainError::FinalityTimeout)) {
            self.connection.lock().await.take();
        }
        outcome
    }

    async fn connection(&self) -> Result<Connection, ChainError> {
        let mut slot = self.connection.lock().await;
        if let Some(connection) = &*slot {
            return Ok(connection.clone());
        }
        let connection = open(&self.settings.endpoint).await?;
        if connection.genesis_hash().0 != self.genesis {
            return Err(ChainError::OtherChain);
        }
        Ok(slot.insert(connection).clone())
    }

    pub(crate) fn netuid(&self) -> Value {
        number(self.settings.netuid)
    }
}

async fn open(endpoint: &str) -> Result<Connection, ChainError> {
    let connect = async {
        // The node file has already chosen between ws and wss.
        let rpc = RpcClient::from_insecure_url(endpoint).await.map_err(describe)?;
        // Left to choose, subxt would use chainHead on mainnet, a path that no test here covers.
        OnlineClient::from_backend(Arc::new(LegacyBackend::builder().build(rpc))).await.map_err(describe)
    };
    let outcome = tokio::time::timeout(READ_LIMIT, connect).await.map_err(|_| ChainError::ReadTimeout)?;
    outcome.map_err(ChainError::Unreachable)
}

pub(crate) fn number(value: impl Into<u128>) -> Value {
    Value::u128(value.into())
}

/// A storage value, or its default. Decoding by type sees through newtypes such as `NetUid`.
pub(crate) async fn try_fetch<T: DecodeAsType>(
    at: &AtBlock,
    item: Name,
    keys: Vec<Value>,
) -> Result<Option<T>, ChainError> {
    let address = subxt::dynamic::storage::<Vec<Value>, T>(item.0, item.1);
    match at.storage().try_fetch(address, keys).await {
        Ok(value) => value.map(|value| value.decode()).transpose().map_err(|error| incompatible(item, error)),
        Err(error @ StorageError::CannotFetchValue(_)) => Err(request_failed(error)),
        Err(error) => Err(incompatible(item, error)),
    }
}

pub(crate) async fn fetch<T: DecodeAsType>(at: &AtBlock, item: Name, keys: Vec<Value>) -> Result<T, ChainError> {
    try_fetch(at, item, keys).await?.ok_or_else(|| incompatible(item, "it has no value"))
}

pub(crate) fn incompatible(item: Name, error: impl std::fmt::Display) -> ChainError {
    ChainError::Incompatible(item.1, describe(error))
}
