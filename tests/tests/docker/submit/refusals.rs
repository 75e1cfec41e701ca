//! What `scrutineer submit` refuses before it pays.

use std::os::unix::fs::MetadataExt;

use scrutineer_chain::Keypair;
use scrutineer_config::{Account, Rao};
use scrutineer_tests::published::{Published, answer};
use scrutineer_tests::world::{FEE, hotkey, list};
use scrutineer_tests::{merged, output_of, tiny};
use serde_json::json;

use super::{expect_all_queued, numbered, without_rounds};

fn files_under(subnet: &Published) -> String {
    let mut find = std::process::Command::new("find");
    find.arg(subnet.world.path("")).args([
        "(", "-name", "ledger", "-o", "-name", "logs", ")", "-prune", "-o", "-type", "f", "-print",
    ]);
    output_of(&mut find)
}

#[tokio::test(flavor = "multi_thread")]
async fn whatever_can_be_refused_at_home_costs_nothing_and_a_dry_run_leaves_no_trace() {
    let ban = json!({"hotkey": hotkey(3).hotkey(), "from_block": 0, "reason": "cheated"});
    let terms = json!({"bans": [ban], "intake": {"licence": "Apache-2.0"}});
    let mut subnet = Published::open(merged(without_rounds(), terms)).await;
    assert_eq!(
        answer(&mut subnet.command(2, &subnet.submission("first", &numbered(1))))
            .await
            .0,
        0
    );
    expect_all_queued(&mut subnet, 1).await;
    let [good, copy, broken] = [
        ("good", numbered(2)),
        ("copy", tiny::at_start("NUMBER = 1  # mine")),
        ("broken", tiny::at_start("def")),
    ]
    .map(|(name, patch)| subnet.submission(name, &patch));
    for folder in ["cache", "state"] {
        std::fs::remove_dir_all(subnet.world.path(folder)).unwrap();
    }

    let before = files_under(&subnet);
    let (code, plan) = answer(&mut subnet.command(1, &format!("{good} --dry-run"))).await;
    assert_eq!(
        (code, &plan["fee_tao"], &plan["sealed"]),
        (0, &json!("0.1"), &json!(true))
    );
    assert!(
        files_under(&subnet) == before
            && !subnet.world.path("cache").exists()
            && !subnet.world.path("state").exists()
    );

    assert_eq!(plan["licence"], "Apache-2.0");
    let mut unanswered = subnet.command(1, &good.replace(" --yes", ""));
    let said = String::from_utf8(unanswered.output().await.unwrap().stderr).unwrap();
    let (before_the_question, _) = said.split_once("[y/N]").unwrap();
    assert!(
        before_the_question.contains("licence: Apache-2.0"),
        "{said}"
    );

    let stranger = Keypair::from_uri("//Ferdie").unwrap();
    let write = |name: &str, text: String| std::fs::write(subnet.world.path(name), text).unwrap();
    write("wallets/1/hotkeys/stranger", stranger.to_key_file());
    write("wallets/1/hotkeys/borrowed", hotkey(2).to_key_file());
    let poor = Keypair::from_uri("//Eve//stash").unwrap();
    let client = &subnet.world.client;
    let all_but_the_fee = Rao(client.balance(poor.account()).await.unwrap().0 - FEE.0);
    client
        .transfer(&poor, stranger.account(), all_but_the_fee)
        .await
        .unwrap();
    write(
        "edited.json",
        merged(
            json!(subnet.world.campaign),
            json!({"round": {"min_gain": 0.5}}),
        )
        .to_string(),
    );
    let to_nobody =
        json!({"fees": [{"from_block": 0, "amount_tao": 1, "recipient": Account([0; 32])}]});
    write(
        "nobody.json",
        merged(json!(subnet.world.campaign), to_nobody).to_string(),
    );
    write(
        "free.json",
        merged(json!(subnet.world.campaign), json!({"fees": []})).to_string(),
    );
    let hosted = |name: &str| {
        subnet
            .world
            .web
            .url(&format!("patches/{}/{name}", hotkey(1).hotkey()))
    };
    subnet.world.web.put(
        &format!("patches/{}/other", hotkey(1).hotkey()),
        "other bytes",
    );
    for (uid, words, reason) in [
        (1, broken, "syntax_error"),
        (1, copy.clone(), "duplicate_patch"),
        (2, copy, "duplicate_patch"),
        (1, format!("{good} --max-fee-tao 0.09"), "fee_too_high"),
        (1, good.replace(" --yes", ""), "not_confirmed"),
        (1, format!("{good} --hotkey stranger"), "not_registered"),
        (1, format!("{good} -H borrowed"), "payment_wrong_payer"),
        (0, good.clone(), "hotkey_publishes_campaigns"),
        (
            0,
            format!("{good} --campaign free.json --unpublished"),
            "hotkey_publishes_campaigns",
        ),
        (
            1,
            format!("{good} --publisher {}", hotkey(1).hotkey()),
            "hotkey_publishes_campaigns",
        ),
        (
            1,
            format!("{good} --campaign nobody.json --unpublished"),
            "campaign_has_placeholders",
        ),
        (3, good.clone(), "hotkey_banned"),
        (4, good.clone(), "balance_too_low"),
        (
            1,
            format!("{good} --campaign edited.json"),
            "manifest_mismatch",
        ),
        (
            1,
            format!("{good} --publisher {}", hotkey(4).hotkey()),
            "campaign_not_published",
        ),
        (
            1,
            format!("{good} --retrieval-url {}", hosted(&"x".repeat(1400))),
            "payload_too_long",
        ),
        (
            1,
            format!(
                "{good} --retrieval-url {}",
                subnet.world.web.url("elsewhere")
            ),
            "url_not_allowed",
        ),
        (
            1,
            format!("{good} --retrieval-url {}", hosted("absent")),
            "fetch_failed",
        ),
        (
            1,
            format!("{good} --retrieval-url {}", hosted("other")),
            "patch_hash_mismatch",
        ),
        (
            1,
            format!("{good} --payment-block 1 --payment-tx 0"),
            "payment_not_found",
        ),
    ] {
        let (code, printed) = answer(&mut subnet.command(uid, &words)).await;
        assert_eq!(
            (code, &printed["reason"]),
            (1, &json!(reason)),
            "{words}: {printed}"
        );
    }

    for (change, reason) in [
        ("fees", "fee_changing"),
        ("closes_at_block", "campaign_not_open"),
        ("opens_at_block", "campaign_not_open"),
    ] {
        let soon = subnet.world.client.finalized_head().await.unwrap().0 + 32;
        let later_fee = json!({
            "from_block": soon + 30,
            "amount_tao": 1,
            "recipient": tiny::RECIPIENT,
        });
        let fees = json!([subnet.world.campaign.fees[0], later_fee]);
        write(
            "edited.json",
            merged(
                json!(subnet.world.campaign),
                json!({change: if change == "fees" { fees } else { json!(soon) }}),
            )
            .to_string(),
        );
        let printed =
            answer(&mut subnet.command(1, &format!("{good} --campaign edited.json --unpublished")))
                .await
                .1;
        assert_eq!(printed["reason"], reason, "{printed}");
    }
    assert_eq!(
        subnet.traffic().await,
        (2, 1),
        "the first submission, and the emptying of a coldkey"
    );
    for folder in ["state", "cache/check", "cache/assets"] {
        assert_eq!(
            subnet.world.path(folder).metadata().unwrap().mode() & 0o777,
            0o700,
            "{folder}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_patch_that_is_timed_behind_the_leader_is_paid_for_only_on_request() {
    let subnet = Published::open(json!({"engine": {"import_check": false}})).await;
    let submit_fast = subnet.submission("fast", &tiny::fast());
    let checked = answer(&mut subnet.command(2, "check fast.diff")).await.1;
    let outlook = &checked["outlook"];
    let chance = outlook["chance_of_leading"].as_f64().unwrap();
    let alpha = |amount: &str| outlook["pay"][amount]["alpha"].as_f64().unwrap();
    assert!(chance > 0.5 && outlook["unknown"].is_null(), "{outlook}");
    assert!(alpha("if_it_leads") > 0.0, "{outlook}");
    assert!((alpha("expected") / alpha("if_it_leads") - chance).abs() < 1e-9);

    let leader = answer(&mut subnet.command(2, &submit_fast)).await.1;
    assert_eq!(
        leader["check"]["bar"]["lead"]["status"], "vacant",
        "{leader}"
    );
    assert_eq!(
        answer(&mut subnet.command(2, "watch")).await.1["leads"],
        true
    );

    let modest = tiny::edit(tiny::MODEL, "STEP_SECONDS = 0.03", "STEP_SECONDS = 0.025");
    let words = subnet
        .submission("modest", &modest)
        .replace(" --up-to gates", "");
    let (code, refusal) = answer(&mut subnet.command(1, &words)).await;
    assert_eq!(
        (code, &refusal["reason"]),
        (1, &json!("cannot_lead")),
        "{refusal}"
    );
    let bar = &refusal["check"]["bar"];
    assert_eq!(bar["lead"]["submission_id"], leader["submission_id"]);
    let time_to_beat = 1.0 - bar["record_score"].as_f64().unwrap();
    let least_score = bar["least_score"].as_f64().unwrap();
    assert!((least_score - (1.0 - time_to_beat * 0.99)).abs() < 1e-9);

    let starts = list(&refusal["check"]["starts"]).iter();
    let engines = Vec::from_iter(starts.map(|start| start["engine"].as_str().unwrap()));
    assert_eq!(
        engines,
        ["patch", "baseline", "patch", "baseline"],
        "one pair alone refuses nothing"
    );
    assert_eq!(subnet.traffic().await, (1, 1));

    let insisted = answer(&mut subnet.command(1, &format!("{words} --even-if-behind")))
        .await
        .1;
    assert_eq!(insisted["status"], "submitted", "{insisted}");
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_paid_while_the_chain_would_refuse_the_payment_or_the_commitment() {
    let subnet = Published::new(json!({"validators": []})).await;
    let url = subnet.world.web.put(
        &format!("patches/{}/patch", hotkey(1).hotkey()),
        numbered(1),
    );
    let words = subnet.submission("patch", &numbered(1));
    let words = format!("{words} --campaign campaign.json --unpublished --retrieval-url {url}");

    for (switches, reason) in [
        (["upgrade 493", "safe-mode 5000"], "safe_mode"),
        (["safe-mode 0", "free-commitments off"], "cannot_commit"),
    ] {
        for switch in switches {
            subnet.world.switch(switch).await;
            subnet.world.switch("skip 5").await;
        }
        let (code, printed) = answer(&mut subnet.command(1, &words)).await;
        assert_eq!((code, &printed["reason"]), (1, &json!(reason)), "{printed}");
    }
    assert_eq!(subnet.traffic().await, (0, 0));
}
