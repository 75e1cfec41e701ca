//! What anyone may know of a submission. Its URL and its patch are no part of that.

use axum::Json;
use axum::http::{HeaderMap, StatusCode, Uri};
use scrutineer_config::{BlockNumber, Campaign, CampaignId, Digest, Hotkey, PatchHash};
use scrutineer_ledger::{Defence, List, Page};
use scrutineer_protocol::disclosure::{Disclosure, digest_of};
use scrutineer_protocol::submission::{Event, Logged, Submission};
use scrutineer_weights::Confirmation;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema};

use super::campaigns::patch_visibility;
use super::paging::{Paged, Paging};
use super::reveal::Visibility;
use super::time;
use crate::server::error::{ApiError, Asked, At, Result};
use crate::server::progress::{Place, Queue};
use crate::server::round_view::shows_figures;
use crate::server::site::{Shared, Site};

#[derive(Serialize, ToSchema)]
pub(in crate::server) struct SubmissionRow {
    id: String,
    campaign_id: String,
    /// Null where the commitment could not be read.
    patch_hash: Option<String>,
    hotkey: String,
    baseline_commit: Option<String>,
    commit_block: u64,
    /// When the node read the commitment.
    committed_at: String,
    engine_image_ref: Option<String>,
    latest_state: String,
    round: Option<RoundMark>,
    patch_visibility: Value,
    score: Option<f64>,
    reason: Option<&'static str>,
    message: Option<&'static str>,
    /// Empty where it could quote a private patch, unless the submission's hotkey has signed the request.
    detail: Option<String>,
    next_step: Option<&'static str>,
    /// What the log says went wrong. It is as private as `detail`.
    cause: Option<Value>,
    patch_fingerprint: Option<String>,
    similar_to: Option<Value>,
}

/// Its newest round, unless it has been sent back from that.
#[derive(Clone, Serialize, ToSchema)]
struct RoundMark {
    round_id: String,
    ordinal: u64,
    status: String,
    score: Option<f64>,
    disqualify_reason: Option<&'static str>,
}

pub(super) fn image_of(submission: &Submission) -> Option<String> {
    let built = |logged: &Logged| {
        if let Event::Built { image_ref, .. } = &logged.event {
            Some(digest_of(image_ref))
        } else {
            None
        }
    };
    submission.log().filter_map(built).last()
}

impl SubmissionRow {
    pub fn of(site: &Site, submission: &Submission, campaign: &Campaign) -> Result<Self> {
        // Of all that a row shows, only a failure depends on its reader.
        let has_failed = submission.last().failure().is_some();
        let disclosure = if has_failed {
            site.disclosure(submission, None)?
        } else {
            Disclosure::LEAST
        };
        Self::disclosing(disclosure, site, submission, campaign)
    }

    fn disclosing(
        disclosure: Disclosure,
        site: &Site,
        submission: &Submission,
        campaign: &Campaign,
    ) -> Result<Self> {
        let last = &disclosure.event(submission, submission.last());
        let failure = last.failure();
        let is_in_a_round = matches!(
            last,
            Event::RoundAssigned { .. } | Event::Scored { .. } | Event::Disqualified(_)
        );
        let round = submission
            .ordinals()
            .last()
            .filter(|_| is_in_a_round)
            .map(|ordinal| RoundMark {
                round_id: format!("{}-{ordinal}", campaign.id),
                ordinal,
                status: if last.is_settled() {
                    last.state()
                } else {
                    "running".into()
                },
                score: last.score(),
                disqualify_reason: failure.map(|failure| failure.reason.code()),
            });
        let defence = site.ledger.defence(submission)?.map(
            |Defence {
                 ordinal,
                 score,
                 reason,
             }| RoundMark {
                round_id: format!("{}-{ordinal}", campaign.id),
                ordinal,
                status: if score.is_some() {
                    "scored"
                } else {
                    "disqualified"
                }
                .into(),
                score,
                disqualify_reason: reason.map(|reason| reason.code()),
            },
        );
        Ok(Self {
            id: submission.id.to_string(),
            campaign_id: campaign.id.to_string(),
            patch_hash: submission.patch_hash().map(|hash| hash.to_string()),
            hotkey: submission.hotkey.to_string(),
            baseline_commit: submission
                .commitment
                .as_ref()
                .map(|commitment| commitment.baseline_commit.to_string()),
            commit_block: submission.id.block.0,
            committed_at: time(submission.committed_at_ms()),
            engine_image_ref: image_of(submission),
            latest_state: last.state(),
            round: defence.or(round),
            patch_visibility: patch_visibility(campaign),
            score: last.score(),
            reason: failure.map(|failure| failure.reason.code()),
            message: failure.map(|failure| failure.reason.sentence()),
            detail: failure.map(|failure| failure.detail.clone()),
            next_step: failure.map(|failure| failure.reason.advice()),
            cause: failure.and_then(|failure| Some(json!(failure.cause.as_ref()?))),
            patch_fingerprint: submission
                .fingerprint
                .map(|fingerprint| fingerprint.to_string()),
            similar_to: submission.similar_to.map(|likeness| json!(likeness)),
        })
    }
}

