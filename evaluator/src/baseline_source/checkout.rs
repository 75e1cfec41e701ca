//! What a checkout's diff does not show: the baseline that it began from, and the files that the
//! diff leaves out.

use std::path::Path;

use scrutineer_config::GitCommit;
use scrutineer_report::Failure;

use super::{BaselineSource, git_folder};
use crate::OrHostFault;
use crate::gates::git::Git;

/// Prints the fields of [`Commit`], with children before their parents.
const LOG: [&str; 4] = [
    "log",
    "--no-show-signature",
    "--topo-order",
    "--format=%H%x09%T%x09%at %ae%x09%ct %ce",
];

/// What a checkout's history says of its baseline.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lineage {
    ThisBaseline,
    /// The folder has no history.
    Unknown,
    /// `start` is the commit that was checked out. A full clone does not tell it.
    Another {
        start: Option<GitCommit>,
    },
}

struct Commit {
    id: GitCommit,
    tree: String,
    /// The time and the address of its author.
    authored: String,
    /// The same of its committer.
    committed: String,
}

impl Commit {
    fn parse(line: &str) -> Option<Self> {
        let mut fields = line.split('\t');
        Some(Self {
            id: fields.next()?.parse().ok()?,
            tree: fields.next()?.into(),
            authored: fields.next()?.into(),
            committed: fields.next()?.into(),
        })
    }

    /// `git commit --amend` keeps the author and replaces the committer.
    fn amends(&self, original: &Self) -> bool {
        self.authored == original.authored && self.committed != original.committed
    }
}

async fn log(git: &Git, options: &[&str], revisions: &[&str]) -> Result<Vec<Commit>, Failure> {
    let printed = git
        .run(&[options, &LOG[..], revisions, &["--"][..]].concat(), b"")
        .await?;
    Ok(String::from_utf8_lossy(&printed)
        .lines()
        .filter_map(Commit::parse)
        .collect())
}

impl BaselineSource {
    /// Trees are compared, not ids, so a miner's own first commit of the baseline's files will do.
    pub async fn lineage(&self, checkout: &Path) -> Result<Lineage, Failure> {
        let Some(repository) = git_folder(checkout).await else {
            return Ok(Lineage::Unknown);
        };
        // A linked work tree has a HEAD of its own, which the shared folder does not name.
        let dot_git =
            std::path::absolute(checkout.join(".git")).or_host_fault("find the checkout")?;
        let dot_git = dot_git.to_string_lossy().into_owned();
        let git = Git::at(&repository);
        // This fails in a repository that has no commit yet.
        let history = log(&git, &["--git-dir", dot_git.as_str()], &["HEAD"])
            .await
            .unwrap_or_default();
        let Some(first) = history.last() else {
            return Ok(Lineage::Unknown);
        };

        let baseline = self.baseline_commit().await?;
        let is_descendant = history.iter().any(|commit| commit.tree == baseline.tree);
        let is_amended = repository == self.source.repository && first.amends(&baseline);
        if is_descendant || is_amended {
            return Ok(Lineage::ThisBaseline);
        }
        let is_shallow = repository.join("shallow").exists();
        Ok(Lineage::Another {
            start: is_shallow.then_some(first.id),
        })
    }

    async fn baseline_commit(&self) -> Result<Commit, Failure> {
        let git = Git::at(&self.source.repository);
        let id = self.source.commit.to_string();
        let mut found = log(&git, &[], &["-1", id.as_str()]).await?;
        found
            .pop()
            .ok_or_else(|| Failure::host("git does not show the baseline commit"))
    }

    /// The files of `checkout` that are in neither the baseline nor the patch, whether git ignores
    /// them or not.
    ///
    /// It reads the index that [`Self::diff`] has left. `passed_over` are patterns as in a
    /// `.gitignore`.
    pub async fn left_out(
        &self,
        checkout: &Path,
        passed_over: &[&str],
    ) -> Result<Vec<String>, Failure> {
        let checkout = std::path::absolute(checkout).or_host_fault("find the checkout")?;
        let checkout = checkout.to_string_lossy().into_owned();
        let mut arguments = vec![
            "-C",
            checkout.as_str(),
            "--work-tree",
            ".",
            "ls-files",
            "--others",
            "-z",
        ];
        for pattern in passed_over.iter().copied() {
            arguments.extend(["--exclude", pattern]);
        }

        let printed = Git::at(&self.diff_folder()).run(&arguments, b"").await?;
        Ok(String::from_utf8_lossy(&printed)
            .split_terminator('\0')
            .map(str::to_owned)
            .collect())
    }
}
