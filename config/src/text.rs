//! Text as people save it, and untrusted text as it may be shown.

/// Decodes UTF-8, with or without a byte-order mark, or UTF-16 with one. `None` for any other
/// encoding.
pub fn decode_text(bytes: &[u8]) -> Option<String> {
    match bytes {
        [0xff, 0xfe, body @ ..] => decode_utf16(body, u16::from_le_bytes),
        [0xfe, 0xff, body @ ..] => decode_utf16(body, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, body @ ..] | body => str::from_utf8(body).ok().map(str::to_owned),
    }
}

fn decode_utf16(bytes: &[u8], unit_from_bytes: fn([u8; 2]) -> u16) -> Option<String> {
    let (pairs, odd_byte) = bytes.as_chunks::<2>();
    if !odd_byte.is_empty() {
        return None;
    }
    let units: Vec<u16> = pairs.iter().copied().map(unit_from_bytes).collect();
    String::from_utf16(&units).ok()
}

/// One line of at most `limit` characters of `text`, with whatever could steer a terminal escaped.
pub fn printable(text: &str, limit: usize) -> String {
    let mut shown = String::new();
    let mut characters = text.chars();
    for character in characters.by_ref().take(limit) {
        if steers_a_terminal(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    if characters.next().is_some() {
        shown.push('…');
    }
    shown
}

/// Whether it can move, hide or reorder the text around it.
pub fn steers_a_terminal(character: char) -> bool {
    character.is_control() || changes_layout(character)
}

/// Unicode's marks of writing direction, and its separators of lines and paragraphs.
fn changes_layout(character: char) -> bool {
    matches!(
        character,
        '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marked_encodings_decode_alike() {
        for bytes in [
            &b"h\xc3\xa9"[..],
            b"\xef\xbb\xbfh\xc3\xa9",
            b"\xff\xfeh\0\xe9\0",
            b"\xfe\xff\0h\0\xe9",
        ] {
            assert_eq!(decode_text(bytes).as_deref(), Some("hé"));
        }
        assert_eq!(decode_text(b"h\xe9"), None);
    }

    #[test]
    fn escapes_and_line_breaks_cannot_reach_a_terminal() {
        assert_eq!(
            printable("a\x1b[2J\nb\u{202e}", 20),
            "a\\u{1b}[2J\\nb\\u{202e}"
        );
        assert_eq!(printable("ééé", 2), "éé…");
    }
}
