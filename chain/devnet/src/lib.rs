//! A loopback chain that serves real Subtensor metadata over JSON-RPC and applies Subtensor's rules
//! for transfers, commitments and weights. It has one subnet and no consensus.
//!
//! It shares no code with the client, so that a mistake in one shows against the other.

mod beacon;
mod call;
mod chain;
mod codec;
mod rpc;
mod state;
mod storage;
mod transaction;
mod weights;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use jsonrpsee::server::{Server, ServerHandle};
use scrutineer_config::Drand;
use tokio::sync::Mutex;
use tokio::time::MissedTickBehavior;

pub const NETUID: u16 = 1;

/// The hotkeys of uids 0 to 4. The first owns the subnet and validates. Each has the coldkey `<uri>//stash`.
pub const NEURONS: [&str; 5] = ["//Alice", "//Bob", "//Charlie", "//Dave", "//Eve"];

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    pub listen: SocketAddr,
    pub block_ms: u64,
    pub commit_reveal: bool,
    /// Blocks in an epoch.
    pub tempo: u16,
    /// The least version key that weights may carry.
    pub version_key: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self { listen: ([127, 0, 0, 1], 0).into(), block_ms: 1000, commit_reveal: true, tempo: 20, version_key: 0 }
    }
}

/// Ways in which one endpoint falls short of the chain behind it.
#[derive(Debug, Clone, Copy, Default)]
#[non_exhaustive]
pub struct Faults {
    /// It forgets the state of older blocks, as a lite node does.
    pub keeps_blocks: Option<u64>,
    /// It still answers, but its finalized head never passes this block.
    pub stops_at_block: Option<u64>,
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DevnetError {
    #[error("the dev chain's keys are public, so it listens on loopback only, not on {0}")]
    NotLoopback(SocketAddr),
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, std::io::Error),
    #[error("the dev chain does not fit its metadata: {0}")]
    Metadata(String),
}

/// A running chain. Dropping it stops the chain.
pub struct Devnet {
    address: SocketAddr,
    author: tokio::task::JoinHandle<()>,
    chain: Arc<Mutex<chain::Chain>>,
    servers: Vec<ServerHandle>,
}

impl Devnet {
    pub async fn start(options: Options) -> Result<Self, DevnetError> {
        if !options.listen.ip().is_loopback() {
            return Err(DevnetError::NotLoopback(options.listen));
        }
        let chain = Arc::new(Mutex::new(chain::Chain::new(&options, unix_ms())?));
        let (address, server) = serve(options.listen, chain.clone(), Faults::default()).await?;

        let mut slots = tokio::time::interval(Duration::from_millis(options.block_ms.max(1)));
        slots.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let authored = chain.clone();
        let author = tokio::spawn(async move {
            loop {
                slots.tick().await;
                if let Err(error) = authored.lock().await.author_block(unix_ms()) {
                    return tracing::error!("the dev chain stopped: {error}");
                }
            }
        });
        Ok(Self { address, author, chain, servers: vec![server] })
    }

    /// Serves the same chain on another port, and returns its URL.
    pub async fn add_endpoint(&mut self, faults: Faults) -> Result<String, DevnetError> {
        let (address, server) = serve(SocketAddr::new(self.address.ip(), 0), self.chain.clone(), faults).await?;
        self.servers.push(server);
        Ok(format!("ws://{address}"))
    }

    pub fn endpoint(&self) -> String {
        format!("ws://{}", self.address)
    }

    /// The beacon that this chain follows in place of quicknet.
    pub fn drand(&self) -> Drand {
        beacon::settings()
    }
}

impl Drop for Devnet {
    fn drop(&mut self) {
        self.author.abort();
    }
}

async fn serve(
    listen: SocketAddr,
    chain: Arc<Mutex<chain::Chain>>,
    faults: Faults,
) -> Result<(SocketAddr, ServerHandle), DevnetError> {
    let listen_failed = |error| DevnetError::Listen(listen, error);
    let server = Server::builder().build(listen).await.map_err(listen_failed)?;
    Ok((server.local_addr().map_err(listen_failed)?, server.start(rpc::methods(chain, faults).map_err(codec::misfit)?)))
}

fn unix_ms() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as u64)
}
