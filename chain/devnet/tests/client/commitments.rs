//! The rules for commitments that are overwritten or timelocked, or whose keys change.

use ark_serialize::{CanonicalDeserialize, CanonicalSerialize};
use parity_scale_codec::Encode;
use scale_value::{Value, value};
use scrutineer_chain::{ChainError, CommitRefusal};
use scrutineer_config::{BlockNumber, Digest};
use scrutineer_devnet::{Devnet, NETUID};
use timelock::curves::drand::TinyBLS381;
use timelock::ibe::fullident::Identity;
use timelock::stream_ciphers::AESGCMStreamCipherProvider;

use crate::rig::*;

pub fn clear(text: &str) -> Value {
    Value::unnamed_variant(format!("Raw{}", text.len()), [Value::from_bytes(text)])
}

/// The round has passed, so the field opens as soon as the chain looks at it.
pub fn sealed(plaintext: &[u8], to_round: u64) -> Value {
    let key = CanonicalDeserialize::deserialize_compressed(
        &const_hex::decode(Devnet::drand().public_key).unwrap()[..],
    );
    let identity = Identity::new(b"", vec![Digest::of(to_round.to_be_bytes()).0.to_vec()]);
    let seal = timelock::tlock::tle::<TinyBLS381, AESGCMStreamCipherProvider, _>;
    let mut bytes = Vec::new();
    seal(
        key.unwrap(),
        [1; 32],
        plaintext,
        identity,
        rand::rngs::OsRng,
    )
    .unwrap()
    .serialize_compressed(&mut bytes)
    .unwrap();
    value!(TimelockEncrypted {
        encrypted: (Value::from_bytes(bytes)),
        reveal_round: 1u8
    })
}

pub fn arguments<const N: usize>(fields: [Value; N]) -> [Value; 2] {
    [
        value!(NETUID),
        value!({ fields: (Value::unnamed_composite([Value::unnamed_composite(fields)])) }),
    ]
}

