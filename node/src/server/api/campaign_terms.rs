//! A manifest in the reference system's form, with the campaign's record and costs.

use scrutineer_config::{Campaign, Emission, EmissionRule, Engine, Fee};
use scrutineer_protocol::accounts::gpu_hours;
use scrutineer_protocol::api::campaigns::{
    BenchTerms, CampaignView, CorrectnessTerms, DraftModel, EmissionTerms, EngineTerms, FeeView,
    SamplingTerms, SlaTerms, TimedModel,
};
use scrutineer_protocol::api::rounds::ScoringRule;
use scrutineer_protocol::api::submissions::PatchVisibility;
use serde_json::{Map, json};

use crate::server::error::Result;
use crate::server::site::{Listed, Site};
use crate::server::timestamp::timestamp;

pub(super) fn campaign_view(site: &Site, listed: &Listed) -> Result<CampaignView> {
    let terms = &*listed.terms;
    let head = site.ledger.head()?;
    let costs = site.costs(terms.id)?;
    let priority_metric = if terms.workload.is_paced() {
        "latency"
    } else {
        "gpu_hours"
    };
    let min_gain_percent = terms.round.min_gain * 100.0;
    Ok(CampaignView {
        campaign_id: terms.id.to_string(),
        profile_id: None,
        baseline_repo: terms.engine.repository.clone(),
        baseline_commit: terms.engine.baseline_commit.to_string(),
        base_image_digest: terms.engine.base_image.clone(),
        gpu_skus: terms.hardware.gpu_names.clone(),
        sla: sla(terms),
        scoring_config_sha256: None,
        scoring_config_url: None,
        allowed_paths: terms.patch.allowed().into(),
        denied_paths: terms.patch.denied().into(),
        priority_metric,
        success_threshold: format!("a confirmed gain of {min_gain_percent:.1}% over the leader"),
        scoring_rule: ScoringRule::of(terms),
        bench: bench_terms(terms),
        engine: engine_terms(&terms.engine),
        emission_rule: emission_terms(&terms.emission),
        sampling_rule: sampling_terms(terms),
        manifest_hash: listed.manifest_hash.to_string(),
        status: listed.status(head),
        created_at: listed.since_ms.map(timestamp),
        customer_signoff: None,
        submission_fee: terms.fee_at(head).map_or_else(no_fee, fee_view),
        submission_fee_history: terms.fees.iter().map(fee_view).collect(),
        submission_fee_at_block: head.0,
        patch_visibility: PatchVisibility::of(terms),
        name: terms.name.clone(),
        opens_at_block: terms.opens_at_block.0,
        closes_at_block: terms.closes_at_block.map(|block| block.0),
        pays_until_block: terms.pays_until_block.map(|block| block.0),
        bans: json!(terms.bans),
        validators: json!(terms.validators),
        calibration: json!(terms.calibration),
        record_score: site.record_score(terms)?,
        gpu_hours: gpu_hours(terms, costs.total_ms()),
        gpu_hours_per_verdict: costs.ms_per_verdict().map(|ms| gpu_hours(terms, ms)),
        speedup: site.speedup(listed)?,
    })
}

fn fee_view(fee: &Fee) -> FeeView {
    FeeView {
        amount_tao: fee.amount.to_string(),
        recipient: Some(fee.recipient.to_string()),
        effective_from_block: fee.from_block.0,
    }
}

fn no_fee() -> FeeView {
    FeeView {
        amount_tao: "0".into(),
        recipient: None,
        effective_from_block: 0,
    }
}

fn sla(terms: &Campaign) -> SlaTerms {
    let limit = terms.calibration.mean_gap_limit;
    SlaTerms {
        p99_itl_ms: terms.latency.p99_itl_ms,
        p99_ttft_ms: terms.latency.p99_ttft_ms,
        quality_floor_spec: format!("mean gap to the baseline <= {limit}"),
    }
}

fn bench_terms(terms: &Campaign) -> BenchTerms {
    BenchTerms {
        baseline_engine_image_digest: terms.engine.base_image.clone(),
        correctness: CorrectnessTerms {
            num_prompts: prompts_in_a_start(terms),
            serve_args: terms.engine.scorer_args.clone(),
            thresholds: Map::new(),
        },
        draft_model: terms.draft_model.as_ref().map(|model| DraftModel {
            hf_repo: model.repository.clone(),
            hf_revision: model.revision,
        }),
        gpu_count: terms.hardware.gpu_count,
        model: timed_model(terms),
        serve_args: terms.engine.args.clone(),
    }
}

fn timed_model(terms: &Campaign) -> TimedModel {
    let engine = &terms.engine;
    // vLLM's name for it, and SGLang's.
    let context_length = engine.flag(&["--max-model-len", "--context-length"]);
    TimedModel {
        dtype: engine.flag(&["--dtype"]).map(String::from),
        hf_repo: terms.model.repository.clone(),
        hf_revision: terms.model.revision,
        max_model_len: context_length.and_then(|length| length.parse().ok()),
        quantization: engine.flag(&["--quantization"]).map(String::from),
    }
}

fn engine_terms(engine: &Engine) -> EngineTerms {
    EngineTerms {
        cache_dir: engine.cache_paths.first().cloned(),
        entrypoint: engine.entrypoint.clone(),
        install_cmd: engine.install.join(" "),
        name: engine.kind,
    }
}

fn emission_terms(emission: &Emission) -> EmissionTerms {
    let is_by_contribution = emission.rule != EmissionRule::Leader;
    EmissionTerms {
        cap: is_by_contribution.then_some(emission.cap),
        decay_blocks: emission.decay_blocks,
        floor_weight: emission.floor_weight,
        mechanism: emission.mechanism,
        name: if is_by_contribution {
            "contribution"
        } else {
            "linear_decay"
        },
        rate: is_by_contribution.then_some(emission.rate),
        stacks: emission.stacks,
        start_weight: emission.start_weight,
    }
}

fn sampling_terms(terms: &Campaign) -> SamplingTerms {
    let workload = &terms.workload;
    SamplingTerms {
        ignore_eos: true,
        max_tokens: workload.output_tokens,
        n_prompts: prompts_in_a_start(terms),
        pool_hash: workload.pool_hash,
        request_concurrency: workload.concurrency,
        request_timeout_s: terms.time_limits.request_s,
        requests_per_s: workload.requests_per_s,
        temperature: workload
            .sampling
            .map_or(0.0, |sampling| sampling.temperature),
        kind: "pool",
    }
}

fn prompts_in_a_start(terms: &Campaign) -> u32 {
    terms.workload.batches * terms.workload.requests_per_batch
}
