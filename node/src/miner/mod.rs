//! What a miner does, from a checkout to a verdict.
//!
//! [`campaigns`], [`checkout`], [`check`], [`submit`] and [`watch`] are the steps, in order, and
//! [`rebase`] keeps a checkout up with the [`winners`]. `check` and `submit` share the
//! [`rehearsal`], and `check` adds the [`tools`]. [`inspect`], [`bench`](mod@bench) and
//! [`diagnose`] each run one part of the evaluator by itself.

mod api;
pub(crate) mod bench;
mod cache;
pub(crate) mod campaigns;
pub(crate) mod check;
pub(crate) mod checkout;
pub(crate) mod destination;
pub(crate) mod diagnose;
pub(crate) mod inspect;
pub(crate) mod installed;
mod list_cache;
pub(crate) mod origin;
pub(crate) mod outlook;
pub(crate) mod patch;
pub(crate) mod queue;
pub(crate) mod rebase;
pub(crate) mod rehearsal;
pub(crate) mod submit;
pub(crate) mod terms;
pub(crate) mod tools;
pub(crate) mod watch;
pub(crate) mod winners;
