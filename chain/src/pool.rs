//! Endpoints of one chain, of which one is in use. When it fails, the next takes over.

use std::sync::Arc;
use std::time::Duration;

use subxt::backend::LegacyBackend;
use subxt::rpcs::RpcClient;
use subxt::{OnlineClient, PolkadotConfig};
use tokio::sync::Mutex;

use crate::error::describe;
use crate::{BlockHash, ChainError};

pub(crate) type Connection = OnlineClient<PolkadotConfig>;

pub(crate) struct Pool {
    endpoints: Vec<String>,
    connect_limit: Duration,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Counts the endpoints given up on. It picks the one in use, and lets many tasks fail over once.
    generation: usize,
    connection: Option<Connection>,
}

impl Pool {
    pub fn new(endpoints: impl IntoIterator<Item = String>, connect_limit: Duration) -> Self {
        Self { endpoints: endpoints.into_iter().collect(), connect_limit, state: Mutex::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.endpoints.is_empty()
    }

    /// A connection and its generation. Where there is none, each endpoint is tried once.
    pub async fn lease(&self, genesis: Option<BlockHash>) -> Result<(Connection, usize), ChainError> {
        let mut state = self.state.lock().await;
        if let Some(connection) = &state.connection {
            return Ok((connection.clone(), state.generation));
        }
        let mut error = ChainError::Unreachable("no endpoint is listed".into());
        for _ in &self.endpoints {
            match self.open(state.generation).await {
                Ok(connection) if genesis.is_none_or(|genesis| genesis == connection.genesis_hash().0) => {
                    return Ok((state.connection.insert(connection).clone(), state.generation));
                }
                Ok(_) => error = ChainError::OtherChain,
                Err(unreachable) => error = unreachable,
            }
            self.give_up(&mut state, &error);
        }
        Err(error)
    }

    /// Does nothing if another task has already moved on from `generation`.
    pub async fn fail_over(&self, generation: usize, why: &ChainError) {
        let mut state = self.state.lock().await;
        if state.generation == generation {
            self.give_up(&mut state, why);
        }
    }

    fn give_up(&self, state: &mut State, why: &ChainError) {
        // By number, since a URL may hold a key.
        if self.endpoints.len() > 1 {
            tracing::warn!(
                "leaving endpoint {} of {}: {why}",
                state.generation % self.endpoints.len() + 1,
                self.endpoints.len()
            );
        }
        *state = State { generation: state.generation + 1, connection: None };
    }

    async fn open(&self, generation: usize) -> Result<Connection, ChainError> {
        let connect = async {
            // The node file has already chosen between ws and wss.
            let rpc = RpcClient::from_insecure_url(&self.endpoints[generation % self.endpoints.len()])
                .await
                .map_err(describe)?;
            // Left to choose, subxt would use chainHead on mainnet, a path that no test here covers.
            OnlineClient::from_backend(Arc::new(LegacyBackend::builder().build(rpc))).await.map_err(describe)
        };
        let outcome = tokio::time::timeout(self.connect_limit, connect).await.map_err(|_| ChainError::ReadTimeout)?;
        outcome.map_err(ChainError::Unreachable)
    }
}
