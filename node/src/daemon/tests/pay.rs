//! Pay goes to the right key, and once: through hotkey swaps, successors and the burn.

use scrutineer_chain::HotkeySwap;
use scrutineer_config::{EmissionRule, Remainder};
use scrutineer_protocol::alarm::AlarmKind;
use scrutineer_protocol::pay::{Note, Part, close_parents};
use serde_json::{Value, json};

use super::audits::{Peer, report_winners};
use super::evidence::{Files, expect_detail};
use super::live::{BURN, LEADERS, Live, key};
use super::*;

/// In a block of its own.
fn swap(node: &Node, old: u8, new: u8) {
    node.add_blocks(1);
    node.in_newest_block(|block, _| {
        block.hotkey_swaps.push(HotkeySwap {
            block: block.number,
            event: 0,
            old: miner(old),
            new: miner(new),
        });
    });
    node.add_blocks(1);
}

/// Every key has a uid.
fn parts(daemon: &Daemon) -> Vec<Part> {
    daemon
        .records
        .ledger
        .earners(daemon.campaigns.all(), 0, daemon.tip.head())
        .unwrap()
        .parts(daemon.tip.head(), |_| Some(1))
}

pub(super) fn paid(daemon: &Daemon) -> Vec<Hotkey> {
    parts(daemon)
        .iter()
        .filter(|part| part.weight > 0.0)
        .filter_map(|part| part.hotkey)
        .collect()
}

pub(super) fn paying_by(rule: EmissionRule) -> Campaign {
    let mut campaign = campaign();
    campaign.emission.rule = rule;
    campaign
}

/// Its baseline has the patch `80`.
fn successor_of(parent: &Campaign) -> Campaign {
    let patch = json!({"file": "winner.diff", "hash": Digest::of("80"), "campaign": parent.id});
    let mut terms = json!(parent);
    terms["id"] = json!("00000000-0000-4000-8000-000000000002");
    terms["opens_at_block"] = json!(101);
    terms["engine"]["inherits"] =
        json!({"origin_commit": parent.engine.baseline_commit, "patches": [patch]});
    terms["engine"]["baseline_commit"] = json!("3".repeat(40));
    Campaign::parse(&terms.to_string(), "successor".as_ref()).unwrap()
}

async fn play(node: &mut Node, campaign: &Campaign, number: u8, patch: &str) {
    let mut commitment = node.commitment(number, patch, node.pay(number));
    commitment.campaign_id = campaign.id;
    commitment.baseline_commit = campaign.engine.baseline_commit;
    node.upload(number, patch);
    node.commit(number, &commitment);
    node.evaluate(12).await;
}

async fn verified(node: &Node) -> Value {
    let report = Files::of(&node.daemon).verified(Some(&node.outside)).await;
    assert_eq!(report["ok"], true, "{report}");
    report
}

#[tokio::test]
async fn a_credit_follows_a_swap_and_the_old_keys_next_holder_earns_only_its_own() {
    let campaign = paying_by(EmissionRule::Contribution);
    let mut node = Node::new(vec![campaign.clone()]);
    node.submit(1, "80");
    swap(&node, 1, 7);
    node.evaluate(6).await;
    assert_eq!(paid(&node.daemon), [miner(7)]);
    assert_eq!(
        verified(&node).await["campaigns"][0]["leader"]["hotkey"],
        json!(miner(7))
    );

    play(&mut node, &campaign, 1, "50").await;
    assert_eq!(paid(&node.daemon), [miner(7), miner(1)]);

    // The report names the key that committed.
    report_winners(&node).await;
    let follower = Peer::follower(&node);
    follower.follow(&node).await;
    assert_eq!(paid(&follower.daemon), [miner(7), miner(1)]);
}

