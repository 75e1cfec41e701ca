//! Finds the regular expression that goes with a tiktoken vocabulary. A model's code is parsed for
//! it, and never run.

use std::collections::BTreeSet;
use std::path::Path;

use ruff_python_ast::{Expr, Stmt};
use scrutineer_config::Model;

use super::model_files::read_text;
use crate::gates::with_python_syntax;

/// The names under which a model keeps its pattern, after the argument of `tiktoken.Encoding`.
const VARIABLES: [&str; 2] = ["pat_str", "PAT_STR"];

/// The manifest's pattern, or else the only one that the model's Python files spell out.
pub(super) fn find(model: &Model, folder: &Path, file_names: &[String]) -> Result<String, String> {
    if let Some(pattern) = &model.split_pattern {
        return Ok(pattern.clone());
    }

    let mut patterns = BTreeSet::new();
    for name in file_names.iter().filter(|name| name.ends_with(".py")) {
        patterns.extend(patterns_in_file(&folder.join(name)).unwrap_or_default());
    }

    let problem = match patterns.pop_first() {
        Some(pattern) if patterns.is_empty() => return Ok(pattern),
        Some(_) => "its Python files give several values of `pat_str`",
        None => "none of its Python files spells out a `pat_str`",
    };
    Err(format!(
        "the model {} has a tiktoken vocabulary, and {problem}; \
         set `model.split_pattern` to the regular expression that splits its text",
        model.repository
    ))
}

/// `None` for a file that never names the variable, or that is not Python.
fn patterns_in_file(path: &Path) -> Option<Vec<String>> {
    let text = read_text(path).ok()?;
    if !VARIABLES.into_iter().any(|name| text.contains(name)) {
        return None;
    }
    // Python too reads CRLF as a line feed, even inside a string.
    let text = text.replace("\r\n", "\n");
    with_python_syntax(&text, patterns_in_body)
}

fn patterns_in_body(body: &[Stmt]) -> Vec<String> {
    let mut patterns = Vec::new();
    for statement in body {
        match statement {
            Stmt::ClassDef(class) => patterns.extend(patterns_in_body(&class.body)),
            Stmt::Assign(assign) if assign.targets.iter().any(is_pattern_variable) => {
                patterns.extend(constant_text(&assign.value));
            }
            Stmt::AnnAssign(assign) if is_pattern_variable(&assign.target) => {
                patterns.extend(assign.value.as_deref().and_then(constant_text));
            }
            // What came before was only a part of the pattern.
            Stmt::AugAssign(assign) if is_pattern_variable(&assign.target) => patterns.clear(),
            _ => {}
        }
    }
    patterns
}

fn is_pattern_variable(target: &Expr) -> bool {
    target
        .as_name_expr()
        .is_some_and(|name| VARIABLES.contains(&name.id.as_str()))
}

/// The value of a string literal, or of `"|".join([...])` over literals.
fn constant_text(expression: &Expr) -> Option<String> {
    let Expr::Call(call) = expression else {
        return literal(expression).map(str::to_owned);
    };
    let method = call
        .func
        .as_attribute_expr()
        .filter(|method| method.attr.as_str() == "join")?;
    // A long separator between many parts would make far more text than the file holds.
    let separator = literal(&method.value).filter(|separator| separator.len() <= 1)?;
    let elements = match &call.arguments.args[..] {
        [Expr::List(list)] => &list.elts,
        [Expr::Tuple(tuple)] => &tuple.elts,
        _ => return None,
    };
    let parts = elements
        .iter()
        .map(literal)
        .collect::<Option<Vec<&str>>>()?;
    Some(parts.join(separator))
}

fn literal(expression: &Expr) -> Option<&str> {
    expression
        .as_string_literal_expr()
        .map(|string| string.value.to_str())
}
