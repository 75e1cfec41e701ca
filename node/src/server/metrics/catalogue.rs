//! Every metric that `/metrics` can show, with its type, its labels and its meaning.

use std::fmt;

use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder};
use prometheus_client::metrics::MetricType;

/// Every name begins with this and an underscore.
pub(super) const PREFIX: &str = "scrutineer";

pub(super) type Labels = Vec<(&'static str, String)>;

/// Defines [`Metric`] from entries of the form `Variant = "name", Type, ["label"];`.
///
/// An entry's doc comment is its help in `/metrics` and in docs/reference/metrics.md. Nothing
/// escapes it, so it may hold no double quote or backslash.
macro_rules! metrics {
    ($(
        $(#[doc = $line:literal])+
        $variant:ident = $name:literal, $kind:ident, [$($label:literal),*];
    )*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub(super) enum Metric {
            $($(#[doc = $line])+ $variant,)*
        }

        impl Metric {
            #[cfg(test)]
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Without the prefix, and without the `_total` that a counter gets.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            pub fn kind(self) -> MetricType {
                match self { $(Self::$variant => MetricType::$kind,)* }
            }

            pub fn label_names(self) -> &'static [&'static str] {
                match self { $(Self::$variant => &[$($label),*],)* }
            }

            pub fn help(self) -> &'static str {
                match self { $(Self::$variant => concat!($($line),+).trim_start(),)* }
            }
        }
    };
}

metrics! {
    /// It is 1 while no alarm stands, and 0 while any does.
    Healthy = "healthy", Gauge, [];
    /// It is 1 while the alarm of this kind stands.
    Alarm = "alarm", Gauge, ["kind"];
    /// The newest finalized block that the node has heard of.
    FinalizedBlock = "finalized_block", Gauge, [];
    /// How many finalized blocks the node has yet to read.
    BlockLag = "block_lag", Gauge, [];
    /// When the node last read a block, in Unix time.
    LastBlockRead = "last_block_read_timestamp_seconds", Gauge, [];
    /// How many blocks ago the node last read its weights back from the chain. If it never has,
    /// this counts from its oldest recent try, and it is absent before the first.
    BlocksSinceWeightsSet = "blocks_since_weights_set", Gauge, ["mechanism"];
    /// The part of this validator's weights that the majority of the stake backs, from 0 to 1. Its
    /// dividends fall with it. It trails new weights by an epoch or two, and is absent while the
    /// chain shows none.
    ValidatorTrust = "validator_trust", Gauge, ["mechanism"];
    /// The highest trust of any validator, from 0 to 1. It is absent while the chain shows none.
    BestValidatorTrust = "best_validator_trust", Gauge, ["mechanism"];
    /// How many other validators have weights on chain that differ from this one's for the same
    /// epoch.
    ValidatorsDiffering = "validators_differing", Gauge, ["mechanism"];
    /// How many submissions are on their way to a round.
    QueueLength = "queue_length", Gauge, ["campaign"];
    /// When the node took in the oldest submission that is still on its way to a round, in Unix
    /// time. It is absent if none waits.
    QueueOldest = "queue_oldest_timestamp_seconds", Gauge, ["campaign"];
    /// How many submissions have this as their latest state.
    Submissions = "submissions", Gauge, ["campaign", "state"];
    /// How many failures submissions have had. The blame is `miner`, `unclear` or `host`. It leaves
    /// out `deferred`, `merge_failed`, `needs_rebase` and `leader_failing`, which are nobody's fault.
    Faults = "faults", Counter, ["blame"];
    /// How long submissions stayed in each stage of their way, such as `building`.
    StageDuration = "stage_duration_seconds", Histogram, ["stage"];
    /// The GPU time that engine starts have taken. The kind is `race` or `retiming`, and the part
    /// is `container`, `model_load`, `compilation`, `warm_up`, `timed`, `verification` or `failed`.
    /// It stays 0 for a campaign without GPUs.
    GpuSeconds = "gpu_seconds", Counter, ["campaign", "kind", "part"];
    /// How many challengers the races have scored or disqualified.
    Verdicts = "verdicts", Counter, ["campaign"];
    /// How many winners have a credit that is not yet precise, and so are still timed again.
    CreditsSettling = "credits_settling", Gauge, ["campaign"];
    /// Where gains stack, how many of the panel's winners have this state: `in_the_tree`, `on_trial`,
    /// `blamed`, `replaced` or `evicted`. The first three are in the leader's tree.
    TreeWinners = "tree_winners", Gauge, ["campaign", "state"];
    /// How many of the panel's seats must agree on a verdict.
    PanelSeatsNeeded = "panel_seats_needed", Gauge, ["campaign"];
    /// It is 1 while this seat of the panel keeps reporting.
    SeatAlive = "seat_alive", Gauge, ["campaign", "seat"];
    /// How many verdicts the panel has given while this seat was on it. The counts of a seat begin
    /// again if it leaves the panel and returns.
    SeatVerdicts = "seat_verdicts", Gauge, ["campaign", "seat"];
    /// For how many verdicts this seat showed no finding in time.
    SeatLateVerdicts = "seat_late_verdicts", Gauge, ["campaign", "seat"];
    /// How many verdicts went against this seat's finding.
    SeatOutvotedVerdicts = "seat_outvoted_verdicts", Gauge, ["campaign", "seat"];
    /// The most GPUs that any campaign needs on this host. It is 0 on a node whose rounds run in
    /// Nomad.
    GpusNeeded = "gpus_needed", Gauge, [];
    /// How many GPUs the driver shows. It is 0 where no campaign needs one on this host.
    GpusVisible = "gpus_visible", Gauge, [];
    /// A GPU's temperature.
    GpuTemperature = "gpu_temperature_celsius", Gauge, ["gpu", "name"];
    /// How much of a GPU's memory is in use. Where a campaign has held-out prompts or its gains
    /// stack, it is rounded down to a multiple of 16 GiB, since a patch could signal secrets in an
    /// exact figure.
    GpuMemoryUsed = "gpu_memory_used_bytes", Gauge, ["gpu", "name"];
    /// How many uncorrected memory (ECC) errors a GPU has had since its driver was loaded.
    GpuUncorrectedErrors = "gpu_uncorrected_errors", Gauge, ["gpu", "name"];
    /// It is 1 while a GPU's hardware slows it down for heat or power.
    GpuSlowed = "gpu_slowed", Gauge, ["gpu", "name"];
}

impl Metric {
    /// `values` are in the order of its labels' names.
    pub fn labels(self, values: &[&dyn ToString]) -> Labels {
        let names = self.label_names();
        debug_assert_eq!(names.len(), values.len(), "the labels of {self:?}");
        let values = values.iter().map(|value| value.to_string());
        names.iter().copied().zip(values).collect()
    }

    /// Writes its help and its type, and returns the encoder of its samples.
    pub fn describe<'a>(
        self,
        encoder: &'a mut DescriptorEncoder<'_>,
    ) -> Result<MetricEncoder<'a>, fmt::Error> {
        encoder.encode_descriptor(self.name(), self.help(), None, self.kind())
    }
}
