//! One address at which the chain is served, and the ways in which it falls short of the chain behind it.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use jsonrpsee::server::{
    Methods, Server, ServerConfig, serve_with_graceful_shutdown, stop_channel,
};
use jsonrpsee::types::ErrorObjectOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, watch};
use tokio::task::{AbortHandle, JoinSet};

use crate::chain::Chain;
use crate::codec::misfit;
use crate::switch::{Action, EndpointFault};
use crate::{DevnetError, Switch, rpc, unix_ms};

const RELAY_BUFFER_BYTES: usize = 256 << 10;

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Faults {
    pub keeps_blocks: Option<u64>,
    pub drops_after_submit: bool,
    pub loses_transactions: bool,
    stalls_at: Option<u64>,
    lag: u64,
    finality_every: u64,
    is_silent: bool,
    rate_limit: Option<u64>,
    retry_after_s: Option<u64>,
    is_forbidden: bool,
}

/// A WebSocket frame that closes with code 1008.
const POLICY_CLOSE: [u8; 4] = [0x88, 0x02, 0x03, 0xf0];

impl Faults {
    /// The answer to a request past the rate limit: a plain node's, or the public gateway's.
    pub fn refusal(&self) -> ErrorObjectOwned {
        match self.retry_after_s {
            None => ErrorObjectOwned::owned(-32999, "RPC rate limit exceeded", None::<()>),
            Some(seconds) => {
                let data = serde_json::json!({"policy": "requests", "retry_after": seconds});
                ErrorObjectOwned::owned(-32005, "Request denied", Some(data))
            }
        }
    }

    pub fn finalized(&self, chain: &Chain) -> u64 {
        let head = chain
            .finalized()
            .saturating_sub(self.lag)
            .min(self.stalls_at.unwrap_or(u64::MAX));
        head - head % self.finality_every.max(1)
    }
}

/// What an endpoint's connections share.
pub(crate) struct Front {
    pub chain: Arc<Mutex<Chain>>,
    pub faults: watch::Sender<Faults>,
    /// Each change drops every socket.
    pub cut: watch::Sender<()>,
    /// Each change closes every socket as a gateway does for a breach of its policy.
    expel: watch::Sender<()>,
    requests: AtomicU64,
    /// When the present second began, and the requests in it.
    window: std::sync::Mutex<(Instant, u64)>,
}

impl Front {
    pub fn faults(&self) -> Faults {
        *self.faults.borrow()
    }

    /// Counts a request, and says whether the rate limit lets it through.
    pub fn admit(&self) -> bool {
        self.requests.fetch_add(1, Ordering::Relaxed);
        let mut window = self.window.lock().unwrap_or_else(PoisonError::into_inner);
        *window = if window.0.elapsed() < Duration::from_secs(1) {
            (window.0, window.1 + 1)
        } else {
            (Instant::now(), 1)
        };
        self.faults()
            .rate_limit
            .is_none_or(|limit| window.1 <= limit)
    }
}

/// Dropping it closes the address and its sockets.
pub struct Endpoint {
    address: SocketAddr,
    front: Arc<Front>,
    server: AbortHandle,
}

impl Endpoint {
    pub(crate) async fn serve(
        listen: SocketAddr,
        chain: Arc<Mutex<Chain>>,
    ) -> Result<Self, DevnetError> {
        if !listen.ip().is_loopback() {
            return Err(DevnetError::NotLoopback(listen));
        }
        let listen_failed = |error| DevnetError::Listen(listen, error);
        let listener = TcpListener::bind(listen).await.map_err(listen_failed)?;
        let address = listener.local_addr().map_err(listen_failed)?;
        let (faults, cut, expel, requests) = Default::default();
        let front = Arc::new(Front {
            chain,
            faults,
            cut,
            expel,
            requests,
            window: (Instant::now(), 0).into(),
        });
        let methods = rpc::methods(front.clone()).map_err(misfit)?;
        let server = tokio::spawn(accept(listener, front.clone(), methods.into())).abort_handle();
        Ok(Self {
            address,
            front,
            server,
        })
    }

    pub fn url(&self) -> String {
        format!("ws://{}", self.address)
    }

    /// The connections and requests so far, refused ones too.
    pub fn requests(&self) -> u64 {
        self.front.requests.load(Ordering::Relaxed)
    }

    pub(crate) fn chain(&self) -> Arc<Mutex<Chain>> {
        self.front.chain.clone()
    }

