//! A Subtensor client: wallets, the commitment codec, payment proof, finalized blocks and weights.
//!
//! It reads only finalized blocks, from their events and storage, so no other signer's extrinsic
//! has to decode. It trusts its endpoints, and asks for no storage proofs.
//!
//! It encodes and decodes through subxt's dynamic API. It does not use subxt's online client, which
//! spends several requests on each block and one on each storage item. This one spends:
//!
//! - 2 on a new block, or up to 4 if that has commitments.
//! - 1 on a block while it catches up, and 1 more on each page of up to 256 blocks.
//! - 4 or 5 on a look at the subnet, and 4 on a mechanism's consensus and weights.
//! - About 15 on sending a vector, and 3 on each block for which that waits.
//!
//! Public archives also limit historical work, by a budget that they do not publish.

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
