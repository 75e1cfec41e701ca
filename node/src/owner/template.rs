//! The commented manifest that a new one starts from, and the terms that grow with its GPUs.

use scrutineer_config::TimeLimits;

use super::draft::Draft;

/// Beyond this many GPUs a start is given no more time: an hour loads the largest models.
const MOST_GPUS_COUNTED: u16 = 4;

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

/// The number of GPUs stands in for the size of the weights, which would take a listing of the
/// model's files.
pub(super) fn set_start_limits(draft: &mut Draft, gpu_count: u16) -> anyhow::Result<()> {
    let usual = TimeLimits::default();
    let start_s = usual.start_s * u32::from(gpu_count.clamp(1, MOST_GPUS_COUNTED));
    // A priming start loads the same weights, and then compiles.
    let compiling_s = usual.priming_start_s - usual.start_s;

    draft.set("time_limits.start_s", start_s)?;
    draft.set("time_limits.priming_start_s", start_s + compiling_s)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn start_limits_grow_with_the_gpus_up_to_an_hour() {
        for (gpu_count, start_s, priming_start_s) in [
            (0, 900, 3600),
            (1, 900, 3600),
            (2, 1800, 4500),
            (8, 3600, 6300),
        ] {
            let mut draft = draft().unwrap();
            set_start_limits(&mut draft, gpu_count).unwrap();

            let terms: Value = toml::from_str(&draft.text().unwrap()).unwrap();
            let expected = json!({"start_s": start_s, "priming_start_s": priming_start_s});
            assert_eq!(terms["time_limits"], expected, "{gpu_count} GPUs");
        }
    }
}
