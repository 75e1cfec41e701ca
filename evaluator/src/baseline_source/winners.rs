//! Keeps a tree of winners in a miner's checkout, as one commit on top of the baseline.
//!
//! The commit's author names the tree. So a checkout's own history says what its work was written
//! on, after any clone, reset or aborted rebase, and even if that commit has been amended.

use std::path::{Path, PathBuf};

use scrutineer_config::{Campaign, GitCommit, private};
use scrutineer_report::{Failure, Inspection};

use super::{BaselineSource, git_folder};
use crate::OrHostFault;
use crate::assets::{Source, source};
use crate::gates::SHOW_EVERYTHING;
use crate::gates::git::Git;

/// The end of the author's address, which begins with the tree's name.
const AUTHORS_DOMAIN: &str = "@tree.invalid";

/// A tree of winners, as a checkout is to hold it.
pub struct WinnersTree {
    /// What a commitment calls it.
    pub name: GitCommit,
    /// As one patch to the baseline.
    pub files: Vec<u8>,
    /// For its commit.
    pub message: String,
}

/// `None` unless `authored`, a time and an address, is that of a tree's commit.
pub(super) fn name_in(authored: &str) -> Option<GitCommit> {
    let address = authored.strip_prefix("0 ")?;
    address.strip_suffix(AUTHORS_DOMAIN)?.parse().ok()
}

/// It keeps the tree's commit, should a miner amend that.
pub(super) fn tag_of(name: GitCommit) -> String {
    format!("refs/tags/tree-{name}")
}

impl BaselineSource {
    /// As [`Self::gate`], for a patch that was written on the tree that has these `files`.
    pub async fn gate_on(
        &self,
        campaign: &Campaign,
        files: &[u8],
        patch: &[u8],
    ) -> Result<Inspection, Failure> {
        self.source.gate_on(campaign, files, patch).await
    }

    /// Gives the checkout's repository the baseline, and `tree` on top of it. Returns the commit to
    /// work on. No file, index or branch of the checkout changes.
    pub async fn store_in(
        &self,
        checkout: &Path,
        tree: Option<&WinnersTree>,
    ) -> Result<GitCommit, Failure> {
        let repository = repository_of(checkout).await?;
        let git = Git::at(&repository);
        if repository != self.source.repository {
            let remote = self.source.repository.to_string_lossy();
            source::fetch(&git, &remote, self.source.commit).await?;
        }
        match tree {
            Some(tree) => self.commit_tree(&git, tree).await,
            None => Ok(self.source.commit),
        }
    }

    /// The same tree always makes the same commit.
    async fn commit_tree(&self, git: &Git, tree: &WinnersTree) -> Result<GitCommit, Failure> {
        let files = self.copy_files(git, &tree.files).await?;
        let signature = format!("winners <{}{AUTHORS_DOMAIN}> 0 +0000", tree.name);
        let object = format!(
            "tree {files}\nparent {}\nauthor {signature}\ncommitter {signature}\n\n{}",
            self.source.commit, tree.message
        );
        let store = ["hash-object", "-t", "commit", "-w", "--stdin"];
        let commit = git.run_for_id(&store, object.as_bytes()).await?;

        git.run(&["update-ref", &tag_of(tree.name), &commit], b"")
            .await?;
        commit.parse().or_host_fault("read a commit id")
    }

    /// Stores the baseline with this patch in `git`, and returns the id of that tree.
    async fn copy_files(&self, git: &Git, patch: &[u8]) -> Result<String, Failure> {
        let scratch = private::scratch().or_host_fault("make a scratch folder")?;
        let patched = self.source.with_tree(patch, scratch.path()).await?;
        let from = Git::at(&patched.repository);
        let revision = format!("{}^{{tree}}", patched.commit);
        let files = from.run_for_id(&["rev-parse", &revision], b"").await?;

        // A fetch would make a full clone shallow.
        let wanted = format!("{files}\n^{}^{{tree}}\n", self.source.commit);
        let pack = ["pack-objects", "--quiet", "--revs", "--stdout"];
        let objects = from.run(&pack, wanted.as_bytes()).await?;
        git.run(&["unpack-objects", "-q"], &objects).await?;
        Ok(files)
    }

    /// One whose diffs start from a tree's `commit` in the checkout, in place of the baseline.
    pub async fn at_tree(checkout: &Path, commit: GitCommit) -> Result<Self, Failure> {
        let repository = repository_of(checkout).await?;
        Ok(Self {
            source: Source { repository, commit },
            scratch: private::scratch().or_host_fault("make a scratch folder")?,
        })
    }

    /// Of one that [`Self::at_tree`] has made: its tree, as one patch to the baseline.
    pub async fn tree_files(&self) -> Result<Vec<u8>, Failure> {
        let commit = self.source.commit.to_string();
        let baseline = format!("{commit}^");
        let mut diff = vec!["diff-tree", "-r", "--patch"];
        diff.extend(SHOW_EVERYTHING);
        diff.extend([baseline.as_str(), commit.as_str()]);
        Git::at(&self.source.repository).run(&diff, b"").await
    }
}

async fn repository_of(checkout: &Path) -> Result<PathBuf, Failure> {
    let repository = git_folder(checkout).await;
    repository.ok_or_else(|| Failure::host(format!("{} is no git checkout", checkout.display())))
}
