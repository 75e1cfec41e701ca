//! What a subnet's owner does with a campaign, from its first manifest to its successor.
//!
//! A manifest is written by [`init`] or [`import`], proved by [`prepare`], measured by
//! [`calibrate`], reviewed by [`check`], dated by [`schedule`] and made public by [`publish`].
//! [`next`] writes its successor, [`simulate`] tries its rules on a simulated host, and [`play`]
//! tries them against another program. [`prompts`] shows its requests, [`validators`] changes who
//! judges it, and [`release`] hands over what it has won.

pub(crate) mod burn;
pub(crate) mod calibrate;
pub(crate) mod check;
pub(crate) mod cost;
mod draft;
mod engines;
pub(crate) mod findings;
pub(crate) mod from_log;
pub(crate) mod import;
pub(crate) mod init;
mod native;
pub(crate) mod next;
mod notice;
mod overdue;
pub(crate) mod overrides;
pub(crate) mod play;
pub(crate) mod prepare;
pub(crate) mod prompts;
pub(crate) mod publish;
pub(crate) mod reach;
pub(crate) mod release;
pub(crate) mod schedule;
pub(crate) mod simulate;
pub(crate) mod stored_tree;
mod template;
pub(crate) mod validators;
pub(crate) mod when;
