//! How a model gets from a hub into the cache, what is refused before its weights are asked for, and how a damaged
//! cache is mended.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use scrutineer_report::{Blame, Reason};
use scrutineer_tests::host::Host;
use scrutineer_tests::web::{Traffic, Trouble};
use scrutineer_tests::world::containers_of;
use scrutineer_tests::{output_of, tiny};
use serde_json::{Value, json};

const WEIGHTS: &str = "model.safetensors";
const WEIGHTS_SIZE: usize = 20_000;

/// No stretch of it is like another, so bytes that are put in the wrong place change the hash.
fn weights() -> Vec<u8> {
    (0..WEIGHTS_SIZE as u32 / 4)
        .flat_map(u32::to_le_bytes)
        .collect()
}

/// A host whose hub has the tiny engine's small files and [`weights`].
struct Fixture {
    host: Host,
    listing: Vec<Value>,
}

impl Fixture {
    async fn new() -> Self {
        let mut fixture = Self {
            host: Host::new(json!({})).await,
            listing: Vec::new(),
        };
        for name in [
            "tokenizer.json",
            "tokenizer_config.json",
            "generation_config.json",
        ] {
            fixture.add(
                name,
                &std::fs::read(tiny::folder().join("model").join(name)).unwrap(),
            );
        }
        fixture.add(WEIGHTS, &weights());
        fixture
    }

    fn add(&mut self, name: &str, bytes: &[u8]) {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        let id = output_of(
            Command::new("git")
                .args(["hash-object", "--no-filters"])
                .arg(file.path()),
        );
        self.host.web.put(&self.page(name), bytes);
        self.list(name, bytes.len() as u64, &id);
    }

    fn list(&mut self, name: &str, size: u64, id: &str) {
        self.listing
            .push(json!({"type": "file", "path": name, "size": size, "oid": id}));
        self.host
            .web
            .put(&self.listing_page(), json!(self.listing).to_string());
    }

    fn unlist(&mut self, name: &str) {
        self.listing.retain(|entry| entry["path"] != name);
        self.host
            .web
            .put(&self.listing_page(), json!(self.listing).to_string());
    }

    fn page(&self, name: &str) -> String {
        format!(
            "test/tiny/resolve/{}/{name}",
            self.host.campaign.model.revision
        )
    }

    fn listing_page(&self) -> String {
        format!(
            "api/models/test/tiny/tree/{}",
            self.host.campaign.model.revision
        )
    }

    fn trouble(&self, name: &str, troubles: &[Trouble]) {
        self.host.web.trouble(&self.page(name), troubles);
    }

    fn traffic(&self, name: &str) -> Traffic {
        self.host.web.traffic(&self.page(name))
    }

    fn folder(&self, kind: &str) -> PathBuf {
        self.host.dir.path().join(format!(
            "cache/{kind}-test--tiny-{}",
            self.host.campaign.model.revision
        ))
    }

    fn partial_folder(&self) -> PathBuf {
        self.folder("model").with_added_extension("partial")
    }

    /// Gives the host a new evaluator, which knows only what is on the disk.
    fn restart(&mut self) {
        self.host.set_docker(json!({}));
    }

    async fn prepare(&self) {
        self.host
            .evaluator
            .prepare(&self.host.campaign)
            .await
            .unwrap();
    }

    async fn expect_weights(&self) {
        self.prepare().await;
        assert!(std::fs::read(self.folder("model").join(WEIGHTS)).unwrap() == weights());
    }

    async fn expect_failure(&self, phrases: &[&str]) {
        let failure = self
            .host
            .evaluator
            .prepare(&self.host.campaign)
            .await
            .unwrap_err();
        assert!(failure.reason.blame() == Blame::Host, "{failure}");
        for &phrase in phrases {
            assert!(
                failure.detail.contains(phrase),
                "wanted {phrase:?} in {failure}"
            );
        }
    }

