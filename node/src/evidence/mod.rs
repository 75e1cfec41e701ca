//! Signed evidence: a chain of bundles from which anyone can work out a validator's verdicts and weights again.
//!
//! docs/evidence.md has the format. A node signs only what its own [`Log`] accepts, which is the code that readers run.

mod audits;
mod entries;
mod fault;
mod files;
mod log;
mod on_chain;
mod quorum;
mod reader;
mod rounds;
mod source;
mod trial;

pub(crate) use audits::{AuditClaim, AuditRecord, Dispute, Rerun};
pub(crate) use entries::{Entry, Intake, Progress, Vector};
pub(crate) use fault::Fault;
pub(crate) use files::{
    BUNDLE_LIMIT, Bundle, FileName, Head, bundle_digest, mirrored_path, open_head, sign,
};
pub(crate) use log::{Log, Summary};
pub(crate) use on_chain::{Ignored, ignored};
pub(crate) use quorum::{Vote, agree};
pub(crate) use reader::{Read, read_head};
pub(crate) use rounds::RoundRecord;
pub use source::Source;
pub(crate) use source::{Own, open_source};
pub(crate) use trial::{Trial, bare, largest_round, without_details};
