//! `scrutineer campaign import`: the reference system's campaign JSON as a manifest, with all that is lost on the way.

mod fields;

use std::path::Path;

use anyhow::{Context, anyhow};
use fields::Fields;
use scrutineer_config::{Account, Campaign, Digest, printable, read_document};
use serde_json::{Value, json};

use super::draft::Draft;
use super::init::{Engine, TEMPLATE, set_start_limits, trusts_remote_code};
use crate::host::errors::CommandError;
use crate::cli::Output;

/// Ours, and the reference's, where the two mean the same.
const SAME: [(&str, &str); 20] = [
    ("engine.repository", "baseline_repo"),
    ("engine.baseline_commit", "baseline_commit"),
    ("engine.entrypoint", "engine.entrypoint"),
    ("engine.scorer_args", "bench.correctness.serve_args"),
    ("model.repository", "bench.model.hf_repo"),
    ("model.revision", "bench.model.hf_revision"),
    ("draft_model.repository", "bench.draft_model.hf_repo"),
    ("draft_model.revision", "bench.draft_model.hf_revision"),
    ("patch.allowed_paths", "allowed_paths"),
    ("patch.denied_paths", "denied_paths"),
    ("latency.p99_ttft_ms", "sla.p99_ttft_ms"),
    ("latency.p99_itl_ms", "sla.p99_itl_ms"),
    ("emission.start_weight", "emission_rule.start_weight"),
    ("emission.floor_weight", "emission_rule.floor_weight"),
    ("emission.decay_blocks", "emission_rule.decay_blocks"),
    ("workload.requests_per_batch", "sampling_rule.n_prompts"),
    ("workload.concurrency", "sampling_rule.request_concurrency"),
    ("workload.output_tokens", "sampling_rule.max_tokens"),
    ("time_limits.request_s", "sampling_rule.request_timeout_s"),
    ("id", "campaign_id"),
];

/// Parts of the reference's GPU names, and nvidia-smi's names for them.
const GPUS: [(&str, &str); 4] = [
    ("H200", "NVIDIA H200"),
    ("H100", "NVIDIA H100 80GB HBM3"),
    ("B200", "NVIDIA B200"),
    ("RTXPRO6000", "NVIDIA RTX PRO 6000 Blackwell Server Edition"),
];

/// Where the reference's builder mounts ccache's folder. Its install commands count on having one.
const COMPILER_CACHE: &str = "/root/.ccache";

/// How an engine is installed and started where the file does not say.
struct Recipe {
    /// The package's, in the engine's repository.
    folder: &'static str,
    entrypoint: &'static [&'static str],
    install: &'static str,
}

impl Recipe {
    fn usual(engine: Engine) -> Self {
        match engine {
            // The reference starts `vllm.entrypoints.openai.api_server`, which vLLM has deprecated.
            Engine::Vllm => Self {
                folder: "vllm",
                entrypoint: &["vllm", "serve"],
                install: "pip install --no-deps --no-build-isolation -e .",
            },
            Engine::Sglang => Self {
                folder: "python/sglang",
                entrypoint: &["python3", "-m", "sglang.launch_server"],
                install: "pip install --no-deps --no-build-isolation -e python/",
            },
        }
    }
}

fn engine_named(name: Option<String>) -> anyhow::Result<Engine> {
    match name.map(|name| name.to_lowercase()).as_deref() {
        None | Some("vllm") => Ok(Engine::Vllm),
        Some("sglang") => Ok(Engine::Sglang),
        Some(other) => Err(anyhow!(
            "`engine.name` is {}, and only vllm and sglang can run",
            printable(other, 100)
        )),
    }
}

struct Import {
    fields: Fields,
    draft: Draft,
    /// Our keys whose values are guesses or placeholders, and what to do about each.
    to_fill: Vec<(&'static str, &'static str)>,
}

