//! `scrutineer bench`: the load generator alone.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, anyhow, ensure};
use scrutineer_config::{Digest, Sampling};
use scrutineer_evaluator::{Bench, BenchReport, Traffic, draw_traffic};
use scrutineer_report::{Arrival, RequestSample};
use serde::Serialize;

use super::terms::CampaignChoice;
use crate::host::api_key::api_key;
use crate::host::errors::CommandError;
use crate::runner::workbench;

/// Every token's time is kept, at about 30 bytes each.
const MOST_OUTPUT_TOKENS: u64 = 100_000_000;
const MOST_INPUT_TOKENS_AT_ONCE: u64 = 200_000_000;
/// The share of a run for which the generator may lag before its figures are in doubt.
const HARMLESS_LAG: f64 = 0.02;
const USUAL_CONCURRENCY: u32 = 32;

pub(crate) struct Options {
    pub url: String,
    pub model: String,
    pub requests: Requests,
    /// `None` takes the campaign's, or else the usual.
    pub concurrency: Option<u32>,
    /// As `concurrency`.
    pub request_limit: Option<Duration>,
    /// `None` takes a new one, so that no prefix cache helps.
    pub seed: Option<u64>,
    /// A file for each successful request's tokens and their times.
    pub samples_file: Option<PathBuf>,
}

/// What is sent.
pub(crate) enum Requests {
    Random(RandomRequests),
    /// Those of one start of a campaign.
    Campaign {
        choice: Box<CampaignChoice>,
        /// With none, the model's tokenizer is fetched.
        model_dir: Option<PathBuf>,
    },
}

pub(crate) struct RandomRequests {
    pub count: u32,
    pub input_tokens: u32,
    pub output_tokens: u32,
    /// `None` sends a new request as soon as one ends.
    pub requests_per_s: Option<f64>,
    pub temperature: f64,
}

#[derive(Serialize)]
pub(crate) struct BenchRun {
    #[serde(flatten)]
    pub report: BenchReport,
    pub seed: u64,
}

impl BenchRun {
    /// Whether the generator itself lagged so long that the figures are in doubt.
    pub fn was_starved(&self) -> bool {
        self.report.lag_ms > self.report.seconds * 1000.0 * HARMLESS_LAG
    }
}

/// One line in the file of samples.
#[derive(Serialize)]
struct SampleLine<'a> {
    token_ids: &'a [u32],
    arrivals: &'a [Arrival],
}

pub(crate) async fn bench(options: &Options) -> Result<BenchRun, CommandError> {
    let mut bench = aimed_at_the_server(options).map_err(CommandError::bad_input)?;
    let traffic = match &options.requests {
        Requests::Random(random) => {
            plan_random(&mut bench, random).map_err(CommandError::bad_input)?;
            None
        }
        Requests::Campaign { choice, model_dir } => {
            Some(plan_campaign(&mut bench, options, choice, model_dir.as_deref()).await?)
        }
    };
    // Before the run, so that a wrong path does not cost a measurement.
    let samples_file = options.samples_file.as_deref().map(create).transpose()?;

    let outcome = match traffic {
        Some(traffic) => bench.run_traffic(traffic).await,
        None => bench.run().await,
    };
    let report = outcome.map_err(|failure| anyhow!(failure.detail))?;
    if let Some(file) = samples_file {
        write_samples(file, &report.samples)?;
    }
    Ok(BenchRun {
        report,
        seed: bench.seed,
    })
}

/// With the settings that do not depend on what is sent.
fn aimed_at_the_server(options: &Options) -> anyhow::Result<Bench> {
    let mut bench = Bench::new(options.url.trim(), &options.model)
        .map_err(|failure| anyhow!(failure.detail))?;
    bench.concurrency = options.concurrency.unwrap_or(USUAL_CONCURRENCY);
    if let Some(limit) = options.request_limit {
        bench.request_limit = limit;
    }

    let new_seed = UNIX_EPOCH.elapsed()?.as_micros() as u64;
    bench.seed = options.seed.unwrap_or(new_seed);
    bench.api_key = api_key()?;
    Ok(bench)
}

fn plan_random(bench: &mut Bench, random: &RandomRequests) -> anyhow::Result<()> {
    bench.requests = random.count;
    bench.requests_per_s = random.requests_per_s;
    bench.input_tokens = random.input_tokens;
    bench.output_tokens = random.output_tokens;
    if random.temperature > 0.0 {
        let sampling = bench.sampling.insert(Sampling::default());
        sampling.temperature = random.temperature;
    }
    check_size(bench)
}

/// Takes the campaign's terms where the options give none, and draws its requests.
async fn plan_campaign(
    bench: &mut Bench,
    options: &Options,
    choice: &CampaignChoice,
    model_dir: Option<&Path>,
) -> Result<Traffic, CommandError> {
    workbench::check_model_dir(model_dir)?;
    let campaign = choice.load().await?;

    let request_limit = Duration::from_secs(campaign.time_limits.request_s.into());
    bench.request_limit = options.request_limit.unwrap_or(request_limit);
    bench.concurrency = options.concurrency.unwrap_or(campaign.workload.concurrency);
    bench.sampling = campaign.workload.sampling;

    // As `campaign prompts` reads its `--seed`, so that it shows these very requests.
    let seed = Digest::of(bench.seed.to_string());
    let settings = workbench::settings(None, "prepare")?;
    draw_traffic(&settings, &campaign, model_dir, seed)
        .await
        .map_err(workbench::preview_error)
}

/// Refuses a run that would take too much memory.
fn check_size(bench: &Bench) -> anyhow::Result<()> {
    let output_tokens = u64::from(bench.requests) * u64::from(bench.output_tokens);
    ensure!(
        output_tokens <= MOST_OUTPUT_TOKENS,
        "--requests times --output-tokens is past the limit of {MOST_OUTPUT_TOKENS}"
    );

    let requests_at_once = bench.concurrency.min(bench.requests);
    let input_tokens_at_once = u64::from(requests_at_once) * u64::from(bench.input_tokens);
    ensure!(
        input_tokens_at_once <= MOST_INPUT_TOKENS_AT_ONCE,
        "--concurrency times --input-tokens is past the limit of {MOST_INPUT_TOKENS_AT_ONCE}"
    );
    Ok(())
}

fn create(path: &Path) -> Result<File, CommandError> {
    File::create(path)
        .with_context(|| format!("cannot write {}", path.display()))
        .map_err(CommandError::bad_input)
}

fn write_samples(file: File, samples: &[RequestSample]) -> std::io::Result<()> {
    let mut writer = BufWriter::new(file);
    for sample in samples {
        // A `Value` has its keys sorted, as has all JSON that the commands print.
        let line = serde_json::to_value(SampleLine {
            token_ids: &sample.sequence.output,
            arrivals: &sample.arrivals,
        })?;
        writeln!(writer, "{line}")?;
    }
    writer.flush()
}
