//! Tells the files that a miner may have meant for its patch from those that working in a checkout
//! leaves behind.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use scrutineer_config::printable;

/// As in a `.gitignore`. The first takes in the hidden folders of editors and tools.
#[rustfmt::skip]
pub(super) const BY_PRODUCTS: &[&str] = &[
    ".*", "*~", "#*#", "*.swp", "*.bak", "*.tmp", "*.iml", "*.code-workspace", "/tags", "/TAGS",
    "Thumbs.db",
    "*.diff", "*.patch", "*.orig", "*.rej", "*.log", "*.out", "*.prof", "*.nsys-rep", "*.ncu-rep",
    "__pycache__/", "*.pyc", "*.egg-info/", "*.dist-info/", "*.whl", "_version.py",
    "site-packages/", "node_modules/", "/venv/",
    "/build/", "/dist/", "/cmake-build-*/", "compile_commands.json", "*.so", "*.so.*", "*.o", "*.a",
];

/// The folder that holds one of these is a virtual environment or a cache, whatever its name.
const MARKERS: [&str; 3] = ["/pyvenv.cfg", "/conda-meta/history", "/CACHEDIR.TAG"];

const MOST_NAMED: usize = 10;

/// Those of `files` that matter. `waived` are the files and folders that the miner has left out on
/// purpose.
pub(super) fn possibly_meant(
    files: &[String],
    patch: &[u8],
    source_paths: &[String],
    waived: &[PathBuf],
) -> Vec<String> {
    let environments = files.iter().filter_map(|file| marked_folder(file));
    let waived = waived
        .iter()
        .map(|path| path.strip_prefix(".").unwrap_or(path.as_path()));
    let passed_over: BTreeSet<&Path> = environments.chain(waived).collect();
    let patch = String::from_utf8_lossy(patch);

    let mut meant = Vec::new();
    for file in files {
        let path = Path::new(file);
        if path.ancestors().any(|above| passed_over.contains(above)) {
            continue;
        }
        let name = file.rsplit('/').next().unwrap_or_default();
        let is_in_source = source_paths.iter().any(|source| path.starts_with(source));
        if !is_a_note(name, is_in_source) || is_quoted(name, &patch) {
            meant.push(file.clone());
        }
    }
    meant
}

/// Tells the miner which files the patch lacks, and what to do. `None` if it lacks none.
pub(in crate::miner) fn notice(files: &[String], source_paths: &[String]) -> Option<String> {
    if files.is_empty() {
        return None;
    }
    Some(format!(
        "the patch leaves out {}. A new file counts only under {}, and only if git does not ignore \
         it. Move in what the patch needs, and name the rest with --leave-out",
        names(files),
        printable(&source_paths.join(" or "), 300)
    ))
}

/// The first few, for a sentence.
fn names(files: &[String]) -> String {
    let first_few: Vec<String> = files
        .iter()
        .take(MOST_NAMED)
        .map(|file| printable(file, 100))
        .collect();
    let named = first_few.join(", ");
    match files.len().saturating_sub(MOST_NAMED) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

/// The folder that `file` is in, if `file` is one of the [`MARKERS`].
fn marked_folder(file: &str) -> Option<&Path> {
    MARKERS
        .into_iter()
        .find_map(|marker| file.strip_suffix(marker))
        .map(Path::new)
}

fn is_a_note(name: &str, is_in_source: bool) -> bool {
    let name = name.to_lowercase();
    let (stem, extension) = name.rsplit_once('.').unwrap_or((name.as_str(), ""));
    let is_named_as_one = ["notes", "todo", "readme"].contains(&stem);
    match extension {
        "md" | "rst" | "org" | "ipynb" => true,
        // Among the sources, plain text is more likely data.
        "txt" => is_named_as_one || (!is_in_source && stem != "cmakelists"),
        "" => is_named_as_one,
        _ => false,
    }
}

/// Code that opens a file has its name at the end of a string.
fn is_quoted(name: &str, patch: &str) -> bool {
    patch.contains(&format!("{name}\"")) || patch.contains(&format!("{name}'"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn meant(files: &str, patch: &str, waived: &[&str]) -> String {
        let files = Vec::from_iter(files.split(' ').map(str::to_owned));
        let waived = Vec::from_iter(waived.iter().map(PathBuf::from));
        possibly_meant(&files, patch.as_bytes(), &["vllm".to_owned()], &waived).join(" ")
    }

    #[test]
    fn code_and_data_count_and_notes_and_environments_do_not() {
        let code =
            "fast/__init__.py fast/CMakeLists.txt notes.py vllm/ignored.py vllm/table.txt cloned/";
        assert_eq!(meant(code, "", &[]), code);
        assert_eq!(
            meant(
                "ideas.txt TODO vllm/notes.txt vllm/plan.md py/pyvenv.cfg py/bin/python",
                "",
                &[]
            ),
            ""
        );
        assert_eq!(
            meant(
                "ideas.txt table.txt",
                "+open('table.txt')  # See ideas.txt",
                &[]
            ),
            "table.txt"
        );
    }

    #[test]
    fn a_waiver_covers_its_own_file_or_folder_and_no_other() {
        let files = "bench.py fast/a.py faster/a.py";
        assert_eq!(meant(files, "", &["./bench.py", "fast/"]), "faster/a.py");
        assert_eq!(meant(files, "", &["."]), "");
    }
}
