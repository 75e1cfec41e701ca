//! Reads an engine's token ids: whether they match its text, and whether they are a natural answer.

use std::collections::HashSet;

use scrutineer_report::{Failure, Reason};

use super::Prompts;
use crate::load::stream::Reply;

const HELD_BACK_BYTES: usize = 128;
/// At this many places of each stream.
const PACE_CHECKS: usize = 8;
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
        if let Some(id) = output.iter().find(|id| !self.is_in_vocabulary(**id)) {
            return Err(invalid(format!("token id {id} is not in the vocabulary")));
        }
        let expected = self.tokenizer.decode(output, true).map_err(|error| invalid(error.to_string()))?;
        // Engines differ over broken characters, and keep a leading space that decoding alone drops.
        // SGLang may also send a character twice when a token ends inside the next one.
        let comparable = |text: &str| {
            let mut characters = Vec::from_iter(text.replace(char::REPLACEMENT_CHARACTER, "").trim().chars());
            characters.dedup_by(|one, other| one == other && !one.is_ascii());
            String::from_iter(characters)
        };
        // Where the output stops inside a character, they hold back the whole of the last tokens.
        let may_be_held_back = if expected.ends_with(char::REPLACEMENT_CHARACTER) { HELD_BACK_BYTES } else { 0 };
        match comparable(&expected).strip_prefix(&comparable(text)) {
            Some(missing) if missing.len() <= may_be_held_back => Ok(()),
            _ => Err(invalid("the text is not that of the token ids".into())),
        }
    }

    /// A model's table may be padded past its tokenizer's last token, or end before it.
    fn is_in_vocabulary(&self, id: u32) -> bool {
        self.vocabulary.map_or_else(|| self.tokenizer.id_to_token(id).is_some(), |size| u64::from(id) < size)
    }

    /// Users read text, not ids, so a patch may not save it up for the end.
    pub fn check_pace(&self, reply: &Reply) -> Result<(), Failure> {
        let tokens = reply.arrivals.iter().scan(0, |sum, arrival| {
            *sum += arrival.tokens as usize;
            Some(*sum)
        });
        let points: Vec<_> = tokens.zip(&reply.text_lengths).collect();
        for (tokens, length) in points.iter().rev().step_by(points.len().div_ceil(PACE_CHECKS).max(1)) {
            let due = self.tokenizer.decode(&reply.output[..*tokens], true).unwrap_or_default();
            if !due.ends_with(char::REPLACEMENT_CHARACTER) && due.trim().len() > **length + HELD_BACK_BYTES {
                return Err(Failure::new(Reason::InvalidStream, "the text is held back behind the token ids"));
            }
        }
        Ok(())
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
