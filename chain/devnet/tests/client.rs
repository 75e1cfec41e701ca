//! The real client against the dev chain, over WebSocket.

#![allow(clippy::unwrap_used)]

use std::sync::Arc;
use std::time::Duration;

use scale_value::{Value, value};
use scrutineer_chain::{ChainError, Client, Keypair, Subnet, WeightRefusal};
use scrutineer_config::{Account, BlockNumber, ChainSettings, Rao};
use scrutineer_devnet::{Devnet, NETUID, Options};
use subxt::config::DefaultExtrinsicParamsBuilder as Params;
use subxt::{OnlineClient, PolkadotConfig};

const BLOCK_MS: u64 = 60;
const STRANGER: Account = Account([7; 32]);

fn key(uri: &str) -> Keypair {
    Keypair::from_uri(uri).unwrap()
}

fn settings(devnet: &Devnet) -> ChainSettings {
    let settings = serde_json::json!({"endpoint": devnet.endpoint(), "netuid": NETUID, "block_ms": BLOCK_MS, "drand": devnet.drand()});
    serde_json::from_value(settings).unwrap()
}

async fn start(change: impl FnOnce(&mut Options)) -> (Devnet, Client) {
    let mut options = Options::default();
    (options.block_ms, options.tempo) = (BLOCK_MS, 40);
    change(&mut options);
    let devnet = Devnet::start(options).await.unwrap();
    let client = Client::connect(&settings(&devnet)).await.unwrap();
    (devnet, client)
}

/// Plain subxt, for transactions that our client would never make.
async fn raw(devnet: &Devnet) -> OnlineClient<PolkadotConfig> {
    let rpc = subxt::rpcs::RpcClient::from_url(devnet.endpoint()).await.unwrap();
    OnlineClient::from_backend(Arc::new(subxt::backend::LegacyBackend::builder().build(rpc))).await.unwrap()
}

async fn subnet_when(client: &Client, holds: impl Fn(&Subnet) -> bool) -> Subnet {
    loop {
        let subnet = client.subnet(key("//Alice").hotkey(), &[]).await.unwrap();
        if holds(&subnet) {
            return subnet;
        }
        tokio::time::sleep(Duration::from_millis(BLOCK_MS / 2)).await;
    }
}

