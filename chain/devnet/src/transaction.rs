//! Decodes a signed extrinsic and checks its signature and era, as a node's pool does.

use std::ops::Range;

use parity_scale_codec::{Compact, Decode, Encode};
use sp_core::{Pair, ed25519, sr25519};
use subxt::ext::frame_decode::extrinsics::{ExtrinsicExtensions, decode_extrinsic};
use subxt::utils::{AccountId32, Era, MultiAddress, MultiSignature};

use crate::call::Call;
use crate::codec::Codec;
use crate::primitives::{AccountId, Hash, blake2_256};
use crate::shield;

/// A payload that is longer than this is signed by its hash.
const LONGEST_UNHASHED_PAYLOAD: usize = 256;

/// Why the pool refuses a transaction, in Substrate's words.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Invalid {
    #[error("Transaction call is not expected")]
    Call,
    #[error("Transaction has a bad signature")]
    BadProof,
    #[error("Transaction has an ancient birth block")]
    AncientBirthBlock,
    #[error("Transaction is outdated")]
    Stale,
    #[error("Transaction Already Imported")]
    AlreadyImported,
    #[error("Priority is too low")]
    NonceInPool,
    #[error("Inability to pay some fees (e.g. account balance too low)")]
    Payment,
    #[error("Immediately Dropped")]
    PoolFull,
    /// Subtensor's `FailedShieldedTxParsing`.
    #[error("Custom error: 23")]
    MalformedCiphertext,
}

#[derive(Debug, Clone)]
pub(crate) struct Transaction {
    pub bytes: Vec<u8>,
    pub signer: AccountId,
    pub nonce: u32,
    /// The first block that may no longer include it.
    pub dies_at: u64,
    pub call: Call,
}

impl Transaction {
    /// Checks `bytes` for inclusion in the block after those whose hashes are given.
    pub fn check(bytes: Vec<u8>, codec: &Codec, hashes: &[Hash]) -> Result<Self, Invalid> {
        let metadata = &codec.metadata;
        let parts = decode_extrinsic(&mut &bytes[..], metadata, metadata.types())
            .map_err(|_| Invalid::Call)?;
        let signed = parts.signature_payload().ok_or(Invalid::Call)?;
        let extensions = parts.transaction_extension_payload().ok_or(Invalid::Call)?;
        let era: Era = decode_extension(&bytes, extensions, "CheckMortality")?;
        let Compact::<u32>(nonce) = decode_extension(&bytes, extensions, "CheckNonce")?;
        let address: MultiAddress<AccountId32, ()> = decode(&bytes[signed.address_range()])?;
        let MultiAddress::Id(AccountId32(signer)) = address else {
            return Err(Invalid::Call);
        };

        // A lapsed era points at a later birth block, whose hash the signature does not cover.
        let lifetime = lifetime(era, hashes.len() as u64);
        let Some(birth_hash) = hashes.get(lifetime.start as usize) else {
            return Err(Invalid::AncientBirthBlock);
        };

        let call_bytes = &bytes[parts.call_data_range()];
        let implicit = implicit_data(codec, &hashes[0], birth_hash);
        let payload = [call_bytes, &bytes[extensions.range()], implicit.as_slice()].concat();
        let signature = decode(&bytes[signed.signature_range()])?;
        if !is_signed_by(signer, signature, payload) {
            return Err(Invalid::BadProof);
        }

        let call = Call::decode(&mut &call_bytes[..], metadata, 0).ok_or(Invalid::Call)?;
        if let Call::Shielded { ciphertext } = &call {
            shield::check_carrier(ciphertext, lifetime.end - lifetime.start)?;
        }
        Ok(Self {
            bytes,
            signer,
            nonce,
            dies_at: lifetime.end,
            call,
        })
    }

    /// The transaction that this one carries through the MEV shield, if it opens and passes
    /// [`Self::check`].
    pub fn unshield(&self, codec: &Codec, hashes: &[Hash]) -> Option<Self> {
        let Call::Shielded { ciphertext } = &self.call else {
            return None;
        };
        Self::check(shield::open(ciphertext)?, codec, hashes).ok()
    }
}

/// The blocks that an era spans, as seen from `next_block`.
fn lifetime(era: Era, next_block: u64) -> Range<u64> {
    match era {
        Era::Immortal => 0..u64::MAX,
        Era::Mortal { period, phase } => {
            let birth = (next_block.max(phase) - phase) / period * period + phase;
            birth..birth + period
        }
    }
}

/// What the signature covers but the extrinsic does not carry, since both sides know it.
fn implicit_data(codec: &Codec, genesis_hash: &Hash, birth_hash: &Hash) -> Vec<u8> {
    let format = codec.metadata.extrinsic();
    let mut data = Vec::<u8>::new();
    for extension in format.transaction_extensions_to_use_for_encoding() {
        match extension.identifier() {
            "CheckSpecVersion" => codec.spec_version.encode_to(&mut data),
            "CheckTxVersion" => codec.transaction_version.encode_to(&mut data),
            "CheckGenesis" => data.extend(genesis_hash),
            "CheckMortality" => data.extend(birth_hash),
            "CheckMetadataHash" => None::<Hash>.encode_to(&mut data),
            _ => {}
        }
    }
    data
}

fn is_signed_by(signer: AccountId, signature: MultiSignature, mut payload: Vec<u8>) -> bool {
    if payload.len() > LONGEST_UNHASHED_PAYLOAD {
        payload = blake2_256(&payload).to_vec();
    }
    match signature {
        MultiSignature::Sr25519(signature) => {
            sr25519::Pair::verify(&signature.into(), payload, &signer.into())
        }
        MultiSignature::Ed25519(signature) => {
            ed25519::Pair::verify(&signature.into(), payload, &signer.into())
        }
        MultiSignature::Ecdsa(_) => false,
    }
}

fn decode_extension<T: Decode>(
    extrinsic: &[u8],
    extensions: &ExtrinsicExtensions<'_, u32>,
    name: &str,
) -> Result<T, Invalid> {
    let extension = extensions
        .iter()
        .find(|extension| extension.name() == name)
        .ok_or(Invalid::Call)?;
    decode(&extrinsic[extension.range()])
}

fn decode<T: Decode>(mut bytes: &[u8]) -> Result<T, Invalid> {
    T::decode(&mut bytes).map_err(|_| Invalid::Call)
}
