//! Sends a row's conversation turn by turn, so that each prompt begins with the one before it.
//!
//! A later turn's history holds the pool's stored answers, and never the engine's own. Two honest
//! engines answer differently, and would then be timed on different prompts. A patch could also
//! steer its answers towards a cheaper history.

use super::Prompts;
use super::compose::Recipe;
use super::pool::{Message, Row};
use super::request::{Composed, Request};
use crate::draws::Draws;
use crate::load::Release;

impl Prompts {
    /// At least one request, and up to `most_turns`. They take the numbers from the recipe's on.
    pub(super) fn compose_turns(
        &self,
        mut recipe: Recipe,
        most_turns: usize,
    ) -> Result<Vec<Composed>, String> {
        let stored = Vec::from_iter(recipe.row.messages().cloned());
        let lengths = recipe.row.request_lengths();
        let most_tokens = self.workload.max_input_tokens.unwrap_or(u32::MAX) as usize;

        cut_to_first_request(&mut recipe.row, &stored[..lengths[0]]);
        let mut messages = self.messages(&recipe)?;

        let mut requests = Vec::new();
        let mut sent_messages = lengths[0];
        let mut tokens = self.count_tokens_of_all(&stored[..sent_messages])?;
        for (turn, length) in lengths.into_iter().take(most_turns).enumerate() {
            let mut release = recipe.release;
            if turn > 0 {
                let new_messages = self.made_fresh(&stored[sent_messages..length], &recipe, turn);
                tokens += self.count_tokens_of_all(&new_messages)?;
                // To drop its oldest turns would change its beginning, so it ends here.
                if tokens > most_tokens {
                    break;
                }
                messages.extend(new_messages);
                sent_messages = length;
                release = Release::AfterPrevious;
            }

            let answer = match stored.get(length) {
                Some(next_turn) => next_turn.as_plain_text(),
                None => recipe.row.answer.clone(),
            };
            let text = self.render(&recipe, messages.clone())?;
            let request = Request {
                prompt: self.encode(&text)?,
                output_tokens: self.output_length(&answer)?,
                release,
            };
            requests.push(Composed {
                request,
                text: Some(text),
                row: recipe.row.number,
            });
        }
        Ok(requests)
    }

    /// The user's turns get edits and a nonce of their own, so that a patch which knows the row
    /// cannot work out the next request before it comes.
    fn made_fresh(&self, stored: &[Message], recipe: &Recipe, turn: usize) -> Vec<Message> {
        let number = recipe.number + turn;
        let mut draws = Draws::new(recipe.seed, "text", number);

        let mut messages = stored.to_vec();
        for message in messages.iter_mut().filter(|message| message.role == "user") {
            let text = self.perturbed(message.text(), &mut draws);
            message.content = Some(self.in_template(&text, recipe.seed, number));
        }
        messages
    }
}

/// `opening` is the row's own messages, as far as its first request goes.
fn cut_to_first_request(row: &mut Row, opening: &[Message]) {
    let question = row.first_question();
    row.history = opening[..question].to_vec();
    row.question = opening[question].clone();
    row.tool_turns = opening[question + 1..].to_vec();
}
