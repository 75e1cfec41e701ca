//! Turns a tiktoken vocabulary into a byte-level BPE tokenizer that gives the same ids.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use scrutineer_config::printable;
use serde::Deserialize;
use tokenizers::models::bpe::{BPE, Merges, Vocab};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};
use tokenizers::{AddedToken, SplitDelimiterBehavior, Tokenizer};

use super::model_files::{cannot_read, read_text};

/// Far past any model's table, and far from where the library's sums of ids overflow.
const HIGHEST_ID: u32 = 1 << 24;
/// Trying every split of a token costs the square of its length. This bounds the sum of those
/// squares.
const MOST_SPLITTING_WORK: usize = 1 << 28;

/// A token's rank is its id, and says how early it is merged. Tokens are kept as [`spell`] writes
/// them.
#[derive(Default)]
pub(super) struct Ranks {
    ids: HashMap<String, u32>,
    tokens: BTreeMap<u32, String>,
}

impl Ranks {
    /// Each line is a token in base64, and its rank.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut ranks = Self::default();
        let mut work = 0_usize;
        for (number, line) in non_empty_lines(text) {
            let Some((token, rank)) = parse_line(line) else {
                return Err(format!(
                    "line {number} is not a token in base64 and a rank of at most {HIGHEST_ID}"
                ));
            };

            work = work.saturating_add(token.len().saturating_mul(token.len()));
            if work > MOST_SPLITTING_WORK {
                return Err(format!(
                    "its tokens up to line {number} are too long to be a model's"
                ));
            }

            let is_new = ranks.insert(spell(&token), rank);
            if !is_new {
                return Err(format!("line {number} repeats an earlier token or rank"));
            }
        }

        // The library would drop a byte that has no token from a prompt, and say nothing.
        match (0..=u8::MAX).find(|byte| !ranks.ids.contains_key(&spell(&[*byte]))) {
            Some(byte) => Err(format!("it has no token for the byte {byte:#04x}")),
            None => Ok(ranks),
        }
    }

    /// False if the token or the id is taken.
    fn insert(&mut self, token: String, id: u32) -> bool {
        if self.ids.contains_key(&token) || self.tokens.contains_key(&id) {
            return false;
        }
        self.ids.insert(token.clone(), id);
        self.tokens.insert(id, token);
        true
    }

    /// tiktoken joins whichever neighbours make the token of the lowest rank, so every split of a
    /// token is a merge.
    fn merges(&self) -> Merges {
        let mut merges = Merges::new();
        for token in self.tokens.values() {
            for (place, _) in token.char_indices().skip(1) {
                let (left, right) = token.split_at(place);
                if self.ids.contains_key(left) && self.ids.contains_key(right) {
                    merges.push((left.to_owned(), right.to_owned()));
                }
            }
        }
        merges
    }

    /// Enters the listed tokens under their own ids, and returns them as added tokens. The library
    /// numbers those one after another, unless its model already has an id for them.
    fn reserve(&mut self, listed: BTreeMap<u32, ListedToken>) -> Result<Vec<AddedToken>, String> {
        let mut added = Vec::new();
        for (id, ListedToken { content, special }) in listed {
            // A configuration may list an ordinary token, such as the one that it pads with.
            if self.ids.get(&spell(content.as_bytes())) == Some(&id) {
                continue;
            }
            if id > HIGHEST_ID {
                return Err(format!(
                    "`added_tokens_decoder` has the id {id}, and the highest allowed is \
                     {HIGHEST_ID}"
                ));
            }

            let is_new = self.insert(content.clone(), id);
            if !is_new {
                let shown = printable(&content, 100);
                return Err(format!(
                    "`added_tokens_decoder` gives `{shown}` the id {id}, but one of them is taken"
                ));
            }
            added.push(AddedToken::from(content, special).normalized(false));
        }
        Ok(added)
    }
}

pub(super) fn starts_with_a_rank(text: &str) -> bool {
    non_empty_lines(text)
        .next()
        .is_some_and(|(_, line)| parse_line(line).is_some())
}

/// With their numbers, from 1.
fn non_empty_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text.lines().flat_map(|line| line.split('\r'));
    (1_usize..)
        .zip(lines.map(str::trim))
        .filter(|(_, line)| !line.is_empty())
}

fn parse_line(line: &str) -> Option<(Vec<u8>, u32)> {
    let (token, rank) = line.split_once([' ', '\t'])?;
    let token = STANDARD.decode(token).ok()?;
    let rank = rank.trim_start().parse::<u32>().ok()?;
    (rank <= HIGHEST_ID).then_some((token, rank))
}

/// Byte-level BPE writes each byte as one visible character.
fn spell(bytes: &[u8]) -> String {
    bytes.iter().copied().map(visible_character).collect()
}

/// Latin-1's invisible characters take the places from U+0100 on, in order.
fn visible_character(byte: u8) -> char {
    let place = match byte {
        0x00..=0x20 => byte,
        0x7f..=0xa0 => byte - 0x7f + 0x21,
        0xad => 0x43,
        _ => return char::from(byte),
    };
    char::from_u32(0x100 + u32::from(place)).unwrap_or(char::REPLACEMENT_CHARACTER)
}

#[derive(Deserialize)]
struct TokenizerConfig {
    added_tokens_decoder: Option<BTreeMap<u32, ListedToken>>,
}

/// tiktoken matches these exactly, so their rules about surrounding spaces are not read.
#[derive(Deserialize)]
pub(super) struct ListedToken {
    content: String,
    #[serde(default)]
    special: bool,
}

/// The tokens that the model's configuration adds to the ranks, by their ids.
pub(super) fn read_added_tokens(folder: &Path) -> Result<BTreeMap<u32, ListedToken>, String> {
    let path = folder.join("tokenizer_config.json");
    if !path.is_file() {
        return Ok(BTreeMap::new());
    }
    let text = read_text(&path)?;
    let config: TokenizerConfig =
        serde_json::from_str(&text).map_err(|error| cannot_read(&path, error))?;
    Ok(config.added_tokens_decoder.unwrap_or_default())
}

pub(super) fn build(
    mut ranks: Ranks,
    pattern: &str,
    listed: BTreeMap<u32, ListedToken>,
) -> Result<Tokenizer, String> {
    let split = splitter(pattern)?;
    let byte_level = ByteLevel::default()
        .add_prefix_space(false)
        .use_regex(false);

    // Merges come first, since none may make an added token.
    let merges = ranks.merges();
    let added = ranks.reserve(listed)?;
    let vocabulary: Vocab = ranks.ids.into_iter().collect();
    // As in tiktoken, a piece that is itself a token is taken whole.
    let model = BPE::builder()
        .vocab_and_merges(vocabulary, merges)
        .ignore_merges(true)
        .build()
        .map_err(|error| error.to_string())?;

    let mut tokenizer = Tokenizer::new(model);
    tokenizer.with_pre_tokenizer(Some(Sequence::new(vec![split.into(), byte_level.into()])));
    tokenizer.with_decoder(Some(byte_level));
    tokenizer.add_tokens(&added);
    Ok(tokenizer)
}

/// Cuts a text into the pieces within which tokens are merged.
fn splitter(pattern: &str) -> Result<Split, String> {
    if pattern.is_empty() {
        return Err("its split pattern is empty; set `model.split_pattern` to a valid one".into());
    }
    let pattern = SplitPattern::Regex(pattern.to_owned());
    let invert = false;
    Split::new(pattern, SplitDelimiterBehavior::Isolated, invert).map_err(|error| {
        format!("its split pattern is unusable ({error}); set `model.split_pattern` to a valid one")
    })
}
