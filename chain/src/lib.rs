//! A Subtensor client: wallets, the commitment codec, payment proof, finalized blocks and weights.

mod accounts;
mod announced;
mod block;
mod budget;
mod calls;
mod client;
mod commit_check;
mod dispatch;
mod emission;
mod epoch;
mod error;
mod events;
mod follow;
mod names;
mod needs;
mod pending;
mod pool;
mod pool_errors;
mod purged;
mod refusal;
mod resumable;
mod runtime;
mod safe_mode;
mod slot;
mod socket;
mod stake;
mod state;
mod subnet;
mod timelocked;
mod transaction;
mod transport;
mod wallet;
mod watchdog;

pub use accounts::Standing;
pub use calls::PAYLOAD_LIMIT;
pub use client::{Client, OnRefusal};
pub use commit_check::CommitRefusal;
pub use emission::SubnetEmission;
pub use epoch::EpochSchedule;
pub use error::{ChainError, Refusal};
pub use pending::{ERA_BLOCKS, Recorder, Sent};
pub use scrutineer_chain_types::*;
pub use subnet::{Consensus, Subnet, Validator, WeightRefusal};
pub use transaction::Submitted;
pub use wallet::{Keypair, WalletError};

/// Reads a recording from a real node, which may not be copied into this repository.
#[cfg(test)]
fn outside_file(name: &str) -> Vec<u8> {
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/data/chain");
    assert!(folder.exists(), "../shared is missing");
    std::fs::read(folder.join(name)).unwrap()
}
