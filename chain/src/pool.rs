//! Endpoints of one chain, of which one is in use. When it fails, the next takes over.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;

use crate::budget::Budget;
use crate::socket::Socket;
use crate::{BlockHash, ChainError};

pub(crate) struct Endpoint {
    pub url: String,
    pub budget: Arc<Budget>,
}

pub(crate) struct Pool {
    /// What the log calls the endpoints. It names each by number, since a URL may hold a key.
    kind: &'static str,
    endpoints: Vec<Endpoint>,
    time_limit: Duration,
    in_use: Mutex<InUse>,
}

#[derive(Default)]
struct InUse {
    /// Counts the endpoints given up on, and so picks the one in use. Of many tasks that fail in
    /// one generation, only the first moves on to the next endpoint.
    generation: usize,
    socket: Option<Arc<Socket>>,
}

/// A socket, and the generation in which it was handed out.
struct Lease {
    socket: Arc<Socket>,
    generation: usize,
}

impl Pool {
    pub fn new(kind: &'static str, endpoints: Vec<Endpoint>, time_limit: Duration) -> Self {
        Self {
            kind,
            endpoints,
            time_limit,
            in_use: Mutex::default(),
        }
    }

    pub fn len(&self) -> usize {
        self.endpoints.len()
    }

    /// Runs `work` on the endpoint in use. If it fails by the endpoint's fault, later calls go to
    /// the next endpoint.
    pub async fn with<T, F>(
        &self,
        genesis: Option<BlockHash>,
        work: impl FnOnce(Arc<Socket>) -> F,
    ) -> Result<T, ChainError>
    where
        F: Future<Output = Result<T, ChainError>>,
    {
        let Lease { socket, generation } = self.lease(genesis).await?;
        let outcome = Box::pin(work(socket)).await;

        let fault = match &outcome {
            Err(error) if error.is_endpoint_fault() => error.clone(),
            _ => return outcome,
        };
        let mut in_use = self.in_use.lock().await;
        if in_use.generation == generation {
            self.give_up(&mut in_use, &fault);
        }
        outcome
    }

    /// The open socket, or else a new one.
    async fn lease(&self, genesis: Option<BlockHash>) -> Result<Lease, ChainError> {
        let mut in_use = self.in_use.lock().await;
        let is_closed = in_use
            .socket
            .as_ref()
            .is_some_and(|socket| socket.head().is_err());
        if is_closed {
            // Proxies close old sockets, which says nothing against the endpoint. A whole lap
            // starts a new generation on the same one.
            in_use.generation += self.len();
            in_use.socket = None;
        }

        let socket = match in_use.socket.clone() {
            Some(socket) => socket,
            None => self.connect(&mut in_use, genesis).await?,
        };
        Ok(Lease {
            socket,
            generation: in_use.generation,
        })
    }

    /// Tries each endpoint once, and keeps the first that serves the right chain.
    async fn connect(
        &self,
        in_use: &mut InUse,
        genesis: Option<BlockHash>,
    ) -> Result<Arc<Socket>, ChainError> {
        let mut reported = ChainError::Unreachable("no endpoint is listed".into());
        for _ in &self.endpoints {
            let Endpoint { url, budget } = &self.endpoints[in_use.generation % self.len()];
            let error = match Socket::open(url, budget.clone(), self.time_limit).await {
                Ok(socket) if genesis.is_none_or(|genesis| genesis == socket.genesis) => {
                    let socket = Arc::new(socket);
                    in_use.socket = Some(socket.clone());
                    return Ok(socket);
                }
                Ok(_) => ChainError::OtherChain,
                Err(unreachable) => unreachable,
            };
            self.give_up(in_use, &error);

            // An endpoint that refuses is alive, so the caller may want to wait for it.
            if !matches!(reported, ChainError::RateLimited(_)) {
                reported = error;
            }
        }
        Err(reported)
    }

    fn give_up(&self, in_use: &mut InUse, why: &ChainError) {
        if self.len() > 1 {
            let number = in_use.generation % self.len() + 1;
            tracing::warn!("leaving {} {number} of {}: {why}", self.kind, self.len());
        }
        in_use.generation += 1;
        in_use.socket = None;
    }
}