pub(in crate::cli) fn import(file: &Path) -> Result<Output, CommandError> {
    let (text, lost, to_fill) = convert(file).map_err(CommandError::bad_input)?;
    let note = |field: &str, why: &str| {
        format!("#   {}: {}\n", printable(field, 200), printable(why, 300))
    };
    let notes = format!(
        "# Not honoured:\n{}# To fill in or confirm:\n{}\n",
        String::from_iter(lost.iter().map(|(field, why)| note(field, why))),
        String::from_iter(to_fill.iter().map(|(key, what)| note(key, what))),
    );
    eprint!("{notes}");
    let json = json!({
        "manifest": format!("{notes}{text}"),
        "not_honoured": Value::from_iter(lost.iter().map(|(field, why)| json!({"field": field, "why": why}))),
        "to_fill": Value::from_iter(to_fill.iter().map(|(key, what)| json!({"key": key, "what": what}))),
    });
    Ok(Output::new(json, notes + &text))
}

type Converted = (
    String,
    Vec<(String, String)>,
    Vec<(&'static str, &'static str)>,
);

fn convert(file: &Path) -> anyhow::Result<Converted> {
    let source: Value = serde_json::from_str(&read_document(file)?)
        .with_context(|| format!("{} is not valid JSON", file.display()))?;
    for needed in [
        "/baseline_commit",
        "/allowed_paths",
        "/bench/model/hf_repo",
        "/bench/model/hf_revision",
    ] {
        let missing = || {
            anyhow!(
                "{} has no `{}`, so it is no campaign that can be timed",
                file.display(),
                needed[1..].replace('/', ".")
            )
        };
        source
            .pointer(needed)
            .filter(|value| !value.is_null())
            .ok_or_else(missing)?;
    }
    // The same file gets the same id.
    let digest = Digest::of(source.to_string());
    let id =
        uuid::Builder::from_random_bytes(std::array::from_fn(|index| digest.0[index])).into_uuid();
    let mut import = Import {
        fields: Fields::new(source),
        draft: Draft::parse(TEMPLATE)?,
        to_fill: Vec::new(),
    };
    import.draft.set("id", id)?;
    import.engine()?;
    import.workload()?;
    import.intake_and_pay()?;
    for (ours, theirs) in SAME {
        import
            .fields
            .take(theirs)
            .map(|value| import.draft.set(ours, value))
            .transpose()?;
    }
    import.to_fill.push((
        "calibration",
        "guesses; run `scrutineer campaign calibrate`",
    ));

    let text = import.draft.text()?;
    Campaign::parse(&text, "the manifest".as_ref())
        .with_context(|| format!("cannot convert {}", file.display()))?;
    Ok((text, import.fields.lost(), import.to_fill))
}

