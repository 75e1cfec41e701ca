//! How the host has fared with each campaign. Back-off is by campaign, so that one whose baseline
//! fails here does not hold up the rest.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use scrutineer_config::CampaignId;
use tokio::time::Instant;

use crate::daemon::worker::back_off;

/// With the rests between them, about three minutes.
const FAILURES_BEFORE_AN_ALARM: u32 = 5;

/// Its clones share their contents.
#[derive(Clone, Default)]
pub(in crate::daemon) struct HealthByCampaign(Arc<Mutex<HashMap<CampaignId, Health>>>);

impl HealthByCampaign {
    pub(super) fn lock(&self) -> MutexGuard<'_, HashMap<CampaignId, Health>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn with<T>(&self, id: CampaignId, visit: impl FnOnce(&mut Health) -> T) -> T {
        visit(self.lock().entry(id).or_default())
    }
}

#[derive(Default)]
pub(super) struct Health {
    /// Since the node started, the host has been made ready for it, or has had no need to be.
    pub is_prepared: bool,
    /// It had no open submission and no running round, so only a new submission can bring it work.
    pub is_empty: bool,
    /// The next task goes to a submission that keeps failing, if there is one.
    pub is_turn_of_the_troubled: bool,
    /// The newest failure, once there have been too many.
    pub trouble: Option<String>,
    failures: u32,
    rests_until: Option<Instant>,
}

impl Health {
    /// `None` unless it is resting now.
    pub fn end_of_rest(&self) -> Option<Instant> {
        self.rests_until.filter(|until| Instant::now() < *until)
    }

    /// Returns whether it was the turn of the troubled, which it then no longer is.
    pub fn take_troubled_turn(&mut self) -> bool {
        std::mem::take(&mut self.is_turn_of_the_troubled)
    }

    pub fn note_that_nothing_is_needed(&mut self) {
        self.trouble = None;
        self.is_prepared = true;
    }

    /// The host is well, so the back-off ends and the troubled have their turn.
    pub fn note_success(&mut self) {
        *self = Self {
            is_prepared: true,
            is_turn_of_the_troubled: true,
            ..Self::default()
        };
    }

    pub fn note_failure(&mut self, id: CampaignId, error: &anyhow::Error, block_time: Duration) {
        // One fault, seen from several slots, counts once.
        if self.end_of_rest().is_some() {
            tracing::warn!(campaign = %id, "campaign {id}: {error:#}");
            return;
        }

        let pause = back_off(block_time, self.failures);
        tracing::warn!(campaign = %id, "campaign {id} rests for {pause:.0?}: {error:#}");
        self.failures += 1;
        self.rests_until = Some(Instant::now() + pause);

        let is_lasting = self.failures >= FAILURES_BEFORE_AN_ALARM;
        self.trouble = is_lasting.then(|| format!("campaign {id}: {error:#}"));
    }
}
