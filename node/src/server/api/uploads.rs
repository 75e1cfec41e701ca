//! The reference system's signed, write-once upload. The bytes pass through the node, so its limits hold on any store.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::sync::Arc;

use axum::Json;
use axum::body::{Body, to_bytes};
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use governor::{DefaultKeyedRateLimiter, Quota};
use scrutineer_chain::ChainError;
use scrutineer_config::{Digest, Hotkey, NodeFile};
use scrutineer_evaluator::UPLOAD_SIZE_LIMIT;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::runtime::Handle;
use tokio::sync::Mutex;
use tokio::time::Instant;
use utoipa::{IntoParams, ToSchema};

use crate::daemon::Daemon;
use crate::remote::signed::{UploadRequest, network_name, unix_s};
use crate::remote::store::{Store, UploadKey, is_damage, published_path};
use crate::server::error::{ApiError, Asked, At, Result};
use crate::server::site::{Shared, Site};

const REQUEST_SIZE_LIMIT: usize = 4096;
const MOST_UPLOADS_OF_ONE_HOTKEY: usize = 1000;
/// Strangers must not be able to spend the node's requests to the chain.
const BLOCKS_BETWEEN_LOOKS: u32 = 2;
const BLOCKS_OF_TRUST: u32 = 100;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Step {
    Authorise,
    Write,
}

/// What a server reads uploads and published files from. It needs no daemon, so `serve` has one too.
pub(in crate::server) enum SiteStore {
    Open(Store),
    /// The node file has no `[server]`.
    Absent,
    /// Its folder is gone, or S3's keys were not given.
    Unreachable,
}

impl SiteStore {
    pub fn of(file: &NodeFile) -> Self {
        match Store::existing(file) {
            Some(store) => Self::Open(store),
            None if file.server.is_some() => Self::Unreachable,
            None => Self::Absent,
        }
    }

    fn get(&self) -> Result<&Store> {
        match self {
            Self::Open(store) => Ok(store),
            Self::Absent => Err(ApiError::new(
                StatusCode::NOT_FOUND,
                "this server has no store",
            )),
            Self::Unreachable => Err(ApiError::unavailable(
                "store",
                "it could not be opened when the server started",
            )),
        }
    }
}

async fn object(store: &Store, path: &str) -> Result<Response> {
    let object = store
        .open(path)
        .await?
        .ok_or_else(|| ApiError::not_found("file"))?;
    let length = object.meta.size.to_string();
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream"),
        (header::CONTENT_LENGTH, &length),
    ];
    Ok((headers, Body::from_stream(object.into_stream())).into_response())
}

pub(in crate::server) struct Uploads {
    daemon: Arc<Daemon>,
    /// The daemon's. A socket to the chain must not come to live on the server's thread.
    runtime: Handle,
    store: Store,
    network: String,
    netuid: u16,
    per_hour: u32,
    stored_mib: u32,
    rates: DefaultKeyedRateLimiter<(Hotkey, Step)>,
    /// When the chain was last asked, and the hotkeys that were registered then.
    registered: Mutex<(Option<Instant>, BTreeSet<Hotkey>)>,
}

impl Uploads {
    pub fn new(file: &NodeFile, daemon: Arc<Daemon>) -> anyhow::Result<Self> {
        let (settings, mut genesis) = (&file.uploads, [0; 32]);
        hex::decode_to_slice(
            daemon
                .ledger
                .home()?
                .map(|home| home.genesis)
                .unwrap_or_default(),
            &mut genesis,
        )?;
        Ok(Self {
            daemon,
            runtime: Handle::current(),
            store: Store::of_node(file)?,
            network: network_name(genesis).into(),
            netuid: file.chain.netuid,
            per_hour: settings.per_hour,
            stored_mib: settings.stored_mib,
            rates: DefaultKeyedRateLimiter::keyed(Quota::per_hour(
                settings.per_hour.try_into().unwrap_or(NonZeroU32::MIN),
            )),
            registered: Mutex::default(),
        })
    }

    async fn is_registered(&self, hotkey: Hotkey) -> Result<bool> {
        let (asked_at, hotkeys) = &mut *self.registered.lock().await;
        let blocks = if hotkeys.contains(&hotkey) {
            BLOCKS_OF_TRUST
        } else {
            BLOCKS_BETWEEN_LOOKS
        };
        if asked_at.is_none_or(|time| time.elapsed() > self.daemon.block_time * blocks) {
            *asked_at = Some(Instant::now());
            let daemon = self.daemon.clone();
            let asked = self
                .runtime
                .spawn(async move { daemon.chain.hotkeys().await })
                .await;
            *hotkeys = asked.map_err(|error| ApiError::unavailable("chain", error))??;
        }
        // A subnet always has its owner, so an empty set means that the last look failed.
        if hotkeys.is_empty() {
            Err(ChainError::ReadTimeout.into())
        } else {
            Ok(hotkeys.contains(&hotkey))
        }
    }
}

