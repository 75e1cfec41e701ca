//! The contest's promises, in whole campaigns on simulated hosts. `make crown` prints the same
//! figures from twenty times the trials.

#![allow(clippy::unwrap_used)]

mod credit;
mod evictions;
mod figures;
mod panels;
mod races;
mod stacked;
mod world;
mod worst;
