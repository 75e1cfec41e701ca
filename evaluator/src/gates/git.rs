//! Runs git on a bare repository, ignoring the user's configuration.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use scrutineer_config::GitCommit;
use scrutineer_report::{Failure, Reason};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::OrHostFault;

/// Caps git's memory at 4 GiB, which a patch of many large copies would pass.
const WITH_MEMORY_LIMIT: &str = "ulimit -d 4194304; exec git \"$@\"";

const WITHOUT_FSYNC: [(&str, &str); 3] = [
    ("GIT_CONFIG_COUNT", "1"),
    ("GIT_CONFIG_KEY_0", "core.fsync"),
    ("GIT_CONFIG_VALUE_0", "none"),
];

/// With these, the same files always make the same commit.
const IDENTITY: [(&str, &str); 3] = [
    ("NAME", "baseline"),
    ("EMAIL", "baseline@invalid"),
    ("DATE", "@0 +0000"),
];

/// A commit, and a git folder that holds it.
#[derive(Clone, Copy)]
pub(crate) struct StoredCommit<'a> {
    pub repository: &'a Path,
    pub id: GitCommit,
}

pub(crate) struct Git {
    folder: PathBuf,
    is_disposable: bool,
}

impl Git {
    pub fn at(folder: &Path) -> Self {
        Self {
            folder: folder.to_owned(),
            is_disposable: false,
        }
    }

    /// For a repository that nothing reads after a crash, so that git need not wait for the disk.
    pub(super) fn disposable(mut self) -> Self {
        self.is_disposable = true;
        self
    }

    pub async fn init(folder: &Path) -> Result<Self, Failure> {
        let git = Self::at(folder);
        std::fs::create_dir_all(folder.join("info")).or_host_fault("make a repository")?;
        git.run(&["init", "--quiet", "--bare", "--template="], b"")
            .await?;

        // Outranks any .gitattributes in the source or the patch, so bytes are never converted.
        let attributes = "* -text -eol -filter -ident -working-tree-encoding\n";
        std::fs::write(folder.join("info/attributes"), attributes)
            .or_host_fault("make a repository")?;
        Ok(git)
    }

    /// A repository whose index holds the baseline. It borrows the baseline's objects and cannot
    /// change them.
    pub async fn scratch(commit: StoredCommit<'_>, folder: &Path) -> Result<Self, Failure> {
        let git = Self::init(folder).await?;
        let objects = commit.repository.join("objects");
        let alternates = folder.join("objects/info/alternates");
        std::fs::write(alternates, objects.as_os_str().as_encoded_bytes())
            .or_host_fault("make a repository")?;

        git.run(&["read-tree", &commit.id.to_string()], b"").await?;
        Ok(git)
    }

    /// A commit with no parent, so that the files alone decide its id.
    pub async fn commit_index(&self) -> Result<GitCommit, Failure> {
        let tree = self.write_tree().await?;
        let commit = self
            .run_for_id(&["commit-tree", &tree, "-m", "baseline"], b"")
            .await?;
        commit.parse().or_host_fault("read a commit id")
    }

    /// Stores the index as a tree, and returns its id.
    pub(super) async fn write_tree(&self) -> Result<String, Failure> {
        self.run_for_id(&["write-tree"], b"").await
    }

    pub async fn run_for_id(&self, arguments: &[&str], input: &[u8]) -> Result<String, Failure> {
        let output = self.run(arguments, input).await?;
        Ok(String::from_utf8_lossy(&output).trim().to_owned())
    }

    /// For commands that only the host can make fail.
    pub async fn run(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>, Failure> {
        let outcome = self.attempt(arguments, input).await?;
        outcome.map_err(|message| {
            Failure::host(format!("git {} failed: {message}", arguments.join(" ")))
        })
    }

    /// The standard output, or git's own words for a refusal.
    pub async fn attempt(
        &self,
        arguments: &[&str],
        input: &[u8],
    ) -> Result<Result<Vec<u8>, String>, Failure> {
        let mut child = self.command(arguments).spawn().or_host_fault("start git")?;
        let stdin = child.stdin.take();
        // Git may stop reading early; its status says why.
        let feed = async move { stdin?.write_all(input).await.ok() };
        let (_, output) = tokio::join!(feed, child.wait_with_output());
        let output = output.or_host_fault("wait for git")?;

        match output.status.code() {
            Some(0) => Ok(Ok(output.stdout)),
            // The shell's statuses for a program that it cannot run, or cannot find.
            Some(126 | 127) => Err(Failure::host("git is not installed")),
            Some(_) => Ok(Err(first_lines(&output.stderr))),
            None => {
                let why = format!("git ended with {}", output.status);
                Err(Failure::new(Reason::GateTimeout, why))
            }
        }
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("sh");
        command
            .args(["-c", WITH_MEMORY_LIMIT, "git"])
            .args(arguments)
            .current_dir(&self.folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);

        for (name, _) in std::env::vars_os() {
            if steers_git(&name.to_string_lossy()) {
                command.env_remove(name);
            }
        }
        command
            .env("GIT_DIR", &self.folder)
            .env("LC_ALL", "C")
            .env("GIT_TERMINAL_PROMPT", "0")
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env("GIT_CONFIG_GLOBAL", "/dev/null");
        if self.is_disposable {
            command.envs(WITHOUT_FSYNC);
        }
        for role in ["AUTHOR", "COMMITTER"] {
            command.envs(IDENTITY.map(|(field, value)| (format!("GIT_{role}_{field}"), value)));
        }
        command
    }
}

/// The settings for TLS are let through, since a fetch may need the host's certificates.
fn steers_git(variable: &str) -> bool {
    variable.starts_with("GIT_") && !variable.starts_with("GIT_SSL_")
}

fn first_lines(stderr: &[u8]) -> String {
    let text = String::from_utf8_lossy(stderr);
    let lines: Vec<&str> = text.lines().take(10).collect();
    lines.join("; ")
}