    async fn expect_early_failure(&self, phrases: &[&str]) {
        self.expect_failure(phrases).await;
        assert_eq!(self.traffic(WEIGHTS).requests, 0);
    }
}

#[tokio::test]
async fn several_files_are_fetched_at_once_but_no_more_than_eight() {
    let mut fixture = Fixture::new().await;
    let shards = Vec::from_iter((0..12).map(|number| format!("shard-{number}.safetensors")));
    for shard in &shards {
        fixture.add(shard, shard.as_bytes());
        fixture.trouble(shard, &[Trouble::Delay(Duration::from_millis(500))]);
    }

    fixture.expect_weights().await;

    let at_once = fixture.host.web.most_delayed_at_once();
    assert!((4..=8).contains(&at_once), "{at_once} at once");
    for shard in &shards {
        assert_eq!(
            &std::fs::read_to_string(fixture.folder("model").join(shard)).unwrap(),
            shard
        );
    }
}

#[tokio::test]
async fn a_stream_that_keeps_breaking_resumes_and_no_byte_is_fetched_twice() {
    let fixture = Fixture::new().await;
    // More breaks than the attempts that may be fruitless.
    fixture.trouble(WEIGHTS, &[Trouble::BreakAfter(2_500); 7]);

    fixture.expect_weights().await;

    assert_eq!(fixture.traffic(WEIGHTS).bytes_served, WEIGHTS_SIZE);
}

#[tokio::test]
async fn a_file_starts_again_where_the_server_ignores_ranges() {
    let fixture = Fixture::new().await;
    fixture.host.web.ignore_ranges();
    fixture.trouble(WEIGHTS, &[Trouble::BreakAfter(5_000)]);

    fixture.expect_weights().await;
}

#[tokio::test]
async fn a_later_command_goes_on_from_where_a_refused_one_stopped() {
    let mut fixture = Fixture::new().await;
    fixture.add("other.safetensors", b"other");
    fixture.trouble(WEIGHTS, &[Trouble::BreakAfter(5_000), Trouble::Status(403)]);
    fixture
        .expect_failure(&["refuses access", "licence", "HF_TOKEN"])
        .await;
    assert!(!fixture.folder("model").exists());

    fixture.restart();
    fixture.expect_weights().await;

    assert_eq!(fixture.traffic(WEIGHTS).bytes_served, WEIGHTS_SIZE);
    assert_eq!(
        fixture.traffic("other.safetensors").bytes_served,
        b"other".len()
    );
}

#[tokio::test]
async fn a_download_that_gets_no_further_gives_up_and_keeps_what_it_has() {
    let fixture = Fixture::new().await;
    let mut troubles = vec![Trouble::BreakAfter(5_000)];
    troubles.extend([Trouble::BreakAfter(0); 5]);
    fixture.trouble(WEIGHTS, &troubles);

    fixture
        .expect_failure(&[
            "model.safetensors got no further in 5 attempts",
            "check the network",
        ])
        .await;

    let part = fixture.partial_folder().join("model.safetensors.part");
    assert_eq!(part.metadata().unwrap().len(), 5_000);
}

#[tokio::test]
async fn a_file_that_was_damaged_before_it_was_resumed_is_fetched_once_more() {
    let fixture = Fixture::new().await;
    std::fs::create_dir_all(fixture.partial_folder()).unwrap();
    std::fs::write(
        fixture.partial_folder().join("model.safetensors.part"),
        [0_u8; 5_000],
    )
    .unwrap();

    fixture.expect_weights().await;

    assert_eq!(
        fixture.traffic(WEIGHTS).bytes_served,
        (WEIGHTS_SIZE - 5_000) + WEIGHTS_SIZE
    );
}

#[tokio::test]
async fn a_model_that_is_cached_whole_needs_no_hub_even_for_its_tokenizer() {
    let mut fixture = Fixture::new().await;
    fixture.prepare().await;
    std::fs::remove_dir_all(fixture.folder("tokenizer")).unwrap();
    let listings = fixture.host.web.traffic(&fixture.listing_page()).requests;

    fixture.restart();
    fixture.prepare().await;

    assert_eq!(
        fixture.host.web.traffic(&fixture.listing_page()).requests,
        listings
    );
}

