//! The node's signed evidence, and the stored patches that it hands to a campaign's other
//! validators.

use axum::body::Body;
use axum::http::{HeaderMap, Uri, header};
use axum::response::IntoResponse;
use futures::stream::{self, StreamExt};
use scrutineer_config::{CampaignId, Digest, Hotkey, PatchHash};
use scrutineer_evaluator::seal_patch;
use scrutineer_ledger::{LedgerError, Reader};
use scrutineer_protocol::evidence::FileName;
use scrutineer_protocol::panel::Checkpoint;

use crate::remote::evidence::Own;
use crate::server::error::{ApiError, InPath, Result};
use crate::server::site::{Shared, Site};

/// A file of this validator's signed evidence, or one of its checkpoints.
///
/// The name is `head.json`, that of a bundle such as `0000000001.json`, or `checkpoint-HASH.json`.
/// A seat keeps its last four checkpoints, and `HASH` is the file's SHA-256 in hex.
#[utoipa::path(
    get, path = "/v1/evidence/{file}", tag = "evidence",
    params(("file" = String, Path, description = "The file's name.")),
    responses((status = 200, content_type = "application/json", body = Object))
)]
pub(super) async fn file(site: Shared, InPath(name): InPath<String>) -> Result<impl IntoResponse> {
    let body = match Checkpoint::hash_in_name(&name) {
        Some(hash) => checkpoint(site.ledger.clone(), hash)?,
        None => signed_file(&site, &name).await?,
    };
    Ok(([(header::CONTENT_TYPE, "application/json")], body))
}

/// One that is replaced meanwhile comes out short, and fails its reader's check of the hash.
fn checkpoint(ledger: Reader, hash: Digest) -> Result<Body> {
    if !ledger.kept_checkpoints()?.contains(&hash) {
        return Err(no_such_file());
    }
    let pieces = (0..).map_while(move |number| ledger.checkpoint_piece(hash, number).transpose());
    Ok(Body::from_stream(stream::iter(pieces)))
}

async fn signed_file(site: &Site, name: &str) -> Result<Body> {
    let name: FileName = name.parse().map_err(|_| no_such_file())?;
    let signer = site.ledger.evidence_signer()?.ok_or_else(no_such_file)?;
    let first_piece = site.ledger.evidence_piece(signer, name, 0)?;
    match first_piece {
        Some(first) => Ok(from_the_ledger(site.ledger.clone(), signer, name, first)),
        None => from_the_mirror(site, signer, name).await,
    }
}

fn no_such_file() -> ApiError {
    ApiError::not_found("file of evidence")
}

/// A file is stored in pieces, and each is read only when the client is ready for it.
fn from_the_ledger(ledger: Reader, signer: Hotkey, name: FileName, first: Vec<u8>) -> Body {
    let rest =
        (1..).map_while(move |number| later_piece(&ledger, signer, name, number).transpose());
    Body::from_stream(stream::iter([Ok(first)]).chain(stream::iter(rest)))
}

/// `None` at the file's end.
fn later_piece(
    ledger: &Reader,
    signer: Hotkey,
    name: FileName,
    number: u64,
) -> std::result::Result<Option<Vec<u8>>, LedgerError> {
    let piece = ledger.evidence_piece(signer, name, number)?;
    // If the file was shed meanwhile, the answer is broken off, so that a part is not taken for a
    // forged whole.
    let was_shed = piece.is_none() && matches!(ledger.evidence_piece(signer, name, 0), Ok(None));
    if was_shed {
        return Err(LedgerError::Damaged(
            name.to_string(),
            "it has just been shed".into(),
        ));
    }
    Ok(piece)
}

/// For a file that the ledger has shed.
async fn from_the_mirror(site: &Site, signer: Hotkey, name: FileName) -> Result<Body> {
    let own = Own {
        ledger: &site.ledger,
        signer,
        settings: &site.evidence,
    };
    let found = own.shed(name).await;
    let found = found.map_err(|error| ApiError::unavailable("mirror", format!("{error:#}")))?;
    let object = found.ok_or_else(no_such_file)?;
    Ok(Body::from_stream(object.into_stream()))
}

/// A miner's patch, for another validator of the campaign.
///
/// It needs a pass from a validator that the campaign lists, and the patch comes encrypted to that
/// one's sealing key. A validator that is newly listed gets 425. The hotkey in the path is the
/// miner's.
#[utoipa::path(
    get, path = "/v1/peers/patches/{campaign_id}/{hotkey}/{patch_hash}", tag = "evidence",
    params(
        ("campaign_id" = String, Path, format = "uuid"),
        ("hotkey" = String, Path),
        ("patch_hash" = String, Path),
        ("x-scrutineer-pass" = String, Header)
    ),
    responses((status = 200, content_type = "application/octet-stream"))
)]
pub(super) async fn patch_for_a_peer(
    site: Shared,
    InPath((id, miner, hash)): InPath<(CampaignId, Hotkey, PatchHash)>,
    uri: Uri,
    headers: HeaderMap,
) -> Result<impl IntoResponse> {
    let reader = site.pass_holder(&uri, &headers)?;
    let listed = site.campaign(id)?;
    // Its last manifest may be from a stolen hotkey, which the operator has stopped following.
    if !listed.is_in_force {
        return Err(ApiError::forbidden("this node no longer runs the campaign"));
    }

    // A patch is sealed to all of a campaign's validators, so this copy lists only the reader.
    let mut campaign = (*listed.terms).clone();
    campaign
        .validators
        .retain(|validator| validator.hotkey == reader);
    if campaign.validators.is_empty() {
        return Err(ApiError::forbidden(
            "only the campaign's validators may ask for a stored patch",
        ));
    }

    // The bytes must have come from this miner. Otherwise whoever committed another's hash could
    // have a peer supply them. The panel vouches for a winner's, which a seat that joined late has
    // only had from a peer.
    let panel = site.ledger.stored_panel(id)?;
    let submissions = site.ledger.submissions_of_patch(id, hash)?;
    let fetched = submissions.into_iter().find(|submission| {
        let is_crowned = panel.winner(submission.id).is_some();
        submission.hotkey == miner && (submission.was_fetched() || is_crowned)
    });
    let patch = match fetched {
        Some(submission) => site.ledger.find_patch(&submission)?,
        None => None,
    };
    let patch = patch.ok_or_else(|| ApiError::not_found("patch"))?;
    // Last, since this refusal tells the asker that the patch is worth waiting for.
    site.require_notice_is_over(id, reader)?;

    let sealed = seal_patch(&campaign, miner, &patch)
        .map_err(|failure| ApiError::unavailable("sealing keys", failure))?;
    Ok(([(header::CONTENT_TYPE, "application/octet-stream")], sealed))
}