pub async fn payloads(rig: &Rig) -> Vec<String> {
    let found = rig
        .history()
        .await
        .into_iter()
        .flat_map(|block| block.commitments);
    found
        .map(|found| String::from_utf8(found.payload).unwrap())
        .collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn of_two_commitments_by_one_hotkey_in_a_block_the_second_counts() {
    let rig = Rig::new().await;
    let raw = rig.raw().await;
    for second in [
        clear("second"),
        value!(TimelockEncrypted {
            encrypted: (),
            reveal_round: (u64::MAX)
        }),
    ] {
        let call = |field| {
            Value::unnamed_variant(
                "Commitments",
                [Value::unnamed_variant("set_commitment", arguments([field]))],
            )
        };
        raw.send(
            &key("//Bob"),
            "Utility",
            "batch_all",
            [Value::unnamed_composite([clear("first"), second].map(call))],
        )
        .await;
    }
    assert_eq!(payloads(&rig).await, ["second"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_timelocked_commitment_counts_from_the_block_that_opens_it_and_one_that_fails_harms_no_other()
 {
    for spec_version in [439, 461] {
        let rig = Rig::with(|options| options.spec_version = spec_version).await;
        let raw = rig.raw().await;
        let commit = async |who, arguments: [Value; 2]| {
            raw.send(&key(who), "Commitments", "set_commitment", arguments)
                .await
        };
        commit("//Bob", arguments([clear("good")])).await;
        commit("//Bob", arguments([clear("beside"), sealed(b"never", 2)])).await;
        let made = commit(
            "//Dave",
            arguments([sealed(b"one, ", 1), sealed(&"two".encode(), 1)]),
        )
        .await;
        rig.pass(1).await;

        assert_eq!(payloads(&rig).await, ["good", "beside", "one, two"]);
        let opened = rig
            .client
            .block(made.block.next())
            .await
            .unwrap()
            .commitments
            .remove(0);
        assert_eq!(
            (opened.position.extrinsic, opened.coldkey),
            (0, key("//Dave//stash").account())
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commitment_keeps_the_keys_of_its_own_block_and_a_swapped_hotkey_keeps_its_uid() {
    let rig = Rig::new().await;
    rig.client
        .set_commitment(&key("//Bob"), b"before")
        .await
        .unwrap();
    rig.switch("swap-coldkey 1 //Cold").await;
    rig.switch("swap-hotkey 1 //Hot").await;
    assert_eq!(
        rig.client.set_commitment(&key("//Bob"), b"old key").await,
        refusal("AccountNotAllowedCommit")
    );
    rig.client
        .set_commitment(&key("//Hot"), b"after")
        .await
        .unwrap();

    let found = rig
        .history()
        .await
        .into_iter()
        .flat_map(|block| block.commitments);
    let keys = [["//Bob", "//Bob//stash"], ["//Hot", "//Cold"]]
        .map(|pair| pair.map(|uri| key(uri).account()));
    assert_eq!(
        Vec::from_iter(found.map(|found| [found.hotkey.0, found.coldkey])),
        keys
    );
    let [old, new] = ["//Bob", "//Hot"].map(|uri| key(uri).hotkey());
    let uids = rig.client.subnet(0, old, &[new]).await.unwrap().uids;
    assert_eq!((uids.get(&old), uids.get(&new)), (None, Some(&1)));
}

fn of_length(kind: &str, length: usize) -> Value {
    let bytes = Value::from_bytes(vec![0u8; length]);
    match kind {
        "BigRaw" => Value::unnamed_variant(kind, [bytes]),
        _ => value!(TimelockEncrypted {
            encrypted: bytes,
            reveal_round: (u64::MAX)
        }),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_field_past_its_bound_is_in_no_block() {
    let rig = Rig::new().await;
    let raw = rig.raw().await;
    let bob = key("//Bob");
    for (kind, longest) in [("BigRaw", 512), ("TimelockEncrypted", 1024)] {
        for length in [longest, longest + 1] {
            let fields = arguments([of_length(kind, length)]);
            let is_taken = raw.is_taken(&bob, "Commitments", "set_commitment", fields);
            assert_eq!(is_taken.await, length == longest, "{kind} of {length}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hotkey_has_only_so_much_space_in_an_epoch() {
    let rig = Rig::with(|options| options.tempo = 10_000).await;
    let bob = key("//Bob");
    for _ in 0..2 {
        rig.client.set_commitment(&bob, &[0; 1536]).await.unwrap();
    }
    assert_eq!(
        rig.client.set_commitment(&bob, b"x").await,
        refusal("SpaceLimitExceeded")
    );
    assert_eq!(
        rig.client.set_commitment(&bob, &[0; 1537]).await,
        Err(ChainError::PayloadTooLong(1537))
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_check_before_a_commitment_knows_of_registration_and_of_this_epochs_quota() {
    let rig = Rig::with(|options| options.tempo = 10_000).await;
    let bob = key("//Bob");
    let stranger = key("//Ferdie").hotkey();
    assert_eq!(
        rig.client.check_commitment(stranger, 1).await,
        Ok(Err(CommitRefusal::NotRegistered))
    );
    let too_long = CommitRefusal::TooLong {
        bytes: 1537,
        limit: 1536,
    };
    assert_eq!(
        rig.client.check_commitment(bob.hotkey(), 1537).await,
        Ok(Err(too_long))
    );

    for _ in 0..2 {
        rig.client.set_commitment(&bob, &[0; 1500]).await.unwrap();
    }
    let spent = CommitRefusal::QuotaSpent {
        renewed_at: BlockNumber(10_000),
    };
    assert_eq!(
        rig.client.check_commitment(bob.hotkey(), 101).await,
        Ok(Err(spent))
    );
    assert_eq!(
        rig.client.set_commitment(&bob, &[0; 101]).await,
        refusal("SpaceLimitExceeded")
    );
    assert_eq!(
        rig.client.check_commitment(bob.hotkey(), 100).await,
        Ok(Ok(()))
    );

    rig.switch("tempo 2").await;
    rig.pass(3).await;
    assert_eq!(
        rig.client.check_commitment(bob.hotkey(), 101).await,
        Ok(Ok(()))
    );
    rig.client.set_commitment(&bob, &[0; 101]).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn the_runtimes_bookkeeping_is_no_payment() {
    let rig = Rig::new().await;
    rig.switch("bookkeeping 350").await;
    let paid = rig
        .client
        .transfer(&key("//Bob"), STRANGER, scrutineer_config::Rao(1000))
        .await
        .unwrap();
    let [sent] = rig.client.block(paid.block).await.unwrap().transfers[..] else {
        panic!()
    };
    assert_eq!((sent.event, sent.to), (351, STRANGER));
}
