//! Decodes a signed extrinsic and checks its signature and era, as a node's pool does.

use parity_scale_codec::{Compact, Decode, Encode};
use sp_core::{Pair, ed25519, sr25519};
use subxt::ext::frame_decode::extrinsics::decode_extrinsic;
use subxt::utils::{AccountId32, Era, MultiAddress, MultiSignature};

use crate::call::Call;
use crate::chain::{Hash, blake2_256};
use crate::codec::Codec;
use crate::state::AccountId;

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
        let (signed, extensions) = parts
            .signature_payload()
            .zip(parts.transaction_extension_payload())
            .ok_or(Invalid::Call)?;
        let extension = |name| {
            extensions
                .iter()
                .find(|extension| extension.name() == name)
                .map(|found| found.range())
        };
        let era: Era = decode(&bytes[extension("CheckMortality").ok_or(Invalid::Call)?])?;
        let Compact::<u32>(nonce) = decode(&bytes[extension("CheckNonce").ok_or(Invalid::Call)?])?;
        let MultiAddress::<_, ()>::Id(AccountId32(signer)) =
            decode(&bytes[signed.address_range()])?
        else {
            return Err(Invalid::Call);
        };

        // A lapsed era points at a later birth block, whose hash the signature does not cover.
        let next_block = hashes.len() as u64;
        let (birth, dies_at) = match era {
            Era::Immortal => (0, u64::MAX),
            Era::Mortal { period, phase } => {
                let birth = (next_block.max(phase) - phase) / period * period + phase;
                (birth, birth + period)
            }
        };
        let birth_hash = hashes
            .get(birth as usize)
            .ok_or(Invalid::AncientBirthBlock)?;
        let call_bytes = &bytes[parts.call_data_range()];
        let mut payload = [call_bytes, &bytes[extensions.range()]].concat();
        for extension in metadata
            .extrinsic()
            .transaction_extensions_to_use_for_encoding()
        {
            match extension.identifier() {
                "CheckSpecVersion" => codec.spec_version.encode_to(&mut payload),
                "CheckTxVersion" => codec.transaction_version.encode_to(&mut payload),
                "CheckGenesis" => payload.extend(hashes[0]),
                "CheckMortality" => payload.extend(birth_hash),
                "CheckMetadataHash" => None::<Hash>.encode_to(&mut payload),
                _ => {}
            }
        }
        if payload.len() > 256 {
            payload = blake2_256(&payload).to_vec();
        }
        let is_genuine = match decode(&bytes[signed.signature_range()])? {
            MultiSignature::Sr25519(signature) => {
                sr25519::Pair::verify(&signature.into(), payload, &signer.into())
            }
            MultiSignature::Ed25519(signature) => {
                ed25519::Pair::verify(&signature.into(), payload, &signer.into())
            }
            MultiSignature::Ecdsa(_) => false,
        };
        if !is_genuine {
            return Err(Invalid::BadProof);
        }
        let call = Call::decode(&mut &call_bytes[..], metadata, 0).ok_or(Invalid::Call)?;
        Ok(Self {
            bytes,
            signer,
            nonce,
            dies_at,
            call,
        })
    }
}

fn decode<T: Decode>(mut bytes: &[u8]) -> Result<T, Invalid> {
    T::decode(&mut bytes).map_err(|_| Invalid::Call)
}
