//! One of the demo's validators: `scrutineer run`, in a process of its own.

use std::fs::File;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::Context;
use rustix::process::{Pid, Signal, kill_process};
use scrutineer_config::{Hotkey, NodeFile};
use scrutineer_evaluator::Evaluator;
use tokio::process::{Child, Command};

/// Longer than a node takes to sign its last evidence and remove its containers.
const LONGEST_STOP: Duration = Duration::from_secs(90);
/// The user's own wallet or chain must not take the place of the node file's.
const USERS_VARIABLES: [&str; 6] = [
    "BT_NETWORK",
    "BT_WALLET",
    "BT_WALLET_HOTKEY",
    "BT_WALLET_PATH",
    "BT_WALLET_PASSWORD_FILE",
    "SCRUTINEER_NETUID",
];

pub(super) struct Validator {
    pub name: &'static str,
    pub hotkey: Hotkey,
    /// Of its server.
    pub url: String,
    /// The path of `file`.
    pub config: PathBuf,
    pub file: NodeFile,
    /// `None` before it starts, and once the demo has stopped it.
    pub process: Option<Child>,
}

impl Validator {
    /// `scrutineer WORDS --config FILE`, in that file's folder.
    pub fn command(&self, words: &[&str]) -> anyhow::Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(words).arg("--config").arg(&self.config);
        command.current_dir(&self.file.folder);
        command.stdin(Stdio::null()).kill_on_drop(true);
        for name in USERS_VARIABLES {
            command.env_remove(name);
        }
        Ok(command)
    }

    fn log_file(&self) -> PathBuf {
        self.config.with_extension("log")
    }

    pub fn start(&mut self) -> anyhow::Result<()> {
        let log = File::create(self.log_file())?;
        let mut command = self.command(&["run"])?;
        command.stdout(log.try_clone()?).stderr(log);
        self.process = Some(command.spawn().context("cannot start a validator")?);
        tracing::info!("{} starts; watch it at {}", self.name, self.url);
        Ok(())
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    pub fn ensure_it_has_not_ended(&mut self) -> anyhow::Result<()> {
        if let Some(process) = &mut self.process
            && let Some(status) = process.try_wait()?
        {
            let log = self.log_file();
            anyhow::bail!("{} has ended ({status}); see {}", self.name, log.display());
        }
        Ok(())
    }

    /// As its operator would.
    pub async fn stop(&mut self) -> anyhow::Result<()> {
        let Some(mut process) = self.process.take() else {
            return Ok(());
        };
        // A process that has been waited for has no id.
        if let Some(pid) = process.id().and_then(|id| Pid::from_raw(id as i32)) {
            kill_process(pid, Signal::TERM)?;
        }
        let ending = tokio::time::timeout(LONGEST_STOP, process.wait()).await;
        if ending.is_err() {
            process.kill().await?;
        }
        Ok(())
    }

    /// Stops it, and removes what it has left in Docker.
    pub async fn tidy(&mut self) -> anyhow::Result<()> {
        self.stop().await?;
        if self.file.runs_engines() {
            let evaluator = Evaluator::new((&self.file).into());
            evaluator.remove_containers().await?;
            evaluator.remove_images(&[]).await?;
        }
        Ok(())
    }
}
