//! Cuts a log into lines of plain text, however it was saved.

use std::borrow::Cow;
use std::io::{ErrorKind, Read};
use std::sync::LazyLock;

use regex::Regex;

const BUFFER_BYTES: usize = 1 << 20;
/// Of a longer line, only the start and the end are read.
const LINE_LIMIT: usize = 16 << 10;
const HALF_A_LINE: usize = LINE_LIMIT / 2;
/// At least this much of the log's end is kept for its last lines.
const TAIL_BYTES: usize = 64 << 10;

const ESCAPE: u8 = 0x1b;
const BACKSPACE: u8 = 0x08;
/// A terminal's escape sequences, NULs and backspaces.
static ESCAPES: LazyLock<Regex> = LazyLock::new(|| {
    super::pattern(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)?)?|[\x00\x08]+")
});

/// A line of the file in which Docker keeps a container's log.
#[derive(serde::Deserialize)]
struct DockerRecord {
    log: String,
}

/// Visits every line, and returns the log's last lines.
///
/// A carriage return ends a line too, so that each frame of a progress bar is one.
pub(super) fn for_each(
    log: impl Read,
    mut visit: impl FnMut(&str),
) -> std::io::Result<Vec<String>> {
    // A byte order mark says whether the log was saved as UTF-16.
    let mut log = encoding_rs_io::DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(log);
    let mut buffer = vec![0; BUFFER_BYTES];
    // The length of the unfinished line at the buffer's front.
    let mut held = 0;
    let mut tail = Vec::new();

    loop {
        let filled = match log.read(&mut buffer[held..]) {
            Ok(0) => break,
            Ok(count) => held + count,
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            Err(error) => return Err(error),
        };
        extend_tail(&mut tail, &buffer[held..filled]);

        let whole = length_of_whole_lines(&buffer[..filled], held);
        split(&buffer[..whole], &mut visit);
        buffer.copy_within(whole..filled, 0);
        held = filled - whole;

        // An endless line loses its middle, so that it cannot fill the buffer.
        if held > LINE_LIMIT * 2 {
            buffer.copy_within(held - HALF_A_LINE..held, HALF_A_LINE);
            held = LINE_LIMIT;
        }
    }
    // The last line needs no line end.
    split(&buffer[..held], &mut visit);

    let mut last_lines = Vec::new();
    split(&tail, &mut |line| last_lines.push(line.into()));
    Ok(last_lines)
}

fn extend_tail(tail: &mut Vec<u8>, bytes: &[u8]) {
    tail.extend_from_slice(&bytes[bytes.len().saturating_sub(TAIL_BYTES)..]);
    // It may grow to twice its size, so that small reads do not each move all of it.
    if tail.len() > 2 * TAIL_BYTES {
        tail.drain(..tail.len() - TAIL_BYTES);
    }
}

/// The first `searched` bytes are known to hold no line end, but for a CR that waits at their end.
fn length_of_whole_lines(bytes: &[u8], searched: usize) -> usize {
    // A CR at the very end waits for the LF that may follow it.
    let bytes = bytes.strip_suffix(b"\r").unwrap_or(bytes);
    let from = searched.saturating_sub(1).min(bytes.len());
    memchr::memrchr2(b'\n', b'\r', &bytes[from..]).map_or(0, |end| from + end + 1)
}

/// Blank lines in a row are visited as one.
fn split(bytes: &[u8], visit: &mut impl FnMut(&str)) {
    let text = String::from_utf8_lossy(bytes);
    // One search of the whole saves one in each line.
    let is_plain = memchr::memchr3(ESCAPE, 0, BACKSPACE, bytes).is_none();
    let line_ends = memchr::memchr2_iter(b'\n', b'\r', text.as_bytes());

    let mut start = 0;
    let mut was_blank = false;
    for end in line_ends.chain([text.len()]) {
        let line = &text[start..end];
        start = end + 1;
        if !line.is_empty() {
            was_blank = false;
            visit_line(line, is_plain, visit);
        } else if !was_blank && ends_a_blank_line(text.as_bytes(), end) {
            was_blank = true;
            visit("");
        }
    }
}

/// Whether the byte at `end` is the LF of a blank line, and not that of another line's CRLF.
fn ends_a_blank_line(bytes: &[u8], end: usize) -> bool {
    let before = &bytes[..end];
    let is_blank = before.is_empty() || before.ends_with(b"\n") || before.ends_with(b"\n\r");
    is_blank && bytes.get(end) == Some(&b'\n')
}

/// `is_plain` says that the line holds none of the [`ESCAPES`].
fn visit_line(line: &str, is_plain: bool, visit: &mut impl FnMut(&str)) {
    if line.starts_with(r#"{"log":"#)
        && let Ok(record) = serde_json::from_str::<DockerRecord>(line)
    {
        for line in record.log.trim_end_matches(['\r', '\n']).split('\r') {
            visit(&ESCAPES.replace_all(line, ""));
        }
        return;
    }

    let line = if is_plain {
        Cow::from(line)
    } else {
        ESCAPES.replace_all(line, "")
    };
    if line.len() <= LINE_LIMIT {
        visit(&line);
    } else {
        visit(&line[..line.floor_char_boundary(HALF_A_LINE)]);
        visit(&line[line.floor_char_boundary(line.len() - HALF_A_LINE)..]);
    }
}
