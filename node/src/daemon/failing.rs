//! Raises `worker_failing` for a worker that keeps failing and has no alarm of its own.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use scrutineer_protocol::alarm::AlarmKind;

use super::Daemon;
use super::worker::{Activity, Worker};

/// With the rests between them, about three minutes.
const FAILURES_BEFORE_AN_ALARM: u32 = 6;

/// How each watched worker fares. They share the one alarm.
#[derive(Clone, Default)]
pub(super) struct Failures(Arc<Mutex<Vec<Record>>>);

#[derive(Default)]
struct Record {
    in_a_row: u32,
    newest: String,
}

pub(super) struct Watched<W> {
    worker: W,
    failures: Failures,
    place: usize,
}

impl Failures {
    pub fn watch<W>(&self, worker: W) -> Watched<W> {
        let mut records = self.records();
        records.push(Record::default());
        Watched {
            worker,
            failures: self.clone(),
            place: records.len() - 1,
        }
    }

    fn records(&self) -> MutexGuard<'_, Vec<Record>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<W: Worker> Worker for Watched<W> {
    const JOB: &str = W::JOB;

    async fn step(&mut self, daemon: &Daemon) -> anyhow::Result<Activity> {
        let outcome = self.worker.step(daemon).await;

        let mut records = self.failures.records();
        let record = &mut records[self.place];
        *record = match &outcome {
            Ok(_) => Record::default(),
            Err(error) => Record {
                in_a_row: record.in_a_row + 1,
                newest: format!("cannot {}: {error:#}", W::JOB),
            },
        };
        let lasting = records
            .iter()
            .find(|record| record.in_a_row >= FAILURES_BEFORE_AN_ALARM);
        if lasting.is_some() || records.iter().all(|record| record.in_a_row == 0) {
            daemon.alarm(
                AlarmKind::WorkerFailing,
                lasting.map(|record| record.newest.clone()),
            )?;
        }
        outcome
    }

    fn rest(block_time: Duration) -> Duration {
        W::rest(block_time)
    }
}