#[tokio::test]
async fn a_wrong_revision_is_refused_with_the_keys_to_check() {
    let mut fixture = Fixture::new().await;
    fixture
        .host
        .change(json!({"model": {"revision": "2".repeat(40)}}));

    fixture
        .expect_early_failure(&[
            "no such repository",
            "`model.repository`",
            "`model.revision`",
        ])
        .await;
}

#[tokio::test]
async fn a_private_repository_is_refused_with_how_to_get_access() {
    let fixture = Fixture::new().await;
    fixture
        .host
        .web
        .trouble(&fixture.listing_page(), &[Trouble::Status(401)]);

    fixture
        .expect_early_failure(&["refuses access", "licence", "HF_TOKEN"])
        .await;
}

#[tokio::test]
async fn a_model_larger_than_the_disk_is_refused_before_any_weights_are_asked_for() {
    let mut fixture = Fixture::new().await;
    fixture.list("vast.safetensors", 900 << 50, &"0".repeat(40));
    let cache = fixture.host.dir.path().join("cache");

    fixture
        .expect_early_failure(&[
            "need 900.00 PiB",
            cache.to_str().unwrap(),
            "move `cache_dir`",
        ])
        .await;

    assert_eq!(fixture.traffic("vast.safetensors").requests, 0);
}

#[tokio::test]
async fn a_model_with_only_pickled_weights_is_refused_and_they_are_not_asked_for() {
    let mut fixture = Fixture::new().await;
    fixture.unlist(WEIGHTS);
    fixture.add("pytorch_model.bin", b"pickle");

    fixture
        .expect_early_failure(&["has no .safetensors file", "name a repository and revision"])
        .await;

    assert_eq!(fixture.traffic("pytorch_model.bin").requests, 0);
}

#[tokio::test]
async fn a_model_with_no_tokenizer_is_refused_before_any_weights_are_asked_for() {
    let mut fixture = Fixture::new().await;
    fixture.unlist("tokenizer.json");

    fixture.expect_early_failure(&["has no tokenizer"]).await;
}

#[tokio::test]
async fn python_files_reach_the_engines_folder_only_with_remote_code_and_parts_share_their_files() {
    let mut fixture = Fixture::new().await;
    fixture.add("modeling.py", b"LAYERS = 4\n");
    let never_fetched = ["pytorch_model.bin", "nested/more.py", "../outside.py"];
    for name in never_fetched {
        fixture.add(name, b"unwanted");
    }
    fixture.prepare().await;
    let plain = fixture.folder("model");
    assert!(!plain.join("modeling.py").exists());

    fixture.host.change(json!({"model": {"remote_code": true}}));
    fixture.prepare().await;

    let with_code = fixture.folder("model_with_code");
    assert!(with_code.join("modeling.py").exists());
    assert!(!plain.join("modeling.py").exists());
    for name in never_fetched {
        assert!(!with_code.join(name).exists(), "{name}");
    }
    assert_eq!(
        with_code.join(WEIGHTS).metadata().unwrap().ino(),
        plain.join(WEIGHTS).metadata().unwrap().ino()
    );
    assert_eq!(fixture.traffic(WEIGHTS).bytes_served, WEIGHTS_SIZE);
    assert_eq!(
        fixture.traffic("modeling.py").bytes_served,
        b"LAYERS = 4\n".len()
    );
}

#[tokio::test]
async fn every_folder_of_an_ended_campaigns_model_is_removed_even_an_unfinished_one() {
    let fixture = Fixture::new().await;
    fixture.trouble(WEIGHTS, &[Trouble::Status(404)]);
    fixture.expect_failure(&[WEIGHTS]).await;
    let folders = [fixture.folder("tokenizer"), fixture.partial_folder()];
    assert!(folders.iter().all(|folder| folder.exists()));

    let ended = std::slice::from_ref(&fixture.host.campaign);
    fixture
        .host
        .evaluator
        .remove_assets(ended, &[])
        .await
        .unwrap();

    assert!(!folders.iter().any(|folder| folder.exists()));
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let found = output_of(Command::new("find").arg(folder).args(["-type", "f"]));
    let mut files = Vec::from_iter(found.lines().map(PathBuf::from));
    files.sort();
    files
}

