//! Runs a round's starts, on this host or through Nomad.

pub(crate) mod comparison;
mod evaluate;
pub(crate) mod fleet;
mod round_loop;
pub(crate) mod stacked;
pub(crate) mod workbench;

pub use evaluate::Evaluate;
pub(crate) use round_loop::{Venue, run_round};
