//! The flags of `scrutineer bench`, and its summary.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, value_parser};
use scrutineer_config::Hotkey;
use scrutineer_evaluator::Spread;

use super::network::ChainFlags;
use super::numbers::within;
use super::{Output, table};
use crate::host::errors::CommandError;
use crate::miner::bench::{BenchRun, Options, RandomRequests, Requests};
use crate::miner::terms::CampaignChoice;

/// A campaign's workload decides all of these.
const FLAGS_OF_RANDOM_REQUESTS: [&str; 5] = [
    "requests",
    "input_tokens",
    "output_tokens",
    "requests_per_s",
    "temperature",
];

#[derive(Args)]
#[command(after_help = "A server that needs a key gets it from SCRUTINEER_API_KEY.")]
pub(super) struct Arguments {
    /// The server, such as http://127.0.0.1:8000
    #[arg(long)]
    url: String,
    /// The name that it serves the model under
    #[arg(long)]
    model: String,
    /// Send one start's requests of this campaign in place of random ones: a published campaign's
    /// id, or a manifest
    #[arg(long, value_name = "ID|FILE")]
    #[arg(conflicts_with_all = FLAGS_OF_RANDOM_REQUESTS)]
    campaign: Option<String>,
    /// A folder with the tokenizer and chat template of the campaign's model [default: they are
    /// fetched from the hub]
    #[arg(long, value_name = "DIR", requires = "campaign")]
    model_dir: Option<PathBuf>,
    /// The hotkey that publishes the campaign [default: the subnet owner's]
    #[arg(long, value_name = "HOTKEY", requires = "campaign")]
    publisher: Option<Hotkey>,
    /// The most requests at once [default: the campaign's, or 32]
    #[arg(long, value_parser = value_parser!(u32).range(1..=20_000))]
    concurrency: Option<u32>,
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
    /// The time limit of one request [default: the campaign's, or 300]
    #[arg(long, value_parser = within(0.001..=86_400.0))]
    timeout_s: Option<f64>,
    /// Draws the prompts and arrivals [default: a new one, so that no prefix cache helps]
    #[arg(long)]
    seed: Option<u64>,
    /// Write each successful request's token ids and their arrival times here, as JSONL
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    chain: ChainFlags,
}

impl Arguments {
    fn options(&self) -> Options {
        Options {
            url: self.url.clone(),
            model: self.model.clone(),
            requests: self.what_to_send(),
            concurrency: self.concurrency,
            request_limit: self.timeout_s.map(Duration::from_secs_f64),
            seed: self.seed,
            samples_file: self.out.clone(),
        }
    }

    fn what_to_send(&self) -> Requests {
        if self.campaign.is_none() {
            return Requests::Random(RandomRequests {
                count: self.requests,
                input_tokens: self.input_tokens,
                output_tokens: self.output_tokens,
                requests_per_s: self.requests_per_s,
                temperature: self.temperature,
            });
        }
        Requests::Campaign {
            choice: Box::new(CampaignChoice {
                id_or_file: self.campaign.clone(),
                publisher: self.publisher,
                chain: self.chain.choice(),
            }),
            model_dir: self.model_dir.clone(),
        }
    }
}

pub(super) async fn bench(arguments: &Arguments) -> Result<Output, CommandError> {
    let run = crate::miner::bench::bench(&arguments.options()).await?;

    let mut output = Output::of(&run, summary(&run));
    output.is_no = run.report.requests_failed > 0;
    Ok(output)
}

fn summary(run: &BenchRun) -> String {
    let report = &run.report;
    let mut text = format!(
        "{} requests succeeded and {} failed in {:.2} s: {} output tokens, {:.1} a second.\n\n",
        report.requests_ok,
        report.requests_failed,
        report.seconds,
        report.output_tokens,
        report.output_tokens_per_s,
    );

    let rows = [
        latency_row("first token", report.ttft_ms),
        latency_row("between tokens", report.itl_ms),
        latency_row("last token", report.e2e_ms),
    ];
    text += &table::render(["MILLISECONDS", "MEAN", "P50", "P99"], rows);

    let short = report.requests_short;
    if short > 0 {
        text += &format!("\n{short} requests ended before the length asked for.");
    }
    let without_ids = report.requests_without_ids;
    if without_ids > 0 {
        text +=
            &format!("\n{without_ids} requests had no token ids, so the count is the server's.");
    }
    if run.was_starved() {
        let lag_ms = report.lag_ms;
        text += &format!("\nThis process was starved of CPU for {lag_ms:.0} ms: run it again.");
    }
    for (message, count) in &report.errors {
        text += &format!("\n{count} failed with {message}");
    }
    text
}

fn latency_row(name: &str, millis: Spread) -> [String; 4] {
    [
        name.to_owned(),
        format!("{:.2}", millis.mean),
        format!("{:.2}", millis.p50),
        format!("{:.2}", millis.p99),
    ]
}