fn overwrite(path: &Path, bytes: &[u8]) {
    std::fs::set_permissions(path, PermissionsExt::from_mode(0o644)).unwrap();
    std::fs::write(path, bytes).unwrap();
}

/// Flips a bit of the file, cuts it or removes it.
fn damage(path: &Path, random: &mut ChaCha8Rng) {
    let mut bytes = std::fs::read(path).unwrap_or_default();
    if bytes.is_empty() {
        return;
    }
    let place = random.gen_range(0..bytes.len());
    match random.gen_range(0..3) {
        0 => {
            bytes[place] ^= 1_u8 << random.gen_range(0..8_u32);
            overwrite(path, &bytes);
        }
        1 => overwrite(path, &bytes[..place]),
        _ => std::fs::remove_file(path).unwrap(),
    }
}

#[tokio::test]
async fn damage_to_any_file_of_the_cache_is_mended_and_changes_no_verdict_and_no_prompt() {
    let mut fixture = Fixture::new().await;
    let patch = tiny::fast();
    let outputs = fixture.host.outputs(&patch).await;
    let model_files = [
        "tokenizer.json",
        "tokenizer_config.json",
        "generation_config.json",
        WEIGHTS,
    ];
    let model_files = model_files.map(|name| fixture.folder("model").join(name));
    let contents = model_files
        .each_ref()
        .map(|path| std::fs::read(path).unwrap());
    let files = files_under(&fixture.host.dir.path().join("cache"));
    let mut random = ChaCha8Rng::seed_from_u64(7);

    for restarts in [false, true] {
        for file in &files {
            damage(file, &mut random);
            if restarts {
                fixture.restart();
            }

            let verdict = fixture
                .host
                .evaluator
                .gate(&fixture.host.campaign, patch.as_bytes())
                .await;
            assert_eq!(verdict.err(), None, "{}", file.display());
            fixture.prepare().await;
            for (path, content) in model_files.iter().zip(&contents) {
                assert!(
                    std::fs::read(path).unwrap() == *content,
                    "{} after {}",
                    path.display(),
                    file.display()
                );
            }
        }
        assert_eq!(fixture.host.outputs(&patch).await, outputs);
    }
}

#[tokio::test]
async fn a_model_that_an_earlier_release_cached_is_checked_and_not_fetched_again() {
    let mut fixture = Fixture::new().await;
    fixture.prepare().await;
    for kind in ["model", "tokenizer"] {
        std::fs::remove_file(fixture.folder(kind).join(".inventory")).unwrap();
    }

    fixture.restart();
    fixture.expect_weights().await;

    assert_eq!(fixture.traffic(WEIGHTS).bytes_served, WEIGHTS_SIZE);
}

#[tokio::test]
async fn weights_that_change_under_an_engine_make_its_crash_the_hosts_fault() {
    let fixture = Fixture::new().await;
    let host = &fixture.host;
    let crashes = tiny::at_start(
        "import os\nwhile os.path.getsize('/model/model.safetensors'): time.sleep(0.1)\n1 / 0",
    );
    fixture.prepare().await;
    host.evaluator
        .build(&host.campaign, Some(crashes.as_bytes()))
        .await
        .unwrap();

    let cut_once_it_runs = async {
        while containers_of(host.dir.path()).is_empty() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        overwrite(&fixture.folder("model").join(WEIGHTS), b"");
    };
    tokio::join!(
        host.expect(&crashes, Reason::HostFault, "the model's files changed"),
        cut_once_it_runs
    );

    fixture.expect_weights().await;
}
