//! `scrutineer campaign prepare`: does all that a campaign needs once, and proves that patches take effect.

use std::cmp::Reverse;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use scrutineer_config::Campaign;
use scrutineer_evaluator::{CanaryKind, Evaluator, Sighting};
use scrutineer_report::{Blame, Failure, Job, Measurements};
use serde::Serialize;
use serde_json::json;

use crate::runner::workbench::with_evaluator;
use crate::host::errors::CommandError;
use super::{Output, table};

/// A start on a busy day, or of a patch that compiles a little more, must still fit the limit.
const START_HEADROOM: f64 = 1.5;
/// As many as a scorer is ever sent at once.
const SEQUENCES_TO_SCORE: usize = 4;
/// In nats. An engine's own tokens are never this unlikely on average, unless its scorer is wrong.
const BROKEN_SCORER_GAP: f64 = 2.0;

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
    /// A C, C++, CUDA or Rust file that is compiled into something the engine loads. It may be given once for each
    /// package [default: a guess for each]
    #[arg(long, value_name = "PATH")]
    native_canary: Vec<String>,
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
    let ((baseline_image, proofs), logs) =
        with_evaluator(arguments.config.as_deref(), work).await?;

    let ok = proofs.iter().all(|proof| proof.ok);
    let rows = proofs.iter().map(|proof| {
        [
            proof.name.into(),
            if proof.ok { "ok" } else { "FAILED" }.into(),
            proof.detail.clone(),
        ]
    });
    let text = format!(
        "{}\nThe logs are in {}.",
        table::render(["CHECK", "RESULT", "DETAIL"], rows),
        logs.display()
    );
    let json = json!({"ok": ok, "manifest_hash": campaign.manifest_hash(), "baseline_image": baseline_image, "checks": proofs});
    Ok(Output {
        json,
        text,
        is_no: !ok,
    })
}

async fn prove(
    evaluator: &Evaluator,
    campaign: &Campaign,
    arguments: &Arguments,
) -> anyhow::Result<(String, Vec<Proof>)> {
    evaluator.prepare(campaign).await?;
    let image_id = evaluator.build(campaign, None).await?.id;
    tracing::info!("starting the baseline");
    let (name, seed) = (
        format!("{}-baseline", campaign.id),
        campaign.manifest_hash(),
    );
    let job = Job {
        name,
        image_id: image_id.clone(),
        seed,
        prompt_set: Some(1),
        verify: Vec::new(),
    };
    let finished = match evaluator.run_baseline(campaign, &job).await {
        Ok(finished) => finished,
        Err(failure) => return Ok((image_id, vec![Proof::failed("baseline", failure)?])),
    };

    let proofs = vec![
        Proof {
            name: "baseline",
            ok: true,
            detail: "it answers the workload and the API probes".into(),
        },
        prove_start_limit(campaign, finished.ready_after),
        prove_scorer(evaluator, campaign, job, &finished.measured).await?,
        prove_canaries(
            evaluator,
            campaign,
            CanaryKind::Python,
            arguments.python_canary.as_slice(),
        )
        .await?,
        prove_canaries(
            evaluator,
            campaign,
            CanaryKind::Native,
            &arguments.native_canary,
        )
        .await?,
    ];
    Ok((image_id, proofs))
}

impl Proof {
    /// The host's own fault says nothing of the campaign, and ends the command.
    fn failed(name: &'static str, failure: Failure) -> Result<Self, Failure> {
        match failure.reason.blame() {
            Blame::Host => Err(failure),
            Blame::Miner | Blame::Unclear => Ok(Self {
                name,
                ok: false,
                detail: failure.to_string(),
            }),
        }
    }
}

fn prove_start_limit(campaign: &Campaign, ready_after: Duration) -> Proof {
    let seconds = ready_after.as_secs_f64();
    let limit = campaign.time_limits.start_s;
    let ok = seconds * START_HEADROOM <= f64::from(limit);
    let mut detail = format!("it is ready in {seconds:.0} s, of the {limit} s allowed");
    if !ok {
        detail += &format!(
            "; raise `time_limits.start_s` to {:.0} or more",
            (2.0 * seconds).ceil()
        );
    }
    Proof {
        name: "start",
        ok,
        detail,
    }
}

/// The longest sequences need the most memory.
async fn prove_scorer(
    evaluator: &Evaluator,
    campaign: &Campaign,
    timed: Job,
    measured: &Measurements,
) -> Result<Proof, Failure> {
    let mut longest = Vec::from_iter(measured.requests().map(|request| request.sequence.clone()));
    longest.sort_by_key(|sequence| Reverse(sequence.prompt.len()));
    longest.truncate(SEQUENCES_TO_SCORE);
    let length = longest
        .first()
        .map_or(0, |sequence| sequence.prompt.len() + sequence.output.len());

    tracing::info!("starting the scorer");
    let job = Job {
        name: format!("{}-scorer", campaign.id),
        prompt_set: None,
        verify: vec![longest],
        ..timed
    };
    let gaps = match evaluator.run(campaign, &job, None).await {
        Ok(scored) => scored.gaps.concat().concat(),
        Err(failure) => return Proof::failed("scorer", failure),
    };
    let gap = gaps.iter().sum::<f64>() / gaps.len() as f64;
    let ok = gap <= BROKEN_SCORER_GAP;
    let detail = if ok {
        format!("it scores the longest sequences, of {length} tokens, with a mean gap of {gap:.4}")
    } else {
        format!(
            "it gives the baseline's own output a mean gap of {gap:.4}; check `engine.scorer_args`"
        )
    };
    Ok(Proof {
        name: "scorer",
        ok,
        detail,
    })
}

async fn prove_canaries(
    evaluator: &Evaluator,
    campaign: &Campaign,
    kind: CanaryKind,
    asked: &[String],
) -> Result<Proof, Failure> {
    let name = if kind == CanaryKind::Python {
        "python"
    } else {
        "native"
    };
    tracing::info!("trying the {name} canary");
    let sightings = match evaluator.try_canaries(campaign, kind, asked).await {
        Ok(sightings) => sightings,
        Err(failure) => return Proof::failed(name, failure),
    };
    if sightings.is_empty() {
        return Ok(Proof {
            name,
            ok: true,
            detail: "skipped: a patch may change no such file".into(),
        });
    }

    let ok = sightings.iter().all(|sighting| sighting.seen.is_some());
    let mut detail = sightings
        .iter()
        .map(describe)
        .collect::<Vec<_>>()
        .join("; ");
    if !ok {
        detail += &format!(
            "; check `engine.source_root` and `engine.install`, name a file that is loaded with --{name}-canary, \
             or add what nothing builds to `patch.denied_paths`"
        );
    }
    Ok(Proof { name, ok, detail })
}

fn describe(sighting: &Sighting) -> String {
    match &sighting.seen {
        Some(path) => format!("a change to {path} reaches the running engine"),
        None => format!(
            "a change to {} does not reach the running engine",
            sighting.tried.join(" or ")
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_start_must_leave_room_under_its_limit() {
        let sample = include_str!("../../../config/tests/format-1.toml");
        let mut campaign = Campaign::parse(sample, "sample".as_ref()).unwrap();
        campaign.time_limits.start_s = 900;
        assert!(prove_start_limit(&campaign, Duration::from_secs(600)).ok);

        let proof = prove_start_limit(&campaign, Duration::from_secs(601));
        assert!(
            !proof.ok
                && proof
                    .detail
                    .ends_with("raise `time_limits.start_s` to 1202 or more"),
            "{}",
            proof.detail
        );
    }
}
