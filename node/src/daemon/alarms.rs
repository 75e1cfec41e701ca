//! Raises and clears alarms: in the ledger for `status`, in the log, and through the operator's own
//! command and webhook.

use std::fmt::{self, Display, Formatter};
use std::process::Stdio;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use scrutineer_config::{AlarmSettings, Hotkey};
use scrutineer_evaluator::REGISTRY_LOGIN_VARIABLE;
use scrutineer_ledger::LedgerError;
use scrutineer_protocol::alarm::{Alarm, AlarmKind};
use serde::Serialize;
use tokio::process::Command;
use tokio::task::JoinHandle;

use super::shared::Records;
use crate::host::wallet::PASSWORD_VARIABLES;
use crate::remote::http;

const COMMAND_LIMIT: Duration = Duration::from_secs(60);
const WEBHOOK_TRIES: u32 = 5;
const MOST_ANSWER_BYTES: usize = 1 << 16;

#[derive(Clone)]
pub(super) struct Alarms {
    records: Records,
    settings: Arc<AlarmSettings>,
    validator: Hotkey,
    /// The pauses between a webhook's tries grow by this.
    block_time: Duration,
    /// Held from reading an alarm to announcing its change, since several workers can raise the
    /// same one.
    changing: Arc<Mutex<()>>,
    /// Each post waits for the one before, or a retried `raised` could arrive after its `cleared`.
    last_post: Arc<Mutex<Option<JoinHandle<()>>>>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum AlarmState {
    Raised,
    Cleared,
}

impl Display for AlarmState {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// What the webhook gets.
#[derive(Serialize)]
struct Post {
    alarm: AlarmKind,
    state: AlarmState,
    detail: String,
    validator: Hotkey,
    unix_ms: u64,
    /// Chat services show it, so it holds none of the detail, which could carry their markup.
    text: String,
}

impl Alarms {
    pub fn new(
        records: Records,
        settings: AlarmSettings,
        validator: Hotkey,
        block_time: Duration,
    ) -> Self {
        Self {
            records,
            settings: Arc::new(settings),
            validator,
            block_time,
            changing: Arc::default(),
            last_post: Arc::default(),
        }
    }

    /// A detail raises the alarm, and `None` clears it. Only a change between the two is announced,
    /// and only once the ledger holds it: on a full disk, every try would otherwise be news.
    pub fn set(&self, kind: AlarmKind, detail: Option<String>) -> Result<(), LedgerError> {
        let _changing = self.changing.lock().unwrap_or_else(PoisonError::into_inner);
        let standing = self.records.ledger.alarm(kind)?;
        if standing.as_ref().map(|alarm| &alarm.detail) == detail.as_ref() {
            return Ok(());
        }

        let mut update = self.records.update();
        let since_unix_ms = standing
            .as_ref()
            .map_or(update.unix_ms, |alarm| alarm.since_unix_ms);
        let alarm = detail.clone().map(|detail| Alarm {
            kind,
            detail,
            since_unix_ms,
        });
        update.alarm(kind, alarm);
        update.commit()?;

        match (standing, detail) {
            (None, Some(detail)) => self.announce_raised(kind, &detail),
            (Some(alarm), None) => self.announce_cleared(kind, &alarm.detail),
            _ => {}
        }
        Ok(())
    }

    /// It writes nothing to the ledger.
    pub fn announce_raised(&self, kind: AlarmKind, detail: &str) {
        tracing::error!(alarm = %kind, "alarm {kind}: {detail}");
        self.run_command(kind, AlarmState::Raised, detail);
        self.post_to_webhook(kind, AlarmState::Raised, detail);
    }

    /// It writes nothing to the ledger.
    pub fn announce_cleared(&self, kind: AlarmKind, detail: &str) {
        tracing::info!(alarm = %kind, "alarm {kind} is cleared");
        self.run_command(kind, AlarmState::Cleared, detail);
        self.post_to_webhook(kind, AlarmState::Cleared, detail);
    }

    fn run_command(&self, kind: AlarmKind, state: AlarmState, detail: &str) {
        let [program, arguments @ ..] = &self.settings.command[..] else {
            return;
        };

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
            .env("SCRUTINEER_ALARM", kind.to_string())
            .env("SCRUTINEER_ALARM_STATE", state.to_string())
            .env("SCRUTINEER_ALARM_DETAIL", detail);
        tokio::spawn(run_within_the_limit(command));
    }

    fn post_to_webhook(&self, alarm: AlarmKind, state: AlarmState, detail: &str) {
        let Some(url) = self.settings.webhook.clone() else {
            return;
        };
        let validator = self.validator;
        let body = Post {
            alarm,
            state,
            detail: detail.into(),
            validator,
            unix_ms: self.records.unix_ms(),
            text: format!("Scrutineer {validator}: the alarm {alarm} is {state}"),
        };
        let pause = self.block_time;

        let mut last_post = self
            .last_post
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let earlier = last_post.take();
        *last_post = Some(tokio::spawn(async move {
            if let Some(earlier) = earlier {
                let _ = earlier.await;
            }
            post_with_retries(&url, &body, pause).await;
        }));
    }
}

async fn run_within_the_limit(mut command: Command) {
    match tokio::time::timeout(COMMAND_LIMIT, command.status()).await {
        Ok(Ok(status)) if status.success() => {}
        Ok(Ok(status)) => tracing::warn!("`alarms.command` ended with {status}"),
        Ok(Err(error)) => tracing::warn!("cannot run `alarms.command`: {error}"),
        Err(_) => tracing::warn!("`alarms.command` was stopped after {COMMAND_LIMIT:?}"),
    }
}

/// The URL may hold a secret, so no message shows it.
async fn post_with_retries(url: &str, body: &Post, pause: Duration) {
    for tries in 1..=WEBHOOK_TRIES {
        let Err(error) = post_once(url, body).await else {
            return;
        };
        tracing::warn!(
            alarm = %body.alarm,
            "cannot post to `alarms.webhook` (try {tries} of {WEBHOOK_TRIES}): {error:#}"
        );
        tokio::time::sleep(pause * tries).await;
    }
}

async fn post_once(url: &str, body: &Post) -> anyhow::Result<()> {
    let request = http::client()?.post(url).json(body);
    let (status, _) = http::send(request, MOST_ANSWER_BYTES).await?;
    anyhow::ensure!(status.is_success(), "it answers HTTP {status}");
    Ok(())
}
