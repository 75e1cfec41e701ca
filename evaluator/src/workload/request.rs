//! What every kind of workload comes to: batches of requests, each with its prompt, its output
//! length and the moment from which it may be sent.
//!
//! The load generator and the verifier know no more than that. A request may depend on the seed,
//! but never on an engine's answer. To add a kind, begin at `conversation_at` in `mod.rs`, and aim
//! a cheat in `tests/gallery/` at it.

use scrutineer_config::Sampling;
use serde_json::Value;

use crate::load::stream::Expected;
use crate::load::{Release, RequestTerms, completion_request};

/// None of it depends on what an engine has answered, so both starts of a pair get the very same.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Request {
    /// As token ids.
    pub prompt: Vec<u32>,
    pub output_tokens: u32,
    pub release: Release,
}

impl Request {
    pub fn body(&self, model: &str, sampling: Option<Sampling>) -> Value {
        completion_request(model, &self.prompt, self.output_tokens, sampling)
    }
}

/// Its requests may share text with each other, but with no other batch's. So nothing that an
/// engine works out off the clock is of use on it.
#[derive(Debug, PartialEq)]
pub(crate) struct PromptBatch {
    pub requests: Vec<Request>,
}

impl PromptBatch {
    /// `expected` says how strictly a reply is held to its request's length.
    pub fn terms(&self, expected: fn(usize) -> Expected) -> Vec<RequestTerms> {
        let terms = self.requests.iter().map(|request| RequestTerms {
            release: request.release,
            expected: expected(request.output_tokens as usize),
        });
        terms.collect()
    }
}

/// The requests for one start of an engine.
#[derive(Debug, PartialEq)]
pub(crate) struct PromptSet {
    /// Shaped like a timed batch, so that nothing is compiled on the clock.
    pub warm_up: PromptBatch,
    pub timed: Vec<PromptBatch>,
}

/// A request, and what it was made from.
pub(super) struct Composed {
    pub request: Request,
    /// After every template. `None` for a prompt that was put together from token ids.
    pub text: Option<String>,
    /// The number of the pool's row.
    pub row: u32,
}
