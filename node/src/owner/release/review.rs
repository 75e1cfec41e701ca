//! The copy of each patch that its owner reads, in which no character can hide code.

use scrutineer_config::steers_a_terminal;
use scrutineer_evaluator::Trees;

use super::folder;
use super::series::Series;
use crate::host::errors::CommandError;

pub(super) struct ReviewCopy {
    /// Its name in the release's folder.
    pub file: String,
    pub text: String,
    /// The numbers of the lines in which something is escaped.
    escaped_lines: Vec<usize>,
}

/// One for each commit.
pub(super) async fn copies(
    trees: &Trees,
    series: &Series,
) -> Result<Vec<ReviewCopy>, CommandError> {
    let mut copies = Vec::new();
    for (place, commit) in series.commits.iter().enumerate() {
        // A commit does not show the lines that it keeps from the winner which it replaces.
        let whole = trees.diff(&commit.beneath, &commit.tree).await?;
        let file = folder::review_file(place, &commit.win);
        copies.push(ReviewCopy::of(file, &whole));
    }
    Ok(copies)
}

impl ReviewCopy {
    fn of(file: String, diff: &[u8]) -> Self {
        let mut text = String::new();
        let mut escaped_lines = Vec::new();
        for (index, line) in diff.split_inclusive(|byte| *byte == b'\n').enumerate() {
            let shown = visible(line);
            if shown.as_bytes() != line {
                escaped_lines.push(index + 1);
            }
            text.push_str(&shown);
        }
        Self {
            file,
            text,
            escaped_lines,
        }
    }

    /// `None` if nothing is escaped.
    pub fn warning(&self) -> Option<String> {
        let first = self.escaped_lines.first()?;
        Some(format!(
            "{} has characters that can hide code in {} line(s), first in line {first}. They are \
             written there as <U+…> or <0x…>. Python begins a new line at <U+000D>, even in a \
             comment.",
            self.file,
            self.escaped_lines.len()
        ))
    }
}

/// An escape such as `\r` would pass for the source's own text, so these have another form.
fn visible(line: &[u8]) -> String {
    let ending = match line {
        [.., b'\r', b'\n'] => "\r\n",
        [.., b'\n'] => "\n",
        _ => "",
    };
    let body = &line[..line.len() - ending.len()];

    let mut shown = String::new();
    for chunk in body.utf8_chunks() {
        for character in chunk.valid().chars() {
            if character != '\t' && steers_a_terminal(character) {
                shown += &format!("<U+{:04X}>", u32::from(character));
            } else {
                shown.push(character);
            }
        }
        for byte in chunk.invalid() {
            shown += &format!("<0x{byte:02X}>");
        }
    }
    shown + ending
}

#[cfg(test)]
mod tests {
    use super::*;

    fn copy_of(diff: &[u8]) -> ReviewCopy {
        ReviewCopy::of("review/a.diff".to_owned(), diff)
    }

    #[test]
    fn tabs_line_endings_and_other_scripts_stay_as_they_are() {
        let diff = "+\tname = 'é 速 \\r'\r\n+\r\n\n-last";

        let copy = copy_of(diff.as_bytes());

        assert_eq!(copy.text, diff);
        assert_eq!(copy.warning(), None);
    }

    #[test]
    fn whatever_could_hide_code_is_shown_and_warned_of() {
        for (hidden, shown) in [
            ("\r".as_bytes(), "<U+000D>"),
            ("\x1b".as_bytes(), "<U+001B>"),
            ("\x08".as_bytes(), "<U+0008>"),
            ("\u{9b}".as_bytes(), "<U+009B>"),
            ("\u{61c}".as_bytes(), "<U+061C>"),
            ("\u{202e}".as_bytes(), "<U+202E>"),
            ("\u{2066}".as_bytes(), "<U+2066>"),
            (b"\x9b".as_slice(), "<0x9B>"),
        ] {
            let parts: [&[u8]; 5] = [b" a\n+# b", hidden, b"c", hidden, b"\r\n"];

            let copy = copy_of(&parts.concat());

            assert_eq!(copy.text, format!(" a\n+# b{shown}c{shown}\r\n"));
            let warning = copy.warning().unwrap();
            assert!(warning.contains("1 line(s), first in line 2"), "{warning}");
        }
    }
}