/// Where a submission stands now.
pub(in crate::server) struct Standing {
    pub submission: Submission,
    /// A score is published before its confirmation, which may still undo it.
    pub is_final: bool,
    pub leads: bool,
    pub confirmation: Option<Confirmation>,
    pub place: Option<Place>,
}

impl Site {
    /// `reader` is the hotkey that has signed the request, if one has.
    pub(in crate::server) fn disclosure(
        &self,
        submission: &Submission,
        reader: Option<Hotkey>,
    ) -> Result<Disclosure> {
        let patch_words = reader == Some(submission.hotkey)
            || matches!(self.visibility(submission)?, Visibility::Revealed(..));

        let mut figures = self
            .campaign(submission.campaign)?
            .terms
            .workload
            .held_out
            .is_none();
        if !figures && let Some(ordinal) = submission.ordinals().last() {
            let round = self.ledger.round(submission.campaign, ordinal)?;
            figures = round.is_some_and(|round| shows_figures(&round, submission.id));
        }
        Ok(Disclosure {
            patch_words,
            figures,
        })
    }

    /// A request needs no pass, but one that it carries must be good.
    fn reader(&self, uri: &Uri, headers: &HeaderMap) -> Result<Option<Hotkey>> {
        headers
            .contains_key("x-scrutineer-pass")
            .then(|| self.pass_holder(uri, headers))
            .transpose()
    }

    pub(in crate::server) fn standing(&self, before: Submission) -> Result<Standing> {
        let (ledger, campaign) = (&self.ledger, self.campaign(before.campaign)?);
        let round = before
            .ordinals()
            .last()
            .map(|ordinal| ledger.round(before.campaign, ordinal))
            .transpose()?
            .flatten();
        // A round ends in one write with its verdicts, which may have come since the first read.
        let submission = ledger.submission(before.id)?;
        let is_final = before == submission
            && submission.last().is_settled()
            && !round.iter().any(|it| it.is_running());
        let mut confirmations = round
            .into_iter()
            .flat_map(|round| round.judgement.confirmations);
        let place =
            || Queue::read(ledger, &campaign.terms, self.block_time)?.place_of(ledger, &submission);
        Ok(Standing {
            is_final,
            leads: self
                .leader(&campaign.terms)?
                .is_some_and(|leader| leader.submission == submission.id),
            confirmation: confirmations
                .rfind(|confirmation| confirmation.challenger == submission.id),
            place: (!is_final && campaign.is_in_force)
                .then(place)
                .transpose()?,
            submission,
        })
    }

    /// The newest submission with the best claim to the patch.
    pub(in crate::server) fn by_hash(
        &self,
        campaign: Option<CampaignId>,
        hash: PatchHash,
    ) -> Result<Submission> {
        let mut claims = self.ledger.shown(hash)?;
        claims.retain(|(_, claim)| campaign.is_none_or(|id| id == claim.campaign));
        let best = claims.iter().map(|(rank, _)| *rank).max();
        claims.retain(|(rank, _)| Some(*rank) == best);
        match claims.pop() {
            None => Err(ApiError::not_found("submission")),
            Some(_) if !claims.is_empty() => Err(ApiError::new(
                StatusCode::CONFLICT,
                "that patch is in several campaigns",
            )),
            Some((_, submission)) => Ok(submission),
        }
    }

    pub(super) fn by_hash_or_id(&self, name: &str) -> Result<Submission> {
        match name.parse() {
            Ok(id) => self.submission(id),
            Err(_) => self.by_hash(None, name.parse().map_err(ApiError::invalid)?),
        }
    }

