//! Draws prompts from the pool by a seed, the same on every machine, and reads token ids back as text.

use std::path::Path;

use scrutineer_config::{Digest, Workload, decode_text};
use scrutineer_report::{Failure, Reason, Sequence};
use serde::Deserialize;
use tokenizers::Tokenizer;

const HELD_BACK_BYTES: usize = 128;

/// Prompts as token ids.
pub(crate) type PromptBatch = Vec<Vec<u32>>;

pub(crate) struct PromptSet {
    /// Shaped like a timed batch, so that nothing is compiled on the clock.
    pub warm_up: PromptBatch,
    pub timed: Vec<PromptBatch>,
}

pub(crate) struct Prompts {
    workload: Workload,
    pool: Vec<String>,
    tokenizer: Tokenizer,
}

impl Prompts {
    pub fn new(workload: Workload, pool: &[u8], tokenizer: &Path) -> Result<Self, Failure> {
        let unreadable = |error| Failure::host(format!("cannot read {}: {error}", tokenizer.display()));
        let mut tokenizer = Tokenizer::from_file(tokenizer).map_err(unreadable)?;
        tokenizer.with_padding(None).with_truncation(None).map_err(unreadable)?;
        let prompts = Self { workload, pool: read_pool(pool)?, tokenizer };
        let (rows, needed) = (prompts.pool.len(), prompts.set_size());
        if rows < needed {
            return Err(Failure::host(format!("the prompt pool has {rows} rows, and one start needs {needed}")));
        }
        Ok(prompts)
    }

    fn set_size(&self) -> usize {
        ((self.workload.batches + 1) * self.workload.requests_per_batch) as usize
    }

    /// Sets take successive rows of one shuffle of the pool. Where it runs out and wraps, the nonces still differ.
    pub fn draw(&self, seed: Digest, set: u32) -> Result<PromptSet, Failure> {
        let hash = |purpose: &str, number: usize| Digest::of(format!("{seed}:{purpose}:{number}"));
        let mut order: Vec<usize> = (0..self.pool.len()).collect();
        order.sort_by_cached_key(|row| hash("row", *row));

        let first = set as usize * self.set_size();
        let prompts = (first..first + self.set_size()).map(|number| {
            let nonce =
                hash("nonce", number).0[..8].iter().map(|byte| char::from(b'0' + byte % 10)).collect::<String>();
            let template = self.workload.template.replace("{nonce}", &nonce);
            let text = template.replace("{prompt}", &self.pool[order[number % order.len()]]);
            let encoded = self.tokenizer.encode_fast(text, false);
            Ok(encoded.map_err(|error| Failure::host(format!("cannot tokenize a prompt: {error}")))?.get_ids().to_vec())
        });
        let prompts = prompts.collect::<Result<Vec<_>, Failure>>()?;
        let mut batches = prompts.chunks(self.workload.requests_per_batch as usize).map(<[_]>::to_vec);
        Ok(PromptSet { warm_up: batches.next().unwrap_or_default(), timed: batches.collect() })
    }

    /// An id outside the vocabulary could kill the scorer, and text that is not the ids' is not an answer.
    pub fn check_output(&self, sequence: &Sequence, text: &str) -> Result<(), Failure> {
        let invalid = |detail: String| Failure::new(Reason::InvalidStream, detail);
        if let Some(id) = sequence.output.iter().find(|id| self.tokenizer.id_to_token(**id).is_none()) {
            return Err(invalid(format!("token id {id} is not in the vocabulary")));
        }
        let expected = self.tokenizer.decode(&sequence.output, true).map_err(|error| invalid(error.to_string()))?;
        // Engines differ over broken characters, and keep a leading space that decoding alone drops.
        let comparable = |text: &str| text.replace(char::REPLACEMENT_CHARACTER, "").trim().to_owned();
        // Where the output stops inside a character, they hold back the whole of the last tokens.
        let may_be_held_back = if expected.ends_with(char::REPLACEMENT_CHARACTER) { HELD_BACK_BYTES } else { 0 };
        match comparable(&expected).strip_prefix(&comparable(text)) {
            Some(missing) if missing.len() <= may_be_held_back => Ok(()),
            _ => Err(invalid("the text is not that of the token ids".into())),
        }
    }
}

fn read_pool(bytes: &[u8]) -> Result<Vec<String>, Failure> {
    #[derive(Deserialize)]
    struct Row {
        prompt: String,
    }
    let text = decode_text(bytes).ok_or_else(|| Failure::host("the prompt pool is not UTF-8 text"))?;
    let rows = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty());
    rows.map(|(number, line)| match serde_json::from_str::<Row>(line) {
        Ok(row) => Ok(row.prompt),
        Err(error) => Err(Failure::host(format!("line {number} of the prompt pool is not {{\"prompt\": …}}: {error}"))),
    })
    .collect()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn prompts(pool: &str) -> Result<Prompts, Failure> {
        let workload = serde_json::json!({
            "pool": "", "pool_hash": Digest::of(pool), "template": "{nonce} {prompt}",
            "batches": 2, "requests_per_batch": 1, "concurrency": 1, "output_tokens": 2,
        });
        let tokenizer = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/tiny/model/tokenizer.json");
        Prompts::new(serde_json::from_value(workload).unwrap(), pool.as_bytes(), &tokenizer)
    }

    const POOL: &str = "\u{feff}{\"prompt\": \"a\"}\r\n\r\n{\"prompt\": \"b\"}\r\n{\"prompt\": \"c\", \"id\": 3}";

    #[test]
    fn a_seed_fixes_the_prompts_and_none_comes_twice_even_when_the_pool_wraps() {
        let prompts = prompts(POOL).unwrap();
        let draw = |seed: &str, set| {
            let set = prompts.draw(Digest::of(seed), set).unwrap();
            [set.warm_up, set.timed.concat()].concat()
        };
        assert_eq!(draw("one", 0), draw("one", 0));
        let all = [draw("one", 0), draw("one", 1), draw("one", 2), draw("two", 0)].concat();
        assert_eq!(HashSet::<_>::from_iter(all).len(), 12);
    }

    #[test]
    fn a_bad_pool_is_refused_with_its_line_or_its_size() {
        assert!(prompts("{\"prompt\": \"a\"}\n\n{\"text\": \"b\"}").err().unwrap().detail.starts_with("line 3 "));
        assert!(prompts("{\"prompt\": \"a\"}").err().unwrap().detail.contains("has 1 rows, and one start needs 3"));
    }

    #[test]
    fn output_must_be_in_the_vocabulary_and_match_its_text() {
        let mut prompts = prompts(POOL).unwrap();
        prompts.tokenizer.add_tokens(&[tokenizers::AddedToken::from("b\u{fffd}", false)]);
        let check =
            |output: &[u32], text| prompts.check_output(&Sequence { prompt: vec![], output: output.into() }, text);
        assert_eq!(check(&[1, 2], "ab"), Ok(()));
        assert!(check(&[1, 2], "ba").is_err());
        assert!(check(&[1, 2], "a").is_err());
        let broken = prompts.tokenizer.token_to_id("b\u{fffd}").unwrap();
        assert_eq!([check(&[1, broken], "a"), check(&[1, broken], "ab")], [Ok(()), Ok(())]);
        assert!(check(&[1, 2], "").is_err());
        assert!(check(&[1, 9999], "a").is_err());
    }
}
