//! Trouble in getting a patch: whose it is, what it costs, and that it holds up nobody for long.

use scrutineer_evaluator::SealingKey;
use scrutineer_protocol::alarm::AlarmKind;

use super::evidence::Files;
use super::*;
use crate::remote::own_network::OwnNetwork;
use crate::remote::patch_sources::PatchSources;
use crate::remote::store::{Store, UploadKey};

/// The sample campaign's deadline, and a little more than its patience.
const DEADLINE: usize = 50;
const PAST_PATIENCE: usize = 80;

#[derive(Clone, Copy)]
enum Trouble {
    Fails(Reason),
    Hangs,
}

/// The rig's pages, but for the URLs of miners that are in trouble.
struct TroubledSources {
    outside: Fake,
    troubles: Mutex<BTreeMap<Hotkey, Trouble>>,
    tries: Mutex<usize>,
}

#[async_trait]
impl Fetch for TroubledSources {
    async fn ask_peers(
        &self,
        campaign: &Campaign,
        miner: Hotkey,
        hash: PatchHash,
    ) -> Result<Vec<u8>, Failure> {
        self.outside.ask_peers(campaign, miner, hash).await
    }

    async fn fetch(
        &self,
        campaign: &Campaign,
        miner: Hotkey,
        url: &str,
        hash: PatchHash,
    ) -> Result<Vec<u8>, Failure> {
        *self.tries.lock().unwrap() += 1;
        let trouble = self
            .troubles
            .lock()
            .unwrap()
            .get(&miner)
            .copied()
            .filter(|_| !url.ends_with("mended"));
        match trouble {
            Some(Trouble::Fails(reason)) => Err(Failure::new(reason, "scripted")),
            Some(Trouble::Hangs) => std::future::pending().await,
            None => self.outside.fetch(campaign, miner, url, hash).await,
        }
    }
}

impl TroubledSources {
    fn of(node: &mut Node, trouble: Trouble, miners: &[u8]) -> Arc<Self> {
        let troubles = Mutex::new(
            miners
                .iter()
                .map(|number| (miner(*number), trouble))
                .collect(),
        );
        let patch_sources = Arc::new(Self {
            outside: node.outside.clone(),
            troubles,
            tries: Mutex::default(),
        });
        node.daemon.patch_sources = patch_sources.clone();
        node.renew_workers();
        patch_sources
    }

    fn recover(&self) {
        self.troubles.lock().unwrap().clear();
    }
}

fn cannot_fetch(node: &Node) -> bool {
    node.ledger()
        .alarm(AlarmKind::CannotFetch)
        .unwrap()
        .is_some()
}

#[tokio::test]
async fn the_nodes_own_outage_raises_an_alarm_and_costs_no_deadline_or_place() {
    let mut node = Node::new(vec![campaign()]);
    let patch_sources = TroubledSources::of(&mut node, Trouble::Fails(Reason::HostFault), &[1, 2]);
    node.commit(1, &node.commitment(1, "50", node.pay(1)));
    node.submit(2, "50");
    node.follow(PAST_PATIENCE).await;
    assert!(cannot_fetch(&node));

    patch_sources.recover();
    node.follow(DEADLINE - 5).await;
    assert_eq!(node.verdicts(), ["picked_up", "fetched"]);
    assert!(!cannot_fetch(&node));

    node.upload(1, "50");
    node.follow(2).await;
    assert_eq!(node.verdicts(), ["verified", "duplicate_patch"]);
}

#[tokio::test]
async fn a_deadline_stands_still_while_the_node_is_down_or_paused_and_goes_on_after_a_restart() {
    let mut node = Node::new(vec![campaign()]);
    node.commit(1, &node.commitment(1, "50", node.pay(1)));
    node.follow(DEADLINE - 10).await;
    node.add_blocks(DEADLINE);
    node.follow(5).await;
    node.add_blocks(DEADLINE);
    node.restart(vec![campaign()]).unwrap();
    node.follow(5).await;
    assert_eq!(node.verdicts(), ["picked_up"]);

    node.follow(1).await;
    assert_eq!(node.verdicts(), ["fetch_failed"]);
}

