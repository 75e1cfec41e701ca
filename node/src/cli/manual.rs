//! Holds the README and docs/ to the command line as it is.

use std::path::{Path, PathBuf};

use clap::{CommandFactory, Parser};

use super::Arguments;

const HOTKEY: &str = "5GrwvaEF5zXb26Fz9rcQpDWS57CtERHpNehXCPcNoHGKutQY";

fn pages() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let files = root
        .join("docs")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let pages = files
        .filter(|path| path.extension() == Some("md".as_ref()))
        .chain([root.join("README.md")]);
    pages
        .map(|path| (path.clone(), std::fs::read_to_string(path).unwrap()))
        .collect()
}

/// The words of each `scrutineer` command in a page's shell blocks, with a whole hotkey for a shortened one.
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
    let whole = |word: String| match word.split_once('…') {
        Some((start, rest)) if start.starts_with('5') => format!("{HOTKEY}{rest}"),
        _ => word,
    };
    let words = |line| {
        shlex::split(line)
            .unwrap()
            .into_iter()
            .take_while(|word| !word.starts_with('>'))
    };
    lines
        .filter(|line| line.starts_with("scrutineer "))
        .map(|line| words(line).map(whole).collect())
        .collect()
}

#[test]
fn every_command_in_the_manual_parses() {
    let mut parsed = 0;
    // tests/tests/guides.rs gives the guides' variables their values, and runs them.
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

#[test]
fn the_manual_names_every_flag() {
    let manual = String::from_iter(pages().into_iter().map(|(_, page)| page));
    let words = Vec::from_iter(
        manual.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-'),
    );
    let (mut commands, mut missing) = (vec![Arguments::command()], Vec::new());
    while let Some(command) = commands.pop() {
        let flags = command
            .get_arguments()
            .filter_map(clap::Arg::get_long)
            .map(|flag| format!("--{flag}"));
        missing.extend(
            flags
                .filter(|flag| !words.contains(&&**flag))
                .map(|flag| format!("{command} {flag}")),
        );
        commands.extend(command.get_subcommands().cloned());
    }
    assert_eq!(missing, [""; 0]);
}
