//! When the supervisor wakes a worker, and when it raises `worker_failing`.

use scrutineer_protocol::alarm::AlarmKind;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::timeout;

use super::*;
use crate::daemon::supervisor::Supervisor;

/// The rig's blocks take no time, so a worker that polled would take many steps in this.
const QUIET_SPELL: Duration = Duration::from_millis(50);
/// Only a test that fails waits this long.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const COMPLAINT: &str = "cannot tidy up: the folder is gone";

/// Each of its steps lasts until the test says how it ends.
struct Scripted<const HAS_ITS_OWN_ALARM: bool> {
    began: UnboundedSender<()>,
    outcomes: UnboundedReceiver<anyhow::Result<Activity>>,
}

impl<const HAS_ITS_OWN_ALARM: bool> Worker for Scripted<HAS_ITS_OWN_ALARM> {
    const JOB: &str = "tidy up";
    const HAS_ITS_OWN_ALARM: bool = HAS_ITS_OWN_ALARM;

    async fn step(&mut self) -> anyhow::Result<Activity> {
        self.began.send(())?;
        match self.outcomes.recv().await {
            Some(outcome) => outcome,
            None => std::future::pending().await,
        }
    }
}

/// The test's end of a [`Scripted`] worker.
struct Controls {
    began: UnboundedReceiver<()>,
    outcomes: UnboundedSender<anyhow::Result<Activity>>,
}

impl Controls {
    /// Returns once the worker is in its first step.
    async fn of_a_new_worker(supervisor: &mut Supervisor) -> Self {
        Self::spawn::<false>(supervisor).await
    }

    async fn spawn<const HAS_ITS_OWN_ALARM: bool>(supervisor: &mut Supervisor) -> Self {
        let (began_sender, began) = unbounded_channel();
        let (outcomes, outcome_receiver) = unbounded_channel();
        supervisor.spawn(Scripted::<HAS_ITS_OWN_ALARM> {
            began: began_sender,
            outcomes: outcome_receiver,
        });

        let mut controls = Self { began, outcomes };
        controls.expect_a_step().await;
        controls
    }

    async fn expect_a_step(&mut self) {
        let began = timeout(LONGEST_WAIT, self.began.recv()).await;
        assert_eq!(began, Ok(Some(())), "it took no step");
    }

    async fn expect_no_step(&mut self) {
        let began = timeout(QUIET_SPELL, self.began.recv()).await;
        assert!(began.is_err(), "it took a step");
    }

    fn go_idle(&self) {
        self.outcomes.send(Ok(Activity::Idle)).unwrap();
    }

    /// Returns once the next step has begun, so the supervisor has dealt with this one.
    async fn succeed(&mut self) {
        self.outcomes.send(Ok(Activity::Busy)).unwrap();
        self.expect_a_step().await;
    }

    /// Returns as [`Self::succeed`] does.
    async fn fail(&mut self, steps: u32) {
        for _ in 0..steps {
            let error = anyhow::anyhow!("the folder is gone");
            self.outcomes.send(Err(error)).unwrap();
            self.expect_a_step().await;
        }
    }
}

fn supervisor_of(node: &Node) -> Supervisor {
    let daemon = &node.daemon;
    Supervisor::new(
        &daemon.records.ledger,
        &daemon.tip,
        &daemon.campaigns,
        daemon.alarms.clone(),
        daemon.block_time,
    )
}

fn worker_failing(node: &Node) -> Option<String> {
    let alarm = node.ledger().alarm(AlarmKind::WorkerFailing).unwrap();
    alarm.map(|alarm| alarm.detail)
}

fn write_to_the_ledger(node: &Node) {
    let mut update = node.daemon.records.update();
    update.head(BlockNumber(101));
    update.commit().unwrap();
}

fn move_the_tip(node: &Node) {
    node.daemon.tip.set_head(BlockNumber(101));
}

fn drop_the_campaigns(node: &Node) {
    node.daemon.campaigns.replace(Vec::new());
}

#[tokio::test]
async fn an_idle_worker_takes_no_step_until_the_ledger_the_tip_or_the_campaigns_change() {
    let node = Node::new(vec![campaign()]);
    let mut supervisor = supervisor_of(&node);
    let mut worker = Controls::of_a_new_worker(&mut supervisor).await;

    for change in [write_to_the_ledger, move_the_tip, drop_the_campaigns] {
        worker.go_idle();
        worker.expect_no_step().await;

        change(&node);
        worker.expect_a_step().await;
    }
}

#[tokio::test]
async fn changes_that_come_during_a_step_bring_one_more() {
    let node = Node::new(vec![campaign()]);
    let mut supervisor = supervisor_of(&node);
    let mut worker = Controls::of_a_new_worker(&mut supervisor).await;

    write_to_the_ledger(&node);
    move_the_tip(&node);
    worker.go_idle();
    worker.expect_a_step().await;

    worker.go_idle();
    worker.expect_no_step().await;
}

#[tokio::test]
async fn a_worker_that_keeps_failing_raises_an_alarm_that_only_its_own_recovery_clears() {
    let node = Node::new(vec![campaign()]);
    let mut supervisor = supervisor_of(&node);
    let mut flaky = Controls::of_a_new_worker(&mut supervisor).await;
    let mut sound = Controls::of_a_new_worker(&mut supervisor).await;

    for failures in 1..=7 {
        flaky.fail(1).await;
        sound.succeed().await;
        let expected = (failures >= 6).then_some(COMPLAINT);
        assert_eq!(worker_failing(&node).as_deref(), expected, "{failures}");
    }

    flaky.succeed().await;
    assert_eq!(worker_failing(&node), None);
}

#[tokio::test]
async fn a_worker_with_an_alarm_of_its_own_raises_no_second_one() {
    let node = Node::new(vec![campaign()]);
    let mut supervisor = supervisor_of(&node);
    let mut worker = Controls::spawn::<true>(&mut supervisor).await;

    worker.fail(7).await;
    assert_eq!(worker_failing(&node), None);
}

#[tokio::test]
async fn old_failures_raise_no_alarm_when_another_worker_succeeds() {
    let node = Node::new(vec![campaign()]);
    let mut supervisor = supervisor_of(&node);
    let mut flaky = Controls::of_a_new_worker(&mut supervisor).await;
    let mut sound = Controls::of_a_new_worker(&mut supervisor).await;

    // As after a full disk, on which the alarm could not be written.
    flaky.fail(7).await;
    node.daemon
        .alarms
        .set(AlarmKind::WorkerFailing, None)
        .unwrap();

    sound.succeed().await;
    assert_eq!(worker_failing(&node), None);
}
