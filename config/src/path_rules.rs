//! Which paths a patch may touch. Globs follow Python's `fnmatch`, so `*` crosses `/`.

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "Globs", into = "Globs")]
pub struct PathRules {
    written: Globs,
    allowed: Matcher,
    denied: Matcher,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Globs {
    allowed_paths: Vec<String>,
    #[serde(default)]
    denied_paths: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PathFault {
    Denied,
    NotAllowed,
}

impl PathRules {
    /// A denial beats an allowance.
    pub fn check(&self, path: &str) -> Result<(), PathFault> {
        if self.denied.matches(path) {
            Err(PathFault::Denied)
        } else if self.allowed.matches(path) {
            Ok(())
        } else {
            Err(PathFault::NotAllowed)
        }
    }
}

impl PartialEq for PathRules {
    fn eq(&self, other: &Self) -> bool {
        self.written == other.written
    }
}

impl TryFrom<Globs> for PathRules {
    type Error = String;

    fn try_from(written: Globs) -> Result<Self, String> {
        if written.allowed_paths.is_empty() {
            return Err("`allowed_paths` is empty, so no patch could pass".into());
        }
        let compile = |patterns| Matcher::new(patterns).map_err(|error| error.to_string());
        Ok(Self { allowed: compile(&written.allowed_paths)?, denied: compile(&written.denied_paths)?, written })
    }
}

impl From<PathRules> for Globs {
    fn from(rules: PathRules) -> Self {
        rules.written
    }
}

#[derive(Debug, Clone)]
struct Matcher {
    whole_path: GlobSet,
    file_name: GlobSet,
}

impl Matcher {
    fn new(patterns: &[String]) -> Result<Self, globset::Error> {
        let (mut whole_path, mut file_name) = (GlobSetBuilder::new(), GlobSetBuilder::new());
        for pattern in patterns {
            whole_path.add(glob(pattern)?);
            if let Some(at_top_level) = pattern.strip_prefix("**/") {
                whole_path.add(glob(at_top_level)?);
            }
            if !pattern.contains('/') {
                file_name.add(glob(pattern)?);
            }
        }
        Ok(Self { whole_path: whole_path.build()?, file_name: file_name.build()? })
    }

    fn matches(&self, path: &str) -> bool {
        self.whole_path.is_match(path) || path.rsplit('/').next().is_some_and(|name| self.file_name.is_match(name))
    }
}

/// Switches off what globset has and `fnmatch` lacks: `**` as its own operator, and `{a,b}`.
fn glob(pattern: &str) -> Result<globset::Glob, globset::Error> {
    let mut characters: Vec<char> = pattern.chars().collect();
    characters.dedup_by(|next, previous| (*previous, *next) == ('*', '*'));
    let plain = String::from_iter(characters).replace('{', "[{]").replace('}', "[}]");
    GlobBuilder::new(&plain).literal_separator(false).backslash_escape(false).build()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_match_as_fnmatch_does_and_denial_wins() {
        let rules: PathRules = toml::from_str(
            "allowed_paths = ['vllm/**', 'python/*.py', 'setup.py', 'a{b,c}']\n\
             denied_paths = ['**/setup.py', '*.so', 'vllm/tests/**']",
        )
        .unwrap();
        for (path, outcome) in [
            ("vllm/a/b.py", Ok(())),
            ("python/deep/er.py", Ok(())),
            ("a{b,c}", Ok(())),
            ("ab", Err(PathFault::NotAllowed)),
            ("VLLM/a.py", Err(PathFault::NotAllowed)),
            ("vllm2/a.py", Err(PathFault::NotAllowed)),
            ("setup.py", Err(PathFault::Denied)),
            ("vllm/x/setup.py", Err(PathFault::Denied)),
            ("vllm/x/_C.so", Err(PathFault::Denied)),
            ("vllm/tests/a.py", Err(PathFault::Denied)),
        ] {
            assert_eq!(rules.check(path), outcome, "{path}");
        }
    }
}
