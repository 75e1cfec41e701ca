//! The leader's tree of a campaign whose gains stack.

use axum::Json;
use axum::http::StatusCode;
use scrutineer_config::CampaignId;
use scrutineer_protocol::api::stacking::TreeView;

use crate::server::error::{ApiError, InPath, Result};
use crate::server::site::Shared;

/// The leader's tree, and all the winners that it takes to make its files.
///
/// It has only the winners that the panel has crowned. Each one's patch is at
/// `/v1/patches/{campaign_id}/{patch_hash}`, and `scrutineer checkout` merges them.
///
/// It is 404 in a campaign whose gains do not stack, and while this validator has yet to learn the
/// panel's standing.
#[utoipa::path(
    get, path = "/v1/campaigns/{campaign_id}/tree", tag = "campaigns",
    params(("campaign_id" = String, Path, format = "uuid")),
    responses((status = 200, body = TreeView))
)]
pub(super) async fn tree(site: Shared, InPath(id): InPath<CampaignId>) -> Result<Json<TreeView>> {
    let listed = site.campaign(id)?;
    if let Some(view) = site.ledger.tree_view(&listed.terms)? {
        return Ok(Json(view));
    }
    let why = if listed.terms.emission.stacks {
        "this validator has yet to learn the campaign's winners; ask another, or try again later"
    } else {
        "gains do not stack in this campaign, so it has no tree; write patches on its baseline"
    };
    Err(ApiError::new(StatusCode::NOT_FOUND, why))
}
