//! Which of a traffic log's two pools a request belongs to.
//!
//! The answer rests on that request alone, and these rules must never change. Otherwise a later
//! campaign from the same traffic would publish what an earlier one holds out.

use std::sync::LazyLock;

use regex::Regex;
use scrutineer_config::Digest;

use super::pool::Row;

/// One in so many conversations is held out.
pub const HELD_OUT_PART: usize = 10;

/// What opens a user's turn in a prompt that a chat template has made, and what ends it.
const TEMPLATE_MARKS: [(&str, &str); 8] = [
    ("<|im_start|>user", "<|im_end|>"),
    ("<|start_header_id|>user", "<|eot_id|>"),
    ("<|header_start|>user", "<|eot|>"),
    ("<|start|>user", "<|end|>"),
    ("<start_of_turn>user", "<end_of_turn>"),
    ("<|user|>", "<|assistant|>"),
    ("<｜User｜>", "<｜Assistant｜>"),
    ("[INST]", "[/INST]"),
];
/// A label counts at the start of a line, or anywhere if it is in capitals.
static USERS_LABEL: LazyLock<Regex> =
    LazyLock::new(|| crate::pattern(r"(?mi:^[ #]*(?:user|human|customer):)| (?:USER|HUMAN):"));
static ASSISTANTS_LABEL: LazyLock<Regex> =
    LazyLock::new(|| crate::pattern(r"(?mi:^[ #]*(?:assistant|ai|bot|agent):)| ASSISTANT:"));

/// The hash of the user's first turn, which all requests of a conversation share.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Opening(Digest);

impl Opening {
    pub fn of(row: &Row) -> Self {
        let earlier = row.history.get(row.first_question());
        Self::of_text(earlier.unwrap_or(&row.question).text())
    }

    fn of_text(message: &str) -> Self {
        Self(Digest::of(first_turn_in(message).trim()))
    }

    pub fn is_held_out(self) -> bool {
        let Digest(bytes) = self.0;
        let number = u16::from_be_bytes([bytes[0], bytes[1]]);
        usize::from(number) < usize::from(u16::MAX) / HELD_OUT_PART
    }
}

/// One text may hold a whole conversation. What comes before the user's first turn is left out,
/// since all conversations may share it.
fn first_turn_in(text: &str) -> &str {
    for (start, end) in TEMPLATE_MARKS {
        if let Some((_, rest)) = text.split_once(start) {
            return rest.split_once(end).map_or(rest, |(turn, _)| turn);
        }
    }

    let Some(label) = USERS_LABEL.find(text) else {
        return text;
    };
    let rest = &text[label.end()..];
    match ASSISTANTS_LABEL.find(rest) {
        Some(answer) => &rest[..answer.start()],
        None => rest,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_turn_is_found_between_a_preamble_and_the_later_turns() {
        for text in [
            "Hello",
            "Be brief.\nUser: Hello",
            "Be brief.\nUser: Hello\nAssistant: Hi\nUser: Go on\nAssistant:",
            "Help the user: be brief.\n\n### Human: Hello\n### Assistant: Hi\n### Human: Go on",
            "Be brief. USER: Hello ASSISTANT: Hi</s>USER: Go on ASSISTANT:",
            "<s>[INST] Hello [/INST] Hi</s>[INST] Go on [/INST]",
            "<|im_start|>system\nUser: a\nAI: b<|im_end|>\n<|im_start|>user\nHello<|im_end|>\n",
        ] {
            assert_eq!(first_turn_in(text).trim(), "Hello", "{text}");
        }
    }

    /// A failure here means that this release would publish what an earlier one has held out.
    #[test]
    fn the_same_openings_are_held_out_in_every_release() {
        let is_held_out = |number: &u32| Opening::of_text(&format!("topic {number}")).is_held_out();
        let held_out: Vec<u32> = (0..100).filter(is_held_out).collect();
        assert_eq!(held_out, [13, 60, 62, 85, 95, 98]);
    }
}
