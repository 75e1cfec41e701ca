//! Reads an event that differs from an earlier one only in its text and its ids, without parsing the rest again.
//!
//! Nearly all of a stream's events are such, and parsing them whole was over half of the generator's work.

use serde::Deserialize;
use serde_json::value::RawValue;

/// An event's bytes before, between and after the contents of its text and of its list of ids.
pub(super) struct Shape([Box<[u8]>; 3]);

impl Shape {
    /// `event` must say nothing but its text and ids, since nothing else is read from those like it.
    pub fn of(event: &str) -> Option<Self> {
        #[derive(Deserialize)]
        struct Event<'a> {
            #[serde(borrow)]
            choices: [Choice<'a>; 1],
        }
        #[derive(Deserialize)]
        struct Choice<'a> {
            #[serde(borrow)]
            text: &'a RawValue,
            token_ids: &'a RawValue,
        }
        let Event {
            choices: [Choice { text, token_ids }],
        } = serde_json::from_str(event).ok()?;
        let contents = |value: &RawValue, opening: char| {
            let start = value.get().strip_prefix(opening)?.as_ptr().addr() - event.as_ptr().addr();
            Some(start..start + value.get().len() - 2)
        };
        let (text, ids, event) = (
            contents(text, '"')?,
            contents(token_ids, '[')?,
            event.as_bytes(),
        );
        Some(Self(
            [
                &event[..text.start],
                event.get(text.end..ids.start)?,
                &event[ids.end..],
            ]
            .map(Box::from),
        ))
    }

    /// The text of an event of this shape, with its ids in `ids`. Whatever is out of the ordinary gives `None`.
    pub fn read<'a>(&self, event: &'a [u8], ids: &mut Vec<u32>) -> Option<&'a str> {
        let [before, between, after] = &self.0;
        let rest = event.strip_prefix(&**before)?.strip_suffix(&**after)?;
        let (text, rest) = rest.split_at(
            rest.iter()
                .position(|byte| matches!(byte, b'"' | b'\\' | ..b' '))?,
        );
        ids.clear();
        for digits in rest.strip_prefix(&**between)?.split(|byte| *byte == b',') {
            if !matches!(digits, [b'0'] | [b'1'..=b'9', ..]) {
                return None;
            }
            let push = |id: u32, digit: &u8| {
                id.checked_mul(10)?
                    .checked_add(char::from(*digit).to_digit(10)?)
            };
            ids.push(digits.iter().try_fold(0, push)?);
        }
        str::from_utf8(text).ok()
    }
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
        let (shape, mut ids) = (Shape::of(&event("\\n", "7")).unwrap(), Vec::new());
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
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn what_a_shape_reads_is_what_a_parser_reads(text in r#"[aé"\\\n,]{0,3}"#, list in r#"[019,\] -]{0,4}"#) {
            let (shape, event, mut ids) = (Shape::of(&event("a", "1")).unwrap(), event(&text, &list), Vec::new());
            if let Some(text) = shape.read(event.as_bytes(), &mut ids) {
                let parsed: Value = serde_json::from_str(&event).unwrap();
                prop_assert_eq!(&parsed["choices"], &json!([{"index": 0, "text": text, "logprobs": null, "token_ids": ids}]));
            }
        }
    }
}
