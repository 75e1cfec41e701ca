//! From a patch's bytes to its text, undoing what terminals and editors do to a whole file.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;
use scrutineer_config::decode_text;
use scrutineer_report::{Failure, Reason};
use yore::code_pages::{CP437, CP850, CP852, CP866, CP1252};

/// In bytes.
pub const SIZE_LIMIT: usize = 5 << 20;

static COLOUR: LazyLock<Regex> = LazyLock::new(|| crate::pattern(r"\x1b\[[0-9;]*m"));
static COLOURED_HEADER: LazyLock<Regex> =
    LazyLock::new(|| crate::pattern(r"(?m)^\x1b\[[0-9;]*m(?:diff |--- |@@ )"));

pub(super) fn decode(bytes: &[u8]) -> Result<String, Failure> {
    if bytes.len() > SIZE_LIMIT {
        return Err(Failure::new(
            Reason::PatchTooLarge,
            "it is larger than the limit of 5 MiB",
        ));
    }
    let text = decode_text(bytes).filter(|text| !text.contains('\0'));
    let mut text = text.ok_or_else(|| Failure::new(Reason::PatchNotText, why_not_text(bytes)))?;
    if text.trim().is_empty() {
        return Err(Failure::new(Reason::EmptyPatch, "the file is empty"));
    }
    if bytes.starts_with(b"\xff\xfe") && !text.is_ascii() {
        text = ungarble(text)?;
    }
    if !text.contains('\n') {
        text = text.replace('\r', "\n");
    }
    if COLOURED_HEADER.is_match(&text) {
        text = COLOUR.replace_all(&text, "").into();
    }
    Ok(text)
}

/// Windows PowerShell reads a program's UTF-8 in the console's code page, and saves that as UTF-16. Text that was
/// meant as it stands is next to never valid UTF-8 when it is put back into such a page.
fn ungarble(text: String) -> Result<String, Failure> {
    let undone = [
        CP437.encode(&text),
        CP850.encode(&text),
        CP852.encode(&text),
        CP866.encode(&text),
        CP1252.encode(&text),
    ];
    let mut readings = BTreeSet::from_iter(
        undone
            .into_iter()
            .filter_map(|bytes| String::from_utf8(bytes.ok()?.into()).ok()),
    );
    if readings.len() > 1 {
        let why =
            "PowerShell has garbled its non-ASCII text; make it with `git diff --output=FILE`";
        return Err(Failure::new(Reason::PatchNotText, why));
    }
    Ok(readings.pop_first().unwrap_or(text))
}

fn why_not_text(bytes: &[u8]) -> String {
    const ARCHIVES: [&[u8]; 5] = [
        b"\x1f\x8b",
        b"PK\x03\x04",
        b"\x28\xb5\x2f\xfd",
        b"BZh",
        b"\xfd7zXZ",
    ];
    let is_wide =
        bytes.get(..4).is_some_and(|start| start.contains(&0)) || bytes.starts_with(b"\xff\xfe");
    let bad_byte = str::from_utf8(bytes).err().map(|error| error.valid_up_to());
    let first_fault = bytes
        .iter()
        .position(|byte| *byte == 0)
        .into_iter()
        .chain(bad_byte)
        .min()
        .unwrap_or(0);
    let line = bytes[..first_fault]
        .iter()
        .filter(|byte| **byte == b'\n')
        .count()
        + 1;
    match bytes.get(first_fault) {
        _ if ARCHIVES.iter().any(|magic| bytes.starts_with(magic)) => {
            "it is a compressed archive; submit the diff itself".into()
        }
        _ if is_wide => {
            "it looks like UTF-32, or UTF-16 that is damaged or has no byte-order mark; save it as UTF-8".into()
        }
        Some(0) => format!("line {line} holds a NUL byte, as only binary files do"),
        _ => format!("line {line} is in another encoding, such as Windows-1252; save it as UTF-8"),
    }
}
