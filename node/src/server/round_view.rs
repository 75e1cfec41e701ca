//! A round with what its starts measured, arranged by contender.

use std::sync::Arc;

use scrutineer_config::{Campaign, CampaignId, SubmissionId};
use scrutineer_ledger::{EntryBrief, EntryStatus, RoundBrief, StartSummary, StartTiming};
use scrutineer_protocol::api::rounds::{EntryState, Role};
use scrutineer_protocol::disclosure::{Disclosure, public_failure};
use scrutineer_protocol::round::{Phase, Round, RoundStatus};
use scrutineer_protocol::submission::Submission;
use scrutineer_protocol::words;
use scrutineer_report::Failure;
use scrutineer_weights::{Bounds, Contender, Next, Outcome, Purpose, Score};

use super::credit_view::time_saved;
use super::error::{ApiError, Result};
use super::site::{Listed, Site};

pub(super) struct RoundView {
    pub campaign: Arc<Listed>,
    pub round: Round,
    pub brief: RoundBrief,
    pub starts: Vec<StartSummary>,
    /// The baseline, any earlier winners, and the challengers. An entry's id is its place here.
    pub entries: Vec<Entry>,
}

pub(super) struct Entry {
    pub role: Role,
    pub contender: Contender,
    pub submission: Option<Submission>,
    pub status: EntryState,
    pub score: Option<Score>,
    pub failure: Option<Failure>,
}

/// Latencies at the 99th percentile, or their ceilings.
#[derive(Clone, Copy)]
pub(super) struct P99 {
    pub first_token_ms: f64,
    pub between_tokens_ms: f64,
}

/// How far an engine's output lies from the baseline's, in nats.
#[derive(Clone, Copy)]
pub(super) struct Gaps {
    pub mean: f64,
    pub mean_squared: f64,
    pub worst_request: f64,
}

/// Whether the figures that an entry failed by can tell a reader no secret. `starts` are the round's.
/// Those of a confidential start are only for one who `knows_the_code` that ran in it.
///
/// A held-out start that failed has measured nothing, and its words were taken out as it was
/// stored. So the figures of its repeat on public prompts may be shown.
pub(super) fn shows_figures(
    round: &Round,
    starts: &[StartSummary],
    entry: SubmissionId,
    knows_the_code: bool,
) -> bool {
    if is_confidential(round) && !knows_the_code {
        return false;
    }
    let steps = round.steps.iter().enumerate();
    let mut held_out =
        steps.filter(|(_, step)| step.contender == Contender::Entry(entry) && step.is_held_out());
    held_out.all(|(start, _)| starts.get(start).is_some_and(|it| it.failure.is_some()))
}

/// Whether a winner's code runs together with a challenger's in it.
fn is_confidential(round: &Round) -> bool {
    round.steps.iter().any(|step| step.is_confidential)
}

/// Where the round's races end. `None` unless it is a race.
pub(super) fn bounds_of(round: &Round, campaign: &Campaign) -> Option<Bounds> {
    match round.entrants.purpose {
        Purpose::Race(bar) => Some(Bounds::of_a_seat(&campaign.round, bar.quorum)),
        Purpose::Retiming(_) | Purpose::Screen => None,
    }
}

/// The same as [`Round::id`], with no need to read the round.
pub(super) fn round_id(campaign: CampaignId, ordinal: u64) -> String {
    format!("{campaign}-{ordinal}")
}

fn parse_round_id(id: &str) -> Option<(CampaignId, u64)> {
    let (campaign, ordinal) = id.rsplit_once('-')?;
    Some((campaign.parse().ok()?, ordinal.parse().ok()?))
}

pub(super) fn role_of(entry: SubmissionId, round: &RoundBrief) -> Role {
    if round.purpose.is_retiming() {
        Role::Winner
    } else if round.incumbent == Some(entry) {
        Role::Leader
    } else {
        Role::Challenger
    }
}

/// In a running round it is never `Pending`, which only the round's steps can tell.
pub(super) fn state_of(status: EntryStatus) -> EntryState {
    match status {
        EntryStatus::Scored => EntryState::Scored,
        EntryStatus::Disqualified => EntryState::Disqualified,
        EntryStatus::Running => EntryState::Running,
        EntryStatus::InfraFailed => EntryState::InfraFailed,
        EntryStatus::NotNeeded => EntryState::Pending,
    }
}

