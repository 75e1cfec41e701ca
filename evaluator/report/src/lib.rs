//! The plain data of evaluation: what an evaluator is asked, what it saw, and the reasons for a refusal.

mod job;
mod reason;
mod samples;

pub use job::{Image, Job, Report};
pub use reason::{Blame, Failure, Reason};
pub use samples::{Arrival, Batch, Measurements, RequestSample, Sequence};
