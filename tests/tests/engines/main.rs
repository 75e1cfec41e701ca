//! Whole-system tests on real vLLM and SGLang, in Docker. `make test` runs vLLM's demo and
//! `sglang_round`, and `make test-engines` the others.

#![allow(clippy::unwrap_used)]

mod demo;
mod engine_calibrations;
mod engines;
mod sglang_round;
mod side_by_side;
mod stacking;
mod tools;
mod workloads;
