//! Canary patches: a change that prints a mark when it is loaded, to prove that such a change
//! reaches the engine.

use std::collections::{BTreeMap, BTreeSet};

use scrutineer_config::{Campaign, Digest, PatchHash};
use scrutineer_report::{Failure, Job, Reason};

use crate::gates::Change;
use crate::gates::git::Git;
use crate::time_spent::Stopwatch;
use crate::{Evaluator, OrHostFault, Slot};

/// A folder with one of these is built by itself, so a build of another proves nothing about it.
const BUILD_FILES: [&str; 4] = ["pyproject.toml", "setup.py", "Cargo.toml", "CMakeLists.txt"];
/// What the file that defines an extension module holds. That file is sure to be linked, and to be
/// loaded.
const ENTRY_POINTS: &str =
    r"PyInit_|PYBIND11_MODULE|NB_MODULE|REGISTER_EXTENSION|TORCH_LIBRARY|#\[pymodule";
/// A package may have an entry point for each kind of device. Each marked file is compiled again.
const MOST_NATIVE_FILES: usize = 6;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CanaryKind {
    Python,
    Native,
}

/// What became of the marks in one package.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sighting {
    /// The files that were changed, likeliest first. There is at least one.
    pub tried: Vec<String>,
    /// The first of them whose mark the running engine printed.
    pub seen: Option<String>,
}

impl CanaryKind {
    /// The code to append to the file at `path`, or `None` if the file is not of this kind.
    ///
    /// The mark is written in two pieces, so that a log which only quotes the source does not hold
    /// it.
    fn code(self, path: &str, nonce: &str) -> Option<String> {
        let (_, extension) = path.rsplit_once('.')?;
        Some(match (self, extension) {
            (Self::Python, "py") => {
                format!("\n__import__('os').write(2, b'canary ' + b'{nonce}\\n')\n")
            }
            (Self::Native, "c" | "cc" | "cpp" | "cxx" | "cu") => format!(
                "\n#include <stdio.h>\n\
                 __attribute__((constructor)) static void canary_{nonce}(void) {{\n  \
                 fputs(\"canary \" \"{nonce}\\n\", stderr);\n}}\n"
            ),
            (Self::Native, "rs") => format!(
                "\nextern \"C\" fn scrutineer_canary() \
                 {{ eprintln!(\"canary {{}}\", \"{nonce}\"); }}\n\
                 #[used]\n#[unsafe(link_section = \".init_array\")]\n\
                 static SCRUTINEER_CANARY: extern \"C\" fn() = scrutineer_canary;\n"
            ),
            _ => return None,
        })
    }

    fn most_files_in_a_package(self) -> usize {
        match self {
            Self::Python => 1,
            Self::Native => MOST_NATIVE_FILES,
        }
    }
}

impl Evaluator {
    /// Marks likely files of each package that a patch may change, builds them and starts the
    /// engine once.
    ///
    /// A file in `asked` takes the place of the guesses in its package. The result is empty if a
    /// patch may touch no file of that kind.
    pub async fn try_canaries(
        &self,
        campaign: &Campaign,
        kind: CanaryKind,
        asked: &[String],
    ) -> Result<Vec<Sighting>, Failure> {
        let source = &self.build_inputs(campaign).await?.source;
        let git = Git::at(&source.repository);
        let commit = source.commit.to_string();
        let tree = Tree::read(&git, &commit, kind).await?;
        let packages =
            tree.files_to_mark(kind, |path| campaign.patch.check(path).is_ok(), asked)?;
        if packages.is_empty() {
            return Ok(Vec::new());
        }

        // New marks each time, or a compiler cache could answer in place of the build.
        let seed = Digest::of(format!("{kind:?} {:?}", std::time::SystemTime::now()));
        let mut changes = Vec::new();
        for path in packages.iter().flatten() {
            changes.push(marked_file(&git, &commit, path, kind, seed).await?);
        }

        let image = self
            .build_changes(campaign, &changes, PatchHash(seed))
            .await?;
        let name = format!("{}-canary-{kind:?}", campaign.id).to_lowercase();
        let job = Job {
            name,
            image_id: image.id,
            seed,
            prompt_set: Some(0),
            verify: Vec::new(),
            verifies_itself: false,
            priming: 0,
        };
        let stopwatch = Stopwatch::start();
        let outcome = self
            .start(&Slot::default(), campaign, &job, &changes, &stopwatch)
            .await;
        // The image goes even if its start has failed.
        self.remove_image(&job.image_id).await?;
        outcome?;

        let log = tokio::fs::read(self.settings.log(&job.name))
            .await
            .or_host_fault("read the canary's log")?;
        Ok(packages
            .into_iter()
            .map(|tried| sighting(tried, seed, &log))
            .collect())
    }
}

/// The change that adds a mark to the end of one of the baseline's files.
async fn marked_file(
    git: &Git,
    commit: &str,
    path: &str,
    kind: CanaryKind,
    seed: Digest,
) -> Result<Change, Failure> {
    let blob = format!("{commit}:{path}");
    let before = git.run(&["cat-file", "blob", &blob], b"").await?;
    let code = kind.code(path, &nonce(seed, path)).unwrap_or_default();
    Ok(Change {
        path: path.to_owned(),
        content: Some([&before, code.as_bytes()].concat()),
        before: Some(before),
        is_executable: false,
        was_executable: false,
        was_a_link: false,
        is_module: kind == CanaryKind::Python,
    })
}

