//! A subnet owner's commands: a campaign from its first manifest to its successor.

pub(super) mod burn;
pub(super) mod draft;
pub(super) mod findings;
pub(super) mod import;
pub(super) mod init;
mod native;
pub(super) mod next;
pub(super) mod publish;
pub(super) mod schedule;