impl Site {
    /// `id` is `<campaign>-<ordinal>`.
    pub fn round(&self, id: &str) -> Result<RoundView> {
        let (campaign, ordinal) = parse_round_id(id).ok_or_else(|| ApiError::not_found("round"))?;
        self.round_of(campaign, ordinal)
    }

    pub fn round_of(&self, campaign: CampaignId, ordinal: u64) -> Result<RoundView> {
        if self.embargo(campaign)?.hides_round(ordinal) {
            return Err(ApiError::forbidden(
                "the round is withheld until the panel's seats show their findings",
            ));
        }
        let brief = self.ledger.brief(campaign, ordinal)?;
        let round = self.ledger.round(campaign, ordinal)?;
        let (Some(brief), Some(mut round)) = (brief, round) else {
            return Err(ApiError::not_found("round"));
        };
        // Anyone may read a round, and its failure may quote a patch or name the host's paths.
        if let Next::Void(failure) = &mut round.judgement.next {
            *failure = public_failure(failure);
        }

        let starts = self.ledger.starts(&round)?;
        let mut entries = vec![Entry::baseline(&brief)];
        for entry in &brief.entries {
            let submission = self.submission(entry.submission)?;
            let role = role_of(entry.submission, &brief);
            entries.push(Entry::of(submission, role, entry, &round, &starts));
        }
        Ok(RoundView {
            campaign: self.campaign(campaign)?,
            starts,
            round,
            brief,
            entries,
        })
    }
}

impl Entry {
    /// Why it goes back into the queue, if a tree is the cause.
    pub fn why_sent_back(&self) -> Option<&'static str> {
        words::sent_back(self.failure.as_ref()?.reason)
    }

    fn baseline(brief: &RoundBrief) -> Self {
        let status = if brief.status == RoundStatus::Void {
            EntryState::InfraFailed
        } else if brief.scored_ms.is_some() {
            EntryState::Scored
        } else {
            EntryState::Running
        };
        Self {
            role: Role::Baseline,
            contender: Contender::Baseline,
            submission: None,
            status,
            score: None,
            failure: None,
        }
    }

    fn of(
        submission: Submission,
        role: Role,
        brief: &EntryBrief,
        round: &Round,
        starts: &[StartSummary],
    ) -> Self {
        let id = submission.id;
        let contender = Contender::Entry(id);
        let has_begun = round.steps.iter().any(|step| step.contender == contender);
        let status = match state_of(brief.status) {
            EntryState::Running if !has_begun => EntryState::Pending,
            state => state,
        };

        let disclosure = Disclosure {
            patch_words: false,
            figures: shows_figures(round, starts, id, false),
        };
        let failure = match round.judgement.outcomes.get(&id) {
            Some(Outcome::Disqualified(failure) | Outcome::Requeued(failure)) => {
                Some(disclosure.failure(failure))
            }
            _ => None,
        };
        Self {
            role,
            contender,
            submission: Some(submission),
            status,
            score: brief.score,
            failure,
        }
    }
}

impl RoundView {
    pub fn is_overtaken(&self) -> bool {
        matches!(self.round.phase, Phase::Overtaken { .. })
    }

    pub fn bounds(&self) -> Option<Bounds> {
        bounds_of(&self.round, &self.campaign.terms)
    }

    /// The score that its challengers had to beat. `None` unless it is a race.
    pub fn record_score(&self) -> Option<f64> {
        match self.round.entrants.purpose {
            Purpose::Race(bar) => Some(time_saved(bar.record)),
            Purpose::Retiming(_) | Purpose::Screen => None,
        }
    }

    pub fn has_held_out_starts(&self) -> bool {
        self.round.steps.iter().any(|step| step.is_held_out())
    }

    pub fn is_confidential(&self) -> bool {
        is_confidential(&self.round)
    }

