//! A stand-in for drand: real BLS signatures on round numbers, from a key that is no secret.

use ark_ec::Group;
use ark_ff::PrimeField;
use ark_serialize::{CanonicalDeserialize, CanonicalSerialize};
use scrutineer_config::{Digest, Drand};
use timelock::curves::drand::TinyBLS381;
use timelock::ibe::fullident::Identity;
use timelock::stream_ciphers::AESGCMStreamCipherProvider;
use timelock::tlock::{TLECiphertext, tld};
use w3f_bls::EngineBLS;

const GENESIS_UNIX_S: u64 = 1_700_000_000;
const PERIOD_MS: u64 = 50;

fn secret() -> <TinyBLS381 as EngineBLS>::Scalar {
    PrimeField::from_be_bytes_mod_order(&Digest::of("scrutineer dev beacon").0)
}

pub(crate) fn settings() -> Drand {
    let public_key = <TinyBLS381 as EngineBLS>::PublicKeyGroup::generator() * secret();
    let mut compressed = Vec::new();
    // Writing to a vector cannot fail.
    let _ = public_key.serialize_compressed(&mut compressed);

    Drand {
        public_key: const_hex::encode(compressed),
        genesis_unix_s: GENESIS_UNIX_S,
        period_ms: PERIOD_MS,
    }
}

/// The newest round that has been published.
pub(crate) fn round_at(unix_ms: u64) -> u64 {
    unix_ms.saturating_sub(GENESIS_UNIX_S * 1000) / PERIOD_MS + 1
}

/// Decrypts with the signature on `round`.
pub(crate) fn open(sealed: &[u8], round: u64) -> Option<Vec<u8>> {
    let sealed = TLECiphertext::<TinyBLS381>::deserialize_compressed(sealed).ok()?;
    // The library indexes these without checking their lengths.
    if sealed.header.v.len() != 32 || sealed.header.w.len() != 32 {
        return None;
    }

    let identity = Identity::new(b"", vec![Digest::of(round.to_be_bytes()).0.to_vec()]);
    let signature = identity.extract::<TinyBLS381>(secret()).0;
    tld::<TinyBLS381, AESGCMStreamCipherProvider>(sealed, signature).ok()
}
