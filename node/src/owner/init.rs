//! `scrutineer campaign init`: a commented manifest, with its image, source, model and pool pinned.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use clap::{Args, ValueEnum};
use scrutineer_config::{Account, Digest, NodeFile, PoolSource, Rao, TimeLimits, holds_secret};
use scrutineer_evaluator::{Evaluator, Survey, pool_hash, resolve_model};
use serde_json::{Value, json};

use super::draft::{Draft, refuse_to_replace};
use super::native;
use crate::host::identity::validator_entry;
use crate::host::files::node_file;
use crate::host::errors::CommandError;
use crate::cli::Output;
use crate::host::hint;
use crate::runner::workbench;
use crate::remote::store::UPLOADS;

pub(super) const TEMPLATE: &str = include_str!("template.toml");

/// Beyond this many GPUs a start is given no more time: an hour loads the largest models.
const MOST_GPUS_COUNTED: u16 = 4;

#[derive(Args)]
pub(in crate::cli) struct Arguments {
    /// The manifest to write
    #[arg(default_value = "campaign.toml")]
    file: PathBuf,
    #[arg(long, ignore_case = true)]
    engine: Engine,
    /// The engine's image, such as vllm/vllm-openai:v0.32.0. It is pulled if it is not here
    #[arg(long)]
    image: String,
    /// A model on the hub, with @BRANCH, @TAG or @COMMIT if it is not `main`
    #[arg(long, value_name = "OWNER/NAME")]
    model: String,
    /// The prompts: a JSONL or Parquet file, a URL, or hf://datasets/OWNER/NAME@REVISION/FILE
    #[arg(long)]
    pool: String,
    /// An accepted GPU, as nvidia-smi names it; repeat it for several [default: none, for a CPU]
    #[arg(long = "gpu", value_name = "NAME")]
    gpu_names: Vec<String>,
    /// GPUs for one engine
    #[arg(long, default_value_t = 1, requires = "gpu_names", value_parser = clap::value_parser!(u16).range(1..))]
    gpu_count: u16,
    /// What a submission costs; 0 makes it free, so that anyone can fill the queue
    #[arg(long, value_name = "TAO", default_value = "0.15")]
    fee_tao: Rao,
    /// The account that gets the fees [default: a placeholder, which you must replace]
    #[arg(long, value_name = "ADDRESS")]
    recipient: Option<Account>,
    /// Your validator's node file. It is listed in the campaign, and its server takes the uploads
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Another place where patches may lie
    #[arg(
        long = "url-prefix",
        value_name = "URL",
        required_unless_present = "config"
    )]
    url_prefixes: Vec<String>,
    /// For people [default: the engine and the model]
    #[arg(long)]
    name: Option<String>,
    /// The image's Python, in which the engine is installed
    #[arg(long, default_value = "python3")]
    python: String,
    /// Any other key, such as workload.output_tokens=512; repeat it for several
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = setting)]
    settings: Vec<(String, Value)>,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Engine {
    Vllm,
    Sglang,
}

impl Engine {
    pub fn package(self) -> &'static str {
        if self == Self::Vllm { "vllm" } else { "sglang" }
    }

    pub fn length_flag(self) -> &'static str {
        if self == Self::Vllm {
            "--max-model-len"
        } else {
            "--context-length"
        }
    }

    /// What a patch must leave in place, under the package's folder.
    pub fn api_modules(self, folder: &str) -> Vec<String> {
        let inside: &[_] = match self {
            Self::Vllm => &[
                "__init__.py",
                "sampling_params.py",
                "outputs.py",
                "entrypoints/**",
            ],
            Self::Sglang => &["__init__.py", "srt/entrypoints/**"],
        };
        inside
            .iter()
            .map(|path| format!("{folder}/{path}"))
            .collect()
    }
}

/// Whether an engine's argument lets it run the model's own Python files. vLLM takes both spellings.
pub(super) fn trusts_remote_code(argument: &str) -> bool {
    matches!(argument, "--trust-remote-code" | "--trust_remote_code")
}

