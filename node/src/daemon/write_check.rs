//! Raises `cannot_write` while the ledger takes no writes. Every other alarm needs one.

use std::time::Duration;

use scrutineer_protocol::alarm::AlarmKind;

use super::Daemon;
use super::worker::{Activity, Worker};

#[derive(Default)]
pub(super) struct WriteCheck {
    /// What was last announced. It is kept here too, since a broken disk may refuse even the run lock's note.
    could_write: Option<bool>,
}

impl Worker for WriteCheck {
    const JOB: &str = "check that the ledger takes writes";

    async fn step(&mut self, daemon: &Daemon) -> anyhow::Result<Activity> {
        let could_write = match self.could_write {
            Some(could_write) => could_write,
            None => daemon.run_lock.can_write()?,
        };
        // After one failed write RocksDB refuses all, even an empty one, until it has recovered.
        let outcome = daemon.update().commit_without_waiting();
        self.could_write = Some(outcome.is_ok());
        if outcome.is_ok() == could_write {
            return Ok(Activity::Idle);
        }

        match &outcome {
            Ok(()) => {
                daemon.announce_cleared(AlarmKind::CannotWrite, "the ledger takes writes again")
            }
            Err(error) => daemon.announce_raised(AlarmKind::CannotWrite, &error.to_string()),
        }
        daemon.run_lock.note(outcome.is_ok())?;
        Ok(Activity::Idle)
    }

    fn rest(block_time: Duration) -> Duration {
        block_time
    }
}
