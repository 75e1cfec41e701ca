//! A Subtensor client: wallets, the commitment codec, payment proof, finalized blocks and weights.

mod block;
mod calls;
mod client;
mod commitment;
mod epoch;
mod error;
mod names;
mod payment;
mod subnet;
mod timelocked;
mod wallet;

pub use block::{Block, CommitmentEvent, Transfer};
pub use client::{BlockHash, Client};
pub use commitment::{Commitment, CommitmentError};
pub use epoch::EpochSchedule;
pub use error::ChainError;
pub use payment::{PaymentClaim, PaymentFault, Usage};
pub use subnet::{Subnet, Validator, WeightRefusal};
pub use wallet::{Keypair, WalletError};
