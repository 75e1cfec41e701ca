//! A loopback chain that serves real Subtensor metadata over JSON-RPC and applies Subtensor's rules
//! for transfers, commitments and weights. It has one subnet and no emission.
//!
//! It shares no code with the client, so that a mistake in one shows against the other.
//!
//! A transaction comes in through `sockets` and `rpc`, is checked by `transaction`, and waits in
//! the pool of `chain`. The next block runs it against `state`, whose rules are in `commitments`,
//! `neurons`, `shield`, `weights` and `wrappers`. Clients read the result from `storage`, and
//! through `runtime_api`.

mod beacon;
mod call;
mod chain;
mod changes;
mod codec;
mod commitments;
mod consensus;
mod control;
mod endpoint;
mod endpoint_state;
mod later_items;
mod metadata;
mod metagraph;
mod neurons;
mod primitives;
mod rpc;
mod runtime_api;
mod shield;
mod sockets;
mod stakes;
mod state;
mod storage;
mod storage_items;
mod switch;
mod transaction;
mod view;
mod weights;
mod wrappers;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use endpoint::Endpoint;
use scrutineer_config::Drand;
pub use switch::Switch;
use tokio::sync::Mutex;
use tokio::time::{Interval, MissedTickBehavior};

use crate::chain::Chain;

pub const NETUID: u16 = 1;

/// The hotkeys of uids 0 to 4. The first owns the subnet and validates. Each has the coldkey
/// `<uri>//stash`.
pub const NEURONS: [&str; 5] = ["//Alice", "//Bob", "//Charlie", "//Dave", "//Eve"];

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    pub listen: SocketAddr,
    pub block_ms: u64,
    /// Without them, the chain moves only by `skip`, or until a transaction is final. So a test
    /// knows its head, however slow the machine.
    pub idle_blocks: bool,
    pub commit_reveal: bool,
    /// Blocks in an epoch.
    pub tempo: u16,
    /// The runtime's version at genesis.
    pub spec_version: u32,
    /// A file of V15 or V16 metadata, in place of the built-in one for `spec_version`.
    pub metadata: Option<PathBuf>,
    /// The URIs of hotkeys that get the uids after those of [`NEURONS`].
    pub more_neurons: Vec<String>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            listen: ([127, 0, 0, 1], 0).into(),
            block_ms: 1000,
            idle_blocks: true,
            commit_reveal: true,
            tempo: 20,
            spec_version: 461,
            metadata: None,
            more_neurons: Vec::new(),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DevnetError {
    #[error("the dev chain's keys are public, so it listens on loopback only, not on {0}")]
    NotLoopback(SocketAddr),
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, std::io::Error),
    #[error(
        "no dev chain answers at ws://{0}; start one with `scrutineer devnet`, or name its address \
         with --endpoint"
    )]
    NoChain(SocketAddr),
    #[error("the dev chain does not fit its metadata: {0}")]
    Metadata(String),
    #[error("{0}")]
    Switch(String),
}

/// A running chain. Dropping it stops the chain.
pub struct Devnet {
    author: tokio::task::JoinHandle<()>,
    first: Endpoint,
}

impl Devnet {
    pub async fn start(options: Options) -> Result<Self, DevnetError> {
        let chain = Arc::new(Mutex::new(Chain::new(&options, unix_ms())?));
        let first = Endpoint::serve(options.listen, chain.clone()).await?;

        let mut slots = tokio::time::interval(Duration::from_millis(options.block_ms.max(1)));
        slots.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let author = tokio::spawn(author_blocks(chain, slots, options.idle_blocks));
        Ok(Self { author, first })
    }

    /// Serves the same chain on another address, with faults of its own, until the endpoint is
    /// dropped.
    pub async fn add_endpoint(&self, listen: SocketAddr) -> Result<Endpoint, DevnetError> {
        Endpoint::serve(listen, self.first.chain()).await
    }

    /// The URL of the first endpoint.
    pub fn endpoint(&self) -> String {
        self.first.url()
    }

    /// [`Endpoint::switch`] on the first endpoint.
    pub async fn switch(&self, switch: &Switch) -> Result<(), DevnetError> {
        self.first.switch(switch).await
    }

    /// The beacon that a dev chain follows in place of quicknet.
    pub fn drand() -> Drand {
        beacon::settings()
    }
}

impl Drop for Devnet {
    fn drop(&mut self) {
        self.author.abort();
    }
}

async fn author_blocks(chain: Arc<Mutex<Chain>>, mut slots: Interval, idle_blocks: bool) {
    loop {
        slots.tick().await;
        let mut chain = chain.lock().await;
        if !idle_blocks && chain.is_idle() {
            continue;
        }
        if let Err(error) = chain.author_block(unix_ms()) {
            tracing::error!("the dev chain stopped: {error}");
            return;
        }
    }
}

fn unix_ms() -> u64 {
    std::time::UNIX_EPOCH
        .elapsed()
        .map_or(0, |elapsed| elapsed.as_millis() as u64)
}
