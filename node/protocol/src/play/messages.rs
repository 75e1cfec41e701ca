//! What the player and its host say to each other. docs/formats.md shows a session.
//!
//! Two minutes of the chain's time pass with each start of a round, and none while nothing runs.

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
    /// Nothing waits, and each seat may spend up to this many starts on retimings. A retiming that
    /// they do not finish goes on in the next move.
    Spare(u32),
}

#[derive(Debug, Clone, Copy, Deserialize)]
pub struct Opening {
    /// Whether images have caches, each of which an untimed start must fill.
    pub caches: bool,
    /// How many seats its panel has, from 1 to 15. The first of them calibrates.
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
    /// How long its timed work took, from 0.000001 to 1,000,000,000.
    Seconds(f64),
    /// The reason's code decides whether the patch or the host is blamed.
    Failure(Reason),
}

/// How the contest stands once a move has been played.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct State {
    /// The panel's.
    pub leader: Option<String>,
    /// For each patch that has won, ln(the best time before it / its time), before any decay. It is
    /// 0 once the patch has lost its pay.
    pub credits: BTreeMap<String, f64>,
    pub disqualified: BTreeSet<String>,
}
