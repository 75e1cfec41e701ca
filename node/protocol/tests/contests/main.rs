//! The contest's promises, in whole campaigns on simulated hosts. `make crown` prints the same
//! figures from twenty times the trials.
//!
//! The rules are never told a host's noise: each campaign calibrates on starts of its own. Every
//! output passes verification. Unless a case says otherwise, the campaign has a leader that saves a
//! fifth of the time, and prompts move a patch's gain by 3% of itself.

#![allow(clippy::unwrap_used)]

mod credit;
mod evictions;
mod figures;
mod panels;
mod races;
mod stacked;
mod world;
mod worst;
