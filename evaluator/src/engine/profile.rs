//! How the node starts and speaks to vLLM and SGLang.

use std::collections::BTreeMap;

use scrutineer_config::{Engine, EngineKind};
use scrutineer_report::Sequence;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::gap::TokenScore;

// Where an engine in a sandbox listens, and finds its models.
pub(crate) const PORT: u16 = 8000;
pub(crate) const MODEL_PATH: &str = "/model";
pub(crate) const DRAFT_PATH: &str = "/draft";
/// The name under which every engine serves its model.
pub const MODEL_NAME: &str = "model";

/// Where an engine finds its model, and where it listens.
#[derive(Clone, Copy)]
pub(crate) struct Serving<'a> {
    pub model_path: &'a str,
    pub port: u16,
}

impl Serving<'_> {
    pub const IN_A_SANDBOX: Self = Self {
        model_path: MODEL_PATH,
        port: PORT,
    };
}

/// What starts a timed engine, with the model in `/model`.
pub fn launch_command(engine: &Engine) -> Vec<String> {
    command(engine, Serving::IN_A_SANDBOX, false)
}

pub(crate) fn command(engine: &Engine, serving: Serving, as_scorer: bool) -> Vec<String> {
    let timed = timed_command(engine, serving, "127.0.0.1");
    if as_scorer {
        without_speculation(&[&timed[..], &engine.scorer_args].concat())
    } else {
        timed
    }
}

/// The engine listens on the address `host`.
pub(crate) fn timed_command(engine: &Engine, serving: Serving, host: &str) -> Vec<String> {
    let model_flag = match engine.kind {
        EngineKind::Vllm => "--model",
        EngineKind::Sglang => "--model-path",
    };
    let model = [
        model_flag,
        serving.model_path,
        "--served-model-name",
        MODEL_NAME,
    ]
    .map(String::from);
    let address = ["--host", host, "--port", &serving.port.to_string()].map(String::from);

    [&engine.entrypoint[..], &model, &address, &engine.args].concat()
}

/// Whether a timed start is asked to speculate.
pub fn speculates(engine: &Engine) -> bool {
    engine
        .entrypoint
        .iter()
        .chain(&engine.args)
        .any(|word| is_speculation_flag(word))
}

/// In any of the spellings that the engines take, such as `--speculative_config.method=mtp`.
fn is_speculation_flag(word: &str) -> bool {
    let name = word
        .split(['=', '.'])
        .next()
        .unwrap_or(word)
        .replace('_', "-");
    name.starts_with("--speculative") || name.starts_with("--spec-") || name == "-sc"
}

fn without_speculation(command: &[String]) -> Vec<String> {
    let mut kept = Vec::new();
    let mut is_dropping = false;
    for word in command {
        // A flag's values follow it, up to the next flag. A negative number is a value.
        let is_flag = word.starts_with('-') && word.parse::<f64>().is_err();
        if is_flag {
            is_dropping = is_speculation_flag(word);
        }
        if !is_dropping {
            kept.push(word.clone());
        }
    }
    kept
}

/// What an engine needs to live without a network or a home. The campaign's own variables win.
pub(crate) fn environment(engine: &Engine) -> BTreeMap<String, String> {
    let common = [
        ("HOME", "/tmp"),
        ("USER", "engine"),
        ("HF_HUB_OFFLINE", "1"),
        ("DO_NOT_TRACK", "1"),
        // Otherwise it retries the download of a missing kernel until the start times out.
        ("FLASHINFER_NO_DOWNLOAD", "1"),
        ("GLOO_SOCKET_IFNAME", "lo"),
        ("NCCL_SOCKET_IFNAME", "lo"),
    ];
    let for_this_engine: &[_] = match engine.kind {
        EngineKind::Vllm => &[("VLLM_HOST_IP", "127.0.0.1"), ("VLLM_NO_USAGE_STATS", "1")],
        EngineKind::Sglang => &[("SGLANG_HOST_IP", "127.0.0.1")],
    };
    let defaults = common
        .iter()
        .chain(for_this_engine)
        .map(|(name, value)| (name.to_string(), value.to_string()));
    defaults.chain(engine.env.clone()).collect()
}

