//! A process and all that it starts, which never outlive this program.

use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use scrutineer_report::Failure;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::OrHostFault;
use crate::exit::Exit;
use crate::sandbox::Log;

/// Kills a process group when its own input closes, as it does however this program ends.
const WATCHDOG: &str = "read -r _; kill -s KILL -- \"-$0\"";
/// A process that has left the group can hold the output open for ever.
const LAST_WORDS_TIME: Duration = Duration::from_secs(2);

pub(super) struct Process {
    watchdog: Child,
    exit: watch::Receiver<Option<Exit>>,
    log: Arc<Mutex<Log>>,
    reading: JoinHandle<()>,
}

impl Process {
    pub fn spawn(mut command: Command) -> Result<Self, Failure> {
        let doing = &format!("start {}", command.as_std().get_program().display());
        let (output, writer) = std::io::pipe().or_host_fault(doing)?;
        command
            .stdin(Stdio::null())
            .stdout(writer.try_clone().or_host_fault(doing)?)
            .stderr(writer);
        let mut child = command
            .process_group(0)
            .kill_on_drop(true)
            .spawn()
            .or_host_fault(doing)?;
        let group = child
            .id()
            .ok_or_else(|| Failure::host(format!("cannot {doing}: it has no process id")))?;

        let watchdog = spawn_watchdog(group).or_host_fault(doing)?;

        let log = Arc::default();
        let output = pipe::Receiver::from_owned_fd(output.into()).or_host_fault(doing)?;
        let reading = tokio::spawn(read_into(output, Arc::clone(&log)));

        let (ended, exit) = watch::channel(None);
        tokio::spawn(async move {
            let status = child.wait().await.ok();
            ended.send_replace(status.map(exit_of));
        });
        Ok(Self {
            watchdog,
            exit,
            log,
            reading,
        })
    }

    pub async fn exit(&self) -> Result<Exit, Failure> {
        let exit = self
            .exit
            .clone()
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|exit| *exit);
        exit.ok_or_else(|| Failure::host("cannot wait for the engine's process"))
    }

    pub fn ended(&self) -> Option<Exit> {
        *self.exit.borrow()
    }

    /// Kills the group, and returns its output.
    pub async fn remove(mut self) -> Vec<u8> {
        // Waiting closes the watchdog's input, which makes it kill the group.
        let _ = self.watchdog.wait().await;
        let _ = self.exit().await;
        let _ = tokio::time::timeout(LAST_WORDS_TIME, &mut self.reading).await;
        self.reading.abort();

        let mut log = self.log.lock().unwrap_or_else(PoisonError::into_inner);
        std::mem::take(&mut *log).into_bytes()
    }
}

fn spawn_watchdog(group: u32) -> std::io::Result<Child> {
    Command::new("sh")
        .args(["-c", WATCHDOG, &group.to_string()])
        // In a group of its own, so that Ctrl-C does not end it first.
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
}

async fn read_into(mut output: pipe::Receiver, log: Arc<Mutex<Log>>) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(count @ 1..) = output.read(&mut buffer).await {
        log.lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push(&buffer[..count]);
    }
}

fn exit_of(status: ExitStatus) -> Exit {
    let code = status.code().unwrap_or(128 + status.signal().unwrap_or(0));
    Exit {
        code: code.into(),
        out_of_memory: false,
    }
}
