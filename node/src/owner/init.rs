//! `scrutineer campaign init`: a commented manifest, with its image, source, model and pool pinned.

#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use scrutineer_config::{
    Account, Campaign, CampaignId, Column, Digest, EngineKind, GitCommit, Model, ModelSettings,
    NodeFile, PoolSource, Rao, holds_secret, printable, redacted,
};
use scrutineer_evaluator::{Evaluator, NewPool, Settings, Survey, resolve_model, weight_bytes};
use serde::Serialize;
use serde_json::json;

use super::draft::{Draft, refuse_to_replace};
use super::engines::EngineFacts;
use super::from_log::{FromLog, LogSummary, try_a_batch};
use super::overrides::{self, Override};
use super::{native, template};
use crate::host::errors::CommandError;
use crate::host::files::node_file;
use crate::host::hint;
use crate::host::identity::validator_entry;
use crate::remote::store::UPLOADS;
use crate::runner::workbench;

pub(crate) struct Options {
    /// The manifest to write.
    pub file: PathBuf,
    pub engine: EngineKind,
    pub image: String,
    /// `OWNER/NAME`, with `@REVISION` if that is not `main`.
    pub model: String,
    pub prompts: Prompts,
    /// With none, engines run on the CPU, whatever `gpu_count` is.
    pub gpu_names: Vec<String>,
    pub gpu_count: u16,
    pub fee: Rao,
    pub recipient: Option<Account>,
    /// The node file of the owner's validator.
    pub config: Option<PathBuf>,
    pub url_prefixes: Vec<String>,
    pub name: Option<String>,
    pub python: String,
    /// They are set last, so they outrank all else.
    pub overrides: Vec<Override>,
    /// Whether an existing file may be replaced.
    pub force: bool,
}

/// Each is a path or an address.
pub(crate) enum Prompts {
    /// It is pinned as it is.
    Pool(String),
    /// The workload and both pools are made from it.
    Log(String),
}

#[derive(Serialize)]
pub(crate) struct NewManifest {
    pub file: String,
    pub campaign_id: CampaignId,
    pub base_image: String,
    pub baseline_commit: GitCommit,
    pub model_revision: GitCommit,
    /// Where the pool's rows hold their prompts.
    pub column: Column,
    /// `None` for a pool that is pinned as it is.
    pub log: Option<LogSummary>,
    /// What is wrong with the prompts or the model, and what was left out.
    pub problems: Vec<String>,
    pub next_steps: Vec<String>,
}

/// What the engine's terms must allow for.
struct Sizes {
    context_tokens: u64,
    weight_bytes: u64,
}

pub(crate) async fn init(options: &Options) -> Result<NewManifest, CommandError> {
    refuse_to_replace(&options.file, options.force)?;
    let node = node_file(options.config.as_deref())?;
    let settings = workbench::settings(options.config.as_deref(), "prepare")?;

    let mut draft = template::draft()?;
    unstack_for_the_leader_rule(&mut draft, &options.overrides)?;
    set_intake(&mut draft, options, node.as_ref())?;
    let source = read_prompts(&mut draft, options, &settings.models).await?;
    pin_model(&mut draft, options, &settings.models).await?;
    overrides::apply(&mut draft, &options.overrides, "model.")?;

    // Before the image is pulled, which may take long.
    let from_log = match &options.prompts {
        Prompts::Pool(location) => {
            pin_pool(&mut draft, &options.file, location, &source)?;
            None
        }
        Prompts::Log(_) => {
            Some(FromLog::derive(&mut draft, &source, &settings, &options.overrides).await?)
        }
    };

    let mut problems = Vec::new();
    let context_tokens = from_log.as_ref().map(|log| log.context_tokens);
    let sizes = Sizes {
        context_tokens: context_tokens.unwrap_or(template::USUAL_CONTEXT_TOKENS),
        weight_bytes: weigh_model(&draft, &settings, &mut problems).await?,
    };
    pin_engine(&mut draft, options, &settings, &sizes).await?;
    set_id_and_name(&mut draft, options)?;
    overrides::apply(&mut draft, &options.overrides, "")?;

    let campaign = match &from_log {
        Some(log) => log.save(&mut draft, &options.file)?,
        None => draft.save(&options.file)?,
    };
    if let Some(log) = &from_log {
        problems.extend_from_slice(&log.problems);
        problems.extend(try_a_batch(&settings, &campaign).await);
    } else if campaign.workload.pool_hash == source.hash {
        problems.extend(source.problem(&campaign));
    }

    Ok(NewManifest {
        file: options.file.to_string_lossy().into_owned(),
        log: from_log.map(|log| log.summary(&campaign.workload)),
        problems: problems.iter().map(|text| redacted(text)).collect(),
        next_steps: next_steps(options, &campaign),
        column: column_of(&campaign),
        campaign_id: campaign.id,
        base_image: campaign.engine.base_image,
        baseline_commit: campaign.engine.baseline_commit,
        model_revision: campaign.model.revision,
    })
}