/// A value that is not TOML is text.
fn setting(text: &str) -> Result<(String, Value), String> {
    let (key, value) = text.split_once('=').ok_or("it must be KEY=VALUE")?;
    let parsed =
        toml::from_str::<Value>(&format!("value = {value}")).map(|mut table| table["value"].take());
    Ok((
        key.trim().into(),
        parsed.unwrap_or_else(|_| value.trim().into()),
    ))
}

pub(super) fn new_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

/// The number of GPUs stands in for the size of the weights, which would take a listing of the model's files.
pub(super) fn set_start_limits(draft: &mut Draft, gpu_count: u16) -> anyhow::Result<()> {
    let usual = TimeLimits::default();
    let start_s = usual.start_s * u32::from(gpu_count.clamp(1, MOST_GPUS_COUNTED));
    // A priming start loads the same weights, and then compiles.
    let compiling_s = usual.priming_start_s - usual.start_s;

    draft.set("time_limits.start_s", start_s)?;
    draft.set("time_limits.priming_start_s", start_s + compiling_s)
}

/// With no install command, a miner could pay for a patch to a kernel that is never compiled.
fn deny_unbuilt_sources(draft: &mut Draft, settings: &[(String, Value)]) -> anyhow::Result<()> {
    let install = settings.iter().rfind(|(key, _)| key == "engine.install");
    let has_install = install.is_some_and(|(_, command)| *command != json!([]));
    if has_install {
        return Ok(());
    }
    draft.append("patch.denied_paths", native::globs())
}

pub(in crate::cli) async fn init(arguments: &Arguments) -> Result<Output, CommandError> {
    refuse_to_replace(&arguments.file, arguments.force)?;
    if holds_secret(&arguments.pool) {
        return Err(CommandError::bad_input(anyhow!(
            "--pool holds a token or a signature, and a manifest is public; download the pool, and name the file"
        )));
    }
    let (node, settings) = (
        node_file(arguments.config.as_deref())?,
        workbench::settings(arguments.config.as_deref(), "prepare")?,
    );
    let mut draft = Draft::parse(TEMPLATE)?;
    intake(&mut draft, arguments, node.as_ref())?;

    let hashed = pool_hash(&settings.models, &arguments.pool).await;
    let hash = hashed.map_err(|failure| CommandError::bad_input(anyhow!(failure.detail)))?;
    let pool =
        place_pool(&arguments.file, &arguments.pool, hash).map_err(CommandError::bad_input)?;
    draft.set("workload.pool_hash", hash)?;
    draft.set("workload.pool", pool)?;
    let (repository, revision) = arguments
        .model
        .split_once('@')
        .unwrap_or((&arguments.model, "main"));
    let revision = resolve_model(&settings.models, repository, revision)
        .await
        .map_err(|failure| anyhow!(failure.detail))?;
    draft
        .set("model.repository", repository)
        .and(draft.set("model.revision", revision))?;
    let package = arguments.engine.package();
    let survey = Evaluator::new(settings)
        .survey(&arguments.image, &arguments.python, package)
        .await;
    engine(
        &mut draft,
        arguments,
        survey.map_err(|failure| anyhow!(failure.detail))?,
    )?;

    deny_unbuilt_sources(&mut draft, &arguments.settings)?;
    draft.set("id", new_id())?;
    draft.set(
        "name",
        arguments
            .name
            .clone()
            .unwrap_or(format!("{repository} on {package}")),
    )?;
    arguments
        .settings
        .iter()
        .try_for_each(|(key, value)| draft.set(key, value))
        .map_err(CommandError::bad_input)?;
    let campaign = draft.save(&arguments.file)?;

    let (file, config) = (
        hint::word(&arguments.file),
        hint::config_flag(arguments.config.as_deref()),
    );
    let mut steps = vec![
        format!("Read {file}, and fit its workload to your traffic."),
        format!("scrutineer campaign prepare {file}{config}"),
        format!("scrutineer campaign calibrate {file}{config}"),
        format!("scrutineer campaign check {file}"),
    ];
    if campaign
        .placeholders()
        .iter()
        .any(|key| key.starts_with("fees"))
    {
        steps.insert(
            0,
            format!(
                "Put the account that gets the fees into `recipient`, under [[fees]] in {file}."
            ),
        );
    }
    let json = json!({
        "file": arguments.file.to_string_lossy(), "campaign_id": campaign.id, "base_image": campaign.engine.base_image,
        "baseline_commit": campaign.engine.baseline_commit, "model_revision": campaign.model.revision, "next_steps": steps,
    });
    Ok(Output::new(
        json,
        format!(
            "Wrote {file}, campaign {}. Next:\n- {}",
            campaign.id,
            steps.join("\n- ")
        ),
    ))
}

