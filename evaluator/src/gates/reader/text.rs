//! From a patch's bytes to its text, undoing what terminals and editors do to a whole file.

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

const UTF16_LE_MARK: &[u8] = b"\xff\xfe";
/// How gzip, zip, zstd, bzip2 and xz files begin.
const ARCHIVE_MARKS: [&[u8]; 5] = [
    b"\x1f\x8b",
    b"PK\x03\x04",
    b"\x28\xb5\x2f\xfd",
    b"BZh",
    b"\xfd7zXZ",
];

pub(super) fn decode(bytes: &[u8]) -> Result<String, Failure> {
    if bytes.len() > SIZE_LIMIT {
        let why = "it is larger than the limit of 5 MiB";
        return Err(Failure::new(Reason::PatchTooLarge, why));
    }
    let Some(mut text) = decode_text(bytes).filter(|text| !text.contains('\0')) else {
        return Err(Failure::new(Reason::PatchNotText, why_not_text(bytes)));
    };
    if text.trim().is_empty() {
        return Err(Failure::new(Reason::EmptyPatch, "the file is empty"));
    }
    if bytes.starts_with(UTF16_LE_MARK) && is_garbled(&text) {
        let why = "Windows PowerShell has re-encoded it through a code page, which garbled its \
                   non-ASCII text; make it with `git diff --output=FILE`, not with `>`";
        return Err(Failure::new(Reason::PatchNotText, why));
    }

    // With no line feed at all, its lines end in CR alone.
    if !text.contains('\n') {
        text = text.replace('\r', "\n");
    }
    // Only a coloured header shows that the codes are git's, and not part of a file.
    if COLOURED_HEADER.is_match(&text) {
        text = COLOUR.replace_all(&text, "").into();
    }
    Ok(text)
}

/// Windows PowerShell's `>` reads a program's UTF-8 in the console's code page, and saves that as
/// UTF-16. Such a patch may still apply, and would then add other characters than its author wrote.
///
/// Put back into that page, garbled text is valid UTF-8. Other non-ASCII text next to never is.
fn is_garbled(text: &str) -> bool {
    if text.is_ascii() {
        return false;
    }
    let in_each_page = [
        CP437.encode(text),
        CP850.encode(text),
        CP852.encode(text),
        CP866.encode(text),
        CP1252.encode(text),
    ];
    in_each_page
        .into_iter()
        .flatten()
        .any(|bytes| str::from_utf8(&bytes).is_ok())
}

fn why_not_text(bytes: &[u8]) -> String {
    if ARCHIVE_MARKS.iter().any(|mark| bytes.starts_with(mark)) {
        return "it is a compressed archive; submit the diff itself".into();
    }
    let has_an_early_nul = bytes.get(..4).is_some_and(|start| start.contains(&0));
    if has_an_early_nul || bytes.starts_with(UTF16_LE_MARK) {
        return "it looks like UTF-32, or UTF-16 that is damaged or has no byte-order mark; \
                save it as UTF-8"
            .into();
    }

    let first_nul = bytes.iter().position(|byte| *byte == 0);
    let first_invalid = str::from_utf8(bytes).err().map(|error| error.valid_up_to());
    let first_fault = first_nul
        .into_iter()
        .chain(first_invalid)
        .min()
        .unwrap_or(0);
    let line = memchr::memchr_iter(b'\n', &bytes[..first_fault]).count() + 1;
    match bytes.get(first_fault) {
        Some(0) => format!("line {line} holds a NUL byte, as only binary files do"),
        _ => format!("line {line} is in another encoding, such as Windows-1252; save it as UTF-8"),
    }
}
