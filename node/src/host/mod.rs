//! What the node has on its own host: the clock, cores, GPUs, key files and the data folder.

pub(crate) mod clock;
pub(crate) mod cores;
pub(crate) mod data_dir;
pub(crate) mod gpus;
pub(crate) mod health;
pub(crate) mod run_lock;
pub(crate) mod wallet;