fn intake(
    draft: &mut Draft,
    arguments: &Arguments,
    node: Option<&NodeFile>,
) -> Result<(), CommandError> {
    let own = node
        .and_then(|node| node.server.as_ref())
        .map(|server| format!("{}/{UPLOADS}/", server.public_url()));
    let prefixes = Vec::from_iter(own.iter().chain(&arguments.url_prefixes));
    if prefixes.is_empty() {
        return Err(CommandError::bad_input(anyhow!(
            "the node file has no [server] to take uploads; add one, or give --url-prefix"
        )));
    }
    draft.set("intake.url_prefixes", prefixes)?;
    // Money goes only where the owner has said: nothing publishes, runs or pays the placeholder.
    let recipient = arguments.recipient.unwrap_or(Account::PLACEHOLDER);
    draft.push(
        "fees",
        json!({"from_block": 0, "amount_tao": arguments.fee_tao, "recipient": recipient}),
    )?;
    node.into_iter()
        .try_for_each(|node| Ok(draft.push("validators", validator_entry(node)?)?))
}

/// Returns what the manifest calls the pool. A path on the command line starts at the working folder, and one in a
/// manifest at the manifest's. A file from elsewhere is copied there, since its own path would become public.
fn place_pool(manifest: &Path, pool: &str, hash: Digest) -> anyhow::Result<String> {
    let Some(PoolSource::Path(path)) = PoolSource::of(pool) else {
        return Ok(pool.into());
    };
    let path = std::path::absolute(path)?;
    let manifest = std::path::absolute(manifest)?;
    let folder = manifest
        .parent()
        .context("the manifest's path names no file")?;
    if let Ok(near) = path.strip_prefix(folder) {
        return near
            .to_str()
            .map(Into::into)
            .context("the pool's path is not UTF-8");
    }

    let name = format!("pool-{}", &hash.hex()[..12]);
    let bytes = std::fs::read(&path).context("cannot read the pool")?;
    scrutineer_config::durable::write(&folder.join(&name), &bytes)
        .context("cannot copy the pool beside the manifest")?;
    Ok(name)
}

