//! Converts the engine, its image and its GPUs.

use std::path::Path;

use anyhow::anyhow;
use scrutineer_config::{Digest, EngineKind, printable};
use serde_json::{Value, json};

use super::Import;
use super::fields::Fields;
use crate::owner::engines::{EngineFacts, is_set_by_the_node, trusts_remote_code};
use crate::owner::template;

/// Parts of the reference's GPU names, and nvidia-smi's names for them.
const GPUS: [(&str, &str); 6] = [
    ("H200", "NVIDIA H200"),
    ("H100", "NVIDIA H100 80GB HBM3"),
    ("B200", "NVIDIA B200"),
    ("B300", "NVIDIA B300 SXM6 AC"),
    ("RTX5090", "NVIDIA GeForce RTX 5090"),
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
    fn usual(engine: EngineKind) -> Self {
        match engine {
            // The reference starts `vllm.entrypoints.openai.api_server`, which vLLM has deprecated.
            EngineKind::Vllm => Self {
                folder: "vllm",
                entrypoint: &["vllm", "serve"],
                install: "pip install --no-deps --no-build-isolation -e .",
            },
            EngineKind::Sglang => Self {
                folder: "python/sglang",
                entrypoint: &["python3", "-m", "sglang.launch_server"],
                install: "pip install --no-deps --no-build-isolation -e python/",
            },
        }
    }
}

pub(super) fn convert(import: &mut Import) -> anyhow::Result<()> {
    let fields = &mut import.fields;
    let engine = take_kind(fields)?;
    let facts = EngineFacts::of(engine);
    let recipe = Recipe::usual(engine);

    let install = fields.take_text("engine.install_cmd")?;
    let image = take_image(fields)?;
    let args = take_args(fields, facts.length_flag)?;
    let scorer_args = take_flags(fields, "bench.correctness.serve_args")?;
    let cache_paths = take_cache_paths(fields, facts.package)?;
    let gpu_count = fields.take_as::<u16>("bench.gpu_count")?.unwrap_or(1);
    let gpu_names = take_gpu_names(fields)?;
    let extra_memory_mib = take_gpu_memory_cap(fields)?;
    let memory_mib = memory_mib(&args, gpu_count);
    let source_paths = source_paths(fields, recipe.folder);
    let model = fields.peek("bench.model.hf_repo").and_then(Value::as_str);
    let name = format!("{} on {}", model.unwrap_or_default(), facts.package);

    let draft = &mut import.draft;
    if args.iter().any(|argument| trusts_remote_code(argument)) {
        draft.set("model.remote_code", true)?;
    }
    if !scorer_args.is_empty() {
        draft.set("engine.scorer_args", scorer_args)?;
    }
    draft.set_all(json!({
        "api.modules": facts.api_modules(recipe.folder),
        "engine.args": args,
        "engine.base_image": image,
        "engine.cache_paths": cache_paths,
        "engine.entrypoint": recipe.entrypoint,
        "engine.install": ["sh", "-c", install.as_deref().unwrap_or(recipe.install)],
        "engine.kind": facts.package,
        "engine.memory_mib": memory_mib,
        "engine.python": null,
        "engine.source_paths": source_paths,
        "engine.source_root": "/src",
        "hardware.gpu_count": gpu_count,
        "hardware.gpu_names": gpu_names,
        "hardware.max_extra_memory_mib": extra_memory_mib,
        "name": name,
    }))?;
    draft.set("engine.compiler_cache", COMPILER_CACHE)?;
    // pip builds in a new folder every time, so nothing would be found in the cache if that folder
    // counted.
    draft.set("engine.env.CCACHE_NOHASHDIR", "1")?;
    // An import does not read the model, so the size of its weights is unknown.
    template::set_start_limits(draft, gpu_count, 0)?;

    let image = image.unwrap_or_default();
    if image.ends_with(&Digest::PLACEHOLDER.hex()) {
        import.ask_to_fill(
            "engine.base_image",
            "its digest is a placeholder; put the real image's",
        );
    } else if !image.contains('@') {
        import.ask_to_fill(
            "engine.base_image",
            "put the image's name and an @ before the digest",
        );
    }
    import.ask_to_fill(
        "engine.source_root",
        "/src is a guess; `scrutineer campaign prepare` proves it",
    );
    import.ask_to_fill(
        "hardware.gpu_names",
        "compare them with what nvidia-smi prints",
    );
    Ok(())
}

fn take_kind(fields: &mut Fields) -> anyhow::Result<EngineKind> {
    let name = fields.take_text("engine.name")?;
    match name.map(|name| name.to_lowercase()).as_deref() {
        None | Some("vllm") => Ok(EngineKind::Vllm),
        Some("sglang") => Ok(EngineKind::Sglang),
        Some(other) => Err(anyhow!(
            "`engine.name` is {}, and only vllm and sglang can run",
            printable(other, 100)
        )),
    }
}

