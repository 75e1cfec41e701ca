//! Docker: containers with no network that belong to one node, and their logs.

mod archive;
mod container;
mod docker;
pub(crate) mod gpu_access;
mod images;
mod limits;
mod log;
pub(crate) mod login;

pub(crate) use archive::{TarEntry, tar_of};
pub(crate) use container::Container;
pub(crate) use docker::{Docker, OWNER_LABEL, Role};
pub(crate) use limits::{
    assignments, bind, confined, locked_down, mebibytes, scratch_folders, ulimit,
};
pub(crate) use log::{Log, save as save_log};
