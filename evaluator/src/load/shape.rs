//! Reads an event that differs from an earlier one only in its text and its ids, without parsing
//! the rest again.
//!
//! Nearly all of a stream's events are such, and parsing them whole was over half of the
//! generator's work.

use std::ops::Range;

use serde::Deserialize;
use serde_json::value::RawValue;

/// An event's bytes before, between and after the contents of its text and of its list of ids.
pub(super) struct Shape {
    before: Box<[u8]>,
    between: Box<[u8]>,
    after: Box<[u8]>,
}

/// Parsed only to learn where in an event its text and its ids lie.
#[derive(Deserialize)]
struct RawEvent<'a> {
    #[serde(borrow)]
    choices: [RawChoice<'a>; 1],
}

#[derive(Deserialize)]
struct RawChoice<'a> {
    #[serde(borrow)]
    text: &'a RawValue,
    token_ids: &'a RawValue,
}

impl Shape {
    /// `event` must say nothing but its text and ids, since nothing else is read from those like
    /// it.
    pub fn of(event: &str) -> Option<Self> {
        let raw: RawEvent = serde_json::from_str(event).ok()?;
        let [choice] = raw.choices;
        let text = range_of_contents(event, choice.text, '"')?;
        let ids = range_of_contents(event, choice.token_ids, '[')?;

        let bytes = event.as_bytes();
        // An event whose ids come before its text has no shape.
        let between = bytes.get(text.end..ids.start)?;
        Some(Self {
            before: Box::from(&bytes[..text.start]),
            between: Box::from(between),
            after: Box::from(&bytes[ids.end..]),
        })
    }

    /// The text of an event of this shape, with its ids in `ids`. Whatever is out of the ordinary
    /// gives `None`.
    pub fn read<'a>(&self, event: &'a [u8], ids: &mut Vec<u32>) -> Option<&'a str> {
        let middle = event
            .strip_prefix(&*self.before)?
            .strip_suffix(&*self.after)?;

        // `between` opens with the text's closing quote. So if an escape or a control character
        // ends the text early, it does not match, and the event is left to the parser.
        let text_end = middle
            .iter()
            .position(|byte| matches!(byte, b'"' | b'\\' | ..b' '))?;
        let (text, rest) = middle.split_at(text_end);

        ids.clear();
        let list = rest.strip_prefix(&*self.between)?;
        for digits in list.split(|byte| *byte == b',') {
            ids.push(parse_id(digits)?);
        }
        str::from_utf8(text).ok()
    }
}

/// Where `value`, which is a slice of `event`, lies in it, without its quotes or brackets.
fn range_of_contents(event: &str, value: &RawValue, opening: char) -> Option<Range<usize>> {
    let after_opening = value.get().strip_prefix(opening)?;
    let start = after_opening.as_ptr().addr() - event.as_ptr().addr();
    let length = value.get().len() - 2;
    Some(start..start + length)
}

/// Only digits, and no leading zero, which JSON forbids.
#[inline]
fn parse_id(digits: &[u8]) -> Option<u32> {
    if !matches!(digits, [b'0'] | [b'1'..=b'9', ..]) {
        return None;
    }
    digits.iter().try_fold(0_u32, |id, digit| {
        id.checked_mul(10)?
            .checked_add(char::from(*digit).to_digit(10)?)
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    fn event(text: &str, ids: &str) -> String {
        format!(
            r#"{{"id":"x","choices":[{{"index":0,"text":"{text}","logprobs":null,"token_ids":[{ids}]}}]}}"#
        )
    }

    #[test]
    fn an_ordinary_event_is_read_by_its_shape() {
        let shape = Shape::of(&event("\\n", "7")).unwrap();
        let mut ids = Vec::new();
        assert_eq!(
            shape.read(event(" thé", "0,4294967295").as_bytes(), &mut ids),
            Some(" thé")
        );
        assert_eq!(ids, [0, u32::MAX]);
        assert_eq!(
            shape.read(event("a", "4294967296").as_bytes(), &mut ids),
            None
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000,
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn what_a_shape_reads_is_what_a_parser_reads(
            text in r#"[aé"\\\n,]{0,3}"#,
            list in r#"[019,\] -]{0,4}"#,
        ) {
            let shape = Shape::of(&event("a", "1")).unwrap();
            let event = event(&text, &list);
            let mut ids = Vec::new();
            if let Some(text) = shape.read(event.as_bytes(), &mut ids) {
                let parsed: Value = serde_json::from_str(&event).unwrap();
                let choice = json!({"index": 0, "text": text, "logprobs": null, "token_ids": ids});
                prop_assert_eq!(&parsed["choices"], &json!([choice]));
            }
        }
    }
}
