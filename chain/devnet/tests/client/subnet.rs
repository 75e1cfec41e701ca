//! What owners, miners and root do to a subnet, as the client sees it.

use std::collections::BTreeSet;

use scale_value::{Value, value};
use scrutineer_chain::WeightRefusal;
use scrutineer_config::{BlockNumber, Hotkey, Rao};
use scrutineer_devnet::NETUID;

use crate::rig::*;

const WEIGHTS: &[(u16, u16)] = &[(1, 65535)];

fn hotkey(uri: &str) -> Hotkey {
    key(uri).hotkey()
}

async fn burning(rig: &Rig) -> BTreeSet<Hotkey> {
    rig.client
        .subnet(0, hotkey("//Eve"), &[hotkey("//Bob"), hotkey("//Dave")])
        .await
        .unwrap()
        .burning
}

async fn check_weights(rig: &Rig) -> Result<(), WeightRefusal> {
    rig.subnet("//Alice").await.check_weights(WEIGHTS, 0)
}

#[tokio::test(flavor = "multi_thread")]
async fn swaps_on_this_subnet_and_on_all_are_read_and_only_the_latter_frees_the_old_key() {
    let rig = Rig::new().await;
    let raw = rig.raw().await;
    rig.switch("swap-hotkey 1 //Everywhere").await;
    rig.switch("swap-hotkey 2 //Here 1").await;
    rig.switch("swap-hotkey 3 //Elsewhere 7").await;

    let swaps = rig
        .history()
        .await
        .into_iter()
        .flat_map(|block| block.hotkey_swaps);
    assert_eq!(
        Vec::from_iter(swaps.map(|swap| [swap.old, swap.new])),
        [
            ["//Bob", "//Everywhere"].map(hotkey),
            ["//Charlie", "//Here"].map(hotkey)
        ]
    );

    let stranger = key("//Eve//stash");
    for old in ["//Bob", "//Charlie"] {
        let arguments = [value!(NETUID), Value::from_bytes(key(old).account().0)];
        raw.send(&stranger, "SubtensorModule", "burned_register", arguments)
            .await;
    }
    let taken = rig.client.standing(hotkey("//Bob")).await.unwrap();
    assert_eq!(taken.uid, Some(5));
    assert_eq!(taken.coldkey, stranger.account());
    assert_eq!(
        rig.client.standing(hotkey("//Charlie")).await.unwrap().uid,
        None
    );
    assert_eq!(
        rig.client.standing(hotkey("//Dave")).await.unwrap().uid,
        Some(3)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_hotkeys_of_the_subnets_present_owner_burn() {
    let rig = Rig::new().await;
    assert_eq!(burning(&rig).await, BTreeSet::from([hotkey("//Alice")]));

    rig.switch("swap-coldkey 1 //Alice//stash").await;
    assert_eq!(
        burning(&rig).await,
        BTreeSet::from([hotkey("//Alice"), hotkey("//Bob")])
    );

    rig.switch("subnet-owner 2").await;
    assert_eq!(burning(&rig).await, BTreeSet::from([hotkey("//Charlie")]));
    assert_eq!(rig.client.owner_hotkey().await, Ok(hotkey("//Charlie")));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_netuid_that_passes_to_another_subnet_shows_a_new_registration() {
    let rig = Rig::new().await;
    rig.client
        .set_commitment(&key("//Alice"), b"of the old subnet")
        .await
        .unwrap();
    let old = rig.subnet("//Alice").await;

    rig.switch("reuse-netuid //Ferdie").await;

    let new = rig.subnet("//Alice").await;
    assert_eq!(old.registered_at, BlockNumber(0));
    assert!(new.registered_at > old.epoch.head, "{new:?}");
    assert_eq!(new.owner, hotkey("//Ferdie"));
    assert_eq!(new.validator, None);
    assert_eq!(
        rig.client
            .standing(hotkey("//Alice"))
            .await
            .unwrap()
            .commitment,
        None
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn safe_mode_is_seen_before_signing_and_named_when_it_stops_a_call() {
    let rig = Rig::new().await;
    let bob = key("//Bob");
    rig.switch("safe-mode 5000").await;

    let until = rig.client.safe_mode_until().await.unwrap().unwrap();
    assert_eq!(
        check_weights(&rig).await,
        Err(WeightRefusal::SafeMode(until))
    );
    let weights = rig.send_weights("//Alice", WEIGHTS, 0).await;
    let payment = rig.client.transfer(&bob, STRANGER, Rao(1000)).await;
    for outcome in [weights, payment] {
        let message = outcome.unwrap_err().to_string();
        assert!(
            message.contains(&format!("safe mode until block {until}")),
            "{message}"
        );
    }
    rig.client
        .set_commitment(&bob, b"still taken")
        .await
        .unwrap();

    rig.switch("safe-mode 1").await;
    rig.pass(2).await;
    assert_eq!(rig.client.safe_mode_until().await, Ok(None));
    assert_eq!(check_weights(&rig).await, Ok(()));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_limit_on_commits_in_an_epoch_is_checked_before_signing() {
    let rig = Rig::with(|options| {
        options.spec_version = 493;
        options.tempo = 10_000;
    })
    .await;
    rig.switch("weights-rate-limit 0").await;

    rig.switch("commit-limit 0").await;
    assert_eq!(check_weights(&rig).await, Err(WeightRefusal::CommitsPaused));

    rig.switch("commit-limit 1").await;
    assert_eq!(check_weights(&rig).await, Ok(()));
    rig.send_weights("//Alice", WEIGHTS, 0).await.unwrap();
    assert_eq!(
        check_weights(&rig).await,
        Err(WeightRefusal::TooManyUnrevealed(1))
    );
    assert_eq!(
        rig.send_weights("//Alice", WEIGHTS, 0).await,
        refusal("TooManyUnrevealedCommits")
    );

    // In the next epoch the first commit still waits, but no longer counts.
    rig.switch("skip 300").await;
    rig.switch("tempo 250").await;
    let subnet = rig.subnet_when(|subnet| subnet.epoch.index > 0).await;
    assert_eq!(subnet.check_weights(WEIGHTS, 0), Ok(()));
    rig.send_weights("//Alice", WEIGHTS, 0).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_change_of_tempo_the_forced_epoch_comes_where_the_client_expects_it() {
    let rig = Rig::with(|options| options.tempo = 10_000).await;
    rig.switch("skip 50").await;
    rig.switch("tempo 400").await;

    let expected = rig.subnet("//Alice").await.epoch.next_start();
    rig.switch("skip 360").await;

    assert_eq!(expected, BlockNumber(401));
    assert_eq!(rig.subnet("//Alice").await.epoch.started_at, expected);
}
