//! A node that follows the lists which hotkey 9 publishes.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use scrutineer_chain::ListPointer;
use scrutineer_config::{BlockNumber, Campaign, Digest};
use scrutineer_protocol::alarm::AlarmKind;
use scrutineer_protocol::lists::{Admitted, Link, list_of};
use serde_json::{Value, json};

use super::waits::{host_of, queue_of};
use super::{Node, miner};
use crate::daemon::chain_sync::lists::Subscription;
use crate::daemon::roster::refuse_placeholders;

pub(super) const OWNER: u8 = 9;

pub(super) struct Site {
    url: String,
    files: Arc<Mutex<HashMap<String, String>>>,
}

impl Site {
    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let site = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            files: Arc::default(),
        };
        let files = site.files.clone();
        let serve = async move |uri: axum::http::Uri| {
            files
                .lock()
                .unwrap()
                .get(&uri.path()[1..])
                .cloned()
                .unwrap_or_default()
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(serve)).into_future());
        site
    }

    fn put(&self, text: &str) -> ListPointer {
        let hash = Digest::of(text);
        self.files.lock().unwrap().insert(hash.hex(), text.into());
        ListPointer {
            hash,
            url: format!("{}/{}", self.url, hash.hex()),
        }
    }

    pub fn list(&self, campaign: &Campaign) -> ListPointer {
        self.list_after(None, std::slice::from_ref(campaign))
    }

    pub fn list_after(
        &self,
        previous: Option<(&ListPointer, u64)>,
        campaigns: &[Campaign],
    ) -> ListPointer {
        let mut manifests = Vec::new();
        for campaign in campaigns {
            let text = json!(campaign).to_string();
            self.put(&text);
            manifests.push((campaign.clone(), text));
        }
        let link = previous.map(|(pointer, block)| Link::to(pointer, BlockNumber(block)));
        self.put(&list_of(1, link, &manifests))
    }
}

/// The sample, with its placeholders filled in.
pub(super) fn campaign() -> Campaign {
    let mut campaign = super::campaign();
    campaign.engine.base_image = format!("engine@{}", Digest::of("image"));
    campaign.workload.pool_hash = Digest::of("pool");
    campaign
}

fn with_a_token(mut campaign: Campaign) -> Campaign {
    campaign
        .engine
        .env
        .insert("HF_TOKEN".into(), "made-up-secret".into());
    campaign
}

pub(super) fn changed(changes: Value) -> Campaign {
    let mut campaign = json!(campaign());
    changes
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(key, value)| campaign[key] = value.clone());
    serde_json::from_value(campaign).unwrap()
}

fn with_fee_from(block: u64) -> Campaign {
    let fees = campaign().fees;
    let raised = json!({"from_block": block, "amount_tao": 1, "recipient": fees[0].recipient});
    changed(json!({"fees": [fees[0], fees[1], raised]}))
}

/// It has seen no list, and the chain's head is at block 100.
pub(super) fn newcomer() -> Node {
    let mut node = Node::new(Vec::new());
    node.daemon.subscription = Some(Arc::new(Subscription {
        publisher: miner(OWNER),
        netuid: 1,
        own: Vec::new(),
        folder: "/".into(),
    }));
    node
}

/// It has taken the sample campaign from a list in block 100, and the chain's head is at block
/// 201.
async fn subscriber(site: &Site) -> Node {
    let mut node = newcomer();
    node.commit(OWNER, &site.list(&campaign()));
    node.add_blocks(100);
    node.follow(1).await;
    node
}

impl Node {
    fn list_alarm(&self) -> String {
        self.ledger()
            .alarm(AlarmKind::CampaignList)
            .unwrap()
            .map(|alarm| alarm.detail)
            .unwrap_or_default()
    }

    fn cursor(&self) -> u64 {
        self.ledger().cursor().unwrap().unwrap().0
    }

    /// Half a TAO is paid in block 300, and again in block 301.
    fn submit_around_block_301(&self) {
        self.add_blocks(300 - self.newest_block().0 as usize);
        self.submit(1, "50");
        self.add_blocks(1);
        self.submit(2, "60");
    }
}

#[tokio::test]
async fn a_new_fee_counts_from_its_block_even_for_a_node_that_reads_the_list_late() {
    let site = Site::start().await;
    let mut node = subscriber(&site).await;
    node.commit(OWNER, &site.list(&with_fee_from(301)));
    node.commit(3, &site.list(&changed(json!({"closes_at_block": 301}))));
    node.submit_around_block_301();
    node.follow(2).await;
    assert_eq!(
        (node.verdicts(), node.list_alarm()),
        (
            vec!["verified".into(), "payment_below_fee".into()],
            String::new()
        )
    );
}

