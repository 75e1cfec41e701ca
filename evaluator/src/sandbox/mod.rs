//! Docker: containers with no network that belong to one node, and their logs.

mod container;
mod docker;
mod engine;
pub(crate) mod gpu_access;
mod limits;
mod log;
pub(crate) mod login;

pub(crate) use container::Container;
pub(crate) use docker::{Docker, OWNER_LABEL, Role, tar_of};
pub(crate) use engine::Sandbox;
pub(crate) use limits::{assignments, bind, confined, locked_down, mebibytes, scratch_folders};
pub(crate) use log::{Log, save as save_log};
