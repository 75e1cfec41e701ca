//! What a patch is applied to: a campaign's commit, or any folder. Neither is ever written to.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use scrutineer_report::{Failure, Reason};

use super::git::Git;
use crate::OrHostFault;
use crate::assets::Source;

#[derive(Clone, Copy)]
pub(crate) enum Baseline<'a> {
    Commit(&'a Source),
    Folder(&'a Path),
}

/// Which paths the baseline has.
pub(super) enum Listing {
    Files(BTreeSet<String>),
    Folder(PathBuf),
}

impl Listing {
    pub async fn of_index(git: &Git) -> Result<Self, Failure> {
        let files = git.run(&["ls-files", "-z"], b"").await?;
        Ok(Self::Files(
            String::from_utf8_lossy(&files)
                .split_terminator('\0')
                .map(Into::into)
                .collect(),
        ))
    }

    pub fn has_file(&self, path: &str) -> bool {
        match self {
            Self::Files(files) => files.contains(path),
            Self::Folder(folder) => folder
                .join(path)
                .symlink_metadata()
                .is_ok_and(|found| !found.is_dir()),
        }
    }

    pub fn would_import(&self, path: &str) -> bool {
        let mut folders = path.match_indices('/').map(|(slash, _)| &path[..slash]);
        (path.ends_with(".py") || path.ends_with(".pyi"))
            && folders.any(|folder| self.has_file(&format!("{folder}/__init__.py")))
    }

    pub fn has_folder(&self, path: &str) -> bool {
        let inside = format!("{path}/");
        match self {
            Self::Files(files) => files
                .range(inside.clone()..)
                .next()
                .is_some_and(|file| file.starts_with(&inside)),
            Self::Folder(folder) => folder.join(path).is_dir(),
        }
    }
}

impl Baseline<'_> {
    /// A repository in `scratch`. Its index holds a commit from the start, and a folder only after [`Self::fill`].
    pub(super) async fn open(self, scratch: &Path) -> Result<(Git, Listing), Failure> {
        Ok(match self {
            Self::Folder(folder) => (Git::init(scratch).await?, Listing::Folder(folder.into())),
            Self::Commit(source) => {
                let git = Git::scratch(source, scratch).await?;
                let listing = Listing::of_index(&git).await?;
                (git, listing)
            }
        })
    }

    /// Returns the tree that the index holds. Of a folder, which may be huge, it takes only what `paths` lead through.
    pub(super) async fn fill(self, git: &Git, paths: &BTreeSet<String>) -> Result<String, Failure> {
        let folder = match self {
            Self::Commit(source) => return Ok(source.commit.to_string()),
            Self::Folder(folder) => folder,
        };
        let mut listed = String::new();
        for path in paths {
            listed.extend(first_file_on_the_way(folder, path)?.map(|file| format!("{file}\0")));
        }
        let folder = std::path::absolute(folder).or_host_fault("find the baseline")?;
        git.run(
            &[
                "--work-tree",
                &folder.to_string_lossy(),
                "update-index",
                "--add",
                "-z",
                "--stdin",
            ],
            listed.as_bytes(),
        )
        .await?;
        Ok(
            String::from_utf8_lossy(&git.run(&["write-tree"], b"").await?)
                .trim()
                .into(),
        )
    }
}

fn first_file_on_the_way<'a>(folder: &Path, path: &'a str) -> Result<Option<&'a str>, Failure> {
    for step in path
        .match_indices('/')
        .map(|(slash, _)| &path[..slash])
        .chain([path])
    {
        let refused = |reason, why| Err(Failure::new(reason, format!("{step} {why}")));
        match folder.join(step).symlink_metadata() {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(error).or_host_fault(&format!("read {step} of the baseline")),
            Ok(found) if found.is_symlink() => {
                return refused(Reason::SymlinkForbidden, "is a link in the baseline");
            }
            Ok(found) if found.is_file() => return Ok(Some(step)),
            Ok(_) if folder.join(step).join(".git").exists() => {
                return refused(Reason::SubmoduleForbidden, "is one");
            }
            Ok(found) if found.is_dir() && step != path => {}
            Ok(_) => {
                return refused(
                    Reason::PatchDoesNotApply,
                    "is in the baseline, and is not a file",
                );
            }
        }
    }
    Ok(None)
}