#[tokio::test]
async fn a_list_that_changes_the_past_or_belies_its_manifest_is_refused_and_the_old_one_stands() {
    let site = Site::start().await;
    let other_terms = changed(json!({"round": {"min_gain": 0.5}}));
    site.list(&other_terms);
    for (pointer, why) in [
        (site.list(&with_fee_from(300)), "before block 301"),
        (site.list(&other_terms), "has other terms"),
        (
            site.put(&list_of(
                1,
                None,
                &[(campaign(), json!(other_terms).to_string())],
            )),
            "does not match its listed hash",
        ),
        (site.put(&list_of(1, None, &[])), "is left out"),
        (site.put(&list_of(2, None, &[])), "for subnet 2"),
        (site.put("\u{1b}[2J"), "it is no list"),
    ] {
        let mut node = subscriber(&site).await;
        node.commit(OWNER, &pointer);
        node.submit_around_block_301();
        node.follow(2).await;
        assert!(node.list_alarm().contains(why), "{}", node.list_alarm());
        assert_eq!(node.verdicts(), ["verified", "verified"]);

        node.commit(OWNER, &site.list(&with_fee_from(500)));
        node.follow(1).await;
        assert_eq!(
            (node.list_alarm(), node.daemon.campaigns.all()[0].fees.len()),
            (String::new(), 3)
        );
    }
}

#[tokio::test]
async fn while_a_manifest_does_not_match_its_hash_no_block_that_it_could_change_is_read() {
    for is_replaced in [false, true] {
        let site = Site::start().await;
        let mut node = subscriber(&site).await;
        let manifest = json!(with_fee_from(301)).to_string();
        node.commit(OWNER, &site.list(&with_fee_from(301)));
        site.files
            .lock()
            .unwrap()
            .insert(Digest::of(&manifest).hex(), json!(campaign()).to_string());
        node.submit_around_block_301();
        node.follow(5).await;
        assert!(
            node.list_alarm().contains("does not match its hash"),
            "{}",
            node.list_alarm()
        );
        assert_eq!(
            (node.cursor(), node.verdicts()),
            (301, vec!["verified".into()])
        );

        if is_replaced {
            let mut renamed = with_fee_from(301);
            renamed.name = "Renamed".into();
            node.commit(OWNER, &site.list(&renamed));
        } else {
            site.put(&manifest);
        }
        node.follow(2).await;
        assert_eq!(
            (node.verdicts(), node.list_alarm()),
            (
                vec!["verified".into(), "payment_below_fee".into()],
                String::new()
            )
        );
    }
}

#[tokio::test]
async fn a_list_that_is_missed_is_waited_for_where_a_later_one_cannot_be_judged_without_it() {
    let site = Site::start().await;
    let mut node = subscriber(&site).await;
    let ended = changed(json!({"closes_at_block": 301, "pays_until_block": 302}));
    let missed = list_of(1, None, &[(ended.clone(), json!(ended).to_string())]);
    node.commit(OWNER, &site.put(&missed));
    node.add_blocks(7400);
    node.commit(OWNER, &site.put(&list_of(1, None, &[])));
    node.follow(2).await;
    assert_eq!((node.cursor(), node.daemon.campaigns.all().len()), (301, 1));

    site.list(&ended);
    node.follow(1).await;
    assert_eq!(
        (node.list_alarm(), node.daemon.campaigns.all().len()),
        (String::new(), 0)
    );
}

#[tokio::test]
async fn a_newcomer_follows_the_links_and_keeps_to_the_list_before_one_that_rewrites_the_past() {
    for (fee_from, fees, alarm) in [
        (300, 3, ""),
        (299, 2, "the list of block 200 rewrites the past"),
    ] {
        let site = Site::start().await;
        let first = site.list(&campaign());
        let second = site.list_after(Some((&first, 100)), &[with_fee_from(fee_from)]);
        let mut node = newcomer();
        node.add_blocks(100);
        node.commit(OWNER, &second);
        node.follow(1).await;

        assert_eq!(node.daemon.campaigns.all()[0].fees.len(), fees);
        assert_eq!(node.list_alarm().split(',').next(), Some(alarm));
    }
}

#[tokio::test]
async fn a_later_list_does_not_hide_a_rewritten_past_from_a_miner() {
    let site = Site::start().await;
    let first = site.list(&campaign());
    let rewritten = site.list_after(Some((&first, 100)), &[with_fee_from(250)]);
    let newest = site.list_after(Some((&rewritten, 200)), &[with_fee_from(250)]);

    let history = crate::remote::lists::fetch_list_in_force(newest, BlockNumber(900), 1)
        .await
        .unwrap();
    assert_eq!(history.in_force.pointer, first);
}

#[tokio::test]
async fn a_newcomer_takes_a_list_whose_predecessor_is_lost_and_raises_the_alarm() {
    let site = Site::start().await;
    let lost = site.list(&campaign());
    let mut node = newcomer();
    node.commit(OWNER, &site.list_after(Some((&lost, 50)), &[campaign()]));
    site.files.lock().unwrap().remove(&lost.hash.hex());
    node.follow(1).await;

    assert_eq!(node.daemon.campaigns.all().len(), 1);
    assert!(
        node.list_alarm().contains("cannot be checked"),
        "{}",
        node.list_alarm()
    );
}

