//! `scrutineer campaign calibrate`: measures a campaign's noise and limits on this host, and writes them into it.

mod manifest;
mod measure;

use std::path::PathBuf;

use anyhow::Context;
use clap::{Args, value_parser};
use scrutineer_config::Campaign;
use scrutineer_evaluator::Evaluator;
use serde_json::json;

use super::workbench::with_evaluator;
use super::{CommandError, Output, check, table};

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
    #[arg(long, default_value_t = 12, value_parser = value_parser!(u32).range(3..=1000))]
    starts: u32,
    /// Engine arguments whose output must still pass, such as "--dtype bfloat16". It may be given more than once
    /// [default: the same engine at another batch size]
    #[arg(long, value_name = "ARGUMENTS", allow_hyphen_values = true)]
    variant: Vec<String>,
    /// Starts of each variant
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..=1000))]
    variant_starts: u32,
    /// How many rows of each pool to try for answers that loop or end early
    #[arg(long, default_value_t = 200_000, value_parser = value_parser!(u32).range(0..=1_000_000))]
    sift_rows: u32,
    /// Print the figures, and leave the manifest as it is
    #[arg(long)]
    dry_run: bool,
}

pub(super) async fn calibrate(arguments: &Arguments) -> Result<Output, CommandError> {
    let mut campaign = Campaign::load_uncalibrated(&arguments.file).map_err(CommandError::bad_input)?;
    let work = async |evaluator: &Evaluator| measure::measure(evaluator, &mut campaign, arguments).await;
    let (sifted, logs) = with_evaluator(arguments.config.as_deref(), work).await?;

    let figures = json!(campaign.calibration);
    if !arguments.dry_run {
        manifest::write(&arguments.file, &campaign)
            .with_context(|| format!("cannot write {}; its calibration is {figures}", arguments.file.display()))?;
    }
    let rows = figures.as_object().into_iter().flatten().map(|(key, value)| [key.clone(), value.to_string()]);
    let (mut json, reach) = check::reach(&campaign);
    let mut text = format!(
        "{}\nOf {} rows tried, {} loop and {} end early; those are dropped.\n{reach}\n",
        table::render(["KEY", "VALUE"], rows),
        sifted.tried,
        sifted.looping,
        sifted.ending_early,
    );
    if sifted.met_the_limit && sifted.looping + sifted.ending_early > sifted.tried / 50 {
        text +=
            "Warning: rows that were not tried have such flaws as often; raise --sift-rows, or use a cleaner pool.\n";
    }
    let requests = arguments.variant_starts * campaign.workload.batches * campaign.workload.requests_per_batch;
    if requests < ENOUGH_REQUESTS {
        text += &format!("Warning: the limits rest on only {requests} requests a variant; raise --variant-starts.\n");
    }
    if !arguments.dry_run {
        text += "The manifest has these terms now. If the campaign has opened already, give it a new `id`.\n";
    }
    text += &format!("The logs are in {}.", logs.display());

    (json["calibration"], json["rows"], json["manifest_hash"]) =
        (figures, json!(sifted), json!(campaign.manifest_hash()));
    let is_unfair =
        campaign.calibration.false_disqualification_rate.is_some_and(|rate| rate > FALSE_DISQUALIFICATION_AIM);
    if is_unfair {
        text += "\nThese limits would disqualify more than one honest submission in 1,000: use more requests a start.";
    }
    Ok(Output { json, text, is_no: is_unfair })
}
