//! The permission to upload one patch.

use serde::Serialize;
use utoipa::ToSchema;

/// The permission to upload one patch.
#[derive(Serialize, ToSchema)]
pub struct Leave {
    /// Where to put the bytes.
    pub upload_url: String,
    /// The URL to commit on chain. Only the miner and the campaign's validators may read it, with a
    /// pass.
    pub retrieval_url: String,
    /// The upload's path in the node's store.
    pub object_key: String,
    /// For how many more seconds `upload_url` is good.
    pub expires_in: u64,
    /// It is true if the node has these bytes already, so that nothing need be sent.
    pub already_uploaded: bool,
    /// The headers to send with the bytes, by name.
    #[schema(value_type = Value)]
    pub required_headers: RequiredHeaders,
}

#[derive(Serialize)]
pub struct RequiredHeaders {
    #[serde(rename = "Content-Type")]
    pub content_type: &'static str,
    #[serde(rename = "If-None-Match")]
    pub if_none_match: &'static str,
    /// In base 64.
    #[serde(rename = "x-amz-checksum-sha256")]
    pub sha256: String,
}
