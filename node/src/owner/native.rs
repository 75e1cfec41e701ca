//! Native sources: the files that change an engine only if something compiles them.

use scrutineer_config::PathRules;

const EXTENSIONS: [&str; 12] = [
    "c", "cc", "cpp", "cxx", "cu", "cuh", "h", "hpp", "inl", "hip", "metal", "rs",
];

/// Together they match every native source, in any folder.
pub(super) fn globs() -> Vec<String> {
    EXTENSIONS
        .iter()
        .map(|extension| format!("*.{extension}"))
        .collect()
}

/// A made-up native source that a patch may touch, if the globs show one. The image's own files are
/// not at hand.
pub(super) fn allowed_example(rules: &PathRules) -> Option<String> {
    let mut examples = rules.allowed().iter().flat_map(|glob| examples_for(glob));
    examples.find(|path| rules.check(path).is_ok())
}

/// Paths of native sources that `glob` may match.
fn examples_for(glob: &str) -> Vec<String> {
    let path = glob.replace("**", "*").replace('*', "example");
    let is_native = path
        .rsplit_once('.')
        .is_some_and(|(_, extension)| EXTENSIONS.contains(&extension));
    if is_native {
        return vec![path];
    }
    EXTENSIONS
        .iter()
        .map(|extension| format!("{path}.{extension}"))
        .collect()
}

#[cfg(test)]
mod tests {
    use scrutineer_config::Globs;

    use super::*;

    fn example(allowed: &str, denied: Vec<String>) -> Option<String> {
        let allowed = Globs::try_from(vec![allowed.to_owned()]).unwrap();
        let denied = Globs::try_from(denied).unwrap();
        allowed_example(&PathRules::new(allowed, denied))
    }

    #[test]
    fn an_example_is_found_only_where_a_native_source_is_allowed() {
        assert_eq!(
            example("vllm/**", Vec::new()).as_deref(),
            Some("vllm/example.c")
        );
        assert_eq!(
            example("vllm/**", vec!["*.c".into()]).as_deref(),
            Some("vllm/example.cc")
        );
        assert_eq!(
            example("csrc/*.cu", Vec::new()).as_deref(),
            Some("csrc/example.cu")
        );
        assert_eq!(
            example("csrc/ops.h", Vec::new()).as_deref(),
            Some("csrc/ops.h")
        );
        assert_eq!(example("vllm/*.py", Vec::new()), None);
        assert_eq!(example("vllm/**", globs()), None);
    }
}
