//! The real client against the dev chain, over WebSocket.

#![allow(clippy::unwrap_used)]

mod any_node;
mod calls;
mod commitments;
mod cost;
mod endpoints;
mod rig;
mod transactions;
mod upgrades;
mod weights;
