//! A signer that lies is found out, offline or against the chain.

use scrutineer_ledger::Fact;
use scrutineer_protocol::evidence::{Packed, Vector};
use scrutineer_protocol::panel::{
    Alignment, Authorship, Panel, PanelStanding, Price, PricedWinner,
};
use scrutineer_weights::weight_vector;

use super::*;

#[tokio::test]
async fn a_signer_that_breaks_the_rules_is_found_out_offline() {
    let files = Files::of(&busy_node().await.daemon);
    assert_eq!(files.resigned(|_| {}).verified(None).await["ok"], true);
    for (pointer, value, words) in [
        (
            "/round/trial/verdict/outcomes/100-1/scored/value",
            json!(0.2_f64.next_up()),
            "does not follow from its measurements",
        ),
        (
            "/round/trial/verdict/leader",
            json!("100-3"),
            "does not follow from its measurements",
        ),
        ("/round/trial/starts/0/packed", json!("AQ=="), "end early"),
        (
            "/round/trial/starts/0/packed",
            json!("/////w8="),
            "limit of 1 GiB",
        ),
        (
            "/round/trial/verdict/timings/100-1/over_baseline/0",
            json!(0.9),
            "does not follow from its measurements",
        ),
        (
            "/round/trial/starts/1/step/prompt_set",
            json!(9),
            "not those that the rules ask for",
        ),
        (
            "/round/entrants/leader",
            Value::Null,
            "its leader is not the campaign's",
        ),
        (
            "/round/entrants/leader",
            json!("100-6"),
            "its leader has never led",
        ),
        (
            "/round/entrants/purpose/race/record",
            json!(0.5),
            "misstates the record",
        ),
        (
            "/round/entrants/purpose",
            json!("screen"),
            "has what only a race has",
        ),
        (
            "/round/entrants/challengers/0",
            json!({"id": "100-1", "waits_for": "100-3"}),
            "waits for a commitment that is not earlier",
        ),
        ("/round/seed_block", json!(102), "not the block after"),
        ("/round/opened_at", json!(100), "at or after its seed block"),
        (
            "/round/opened_at",
            Value::Null,
            "at or after its seed block",
        ),
        ("/round/ordinal", json!(1), "not its campaign's next round"),
        (
            "/round/seed_block",
            json!(100),
            "no later than a challenger's commitment",
        ),
        (
            "/round/entries/0/hotkey",
            json!(miner(9)),
            "differs from its intake",
        ),
        (
            "/campaign/round/min_gain",
            json!(0.5),
            "names another manifest",
        ),
        (
            "/campaign/calibration/noise_starts",
            json!(0),
            "noise_starts",
        ),
        ("/intake/payment", Value::Null, "at odds with the fee"),
        ("/intake/payment/1", json!(0), "bound to another patch"),
        (
            "/progress/events/0",
            json!({"unix_ms": 0, "state": "building", "detail": {}}),
            "cannot go from",
        ),
    ] {
        expect_wrong(&files.stating(pointer, &value), words).await;
    }
}

/// Signed anew, after `lie` has changed the first batch of each round's first start.
fn with_first_batch(files: &Files, lie: impl Fn(&mut scrutineer_report::Batch)) -> Files {
    files.resigned(|entries| {
        for text in at(entries, "/round/trial/starts/0/packed") {
            let packed: Packed = serde_json::from_value(text.take()).unwrap();
            let mut measured = packed.unpack().unwrap();
            lie(&mut measured.batches[0]);
            *text = json!(Packed::of(&measured));
        }
    })
}

#[tokio::test]
async fn measurements_that_are_changed_and_packed_again_are_found_out() {
    let files = Files::of(&busy_node().await.daemon);
    let unchanged = with_first_batch(&files, |_| {});
    assert_eq!(unchanged.verified(None).await["ok"], true);

    let retimed = with_first_batch(&files, |batch| batch.micros = 81);
    expect_wrong(&retimed, "does not follow from its measurements").await;

    let inflated = with_first_batch(&files, |batch| {
        batch.requests[0].arrivals[0].tokens = u32::MAX;
    });
    expect_wrong(&inflated, "more tokens arrive").await;

    let twice = files.resigned(|entries| {
        at(entries, "/round/trial/starts/0").for_each(|start| start["gaps"] = json!([]));
    });
    expect_wrong(&twice, "its measurements twice").await;
}

#[tokio::test]
async fn a_round_of_endless_stops_is_refused() {
    let files = Files::of(&busy_node().await.daemon);
    let interrupted = json!({
        "step": {"contender": "baseline", "prompt_set": 0, "verify": []},
        "failure": {"reason": "interrupted", "detail": ""},
    });
    let endless = files.stating("/round/trial/starts", &json!(vec![interrupted; 1000]));
    expect_wrong(&endless, "not those that the rules ask for").await;
}

