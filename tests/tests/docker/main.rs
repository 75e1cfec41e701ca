//! Whole-system tests that need Docker, or another program that `scripts/setup.sh tests` installs.
//!
//! A test fails when the machine lacks what it needs. `scripts/test-filter.sh` tells those needs
//! from each test's module and name, so that `make` can skip it instead.

#![allow(clippy::unwrap_used)]

mod alert_rules;
mod api;
mod btcli;
mod builds;
mod calibration;
mod disclosure;
mod engine_caches;
mod evidence;
mod fleet;
mod gallery;
mod gpu_check;
mod gpus;
mod guides;
mod ledger;
mod machine;
mod measurement;
mod models;
mod monitoring;
mod no_docker;
mod node_guides;
mod operator;
mod pages;
mod panel_demo;
mod prepare;
mod registry;
mod rehearsal;
mod release;
mod sandbox;
mod schemas;
mod sdk;
mod sdk_as_miner;
mod stacked_checkouts;
mod start_times;
mod submit;
mod teacher_forcing;
mod tools;
mod uploads;
mod validator;
