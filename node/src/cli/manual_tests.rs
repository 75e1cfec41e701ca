//! Holds the README and docs/ to the command line as it is.

use std::path::{Path, PathBuf};

use clap::Parser;

use super::Arguments;

const HOTKEY: &str = "5GrwvaEF5zXb26Fz9rcQpDWS57CtERHpNehXCPcNoHGKutQY";

fn pages() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let files = ["docs", "docs/reference"]
        .into_iter()
        .flat_map(|folder| root.join(folder).read_dir().unwrap())
        .map(|entry| entry.unwrap().path());
    let pages = files
        .filter(|path| path.extension() == Some("md".as_ref()))
        .chain([root.join("README.md")]);
    pages
        .map(|path| (path.clone(), std::fs::read_to_string(path).unwrap()))
        .collect()
}

/// The words of each `scrutineer` command in a page's shell blocks.
fn commands(page: &str) -> Vec<Vec<String>> {
    let blocks = page
        .split("```sh\n")
        .skip(1)
        .map(|block| block.split("```").next().unwrap());
    let script = String::from_iter(blocks).replace("\\\n", " ");
    let lines = script.lines().map(|line| {
        line.trim_start_matches("sudo ")
            .trim_start_matches("-u scrutineer ")
    });
    lines
        .filter(|line| line.starts_with("scrutineer "))
        .map(words)
        .collect()
}

/// Up to a redirection.
fn words(line: &str) -> Vec<String> {
    let words = shlex::split(line).unwrap().into_iter();
    words
        .take_while(|word| !word.starts_with('>'))
        .map(with_a_whole_hotkey)
        .collect()
}

fn with_a_whole_hotkey(word: String) -> String {
    match word.split_once('…') {
        Some((start, rest)) if start.starts_with('5') => format!("{HOTKEY}{rest}"),
        _ => word,
    }
}

#[test]
fn every_command_in_the_manual_parses() {
    let mut parsed = 0;
    // The whole-system tests give the guides' variables their values, and run them.
    for (path, page) in pages()
        .iter()
        .filter(|(path, _)| !path.to_string_lossy().ends_with("-guide.md"))
    {
        for words in commands(page) {
            let error = Arguments::try_parse_from(&words)
                .err()
                .filter(clap::Error::use_stderr);
            assert!(
                error.is_none(),
                "{}: {}\n{}",
                path.display(),
                words.join(" "),
                error.unwrap()
            );
            parsed += 1;
        }
    }
    assert!(parsed > 30, "only {parsed} commands were found");
}