impl Import {
    fn engine(&mut self) -> anyhow::Result<()> {
        let fields = &mut self.fields;
        let engine = engine_named(fields.text("engine.name")?)?;
        let Recipe {
            folder,
            entrypoint,
            install,
        } = Recipe::usual(engine);
        let install = fields.text("engine.install_cmd")?.unwrap_or(install.into());
        let (built, base) = (
            fields.text("bench.baseline_engine_image_digest")?,
            fields.text("base_image_digest")?,
        );
        if built.is_some() && base.is_some() && built != base {
            fields.lose(
                "base_image_digest",
                "builds start from `bench.baseline_engine_image_digest` alone",
            );
        }
        let length = fields
            .take_as::<u64>("bench.model.max_model_len")?
            .unwrap_or(8192)
            .to_string();
        let mut args = vec![engine.length_flag().to_owned(), length, "--dtype".into()];
        args.push(
            fields
                .text("bench.model.dtype")?
                .unwrap_or("bfloat16".into()),
        );
        args.extend(
            fields
                .text("bench.model.quantization")?
                .into_iter()
                .flat_map(|kind| ["--quantization".into(), kind]),
        );
        args.extend(fields.texts("bench.serve_args")?);
        if args.iter().any(|argument| trusts_remote_code(argument)) {
            self.draft.set("model.remote_code", true)?;
        }
        // The reference's engines run as root, and ours with HOME=/tmp.
        let cache = fields
            .text("engine.cache_dir")?
            .unwrap_or(format!("/root/.cache/{}", engine.package()));
        let cache = cache
            .strip_prefix("/root/")
            .map_or(cache.clone(), |rest| format!("/tmp/{rest}"));
        let mut caches = vec!["/tmp/.cache".to_owned(), "/tmp/.triton".into()];
        caches.extend(Some(cache).filter(|cache| {
            !Path::new(cache).starts_with("/tmp/.cache") && cache != "/tmp/.triton"
        }));
        let (image, gpus) = (
            built.or(base),
            fields.take_as::<u16>("bench.gpu_count")?.unwrap_or(1),
        );
        if image.as_ref().is_some_and(|image| !image.contains('@')) {
            self.to_fill.push((
                "engine.base_image",
                "put the image's name and an @ before the digest",
            ));
        }

        let allowed = fields
            .peek("allowed_paths")
            .and_then(Value::as_array)
            .into_iter()
            .flatten()
            .filter_map(Value::as_str);
        let folders = allowed.filter_map(|glob| {
            glob[..glob.find(['*', '?', '[']).unwrap_or(glob.len())].rsplit_once('/')
        });
        let mut source_paths = Vec::from_iter(
            folders
                .map(|(folder, _)| folder.to_owned())
                .chain([folder.into()]),
        );
        source_paths.sort();
        source_paths.dedup_by(|inner, outer| Path::new(inner).starts_with(outer));
        let mut skus = fields.texts("gpu_skus")?;
        skus.extend(skus.is_empty().then(|| "H200".into()));
        let name_of = |sku: &String| {
            GPUS.iter()
                .find(|(part, _)| sku.to_uppercase().contains(part))
                .map_or(sku.clone(), |it| it.1.into())
        };
        let model = fields
            .peek("bench.model.hf_repo")
            .and_then(Value::as_str)
            .unwrap_or_default();
        self.to_fill.extend([
            (
                "engine.source_root",
                "/src is a guess; `scrutineer campaign prepare` proves it",
            ),
            (
                "hardware.gpu_names",
                "compare them with what nvidia-smi prints",
            ),
        ]);
        self.draft.set_all(json!({
            "name": format!("{model} on {}", engine.package()), "engine.kind": engine.package(), "engine.base_image": image,
            "engine.source_root": "/src", "engine.source_paths": source_paths, "engine.python": null,
            "engine.entrypoint": entrypoint, "engine.install": ["sh", "-c", install], "engine.args": args,
            "engine.cache_paths": caches, "engine.memory_mib": 131_072 * u32::from(gpus.clamp(1, 64)),
            "hardware.gpu_count": gpus, "hardware.gpu_names": Vec::from_iter(skus.iter().map(name_of)),
            "api.modules": engine.api_modules(folder),
        }))?;

        self.draft.set("engine.compiler_cache", COMPILER_CACHE)?;
        // pip builds in a new folder every time, so nothing would be found in the cache if that folder counted.
        self.draft.set("engine.env.CCACHE_NOHASHDIR", "1")?;
        set_start_limits(&mut self.draft, gpus)
    }

