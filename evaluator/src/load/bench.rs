//! The load generator alone, against any server that speaks OpenAI's completions API.

use std::collections::BTreeMap;
use std::time::Duration;

use reqwest::Url;
use scrutineer_config::{Digest, Sampling};
use scrutineer_report::{Failure, RequestSample, Sequence, percentile};
use serde::Serialize;

use super::stream::{Expected, Reply};
use super::{Load, Outcome, Release, RequestTerms, Target, completion_request, poisson_schedule};
use crate::draws::Draws;
use crate::workload::{PromptBatch, PromptSet};

/// Tokenizers keep their special tokens below or above these ids.
const PROMPT_IDS: std::ops::Range<usize> = 1000..10_000;
const MOST_KINDS_OF_ERROR: usize = 10;

/// The settings of one run of the load generator, on prompts of random token ids.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Bench {
    pub url: Url,
    pub api_key: Option<String>,
    pub model: String,
    pub concurrency: u32,
    pub requests: u32,
    pub input_tokens: u32,
    pub output_tokens: u32,
    /// Poisson arrivals; a closed loop if there is none.
    pub requests_per_s: Option<f64>,
    pub sampling: Option<Sampling>,
    pub request_limit: Duration,
    /// It draws the prompts and the arrivals.
    pub seed: u64,
}

/// The requests that one start of a campaign gets.
pub struct Traffic {
    pub(crate) requests: PromptSet,
}

#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct BenchReport {
    pub requests_ok: usize,
    pub requests_failed: usize,
    /// Those of `requests_ok` that ended before the length asked for.
    pub requests_short: usize,
    /// Those of `requests_ok` that came with no token ids, so that the count is the server's own.
    pub requests_without_ids: usize,
    /// Of the requests that succeeded.
    pub output_tokens: u64,
    pub output_tokens_per_s: f64,
    pub seconds: f64,
    /// The time to the first token.
    pub ttft_ms: Spread,
    /// The time between tokens.
    pub itl_ms: Spread,
    /// The time to the last token, whose mean is what a paced workload is scored on.
    pub e2e_ms: Spread,
    /// For how long the generator itself was kept from running.
    pub lag_ms: f64,
    /// How many requests failed with each of the first few messages.
    pub errors: BTreeMap<String, usize>,
    /// Without their prompts.
    #[serde(skip)]
    pub samples: Vec<RequestSample>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Spread {
    pub mean: f64,
    pub p50: f64,
    pub p99: f64,
}

impl Spread {
    fn of(values: impl Iterator<Item = f64>) -> Self {
        let mut values: Vec<f64> = values.collect();
        let mean = values.iter().fold(0.0, |sum, value| sum + value) / values.len().max(1) as f64;
        Self {
            mean,
            p50: percentile(&mut values, 50),
            p99: percentile(&mut values, 99),
        }
    }
}

impl Bench {
    /// One greedy request of one token. The caller then sets the fields that it wants otherwise.
    pub fn new(url: &str, model: &str) -> Result<Self, Failure> {
        let url = Url::parse(url)
            .ok()
            .filter(|url| ["http", "https"].contains(&url.scheme()))
            .ok_or_else(|| Failure::host("the URL must be like http://127.0.0.1:8000"))?;
        Ok(Self {
            url,
            api_key: None,
            model: model.into(),
            concurrency: 1,
            requests: 1,
            input_tokens: 1,
            output_tokens: 1,
            requests_per_s: None,
            sampling: None,
            request_limit: Duration::from_secs(300),
            seed: 0,
        })
    }

    /// An error means that the server could not be reached; requests that fail are in the report.
    pub async fn run(&self) -> Result<BenchReport, Failure> {
        let target = Target::reach(&self.url, self.api_key.as_deref()).await?;
        let outcome = self.load(target).run().await?;
        Ok(report(outcome, std::iter::repeat(self.output_tokens)))
    }

    /// As [`Self::run`], with a campaign's requests in place of random ones. As in a round, the
    /// batches go one after another, and the first is not timed.
    pub async fn run_traffic(&self, traffic: Traffic) -> Result<BenchReport, Failure> {
        let PromptSet { warm_up, timed } = traffic.requests;
        let target = Target::reach(&self.url, self.api_key.as_deref()).await?;
        self.load_of_batch(&target, &warm_up).run().await?;

        let mut whole = Outcome::default();
        for batch in &timed {
            let outcome = self.load_of_batch(&target, batch).run().await?;
            whole.elapsed += outcome.elapsed;
            whole.lag += outcome.lag;
            whole.replies.extend(outcome.replies);
        }

        let requests = timed.iter().flat_map(|batch| &batch.requests);
        Ok(report(whole, requests.map(|request| request.output_tokens)))
    }

