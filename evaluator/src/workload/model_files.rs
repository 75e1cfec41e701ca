//! Reads the small files in a model's folder, such as its configuration.

use std::io::Read;
use std::path::Path;

use scrutineer_config::decode_text;
use serde_json::Value;

/// A vocabulary of 200,000 tokens takes under 4 MiB.
const FILE_LIMIT_MIB: u64 = 32;

/// The ids with which the model ends an answer.
pub(super) fn end_tokens(folder: &Path) -> Vec<u32> {
    let mut tokens = Vec::new();
    for name in ["generation_config.json", "config.json"] {
        let config = read_json(folder, name);
        let ids = match &config["eos_token_id"] {
            Value::Array(several) => several.as_slice(),
            one => std::slice::from_ref(one),
        };
        tokens.extend(ids.iter().filter_map(as_token_id));
    }
    tokens
}

fn as_token_id(value: &Value) -> Option<u32> {
    value.as_u64()?.try_into().ok()
}

/// Null where the model has no such file, or it is not JSON. It stays untyped, so that one field of
/// an unexpected form does not hide the others.
pub(super) fn read_json(folder: &Path, name: &str) -> Value {
    let text = read_text(&folder.join(name)).unwrap_or_default();
    serde_json::from_str(&text).unwrap_or_default()
}

pub(super) fn read_text(path: &Path) -> Result<String, String> {
    let limit = FILE_LIMIT_MIB << 20;
    let file = std::fs::File::open(path).map_err(|error| cannot_read(path, error))?;
    let mut bytes = Vec::new();
    file.take(limit + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| cannot_read(path, error))?;

    if bytes.len() as u64 > limit {
        let problem = format!("it is past the limit of {FILE_LIMIT_MIB} MiB");
        return Err(cannot_read(path, problem));
    }
    decode_text(&bytes).ok_or_else(|| cannot_read(path, "it is not UTF-8 text"))
}

pub(super) fn cannot_read(path: &Path, problem: impl std::fmt::Display) -> String {
    format!("cannot read {}: {problem}", path.display())
}