impl Site {
    fn uploads(&self) -> Result<&Uploads> {
        self.uploads
            .as_ref()
            .ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, "this server takes no uploads"))
    }

    fn url_of(&self, key: UploadKey) -> String {
        format!("{}/{}", self.settings.public_url(), key.path())
    }

    async fn admit(&self, request: &UploadRequest, step: Step) -> Result<()> {
        let uploads @ Uploads {
            daemon,
            network,
            netuid,
            per_hour,
            rates,
            ..
        } = self.uploads()?;
        if (&request.network, request.netuid) != (network, *netuid) {
            return Err(ApiError::invalid(format!(
                "this node is on subnet {netuid} of the network `{network}`"
            )));
        }
        request.check()?;
        let (campaign, head) = (
            daemon
                .campaign(request.campaign_id)
                .ok_or_else(|| ApiError::not_found("campaign"))?,
            daemon.head(),
        );
        // A payment from before the closing may still need a patch at a new URL.
        let is_over = |closing| head.since(closing) > campaign.intake.max_payment_age_blocks;
        if head.next() < campaign.opens_at_block || campaign.closes_at_block.is_some_and(is_over) {
            return Err(ApiError::new(
                StatusCode::CONFLICT,
                "the campaign is not open",
            ));
        } else if campaign
            .intake
            .check_url(&self.url_of(request.key()), request.hotkey)
            .is_err()
        {
            return Err(ApiError::new(
                StatusCode::CONFLICT,
                "the campaign does not allow patches on this node",
            ));
        } else if self.ledger.is_subnet_replaced()? {
            return Err(ApiError::new(
                StatusCode::CONFLICT,
                "the campaign's subnet was removed",
            ));
        } else if let Some(ban) = self.ledger.swaps()?.ban_on(&campaign, request.hotkey, head) {
            return Err(ApiError::forbidden(format!(
                "the hotkey is banned: {}",
                ban.reason
            )));
        } else if !uploads.is_registered(request.hotkey).await? {
            return Err(ApiError::forbidden(
                "the hotkey is not registered on the subnet",
            ));
        }
        let too_often = |_| {
            ApiError::new(
                StatusCode::TOO_MANY_REQUESTS,
                format!("a hotkey has {per_hour} uploads an hour"),
            )
        };
        rates.check_key(&(request.hotkey, step)).map_err(too_often)
    }
}

#[derive(Serialize, ToSchema)]
pub(super) struct Leave {
    upload_url: String,
    retrieval_url: String,
    object_key: String,
    expires_in: u64,
    already_uploaded: bool,
    required_headers: Value,
}

/// Asks for leave to upload a patch, with the hotkey's signature.
#[utoipa::path(post, path = "/v1/uploads/patch", tag = "uploads", request_body = UploadRequest, responses((status = 200, body = Leave)))]
pub(super) async fn authorise(site: Shared, body: Body) -> Result<Json<Leave>> {
    let body = to_bytes(body, REQUEST_SIZE_LIMIT).await;
    let body =
        body.map_err(|_| ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "the request may be 4 KiB"))?;
    let request: UploadRequest = serde_json::from_slice(&body).map_err(ApiError::invalid)?;
    site.admit(&request, Step::Authorise).await?;

    let UploadRequest {
        patch_hash,
        expires_at,
        signature,
        ..
    } = &request;
    let (key, url) = (request.key(), site.url_of(request.key()));
    let present = match site.uploads()?.store.read(&key.path()).await {
        // Writing the same bytes again mends it.
        Err(error) if is_damage(&error) => None,
        stored => stored?.map(Digest::of),
    };
    if present.is_some_and(|present| present != *patch_hash) {
        return Err(ApiError::new(
            StatusCode::CONFLICT,
            "that upload id holds other bytes",
        ));
    }
    // The URL carries the miner's own signature, so the node keeps no secret and no state for it.
    Ok(Json(Leave {
        upload_url: format!(
            "{url}?patch_hash={patch_hash}&expires_at={expires_at}&signature={signature}"
        ),
        retrieval_url: url,
        object_key: key.path(),
        expires_in: expires_at.saturating_sub(unix_s()),
        already_uploaded: present.is_some(),
        required_headers: json!({
            "Content-Type": "text/plain", "x-amz-checksum-sha256": BASE64_STANDARD.encode(patch_hash.0), "If-None-Match": "*",
        }),
    }))
}

