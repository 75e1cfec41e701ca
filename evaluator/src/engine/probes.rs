//! Asks a started engine for what the timed workload never does, so that a patch cannot win by
//! dropping it.

use std::collections::BTreeSet;

use scrutineer_config::Probe;
use scrutineer_report::{Failure, Reason};
use serde_json::{Value, json};

use super::{EngineClient, MOST_REPLY_BYTES};

/// How long each answer is.
const TOKENS: usize = 8;
/// At this temperature, the chance that four honest samples are all alike is negligible.
const HOT: f64 = 2.0;
const SAMPLES: usize = 4;
const STOP_TRIES: usize = 3;

/// The first choice in a reply to a completion request.
struct Completion {
    text: String,
    /// All of its fields, as the engine gave them.
    choice: Value,
}

impl EngineClient<'_> {
    /// `prompt` changes from round to round, so that no answer can be learnt by heart.
    pub async fn probe(&self, probe: Probe, prompt: &[u32]) -> Result<(), Failure> {
        let outcome = match probe {
            Probe::Chat => self.probe_chat(prompt).await,
            Probe::Sampling => self.probe_sampling(prompt).await,
            Probe::Stop => self.probe_stop(prompt).await,
            Probe::Logprobs => self.probe_logprobs(prompt).await,
        };
        outcome.map_err(|failure| match failure.reason {
            Reason::RequestFailed => Failure::new(
                Reason::ApiProbeFailed,
                format!("{probe}: {}", failure.detail),
            ),
            _ => failure,
        })
    }

    /// Sends a request for [`TOKENS`] tokens, and returns the reply's first choice.
    async fn ask(&self, path: &str, mut body: Value) -> Result<Value, Failure> {
        body["model"] = self.model.as_str().into();
        body["max_tokens"] = TOKENS.into();
        body["ignore_eos"] = true.into();
        let reply = self.post(path, &body, MOST_REPLY_BYTES).await?;

        let mut reply: Value = reply
            .and_then(|bytes| serde_json::from_slice(&bytes).ok())
            .unwrap_or_default();
        let choice = reply
            .pointer_mut("/choices/0")
            .filter(|choice| choice["finish_reason"].is_string());
        choice
            .map(Value::take)
            .ok_or_else(|| wrong("the reply holds no finished choice"))
    }

    async fn complete(&self, body: Value) -> Result<Completion, Failure> {
        let choice = self.ask("/v1/completions", body).await?;
        let Some(text) = choice["text"].as_str().map(str::to_owned) else {
            return Err(wrong("the reply holds no text"));
        };
        Ok(Completion { text, choice })
    }

    /// The chat route must answer as the assistant, with some text.
    async fn probe_chat(&self, prompt: &[u32]) -> Result<(), Failure> {
        let number = prompt
            .iter()
            .fold(0, |sum, token| (sum + token % 1000) % 1000);
        let question = format!("Count upwards from {number}.");
        let body = json!({"messages": [{"role": "user", "content": question}], "temperature": 0});
        let choice = self.ask("/v1/chat/completions", body).await?;

        // A model that reasons may spend all of its few tokens on that.
        let message = &choice["message"];
        let has_text = ["content", "reasoning_content", "reasoning"]
            .into_iter()
            .filter_map(|field| message[field].as_str())
            .any(|text| !text.is_empty());
        if message["role"] == "assistant" && has_text {
            Ok(())
        } else {
            Err(wrong("the reply holds no message from the assistant"))
        }
    }

    /// Samples at a high temperature must differ.
    async fn probe_sampling(&self, prompt: &[u32]) -> Result<(), Failure> {
        let mut texts = BTreeSet::new();
        for _ in 0..SAMPLES {
            // A model's own defaults may narrow the choice to one token.
            let body =
                json!({"prompt": prompt, "temperature": HOT, "top_p": 1, "top_k": -1, "min_p": 0});
            texts.insert(self.complete(body).await?.text);
            if texts.len() > 1 {
                return Ok(());
            }
        }
        Err(wrong(format!(
            "{SAMPLES} samples at temperature {HOT} are all the same"
        )))
    }

    /// Asks for the same text again, with a piece of it as the stop string.
    ///
    /// Greedy output can differ between two runs on a GPU, so the stop string may never come up.
    /// The probe fails only if the text runs past it.
    async fn probe_stop(&self, prompt: &[u32]) -> Result<(), Failure> {
        for _ in 0..STOP_TRIES {
            let body = json!({"prompt": prompt, "temperature": 0});
            let whole = self.complete(body).await?;
            let Some(stop) = stop_string_in(&whole.text) else {
                continue;
            };

            let body = json!({"prompt": prompt, "temperature": 0, "stop": [stop]});
            let stopped = self.complete(body).await?;
            if stopped.text.contains(&stop) {
                return Err(wrong("the text runs on past its stop string"));
            }
            if stopped.choice["finish_reason"] == "stop" {
                break;
            }
        }
        Ok(())
    }

    /// Every token must come with log-probabilities that could be a distribution's.
    async fn probe_logprobs(&self, prompt: &[u32]) -> Result<(), Failure> {
        let body = json!({"prompt": prompt, "temperature": 0, "logprobs": 2});
        let completion = self.complete(body).await?;

        if has_sound_logprobs(&completion.choice["logprobs"]) {
            Ok(())
        } else {
            Err(wrong(
                "a token's log-probabilities are missing, or are not those of a distribution",
            ))
        }
    }
}

/// Two whole characters from after the first third of the text.
fn stop_string_in(text: &str) -> Option<String> {
    let characters: Vec<char> = text.chars().collect();
    let later = &characters[characters.len() / 3..];
    later
        .windows(2)
        .find(|pair| !pair.contains(&char::REPLACEMENT_CHARACTER))
        .map(String::from_iter)
}

fn has_sound_logprobs(logprobs: &Value) -> bool {
    let Some(own) = logprobs["token_logprobs"].as_array() else {
        return false;
    };
    let Some(top) = logprobs["top_logprobs"].as_array() else {
        return false;
    };
    own.len() == TOKENS
        && top.len() == TOKENS
        && own
            .iter()
            .zip(top)
            .all(|(own, top)| is_distribution(own, top))
}

/// Whether one token's own chance, and the sum of the likeliest ones', are at most 1 but for
/// rounding.
fn is_distribution(own: &Value, top: &Value) -> bool {
    let is_own_possible = own.as_f64().is_some_and(|logprob| logprob <= 0.001);
    is_own_possible && total_chance(top).is_some_and(|total| total <= 1.01)
}

/// `None` unless `top` lists at least one token, and a number for each.
fn total_chance(top: &Value) -> Option<f64> {
    // Tokens are keyed by their text, which two may share, so there may be fewer than were asked
    // for.
    let listed = top.as_object().filter(|listed| !listed.is_empty())?;
    listed
        .values()
        .map(|logprob| logprob.as_f64().map(f64::exp))
        .sum()
}

/// [`EngineClient::probe`] turns its reason into that of a failed probe.
fn wrong(detail: impl std::fmt::Display) -> Failure {
    Failure::new(Reason::RequestFailed, detail)
}
