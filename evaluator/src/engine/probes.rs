//! Asks a started engine for what the timed workload never does, so that a patch cannot win by dropping it.

use std::collections::BTreeSet;

use scrutineer_config::Probe;
use scrutineer_report::{Failure, Reason};
use serde_json::{Value, json};

use super::{EngineClient, transport_failure};
use crate::http;

const TOKENS: usize = 8;
/// At this temperature, the chance that four honest samples are all alike is negligible.
const HOT: f64 = 2.0;
const SAMPLES: usize = 4;
const STOP_TRIES: usize = 3;

impl EngineClient<'_> {
    /// `prompt` changes from round to round, so that no answer can be learnt by heart.
    pub async fn probe(&self, probe: Probe, prompt: &[u32]) -> Result<(), Failure> {
        let outcome = match probe {
            Probe::Chat => self.chats(prompt).await,
            Probe::Sampling => self.samples(prompt).await,
            Probe::Stop => self.stops(prompt).await,
            Probe::Logprobs => self.gives_log_probabilities(prompt).await,
        };
        outcome.map_err(|failure| match failure.reason {
            Reason::RequestFailed => Failure::new(
                Reason::ApiProbeFailed,
                format!("{probe}: {}", failure.detail),
            ),
            _ => failure,
        })
    }

    /// The reply's first choice.
    async fn ask(&self, path: &str, mut body: Value) -> Result<Value, Failure> {
        (body["model"], body["max_tokens"], body["ignore_eos"]) =
            (self.model.as_str().into(), TOKENS.into(), true.into());
        let reply = http::read_body(self.post(path, &body).await?, 1 << 20)
            .await
            .map_err(transport_failure)?;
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

    async fn continuation(&self, body: Value) -> Result<(String, Value), Failure> {
        let choice = self.ask("/v1/completions", body).await?;
        Ok((
            choice["text"]
                .as_str()
                .ok_or_else(|| wrong("the reply holds no text"))?
                .into(),
            choice,
        ))
    }

    async fn chats(&self, prompt: &[u32]) -> Result<(), Failure> {
        let question = format!(
            "Count upwards from {}.",
            prompt
                .iter()
                .fold(0, |sum, token| (sum + token % 1000) % 1000)
        );
        let body = json!({"messages": [{"role": "user", "content": question}], "temperature": 0});
        let message = &self.ask("/v1/chat/completions", body).await?["message"];
        let has_text = |field: &&str| message[field].as_str().is_some_and(|text| !text.is_empty());
        let answers = message["role"] == "assistant"
            && ["content", "reasoning_content", "reasoning"]
                .iter()
                .any(has_text);
        answers
            .then_some(())
            .ok_or_else(|| wrong("the reply holds no message from the assistant"))
    }

    async fn samples(&self, prompt: &[u32]) -> Result<(), Failure> {
        let mut texts = BTreeSet::new();
        for _ in 0..SAMPLES {
            // A model's own defaults may narrow the choice to one token.
            let body =
                json!({"prompt": prompt, "temperature": HOT, "top_p": 1, "top_k": -1, "min_p": 0});
            texts.insert(self.continuation(body).await?.0);
            if texts.len() > 1 {
                return Ok(());
            }
        }
        Err(wrong(format!(
            "{SAMPLES} samples at temperature {HOT} are all the same"
        )))
    }

    /// Greedy output can differ between two runs on a GPU, so only a stop string that is passed counts against it.
    async fn stops(&self, prompt: &[u32]) -> Result<(), Failure> {
        for _ in 0..STOP_TRIES {
            let (text, _) = self
                .continuation(json!({"prompt": prompt, "temperature": 0}))
                .await?;
            let characters: Vec<_> = text.chars().collect();
            let mut later_pairs = characters[characters.len() / 3..].windows(2);
            let Some(stop) = later_pairs
                .find(|pair| !pair.contains(&char::REPLACEMENT_CHARACTER))
                .map(String::from_iter)
            else {
                continue;
            };
            let (stopped, choice) = self
                .continuation(json!({"prompt": prompt, "temperature": 0, "stop": [stop]}))
                .await?;
            if stopped.contains(&stop) {
                return Err(wrong("the text runs on past its stop string"));
            } else if choice["finish_reason"] == "stop" {
                break;
            }
        }
        Ok(())
    }

    async fn gives_log_probabilities(&self, prompt: &[u32]) -> Result<(), Failure> {
        let (_, choice) = self
            .continuation(json!({"prompt": prompt, "temperature": 0, "logprobs": 2}))
            .await?;
        let list = |field| {
            choice["logprobs"][field]
                .as_array()
                .filter(|list| list.len() == TOKENS)
        };
        // Tokens are keyed by their text, which two may share.
        let is_whole = |(own, top): (&Value, &Value)| {
            let chances: Option<Vec<f64>> = top
                .as_object()?
                .values()
                .map(|value| Some(value.as_f64()?.exp()))
                .collect();
            Some(
                own.as_f64()? <= 0.001
                    && chances
                        .filter(|chances| !chances.is_empty())?
                        .iter()
                        .sum::<f64>()
                        <= 1.01,
            )
        };
        let lists = list("token_logprobs").zip(list("top_logprobs"));
        let holds = lists.is_some_and(|(own, top)| {
            own.iter()
                .zip(top)
                .all(|place| is_whole(place) == Some(true))
        });
        holds.then_some(()).ok_or_else(|| {
            wrong("a token's log-probabilities are missing, or are not those of a distribution")
        })
    }
}

fn wrong(detail: impl std::fmt::Display) -> Failure {
    Failure::new(Reason::RequestFailed, detail)
}
