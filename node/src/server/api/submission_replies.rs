//! Fills the replies that describe one submission, with no more than their reader may see.

use scrutineer_config::{Campaign, CampaignId, Hotkey};
use scrutineer_ledger::Defence;
use scrutineer_protocol::accounts::gpu_hours;
use scrutineer_protocol::api::panels::{BallotView, PanelProgress, SeatPrice, VerdictView};
use scrutineer_protocol::api::races::{
    CreditView, PastCredit, RaceSummary, RaceView, RaceWithBounds,
};
use scrutineer_protocol::api::rounds::EntryState;
use scrutineer_protocol::api::stacking::Holdup;
use scrutineer_protocol::api::submissions::{
    EventView, JobStatus, JobView, PatchVisibility, RoundMark, SubmissionRow, SubmissionView,
};
use scrutineer_protocol::disclosure::Disclosure;
use scrutineer_protocol::submission::{Event, Logged, Submission};
use scrutineer_weights::CreditStatus;
use serde_json::json;

use crate::server::credit_view::RunningCredit;
use crate::server::error::Result;
use crate::server::panel_view::{Hearing, panels_reason, panels_score};
use crate::server::round_view::round_id;
use crate::server::site::Site;
use crate::server::submission_view::image_of;
use crate::server::timestamp::timestamp;

/// As anyone may see it.
pub(super) fn public_row(
    site: &Site,
    submission: &Submission,
    campaign: &Campaign,
) -> Result<SubmissionRow> {
    // Of all that a row shows, only a failure depends on its reader.
    let has_failed = submission.last().failure().is_some();
    let disclosure = if has_failed {
        site.disclosure(submission, campaign, None)?
    } else {
        Disclosure::LEAST
    };
    row(site, submission, campaign, disclosure)
}

/// `reader` is the hotkey that has signed the request, if one has.
pub(super) fn full_view(
    site: &Site,
    submission: Submission,
    reader: Option<Hotkey>,
) -> Result<SubmissionView> {
    let standing = site.standing(submission)?;
    let submission = &standing.submission;
    let campaign = site.campaign(submission.campaign)?;
    let disclosure = site.disclosure(submission, &campaign.terms, reader)?;

    let row = row(site, submission, &campaign.terms, disclosure)?;
    let events = submission
        .log()
        .map(|logged| event_view(submission, logged, disclosure));
    let race = standing.race.as_ref();
    let slot_ms = site.slot_ms_of(submission)?;
    let holdup = standing.place.as_ref().and_then(|place| place.holdup);
    Ok(SubmissionView {
        latest_state: submission.last().state(),
        jobs: vec![job_view(site, submission, holdup)?],
        events: events.collect(),
        round: row.round.clone(),
        is_final: standing.is_final,
        leads: standing.leads,
        confirmation: race.and_then(RaceSummary::if_decided),
        race: race.map(|race| RaceWithBounds {
            race: RaceView::of(race),
            bounds: standing.bounds,
        }),
        credit: site.credit_of(submission)?.as_ref().map(credit_view),
        gpu_hours: slot_ms.map(|ms| gpu_hours(&campaign.terms, ms)),
        panel: standing.hearing.as_ref().map(panel_progress),
        stacking: site.stacking_of(submission, &campaign.terms)?,
        queue: standing.place,
        submission: row,
    })
}

fn panel_progress(hearing: &Hearing) -> PanelProgress {
    PanelProgress {
        decides: hearing.decides,
        seats: hearing.seats.len(),
        ballot: hearing.ballot.as_ref().map(BallotView::of),
        verdict: hearing.verdict.as_ref().map(VerdictView::of),
    }
}

/// A credit that this node has not measured is only stated, and so has no interval around it.
fn credit_view(credit: &RunningCredit) -> CreditView {
    let history = credit.history.iter().map(|point| PastCredit {
        interval: point.interval,
        ordinal: point.ordinal,
        pairs: point.pairs,
        value: point.credit,
    });
    let own = credit.own;
    let prices = credit.reported.as_ref().map(SeatPrice::all_of);
    CreditView {
        history: history.collect(),
        interval: own.map_or([credit.value; 2], |own| own.interval),
        own_value: own.map(|own| own.value),
        pairs: own.map_or(0, |own| own.pairs),
        prices: prices.unwrap_or_default(),
        status: own.map_or(CreditStatus::Stated, |own| own.status),
        value: credit.value,
    }
}

