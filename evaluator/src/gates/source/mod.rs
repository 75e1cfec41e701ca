//! Reads the changed files as source: Python must parse and keep its API, and the tokens give the fingerprint.

mod fingerprint;
mod native;
mod python;
mod surface;

use fingerprint::{Fingerprint, Tokens};
use ruff_python_ast::Stmt;
use scrutineer_config::Globs;
use scrutineer_report::{Failure, Inspection, Reason};

use super::Change;
use crate::OrHostFault;

/// Syntax trees are dropped by recursion, and may be as deep as [`python`] allows.
const STACK_BYTES: usize = 256 << 20;

pub(super) fn inspect(changes: &[Change], api: &Globs) -> Result<Inspection, Failure> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn_scoped(scope, || read_all(changes, api));
        let outcome = thread.or_host_fault("start a thread")?.join();
        outcome.map_err(|_| Failure::new(Reason::GateTimeout, "the parser failed on it"))?
    })
}

/// Lends a module's statements to `read`, on a stack that can hold them. `None` if it cannot be parsed.
pub(crate) fn with_python_syntax<T: Send>(text: &str, read: fn(&[Stmt]) -> T) -> Option<T> {
    std::thread::scope(|scope| {
        let builder = std::thread::Builder::new().stack_size(STACK_BYTES);
        let thread = builder.spawn_scoped(scope, move || {
            let module = python::read(text.as_bytes()).ok()?;
            Some(read(&module.body))
        });
        thread.ok()?.join().ok()?
    })
}

fn read_all(changes: &[Change], api: &Globs) -> Result<Inspection, Failure> {
    let mut fingerprint = Fingerprint::default();
    for change in changes {
        let [before, after] = match change.path.rsplit_once('.').map(|(_, extension)| extension) {
            Some("py" | "pyi") => read_python(change, api.matches(&change.path))?,
            extension => [&change.before, &change.content]
                .map(|bytes| read_other(extension, bytes.as_deref())),
        };
        fingerprint.add(change, &before, &after);
    }
    Ok(fingerprint.finish(changes.iter().map(|change| change.path.clone()).collect()))
}

fn read_other(extension: Option<&str>, bytes: Option<&[u8]>) -> Tokens {
    let text = String::from_utf8_lossy(bytes.unwrap_or_default());
    let text = text.trim_start_matches('\u{feff}');
    match extension.unwrap_or_default() {
        "c" | "cc" | "cpp" | "cxx" | "c++" | "cu" | "cuh" | "h" | "hh" | "hpp" | "hxx" | "hip"
        | "inc" | "inl" | "ipp" | "tpp" => native::c_family(text),
        "rs" => native::rust(text),
        "json" => native::c_family(text),
        "md" | "rst" => Tokens::default(),
        "cmake" | "txt" | "toml" | "cfg" => text
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty() && !line.starts_with("# "))
            .collect(),
        // Spacing may mean anything in a language that is not known, so only the ends of lines are let go.
        _ => text
            .lines()
            .map(str::trim_end)
            .filter(|line| !line.is_empty())
            .collect(),
    }
}

fn read_python(change: &Change, is_api: bool) -> Result<[Tokens; 2], Failure> {
    let Ok(before) = python::read(change.before.as_deref().unwrap_or_default()) else {
        // It was never Python that runs, but a template or a test's input.
        return Ok(
            [&change.before, &change.content].map(|bytes| read_other(None, bytes.as_deref()))
        );
    };
    let after = python::read(change.content.as_deref().unwrap_or_default());
    let after = after.map_err(|fault| {
        Failure::new(
            Reason::SyntaxError,
            format!("{}:{}: {}", change.path, fault.line, fault.message),
        )
    })?;
    if is_api {
        let removed = surface::removed(
            &before.body,
            &after.body,
            change.path.ends_with("__init__.py"),
        );
        if change.content.is_none() {
            return Err(Failure::new(
                Reason::ApiRemoved,
                format!("{}: the whole module", change.path),
            ));
        } else if !removed.is_empty() {
            return Err(Failure::new(
                Reason::ApiRemoved,
                format!("{}: {}", change.path, removed.join(", ")),
            ));
        }
    }
    Ok([before.tokens, after.tokens])
}
