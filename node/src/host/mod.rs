//! What the node has on its own host: the clock, cores, GPUs, signals, key files and the data
//! folder. What a user has named on the command line, and how a command can fail, are here too.

pub(crate) mod api_key;
pub(crate) mod chain_choice;
pub(crate) mod clock;
pub(crate) mod cores;
pub(crate) mod data_dir;
pub(crate) mod errors;
pub(crate) mod files;
pub(crate) mod gpus;
pub(crate) mod health;
pub(crate) mod hint;
pub(crate) mod identity;
pub(crate) mod run_lock;
pub(crate) mod sealing_key;
pub(crate) mod signals;
pub(crate) mod wallet;
pub(crate) mod wallet_choice;
mod wallet_names;