#[tokio::test]
async fn a_retiming_that_does_not_fit_the_logs_standing_is_wrong() {
    let node = node_with_a_retiming().await;
    let files = Files::of(&node.daemon);
    let winner = node.all_winners()[1].id();
    for (field, value, words) in [
        ("winner", json!("7-0"), "has won no race"),
        ("predecessor", json!(winner), "did not beat"),
        ("earlier_pairs", json!(99), "overstates"),
    ] {
        let pointer = format!("/round/entrants/purpose/retiming/{field}");
        expect_wrong(&files.stating(&pointer, &value), words).await;
    }

    let changed = |change: fn(&mut Value)| {
        files.resigned(|entries| {
            let rounds = at(entries, "/round");
            rounds.filter(|it| it["ordinal"] == 3).for_each(change);
        })
    };
    let with_a_challenger = changed(|it| it["entrants"]["challengers"] = json!([{"id": "100-1"}]));
    expect_wrong(&with_a_challenger, "has challengers").await;
    let reseeded = changed(|it| it["seed_block"] = json!(101));
    expect_wrong(&reseeded, "not the block after").await;
    let reordered = changed(|it| it["entries"].as_array_mut().unwrap().reverse());
    expect_wrong(&reordered, "differs from its intake").await;
}

#[tokio::test]
async fn what_only_the_chain_can_show_is_found_with_an_endpoint() {
    let node = busy_node().await;
    let files = Files::of(&node.daemon);
    let found = async |lying: Files| {
        assert_eq!(lying.verified(None).await["ok"], true);
        lying.verified(Some(&node.outside)).await
    };
    let is_of_the_dead_url = |entry: &Value| entry.to_string().contains(r#""submission":"100-6""#);
    let dropped =
        found(files.resigned(|entries| entries.retain(|entry| !is_of_the_dead_url(entry)))).await;
    let ignored = json!([
        {"submission": "100-6", "campaign": campaign().id, "hotkey": miner(4), "paid": true}
    ]);
    assert_eq!(
        (&dropped["ok"], &dropped["ignored"]),
        (&json!(false), &ignored)
    );

    let of_the_dead_url = |change: Value| {
        files.resigned(|entries| {
            entries.retain(|entry| !is_of_the_dead_url(entry) || entry.get("intake").is_some());
            let intake = entries.iter_mut().filter(|entry| is_of_the_dead_url(entry));
            intake.for_each(|entry| {
                entry["intake"]
                    .as_object_mut()
                    .unwrap()
                    .extend(change.as_object().unwrap().clone())
            });
        })
    };
    for (lying, words) in [
        (
            files.resigned(|it| {
                at(it, "/round/seed_block_hash").for_each(|hash| *hash = json!("ab"))
            }),
            "not the hash of its seed",
        ),
        (
            of_the_dead_url(json!({"hotkey": miner(9)})),
            "no such commitment",
        ),
        (
            of_the_dead_url(json!({"payment": [100, 77]})),
            "binds another transfer",
        ),
        (
            of_the_dead_url(
                json!({"payment": null, "refusal": {"reason": "payment_missing", "detail": ""}}),
            ),
            "and is good",
        ),
    ] {
        let report = found(lying).await;
        expect_detail(&report, words);
    }
}

#[tokio::test]
async fn a_race_that_is_carried_over_must_show_wins_that_can_be_audited_and_bounded_timings() {
    let files = Files::of(&busy_node().await.daemon);
    let stated = files.stating("/round/carried_over", &json!(true));
    assert_eq!(stated.verified(None).await["carried_over"], 3);

    let no_timings = json!({"over_baseline": [], "over_predecessor": [], "marks": []});
    for (field, value, words) in [
        ("confirmations", json!([]), "for an audit to test"),
        ("confirmations/0/challenger", json!("100-6"), "not between"),
        (
            "confirmations/0/against",
            json!({"entry": "100-1"}),
            "not between",
        ),
        (
            "timings/100-1/over_baseline",
            json!(vec![0.2; 999]),
            "more timings than",
        ),
        (
            "timings",
            json!({"100-3": no_timings}),
            "not one of its winners",
        ),
    ] {
        let pointer = format!("/round/trial/verdict/{field}");
        expect_wrong(&stated.stating(&pointer, &value), words).await;
    }

    let doubled = stated.resigned(|entries| {
        for races in at(entries, "/round/trial/verdict/confirmations") {
            races.as_array_mut().unwrap().extend_from_within(..);
        }
    });
    expect_wrong(&doubled, "wins twice").await;

    let overtaken = stated.resigned(|entries| {
        at(entries, "/round").for_each(|round| round["overtaken"] = json!(0));
    });
    expect_wrong(&overtaken, "void or overtaken").await;
}

#[tokio::test]
async fn a_refusal_under_an_opening_that_has_moved_does_not_account_for_a_commitment() {
    let mut later = campaign();
    later.opens_at_block = BlockNumber(900);
    let mut node = Node::new(vec![later]);
    node.submit(1, "50");
    node.follow(3).await;
    node.restart(vec![campaign()]).unwrap();
    // The signer never reads the blocks again, and says that it has.
    let mut update = node.daemon.records.update();
    update.seen_until(campaign().id, BlockNumber(102));
    update.commit().unwrap();
    let mut is_first = true;
    let lying = Files::of(&node.daemon).resigned(|entries| {
        if std::mem::take(&mut is_first) {
            entries.push(entries[0].clone());
            entries[0]["campaign"]["opens_at_block"] = json!(900);
        }
    });
    let report = lying.verified(Some(&node.outside)).await;
    assert_eq!(
        (&report["reason"], &report["ignored"][0]["paid"]),
        (&json!("ignored"), &json!(true)),
        "{report}"
    );
}

#[tokio::test]
async fn a_race_that_is_run_for_another_quorum_is_wrong() {
    let files = Files::of(&busy_node().await.daemon);
    let on_weaker_proof = files.resigned(|entries| {
        for bar in at(entries, "/round/entrants/purpose/race") {
            bar["quorum"] = json!({"seats": 5, "liars": 1});
        }
    });
    expect_wrong(&on_weaker_proof, "run for another panel").await;
}

/// It states the node's own winners as a lone seat's. No miner has a uid, so all is burnt.
fn vector_of_a_lone_seat(node: &Node) -> Vector {
    let own = node.ledger().own_work(&campaign(), &Panel::default());
    let reported = PanelStanding {
        lone_seat: Some(node.daemon.hotkey.hotkey()),
        winners: Vec::from_iter(own.unwrap().winners.iter().map(|own| own.winner)),
    };
    let uids = BTreeMap::new();
    let burn = (0, miner(0));
    Vector {
        number: 1,
        mechanism: 0,
        epoch: 1,
        epoch_start: node.newest_block(),
        campaigns: vec![campaign().id],
        successions: Vec::new(),
        swaps_until: None,
        reported: BTreeMap::from([(campaign().id, reported)]),
        weights: weight_vector(&[], &uids, burn),
        uids,
        burn,
    }
}

#[tokio::test]
async fn a_lone_seats_vector_states_no_higher_credit_and_no_other_miner_than_its_rounds_gave() {
    let node = busy_node().await;
    let vector = vector_of_a_lone_seat(&node);
    let amount = vector.reported[&campaign().id].winners[0].price.amount;
    let mut update = node.daemon.records.update();
    update.attest(Fact::Vector(vector));
    update.commit().unwrap();

    let files = Files::of(&node.daemon);
    let report = files.verified(None).await;
    assert_eq!(report["vectors"][0]["number"], 1, "{report}");

    let winner = format!("/vector/reported/{}/winners/0", campaign().id);
    for (field, value, words) in [
        ("price/amount", json!(2 * amount), "no round has given"),
        ("entry/hotkey", json!(miner(9)), "differs from its intake"),
    ] {
        let pointer = format!("{winner}/{field}");
        expect_wrong(&files.stating(&pointer, &value), words).await;
    }
}

/// It has not raced miner 1's patch, and has taken it over from its panel.
async fn node_with_an_adopted_winner() -> Node {
    let mut node = Node::new(vec![campaign()]);
    let commitment = node.submit(1, "80");
    node.follow(3).await;

    let winner = PricedWinner {
        submission: node.ledger().newest_submissions(1).unwrap()[0].id,
        entry: Authorship {
            on: None,
            hotkey: miner(1),
            patch_hash: commitment.patch_hash,
        },
        price: Price::new(1000, 1000, true),
    };
    let alignment = Alignment {
        evicted: Vec::new(),
        campaign: campaign().id,
        number: 1,
        after_round: 0,
        kept: 0,
        adopted: vec![winner],
        sent_back: Vec::new(),
    };
    let before = node.ledger().standing(campaign().id).unwrap();
    let mut update = node.daemon.records.update();
    update.alignment(
        &alignment,
        &before,
        &before.aligned(&campaign(), &alignment),
    );
    update.commit().unwrap();
    node
}

#[tokio::test]
async fn an_adopted_winner_is_counted_and_must_be_a_commitment_on_chain() {
    let node = node_with_an_adopted_winner().await;
    let files = Files::of(&node.daemon);
    let report = files.verified(Some(&node.outside)).await;
    assert_eq!(report["campaigns"][0]["adopted"], 1, "{report}");

    let friend = json!(miner(9));
    let misnamed = files.stating("/alignment/adopted/0/entry/hotkey", &friend);
    expect_wrong(&misnamed, "differs from its intake").await;

    let made_up = misnamed.stating("/intake/hotkey", &friend);
    assert_eq!(made_up.verified(None).await["ok"], true);
    let report = made_up.verified(Some(&node.outside)).await;
    expect_detail(&report, "no such commitment");
}
