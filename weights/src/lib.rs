//! Every judgement of a report: verification, scores, what to run next, the leader and the weight vector.
//!
//! Nothing here does I/O or reads a clock, so the same reports always give the same verdict.

mod checks;
mod credit;
mod crown;
mod emission;
mod replay;
mod round;
mod score;

pub use credit::{Credit, credit_round, credit_shares};
pub use emission::{Share, Weight, leader_share, weight_vector};
pub use replay::{Contender, Step};
pub use round::{Challenger, Confirmation, Decision, Entrants, Judgement, Next, Outcome, judge};
pub use score::Score;
