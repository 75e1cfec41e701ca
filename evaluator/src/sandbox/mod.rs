//! Docker: containers with no network that belong to one node, and their logs.

mod container;
mod docker;
mod engine;
mod gpus;
mod log;

pub(crate) use container::{Container, Exit};
pub(crate) use docker::{Docker, tar_of};
pub(crate) use engine::{Cache, EngineSandbox, locked_down, mebibytes};
pub(crate) use gpus::check_gpus;
pub(crate) use log::{save as save_log, with_logged_cause};
