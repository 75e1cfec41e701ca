//! Finds values that parse but would make a campaign unrunnable or meaningless.

use std::fmt::Display;
use std::ops::RangeInclusive;

use crate::terms::{is_usual_cap, is_usual_rate};
use crate::{Calibration, Campaign, Digest, EmissionRule, Engine, Model};

/// A subnet has no more permits than this, and an envelope's header has a limit.
const MOST_VALIDATORS: usize = 128;

pub(crate) fn require(holds: bool, key: &str, rule: impl Display) -> Result<(), String> {
    if holds {
        Ok(())
    } else {
        Err(format!("`{key}` {rule}"))
    }
}

pub(crate) fn within<T: PartialOrd + Display>(
    key: &str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<(), String> {
    require(
        range.contains(&value),
        key,
        format!(
            "is {value}, but must be from {} to {}",
            range.start(),
            range.end()
        ),
    )
}

pub(crate) fn format(version: u32, newest: u32) -> Result<(), String> {
    let known = if newest == 1 {
        "1".into()
    } else {
        format!("1 to {newest}")
    };
    require(
        (1..=newest).contains(&version),
        "format",
        format!("is {version}, but this release reads format {known}"),
    )
}

pub(crate) fn url_with_scheme(key: &str, text: &str, schemes: [&str; 2]) -> Result<(), String> {
    let is_valid = url::Url::parse(text).is_ok_and(|url| schemes.contains(&url.scheme()));
    require(
        is_valid,
        key,
        format!("must start with {}:// or {}://", schemes[0], schemes[1]),
    )
}

/// A list such as `0,2-5`.
pub(crate) fn cores(key: &str, list: &str) -> Result<std::collections::BTreeSet<u16>, String> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse::<u16>().ok()?..=last.parse().ok()?).filter(|range| !range.is_empty())
    };
    let ranges = list
        .split(',')
        .take(4096)
        .map(range)
        .collect::<Option<Vec<_>>>();
    Ok(ranges
        .ok_or_else(|| format!("`{key}` must list cores, such as \"0,2-5\""))?
        .into_iter()
        .flatten()
        .collect())
}

pub(crate) fn campaign(campaign: &Campaign) -> Result<(), String> {
    let Campaign {
        intake,
        hardware,
        latency,
        round,
        time_limits,
        emission,
        ..
    } = campaign;
    format(campaign.format, 2)?;
    require(
        !campaign.is_closed_at(campaign.opens_at_block),
        "closes_at_block",
        "must come after `opens_at_block`",
    )?;
    let pays_to_the_closing = campaign
        .pays_until_block
        .is_none_or(|end| campaign.is_closed_at(end));
    require(
        pays_to_the_closing,
        "pays_until_block",
        "needs a `closes_at_block` that is no later",
    )?;
    within("validators", campaign.validators.len(), 0..=MOST_VALIDATORS)?;
    for (index, validator) in campaign.validators.iter().enumerate() {
        let is_key = validator.sealing_key.starts_with("age1") && validator.sealing_key.len() == 62;
        let rule = "must be an age1… key, as `scrutineer identity` prints it";
        require(is_key, &format!("validators[{index}].sealing_key"), rule)?;
        let key = format!("validators[{index}].url");
        validator
            .url
            .iter()
            .try_for_each(|url| url_with_scheme(&key, url, ["https", "http"]))?;
    }
    let fees_ascend = campaign
        .fees
        .is_sorted_by(|earlier, later| earlier.from_block < later.from_block);
    require(
        fees_ascend,
        "fees",
        "must be in rising order of `from_block`",
    )?;

    require(
        !intake.url_prefixes.is_empty(),
        "intake.url_prefixes",
        "is empty, so no patch could be fetched",
    )?;
    for prefix in &intake.url_prefixes {
        url_with_scheme("intake.url_prefixes", prefix, ["https", "http"])?;
    }
    within(
        "intake.max_payment_age_blocks",
        intake.max_payment_age_blocks,
        1..=1_000_000,
    )?;
    within(
        "intake.fetch_deadline_blocks",
        intake.fetch_deadline_blocks,
        1..=7200,
    )?;

    require(
        !campaign.patch.allowed_paths.is_empty(),
        "patch.allowed_paths",
        "is empty, so no patch could pass",
    )?;
    engine(&campaign.engine)?;
    model("model.repository", &campaign.model)?;
    campaign
        .draft_model
        .iter()
        .try_for_each(|draft| model("draft_model.repository", draft))?;
    let names_fit = hardware.gpu_names.is_empty() == (hardware.gpu_count == 0);
    require(
        names_fit,
        "hardware.gpu_names",
        "must be given exactly when `gpu_count` is above 0",
    )?;
    let has_memory = hardware.max_extra_memory_mib.is_none() || hardware.gpu_count > 0;
    require(
        has_memory,
        "hardware.max_extra_memory_mib",
        "has no use while `gpu_count` is 0",
    )?;
    campaign.workload.validate()?;

    calibration(&campaign.calibration, campaign.workload.sampling.is_some())?;
    within(
        "latency.p99_ttft_ms",
        latency.p99_ttft_ms,
        0.001..=3_600_000.0,
    )?;
    within(
        "latency.p99_itl_ms",
        latency.p99_itl_ms,
        0.001..=3_600_000.0,
    )?;

    within("round.max_challengers", round.max_challengers, 1..=32)?;
    within("round.cohort", round.cohort, 1..=round.max_challengers)?;
    within("round.min_gain", round.min_gain, 0.0..=0.9)?;
    within("round.confidence", round.confidence, 0.5..=0.999_999)?;
    within(
        "round.max_confirmation_starts",
        round.max_confirmation_starts,
        2..=128,
    )?;

    for (key, seconds) in [
        ("time_limits.build_s", time_limits.build_s),
        ("time_limits.priming_start_s", time_limits.priming_start_s),
        ("time_limits.start_s", time_limits.start_s),
        ("time_limits.request_s", time_limits.request_s),
    ] {
        within(key, seconds, 1..=86_400)?;
    }

    within("emission.mechanism", emission.mechanism, 0..=15)?;
    within("emission.rate", emission.rate, 0.0..=1000.0)?;
    within("emission.cap", emission.cap, 0.0..=1.0)?;
    if emission.rule == EmissionRule::Leader {
        require(
            is_usual_rate(&emission.rate),
            "emission.rate",
            "belongs to the `contribution` rule",
        )?;
        require(
            is_usual_cap(&emission.cap),
            "emission.cap",
            "belongs to the `contribution` rule",
        )?;
    }
    within("emission.start_weight", emission.start_weight, 0.0..=1.0)?;
    within(
        "emission.floor_weight",
        emission.floor_weight,
        0.0..=emission.start_weight,
    )?;
    require(
        emission.decay_blocks > 0,
        "emission.decay_blocks",
        "must be above 0",
    )
}

