//! Makes one request from a row: perturbed, brought to its tier's length, and wrapped in the
//! templates.

use scrutineer_config::Digest;

use super::pool::{Message, Row};
use super::request::Composed;
use super::{Prompts, Request, Rows};
use crate::draws::Draws;
use crate::load::Release;

/// Fewer bytes than a token has in most text, so that little is tokenized in vain.
const BYTES_PER_TOKEN: usize = 3;
/// More bytes than a token has in most text.
const AMPLE_BYTES_PER_TOKEN: usize = 8;
/// About what a chat template adds.
pub(super) const TOKENS_AROUND_A_TURN: usize = 5;
const MOST_TRIES_TO_FILL: usize = 64;

/// All that decides one request.
pub(super) struct Recipe<'a> {
    /// The whole pool, from which a short row is padded.
    pub rows: &'a Rows,
    pub row: Row,
    pub seed: Digest,
    /// No two prompts of a seed have the same.
    pub number: usize,
    /// The length of the prompt's tier, if the workload has tiers.
    pub input_tokens: Option<u32>,
    /// With none, the row's answer or the workload gives it.
    pub output_tokens: Option<u32>,
    pub shared_prefix: &'a str,
    pub release: Release,
}

/// A row, perturbed and brought to its length.
struct Conversation<'a> {
    history: &'a [Message],
    text: String,
    tool_turns: &'a [Message],
}

/// The end of a conversation that fits in some number of tokens.
struct LatestTurns<'a> {
    turns: &'a [Message],
    spare_tokens: usize,
}

impl Prompts {
    pub(super) fn compose(&self, recipe: &Recipe) -> Result<Composed, String> {
        let text = self.render(recipe, self.messages(recipe)?)?;
        let output_tokens = match recipe.output_tokens {
            Some(tokens) => tokens,
            None => self.output_length(&recipe.row.answer)?,
        };
        let request = Request {
            prompt: self.encode(&text)?,
            output_tokens,
            release: recipe.release,
        };
        Ok(Composed {
            request,
            text: Some(text),
            row: recipe.row.number,
        })
    }

    /// What a request asks for, if the pool has this answer to it.
    pub(super) fn output_length(&self, stored_answer: &str) -> Result<u32, String> {
        if !self.workload.answer_lengths {
            return Ok(self.workload.output_tokens);
        }
        let tokens = self.encode(stored_answer)?.len();
        Ok(self.workload.output_length_for(tokens))
    }

    /// A text of the user's in the workload's template, with the nonce of the request's `number`.
    pub(super) fn in_template(&self, text: &str, seed: Digest, number: usize) -> String {
        self.workload
            .template
            .replace("{nonce}", &nonce(seed, number))
            .replace("{prompt}", text)
    }

    /// The row's turns as they are sent.
    pub(super) fn messages(&self, recipe: &Recipe) -> Result<Vec<Message>, String> {
        let row = &recipe.row;
        let conversation = self.fitted(recipe)?;
        let content = self.in_template(&conversation.text, recipe.seed, recipe.number);

        let mut messages = conversation.history.to_vec();
        messages.push(Message {
            role: row.question.role.clone(),
            content: Some(content),
            details: row.question.details.clone(),
        });
        messages.extend_from_slice(conversation.tool_turns);
        Ok(messages)
    }

    /// The text of a prompt that holds these turns, after the recipe's shared prefix.
    pub(super) fn render(
        &self,
        recipe: &Recipe,
        mut messages: Vec<Message>,
    ) -> Result<String, String> {
        let row = &recipe.row;
        let Some(chat) = &self.chat else {
            return Ok(as_plain_text(recipe.shared_prefix, row, &messages));
        };
        if !recipe.shared_prefix.is_empty() {
            let first = messages[0].content.get_or_insert_default();
            first.insert_str(0, recipe.shared_prefix);
        }
        chat.apply(&messages, row)
            .map_err(|problem| format!("row {}: {problem}", row.number))
    }