#[tokio::test]
async fn a_swap_escapes_no_ban_in_the_pay_the_lead_or_intake() {
    let mut banning = campaign();
    banning.bans =
        serde_json::from_value(json!([{"hotkey": miner(1), "from_block": 110, "reason": "x"}]))
            .unwrap();
    let mut node = Node::new(vec![banning]);
    node.submit(1, "50");
    node.evaluate(6).await;
    swap(&node, 1, 7);
    node.follow(10).await;
    assert_eq!(parts(&node.daemon)[0].note, Some(Note::Banned));

    node.submit(7, "40");
    node.submit(2, "80");
    node.evaluate(6).await;
    assert_eq!(node.verdicts(), ["scored", "hotkey_banned", "scored"]);
    assert_eq!(paid(&node.daemon), [miner(2)]);
    verified(&node).await;
}

#[tokio::test]
async fn a_fee_that_the_old_key_paid_is_good_for_the_new_one_and_buys_one_measurement() {
    let mut node = Node::new(vec![campaign()]);
    let payment = node.pay(1);
    for (old, new) in [(1, 7), (7, 8)] {
        swap(&node, old, new);
        node.upload(new, "50");
        node.commit(new, &node.commitment(new, "50", payment));
        node.evaluate(6).await;
    }
    assert_eq!(node.verdicts(), ["scored", "duplicate_patch"]);
    assert_eq!(paid(&node.daemon), [miner(8)]);
    assert_eq!(node.ledger().integrity().problems, [""; 0]);
    verified(&node).await;
}

#[tokio::test]
async fn a_swap_that_evidence_makes_up_or_leaves_out_is_found_on_the_chain() {
    let mut node = Node::new(vec![campaign()]);
    node.follow(2).await;
    verified(&node).await;
    swap(&node, 1, 7);
    node.follow(2).await;
    let files = Files::of(&node.daemon);

    let made_up = files.resigned(|entries| {
        entries
            .iter_mut()
            .filter_map(|entry| entry.pointer_mut("/swap/new"))
            .for_each(|new| *new = json!(miner(9)));
    });
    let left_out = files.resigned(|entries| entries.retain(|entry| entry.get("swap").is_none()));
    for (lying, words) in [(made_up, "no such swap"), (left_out, "leaves out the swap")] {
        let report = lying.verified(Some(&node.outside)).await;
        expect_detail(&report, words);
    }
}

