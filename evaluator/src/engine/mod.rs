//! The client side of an inference server: launch flags, readiness, streaming load and teacher forcing.

mod gap;
mod probes;
pub(crate) mod profile;

use std::path::Path;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::{ClientBuilder, Response, Url};
use scrutineer_config::Campaign;
use scrutineer_report::{Batch, Failure, Measurements, Reason, Report, RequestSample, Sequence};
use serde_json::Value;

use crate::load::stream::Expected;
use crate::load::{Load, Target, base_path, error_message};
use crate::workload::{PromptBatch, PromptSet, Prompts};
use crate::{OrHostFault, http, pause, with_causes};

/// Lag spoils a start when it is more than this, and more than the calibrated noise.
const HARMLESS_LAG: Duration = Duration::from_millis(500);
/// An engine sets no GPU memory aside for a prompt's log-probabilities, so only a few are scored at once.
const MOST_SCORED_AT_ONCE: usize = 4;
const MOST_ROWS_AT_ONCE: usize = 16_384;

pub(crate) struct EngineClient<'a> {
    http: reqwest::Client,
    /// With no slash at its end.
    base_url: String,
    target: Target,
    model: String,
    cache_salt: Option<String>,
    campaign: &'a Campaign,
}

fn http_client(campaign: &Campaign) -> ClientBuilder {
    let client = http::client()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none());
    // Both engines close a connection after five idle seconds, and a request sent just then is lost.
    client
        .timeout(Duration::from_secs(campaign.time_limits.request_s.into()))
        .pool_idle_timeout(Duration::from_secs(2))
}

