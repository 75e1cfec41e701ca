//! Runs a round's starts, on this host or through Nomad.

pub(crate) mod comparison;
mod evaluate;
pub(crate) mod fleet;

pub use evaluate::Evaluate;
