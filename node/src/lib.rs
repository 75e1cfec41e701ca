//! The `scrutineer` program: the validator, its server, and the commands of all who use them.
//!
//! A module uses only those in the rows below its own:
//!
//! | modules | job |
//! |---|---|
//! | `cli` | flags in, text or JSON out |
//! | `demo` | the demo, and the dev chain as a tool |
//! | `miner`, `owner`, `operator` | what those people do |
//! | `daemon`, `server` | the validator's workers; the API and the pages |
//! | `runner` | the one loop that runs a round |
//! | `remote`, `host` | what is reached over a network; what is on this host |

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

/// The real daemon on ports that a test supplies. It may change in any release.
#[cfg(feature = "harness")]
#[doc(hidden)]
pub mod harness {
    pub use crate::daemon::harness::*;
    pub use crate::operator::harness::verify;
}
