//! The permission to upload one patch.

use serde::Serialize;
use utoipa::ToSchema;

#[derive(Serialize, ToSchema)]
pub struct Leave {
    pub upload_url: String,
    pub retrieval_url: String,
    pub object_key: String,
    pub expires_in: u64,
    pub already_uploaded: bool,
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
