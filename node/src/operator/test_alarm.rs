//! `scrutineer test-alarm`: raises and clears an alarm called `test`, as a node would announce it.

use std::path::Path;

use anyhow::anyhow;
use serde::Serialize;

use super::load_node_file;
use crate::daemon::{AlarmState, Announcement};
use crate::host::clock::unix_ms;
use crate::host::errors::CommandError;
use crate::host::wallet;

const ALARM: &str = "test";
const DETAIL: &str = "`scrutineer test-alarm` sent this, and nothing is wrong";

#[derive(Serialize)]
pub(crate) struct Trial {
    pub ok: bool,
    pub deliveries: Vec<Delivery>,
}

#[derive(Serialize)]
pub(crate) struct Delivery {
    /// The key of the node file that names the receiver.
    pub to: &'static str,
    pub state: AlarmState,
    /// `None` if it arrived.
    pub error: Option<String>,
}

impl Delivery {
    fn new(to: &'static str, state: AlarmState, outcome: anyhow::Result<()>) -> Self {
        let error = outcome.err().map(|error| format!("{error:#}"));
        Self { to, state, error }
    }
}

/// Each delivery is tried once. The ledger is not opened, so the node may be running.
pub(crate) async fn test_alarm(config: &Path) -> Result<Trial, CommandError> {
    let file = load_node_file(config)?;
    let settings = &file.alarms;
    if settings.command.is_empty() && settings.webhook.is_none() {
        return Err(CommandError::bad_input(anyhow!(
            "nobody is told of alarms; set `command` or `webhook` under [alarms] in {}",
            config.display()
        )));
    }
    let keypair = wallet::open(&file.wallet).map_err(CommandError::bad_input)?;
    let validator = keypair.hotkey();

    let mut deliveries = Vec::new();
    // It is cleared too, or it would stay open in the operator's pager.
    for state in [AlarmState::Raised, AlarmState::Cleared] {
        let announcement = Announcement::new(ALARM, state, DETAIL, validator, unix_ms());
        if !settings.command.is_empty() {
            let outcome = announcement.run_command(&settings.command).await;
            deliveries.push(Delivery::new("alarms.command", state, outcome));
        }
        if let Some(url) = &settings.webhook {
            let outcome = announcement.post(url).await;
            deliveries.push(Delivery::new("alarms.webhook", state, outcome));
        }
    }

    Ok(Trial {
        ok: deliveries.iter().all(|delivery| delivery.error.is_none()),
        deliveries,
    })
}
