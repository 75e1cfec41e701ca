//! The reference system's signed, write-once upload. The bytes pass through the node, so its
//! limits hold on any store.

use axum::Json;
use axum::body::{Body, to_bytes};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine};
use scrutineer_config::Digest;
use scrutineer_evaluator::UPLOAD_SIZE_LIMIT;
use scrutineer_protocol::api::uploads::{Leave, RequiredHeaders};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::host::clock::unix_ms;
use crate::remote::signed::UploadRequest;
use crate::remote::store::{UploadKey, is_damage, published_path};
use crate::server::error::{ApiError, InPath, InQuery, Result};
use crate::server::site::{Shared, Site};
use crate::server::uploads::{Step, Uploads};

const REQUEST_SIZE_LIMIT: usize = 4096;

/// Asks for permission to upload a patch, with the hotkey's signature.
#[utoipa::path(
    post, path = "/v1/uploads/patch", tag = "uploads",
    request_body = UploadRequest,
    responses((status = 200, body = Leave))
)]
pub(super) async fn authorise(site: Shared, body: Body) -> Result<Json<Leave>> {
    let body = to_bytes(body, REQUEST_SIZE_LIMIT).await;
    let body =
        body.map_err(|_| ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "the request may be 4 KiB"))?;
    let request: UploadRequest = serde_json::from_slice(&body).map_err(ApiError::invalid)?;
    let uploads = uploads_of(&site)?;
    let key = request.key();
    let url = url_of(&site, key);
    uploads.admit(&request, &url, Step::Authorise).await?;

    let UploadRequest {
        patch_hash,
        expires_at,
        signature,
        ..
    } = request;
    let stored_hash = match uploads.store.read(&key.path()).await {
        // Writing the same bytes again mends it.
        Err(error) if is_damage(&error) => None,
        stored => stored?.map(Digest::of),
    };
    if stored_hash.is_some_and(|stored| stored != patch_hash) {
        return Err(ApiError::conflict("that upload id holds other bytes"));
    }

    // The URL carries the miner's own signature, so the node keeps no secret and no state for it.
    let query = format!("patch_hash={patch_hash}&expires_at={expires_at}&signature={signature}");
    Ok(Json(Leave {
        upload_url: format!("{url}?{query}"),
        retrieval_url: url,
        object_key: key.path(),
        expires_in: expires_at.saturating_sub(unix_ms() / 1000),
        already_uploaded: stored_hash.is_some(),
        required_headers: RequiredHeaders {
            content_type: "text/plain",
            if_none_match: "*",
            sha256: BASE64_STANDARD.encode(patch_hash.0),
        },
    }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Grant {
    /// The hash in the signed request.
    #[param(value_type = String)]
    patch_hash: Digest,
    /// The expiry in the signed request.
    expires_at: u64,
    /// That request's signature.
    signature: String,
}

/// Writes an upload, once, at the `upload_url` that the permission gave.
#[utoipa::path(
    put, path = "/stage0/private/campaigns/{campaign_id}/patches/{hotkey}/{file}", tag = "uploads",
    params(
        ("campaign_id" = String, Path),
        ("hotkey" = String, Path),
        ("file" = String, Path, description = "The name that the permission's URLs end with."),
        Grant
    ),
    request_body(content = String, content_type = "text/plain"),
    responses((status = 200))
)]
pub(super) async fn write_upload(
    site: Shared,
    uri: Uri,
    InQuery(grant): InQuery<Grant>,
    body: Body,
) -> Result<()> {
    let key = key_of(&uri)?;
    let uploads = uploads_of(&site)?;
    // The request that the miner signed, put together again from the URL.
    let request = UploadRequest {
        campaign_id: key.campaign,
        hotkey: key.hotkey,
        patch_hash: grant.patch_hash,
        upload_id: key.upload,
        expires_at: grant.expires_at,
        network: uploads.network.clone(),
        netuid: uploads.netuid,
        signature: grant.signature,
    };
    uploads
        .admit(&request, &url_of(&site, key), Step::Write)
        .await?;

    let bytes = to_bytes(body, UPLOAD_SIZE_LIMIT).await;
    let bytes =
        bytes.map_err(|_| ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "a patch may be 5 MiB"))?;
    if Digest::of(&bytes) != request.patch_hash {
        return Err(ApiError::new(
            StatusCode::BAD_REQUEST,
            "the bytes do not have the hash that was signed",
        ));
    }
    uploads.check_room(key, bytes.len()).await?;

    let is_new = uploads.store.put_new(&key.path(), bytes.into()).await?;
    if !is_new {
        return Err(ApiError::new(
            StatusCode::PRECONDITION_FAILED,
            "an upload is written once",
        ));
    }
    Ok(())
}

/// An uploaded patch.
///
/// It needs a pass from its miner, or from one of the campaign's validators.
#[utoipa::path(
    get, path = "/stage0/private/campaigns/{campaign_id}/patches/{hotkey}/{file}", tag = "uploads",
    params(
        ("campaign_id" = String, Path),
        ("hotkey" = String, Path),
        ("file" = String, Path, description = "The name that the permission's URLs end with."),
        ("x-scrutineer-pass" = String, Header)
    ),
    responses((status = 200, content_type = "application/octet-stream"))
)]
pub(super) async fn read_upload(site: Shared, uri: Uri, headers: HeaderMap) -> Result<Response> {
    let key = key_of(&uri)?;
    let reader = site.pass_holder(&uri, &headers)?;
    let campaign = site
        .in_force()?
        .into_iter()
        .find(|campaign| campaign.id == key.campaign);
    let is_a_validator = campaign.is_some_and(|campaign| {
        campaign
            .validators
            .iter()
            .any(|validator| validator.hotkey == reader)
    });
    if reader != key.hotkey && !is_a_validator {
        return Err(ApiError::forbidden(
            "only its miner and the campaign's validators may read an upload",
        ));
    }
    if reader != key.hotkey {
        site.require_notice_is_over(key.campaign, reader)?;
    }
    site.store.download(&key.path()).await
}

/// A file that `scrutineer campaign publish` has put here: a list, a manifest, a pool or a patch.
#[utoipa::path(
    get, path = "/campaigns/{hash}", tag = "uploads",
    params(("hash" = String, Path, description = "The file's SHA-256, in hex.")),
    responses((status = 200, content_type = "application/octet-stream"))
)]
pub(super) async fn published(site: Shared, InPath(hash): InPath<String>) -> Result<Response> {
    let file = format!("sha256:{hash}")
        .parse()
        .map_err(ApiError::invalid)?;
    site.store.download(&published_path(file)).await
}

fn uploads_of(site: &Site) -> Result<&Uploads> {
    let uploads = site.uploads.as_ref();
    uploads.ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, "this server takes no uploads"))
}

fn url_of(site: &Site, key: UploadKey) -> String {
    format!("{}/{}", site.settings.public_url(), key.path())
}

fn key_of(uri: &Uri) -> Result<UploadKey> {
    UploadKey::parse(uri.path().trim_start_matches('/')).ok_or_else(|| ApiError::not_found("file"))
}
