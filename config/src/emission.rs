//! A manifest's `[emission]`: how a campaign pays.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::terms::is_default;
use crate::validate::{require, within};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum EmissionRule {
    /// Only the leader is paid. Its share is `start_weight` at first, whatever its gain.
    Leader,
    /// Each winner earns a credit for the speed that it added, and keeps it when another takes the
    /// lead. So ten small steps earn what one big step would.
    #[default]
    Contribution,
}

/// How the campaign pays its winners. A share is a part of all that the subnet pays to miners,
/// where 0.1 is a tenth. The shares of campaigns in the same mechanism add up, and are scaled down
/// together if they pass 1.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Emission {
    /// Who is paid.
    #[serde(default)]
    pub rule: EmissionRule,
    /// Whether gains stack. Each patch is then merged onto the leader's code before it races, so
    /// independent gains add up, and a winner's patch is published as it takes the lead. Without it,
    /// a patch must beat the leader's alone. `campaign init` turns it on. Only the `contribution`
    /// rule may change this key.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stacks: bool,
    /// The mechanism in which the campaign pays. A subnet can split its pay among several
    /// mechanisms, each with weights of its own. One that has not done so has only mechanism 0.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(max = 15), extend("default" = 0))]
    pub mechanism: u8,
    /// The share that one unit of credit earns at first. A credit is the natural logarithm of the
    /// old time over the new, so going from 100 s to 80 s gives 0.223. At a rate of 1, that earns
    /// 22.3%. Only the `contribution` rule may change this key.
    #[serde(default = "usual_rate", skip_serializing_if = "is_usual_rate")]
    #[schemars(range(min = 0.0, max = 1000.0), extend("default" = usual_rate()))]
    pub rate: f64,
    /// The most that the campaign's shares may add up to. Beyond it, they are scaled down together.
    /// Only the `contribution` rule may change this key.
    #[serde(default = "usual_cap", skip_serializing_if = "is_usual_cap")]
    #[schemars(range(min = 0.0, max = 1.0), extend("default" = usual_cap()))]
    pub cap: f64,
    /// Under the `leader` rule, the share of a new leader. It falls in a straight line to
    /// `floor_weight`, so the way to keep earning is to keep improving.
    ///
    /// Under the `contribution` rule, only the ratio of the two keys counts. Each credit's share
    /// falls along the same line, to `floor_weight / start_weight` of what it was.
    #[serde(default = "usual_start_weight")]
    #[schemars(range(min = 0.0, max = 1.0))]
    pub start_weight: f64,
    /// The share at which that fall ends. It may not be more than `start_weight`. Make the two
    /// equal for pay that never falls.
    #[serde(default = "usual_floor_weight")]
    #[schemars(range(min = 0.0, max = 1.0))]
    pub floor_weight: f64,
    /// How many blocks that fall takes, counted from the block in which the winner was committed.
    /// The default is four weeks.
    #[serde(default = "four_weeks")]
    #[schemars(range(min = 1))]
    pub decay_blocks: u64,
    /// Who gets the pay that no share has earned. Burning it costs the subnet, since the chain cuts
    /// a subnet's own emission of TAO by at least the part that it burns. `campaign check` shows
    /// how much would be burnt.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("default" = Remainder::default()))]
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
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Remainder {
    /// It is destroyed, by giving its weight to a hotkey of the subnet's owner.
    #[default]
    Burn,
    /// The winners get it in proportion to their shares, even beyond `cap`. The part that falls to
    /// other campaigns' shares follows their own setting. While nobody has won, all is burnt.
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
