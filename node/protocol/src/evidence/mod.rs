//! Signed evidence: a chain of bundles from which anyone can work out a validator's verdicts and
//! weights again.
//!
//! docs/evidence.md has the format. A node signs only what its own [`Log`] accepts, which is the
//! code that readers run.

mod alignments;
mod audits;
mod entrants;
mod entries;
mod fault;
mod files;
mod first_format;
mod log;
mod packed;
mod reading;
mod rebased_tries;
mod reports;
mod rounds;
mod saved;
mod stated;
mod submissions;
mod summary;
mod trial;
mod vectors;

pub use audits::{AuditRecord, AuditedTrees, AuditedVerdict, Dispute, Rerun};
pub use entries::{Committed, Entry, Identity, Intake, Progress, Vector};
pub use fault::{Fault, require};
pub use files::{
    Bundle, FileName, Head, Signed, bundle_digest, check_size, mirrored_path, open, open_head, sign,
};
pub use first_format::Reading;
pub use log::Log;
pub use packed::Packed;
pub use reports::MOST_SEALED_PATIENCES;
pub use rounds::RoundRecord;
pub use saved::{SavedLog, Unreadable, Unsaved};
pub use summary::{KnownCampaign, Summary};
pub use trial::{Trial, longest_round_fits, outcome_without_details, without_details};
