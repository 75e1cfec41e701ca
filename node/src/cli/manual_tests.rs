//! Holds the manual's commands to the command line as it is, and its links to what they name.

use std::path::{Path, PathBuf};

use clap::Parser;

use super::Arguments;

const HOTKEY: &str = "5GrwvaEF5zXb26Fz9rcQpDWS57CtERHpNehXCPcNoHGKutQY";

/// These hold every page and source file, but for those at the top of the repository.
const FOLDERS: [&str; 9] = [
    "chain",
    "config",
    "docs",
    "evaluator",
    "examples",
    "node",
    "scripts",
    "tests",
    "weights",
];
/// Recordings are in other programs' words, and Python's caches may be stale.
const PASSED_OVER: [&str; 2] = ["fixtures", "__pycache__"];

fn root() -> PathBuf {
    let node = Path::new(env!("CARGO_MANIFEST_DIR"));
    node.parent().unwrap().to_owned()
}

fn entries_of(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().unwrap();
    entries.map(|entry| entry.unwrap().path()).collect()
}

/// Each with its path.
fn text_files() -> Vec<(PathBuf, String)> {
    let mut waiting = entries_of(&root());
    waiting.retain(|path| path.is_file());
    waiting.extend(FOLDERS.map(|folder| root().join(folder)));

    let mut files = Vec::new();
    while let Some(path) = waiting.pop() {
        if PASSED_OVER.iter().any(|name| path.ends_with(name)) {
            continue;
        }
        if path.is_dir() {
            waiting.extend(entries_of(&path));
        } else if let Ok(text) = std::fs::read_to_string(&path) {
            files.push((path, text));
        }
    }
    files
}

/// Markdown in a `src` folder is no page. It is checked as part of the page that is made from it.
fn pages() -> Vec<(PathBuf, String)> {
    let mut files = text_files();
    files.retain(|(path, _)| {
        let mut parts = path.strip_prefix(root()).unwrap().iter();
        let is_source = parts.any(|part| part == "src");
        path.extension() == Some("md".as_ref()) && !is_source
    });
    files
}

/// The whole-system tests give a walk-through's variables their values, and run it.
fn without_its_walk_through(page: &str) -> String {
    let sections = page.split("\n## ");
    let others = sections.filter(|section| !section.starts_with("Walk-through\n"));
    Vec::from_iter(others).join("\n## ")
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

/// A page's lines outside its fenced blocks.
fn prose(page: &str) -> Vec<&str> {
    let mut lines = Vec::new();
    let mut is_fenced = false;
    for line in page.lines() {
        if line.trim_start().starts_with("```") {
            is_fenced = !is_fenced;
        } else if !is_fenced {
            lines.push(line);
        }
    }
    lines
}

/// The anchor that GitHub gives a heading.
fn anchor_of(heading: &str) -> String {
    let title = heading.trim_start_matches('#').trim();
    let mut anchor = title.to_lowercase().replace(' ', "-");
    anchor.retain(|letter| letter.is_alphanumeric() || "-_".contains(letter));
    anchor
}

fn has_anchor(page: &str, anchor: &str) -> bool {
    let mut lines = prose(page).into_iter();
    lines.any(|line| line.starts_with('#') && anchor_of(line) == anchor)
}

/// The targets of a page's links and pictures, but for those on the web.
fn relative_links(page: &str) -> Vec<&str> {
    let mut links = Vec::new();
    for line in prose(page) {
        for rest in line.split("](").skip(1) {
            let target = rest.split(')').next().unwrap();
            if !target.contains("://") {
                links.push(target);
            }
        }
    }
    links
}

/// The pages under `docs` that a text names, each with any anchor.
fn named_pages(text: &str) -> Vec<&str> {
    let is_of_a_link = |letter: char| letter.is_alphanumeric() || "/-_.#".contains(letter);
    let mut named = Vec::new();
    for (start, _) in text.match_indices("docs/") {
        let mut words = text[start..].split(|letter| !is_of_a_link(letter));
        let link = words.next().unwrap().trim_end_matches('.');
        if link.contains(".md") {
            named.push(link);
        }
    }
    named
}

/// Whether `link` leads from the file at `from` to a file or a folder, and to any heading it names.
fn resolves(from: &Path, link: &str) -> bool {
    let (name, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if name.is_empty() {
        from.to_owned()
    } else {
        from.with_file_name(name)
    };
    if anchor.is_empty() {
        return target.exists();
    }
    std::fs::read_to_string(target).is_ok_and(|page| has_anchor(&page, anchor))
}

#[test]
fn every_command_in_the_manual_parses() {
    let mut parsed = 0;
    for (path, page) in pages() {
        for words in commands(&without_its_walk_through(&page)) {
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
    assert!(parsed > 20, "only {parsed} commands were found");
}

#[test]
fn every_link_in_the_manual_resolves() {
    let mut followed = 0;
    let mut broken = Vec::new();
    for (path, page) in pages() {
        for link in relative_links(&page) {
            if !resolves(&path, link) {
                broken.push(format!("{}: {link}", path.display()));
            }
            followed += 1;
        }
    }
    assert!(broken.is_empty(), "broken links:\n{}", broken.join("\n"));
    assert!(followed > 100, "only {followed} links were found");
}

#[test]
fn every_page_that_a_file_names_exists() {
    let top = root().join("README.md");
    let mut followed = 0;
    let mut broken = Vec::new();
    for (path, text) in text_files() {
        for link in named_pages(&text) {
            if !resolves(&top, link) {
                broken.push(format!("{}: {link}", path.display()));
            }
            followed += 1;
        }
    }
    assert!(broken.is_empty(), "no such page:\n{}", broken.join("\n"));
    assert!(followed > 30, "only {followed} names were found");
}

#[test]
fn a_link_to_a_missing_page_or_heading_does_not_resolve() {
    let from = root().join("docs/rules.md");
    assert!(resolves(&from, "#the-race"));
    assert!(resolves(&from, "reference/manifest.md#workloadheld_out"));
    assert!(resolves(&from, "../examples"));

    assert!(!resolves(&from, "#no-such-heading"));
    assert!(!resolves(&from, "formats.md#the-race"));
    assert!(!resolves(&from, "no-such-page.md"));
}
