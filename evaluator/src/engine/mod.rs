//! The client side of an inference server: launch flags, readiness, streaming load and teacher
//! forcing.

mod gap;
mod probes;
pub(crate) mod profile;
pub(crate) mod profiler;

use std::path::Path;
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::{ClientBuilder, RequestBuilder, Url};
use scrutineer_config::Campaign;
use scrutineer_report::{Batch, Failure, Job, Measurements, Reason, RequestSample, Sequence};
use serde_json::Value;

use crate::load::stream::Expected;
use crate::load::{Load, Target, base_path, error_message};
use crate::time_spent::{Activity, Stopwatch};
use crate::workload::{PromptBatch, PromptSet, Prompts, Request};
use crate::{OrHostFault, http, pause, with_causes};

/// Lag spoils a start when it is more than this, and more than the calibrated noise.
const HARMLESS_LAG: Duration = Duration::from_millis(500);
/// An engine sets no GPU memory aside for a prompt's log-probabilities, so only a few are scored at
/// once.
const MOST_SCORED_AT_ONCE: usize = 4;
/// Long sequences are scored fewer at a time, to stay within this many rows of log-probabilities.
const MOST_ROWS_AT_ONCE: usize = 16_384;
const MOST_REPLY_BYTES: usize = 1 << 20;
const MOST_ERROR_BYTES: usize = 1 << 16;

pub(crate) struct EngineClient<'a> {
    http: reqwest::Client,
    /// With no slash at its end.
    base_url: String,
    /// The same server, as the load generator reaches it.
    target: Target,
    model: String,
    /// Sent with each prompt, so that a server which is not restarted reuses no earlier job's
    /// prefixes.
    cache_salt: Option<String>,
    campaign: &'a Campaign,
}

/// A batch's answers, and for how long the load generator was kept from running during it.
struct BatchRun {
    batch: Batch,
    lag: Duration,
}

/// What an engine's timed work has shown.
pub(crate) struct Timed {
    pub measured: Measurements,
    /// Of the warm-up, the timed batches and the probes together.
    pub load_time: Duration,
}

/// The lists that a job has teacher-forced. `timed` is what its own start has measured.
pub(crate) fn outputs_to_verify(job: &Job, timed: &Measurements) -> Vec<Vec<Sequence>> {
    let mut lists = job.verify.clone();
    if job.verifies_itself {
        let own = timed.requests().map(|request| request.sequence.clone());
        lists.push(own.collect());
    }
    lists
}

fn http_client(campaign: &Campaign) -> ClientBuilder {
    let client = http::client()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none());
    // Both engines close a connection after five idle seconds, and a request sent just then is
    // lost.
    client
        .timeout(Duration::from_secs(campaign.time_limits.request_s.into()))
        .pool_idle_timeout(Duration::from_secs(2))
}

/// An engine on this host speaks no TLS, and a bare pod may have no certificates to load.
fn local_client(campaign: &Campaign) -> ClientBuilder {
    http_client(campaign).tls_certs_only([])
}

impl<'a> EngineClient<'a> {
    /// An engine in a sandbox, behind its relay's socket.
    pub fn new(socket: &Path, campaign: &'a Campaign) -> Result<Self, Failure> {
        Ok(Self {
            http: http::built(local_client(campaign).unix_socket(socket))?,
            base_url: "http://localhost".into(),
            target: Target::unix(socket),
            model: profile::MODEL_NAME.into(),
            cache_salt: None,
            campaign,
        })
    }

    /// An engine that this process has started outside any container.
    pub fn on_loopback(port: u16, campaign: &'a Campaign) -> Result<Self, Failure> {
        Ok(Self {
            http: http::built(local_client(campaign))?,
            base_url: format!("http://127.0.0.1:{port}"),
            target: Target::loopback(port),
            model: profile::MODEL_NAME.into(),
            cache_salt: None,
            campaign,
        })
    }

