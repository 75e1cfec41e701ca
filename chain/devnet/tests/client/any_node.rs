//! What must hold on any Subtensor node, so these tests use only signed calls and keys of their
//! own.
//!
//! They run on the dev chain, or on the local node at `$SCRUTINEER_TEST_NODE`. It needs subnet 1
//! and a funded `//Alice`. They have run only on the dev chain. On a real node, such as the image
//! `ghcr.io/raofoundation/subtensor-localnet`, run them with `--test-threads 1`.

use parity_scale_codec::Encode;
use scale_value::{Value, value};
use scrutineer_chain::{Client, Keypair, Transfer};
use scrutineer_config::{Account, BlockNumber, Position, Rao};
use scrutineer_devnet::{Devnet, NETUID};
use serde_json::json;
use sp_core::{Blake2Hasher, Hasher};

use crate::rig::*;

/// The block time of Subtensor's own local image.
const LOCAL_BLOCK_MS: u64 = 250;

struct Node {
    client: Client,
    raw: Raw,
    _devnet: Option<Devnet>,
}

impl Node {
    async fn new() -> Self {
        let Ok(url) = std::env::var("SCRUTINEER_TEST_NODE") else {
            let rig = Rig::new().await;
            return Self {
                raw: rig.raw().await,
                client: rig.client,
                _devnet: Some(rig.devnet),
            };
        };
        let address = url.trim_end_matches('/').replace("localhost", "127.0.0.1");
        let address = address
            .strip_prefix("ws://")
            .and_then(|address| address.parse::<std::net::SocketAddr>().ok());
        assert!(
            address.is_some_and(|address| address.ip().is_loopback()),
            "SCRUTINEER_TEST_NODE must be like ws://127.0.0.1:9944"
        );
        let settings = serde_json::from_value(
            json!({"endpoint": url, "netuid": NETUID, "block_ms": LOCAL_BLOCK_MS}),
        );
        Self {
            client: Client::connect(&settings.unwrap()).await.unwrap(),
            raw: Raw::connect(&url).await,
            _devnet: None,
        }
    }

    async fn fund(&self, account: Account) {
        self.client
            .transfer(&key("//Alice"), account, Rao(100_000_000_000))
            .await
            .unwrap();
    }

    async fn funded_key(&self) -> Keypair {
        let key = fresh_key();
        self.fund(key.account()).await;
        key
    }

    /// (coldkey, hotkey).
    async fn miner(&self) -> (Keypair, Keypair) {
        let coldkey = self.funded_key().await;
        let hotkey = self.funded_key().await;
        let arguments = [value!(NETUID), Value::from_bytes(hotkey.account().0)];
        let registered = self
            .raw
            .send(&coldkey, "SubtensorModule", "burned_register", arguments)
            .await;
        assert_eq!(
            self.transfers_at(registered).await,
            [],
            "the fee for a uid is the runtime's own business"
        );
        (coldkey, hotkey)
    }

    /// Each one's sender and amount.
    async fn transfers_at(&self, position: Position) -> Vec<(Account, u64)> {
        let transfers = self
            .client
            .block(position.block)
            .await
            .unwrap()
            .transfers
            .into_iter();
        transfers
            .filter(|sent| sent.position == position)
            .map(|sent| (sent.from, sent.amount.0))
            .collect()
    }
}

