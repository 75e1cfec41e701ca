//! The node through faults of its endpoints, and through upgrades.

use std::path::{Path, PathBuf};

use scrutineer_devnet::Options;
use scrutineer_protocol::alarm::AlarmKind::{ChainUnreadable, WeightsNotSet};
use serde_json::json;

use super::live::*;
use super::*;
use crate::daemon::connect;

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_missed_while_the_node_is_cut_off_or_when_one_notice_covers_many_blocks() {
    let mut live = Live::plain().await;
    live.chain_settings["timeout_s"] = json!(2);
    live.chain_settings["stall_after_s"] = json!(3);
    live.start().await;
    live.switch("silent").await;
    live.submit(1, "90").await;
    live.submit(2, "80").await;
    live.until("an alarm", |live| live.alarm(ChainUnreadable).is_some())
        .await;
    live.switch("mend").await;
    live.switch("finality-every 25").await;
    live.submit(3, "70").await;
    live.submit(3, "60").await;
    live.until("four scores", |live| live.verdicts() == ["scored"; 4])
        .await;
    assert_eq!(live.alarm(ChainUnreadable), None);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stalled_endpoint_raises_an_alarm_through_the_operators_command_until_the_fallback_takes_over()
 {
    let mut live = Live::plain().await;
    let folder = tempfile::tempdir().unwrap();
    let calls = folder.path().join("calls");
    live.chain_settings["fallback_endpoints"] = json!([live.devnet.endpoint()]);
    live.chain_settings["stall_after_s"] = json!(3);
    let script =
        r#"echo "$SCRUTINEER_ALARM $SCRUTINEER_ALARM_STATE $SCRUTINEER_ALARM_DETAIL" >> "$0""#;
    let command = ["sh", "-c", script, calls.to_str().unwrap()];
    live.alarm_settings.command = command.map(String::from).into();
    live.start().await;
    live.expect_weights(&[BURN]).await;
    live.switch("stall").await;
    live.submit(1, "50").await;
    live.until("a score", |live| live.verdicts() == ["scored"])
        .await;

    for state in ["raised", "cleared"] {
        let line = format!("chain_unreadable {state} the endpoint's finalized head is stuck");
        live.until(&line, |_| {
            std::fs::read_to_string(&calls)
                .unwrap_or_default()
                .contains(&line)
        })
        .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_thousand_blocks_behind_a_lite_endpoint_it_names_the_gap_or_uses_the_archive() {
    let mut live = Live::plain().await;
    live.start().await;
    live.kill().await;
    live.submit(1, "50").await;
    live.switch("skip 1000").await;
    live.switch("keep-blocks 256").await;
    live.start().await;
    let cursor = live.ledger().cursor().unwrap().unwrap();
    live.expect_alarm(ChainUnreadable, &format!("blocks {cursor} to 10"))
        .await;
    assert_eq!(
        (live.verdicts(), live.ledger().cursor().unwrap()),
        (vec![], Some(cursor))
    );

    live.kill().await;
    live.chain_settings["archive_endpoints"] = json!([live.devnet.endpoint()]);
    live.start().await;
    live.until("a score", |live| live.verdicts() == ["scored"])
        .await;
    assert_eq!(live.alarm(ChainUnreadable), None);
}

#[tokio::test(flavor = "multi_thread")]
async fn on_an_endpoint_far_behind_the_cursor_stays_and_no_weights_go_out() {
    let mut live = Live::plain().await;
    live.switch("skip 100").await;
    live.seat(2).await;
    live.switch("stall 50").await;
    live.start().await;
    let cursor = live.ledger().cursor().unwrap();
    live.expect_alarm(WeightsNotSet, "behind the ledger").await;
    assert_eq!(
        (
            live.ledger().cursor().unwrap(),
            live.journal(),
            live.on_chain(0).await
        ),
        (cursor, vec![], vec![])
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_ledger_is_refused_on_another_chain_and_finds_its_own_among_the_fallbacks() {
    let mut live = Live::plain().await;
    let other = Live::plain().await;
    live.start().await;
    let home = live.ledger().home().unwrap();
    let refusal = connect(
        &serde_json::from_value(other.chain_settings.clone()).unwrap(),
        home,
        scrutineer_chain::OnRefusal::Fail,
    )
    .await
    .err();
    assert!(matches!(refusal, Some(StartError::OtherHome(_))));

    live.kill().await;
    live.chain_settings["endpoint"] = other.devnet.endpoint().into();
    live.chain_settings["fallback_endpoints"] = json!([live.devnet.endpoint()]);
    live.start().await;
    live.expect_weights(&[BURN]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commitment_is_evaluated_once_whatever_becomes_of_it_or_its_hotkey() {
    let mut live = Live::plain().await;
    let first = live.submit(1, "50").await;
    live.miners
        .set_commitment(&key("//Bob"), b"\xff junk")
        .await
        .unwrap();
    live.switch("register 1 //Newcomer").await;
    live.submit(2, "50").await;
    live.switch("register 4 //Bob").await;
    live.miners
        .set_commitment(&key("//Bob"), first.to_string().as_bytes())
        .await
        .unwrap();
    live.start().await;
    live.until("the verdicts", |live| {
        live.verdicts() == ["scored", "duplicate_patch", "duplicate_patch"]
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_upgrade_that_takes_what_the_node_needs_stops_it_by_name_and_no_weights_come_of_empty_data()
 {
    let mut live = Live::plain_with_tempo(20).await;
    live.seat(2).await;
    live.start().await;
    live.expect_weights(&[BURN, (2, LEADERS)]).await;
    live.switch("upgrade 500 --without SubtensorModule.Uids --without Commitments.CommitmentOf")
        .await;
    live.expect_alarm(WeightsNotSet, "runtime 500 lacks SubtensorModule.Uids")
        .await;
    live.expect_alarm(
        ChainUnreadable,
        "runtime 500 lacks Commitments.CommitmentOf",
    )
    .await;
    assert!(
        live.journal()
            .iter()
            .all(|record| record.pairs() == [BURN, (2, LEADERS)])
    );
}

/// Under each runtime a miner takes the lead, and timelocked weights for it are revealed.
async fn live_through(first: impl FnOnce(&mut Options), upgrades: &[&str]) {
    let mut live = Live::with(first).await;
    live.start().await;
    for (uid, upgrade) in (1..).zip(["mend"].iter().chain(upgrades)) {
        live.switch(upgrade).await;
        live.submit(uid.into(), &(100 - 20 * uid).to_string()).await;
        live.expect_new_weights(&[BURN, (uid, LEADERS)]).await;
    }
    live.until("no alarm", |live| {
        live.ledger().alarms().unwrap().is_empty()
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_node_lives_through_new_runtimes_and_a_raised_transaction_version() {
    live_through(
        |options| options.spec_version = 439,
        &["upgrade 461", "upgrade 493 --transaction-version 2"],
    )
    .await;
}

mod outside_data {
    use super::*;

    #[tokio::test(flavor = "multi_thread")]
    async fn the_node_lives_through_393_439_and_461() {
        let file: PathBuf = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("../../shared/data/chain/subtensor-393-v15.scale");
        assert!(file.exists(), "../shared is missing");
        let oldest = |options: &mut Options| {
            options.spec_version = 393;
            options.metadata = Some(file);
        };
        live_through(oldest, &["upgrade 439", "upgrade 461"]).await;
    }
}
