//! `scrutineer campaign calibrate`.

use std::path::PathBuf;

use clap::{Args, value_parser};
use scrutineer_config::Calibration;
use scrutineer_weights::USUAL_CALIBRATION_STARTS;
use serde_json::json;

use super::check::describe_reach;
use super::{Output, table};
use crate::host::errors::CommandError;
use crate::owner;
use crate::owner::calibrate::{Calibrated, Options, Warning};

#[derive(Args)]
pub(super) struct Arguments {
    /// The campaign's manifest, which needs no calibration yet
    file: PathBuf,
    /// The file of a stopped node, whose GPUs, cores and cache to use [default: Docker as it is
    /// found]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// How many times to time the baseline
    ///
    /// It is at least 3. If so few give useless limits, the command goes on to 12.
    #[arg(long, default_value_t = USUAL_CALIBRATION_STARTS, value_parser = value_parser!(u32).range(3..=1000))]
    starts: u32,
    /// Engine arguments whose output must still pass, such as "--dtype bfloat16" [default: the same
    /// engine at another batch size]
    ///
    /// They are added to `engine.args`. Repeat the flag for several variants.
    #[arg(long, value_name = "ARGUMENTS", allow_hyphen_values = true)]
    variant: Vec<String>,
    /// How many times to start each variant on each pool of prompts
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..=1000))]
    variant_starts: u32,
    /// How many prompts of each pool to try for answers that loop or end early [default: 1,000, and
    /// up to 200,000 if more than 5 of those do]
    ///
    /// With 0, none is tried.
    #[arg(long, value_parser = value_parser!(u32).range(0..=1_000_000))]
    sift_rows: Option<u32>,
    /// Repeat the starts that an unfinished calibration has saved
    ///
    /// What it has found out about the prompts is kept.
    #[arg(long)]
    afresh: bool,
    /// Print the figures, and leave the manifest as it is
    #[arg(long)]
    dry_run: bool,
}

impl Arguments {
    fn options(&self) -> Options {
        Options {
            file: self.file.clone(),
            config: self.config.clone(),
            starts: self.starts,
            variants: self.variant.clone(),
            variant_starts: self.variant_starts,
            sift_rows: self.sift_rows.map(|rows| rows as usize),
            afresh: self.afresh,
            dry_run: self.dry_run,
        }
    }
}

pub(super) async fn calibrate(arguments: &Arguments) -> Result<Output, CommandError> {
    let calibrated = owner::calibrate::calibrate(&arguments.options()).await?;

    let mut output = Output::of(&calibrated, describe(&calibrated, arguments.dry_run));
    output.is_no = calibrated.is_unfair();
    Ok(output)
}

fn describe(calibrated: &Calibrated, is_dry_run: bool) -> String {
    let mut text = format!(
        "{}\nOf {} rows tried, {} loop and {} end early; those are dropped.\n{}\n",
        table_of(&calibrated.calibration),
        calibrated.rows.tried,
        calibrated.rows.looping,
        calibrated.rows.ending_early,
        describe_reach(&calibrated.reach),
    );
    for warning in &calibrated.warnings {
        text += &format!("Warning: {}.\n", describe_warning(warning));
    }
    if !is_dry_run {
        text += "The manifest has these terms now. \
                 If the campaign has opened already, give it a new `id`.\n";
    }
    text += &format!("The logs are in {}.", calibrated.logs.display());
    if calibrated.is_unfair() {
        text += "\nThese limits would disqualify more than one honest submission in 1,000: \
                 use more requests a start.";
    }
    text
}

fn table_of(calibration: &Calibration) -> String {
    let figures = json!(calibration);
    let rows = figures
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, value)| [key.clone(), value.to_string()]);
    table::render(["KEY", "VALUE"], rows)
}

fn describe_warning(warning: &Warning) -> String {
    match warning {
        Warning::FlawedRowsRemain => String::from(
            "rows that were not tried have such flaws as often; \
             raise --sift-rows, or use a cleaner pool",
        ),
        Warning::FewRequests(requests) => {
            format!("the limits rest on only {requests} requests a variant; raise --variant-starts")
        }
        Warning::LooseLimits => String::from(
            "a model that skips a layer could pass, so `campaign publish` will refuse these \
             limits; use more requests a start",
        ),
    }
}
