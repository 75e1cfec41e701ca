//! All that differs between vLLM and SGLang.

use scrutineer_config::{Engine, EngineKind};
use serde_json::{Value, json};

pub(crate) const PORT: u16 = 8000;
pub(crate) const MODEL_PATH: &str = "/model";
pub(crate) const DRAFT_PATH: &str = "/draft";
pub(super) const MODEL_NAME: &str = "model";

pub(crate) fn command(engine: &Engine, as_scorer: bool) -> Vec<String> {
    let model_flag = match engine.kind {
        EngineKind::Vllm => "--model",
        EngineKind::Sglang => "--model-path",
    };
    let port = PORT.to_string();
    let ours = [model_flag, MODEL_PATH, "--served-model-name", MODEL_NAME, "--host", "127.0.0.1", "--port", &port];
    let scorer_args = if as_scorer { &engine.scorer_args[..] } else { &[] };
    [&engine.entrypoint, &ours.map(String::from)[..], &engine.args, scorer_args].concat()
}

/// What an engine needs to live without a network or a home. The campaign's own variables win.
pub(crate) fn environment(engine: &Engine) -> Vec<String> {
    let offline = [("HOME", "/tmp"), ("USER", "engine"), ("HF_HUB_OFFLINE", "1"), ("DO_NOT_TRACK", "1")];
    let loopback = [("GLOO_SOCKET_IFNAME", "lo"), ("NCCL_SOCKET_IFNAME", "lo")];
    let own: &[_] = match engine.kind {
        EngineKind::Vllm => &[("VLLM_HOST_IP", "127.0.0.1"), ("VLLM_NO_USAGE_STATS", "1")],
        EngineKind::Sglang => &[("SGLANG_HOST_IP", "127.0.0.1")],
    };
    let ours = offline.iter().chain(&loopback).chain(own).copied().filter(|(name, _)| !engine.env.contains_key(*name));
    let theirs = engine.env.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    ours.chain(theirs).map(|(name, value)| format!("{name}={value}")).collect()
}

pub(super) fn scoring_request(kind: EngineKind, tokens: &[u32]) -> (&'static str, Value) {
    match kind {
        EngineKind::Vllm => (
            "/v1/completions",
            json!({"model": MODEL_NAME, "prompt": tokens, "max_tokens": 1, "temperature": 0, "prompt_logprobs": 1}),
        ),
        // SGLang accepts `prompt_logprobs` and ignores it.
        EngineKind::Sglang => (
            "/generate",
            json!({
                "input_ids": tokens, "sampling_params": {"max_new_tokens": 0, "temperature": 0},
                "return_logprob": true, "logprob_start_len": 0, "top_logprobs_num": 1,
            }),
        ),
    }
}

/// The gaps of `tokens[from..]`, or `None` if any is missing.
pub(super) fn read_gaps(kind: EngineKind, reply: &Value, tokens: &[u32], from: usize) -> Option<Vec<f64>> {
    let gap = |(place, token): (usize, &u32)| {
        let (own, best) = match kind {
            EngineKind::Vllm => {
                let choices = reply["choices"][0]["prompt_logprobs"][place].as_object()?;
                let best = choices.values().filter_map(|choice| choice["logprob"].as_f64()).reduce(f64::max)?;
                (choices.get(&token.to_string())?["logprob"].as_f64()?, best)
            }
            EngineKind::Sglang => {
                let own = Some(&reply["meta_info"]["input_token_logprobs"][place]).filter(|own| own[1] == *token)?;
                (own[0].as_f64()?, reply["meta_info"]["input_top_logprobs"][place][0][0].as_f64()?)
            }
        };
        Some((best - own).max(0.0))
    };
    tokens.iter().enumerate().skip(from).map(gap).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::recording;

    const TOKENS: [u32; 5] = [504, 3575, 282, 4649, 314];

    fn gaps(kind: EngineKind, name: &str, tokens: &[u32]) -> Option<Vec<f64>> {
        read_gaps(kind, &serde_json::from_slice(&recording(name)).unwrap(), tokens, 2)
    }

    #[test]
    fn both_engines_recordings_give_the_same_gaps() {
        for (kind, name) in
            [(EngineKind::Vllm, "vllm/prompt-logprobs"), (EngineKind::Sglang, "sglang/generate-input-logprobs")]
        {
            let rounded: Vec<_> = gaps(kind, name, &TOKENS).unwrap().iter().map(|gap| format!("{gap:.4}")).collect();
            assert_eq!(rounded, ["0.0000", "0.2938", "0.1334"], "{name}");
            assert_eq!(gaps(kind, name, &[504, 3575, 282, 7, 314]), None, "{name} scored other tokens");
        }
    }

    #[test]
    fn a_scorer_that_ignores_the_request_verifies_nothing() {
        assert_eq!(gaps(EngineKind::Vllm, "sglang/prompt-logprobs-ignored", &TOKENS), None);
    }
}
