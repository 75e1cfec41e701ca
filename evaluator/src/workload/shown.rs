//! What an owner or a miner is shown of a workload: its requests as text, and what they leave out.

use scrutineer_config::Digest;
use scrutineer_report::Failure;
use serde::Serialize;

use super::request::Composed;
use super::{Pool, Prompts, cannot_draw};
use crate::load::Release;

/// They are all held in memory at once.
const MOST_SHOWN_BYTES: usize = 256 << 20;

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ShownPrompt {
    /// After every template.
    pub text: String,
    pub tokens: usize,
    /// How many it asks for.
    pub output_tokens: u32,
    /// When it arrives, after its batch began. `None` in a closed loop, and for a later turn.
    pub due_ms: Option<u64>,
    /// Whether it continues the request before it, and is sent once that has been answered.
    pub later_turn: bool,
    /// The number of the pool's row that it was made from.
    pub row: u32,
    /// Whether it is in the batch that a start sends before the timed ones.
    pub warm_up: bool,
}

impl Prompts {
    /// The first requests of a seed, from the public pool. Past one start's, they are the next
    /// one's.
    pub fn first_requests(&self, seed: Digest, count: usize) -> Result<Vec<ShownPrompt>, Failure> {
        let rows = self.rows(Pool::Public);
        let order = rows.shuffled(seed);
        let size = self.workload.requests_per_batch as usize;
        let batches_per_set = self.workload.batches as usize + 1;

        let mut shown = Vec::new();
        let mut bytes = 0;
        for batch_number in 0..count.div_ceil(size) {
            let plan = self
                .plan(rows, &order, seed, batch_number)
                .map_err(cannot_draw)?;
            let is_warm_up = batch_number.is_multiple_of(batches_per_set);
            for conversation in self.conversations(&plan) {
                for composed in conversation.map_err(cannot_draw)? {
                    let prompt = self.show(composed, is_warm_up).map_err(cannot_draw)?;
                    bytes += prompt.text.len();
                    if bytes > MOST_SHOWN_BYTES {
                        return Err(Failure::host(
                            "the prompts take over 256 MiB; ask for fewer",
                        ));
                    }

                    shown.push(prompt);
                    if shown.len() == count {
                        return Ok(shown);
                    }
                }
            }
        }
        Ok(shown)
    }

    fn show(&self, composed: Composed, warm_up: bool) -> Result<ShownPrompt, String> {
        let Composed { request, text, row } = composed;
        let text = match text {
            Some(text) => text,
            None => self
                .tokenizer
                .decode(&request.prompt, false)
                .map_err(|error| error.to_string())?,
        };
        let due_ms = match request.release {
            Release::At(due) => Some(due.as_millis() as u64),
            Release::AtOnce | Release::AfterPrevious => None,
        };
        Ok(ShownPrompt {
            text,
            tokens: request.prompt.len(),
            output_tokens: request.output_tokens,
            due_ms,
            later_turn: request.release == Release::AfterPrevious,
            row,
            warm_up,
        })
    }

    /// What is wrong with the public pool, and what of it never reaches an engine.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::from_iter(self.public.warning.clone());
        if let Some(recording) = &self.recording {
            warnings.extend(recording.warning.clone());
        }
        let Some(chat) = &self.chat else {
            return warnings;
        };
        let table = &self.public.table;
        for (name, index) in &table.first_index_with {
            if chat.ignores(name, table.row(*index)) {
                let number = table.number(*index);
                warnings.push(format!(
                    "row {number} of the prompt pool has `{name}`, which the chat template leaves \
                     out of its prompt; write one that shows them in `workload.chat_template`"
                ));
            }
        }
        warnings
    }
}