#[tokio::test]
async fn a_list_that_misnames_the_one_before_is_refused_and_the_next_may_name_either() {
    let site = Site::start().await;
    let first = site.list(&campaign());
    let never_committed = site.list(&with_fee_from(900));
    for (named, block, follows_the_refused) in [
        (&never_committed, 100, false),
        (&first, 99, true),
        (&first, 150, true),
    ] {
        let mut node = subscriber(&site).await;
        let refused = site.list_after(Some((named, block)), &[with_fee_from(500)]);
        node.commit(OWNER, &refused);
        node.follow(1).await;
        assert!(
            node.list_alarm().contains("as the list before it"),
            "{}",
            node.list_alarm()
        );
        assert_eq!(node.daemon.campaigns.all()[0].fees.len(), 2);

        let previous = if follows_the_refused {
            (&refused, 201)
        } else {
            (&first, 100)
        };
        node.commit(
            OWNER,
            &site.list_after(Some(previous), &[with_fee_from(500)]),
        );
        node.follow(1).await;
        assert_eq!(node.list_alarm(), "");
        assert_eq!(node.daemon.campaigns.all()[0].fees.len(), 3);
    }
}

#[tokio::test]
async fn a_published_campaign_with_a_secret_or_a_placeholder_is_left_out_and_the_others_go_on() {
    for (mut unfit, key) in [
        (with_a_token(campaign()), "engine.env.HF_TOKEN"),
        (super::campaign(), "engine.base_image"),
    ] {
        unfit.id = "00000000-0000-4000-8000-000000000bad".parse().unwrap();
        let site = Site::start().await;
        let mut node = newcomer();
        node.commit(OWNER, &site.list_after(None, &[unfit, campaign()]));
        node.follow(1).await;

        assert_eq!(node.daemon.campaigns.all().len(), 1);
        assert_eq!(node.ledger().campaigns().unwrap().len(), 1);
        let alarm = node
            .ledger()
            .alarm(AlarmKind::CampaignRefused)
            .unwrap()
            .unwrap()
            .detail;
        assert!(
            alarm.contains(key) && !alarm.contains("made-up-secret"),
            "{alarm}"
        );
    }
}

#[tokio::test]
async fn a_campaign_that_was_taken_in_with_a_secret_goes_on_but_signs_no_new_one() {
    let mut own = with_a_token(campaign());
    let fresh = Node::new(Vec::new());
    let admitted = Admitted::of(std::slice::from_ref(&own), Vec::new(), |campaign| {
        fresh.ledger().has_taken_in(campaign)
    })
    .unwrap();
    assert!(admitted.campaigns.is_empty());

    let upgraded = Node::new(vec![own.clone()]);
    own.name = "See https://me:password@host.test/".into();
    let admitted = Admitted::of(&[own], Vec::new(), |campaign| {
        upgraded.ledger().has_taken_in(campaign)
    })
    .unwrap();
    assert_eq!(admitted.campaigns[0].name, "See https://host.test/");
    assert!(admitted.alarm().unwrap().contains("revoke"));
}

#[tokio::test]
async fn a_placeholder_in_an_own_manifest_is_bad_input_unless_the_ledger_has_it_already() {
    let own = [super::campaign()];
    let error = refuse_placeholders(&own, Node::new(Vec::new()).ledger()).unwrap_err();
    assert!(
        error.is_bad_input() && error.to_string().contains("`workload.pool_hash`"),
        "{error}"
    );
    assert!(refuse_placeholders(&own, Node::new(own.to_vec()).ledger()).is_ok());
}

#[tokio::test]
async fn a_miners_place_and_wait_follow_the_queue_the_seats_and_the_calibration() {
    let mut campaign = campaign();
    campaign.round.max_challengers = 2;
    campaign.calibration.seconds_per_start = Some(100.0);
    let mut node = Node::new(vec![campaign]);
    (1..=3).for_each(|number| _ = node.submit(number, &format!("9{number}")));
    node.follow(1).await;
    node.daemon.block_time = std::time::Duration::from_secs(12);

    let ledger = node.ledger();
    let campaigns = node.daemon.campaigns.all();
    let queue = queue_of(&node.daemon, campaigns[0].id, host_of(&node.daemon));
    let open = ledger.open_submissions().unwrap();
    let places = open.iter().map(|waiting| {
        let place = queue.place_of(waiting);
        (place.position, place.expected_wait_s.unwrap())
    });
    // Two builds and three starts; then three later starts, a build and two starts.
    assert_eq!(Vec::from_iter(places), [(1, 500), (2, 500), (3, 1100)]);
}