fn refusal<T>(name: &str) -> Result<T, ChainError> {
    Err(ChainError::Dispatch(name.into()))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transfer_shows_in_its_block_and_a_failed_one_by_its_name() {
    let (_devnet, client) = start(|_| {}).await;
    let bob = key("//Bob");
    let position = client.transfer(&bob, STRANGER, Rao(1000)).await.unwrap();
    let [sent] = client.block(position.block).await.unwrap().transfers[..] else { panic!() };
    assert_eq!((sent.position, sent.from, sent.to, sent.amount), (position, bob.account(), STRANGER, Rao(1000)));

    assert_eq!(client.transfer(&bob, STRANGER, Rao(u64::MAX)).await, refusal("FundsUnavailable"));
    assert_eq!(client.transfer(&bob, Account([8; 32]), Rao(499)).await, refusal("BelowMinimum"));
    assert!(client.block(BlockNumber(1_000_000)).await.is_err());
}

#[tokio::test(flavor = "multi_thread")]
async fn commitments_of_every_size_are_read_as_they_were_at_their_block() {
    let (_devnet, client) = start(|options| options.tempo = 10_000).await;
    let (bob, mut made) = (key("//Bob"), Vec::new());
    for length in [1, 128, 384, 385, 1536] {
        let payload: Vec<u8> = (0..length).map(|byte| byte as u8).collect();
        made.push((client.set_commitment(&bob, &payload).await.unwrap(), payload));
    }
    for (position, payload) in made {
        let found = client.block(position.block).await.unwrap().commitments.remove(0);
        assert_eq!((found.position, found.payload), (position, payload));
        assert_eq!((found.hotkey, found.coldkey), (bob.hotkey(), key("//Bob//stash").account()));
    }
    assert_eq!(client.set_commitment(&bob, &[0; 600]).await, refusal("SpaceLimitExceeded"));
    assert_eq!(client.set_commitment(&bob, &[0; 1537]).await, Err(ChainError::PayloadTooLong(1537)));
    assert_eq!(client.set_commitment(&key("//Bob//stash"), b"x").await, refusal("AccountNotAllowedCommit"));
}

#[tokio::test(flavor = "multi_thread")]
async fn transfers_in_a_batch_count_unless_the_batch_is_rolled_back() {
    let (devnet, client) = start(|_| {}).await;
    let raw = raw(&devnet).await;
    for (second_amount, transfers) in [(2000, 2), (u64::MAX, 0)] {
        let pay = |amount: u64| {
            value!(Balances(transfer_allow_death { dest: Id((Value::from_bytes(STRANGER.0))), value: amount }))
        };
        let batch =
            subxt::dynamic::tx("Utility", "batch_all", vec![Value::unnamed_composite([pay(1000), pay(second_amount)])]);
        let progress = raw.tx().await.unwrap().sign_and_submit_then_watch_default(&batch, &key("//Bob")).await.unwrap();
        let block = progress.wait_for_finalized().await.unwrap().at().await.unwrap().block_number();
        assert_eq!(client.block(BlockNumber(block)).await.unwrap().transfers.len(), transfers);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_pool_refuses_a_forged_signature_a_spent_nonce_and_a_lapsed_era() {
    let (devnet, client) = start(|_| {}).await;
    let (raw, bob) = (raw(&devnet).await, key("//Bob"));
    let call = subxt::dynamic::tx(
        "Balances",
        "transfer_keep_alive",
        vec![value!(Id((Value::from_bytes(STRANGER.0)))), value!(1000u64)],
    );
    let mut transactions = raw.tx().await.unwrap();
    let first = transactions.create_signed(&call, &bob, Params::new().nonce(0).immortal().build()).await.unwrap();
    let short_lived = transactions.create_signed(&call, &bob, Params::new().nonce(1).mortal(4).build()).await.unwrap();
    let signed_at = client.finalized_head().await.unwrap();

    let mut forged = first.encoded().to_vec();
    *forged.last_mut().unwrap() ^= 1;
    assert!(format!("{:?}", transactions.from_bytes(forged).submit().await.unwrap_err()).contains("bad signature"));

    first.submit_and_watch().await.unwrap().wait_for_finalized_success().await.unwrap();
    assert!(format!("{:?}", first.submit().await.unwrap_err()).contains("outdated"));

    subnet_when(&client, |subnet| subnet.epoch.head.since(signed_at) > 4).await;
    assert!(format!("{:?}", short_lived.submit().await.unwrap_err()).contains("Invalid Transaction"));
}

#[tokio::test(flavor = "multi_thread")]
async fn plain_weights_follow_subtensors_rules() {
    let (_devnet, client) = start(|options| (options.commit_reveal, options.version_key) = (false, 7)).await;
    let alice = key("//Alice");
    assert_eq!(client.set_weights(&alice, &[(1, 1)], 6).await, refusal("IncorrectWeightVersionKey"));
    assert_eq!(client.set_weights(&alice, &[(1, 1), (1, 2)], 7).await, refusal("DuplicateUids"));
    assert_eq!(client.set_weights(&alice, &[(5, 1)], 7).await, refusal("UidVecContainInvalidOne"));
    assert_eq!(client.set_weights(&alice, &[], 7).await, refusal("WeightVecLengthIsLow"));
    assert_eq!(client.set_weights(&key("//Bob"), &[(2, 1)], 7).await, refusal("NeuronNoValidatorPermit"));
    assert_eq!(client.set_weights(&key("//Ferdie"), &[(2, 1)], 7).await, refusal("HotKeyNotRegisteredInSubNet"));
    let subnet = subnet_when(&client, |_| true).await;
    assert_eq!(client.commit_weights(&alice, &[(1, 1)], 7, &subnet.epoch, 0).await, refusal("CommitRevealDisabled"));
    assert_eq!(subnet.check_weights(&[(1, 1)], 6), Err(WeightRefusal::VersionKey(7)));
    assert_eq!(
        client.subnet(key("//Bob").hotkey(), &[]).await.unwrap().check_weights(&[(2, 1)], 7),
        Err(WeightRefusal::NoPermit)
    );

    let set_at = client.set_weights(&alice, &[(1, 100), (2, 300)], 7).await.unwrap().block;
    let validator = subnet_when(&client, |_| true).await.validator.unwrap();
    assert_eq!((validator.weights, validator.may_set_from.since(set_at)), (vec![(1, 21845), (2, 65535)], 5));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_second_vector_inside_the_rate_limit_is_refused() {
    let (devnet, _client) = start(|options| (options.commit_reveal, options.block_ms) = (false, 400)).await;
    let call = subxt::dynamic::tx(
        "SubtensorModule",
        "set_weights",
        vec![value!(1u8), value!((1u8)), value!((9u8)), value!(0u8)],
    );
    let mut transactions = raw(&devnet).await.tx().await.unwrap();
    // The later nonce waits in the pool, so that the two land side by side.
    let second =
        transactions.sign_and_submit_then_watch(&call, &key("//Alice"), Params::new().nonce(1).build()).await.unwrap();
    transactions.sign_and_submit(&call, &key("//Alice"), Params::new().nonce(0).build()).await.unwrap();
    assert!(second.wait_for_finalized_success().await.unwrap_err().to_string().contains("SettingWeightsTooFast"));
}

#[tokio::test(flavor = "multi_thread")]
async fn timelocked_weights_open_in_the_next_epoch_and_only_with_the_right_beacon() {
    let (devnet, client) = start(|_| {}).await;
    let (alice, now) = (key("//Alice"), || std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64);
    assert_eq!(client.set_weights(&alice, &[(1, 1)], 0).await, refusal("CommitRevealEnabled"));
    let epoch = subnet_when(&client, |subnet| subnet.epoch.index == 1).await.epoch;
    assert_eq!(client.commit_weights(&alice, &[(1, 1)], 0, &epoch, 0).await, refusal("InvalidRevealRound"));
    let committed = client.commit_weights(&alice, &[(3, 65535)], 0, &epoch, now()).await.unwrap().block;

    let mut quicknet_key = settings(&devnet);
    quicknet_key.drand.public_key = scrutineer_config::Drand::default().public_key;
    let epoch = subnet_when(&client, |subnet| subnet.epoch.head.since(committed) >= 5).await.epoch;
    Client::connect(&quicknet_key)
        .await
        .unwrap()
        .commit_weights(&alice, &[(4, 65535)], 0, &epoch, now() + 2000)
        .await
        .unwrap();

    let end = subnet_when(&client, |subnet| subnet.epoch.index >= epoch.index + 2).await;
    assert_eq!(end.validator.unwrap().weights, [(3, 65535)]);
    let mut reveals = Vec::new();
    for number in committed.0..=end.epoch.head.0 {
        reveals.extend(
            client.block(BlockNumber(number)).await.unwrap().weights_revealed.into_iter().map(|who| (number / 40, who)),
        );
    }
    assert_eq!(reveals, [(committed.0 / 40 + 1, alice.hotkey())]);
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_broken_socket_the_client_reconnects_but_not_to_another_chain() {
    let ((first, _), (other, _)) = (start(|_| {}).await, start(|_| {}).await);
    let listener = Arc::new(tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap());
    let proxy_to = |devnet: &Devnet| {
        let (listener, address) = (listener.clone(), devnet.endpoint().replace("ws://", ""));
        tokio::spawn(async move {
            let (mut near, mut far) =
                (listener.accept().await.unwrap().0, tokio::net::TcpStream::connect(address).await.unwrap());
            let _ = tokio::io::copy_bidirectional(&mut near, &mut far).await;
        })
    };
    let mut through_proxy = settings(&first);
    through_proxy.endpoint = format!("ws://{}", listener.local_addr().unwrap());
    let mut proxy = proxy_to(&first);
    let client = Client::connect(&through_proxy).await.unwrap();

    for (next, outcome) in [(&first, Ok(())), (&other, Err(ChainError::OtherChain))] {
        proxy.abort();
        let _ = proxy.await;
        proxy = proxy_to(next);
        assert!(matches!(client.finalized_head().await, Err(ChainError::Request(_))));
        assert_eq!(client.finalized_head().await.map(drop), outcome);
    }
}
