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
    _server: jsonrpsee::server::ServerHandle,
}

impl Devnet {
    pub async fn start(options: Options) -> Result<Self, DevnetError> {
        if !options.listen.ip().is_loopback() {
            return Err(DevnetError::NotLoopback(options.listen));
        }
        let chain = Arc::new(Mutex::new(chain::Chain::new(&options, unix_ms())?));
        let listen_failed = |error| DevnetError::Listen(options.listen, error);
        let server = jsonrpsee::server::Server::builder().build(options.listen).await.map_err(listen_failed)?;
        let address = server.local_addr().map_err(listen_failed)?;
        let server = server.start(rpc::methods(chain.clone()).map_err(codec::misfit)?);

        let mut slots = tokio::time::interval(Duration::from_millis(options.block_ms.max(1)));
        slots.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let author = tokio::spawn(async move {
            loop {
                slots.tick().await;
                if let Err(error) = chain.lock().await.author_block(unix_ms()) {
                    return tracing::error!("the dev chain stopped: {error}");
                }
            }
        });
        Ok(Self { address, author, _server: server })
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

fn unix_ms() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as u64)
}
