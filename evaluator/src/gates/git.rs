//! Runs git on a bare repository, deaf to the user's configuration.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use scrutineer_config::GitCommit;
use scrutineer_report::{Failure, Reason};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::OrHostFault;
use crate::assets::Source;

/// Caps git's memory at 4 GiB, which a patch of many large copies would pass.
const WITH_MEMORY_LIMIT: &str = "ulimit -d 4194304; exec git \"$@\"";

/// With these, the same files always make the same commit.
const IDENTITY: [(&str, &str); 3] = [
    ("NAME", "baseline"),
    ("EMAIL", "baseline@invalid"),
    ("DATE", "@0 +0000"),
];

pub(crate) struct Git {
    folder: PathBuf,
}

impl Git {
    pub fn at(folder: &Path) -> Self {
        Self {
            folder: folder.to_owned(),
        }
    }

    pub async fn init(folder: &Path) -> Result<Self, Failure> {
        let git = Self::at(folder);
        std::fs::create_dir_all(folder.join("info")).or_host_fault("make a repository")?;
        git.run(&["init", "--quiet", "--bare", "--template="], b"")
            .await?;
        // Outranks any .gitattributes in the source or the patch, so that bytes are never converted.
        let attributes = "* -text -eol -filter -ident -working-tree-encoding\n";
        std::fs::write(folder.join("info/attributes"), attributes)
            .or_host_fault("make a repository")?;
        Ok(git)
    }

    /// A repository whose index holds the baseline. It borrows the baseline's objects and cannot change them.
    pub async fn scratch(source: &Source, folder: &Path) -> Result<Self, Failure> {
        let git = Self::init(folder).await?;
        let objects = source.repository.join("objects");
        std::fs::write(
            folder.join("objects/info/alternates"),
            objects.as_os_str().as_encoded_bytes(),
        )
        .or_host_fault("make a repository")?;
        git.run(&["read-tree", &source.commit.to_string()], b"")
            .await?;
        Ok(git)
    }

    /// A commit with no parent, so that the files alone decide its id.
    pub async fn commit_index(&self) -> Result<GitCommit, Failure> {
        let line = |output: Vec<u8>| String::from_utf8_lossy(&output).trim().to_owned();
        let tree = line(self.run(&["write-tree"], b"").await?);
        line(
            self.run(&["commit-tree", &tree, "-m", "baseline"], b"")
                .await?,
        )
        .parse()
        .or_host_fault("read a commit id")
    }

    /// For commands that only the host can make fail.
    pub async fn run(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>, Failure> {
        let failed =
            |message| Failure::host(format!("git {} failed: {message}", arguments.join(" ")));
        self.attempt(arguments, input).await?.map_err(failed)
    }

    /// The standard output, or git's own words for a refusal.
    pub async fn attempt(
        &self,
        arguments: &[&str],
        input: &[u8],
    ) -> Result<Result<Vec<u8>, String>, Failure> {
        let mut command = Command::new("sh");
        command
            .args(["-c", WITH_MEMORY_LIMIT, "git"])
            .args(arguments)
            .current_dir(&self.folder);
        let is_steering = |name: &str| name.starts_with("GIT_") && !name.starts_with("GIT_SSL_");
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| is_steering(&name.to_string_lossy()))
        {
            command.env_remove(name);
        }
        command
            .env("GIT_DIR", &self.folder)
            .env("LC_ALL", "C")
            .env("GIT_TERMINAL_PROMPT", "0");
        command
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env("GIT_CONFIG_GLOBAL", "/dev/null");
        for role in ["AUTHOR", "COMMITTER"] {
            command.envs(IDENTITY.map(|(field, value)| (format!("GIT_{role}_{field}"), value)));
        }
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);

        let mut child = command.spawn().or_host_fault("start git")?;
        let stdin = child.stdin.take();
        // Git may stop reading early; its status says why.
        let feed = async move { stdin?.write_all(input).await.ok() };
        let output = tokio::join!(feed, child.wait_with_output())
            .1
            .or_host_fault("wait for git")?;
        let message = String::from_utf8_lossy(&output.stderr)
            .lines()
            .take(10)
            .collect::<Vec<_>>()
            .join("; ");
        match output.status.code() {
            Some(0) => Ok(Ok(output.stdout)),
            Some(126 | 127) => Err(Failure::host("git is not installed")),
            Some(_) => Ok(Err(message)),
            None => Err(Failure::new(
                Reason::GateTimeout,
                format!("git ended with {}", output.status),
            )),
        }
    }
}
