//! The client: its endpoints, the chain that they must serve, and the finalized head.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use scale_value::Value;
use scrutineer_config::{BlockNumber, ChainSettings};
use serde_json::json;
use tokio::sync::Mutex;

use crate::budget::Budget;
use crate::pool::Pool;
use crate::runtime::Runtimes;
use crate::socket::{Hex, Socket};
use crate::state::State;
use crate::watchdog::Watchdog;
use crate::{ChainError, needs};

const REST_BETWEEN_TRIES: Duration = Duration::from_secs(1);

pub type BlockHash = [u8; 32];

/// A client for one subnet. It reads finalized blocks only, and tasks may share it.
pub struct Client {
    pub(crate) settings: ChainSettings,
    pub(crate) endpoints: Pool,
    pub(crate) archives: Pool,
    pub(crate) runtimes: Runtimes,
    genesis: BlockHash,
    watchdog: Mutex<Watchdog>,
}

/// What to do if the endpoints refuse the first connection as one request too many.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnRefusal {
    Fail,
    KeepTrying,
}

impl Client {
    /// The first endpoint that answers decides which chain this is. Its runtime must have all that a validator needs.
    pub async fn connect(settings: &ChainSettings) -> Result<Self, ChainError> {
        Self::connect_to(settings, None, OnRefusal::Fail).await
    }

    /// As [`Self::connect`], but an endpoint with another hash than `genesis` is passed over.
    pub async fn connect_to(
        settings: &ChainSettings,
        genesis: Option<BlockHash>,
        on_refusal: OnRefusal,
    ) -> Result<Self, ChainError> {
        // They outlive each try, since they hold how long each endpoint has asked us to wait.
        let mut budgets = HashMap::new();
        loop {
            match Self::open(settings, genesis, &mut budgets).await {
                Err(ChainError::RateLimited(_)) if on_refusal == OnRefusal::KeepTrying => {
                    tokio::time::sleep(REST_BETWEEN_TRIES).await;
                }
                outcome => return outcome,
            }
        }
    }

    async fn open(
        settings: &ChainSettings,
        genesis: Option<BlockHash>,
        budgets: &mut HashMap<String, Arc<Budget>>,
    ) -> Result<Self, ChainError> {
        let mut pool = |kind, urls: Vec<String>| {
            let with_budget = |url: String| {
                let budget = budgets
                    .entry(url.clone())
                    .or_insert_with(|| Arc::new(Budget::new(settings.budget(&url))));
                (url, budget.clone())
            };
            Pool::new(
                kind,
                urls.into_iter().map(with_budget).collect(),
                Duration::from_secs(settings.timeout_s),
            )
        };
        let endpoints = pool(
            "endpoint",
            [
                vec![settings.endpoint.clone()],
                settings.fallback_endpoints.clone(),
            ]
            .concat(),
        );
        let client = Self {
            settings: settings.clone(),
            genesis: endpoints
                .with(genesis, async |socket| Ok(socket.genesis))
                .await?,
            endpoints,
            archives: pool("archive endpoint", settings.archive_endpoints.clone()),
            runtimes: Runtimes::default(),
            watchdog: Watchdog::new(Duration::from_secs(settings.stall_after_s)).into(),
        };
        let check = |state: State| async move {
            needs::check(&state.runtime, &needs::to_validate(&state.runtime))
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

    /// The newest block that the endpoint has announced as final. It costs no request.
    pub async fn finalized_head(&self) -> Result<BlockNumber, ChainError> {
        self.next_head(BlockNumber(0)).await
    }

    /// As [`Self::finalized_head`], after waiting up to one block time for the head to reach `block`.
    pub async fn next_head(&self, block: BlockNumber) -> Result<BlockNumber, ChainError> {
        self.with_endpoint(|socket| async move {
            let head = socket.head_from(block, self.block_time()).await?;
            self.watchdog
                .lock()
                .await
                .observe(head, Instant::now())
                .map(|()| head)
        })
        .await
    }

    /// Runs `read` on the state of the newest finalized block.
    pub(crate) async fn read_head<T, F>(
        &self,
        read: impl FnOnce(State) -> F,
    ) -> Result<T, ChainError>
    where
        F: Future<Output = Result<T, ChainError>>,
    {
        self.with_endpoint(|socket| async move {
            let hash = socket
                .request::<Hex>("chain_getFinalizedHead", json!([]))
                .await?
                .into_hash()?;
            read(State::open(socket, &self.runtimes, hash, &[]).await?).await
        })
        .await
    }

    pub(crate) async fn with_endpoint<T, F>(
        &self,
        work: impl FnOnce(Arc<Socket>) -> F,
    ) -> Result<T, ChainError>
    where
        F: Future<Output = Result<T, ChainError>>,
    {
        self.endpoints.with(Some(self.genesis), work).await
    }

    pub(crate) fn block_time(&self) -> Duration {
        Duration::from_millis(self.settings.block_ms)
    }

    pub(crate) fn netuid(&self) -> Value {
        number(self.settings.netuid)
    }
}

pub(crate) fn number(value: impl Into<u128>) -> Value {
    Value::u128(value.into())
}
