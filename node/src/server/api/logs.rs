//! A submission's logs, for its own hotkey alone: they quote the patch.

use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;

use axum::Json;
use axum::http::{HeaderMap, StatusCode, Uri};
use scrutineer_config::{CampaignId, PatchHash};
use scrutineer_protocol::submission::{Event, Submission};
use scrutineer_weights::Contender;
use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use crate::server::error::{ApiError, At, Result};
use crate::server::site::{Shared, Site};

/// Of a longer log, this much of the beginning and of the end.
const HALF_LIMIT: u64 = 1 << 20;

impl Site {
    fn logs(&self, id: &str, uri: &Uri, headers: &HeaderMap) -> Result<Vec<(String, PathBuf)>> {
        let (reader, submission) = (self.pass_holder(uri, headers)?, self.by_hash_or_id(id)?);
        if reader != submission.hotkey {
            return Err(ApiError::forbidden(
                "only the submission's own hotkey may read its logs",
            ));
        }
        // Build logs are named for the patch, and whoever commits another's hash gets no further than the gates.
        let built = submission
            .patch_hash()
            .filter(|_| submission.has_reached(|event| matches!(event, Event::Building {})));
        let paths = built
            .into_iter()
            .flat_map(|hash| self.evaluator.build_logs(submission.campaign, hash));
        let mut logs = Vec::from_iter(
            ["build", "imports"]
                .map(String::from)
                .into_iter()
                .zip(paths),
        );
        for round in self.ledger.rounds_of(&submission)? {
            for (start, step) in (1..)
                .zip(&round.steps)
                .filter(|(_, it)| it.contender == Contender::Entry(submission.id))
            {
                let name = format!("round-{}-start-{start}", round.ordinal);
                let [priming, own, _scorer] = self.evaluator.start_logs(&round.job_name(start));
                logs.push((format!("{name}-priming"), priming));
                // A patch could print the held-out prompts.
                logs.extend((!step.is_held_out()).then_some((name, own)));
            }
        }
        logs.retain(|(_, path)| path.exists());
        Ok(logs)
    }
}

#[derive(Serialize, ToSchema)]
pub(super) struct Logs {
    logs: Vec<Log>,
}

#[derive(Serialize, ToSchema)]
struct Log {
    name: String,
}

fn private(submission: Result<Submission>) -> ApiError {
    let refusal = |it: Submission| json!({"reason": "build_log_private", "logs": format!("/v1/submissions/{}/logs", it.id)});
    submission.map_or_else(
        |error| error,
        |it| ApiError {
            status: StatusCode::FORBIDDEN,
            detail: refusal(it),
        },
    )
}

/// Always 403, as in the reference: a build's log quotes the patch.
#[utoipa::path(get, path = "/v1/campaigns/{campaign_id}/submissions/{patch_hash}/build-log", tag = "logs",
    params(("campaign_id" = String, Path, format = "uuid"), ("patch_hash" = String, Path)))]
pub(super) async fn build_log_in_campaign(
    site: Shared,
    At((id, hash)): At<(CampaignId, PatchHash)>,
) -> ApiError {
    private(site.by_hash(Some(id), hash))
}

/// The same, by a submission's id or its patch's hash.
#[utoipa::path(get, path = "/v1/submissions/{id_or_hash}/build-log", tag = "logs", params(("id_or_hash" = String, Path)))]
pub(super) async fn build_log(site: Shared, At(name): At<String>) -> ApiError {
    private(site.by_hash_or_id(&name))
}

/// The names of a submission's logs. It needs a pass from the submission's hotkey.
#[utoipa::path(get, path = "/v1/submissions/{id_or_hash}/logs", tag = "logs",
    params(("id_or_hash" = String, Path), ("x-scrutineer-pass" = String, Header)), responses((status = 200, body = Logs)))]
pub(super) async fn list_logs(
    site: Shared,
    At(id): At<String>,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Json<Logs>> {
    Ok(Json(Logs {
        logs: site
            .logs(&id, &uri, &headers)?
            .into_iter()
            .map(|(name, _)| Log { name })
            .collect(),
    }))
}

/// One log, with the same pass.
#[utoipa::path(get, path = "/v1/submissions/{id_or_hash}/logs/{name}", tag = "logs",
    params(("id_or_hash" = String, Path), ("name" = String, Path), ("x-scrutineer-pass" = String, Header)),
    responses((status = 200, content_type = "application/octet-stream")))]
pub(super) async fn read_log(
    site: Shared,
    At((id, name)): At<(String, String)>,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Vec<u8>> {
    let log = site
        .logs(&id, &uri, &headers)?
        .into_iter()
        .find(|(known, _)| *known == name);
    let (_, path) = log.ok_or_else(|| ApiError::not_found("log"))?;
    let read = tokio::task::spawn_blocking(|| both_ends(path))
        .await
        .unwrap_or_else(|panic| Err(panic.into()));
    read.map_err(|error| ApiError::unavailable("logs", error))
}

fn both_ends(path: PathBuf) -> std::io::Result<Vec<u8>> {
    let (mut file, mut log) = (std::fs::File::open(path)?, Vec::new());
    let left_out = file.metadata()?.len().saturating_sub(2 * HALF_LIMIT);
    file.by_ref().take(HALF_LIMIT).read_to_end(&mut log)?;
    if left_out > 0 {
        log.extend(format!("\n[{left_out} bytes are left out]\n").bytes());
        file.seek(SeekFrom::Start(HALF_LIMIT + left_out))?;
    }
    file.take(HALF_LIMIT).read_to_end(&mut log).map(|_| log)
}