/// The template's gains stack, which that rule does not allow.
fn unstack_for_the_leader_rule(draft: &mut Draft, overrides: &[Override]) -> anyhow::Result<()> {
    let rule = overrides.iter().rfind(|given| given.key == "emission.rule");
    if rule.is_some_and(|rule| rule.value == "leader") {
        draft.remove("emission.stacks")?;
    }
    Ok(())
}

fn set_id_and_name(draft: &mut Draft, options: &Options) -> anyhow::Result<()> {
    let (repository, _) = repository_and_revision(&options.model);
    let package = EngineFacts::of(options.engine).package;
    let usual_name = format!("{repository} on {package}");
    draft.set("id", template::new_id())?;
    draft.set("name", options.name.as_ref().unwrap_or(&usual_name))
}

/// Says where patches may lie, what they cost and which validator judges them.
fn set_intake(
    draft: &mut Draft,
    options: &Options,
    node: Option<&NodeFile>,
) -> Result<(), CommandError> {
    let own_prefix = node
        .and_then(|node| node.server.as_ref())
        .map(|server| format!("{}/{UPLOADS}/", server.public_url()));
    let prefixes = Vec::from_iter(own_prefix.iter().chain(&options.url_prefixes));
    if prefixes.is_empty() {
        return Err(CommandError::bad_input(anyhow!(
            "the node file has no [server] to take uploads; add one, or give --url-prefix"
        )));
    }
    draft.set("intake.url_prefixes", prefixes)?;

    // Money goes only where the owner has said: nothing publishes, runs or pays the placeholder.
    let recipient = options.recipient.unwrap_or(Account::PLACEHOLDER);
    draft.push_fee(0, options.fee, recipient)?;

    if let Some(node) = node {
        draft.push("validators", validator_entry(node)?)?;
    }
    Ok(())
}

/// Reads the pool or the log, and names its columns in the draft.
async fn read_prompts(
    draft: &mut Draft,
    options: &Options,
    models: &ModelSettings,
) -> Result<NewPool, CommandError> {
    let location = match &options.prompts {
        Prompts::Pool(location) if holds_secret(location) => {
            return Err(CommandError::bad_input(anyhow!(
                "--pool holds a token or a signature, and a manifest is public; \
                 download the pool, and name the file"
            )));
        }
        Prompts::Pool(location) | Prompts::Log(location) => location,
    };
    let source = NewPool::read(models, location)
        .await
        .map_err(|failure| CommandError::bad_input(anyhow!(failure.detail)))?;
    propose_columns(draft, &source, &options.overrides)?;
    Ok(source)
}

fn pin_pool(
    draft: &mut Draft,
    manifest: &Path,
    location: &str,
    pool: &NewPool,
) -> Result<(), CommandError> {
    let name =
        place_pool(manifest, location, pool.hash, pool.bytes()).map_err(CommandError::bad_input)?;

    draft.set("workload.pool_hash", pool.hash)?;
    draft.set("workload.pool", name)?;
    Ok(())
}

/// Unless the owner names the column.
fn propose_columns(
    draft: &mut Draft,
    pool: &NewPool,
    overrides: &[Override],
) -> Result<(), CommandError> {
    if overrides.iter().any(|given| given.key == "workload.column") {
        return Ok(());
    }
    let proposal = pool
        .propose()
        .map_err(|failure| CommandError::bad_input(anyhow!(failure.detail)))?;

    draft.set("workload.column", proposal.column)?;
    draft.set("workload.system_column", proposal.system_column)?;
    Ok(())
}

fn column_of(campaign: &Campaign) -> Column {
    let stated = campaign.workload.column.clone();
    stated.unwrap_or_else(|| Column::One("prompt".to_owned()))
}

/// Returns what the manifest calls the pool. A path on the command line starts at the working
/// folder, and one in a manifest at the manifest's. A file from elsewhere is copied there, since
/// its own path would become public.
fn place_pool(manifest: &Path, pool: &str, hash: Digest, bytes: &[u8]) -> anyhow::Result<String> {
    let Some(PoolSource::Path(path)) = PoolSource::of(pool) else {
        return Ok(pool.into());
    };
    let path = std::path::absolute(path)?;
    let manifest = std::path::absolute(manifest)?;
    let folder = manifest
        .parent()
        .context("the manifest's path names no file")?;
    if let Ok(relative) = path.strip_prefix(folder)
        && path != folder
    {
        let relative = relative.to_str().context("the pool's path is not UTF-8")?;
        return Ok(relative.into());
    }

    let name = format!("pool-{}", &hash.hex()[..12]);
    scrutineer_config::durable::write(&folder.join(&name), bytes)
        .context("cannot copy the pool beside the manifest")?;
    Ok(name)
}

async fn pin_model(
    draft: &mut Draft,
    options: &Options,
    models: &ModelSettings,
) -> anyhow::Result<()> {
    let (repository, revision) = repository_and_revision(&options.model);
    let commit = resolve_model(models, repository, revision)
        .await
        .map_err(|failure| anyhow!(failure.detail))?;

    draft.set("model.repository", repository)?;
    draft.set("model.revision", commit)
}

fn repository_and_revision(model: &str) -> (&str, &str) {
    model.split_once('@').unwrap_or((model, "main"))
}

