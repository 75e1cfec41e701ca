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
pub(super) struct Arguments {
    /// The server's URL, such as http://127.0.0.1:8000
    ///
    /// It may end in `/v1` or in the whole route. A key for it comes from `$SCRUTINEER_API_KEY`.
    #[arg(long)]
    url: String,
    /// The name under which the server has the model
    #[arg(long)]
    model: String,
    /// Send a campaign's requests in place of random ones
    ///
    /// Give a published campaign's id, or a manifest. Its workload then decides the number of
    /// requests, their lengths, their rate and their temperature.
    #[arg(long, value_name = "ID|FILE")]
    #[arg(conflicts_with_all = FLAGS_OF_RANDOM_REQUESTS)]
    campaign: Option<String>,
    /// A folder with the tokenizer and chat template of the campaign's model [default: they are
    /// downloaded]
    #[arg(long, value_name = "DIR", requires = "campaign")]
    model_dir: Option<PathBuf>,
    /// The hotkey that publishes the campaign [default: the subnet owner's]
    #[arg(long, value_name = "HOTKEY", requires = "campaign")]
    publisher: Option<Hotkey>,
    /// The most requests at once, up to 20,000 [default: the campaign's, or 32]
    #[arg(long, value_parser = value_parser!(u32).range(1..=20_000))]
    concurrency: Option<u32>,
    /// How many requests to send
    #[arg(long, default_value_t = 256, value_parser = value_parser!(u32).range(1..=5_000_000))]
    requests: u32,
    /// How many random tokens each prompt has
    #[arg(long, default_value_t = 256, value_parser = value_parser!(u32).range(1..=2_000_000))]
    input_tokens: u32,
    /// How many tokens each request asks for
    #[arg(long, default_value_t = 128, value_parser = value_parser!(u32).range(1..=1_000_000))]
    output_tokens: u32,
    /// Send requests at random times, at this mean rate [default: a new one as soon as one ends]
    ///
    /// The clock runs while a request waits for a free connection.
    #[arg(long, value_parser = within(0.01..=1_000_000.0))]
    requests_per_s: Option<f64>,
    /// The sampling temperature, from 0 to 2
    #[arg(long, default_value_t = 0.0, value_parser = within(0.0..=2.0))]
    temperature: f64,
    /// How many seconds one request may take [default: the campaign's, or 300]
    #[arg(long, value_parser = within(0.001..=86_400.0))]
    timeout_s: Option<f64>,
    /// The seed that draws the prompts and their times [default: a new one, so that no cache helps]
    ///
    /// `campaign prompts` with the same seed shows a campaign's very requests.
    #[arg(long)]
    seed: Option<u64>,
    /// Write each successful request's tokens and their times to this file
    ///
    /// Each line is a JSON object with `token_ids` and `arrivals[{micros, tokens}]`.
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