    fn rows(&self, list: List, paging: Paging) -> Result<(Paged, Vec<SubmissionRow>)> {
        let (Page { total, rows }, campaigns) =
            (self.ledger.list(list, paging.rows()?)?, self.campaigns()?);
        let row = |it: &Submission| {
            Some(SubmissionRow::of(
                self,
                it,
                &campaigns
                    .iter()
                    .find(|its| its.terms.id == it.campaign)?
                    .terms,
            ))
        };
        Ok((
            paging.of(total),
            rows.iter().filter_map(row).collect::<Result<_>>()?,
        ))
    }
}

#[derive(Serialize, ToSchema)]
pub(super) struct SubmissionView {
    submission: SubmissionRow,
    latest_state: String,
    /// One, for its way through the gates and the build.
    jobs: Vec<JobView>,
    events: Vec<EventView>,
    round: Option<RoundMark>,
    /// It has a verdict, and its round is over.
    is_final: bool,
    leads: bool,
    /// Of its claim to the lead.
    confirmation: Option<Value>,
    queue: Option<Place>,
}

#[derive(Serialize, ToSchema)]
struct JobView {
    status: &'static str,
    last_error: Option<&'static str>,
    phase: Option<String>,
    phase_started_at: Option<String>,
    heartbeat_at: Option<String>,
    progress: Option<Value>,
}

#[derive(Serialize, ToSchema)]
struct EventView {
    state: String,
    evidence_ref: Option<String>,
    detail: Value,
    created_at: String,
    unix_ms: u64,
}

fn view(
    site: &Site,
    submission: Submission,
    reader: Option<Hotkey>,
) -> Result<Json<SubmissionView>> {
    let Standing {
        submission,
        is_final,
        leads,
        confirmation,
        place,
    } = site.standing(submission)?;
    let disclosure = site.disclosure(&submission, reader)?;
    let campaign = site.campaign(submission.campaign)?;
    let row = SubmissionRow::disclosing(disclosure, site, &submission, &campaign.terms)?;
    let last = submission.last();
    let event = |Logged { unix_ms, event }: &Logged| {
        let mut detail = json!(disclosure.event(&submission, event))["detail"].take();
        if let Event::Committed { .. } = event {
            detail["patch_fingerprint"] = json!(submission.fingerprint);
        }
        EventView {
            state: event.state(),
            evidence_ref: None,
            detail,
            created_at: time(*unix_ms),
            unix_ms: *unix_ms,
        }
    };
    let status = match last {
        Event::Rejected(_) => "failed",
        _ if submission.has_reached(|event| matches!(event, Event::Built { .. })) => "done",
        Event::Committed { .. } | Event::Verified { .. } | Event::InfraFailed(_) => "pending",
        _ => "running",
    };
    let is_running = status == "running";
    let job = JobView {
        status,
        last_error: row.reason.filter(|_| status != "done"),
        phase: is_running.then(|| last.state()),
        phase_started_at: is_running.then(|| time(submission.changed_at_ms())),
        heartbeat_at: site.ledger.read_at()?.filter(|_| is_running).map(time),
        progress: None,
    };
    Ok(Json(SubmissionView {
        latest_state: last.state(),
        jobs: vec![job],
        events: submission.log().map(event).collect(),
        round: row.round.clone(),
        is_final,
        leads,
        confirmation: confirmation.map(|confirmation| json!(confirmation)),
        queue: place,
        submission: row,
    }))
}

/// A submission and its events. Where a patch was committed more than once, it is its owner's newest.
/// With a pass from its hotkey, the answer has the patch's own words too.
#[utoipa::path(get, path = "/v1/campaigns/{campaign_id}/submissions/{patch_hash}", tag = "submissions",
    params(("campaign_id" = String, Path, format = "uuid"), ("patch_hash" = String, Path)), responses((status = 200, body = SubmissionView)))]
pub(super) async fn in_campaign(
    site: Shared,
    At((id, hash)): At<(CampaignId, PatchHash)>,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Json<SubmissionView>> {
    view(
        &site,
        site.by_hash(Some(id), hash)?,
        site.reader(&uri, &headers)?,
    )
}

/// A submission by its id or its patch's hash. It is 409 for a hash that is in several campaigns.
#[utoipa::path(get, path = "/v1/submissions/{id_or_hash}", tag = "submissions",
    params(("id_or_hash" = String, Path)), responses((status = 200, body = SubmissionView)))]
