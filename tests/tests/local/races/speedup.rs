//! The speed-up, as the API, the campaign's page and `status` show it.

use scrutineer_config::CampaignId;
use scrutineer_protocol::words::multiple;
use scrutineer_tests::api::column;
use scrutineer_tests::world::run;
use scrutineer_tests::{output_of, scrutineer};
use serde_json::json;

use super::{Contest, FIRST, NOW_MS, SECOND, expect_near, expect_on_a_page, runs_well};

#[tokio::test]
async fn the_api_the_page_and_status_give_one_speedup() {
    let mut contest = Contest::new(|_| {});
    contest.race(runs_well);
    contest.retime(runs_well);
    let public = contest.serve().await;
    let id = contest.campaign.id;

    let speedup = public.json(&format!("/v1/campaigns/{id}")).await["speedup"].take();
    let [value, low, high] = ["value", "low", "high"].map(|it| speedup[it].as_f64().unwrap());
    assert!((value - 100.0 / 6.762).abs() < 0.02, "{speedup}");
    assert!(low < value && value < high, "{speedup}");
    let winners = &speedup["generations"][0]["winners"];
    assert_eq!(column(winners, "submission_id"), json!([FIRST, SECOND]));

    contest.list_its_campaign();
    let (_, status) = run(&contest.node_file, "status").await;
    assert_eq!(status["campaigns"][0]["speedup"], speedup);

    let value = multiple(value);
    let interval = format!("{} to {}", multiple(low), multiple(high));
    let mut command = scrutineer();
    command.args(["status", "--config"]).arg(&contest.node_file);
    let told = output_of(&mut command);
    assert!(told.contains(&value) && told.contains(&interval), "{told}");
    let words: [&str; 3] = [&value, &interval, "a step of 100%"];
    expect_on_a_page(&public, &format!("/campaign/{id}"), &words).await;
}

#[tokio::test]
async fn a_successor_begins_at_its_inherited_winners_speedup_and_links_to_its_parent() {
    let contest = Contest::new(|_| {});
    let parent = &contest.campaign;
    let patch = contest.ledger.submission(FIRST).unwrap().patch_hash();
    let inherits = json!({
        "origin_commit": parent.engine.origin_commit(),
        "patches": [{"file": "won.diff", "hash": patch.unwrap().0, "campaign": parent.id}],
    });
    let id: CampaignId = "00000000-0000-4000-8000-000000000002".parse().unwrap();
    let mut successor = parent.clone();
    successor.id = id;
    successor.engine.inherits = serde_json::from_value(inherits).unwrap();
    let mut update = contest.ledger.update(NOW_MS);
    update.campaign(&successor);
    update.commit().unwrap();
    let public = contest.serve().await;

    let speedup = public.json(&format!("/v1/campaigns/{id}")).await["speedup"].take();
    expect_near(&speedup["value"], 2.000_715_f64.exp());
    assert_eq!(
        column(&speedup["generations"], "campaign_id"),
        json!([parent.id, id])
    );
    let [before, after] = ["before", "after"].map(|it| &speedup[it]["tokens_per_second"]);
    assert!(
        before.as_f64().unwrap() < after.as_f64().unwrap(),
        "{speedup}"
    );

    let link = format!("a patch from <a href=\"/campaign/{}\">", parent.id);
    let words: [&str; 3] = [&link, "7.394×", "Tokens a second"];
    expect_on_a_page(&public, &format!("/campaign/{id}"), &words).await;
}