    fn workload(&mut self) -> anyhow::Result<()> {
        let fields = &mut self.fields;
        fields.take_if("sampling_rule.type", "hf_rows");
        let (dataset, revision) = (
            fields.text("sampling_rule.dataset")?,
            fields.text("sampling_rule.revision")?,
        );
        let pool = dataset
            .zip(revision)
            .map(|(dataset, revision)| format!("hf://datasets/{dataset}@{revision}/FILE"));
        self.to_fill.push((
            "workload.pool",
            "name the data set's file, and add its `pool_hash` and `column`",
        ));

        // The reference turns thinking off unless it is asked for, and many chat templates do the opposite.
        let is_thinking = fields
            .take_as::<bool>("sampling_rule.enable_thinking")?
            .unwrap_or(false);
        self.draft
            .set("workload.template_args.enable_thinking", is_thinking)?;

        let (mut tiers, mut names) = (Vec::new(), fields.texts("sampling_rule.input_tiers")?);
        if names.is_empty()
            && fields
                .peek("sampling_rule.algo_version")
                .and_then(Value::as_u64)
                >= Some(4)
        {
            names = ["2k", "4k", "8k", "16k"].map(String::from).into();
        }
        for name in &names {
            let thousands = name
                .to_lowercase()
                .strip_suffix('k')
                .and_then(|number| number.parse::<u16>().ok());
            let thousands = thousands.with_context(|| {
                format!("`{}` is no input tier such as 8k", printable(name, 100))
            })?;
            let share = fields.take_as::<f64>(&format!("scoring_rule.tier_weights.{name}"))?;
            let weight = (100.0 * share.unwrap_or(1.0 / names.len() as f64))
                .round()
                .max(1.0) as u32;
            tiers.push(json!({"input_tokens": u32::from(thousands) * 1024, "weight": weight}));
        }
        if !tiers.is_empty() {
            fields.lose(
                "scoring_rule.tier_weights",
                "they set each tier's share of the requests; the score is of total time",
            );
            self.draft
                .set_all(json!({"workload.tiers": tiers, "workload.max_input_tokens": null}))?;
        }

        let range = fields.take_as::<(f64, f64)>("sampling_rule.temperature_range")?;
        let middle = range.map(|(low, high)| (50.0 * (low + high)).round() / 100.0);
        if let Some(middle) = middle {
            fields.lose(
                "sampling_rule.temperature_range",
                &format!("a workload has one temperature, so it gets the middle, {middle}"),
            );
        }
        let temperature = fields.take_as("sampling_rule.temperature")?.or(middle);
        if let Some(temperature) = temperature.filter(|temperature| *temperature > 0.0) {
            self.draft.set_all(json!({
                "workload.sampling.temperature": temperature, "calibration.mean_gap_floor": -0.02, "calibration.mean_gap_limit": 0.02,
                "calibration.request_gap_limit": 0.2, "calibration.squared_gap_limit": 0.5,
            }))?;
        }
        if fields.peek("sampling_rule.max_tokens").is_some()
            && !fields.take_if("sampling_rule.ignore_eos", true)
        {
            fields.lose(
                "sampling_rule.max_tokens",
                "it is no ceiling: every answer has exactly this length, so keep it below the natural one",
            );
        }
        let prompts = fields
            .peek("sampling_rule.n_prompts")
            .and_then(Value::as_u64)
            .unwrap_or(32);
        self.draft.set_all(json!({
            "workload.pool": pool.unwrap_or("pool.jsonl".into()), "workload.pool_hash": Digest::PLACEHOLDER, "workload.batches": 2,
            "workload.requests_per_batch": prompts, "workload.concurrency": prompts, "workload.output_tokens": 128,
        }))
    }

    fn intake_and_pay(&mut self) -> anyhow::Result<()> {
        let fields = &mut self.fields;
        fields.take_if("emission_rule.name", "linear_decay");
        fields.take_if("patch_visibility.mode", "private");
        if fields.take_if("patch_visibility.mode", "public_after_reveal") {
            self.draft.set(
                "intake.reveal_after_s",
                fields
                    .take("patch_visibility.reveal_delay_s")
                    .unwrap_or(172_800.into()),
            )?;
        }
        let present = fields.take("submission_fee").map(|fee| json!([fee]));
        let fees = fields
            .take("submission_fee_history")
            .filter(|history| *history != json!([]))
            .or(present)
            .unwrap_or_else(|| {
                self.to_fill.push((
                    "fees",
                    "the file has none; put your own amount and recipient",
                ));
                json!([{"amount_tao": "0.15", "recipient": Account::PLACEHOLDER}])
            });
        for fee in fees
            .as_array()
            .context("`submission_fee_history` is not a list")?
        {
            let from_block = fee.get("effective_from_block").cloned().unwrap_or(0.into());
            self.draft.push(
                "fees",
                json!({"from_block": from_block, "amount_tao": fee["amount_tao"], "recipient": fee["recipient"]}),
            )?;
        }
        self.to_fill.extend([
            (
                "intake.url_prefixes",
                "put your validator's server, and add the entry that `scrutineer identity` prints",
            ),
            (
                "opens_at_block",
                "set it with `scrutineer campaign schedule --open`",
            ),
        ]);
        self.draft.set_all(json!({"emission.rule": "leader", "intake.url_prefixes": ["https://patches.example.com/"]}))
    }
}
