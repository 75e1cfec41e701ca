//! Parses Python with Ruff's parser, after a check that its tree will not be too deep to hold.

use ruff_python_ast::statement_visitor::{StatementVisitor, walk_body, walk_stmt};
use ruff_python_ast::token::{Token, TokenKind};
use ruff_python_ast::{PySourceType, Stmt};
use ruff_python_parser::{Mode, lexer, parse_unchecked_source};
use ruff_text_size::{Ranged, TextRange, TextSize};

use super::fingerprint::Tokens;

/// CPython's own limits.
const DEEPEST_BRACKETS: usize = 200;
const DEEPEST_INDENTS: usize = 100;
/// Far past what CPython compiles.
const DEEPEST_EXPRESSION: usize = 20_000;

pub(super) struct Module {
    pub body: Vec<Stmt>,
    /// Without comments, docstrings and spacing.
    pub tokens: Tokens,
}

pub(super) struct Fault {
    pub line: usize,
    pub message: String,
}

pub(super) fn read(bytes: &[u8]) -> Result<Module, Fault> {
    let fault = |offset: usize, message: String| Fault {
        line: bytes[..offset.min(bytes.len())]
            .iter()
            .filter(|byte| **byte == b'\n')
            .count()
            + 1,
        message,
    };
    let text = str::from_utf8(bytes)
        .map_err(|error| fault(error.valid_up_to(), "it is not UTF-8".into()))?;
    check_depth(text)?;
    let parsed = parse_unchecked_source(text, PySourceType::Python);
    if let Some(error) = parsed
        .errors()
        .iter()
        .min_by_key(|error| error.location.start())
    {
        return Err(match never_closed(parsed.tokens(), error.location) {
            Some(bracket) => fault(
                bracket.start().into(),
                format!("'{}' was never closed", &text[bracket]),
            ),
            None => fault(error.location.start().into(), error.error.to_string()),
        });
    }

    let mut layout = Layout::default();
    walk_body(&mut layout, &parsed.syntax().body);
    let (mut marks, mut docstrings) = (
        layout.marks.into_iter().peekable(),
        layout.docstrings.into_iter().peekable(),
    );
    let mut tokens = Tokens::default();
    for token in parsed.tokens() {
        std::iter::from_fn(|| marks.next_if(|(at, _)| *at <= token.start()))
            .for_each(|(_, mark)| tokens.push(mark));
        while docstrings
            .next_if(|range| range.end() <= token.start())
            .is_some()
        {}
        match token.kind() {
            TokenKind::Comment
            | TokenKind::NonLogicalNewline
            | TokenKind::Newline
            | TokenKind::Semi => {}
            TokenKind::Indent | TokenKind::Dedent => {}
            _ if docstrings
                .peek()
                .is_some_and(|range| range.start() <= token.start()) => {}
            _ => tokens.push(&text[token.range()]),
        }
    }
    marks.for_each(|(_, mark)| tokens.push(mark));
    Ok(Module {
        body: parsed.into_syntax().body.into_iter().collect(),
        tokens,
    })
}

/// What line ends, semicolons and indentation mean, in order.
#[derive(Default)]
struct Layout {
    /// Where each statement begins and each block ends.
    marks: Vec<(TextSize, &'static str)>,
    /// Strings that stand alone as statements.
    docstrings: Vec<TextRange>,
}

impl StatementVisitor<'_> for Layout {
    fn visit_body(&mut self, body: &[Stmt]) {
        walk_body(self, body);
        self.marks
            .extend(body.last().map(|last| (last.end(), "\n<")));
    }

    fn visit_stmt(&mut self, statement: &Stmt) {
        match statement {
            Stmt::Expr(alone) if alone.value.is_string_literal_expr() => {
                self.docstrings.push(alone.range)
            }
            _ => {
                self.marks.push((statement.start(), "\n"));
                walk_stmt(self, statement);
            }
        }
    }
}

fn nesting(kind: TokenKind) -> i8 {
    match kind {
        TokenKind::Lpar | TokenKind::Lsqb | TokenKind::Lbrace => 1,
        TokenKind::Rpar | TokenKind::Rsqb | TokenKind::Rbrace => -1,
        _ => 0,
    }
}

/// The parser stumbles some lines after such a bracket. Python names the bracket's own line, and so does this.
fn never_closed(tokens: &[Token], error: TextRange) -> Option<TextRange> {
    let mut open = Vec::new();
    for token in tokens {
        match nesting(token.kind()) {
            1 => open.push(token.range()),
            -1 => _ = open.pop(),
            _ => {}
        }
    }
    open.into_iter()
        .rfind(|bracket| bracket.start() <= error.start())
}

/// Within one pair of brackets, or one statement.
#[derive(Default)]
struct Level {
    /// Each token since the last comma may be a level of the tree, and each `lambda` is one whatever follows.
    run: usize,
    lambdas: usize,
    deepest_inside: usize,
}

fn check_depth(text: &str) -> Result<(), Fault> {
    let (mut lexer, mut outer, mut level) =
        (lexer::lex(text, Mode::Module), Vec::new(), Level::default());
    let (mut line, mut indents) = (1, 0_usize);
    let depth = |level: &Level| level.run + level.lambdas + level.deepest_inside;
    let mut deepest = Vec::new();
    loop {
        let kind = lexer.next_token();
        match (kind, nesting(kind)) {
            (TokenKind::EndOfFile, _) => return Ok(()),
            (TokenKind::Indent, _) => indents += 1,
            (TokenKind::Dedent, _) => indents = indents.saturating_sub(1),
            (TokenKind::Newline, _) => (line, level) = (line + 1, Level::default()),
            (TokenKind::NonLogicalNewline, _) => line += 1,
            (TokenKind::Comment | TokenKind::String, _) => {}
            (TokenKind::Comma | TokenKind::Semi, _) => {
                deepest
                    .last_mut()
                    .into_iter()
                    .for_each(|most: &mut usize| *most = depth(&level).max(*most));
                level = Level {
                    lambdas: level.lambdas,
                    ..Level::default()
                };
            }
            (TokenKind::Lambda, _) => level.lambdas += 1,
            (_, 1) => {
                outer.push(std::mem::take(&mut level));
                deepest.push(0);
            }
            (_, -1) => {
                let inside = depth(&level).max(deepest.pop().unwrap_or(0));
                level = outer.pop().unwrap_or_default();
                (level.run, level.deepest_inside) =
                    (level.run + 1, level.deepest_inside.max(inside));
            }
            _ => level.run += 1,
        }
        let message = match () {
            () if outer.len() > DEEPEST_BRACKETS => "too many nested brackets",
            () if indents > DEEPEST_INDENTS => "too many levels of indentation",
            () if depth(&level) > DEEPEST_EXPRESSION => "an expression is too long to compile",
            () => continue,
        };
        return Err(Fault {
            line,
            message: message.into(),
        });
    }
}
