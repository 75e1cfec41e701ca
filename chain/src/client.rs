//! The client and its reads. Each has a time limit, and after a failure the next goes to another endpoint.

use std::time::{Duration, Instant};

use scale_value::Value;
use scrutineer_config::{BlockNumber, ChainSettings};
use subxt::error::StorageError;
use subxt::ext::scale_decode::DecodeAsType;
use subxt::{OnlineClientAtBlock, PolkadotConfig};
use tokio::sync::Mutex;

use crate::error::{describe, request_failed};
use crate::names::Name;
use crate::pool::{Connection, Pool};
use crate::watchdog::Watchdog;
use crate::{ChainError, runtime};

pub type BlockHash = [u8; 32];

pub(crate) type AtBlock = OnlineClientAtBlock<PolkadotConfig>;

/// A client for one subnet. It reads finalized blocks only.
pub struct Client {
    pub(crate) settings: ChainSettings,
    pub(crate) endpoints: Pool,
    pub(crate) archives: Pool,
    genesis: BlockHash,
    watchdog: Mutex<Watchdog>,
}

impl Client {
    /// The first endpoint that answers decides which chain this is. Its runtime must have all that a validator needs.
    pub async fn connect(settings: &ChainSettings) -> Result<Self, ChainError> {
        let limit = Duration::from_secs(settings.timeout_s);
        let endpoints =
            Pool::new([settings.endpoint.clone()].into_iter().chain(settings.fallback_endpoints.clone()), limit);
        let client = Self {
            settings: settings.clone(),
            genesis: endpoints.lease(None).await?.0.genesis_hash().0,
            endpoints,
            archives: Pool::new(settings.archive_endpoints.clone(), limit),
            watchdog: Watchdog::new(Duration::from_secs(settings.stall_after_s)).into(),
        };
        let check = |at: AtBlock| async move {
            [runtime::TO_FOLLOW, runtime::TO_SET_WEIGHTS]
                .iter()
                .try_for_each(|needs| needs.check(at.metadata_ref(), at.spec_version()))
        };
        let mut outcome = client.read_head(check).await;
        for _ in &settings.fallback_endpoints {
            if outcome.as_ref().is_err_and(ChainError::is_the_endpoints) {
                outcome = client.read_head(check).await;
            }
        }
        outcome.map(|()| client)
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
        self.read(&self.endpoints, |connection| async move {
            let at = connection.at_current_block().await.map_err(request_failed)?;
            self.watchdog.lock().await.observe(BlockNumber(at.block_number()), Instant::now())?;
            read(at).await
        })
        .await
    }

    pub(crate) async fn read<T, F>(&self, pool: &Pool, read: impl FnOnce(Connection) -> F) -> Result<T, ChainError>
    where
        F: Future<Output = Result<T, ChainError>>,
    {
        self.within(pool, Duration::from_secs(self.settings.timeout_s), ChainError::ReadTimeout, read).await
    }

    pub(crate) async fn within<T, F>(
        &self,
        pool: &Pool,
        limit: Duration,
        on_timeout: ChainError,
        work: impl FnOnce(Connection) -> F,
    ) -> Result<T, ChainError>
    where
        F: Future<Output = Result<T, ChainError>>,
    {
        let (connection, generation) = pool.lease(Some(self.genesis)).await?;
        let outcome = tokio::time::timeout(limit, Box::pin(work(connection))).await.unwrap_or(Err(on_timeout));
        if let Some(error) = outcome.as_ref().err().filter(|error| error.is_the_endpoints()).cloned() {
            pool.fail_over(generation, &error).await;
        }
        outcome
    }

    pub(crate) fn netuid(&self) -> Value {
        number(self.settings.netuid)
    }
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