fn key_of(uri: &Uri) -> Result<UploadKey> {
    UploadKey::parse(uri.path().trim_start_matches('/')).ok_or_else(|| ApiError::not_found("file"))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Grant {
    #[param(value_type = String)]
    patch_hash: Digest,
    expires_at: u64,
    signature: String,
}

/// Writes an upload, once, at the URL that was granted.
#[utoipa::path(put, path = "/stage0/private/campaigns/{campaign_id}/patches/{hotkey}/{file}", tag = "uploads",
    params(("campaign_id" = String, Path), ("hotkey" = String, Path), ("file" = String, Path), Grant),
    request_body(content = String, content_type = "text/plain"), responses((status = 200)))]
pub(super) async fn write_upload(
    site: Shared,
    uri: Uri,
    Asked(grant): Asked<Grant>,
    body: Body,
) -> Result<()> {
    let (
        key,
        uploads,
        Grant {
            patch_hash,
            expires_at,
            signature,
        },
    ) = (key_of(&uri)?, site.uploads()?, grant);
    let UploadKey {
        campaign: campaign_id,
        hotkey,
        upload: upload_id,
    } = key;
    let (network, netuid) = (uploads.network.clone(), uploads.netuid);
    let request = UploadRequest {
        campaign_id,
        hotkey,
        patch_hash,
        upload_id,
        expires_at,
        network,
        netuid,
        signature,
    };
    site.admit(&request, Step::Write).await?;

    let bytes = to_bytes(body, UPLOAD_SIZE_LIMIT).await;
    let bytes =
        bytes.map_err(|_| ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "a patch may be 5 MiB"))?;
    if Digest::of(&bytes) != patch_hash {
        return Err(ApiError::new(
            StatusCode::BAD_REQUEST,
            "the bytes do not have the hash that was signed",
        ));
    }
    let sizes = uploads.store.sizes(&key.folder()).await?;
    let total = sizes.iter().sum::<u64>() + bytes.len() as u64;
    if sizes.len() >= MOST_UPLOADS_OF_ONE_HOTKEY || total > u64::from(uploads.stored_mib) << 20 {
        let limit = format!(
            "{MOST_UPLOADS_OF_ONE_HOTKEY} uploads and {} MiB",
            uploads.stored_mib
        );
        return Err(ApiError::forbidden(format!(
            "a hotkey may store {limit} in one campaign"
        )));
    }
    let is_new = uploads.store.put_new(&key.path(), bytes.into()).await?;
    is_new
        .then_some(())
        .ok_or_else(|| ApiError::new(StatusCode::PRECONDITION_FAILED, "an upload is written once"))
}

/// An upload. It needs a pass from its miner, or from one of the campaign's validators.
#[utoipa::path(get, path = "/stage0/private/campaigns/{campaign_id}/patches/{hotkey}/{file}", tag = "uploads",
    params(("campaign_id" = String, Path), ("hotkey" = String, Path), ("file" = String, Path), ("x-scrutineer-pass" = String, Header)),
    responses((status = 200, content_type = "application/octet-stream")))]
pub(super) async fn read_upload(site: Shared, uri: Uri, headers: HeaderMap) -> Result<Response> {
    let key = key_of(&uri)?;
    let reader = site.pass_holder(&uri, &headers)?;
    let campaign = site
        .in_force()?
        .into_iter()
        .find(|campaign| campaign.id == key.campaign);
    let mut validators = campaign.iter().flat_map(|campaign| &campaign.validators);
    if reader != key.hotkey && !validators.any(|validator| validator.hotkey == reader) {
        return Err(ApiError::forbidden(
            "only its miner and the campaign's validators may read an upload",
        ));
    }
    object(site.store.get()?, &key.path()).await
}

/// A file that `campaign publish` has put here, by its SHA-256 in hex.
#[utoipa::path(get, path = "/campaigns/{hash}", tag = "uploads", params(("hash" = String, Path)),
    responses((status = 200, content_type = "application/octet-stream")))]
pub(super) async fn published(site: Shared, At(hash): At<String>) -> Result<Response> {
    let file = format!("sha256:{hash}")
        .parse()
        .map_err(ApiError::invalid)?;
    object(site.store.get()?, &published_path(file)).await
}
