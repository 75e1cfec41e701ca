//! The flags and the text of a miner's commands. Their work is done in [`crate::miner`].

pub(super) mod campaigns;
pub(super) mod check;
pub(super) mod checkout;
mod contest;
mod destination;
mod findings;
mod flags;
mod headroom;
mod outlook;
mod panel;
pub(super) mod rebase;
mod stacking;
pub(super) mod submit;
mod timeline;
mod tools;
pub(super) mod watch;
