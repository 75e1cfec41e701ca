//! The `scrutineer` binary, in commands that need neither Docker nor a running node.

#![allow(clippy::unwrap_used)]

mod cli;
mod habits;
mod manifests;
mod patches;
mod play;
mod stacking;
mod switches;
mod weights;
