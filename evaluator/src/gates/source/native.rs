//! The tokens of C, C++, CUDA and Rust. It never fails: the compiler judges what is not valid.

use super::fingerprint::Tokens;

/// `>>` and `>=` are left out, since either may be a closing bracket that no space follows.
const OPERATORS: [&str; 25] = [
    "<<=", "...", "..=", "->*", "<=>", "::", "->", "=>", "++", "--", "<<", "<=", "==", "!=", "&&",
    "||", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "##",
];

/// The longest delimiter that C++ allows in a raw string, as the `x` of `R"x(…)x"`.
const LONGEST_DELIMITER: usize = 16;
/// How many of a directive's tokens are kept: enough to tell whether the next one is its third.
const DIRECTIVE_TOKENS_KEPT: usize = 3;

/// What some text begins with, and its length in bytes.
enum Piece {
    Token(usize),
    SpaceOrComment(usize),
}

pub(super) fn c_family(text: &str) -> Tokens {
    // Lines are spliced before anything else is read, even in a comment.
    let text = text.replace("\r\n", "\n").replace("\\\n", "");

    let mut tokens = Tokens::default();
    let mut rest = text.as_str();
    let mut is_line_start = true;
    // The first tokens of the preprocessor's directive on this line. Empty on any other line.
    let mut directive: Vec<&str> = Vec::new();
    while let Some(first) = rest.chars().next() {
        if first == '\n' {
            end_line(&mut directive, &mut tokens);
            is_line_start = true;
        }
        match c_piece(rest, first, &directive) {
            Piece::SpaceOrComment(length) => rest = &rest[length..],
            Piece::Token(length) => {
                let (token, after) = rest.split_at(length);
                let is_in_a_directive = !directive.is_empty() || (is_line_start && token == "#");
                if is_in_a_directive && directive.len() < DIRECTIVE_TOKENS_KEPT {
                    directive.push(token);
                }
                tokens.push(token);
                is_line_start = false;
                rest = after;
            }
        }
    }
    end_line(&mut directive, &mut tokens);
    tokens
}

/// The end of a line is a token only where it ends a directive.
fn end_line(directive: &mut Vec<&str>, tokens: &mut Tokens) {
    if !directive.is_empty() {
        tokens.push("\n");
        directive.clear();
    }
}

fn c_piece(text: &str, first: char, directive: &[&str]) -> Piece {
    match first {
        _ if first.is_whitespace() => Piece::SpaceOrComment(first.len_utf8()),
        _ if text.starts_with("//") => Piece::SpaceOrComment(line_length(text)),
        _ if text.starts_with("/*") => Piece::SpaceOrComment(length_through(text, 2, "*/")),
        '<' if directive == ["#", "include"] => {
            Piece::Token(quoted_length(text, b'>', Reach::Line))
        }
        '"' | '\'' => Piece::Token(quoted_length(text, first as u8, Reach::Line)),
        _ => Piece::Token(c_token_length(text, directive == ["#", "define"])),
    }
}

fn c_token_length(text: &str, names_a_macro: bool) -> usize {
    let length = word_length(text);
    let (name, rest) = text.split_at(length);
    if matches!(name, "R" | "LR" | "uR" | "UR" | "u8R")
        && let Some(delimiter) = raw_string_delimiter(rest)
    {
        let opening_length = length + delimiter.len() + 2;
        return length_through(text, opening_length, &format!("){delimiter}\""));
    }

    match name.bytes().next() {
        None => operator_length(text),
        // `1'000` is one number, not the start of a character.
        Some(b'0'..=b'9') => text
            .find(|next: char| !is_in_a_word(next) && next != '\'' && next != '.')
            .unwrap_or(text.len()),
        // `#define F(x)` takes an argument, and `#define F (x)` does not.
        Some(_) => length + usize::from(names_a_macro && rest.starts_with('(')),
    }
}

