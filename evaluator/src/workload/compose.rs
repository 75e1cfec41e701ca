//! Makes one prompt from a row: perturbed, brought to its tier's length, and wrapped in the templates.

use std::sync::Arc;

use scrutineer_config::Digest;

use super::Prompts;
use super::pool::{Message, Row};
use crate::draws::Draws;

/// Fewer bytes than a token has in most text, so that little is tokenized in vain.
const BYTES_PER_TOKEN: usize = 3;
/// About what a chat template adds.
const TOKENS_AROUND_A_TURN: usize = 5;
const MOST_TRIES_TO_FILL: usize = 64;

pub(super) struct Recipe<'a> {
    pub rows: &'a [Arc<Row>],
    pub row: &'a Row,
    pub seed: Digest,
    /// No two prompts of a seed have the same.
    pub number: usize,
    pub input_tokens: Option<u32>,
    pub shared_prefix: &'a str,
}

impl Prompts {
    pub(super) fn compose(&self, recipe: &Recipe) -> Result<Vec<u32>, String> {
        let Recipe {
            rows,
            row,
            seed,
            number,
            input_tokens,
            shared_prefix,
        } = *recipe;
        let nonce = Digest::of(format!("{seed}:nonce:{number}")).0;
        let nonce: String = nonce[..8]
            .iter()
            .map(|byte| char::from(b'0' + byte % 10))
            .collect();
        let mut draws = Draws::new(seed, "text", number);
        let mut text = self.perturbed(&row.text, &mut draws);
        let mut history = &row.history[..];
        if let Some(most) = input_tokens
            .or(self.workload.max_input_tokens)
            .map(|tokens| tokens as usize)
        {
            let own = self.encode(&text)?.len();
            let (latest, spare) = self.latest_turns(history, most.saturating_sub(own))?;
            history = latest;
            if input_tokens.is_some() || own > most {
                text = self.filled(text, own.min(most) + spare, rows, &mut draws)?;
            }
        }
        let content = self
            .workload
            .template
            .replace("{nonce}", &nonce)
            .replace("{prompt}", &text);

        let Some(chat) = &self.chat else {
            let history: String = history
                .iter()
                .map(|message| format!("{}\n\n", message.content))
                .collect();
            return self.encode(&format!("{shared_prefix}{history}{content}"));
        };
        let mut messages = [
            history,
            &[Message {
                role: "user".into(),
                content,
            }],
        ]
        .concat();
        messages[0].content.insert_str(0, shared_prefix);
        self.encode(
            &chat
                .apply(&messages)
                .map_err(|problem| format!("row {}: {problem}", row.number))?,
        )
    }

    /// As much of the end of a conversation as fits in `tokens`, and how many tokens that leaves.
    fn latest_turns<'a>(
        &self,
        history: &'a [Message],
        tokens: usize,
    ) -> Result<(&'a [Message], usize), String> {
        let (mut fitting, mut left) = ((&history[history.len()..], tokens), tokens);
        for (place, turn) in history.iter().enumerate().rev() {
            let Some(rest) =
                left.checked_sub(self.encode(&turn.content)?.len() + TOKENS_AROUND_A_TURN)
            else {
                break;
            };
            left = rest;
            // Chat templates refuse a conversation that opens with an answer.
            if turn.role != "assistant" {
                fitting = (&history[place..], left);
            }
        }
        Ok(fitting)
    }

    /// With other words, a stored answer is no longer the model's.
    fn perturbed(&self, text: &str, draws: &mut Draws) -> String {
        let share = self.workload.perturbation.unwrap_or(0.0);
        let mut words = words(text);
        let edits = if share > 0.0 {
            ((words.len() as f64 * share + draws.share()) as usize).max(1)
        } else {
            0
        };
        let mut counts = vec![1; words.len()];
        for _ in 0..if words.len() > 2 { edits } else { 0 } {
            let place = draws.below(words.len() - 2);
            match draws.below(3) {
                0 => words.swap(place, place + 1),
                kind => counts[place] = 2 * (kind - 1),
            }
        }
        words
            .iter()
            .zip(counts)
            .flat_map(|(word, count)| std::iter::repeat_n(*word, count))
            .collect()
    }

    /// Puts other rows before `text` as its context, and keeps the last `tokens` tokens.
    pub(super) fn filled(
        &self,
        mut text: String,
        tokens: usize,
        rows: &[Arc<Row>],
        draws: &mut Draws,
    ) -> Result<String, String> {
        for _ in 0..MOST_TRIES_TO_FILL {
            let encoding = self
                .tokenizer
                .encode(text.as_str(), false)
                .map_err(|error| error.to_string())?;
            if let Some(first) = encoding.len().checked_sub(tokens) {
                return Ok(
                    text.split_off(text.floor_char_boundary(encoding.get_offsets()[first].0))
                );
            }
            let (mut context, wanted) = (
                String::new(),
                (tokens - encoding.len()) * BYTES_PER_TOKEN + text.len() / 4,
            );
            while context.len() < wanted {
                context += &self.perturbed(&rows[draws.below(rows.len())].text, draws);
                context += "\n\n";
            }
            text.insert_str(0, &context);
        }
        Err(format!(
            "its rows have too little text to make {tokens} tokens"
        ))
    }

    fn encode(&self, text: &str) -> Result<Vec<u32>, String> {
        let encoding = self
            .tokenizer
            .encode_fast(text, false)
            .map_err(|error| format!("cannot tokenize: {error}"))?;
        Ok(encoding.get_ids().to_vec())
    }
}

/// Each with the space after it. In Chinese, Japanese and Thai, which have no spaces, each character is one.
fn words(text: &str) -> Vec<&str> {
    text.split_inclusive(|character| matches!(character, ' ' | '\n' | '\u{e00}'..='\u{e7f}' | '\u{3000}'..='\u{9fff}'))
        .collect()
}
