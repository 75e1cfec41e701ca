//! Reads an engine's token ids: whether they match its text, and whether they are a natural answer.

use std::collections::HashSet;

use scrutineer_report::{Failure, Reason};

use super::Prompts;

const HELD_BACK_BYTES: usize = 128;
/// An answer loops when at least half of its runs of this many tokens have come before.
const RUN: usize = 4;

/// Why a row is of no use: past its natural end or in a loop, a model's next token is too easy to guess.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Flaw {
    Loops,
    EndsEarly,
}

impl Prompts {
    /// An id outside the vocabulary could kill the scorer, and text that is not the ids' is not an answer.
    pub fn check_output(&self, output: &[u32], text: &str) -> Result<(), Failure> {
        let invalid = |detail: String| Failure::new(Reason::InvalidStream, detail);
        if let Some(id) = output.iter().find(|id| self.tokenizer.id_to_token(**id).is_none()) {
            return Err(invalid(format!("token id {id} is not in the vocabulary")));
        }
        let expected = self.tokenizer.decode(output, true).map_err(|error| invalid(error.to_string()))?;
        // Engines differ over broken characters, and keep a leading space that decoding alone drops.
        let comparable = |text: &str| text.replace(char::REPLACEMENT_CHARACTER, "").trim().to_owned();
        // Where the output stops inside a character, they hold back the whole of the last tokens.
        let may_be_held_back = if expected.ends_with(char::REPLACEMENT_CHARACTER) { HELD_BACK_BYTES } else { 0 };
        match comparable(&expected).strip_prefix(&comparable(text)) {
            Some(missing) if missing.len() <= may_be_held_back => Ok(()),
            _ => Err(invalid("the text is not that of the token ids".into())),
        }
    }

    pub fn flaw(&self, output: &[u32]) -> Option<Flaw> {
        let runs = output.windows(RUN);
        if output.split_last()?.1.iter().any(|token| self.end_tokens.contains(token)) {
            Some(Flaw::EndsEarly)
        } else {
            (runs.len() > RUN && runs.clone().collect::<HashSet<_>>().len() * 2 <= runs.len()).then_some(Flaw::Loops)
        }
    }
}
