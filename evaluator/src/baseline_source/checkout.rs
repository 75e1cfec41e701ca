//! What a checkout's diff does not show: the tree that it began from, and the files that the
//! diff leaves out.

use std::path::Path;

use scrutineer_config::GitCommit;
use scrutineer_report::Failure;

use super::{BaselineSource, git_folder, winners};
use crate::OrHostFault;
use crate::gates::git::Git;

/// Prints the fields of [`Commit`], with children before their parents.
const LOG: [&str; 4] = [
    "log",
    "--no-show-signature",
    "--topo-order",
    "--format=%H%x09%T%x09%at %ae%x09%ct %ce",
];

/// What a checkout's history says that its work was written on. Each `start` is the commit that was
/// checked out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lineage {
    ThisBaseline {
        start: GitCommit,
    },
    /// This baseline, with the tree of winners that has this name.
    Winners {
        name: GitCommit,
        start: GitCommit,
    },
    /// The folder has no history.
    Unknown,
    /// A full clone does not tell its start.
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

/// The commit of this tree of winners as it was made, before any amendment.
async fn original_of_a_tree(git: &Git, commit: &Commit, name: GitCommit) -> Option<GitCommit> {
    if commit.committed == commit.authored {
        return Some(commit.id);
    }
    let tagged = log(git, &[], &["-1", &winners::tag_of(name)]).await.ok()?;
    Some(tagged.first()?.id)
}

/// The commit that was fetched to make a checkout's first one, which may be an amendment of it.
async fn original_of_a_root(git: &Git, repository: &Path, root: &Commit) -> Option<GitCommit> {
    let shallow = std::fs::read_to_string(repository.join("shallow")).ok()?;
    let fetched = Vec::from_iter(shallow.lines());
    if fetched.contains(&root.id.to_string().as_str()) {
        return Some(root.id);
    }

    // Baselines may share their author, so of several none is known to be the one.
    let [only] = fetched[..] else {
        return None;
    };
    let only = only.parse::<GitCommit>().ok()?.to_string();
    let original = log(git, &[], &["-1", only.as_str()]).await.ok()?.pop()?;
    root.amends(&original).then_some(original.id)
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
        let has_the_baselines_files = |commit: &Commit| commit.tree == baseline.tree;
        for commit in &history {
            if has_the_baselines_files(commit) {
                return Ok(Lineage::ThisBaseline { start: commit.id });
            }
            let Some(name) = winners::name_in(&commit.authored) else {
                continue;
            };
            let is_on_this_baseline = history.iter().any(has_the_baselines_files);
            return Ok(match original_of_a_tree(&git, commit, name).await {
                Some(start) if is_on_this_baseline => Lineage::Winners { name, start },
                start => Lineage::Another { start },
            });
        }

        if repository == self.source.repository && first.amends(&baseline) {
            return Ok(Lineage::ThisBaseline { start: baseline.id });
        }
        let start = original_of_a_root(&git, &repository, first).await;
        Ok(Lineage::Another { start })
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