/// The size of the weights, or 0 and a problem if they cannot be listed.
async fn weigh_model(
    draft: &Draft,
    settings: &Settings,
    problems: &mut Vec<String>,
) -> Result<u64, CommandError> {
    let model: Model = draft.section("model").map_err(CommandError::bad_input)?;
    match weight_bytes(settings, &model).await {
        Ok(bytes) => Ok(bytes),
        Err(failure) => {
            problems.push(failure.detail);
            Ok(0)
        }
    }
}

async fn pin_engine(
    draft: &mut Draft,
    options: &Options,
    settings: &Settings,
    sizes: &Sizes,
) -> anyhow::Result<()> {
    let package = EngineFacts::of(options.engine).package;
    let survey = Evaluator::new(settings.clone())
        .survey(&options.image, &options.python, package)
        .await
        .map_err(|failure| anyhow!(failure.detail))?;
    set_engine(draft, options, &survey, sizes)?;
    deny_unbuilt_sources(draft, &options.overrides)
}

fn set_engine(
    draft: &mut Draft,
    options: &Options,
    survey: &Survey,
    sizes: &Sizes,
) -> anyhow::Result<()> {
    let facts = EngineFacts::of(options.engine);
    let gpu_count = if options.gpu_names.is_empty() {
        0
    } else {
        options.gpu_count
    };

    let mut args = vec![
        facts.length_flag.to_owned(),
        sizes.context_tokens.to_string(),
    ];
    if gpu_count > 1 {
        args.extend(["--tensor-parallel-size".into(), gpu_count.to_string()]);
    }
    if options.engine == EngineKind::Sglang && gpu_count == 0 {
        put_sglang_on_the_cpu(draft, &mut args)?;
    }

    draft.set_all(json!({
        "api.modules": facts.api_modules(&survey.source_path),
        "engine.args": args,
        "engine.base_image": survey.base_image,
        "engine.baseline_commit": survey.commit,
        "engine.entrypoint": entrypoint(options.engine, survey),
        "engine.kind": facts.package,
        "engine.memory_mib": template::memory_mib(gpu_count),
        "engine.python": survey.python,
        "engine.source_paths": [survey.source_path],
        "engine.source_root": survey.source_root,
        "hardware.gpu_count": gpu_count,
        "hardware.gpu_names": options.gpu_names,
        "patch.allowed_paths": [format!("{}/**", survey.source_path)],
    }))?;
    template::set_start_limits(draft, gpu_count, sizes.weight_bytes)
}

fn entrypoint(engine: EngineKind, survey: &Survey) -> Vec<&str> {
    let python = survey.python.as_str();
    match (engine, survey.launcher.as_deref()) {
        (EngineKind::Vllm, Some(launcher)) => vec![launcher, "serve"],
        (EngineKind::Vllm, None) => vec![python, "-m", "vllm.entrypoints.openai.api_server"],
        (EngineKind::Sglang, _) => vec![python, "-m", "sglang.launch_server"],
    }
}

/// One SGLang package serves every device, and it runs on the CPU only when it is told to.
fn put_sglang_on_the_cpu(draft: &mut Draft, args: &mut Vec<String>) -> anyhow::Result<()> {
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
    )
}

/// With no install command, a miner could pay for a patch to a kernel that is never compiled.
fn deny_unbuilt_sources(draft: &mut Draft, overrides: &[Override]) -> anyhow::Result<()> {
    let install = overrides
        .iter()
        .rfind(|given| given.key == "engine.install");
    let has_install = install.is_some_and(|install| install.value != json!([]));
    if has_install {
        return Ok(());
    }
    draft.append("patch.denied_paths", native::globs())
}

fn next_steps(options: &Options, campaign: &Campaign) -> Vec<String> {
    let file = hint::word(&options.file);
    let config = hint::config_flag(options.config.as_deref());
    let lacks_a_recipient = campaign
        .placeholders()
        .iter()
        .any(|key| key.starts_with("fees"));

    let mut steps = Vec::new();
    if lacks_a_recipient {
        steps.push(format!(
            "Put the account that gets the fees into `recipient`, under [[fees]] in {file}."
        ));
    }
    if let (Prompts::Log(_), Some(held_out)) = (&options.prompts, &campaign.workload.held_out) {
        let public = &campaign.workload.pool;
        let private = &held_out.pool;
        steps.extend([
            format!("Read {public}. It holds your users' prompts, and publishing makes it public."),
            format!("Keep {private} secret, and put it beside each validator's node file."),
            format!("scrutineer campaign calibrate {file}{config}"),
            format!("Start the validator: scrutineer run{config}"),
            format!("scrutineer campaign publish {file}{config} --open 1h"),
        ]);
        return steps;
    }

    let column = printable(&column_of(campaign).to_string(), 200);
    steps.extend([
        format!("Read {file}, and fit its workload to your traffic. Its `column` is {column}."),
        format!("scrutineer campaign prompts {file}{config}"),
        format!("scrutineer campaign prepare {file}{config}"),
        format!("scrutineer campaign calibrate {file}{config}"),
        format!("scrutineer campaign check {file}"),
    ]);
    steps
}
