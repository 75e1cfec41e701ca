//! Parses Python with Ruff's parser, after a check that its tree will not be too deep to hold.

use ruff_python_ast::statement_visitor::{StatementVisitor, walk_body, walk_stmt};
use ruff_python_ast::token::{Token, TokenKind};
use ruff_python_ast::{PySourceType, Stmt};
use ruff_python_parser::parse_unchecked_source;
use ruff_text_size::{Ranged, TextRange, TextSize};

use super::depth::{self, closes_a_bracket, opens_a_bracket};
use super::fingerprint::Tokens;

pub(super) struct Module {
    pub body: Vec<Stmt>,
    /// Without comments, docstrings and spacing.
    pub tokens: Tokens,
}

pub(super) struct Fault {
    pub line: usize,
    pub message: String,
}

impl Fault {
    fn at(bytes: &[u8], offset: usize, message: String) -> Self {
        let before = &bytes[..offset.min(bytes.len())];
        Self {
            line: memchr::memchr_iter(b'\n', before).count() + 1,
            message,
        }
    }
}

pub(super) fn read(bytes: &[u8]) -> Result<Module, Fault> {
    let text = str::from_utf8(bytes)
        .map_err(|error| Fault::at(bytes, error.valid_up_to(), "it is not UTF-8".into()))?;
    depth::check(text).map_err(|too_deep| Fault {
        line: too_deep.line,
        message: too_deep.message.into(),
    })?;

    let parsed = parse_unchecked_source(text, PySourceType::Python);
    let first_error = parsed
        .errors()
        .iter()
        .min_by_key(|error| error.location.start());
    if let Some(error) = first_error {
        let fault = match unclosed_bracket(parsed.tokens(), error.location) {
            Some(bracket) => {
                let message = format!("'{}' was never closed", &text[bracket]);
                Fault::at(bytes, bracket.start().into(), message)
            }
            None => Fault::at(
                bytes,
                error.location.start().into(),
                error.error.to_string(),
            ),
        };
        return Err(fault);
    }

    let tokens = significant_tokens(text, parsed.tokens(), &parsed.syntax().body);
    Ok(Module {
        body: parsed.into_syntax().body.into_iter().collect(),
        tokens,
    })
}

/// Leaves out comments and docstrings, and puts the layout's marks in the place of line ends,
/// semicolons and indentation, so that two ways to lay out the same statements give equal tokens.
fn significant_tokens(text: &str, lexed: &[Token], body: &[Stmt]) -> Tokens {
    let mut layout = Layout::default();
    walk_body(&mut layout, body);
    let mut marks = layout.marks.into_iter().peekable();
    let mut docstrings = layout.docstrings.into_iter().peekable();

    let mut tokens = Tokens::default();
    for token in lexed {
        while let Some(mark) = marks.next_if(|mark| mark.offset <= token.start()) {
            tokens.push(mark.text);
        }
        while docstrings
            .peek()
            .is_some_and(|range| range.end() <= token.start())
        {
            docstrings.next();
        }

        let is_in_a_docstring = docstrings
            .peek()
            .is_some_and(|range| range.start() <= token.start());
        if !is_in_a_docstring && !is_comment_or_layout(token.kind()) {
            tokens.push(&text[token.range()]);
        }
    }
    for mark in marks {
        tokens.push(mark.text);
    }
    tokens
}

fn is_comment_or_layout(kind: TokenKind) -> bool {
    matches!(
        kind,
        TokenKind::Comment
            | TokenKind::NonLogicalNewline
            | TokenKind::Newline
            | TokenKind::Semi
            | TokenKind::Indent
            | TokenKind::Dedent
    )
}

/// What line ends, semicolons and indentation mean, in order.
#[derive(Default)]
struct Layout {
    marks: Vec<Mark>,
    /// Strings that stand alone as statements.
    docstrings: Vec<TextRange>,
}

/// A made-up token, where a statement begins or a block ends.
struct Mark {
    offset: TextSize,
    text: &'static str,
}

const STATEMENT_START: &str = "\n";
const BLOCK_END: &str = "\n<";

impl StatementVisitor<'_> for Layout {
    fn visit_body(&mut self, body: &[Stmt]) {
        walk_body(self, body);
        if let Some(last) = body.last() {
            self.marks.push(Mark {
                offset: last.end(),
                text: BLOCK_END,
            });
        }
    }

    fn visit_stmt(&mut self, statement: &Stmt) {
        match statement {
            Stmt::Expr(alone) if alone.value.is_string_literal_expr() => {
                self.docstrings.push(alone.range)
            }
            _ => {
                self.marks.push(Mark {
                    offset: statement.start(),
                    text: STATEMENT_START,
                });
                walk_stmt(self, statement);
            }
        }
    }
}

/// The last bracket up to `error` that is never closed. The parser stumbles only some lines later,
/// but Python names the bracket's own line, and so does the message.
fn unclosed_bracket(tokens: &[Token], error: TextRange) -> Option<TextRange> {
    let mut open = Vec::new();
    for token in tokens {
        if opens_a_bracket(token.kind()) {
            open.push(token.range());
        } else if closes_a_bracket(token.kind()) {
            open.pop();
        }
    }
    open.into_iter()
        .rfind(|bracket| bracket.start() <= error.start())
}
