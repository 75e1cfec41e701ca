//! What the player and its host say to each other. docs/arena.md describes each message.

use std::collections::{BTreeMap, BTreeSet};

use scrutineer_report::Reason;
use serde::{Deserialize, Serialize};

/// What the host wants next.
#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Move {
    /// Forget everything, and calibrate a new campaign.
    Campaign(Opening),
    /// These are committed, in this order, and all are to be decided.
    Submit(Vec<Submitted>),
    /// Nothing waits, and each seat may spend up to this many starts.
    Spare(u32),
}

#[derive(Debug, Clone, Copy, Deserialize)]
pub struct Opening {
    /// Whether images have caches, each of which an untimed start must fill.
    pub caches: bool,
    /// How many seats its panel has.
    #[serde(default = "one")]
    pub evaluators: u8,
}

fn one() -> u8 {
    1
}

#[derive(Debug, Clone, Deserialize)]
pub struct Submitted {
    pub patch: String,
    pub miner: String,
}

/// One start of an engine.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Start<'a> {
    /// The seat on whose host it runs, from 0.
    pub evaluator: u32,
    /// `None` for the baseline.
    pub patch: Option<&'a str>,
    /// Which of the image's caches it gets, if the campaign has any.
    pub priming: Option<u32>,
    /// The same number is the same set of prompts. `None` for a start that is not timed.
    pub prompts: Option<u64>,
}

/// What came of a start.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Seconds(f64),
    Failure(Reason),
}

/// How the contest stands once a move has been played.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct State {
    pub leader: Option<String>,
    /// ln(time before / time after), before any decay.
    pub credits: BTreeMap<String, f64>,
    pub disqualified: BTreeSet<String>,
}
