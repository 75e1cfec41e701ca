//! The MEV shield: a transaction that carries another, encrypted for the author of the block.
//!
//! On Subtensor the authors take turns, and each has a new key every time. The dev chain has one
//! author, whose key never changes and is no secret.

use std::sync::LazyLock;

use chacha20poly1305::aead::Aead;
use chacha20poly1305::{KeyInit, XChaCha20Poly1305, XNonce};
use ml_kem::{Decapsulate, DecapsulationKey768, KeyExport, Seed};
use parity_scale_codec::Encode;
use scale_value::Value;

use crate::codec::event;
use crate::primitives::{AccountId, blake2_256};
use crate::transaction::Invalid;

pub(crate) const MEV_SHIELD: &str = "MevShield";
pub(crate) const LONGEST_CIPHERTEXT: usize = 8192;
/// A carrier that no author can open must soon leave the pool.
const LONGEST_ERA_BLOCKS: u64 = 8;
const KEY_HASH_BYTES: usize = 16;
const NONCE_BYTES: usize = 24;

static AUTHORS_KEY: LazyLock<DecapsulationKey768> =
    LazyLock::new(|| DecapsulationKey768::from_seed(Seed::from([1u8; 64])));

/// The ML-KEM-768 key to which clients encrypt.
pub(crate) fn public_key() -> Vec<u8> {
    AUTHORS_KEY.encapsulation_key().to_bytes().to_vec()
}

/// The parts of a ciphertext.
struct Envelope<'a> {
    /// ML-KEM's ciphertext, from which the author gets the key to `body`.
    encapsulated_key: &'a [u8],
    nonce: [u8; NONCE_BYTES],
    body: &'a [u8],
}

impl<'a> Envelope<'a> {
    fn parse(ciphertext: &'a [u8]) -> Option<Self> {
        // The hash tells which author's key was used, and there is only one.
        let (_key_hash, rest) = ciphertext.split_first_chunk::<KEY_HASH_BYTES>()?;
        let (length, rest) = rest.split_first_chunk::<2>()?;
        let length = usize::from(u16::from_le_bytes(*length));
        let (encapsulated_key, rest) = rest.split_at_checked(length)?;
        let (nonce, body) = rest.split_first_chunk::<NONCE_BYTES>()?;
        Some(Self {
            encapsulated_key,
            nonce: *nonce,
            body,
        })
    }
}

/// What the pool demands of a carrier, whose era spans `era_blocks`.
pub(crate) fn check_carrier(ciphertext: &[u8], era_blocks: u64) -> Result<(), Invalid> {
    if era_blocks > LONGEST_ERA_BLOCKS {
        Err(Invalid::Stale)
    } else if Envelope::parse(ciphertext).is_none() {
        Err(Invalid::MalformedCiphertext)
    } else {
        Ok(())
    }
}

/// The extrinsic inside. `None` if it was encrypted to another key, or has been changed.
pub(crate) fn open(ciphertext: &[u8]) -> Option<Vec<u8>> {
    let envelope = Envelope::parse(ciphertext)?;
    let shared_key = AUTHORS_KEY
        .decapsulate_slice(envelope.encapsulated_key)
        .ok()?;
    let cipher = XChaCha20Poly1305::new_from_slice(shared_key.as_slice()).ok()?;
    let nonce = XNonce::from(envelope.nonce);
    cipher.decrypt(&nonce, envelope.body).ok()
}

/// The carrier's own call does no more than emit this.
pub(crate) fn submitted_event(signer: AccountId, ciphertext: &[u8]) -> Value {
    let id = blake2_256(&(signer, ciphertext).encode());
    let fields = [id, signer].map(Value::from_bytes);
    event(MEV_SHIELD, "EncryptedSubmitted", fields)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the SDK's `encrypt_mlkem768` made of "an extrinsic", with [`public_key`].
    const FROM_THE_SDK: &[u8] = include_bytes!("../fixtures/shielded.bin");

    #[test]
    fn what_the_sdk_encrypts_opens_unless_it_is_changed() {
        assert_eq!(open(FROM_THE_SDK).unwrap(), b"an extrinsic");

        let in_the_key = 100;
        let in_the_body = FROM_THE_SDK.len() - 1;
        for place in [in_the_key, in_the_body] {
            let mut changed = FROM_THE_SDK.to_vec();
            changed[place] ^= 1;
            assert_eq!(open(&changed), None);
        }
    }

    #[test]
    fn the_pool_refuses_a_carrier_that_lives_long_or_is_cut_short() {
        assert_eq!(check_carrier(FROM_THE_SDK, 8), Ok(()));
        assert_eq!(check_carrier(FROM_THE_SDK, 16), Err(Invalid::Stale));
        for length in [0, 17, 500, 1110] {
            let refusal = check_carrier(&FROM_THE_SDK[..length], 8);
            assert_eq!(refusal, Err(Invalid::MalformedCiphertext));
        }
    }
}
