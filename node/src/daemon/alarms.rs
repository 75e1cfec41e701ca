//! Raises and clears alarms: in the ledger for `status`, in the log, and through the operator's own
//! command and webhook.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use scrutineer_config::{AlarmSettings, Hotkey};
use scrutineer_ledger::LedgerError;
use scrutineer_protocol::alarm::{Alarm, AlarmKind};
use tokio::task::JoinHandle;

use super::announcement::{AlarmState, Announcement};
use super::shared::Records;

const WEBHOOK_TRIES: u32 = 5;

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
        self.announce(kind, AlarmState::Raised, detail);
    }

    /// It writes nothing to the ledger.
    pub fn announce_cleared(&self, kind: AlarmKind, detail: &str) {
        tracing::info!(alarm = %kind, "alarm {kind} is cleared");
        self.announce(kind, AlarmState::Cleared, detail);
    }

    fn announce(&self, kind: AlarmKind, state: AlarmState, detail: &str) {
        let name = kind.to_string();
        let unix_ms = self.records.unix_ms();
        let announcement = Announcement::new(&name, state, detail, self.validator, unix_ms);
        self.run_command(announcement.clone());
        self.post_to_webhook(announcement);
    }

    fn run_command(&self, announcement: Announcement) {
        if self.settings.command.is_empty() {
            return;
        }
        let words = self.settings.command.clone();
        tokio::spawn(async move {
            if let Err(error) = announcement.run_command(&words).await {
                tracing::warn!("{error:#}");
            }
        });
    }

    fn post_to_webhook(&self, announcement: Announcement) {
        let Some(url) = self.settings.webhook.clone() else {
            return;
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
            post_with_retries(&url, &announcement, pause).await;
        }));
    }
}

/// The URL may hold a secret, so no message shows it.
async fn post_with_retries(url: &str, announcement: &Announcement, pause: Duration) {
    for tries in 1..=WEBHOOK_TRIES {
        let Err(error) = announcement.post(url).await else {
            return;
        };
        tracing::warn!(
            alarm = %announcement.alarm,
            "cannot post to `alarms.webhook` (try {tries} of {WEBHOOK_TRIES}): {error:#}"
        );
        tokio::time::sleep(pause * tries).await;
    }
}
