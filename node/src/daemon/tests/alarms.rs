//! The alarms that stand for the node as a whole.

use scrutineer_protocol::alarm::AlarmKind;

use super::*;
use crate::daemon::failing::Failures;
use crate::daemon::worker::{Activity, Worker};

/// Fails so many times, and works from then on.
struct Flaky(u32);

impl Worker for Flaky {
    const JOB: &str = "tidy up";

    async fn step(&mut self, _: &Daemon) -> anyhow::Result<Activity> {
        if self.0 == 0 {
            return Ok(Activity::Idle);
        }
        self.0 -= 1;
        anyhow::bail!("the folder is gone")
    }
}

#[tokio::test]
async fn a_worker_that_keeps_failing_raises_an_alarm_that_only_its_own_recovery_clears() {
    let node = Node::new(vec![campaign()]);
    let failures = Failures::default();
    let mut flaky = failures.watch(Flaky(7));
    let mut sound = failures.watch(Flaky(0));

    let mut details = Vec::new();
    for _ in 0..8 {
        let _ = flaky.step(&node.daemon).await;
        sound.step(&node.daemon).await.unwrap();
        details.push(
            node.daemon
                .ledger
                .alarm(AlarmKind::WorkerFailing)
                .unwrap()
                .map(|alarm| alarm.detail),
        );
    }

    let raised = Some("cannot tidy up: the folder is gone".to_owned());
    assert_eq!(
        details,
        [None, None, None, None, None, raised.clone(), raised, None]
    );
}
