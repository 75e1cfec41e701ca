//! The load generator alone, against any server that speaks OpenAI's completions API.

use std::collections::BTreeMap;
use std::time::Duration;

use reqwest::Url;
use scrutineer_config::{Digest, Sampling};
use scrutineer_report::{Failure, RequestSample, Sequence, percentile};
use serde::Serialize;

use super::stream::Expected;
use super::{Load, Target, poisson_schedule};
use crate::draws::Draws;
use crate::engine::profile::completion_request;

/// Tokenizers keep their special tokens below or above these ids.
const PROMPT_IDS: std::ops::Range<usize> = 1000..10_000;
const MOST_KINDS_OF_ERROR: usize = 10;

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
    pub ttft_ms: Spread,
    pub itl_ms: Spread,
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
    fn of(mut values: Vec<f64>) -> Self {
        let mean = values.iter().fold(0.0, |sum, value| sum + value) / values.len().max(1) as f64;
        Self {
            mean,
            p50: percentile(&mut values, 50),
            p99: percentile(&mut values, 99),
        }
    }
}

impl Bench {
    /// One greedy request of one token, to be widened field by field.
    pub fn new(url: &str, model: &str) -> Result<Self, Failure> {
        let url = Url::parse(url)
            .ok()
            .filter(|url| ["http", "https"].contains(&url.scheme()));
        Ok(Self {
            url: url.ok_or_else(|| Failure::host("the URL must be like http://127.0.0.1:8000"))?,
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
        let (seed, requests, asked) = (
            Digest::of(self.seed.to_string()),
            self.requests as usize,
            self.clone(),
        );
        let body = move |index: usize| {
            let mut draws = Draws::new(seed, "prompt", index);
            let prompt = (0..asked.input_tokens)
                .map(|_| (PROMPT_IDS.start + draws.below(PROMPT_IDS.len())) as u32);
            completion_request(
                &asked.model,
                &Vec::from_iter(prompt),
                asked.output_tokens,
                asked.sampling,
            )
            .to_string()
            .into()
        };
        let schedule = |rate| {
            poisson_schedule(
                rate,
                Draws::new(seed, "arrivals", 0).shares().take(requests),
            )
        };
        let load = Load {
            target: Target::reach(&self.url, self.api_key.as_deref()).await?,
            requests,
            body: Box::new(body),
            schedule: self.requests_per_s.map(schedule).unwrap_or_default(),
            concurrency: self.concurrency as usize,
            expected: Expected::AtMost(self.output_tokens as usize),
            request_limit: self.request_limit,
            stops_at_a_failure: false,
        };
        let outcome = load.run().await?;

        let (mut samples, mut errors) = (Vec::new(), BTreeMap::new());
        for reply in outcome.replies {
            match reply {
                Ok(reply) => {
                    let sequence = Sequence {
                        prompt: Vec::new(),
                        output: reply.output,
                    };
                    samples.push(RequestSample {
                        sequence,
                        arrivals: reply.arrivals,
                    });
                }
                Err(failure)
                    if errors.len() < MOST_KINDS_OF_ERROR
                        || errors.contains_key(&failure.to_string()) =>
                {
                    *errors.entry(failure.to_string()).or_default() += 1;
                }
                Err(_) => {}
            }
        }
        let tokens = |sample: &RequestSample| {
            sample
                .arrivals
                .iter()
                .map(|it| u64::from(it.tokens))
                .sum::<u64>()
        };
        let (output_tokens, seconds) = (
            samples.iter().map(tokens).sum::<u64>(),
            outcome.elapsed.as_secs_f64(),
        );
        Ok(BenchReport {
            requests_ok: samples.len(),
            requests_failed: requests - samples.len(),
            requests_short: samples
                .iter()
                .filter(|sample| tokens(sample) < self.output_tokens.into())
                .count(),
            requests_without_ids: samples
                .iter()
                .filter(|sample| sample.sequence.output.is_empty())
                .count(),
            output_tokens,
            output_tokens_per_s: output_tokens as f64 / seconds,
            seconds,
            ttft_ms: Spread::of(
                samples
                    .iter()
                    .filter_map(RequestSample::first_token_ms)
                    .collect(),
            ),
            itl_ms: Spread::of(
                samples
                    .iter()
                    .flat_map(RequestSample::inter_token_ms)
                    .collect(),
            ),
            lag_ms: outcome.lag.as_secs_f64() * 1000.0,
            errors,
            samples,
        })
    }
}
