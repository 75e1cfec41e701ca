//! Whether a file that a log names is one that the patch changed.

use std::collections::HashSet;

/// Bounds the look-ups for a path with any number of slashes.
const MOST_PATH_COMPONENTS: usize = 32;

/// The paths that a patch changed.
#[derive(Default)]
pub(super) struct Patched<'a>(HashSet<&'a str>);

impl<'a> Patched<'a> {
    pub fn new(paths: &'a [String]) -> Self {
        // A package may be installed without the folder above it, as `python/sglang` is.
        let installed = paths
            .iter()
            .filter_map(|path| path.strip_prefix("python/").or(path.strip_prefix("src/")))
            .filter(|path| path.contains('/'));
        Self(paths.iter().map(String::as_str).chain(installed).collect())
    }

    /// Whether `file` is one of the paths, under whatever folder it was installed in.
    pub fn contains(&self, file: &str) -> bool {
        if self.0.is_empty() {
            return false;
        }
        let mut endings = file
            .rmatch_indices('/')
            .take(MOST_PATH_COMPONENTS)
            .map(|(slash, _)| &file[slash + 1..]);
        self.0.contains(file) || endings.any(|ending| self.0.contains(ending))
    }
}