fn row(
    site: &Site,
    submission: &Submission,
    campaign: &Campaign,
    disclosure: Disclosure,
) -> Result<SubmissionRow> {
    let last = disclosure.event(submission, submission.last());
    let failure = last.failure();
    let cause = failure.and_then(|failure| failure.cause.as_ref());
    // A winner runs in later rounds too, which leave no event in its log.
    let round = match site.defence(submission)? {
        Some(defence) => Some(mark_as_winner(campaign.id, defence)),
        None => mark_as_challenger(campaign.id, submission),
    };
    let commitment = submission.commitment.as_ref();

    // Where this node has no finding of its own, the panel's stands in.
    let verdict = site.ledger.verdict(campaign.id, submission.id)?;
    let has_no_finding = failure.is_none() && last.score().is_none();
    let stand_in = verdict.as_ref().filter(|_| has_no_finding);
    let reason = failure.map(|failure| failure.reason);
    let reason = reason.or(stand_in.and_then(panels_reason));

    Ok(SubmissionRow {
        id: submission.id.to_string(),
        campaign_id: campaign.id.to_string(),
        patch_hash: submission.patch_hash().map(|hash| hash.to_string()),
        hotkey: submission.hotkey.to_string(),
        baseline_commit: commitment.map(|commitment| commitment.baseline_commit.to_string()),
        commit_block: submission.id.block.0,
        committed_at: timestamp(submission.committed_at_ms()),
        engine_image_ref: image_of(submission),
        latest_state: last.state(),
        round,
        patch_visibility: PatchVisibility::of(campaign),
        score: last.score().or(stand_in.and_then(panels_score)),
        reason: reason.map(|reason| reason.code()),
        message: reason.map(|reason| reason.sentence()),
        detail: failure.map(|failure| failure.detail.clone()),
        next_step: reason.map(|reason| reason.advice()),
        cause: cause.map(|cause| json!(cause)),
        patch_fingerprint: submission
            .fingerprint
            .map(|fingerprint| fingerprint.to_string()),
        similar_to: submission.similar_to.map(|likeness| json!(likeness)),
        ruling: verdict.as_ref().map(|verdict| verdict.ruling),
    })
}

fn mark_as_challenger(campaign: CampaignId, submission: &Submission) -> Option<RoundMark> {
    let last = submission.last();
    let status = match last {
        Event::RoundAssigned { .. } => EntryState::Running,
        Event::Scored { .. } => EntryState::Scored,
        Event::Disqualified(_) => EntryState::Disqualified,
        _ => return None,
    };
    let ordinal = submission.ordinals().last()?;
    Some(RoundMark {
        round_id: round_id(campaign, ordinal),
        ordinal,
        status,
        score: last.score(),
        disqualify_reason: last.failure().map(|failure| failure.reason.code()),
    })
}

fn mark_as_winner(campaign: CampaignId, defence: Defence) -> RoundMark {
    let status = match defence.score {
        Some(_) => EntryState::Scored,
        None => EntryState::Disqualified,
    };
    RoundMark {
        round_id: round_id(campaign, defence.ordinal),
        ordinal: defence.ordinal,
        status,
        score: defence.score,
        disqualify_reason: defence.reason.map(|reason| reason.code()),
    }
}

fn event_view(submission: &Submission, logged: &Logged, disclosure: Disclosure) -> EventView {
    // An event is serialised as its `state` and its `detail`, whose keys depend on the state.
    let shown = disclosure.event(submission, &logged.event);
    let mut detail = json!(shown)["detail"].take();
    if let Event::Committed { .. } = shown {
        detail["patch_fingerprint"] = json!(submission.fingerprint);
    }
    EventView {
        state: logged.event.state(),
        evidence_ref: None,
        detail,
        created_at: timestamp(logged.unix_ms),
        unix_ms: logged.unix_ms,
    }
}

/// Its way through the gates and the build.
fn job_view(site: &Site, submission: &Submission, holdup: Option<Holdup>) -> Result<JobView> {
    let last = submission.last();
    let was_built = submission.has_reached(|event| matches!(event, Event::Built { .. }));
    let status = match last {
        Event::Rejected(_) => JobStatus::Failed,
        Event::Decided {} => JobStatus::Done,
        _ if was_built => JobStatus::Done,
        _ if holdup == Some(Holdup::Parked) => JobStatus::Pending,
        Event::Committed { .. } | Event::Verified { .. } | Event::InfraFailed(_) => {
            JobStatus::Pending
        }
        _ => JobStatus::Running,
    };
    let is_running = status == JobStatus::Running;
    // Once it is built, a failure is a round's.
    let failure = last.failure().filter(|_| status != JobStatus::Done);
    Ok(JobView {
        status,
        last_error: failure.map(|failure| failure.reason.code()),
        phase: is_running.then(|| last.state()),
        phase_started_at: is_running.then(|| timestamp(submission.changed_at_ms())),
        heartbeat_at: site.ledger.read_at()?.filter(|_| is_running).map(timestamp),
        progress: None,
    })
}
