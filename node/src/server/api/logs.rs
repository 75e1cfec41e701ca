//! A submission's logs, for its own hotkey alone: they quote the patch.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;

use axum::Json;
use axum::http::{HeaderMap, Uri};
use scrutineer_config::{Campaign, CampaignId, PatchHash, SubmissionId};
use scrutineer_protocol::api::logs::{Log, Logs};
use scrutineer_protocol::api::refusals::Detail;
use scrutineer_protocol::placement::Build;
use scrutineer_protocol::round::Round;
use scrutineer_protocol::submission::{Event, Submission};
use scrutineer_weights::Contender;

use crate::server::error::{ApiError, InPath, Result};
use crate::server::site::{Shared, Site};
use crate::server::tree_view::Published;

/// Of a longer log, this much of the beginning and of the end.
const HALF_LIMIT: u64 = 1 << 20;

struct LogFile {
    name: String,
    path: PathBuf,
}

/// Always 403, since a build's log quotes the patch.
///
/// The refusal has the `reason` `build_log_private`. Its `logs` is the path at which the
/// submission's own hotkey can list its logs.
#[utoipa::path(
    get, path = "/v1/campaigns/{campaign_id}/submissions/{patch_hash}/build-log", tag = "logs",
    params(("campaign_id" = String, Path, format = "uuid"), ("patch_hash" = String, Path))
)]
pub(super) async fn build_log_in_campaign(
    site: Shared,
    InPath((id, hash)): InPath<(CampaignId, PatchHash)>,
) -> ApiError {
    refuse_build_log(site.by_hash(Some(id), hash))
}

/// Always 403, since a build's log quotes the patch.
///
/// The refusal has the `reason` `build_log_private`. Its `logs` is the path at which the
/// submission's own hotkey can list its logs.
#[utoipa::path(
    get, path = "/v1/submissions/{id_or_hash}/build-log", tag = "logs",
    params(("id_or_hash" = String, Path))
)]
pub(super) async fn build_log(site: Shared, InPath(name): InPath<String>) -> ApiError {
    refuse_build_log(site.by_hash_or_id(&name))
}

fn refuse_build_log(found: Result<Submission>) -> ApiError {
    match found {
        Ok(submission) => ApiError::withheld(Detail::BuildLog {
            logs: format!("/v1/submissions/{}/logs", submission.id),
            reason: "build_log_private",
        }),
        Err(error) => error,
    }
}