pub(super) async fn by_hash_or_id(
    site: Shared,
    At(name): At<String>,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Json<SubmissionView>> {
    view(
        &site,
        site.by_hash_or_id(&name)?,
        site.reader(&uri, &headers)?,
    )
}

#[derive(Serialize, ToSchema)]
pub(super) struct Submissions {
    campaign_id: Option<String>,
    #[serde(flatten)]
    paged: Paged,
    submissions: Vec<SubmissionRow>,
}

fn page(
    site: &Site,
    campaign: Option<CampaignId>,
    list: List,
    paging: Paging,
) -> Result<Json<Submissions>> {
    let (_, (paged, submissions)) = (
        campaign.map(|id| site.campaign(id)).transpose()?,
        site.rows(list, paging)?,
    );
    Ok(Json(Submissions {
        campaign_id: campaign.map(|id| id.to_string()),
        paged,
        submissions,
    }))
}

/// The submissions that intake accepted, newest first.
#[utoipa::path(get, path = "/v1/campaigns/{campaign_id}/submissions", tag = "submissions",
    params(("campaign_id" = String, Path, format = "uuid"), Paging), responses((status = 200, body = Submissions)))]
pub(super) async fn of_campaign(
    site: Shared,
    At(id): At<CampaignId>,
    Asked(paging): Asked<Paging>,
) -> Result<Json<Submissions>> {
    page(&site, Some(id), List::Campaign(id), paging)
}

/// A hotkey's submissions and refused commitments in all campaigns, newest first.
#[utoipa::path(get, path = "/v1/hotkeys/{hotkey}/submissions", tag = "submissions",
    params(("hotkey" = String, Path), Paging), responses((status = 200, body = Submissions)))]
pub(super) async fn of_hotkey(
    site: Shared,
    At(hotkey): At<Hotkey>,
    Asked(paging): Asked<Paging>,
) -> Result<Json<Submissions>> {
    page(&site, None, List::Hotkey(hotkey), paging)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct InCampaign {
    #[param(value_type = Option<String>, format = "uuid", nullable = false)]
    campaign_id: Option<CampaignId>,
}

/// The commitments that intake refused, each with its reason, newest first.
#[utoipa::path(get, path = "/v1/refused-commitments", tag = "submissions",
    params(InCampaign, Paging), responses((status = 200, body = Submissions)))]
pub(super) async fn refused(
    site: Shared,
    Asked(only): Asked<InCampaign>,
    Asked(paging): Asked<Paging>,
) -> Result<Json<Submissions>> {
    page(
        &site,
        only.campaign_id,
        List::Refused(only.campaign_id),
        paging,
    )
}

#[derive(Serialize, ToSchema)]
struct Brief {
    id: String,
    hotkey: String,
    campaign_id: String,
}

fn brief(submission: &Submission) -> Brief {
    Brief {
        id: submission.id.to_string(),
        hotkey: submission.hotkey.to_string(),
        campaign_id: submission.campaign.to_string(),
    }
}

#[derive(Serialize, ToSchema)]
pub(super) struct InBlock {
    /// It tells a block with no submission from one that the node has yet to read.
    next_block: u64,
    submissions: Vec<Brief>,
}

/// The submissions and refused commitments of one block.
#[utoipa::path(get, path = "/v1/blocks/{block}/submissions", tag = "submissions",
    params(("block" = u64, Path)), responses((status = 200, body = InBlock)))]
pub(super) async fn in_block(site: Shared, At(block): At<u64>) -> Result<Json<InBlock>> {
    let next_block = site.ledger.cursor()?.unwrap_or_default().0;
    Ok(Json(InBlock {
        next_block,
        submissions: site
            .ledger
            .submissions_in(BlockNumber(block))?
            .iter()
            .map(brief)
            .collect(),
    }))
}

#[derive(Serialize, ToSchema)]
pub(super) struct Owner {
    owner: Option<Brief>,
}

/// The submission that came first with a fingerprint, if any did.
#[utoipa::path(get, path = "/v1/campaigns/{campaign_id}/fingerprints/{fingerprint}", tag = "submissions",
    params(("campaign_id" = String, Path, format = "uuid"), ("fingerprint" = String, Path)), responses((status = 200, body = Owner)))]
pub(super) async fn by_fingerprint(
    site: Shared,
    At((id, fingerprint)): At<(CampaignId, Digest)>,
) -> Result<Json<Owner>> {
    let owner = site
        .ledger
        .fingerprint_owner(site.campaign(id)?.terms.id, fingerprint)?;
    Ok(Json(Owner {
        owner: owner
            .map(|id| site.submission(id))
            .transpose()?
            .as_ref()
            .map(brief),
    }))
}
