//! Whole rounds against scripted engines.

#![allow(clippy::unwrap_used)]

mod credits;
mod engines;
mod faults;
mod held_out;
mod races;
mod retimings;
mod stacked_credits;
mod stacked_races;
mod trees;
