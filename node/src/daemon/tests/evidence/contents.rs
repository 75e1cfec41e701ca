//! What an honest node's evidence holds, and that it gives the ledger's verdicts again.

use scrutineer_protocol::evidence::Packed;
use scrutineer_protocol::schedule::Task;
use scrutineer_weights::Challenger;

use super::*;
use crate::daemon::evaluation::opening::{self, Opening};

#[tokio::test]
async fn every_round_and_rejection_is_in_the_log_and_gives_the_ledgers_verdicts_again() {
    let node = busy_node().await;
    let files = Files::of(&node.daemon);
    let report = files.verified(Some(&node.outside)).await;
    assert_eq!(
        (&report["ok"], &report["rounds"], &report["ignored"]),
        (&json!(true), &json!(3), &json!([])),
        "{report}"
    );
    assert_eq!(
        report["campaigns"][0]["leader"],
        json!(node.ledger().leader(campaign().id).unwrap())
    );
    let verdict = |it: &Value| {
        it["reason"]
            .as_str()
            .or(it["state"].as_str())
            .unwrap()
            .to_owned()
    };
    assert_eq!(
        Vec::from_iter(
            report["submissions"]
                .as_array()
                .unwrap()
                .iter()
                .map(verdict)
        ),
        node.verdicts()
    );

    let text = json!(files.parsed()).to_string();
    assert!(
        text.contains(r#""void":{"#)
            && text.contains("host_fault")
            && !text.contains("store.example/5")
    );
    assert_eq!(
        Files::of(&node.daemon).parsed(),
        files.parsed(),
        "a restart signs nothing twice"
    );
}

#[tokio::test]
async fn a_retiming_is_judged_again_and_leaves_the_log_with_the_ledgers_standing() {
    let node = node_with_a_retiming().await;
    let report = Files::of(&node.daemon).verified(Some(&node.outside)).await;
    let counts = ["ok", "rounds", "carried_over"].map(|key| &report[key]);
    assert_eq!(json!(counts), json!([true, 3, 0]), "{report}");

    let summary = node.ledger().log_summary(node.daemon.hotkey.hotkey());
    let summary = summary.unwrap().unwrap();
    assert_eq!(
        summary.campaigns[&campaign().id].standing,
        node.ledger().standing(campaign().id).unwrap()
    );
}

#[tokio::test]
async fn held_out_prompts_stay_out_of_the_evidence_and_their_round_still_verifies() {
    let mut terms = json!(campaign());
    terms["workload"]["held_out"] =
        json!({"pool": "secret.jsonl", "pool_hash": Digest::of("secret")});
    let mut node = Node::new(vec![
        Campaign::parse(&terms.to_string(), "sample".as_ref()).unwrap(),
    ]);
    node.submit(1, "50");
    // Its first start is then repeated on public prompts, as the round's third.
    node.fail("run", "50", &[Reason::EngineCrashed]);
    node.evaluate(6).await;
    let files = Files::of(&node.daemon);
    let ledger = node.ledger();
    assert_eq!(
        files.verified(None).await["campaigns"][0]["leader"]["hotkey"],
        json!(miner(1))
    );

    // Here a prompt is the number of its set.
    let secret = format!(r#""prompt":[{}]"#, Job::FIRST_HELD_OUT_SET);
    assert!(
        json!(
            ledger
                .reports(&ledger.round(campaign().id, 1).unwrap().unwrap())
                .unwrap()
        )
        .to_string()
        .contains(&secret)
    );
    let text = json!(files.parsed()).to_string();
    assert!(!text.contains(&secret));

    let bundles = files.parsed();
    let starts = bundles
        .iter()
        .find_map(|(_, file)| file.pointer("/body/entries/0/round/trial/starts"))
        .unwrap();
    let public: Packed = serde_json::from_value(starts[2]["packed"].clone()).unwrap();
    let public = public.unpack().unwrap();
    assert_eq!(public.batches[0].requests[0].sequence.prompt, [1]);
    assert!(starts[0]["packed"].is_null() && starts[1]["packed"].is_null());

    let held_out = &starts.as_array().unwrap()[3..];
    assert!(!held_out.is_empty());
    for start in held_out {
        assert!(start["totals"].is_object(), "{start}");
        assert!(start["packed"].is_null(), "{start}");
    }

    let lying = files.resigned(|entries| {
        at(entries, "/round/trial/starts/2")
            .for_each(|start| start["totals"] = held_out[0]["totals"].clone());
    });
    assert!(
        lying.verified(None).await["detail"]
            .as_str()
            .unwrap()
            .contains("only totals")
    );
}

#[tokio::test]
async fn a_new_hotkey_signs_the_whole_past_and_the_old_one_later_goes_on_where_it_stopped() {
    let mut node = busy_node().await;
    let first = Files::of(&node.daemon).parsed();
    for (signer, patch, rounds) in [("//Bob", "30", 4), ("//Alice", "20", 5)] {
        node.change_hotkey(signer);
        node.submit(5, patch);
        node.evaluate(6).await;
        let report = Files::of(&node.daemon).verified(Some(&node.outside)).await;
        assert_eq!(
            (&report["signer"], &report["rounds"]),
            (&json!(node.daemon.hotkey.hotkey()), &json!(rounds)),
            "{report}"
        );
    }
    assert!(
        Files::of(&node.daemon)
            .parsed()
            .starts_with(&first[..first.len() - 1])
    );
}

#[tokio::test]
async fn a_ledger_of_an_earlier_release_gets_evidence_of_its_past() {
    let folder = tempfile::tempdir().unwrap();
    scrutineer_ledger::copy_fixture("ledger-3", folder.path());
    let mut daemon = daemon(folder.path(), &Fake::default());
    // The ledger has `//Alice`'s evidence already, so another key must sign it all anew.
    daemon.hotkey = live::key("//Bob");
    let signer = daemon.hotkey.hotkey();
    let ledger = &daemon.records.ledger;
    assert!(ledger.log_summary(signer).unwrap().is_none());

    let campaigns = ledger.campaigns().unwrap();
    let home = ledger.home().unwrap().unwrap();
    adopt(ledger, &home, &campaigns, BlockNumber(0)).unwrap();
    ledger.attest_as(signer).unwrap();

    let report = Files::of(&daemon).verified(None).await;
    assert_eq!(
        (&report["rounds"], &report["carried_over"]),
        (&json!(1), &json!(1)),
        "{report}"
    );
    assert_eq!(
        report["campaigns"][0]["leader"],
        json!(ledger.leader(campaigns[0].id).unwrap())
    );
}

#[tokio::test]
async fn a_leader_that_was_banned_while_the_host_was_busy_does_not_defend() {
    let mut node = Node::new(vec![campaign()]);
    node.submit(1, "50");
    node.evaluate(6).await;
    node.submit(2, "80");
    node.evaluate(1).await;
    let from_block = node.daemon.tip.head().next();
    let mut banning = campaign();
    banning.bans.push(
        serde_json::from_value(
            json!({"hotkey": miner(1), "from_block": from_block, "reason": "x"}),
        )
        .unwrap(),
    );
    node.restart(vec![banning]).unwrap();
    node.follow(3).await;
    let in_force = node.daemon.campaigns.get(campaign().id).unwrap();
    let waiting = node.ledger().open_submissions().unwrap().remove(0);
    let race = Task::OpenRace(vec![Challenger::new(waiting.id)]);
    let tip = node.daemon.tip.head();
    let due = Opening::of(node.ledger(), &in_force, tip, race).unwrap();
    let due = due.unwrap();
    let seed_hash = hash_of(due.seed_block());
    opening::open(&node.daemon.records, &in_force, due, seed_hash, miner(0)).unwrap();
    node.evaluate(6).await;
    assert_eq!(
        Files::of(&node.daemon).verified(None).await["campaigns"][0]["leader"]["hotkey"],
        json!(miner(2))
    );
}

#[tokio::test]
async fn blocks_that_are_read_again_leave_accepted_submissions_as_they_are() {
    let mut node = busy_node().await;
    let before = node.verdicts();
    let mut update = node.daemon.records.update();
    update.seen_until(campaign().id, BlockNumber(100));
    update.cursor(BlockNumber(100));
    update.commit().unwrap();
    node.follow(1).await;
    assert_eq!(node.verdicts(), before);
    assert_eq!(
        Files::of(&node.daemon).verified(Some(&node.outside)).await["ok"],
        true
    );
}
