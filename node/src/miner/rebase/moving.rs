//! Moves a checkout's work from one commit onto another, with git's own rebase.
//!
//! What is not committed is committed first. So one merge serves all of the work, and one branch
//! keeps it as it was. After a clean move, those commits are undone again.

use anyhow::Context;
use scrutineer_config::GitCommit;
use serde::Serialize;

use super::git::UsersGit;

/// The subjects by which this command knows its own commits.
const STAGED: &str = "Staged work, saved by scrutineer rebase";
const UNSTAGED: &str = "Uncommitted work, saved by scrutineer rebase";
const SQUASHED: &str = "All work so far, joined by scrutineer rebase";

pub(super) struct Move {
    pub git: UsersGit,
    pub from: GitCommit,
    pub onto: GitCommit,
}

#[derive(Default, Serialize)]
pub(crate) struct Moved {
    /// The files that the miner must merge by hand.
    pub conflicts: Vec<String>,
    /// The branch that has the work as it was. `None` if there was none to move.
    pub backup: Option<String>,
    /// Whether the work was moved as one commit, in place of the miner's own.
    pub is_squashed: bool,
}

impl Move {
    /// After an error, the checkout is as it was.
    pub async fn run(&self) -> anyhow::Result<Moved> {
        let outcome = self.save_and_replay().await;
        let has_stopped = outcome.as_ref().is_ok_and(|it| !it.conflicts.is_empty());
        if has_stopped {
            return outcome;
        }

        let uncommitted = self.uncommit().await;
        let moved = outcome.context("nothing was moved")?;
        uncommitted.map(|()| moved)
    }

    async fn save_and_replay(&self) -> anyhow::Result<Moved> {
        let git = &self.git;
        let is_squashed = !self.is_one_line_of_commits().await?;
        self.commit_if_any(STAGED).await?;
        git.run(&["add", "--update"]).await?;
        self.add_files_in_the_way(is_squashed).await?;
        self.commit_if_any(UNSTAGED).await?;

        let head = git.commit("HEAD").await?;
        let work = head.to_string();
        let mut backup = None;
        if head != self.from {
            let branch = format!("before-rebase-{work:.12}");
            git.run(&["update-ref", &format!("refs/heads/{branch}"), &work])
                .await?;
            backup = Some(branch);
        }

        match self.replay(is_squashed).await {
            Ok(conflicts) => Ok(Moved {
                conflicts,
                backup,
                is_squashed,
            }),
            Err(error) => {
                // This fails if the rebase never began.
                git.holds(&["rebase", "--abort"]).await?;
                git.run(&["reset", "--quiet", "--soft", &work]).await?;
                Err(error)
            }
        }
    }

    /// Git would refuse to write over an untracked file, and would silently replace an ignored one.
    /// Once it is added, it is merged like any other.
    async fn add_files_in_the_way(&self, is_squashed: bool) -> anyhow::Result<()> {
        let git = &self.git;
        let onto = self.onto.to_string();
        let mut to_be_written = git.differing(&["--diff-filter=A", "HEAD", &onto]).await?;
        if !is_squashed {
            // Each commit is replayed, even one whose file the miner has since stopped tracking.
            to_be_written.extend(git.added_since(self.from).await?);
        }

        for path in to_be_written {
            if let Some(obstacle) = self.obstacle_to(&path) {
                git.run(&["add", "--force", "--", obstacle]).await?;
            }
        }
        Ok(())
    }

    /// Whatever lies at `path`, or a file that stands where `path` needs a folder.
    fn obstacle_to<'a>(&self, path: &'a str) -> Option<&'a str> {
        let above = path.match_indices('/').map(|(slash, _)| &path[..slash]);
        above.chain([path]).find(|step| {
            let found = self.git.checkout.join(step).symlink_metadata();
            found.is_ok_and(|found| *step == path || !found.is_dir())
        })
    }

    /// A rebase would drop what a merge has changed, and would take an amended start for the
    /// miner's own work.
    async fn is_one_line_of_commits(&self) -> anyhow::Result<bool> {
        let git = &self.git;
        let from = self.from.to_string();
        let descends = git
            .holds(&["merge-base", "--is-ancestor", &from, "HEAD"])
            .await?;
        let merges = git
            .run(&["rev-list", "--merges", &format!("{from}..HEAD"), "--"])
            .await?;
        Ok(descends && merges.is_empty())
    }

    /// Returns the files over which git has stopped.
    async fn replay(&self, as_one_commit: bool) -> anyhow::Result<Vec<String>> {
        let git = &self.git;
        let from = self.from.to_string();
        let onto = self.onto.to_string();
        if as_one_commit {
            git.run(&["reset", "--quiet", "--soft", &from]).await?;
            self.commit_if_any(SQUASHED).await?;
        }

        let rebase = ["rebase", "--quiet", "--merge", "--onto", &onto, &from];
        let Err(error) = git.run(&rebase).await else {
            return Ok(Vec::new());
        };
        let conflicts = git.conflicts().await?;
        if conflicts.is_empty() {
            return Err(error);
        }
        Ok(conflicts)
    }

    async fn commit_if_any(&self, subject: &str) -> anyhow::Result<()> {
        let git = &self.git;
        if !git.differing(&["--cached"]).await?.is_empty() {
            git.run(&["commit", "--quiet", "--message", subject])
                .await?;
        }
        Ok(())
    }

    /// A rebase drops either commit if the new tree has its changes already.
    async fn uncommit(&self) -> anyhow::Result<()> {
        let git = &self.git;
        for (subject, mode) in [(UNSTAGED, "--mixed"), (STAGED, "--soft")] {
            let newest = ["log", "-1", "--no-show-signature", "--format=%s"];
            if git.run(&newest).await?.trim() == subject {
                git.run(&["reset", "--quiet", mode, "HEAD~"]).await?;
            }
        }
        Ok(())
    }
}
