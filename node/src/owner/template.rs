//! The commented manifest that a new one starts from, and the terms that grow with its GPUs.

use scrutineer_config::TimeLimits;

use super::draft::Draft;

/// Beyond this many GPUs, only the size of the weights gives a start more time.
const MOST_GPUS_COUNTED: u16 = 4;

/// A slow disk's pace.
const WEIGHT_BYTES_PER_S: u64 = 100_000_000;
/// For all of a start but reading the weights.
const STARTING_S: u64 = 300;
const LONGEST_START_S: u64 = 43_200;

/// What an engine allows a request with its answer, unless a log shows that it needs more.
pub(super) const USUAL_CONTEXT_TOKENS: u64 = 8192;

const MEMORY_MIB_PER_GPU: u32 = 131_072;

pub(super) fn draft() -> anyhow::Result<Draft> {
    Draft::parse(include_str!("template.toml"))
}

pub(super) fn new_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

/// The host's memory that an engine may use.
pub(super) fn memory_mib(gpu_count: u16) -> u32 {
    MEMORY_MIB_PER_GPU * u32::from(gpu_count.clamp(1, 64))
}

/// A start gets as long as its GPUs or its weights need, whichever is more.
pub(super) fn set_start_limits(
    draft: &mut Draft,
    gpu_count: u16,
    weight_bytes: u64,
) -> anyhow::Result<()> {
    let usual = TimeLimits::default();
    let for_gpus_s = usual.start_s * u32::from(gpu_count.clamp(1, MOST_GPUS_COUNTED));
    let for_weights_s = STARTING_S + weight_bytes / WEIGHT_BYTES_PER_S;
    let start_s = for_weights_s.min(LONGEST_START_S).max(for_gpus_s.into());
    // A priming start loads the same weights, and then compiles.
    let compiling_s = u64::from(usual.priming_start_s - usual.start_s);

    draft.set("time_limits.start_s", start_s)?;
    draft.set("time_limits.priming_start_s", start_s + compiling_s)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn start_limits_grow_with_the_gpus_and_the_weights() {
        for (gpu_count, gigabytes, start_s, priming_start_s) in [
            (0, 0, 900, 3600),
            (1, 15, 900, 3600),
            (1, 100, 1300, 4000),
            (2, 140, 1800, 4500),
            (8, 140, 3600, 6300),
            (8, 700, 7300, 10_000),
        ] {
            let mut draft = draft().unwrap();
            set_start_limits(&mut draft, gpu_count, gigabytes * 1_000_000_000).unwrap();

            let terms: Value = toml::from_str(&draft.text().unwrap()).unwrap();
            let expected = json!({"start_s": start_s, "priming_start_s": priming_start_s});
            assert_eq!(terms["time_limits"], expected, "{gpu_count} GPUs");
        }
    }
}
