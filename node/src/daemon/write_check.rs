//! Raises `cannot_write` while the ledger takes no writes. Every other alarm needs a write.

use std::sync::Arc;

use scrutineer_protocol::alarm::AlarmKind;

use super::alarms::Alarms;
use super::shared::Records;
use super::worker::{Activity, Wake, Worker};
use crate::host::run_lock::RunLock;

pub(super) struct WriteCheck {
    records: Records,
    alarms: Alarms,
    /// Other processes, and the next start, learn of the alarm from it.
    run_lock: Arc<RunLock>,
    /// What was last announced. It is kept here too, since a broken disk may refuse even the run
    /// lock's note.
    could_write: Option<bool>,
}

impl WriteCheck {
    pub fn new(records: Records, alarms: Alarms, run_lock: Arc<RunLock>) -> Self {
        Self {
            records,
            alarms,
            run_lock,
            could_write: None,
        }
    }
}

impl Worker for WriteCheck {
    const JOB: &str = "check that the ledger takes writes";

    async fn step(&mut self) -> anyhow::Result<Activity> {
        let could_write = match self.could_write {
            Some(could_write) => could_write,
            None => self.run_lock.can_write()?,
        };

        // After one failed write RocksDB refuses all, even an empty one, until it has recovered.
        let outcome = self.records.update().commit_without_waiting();
        let can_write = outcome.is_ok();
        self.could_write = Some(can_write);
        if can_write == could_write {
            return Ok(Activity::Idle);
        }

        let kind = AlarmKind::CannotWrite;
        match outcome {
            Ok(()) => self
                .alarms
                .announce_cleared(kind, "the ledger takes writes again"),
            Err(error) => self.alarms.announce_raised(kind, &error.to_string()),
        }
        self.run_lock.note(can_write)?;
        Ok(Activity::Idle)
    }

    fn wake(&self) -> Wake {
        Wake::AfterBlocks(1)
    }
}