    /// Waits for the switch's block and throws it. A change to the chain's state is final when this returns.
    pub async fn switch(&self, switch: &Switch) -> Result<(), DevnetError> {
        self.until(|chain| chain.best() + 1 >= switch.at_block)
            .await;
        let mut chain = self.front.chain.lock().await;
        let blocks_to_settle = match switch.action.clone() {
            Action::Endpoint(fault) => {
                self.throw(fault, &chain);
                0
            }
            Action::Mend => {
                self.front.faults.send_replace(Faults::default());
                chain.mend();
                0
            }
            Action::Skip { blocks } => {
                return (0..blocks).try_for_each(|_| chain.author_block(unix_ms()));
            }
            Action::Chain(fault) => chain.throw(fault)?,
            Action::Subnet(change) => chain.change(change).map(|()| 1)?,
        };
        let settled = chain.best() + blocks_to_settle;
        drop(chain);
        self.until(|chain| blocks_to_settle == 0 || chain.finalized() >= settled)
            .await;
        Ok(())
    }

    async fn until(&self, holds: impl Fn(&Chain) -> bool) {
        let mut new_block = self.front.chain.lock().await.new_block.subscribe();
        while !holds(&*self.front.chain.lock().await) && new_block.changed().await.is_ok() {}
    }

    fn throw(&self, fault: EndpointFault, chain: &Chain) {
        self.front.faults.send_modify(|faults| match fault {
            EndpointFault::KeepBlocks { blocks } => faults.keeps_blocks = Some(blocks),
            EndpointFault::Stall { block } => faults.stalls_at = block.or(Some(chain.finalized())),
            EndpointFault::Lag { blocks } => faults.lag = blocks,
            EndpointFault::FinalityEvery { blocks } => faults.finality_every = blocks.get(),
            EndpointFault::Silent => faults.is_silent = true,
            EndpointFault::RateLimit { per_second } => faults.rate_limit = Some(per_second),
            EndpointFault::RetryAfter { seconds } => faults.retry_after_s = Some(seconds),
            EndpointFault::Forbid => faults.is_forbidden = true,
            EndpointFault::CloseSockets => self.front.expel.send_replace(()),
            EndpointFault::DropSockets => self.front.cut.send_replace(()),
            EndpointFault::DropAfterSubmit => faults.drops_after_submit = true,
            EndpointFault::LoseTransactions => faults.loses_transactions = true,
        });
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn accept(listener: TcpListener, front: Arc<Front>, methods: Methods) {
    let (stop, _keep_running) = stop_channel();
    let config = ServerConfig::builder()
        .max_connections(1024)
        .max_response_body_size(64 << 20)
        .build();
    let services = Server::builder().set_config(config).to_service_builder();
    let mut tasks = JoinSet::new();
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        while tasks.try_join_next().is_some() {}
        if !front.admit() || front.faults().is_forbidden {
            tasks.spawn(refuse(socket, front.faults()));
            continue;
        }
        let (near, far) = tokio::io::duplex(RELAY_BUFFER_BYTES);
        let service = services.clone().build(methods.clone(), stop.clone());
        tasks.spawn(relay(socket, near, front.clone()));
        tasks.spawn(async {
            drop(serve_with_graceful_shutdown(far, service, std::future::pending::<()>()).await)
        });
    }
}

async fn refuse(mut socket: TcpStream, faults: Faults) {
    // Closing a socket with its request unread would reset it, and the answer could be lost.
    let _ = socket.read(&mut [0; 8192]).await;
    let status = if faults.is_forbidden {
        "403 Forbidden"
    } else {
        "429 Too Many Requests"
    };
    let wait = faults
        .retry_after_s
        .map(|seconds| format!("Retry-After: {seconds}\r\n"))
        .unwrap_or_default();
    let answer =
        format!("HTTP/1.1 {status}\r\n{wait}Content-Length: 0\r\nConnection: close\r\n\r\n");
    let _ = socket.write_all(answer.as_bytes()).await;
}

async fn relay(mut socket: TcpStream, server: DuplexStream, front: Arc<Front>) {
    let _ = socket.set_nodelay(true);
    let mut expel = front.expel.subscribe();
    tokio::select! {
        () = copy(&mut socket, server, &front) => return,
        _ = expel.changed() => {}
    }
    let _ = socket.write_all(&POLICY_CLOSE).await;
    let _ = tokio::io::copy(&mut socket, &mut tokio::io::sink()).await;
}

/// Every byte passes through here, so that a socket can be frozen or cut as a network would do it.
async fn copy(socket: &mut TcpStream, mut server: DuplexStream, front: &Front) {
    let mut faults = front.faults.subscribe();
    let mut cut = front.cut.subscribe();
    let copy = tokio::io::copy_bidirectional_with_sizes(
        socket,
        &mut server,
        RELAY_BUFFER_BYTES,
        RELAY_BUFFER_BYTES,
    );
    let mut copy = std::pin::pin!(copy);
    loop {
        let is_silent = faults.borrow_and_update().is_silent;
        tokio::select! {
            biased;
            _ = cut.changed() => return,
            _ = faults.changed() => {}
            _ = &mut copy, if !is_silent => return,
        }
    }
}
