//! The plain data of evaluation: what an evaluator is asked, what it saw, and the reasons for a
//! refusal.

mod diagnosis;
mod inspection;
mod job;
pub mod log_names;
mod merge;
mod reason;
mod samples;
mod time_spent;

pub use diagnosis::{CauseKind, Diagnosis, Frame};
pub use inspection::{Inspection, Sketch};
pub use job::{Image, Job, Pushed, Report};
pub use merge::{Merge, Merged};
pub use reason::{Blame, Failure, Reason};
pub use samples::{
    Arrival, Batch, Grade, Measurements, RequestSample, Sequence, Totals, percentile,
};
pub use time_spent::TimeSpent;
