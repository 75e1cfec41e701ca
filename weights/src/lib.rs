//! Every judgement of a report: verification, scores, what to run next, the leader and the weight
//! vector.
//!
//! Nothing here does I/O or reads a clock, so the same reports always give the same verdict.

mod audit;
mod calibration;
mod credit;
mod emission;
mod estimate;
mod fault;
mod headroom;
mod pair_noise;
mod quorum;
mod reading;
mod repetition;
mod replay;
mod round;
mod score;
mod sequential;
mod simulation;
mod stack;
mod statistics;
mod step;
mod strikes;
mod timing;
mod totals;
mod verification;

pub use audit::{Finding, audit};
pub use calibration::{
    BlindSpot, USUAL_CALIBRATION_STARTS, WIDEST_USEFUL_GAP_LIMIT, calibrate, calibrate_noise,
    output_blind_spot, output_limits, timing_blind_spot,
};
pub use credit::{
    Credit, CreditStatus, Layer, LayerState, Winner, after_a_round, after_a_stacked_round,
    awaited_winner, cap_factor, credit_shares, credits_after_a_screen, evict, leaders_least_gain,
    most_inquiry_starts, record,
};
pub use emission::{Share, Weight, decay_factor, leader_share, weight_vector, with_remainder};
pub use headroom::{Headroom, LimitName, LimitUse, StartSpeed};
pub use quorum::Quorum;
pub use repetition::abridged;
pub use round::{
    Bar, Challenger, Decision, Entrants, Footing, Judgement, Next, Outcome, Purpose, Race,
    Retiming, Timings, judge, most_retiming_starts, most_starts, overtaken, retiming_starts,
    retrace,
};
pub use score::Score;
pub use sequential::Bounds;
pub use simulation::{Odds, Opposition, Rates, Scenario, Sensitivity, sensitivity};
pub use stack::{MergeStep, Stack, StackedWinner, Tree};
pub use step::{Contender, Step};
pub use strikes::{Mark, Strikes};
pub use totals::reduce_to_totals;
pub use verification::gap_figures;
