//! The two kinds of file, bundles and the head, and their signatures.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::str::FromStr;

use scrutineer_chain_types::{SignsMessages, is_signed_by};
use scrutineer_config::{BlockNumber, CampaignId, Digest, Hotkey};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::first_format::{Reading, without_samples};
use super::{Entry, Fault, require};
use crate::home::Home;

/// The files' format. It also names the rules by which rounds are judged.
pub(super) const FORMAT: u32 = 2;
/// That of release 819258e, which had screens, noted no swaps and packed nothing.
pub(super) const FIRST_FORMAT: u32 = 1;
pub(super) const BUNDLE_LIMIT: usize = 1 << 30;
const FIRST_FORMATS_BUNDLE_LIMIT: usize = 4 << 30;
/// A small value takes many times its text in memory. Packed measurements count as one.
const MOST_VALUES: usize = 1 << 22;
const HEAD_LIMIT: usize = 1 << 20;
/// The largest body that still verifies after a tool has reformatted it. Comparing values takes
/// many times a file's size in memory, before its signature is known to be good.
const RESAVED_LIMIT: usize = 16 << 20;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FileName {
    Head,
    /// Bundles are numbered from 1.
    Bundle(u64),
}

impl FileName {
    /// In any format.
    pub fn size_limit(self) -> usize {
        match self {
            Self::Head => HEAD_LIMIT,
            Self::Bundle(_) => FIRST_FORMATS_BUNDLE_LIMIT,
        }
    }
}

/// Where a mirror keeps a file, so that several validators can share one.
pub fn mirrored_path(signer: Hotkey, name: impl Display) -> String {
    format!("evidence/{signer}/{name}")
}

impl Display for FileName {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Head => f.write_str("head.json"),
            Self::Bundle(number) => write!(f, "{number:010}.json"),
        }
    }
}

impl FromStr for FileName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let name = match text.trim_end_matches(".json").parse() {
            Ok(number) => Self::Bundle(number),
            Err(_) => Self::Head,
        };
        // Writing the guess out again rules out every other spelling.
        if name.to_string() != text {
            return Err("it is neither head.json nor ten digits and .json");
        }
        Ok(name)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Bundle {
    pub chain: Home,
    pub number: u64,
    /// The digest of the bundle before it.
    pub previous: Option<Digest>,
    /// The first block that its signer had not read.
    pub next_block: BlockNumber,
    pub unix_ms: u64,
    pub entries: Vec<Entry>,
}

/// Says where the log ends, and how fresh it is. It is the one file that is replaced.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub chain: Home,
    pub bundles: u64,
    /// The digest of the last bundle.
    pub newest: Option<Digest>,
    pub next_block: BlockNumber,
    /// For each campaign: every commitment before this block is in the log.
    pub complete_until: BTreeMap<CampaignId, BlockNumber>,
    pub unix_ms: u64,
}

/// What a file can hold. The kind is signed too, so that one cannot pass for the other.
pub trait Body: Serialize + DeserializeOwned {
    const KIND: &str;
}

impl Body for Bundle {
    const KIND: &str = "bundle";
}

impl Body for Head {
    const KIND: &str = "head";
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct File<'a> {
    format: u32,
    signer: Hotkey,
    signature: String,
    #[serde(borrow)]
    body: &'a RawValue,
}

impl File<'_> {
    /// The digest of the body as it was signed, or `None` if the signature does not hold.
    fn signed_digest<T: Body>(&self) -> Option<Digest> {
        // Formats are numbered from 1.
        if self.format == 0 {
            return None;
        }
        let mut signature = [0; 64];
        hex::decode_to_slice(&self.signature, &mut signature).ok()?;

        let as_it_stands = Digest::of(self.body.get());
        if self.is_signed_with::<T>(as_it_stands, signature) {
            return Some(as_it_stands);
        }
        as_first_written::<T>(self.body)
            .filter(|digest| self.is_signed_with::<T>(*digest, signature))
    }

    fn is_signed_with<T: Body>(&self, digest: Digest, signature: [u8; 64]) -> bool {
        let message = message::<T>(self.format, digest);
        is_signed_by(self.signer.0, message.as_bytes(), signature)
    }

    /// As much of the body as the reader takes in, if that is within its limits.
    fn text_to_parse(&self, reading: Reading) -> Result<Cow<'_, str>, Fault> {
        let whole = self.body.get();
        if self.format > FIRST_FORMAT {
            check_size(whole.as_bytes())?;
            return Ok(Cow::Borrowed(whole));
        }
        if reading == Reading::Whole {
            return Ok(Cow::Borrowed(whole));
        }

        let text = without_samples(whole)?;
        // Format 1 has no such limits, so its signer has broken no rule.
        check_size(text.as_bytes()).map_err(|fault| {
            Fault::Unavailable(format!(
                "a bundle of format 1 is too large for a node: {fault}"
            ))
        })?;
        Ok(Cow::Owned(text))
    }
}

