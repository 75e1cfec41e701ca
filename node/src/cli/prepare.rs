//! `scrutineer campaign prepare`: does all that a campaign needs once, and proves that patches take effect.

use std::path::PathBuf;

use clap::Args;
use scrutineer_config::Campaign;
use scrutineer_evaluator::{CanaryKind, Evaluator};
use scrutineer_report::{Blame, Job};
use serde::Serialize;
use serde_json::json;

use super::workbench::with_evaluator;
use super::{CommandError, Output, table};

#[derive(Args)]
pub(super) struct Arguments {
    /// The manifest
    file: PathBuf,
    /// The file of the stopped node to prepare it for [default: the user's cache folder, and Docker as it is found]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The Python file to change [default: the topmost __init__.py that a patch may touch]
    #[arg(long, value_name = "PATH")]
    python_canary: Option<String>,
    /// A C, C++, CUDA or Rust file that is compiled into something the engine loads [default: a guess]
    #[arg(long, value_name = "PATH")]
    native_canary: Option<String>,
}

#[derive(Serialize)]
struct Proof {
    name: &'static str,
    ok: bool,
    detail: String,
}

pub(super) async fn prepare(arguments: &Arguments) -> Result<Output, CommandError> {
    let campaign = Campaign::load(&arguments.file).map_err(CommandError::bad_input)?;
    let work = async |evaluator: &Evaluator| prove(evaluator, &campaign, arguments).await;
    let ((baseline_image, proofs), logs) = with_evaluator(arguments.config.as_deref(), work).await?;

    let ok = proofs.iter().all(|proof| proof.ok);
    let rows = proofs
        .iter()
        .map(|proof| [proof.name.into(), if proof.ok { "ok" } else { "FAILED" }.into(), proof.detail.clone()]);
    let text = format!("{}\nThe logs are in {}.", table::render(["CHECK", "RESULT", "DETAIL"], rows), logs.display());
    let json = json!({"ok": ok, "manifest_hash": campaign.manifest_hash(), "baseline_image": baseline_image, "checks": proofs});
    Ok(Output { json, text, is_no: !ok })
}

async fn prove(
    evaluator: &Evaluator,
    campaign: &Campaign,
    arguments: &Arguments,
) -> anyhow::Result<(String, Vec<Proof>)> {
    evaluator.prepare(campaign).await?;
    let image_id = evaluator.build(campaign, None).await?.id;
    tracing::info!("starting the baseline");
    let (name, seed) = (format!("{}-baseline", campaign.id), campaign.manifest_hash());
    let job = Job { name, image_id: image_id.clone(), seed, prompt_set: Some(1), verify: Vec::new() };
    let mut proofs = vec![match evaluator.run(campaign, &job, None).await {
        Ok(_) => Proof { name: "baseline", ok: true, detail: "it answers the workload and the API probes".into() },
        Err(failure) => {
            return Ok((image_id, vec![Proof { name: "baseline", ok: false, detail: failure.to_string() }]));
        }
    }];

    let canaries = [
        ("python", CanaryKind::Python, &arguments.python_canary),
        ("native", CanaryKind::Native, &arguments.native_canary),
    ];
    for (name, kind, path) in canaries {
        let is_idle = kind == CanaryKind::Native && campaign.engine.install.is_empty() && path.is_none();
        tracing::info!("trying the {name} canary");
        let outcome = if is_idle { Ok(None) } else { evaluator.try_canary(campaign, kind, path.as_deref()).await };
        let (ok, detail) = match outcome {
            Ok(None) => (true, "skipped: a patch has no such file to change, or nothing builds it".into()),
            Ok(Some((path, true))) => (true, format!("a change to {path} reaches the running engine")),
            Ok(Some((path, false))) => {
                let mend = format!(
                    "check `engine.source_root` and `engine.install`, or name a file that is loaded with --{name}-canary"
                );
                (false, format!("a change to {path} does not reach the running engine; {mend}"))
            }
            Err(failure) if failure.reason.blame() == Blame::Host => return Err(failure.into()),
            Err(failure) => (false, failure.to_string()),
        };
        proofs.push(Proof { name, ok, detail });
    }
    Ok((image_id, proofs))
}
