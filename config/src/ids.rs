//! Names for the things that crates pass to each other, each with one text form.

use std::fmt::{self, Display, Formatter};
use std::str::FromStr;

use parity_scale_codec::{Decode, Encode};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use sp_core::crypto::{AccountId32, Ss58AddressFormat, Ss58Codec};

use crate::printable;

/// Text that is not the kind of value asked for.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("`{found}` is not {expected}")]
pub struct ParseError {
    found: String,
    expected: &'static str,
}

impl ParseError {
    pub(crate) fn new(found: &str, expected: &'static str) -> Self {
        Self {
            found: printable(found, 100),
            expected,
        }
    }
}

/// Stores, and debug-prints, each type as its text form.
macro_rules! stored_as_text {
    ($($name:ty),*) => {$(
        impl Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let text = String::deserialize(deserializer)?;
                text.trim().parse().map_err(serde::de::Error::custom)
            }
        }
        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
                Display::fmt(self, f)
            }
        }
    )*};
}
stored_as_text!(
    Account,
    Hotkey,
    CampaignId,
    Digest,
    PatchHash,
    GitCommit,
    SubmissionId
);

fn from_hex<const N: usize>(text: &str) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    hex::decode_to_slice(text, &mut bytes).ok()?;
    Some(bytes)
}

/// Any account on the chain, written in SS58.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct Account(pub [u8; 32]);

impl Account {
    /// Nobody holds its key, so whatever is sent to it is lost.
    pub const PLACEHOLDER: Self = Self([0; 32]);
}

/// Substrate's generic address format, which Bittensor uses.
const SS58_PREFIX: u16 = 42;

impl Display for Account {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let format = Ss58AddressFormat::custom(SS58_PREFIX);
        f.pad(&AccountId32::new(self.0).to_ss58check_with_version(format))
    }
}

impl FromStr for Account {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        parse_ss58(text)
            .ok_or_else(|| ParseError::new(text, "a Bittensor address (SS58, starting with 5)"))
    }
}

fn parse_ss58(text: &str) -> Option<Account> {
    // Base58 decoding is quadratic, so long text never reaches it.
    if text.len() > 64 {
        return None;
    }
    let (account, format) = AccountId32::from_ss58check_with_version(text).ok()?;
    if format.prefix() != SS58_PREFIX {
        return None;
    }
    Some(Account(account.into()))
}

/// The account that names a miner or a validator on a subnet.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct Hotkey(pub Account);

impl Display for Hotkey {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(&self.0, f)
    }
}

impl FromStr for Hotkey {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        text.parse().map(Self)
    }
}

/// A campaign's UUID.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct CampaignId([u8; 16]);

impl Display for CampaignId {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(&uuid::Uuid::from_bytes(self.0), f)
    }
}

impl FromStr for CampaignId {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        // `try_parse` also takes a UUID in braces, as a URN, or with no hyphens.
        match uuid::Uuid::try_parse(text) {
            Ok(id) if text.len() == uuid::fmt::Hyphenated::LENGTH => Ok(Self(id.into_bytes())),
            _ => Err(ParseError::new(text, "a UUID in 8-4-4-4-12 form")),
        }
    }
}

/// A SHA-256 value, written `sha256:<hex>`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    pub const PLACEHOLDER: Self = Self([0; 32]);

    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    pub fn of_reader(mut reader: impl std::io::Read) -> std::io::Result<Self> {
        let mut hasher = Sha256::new();
        std::io::copy(&mut reader, &mut hasher)?;
        Ok(Self(hasher.finalize().into()))
    }

    pub fn hex(&self) -> String {
        hex::encode(self.0)
    }
}

impl Display for Digest {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", self.hex())
    }
}

impl FromStr for Digest {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let lower_case = text.to_ascii_lowercase();
        lower_case
            .strip_prefix("sha256:")
            .and_then(from_hex)
            .map(Self)
            .ok_or_else(|| ParseError::new(text, "`sha256:` and 64 hex digits"))
    }
}

/// The digest of a patch's raw bytes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct PatchHash(pub Digest);

impl PatchHash {
    pub fn of(patch: &[u8]) -> Self {
        Self(Digest::of(patch))
    }
}

impl Display for PatchHash {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(&self.0, f)
    }
}

impl FromStr for PatchHash {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        text.parse().map(Self)
    }
}

/// A full git commit id.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct GitCommit([u8; 20]);

impl GitCommit {
    pub const PLACEHOLDER: Self = Self([0; 20]);

    /// The digest's first 20 bytes, for a name that must fit where a commit's does.
    pub fn abridging(digest: Digest) -> Self {
        Self(std::array::from_fn(|index| digest.0[index]))
    }
}

impl Display for GitCommit {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl FromStr for GitCommit {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        from_hex(text)
            .map(Self)
            .ok_or_else(|| ParseError::new(text, "a full commit id (40 hex digits)"))
    }
}

#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    Encode,
    Decode,
)]
#[serde(transparent)]
pub struct BlockNumber(#[codec(compact)] pub u64);

impl BlockNumber {
    /// How many blocks have passed since `earlier`; zero if it lies ahead.
    pub fn since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }

    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

impl Display for BlockNumber {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(&self.0, f)
    }
}

/// An extrinsic's place on the chain. Positions sort in chain order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Position {
    pub block: BlockNumber,
    pub extrinsic: u32,
}

/// A submission is named for its commitment event, so every node gives it the same id and ids sort
/// in chain order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct SubmissionId {
    pub block: BlockNumber,
    #[codec(compact)]
    pub event: u32,
}

impl Display for SubmissionId {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}-{}", self.block, self.event))
    }
}

impl FromStr for SubmissionId {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        parse_submission_id(text)
            .ok_or_else(|| ParseError::new(text, "a submission id (block-event)"))
    }
}

fn parse_submission_id(text: &str) -> Option<SubmissionId> {
    let (block, event) = text.split_once('-')?;
    Some(SubmissionId {
        block: BlockNumber(block.parse().ok()?),
        event: event.parse().ok()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_checked_for_its_checksum_and_network() {
        let alice = "5GrwvaEF5zXb26Fz9rcQpDWS57CtERHpNehXCPcNoHGKutQY";
        let account: Account = alice.parse().unwrap();
        assert_eq!(account.0[..4], [0xd4, 0x35, 0x93, 0xc7]);
        assert_eq!(account.to_string(), alice);
        assert!(alice.replace("utQY", "utQZ").parse::<Account>().is_err());
        assert!(
            "15oF4uVJwmo4TdGW7VfQxNLavjCXviqxT9S1MgbjMNHr6Sp5"
                .parse::<Account>()
                .is_err()
        );
    }

    #[test]
    fn a_digest_reads_in_any_case_and_prints_in_lower_case() {
        let text = "sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
        assert_eq!(text.to_uppercase().parse(), Ok(Digest::of(b"")));
        assert_eq!(Digest::of(b"").to_string(), text);
        assert!(text[7..].parse::<Digest>().is_err());
    }
}
