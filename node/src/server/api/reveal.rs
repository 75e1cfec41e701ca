//! Patches that a campaign makes public: after a delay or, where gains stack, as they win.

use axum::Json;
use axum::http::header;
use axum::response::{IntoResponse, Redirect};
use scrutineer_config::{CampaignId, PatchHash};
use scrutineer_protocol::api::patches::{Availability, AvailableSubmission, Reveal};
use scrutineer_protocol::api::refusals::{Detail, PatchWithheld};
use scrutineer_protocol::submission::Submission;

use super::submission_replies::public_row;
use crate::server::error::{ApiError, InPath, Result};
use crate::server::site::{Shared, Site};
use crate::server::submission_view::Visibility;
use crate::server::timestamp::timestamp;

/// Whether a patch is public, and when it will be.
///
/// In a campaign with `intake.reveal_after_s`, a patch that was scored or disqualified becomes
/// public that long after its verdict. Its round must be over, and the deadline for fetching it
/// past. A patch that was only rejected is never revealed.
///
/// Where gains stack, a winner's patch is public once the panel has crowned it, and no sooner. It
/// stays so if the winner is replaced or evicted.
#[utoipa::path(
    get, path = "/v1/campaigns/{campaign_id}/submissions/{patch_hash}/patch-availability",
    tag = "patches",
    params(("campaign_id" = String, Path, format = "uuid"), ("patch_hash" = String, Path)),
    responses((status = 200, body = Availability))
)]
pub(super) async fn availability(
    site: Shared,
    InPath((id, hash)): InPath<(CampaignId, PatchHash)>,
) -> Result<Json<Availability>> {
    let submission = site.by_hash(Some(id), hash)?;
    let campaign = site.campaign(id)?;
    let reveal = match site.visibility(&submission, &campaign.terms)? {
        Visibility::Private => None,
        Visibility::NotYet { due_ms } => Some(Reveal {
            patch_reveal_at: due_ms.map(timestamp),
            patch_download_url: None,
            retrieval_url: None,
        }),
        Visibility::Revealed { since_ms, path } => {
            let url = site.settings.public_url() + &path;
            Some(Reveal {
                patch_reveal_at: since_ms.map(timestamp),
                patch_download_url: Some(url.clone()),
                retrieval_url: Some(url),
            })
        }
    };
    let row = public_row(&site, &submission, &site.campaign(id)?.terms)?;
    Ok(Json(Availability {
        submission: AvailableSubmission { row, reveal },
    }))
}

/// A redirect to a revealed patch.
///
/// Any other patch gets 403. The `reason` is then `patch_private` in a campaign with no
/// `intake.reveal_after_s`. Otherwise it is `patch_not_revealed`, with a `reveal_at_unix_ms` that is
/// null while the time is not known.
#[utoipa::path(
    get, path = "/v1/campaigns/{campaign_id}/submissions/{patch_hash}/patch", tag = "patches",
    params(("campaign_id" = String, Path, format = "uuid"), ("patch_hash" = String, Path)),
    responses((status = 307))
)]
pub(super) async fn patch_in_campaign(
    site: Shared,
    InPath((id, hash)): InPath<(CampaignId, PatchHash)>,
) -> Result<Redirect> {
    redirect_to_patch(&site, &site.by_hash(Some(id), hash)?)
}

/// A redirect to a revealed patch, by a submission's id or its patch's hash.
///
/// Any other patch gets 403, with the `reason` `patch_private` or `patch_not_revealed`.
#[utoipa::path(
    get, path = "/v1/submissions/{id_or_hash}/patch", tag = "patches",
    params(("id_or_hash" = String, Path)),
    responses((status = 307))
)]
pub(super) async fn patch_by_hash(site: Shared, InPath(name): InPath<String>) -> Result<Redirect> {
    redirect_to_patch(&site, &site.by_hash_or_id(&name)?)
}

/// A revealed patch's bytes.
///
/// It is 404 once the node has removed the patch, as it may under `[retention]`. Where gains stack, a
/// seat keeps every winner's patch, and soon fetches any that it lacks. A follower has none.
#[utoipa::path(
    get, path = "/v1/patches/{campaign_id}/{patch_hash}", tag = "patches",
    params(("campaign_id" = String, Path, format = "uuid"), ("patch_hash" = String, Path)),
    responses((status = 200, content_type = "text/plain"))
)]
pub(super) async fn public_copy(
    site: Shared,
    InPath((id, hash)): InPath<(CampaignId, PatchHash)>,
) -> Result<impl IntoResponse> {
    // A node that joined late may lack a winner's submission.
    let campaign = site.campaign(id)?;
    if !site.published(&campaign.terms)?.has_patch(hash) {
        require_revealed(&site, &site.by_hash(Some(id), hash)?)?;
    }
    let patch = site.ledger.sound_patch(hash)?;
    let patch = patch.ok_or_else(|| ApiError::not_found("patch on this node"))?;
    Ok(([(header::CONTENT_TYPE, "text/plain; charset=utf-8")], patch))
}

/// Returns the path of the patch's public copy.
fn require_revealed(site: &Site, submission: &Submission) -> Result<String> {
    let campaign = site.campaign(submission.campaign)?;
    let why = match site.visibility(submission, &campaign.terms)? {
        Visibility::Revealed { path, .. } => return Ok(path),
        Visibility::Private => PatchWithheld::Private,
        Visibility::NotYet { due_ms } => PatchWithheld::NotRevealed {
            reveal_at_unix_ms: due_ms,
        },
    };
    Err(ApiError::withheld(Detail::Patch(why)))
}

fn redirect_to_patch(site: &Site, submission: &Submission) -> Result<Redirect> {
    let path = require_revealed(site, submission)?;
    // With no URL in the node file, a bare path keeps whichever host the client has used.
    let location = match site.settings.url {
        Some(_) => site.settings.public_url() + &path,
        None => path,
    };
    Ok(Redirect::temporary(&location))
}
