//! Substrate's accounts and hashes.

use sp_core::{Blake2Hasher, Hasher, Pair, sr25519};

use crate::DevnetError;

pub(crate) type AccountId = [u8; 32];
pub(crate) type Hash = [u8; 32];

pub(crate) fn blake2_256(bytes: &[u8]) -> Hash {
    Blake2Hasher::hash(bytes).0
}

/// The account of a key's URI, such as `//Alice`.
pub(crate) fn dev_account(uri: &str) -> Result<AccountId, DevnetError> {
    let pair = sr25519::Pair::from_string(uri, None)
        .map_err(|_| DevnetError::Switch("it is not a key's URI".into()))?;
    Ok(pair.public().0)
}