fn nonce(seed: Digest, path: &str) -> String {
    Digest::of(format!("{seed} {path}")).hex()
}

fn sighting(tried: Vec<String>, seed: Digest, log: &[u8]) -> Sighting {
    let seen = tried.iter().find(|path| {
        let mark = format!("canary {}", nonce(seed, path));
        memchr::memmem::find(log, mark.as_bytes()).is_some()
    });
    Sighting {
        seen: seen.cloned(),
        tried,
    }
}

/// The baseline's paths.
struct Tree {
    files: BTreeSet<String>,
    /// Those that define an extension module.
    entry_points: BTreeSet<String>,
}

impl Tree {
    async fn read(git: &Git, commit: &str, kind: CanaryKind) -> Result<Self, Failure> {
        let files = git
            .run(&["ls-tree", "-r", "-z", "--name-only", commit], b"")
            .await?;
        let search = ["grep", "-I", "-l", "-z", "-E", ENTRY_POINTS, commit];
        let matches = match kind {
            CanaryKind::Python => Vec::new(),
            // It fails when nothing matches.
            CanaryKind::Native => git.attempt(&search, b"").await?.unwrap_or_default(),
        };
        let prefix = format!("{commit}:");
        Ok(Self {
            files: String::from_utf8_lossy(&files)
                .split_terminator('\0')
                .map(String::from)
                .collect(),
            entry_points: String::from_utf8_lossy(&matches)
                .split_terminator('\0')
                .filter_map(|found| Some(found.strip_prefix(&prefix)?.into()))
                .collect(),
        })
    }

    /// For each package, the files that are likeliest to be loaded.
    fn files_to_mark(
        &self,
        kind: CanaryKind,
        is_allowed: impl Fn(&str) -> bool,
        asked: &[String],
    ) -> Result<Vec<Vec<String>>, Failure> {
        let mut packages = BTreeMap::<_, Vec<String>>::new();
        for path in &self.files {
            if kind.code(path, "").is_none() || !is_allowed(path) {
                continue;
            }
            // All Python files count as one package.
            let package = match kind {
                CanaryKind::Python => "",
                CanaryKind::Native => self.package_of(path),
            };
            packages.entry(package).or_default().push(path.clone());
        }

        let unmarkable = asked
            .iter()
            .find(|path| !packages.values().any(|files| files.contains(path)));
        if let Some(path) = unmarkable {
            let detail = format!("{path} is not a {kind:?} source file that a patch may change");
            return Err(Failure::new(Reason::PathNotAllowed, detail));
        }

        for files in packages.values_mut() {
            if files.iter().any(|path| asked.contains(path)) {
                files.retain(|path| asked.contains(path));
                continue;
            }
            // Those that are sure to load come first, and then the shallowest.
            files.sort_by_key(|path| (!self.is_sure_to_load(path), path.matches('/').count()));
            files.truncate(kind.most_files_in_a_package());
        }
        Ok(packages.into_values().collect())
    }

    fn is_sure_to_load(&self, path: &str) -> bool {
        path.ends_with("__init__.py") || self.entry_points.contains(path)
    }

    /// The nearest folder above the file that has a build file, with its slash; or else the topmost
    /// one.
    fn package_of<'a>(&self, path: &'a str) -> &'a str {
        let mut folders = path.rmatch_indices('/').map(|(slash, _)| &path[..=slash]);
        let topmost = folders.clone().next_back().unwrap_or_default();
        let built = folders.find(|folder| {
            BUILD_FILES
                .iter()
                .any(|name| self.files.contains(&format!("{folder}{name}")))
        });
        built.unwrap_or(topmost)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KERNELS: &str = "python/sglang/kernels/aot/csrc/common_extension.cc";
    const RADIX_TREE: &str = "python/sglang/srt/mem_cache/tree_v2_binding.cpp";

    fn sglang() -> Tree {
        let others = [
            "python/pyproject.toml",
            "python/sglang/__init__.py",
            "python/sglang/kernels/aot/pyproject.toml",
        ];
        let kernels = (0..20).map(|number| format!("python/sglang/kernels/aot/csrc/a{number}.cu"));
        let files = others
            .into_iter()
            .chain([KERNELS, RADIX_TREE])
            .map(String::from)
            .chain(kernels);
        Tree {
            files: files.collect(),
            entry_points: [KERNELS, RADIX_TREE].map(String::from).into(),
        }
    }

    fn likeliest(is_allowed: impl Fn(&str) -> bool, asked: &[String]) -> Vec<String> {
        let packages = sglang()
            .files_to_mark(CanaryKind::Native, is_allowed, asked)
            .unwrap();
        packages.into_iter().map(|files| files[0].clone()).collect()
    }

    #[test]
    fn each_allowed_native_package_is_marked_at_its_entry_point() {
        assert_eq!(likeliest(|_| true, &[]), [RADIX_TREE, KERNELS]);
        assert_eq!(likeliest(|path| path.contains("/aot/"), &[]), [KERNELS]);
        assert!(likeliest(|path| path.ends_with(".py"), &[]).is_empty());
    }

    #[test]
    fn a_named_file_stands_for_its_own_package_alone() {
        let named = "python/sglang/kernels/aot/csrc/a7.cu";
        assert_eq!(likeliest(|_| true, &[named.into()]), [RADIX_TREE, named]);
        assert!(
            sglang()
                .files_to_mark(CanaryKind::Native, |_| false, &[named.into()])
                .is_err()
        );
    }
}
