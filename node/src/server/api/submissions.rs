//! Submissions, one at a time and in lists.

use axum::Json;
use axum::http::{HeaderMap, Uri};
use scrutineer_config::{BlockNumber, CampaignId, Digest, Hotkey, PatchHash};
use scrutineer_ledger::{List, Page};
use scrutineer_protocol::api::submissions::{Brief, InBlock, Owner, SubmissionView, Submissions};
use scrutineer_protocol::submission::Submission;
use serde::Deserialize;
use utoipa::IntoParams;

use super::paging::Paging;
use super::submission_replies::{full_view, public_row};
use crate::server::error::{InPath, InQuery, Result};
use crate::server::site::{Shared, Site};

/// A submission and its events, by its campaign and its patch's hash.
///
/// If the patch was committed more than once, this is its owner's newest submission.
///
/// Whatever could quote the patch is private until the patch is revealed, unless the request
/// carries a pass from the submission's hotkey. A failure's `detail` is then empty, its `cause` is
/// null, and the event `surface_ok` lists no `files`.
#[utoipa::path(
    get, path = "/v1/campaigns/{campaign_id}/submissions/{patch_hash}", tag = "submissions",
    params(("campaign_id" = String, Path, format = "uuid"), ("patch_hash" = String, Path)),
    responses((status = 200, body = SubmissionView))
)]
pub(super) async fn in_campaign(
    site: Shared,
    InPath((id, hash)): InPath<(CampaignId, PatchHash)>,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Json<SubmissionView>> {
    let submission = site.by_hash(Some(id), hash)?;
    let reader = pass_holder_if_any(&site, &uri, &headers)?;
    full_view(&site, submission, reader).map(Json)
}

/// A submission and its events, by its id or its patch's hash.
///
/// It is 409 for a hash that is in several campaigns.
///
/// Whatever could quote the patch is private until the patch is revealed, unless the request
/// carries a pass from the submission's hotkey. A failure's `detail` is then empty, its `cause` is
/// null, and the event `surface_ok` lists no `files`.
#[utoipa::path(
    get, path = "/v1/submissions/{id_or_hash}", tag = "submissions",
    params(("id_or_hash" = String, Path)),
    responses((status = 200, body = SubmissionView))
)]
pub(super) async fn by_hash_or_id(
    site: Shared,
    InPath(name): InPath<String>,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Json<SubmissionView>> {
    let submission = site.by_hash_or_id(&name)?;
    let reader = pass_holder_if_any(&site, &uri, &headers)?;
    full_view(&site, submission, reader).map(Json)
}

/// A request needs no pass, but one that it carries must be good.
fn pass_holder_if_any(site: &Site, uri: &Uri, headers: &HeaderMap) -> Result<Option<Hotkey>> {
    if !headers.contains_key("x-scrutineer-pass") {
        return Ok(None);
    }
    site.pass_holder(uri, headers).map(Some)
}

/// A campaign's submissions, newest first.
///
/// It leaves out the commitments that the node refused as it read them, such as those with no
/// payment. `/v1/refused-commitments` lists those.
#[utoipa::path(
    get, path = "/v1/campaigns/{campaign_id}/submissions", tag = "submissions",
    params(("campaign_id" = String, Path, format = "uuid"), Paging),
    responses((status = 200, body = Submissions))
)]
pub(super) async fn of_campaign(
    site: Shared,
    InPath(id): InPath<CampaignId>,
    InQuery(paging): InQuery<Paging>,
) -> Result<Json<Submissions>> {
    page_of(&site, Some(id), List::Campaign(id), paging)
}

/// A hotkey's submissions and refused commitments in all campaigns, newest first.
#[utoipa::path(
    get, path = "/v1/hotkeys/{hotkey}/submissions", tag = "submissions",
    params(("hotkey" = String, Path), Paging),
    responses((status = 200, body = Submissions))
)]
pub(super) async fn of_hotkey(
    site: Shared,
    InPath(hotkey): InPath<Hotkey>,
    InQuery(paging): InQuery<Paging>,
) -> Result<Json<Submissions>> {
    page_of(&site, None, List::Hotkey(hotkey), paging)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct InCampaign {
    /// Give only those of this campaign.
    #[param(value_type = Option<String>, format = "uuid", nullable = false)]
    campaign_id: Option<CampaignId>,
}

/// The commitments that the node refused as it read them, each with its reason, newest first.
#[utoipa::path(
    get, path = "/v1/refused-commitments", tag = "submissions",
    params(InCampaign, Paging),
    responses((status = 200, body = Submissions))
)]
pub(super) async fn refused(
    site: Shared,
    InQuery(only): InQuery<InCampaign>,
    InQuery(paging): InQuery<Paging>,
) -> Result<Json<Submissions>> {
    let campaign = only.campaign_id;
    page_of(&site, campaign, List::Refused(campaign), paging)
}

/// `campaign` is the one that the list is confined to, if there is one.
fn page_of(
    site: &Site,
    campaign: Option<CampaignId>,
    list: List,
    paging: Paging,
) -> Result<Json<Submissions>> {
    if let Some(id) = campaign {
        site.require_campaign(id)?;
    }
    let Page { total, rows } = site.list(list, paging.rows()?)?;
    let campaigns = site.campaigns()?;

    let mut submissions = Vec::new();
    for submission in &rows {
        let listed = campaigns
            .iter()
            .find(|listed| listed.terms.id == submission.campaign);
        if let Some(listed) = listed {
            submissions.push(public_row(site, submission, &listed.terms)?);
        }
    }
    Ok(Json(Submissions {
        campaign_id: campaign.map(|id| id.to_string()),
        paged: paging.of(total),
        submissions,
    }))
}

/// The submissions and refused commitments of one block.
#[utoipa::path(
    get, path = "/v1/blocks/{block}/submissions", tag = "submissions",
    params(("block" = u64, Path, description = "The block's number.")),
    responses((status = 200, body = InBlock))
)]
pub(super) async fn in_block(site: Shared, InPath(block): InPath<u64>) -> Result<Json<InBlock>> {
    // The cursor comes first: otherwise a block that is read in between would seem to be empty.
    let next_block = site.ledger.cursor()?.unwrap_or_default().0;
    let found = site.ledger.submissions_in(BlockNumber(block))?;
    Ok(Json(InBlock {
        next_block,
        submissions: found.iter().map(brief).collect(),
    }))
}

/// The submission that came first with a fingerprint, if any did.
///
/// A fingerprint is a hash of the code that a patch makes, apart from comments and spacing.
/// `scrutineer patch inspect` prints it.
#[utoipa::path(
    get, path = "/v1/campaigns/{campaign_id}/fingerprints/{fingerprint}", tag = "submissions",
    params(
        ("campaign_id" = String, Path, format = "uuid"),
        ("fingerprint" = String, Path, description = "The fingerprint, as `sha256:HEX`.")
    ),
    responses((status = 200, body = Owner))
)]
pub(super) async fn by_fingerprint(
    site: Shared,
    InPath((id, fingerprint)): InPath<(CampaignId, Digest)>,
) -> Result<Json<Owner>> {
    site.require_campaign(id)?;
    let owner = match site.ledger.fingerprint_owner(id, fingerprint)? {
        Some(owner) => Some(brief(&site.submission(owner)?)),
        None => None,
    };
    Ok(Json(Owner { owner }))
}

fn brief(submission: &Submission) -> Brief {
    Brief {
        id: submission.id.to_string(),
        hotkey: submission.hotkey.to_string(),
        campaign_id: submission.campaign.to_string(),
    }
}
