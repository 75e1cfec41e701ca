//! Whole trees of an engine's source, and the commits that lead from one to another.
//!
//! A miner's patch may be in any form that the gates read. A difference between two trees is always
//! in git's own form, and shows just what changed.

use scrutineer_report::Failure;
use tempfile::TempDir;

use super::baseline::{Baseline, Listing};
use super::git::{Git, StoredCommit};
use super::modes::{ABSENT, EXECUTABLE, REGULAR};
use super::objects::{self, Entry};
use super::{Change, changes_anywhere, index, reader};
use crate::blocking;

/// No file counts as binary, and a moved file is shown in full, so that a reader sees all the code.
pub(crate) const SHOW_EVERYTHING: [&str; 3] = ["--text", "--no-renames", "--full-index"];

/// The id of a tree in [`Trees`]. Equal files give equal ids.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tree(String);

/// What a commit says besides its changes.
pub struct CommitText {
    /// As `Name <address>`.
    pub author: String,
    pub unix_s: u64,
    pub message: String,
}

/// What a path is to hold.
pub(super) struct File {
    path: String,
    /// `None` removes it.
    content: Option<Vec<u8>>,
    is_executable: bool,
}

impl File {
    pub fn of(change: Change) -> Self {
        Self {
            path: change.path,
            content: change.content,
            is_executable: change.is_executable,
        }
    }
}

/// A scratch repository that starts from the stock engine.
pub struct Trees {
    git: Git,
    stock: Tree,
    stock_files: Listing,
    _scratch: TempDir,
}

impl Trees {
    pub(crate) async fn new(origin: StoredCommit<'_>, scratch: TempDir) -> Result<Self, Failure> {
        let (git, stock_files) = Baseline::Commit(origin).open(scratch.path()).await?;
        let git = git.disposable();
        let stock = Tree(git.write_tree().await?);
        Ok(Self {
            git,
            stock,
            stock_files,
            _scratch: scratch,
        })
    }

    /// The engine with no miner's code in it.
    pub fn stock(&self) -> Tree {
        self.stock.clone()
    }

    /// Applies a patch that has passed the gates, just as they do.
    pub async fn patched(&self, base: &Tree, patch: Vec<u8>) -> Result<Tree, Failure> {
        self.put_in_index(base).await?;
        let files = Listing::of_index(&self.git).await?;
        let patch = blocking(move || reader::read(&patch, &files)).await?;
        index::apply(&self.git, patch).await?;
        Ok(Tree(self.git.write_tree().await?))
    }

    pub async fn diff(&self, from: &Tree, to: &Tree) -> Result<Vec<u8>, Failure> {
        let mut arguments = vec!["diff-tree", "-r", "--patch"];
        arguments.extend(SHOW_EVERYTHING);
        arguments.extend([from.0.as_str(), to.0.as_str()]);
        self.git.run(&arguments, b"").await
    }

    /// One commit, as `git am` reads it. The trees must differ.
    pub async fn mail(
        &self,
        from: &Tree,
        to: &Tree,
        text: &CommitText,
    ) -> Result<Vec<u8>, Failure> {
        let make_parent = ["commit-tree", from.0.as_str(), "-m", "parent"];
        let parent = self.git.run_for_id(&make_parent, b"").await?;

        // `commit-tree` would take the author from the environment, which is the baseline's.
        let signature = format!("{} {} +0000", text.author, text.unix_s);
        let object = format!(
            "tree {}\nparent {parent}\nauthor {signature}\ncommitter {signature}\n\n{}",
            to.0, text.message
        );
        let store = ["hash-object", "-t", "commit", "-w", "--stdin"];
        let commit = self.git.run_for_id(&store, object.as_bytes()).await?;

        let mut arguments = vec!["format-patch", "--stdout", "--no-signature"];
        arguments.extend(SHOW_EVERYTHING);
        arguments.extend(["-1", commit.as_str()]);
        self.git.run(&arguments, b"").await
    }

    /// The files in which `patched` differs from the stock engine.
    pub(crate) async fn changes(&self, patched: &Tree) -> Result<Vec<Change>, Failure> {
        self.changes_between(&self.stock, patched).await
    }

    pub(super) async fn changes_between(
        &self,
        from: &Tree,
        to: &Tree,
    ) -> Result<Vec<Change>, Failure> {
        if from == to {
            return Ok(Vec::new());
        }
        self.put_in_index(to).await?;
        changes_anywhere(&self.git, &from.0, &self.stock_files).await
    }

    pub(super) async fn with_files(&self, base: &Tree, files: &[File]) -> Result<Tree, Failure> {
        self.put_in_index(base).await?;

        let mut removals = String::new();
        let mut written = Vec::new();
        for file in files {
            let Some(content) = &file.content else {
                removals += &format!("{ABSENT} {}\t{}\0", "0".repeat(40), file.path);
                continue;
            };
            let mode = if file.is_executable {
                EXECUTABLE
            } else {
                REGULAR
            };
            let entry = Entry {
                path: file.path.clone(),
                mode: mode.into(),
                id: String::new(),
            };
            written.push((entry, content.as_slice()));
        }

        let remove = ["update-index", "-z", "--index-info"];
        self.git.run(&remove, removals.as_bytes()).await?;
        let written = written.iter().map(|(entry, content)| (entry, *content));
        objects::write(&self.git, written.collect()).await?;
        Ok(Tree(self.git.write_tree().await?))
    }

    async fn put_in_index(&self, files: &Tree) -> Result<(), Failure> {
        let arguments = ["read-tree", files.0.as_str()];
        self.git.run(&arguments, b"").await.map(drop)
    }
}