fn fresh_key() -> Keypair {
    key(&format!(
        "//test-{}-{}",
        std::process::id(),
        std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos()
    ))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transfer_shows_in_its_block_and_a_failed_one_by_its_name() {
    let node = Node::new().await;
    let client = &node.client;
    let payer = node.funded_key().await;
    let position = client.transfer(&payer, STRANGER, Rao(1000)).await.unwrap();
    let is_ours = |sent: &Transfer| {
        (sent.position, sent.from, sent.to, sent.amount)
            == (position, payer.account(), STRANGER, Rao(1000))
    };
    assert!(
        client
            .block(position.block)
            .await
            .unwrap()
            .transfers
            .iter()
            .any(is_ours)
    );

    assert_eq!(
        client
            .transfer(&payer, STRANGER, Rao(200_000_000_000))
            .await,
        refusal("FundsUnavailable")
    );
    assert_eq!(
        client
            .transfer(&payer, fresh_key().account(), Rao(499))
            .await,
        refusal("BelowMinimum")
    );
    assert!(
        client
            .block(BlockNumber(position.block.0 + 1_000_000))
            .await
            .is_err()
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn transfers_in_a_batch_count_unless_they_fail_or_are_rolled_back() {
    let node = Node::new().await;
    let payer = node.funded_key().await;
    for (kind, second, paid) in [
        ("batch_all", 2000, &[1000, 2000, 3000][..]),
        ("batch_all", u64::MAX, &[]),
        ("batch", u64::MAX, &[1000]),
        ("force_batch", u64::MAX, &[1000, 3000]),
    ] {
        let calls = Value::unnamed_composite([1000, second, 3000].map(payment));
        let position = node.raw.send(&payer, "Utility", kind, [calls]).await;
        assert_eq!(
            node.transfers_at(position).await,
            Vec::from_iter(paid.iter().map(|amount| (payer.account(), *amount)))
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_payment_by_proxy_is_from_the_real_account_and_a_failed_one_is_none() {
    let node = Node::new().await;
    let real = node.funded_key().await;
    let delegate = node.funded_key().await;
    node.raw
        .send(
            &real,
            "Proxy",
            "add_proxy",
            [id(delegate.account()), value!(Any()), value!(0u8)],
        )
        .await;
    for (amount, paid) in [(1000, vec![(real.account(), 1000)]), (u64::MAX, Vec::new())] {
        let position = node
            .raw
            .send(
                &delegate,
                "Proxy",
                "proxy",
                [id(real.account()), value!(None()), payment(amount)],
            )
            .await;
        assert_eq!(node.transfers_at(position).await, paid);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_payment_by_multisig_is_from_the_shared_account_at_its_last_approval() {
    let node = Node::new().await;
    let mut signers = [node.funded_key().await, node.funded_key().await];
    signers.sort_by_key(Keypair::account);
    let accounts = Vec::from_iter(signers.iter().map(|signer| signer.account().0));
    let shared = Account(Blake2Hasher::hash(&(b"modlpy/utilisuba", &accounts, 2u16).encode()).0);
    node.fund(shared).await;
    let approve = async |signer: usize, since: Value| {
        let other = Value::unnamed_composite([Value::from_bytes(accounts[1 - signer])]);
        let most_weight = value!({ ref_time: 10_000_000_000u64, proof_size: 1_000_000u64 });
        let arguments = [value!(2u16), other, since, payment(1000), most_weight];
        node.raw
            .send(&signers[signer], "Multisig", "as_multi", arguments)
            .await
    };

    let first = approve(0, value!(None())).await;
    let last = approve(
        1,
        value!(Some({ height: (first.block.0), index: (first.extrinsic) })),
    )
    .await;

    assert_eq!(
        (
            node.transfers_at(first).await,
            node.transfers_at(last).await
        ),
        (vec![], vec![(shared, 1000)])
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn commitments_of_every_size_are_read_as_they_were_at_their_block() {
    let node = Node::new().await;
    let client = &node.client;
    let (coldkey, hotkey) = node.miner().await;
    let mut made = Vec::new();
    for length in [1, 128, 384, 385, 1536] {
        let payload: Vec<u8> = (0..length).map(|byte| byte as u8).collect();
        made.push((
            client.set_commitment(&hotkey, &payload).await.unwrap(),
            payload,
        ));
    }
    for (position, payload) in made {
        let commitments = client.block(position.block).await.unwrap().commitments;
        let found = commitments
            .into_iter()
            .find(|found| found.position == position)
            .unwrap();
        assert_eq!(
            (found.payload, found.hotkey, found.coldkey),
            (payload, hotkey.hotkey(), coldkey.account())
        );
    }
    assert_eq!(
        client.set_commitment(&coldkey, b"x").await,
        refusal("AccountNotAllowedCommit")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_neuron_waits_out_the_rate_limit_and_then_weights_itself() {
    let node = Node::new().await;
    let client = &node.client;
    let (_, hotkey) = node.miner().await;
    let read = async || client.subnet(0, hotkey.hotkey(), &[]).await.unwrap();
    let new = read().await.validator.unwrap();
    assert_eq!(
        (
            new.last_sent,
            client.neurons(&[new.uid]).await.unwrap()[&new.uid].0
        ),
        (None, hotkey.hotkey())
    );
    while client.next_head(new.may_set_from).await.unwrap() < new.may_set_from {}

    let subnet = read().await;
    let weights = [(new.uid, u16::MAX)];
    assert_eq!(subnet.check_weights(&weights, u64::MAX), Ok(()));
    let sent = client
        .send_weights(&hotkey, &subnet, &weights, u64::MAX)
        .await
        .unwrap()
        .included()
        .await
        .unwrap();

    let validator = read().await.validator.unwrap();
    assert_eq!(validator.last_sent, Some(sent.block));
    assert!(
        validator.unrevealed == [sent.block] || validator.weights == weights,
        "{validator:?}"
    );
}
