//! Raises and clears alarms: in the ledger for `status`, in the log, and through the operator's own command and webhook.

use std::process::Stdio;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use scrutineer_config::{AlarmSettings, Hotkey};
use scrutineer_ledger::LedgerError;
use scrutineer_protocol::alarm::{Alarm, AlarmKind};
use serde::Serialize;
use tokio::process::Command;
use tokio::task::JoinHandle;

use super::Daemon;
use crate::host::wallet::PASSWORD_VARIABLES;
use crate::remote::http;

const COMMAND_LIMIT: Duration = Duration::from_secs(60);
const WEBHOOK_TRIES: u32 = 5;

#[derive(Default)]
pub(super) struct Alarms {
    pub settings: AlarmSettings,
    /// Held from reading an alarm to announcing its change, since several workers can raise the same one.
    changing: Mutex<()>,
    /// Each post waits for the one before, or a retried `raised` could arrive after its `cleared`.
    last_post: Mutex<Option<JoinHandle<()>>>,
}

#[derive(Serialize)]
struct Post {
    alarm: AlarmKind,
    state: &'static str,
    detail: String,
    validator: Hotkey,
    unix_ms: u64,
    /// Chat services show it, so it holds none of the detail, which could carry their markup.
    text: String,
}

impl Alarms {
    pub fn new(settings: AlarmSettings) -> Self {
        Self {
            settings,
            ..Self::default()
        }
    }
}

impl Daemon {
    /// `None` clears it. Only a change between the two is announced, and only once the ledger holds it: on a full
    /// disk, every try would otherwise be news.
    pub(super) fn alarm(&self, kind: AlarmKind, detail: Option<String>) -> Result<(), LedgerError> {
        let _changing = self
            .alarms
            .changing
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let standing = self.ledger.alarm(kind)?;
        if standing.as_ref().map(|alarm| &alarm.detail) == detail.as_ref() {
            return Ok(());
        }

        let mut update = self.update();
        let since_unix_ms = standing
            .as_ref()
            .map_or(update.unix_ms, |alarm| alarm.since_unix_ms);
        update.alarm(
            kind,
            detail.clone().map(|detail| Alarm {
                kind,
                detail,
                since_unix_ms,
            }),
        );
        update.commit()?;

        match (standing, detail) {
            (None, Some(detail)) => self.announce_raised(kind, &detail),
            (Some(alarm), None) => self.announce_cleared(kind, &alarm.detail),
            _ => {}
        }
        Ok(())
    }

    pub(super) fn announce_raised(&self, kind: AlarmKind, detail: &str) {
        tracing::error!("alarm {kind}: {detail}");
        self.run_alarm_command(kind, "raised", detail);
        self.post_to_webhook(kind, "raised", detail);
    }

    pub(super) fn announce_cleared(&self, kind: AlarmKind, detail: &str) {
        tracing::info!("alarm {kind} is cleared");
        self.run_alarm_command(kind, "cleared", detail);
        self.post_to_webhook(kind, "cleared", detail);
    }

    fn post_to_webhook(&self, alarm: AlarmKind, state: &'static str, detail: &str) {
        let Some(url) = self.alarms.settings.webhook.clone() else {
            return;
        };
        let validator = self.chain.validator();
        let text = format!("Scrutineer {validator}: the alarm {alarm} is {state}");
        let body = Post {
            alarm,
            state,
            detail: detail.into(),
            validator,
            unix_ms: (self.clock)(),
            text,
        };
        let pause = self.block_time;

        let mut last_post = self
            .alarms
            .last_post
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let earlier = last_post.take();
        *last_post = Some(tokio::spawn(async move {
            if let Some(earlier) = earlier {
                let _ = earlier.await;
            }
            post(url, body, pause).await;
        }));
    }

    /// An endpoint chooses part of the detail, so it travels in the environment and never as an argument.
    fn run_alarm_command(&self, kind: AlarmKind, state: &str, detail: &str) {
        let [program, arguments @ ..] = &self.alarms.settings.command[..] else {
            return;
        };
        let mut command = Command::new(program);
        command
            .args(arguments)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .kill_on_drop(true);
        for secret in PASSWORD_VARIABLES
            .into_iter()
            .chain([scrutineer_evaluator::REGISTRY_LOGIN_VARIABLE])
        {
            command.env_remove(secret);
        }
        command.env("SCRUTINEER_ALARM", kind.to_string());
        command
            .env("SCRUTINEER_ALARM_STATE", state)
            .env("SCRUTINEER_ALARM_DETAIL", detail);
        tokio::spawn(async move {
            match tokio::time::timeout(COMMAND_LIMIT, command.status()).await {
                Ok(Ok(status)) if status.success() => {}
                Ok(Ok(status)) => tracing::warn!("`alarms.command` ended with {status}"),
                Ok(Err(error)) => tracing::warn!("cannot run `alarms.command`: {error}"),
                Err(_) => tracing::warn!("`alarms.command` was stopped after {COMMAND_LIMIT:?}"),
            }
        });
    }
}

/// The URL may hold a secret, so no message shows it.
async fn post(url: String, body: Post, pause: Duration) {
    for tries in 1..=WEBHOOK_TRIES {
        let why = match async { http::send(http::client()?.post(&url).json(&body), 1 << 16).await }
            .await
        {
            Ok((status, _)) if status.is_success() => return,
            Ok((status, _)) => format!("it answers HTTP {status}"),
            Err(error) => format!("{error:#}"),
        };
        tracing::warn!("cannot post to `alarms.webhook` (try {tries} of {WEBHOOK_TRIES}): {why}");
        tokio::time::sleep(pause * tries).await;
    }
}
