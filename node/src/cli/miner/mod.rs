//! A miner's commands: from a checkout of the baseline to a verdict.

mod api;
mod bar;
pub(super) mod check;
pub(super) mod checkout;
mod engines;
mod left_out;
mod lineage;
mod own_view;
mod patch_flags;
mod rehearsal;
pub(super) mod submit;
mod terms;
mod timeline;
mod timing;
pub(super) mod watch;