    fn load_of_batch(&self, target: &Target, batch: &PromptBatch) -> Load {
        let mut bodies = Vec::new();
        for request in &batch.requests {
            let body = request.body(&self.model, self.sampling);
            bodies.push(body.to_string().into_bytes());
        }
        Load {
            target: target.clone(),
            requests: batch.terms(Expected::AtMost),
            body: Box::new(move |index| bodies[index].clone()),
            concurrency: self.concurrency as usize,
            request_limit: self.request_limit,
            stops_at_a_failure: false,
        }
    }

    fn load(&self, target: Target) -> Load {
        let seed = Digest::of(self.seed.to_string());
        let requests = self.requests as usize;
        let schedule = self.requests_per_s.map(|rate| {
            let draws = Draws::new(seed, "arrivals", 0);
            poisson_schedule(rate, draws.shares().take(requests))
        });

        let schedule = schedule.unwrap_or_default();
        let terms = (0..requests).map(|index| RequestTerms {
            release: Release::in_schedule(&schedule, index),
            expected: Expected::AtMost(self.output_tokens as usize),
        });

        let bench = self.clone();
        Load {
            target,
            requests: terms.collect(),
            body: Box::new(move |index| bench.request_body(seed, index)),
            concurrency: self.concurrency as usize,
            request_limit: self.request_limit,
            stops_at_a_failure: false,
        }
    }

    fn request_body(&self, seed: Digest, index: usize) -> Vec<u8> {
        let mut draws = Draws::new(seed, "prompt", index);
        let prompt: Vec<u32> = (0..self.input_tokens)
            .map(|_| (PROMPT_IDS.start + draws.below(PROMPT_IDS.len())) as u32)
            .collect();
        let request = completion_request(&self.model, &prompt, self.output_tokens, self.sampling);
        request.to_string().into_bytes()
    }
}

/// `asked` has the tokens that each request asked for.
fn report(outcome: Outcome, asked: impl Iterator<Item = u32>) -> BenchReport {
    let requests = outcome.replies.len();
    let mut samples = Vec::new();
    let mut requests_short = 0;
    let mut errors = BTreeMap::new();
    for (reply, asked) in outcome.replies.into_iter().zip(asked) {
        match reply {
            Ok(reply) => {
                let sample = sample_of(reply);
                requests_short += usize::from(tokens_of(&sample) < u64::from(asked));
                samples.push(sample);
            }
            Err(failure) => count_error(&mut errors, &failure),
        }
    }

    let output_tokens: u64 = samples.iter().map(tokens_of).sum();
    let seconds = outcome.elapsed.as_secs_f64();
    let requests_without_ids = samples
        .iter()
        .filter(|sample| sample.sequence.output.is_empty())
        .count();
    let ttft_ms = Spread::of(samples.iter().filter_map(RequestSample::first_token_ms));
    let itl_ms = Spread::of(samples.iter().flat_map(RequestSample::inter_token_ms));
    let last_arrivals = samples.iter().filter_map(|sample| sample.arrivals.last());
    let e2e_ms = Spread::of(last_arrivals.map(|arrival| arrival.micros as f64 / 1000.0));

    BenchReport {
        requests_ok: samples.len(),
        requests_failed: requests - samples.len(),
        requests_short,
        requests_without_ids,
        output_tokens,
        output_tokens_per_s: output_tokens as f64 / seconds,
        seconds,
        ttft_ms,
        itl_ms,
        e2e_ms,
        lag_ms: outcome.lag.as_secs_f64() * 1000.0,
        errors,
        samples,
    }
}

fn sample_of(reply: Reply) -> RequestSample {
    RequestSample {
        sequence: Sequence {
            prompt: Vec::new(),
            output: reply.output,
        },
        arrivals: reply.arrivals,
    }
}

/// Counted from the arrivals, since a server may send no ids.
fn tokens_of(sample: &RequestSample) -> u64 {
    sample
        .arrivals
        .iter()
        .map(|arrival| u64::from(arrival.tokens))
        .sum()
}

fn count_error(errors: &mut BTreeMap<String, usize>, failure: &Failure) {
    let message = failure.to_string();
    if errors.len() < MOST_KINDS_OF_ERROR || errors.contains_key(&message) {
        *errors.entry(message).or_default() += 1;
    }
}
