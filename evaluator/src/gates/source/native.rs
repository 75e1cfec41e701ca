//! The tokens of C, C++, CUDA and Rust. It never fails: the compiler judges what is not valid.

use super::fingerprint::Tokens;

/// `>>` and `>=` are left out, since each is also a closing bracket with the space after it left out.
const OPERATORS: [&str; 25] = [
    "<<=", "...", "..=", "->*", "<=>", "::", "->", "=>", "++", "--", "<<", "<=", "==", "!=", "&&",
    "||", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "##",
];

pub(super) fn c_family(text: &str) -> Tokens {
    // Lines are spliced before anything else is read, even in a comment.
    let text = text.replace("\r\n", "\n").replace("\\\n", "");
    let (mut tokens, mut rest) = (Tokens::default(), &text[..]);
    let (mut is_line_start, mut directive) = (true, None::<Vec<&str>>);
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '\n' => {
                directive.take().into_iter().for_each(|_| tokens.push("\n"));
                (is_line_start, rest) = (true, &rest[1..]);
                continue;
            }
            _ if first.is_whitespace() => Err(first.len_utf8()),
            _ if rest.starts_with("//") => Err(rest.find('\n').unwrap_or(rest.len())),
            _ if rest.starts_with("/*") => Err(past(rest, 2, "*/")),
            '<' if directive.as_deref() == Some(&["#", "include"]) => {
                Ok(quoted(rest, 1, b'>', true))
            }
            '"' | '\'' => Ok(quoted(rest, 1, first as u8, true)),
            _ => Ok(c_word(rest, directive.as_deref() == Some(&["#", "define"]))),
        };
        let (token, after) = rest.split_at(length.unwrap_or_else(|skipped| skipped));
        if length.is_ok() {
            if std::mem::take(&mut is_line_start) && token == "#" {
                directive = Some(Vec::new());
            }
            directive
                .iter_mut()
                .filter(|words| words.len() < 3)
                .for_each(|words| words.push(token));
            tokens.push(token);
        }
        rest = after;
    }
    directive.into_iter().for_each(|_| tokens.push("\n"));
    tokens
}

fn c_word(text: &str, names_a_macro: bool) -> usize {
    let length = word(text);
    let (name, rest) = text.split_at(length);
    if matches!(name, "R" | "LR" | "uR" | "UR" | "u8R")
        && let Some(mark) = rest
            .strip_prefix('"')
            .and_then(|rest| Some(&rest[..rest.bytes().take(17).position(|byte| byte == b'(')?]))
    {
        return past(text, length + mark.len() + 2, &format!("){mark}\""));
    }
    match name.bytes().next() {
        None => operator(text),
        // `1'000` is one number, not the start of a character.
        Some(b'0'..=b'9') => text
            .find(|c: char| !is_in_a_word(c) && c != '\'' && c != '.')
            .unwrap_or(text.len()),
        // `#define F(x)` takes an argument, and `#define F (x)` does not.
        Some(_) => length + usize::from(names_a_macro && rest.starts_with('(')),
    }
}

pub(super) fn rust(text: &str) -> Tokens {
    let (mut tokens, mut rest) = (Tokens::default(), text);
    while let Some(first) = rest.chars().next() {
        let length = match first {
            _ if first.is_whitespace() => Err(first.len_utf8()),
            _ if rest.starts_with("//") => Err(rest.find('\n').unwrap_or(rest.len())),
            _ if rest.starts_with("/*") => Err(nested_comment(rest)),
            '"' => Ok(quoted(rest, 1, b'"', false)),
            // Any other quote begins a lifetime.
            '\'' if rest[1..].starts_with('\\') || rest.chars().nth(2) == Some('\'') => {
                Ok(quoted(rest, 1, b'\'', true))
            }
            _ => Ok(rust_word(rest)),
        };
        let (token, after) = rest.split_at(length.unwrap_or_else(|skipped| skipped));
        length.iter().for_each(|_| tokens.push(token));
        rest = after;
    }
    tokens
}

fn rust_word(text: &str) -> usize {
    let (name, rest) = text.split_at(word(text));
    let hashes = if matches!(name, "r" | "br" | "cr") {
        rest.bytes().take_while(|byte| *byte == b'#').count()
    } else {
        0
    };
    match name {
        // `||` is also a closure's two bars, and `&&` two references.
        "" if text.starts_with(['|', '&']) => 1,
        "" => operator(text),
        "r" | "br" | "cr" if rest[hashes..].starts_with('"') => past(
            text,
            name.len() + hashes + 1,
            &format!("\"{}", &rest[..hashes]),
        ),
        _ => name.len() + hashes,
    }
}

fn nested_comment(text: &str) -> usize {
    let (bytes, mut place, mut depth) = (text.as_bytes(), 2, 1);
    while depth > 0 && place < bytes.len() {
        (depth, place) = match bytes.get(place..place + 2) {
            Some(b"/*") => (depth + 1, place + 2),
            Some(b"*/") => (depth - 1, place + 2),
            _ => (depth, place + 1),
        };
    }
    place
}

fn is_in_a_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_' || character == '$'
}

fn word(text: &str) -> usize {
    text.find(|character| !is_in_a_word(character))
        .unwrap_or(text.len())
}

fn operator(text: &str) -> usize {
    let one = text.chars().next().map_or(0, char::len_utf8);
    OPERATORS
        .iter()
        .find(|operator| text.starts_with(**operator))
        .map_or(one, |operator| operator.len())
}

/// The length up to and with the first `end` after `from`, or all of it.
fn past(text: &str, from: usize, end: &str) -> usize {
    text[from..]
        .find(end)
        .map_or(text.len(), |place| from + place + end.len())
}

fn quoted(text: &str, mut place: usize, quote: u8, ends_with_its_line: bool) -> usize {
    while let Some(&byte) = text.as_bytes().get(place) {
        match byte {
            b'\n' if ends_with_its_line => return place,
            b'\\' => place += 2,
            _ if byte == quote => return place + 1,
            _ => place += 1,
        }
    }
    text.len()
}
