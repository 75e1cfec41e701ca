//! The two requests that a hotkey signs for a node's server: leave to upload, and a pass to read
//! one URL.

use std::time::UNIX_EPOCH;

use reqwest::StatusCode;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use scrutineer_chain::{BlockHash, Keypair};
use scrutineer_config::{CampaignId, Digest, Hotkey};
use scrutineer_evaluator::UPLOAD_SIZE_LIMIT;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::http;
use super::store::UploadKey;

const LIFETIME_S: u64 = 300;
const CLOCK_SKEW_S: u64 = 60;
const PASS_HEADER: HeaderName = HeaderName::from_static("x-scrutineer-pass");

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum SignatureFault {
    #[error("it needs a hotkey's pass in the header {PASS_HEADER}")]
    NoPass,
    #[error("it must expire within the next 360 s; check your clock")]
    Expiry,
    #[error("the signature is not the hotkey's, or is for another request or URL")]
    Wrong,
}

/// As btcli names the chain.
pub(crate) fn network_name(genesis: BlockHash) -> &'static str {
    match &*hex::encode(genesis) {
        "2f0555cc76fc2840a25a6ea3b9637146806f1f44b090c175ffde2a7e5ab36c03" => "finney",
        "8f9cf856bf558a14440e75569c9e58594757048d7b3a84b5d25f6bd978263105" => "test",
        _ => "local",
    }
}

pub(crate) fn unix_s() -> u64 {
    UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_secs())
}

pub(crate) fn fresh_expiry() -> u64 {
    unix_s() + LIFETIME_S
}

/// The signature must be of one of `messages`.
fn check_signature(
    hotkey: Hotkey,
    messages: &[String],
    signature: &str,
    expires_at: u64,
) -> Result<(), SignatureFault> {
    let seconds_left = expires_at.saturating_sub(unix_s());
    if !(1..=LIFETIME_S + CLOCK_SKEW_S).contains(&seconds_left) {
        return Err(SignatureFault::Expiry);
    }

    let mut bytes = [0; 64];
    hex::decode_to_slice(signature.trim_start_matches("0x"), &mut bytes)
        .map_err(|_| SignatureFault::Wrong)?;
    let is_signed = messages
        .iter()
        .any(|message| scrutineer_chain::is_signed_by(hotkey.0, message.as_bytes(), bytes));
    if is_signed {
        Ok(())
    } else {
        Err(SignatureFault::Wrong)
    }
}

/// A miner's signed request to upload one patch. Its fields are the reference system's.
#[derive(Debug, Clone, Serialize, Deserialize, utoipa::ToSchema)]
pub(crate) struct UploadRequest {
    #[schema(value_type = String)]
    pub campaign_id: CampaignId,
    /// The miner's, which signs the request and will commit the patch.
    #[schema(value_type = String)]
    pub hotkey: Hotkey,
    /// The hash of the bytes to upload, as `sha256:HEX`. For an encrypted patch, it is the hash of
    /// the encrypted file.
    #[schema(value_type = String)]
    pub patch_hash: Digest,
    /// A UUID of your choice.
    #[schema(value_type = String)]
    pub upload_id: Uuid,
    /// When the request expires, in Unix seconds. It must lie within the next 360.
    pub expires_at: u64,
    /// `finney` or `test` for those chains, and `local` for any other.
    pub network: String,
    /// The subnet's number.
    pub netuid: u16,
    /// The hotkey's signature over the other fields, in hex.
    pub signature: String,
}

impl UploadRequest {
    /// What is signed: every other field, as JSON with sorted keys.
    fn message(&self) -> String {
        let mut fields = serde_json::json!(self);
        if let Some(fields) = fields.as_object_mut() {
            fields.remove("signature");
        }
        fields.sort_all_objects();
        format!("pareton.patch-upload.v1\n{fields}")
    }

    pub fn signed_by(self, hotkey: &Keypair) -> Self {
        Self {
            signature: hex::encode(hotkey.sign_message(self.message().as_bytes())),
            ..self
        }
    }

    pub fn check(&self) -> Result<(), SignatureFault> {
        let messages = [self.message()];
        check_signature(self.hotkey, &messages, &self.signature, self.expires_at)
    }

    pub fn key(&self) -> UploadKey {
        UploadKey {
            campaign: self.campaign_id,
            hotkey: self.hotkey,
            upload: self.upload_id,
        }
    }
}

/// It names the whole URL, so that one server cannot use it at another.
fn pass_message(url: &str, expires_at: u64) -> String {
    // Both ends must come to the same spelling.
    let url = url::Url::parse(url).map_or_else(|_| url.into(), String::from);
    format!("scrutineer.read.v1\n{url}\n{expires_at}")
}

/// The header with which a hotkey may read `url`.
pub(crate) fn pass(hotkey: &Keypair, url: &str) -> HeaderMap {
    let expires_at = fresh_expiry();
    let message = pass_message(url, expires_at);
    let signature = hex::encode(hotkey.sign_message(message.as_bytes()));
    let pass = format!("{} {expires_at} {signature}", hotkey.hotkey());

    let mut headers = HeaderMap::new();
    if let Ok(value) = HeaderValue::try_from(pass) {
        headers.insert(PASS_HEADER, value);
    }
    headers
}

pub(crate) async fn read_upload(
    hotkey: &Keypair,
    url: &str,
) -> anyhow::Result<(StatusCode, Vec<u8>)> {
    let request = http::client()?.get(url).headers(pass(hotkey, url));
    http::send(request, UPLOAD_SIZE_LIMIT).await
}

/// A pass as a request shows it, before it is checked.
struct Pass<'a> {
    hotkey: Hotkey,
    expires_at: u64,
    signature: &'a str,
}

impl<'a> Pass<'a> {
    fn in_headers(headers: &'a HeaderMap) -> Option<Self> {
        let mut parts = headers.get(PASS_HEADER)?.to_str().ok()?.split(' ');
        Some(Self {
            hotkey: parts.next()?.parse().ok()?,
            expires_at: parts.next()?.parse().ok()?,
            signature: parts.next()?,
        })
    }
}

/// Who has signed for one of `urls`.
pub(crate) fn holder_of_pass(
    headers: &HeaderMap,
    urls: &[String],
) -> Result<Hotkey, SignatureFault> {
    let pass = Pass::in_headers(headers).ok_or(SignatureFault::NoPass)?;
    let messages: Vec<String> = urls
        .iter()
        .map(|url| pass_message(url, pass.expires_at))
        .collect();
    check_signature(pass.hotkey, &messages, pass.signature, pass.expires_at)?;
    Ok(pass.hotkey)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pass_is_good_for_its_own_url_alone() {
        let bob = Keypair::from_uri("//Bob").unwrap();
        let holder =
            |url: &str| holder_of_pass(&pass(&bob, "https://one.example/logs"), &[url.into()]);
        assert_eq!(holder("https://ONE.example:443/logs"), Ok(bob.hotkey()));
        assert_eq!(
            holder("https://two.example/logs"),
            Err(SignatureFault::Wrong)
        );
        assert_eq!(
            holder_of_pass(&HeaderMap::new(), &[]),
            Err(SignatureFault::NoPass)
        );
    }
}
