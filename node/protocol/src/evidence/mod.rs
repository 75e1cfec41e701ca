//! Signed evidence: a chain of bundles from which anyone can work out a validator's verdicts and
//! weights again.
//!
//! docs/formats.md has the format. A node signs only what its own [`Log`] accepts, which is the
//! code that readers run.
//!
//! A log that holds shows that its verdicts follow from the measurements which it states. Even
//! against the chain, it does not show:
//!
//! - That anything was measured, or on the stated hardware, images and prompts.
//! - That a rejection by the fetch, the gates or the build was right, or that a void round failed.
//! - That a standing, an adopted winner or a rebased try follows from the panel's verdicts.
//! - That a verdict which is taken as stated follows from anything, or is as old as the log says.
//! - That submissions get their rounds soon, or winners their retimings.
//! - That a vector counts every campaign, or has the chain's uids.
//! - That the manifests are the owner's. A signer that makes one up for a mistyped id can bind that
//!   commitment's payment.
//! - That other readers were shown the same log.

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
