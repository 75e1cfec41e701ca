//! The validator node: ledger, intake, scheduler and the `scrutineer` command line.

mod claims;
mod cli;
mod comparison;
mod daemon;
mod data_dir;
mod demo;
mod discretion;
mod durable;
mod evidence;
mod fleet;
mod gpus;
mod health;
mod http;
mod inheritance;
mod jobs;
mod ledger;
mod lifecycle;
mod listing;
mod run_lock;
mod server;
mod signed;
mod standing;
mod store;
mod swaps;
mod views;
mod wallet;
mod words;

pub use cli::main;
#[cfg(feature = "harness")]
#[doc(hidden)]
pub use daemon::harness;