#[tokio::test]
async fn a_campaign_goes_on_without_a_patch_on_a_dead_validator_and_measures_it_when_it_comes() {
    let mut node = Node::new(vec![campaign()]);
    let patch_sources =
        TroubledSources::of(&mut node, Trouble::Fails(Reason::PatchUnavailable), &[1]);
    node.submit(1, "50");
    node.submit(2, "70");
    node.follow(DEADLINE).await;
    node.evaluate(5).await;
    assert_eq!(node.verdicts(), ["picked_up", "verified"]);

    node.follow(PAST_PATIENCE - DEADLINE).await;
    node.evaluate(5).await;
    assert_eq!(node.verdicts(), ["picked_up", "scored"]);

    patch_sources.recover();
    node.follow(10).await;
    node.evaluate(5).await;
    assert_eq!(node.leader(), Some(miner(1)));
    assert!(!cannot_fetch(&node));
    assert_eq!(
        Files::of(&node.daemon).verified(Some(&node.outside)).await["ok"],
        true
    );
}

#[tokio::test]
async fn a_payment_that_is_cited_again_while_its_upload_is_lost_buys_one_measurement() {
    let mut node = Node::new(vec![campaign()]);
    let patch_sources =
        TroubledSources::of(&mut node, Trouble::Fails(Reason::PatchUnavailable), &[1]);
    let lost = node.submit(1, "50");
    let retrieval_url = format!("{}-mended", lost.retrieval_url);
    node.outside
        .0
        .lock()
        .unwrap()
        .pages
        .insert(retrieval_url.clone(), "50".into());
    node.commit(
        1,
        &Commitment {
            retrieval_url,
            ..lost
        },
    );
    node.follow(PAST_PATIENCE).await;

    patch_sources.recover();
    node.follow(10).await;
    assert_eq!(node.verdicts(), ["duplicate_patch", "verified"]);
}

#[tokio::test]
async fn the_wait_for_an_upload_that_never_comes_ends_while_its_payment_is_still_good() {
    let mut campaign = campaign();
    campaign.intake.max_payment_age_blocks = 200;
    let mut node = Node::new(vec![campaign]);
    let patch_sources =
        TroubledSources::of(&mut node, Trouble::Fails(Reason::PatchUnavailable), &[1]);
    let commitment = node.submit(1, "50");
    node.follow(95).await;
    assert!(cannot_fetch(&node));

    node.follow(20).await;
    assert!(!cannot_fetch(&node));

    patch_sources.recover();
    node.commit(1, &commitment);
    node.follow(1).await;
    assert_eq!(node.verdicts(), ["patch_unavailable", "verified"]);
}

#[tokio::test]
async fn a_hanging_host_gets_one_connection_for_all_of_a_miners_commitments_and_delays_no_other_fetch()
 {
    let mut node = Node::new(vec![campaign()]);
    let patch_sources = TroubledSources::of(&mut node, Trouble::Hangs, &[1]);
    for number in 0..70 {
        node.submit(1, &format!("50-{number}"));
    }
    node.follow(2).await;
    node.submit(2, "70");
    node.follow(1).await;
    assert_eq!(node.verdicts()[70], "verified");
    assert_eq!(*patch_sources.tries.lock().unwrap(), 2);
}

#[tokio::test]
async fn a_patch_that_the_ledger_has_lost_is_fetched_again_and_its_miner_is_never_blamed() {
    let mut node = Node::new(vec![campaign()]);
    node.commit(1, &node.commitment(1, "50", node.pay(1)));
    node.submit(2, "120");
    node.follow(1).await;
    let mut lost = node.ledger().open_submissions().unwrap().remove(0);
    let patch_hash = PatchHash::of(b"50");
    let arrival = [
        Event::Fetched {
            size: 2,
            patch_hash,
        },
        Event::Verified {
            identity: "ok".into(),
            patch_hash,
        },
    ];
    node.daemon.records.advance(&mut lost, arrival).unwrap();
    node.evaluate(10).await;
    assert_eq!(node.verdicts(), ["host_fault", "scored"]);

    node.upload(1, "50");
    node.evaluate(10).await;
    assert_eq!(node.leader(), Some(miner(1)));
}

#[tokio::test]
async fn a_patch_that_is_lost_after_its_build_holds_up_no_round_and_is_measured_when_it_is_back() {
    let mut node = Node::new(vec![campaign()]);
    node.commit(1, &node.commitment(1, "50", node.pay(1)));
    node.submit(2, "120");
    node.follow(1).await;
    let mut lost = node.ledger().open_submissions().unwrap().remove(0);
    let patch_hash = PatchHash::of(b"50");
    let up_to_the_queue = [
        Event::Fetched {
            size: 2,
            patch_hash,
        },
        Event::Verified {
            identity: "ok".into(),
            patch_hash,
        },
        Event::Applied { ok: true },
        Event::SurfaceOk { files: Vec::new() },
        Event::Building {},
        Event::ImagePushed {
            image_ref: "50".into(),
            image_digest: "50".into(),
            registry: None,
        },
        Event::Built {
            build_log: String::new(),
            image_ref: "50".into(),
            image_tag: String::new(),
        },
        Event::BenchQueued {},
    ];
    node.daemon
        .records
        .advance(&mut lost, up_to_the_queue)
        .unwrap();
    node.evaluate(30).await;
    assert_eq!(node.verdicts()[1], "scored");

    node.upload(1, "50");
    node.evaluate(10).await;
    assert_eq!(node.leader(), Some(miner(1)));
}

