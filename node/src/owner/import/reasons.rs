//! Why a manifest does not honour each of the reference's fields that no conversion takes.

/// A field's path, or that of the object which holds it, and the reason.
const REASONS: &[(&str, &str)] = &[
    (
        "status",
        "a campaign opens and closes at blocks; see `scrutineer campaign schedule`",
    ),
    (
        "created_at",
        "it is the reference's own record, and no term",
    ),
    (
        "profile_id",
        "it is the reference's own record, and no term",
    ),
    (
        "manifest_hash",
        "a manifest's hash is worked out from its own terms",
    ),
    (
        "customer_signoff",
        "the owner approves a campaign by publishing it",
    ),
    (
        "priority_metric",
        "the score is always the share of time saved",
    ),
    (
        "success_threshold",
        "it is display text; the rule is `round.min_gain`",
    ),
    (
        "scoring_config_sha256",
        "the terms of scoring are in the manifest, and in no other file",
    ),
    (
        "scoring_config_url",
        "the terms of scoring are in the manifest, and in no other file",
    ),
    ("workload_pool", "the pool is what `workload.pool` names"),
    (
        "workload_trace_sha256",
        "the pool is what `workload.pool` names",
    ),
    (
        "workload_trace_url",
        "the pool is what `workload.pool` names",
    ),
    (
        "sla.quality_floor_spec",
        "it is display text; output is held to the calibrated gap limits",
    ),
    (
        "bench.correctness.num_prompts",
        "every timed request is verified",
    ),
    (
        "bench.correctness.thresholds",
        "output is held to the gap limits that `campaign calibrate` measures",
    ),
    (
        "bench.patch_limits",
        "patches have fixed limits, and renames and modes are allowed",
    ),
    (
        "bench.llm_review",
        "no model reviews patches; changes of precision must pass verification",
    ),
    (
        "emission_rule.name",
        "it is no rule that import knows, so the campaign gets the `leader` rule",
    ),
    (
        "patch_visibility",
        "patches stay private, since the mode is not `public_after_reveal`",
    ),
    (
        "scoring_rule.name",
        "the score is 1 - candidate time / baseline time, over paired batches",
    ),
    (
        "scoring_rule.tolerance",
        "every answer must have its full length",
    ),
    (
        "scoring_rule.failure_penalty",
        "a failed request fails its start, and failures that recur disqualify",
    ),
    (
        "scoring_rule.tier_weights",
        "`sampling_rule` has no such tier",
    ),
    (
        "scoring_rule.baseline_drift_ceiling",
        "a race times its pairs in alternating order, which cancels drift",
    ),
    (
        "scoring_rule.max_ttft_ratio",
        "first tokens are held to `latency.p99_ttft_ms` and `calibration.latency_margin`",
    ),
    (
        "sampling_rule.type",
        "the pool is what `workload.pool` names",
    ),
    (
        "sampling_rule.config",
        "the pool is what `workload.pool` names",
    ),
    (
        "sampling_rule.split",
        "the pool is what `workload.pool` names",
    ),
    (
        "sampling_rule.n_rows",
        "prompts are drawn from the whole pool; cut it to use fewer rows",
    ),
    (
        "sampling_rule.eligible_row_indices",
        "prompts are drawn from the whole pool; cut it to use fewer rows",
    ),
    (
        "sampling_rule.algo_version",
        "prompts are drawn in one way, which docs/rules.md describes",
    ),
    (
        "sampling_rule.seed_block_offset",
        "a round is seeded by the block after its newest entrant's commitment",
    ),
    (
        "sampling_rule.randomize_seed",
        "requests carry no seed for sampling",
    ),
    (
        "sampling_rule.request_interval_ms",
        "requests go out as fast as `workload.concurrency` lets them; \
         `workload.requests_per_s` would pace them",
    ),
    (
        "sampling_rule.followup_prompt",
        "no turn is added to a row; put it into the pool's conversations",
    ),
    (
        "sampling_rule.ignore_eos",
        "no answer ends early: each has the length that the workload sets",
    ),
    (
        "sampling_rule.min_output_tokens",
        "output length is fixed, and `campaign calibrate` drops rows that end early or loop",
    ),
    (
        "sampling_rule.qualification",
        "`campaign calibrate` tries the rows, and drops those that end early or loop",
    ),
    (
        "sampling_rule.max_baseline_prompt_drops",
        "a round drops no prompt; `campaign calibrate` drops rows beforehand",
    ),
    (
        "sampling_rule.keep_special_tokens",
        "output is verified by its token ids, which include the special ones",
    ),
];

/// A field that is not listed gets no neighbour's reason, which may not be true of it.
pub(super) fn reason_for(path: &str) -> &'static str {
    REASONS
        .iter()
        .find(|(field, _)| is_within(path, field))
        .map_or("import does not know this field", |(_, reason)| *reason)
}

fn is_within(path: &str, field: &str) -> bool {
    path.strip_prefix(field)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}
