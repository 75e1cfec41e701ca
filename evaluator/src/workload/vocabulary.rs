//! Finds a model's vocabulary among its files, and makes a tokenizer of it.
//!
//! With a tiktoken vocabulary, what only the model's code does is not reproduced. Qwen-1 names its
//! special tokens there, so in a template they are plain text, and its Unicode normalisation is not
//! applied.

use std::path::Path;
use std::sync::Arc;

use scrutineer_config::{Digest, Model};
use tokenizers::Tokenizer;

use super::model_files::{cannot_read, read_json, read_text};
use super::{Shared, split_pattern, tiktoken};

const TOKENIZER_JSON: &str = "tokenizer.json";
const TIKTOKEN_MODEL: &str = "tiktoken.model";
/// SentencePiece names its file the same.
const TOKENIZER_MODEL: &str = "tokenizer.model";

/// By the hash of all that each was made from, so that campaigns with the same vocabulary share
/// one.
static LOADED: Shared<Digest, Tokenizer> = Shared::empty();

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum VocabularyFormat {
    TokenizerJson,
    /// Engines read these with the model's own Python code.
    Tiktoken,
}

pub(super) fn load(
    model: &Model,
    folder: &Path,
) -> Result<(Arc<Tokenizer>, VocabularyFormat), String> {
    let names = file_names(folder)?;
    if names.iter().any(|name| name == TOKENIZER_JSON) {
        let path = folder.join(TOKENIZER_JSON);
        let tokenizer = read_tokenizer_json(&path).map_err(|error| cannot_read(&path, error))?;
        return Ok((tokenizer, VocabularyFormat::TokenizerJson));
    }

    let tokenizer = read_tiktoken(model, folder, &names)?;
    Ok((tokenizer, VocabularyFormat::Tiktoken))
}

/// How many ids the model has, where that is known.
pub(super) fn size(folder: &Path, tokenizer: &Tokenizer, format: VocabularyFormat) -> Option<u64> {
    let config = read_json(folder, "config.json");
    let stated = config["text_config"]["vocab_size"]
        .as_u64()
        .or(config["vocab_size"].as_u64());
    if stated.is_some() || format == VocabularyFormat::TokenizerJson {
        return stated;
    }

    // The ids between added tokens are reserved ones, which only the model's code names.
    let highest = tokenizer.get_vocab(true).into_values().max()?;
    Some(u64::from(highest) + 1)
}

/// Sorted, so that every machine chooses the same file.
fn file_names(folder: &Path) -> Result<Vec<String>, String> {
    let entries = std::fs::read_dir(folder).map_err(|error| cannot_read(folder, error))?;
    let files = entries.flatten().filter(|entry| entry.path().is_file());
    let mut names = Vec::from_iter(files.filter_map(|entry| entry.file_name().into_string().ok()));

    // macOS leaves a `._NAME` beside each file that it copies.
    names.retain(|name| !name.starts_with('.'));
    names.sort();
    Ok(names)
}

fn read_tokenizer_json(path: &Path) -> tokenizers::Result<Arc<Tokenizer>> {
    let bytes = std::fs::read(path)?;
    let key = Digest::of(&bytes);
    if let Some(tokenizer) = LOADED.find(&key) {
        return Ok(tokenizer);
    }

    let mut tokenizer = Tokenizer::from_bytes(&bytes)?;
    tokenizer.with_padding(None);
    tokenizer.with_truncation(None)?;
    Ok(LOADED.share(key, tokenizer))
}

fn read_tiktoken(model: &Model, folder: &Path, names: &[String]) -> Result<Arc<Tokenizer>, String> {
    let name = find_tiktoken_file(folder, names).ok_or_else(|| no_tokenizer(model, names))?;
    let path = folder.join(name);
    let text = read_text(&path)?;
    let ranks = tiktoken::Ranks::parse(&text).map_err(|problem| cannot_read(&path, problem))?;
    let pattern = split_pattern::find(model, folder, names)?;
    let added_tokens = tiktoken::read_added_tokens(folder)?;

    let config = read_text(&folder.join("tokenizer_config.json")).unwrap_or_default();
    let hashes = [&text, &pattern, &config].map(|part| Digest::of(part).0);
    let key = Digest::of(hashes.concat());
    if let Some(tokenizer) = LOADED.find(&key) {
        return Ok(tokenizer);
    }

    let tokenizer = tiktoken::build(ranks, &pattern, added_tokens).map_err(|problem| {
        format!(
            "cannot make a tokenizer for {}: {problem}",
            model.repository
        )
    })?;
    Ok(LOADED.share(key, tokenizer))
}

fn find_tiktoken_file<'a>(folder: &Path, names: &'a [String]) -> Option<&'a str> {
    if names.iter().any(|name| name == TIKTOKEN_MODEL) {
        return Some(TIKTOKEN_MODEL);
    }
    if let Some(name) = names.iter().find(|name| name.ends_with(".tiktoken")) {
        return Some(name.as_str());
    }
    let is_there = names.iter().any(|name| name == TOKENIZER_MODEL);
    (is_there && is_tiktoken(&folder.join(TOKENIZER_MODEL))).then_some(TOKENIZER_MODEL)
}

fn is_tiktoken(path: &Path) -> bool {
    read_text(path).is_ok_and(|text| tiktoken::starts_with_a_rank(&text))
}

fn no_tokenizer(model: &Model, names: &[String]) -> String {
    let has_other_format = names.iter().any(|name| name == TOKENIZER_MODEL);
    let remark = if has_other_format {
        " (its own is in another, such as SentencePiece's)"
    } else {
        ""
    };
    format!(
        "the model {} has no tokenizer that the node can read: it looked for {TOKENIZER_JSON}, \
         {TIKTOKEN_MODEL}, *.tiktoken, and a {TOKENIZER_MODEL} in tiktoken's format{remark}; pin \
         a revision or a copy of the model that has a {TOKENIZER_JSON}",
        model.repository
    )
}
