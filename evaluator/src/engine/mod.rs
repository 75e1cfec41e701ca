//! The client side of an inference server: launch flags, readiness, streaming load and teacher forcing.

mod gap;
mod probes;
pub(crate) mod profile;

use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::Response;
use scrutineer_config::Campaign;
use scrutineer_report::{Batch, Failure, Reason, RequestSample, Sequence};
use serde_json::Value;

use crate::load::stream::Expected;
use crate::load::{Load, Target, error_message};
use crate::workload::{PromptBatch, Prompts};
use crate::{OrHostFault, http, with_causes};

/// Lag spoils a start when it is more than this, and more than the calibrated noise.
const HARMLESS_LAG: Duration = Duration::from_millis(500);

pub(crate) struct EngineClient<'a> {
    http: reqwest::Client,
    socket: PathBuf,
    campaign: &'a Campaign,
}

impl<'a> EngineClient<'a> {
    pub fn new(socket: &Path, campaign: &'a Campaign) -> Result<Self, Failure> {
        let http = http::client()
            .unix_socket(socket)
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .timeout(Duration::from_secs(campaign.time_limits.request_s.into()))
            // Both engines close a connection after five idle seconds, and a request sent just then is lost.
            .pool_idle_timeout(Duration::from_secs(2));
        Ok(Self { http: http.build().or_host_fault("make an HTTP client")?, socket: socket.into(), campaign })
    }

    /// Waits without end; the caller sets the limit.
    pub async fn until_ready(&self) {
        let is_ready = |reply: Response| reply.status().is_success();
        while !self.http.get("http://localhost/health").send().await.is_ok_and(is_ready) {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    pub async fn run_untimed(&self, prompts: PromptBatch, reader: &Prompts) -> Result<Batch, Failure> {
        Ok(self.run_batch(prompts, reader).await?.0)
    }

    pub async fn time(&self, timed: Vec<PromptBatch>, reader: &Prompts) -> Result<Vec<Batch>, Failure> {
        let (mut batches, mut lag) = (Vec::new(), Duration::ZERO);
        for prompts in timed {
            let (batch, its_lag) = self.run_batch(prompts, reader).await?;
            batches.push(batch);
            lag += its_lag;
        }
        let time = Duration::from_micros(batches.iter().map(|batch| batch.micros).sum());
        if lag > HARMLESS_LAG.max(time.mul_f64(self.campaign.calibration.noise)) {
            return Err(Failure::new(Reason::ValidatorLagged, format!("it could not run for {lag:.1?} of {time:.1?}")));
        }
        Ok(batches)
    }

    /// Also returns the load generator's lag.
    async fn run_batch(&self, batch: PromptBatch, reader: &Prompts) -> Result<(Batch, Duration), Failure> {
        let (workload, PromptBatch { prompts, schedule }) = (&self.campaign.workload, batch);
        let body = |prompt: &Vec<u32>| {
            profile::completion_request(profile::MODEL_NAME, prompt, workload.output_tokens, workload.sampling)
        };
        let bodies: Vec<_> = prompts.iter().map(body).collect();
        let load = Load {
            target: Target::unix(&self.socket),
            requests: bodies.len(),
            body: Box::new(move |index| bodies[index].clone()),
            schedule,
            concurrency: workload.concurrency as usize,
            expected: Expected::Exactly(workload.output_tokens as usize),
            request_limit: Duration::from_secs(self.campaign.time_limits.request_s.into()),
            stops_at_a_failure: true,
        };
        let outcome = load.run().await?;
        let requests = prompts.into_iter().zip(outcome.replies).map(|(prompt, reply)| {
            let reply = reply?;
            reader.check_output(&reply.output, &reply.text).and_then(|()| reader.check_pace(&reply))?;
            Ok(RequestSample { sequence: Sequence { prompt, output: reply.output }, arrivals: reply.arrivals })
        });
        let requests = requests.collect::<Result<_, Failure>>()?;
        Ok((Batch { micros: outcome.elapsed.as_micros() as u64, requests }, outcome.lag))
    }

    /// Teacher-forces a sequence, and gives the gap of each output token.
    pub async fn gaps(&self, sequence: &Sequence) -> Result<Vec<f64>, Failure> {
        let (kind, sampling) = (self.campaign.engine.kind, self.campaign.workload.sampling);
        let (tokens, top) = ([&sequence.prompt[..], &sequence.output].concat(), gap::top_needed(sampling));
        let (path, body) = profile::scoring_request(kind, &tokens, top);
        let reply = http::read_body(self.post(path, &body).await?, (1 << 20) + tokens.len() * (2048 + 256 * top)).await;
        let reply = reply.map_err(transport_failure)?;
        let scores = reply.and_then(|reply| profile::read_scores(kind, &reply, &tokens, sequence.prompt.len()));
        let scores = scores.filter(|scores| scores.iter().all(|score| score.lists(top)));
        let lacking = || Failure::new(Reason::InvalidStream, "the scorer's reply lacks a token's log-probability");
        Ok(scores.ok_or_else(lacking)?.iter().map(|score| score.gap(sampling)).collect())
    }

    async fn post(&self, path: &str, body: &Value) -> Result<Response, Failure> {
        let response =
            self.http.post(format!("http://localhost{path}")).json(body).send().await.map_err(transport_failure)?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body = http::read_body(response, 1 << 16).await.ok().flatten().unwrap_or_default();
        Err(Failure::new(Reason::RequestFailed, format!("HTTP {}: {}", status.as_u16(), error_message(&body))))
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
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("fixtures/{name}.body"))).unwrap()
}
