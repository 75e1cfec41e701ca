//! Turns the paths that a manifest names inside a container into paths on this machine.

use std::collections::BTreeMap;
use std::path::PathBuf;

use regex::Captures;

use crate::pattern;

/// For each folder that a manifest may name inside a container, the one that stands for it here.
#[derive(Default)]
pub(super) struct PathMap(BTreeMap<String, PathBuf>);

impl PathMap {
    pub fn insert(&mut self, inside: &str, here: PathBuf) {
        self.0.insert(inside.to_owned(), here);
    }

    /// Translates every path in `word`. One may be only a part of it, as in
    /// `--speculative-config={"model":"/draft"}`.
    pub fn translate(&self, word: &str) -> String {
        let paths = pattern(r#"(^|[=:,"'\s])(/[^=:,"'\s]*)"#);
        paths
            .replace_all(word, |found: &Captures| {
                format!("{}{}", &found[1], self.translate_path(&found[2]))
            })
            .into_owned()
    }

    fn translate_path(&self, path: &str) -> String {
        // A folder sorts after the one that it lies in, so the innermost is found first.
        for (inside, here) in self.0.iter().rev() {
            let Some(rest) = path.strip_prefix(inside.as_str()) else {
                continue;
            };
            let is_whole_folder = rest.is_empty() || rest.starts_with('/');
            if is_whole_folder {
                return format!("{}{rest}", here.display());
            }
        }
        path.to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_folders_of_the_container_are_moved_and_each_just_once() {
        let places = [
            ("/tmp", "/tmp/x/home"),
            ("/tmp/cache", "/tmp/x/0"),
            ("/draft", "/tmp/x/draft"),
        ];
        let places = PathMap(
            places
                .map(|(inside, here)| (inside.into(), here.into()))
                .into(),
        );
        for (word, moved) in [
            ("/tmp", "/tmp/x/home"),
            ("/tmp/cache/triton:/tmp/a", "/tmp/x/0/triton:/tmp/x/home/a"),
            (
                r#"--config={"model":"/draft","k":3}"#,
                r#"--config={"model":"/tmp/x/draft","k":3}"#,
            ),
            ("/drafts", "/drafts"),
            ("owner/draft", "owner/draft"),
        ] {
            assert_eq!(places.translate(word), moved);
        }
    }
}
