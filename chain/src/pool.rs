//! Endpoints of one chain, of which one is in use. When it fails, the next takes over.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;

use crate::budget::Budget;
use crate::socket::Socket;
use crate::{BlockHash, ChainError};

pub(crate) struct Pool {
    /// What the log calls them. It names each by number, since a URL may hold a key.
    kind: &'static str,
    endpoints: Vec<(String, Arc<Budget>)>,
    limit: Duration,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Counts the endpoints given up on. It picks the one in use, and lets many tasks fail over once.
    generation: usize,
    socket: Option<Arc<Socket>>,
}

impl Pool {
    pub fn new(kind: &'static str, endpoints: Vec<(String, Arc<Budget>)>, limit: Duration) -> Self {
        Self {
            kind,
            endpoints,
            limit,
            state: Mutex::default(),
        }
    }

    pub fn len(&self) -> usize {
        self.endpoints.len()
    }

    /// Runs `work` on the endpoint in use. After a failure that another might not have, the next call goes there.
    pub async fn with<T, F>(
        &self,
        genesis: Option<BlockHash>,
        work: impl FnOnce(Arc<Socket>) -> F,
    ) -> Result<T, ChainError>
    where
        F: Future<Output = Result<T, ChainError>>,
    {
        let (socket, generation) = self.lease(genesis).await?;
        let outcome = Box::pin(work(socket)).await;
        if let Some(error) = outcome
            .as_ref()
            .err()
            .filter(|error| error.is_the_endpoints())
            .cloned()
        {
            let mut state = self.state.lock().await;
            if state.generation == generation {
                self.give_up(&mut state, &error);
            }
        }
        outcome
    }

    /// Where there is no connection, each endpoint is tried once.
    async fn lease(&self, genesis: Option<BlockHash>) -> Result<(Arc<Socket>, usize), ChainError> {
        let mut state = self.state.lock().await;
        match &state.socket {
            Some(socket) if socket.head().is_ok() => return Ok((socket.clone(), state.generation)),
            // Proxies close old sockets, which says nothing against the endpoint.
            Some(_) => {
                *state = State {
                    generation: state.generation + self.len(),
                    socket: None,
                }
            }
            None => {}
        }
        let mut outcome = ChainError::Unreachable("no endpoint is listed".into());
        for _ in &self.endpoints {
            let (url, budget) = &self.endpoints[state.generation % self.len()];
            let error = match Socket::open(url, budget.clone(), self.limit).await {
                Ok(socket) if genesis.is_none_or(|genesis| genesis == socket.genesis) => {
                    return Ok((state.socket.insert(socket.into()).clone(), state.generation));
                }
                Ok(_) => ChainError::OtherChain,
                Err(unreachable) => unreachable,
            };
            self.give_up(&mut state, &error);
            // An endpoint that refuses is alive, so the caller may want to wait for it.
            if !matches!(outcome, ChainError::RateLimited(_)) {
                outcome = error;
            }
        }
        Err(outcome)
    }

    fn give_up(&self, state: &mut State, why: &ChainError) {
        if self.len() > 1 {
            tracing::warn!(
                "leaving {} {} of {}: {why}",
                self.kind,
                state.generation % self.len() + 1,
                self.len()
            );
        }
        *state = State {
            generation: state.generation + 1,
            socket: None,
        };
    }
}
