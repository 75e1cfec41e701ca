//! Reads and writes a file's name as the headers of a diff spell it.

use std::sync::LazyLock;

use regex::Regex;

use super::lines::Sides;

/// Bounds the search for the space that parts the two names after `diff --git`.
const MOST_SPACES: usize = 64;

/// After a tab, or after the spaces that an editor made of it.
static TIMESTAMP: LazyLock<Regex> = LazyLock::new(|| {
    crate::pattern(r"\t.*$| +\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(?:\.\d+)?(?: [+-]\d{4})?$")
});

/// The name in what follows `---` or `+++`.
pub(super) fn name_in(side: &str) -> Option<String> {
    unquote(TIMESTAMP.replace(side, "").trim_end_matches(' '))
}

pub(super) fn names_in(sides: Sides<&str>) -> Option<Sides<String>> {
    Some(Sides {
        old: name_in(sides.old)?,
        new: name_in(sides.new)?,
    })
}

/// The two names after `diff --git`. A name may hold spaces, so they are parted at the space that
/// leaves the same path on both sides.
pub(super) fn split_git_names(names: &str) -> Option<Sides<String>> {
    let mut spaces = names.match_indices(' ').take(MOST_SPACES);
    spaces.find_map(|(space, _)| {
        let old = unquote(&names[..space])?;
        let new = unquote(&names[space + 1..])?;
        is_same_path(&old, &new).then_some(Sides { old, new })
    })
}

/// Whether they are equal, or differ only in a prefix such as `a/` and `b/`.
fn is_same_path(old: &str, new: &str) -> bool {
    match (old.split_once('/'), new.split_once('/')) {
        (Some((_, old_path)), Some((_, new_path))) => old_path == new_path,
        _ => old == new,
    }
}

/// For a path that holds no control character.
pub(super) fn quote(path: &str) -> String {
    let escaped = path.replace('\\', "\\\\").replace('"', "\\\"");
    format!("\"{escaped}\"")
}

/// Undoes C's quoting, which git and diff use for unusual names.
pub(super) fn unquote(name: &str) -> Option<String> {
    let Some(quoted) = name.strip_prefix('"') else {
        return Some(name.into());
    };
    let mut rest = quoted.strip_suffix('"')?.as_bytes();
    let mut bytes = Vec::new();
    while let Some(&byte) = rest.split_off_first() {
        let unescaped = match (byte, rest) {
            (b'"', _) => return None,
            (b'\\', [b'0'..=b'3', ..]) => {
                let octal = str::from_utf8(rest.split_off(..3)?).ok()?;
                u8::from_str_radix(octal, 8).ok()?
            }
            (b'\\', _) => match *rest.split_off_first()? {
                escaped @ (b'"' | b'\\') => escaped,
                // Each of the others is a control character, which no path may hold.
                _ => b'\t',
            },
            _ => byte,
        };
        bytes.push(unescaped);
    }
    String::from_utf8(bytes).ok()
}
