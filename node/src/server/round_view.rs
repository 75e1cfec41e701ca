//! A round with what its starts measured, arranged by contender.

use std::sync::Arc;

use scrutineer_config::{CampaignId, SubmissionId};
use scrutineer_ledger::{RoundBrief, StartSummary, StartTiming};
use scrutineer_protocol::disclosure::{Disclosure, public_failure};
use scrutineer_protocol::round::Round;
use scrutineer_protocol::submission::Submission;
use scrutineer_report::Failure;
use scrutineer_weights::{Contender, Next, Outcome, Score};

use super::error::{ApiError, Result};
use super::site::{Listed, Site};

pub(super) struct RoundView {
    pub campaign: Arc<Listed>,
    pub round: Round,
    pub brief: RoundBrief,
    pub starts: Vec<StartSummary>,
    /// The baseline, the incumbent if there is one, and the challengers. An entry's id is its place here.
    pub entries: Vec<Entry>,
}

pub(super) struct Entry {
    pub role: &'static str,
    pub contender: Contender,
    pub submission: Option<Submission>,
    pub status: String,
    pub score: Option<Score>,
    pub failure: Option<Failure>,
}

/// Whether the figures that an entry failed by are sure to come from public prompts.
pub(super) fn shows_figures(round: &Round, entry: SubmissionId) -> bool {
    !round
        .steps
        .iter()
        .any(|step| step.contender == Contender::Entry(entry) && step.is_held_out())
}

impl Site {
    /// `id` is `<campaign>-<ordinal>`.
    pub fn round(&self, id: &str) -> Result<RoundView> {
        let parsed = id
            .rsplit_once('-')
            .and_then(|(campaign, ordinal)| Some((campaign.parse().ok()?, ordinal.parse().ok()?)));
        let (campaign, ordinal) = parsed.ok_or_else(|| ApiError::not_found("round"))?;
        self.round_of(campaign, ordinal)
    }

    pub fn round_of(&self, campaign: CampaignId, ordinal: u64) -> Result<RoundView> {
        let found = self
            .ledger
            .brief(campaign, ordinal)?
            .zip(self.ledger.round(campaign, ordinal)?);
        let (brief, mut round) = found.ok_or_else(|| ApiError::not_found("round"))?;
        if let Next::Void(failure) = &mut round.judgement.next {
            *failure = public_failure(failure);
        }
        let status = match brief.scored_ms {
            _ if brief.status == "void" => "infra_failed",
            Some(_) => "scored",
            None => "running",
        };
        let (submission, score, failure) = Default::default();
        let mut entries = vec![Entry {
            role: "baseline",
            contender: Contender::Baseline,
            submission,
            status: status.into(),
            score,
            failure,
        }];
        for entry in &brief.entries {
            let (id, contender) = (entry.submission, Contender::Entry(entry.submission));
            let has_begun = round.steps.iter().any(|step| step.contender == contender);
            let disclosure = Disclosure {
                patch_words: false,
                figures: shows_figures(&round, id),
            };
            entries.push(Entry {
                role: if brief.incumbent == Some(id) {
                    "leader"
                } else {
                    "challenger"
                },
                contender,
                submission: Some(self.ledger.submission(id)?),
                status: if entry.status == "running" && !has_begun {
                    "pending".into()
                } else {
                    entry.status.clone()
                },
                score: entry.score,
                failure: match round.judgement.outcomes.get(&id) {
                    Some(Outcome::Disqualified(failure) | Outcome::Requeued(failure)) => {
                        Some(disclosure.failure(failure))
                    }
                    _ => None,
                },
            });
        }
        Ok(RoundView {
            campaign: self.campaign(campaign)?,
            starts: self.ledger.starts(&round)?,
            round,
            brief,
            entries,
        })
    }
}

impl RoundView {
    /// The contender's starts on public prompts that have ended, each with its place in the round.
    pub fn starts_of(&self, contender: Contender) -> impl Iterator<Item = (usize, &StartSummary)> {
        self.starts
            .iter()
            .enumerate()
            .filter(move |(start, _)| self.is_public_start_of(contender, *start))
    }

    /// A patch could spell out held-out prompts in what is measured on them, so none of that is shown.
    fn is_public_start_of(&self, contender: Contender, start: usize) -> bool {
        self.round
            .steps
            .get(start)
            .is_some_and(|step| step.contender == contender && !step.is_held_out())
    }

    pub fn timings_of(&self, contender: Contender) -> impl Iterator<Item = (usize, &StartTiming)> {
        self.starts_of(contender)
            .filter_map(|(start, summary)| Some((start, summary.timing.as_ref()?)))
    }

    /// The start that stands for a contender: the first that was timed to its end.
    pub fn first_timing(&self, contender: Contender) -> Option<(usize, &StartTiming)> {
        self.timings_of(contender).next()
    }

    /// The baseline's first start on the same prompts as `start`.
    pub fn baseline_beside(&self, start: usize) -> Option<usize> {
        let prompts = |start: usize| self.round.steps.get(start).map(|step| step.prompt_set);
        self.timings_of(Contender::Baseline)
            .map(|(other, _)| other)
            .find(|other| prompts(*other) == prompts(start))
    }

    /// The figures of each of the contender's starts on public prompts that has been verified.
    pub fn gaps_of(&self, contender: Contender) -> impl Iterator<Item = [Option<f64>; 3]> {
        let steps = &self.round.steps;
        let verified = steps
            .iter()
            .zip(&self.starts)
            .flat_map(|(step, summary)| step.verify.iter().zip(&summary.gaps));
        verified
            .filter(move |(start, _)| self.is_public_start_of(contender, **start))
            .map(|(_, gaps)| *gaps)
    }

    /// Of each figure, the one that lies furthest from 0. `None` if nothing was verified.
    pub fn worst_gaps(&self, contender: Contender) -> Option<[f64; 3]> {
        let further = |one: f64, other: f64| if other.abs() > one.abs() { other } else { one };
        let figures = self
            .gaps_of(contender)
            .map(|gaps| gaps.map(|figure| figure.unwrap_or(f64::INFINITY)));
        figures.reduce(|worst, next| [0, 1, 2].map(|figure| further(worst[figure], next[figure])))
    }

    /// For p99 first-token and inter-token latency, in milliseconds, as the baseline has raised them.
    pub fn ceilings(&self) -> [f64; 2] {
        let (latency, margin) = (
            &self.campaign.terms.latency,
            self.campaign.terms.calibration.latency_margin,
        );
        let raised = self
            .timings_of(Contender::Baseline)
            .map(|(_, timing)| timing.p99_ms().map(|p99| p99 * margin));
        raised.fold([latency.p99_ttft_ms, latency.p99_itl_ms], |most, next| {
            [most[0].max(next[0]), most[1].max(next[1])]
        })
    }
}