    fn fitted<'a>(&self, recipe: &'a Recipe) -> Result<Conversation<'a>, String> {
        let row = &recipe.row;
        let mut draws = Draws::new(recipe.seed, "text", recipe.number);
        let mut text = self.perturbed(row.question.text(), &mut draws);
        let mut tool_turns = row.tool_turns.as_slice();
        let Some(limit) = recipe.input_tokens.or(self.workload.max_input_tokens) else {
            return Ok(Conversation {
                history: &row.history,
                text,
                tool_turns,
            });
        };

        // The user's last turn has the first call on the tokens.
        let limit = limit as usize;
        let text_tokens = self.encode(&text)?.len();
        let mut tokens_left = limit.saturating_sub(text_tokens);

        // Calls and their results go whole or not at all. Without them it is the request that led
        // to the calls.
        let tool_tokens = self.count_tokens_of_all(tool_turns)?;
        if tool_tokens <= tokens_left {
            tokens_left -= tool_tokens;
        } else {
            tool_turns = &[];
        }
        let latest = self.latest_turns(&row.history, tokens_left)?;

        // A tier's length is met by padding or by cutting; `max_input_tokens` only cuts.
        if recipe.input_tokens.is_some() || text_tokens > limit {
            let tokens = text_tokens.min(limit) + latest.spare_tokens;
            text = self.fit_to_length(text, tokens, recipe.rows, &mut draws)?;
        }
        Ok(Conversation {
            history: latest.turns,
            text,
            tool_turns,
        })
    }

    pub(super) fn count_tokens_of_all(&self, turns: &[Message]) -> Result<usize, String> {
        turns.iter().map(|turn| self.count_tokens(turn)).sum()
    }

    fn count_tokens(&self, turn: &Message) -> Result<usize, String> {
        Ok(self.encode(&turn.as_plain_text())?.len() + TOKENS_AROUND_A_TURN)
    }

    /// As much of the end of a conversation as fits in `tokens`.
    fn latest_turns<'a>(
        &self,
        history: &'a [Message],
        tokens: usize,
    ) -> Result<LatestTurns<'a>, String> {
        let mut fitting = LatestTurns {
            turns: &[],
            spare_tokens: tokens,
        };
        let mut tokens_left = tokens;
        for (place, turn) in history.iter().enumerate().rev() {
            let turn_tokens = self.count_tokens(turn)?;
            if turn_tokens > tokens_left {
                break;
            }
            tokens_left -= turn_tokens;

            if turn.can_open_a_conversation() {
                fitting = LatestTurns {
                    turns: &history[place..],
                    spare_tokens: tokens_left,
                };
            }
        }
        Ok(fitting)
    }

    /// Swaps, drops or doubles some of the words, so that an answer that a patch has stored for the
    /// row is no longer the model's.
    pub(super) fn perturbed(&self, text: &str, draws: &mut Draws) -> String {
        let mut words = words(text);
        // It is drawn even for a text too short to edit. Skipping it would shift all later draws.
        let edits = self.count_edits(words.len(), draws);

        let mut copies = vec![1; words.len()];
        if words.len() > 2 {
            for _ in 0..edits {
                // No edit reaches the last word.
                let place = draws.below(words.len() - 2);
                match draws.below(3) {
                    0 => words.swap(place, place + 1),
                    1 => copies[place] = 0,
                    _ => copies[place] = 2,
                }
            }
        }

        words
            .iter()
            .zip(copies)
            .flat_map(|(word, count)| std::iter::repeat_n(*word, count))
            .collect()
    }

    /// The workload's share of the words, rounded up or down by a draw. At least one, unless that
    /// share is zero.
    fn count_edits(&self, words: usize, draws: &mut Draws) -> usize {
        let share = self.workload.perturbation.unwrap_or(0.0);
        if share > 0.0 {
            ((words as f64 * share + draws.share()) as usize).max(1)
        } else {
            0
        }
    }

    /// Puts other rows before `text` as its context, and keeps the last `tokens` tokens.
    pub(super) fn fit_to_length(
        &self,
        mut text: String,
        tokens: usize,
        rows: &Rows,
        draws: &mut Draws,
    ) -> Result<String, String> {
        // Earlier turns can fill a tier exactly, where the user's last turn is empty.
        if tokens == 0 {
            return Ok(String::new());
        }

        for _ in 0..MOST_TRIES_TO_FILL {
            let encoding = self
                .tokenizer
                .encode(text.as_str(), false)
                .map_err(|error| error.to_string())?;
            if let Some(first_kept) = encoding.len().checked_sub(tokens) {
                let (start, _) = encoding.get_offsets()[first_kept];
                return Ok(text.split_off(text.floor_char_boundary(start)));
            }

            // The text grows by at least a quarter each time, so that few tries are needed.
            let wanted_bytes = (tokens - encoding.len()) * BYTES_PER_TOKEN + text.len() / 4;
            text.insert_str(0, &self.padding(wanted_bytes, rows, draws));
        }
        Err(format!(
            "its rows have too little text to make {tokens} tokens"
        ))
    }

    /// Exactly `count` tokens, which begin as `opening` does and go on with other rows.
    pub(super) fn filler_tokens(
        &self,
        opening: &str,
        count: usize,
        rows: &Rows,
        draws: &mut Draws,
    ) -> Result<Vec<u32>, String> {
        let mut tokens = self.encode(opening)?;
        for _ in 0..MOST_TRIES_TO_FILL {
            if tokens.len() >= count {
                tokens.truncate(count);
                return Ok(tokens);
            }

            // A row may be far longer than what is missing, and is not tokenized in vain.
            let missing = count - tokens.len();
            let padding = self.padding(missing * BYTES_PER_TOKEN, rows, draws);
            let end = padding.floor_char_boundary(missing * AMPLE_BYTES_PER_TOKEN);
            tokens.extend(self.encode(&padding[..end])?);
        }
        Err(format!(
            "its rows have too little text to make {count} tokens"
        ))
    }

    /// At least `bytes` of text, from rows that are drawn and perturbed.
    fn padding(&self, bytes: usize, rows: &Rows, draws: &mut Draws) -> String {
        let mut padding = String::new();
        while padding.len() < bytes {
            let row = rows.get(draws.below(rows.count()));
            padding += &self.perturbed(row.question.text(), draws);
            padding += "\n\n";
        }
        padding
    }

    pub(super) fn encode(&self, text: &str) -> Result<Vec<u32>, String> {
        let encoding = self
            .tokenizer
            .encode_fast(text, false)
            .map_err(|error| format!("cannot tokenize: {error}"))?;
        Ok(encoding.get_ids().to_vec())
    }
}

/// Eight decimal digits, which set apart prompts that are made from the same row.
pub(super) fn nonce(seed: Digest, number: usize) -> String {
    let hash = Digest::of(format!("{seed}:nonce:{number}"));
    hash.0[..8]
        .iter()
        .map(|byte| char::from(b'0' + byte % 10))
        .collect()
}

/// With no chat template to place them, tools and documents come first, as JSON.
fn as_plain_text(shared_prefix: &str, row: &Row, messages: &[Message]) -> String {
    let mut paragraphs = vec![row.tools.clone(), row.documents.clone()];
    paragraphs.retain(|json| !json.is_empty());
    paragraphs.extend(messages.iter().map(Message::as_plain_text));
    format!("{shared_prefix}{}", paragraphs.join("\n\n"))
}

/// Each with the space after it.
fn words(text: &str) -> Vec<&str> {
    text.split_inclusive(ends_a_word).collect()
}

/// In Thai, Chinese and Japanese, which have no spaces, each character is a word.
fn ends_a_word(character: char) -> bool {
    matches!(character, ' ' | '\n' | '\u{e00}'..='\u{e7f}' | '\u{3000}'..='\u{9fff}')
}
