//! Cuts a log into lines of plain text, however it was saved.

use std::borrow::Cow;
use std::io::{ErrorKind, Read};
use std::sync::LazyLock;

use regex::Regex;

/// Of a longer line, the start and the end are read.
const LINE_LIMIT: usize = 16 << 10;
const TAIL_BYTES: usize = 64 << 10;

static ESCAPES: LazyLock<Regex> = LazyLock::new(|| {
    super::pattern(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)?)?|[\x00\x08]+")
});

/// A carriage return ends a line too, as each frame of a progress bar is one. Returns the log's last lines.
pub(super) fn for_each(
    log: impl Read,
    mut visit: impl FnMut(&str),
) -> std::io::Result<Vec<String>> {
    let mut log = encoding_rs_io::DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(log);
    let (mut buffer, mut tail, mut held) = (vec![0; 1 << 20], Vec::new(), 0);
    loop {
        let read = match log.read(&mut buffer[held..]) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            outcome => outcome?,
        };
        let filled = held + read;
        tail.extend_from_slice(&buffer[held.max(filled.saturating_sub(TAIL_BYTES))..filled]);
        if tail.len() > 2 * TAIL_BYTES {
            tail.drain(..tail.len() - TAIL_BYTES);
        }
        // The last line needs no line end.
        let whole = if read == 0 {
            filled
        } else {
            whole_lines(&buffer[..filled], held)
        };
        split(&buffer[..whole], &mut visit);
        buffer.copy_within(whole..filled, 0);
        held = filled - whole;
        if held > LINE_LIMIT * 2 {
            buffer.copy_within(held - LINE_LIMIT / 2..held, LINE_LIMIT / 2);
            held = LINE_LIMIT;
        }
        if read == 0 {
            let mut last_lines = Vec::new();
            split(&tail, &mut |line| last_lines.push(line.into()));
            return Ok(last_lines);
        }
    }
}

/// A CR at the very end waits for the LF that may follow it.
fn whole_lines(bytes: &[u8], searched: usize) -> usize {
    let bytes = bytes.strip_suffix(b"\r").unwrap_or(bytes);
    let from = searched.saturating_sub(1).min(bytes.len());
    memchr::memrchr2(b'\n', b'\r', &bytes[from..]).map_or(0, |end| from + end + 1)
}

fn split(bytes: &[u8], visit: &mut impl FnMut(&str)) {
    let text = String::from_utf8_lossy(bytes);
    let is_plain = memchr::memchr3(0x1b, 0, 8, bytes).is_none();
    let (mut start, mut was_blank) = (0, false);
    for end in memchr::memchr2_iter(b'\n', b'\r', text.as_bytes()).chain([text.len()]) {
        let line = &text[std::mem::replace(&mut start, end + 1)..end];
        if !line.is_empty() {
            was_blank = false;
            visit_line(line, is_plain, visit);
        } else if !was_blank
            && text.as_bytes().get(end) == Some(&b'\n')
            && ends_a_blank_line(&text.as_bytes()[..end])
        {
            was_blank = true;
            visit("");
        }
    }
}

fn ends_a_blank_line(before: &[u8]) -> bool {
    before.is_empty() || before.ends_with(b"\n") || before.ends_with(b"\n\r")
}

fn visit_line(line: &str, is_plain: bool, visit: &mut impl FnMut(&str)) {
    #[derive(serde::Deserialize)]
    struct DockerRecord {
        log: String,
    }
    if let Some(Ok(DockerRecord { log })) = line
        .starts_with(r#"{"log":"#)
        .then(|| serde_json::from_str(line))
    {
        return log
            .trim_end_matches(['\r', '\n'])
            .split('\r')
            .for_each(|line| visit(&ESCAPES.replace_all(line, "")));
    }
    let line = if is_plain {
        Cow::from(line)
    } else {
        ESCAPES.replace_all(line, "")
    };
    if line.len() <= LINE_LIMIT {
        return visit(&line);
    }
    visit(&line[..line.floor_char_boundary(LINE_LIMIT / 2)]);
    visit(&line[line.floor_char_boundary(line.len() - LINE_LIMIT / 2)..]);
}
