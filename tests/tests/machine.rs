//! The daemon and its machine: which cores it takes, and what it does when descriptors or disk run out.

use std::collections::BTreeSet;
use std::process::{Command, Stdio};

use scrutineer_config::BlockNumber;
use scrutineer_tests::world::{World, verdicts};
use scrutineer_tests::{needs_docker, output_of, tiny};
use serde_json::json;
use tokio::io::AsyncReadExt;

#[tokio::test(flavor = "multi_thread")]
async fn with_cores_for_builds_the_node_and_its_builds_keep_off_the_engines() {
    needs_docker!();
    let allowed = "grep Cpus_allowed_list /proc/self/status";
    let mut world = World::new(false, json!({"engine": {"install": ["sh", "-c", allowed]}})).await;
    world.change("node.json", json!({"docker": {"engine_cpus": "0", "build_cpus": "1"}}));
    world.start_node();
    world.submit(1, &tiny::at_start(&format!("__import__('os').system('{allowed}')"))).await;
    assert_eq!(verdicts(&world.settled(1).await), ["scored"]);

    let logs = std::fs::read_dir(world.path("data/logs")).unwrap().map(|entry| entry.unwrap().path());
    let cores = logs.filter_map(|path| {
        let is_a_build = ["-build-", "-imports-"].iter().any(|word| path.to_str().unwrap().contains(word));
        Some((is_a_build, cores_in(&std::fs::read_to_string(path).unwrap())?))
    });
    assert_eq!(BTreeSet::from_iter(cores), [(false, "0".into()), (true, "1".into())].into());
    for thread in std::fs::read_dir(format!("/proc/{}/task", world.node_id())).unwrap() {
        let status = std::fs::read_to_string(thread.unwrap().path().join("status")).unwrap_or_default();
        assert!(cores_in(&status).is_none_or(|cores| !cores.starts_with('0')), "{status}");
    }
}

fn cores_in(status: &str) -> Option<String> {
    status.lines().find_map(|line| Some(line.strip_prefix("Cpus_allowed_list:")?.trim().into()))
}

#[tokio::test(flavor = "multi_thread")]
async fn out_of_file_descriptors_the_node_blames_nobody_and_goes_on_when_they_return() {
    needs_docker!();
    let mut world = World::new(false, json!({})).await;
    world.start_node_with_a_log();
    world.expect_weights(&[(0, 65535)]).await;
    let pid = format!("--pid={}", world.node_id());
    let limit = |files| output_of(Command::new("prlimit").args([&pid, &format!("--nofile={files}:")]));

    limit(3);
    world.submit(1, &tiny::fast()).await;
    world.until_logged("Too many open files").await;
    // Well past the deadline for fetching the patch.
    let began = world.client.finalized_head().await.unwrap();
    world.client.next_head(BlockNumber(began.0 + 30)).await.unwrap();
    limit(1024);
    assert_eq!(verdicts(&world.settled(1).await), ["scored"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn on_a_full_disk_the_node_blames_nobody_and_goes_on_when_there_is_room() {
    needs_docker!();
    let mut world = World::new(false, json!({})).await;
    // The small disk is mounted in a namespace of its own, and reached through the process that holds it.
    std::fs::create_dir(world.path("disk")).unwrap();
    let mut holder = tokio::process::Command::new("unshare");
    holder.args([
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        "mount -t tmpfs -o size=400m none \"$0\" && echo && exec sleep 999",
    ]);
    let mut holder = holder.arg(world.path("disk")).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    holder.stdout.as_mut().unwrap().read_u8().await.unwrap();
    let disk = format!("/proc/{}/root{}", holder.id().unwrap(), world.path("disk").display());
    std::os::unix::fs::symlink(disk, world.path("data")).unwrap();
    world.change("node.json", json!({"cache_dir": "cache"}));

    world.start_node_with_a_log();
    world.submit(1, &tiny::fast()).await;
    world.until("the round", |status| verdicts(status) == ["round_assigned"]).await;
    let mut filler = std::fs::File::create(world.path("data/filler")).unwrap();
    std::io::copy(&mut std::io::Read::take(std::io::repeat(1), 401 << 20), &mut filler).unwrap_err();
    world.submit(2, &tiny::wrong()).await;
    world.until_logged("No space left on device").await;

    filler.set_len(0).unwrap();
    assert_eq!(verdicts(&world.settled(2).await), ["scored", "disqualified wrong_output"]);
    world.expect_weights(&[(0, 65535), (1, 21845)]).await;
}
