//! Rewrites the two operators that MiniJinja evaluates otherwise than Python, and has no hook for.
//!
//! | written | becomes | because in Python |
//! |---|---|---|
//! | `a.items` | `a.python_attribute("items")` | a dictionary's method hides its key |
//! | `a["items"]` | `a.python_item("items")` | the method stands in for a missing key |
//! | `a + b` | `python_sum(a, b)` | a text is escaped when it is added to a `safe` one |

use std::mem::take;

use regex::Regex;

use crate::pattern;

/// Comments and raw blocks are matched too, so that nothing in them is taken for a tag.
const OPENER: &str = concat!(
    r"(?s)\{#.*?#\}",
    r"|\{%[-+]?\s*raw\s*[-+]?%\}.*?\{%[-+]?\s*endraw",
    r"|(?P<tag>\{\{[-+]?|\{%[-+]?\s*\w+)",
);
const CLOSERS: [&str; 6] = ["}}", "-}}", "+}}", "%}", "-%}", "+%}"];
/// With the space before it: a quoted text, a subscript by a name, a number with an exponent, a
/// word with any dot before it, or one other character.
const TOKEN: &str = concat!(
    r#"(?s)\s*(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"#,
    r#"|\[["']\w+["']\]"#,
    r"|[\d.]+[eE][-+]\d+",
    r"|\.?\w+",
    r"|.)",
);
const DICTIONARY_METHODS: [&str; 5] = ["items", "keys", "values", "get", "copy"];
/// The tokens that bind less tightly than `+`.
const SEPARATORS: [&str; 13] = [
    ",",
    ":",
    "=",
    "!",
    "<",
    ">",
    "if",
    "else",
    "and",
    "or",
    "not",
    "in",
    "recursive",
];

/// Whatever is not valid Jinja stays invalid, for the compiler to refuse.
pub(super) fn rewritten(source: &str) -> String {
    let opener = pattern(OPENER);
    let token = pattern(TOKEN);
    let methods = methods_in(source);
    let marks_texts_safe = pattern(r"\|\s*(?:safe|e|escape)\b").is_match(source);

    let mut result = String::new();
    let mut rest = source;
    while let Some(found) = opener.captures(rest) {
        let end = found.get(0).map_or(rest.len(), |whole| whole.end());
        result.push_str(&rest[..end]);
        rest = &rest[end..];
        if found.name("tag").is_none() {
            continue;
        }

        let tokens = tokens_of_tag(rest, &token);
        rest = &rest[tokens.concat().len()..];
        let tokens = with_methods(&tokens, &methods);
        if marks_texts_safe {
            result.push_str(&with_sums(&tokens));
        } else {
            result.push_str(&tokens.concat());
        }
    }
    result + rest
}

/// A name that the template assigns to is a namespace's field, and a namespace has no methods.
fn methods_in(source: &str) -> Vec<&'static str> {
    let mut methods = DICTIONARY_METHODS.to_vec();
    for found in pattern(r"[.(,]\s*(\w+)\s*=[^=]").captures_iter(source) {
        let assigned = &found[1];
        methods.retain(|name| *name != assigned);
    }
    methods
}

/// `text` begins just inside a tag. The tag's end is not among the tokens.
fn tokens_of_tag<'a>(text: &'a str, token: &Regex) -> Vec<&'a str> {
    let mut tokens = Vec::new();
    let mut depth: usize = 0;
    for found in token.find_iter(text) {
        let ahead = text[found.start()..].trim_start();
        if depth == 0 && CLOSERS.iter().any(|closer| ahead.starts_with(*closer)) {
            break;
        }
        match found.as_str().trim() {
            "(" | "[" | "{" => depth += 1,
            ")" | "]" | "}" => depth = depth.saturating_sub(1),
            _ => {}
        }
        tokens.push(found.as_str());
    }
    tokens
}

fn with_methods(tokens: &[&str], methods: &[&str]) -> Vec<String> {
    let mut changed = Vec::new();
    let mut follows_a_value = false;
    for (place, token) in tokens.iter().enumerate() {
        let is_called = tokens.get(place + 1).is_some_and(|next| next.trim() == "(");
        let lookup = method_lookup(token.trim(), methods);
        match lookup {
            Some(lookup) if follows_a_value && !is_called => changed.push(lookup),
            _ => changed.push((*token).to_owned()),
        }
        follows_a_value = ends_a_value(token.trim());
    }
    changed
}

/// What takes the place of a token that names one of these methods.
fn method_lookup(token: &str, methods: &[&str]) -> Option<String> {
    let (lookup, name) = match token.strip_prefix('.') {
        Some(name) => ("python_attribute", name),
        None => {
            let quoted = token.strip_prefix('[')?;
            ("python_item", quoted.trim_matches(['"', '\'', ']']))
        }
    };
    methods
        .contains(&name)
        .then(|| format!(".{lookup}(\"{name}\")"))
}

/// After any other token, a square bracket opens a list.
fn ends_a_value(token: &str) -> bool {
    let is_word = token.ends_with(|last: char| last.is_alphanumeric() || last == '_');
    token.ends_with([')', ']', '}']) || (is_word && !SEPARATORS.contains(&token))
}

fn with_sums(tokens: &[String]) -> String {
    let mut outer_levels: Vec<Level> = Vec::new();
    let mut level = Level::default();
    for token in tokens {
        match token.trim() {
            "(" | "[" | "{" => {
                level.term.push_str(token);
                outer_levels.push(take(&mut level));
            }
            ")" | "]" | "}" => {
                let inside = level.into_text();
                level = outer_levels.pop().unwrap_or_default();
                level.term.push_str(&inside);
                level.term.push_str(token);
            }
            _ => level.add(token),
        }
    }

    if outer_levels.is_empty() {
        level.into_text()
    } else {
        tokens.concat()
    }
}

/// What has been read of a tag, or of the text within one pair of brackets.
#[derive(Default)]
struct Level {
    /// Up to the last separator.
    finished: String,
    /// Since then, up to the last `+`.
    earlier_terms: Vec<String>,
    term: String,
    /// With a subtraction or a test among them, the terms are not all texts.
    is_left_alone: bool,
}

impl Level {
    fn add(&mut self, token: &str) {
        match token.trim() {
            "+" => {
                self.term.push_str(token.trim_end_matches('+'));
                self.earlier_terms.push(take(&mut self.term));
            }
            word if SEPARATORS.contains(&word) => {
                self.end_expression();
                self.finished.push_str(token);
            }
            word => {
                self.is_left_alone |= matches!(word, "-" | "is");
                self.term.push_str(token);
            }
        }
    }

    fn end_expression(&mut self) {
        let mut terms = take(&mut self.earlier_terms);
        terms.push(take(&mut self.term));

        let is_a_sum = terms.len() > 1 && terms.iter().all(|term| !term.trim().is_empty());
        let expression = if is_a_sum && !self.is_left_alone {
            format!(" python_sum({})", terms.join(","))
        } else {
            terms.join("+")
        };
        self.finished.push_str(&expression);
        self.is_left_alone = false;
    }

    fn into_text(mut self) -> String {
        self.end_expression();
        self.finished
    }
}
