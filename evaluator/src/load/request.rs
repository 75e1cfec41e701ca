//! The body of a streamed completion request, which is the same for every engine.

use scrutineer_config::Sampling;
use serde_json::{Value, json};

/// Every sampling setting is spelt out, since an engine would fill a missing one from the model's
/// own files.
pub(crate) fn completion_request(
    model: &str,
    prompt: &[u32],
    tokens: u32,
    sampling: Option<Sampling>,
) -> Value {
    let temperature = sampling.map_or(0.0, |sampling| sampling.temperature);
    let top_p = sampling.map_or(1.0, |sampling| sampling.top_p);
    // A manifest says 0 for no limit, and a request -1.
    let top_k = match sampling {
        Some(sampling) if sampling.top_k != 0 => i64::from(sampling.top_k),
        _ => -1,
    };
    json!({
        "model": model,
        "prompt": prompt,
        "max_tokens": tokens,
        "ignore_eos": true,
        "temperature": temperature,
        "top_p": top_p,
        "top_k": top_k,
        "min_p": 0,
        "repetition_penalty": 1,
        "stream": true,
        "stream_options": {"include_usage": true},
        "return_token_ids": true,
    })
}
