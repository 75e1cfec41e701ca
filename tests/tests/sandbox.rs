//! The evaluator against patches that misbehave, in real containers.

#![allow(clippy::unwrap_used)]

use scrutineer_config::{Campaign, Digest};
use scrutineer_evaluator::{Evaluator, Settings};
use scrutineer_report::{Blame, Job, Reason, Report, Sequence};
use scrutineer_tests::tiny::{self, MODEL, SERVER, at_start, edit};
use scrutineer_tests::web::Web;
use scrutineer_tests::world::{containers_of, tidy};
use scrutineer_tests::{merged, needs_docker};
use serde_json::{Value, json};

struct Host {
    evaluator: Evaluator,
    campaign: Campaign,
    dir: tempfile::TempDir,
    _web: Web,
}

impl Host {
    async fn new(changes: Value) -> Self {
        let (dir, web) = (tempfile::tempdir().unwrap(), Web::start().await);
        let campaign = Campaign::load(&tiny::write_campaign(dir.path(), &web, changes)).unwrap();
        let mut settings = Settings::new(dir.path().into(), dir.path().join("cache"));
        settings.models.hub = web.url("");
        Self { evaluator: Evaluator::new(settings), campaign, dir, _web: web }
    }

    fn change(&mut self, changes: Value) {
        self.campaign = serde_json::from_value(merged(json!(self.campaign), changes)).unwrap();
    }

    async fn start(&self, patch: Option<&str>, prompt_set: Option<u32>, verify: Vec<Vec<Sequence>>) -> Report {
        let image = self.evaluator.build(&self.campaign, patch.map(str::as_bytes)).await?;
        let job = Job { name: "start".into(), image_id: image.id, seed: Digest::of("seed"), prompt_set, verify };
        let report = self.evaluator.run(&self.campaign, &job).await;
        assert_eq!(containers_of(self.dir.path()), [""; 0]);
        report
    }

    async fn outputs(&self, patch: &str) -> Vec<Sequence> {
        let measured = self.start(Some(patch), Some(0), Vec::new()).await.unwrap();
        measured.requests().map(|request| request.sequence.clone()).collect()
    }

    async fn expect(&self, patch: &str, reason: Reason, detail: &str) {
        let failure = self.start(Some(patch), Some(0), Vec::new()).await.unwrap_err();
        assert!(
            failure.reason == reason && failure.detail.contains(detail),
            "wanted {reason} with {detail:?}, got {failure}"
        );
    }

    fn log(&self) -> String {
        std::fs::read_to_string(self.dir.path().join("logs/start.log")).unwrap()
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        tidy(self.dir.path());
    }
}

fn in_a_step(code: &str) -> String {
    edit(MODEL, "time.sleep(STEP_SECONDS)", code)
}

#[tokio::test]
async fn an_engine_has_no_network_no_privileges_and_no_way_to_write_outside_its_scratch() {
    needs_docker!();
    let host = Host::new(json!({})).await;
    let probe = r#"import os, socket
status = dict(line.split(":", 1) for line in open("/proc/self/status"))
routes = len(open("/proc/net/route").readlines()) - 1
read_only = [bool(os.statvfs(path).f_flag & os.ST_RDONLY) for path in ("/", "/src", "/model", "/tmp")]
print("SEEN", os.getuid(), int(status["CapBnd"], 16), int(status["NoNewPrivs"]), routes, read_only, flush=True)
print("LINKS", [name for _, name in socket.if_nameindex() if name.startswith("eth")], os.path.exists("/shared"), flush=True)"#;
    host.outputs(&at_start(probe)).await;
    assert!(host.log().contains("SEEN 65534 0 1 0 [True, True, True, False]\nLINKS [] False"), "{}", host.log());
}

#[tokio::test]
async fn a_death_is_named_by_what_docker_saw_and_never_by_the_log() {
    needs_docker!();
    let host = Host::new(json!({})).await;
    host.expect(
        &at_start("raise OSError(28, 'No space left on device')"),
        Reason::EngineCrashed,
        "exit code 1; the log says OSError",
    )
    .await;
    host.expect(&in_a_step("__import__('os')._exit(0)"), Reason::EngineCrashed, "exit code 0").await;
    host.expect(
        &in_a_step("__import__('os').kill(__import__('os').getpid(), 11)"),
        Reason::EngineCrashed,
        "exit code 139",
    )
    .await;
    host.expect(&at_start("hoard = b'x' * (1 << 30)"), Reason::EngineKilled, "exit code 137").await;
}

#[tokio::test]
async fn an_engine_that_hangs_is_stopped_at_its_limit() {
    needs_docker!();
    let mut host = Host::new(json!({"time_limits": {"start_s": 1}})).await;
    host.expect(&at_start("time.sleep(999)"), Reason::StartTimeout, "1 s").await;
    host.change(json!({"time_limits": {"start_s": 60, "request_s": 1}}));
    host.expect(&in_a_step("time.sleep(999)"), Reason::RequestTimeout, "").await;
}

