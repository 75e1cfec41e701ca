//! `scrutineer bench`: the load generator alone.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, anyhow};
use clap::{Args, value_parser};
use scrutineer_config::Sampling;
use scrutineer_evaluator::{Bench, BenchReport, Spread};
use serde_json::json;

use super::numbers::within;
use crate::host::errors::CommandError;
use super::{Output, table};

/// Every token's time is kept, at about 30 bytes each.
const MOST_OUTPUT_TOKENS: u64 = 100_000_000;
const MOST_INPUT_TOKENS_AT_ONCE: u64 = 200_000_000;
/// The share of a run for which the generator may lag before its figures are in doubt.
const HARMLESS_LAG: f64 = 0.02;

#[derive(Args)]
#[command(after_help = "A server that needs a key gets it from SCRUTINEER_API_KEY.")]
pub(super) struct Arguments {
    /// The server, such as http://127.0.0.1:8000
    #[arg(long)]
    url: String,
    /// The name that it serves the model under
    #[arg(long)]
    model: String,
    /// The most requests at once
    #[arg(long, default_value_t = 32, value_parser = value_parser!(u32).range(1..=20_000))]
    concurrency: u32,
    #[arg(long, default_value_t = 256, value_parser = value_parser!(u32).range(1..=5_000_000))]
    requests: u32,
    /// Each prompt is this many random token ids
    #[arg(long, default_value_t = 256, value_parser = value_parser!(u32).range(1..=2_000_000))]
    input_tokens: u32,
    #[arg(long, default_value_t = 128, value_parser = value_parser!(u32).range(1..=1_000_000))]
    output_tokens: u32,
    /// Send Poisson arrivals at this rate [default: a new request as soon as one ends]
    #[arg(long, value_parser = within(0.01..=1_000_000.0))]
    requests_per_s: Option<f64>,
    #[arg(long, default_value_t = 0.0, value_parser = within(0.0..=2.0))]
    temperature: f64,
    /// The time limit of one request
    #[arg(long, default_value_t = 300.0, value_parser = within(0.001..=86_400.0))]
    timeout_s: f64,
    /// Draws the prompts and arrivals [default: a new one, so that no prefix cache helps]
    #[arg(long)]
    seed: Option<u64>,
    /// Write each successful request's token ids and their arrival times here, as JSONL
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

pub(super) async fn bench(arguments: &Arguments) -> Result<Output, CommandError> {
    let bench = plan(arguments).map_err(CommandError::bad_input)?;
    let create = |path: &PathBuf| {
        File::create(path).with_context(|| format!("cannot write {}", path.display()))
    };
    let out = arguments
        .out
        .as_ref()
        .map(create)
        .transpose()
        .map_err(CommandError::bad_input)?;
    let report = bench
        .run()
        .await
        .map_err(|failure| anyhow!(failure.detail))?;
    if let Some(mut out) = out.map(BufWriter::new) {
        for sample in &report.samples {
            writeln!(
                out,
                "{}",
                json!({"token_ids": sample.sequence.output, "arrivals": sample.arrivals})
            )?;
        }
        out.flush()?;
    }
    let mut json = json!(report);
    json["seed"] = bench.seed.into();
    Ok(Output {
        json,
        text: summary(&report),
        is_no: report.requests_failed > 0,
    })
}

fn plan(arguments: &Arguments) -> anyhow::Result<Bench> {
    let Arguments {
        concurrency,
        requests,
        input_tokens,
        output_tokens,
        ..
    } = *arguments;
    for (flags, count, tokens, limit) in [
        (
            "--requests times --output-tokens",
            requests,
            output_tokens,
            MOST_OUTPUT_TOKENS,
        ),
        (
            "--concurrency times --input-tokens",
            concurrency.min(requests),
            input_tokens,
            MOST_INPUT_TOKENS_AT_ONCE,
        ),
    ] {
        anyhow::ensure!(
            u64::from(count) * u64::from(tokens) <= limit,
            "{flags} is past the limit of {limit}"
        );
    }
    let mut bench = Bench::new(arguments.url.trim(), &arguments.model)
        .map_err(|failure| anyhow!(failure.detail))?;
    (bench.concurrency, bench.requests, bench.requests_per_s) =
        (concurrency, requests, arguments.requests_per_s);
    (bench.input_tokens, bench.output_tokens) = (input_tokens, output_tokens);
    bench.request_limit = Duration::from_secs_f64(arguments.timeout_s);
    bench.seed = arguments
        .seed
        .unwrap_or(UNIX_EPOCH.elapsed()?.as_micros() as u64);
    bench.api_key = api_key()?;
    if arguments.temperature > 0.0 {
        bench.sampling.insert(Sampling::default()).temperature = arguments.temperature;
    }
    Ok(bench)
}

fn summary(report: &BenchReport) -> String {
    let row = |(name, spread): (&str, Spread)| {
        let [mean, p50, p99] =
            [spread.mean, spread.p50, spread.p99].map(|millis| format!("{millis:.2}"));
        [name.into(), mean, p50, p99]
    };
    let rows = [
        ("first token", report.ttft_ms),
        ("between tokens", report.itl_ms),
    ]
    .map(row);
    let BenchReport {
        requests_ok,
        requests_failed,
        requests_short,
        requests_without_ids,
        lag_ms,
        seconds,
        ..
    } = *report;
    let mut text = format!(
        "{requests_ok} requests succeeded and {requests_failed} failed in {seconds:.2} s: {} output tokens, {:.1} a second.\n\n{}",
        report.output_tokens,
        report.output_tokens_per_s,
        table::render(["MILLISECONDS", "MEAN", "P50", "P99"], rows),
    );
    let notes = [
        (
            requests_short > 0,
            format!("{requests_short} requests ended before the length asked for."),
        ),
        (
            requests_without_ids > 0,
            format!(
                "{requests_without_ids} requests had no token ids, so the count is the server's."
            ),
        ),
        (
            lag_ms > seconds * 1000.0 * HARMLESS_LAG,
            format!("This process was starved of CPU for {lag_ms:.0} ms: run it again."),
        ),
    ];
    text.extend(
        notes
            .into_iter()
            .filter(|(holds, _)| *holds)
            .map(|(_, note)| format!("\n{note}")),
    );
    text.extend(
        report
            .errors
            .iter()
            .map(|(message, count)| format!("\n{count} failed with {message}")),
    );
    text
}

