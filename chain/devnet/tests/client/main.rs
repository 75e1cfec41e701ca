//! The real client against the dev chain, over WebSocket.

#![allow(clippy::unwrap_used)]

mod any_node;
mod calls;
mod channels;
mod commitments;
mod cost;
mod emission;
mod endpoints;
mod outside_data;
mod rig;
mod subnet;
mod transactions;
mod upgrades;
mod weights;
