//! Which logs go when they are old, or room is short.

use std::path::PathBuf;
use std::time::SystemTime;

use scrutineer_config::EmissionRule;
use scrutineer_evaluator::Settings;
use scrutineer_weights::Contender;

use super::*;

const DAY: Duration = Duration::from_secs(86_400);

/// The file is sparse, so it takes no real room.
fn write_log(path: &Path, days_old: u32, mebibytes: u64) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    let file = std::fs::File::create(path).unwrap();
    file.set_len(mebibytes << 20).unwrap();
    let written_at = SystemTime::now() - DAY * days_old;
    file.set_modified(written_at).unwrap();
}

async fn sweep(node: &Node, keep_mib: u32) {
    let mut log_cleanup = node.daemon.log_cleanup.clone();
    log_cleanup.settings.keep_mib = keep_mib;
    log_cleanup.step().await.unwrap();
}

fn settings(node: &Node) -> Settings {
    let data_dir = node.dir.path();
    Settings::new(data_dir.into(), data_dir.join("cache"))
}

fn build_logs(node: &Node, patch: &str) -> [PathBuf; 2] {
    settings(node).build_logs(campaign().id, PatchHash::of(patch.as_bytes()))
}

/// Those of the first start of the patch, or with `None` of the baseline.
fn start_logs(node: &Node, patch: Option<&str>) -> [PathBuf; 3] {
    let contender = patch.map_or(Contender::Baseline, |patch| {
        let hash = PatchHash::of(patch.as_bytes());
        let submissions = node.ledger().submissions_of_patch(campaign().id, hash);
        Contender::Entry(submissions.unwrap()[0].id)
    });
    for round in node.all_rounds() {
        let mut steps = round.steps.iter();
        if let Some(index) = steps.position(|step| step.contender == contender) {
            return settings(node).start_logs(&round.job_name(index + 1));
        }
    }
    panic!("{contender:?} never started");
}

#[tokio::test]
async fn logs_go_when_they_are_too_old_or_oldest_first_when_room_is_short_and_other_files_stay() {
    let node = Node::new(vec![campaign()]);
    let folder = node.dir.path().join("logs");
    let files = [
        ("a.log", 0, 60),
        ("b.gpus.json", 1, 60),
        ("c.log", 2, 60),
        ("d.log", 91, 60),
        ("notes.txt", 91, 500),
    ];
    for (name, days_old, mebibytes) in files {
        write_log(&folder.join(name), days_old, mebibytes);
    }
    let left = || files.map(|(name, ..)| folder.join(name).exists());

    sweep(&node, 180).await;
    assert_eq!(left(), [true, true, true, false, true]);
    sweep(&node, 128).await;
    assert_eq!(left(), [true, true, false, false, true]);
}

#[tokio::test]
async fn the_coldkey_whose_logs_take_the_most_room_loses_its_oldest_however_small_each_is() {
    let mut node = Node::new(vec![campaign()]);
    node.submit(1, "50");
    node.submit(2, "60");
    node.evaluate_until_idle().await;

    let [_, baselines, _] = start_logs(&node, None);
    let [_, honest, _] = start_logs(&node, Some("50"));
    let [priming, timed, scorer] = start_logs(&node, Some("60"));
    let [build, imports] = build_logs(&node, "60");
    let files = [
        (baselines, 40, 4),
        (scorer, 35, 1),
        (honest, 30, 6),
        (build, 4, 3),
        (imports, 3, 3),
        (priming, 2, 3),
        (timed, 1, 3),
    ];
    for (path, days_old, mebibytes) in &files {
        write_log(path, *days_old, *mebibytes);
    }

    sweep(&node, 17).await;
    let left = files.map(|(path, ..)| path.exists());
    assert_eq!(left, [true, true, true, false, false, true, true]);
}

#[tokio::test]
async fn the_logs_of_a_merged_build_are_its_challengers() {
    let mut stacking = campaign();
    stacking.emission.rule = EmissionRule::Contribution;
    stacking.emission.stacks = true;
    let mut node = Node::new(vec![stacking]);
    for (number, patch) in [(1, "50-a"), (2, "60-b")] {
        node.submit(number, patch);
        node.evaluate_until_idle().await;
    }

    let [_, winners, _] = start_logs(&node, Some("50-a"));
    let [_, timed, _] = start_logs(&node, Some("60-b"));
    let [build, imports] = build_logs(&node, "50-a+60-b");
    let files = [
        (winners, 30, 7),
        (build, 4, 3),
        (imports, 3, 3),
        (timed, 1, 3),
    ];
    for (path, days_old, mebibytes) in &files {
        write_log(path, *days_old, *mebibytes);
    }

    sweep(&node, 13).await;
    let left = files.map(|(path, ..)| path.exists());
    assert_eq!(left, [true, false, true, true]);
    assert_eq!(node.ledger().integrity().problems, [""; 0]);
}

#[tokio::test]
async fn a_patch_that_the_ledger_lacks_pushes_out_no_logs_of_another() {
    let node = Node::new(vec![campaign()]);
    let [honest, _] = build_logs(&node, "50");
    let [build, imports] = build_logs(&node, "60");
    let files = [(honest, 30, 5), (build, 2, 4), (imports, 1, 4)];
    for (path, days_old, mebibytes) in &files {
        write_log(path, *days_old, *mebibytes);
    }

    sweep(&node, 9).await;
    assert_eq!(files.map(|(path, ..)| path.exists()), [true, false, true]);
}
