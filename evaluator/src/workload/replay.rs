//! Gives a trace's request a prompt: blocks of the pool's text, which requests share as they did
//! when they were recorded, and then a question of its own.

use scrutineer_config::Digest;

use super::Prompts;
use super::compose::{Recipe, nonce};
use super::request::{Composed, Request};
use super::trace::Recording;
use crate::draws::Draws;
use crate::load::Release;

/// Shows where the blocks go in a rendered prompt. No template escapes or trims any of it.
const BLOCKS_MARK: &str = "SCRUTINEERBLOCKS";

/// The tokens that a prompt has before its blocks, and after them.
struct Frame {
    /// What the chat template opens a conversation with.
    opening: Vec<u32>,
    /// It has a nonce, so a request that the trace repeats is still a new prompt.
    ending: Vec<u32>,
}

impl Prompts {
    /// The recorded request with the recipe's number, which is in the batch with `batch_number`.
    pub(super) fn replay(
        &self,
        recording: &Recording,
        batch_number: usize,
        mut recipe: Recipe,
    ) -> Result<Composed, String> {
        let recorded = recording.request(recipe.number);
        recipe.input_tokens = Some(recording.own_tokens(recorded));
        let frame = self.frame(&mut recipe)?;

        // Each batch has its own text for a block, so none is in a cache before the clock starts.
        let batch_seed = Digest::of(format!("{}:blocks:{batch_number}", recipe.seed));
        let room = (recorded.input_tokens as usize).saturating_sub(frame.ending.len());
        let mut prompt = frame.opening;
        for &block in &recorded.blocks {
            let tokens_left = room.saturating_sub(prompt.len());
            if tokens_left == 0 {
                break;
            }
            let tokens = self.block(recording, &recipe, batch_seed, block)?;
            prompt.extend(tokens.into_iter().take(tokens_left));
        }
        prompt.extend(frame.ending);

        let request = Request {
            prompt,
            output_tokens: recorded.output_tokens,
            release: Release::At(recorded.due),
        };
        Ok(Composed {
            request,
            text: None,
            row: recipe.row.number,
        })
    }

    /// Only the row's question is kept. Anything before it would differ from row to row, and no
    /// two prompts would share a beginning.
    fn frame(&self, recipe: &mut Recipe) -> Result<Frame, String> {
        recipe.row.history.clear();
        recipe.row.tool_turns.clear();
        recipe.row.tools.clear();
        recipe.row.documents.clear();
        recipe.shared_prefix = BLOCKS_MARK;

        let messages = self.messages(recipe)?;
        let text = self.render(recipe, messages)?;
        let (opening, ending) = text
            .split_once(BLOCKS_MARK)
            .ok_or("the chat template does not show the user's turn as it is")?;
        Ok(Frame {
            opening: self.encode(opening)?,
            ending: self.encode(ending)?,
        })
    }

    /// It opens with a nonce, so that two blocks part at once even if they begin with the same row.
    fn block(
        &self,
        recording: &Recording,
        recipe: &Recipe,
        batch_seed: Digest,
        number: usize,
    ) -> Result<Vec<u32>, String> {
        let mut draws = Draws::new(batch_seed, "block", number);
        let opening = format!("{} ", nonce(batch_seed, number));
        self.filler_tokens(&opening, recording.block_tokens(), recipe.rows, &mut draws)
    }
}
