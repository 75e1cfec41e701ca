//! Bounds how deep the syntax tree of some Python can be, from its tokens, before it is parsed.

use ruff_python_ast::token::TokenKind;
use ruff_python_parser::{Mode, lexer};

/// CPython's own limits.
const DEEPEST_BRACKETS: usize = 200;
const DEEPEST_INDENTS: usize = 100;
/// Far past what CPython compiles.
const DEEPEST_EXPRESSION: usize = 20_000;

pub(super) struct TooDeep {
    pub line: usize,
    pub message: &'static str,
}

pub(super) fn check(text: &str) -> Result<(), TooDeep> {
    let mut lexer = lexer::lex(text, Mode::Module);
    let mut nesting = Nesting::default();
    let mut line = 1;
    loop {
        let kind = lexer.next_token();
        match kind {
            TokenKind::EndOfFile => return Ok(()),
            TokenKind::Newline | TokenKind::NonLogicalNewline => line += 1,
            _ => {}
        }
        nesting.add(kind);
        if let Some(message) = nesting.broken_limit() {
            return Err(TooDeep { line, message });
        }
    }
}

pub(super) fn opens_a_bracket(kind: TokenKind) -> bool {
    matches!(kind, TokenKind::Lpar | TokenKind::Lsqb | TokenKind::Lbrace)
}

pub(super) fn closes_a_bracket(kind: TokenKind) -> bool {
    matches!(kind, TokenKind::Rpar | TokenKind::Rsqb | TokenKind::Rbrace)
}

#[derive(Default)]
struct Nesting {
    indents: usize,
    open_brackets: Vec<OpenBracket>,
    item: Item,
}

#[derive(Default)]
struct OpenBracket {
    /// The item that the bracket is part of. It goes on when the bracket closes.
    outer: Item,
    /// The depth of the deepest item that has ended inside it.
    deepest_item: usize,
}

/// The tokens since the last comma, opening bracket or start of a statement.
#[derive(Default)]
struct Item {
    /// Each may be a level of the tree.
    tokens: usize,
    /// Each is a level that outlasts a comma, since commas also part its parameters.
    lambdas: usize,
    /// The depth of the deepest pair of brackets in it.
    deepest_inside: usize,
}

impl Item {
    fn depth(&self) -> usize {
        self.tokens + self.lambdas + self.deepest_inside
    }
}

impl Nesting {
    fn add(&mut self, kind: TokenKind) {
        match kind {
            TokenKind::Indent => self.indents += 1,
            TokenKind::Dedent => self.indents = self.indents.saturating_sub(1),
            TokenKind::Newline => self.item = Item::default(),
            TokenKind::NonLogicalNewline | TokenKind::Comment | TokenKind::String => {}
            TokenKind::Comma | TokenKind::Semi => self.end_item(),
            TokenKind::Lambda => self.item.lambdas += 1,
            _ if opens_a_bracket(kind) => self.open_bracket(),
            _ if closes_a_bracket(kind) => self.close_bracket(),
            _ => self.item.tokens += 1,
        }
    }

    fn end_item(&mut self) {
        if let Some(bracket) = self.open_brackets.last_mut() {
            bracket.deepest_item = bracket.deepest_item.max(self.item.depth());
        }
        self.item = Item {
            lambdas: self.item.lambdas,
            ..Item::default()
        };
    }

    fn open_bracket(&mut self) {
        let outer = std::mem::take(&mut self.item);
        self.open_brackets.push(OpenBracket {
            outer,
            deepest_item: 0,
        });
    }

    fn close_bracket(&mut self) {
        // One that was never opened is left for the parser to refuse.
        let bracket = self.open_brackets.pop().unwrap_or_default();
        let inside = self.item.depth().max(bracket.deepest_item);
        self.item = bracket.outer;
        self.item.tokens += 1;
        self.item.deepest_inside = self.item.deepest_inside.max(inside);
    }

    fn broken_limit(&self) -> Option<&'static str> {
        if self.open_brackets.len() > DEEPEST_BRACKETS {
            Some("too many nested brackets")
        } else if self.indents > DEEPEST_INDENTS {
            Some("too many levels of indentation")
        } else if self.item.depth() > DEEPEST_EXPRESSION {
            Some("an expression is too long to compile")
        } else {
            None
        }
    }
}
