//! The node's signed evidence, and the stored patches that it hands to a campaign's other validators.

use axum::body::Body;
use axum::http::{HeaderMap, Uri, header};
use axum::response::IntoResponse;
use futures::stream::{self, StreamExt};
use scrutineer_config::{CampaignId, Hotkey, PatchHash};
use scrutineer_evaluator::seal_patch;
use scrutineer_ledger::LedgerError;
use scrutineer_protocol::evidence::FileName;

use crate::remote::evidence::Own;
use crate::server::error::{ApiError, At, Result};
use crate::server::site::Shared;

/// A file of this validator's evidence: `head.json`, or a bundle such as `0000000001.json`.
#[utoipa::path(get, path = "/v1/evidence/{file}", tag = "evidence", params(("file" = String, Path)),
    responses((status = 200, content_type = "application/json", body = Object)))]
pub(super) async fn file(site: Shared, At(name): At<String>) -> Result<impl IntoResponse> {
    let absent = || ApiError::not_found("file of evidence");
    let (name, ledger): (FileName, _) = (name.parse().map_err(|_| absent())?, site.ledger.clone());
    let signer = ledger.evidence_signer()?.ok_or_else(absent)?;
    let body = match ledger.evidence_piece(signer, name, 0)? {
        Some(first) => {
            let rest =
                (1..).map_while(
                    move |piece| match ledger.evidence_piece(signer, name, piece) {
                        // It was shed in the middle. The answer is broken off, so that a part is not taken for a forged whole.
                        Ok(None)
                            if ledger
                                .evidence_piece(signer, name, 0)
                                .is_ok_and(|it| it.is_none()) =>
                        {
                            Some(Err(LedgerError::Damaged(
                                name.to_string(),
                                "it has just been shed".into(),
                            )))
                        }
                        outcome => outcome.transpose(),
                    },
                );
            Body::from_stream(stream::iter([Ok(first)]).chain(stream::iter(rest)))
        }
        None => {
            let shed = Own {
                ledger: &ledger,
                signer,
                settings: &site.evidence,
            }
            .shed(name)
            .await;
            let shed =
                shed.map_err(|error| ApiError::unavailable("mirror", format!("{error:#}")))?;
            Body::from_stream(shed.ok_or_else(absent)?.into_stream())
        }
    };
    Ok(([(header::CONTENT_TYPE, "application/json")], body))
}

/// A patch that this miner's commitment brought, sealed to the validator that asks. The campaign must list it.
#[utoipa::path(get, path = "/v1/peers/patches/{campaign_id}/{hotkey}/{patch_hash}", tag = "evidence",
    params(("campaign_id" = String, Path, format = "uuid"), ("hotkey" = String, Path), ("patch_hash" = String, Path), ("x-scrutineer-pass" = String, Header)),
    responses((status = 200, content_type = "application/octet-stream")))]
pub(super) async fn patch_for_a_peer(
    site: Shared,
    At((id, miner, hash)): At<(CampaignId, Hotkey, PatchHash)>,
    uri: Uri,
    headers: HeaderMap,
) -> Result<impl IntoResponse> {
    let (reader, mut campaign) = (
        site.pass_holder(&uri, &headers)?,
        (*site.campaign(id)?.terms).clone(),
    );
    campaign
        .validators
        .retain(|validator| validator.hotkey == reader);
    if campaign.validators.is_empty() {
        return Err(ApiError::forbidden(
            "only the campaign's validators may ask for a stored patch",
        ));
    }
    // Otherwise whoever committed another's hash could have a peer supply the bytes.
    let claim = site
        .ledger
        .claims(id, hash)?
        .into_iter()
        .find(|claim| claim.hotkey == miner && claim.was_fetched());
    let patch = claim
        .map(|claim| site.ledger.find_patch(&claim))
        .transpose()?
        .flatten();
    let sealed = seal_patch(
        &campaign,
        miner,
        &patch.ok_or_else(|| ApiError::not_found("patch"))?,
    );
    let sealed = sealed.map_err(|failure| ApiError::unavailable("sealing keys", failure))?;
    Ok(([(header::CONTENT_TYPE, "application/octet-stream")], sealed))
}