fn is_plain_relative(path: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-+@".contains(&byte);
    path.split('/').all(|part| {
        !matches!(part, "" | "." | "..") && !part.starts_with('-') && part.bytes().all(is_plain)
    })
}

fn engine(engine: &Engine) -> Result<(), String> {
    let is_pinned = engine
        .base_image
        .rsplit('@')
        .next()
        .is_some_and(|digest| digest.parse::<Digest>().is_ok());
    require(
        is_pinned,
        "engine.base_image",
        "must be pinned: `name@sha256:…`, or a local image's `sha256:…` id",
    )?;
    let is_absolute = |path: &String| path.strip_prefix('/').is_some_and(is_plain_relative);
    require(
        is_absolute(&engine.source_root),
        "engine.source_root",
        "must be an absolute path such as /src",
    )?;
    require(
        engine.cache_paths.iter().all(is_absolute),
        "engine.cache_paths",
        "must be absolute paths such as /cache",
    )?;
    require(
        engine.compiler_cache.iter().all(is_absolute),
        "engine.compiler_cache",
        "must be an absolute path such as /ccache",
    )?;
    if let Some(inherits) = &engine.inherits {
        within("engine.inherits.patches", inherits.patches.len(), 1..=1000)?;
    }
    within(
        "engine.build_disk_mib",
        engine.build_disk_mib,
        1..=16_777_216,
    )?;
    within("engine.max_processes", engine.max_processes, 8..=4_194_304)?;
    within(
        "engine.locked_memory_mib",
        engine.locked_memory_mib.unwrap_or(1),
        1..=engine.memory_mib,
    )?;
    let paths_fit = !engine.source_paths.is_empty()
        && engine
            .source_paths
            .iter()
            .all(|path| is_plain_relative(path));
    require(
        paths_fit,
        "engine.source_paths",
        "must name folders inside `source_root`, such as \"vllm\"",
    )?;
    require(
        !engine.entrypoint.is_empty(),
        "engine.entrypoint",
        "is empty",
    )?;
    let names_fit = engine
        .env
        .keys()
        .all(|name| !name.is_empty() && !name.contains('='));
    require(
        names_fit,
        "engine.env",
        "has a name that is empty or holds `=`",
    )?;
    within("engine.memory_mib", engine.memory_mib, 32..=16_777_216)?;
    within(
        "engine.shared_memory_mib",
        engine.shared_memory_mib,
        1..=16_777_216,
    )?;
    within("engine.scratch_mib", engine.scratch_mib, 1..=16_777_216)
}

fn model(key: &str, model: &Model) -> Result<(), String> {
    let is_valid =
        is_plain_relative(&model.repository) && model.repository.matches('/').count() <= 1;
    require(
        is_valid,
        key,
        "must be a model hub name such as owner/model",
    )
}

fn calibration(calibration: &Calibration, is_sampled: bool) -> Result<(), String> {
    within("calibration.noise", calibration.noise, 0.000_001..=1.0)?;
    within(
        "calibration.noise_starts",
        calibration.noise_starts,
        3..=100_000,
    )?;
    within(
        "calibration.drift_limit",
        calibration.drift_limit,
        0.000_001..=10.0,
    )?;
    within(
        "calibration.mean_gap_limit",
        calibration.mean_gap_limit,
        0.000_001..=10.0,
    )?;
    within(
        "calibration.request_gap_limit",
        calibration.request_gap_limit,
        calibration.mean_gap_limit..=10.0,
    )?;
    within(
        "calibration.latency_margin",
        calibration.latency_margin,
        1.0..=100.0,
    )?;
    for (key, limit, range) in [
        (
            "calibration.mean_gap_floor",
            calibration.mean_gap_floor,
            -10.0..=-0.000_001,
        ),
        (
            "calibration.squared_gap_limit",
            calibration.squared_gap_limit,
            0.000_001..=1000.0,
        ),
    ] {
        let rule = "must be given exactly when `workload.sampling` is; `scrutineer campaign calibrate` writes it";
        require(limit.is_some() == is_sampled, key, rule)?;
        limit.map_or(Ok(()), |limit| within(key, limit, range))?;
    }
    let rate = calibration.false_disqualification_rate.unwrap_or(0.0);
    within("calibration.false_disqualification_rate", rate, 0.0..=1.0)?;
    within(
        "calibration.seconds_per_start",
        calibration.seconds_per_start.unwrap_or(0.0),
        0.0..=10_000_000.0,
    )
}