/// The `x` of a text that begins with `"x(`.
fn raw_string_delimiter(text: &str) -> Option<&str> {
    let inside = text.strip_prefix('"')?;
    let length = inside
        .bytes()
        .take(LONGEST_DELIMITER + 1)
        .position(|byte| byte == b'(')?;
    Some(&inside[..length])
}

pub(super) fn rust(text: &str) -> Tokens {
    let mut tokens = Tokens::default();
    let mut rest = text;
    while let Some(first) = rest.chars().next() {
        match rust_piece(rest, first) {
            Piece::SpaceOrComment(length) => rest = &rest[length..],
            Piece::Token(length) => {
                let (token, after) = rest.split_at(length);
                tokens.push(token);
                rest = after;
            }
        }
    }
    tokens
}

fn rust_piece(text: &str, first: char) -> Piece {
    match first {
        _ if first.is_whitespace() => Piece::SpaceOrComment(first.len_utf8()),
        _ if text.starts_with("//") => Piece::SpaceOrComment(line_length(text)),
        _ if text.starts_with("/*") => Piece::SpaceOrComment(nested_comment_length(text)),
        '"' => Piece::Token(quoted_length(text, b'"', Reach::File)),
        // Any other quote begins a lifetime.
        '\'' if text[1..].starts_with('\\') || text.chars().nth(2) == Some('\'') => {
            Piece::Token(quoted_length(text, b'\'', Reach::Line))
        }
        _ => Piece::Token(rust_token_length(text)),
    }
}

fn rust_token_length(text: &str) -> usize {
    let (name, rest) = text.split_at(word_length(text));
    match name {
        // `||` is also a closure's two bars, and `&&` two references.
        "" if text.starts_with(['|', '&']) => 1,
        "" => operator_length(text),
        "r" | "br" | "cr" => {
            let hash_count = rest.bytes().take_while(|byte| *byte == b'#').count();
            let (hashes, after_hashes) = rest.split_at(hash_count);
            let prefix_length = name.len() + hash_count;
            let is_a_raw_string = after_hashes.starts_with('"');
            if is_a_raw_string {
                length_through(text, prefix_length + 1, &format!("\"{hashes}"))
            } else {
                prefix_length
            }
        }
        _ => name.len(),
    }
}

fn nested_comment_length(text: &str) -> usize {
    let bytes = text.as_bytes();
    let mut length = 2;
    let mut depth = 1;
    while depth > 0 && length < bytes.len() {
        match bytes.get(length..length + 2) {
            Some(b"/*") => {
                depth += 1;
                length += 2;
            }
            Some(b"*/") => {
                depth -= 1;
                length += 2;
            }
            _ => length += 1,
        }
    }
    length
}

fn is_in_a_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_' || character == '$'
}

fn word_length(text: &str) -> usize {
    text.find(|character| !is_in_a_word(character))
        .unwrap_or(text.len())
}

/// Without the line feed.
fn line_length(text: &str) -> usize {
    text.find('\n').unwrap_or(text.len())
}

/// Any character that begins none of [`OPERATORS`] is a token by itself.
fn operator_length(text: &str) -> usize {
    let one_character = text.chars().next().map_or(0, char::len_utf8);
    OPERATORS
        .iter()
        .find(|operator| text.starts_with(**operator))
        .map_or(one_character, |operator| operator.len())
}

/// The length up to and with the first `end` after `from`, or all of it.
fn length_through(text: &str, from: usize, end: &str) -> usize {
    text[from..]
        .find(end)
        .map_or(text.len(), |place| from + place + end.len())
}

/// How far a quotation runs if it is not closed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reach {
    Line,
    File,
}

/// For a text whose first byte opens a quotation.
fn quoted_length(text: &str, closing: u8, reach: Reach) -> usize {
    let mut place = 1;
    while let Some(&byte) = text.as_bytes().get(place) {
        match byte {
            b'\n' if reach == Reach::Line => return place,
            b'\\' => place += 2,
            _ if byte == closing => return place + 1,
            _ => place += 1,
        }
    }
    text.len()
}
