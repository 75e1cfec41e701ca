//! Patches that a campaign makes public after a delay.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Redirect};
use scrutineer_config::{CampaignId, PatchHash};
use scrutineer_protocol::submission::{Event, Submission};
use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use super::submissions::SubmissionRow;
use super::time;
use crate::host::clock::unix_ms;
use crate::server::error::{ApiError, At, Result};
use crate::server::site::{Shared, Site};

pub(in crate::server) enum Visibility {
    Private,
    /// With the time at which it will be, once that is known.
    NotYet(Option<u64>),
    /// Since when, and at which path.
    Revealed(u64, String),
}

impl Site {
    /// The clock starts once the patch has run, its round is over, and no validator can still be waiting for its bytes.
    pub(in crate::server) fn visibility(&self, submission: &Submission) -> Result<Visibility> {
        let (campaign, head) = (
            self.campaign(submission.campaign)?.terms.clone(),
            self.ledger.head()?,
        );
        let Some((delay_s, hash)) = campaign.intake.reveal_after_s.zip(submission.patch_hash())
        else {
            return Ok(Visibility::Private);
        };
        for claim in self.ledger.claims(campaign.id, hash)? {
            let has_run = matches!(claim.last(), Event::Scored { .. } | Event::Disqualified(_));
            let is_owned = claim
                .first_fetch
                .is_some_and(|first| head.since(first) > campaign.intake.fetch_deadline_blocks);
            if has_run
                && is_owned
                && self
                    .ledger
                    .rounds_of(&claim)?
                    .iter()
                    .all(|round| !round.is_running())
            {
                let (due, path) = (
                    claim.changed_at_ms() + 1000 * u64::from(delay_s),
                    format!("/v1/patches/{}/{hash}", campaign.id),
                );
                return Ok(if due <= unix_ms() {
                    Visibility::Revealed(due, path)
                } else {
                    Visibility::NotYet(Some(due))
                });
            }
        }
        Ok(Visibility::NotYet(None))
    }

    fn public_path(&self, submission: &Submission) -> Result<String> {
        let detail = match self.visibility(submission)? {
            Visibility::Revealed(_, path) => return Ok(path),
            Visibility::Private => json!({"reason": "patch_private"}),
            Visibility::NotYet(due) => {
                json!({"reason": "patch_not_revealed", "reveal_at_unix_ms": due})
            }
        };
        Err(ApiError {
            status: StatusCode::FORBIDDEN,
            detail,
        })
    }

    fn redirect(&self, submission: &Submission) -> Result<Redirect> {
        let root = self
            .settings
            .url
            .as_ref()
            .map_or(String::new(), |_| self.settings.public_url());
        Ok(Redirect::temporary(
            &(root + &self.public_path(submission)?),
        ))
    }
}

#[derive(Serialize, ToSchema)]
pub(super) struct Availability {
    submission: AvailableSubmission,
}

#[derive(Serialize, ToSchema)]
struct AvailableSubmission {
    #[serde(flatten)]
    row: SubmissionRow,
    /// These three are absent where patches are private.
    #[serde(flatten)]
    reveal: Option<Reveal>,
}

#[derive(Serialize, ToSchema)]
struct Reveal {
    patch_reveal_at: Option<String>,
    patch_download_url: Option<String>,
    retrieval_url: Option<String>,
}

/// Whether a patch is public, and when it will be.
#[utoipa::path(get, path = "/v1/campaigns/{campaign_id}/submissions/{patch_hash}/patch-availability", tag = "patches",
    params(("campaign_id" = String, Path, format = "uuid"), ("patch_hash" = String, Path)), responses((status = 200, body = Availability)))]
pub(super) async fn availability(
    site: Shared,
    At((id, hash)): At<(CampaignId, PatchHash)>,
) -> Result<Json<Availability>> {
    let submission = site.by_hash(Some(id), hash)?;
    let known = match site.visibility(&submission)? {
        Visibility::Private => None,
        Visibility::NotYet(due) => Some((due, None)),
        Visibility::Revealed(since, path) => {
            Some((Some(since), Some(site.settings.public_url() + &path)))
        }
    };
    let reveal = known.map(|(at, url)| Reveal {
        patch_reveal_at: at.map(time),
        patch_download_url: url.clone(),
        retrieval_url: url,
    });
    let row = SubmissionRow::of(&site, &submission, &site.campaign(id)?.terms)?;
    Ok(Json(Availability {
        submission: AvailableSubmission { row, reveal },
    }))
}

/// A redirect to a revealed patch. It is 403 with `patch_private` or `patch_not_revealed` for any other.
#[utoipa::path(get, path = "/v1/campaigns/{campaign_id}/submissions/{patch_hash}/patch", tag = "patches",
    params(("campaign_id" = String, Path, format = "uuid"), ("patch_hash" = String, Path)), responses((status = 307)))]
pub(super) async fn patch_in_campaign(
    site: Shared,
    At((id, hash)): At<(CampaignId, PatchHash)>,
) -> Result<Redirect> {
    site.redirect(&site.by_hash(Some(id), hash)?)
}

/// The same, by a submission's id or its patch's hash.
#[utoipa::path(get, path = "/v1/submissions/{id_or_hash}/patch", tag = "patches", params(("id_or_hash" = String, Path)), responses((status = 307)))]
pub(super) async fn patch_by_hash(site: Shared, At(name): At<String>) -> Result<Redirect> {
    site.redirect(&site.by_hash_or_id(&name)?)
}

/// A revealed patch's bytes.
#[utoipa::path(get, path = "/v1/patches/{campaign_id}/{patch_hash}", tag = "patches",
    params(("campaign_id" = String, Path, format = "uuid"), ("patch_hash" = String, Path)), responses((status = 200, content_type = "text/plain")))]
pub(super) async fn public_copy(
    site: Shared,
    At((id, hash)): At<(CampaignId, PatchHash)>,
) -> Result<impl IntoResponse> {
    let submission = site.by_hash(Some(id), hash)?;
    site.public_path(&submission)?;
    let patch = site
        .ledger
        .find_patch(&submission)?
        .ok_or_else(|| ApiError::not_found("patch on this node"))?;
    Ok(([(header::CONTENT_TYPE, "text/plain; charset=utf-8")], patch))
}