#[tokio::test]
async fn a_log_that_goes_on_from_format_1_to_format_2_verifies_whole() {
    let mut node = Node::new(vec![campaign()]);
    node.submit(1, "80");
    node.follow(3).await;
    let mut earlier = Files::of(&node.daemon).0.lock().unwrap().clone();
    earlier.remove("head.json");

    // No bundle of format 1 may hold a race, so the submission wins after the upgrade.
    node.evaluate(6).await;
    swap(&node, 1, 7);
    node.follow(2).await;

    let files = Files::of(&node.daemon);
    let signer = key("//Alice");
    for (name, file) in earlier {
        let text = String::from_utf8(file).unwrap();
        let body = text
            .split_once(r#""body":"#)
            .unwrap()
            .1
            .strip_suffix('}')
            .unwrap();
        let message = format!("scrutineer.evidence.v1\nbundle\n{}", Digest::of(body));
        let signature = hex::encode(signer.sign_message(message.as_bytes()));
        let old = format!(
            r#"{{"format":1,"signer":"{}","signature":"{signature}","body":{body}}}"#,
            signer.hotkey()
        );
        files.0.lock().unwrap().insert(name, old.into());
    }

    let report = files.verified(Some(&node.outside)).await;
    assert_eq!(
        report["campaigns"][0]["leader"]["hotkey"],
        json!(miner(7)),
        "{report}"
    );
}

#[tokio::test]
async fn a_gain_that_wins_in_a_parent_and_its_successor_is_paid_to_the_earlier_commitment_alone() {
    let parent = paying_by(EmissionRule::Contribution);
    let successor = successor_of(&parent);
    let mut node = Node::new(vec![parent.clone(), successor.clone()]);
    play(&mut node, &parent, 1, "80").await;

    // Each of these pairs is one gain over the inherited patch, sent to both in either order.
    play(&mut node, &parent, 2, "60").await;
    play(&mut node, &successor, 3, "75").await;
    play(&mut node, &successor, 4, "50").await;
    play(&mut node, &parent, 5, "40").await;

    assert_eq!(paid(&node.daemon), [1, 2, 4].map(miner));
    let earning = parts(&node.daemon)
        .into_iter()
        .filter(|part| part.note.is_none());
    let credit: f64 = earning.filter_map(|part| part.credit).sum();
    assert!((credit + 0.4_f64.ln()).abs() < 0.01, "{credit}");

    report_winners(&node).await;
    let follower = Peer::follower(&node);
    follower.follow(&node).await;
    assert_eq!(paid(&follower.daemon), [1, 2, 4].map(miner));
}

#[tokio::test]
async fn a_parents_leader_is_paid_beside_the_successors_only_if_its_patch_is_inherited() {
    let parent = paying_by(EmissionRule::Leader);
    let successor = successor_of(&parent);
    let mut node = Node::new(vec![parent.clone(), successor.clone()]);
    play(&mut node, &parent, 1, "80").await;
    play(&mut node, &successor, 2, "75").await;
    assert_eq!(paid(&node.daemon), [1, 2].map(miner));

    play(&mut node, &parent, 2, "60").await;
    let notes = Vec::from_iter(parts(&node.daemon).iter().map(|part| part.note));
    assert_eq!(notes, [Some(Note::PaidElsewhere), None]);
}

#[test]
fn for_miners_a_parent_closes_as_its_successor_opens_and_a_campaign_that_only_shares_its_engine_does_not()
 {
    let mut sibling = campaign();
    sibling.id = "00000000-0000-4000-8000-000000000003".parse().unwrap();
    let listed = close_parents(vec![campaign(), successor_of(&campaign()), sibling]);
    let closings = Vec::from_iter(listed.iter().map(|campaign| campaign.closes_at_block));
    assert_eq!(closings, [Some(BlockNumber(101)), None, None]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stranger_who_registers_the_old_key_gets_nothing_of_a_new_vector_or_a_repeated_one() {
    let mut live = Live::plain_with_tempo(20).await;
    live.seat(2).await;
    live.switch("swap-hotkey 2 //Heir").await;
    live.switch("register 3 //Charlie").await;
    live.start().await;
    live.expect_weights(&[BURN, (2, LEADERS)]).await;
    live.until("evidence of a vector for the new key", |live| {
        let log = live.ledger().log_summary(key("//Alice").hotkey()).unwrap();
        log.is_some_and(|log| {
            log.vectors
                .values()
                .any(|vector| vector.uids.contains_key(&key("//Heir").hotkey()))
        })
    })
    .await;
    live.kill().await;

    // The node cannot read the block of this swap.
    for switch in [
        "swap-hotkey 2 //SecondHeir",
        "register 4 //Heir",
        "skip 100",
        "keep-blocks 50",
    ] {
        live.switch(switch).await;
    }
    live.start().await;
    live.expect_new_weights(&[BURN, (2, LEADERS)]).await;
    assert!(
        live.journal()
            .iter()
            .all(|record| record.pairs() == [BURN, (2, LEADERS)])
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_campaign_that_gives_the_remainder_to_its_earners_burns_nothing() {
    let mut live = Live::plain().await;
    live.campaigns[0].emission.remainder = Remainder::Earners;
    live.seat(2).await;
    live.start().await;
    live.expect_weights(&[(2, 65535)]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_burn_hotkey_that_the_chain_would_pay_raises_an_alarm_and_gets_nothing() {
    let mut live = Live::plain().await;
    live.start_with(|daemon| daemon.weights.burn_hotkey = Some(key("//Eve").hotkey()))
        .await;
    live.expect_alarm(AlarmKind::BurnIsPaid, "would pay it")
        .await;
    live.expect_weights(&[BURN]).await;
}