/// The names of a submission's logs.
///
/// It needs a pass from the submission's hotkey, since logs quote the patch.
///
/// `build` and `imports` are the logs of its build and of its import check. `round-N-start-M` is
/// that of a start of its engine, and `round-N-start-M-priming` that of the untimed start before
/// it, which filled its caches.
///
/// A start on held-out prompts is left out, because a patch could print them. One that fails is
/// repeated on public prompts, so that its miner has a log. The baseline's logs, and those of a
/// winner's later rounds, are not served.
///
/// Where gains stack, a patch is built once for each tree that it is tried on. `build` and `imports`
/// are then of the newest, and `build-N` and `imports-N` of earlier ones, counted from 1. A log from
/// a tree with a winner that the panel has not crowned is left out, since it could quote that winner.
#[utoipa::path(
    get, path = "/v1/submissions/{id_or_hash}/logs", tag = "logs",
    params(("id_or_hash" = String, Path), ("x-scrutineer-pass" = String, Header)),
    responses((status = 200, body = Logs))
)]
pub(super) async fn list_logs(
    site: Shared,
    InPath(id): InPath<String>,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Json<Logs>> {
    let files = own_logs(&site, &id, &uri, &headers)?;
    let logs = files
        .into_iter()
        .map(|file| Log { name: file.name })
        .collect();
    Ok(Json(Logs { logs }))
}

/// One of a submission's logs.
///
/// It needs a pass from the submission's hotkey. Of a log over 2 MiB, the first and the last MiB
/// are sent.
#[utoipa::path(
    get, path = "/v1/submissions/{id_or_hash}/logs/{name}", tag = "logs",
    params(
        ("id_or_hash" = String, Path),
        ("name" = String, Path, description = "A name from the list of its logs."),
        ("x-scrutineer-pass" = String, Header)
    ),
    responses((status = 200, content_type = "application/octet-stream"))
)]
pub(super) async fn read_log(
    site: Shared,
    InPath((id, name)): InPath<(String, String)>,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Vec<u8>> {
    let files = own_logs(&site, &id, &uri, &headers)?;
    let file = files.into_iter().find(|file| file.name == name);
    let path = file.ok_or_else(|| ApiError::not_found("log"))?.path;
    let read = tokio::task::spawn_blocking(|| both_ends(path))
        .await
        .unwrap_or_else(|panic| Err(panic.into()));
    read.map_err(|error| ApiError::unavailable("logs", error))
}

/// Those that are on this host, if the request has a pass from the submission's hotkey.
fn own_logs(site: &Site, id: &str, uri: &Uri, headers: &HeaderMap) -> Result<Vec<LogFile>> {
    let reader = site.pass_holder(uri, headers)?;
    let submission = site.by_hash_or_id(id)?;
    if reader != submission.hotkey {
        return Err(ApiError::forbidden(
            "only the submission's own hotkey may read its logs",
        ));
    }

    let campaign = site.campaign(submission.campaign)?;
    let embargo = site.embargo(submission.campaign)?;
    let mut rounds = site.ledger.rounds_of(&submission)?;
    rounds.retain(|round| !embargo.hides_round(round.ordinal));

    let mut logs = if campaign.terms.emission.stacks {
        logs_on_public_trees(site, &submission, &campaign.terms, &rounds)?
    } else {
        logs_on_the_baseline(site, &submission, &rounds)
    };
    logs.retain(|log| log.path.exists());
    Ok(logs)
}

fn logs_on_the_baseline(site: &Site, submission: &Submission, rounds: &[Round]) -> Vec<LogFile> {
    let mut logs = Vec::new();
    // Build logs are named for the patch, and whoever commits another's hash gets no further than
    // the gates.
    let has_reached_a_build = submission.has_reached(|event| matches!(event, Event::Building {}));
    if let Some(hash) = submission.patch_hash().filter(|_| has_reached_a_build) {
        logs.extend(logs_of_a_build(site, submission.campaign, hash, ""));
    }
    for round in rounds {
        logs.extend(logs_of_starts(site, submission, round));
    }
    logs
}

/// Where gains stack, a patch can print the code of any winner in its tree.
fn logs_on_public_trees(
    site: &Site,
    submission: &Submission,
    campaign: &Campaign,
    rounds: &[Round],
) -> Result<Vec<LogFile>> {
    let mut logs = Vec::new();
    if !site.is_written_on_public_code(submission, campaign)? {
        return Ok(logs);
    }
    let published = site.published(campaign)?;
    let builds = site.ledger.builds(submission)?;

    // A second build would tell how a withheld round went.
    let is_sealed = site.embargo(campaign.id)?.is_sealed(submission.id);
    for (index, build) in builds.iter().enumerate() {
        if is_sealed || !published.has_all_of(&build.onto) {
            continue;
        }
        let number = index + 1;
        let suffix = if number == builds.len() {
            String::new()
        } else {
            format!("-{number}")
        };
        logs.extend(logs_of_a_build(site, campaign.id, build.files, &suffix));
    }

    for round in rounds {
        let top = round.entrants.beneath(submission.id);
        if top.is_none() || are_all_public(&builds, top, &published) {
            logs.extend(logs_of_starts(site, submission, round));
        }
    }
    Ok(logs)
}

/// Of the builds on a tree with this top. A winner that is crowned now may have lain on one that
/// never was, so the top alone does not tell.
fn are_all_public(builds: &[Build], top: Option<SubmissionId>, published: &Published) -> bool {
    let trees = builds.iter().map(|build| &build.onto);
    let trees = Vec::from_iter(trees.filter(|tree| tree.top() == top));
    !trees.is_empty() && trees.iter().all(|tree| published.has_all_of(tree))
}

fn logs_of_a_build(
    site: &Site,
    campaign: CampaignId,
    files: PatchHash,
    suffix: &str,
) -> [LogFile; 2] {
    let [build, imports] = site.evaluator.build_logs(campaign, files);
    [
        LogFile {
            name: format!("build{suffix}"),
            path: build,
        },
        LogFile {
            name: format!("imports{suffix}"),
            path: imports,
        },
    ]
}

fn logs_of_starts(site: &Site, submission: &Submission, round: &Round) -> Vec<LogFile> {
    let mut logs = Vec::new();
    for (start, step) in (1..).zip(&round.steps) {
        if step.contender != Contender::Entry(submission.id) {
            continue;
        }
        let name = format!("round-{}-start-{start}", round.ordinal);
        let [priming, timed, _scorer] = site.evaluator.start_logs(&round.job_name(start));
        logs.push(LogFile {
            name: format!("{name}-priming"),
            path: priming,
        });
        // A patch could print the held-out prompts.
        if !step.is_held_out() {
            logs.push(LogFile { name, path: timed });
        }
    }
    logs
}

fn both_ends(path: PathBuf) -> std::io::Result<Vec<u8>> {
    let mut file = File::open(path)?;
    let left_out = file.metadata()?.len().saturating_sub(2 * HALF_LIMIT);

    let mut log = Vec::new();
    file.by_ref().take(HALF_LIMIT).read_to_end(&mut log)?;
    if left_out > 0 {
        log.extend(format!("\n[{left_out} bytes are left out]\n").bytes());
        file.seek(SeekFrom::Start(HALF_LIMIT + left_out))?;
    }
    file.take(HALF_LIMIT).read_to_end(&mut log)?;
    Ok(log)
}