fn engine(draft: &mut Draft, arguments: &Arguments, survey: Survey) -> anyhow::Result<()> {
    let Survey {
        base_image,
        python,
        launcher,
        source_root,
        source_path,
        commit,
        ..
    } = survey;
    let entrypoint = match (arguments.engine, launcher) {
        (Engine::Vllm, Some(launcher)) => json!([launcher, "serve"]),
        (Engine::Vllm, None) => json!([python, "-m", "vllm.entrypoints.openai.api_server"]),
        (Engine::Sglang, _) => json!([python, "-m", "sglang.launch_server"]),
    };
    let gpu_count = if arguments.gpu_names.is_empty() {
        0
    } else {
        arguments.gpu_count
    };
    let mut args = vec![arguments.engine.length_flag().to_owned(), "8192".into()];
    if gpu_count > 1 {
        args.extend(["--tensor-parallel-size".into(), gpu_count.to_string()]);
    }
    // One SGLang package serves every device, and it runs on the CPU only when it is told to.
    if arguments.engine == Engine::Sglang && gpu_count == 0 {
        // Its usual attention backend there needs CPU kernels that the wheel lacks.
        args.extend(["--device", "cpu", "--attention-backend", "torch_native"].map(String::from));
        // Otherwise it sizes its cache by the host's memory, and not the container's.
        args.extend(["--max-total-tokens", "32768"].map(String::from));
        draft.set("engine.env.SGLANG_USE_CPU_ENGINE", "1")?;
        // Without these two it would need a compiler at run time.
        draft.set("engine.env.TORCHDYNAMO_DISABLE", "1")?;
        draft.set(
            "engine.env.SGLANG_UNIFIED_RADIX_TREE_CORE_BACKEND",
            "python",
        )?;
    }
    let terms = json!({
        "engine.kind": arguments.engine.package(), "engine.base_image": base_image, "engine.baseline_commit": commit,
        "engine.source_root": source_root, "engine.source_paths": [source_path], "engine.python": python,
        "engine.entrypoint": entrypoint, "engine.args": args, "engine.memory_mib": 131_072 * u32::from(gpu_count.clamp(1, 64)),
        "hardware.gpu_count": gpu_count, "hardware.gpu_names": arguments.gpu_names,
        "patch.allowed_paths": [format!("{source_path}/**")], "api.modules": arguments.engine.api_modules(&source_path),
    });
    draft.set_all(terms)?;
    set_start_limits(draft, gpu_count)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn terms_of(draft: &Draft) -> Value {
        toml::from_str(&draft.text().unwrap()).unwrap()
    }

    #[test]
    fn a_pool_from_another_folder_is_copied_so_that_the_manifest_shows_no_path() {
        let elsewhere = tempfile::tempdir().unwrap();
        let pool = elsewhere.path().join("prompts.jsonl");
        std::fs::write(&pool, "rows").unwrap();
        let pool = pool.to_str().unwrap();
        let hash = Digest::of("rows");

        let here = tempfile::tempdir().unwrap();
        let name = place_pool(&here.path().join("c.toml"), pool, hash).unwrap();
        assert!(!name.contains('/'), "{name}");
        assert_eq!(
            std::fs::read_to_string(here.path().join(name)).unwrap(),
            "rows"
        );

        assert_eq!(
            place_pool(&elsewhere.path().join("c.toml"), pool, hash).unwrap(),
            "prompts.jsonl"
        );
    }

    #[test]
    fn start_limits_grow_with_the_gpus_up_to_an_hour() {
        for (gpu_count, start_s, priming_start_s) in [
            (0, 900, 3600),
            (1, 900, 3600),
            (2, 1800, 4500),
            (8, 3600, 6300),
        ] {
            let mut draft = Draft::parse(TEMPLATE).unwrap();
            set_start_limits(&mut draft, gpu_count).unwrap();
            let expected = json!({"start_s": start_s, "priming_start_s": priming_start_s});
            assert_eq!(
                terms_of(&draft)["time_limits"],
                expected,
                "{gpu_count} GPUs"
            );
        }
    }

    #[test]
    fn native_sources_are_denied_unless_an_install_command_is_set() {
        for (text, is_denied) in [
            ("name=x", true),
            ("engine.install=[]", true),
            ("engine.install=['make']", false),
        ] {
            let mut draft = Draft::parse(TEMPLATE).unwrap();
            deny_unbuilt_sources(&mut draft, &[setting(text).unwrap()]).unwrap();

            let terms = terms_of(&draft);
            let denied = terms["patch"]["denied_paths"].as_array().unwrap();
            assert_eq!(denied.contains(&json!("*.cu")), is_denied, "{text}");
            assert!(denied.contains(&json!("*.so")), "{text}");
        }
    }
}
