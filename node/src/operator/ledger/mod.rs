//! `scrutineer ledger`: checks the ledger, copies it, and puts a copy back.

pub(crate) mod backup;
mod receipt;
pub(crate) mod restore;
pub(crate) mod verify;

use scrutineer_ledger::LedgerError;

use crate::host::errors::{CommandError, Refusal};

/// To these commands, a damaged ledger is a verdict of no.
fn refuse_damage(error: LedgerError) -> CommandError {
    match error {
        LedgerError::Unsound(..) => Refusal::new("damaged", error).into(),
        _ => error.into(),
    }
}
