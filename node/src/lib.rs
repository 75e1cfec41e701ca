//! The validator node: ledger, intake, scheduler and the `scrutineer` command line.

mod cli;
mod daemon;
mod demo;
mod ledger;
mod lifecycle;
mod wallet;

pub use cli::main;
