//! The client: its endpoints, the chain that they must serve, and the finalized head.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use scale_value::Value;
use scrutineer_config::{BlockNumber, ChainSettings};
use tokio::sync::Mutex;

use crate::budget::Budget;
use crate::pool::{Endpoint, Pool};
use crate::runtime::Runtimes;
use crate::socket::Socket;
use crate::state::{State, number};
use crate::watchdog::Watchdog;
use crate::{BlockHash, ChainError};

const REST_BETWEEN_TRIES: Duration = Duration::from_secs(1);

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
    /// The first endpoint that answers decides which chain this is. Its runtime must have all that
    /// a validator needs.
    pub async fn connect(settings: &ChainSettings) -> Result<Self, ChainError> {
        Self::connect_to(settings, None, OnRefusal::Fail).await
    }

    /// As [`Self::connect`], but an endpoint with another hash than `genesis` is passed over.
    pub async fn connect_to(
        settings: &ChainSettings,
        genesis: Option<BlockHash>,
        on_refusal: OnRefusal,
    ) -> Result<Self, ChainError> {
        // The budgets outlive each try, since they hold how long each endpoint has asked us to
        // wait.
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
        let mut urls = vec![settings.endpoint.clone()];
        urls.extend_from_slice(&settings.fallback_endpoints);
        let endpoints = new_pool("endpoint", &urls, settings, budgets);
        let genesis = endpoints
            .with(genesis, async |socket| Ok(socket.genesis))
            .await?;
        let archives = new_pool(
            "archive endpoint",
            &settings.archive_endpoints,
            settings,
            budgets,
        );

        let client = Self {
            settings: settings.clone(),
            endpoints,
            archives,
            runtimes: Runtimes::default(),
            genesis,
            watchdog: Watchdog::new(Duration::from_secs(settings.stall_after_s)).into(),
        };

        // A fault moves the pool on to its next endpoint, so each fallback gets a try.
        let mut outcome = client.check_runtime().await;
        for _ in &settings.fallback_endpoints {
            if outcome.as_ref().is_err_and(ChainError::is_endpoint_fault) {
                outcome = client.check_runtime().await;
            }
        }
        outcome.map(|()| client)
    }

    async fn check_runtime(&self) -> Result<(), ChainError> {
        self.read_head(|state| async move {
            let needs = state.runtime.needs_to_validate();
            state.runtime.require(&needs)
        })
        .await
    }

    pub fn genesis(&self) -> BlockHash {
        self.genesis
    }

    /// The newest block that the endpoint has announced as final. It costs no request.
    pub async fn finalized_head(&self) -> Result<BlockNumber, ChainError> {
        self.next_head(BlockNumber(0)).await
    }

    /// As [`Self::finalized_head`], after waiting up to one block time for the head to reach
    /// `block`.
    pub async fn next_head(&self, block: BlockNumber) -> Result<BlockNumber, ChainError> {
        self.with_endpoint(|socket| async move {
            let head = socket.wait_for_head(block, self.block_time()).await?;
            let mut watchdog = self.watchdog.lock().await;
            watchdog.observe(head, Instant::now())?;
            Ok(head)
        })
        .await
    }

    /// The time between two blocks that the runtime states, or else that of the settings. It is for
    /// commands that have no node file to say so.
    pub async fn stated_block_time(&self) -> Result<Duration, ChainError> {
        let slot_ms = self
            .read_head(|state| async move { Ok(state.runtime.slot_ms()) })
            .await?;
        Ok(slot_ms.map_or(self.block_time(), Duration::from_millis))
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
            let hash = socket.finalized_hash().await?;
            let state = State::open(socket, &self.runtimes, hash).await?;
            read(state).await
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

    /// The netuid as an argument of a call.
    pub(crate) fn netuid(&self) -> Value {
        number(self.settings.netuid)
    }
}

/// A URL that is listed twice, in one pool or in two, has one budget.
fn new_pool(
    kind: &'static str,
    urls: &[String],
    settings: &ChainSettings,
    budgets: &mut HashMap<String, Arc<Budget>>,
) -> Pool {
    let mut endpoints = Vec::new();
    for url in urls {
        let budget = budgets
            .entry(url.clone())
            .or_insert_with(|| Arc::new(Budget::new(settings.budget(url))));
        endpoints.push(Endpoint {
            url: url.clone(),
            budget: budget.clone(),
        });
    }
    Pool::new(kind, endpoints, Duration::from_secs(settings.timeout_s))
}
