//! The contest's rules and records. Nothing here does I/O, reads a clock or waits.

pub mod admission;
pub mod alarm;
pub mod builds;
pub mod copies;
pub mod backlog;
pub mod api;
pub mod disclosure;
pub mod evidence;
pub mod home;
pub mod jobs;
pub mod lists;
pub mod pay;
pub mod round;
pub mod round_progress;
pub mod schedule;
pub mod standing;
pub mod submission;
pub mod swaps;
pub mod turns;
pub mod weight_journal;
pub mod words;
