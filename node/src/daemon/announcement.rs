//! Tells the operator's own command and webhook that an alarm is raised or cleared.

use std::fmt::{self, Display, Formatter};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use scrutineer_config::Hotkey;
use scrutineer_evaluator::REGISTRY_LOGIN_VARIABLE;
use serde::Serialize;
use tokio::process::Command;

use crate::host::wallet::PASSWORD_VARIABLES;
use crate::remote::http;

const COMMAND_LIMIT: Duration = Duration::from_secs(60);
const MOST_ANSWER_BYTES: usize = 1 << 16;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum AlarmState {
    Raised,
    Cleared,
}

impl Display for AlarmState {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// Its fields are what the webhook gets.
#[derive(Clone, Serialize)]
pub(crate) struct Announcement {
    pub alarm: String,
    state: AlarmState,
    detail: String,
    validator: Hotkey,
    unix_ms: u64,
    /// Chat services show it, so it holds none of the detail, which could carry their markup.
    text: String,
}

impl Announcement {
    pub fn new(
        alarm: &str,
        state: AlarmState,
        detail: &str,
        validator: Hotkey,
        unix_ms: u64,
    ) -> Self {
        Self {
            alarm: alarm.into(),
            state,
            detail: detail.into(),
            validator,
            unix_ms,
            text: format!("Scrutineer {validator}: the alarm {alarm} is {state}"),
        }
    }

    /// `words` are a program and its arguments.
    pub async fn run_command(&self, words: &[String]) -> anyhow::Result<()> {
        let (program, arguments) = words.split_first().context("`alarms.command` is empty")?;
        let mut command = Command::new(program);
        command
            .args(arguments)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .kill_on_drop(true);
        for secret in PASSWORD_VARIABLES {
            command.env_remove(secret);
        }
        command.env_remove(REGISTRY_LOGIN_VARIABLE);

        // An endpoint chooses part of the detail, so it travels in the environment and never as an
        // argument.
        command
            .env("SCRUTINEER_ALARM", &self.alarm)
            .env("SCRUTINEER_ALARM_STATE", self.state.to_string())
            .env("SCRUTINEER_ALARM_DETAIL", &self.detail);

        let status = tokio::time::timeout(COMMAND_LIMIT, command.status())
            .await
            .map_err(|_| anyhow!("`alarms.command` was stopped after {COMMAND_LIMIT:?}"))?
            .context("cannot run `alarms.command`")?;
        ensure!(status.success(), "`alarms.command` ended with {status}");
        Ok(())
    }

    /// The URL may hold a secret, so no error shows it.
    pub async fn post(&self, url: &str) -> anyhow::Result<()> {
        let request = http::client()?.post(url).json(self);
        let (status, _) = http::send(request, MOST_ANSWER_BYTES).await?;
        ensure!(status.is_success(), "it answers HTTP {status}");
        Ok(())
    }
}
