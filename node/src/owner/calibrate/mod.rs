//! `scrutineer campaign calibrate`: measures a campaign's noise and limits on this host, and writes them into it.

mod journal;
mod manifest;
mod measure;
mod plan;
mod sift;
mod starts;

use std::path::PathBuf;

use anyhow::Context;
use clap::{Args, value_parser};
use journal::Journal;
use scrutineer_config::Campaign;
use scrutineer_evaluator::Evaluator;
use scrutineer_weights::WIDEST_USEFUL_GAP_LIMIT;
use serde_json::json;
use sift::Sifted;

use crate::host::errors::CommandError;
use super::{Output, check, table};
use crate::runner::workbench;

const USUAL_STARTS: u32 = 12;
const FALSE_DISQUALIFICATION_AIM: f64 = 0.001;
/// With fewer verified requests than this, the fit behind the limits is loose.
const ENOUGH_REQUESTS: u32 = 50;

#[derive(Args)]
pub(super) struct Arguments {
    /// The manifest. It needs no calibration yet
    file: PathBuf,
    /// The file of the stopped node whose hardware settings to use [default: Docker as it is found]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Timed starts of the baseline
    #[arg(long, default_value_t = USUAL_STARTS, value_parser = value_parser!(u32).range(3..=1000))]
    starts: u32,
    /// Engine arguments whose output must still pass, such as "--dtype bfloat16". It may be given more than once
    /// [default: the same engine at another batch size]
    #[arg(long, value_name = "ARGUMENTS", allow_hyphen_values = true)]
    variant: Vec<String>,
    /// Starts of each variant
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..=1000))]
    variant_starts: u32,
    /// How many rows of each pool to try for answers that loop or end early
    /// [default: 1,000, and up to 200,000 if more than 5 of those do]
    #[arg(long, value_parser = value_parser!(u32).range(0..=1_000_000))]
    sift_rows: Option<u32>,
    /// Make again the starts that an unfinished calibration has saved. Its sifted rows are kept
    #[arg(long)]
    afresh: bool,
    /// Print the figures, and leave the manifest as it is
    #[arg(long)]
    dry_run: bool,
}

pub(super) async fn calibrate(arguments: &Arguments) -> Result<Output, CommandError> {
    let mut campaign =
        Campaign::load_uncalibrated(&arguments.file).map_err(CommandError::bad_input)?;
    let seconds_per_start = Campaign::load(&arguments.file)
        .ok()
        .and_then(|old| old.calibration.seconds_per_start);
    tracing::info!(
        "{}",
        plan::expected_cost(&campaign, arguments, seconds_per_start)
    );
    tracing::info!("if it is interrupted, the same command goes on from where it stopped");

    let settings = workbench::settings(arguments.config.as_deref(), "prepare")?;
    let journal = Journal::of(&campaign, &settings.data_dir);
    let work = async |evaluator: &Evaluator| {
        sift_and_measure(evaluator, &journal, &mut campaign, arguments).await
    };
    let (sifted, logs) = workbench::with_settings(settings, work).await?;

    let figures = json!(campaign.calibration);
    if arguments.dry_run {
        journal.discard_starts()?;
    } else {
        manifest::write(&arguments.file, &campaign).with_context(|| {
            format!(
                "cannot write {}; its calibration is {figures}",
                arguments.file.display()
            )
        })?;
        journal.discard()?;
    }

    let rows = figures
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, value)| [key.clone(), value.to_string()]);
    let (mut json, reach) = check::reach(&campaign);
    let mut text = format!(
        "{}\nOf {} rows tried, {} loop and {} end early; those are dropped.\n{reach}\n",
        table::render(["KEY", "VALUE"], rows),
        sifted.tried,
        sifted.looping,
        sifted.ending_early,
    );
    if sifted.untried > 0 && sifted.flawed() > sifted.tried / 50 {
        text += "Warning: rows that were not tried have such flaws as often; raise --sift-rows, or use a cleaner pool.\n";
    }
    let requests =
        arguments.variant_starts * campaign.workload.batches * campaign.workload.requests_per_batch;
    if requests < ENOUGH_REQUESTS {
        text += &format!(
            "Warning: the limits rest on only {requests} requests a variant; raise --variant-starts.\n"
        );
    }
    if campaign.calibration.mean_gap_limit > WIDEST_USEFUL_GAP_LIMIT {
        text += "Warning: a model that skips a layer could pass, so `campaign publish` will refuse these limits; \
                 use more requests a start.\n";
    }
    if !arguments.dry_run {
        text += "The manifest has these terms now. If the campaign has opened already, give it a new `id`.\n";
    }
    text += &format!("The logs are in {}.", logs.display());

    (json["calibration"], json["rows"], json["manifest_hash"]) =
        (figures, json!(sifted), json!(campaign.manifest_hash()));
    let is_unfair = campaign
        .calibration
        .false_disqualification_rate
        .is_some_and(|rate| rate > FALSE_DISQUALIFICATION_AIM);
    if is_unfair {
        text += "\nThese limits would disqualify more than one honest submission in 1,000: use more requests a start.";
    }
    Ok(Output {
        json,
        text,
        is_no: is_unfair,
    })
}

/// Sets the campaign's dropped rows and its calibration.
async fn sift_and_measure(
    evaluator: &Evaluator,
    journal: &Journal,
    campaign: &mut Campaign,
    arguments: &Arguments,
) -> anyhow::Result<Sifted> {
    if arguments.afresh {
        journal.discard_starts()?;
    }
    journal.open()?;
    evaluator.prepare(campaign).await?;
    let sifted = sift::sift(
        evaluator,
        journal,
        campaign,
        arguments.sift_rows.map(|rows| rows as usize),
    )
    .await?;
    campaign.calibration = measure::measure(evaluator, journal, campaign, arguments).await?;
    Ok(sifted)
}
