//! What users are told of the leader's tree, and of a challenger's way through the trees.

use scrutineer_protocol::api::trees::LeadersTree;
use scrutineer_tests::api::column;
use serde_json::{Value, json};

use super::super::{expect_on_a_page, submission};
use super::*;

#[tokio::test]
async fn the_tree_is_refused_where_gains_do_not_stack() {
    let contest = Contest::new(|_| {});
    let public = contest.serve().await;
    let campaign = format!("/v1/campaigns/{}", contest.campaign.id);

    let (status, body) = public.get(&format!("{campaign}/tree")).await;
    assert_eq!(status, 404);
    assert!(body.contains("gains do not stack"), "{body}");

    let terms = public.json(&campaign).await;
    assert_eq!(terms["emission_rule"]["stacks"], false);
    assert_eq!(terms["patch_visibility"], json!({"mode": "private"}));
    assert_eq!(submission(&public, FIRST).await["stacking"], Value::Null);
}

#[tokio::test]
async fn the_tree_holds_the_crowned_winners_and_says_what_has_become_of_each() {
    let mut stacked = Stacked::alone();
    stacked.let_the_first_win();
    stacked.crown(A, None);
    stacked.submit(B, &Tree::default());
    stacked.race(B, AS_WRITTEN, Engine::TakesSeconds(25));
    stacked.crown(B, None);
    let base = Tree::default().with(B);
    stacked.submit(C, &base);
    stacked.race(C, Footing::OnTheLeader, Engine::TakesSeconds(12));
    stacked.crown(C, Some(B));
    stacked.evict(C);
    let public = stacked.serve().await;
    let campaign = &stacked.contest.campaign;

    let view = public.json(&stacked.route("/tree")).await;
    let states = json!(["replaced", "in_the_tree", "evicted"]);
    assert_eq!(column(&view["states"], "state"), states);
    let tree: LeadersTree = serde_json::from_value(view).unwrap();
    assert_eq!(tree.layers, [B]);
    assert_eq!(tree.evicted, [C]);
    assert_eq!(tree.name, base.name(campaign));
    assert_eq!(tree.winners[2].written_on, Some(tree.name));
    assert_eq!(tree.winners[2].on, Some(B));
    for id in [A, B, C] {
        let served = public.get(&stacked.path_of_the_patch(id)).await;
        assert_eq!(served, (200, patch_of(id)));
    }

    let terms = public.json(&stacked.route("")).await;
    assert_eq!(terms["emission_rule"]["stacks"], true);
    assert_eq!(terms["patch_visibility"]["winners_are_public"], true);
    let words = [
        "with the code of 1 winner",
        "has replaced its code",
        "The panel has evicted it",
        "Gains stack",
        "is published as it takes the lead",
    ];
    expect_on_a_page(&public, &stacked.page(), &words).await;

    for (state, count) in [("evicted", 1), ("in_the_tree", 1), ("on_trial", 0)] {
        let labels = format!(r#"campaign="{}",state="{state}""#, campaign.id);
        let sample = format!("scrutineer_tree_winners{{{labels}}} {count}.0\n");
        expect_on_a_page(&public, "/metrics", &[&sample]).await;
    }

    let (code, told) = watch_once(&public, A).await;
    assert_eq!(code, Some(0), "{told}");
    expect_in_order(&told, &["has replaced its code", "Its credit is"]);
    let parts = [
        "Gains stack",
        "has replaced its code",
        "Its code is in the leader's tree",
        "The panel has evicted it",
    ];
    expect_in_order(&stacked.status().await, &parts);
}

#[tokio::test]
async fn a_patch_that_loses_merged_and_then_as_written_is_told_each_step_to_its_rejection() {
    let mut stacked = Stacked::alone();
    stacked.let_the_first_win();
    stacked.crown(A, None);
    stacked.submit(B, &Tree::default());
    let merged = stacked.race(B, Footing::Merged, Engine::TakesSeconds(50));
    let public = stacked.serve().await;
    let page = format!("/submission/{B}");

    let view = submission(&public, B).await;
    assert_eq!(view["is_final"], false);
    assert_eq!(view["submission"]["score"], Value::Null);
    assert_eq!(view["queue"]["position"], 1);
    // Its next race waits for no cohort.
    assert_eq!(view["queue"]["expected_wait_s"], 0);
    let words = ["It races again as it was written", "number 1 in the queue"];
    expect_on_a_page(&public, &page, &words).await;

    let round = public.json(&format!("/v1/rounds/{}", merged.id())).await;
    assert_eq!(round["entries"][2]["requeue_reason"], "merge_failed");
    assert_eq!(round["entries"][2]["tree"]["on"], A.to_string());
    let words = ["sent back", "It races merged onto the tree of"];
    expect_on_a_page(&public, &format!("/round/{}", merged.id()), &words).await;
    let no_fault = "scrutineer_faults_total{blame=\"host\"} 0\n";
    expect_on_a_page(&public, "/metrics", &[no_fault]).await;

    stacked.race(B, AS_WRITTEN, Engine::TakesSeconds(75));
    let sent_back = stacked.contest.ledger.submission(B).unwrap();
    let failure = sent_back.setbacks().last().unwrap();
    stacked.advance(B, Event::Rejected(failure.clone()));
    let public = stacked.serve().await;

    let rounds = &submission(&public, B).await["stacking"]["rounds"];
    assert_eq!(column(rounds, "footing"), json!(["merged", "as_written"]));
    let words = [
        "scrutineer rebase",
        "It races as it was written",
        "sent back",
    ];
    expect_on_a_page(&public, &page, &words).await;

    let (code, told) = watch_once(&public, B).await;
    assert_eq!(code, Some(1), "{told}");
    let parts = [
        "Round 2: It races merged onto the tree of submission 910-1",
        "merge_failed",
        "Round 3: It races as it was written, on the baseline",
        "it cannot replace the leader's tree",
        "is rejected (needs_rebase)",
        "scrutineer rebase",
    ];
    expect_in_order(&told, &parts);
}

#[tokio::test]
async fn a_parked_patch_waits_for_the_panel_and_is_ahead_of_nobody() {
    let mut stacked = Stacked::alone();
    stacked.let_the_first_win();
    stacked.submit(B, &Tree::default());
    stacked.submit(C, &Tree::default());
    stacked.refuse(B);
    let public = stacked.serve().await;

    let parked = json!({"position": 0, "expected_wait_s": null, "holdup": "parked"});
    assert_eq!(submission(&public, B).await["queue"], parked);
    assert_eq!(submission(&public, C).await["queue"]["position"], 1);
    let queue = public.json(&stacked.route("/queue")).await;
    assert_eq!(queue["total"], 1);
    assert_eq!(column(&queue["submissions"], "id"), json!([C]));

    let words = "and waits for the panel";
    expect_on_a_page(&public, &format!("/submission/{B}"), &[words]).await;
    let (code, told) = watch_once(&public, B).await;
    assert_eq!(code, Some(0), "{told}");
    assert!(told.contains(words), "{told}");
    let parts = ["910-1: It has won here", "920-2: It cannot race"];
    expect_in_order(&stacked.status().await, &parts);
}
