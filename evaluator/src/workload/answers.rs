//! Reads an engine's token ids: whether they match its text, and whether they are a natural answer.

use std::collections::HashSet;

use scrutineer_report::{Failure, Reason};
use serde::{Deserialize, Serialize};

use super::Prompts;
use super::vocabulary::VocabularyFormat;
use crate::load::stream::Reply;

/// How far an engine's text may trail its ids.
const HELD_BACK_BYTES: usize = 128;
/// The most text that an engine may write for one control token.
const CONTROL_TOKEN_BYTES: usize = 128;
/// The text of each stream is compared with its ids at up to this many places.
const PACE_CHECKS: usize = 8;
/// An answer loops when at least half of its runs of this many tokens have come before.
const RUN_LENGTH: usize = 4;

/// Why a row is of no use: past its natural end or in a loop, a model's next token is too easy to
/// guess.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Flaw {
    Loops,
    EndsEarly,
}

impl Prompts {
    /// An id outside the vocabulary could kill the scorer, and text that is not the ids' is not an
    /// answer.
    pub fn check_output(&self, output: &[u32], text: &str) -> Result<(), Failure> {
        if let Some(id) = output.iter().find(|id| !self.is_in_vocabulary(**id)) {
            return Err(invalid(format!("token id {id} is not in the vocabulary")));
        }

        let stretches = output
            .split(|id| self.is_control_token(*id))
            .map(|ids| self.tokenizer.decode(ids, true))
            .collect::<Result<Vec<String>, _>>()
            .map_err(|error| invalid(error.to_string()))?;
        let is_their_text = match stretches.as_slice() {
            [whole] => is_same_text(whole, text),
            several => has_each_in_order(several, text),
        };
        if is_their_text {
            Ok(())
        } else {
            Err(invalid("the text is not that of the token ids".into()))
        }
    }

    /// Whether the id is outside a tiktoken vocabulary's ranks. The model's code decides how such a
    /// token is written: it may be left out, set between spaces, or given a name that no file
    /// lists.
    fn is_control_token(&self, id: u32) -> bool {
        if self.format != VocabularyFormat::Tiktoken {
            return false;
        }
        let added = self
            .tokenizer
            .get_added_vocabulary()
            .get_added_tokens_decoder();
        added.contains_key(&id) || self.tokenizer.id_to_token(id).is_none()
    }

    /// A model's table may be padded past its tokenizer's last token, or end before it.
    fn is_in_vocabulary(&self, id: u32) -> bool {
        match self.vocabulary_size {
            Some(size) => u64::from(id) < size,
            None => self.tokenizer.id_to_token(id).is_some(),
        }
    }

    /// Users read text, not ids, so a patch may not save it up for the end.
    pub fn check_pace(&self, reply: &Reply) -> Result<(), Failure> {
        let tokens_so_far = reply.arrivals.iter().scan(0, |sum, arrival| {
            *sum += arrival.tokens as usize;
            Some(*sum)
        });
        let points: Vec<_> = tokens_so_far.zip(&reply.text_lengths).collect();

        let step = points.len().div_ceil(PACE_CHECKS).max(1);
        for (tokens, &text_bytes) in points.into_iter().rev().step_by(step) {
            if self.is_text_held_back(&reply.output[..tokens], text_bytes) {
                return Err(invalid("the text is held back behind the token ids".into()));
            }
        }
        Ok(())
    }

    /// Whether `sent_bytes` of text are too few for these ids.
    fn is_text_held_back(&self, ids: &[u32], sent_bytes: usize) -> bool {
        let due = self.tokenizer.decode(ids, true).unwrap_or_default();
        // An engine may wait for the rest of a character.
        let ends_inside_a_character = due.ends_with(char::REPLACEMENT_CHARACTER);
        !ends_inside_a_character && due.trim().len() > sent_bytes + HELD_BACK_BYTES
    }

    /// `None` for a natural answer.
    pub fn flaw(&self, output: &[u32]) -> Option<Flaw> {
        let (_, before_last) = output.split_last()?;
        let ends_early = before_last
            .iter()
            .any(|token| self.end_tokens.contains(token));
        if ends_early {
            return Some(Flaw::EndsEarly);
        }
        loops(output).then_some(Flaw::Loops)
    }
}

fn loops(output: &[u32]) -> bool {
    let runs = output.windows(RUN_LENGTH);
    let count = runs.len();
    let distinct: HashSet<&[u32]> = runs.collect();
    count > RUN_LENGTH && distinct.len() * 2 <= count
}

fn invalid(detail: String) -> Failure {
    Failure::new(Reason::InvalidStream, detail)
}

/// The text without what honest engines disagree on. They differ over broken characters, and keep a
/// leading space that decoding alone drops. SGLang may also send a character twice when a token
/// ends inside the next one.
fn comparable(text: &str) -> String {
    let unbroken = text.replace(char::REPLACEMENT_CHARACTER, "");
    let mut characters = Vec::from_iter(unbroken.trim().chars());
    characters.dedup_by(|one, other| one == other && !one.is_ascii());
    String::from_iter(characters)
}

/// Where the output stops inside a character, engines hold back the whole of the last tokens.
fn may_be_held_back(expected: &str) -> usize {
    if expected.ends_with(char::REPLACEMENT_CHARACTER) {
        HELD_BACK_BYTES
    } else {
        0
    }
}

fn is_same_text(expected: &str, text: &str) -> bool {
    let whole = comparable(expected);
    let sent = comparable(text);
    whole
        .strip_prefix(sent.as_str())
        .is_some_and(|missing| missing.len() <= may_be_held_back(expected))
}

/// Whether `text` is the stretches between control tokens, with no more besides than those tokens
/// could be.
fn has_each_in_order(stretches: &[String], text: &str) -> bool {
    let sent = comparable(text);
    let mut rest = sent.as_str();
    let mut longest = stretches.len().saturating_sub(1) * CONTROL_TOKEN_BYTES;
    for stretch in stretches {
        let whole = comparable(stretch);
        longest += whole.len();

        let due_bytes = whole.len().saturating_sub(may_be_held_back(stretch));
        let due = &whole[..whole.floor_char_boundary(due_bytes)];
        let Some(start) = rest.find(due) else {
            return false;
        };

        // The next stretch may open with the same wide character, and `comparable` keeps one of the
        // two.
        let shared_bytes = due
            .chars()
            .next_back()
            .filter(|last| !last.is_ascii())
            .map_or(0, char::len_utf8);
        rest = &rest[start + due.len() - shared_bytes..];
    }
    sent.len() <= longest
}