/// The reference may name two images, and a manifest has one.
fn take_image(fields: &mut Fields) -> anyhow::Result<Option<String>> {
    let built = fields.take_text("bench.baseline_engine_image_digest")?;
    let base = fields.take_text("base_image_digest")?;
    if built.is_some() && base.is_some() && built != base {
        let why = "builds start from `bench.baseline_engine_image_digest` alone";
        fields.note_loss("base_image_digest", why);
    }
    Ok(built.or(base))
}

fn take_args(fields: &mut Fields, length_flag: &str) -> anyhow::Result<Vec<String>> {
    let length = fields.take_as::<u64>("bench.model.max_model_len")?;
    let dtype = fields.take_text("bench.model.dtype")?;
    let mut args = vec![
        length_flag.to_owned(),
        length.unwrap_or(8192).to_string(),
        "--dtype".into(),
        dtype.unwrap_or("bfloat16".into()),
    ];
    if let Some(kind) = fields.take_text("bench.model.quantization")? {
        args.extend(["--quantization".into(), kind]);
    }
    args.extend(take_flags(fields, "bench.serve_args")?);
    Ok(args)
}

/// The arguments at `path`, without the flags that the node sets. A model that is served under
/// another name would refuse every request.
fn take_flags(fields: &mut Fields, path: &str) -> anyhow::Result<Vec<String>> {
    let mut kept = Vec::new();
    let mut is_dropping = false;
    for word in fields.take_texts(path)? {
        if is_set_by_the_node(&word) {
            is_dropping = true;
            fields.note_loss(
                path,
                &format!("`{word}` is left out, since the node sets it"),
            );
        } else if word.starts_with('-') {
            // A flag's values end at the next flag.
            is_dropping = false;
        }
        if !is_dropping {
            kept.push(word);
        }
    }
    Ok(kept)
}

fn take_cache_paths(fields: &mut Fields, package: &str) -> anyhow::Result<Vec<String>> {
    let theirs = fields
        .take_text("engine.cache_dir")?
        .unwrap_or(format!("/root/.cache/{package}"));
    // The reference's engines run as root, and ours with HOME=/tmp.
    let ours = match theirs.strip_prefix("/root/") {
        Some(in_home) => format!("/tmp/{in_home}"),
        None => theirs,
    };

    let mut paths = vec!["/tmp/.cache".to_owned(), "/tmp/.triton".into()];
    let is_covered = Path::new(&ours).starts_with("/tmp/.cache") || ours == "/tmp/.triton";
    if !is_covered {
        paths.push(ours);
    }
    Ok(paths)
}

fn take_gpu_names(fields: &mut Fields) -> anyhow::Result<Vec<String>> {
    let mut skus = fields.take_texts("gpu_skus")?;
    if skus.is_empty() {
        skus.push("H200".into());
    }
    Ok(skus.into_iter().map(gpu_name).collect())
}

/// The reference writes it with a decimal point, and a manifest takes whole MiB.
fn take_gpu_memory_cap(fields: &mut Fields) -> anyhow::Result<Option<u32>> {
    let cap = fields.take_as::<f64>("scoring_rule.max_extra_gpu_memory_mib")?;
    Ok(cap.map(|mib| mib as u32))
}

/// Our engines have a limit on the host's memory, which must hold SGLang's cache there too.
fn memory_mib(args: &[String], gpu_count: u16) -> u32 {
    let words = args.iter().flat_map(|argument| argument.splitn(2, '='));
    let cache_gib_per_gpu: u32 = words
        .skip_while(|word| *word != "--hicache-size")
        .nth(1)
        .and_then(|size| size.parse().ok())
        .unwrap_or(0);
    let cache_mib = cache_gib_per_gpu.saturating_mul(1024 * u32::from(gpu_count));
    template::memory_mib(gpu_count).saturating_add(cache_mib)
}

/// One that is not known stays as it is.
fn gpu_name(sku: String) -> String {
    let upper = sku.to_uppercase();
    match GPUS.into_iter().find(|(part, _)| upper.contains(part)) {
        Some((_, name)) => name.into(),
        None => sku,
    }
}

/// The outermost folders that hold the package and the paths that a patch may touch.
fn source_paths(fields: &Fields, package_folder: &str) -> Vec<String> {
    let allowed = fields
        .peek("allowed_paths")
        .and_then(Value::as_array)
        .into_iter()
        .flatten()
        .filter_map(Value::as_str);
    let mut folders = Vec::from_iter(allowed.filter_map(folder_before_wildcards));
    folders.push(package_folder.into());

    folders.sort();
    folders.dedup_by(|inner, outer| Path::new(inner).starts_with(outer));
    folders
}

fn folder_before_wildcards(glob: &str) -> Option<String> {
    let first_wildcard = glob.find(['*', '?', '[']).unwrap_or(glob.len());
    let (folder, _) = glob[..first_wildcard].rsplit_once('/')?;
    Some(folder.into())
}
