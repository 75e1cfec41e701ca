//! What is loaded from manifests and node files, and what is refused.

#![allow(clippy::unwrap_used)]

mod files;
mod panels;
mod secrets;
