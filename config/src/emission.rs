//! A manifest's `[emission]`: how a campaign pays. docs/scoring.md has the formulas.

use serde::{Deserialize, Serialize};

use crate::terms::is_default;
use crate::validate::{require, within};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum EmissionRule {
    /// Only the leader is paid.
    Leader,
    /// Each winner earns a credit, and keeps it when another takes the lead.
    #[default]
    Contribution,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Emission {
    #[serde(default)]
    pub rule: EmissionRule,
    /// For `contribution`: whether gains stack. Each patch is then merged onto the leader's code
    /// before it races, so independent gains add up, and **a winner's patch is published as it takes
    /// the lead**. `campaign init` turns it on. Without it, a patch must beat the leader's alone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stacks: bool,
    /// The subnet's mechanism in which the campaign pays.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mechanism: u8,
    /// For `contribution`: the share that one unit of credit earns at first.
    #[serde(default = "usual_rate", skip_serializing_if = "is_usual_rate")]
    pub rate: f64,
    /// For `contribution`: the most that the campaign's shares add up to.
    #[serde(default = "usual_cap", skip_serializing_if = "is_usual_cap")]
    pub cap: f64,
    /// The leader's share falls in a straight line from this to `floor_weight`, over
    /// `decay_blocks`. A credit's share decays along the same line.
    #[serde(default = "usual_start_weight")]
    pub start_weight: f64,
    #[serde(default = "usual_floor_weight")]
    pub floor_weight: f64,
    #[serde(default = "four_weeks")]
    pub decay_blocks: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub remainder: Remainder,
}

impl Emission {
    pub(crate) fn check(&self) -> Result<(), String> {
        within("emission.mechanism", self.mechanism, 0..=15)?;

        within("emission.rate", self.rate, 0.0..=1000.0)?;
        within("emission.cap", self.cap, 0.0..=1.0)?;
        if self.rule == EmissionRule::Leader {
            let rule = "belongs to the `contribution` rule";
            require(is_usual_rate(&self.rate), "emission.rate", rule)?;
            require(is_usual_cap(&self.cap), "emission.cap", rule)?;
            require(!self.stacks, "emission.stacks", rule)?;
        }

        within("emission.start_weight", self.start_weight, 0.0..=1.0)?;
        within(
            "emission.floor_weight",
            self.floor_weight,
            0.0..=self.start_weight,
        )?;
        require(
            self.decay_blocks > 0,
            "emission.decay_blocks",
            "must be above 0",
        )
    }
}

/// Where the emission goes that no share has earned.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Remainder {
    #[default]
    Burn,
    Earners,
}

fn usual_rate() -> f64 {
    1.0
}

fn is_usual_rate(rate: &f64) -> bool {
    *rate == usual_rate()
}

fn usual_cap() -> f64 {
    1.0
}

fn is_usual_cap(cap: &f64) -> bool {
    *cap == usual_cap()
}

fn usual_start_weight() -> f64 {
    0.10
}

fn usual_floor_weight() -> f64 {
    0.02
}

fn four_weeks() -> u64 {
    201_600
}
