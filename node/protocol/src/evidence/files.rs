//! The two kinds of file, and their signatures.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::str::FromStr;

use scrutineer_chain_types::{SignsMessages, is_signed_by};
use scrutineer_config::{BlockNumber, CampaignId, Digest, Hotkey, printable};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Entry, Fault};
use crate::home::Home;

/// It also names the rules by which rounds are judged.
pub(super) const FORMAT: u32 = 2;
pub const BUNDLE_LIMIT: usize = 4 << 30;
const HEAD_LIMIT: usize = 1 << 20;
/// Comparing values takes many times a file's size in memory, before its signature is known to be good.
const RESAVED_LIMIT: usize = 16 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FileName {
    Head,
    /// From 1.
    Bundle(u64),
}

impl FileName {
    pub fn size_limit(self) -> usize {
        if self == Self::Head {
            HEAD_LIMIT
        } else {
            BUNDLE_LIMIT
        }
    }
}

/// Where a mirror keeps a file, so that several validators can share one.
pub fn mirrored_path(signer: Hotkey, name: FileName) -> String {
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
        let name = text
            .trim_end_matches(".json")
            .parse()
            .map_or(Self::Head, Self::Bundle);
        (name.to_string() == text)
            .then_some(name)
            .ok_or("it is neither head.json nor ten digits and .json")
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Bundle {
    pub chain: Home,
    pub number: u64,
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
    pub newest: Option<Digest>,
    pub next_block: BlockNumber,
    /// For each campaign: every commitment before this block is in the log.
    pub complete_until: BTreeMap<CampaignId, BlockNumber>,
    pub unix_ms: u64,
}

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

pub struct Signed<T> {
    pub format: u32,
    pub signer: Hotkey,
    /// Of the body's bytes as they were signed.
    pub digest: Digest,
    pub body: T,
}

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
    let signature = hex::encode(hotkey.sign_message(message::<T>(FORMAT, digest).as_bytes()));
    Ok((
        serde_json::to_vec(&File {
            format: FORMAT,
            signer: hotkey.hotkey(),
            signature,
            body: &body,
        })?,
        digest,
    ))
}

pub fn open<T: Body>(bytes: &[u8], expected: Option<Hotkey>) -> Result<Signed<T>, Fault> {
    let forged = |why: &dyn Display| Fault::Forged(printable(&why.to_string(), 300));
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let File {
        format,
        signer,
        signature,
        body,
    } = serde_json::from_slice(bytes).map_err(|error| {
        newer_format(bytes).unwrap_or_else(|| forged(&format!("it is not evidence: {error}")))
    })?;
    if format > FORMAT {
        return Err(Fault::Newer(format));
    } else if let Some(expected) = expected.filter(|expected| *expected != signer) {
        return Err(forged(&format!(
            "it names the signer {signer}, not {expected}"
        )));
    }
    let mut raw = [0; 64];
    let is_well_formed = format >= 1 && hex::decode_to_slice(&signature, &mut raw).is_ok();
    let is_signed = |digest: &Digest| {
        is_well_formed && is_signed_by(signer.0, message::<T>(format, *digest).as_bytes(), raw)
    };
    let digest = Some(Digest::of(body.get()))
        .filter(is_signed)
        .or_else(|| as_first_written::<T>(body).filter(is_signed));
    let digest = digest
        .ok_or_else(|| forged(&"it has been changed, or its signature is not the signer's"))?;
    Ok(Signed {
        format,
        signer,
        digest,
        body: serde_json::from_str(body.get()).map_err(Fault::wrong)?,
    })
}

/// `None` unless the file is the signer's bundle with this number.
pub fn bundle_digest(bytes: &[u8], signer: Hotkey, number: u64) -> Option<Digest> {
    let signed = open::<Bundle>(bytes, Some(signer)).ok()?;
    (signed.body.number == number).then_some(signed.digest)
}

pub fn open_head(bytes: &[u8], signer: Hotkey) -> Result<Head, Fault> {
    Ok(open(bytes, Some(signer))?.body)
}

fn newer_format(bytes: &[u8]) -> Option<Fault> {
    #[derive(Deserialize)]
    struct Start {
        format: u32,
    }
    serde_json::from_slice(bytes)
        .ok()
        .filter(|Start { format }| *format > FORMAT)
        .map(|it| Fault::Newer(it.format))
}

/// The digest that a body had before a tool indented it or sorted its keys, provided that it holds the same values.
fn as_first_written<T: Body>(body: &RawValue) -> Option<Digest> {
    let text = Some(body.get()).filter(|text| text.len() <= RESAVED_LIMIT)?;
    let compact = serde_json::to_string(&serde_json::from_str::<T>(text).ok()?).ok()?;
    (text.parse::<Value>().ok()? == compact.parse::<Value>().ok()?).then(|| Digest::of(compact))
}