/// As [`environment`], for a start that gets its image's primed caches.
///
/// The byte code's prefix hides an image's own byte code, so it is set only where priming fills it.
pub(crate) fn primed_environment(engine: &Engine) -> BTreeMap<String, String> {
    let mut variables = BTreeMap::new();
    if let Some(cache) = engine.cache_paths.first() {
        variables.insert(
            "FLASHINFER_WORKSPACE_BASE".into(),
            format!("{cache}/flashinfer"),
        );
        variables.insert("PYTHONPYCACHEPREFIX".into(), format!("{cache}/pycache"));
        // Many images set it, and the prefix would then stay empty.
        variables.insert("PYTHONDONTWRITEBYTECODE".into(), String::new());
    }
    variables.extend(environment(engine));
    variables
}

/// SGLang ends a crash by sending itself SIGKILL, which reads as a kill by the host. So it runs as
/// its container's first process, which cannot do that and exits instead.
pub(crate) fn kills_itself(kind: EngineKind) -> bool {
    kind == EngineKind::Sglang
}

/// The path and body of a request for each output token's log-probability, and for those of the
/// `top` likeliest at its place.
pub(super) fn scoring_request(
    kind: EngineKind,
    model: &str,
    sequence: &Sequence,
    top: usize,
) -> (&'static str, Value) {
    let tokens = [&sequence.prompt[..], &sequence.output].concat();
    match kind {
        EngineKind::Vllm => (
            "/v1/completions",
            json!({
                "model": model,
                "prompt": tokens,
                "max_tokens": 1,
                "temperature": 0,
                "prompt_logprobs": top,
            }),
        ),
        // SGLang accepts `prompt_logprobs` and ignores it. Its first row is empty, so it starts a
        // token early.
        EngineKind::Sglang => (
            "/generate",
            json!({
                "input_ids": tokens,
                "sampling_params": {"max_new_tokens": 0, "temperature": 0},
                "return_logprob": true,
                "top_logprobs_num": top,
                "logprob_start_len": sequence.prompt.len().saturating_sub(1),
            }),
        ),
    }
}

/// How many rows of log-probabilities the engine works out to score a sequence. Each is as wide as
/// the vocabulary.
pub(super) fn scored_rows(kind: EngineKind, sequence: &Sequence) -> usize {
    match kind {
        EngineKind::Vllm => sequence.prompt.len() + sequence.output.len(),
        EngineKind::Sglang => 1 + sequence.output.len(),
    }
}

/// A scorer's reply, or a part of one: vLLM's rows lie in the first of `choices`, and SGLang's in
/// `meta_info`. Rows stay unparsed until they are needed, since most are the prompt's.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Scored<'a> {
    #[serde(borrow)]
    choices: Vec<Scored<'a>>,
    meta_info: Option<Box<Scored<'a>>>,
    prompt_logprobs: Vec<&'a RawValue>,
    input_token_logprobs: Vec<&'a RawValue>,
    input_top_logprobs: Vec<&'a RawValue>,
}

/// The scores of `output`, whose rows are the reply's last, or `None` if any is missing.
pub(super) fn read_scores(
    kind: EngineKind,
    reply: &[u8],
    output: &[u32],
) -> Option<Vec<TokenScore>> {
    let reply: Scored = serde_json::from_slice(reply).ok()?;
    let scores = output.iter().enumerate().map(|(place, token)| {
        let from_end = output.len() - place;
        match kind {
            EngineKind::Vllm => vllm_score(&reply, from_end, *token),
            EngineKind::Sglang => sglang_score(&reply, from_end, *token),
        }
    });
    scores.collect()
}

/// A row of vLLM's maps token ids to `{"logprob": ..}`, for the token itself and the likeliest.
fn vllm_score(reply: &Scored<'_>, from_end: usize, token: u32) -> Option<TokenScore> {
    let row = parse_row(&reply.choices.first()?.prompt_logprobs, from_end)?;
    let own = row[token.to_string()]["logprob"].as_f64()?;
    let top = row
        .as_object()?
        .values()
        .map(|choice| choice["logprob"].as_f64());
    TokenScore::new(own, top.collect::<Option<_>>()?)
}

/// SGLang gives `[logprob, token id, ..]` for the token itself, and a list of such for the
/// likeliest.
fn sglang_score(reply: &Scored<'_>, from_end: usize, token: u32) -> Option<TokenScore> {
    let lists = reply.meta_info.as_ref()?;
    let own_row = parse_row(&lists.input_token_logprobs, from_end)?;
    if own_row[1] != token {
        return None;
    }
    let own = own_row[0].as_f64()?;

    let top_row = parse_row(&lists.input_top_logprobs, from_end)?;
    let top = top_row.as_array()?.iter().map(|choice| choice[0].as_f64());
    TokenScore::new(own, top.collect::<Option<_>>()?)
}

