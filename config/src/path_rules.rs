//! Which paths a patch may touch. Globs follow Python's `fnmatch`, so `*` crosses `/`.

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Which files a patch may make, change or remove. Paths start at `engine.source_root`.
///
/// Globs are those of Python's `fnmatch`, so letter case counts, and `*` also matches `/`. A
/// leading `**/` may match nothing at all, and a glob with no `/` is also tried on the file's name
/// alone.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PathRules {
    /// The files that a patch may touch, such as `["vllm/**"]`. Allow only what takes effect, or
    /// miners will pay for patches that cannot win. So allow nothing outside `engine.source_paths`.
    #[schemars(length(min = 1))]
    allowed_paths: Globs,
    /// The files that a patch may not touch, even where `allowed_paths` allows them. List C, C++,
    /// CUDA and Rust sources here unless something compiles them. List build scripts too, since
    /// `engine.install` runs them as root in its container.
    #[serde(default)]
    denied_paths: Globs,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PathFault {
    Denied,
    NotAllowed,
}

impl PathRules {
    pub fn new(allowed_paths: Globs, denied_paths: Globs) -> Self {
        Self {
            allowed_paths,
            denied_paths,
        }
    }

    pub fn allowed(&self) -> &[String] {
        &self.allowed_paths.written
    }

    pub fn denied(&self) -> &[String] {
        &self.denied_paths.written
    }

    /// A denial beats an allowance.
    pub fn check(&self, path: &str) -> Result<(), PathFault> {
        if self.denied_paths.matches(path) {
            Err(PathFault::Denied)
        } else if self.allowed_paths.matches(path) {
            Ok(())
        } else {
            Err(PathFault::NotAllowed)
        }
    }
}

/// A list of patterns, which is stored and compared as it was written.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(try_from = "Vec<String>", into = "Vec<String>")]
pub struct Globs {
    written: Vec<String>,
    whole_path: GlobSet,
    /// The patterns with no `/`, which also match a file of that name in any folder.
    file_name: GlobSet,
}

impl Globs {
    pub fn matches(&self, path: &str) -> bool {
        let file_name = path.rsplit('/').next().unwrap_or(path);
        self.whole_path.is_match(path) || self.file_name.is_match(file_name)
    }

    /// Whether some pattern has this very name as one of its folders, or as its file.
    pub fn spells_out(&self, name: &str) -> bool {
        let mut names = self.written.iter().flat_map(|pattern| pattern.split('/'));
        names.any(|written| written == name)
    }

    fn compile(written: Vec<String>) -> Result<Self, globset::Error> {
        let mut whole_path = GlobSetBuilder::new();
        let mut file_name = GlobSetBuilder::new();
        for pattern in &written {
            whole_path.add(fnmatch_glob(pattern)?);
            // To `fnmatch`, `**/name` needs a folder in front. Here it also matches with none.
            if let Some(at_top_level) = pattern.strip_prefix("**/") {
                whole_path.add(fnmatch_glob(at_top_level)?);
            }
            if !pattern.contains('/') {
                file_name.add(fnmatch_glob(pattern)?);
            }
        }
        Ok(Self {
            written,
            whole_path: whole_path.build()?,
            file_name: file_name.build()?,
        })
    }
}

impl PartialEq for Globs {
    fn eq(&self, other: &Self) -> bool {
        self.written == other.written
    }
}

impl TryFrom<Vec<String>> for Globs {
    type Error = String;

    fn try_from(written: Vec<String>) -> Result<Self, String> {
        Self::compile(written).map_err(|error| error.to_string())
    }
}

impl From<Globs> for Vec<String> {
    fn from(globs: Globs) -> Self {
        globs.written
    }
}

/// Switches off what globset has and `fnmatch` lacks: `**` as its own operator, and `{a,b}`.
fn fnmatch_glob(pattern: &str) -> Result<globset::Glob, globset::Error> {
    let mut characters: Vec<char> = pattern.chars().collect();
    characters.dedup_by(|next, previous| *previous == '*' && *next == '*');
    let plain = String::from_iter(characters)
        .replace('{', "[{]")
        .replace('}', "[}]");
    GlobBuilder::new(&plain)
        .literal_separator(false)
        .backslash_escape(false)
        .allow_unclosed_class(true)
        .build()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_match_as_fnmatch_does_and_denial_wins() {
        let rules: PathRules = toml::from_str(
            "allowed_paths = ['vllm/**', 'python/*.py', 'setup.py', 'a{b,c}', 'open[*']\n\
             denied_paths = ['**/setup.py', '*.so', 'vllm/tests/**']",
        )
        .unwrap();
        for (path, outcome) in [
            ("vllm/a/b.py", Ok(())),
            ("python/deep/er.py", Ok(())),
            ("a{b,c}", Ok(())),
            ("open[x", Ok(())),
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
