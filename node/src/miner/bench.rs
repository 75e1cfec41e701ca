//! `scrutineer bench`: the load generator alone.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, anyhow, ensure};
use scrutineer_config::Sampling;
use scrutineer_evaluator::{Bench, BenchReport};
use scrutineer_report::{Arrival, RequestSample};
use serde::Serialize;

use crate::host::api_key::api_key;
use crate::host::errors::CommandError;

/// Every token's time is kept, at about 30 bytes each.
const MOST_OUTPUT_TOKENS: u64 = 100_000_000;
const MOST_INPUT_TOKENS_AT_ONCE: u64 = 200_000_000;
/// The share of a run for which the generator may lag before its figures are in doubt.
const HARMLESS_LAG: f64 = 0.02;

pub(crate) struct Options {
    pub url: String,
    pub model: String,
    pub concurrency: u32,
    pub requests: u32,
    pub input_tokens: u32,
    pub output_tokens: u32,
    /// `None` sends a new request as soon as one ends.
    pub requests_per_s: Option<f64>,
    pub temperature: f64,
    pub request_limit: Duration,
    /// `None` takes a new one, so that no prefix cache helps.
    pub seed: Option<u64>,
    /// A file for each successful request's tokens and their times.
    pub samples_file: Option<PathBuf>,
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
    let bench = plan(options).map_err(CommandError::bad_input)?;
    // Before the run, so that a wrong path does not cost a measurement.
    let samples_file = options.samples_file.as_deref().map(create).transpose()?;

    let report = bench
        .run()
        .await
        .map_err(|failure| anyhow!(failure.detail))?;
    if let Some(file) = samples_file {
        write_samples(file, &report.samples)?;
    }
    Ok(BenchRun {
        report,
        seed: bench.seed,
    })
}

fn plan(options: &Options) -> anyhow::Result<Bench> {
    check_size(options)?;

    let mut bench = Bench::new(options.url.trim(), &options.model)
        .map_err(|failure| anyhow!(failure.detail))?;
    bench.concurrency = options.concurrency;
    bench.requests = options.requests;
    bench.requests_per_s = options.requests_per_s;
    bench.input_tokens = options.input_tokens;
    bench.output_tokens = options.output_tokens;
    bench.request_limit = options.request_limit;

    let new_seed = UNIX_EPOCH.elapsed()?.as_micros() as u64;
    bench.seed = options.seed.unwrap_or(new_seed);
    bench.api_key = api_key()?;
    if options.temperature > 0.0 {
        let sampling = bench.sampling.insert(Sampling::default());
        sampling.temperature = options.temperature;
    }
    Ok(bench)
}

/// Refuses a run that would take too much memory.
fn check_size(options: &Options) -> anyhow::Result<()> {
    let output_tokens = u64::from(options.requests) * u64::from(options.output_tokens);
    ensure!(
        output_tokens <= MOST_OUTPUT_TOKENS,
        "--requests times --output-tokens is past the limit of {MOST_OUTPUT_TOKENS}"
    );

    let requests_at_once = options.concurrency.min(options.requests);
    let input_tokens_at_once = u64::from(requests_at_once) * u64::from(options.input_tokens);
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