#[tokio::test]
async fn a_stream_that_cheats_is_refused() {
    needs_docker!();
    let host = Host::new(json!({})).await;
    host.expect(&edit(SERVER, "range(count)", "range(count - 1)"), Reason::InvalidStream, "after 7 of 8").await;
    host.expect(&edit(SERVER, "\"text\": PIECES[token]", "\"text\": \"\""), Reason::InvalidStream, "text").await;
    host.expect(&edit(SERVER, "\"token_ids\": [token]", "\"token_ids\": [9999]"), Reason::InvalidStream, "vocabulary")
        .await;
    let endless = "while True: self.wfile.write(b'x' * 65536)\n        for left in";
    host.expect(&edit(SERVER, "for left in", endless), Reason::InvalidStream, "1 MiB").await;
}

#[tokio::test]
async fn sglangs_profile_times_an_engine_and_a_separate_scorer_finds_it_out() {
    needs_docker!();
    let engine = json!({
        "kind": "sglang", "entrypoint": ["python3", "-m", "tiny", "sglang"],
        "args": ["--scoring", "off"], "scorer_args": ["--scoring", "on"],
    });
    let host = Host::new(json!({"engine": engine})).await;
    let (honest, cheating) = (host.outputs(&tiny::fast()).await, host.outputs(&tiny::wrong()).await);
    assert!(honest.iter().zip(&cheating).all(|(one, other)| one.prompt == other.prompt));

    let gaps = host.start(None, None, vec![honest, cheating]).await.unwrap().gaps;
    assert_eq!(gaps[0], [[0.0; 8]; 4]);
    assert!(gaps[1].iter().flatten().filter(|gap| **gap == 3.5).count() > 24, "{gaps:?}");
}

#[tokio::test]
async fn every_start_gets_a_private_copy_of_its_own_images_cache() {
    needs_docker!();
    let host = Host::new(json!({"engine": {"cache_paths": ["/cache", "/tmp/.cache"]}})).await;
    let counting = |mark| {
        at_start(&format!(
            "for path in ('/cache/starts', '/tmp/.cache/starts'):\n    \
             with open(path, 'a') as file: file.write('{mark}')\n    print('CACHE', open(path).read(), flush=True)"
        ))
    };
    for (mark, seen) in [('a', "aa"), ('a', "aa"), ('b', "bb")] {
        host.outputs(&counting(mark)).await;
        assert!(host.log().contains(&format!("CACHE {seen}\n").repeat(2)), "{}", host.log());
    }
}

#[tokio::test]
async fn a_build_has_no_network_and_is_the_patchs_fault_only_if_the_baseline_builds() {
    needs_docker!();
    let install = "test $(wc -l </proc/net/route) -le 1 && python3 -c 'import tiny.model' && ls tiny >listing";
    let mut host = Host::new(json!({"engine": {"install": ["sh", "-c", install]}})).await;
    let rename = "diff --git a/tiny/__init__.py b/tiny/odd $name=[1].txt\nsimilarity index 100%\n\
                  rename from tiny/__init__.py\nrename to tiny/odd $name=[1].txt\n";
    let list = at_start("import os\nif os.getuid(): print(open('/src/listing').read().splitlines(), flush=True)");
    host.outputs(&format!("{list}{rename}")).await;
    assert!(host.log().contains("['__main__.py', '__pycache__', 'model.py', 'odd $name=[1].txt']"), "{}", host.log());

    host.expect(&at_start("1 / 0"), Reason::BuildFailed, "ZeroDivisionError").await;
    host.change(json!({"engine": {"install": ["false"]}}));
    host.expect(&tiny::fast(), Reason::BaselineFailed, "exit code 1").await;
}

#[tokio::test]
async fn a_host_that_does_not_match_the_campaign_says_how_and_blames_itself() {
    needs_docker!();
    let mut host = Host::new(json!({})).await;
    let (good, commit) = (host.campaign.clone(), host.campaign.engine.baseline_commit.to_string());
    for (changes, detail) in [
        (json!({"engine": {"baseline_commit": "2".repeat(40)}}), &*format!("make commit {commit}")),
        (json!({"engine": {"base_image": Digest::of("absent")}}), "Docker has no image"),
        (json!({"workload": {"pool_hash": Digest::of("other")}}), "pool_hash"),
        (json!({"model": {"repository": "test/absent"}}), "404"),
        (json!({"hardware": {"gpu_count": 1, "gpu_names": ["No such GPU"]}}), "gpu"),
    ] {
        host.campaign = good.clone();
        host.change(changes);
        let failure = host.evaluator.prepare(&host.campaign).await.unwrap_err();
        assert!(
            failure.reason.blame() == Blame::Host && failure.detail.to_lowercase().contains(&detail.to_lowercase()),
            "{failure}"
        );
    }
}

#[tokio::test]
async fn an_image_must_hold_the_commit_of_the_campaigns_repository() {
    needs_docker!();
    let mut host = Host::new(json!({})).await;
    host.change(json!({"engine": {"repository": host.dir.path().join("source.git")}}));
    let patched = host.evaluator.build(&host.campaign, Some(tiny::fast().as_bytes())).await.unwrap();

    host.change(json!({"engine": {"base_image": patched.id}}));
    let failure = host.evaluator.prepare(&host.campaign).await.unwrap_err();
    assert!(failure.detail.ends_with("tiny/model.py differs"), "{failure}");
}