#[tokio::test]
async fn a_lost_or_damaged_upload_blames_nobody_and_a_wrong_one_blames_its_miner() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::in_folder(folder.path(), 0o700).unwrap();
    let proxies = hyper_util::client::proxy::matcher::Matcher::builder().build();
    let patch_sources = PatchSources {
        hotkey: live::key("//Alice"),
        sealing_key: SealingKey::generate(),
        own_store: Some(("http://127.0.0.1:9".into(), store.clone())),
        network: OwnNetwork {
            known_places: Vec::new(),
            own_server: None,
            proxies,
        },
    };
    let campaign = campaign();
    let key = UploadKey {
        campaign: campaign.id,
        hotkey: miner(1),
        upload: uuid::Uuid::nil(),
    };
    let url = format!("http://127.0.0.1:9/{}", key.path());
    let hash = PatchHash::of(b"a patch");

    let lost = patch_sources.fetch(&campaign, miner(1), &url, hash).await;
    assert_eq!(lost.unwrap_err().reason, Reason::PatchUnavailable);

    store
        .put_new(&key.path(), b"a patch".to_vec())
        .await
        .unwrap();
    let wrong = patch_sources
        .fetch(&campaign, miner(1), &url, PatchHash::of(b"another"))
        .await;
    assert_eq!(wrong.unwrap_err().reason, Reason::PatchHashMismatch);

    std::fs::write(folder.path().join(key.path()), "a botch").unwrap();
    let damaged = patch_sources.fetch(&campaign, miner(1), &url, hash).await;
    assert_eq!(damaged.unwrap_err().reason, Reason::PatchUnavailable);
}

/// The URL of a server that gives every request the same answer.
async fn peer_that_answers(status: u16) -> String {
    let status = axum::http::StatusCode::from_u16(status).unwrap();
    let router = axum::Router::new().fallback(move || async move { status });
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move { axum::serve(listener, router).await.unwrap() });
    format!("http://{address}")
}

#[tokio::test]
async fn an_envelope_that_does_not_open_blames_its_miner_only_once_every_peer_has_refused() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::in_folder(folder.path(), 0o700).unwrap();
    let own_server = peer_that_answers(404).await;
    let patch_sources = PatchSources {
        hotkey: live::key("//Alice"),
        sealing_key: SealingKey::generate(),
        own_store: Some((own_server.clone(), store.clone())),
        network: OwnNetwork {
            known_places: Vec::new(),
            own_server: None,
            proxies: hyper_util::client::proxy::matcher::Matcher::builder().build(),
        },
    };
    let mut campaign = campaign();
    let key = UploadKey {
        campaign: campaign.id,
        hotkey: miner(1),
        upload: uuid::Uuid::nil(),
    };
    let envelope = b"age-encryption.org/v1\n-> X25519 nobody\n--- \n".to_vec();
    store.put_new(&key.path(), envelope).await.unwrap();
    let url = format!("{own_server}/{}", key.path());
    let hash = PatchHash::of(b"a patch");

    for (statuses, reason) in [
        ([404, 403], Reason::EnvelopeUnreadable),
        ([503, 404], Reason::PatchUnavailable),
        ([404, 429], Reason::PatchUnavailable),
    ] {
        let mut validators = vec![serde_json::json!({
            "hotkey": patch_sources.hotkey.hotkey(),
            "sealing_key": patch_sources.sealing_key.public(),
        })];
        for (peer, status) in [miner(2), miner(3)].into_iter().zip(statuses) {
            let server = peer_that_answers(status).await;
            validators.push(serde_json::json!({
                "hotkey": peer,
                "sealing_key": SealingKey::generate().public(),
                "url": server,
            }));
        }
        campaign.validators = serde_json::from_value(validators.into()).unwrap();

        let fetched = patch_sources.fetch(&campaign, miner(1), &url, hash).await;
        assert_eq!(fetched.unwrap_err().reason, reason, "{statuses:?}");
    }
}
