//! Seals a weight vector to a drand round, in the form that Subtensor's commit-reveal v4 opens.

use ark_serialize::{CanonicalDeserialize, CanonicalSerialize};
use parity_scale_codec::Encode;
use rand::Rng;
use rand::rngs::OsRng;
use scrutineer_config::{Digest, Drand, Hotkey};
use timelock::curves::drand::TinyBLS381;
use timelock::ibe::fullident::Identity;
use timelock::stream_ciphers::AESGCMStreamCipherProvider;
use w3f_bls::EngineBLS;

use crate::ChainError;

/// The format written here. A chain that has moved on refuses the commit, which beats a reveal that
/// fails in silence.
pub(crate) const VERSION: u16 = 4;

type PublicKey = <TinyBLS381 as EngineBLS>::PublicKeyGroup;

/// What the chain expects to find when it opens a commit.
pub(crate) fn plaintext(hotkey: Hotkey, weights: &[(u16, u16)], version_key: u64) -> Vec<u8> {
    let (uids, values): (Vec<u16>, Vec<u16>) = weights.iter().copied().unzip();
    (hotkey.0.0.to_vec(), uids, values, version_key).encode()
}

pub(crate) fn seal(plaintext: &[u8], round: u64, drand: &Drand) -> Result<Vec<u8>, ChainError> {
    let key = public_key(drand).ok_or(ChainError::Timelock(
        "the drand public key is not a point of G2",
    ))?;

    // drand signs the SHA-256 of the round's number, and that signature opens the ciphertext.
    let signed_message = Digest::of(round.to_be_bytes());
    let identity = Identity::new(b"", vec![signed_message.0.to_vec()]);
    let sealed = timelock::tlock::tle::<TinyBLS381, AESGCMStreamCipherProvider, _>(
        key,
        OsRng.r#gen(),
        plaintext,
        identity,
        OsRng,
    )
    .map_err(|_| ChainError::Timelock("encryption failed"))?;

    let mut bytes = Vec::new();
    sealed
        .serialize_compressed(&mut bytes)
        .map_err(|_| ChainError::Timelock("encoding failed"))?;
    Ok(bytes)
}

fn public_key(drand: &Drand) -> Option<PublicKey> {
    let bytes = hex::decode(&drand.public_key).ok()?;
    PublicKey::deserialize_compressed(&bytes[..]).ok()
}

#[cfg(test)]
mod tests {
    use scrutineer_config::Account;

    use super::*;

    #[test]
    fn quicknets_real_signature_opens_our_commit_and_the_sdks_to_the_same_bytes() {
        let vector: serde_json::Value =
            serde_json::from_str(include_str!("../fixtures/timelock-vector.json")).unwrap();
        let bytes = |value: &serde_json::Value| hex::decode(value.as_str().unwrap()).unwrap();
        let open = |sealed: &[u8]| {
            let sealed = CanonicalDeserialize::deserialize_compressed(sealed).unwrap();
            let signature = CanonicalDeserialize::deserialize_compressed(
                &bytes(&vector["round_signature"])[..],
            )
            .unwrap();
            timelock::tlock::tld::<TinyBLS381, AESGCMStreamCipherProvider>(sealed, signature).ok()
        };
        let hotkey = Hotkey(Account(
            bytes(&vector["payload"]["hotkey"]).try_into().unwrap(),
        ));
        let ours = plaintext(hotkey, &[(1, 21845), (2, 65535)], 7);

        assert_eq!(ours, bytes(&vector["plaintext_hex"]));
        assert_eq!(
            open(&bytes(&vector["ciphertext_by_bittensor_core_0_1_5"])),
            Some(ours.clone())
        );
        assert_eq!(
            open(&seal(&ours, 1000, &Drand::default()).unwrap()),
            Some(ours.clone())
        );
        assert_eq!(open(&seal(&ours, 1001, &Drand::default()).unwrap()), None);
    }
}