impl<'a> EngineClient<'a> {
    pub fn new(socket: &Path, campaign: &'a Campaign) -> Result<Self, Failure> {
        Ok(Self {
            http: http::built(http_client(campaign).unix_socket(socket))?,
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
            http: http::built(http_client(campaign))?,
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
        let key = key
            .map(|key| HeaderValue::try_from(format!("Bearer {key}")))
            .transpose();
        let headers = HeaderMap::from_iter(
            key.or_host_fault("send the API key")?
                .map(|key| (AUTHORIZATION, key)),
        );
        let http = http_client(campaign)
            .default_headers(headers)
            .build()
            .or_host_fault("make an HTTP client")?;
        let base_url = format!("{}{}", url.origin().ascii_serialization(), base_path(url));
        let listed = async {
            let listing = http::read_body(
                http.get(format!("{base_url}/v1/models"))
                    .send()
                    .await
                    .ok()?,
                1 << 20,
            )
            .await;
            Some(
                serde_json::from_slice::<Value>(&listing.ok()??).ok()?["data"][0]["id"]
                    .as_str()?
                    .to_owned(),
            )
        };
        let model = listed.await.unwrap_or(profile::MODEL_NAME.into());
        Ok(Self {
            http,
            base_url,
            target,
            model,
            cache_salt: Some(salt),
            campaign,
        })
    }

    /// Waits without end; the caller sets the limit.
    pub async fn until_ready(&self) {
        let is_ready = |reply: Response| reply.status().is_success();
        while !self
            .http
            .get(format!("{}/health", self.base_url))
            .send()
            .await
            .is_ok_and(is_ready)
        {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    pub async fn run_untimed(
        &self,
        prompts: PromptBatch,
        reader: &Prompts,
    ) -> Result<Batch, Failure> {
        Ok(self.run_batch(prompts, reader).await?.0)
    }

    /// Warms up on `prompts`, times them and probes the API; then teacher-forces each list in `verify`.
    pub async fn measure(
        &self,
        prompts: Option<PromptSet>,
        verify: &[Vec<Sequence>],
        reader: &Prompts,
    ) -> Report {
        let mut measured = Measurements::default();
        if let Some(prompts) = prompts {
            let for_probes = prompts.warm_up.prompts.first().cloned().unwrap_or_default();
            self.run_untimed(prompts.warm_up, reader).await?;
            measured.batches =
                pause::forbidding(Box::pin(self.time(prompts.timed, reader))).await?;
            // After the timing, which they then can neither warm nor announce.
            for probe in &self.campaign.api.probes {
                self.probe(*probe, &for_probes).await?;
            }
        }
        for sequences in verify {
            measured.gaps.push(self.score(sequences).await?);
        }
        Ok(measured)
    }

    async fn score(&self, sequences: &[Sequence]) -> Result<Vec<Vec<f64>>, Failure> {
        let rows = sequences
            .iter()
            .map(|sequence| profile::scored_rows(self.campaign.engine.kind, sequence));
        let at_once = MOST_ROWS_AT_ONCE / rows.max().unwrap_or(1).max(1);
        let requests = Vec::from_iter(sequences.iter().map(|sequence| self.gaps(sequence)));
        futures::stream::iter(requests)
            .buffered(at_once.clamp(1, MOST_SCORED_AT_ONCE))
            .try_collect()
            .await
    }

    async fn time(&self, timed: Vec<PromptBatch>, reader: &Prompts) -> Result<Vec<Batch>, Failure> {
        let (mut batches, mut lag) = (Vec::new(), Duration::ZERO);
        for prompts in timed {
            let (batch, its_lag) = self.run_batch(prompts, reader).await?;
            batches.push(batch);
            lag += its_lag;
        }
        let time = Duration::from_micros(batches.iter().map(|batch| batch.micros).sum());
        if lag > HARMLESS_LAG.max(time.mul_f64(self.campaign.calibration.noise)) {
            return Err(Failure::new(
                Reason::ValidatorLagged,
                format!("it could not run for {lag:.1?} of {time:.1?}"),
            ));
        }
        Ok(batches)
    }

    /// Also returns the load generator's lag.
    async fn run_batch(
        &self,
        batch: PromptBatch,
        reader: &Prompts,
    ) -> Result<(Batch, Duration), Failure> {
        let (workload, PromptBatch { prompts, schedule }) = (&self.campaign.workload, batch);
        let body = |prompt: &Vec<u32>| {
            let mut body = profile::completion_request(
                &self.model,
                prompt,
                workload.output_tokens,
                workload.sampling,
            );
            self.cache_salt
                .iter()
                .for_each(|salt| body["cache_salt"] = salt.as_str().into());
            body.to_string().into_bytes()
        };
        let bodies: Vec<_> = prompts.iter().map(body).collect();
        let load = Load {
            target: self.target.clone(),
            requests: bodies.len(),
            body: Box::new(move |index| bodies[index].clone()),
            schedule,
            concurrency: workload.concurrency as usize,
            expected: Expected::Exactly(workload.output_tokens as usize),
            request_limit: Duration::from_secs(self.campaign.time_limits.request_s.into()),
            stops_at_a_failure: true,
        };
        let outcome = load.run().await?;
        let requests = prompts
            .into_iter()
            .zip(outcome.replies)
            .map(|(prompt, reply)| {
                let reply = reply?;
                reader
                    .check_output(&reply.output, &reply.text)
                    .and_then(|()| reader.check_pace(&reply))?;
                Ok(RequestSample {
                    sequence: Sequence {
                        prompt,
                        output: reply.output,
                    },
                    arrivals: reply.arrivals,
                })
            });
        let requests = requests.collect::<Result<_, Failure>>()?;
        Ok((
            Batch {
                micros: outcome.elapsed.as_micros() as u64,
                requests,
            },
            outcome.lag,
        ))
    }

    /// Teacher-forces a sequence, and gives the gap of each output token.
    async fn gaps(&self, sequence: &Sequence) -> Result<Vec<f64>, Failure> {
        let kind = self.campaign.engine.kind;
        let sampling = self.campaign.workload.sampling;
        let top = gap::top_needed(sampling);
        let (path, body) = profile::scoring_request(kind, &self.model, sequence, top);
        let most_bytes =
            (1 << 20) + (sequence.prompt.len() + sequence.output.len()) * (2048 + 256 * top);
        let reply = http::read_body(self.post(path, &body).await?, most_bytes)
            .await
            .map_err(transport_failure)?;
        let scores = reply.and_then(|reply| profile::read_scores(kind, &reply, &sequence.output));
        let scores = scores.filter(|scores| scores.iter().all(|score| score.lists(top)));
        let lacking = || {
            Failure::new(
                Reason::InvalidStream,
                "the scorer's reply lacks a token's log-probability",
            )
        };
        Ok(scores
            .ok_or_else(lacking)?
            .iter()
            .map(|score| score.gap(sampling))
            .collect())
    }

    async fn post(&self, path: &str, body: &Value) -> Result<Response, Failure> {
        let response = self
            .http
            .post(format!("{}{path}", self.base_url))
            .json(body)
            .send()
            .await
            .map_err(transport_failure)?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body = http::read_body(response, 1 << 16)
            .await
            .ok()
            .flatten()
            .unwrap_or_default();
        Err(Failure::new(
            Reason::RequestFailed,
            format!("HTTP {}: {}", status.as_u16(), error_message(&body)),
        ))
    }
}

fn transport_failure(error: reqwest::Error) -> Failure {
    let reason = match () {
        // The relay accepts whatever the engine does, so no patch can make a connection fail.
        () if error.is_connect() => Reason::HostFault,
        () if error.is_timeout() => Reason::RequestTimeout,
        () => Reason::RequestFailed,
    };
    Failure::new(reason, with_causes(&error.without_url()))
}

#[cfg(test)]
pub(crate) fn recording(name: &str) -> Vec<u8> {
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("fixtures/{name}.body")))
        .unwrap()
}
