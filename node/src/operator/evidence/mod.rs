//! `scrutineer evidence`: writes out signed evidence, checks it, and starts a ledger from it.

pub(crate) mod export;
pub(crate) mod forget;
pub(crate) mod import;
mod patches;
pub(crate) mod resume;
pub(crate) mod verify;

use scrutineer_protocol::evidence::Fault;

use crate::host::errors::Refusal;

/// A fault of the evidence is a verdict of no. One of the network, the chain or the disk is not,
/// and comes back as the error.
fn refusal_for(fault: Fault) -> Result<Refusal, Fault> {
    match fault {
        Fault::Unavailable(_) | Fault::Chain(_) | Fault::Ledger(_) => Err(fault),
        _ => Ok(Refusal::new(fault.code(), &fault)),
    }
}
