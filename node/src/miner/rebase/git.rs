//! Runs git in a miner's checkout as the miner would, so that commits keep its name and conflicts
//! look as it is used to.

use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};

use anyhow::{Context, bail};
use scrutineer_config::{GitCommit, printable};
use tokio::process::Command;

/// These outrank the miner's settings. A hook may lie among the winners' files, a signature may ask
/// for a password, and the rest would change more than was asked for.
const SETTINGS: [&str; 6] = [
    "core.hooksPath=/dev/null",
    "commit.gpgSign=false",
    "rebase.autoSquash=false",
    "rebase.autoStash=false",
    "rebase.updateRefs=false",
    "rerere.enabled=false",
];

/// For a miner who has never told git its name.
const STAND_IN: [&str; 2] = ["user.name=miner", "user.email=miner@invalid"];

/// These would lead git to another repository.
const LOCATIONS: [&str; 4] = [
    "GIT_DIR",
    "GIT_COMMON_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
];

pub(super) struct UsersGit {
    pub checkout: PathBuf,
    settings: Vec<&'static str>,
}

impl UsersGit {
    pub async fn open(checkout: &Path) -> anyhow::Result<Self> {
        let mut git = Self {
            checkout: checkout.to_owned(),
            settings: SETTINGS.to_vec(),
        };
        if !git.holds(&["var", "GIT_COMMITTER_IDENT"]).await? {
            git.settings.extend(STAND_IN);
        }
        Ok(git)
    }

    /// Returns what it has printed.
    pub async fn run(&self, arguments: &[&str]) -> anyhow::Result<String> {
        let output = self.output(arguments).await?;
        if !output.status.success() {
            let words = String::from_utf8_lossy(&output.stderr).replace('\n', " ");
            bail!("git {} failed: {}", arguments[0], printable(&words, 1000));
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    /// For a command that answers with its exit code.
    pub async fn holds(&self, arguments: &[&str]) -> anyhow::Result<bool> {
        Ok(self.output(arguments).await?.status.success())
    }

    pub async fn commit(&self, revision: &str) -> anyhow::Result<GitCommit> {
        let revision = format!("{revision}^{{commit}}");
        let arguments = ["rev-parse", "--verify", "--end-of-options", &revision];
        Ok(self.run(&arguments).await?.trim().parse()?)
    }

    /// The files that `git diff` lists with these arguments.
    pub async fn differing(&self, arguments: &[&str]) -> anyhow::Result<Vec<String>> {
        let diff = ["diff", "--name-only", "--no-renames", "-z"];
        let listed = self.run(&[&diff[..], arguments, &["--"]].concat()).await?;
        Ok(listed.split_terminator('\0').map(String::from).collect())
    }

    /// The files that any commit after `from` has added, even if a later one has removed them.
    pub async fn added_since(&self, from: GitCommit) -> anyhow::Result<Vec<String>> {
        let commits = format!("{from}..HEAD");
        let log = ["log", "--no-show-signature", "--format=", "--diff-filter=A"];
        let listing = ["--name-only", "--no-renames", "-z", commits.as_str(), "--"];
        let listed = self.run(&[&log[..], &listing[..]].concat()).await?;
        Ok(listed.split_terminator('\0').map(String::from).collect())
    }

    pub async fn conflicts(&self) -> anyhow::Result<Vec<String>> {
        self.differing(&["--diff-filter=U"]).await
    }

    async fn output(&self, arguments: &[&str]) -> anyhow::Result<Output> {
        let mut command = Command::new("git");
        for setting in &self.settings {
            command.arg("-c").arg(setting);
        }
        for name in LOCATIONS {
            command.env_remove(name);
        }
        command
            .args(arguments)
            .current_dir(&self.checkout)
            .env("GIT_EDITOR", "true")
            .env("GIT_LITERAL_PATHSPECS", "1")
            .stdin(Stdio::null());
        let output = command.output().await;
        output.context("cannot run git; is it installed?")
    }
}
