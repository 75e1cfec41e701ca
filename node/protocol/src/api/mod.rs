//! The JSON API's replies, with one file for each group of routes. The node's server fills them.
//!
//! Clients depend on more here than meets the eye:
//! - On a type that derives `ToSchema`, the name and the doc comments are published in
//!   `/openapi.json` and docs/reference/routes.md. A note for developers is a plain comment.
//! - A field with `value_type = Value` is published with no schema, so its doc comment names its
//!   fields. Those of its struct are in alphabetical order, in which such objects are sent.

pub mod accounts;
pub mod campaigns;
pub mod health;
pub mod logs;
pub mod paging;
pub mod panels;
pub mod patches;
pub mod races;
pub mod refusals;
pub mod rounds;
pub mod speedup;
pub mod stacking;
pub mod submissions;
pub mod trees;
pub mod uploads;
pub mod weights;