/// The last row is 1 from the end.
fn parse_row(rows: &[&RawValue], from_end: usize) -> Option<Value> {
    let index = rows.len().checked_sub(from_end)?;
    serde_json::from_str(rows[index].get()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::recording;

    const TOKENS: [u32; 5] = [504, 3575, 282, 4649, 314];

    fn gaps(kind: EngineKind, name: &str, tokens: &[u32]) -> Option<Vec<f64>> {
        Some(
            read_scores(kind, &recording(name), &tokens[2..])?
                .iter()
                .map(|score| score.gap(None))
                .collect(),
        )
    }

    #[test]
    fn both_engines_recordings_give_the_same_gaps() {
        for (kind, name) in [
            (EngineKind::Vllm, "vllm/prompt-logprobs"),
            (EngineKind::Sglang, "sglang/generate-input-logprobs"),
        ] {
            let rounded: Vec<_> = gaps(kind, name, &TOKENS)
                .unwrap()
                .iter()
                .map(|gap| format!("{gap:.4}"))
                .collect();
            assert_eq!(rounded, ["0.0000", "0.2938", "0.1334"], "{name}");
            assert_eq!(
                gaps(kind, name, &[504, 3575, 282, 7, 314]),
                None,
                "{name} scored other tokens"
            );
        }
    }

    fn engine_with(arguments: &str) -> Engine {
        let sample = include_str!("../../../config/tests/format-2.toml");
        let mut engine = scrutineer_config::Campaign::parse(sample, "sample".as_ref())
            .unwrap()
            .engine;
        engine.args = arguments.split(' ').map(String::from).collect();
        engine.scorer_args.clear();
        engine
    }

    #[test]
    fn a_scorer_never_speculates_however_the_flag_is_spelt() {
        let plain = engine_with("--seed -1 --special-tokens a --tp 8");
        assert!(!speculates(&plain));
        assert_eq!(
            command(&plain, Serving::IN_A_SANDBOX, true),
            launch_command(&plain)
        );

        for flags in [
            r#"--speculative-config {"method":"mtp"}"#,
            r#"--speculative_config={"method":"mtp"}"#,
            "--speculative-config.method mtp -sc.num_speculative_tokens 3",
            "-sc {} --spec-model /draft --spec-tokens=3",
            "--speculative-algorithm EAGLE --speculative-num-steps -1 --speculative-adaptive",
        ] {
            let engine = engine_with(&format!("--seed -1 --special-tokens a {flags} --tp 8"));
            assert!(speculates(&engine), "{flags}");
            assert_eq!(
                command(&engine, Serving::IN_A_SANDBOX, true),
                launch_command(&plain),
                "{flags}"
            );
        }
    }

    #[test]
    fn compiled_kernels_and_byte_code_are_kept_only_where_priming_fills_them() {
        let mut engine = engine_with("--tp 8");
        engine.cache_paths.clear();
        assert_eq!(primed_environment(&engine), environment(&engine));
        assert_eq!(environment(&engine)["FLASHINFER_NO_DOWNLOAD"], "1");

        engine.cache_paths = vec!["/cache".into(), "/other".into()];
        assert_eq!(
            primed_environment(&engine)["FLASHINFER_WORKSPACE_BASE"],
            "/cache/flashinfer"
        );
        assert_eq!(
            primed_environment(&engine)["PYTHONPYCACHEPREFIX"],
            "/cache/pycache"
        );
        assert!(!environment(&engine).contains_key("PYTHONPYCACHEPREFIX"));

        engine
            .env
            .insert("PYTHONPYCACHEPREFIX".into(), String::new());
        assert_eq!(primed_environment(&engine)["PYTHONPYCACHEPREFIX"], "");
    }

    #[test]
    fn sglang_scores_from_the_prompts_last_token() {
        let sequence = Sequence {
            prompt: vec![1; 30_000],
            output: vec![2; 10],
        };
        let (_, body) = scoring_request(EngineKind::Sglang, "model", &sequence, 1);
        assert_eq!(body["logprob_start_len"], 29_999);
    }

    #[test]
    fn a_scorer_that_ignores_the_request_verifies_nothing() {
        assert_eq!(
            gaps(EngineKind::Vllm, "sglang/prompt-logprobs-ignored", &TOKENS),
            None
        );
    }
}
