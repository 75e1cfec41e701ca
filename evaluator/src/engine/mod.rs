//! The client side of an inference server: launch flags, readiness, streaming load and teacher forcing.

mod probes;
pub(crate) mod profile;
mod stream;

use std::path::Path;
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt};
use reqwest::Response;
use scrutineer_config::{Campaign, printable};
use scrutineer_report::{Batch, Failure, Reason, RequestSample, Sequence};
use serde_json::{Value, json};

use crate::workload::{PromptBatch, Prompts};
use crate::{OrHostFault, http, with_causes};
use stream::Completion;

pub(crate) struct EngineClient<'a> {
    http: reqwest::Client,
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
        Ok(Self { http: http.build().or_host_fault("make an HTTP client")?, campaign })
    }

    /// Waits without end; the caller sets the limit.
    pub async fn until_ready(&self) {
        let is_ready = |reply: Response| reply.status().is_success();
        while !self.http.get("http://localhost/health").send().await.is_ok_and(is_ready) {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// A closed loop: a new request goes out as soon as one ends.
    pub async fn run_batch(&self, prompts: PromptBatch, reader: &Prompts) -> Result<Batch, Failure> {
        let began = Instant::now();
        let requests = futures::stream::iter(prompts.into_iter().enumerate());
        let requests =
            requests.map(|(index, prompt)| async move { Ok::<_, Failure>((index, self.complete(prompt).await?)) });
        let mut done: Vec<_> =
            requests.buffer_unordered(self.campaign.workload.concurrency as usize).try_collect().await?;
        let micros = began.elapsed().as_micros() as u64;

        done.sort_by_key(|(index, _)| *index);
        let checked =
            done.into_iter().map(|(_, (sample, text))| reader.check_output(&sample.sequence, &text).map(|()| sample));
        Ok(Batch { micros, requests: checked.collect::<Result<_, _>>()? })
    }

    async fn complete(&self, prompt: Vec<u32>) -> Result<(RequestSample, String), Failure> {
        let tokens = self.campaign.workload.output_tokens;
        let body = json!({
            "model": profile::MODEL_NAME, "prompt": prompt, "max_tokens": tokens, "temperature": 0,
            "ignore_eos": true, "stream": true, "return_token_ids": true,
        });
        let sent = Instant::now();
        let mut response = self.post("/v1/completions", &body).await?;
        let mut completion = Completion::new(tokens as usize);
        while let Some(bytes) = response.chunk().await.map_err(transport_failure)? {
            completion.feed(&bytes, sent.elapsed().as_micros() as u64)?;
        }
        completion.finish(prompt)
    }

    /// For each output token, the best log-probability at its place minus its own.
    pub async fn gaps(&self, sequence: &Sequence) -> Result<Vec<f64>, Failure> {
        let kind = self.campaign.engine.kind;
        let tokens = [&sequence.prompt[..], &sequence.output].concat();
        let (path, body) = profile::scoring_request(kind, &tokens);
        let reply = http::read_body(self.post(path, &body).await?, (1 << 20) + tokens.len() * 2048).await;
        let reply = reply.map_err(transport_failure)?.and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let gaps = reply.and_then(|reply| profile::read_gaps(kind, &reply, &tokens, sequence.prompt.len()));
        gaps.ok_or_else(|| Failure::new(Reason::InvalidStream, "the scorer's reply lacks a token's log-probability"))
    }

    async fn post(&self, path: &str, body: &Value) -> Result<Response, Failure> {
        let response =
            self.http.post(format!("http://localhost{path}")).json(body).send().await.map_err(transport_failure)?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body = http::read_body(response, 1 << 16).await.ok().flatten().unwrap_or_default();
        Err(Failure::new(
            Reason::RequestFailed,
            format!("HTTP {status}: {}", printable(&String::from_utf8_lossy(&body), 300)),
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
fn recording(name: &str) -> Vec<u8> {
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("fixtures/{name}.body"))).unwrap()
}
