//! A validator that a list adds to a running campaign gets no patch until the notice is over.

use scrutineer_config::{Campaign, Hotkey, NodeFile, PatchHash};
use scrutineer_evaluator::SealingKey;
use scrutineer_ledger::Reader;
use scrutineer_report::Reason;
use serde_json::json;

use super::lists::{OWNER, Site, campaign, newcomer};
use super::{Node, live, miner};
use crate::remote::own_network::OwnNetwork;
use crate::remote::patch_sources::PatchSources;
use crate::remote::signed;
use crate::remote::store::{Store, UploadKey};
use crate::server::{Origin, Server};

pub(super) fn listing(validator: Hotkey, key: &SealingKey, url: Option<&str>) -> Campaign {
    let validators = json!([{"hotkey": validator, "sealing_key": key.public(), "url": url}]);
    let mut campaign = campaign();
    campaign.validators = serde_json::from_value(validators).unwrap();
    campaign
}

/// It takes no uploads.
pub(super) fn serve(node: &Node) -> Server {
    let text = json!({
        "format": 1,
        "data_dir": ".",
        "campaigns_from": miner(OWNER),
        "chain": {"endpoint": "ws://127.0.0.1:9", "netuid": 1},
        "wallet": {"path": "wallets", "name": "validator"},
    });
    let path = node.dir.path().join("node.json");
    std::fs::write(&path, text.to_string()).unwrap();
    let file = NodeFile::load(&path).unwrap();

    let ledger: &Reader = node.ledger();
    let listen = Some("127.0.0.1:0".parse().unwrap());
    Server::start(&file, listen, Origin::Replica(ledger.clone())).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_peer_hands_a_new_validator_no_patch_until_the_notice_is_over_and_no_miner_is_blamed() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::in_folder(folder.path(), 0o700).unwrap();
    let asker = PatchSources {
        hotkey: live::key("//Bob"),
        sealing_key: SealingKey::generate(),
        own_store: Some(("http://127.0.0.1:9".into(), store.clone())),
        network: OwnNetwork {
            known_places: Vec::new(),
            own_server: None,
            proxies: hyper_util::client::proxy::matcher::Matcher::builder().build(),
        },
    };

    let site = Site::start().await;
    let mut peer = newcomer();
    peer.commit(OWNER, &site.list(&campaign()));
    peer.submit(1, "50");
    peer.follow(2).await;
    let with_the_asker = listing(asker.hotkey.hotkey(), &asker.sealing_key, None);
    peer.commit(OWNER, &site.list(&with_the_asker));
    let notice_end = peer.newest_block().0 + 100;
    peer.skip_to(notice_end - 1).await;

    let server = serve(&peer);
    let peers_url = format!("http://{}", server.address);
    let with_the_peer = listing(miner(0), &SealingKey::generate(), Some(&peers_url));

    // What lies at the committed URL by now would be the miner's fault.
    let key = UploadKey {
        campaign: campaign().id,
        hotkey: miner(1),
        upload: uuid::Uuid::nil(),
    };
    store.put_new(&key.path(), b"other".to_vec()).await.unwrap();
    let url = format!("http://127.0.0.1:9/{}", key.path());
    let hash = PatchHash::of(b"50");

    let early = asker.fetch(&with_the_peer, miner(1), &url, hash).await;
    assert_eq!(early.unwrap_err().reason, Reason::HostFault);
    let upload_url = format!("{peers_url}/{}", key.path());
    let (status, _) = signed::read_upload(&asker.hotkey, &upload_url)
        .await
        .unwrap();
    assert_eq!(status.as_u16(), 425);

    peer.follow(1).await;
    let in_time = asker.fetch(&with_the_peer, miner(1), &url, hash).await;
    assert_eq!(in_time.unwrap(), b"50");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_drops_a_campaign_hands_no_patch_to_the_validators_of_its_last_manifest() {
    let asker = live::key("//Bob");
    let with_the_asker = listing(asker.hotkey(), &SealingKey::generate(), None);
    let mut peer = Node::new(vec![with_the_asker]);
    peer.submit(1, "50");
    peer.follow(2).await;

    let server = serve(&peer);
    let url = format!(
        "http://{}/v1/peers/patches/{}/{}/{}",
        server.address,
        campaign().id,
        miner(1),
        PatchHash::of(b"50")
    );
    let (while_it_runs, _) = signed::read_upload(&asker, &url).await.unwrap();
    assert_eq!(while_it_runs.as_u16(), 200);

    peer.restart(Vec::new()).unwrap();
    let (afterwards, _) = signed::read_upload(&asker, &url).await.unwrap();
    assert_eq!(afterwards.as_u16(), 403);
}

#[tokio::test]
async fn a_new_validator_lets_every_patch_keep_its_place_and_deadline_while_it_waits() {
    let site = Site::start().await;
    let mut node = newcomer();
    node.commit(1, &node.commitment(1, "50", node.pay(1)));
    node.submit(2, "50");

    let first = site.list(&campaign());
    let with_the_node = listing(miner(0), &SealingKey::generate(), None);
    node.commit(OWNER, &site.list_after(Some((&first, 0)), &[with_the_node]));
    node.follow(100).await;
    assert_eq!(node.verdicts(), ["picked_up"; 2]);

    node.upload(1, "50");
    node.follow(3).await;
    assert_eq!(node.verdicts(), ["verified", "duplicate_patch"]);
}