/// A file whose signature holds.
pub struct Signed<T> {
    pub format: u32,
    pub signer: Hotkey,
    /// The digest of the body's bytes as they were signed.
    pub digest: Digest,
    pub body: T,
}

/// The text that is signed.
fn message<T: Body>(format: u32, digest: Digest) -> String {
    format!("scrutineer.evidence.v{format}\n{}\n{digest}", T::KIND)
}

/// Returns the file, and its body's digest.
pub fn sign<T: Body>(
    body: &T,
    hotkey: &impl SignsMessages,
) -> serde_json::Result<(Vec<u8>, Digest)> {
    let body = serde_json::value::to_raw_value(body)?;
    let digest = Digest::of(body.get());
    let signature = hotkey.sign_message(message::<T>(FORMAT, digest).as_bytes());

    let file = File {
        format: FORMAT,
        signer: hotkey.hotkey(),
        signature: hex::encode(signature),
        body: &body,
    };
    Ok((serde_json::to_vec(&file)?, digest))
}

/// Checks JSON of the newest format against its limits, without parsing it.
pub fn check_size(json: &[u8]) -> Result<(), Fault> {
    require(
        json.len() <= BUNDLE_LIMIT,
        "it is longer than the limit of 1 GiB",
    )?;
    // One of these comes before each value in a list or an object.
    let mut values = memchr::memchr3_iter(b',', b'[', b'{', json);
    require(
        values.nth(MOST_VALUES).is_none(),
        "it has more values than the limit of 4,194,304",
    )
}

/// Checks a file's signature and reads its body. Any signer passes if none is `expected`.
pub fn open<T: Body>(bytes: &[u8], expected: Option<Hotkey>) -> Result<Signed<T>, Fault> {
    open_for(Reading::Whole, bytes, expected)
}

pub(super) fn open_for<T: Body>(
    reading: Reading,
    bytes: &[u8],
    expected: Option<Hotkey>,
) -> Result<Signed<T>, Fault> {
    let bytes = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes);
    let file: File<'_> =
        serde_json::from_slice(bytes).map_err(|error| why_unparsed(bytes, &error))?;
    let File { format, signer, .. } = file;

    if format > FORMAT {
        return Err(Fault::Newer(format));
    }
    if let Some(expected) = expected
        && expected != signer
    {
        let why = format!("it names the signer {signer}, not {expected}");
        return Err(Fault::forged(&why));
    }
    let Some(digest) = file.signed_digest::<T>() else {
        return Err(Fault::forged(
            "it has been changed, or its signature is not the signer's",
        ));
    };

    let text = file.text_to_parse(reading)?;
    let body = serde_json::from_str(&text).map_err(Fault::wrong)?;
    Ok(Signed {
        format,
        signer,
        digest,
        body,
    })
}

/// `None` unless the file is the signer's bundle with this number.
pub fn bundle_digest(bytes: &[u8], signer: Hotkey, number: u64) -> Option<Digest> {
    let signed = open_for::<Bundle>(Reading::Bounded, bytes, Some(signer)).ok()?;
    (signed.body.number == number).then_some(signed.digest)
}

pub fn open_head(bytes: &[u8], signer: Hotkey) -> Result<Head, Fault> {
    Ok(open(bytes, Some(signer))?.body)
}

/// A file of a later format may have another shape, and is not forged for that.
fn why_unparsed(bytes: &[u8], error: &serde_json::Error) -> Fault {
    #[derive(Deserialize)]
    struct Start {
        format: u32,
    }

    match serde_json::from_slice::<Start>(bytes) {
        Ok(Start { format }) if format > FORMAT => Fault::Newer(format),
        _ => Fault::forged(&format!("it is not evidence: {error}")),
    }
}

/// The digest that a body had before a tool indented it or sorted its keys, provided that it holds
/// the same values.
fn as_first_written<T: Body>(body: &RawValue) -> Option<Digest> {
    let text = body.get();
    if text.len() > RESAVED_LIMIT {
        return None;
    }
    let parsed: T = serde_json::from_str(text).ok()?;
    let compact = serde_json::to_string(&parsed).ok()?;

    // Parsing as `T` drops keys that it does not know, which anyone could have added.
    let values: Value = text.parse().ok()?;
    let compact_values: Value = compact.parse().ok()?;
    (values == compact_values).then(|| Digest::of(compact))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_may_have_just_as_many_values_as_the_limit() {
        let list_of = |values: usize| format!("[{}0]", "0,".repeat(values - 1));
        assert!(check_size(list_of(MOST_VALUES).as_bytes()).is_ok());

        let fault = check_size(list_of(MOST_VALUES + 1).as_bytes()).unwrap_err();
        assert!(fault.to_string().contains("more values"), "{fault}");
    }
}
