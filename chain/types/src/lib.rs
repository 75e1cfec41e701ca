//! The chain's plain data and the rules about it: blocks, commitments, payments and signatures.
//!
//! It needs no connection, so the contest's rules can use it without the client.

mod block;
mod commitment;
mod list_pointer;
mod metagraph;
mod payment;
mod report_payload;
mod signature;

pub use block::{Block, BlockHash, CommitmentEvent, HotkeySwap, PAYLOAD_LIMIT, Transfer};
pub use commitment::{Commitment, CommitmentError};
pub use list_pointer::ListPointer;
pub use metagraph::{Epoch, Metagraph, WeightsOnChain};
pub use payment::{CitedPayment, PaymentFault, Usage};
pub use report_payload::{CarriedList, ReportPayload};
pub use signature::{SignsMessages, is_signed_by};
