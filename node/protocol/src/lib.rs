//! The contest's rules and records. Nothing here does I/O, reads a clock or waits.

pub mod accounts;
pub mod admission;
pub mod adoption;
pub mod alarm;
pub mod api;
pub mod backlog;
pub mod bans;
pub mod builds;
pub mod consensus;
pub mod copies;
pub mod disclosure;
pub mod evidence;
pub mod forecast;
pub mod forgetting;
pub mod home;
pub mod jobs;
pub mod late_retry;
pub mod lists;
pub mod overdue;
pub mod ownership;
pub mod panel;
pub mod patch_wait;
pub mod pay;
pub mod placement;
pub mod play;
pub mod rebased_try;
mod retiming_history;
pub mod retimings;
pub mod round;
pub mod round_progress;
pub mod schedule;
pub mod shedding;
pub mod speedup;
pub mod standing;
pub mod submission;
pub mod swaps;
pub mod taken_in;
pub mod turns;
pub mod weight_journal;
pub mod words;

/// At Bittensor's 12 seconds a block.
pub const BLOCKS_IN_A_DAY: u64 = 7200;
