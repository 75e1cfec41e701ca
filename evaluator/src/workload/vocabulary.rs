//! Finds a model's vocabulary among its files, and makes a tokenizer of it.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use scrutineer_config::{Digest, Model, decode_text};
use tokenizers::Tokenizer;

use super::{Shared, split_pattern, tiktoken};

const TOKENIZER_JSON: &str = "tokenizer.json";
const TIKTOKEN_MODEL: &str = "tiktoken.model";
/// SentencePiece names its file the same.
const TOKENIZER_MODEL: &str = "tokenizer.model";
/// A vocabulary of 200,000 tokens takes under 4 MiB.
const FILE_LIMIT_MIB: u64 = 32;

/// By the hash of all that each was made from, so that campaigns with the same vocabulary share one.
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

    let name = find_tiktoken_file(folder, &names).ok_or_else(|| no_tokenizer(model, &names))?;
    let path = folder.join(name);
    let text = read_text(&path)?;
    let ranks = tiktoken::Ranks::parse(&text).map_err(|problem| cannot_read(&path, problem))?;

    let pattern = split_pattern::find(model, folder, &names)?;
    let added_tokens = tiktoken::read_added_tokens(folder)?;
    let config = read_text(&folder.join("tokenizer_config.json")).unwrap_or_default();
    let key = Digest::of(
        [&text, &pattern, &config]
            .map(|part| Digest::of(part).0)
            .concat(),
    );
    if let Some(tokenizer) = LOADED.find(&key) {
        return Ok((tokenizer, VocabularyFormat::Tiktoken));
    }

    let tokenizer = tiktoken::build(ranks, &pattern, added_tokens).map_err(|problem| {
        format!(
            "cannot make a tokenizer for {}: {problem}",
            model.repository
        )
    })?;
    Ok((LOADED.share(key, tokenizer), VocabularyFormat::Tiktoken))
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

fn find_tiktoken_file<'a>(folder: &Path, names: &'a [String]) -> Option<&'a String> {
    names
        .iter()
        .find(|name| name.as_str() == TIKTOKEN_MODEL)
        .or_else(|| names.iter().find(|name| name.ends_with(".tiktoken")))
        .or_else(|| {
            names
                .iter()
                .find(|name| name.as_str() == TOKENIZER_MODEL && is_tiktoken(&folder.join(name)))
        })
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
        "the model {} has no tokenizer that the node can read: it looked for {TOKENIZER_JSON}, {TIKTOKEN_MODEL}, \
         *.tiktoken, and a {TOKENIZER_MODEL} in tiktoken's format{remark}; \
         pin a revision or a copy of the model that has a {TOKENIZER_JSON}",
        model.repository
    )
}

pub(super) fn read_text(path: &Path) -> Result<String, String> {
    let limit = FILE_LIMIT_MIB << 20;
    let file = std::fs::File::open(path).map_err(|error| cannot_read(path, error))?;
    let mut bytes = Vec::new();
    file.take(limit + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| cannot_read(path, error))?;

    if bytes.len() as u64 > limit {
        return Err(cannot_read(
            path,
            format!("it is past the limit of {FILE_LIMIT_MIB} MiB"),
        ));
    }
    decode_text(&bytes).ok_or_else(|| cannot_read(path, "it is not UTF-8 text"))
}

pub(super) fn cannot_read(path: &Path, problem: impl std::fmt::Display) -> String {
    format!("cannot read {}: {problem}", path.display())
}
