//! The chain's rules for weights, and the client's checks of them, which must agree.

use scrutineer_chain::{Consensus, WeightRefusal};
use scrutineer_config::{Drand, Rao};
use serde_json::json;

use crate::rig::*;

async fn plain() -> Rig {
    let rig = Rig::with(|options| options.commit_reveal = false).await;
    rig.switch("weights-rate-limit 0").await;
    rig
}

/// What the client's check says, and what the chain then does.
async fn verdicts(
    rig: &Rig,
    validator: &str,
    weights: &[(u16, u16)],
) -> (Option<WeightRefusal>, String) {
    let check = rig.subnet(validator).await.check_weights(weights, 7).err();
    let outcome = rig
        .send_weights(validator, weights, 7)
        .await
        .map_or_else(|error| error.to_string(), |_| "set".into());
    (check, outcome.rsplit(' ').next().unwrap().into())
}

#[tokio::test(flavor = "multi_thread")]
async fn the_checks_before_signing_refuse_just_what_the_chain_refuses() {
    use WeightRefusal::*;
    let rig = plain().await;
    let tao = |tao: u64| Rao(tao * 1_000_000_000);
    for (switch, validator, weights, check, outcome) in [
        (
            "mend",
            "//Ferdie",
            &[(2, 1)][..],
            Some(NotRegistered),
            "HotKeyNotRegisteredInSubNet",
        ),
        (
            "mend",
            "//Bob",
            &[(2, 1)],
            Some(NoPermit),
            "NeuronNoValidatorPermit",
        ),
        ("mend", "//Bob", &[(1, 1)], None, "set"),
        ("permit 0 off", "//Alice", &[(2, 1)], None, "set"),
        ("permit 1 on", "//Bob", &[(2, 1)], None, "set"),
        ("stake-threshold 1000", "//Alice", &[(2, 1)], None, "set"),
        (
            "stake 1 999",
            "//Bob",
            &[(2, 1)],
            Some(Stake {
                has: tao(999),
                needs: tao(1000),
            }),
            "NotEnoughStakeToSetWeights",
        ),
        ("stake 1 820 1000", "//Bob", &[(2, 1)], None, "set"),
        (
            "child 1 3",
            "//Bob",
            &[(2, 1)],
            Some(Stake {
                has: Rao(tao(500).0 + 1),
                needs: tao(1000),
            }),
            "NotEnoughStakeToSetWeights",
        ),
        ("stake 2 1000", "//Alice", &[(2, 1)], None, "set"),
        ("child 2 1", "//Bob", &[(2, 1)], None, "set"),
        (
            "min-weights 1024",
            "//Bob",
            &[(0, 1), (2, 1)],
            Some(TooFew(5)),
            "WeightVecLengthIsLow",
        ),
        ("min-weights 2", "//Bob", &[(0, 1), (2, 1)], None, "set"),
        (
            "version-key 8",
            "//Bob",
            &[(0, 1), (2, 1)],
            Some(VersionKey(8)),
            "IncorrectWeightVersionKey",
        ),
    ] {
        rig.switch(switch).await;
        assert_eq!(
            verdicts(&rig, validator, weights).await,
            (check, outcome.into()),
            "{switch}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn plain_weights_are_scaled_up_and_start_the_rate_limit() {
    let rig = plain().await;
    assert_eq!(
        rig.send_weights("//Alice", &[(1, 1), (1, 2)], 0).await,
        refusal("DuplicateUids")
    );
    assert_eq!(
        rig.send_weights("//Alice", &[(5, 1)], 0).await,
        refusal("UidVecContainInvalidOne")
    );
    rig.switch("weights-rate-limit 500").await;
    let set_at = rig
        .send_weights("//Alice", &[(1, 100), (2, 300)], 0)
        .await
        .unwrap()
        .block;
    assert_eq!(
        rig.send_weights("//Alice", &[(3, 1)], 0).await,
        refusal("SettingWeightsTooFast")
    );

    let validator = rig.subnet("//Alice").await.validator.unwrap();
    assert_eq!(
        (validator.last_sent, validator.may_set_from.since(set_at)),
        (Some(set_at), 500)
    );
    assert_eq!(validator.weights, [(1, 21845), (2, 65535)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn under_null_consensus_only_the_largest_stake_sets_weights_and_they_are_not_scaled() {
    let rig = plain().await;
    for switch in ["upgrade 475", "stake 2 5"] {
        rig.switch(switch).await;
    }
    assert_eq!(rig.subnet("//Alice").await.consensus, Consensus::Yuma);
    rig.switch("null-consensus").await;
    let not_elected = (
        Some(WeightRefusal::NotElected),
        "NeuronNoValidatorPermit".to_owned(),
    );
    assert_eq!(
        verdicts(&rig, "//Alice", &[(1, 1)]).await,
        not_elected,
        "the owner"
    );
    assert_eq!(
        verdicts(&rig, "//Bob", &[(1, 1)]).await,
        not_elected,
        "a self-weight"
    );
    assert_eq!(
        verdicts(&rig, "//Charlie", &[(0, 3), (1, 1)]).await,
        (None, "set".into())
    );

    rig.switch("mechanisms 16").await;
    let subnet = rig.subnet("//Charlie").await;
    let too_many = Vec::from_iter((0..157).map(|uid| (uid, 1)));
    assert_eq!(
        subnet.check_weights(&too_many, 0),
        Err(WeightRefusal::TooMany(156))
    );
    assert_eq!(
        (subnet.consensus, subnet.validator.unwrap().weights),
        (Consensus::Null, vec![(0, 3), (1, 1)])
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn timelocked_weights_open_in_the_next_epoch_in_their_own_mechanism_and_only_with_the_right_beacon()
 {
    let rig = Rig::with(|options| options.tempo = 100).await;
    let alice = key("//Alice");
    let read = async |mechanism| {
        rig.client
            .subnet(mechanism, alice.hotkey(), &[])
            .await
            .unwrap()
    };
    assert_eq!(
        read(1).await.check_weights(&[(3, 1)], 0),
        Err(WeightRefusal::NoMechanism(1))
    );
    rig.switch("mechanisms 2").await;
    let mut quicknet_key = settings(json!({"endpoint": rig.devnet.endpoint()}));
    quicknet_key.drand.public_key = Drand::default().public_key;
    let wrong = scrutineer_chain::Client::connect(&quicknet_key)
        .await
        .unwrap();
    let epoch = rig
        .subnet_when(|subnet| subnet.epoch.next_start().since(subnet.epoch.head) > 60)
        .await
        .epoch;

    let mut stale = read(0).await;
    stale.epoch.unix_ms = 0;
    let send = async |client: &scrutineer_chain::Client, subnet| {
        client
            .send_weights(&alice, &subnet, &[(3, 65535)], 0)
            .await?
            .included()
            .await
    };
    assert_eq!(
        send(&rig.client, stale).await,
        refusal("InvalidRevealRound")
    );
    send(&wrong, read(0).await).await.unwrap();
    let committed = send(&rig.client, read(1).await).await.unwrap().block;
    assert_eq!(read(1).await.validator.unwrap().unrevealed, [committed]);

    rig.subnet_when(|subnet| {
        subnet.epoch.index > epoch.index && subnet.validator.as_ref().unwrap().unrevealed.is_empty()
    })
    .await;
    while !read(1).await.validator.unwrap().unrevealed.is_empty() {}
    let weights = [read(0).await, read(1).await].map(|subnet| subnet.validator.unwrap().weights);
    assert_eq!(weights, [vec![], vec![(3, 65535)]]);
    let history = rig.history().await;
    let reveals = history.iter().flat_map(|block| {
        block
            .weights_revealed
            .iter()
            .map(|who| (block.number.0 / 100, *who))
    });
    assert_eq!(
        Vec::from_iter(reveals),
        [(epoch.index + 1, (1, alice.hotkey()))]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_later_of_two_commits_in_an_epoch_stands_though_the_chain_ran_fast_between_them() {
    let rig = Rig::with(|options| options.tempo = 100).await;
    rig.switch("weights-rate-limit 0").await;
    let send = async |subnet, uid| {
        rig.client
            .send_weights(&key("//Alice"), &subnet, &[(uid, 65535)], 0)
            .await
            .unwrap()
            .included()
            .await
            .unwrap()
    };
    let mut slow = rig
        .subnet_when(|subnet| subnet.epoch.next_start().since(subnet.epoch.head) > 80)
        .await;
    slow.epoch.unix_ms += 30 * BLOCK_MS;
    send(slow, 2).await;
    send(rig.subnet("//Alice").await, 3).await;

    let opened = rig
        .subnet_when(|subnet| subnet.validator.as_ref().unwrap().unrevealed.is_empty())
        .await;
    assert_eq!(opened.validator.unwrap().weights, [(3, 65535)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_consensus_follows_the_stake_and_a_validators_trust_is_what_it_leaves_unclipped() {
    let rig = Rig::with(|options| {
        options.commit_reveal = false;
        options.tempo = 200;
    })
    .await;
    rig.switch("permit 1 on").await;
    rig.switch("stake 0 1").await;
    rig.switch("stake 1 3").await;
    let outvoted = [(0, 65535), (2, 21845)];
    rig.send_weights("//Alice", &outvoted, 0).await.unwrap();
    rig.send_weights("//Bob", &[(0, 65535)], 0).await.unwrap();
    rig.switch("skip 200").await;
    rig.pass(3).await;

    let metagraph = rig.client.metagraph(0).await.unwrap();
    assert_eq!(metagraph.hotkeys[2], key("//Charlie").hotkey());
    assert_eq!(metagraph.consensus, [65535, 0, 0, 0, 0]);
    assert_eq!(metagraph.validators[0].weights, outvoted);
    let trusts = metagraph.validators.iter().map(|it| it.trust);
    assert_eq!(Vec::from_iter(trusts), [Some(49151), Some(65535)]);
}
