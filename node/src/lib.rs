//! The validator node: ledger, intake, scheduler and the `scrutineer` command line.

mod cli;
mod daemon;
mod demo;
mod host;
mod miner;
mod operator;
mod owner;
mod remote;
mod runner;
mod server;

pub use cli::main;
#[cfg(feature = "harness")]
#[doc(hidden)]
pub use daemon::harness;