    /// The contender's timed starts that saw no secret, each with its place in the round.
    pub fn timings_of(&self, contender: Contender) -> impl Iterator<Item = (usize, &StartTiming)> {
        self.starts
            .iter()
            .enumerate()
            .filter(move |(start, _)| self.is_public_start_of(contender, *start))
            .filter_map(|(start, summary)| Some((start, summary.timing.as_ref()?)))
    }

    /// The start that stands for a contender: the first that was timed to its end.
    pub fn first_timing(&self, contender: Contender) -> Option<(usize, &StartTiming)> {
        self.timings_of(contender).next()
    }

    /// The baseline's first start on the same prompts as `start`.
    pub fn baseline_beside(&self, start: usize) -> Option<usize> {
        let steps = &self.round.steps;
        let prompts = steps.get(start)?.prompt_set;
        self.timings_of(Contender::Baseline)
            .map(|(other, _)| other)
            .find(|other| {
                steps
                    .get(*other)
                    .is_some_and(|step| step.prompt_set == prompts)
            })
    }

    /// The gaps of each of the contender's starts that saw no secret, and has been verified.
    pub fn gaps_of(&self, contender: Contender) -> impl Iterator<Item = Gaps> {
        // A start's gaps are in the summary of the later start that verified it.
        let steps = self.round.steps.iter().zip(&self.starts);
        steps
            .flat_map(|(step, summary)| step.verify.iter().zip(&summary.gaps))
            .filter(move |(start, _)| self.is_public_start_of(contender, **start))
            .map(|(_, figures)| Gaps::from_stored(*figures))
    }

    /// `None` if nothing was verified.
    pub fn worst_gaps(&self, contender: Contender) -> Option<Gaps> {
        self.gaps_of(contender).reduce(Gaps::worse)
    }

    /// The campaign's ceilings, as the baseline's own latencies have raised them.
    pub fn ceilings(&self) -> P99 {
        let terms = &self.campaign.terms;
        self.timings_of(Contender::Baseline)
            .map(|(_, timing)| P99::of(timing).times(terms.calibration.latency_margin))
            .fold(P99::ceilings_of(terms), P99::higher)
    }

    /// A patch could spell out held-out prompts in what is measured on them, and a winner's code the
    /// challenger that it runs with. So none of that is shown.
    fn is_public_start_of(&self, contender: Contender, start: usize) -> bool {
        let step = self.round.steps.get(start);
        step.is_some_and(|step| step.contender == contender && !step.sees_secrets())
    }
}

impl P99 {
    pub fn of(timing: &StartTiming) -> Self {
        let [first_token_ms, between_tokens_ms] = timing.p99_ms();
        Self {
            first_token_ms,
            between_tokens_ms,
        }
    }

    pub fn ceilings_of(campaign: &Campaign) -> Self {
        Self {
            first_token_ms: campaign.latency.p99_ttft_ms,
            between_tokens_ms: campaign.latency.p99_itl_ms,
        }
    }

    /// Of each figure, the higher.
    pub fn higher(self, other: Self) -> Self {
        Self {
            first_token_ms: self.first_token_ms.max(other.first_token_ms),
            between_tokens_ms: self.between_tokens_ms.max(other.between_tokens_ms),
        }
    }

    fn times(self, factor: f64) -> Self {
        Self {
            first_token_ms: self.first_token_ms * factor,
            between_tokens_ms: self.between_tokens_ms * factor,
        }
    }
}

impl Gaps {
    /// The ledger has `None` for a figure that is not finite.
    fn from_stored(figures: [Option<f64>; 3]) -> Self {
        let [mean, mean_squared, worst_request] =
            figures.map(|figure| figure.unwrap_or(f64::INFINITY));
        Self {
            mean,
            mean_squared,
            worst_request,
        }
    }

    /// Of each figure, the one that lies further from 0.
    fn worse(self, other: Self) -> Self {
        Self {
            mean: further_from_zero(self.mean, other.mean),
            mean_squared: further_from_zero(self.mean_squared, other.mean_squared),
            worst_request: further_from_zero(self.worst_request, other.worst_request),
        }
    }
}

fn further_from_zero(one: f64, other: f64) -> f64 {
    if other.abs() > one.abs() { other } else { one }
}