    /// A server that is running already, under whatever name it gives its model.
    pub async fn remote(
        url: &Url,
        key: Option<&str>,
        salt: String,
        campaign: &'a Campaign,
    ) -> Result<Self, Failure> {
        let target = Target::reach(url, key).await?;

        let mut headers = HeaderMap::new();
        if let Some(key) = key {
            let bearer =
                HeaderValue::try_from(format!("Bearer {key}")).or_host_fault("send the API key")?;
            headers.insert(AUTHORIZATION, bearer);
        }
        let http = http_client(campaign)
            .default_headers(headers)
            .build()
            .or_host_fault("make an HTTP client")?;

        let base_url = format!("{}{}", url.origin().ascii_serialization(), base_path(url));
        let model = first_listed_model(&http, &base_url)
            .await
            .unwrap_or(profile::MODEL_NAME.into());
        Ok(Self {
            http,
            base_url,
            target,
            model,
            cache_salt: Some(salt),
            campaign,
        })
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    /// Waits without end; the caller sets the limit.
    pub async fn until_ready(&self) {
        while !self.is_ready().await {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    async fn is_ready(&self) -> bool {
        let url = format!("{}/health", self.base_url);
        let reply = self.http.get(url).send().await;
        reply.is_ok_and(|reply| reply.status().is_success())
    }

    pub async fn run_untimed(
        &self,
        prompts: PromptBatch,
        reader: &Prompts,
    ) -> Result<Batch, Failure> {
        Ok(self.run_batch(prompts, reader).await?.batch)
    }

    /// Warms up on `prompts`, times them and probes the API, all within any `limit`.
    /// `reader` has the tokenizer with which the answers are checked.
    pub async fn measure(
        &self,
        prompts: PromptSet,
        limit: Option<Duration>,
        reader: &Prompts,
        stopwatch: &Stopwatch,
    ) -> Result<Timed, Failure> {
        let first_request = prompts.warm_up.requests.first();
        let for_probes = first_request
            .map(|request| request.prompt.clone())
            .unwrap_or_default();
        let mut measured = Measurements::default();

        let began = Instant::now();
        let lap = stopwatch.lap(Activity::WarmUp);
        let warm_up = Box::pin(self.run_batch(prompts.warm_up, reader));
        within(limit, began, warm_up).await?;
        drop(lap);

        let lap = stopwatch.lap(Activity::Timed);
        let timing = Box::pin(self.time(prompts.timed, reader));
        measured.batches = pause::forbidding(within(limit, began, timing)).await?;
        drop(lap);

        // Probes come after the timing, so that they can neither warm the engine nor tell it that a
        // timing is near.
        let _lap = stopwatch.lap(Activity::WarmUp);
        for probe in &self.campaign.api.probes {
            within(limit, began, Box::pin(self.probe(*probe, &for_probes))).await?;
        }

        let load_time = began.elapsed();
        Ok(Timed {
            measured,
            load_time,
        })
    }

    /// Teacher-forces each of the lists, and adds their gaps to `measured`.
    pub async fn verify(
        &self,
        lists: &[Vec<Sequence>],
        measured: &mut Measurements,
        stopwatch: &Stopwatch,
    ) -> Result<(), Failure> {
        let _lap = stopwatch.lap(Activity::Verification);
        for sequences in lists {
            let gaps = self.score(sequences).await?;
            measured.gaps.push(gaps);
        }
        Ok(())
    }

    /// The gaps of each sequence, in order.
    async fn score(&self, sequences: &[Sequence]) -> Result<Vec<Vec<f64>>, Failure> {
        let rows = sequences
            .iter()
            .map(|sequence| profile::scored_rows(self.campaign.engine.kind, sequence));
        let most_rows = rows.max().unwrap_or(1).max(1);
        let at_once = (MOST_ROWS_AT_ONCE / most_rows).clamp(1, MOST_SCORED_AT_ONCE);

        let requests = Vec::from_iter(sequences.iter().map(|sequence| self.gaps(sequence)));
        futures::stream::iter(requests)
            .buffered(at_once)
            .try_collect()
            .await
    }

    /// Runs the timed batches, and fails if the load generator lagged too much to trust their
    /// times.
    async fn time(&self, timed: Vec<PromptBatch>, reader: &Prompts) -> Result<Vec<Batch>, Failure> {
        let mut batches = Vec::new();
        let mut lag = Duration::ZERO;
        for prompts in timed {
            let run = self.run_batch(prompts, reader).await?;
            batches.push(run.batch);
            lag += run.lag;
        }

        let time = Duration::from_micros(batches.iter().map(|batch| batch.micros).sum());
        let noise = time.mul_f64(self.campaign.calibration.noise);
        if lag > HARMLESS_LAG.max(noise) {
            let detail = format!("it could not run for {lag:.1?} of {time:.1?}");
            return Err(Failure::new(Reason::ValidatorLagged, detail));
        }
        Ok(batches)
    }

    async fn run_batch(&self, batch: PromptBatch, reader: &Prompts) -> Result<BatchRun, Failure> {
        let workload = &self.campaign.workload;
        let bodies: Vec<_> = batch
            .requests
            .iter()
            .map(|request| self.request_body(request))
            .collect();
        let load = Load {
            target: self.target.clone(),
            requests: batch.terms(Expected::Exactly),
            body: Box::new(move |index| bodies[index].clone()),
            concurrency: workload.concurrency as usize,
            request_limit: Duration::from_secs(self.campaign.time_limits.request_s.into()),
            stops_at_a_failure: true,
        };
        let outcome = load.run().await?;

        let mut requests = Vec::new();
        for (request, reply) in batch.requests.into_iter().zip(outcome.replies) {
            let reply = reply?;
            reader.check_output(&reply.output, &reply.text)?;
            reader.check_pace(&reply)?;
            requests.push(RequestSample {
                sequence: Sequence {
                    prompt: request.prompt,
                    output: reply.output,
                },
                arrivals: reply.arrivals,
            });
        }

        let batch = Batch {
            micros: outcome.elapsed.as_micros() as u64,
            requests,
        };
        Ok(BatchRun {
            batch,
            lag: outcome.lag,
        })
    }

    fn request_body(&self, request: &Request) -> Vec<u8> {
        let mut body = request.body(&self.model, self.campaign.workload.sampling);
        if let Some(salt) = &self.cache_salt {
            body["cache_salt"] = salt.as_str().into();
        }
        body.to_string().into_bytes()
    }

    /// Teacher-forces a sequence, and gives the gap of each output token.
    async fn gaps(&self, sequence: &Sequence) -> Result<Vec<f64>, Failure> {
        let kind = self.campaign.engine.kind;
        let sampling = self.campaign.workload.sampling;
        let top = gap::top_needed(sampling);
        let (path, body) = profile::scoring_request(kind, &self.model, sequence, top);

        // The reply may have a row for each token, and each row lists the `top` likeliest.
        let tokens = sequence.prompt.len() + sequence.output.len();
        let most_bytes = MOST_REPLY_BYTES + tokens * (2048 + 256 * top);
        let reply = self.post(path, &body, most_bytes).await?;

        let scores = reply
            .and_then(|reply| profile::read_scores(kind, &reply, &sequence.output))
            .filter(|scores| scores.iter().all(|score| score.lists_at_least(top)));
        let Some(scores) = scores else {
            let detail = "the scorer's reply lacks a token's log-probability";
            return Err(Failure::new(Reason::InvalidStream, detail));
        };
        Ok(scores.iter().map(|score| score.gap(sampling)).collect())
    }

    /// The body of a successful reply, or `None` if it is longer than `most_bytes`.
    async fn post(
        &self,
        path: &str,
        body: &Value,
        most_bytes: usize,
    ) -> Result<Option<Vec<u8>>, Failure> {
        let url = format!("{}{path}", self.base_url);
        read_reply(self.http.post(url).json(body), most_bytes).await
    }
}

/// Sends the request. Returns the body of a successful reply, or `None` if it is longer than
/// `most_bytes`.
async fn read_reply(
    request: RequestBuilder,
    most_bytes: usize,
) -> Result<Option<Vec<u8>>, Failure> {
    let response = request.send().await.map_err(transport_failure)?;
    let status = response.status();
    if status.is_success() {
        return http::read_body(response, most_bytes)
            .await
            .map_err(transport_failure);
    }

    let error = http::read_body(response, MOST_ERROR_BYTES)
        .await
        .ok()
        .flatten()
        .unwrap_or_default();
    let detail = format!("HTTP {}: {}", status.as_u16(), error_message(&error));
    Err(Failure::new(Reason::RequestFailed, detail))
}

/// Cuts `work` short once `limit` has passed since `began`.
pub(crate) async fn within<T>(
    limit: Option<Duration>,
    began: Instant,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let Some(limit) = limit else {
        return work.await;
    };
    let left = limit.saturating_sub(began.elapsed());
    tokio::time::timeout(left, work).await.unwrap_or_else(|_| {
        let detail = format!("it had not answered its batches within the limit of {limit:.1?}");
        Err(Failure::new(Reason::TooSlow, detail))
    })
}

async fn first_listed_model(client: &reqwest::Client, base_url: &str) -> Option<String> {
    let url = format!("{base_url}/v1/models");
    let response = client.get(url).send().await.ok()?;
    let body = http::read_body(response, MOST_REPLY_BYTES).await.ok()??;
    let listing: Value = serde_json::from_slice(&body).ok()?;
    listing["data"][0]["id"].as_str().map(str::to_owned)
}

fn transport_failure(error: reqwest::Error) -> Failure {
    let reason = if error.is_connect() {
        // The relay accepts whatever the engine does, so no patch can make a connection fail.
        Reason::HostFault
    } else if error.is_timeout() {
        Reason::RequestTimeout
    } else {
        Reason::RequestFailed
    };
    Failure::new(reason, with_causes(&error.without_url()))
}

/// A real engine's reply, from the fixtures.
#[cfg(test)]
pub(crate) fn recording(name: &str) -> Vec<u8> {
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("fixtures/{name}.body")))
        .unwrap()
}
