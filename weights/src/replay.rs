//! Reads a round's reports as the answers to the starts that the rules ask for, one by one.
//!
//! The rules are written as straight-line code. Where they ask for a start that has no report yet,
//! they halt with it: that is the step to run next.

use std::collections::{BTreeMap, BTreeSet};

use scrutineer_config::{Calibration, Campaign, Latency, RoundRules, SubmissionId};
use scrutineer_report::{Blame, Failure, Job, Reason};
use serde::{Deserialize, Serialize};

use crate::reading::Reading;
use crate::timing::{Latencies, Timing};
use crate::totals::Repeats;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Contender {
    Baseline,
    Entry(SubmissionId),
}

/// One start of one engine.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Step {
    pub contender: Contender,
    /// `None` is an untimed start of the baseline as scorer.
    pub prompt_set: Option<u32>,
    /// The earlier reports whose outputs this start teacher-forces.
    pub verify: Vec<usize>,
}

pub(crate) enum Halt {
    Run(Step),
    /// The host or the baseline failed, so the starts since the last [`Replay::close`] prove nothing.
    Spoilt(Failure),
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Fault {
    Certain(Failure),
    /// Counts only if it happens again.
    Doubtful(Failure),
}

/// The part of a campaign that the rules read.
#[derive(Clone, Copy)]
pub(crate) struct Terms<'a> {
    pub round: &'a RoundRules,
    pub calibration: &'a Calibration,
    pub latency: &'a Latency,
    /// Otherwise a timed baseline can teacher-force too.
    pub needs_a_scorer: bool,
    pub has_held_out_pool: bool,
}

impl<'a> From<&'a Campaign> for Terms<'a> {
    fn from(campaign: &'a Campaign) -> Self {
        Self {
            round: &campaign.round,
            calibration: &campaign.calibration,
            latency: &campaign.latency,
            needs_a_scorer: campaign.engine.needs_a_scorer(),
            has_held_out_pool: campaign.workload.held_out.is_some(),
        }
    }
}

/// The index of a start's report.
pub(crate) type Start = usize;

/// Says what came of each step in turn, or `None` for one that has not run.
pub(crate) type Answers<'a> = &'a mut dyn FnMut(&Step) -> Option<Result<Reading, Failure>>;

pub(crate) struct Replay<'a> {
    terms: Terms<'a>,
    answers: Answers<'a>,
    starts: Vec<Result<Timing, Failure>>,
    prompt_sets: u32,
    unverified: Vec<Start>,
    verdicts: BTreeMap<Start, Result<(), Fault>>,
    /// For each prompt set, the starts that answered it.
    repetitions: BTreeMap<u32, Vec<(Contender, Start, Repeats)>>,
    ceilings: Latencies,
    /// Prompt sets on which an entry has failed, been late or repeated itself, and the baseline has not run since.
    needs_control: BTreeSet<u32>,
}

impl<'a> Replay<'a> {
    pub fn new(terms: Terms<'a>, answers: Answers<'a>) -> Self {
        Self {
            terms,
            answers,
            starts: Vec::new(),
            prompt_sets: 0,
            unverified: Vec::new(),
            verdicts: BTreeMap::new(),
            repetitions: BTreeMap::new(),
            ceilings: Latencies::ceilings(terms.latency),
            needs_control: BTreeSet::new(),
        }
    }

    pub fn fresh_prompts(&mut self) -> u32 {
        self.prompt_sets += 1;
        self.prompt_sets - 1
    }

    pub fn fresh_held_out_prompts(&mut self) -> u32 {
        self.fresh_prompts()
            + if self.terms.has_held_out_pool {
                Job::FIRST_HELD_OUT_SET
            } else {
                0
            }
    }

    pub fn time(&mut self, contender: Contender, prompt_set: u32) -> Result<Start, Halt> {
        let can_score = contender == Contender::Baseline && !self.terms.needs_a_scorer;
        let verify = if can_score {
            std::mem::take(&mut self.unverified)
        } else {
            Vec::new()
        };
        let start = self.take(Step {
            contender,
            prompt_set: Some(prompt_set),
            verify,
        })?;
        match (contender, &self.starts[start]) {
            (Contender::Baseline, Ok(timing)) => {
                self.ceilings
                    .raise_to(timing.latencies, self.terms.calibration.latency_margin);
                self.needs_control.remove(&prompt_set);
            }
            (_, Ok(timing)) => {
                self.unverified.push(start);
                self.needs_control.extend(
                    timing
                        .latencies
                        .check(self.ceilings)
                        .is_err()
                        .then_some(prompt_set),
                );
            }
            (_, Err(_)) => _ = self.needs_control.insert(prompt_set),
        }
        Ok(start)
    }

    /// Has a baseline's own output verified too, as proof that the limits can be met here.
    pub fn verify_later(&mut self, start: Start) {
        self.unverified.push(start);
    }

    pub fn has_failed_for_certain(&self, start: Start) -> bool {
        self.starts[start]
            .as_ref()
            .is_err_and(|failure| failure.reason.blame() == Blame::Miner)
    }

    /// The time of a start in which nothing has been found wrong so far. It may not be verified yet.
    pub fn provisional_time(&self, start: Start) -> Option<f64> {
        self.assess(start).ok().map(Timing::total)
    }

    /// Runs whatever is still needed before the starts so far can be assessed.
    pub fn close(&mut self) -> Result<(), Halt> {
        while let Some(&prompt_set) = self.needs_control.first() {
            self.time(Contender::Baseline, prompt_set)?;
        }
        if !self.unverified.is_empty() {
            let verify = std::mem::take(&mut self.unverified);
            self.take(Step {
                contender: Contender::Baseline,
                prompt_set: None,
                verify,
            })?;
        }
        Ok(())
    }

    /// The timing of a start that passed. Only for starts before the last [`Self::close`].
    pub fn assess(&self, start: Start) -> Result<&Timing, Fault> {
        let timing =
            self.starts[start]
                .as_ref()
                .map_err(|failure| match failure.reason.blame() {
                    Blame::Miner => Fault::Certain(failure.clone()),
                    Blame::Unclear | Blame::Host => Fault::Doubtful(failure.clone()),
                })?;
        self.verdicts.get(&start).cloned().transpose()?;
        for answers in self.repetitions.values() {
            let own = answers
                .iter()
                .find(|(contender, it, _)| *it == start && *contender != Contender::Baseline);
            let baseline = answers
                .iter()
                .find(|(contender, ..)| *contender == Contender::Baseline);
            own.zip(baseline)
                .map(|(own, baseline)| own.2.check(&baseline.2))
                .transpose()?;
        }
        timing.latencies.check(self.ceilings).map(|()| timing)
    }

    /// As [`Self::assess`], for a baseline, whose faults are the host's.
    pub fn baseline(&self, start: Start) -> Result<&Timing, Halt> {
        self.assess(start)
            .map_err(|(Fault::Certain(failure) | Fault::Doubtful(failure))| {
                Halt::Spoilt(Failure::new(Reason::BaselineFailed, failure))
            })
    }

    /// Of two entries that differ, only the baseline can show which is off.
    fn note_repetition(&mut self, prompt_set: u32, contender: Contender, own: &Repeats) {
        let answers = self.repetitions.entry(prompt_set).or_default();
        let differs = answers
            .iter()
            .any(|(.., other)| own.check(other).and(other.check(own)).is_err());
        answers.push((contender, self.starts.len(), own.clone()));
        if differs
            && answers
                .iter()
                .all(|(contender, ..)| *contender != Contender::Baseline)
        {
            self.needs_control.insert(prompt_set);
        }
    }

    fn take(&mut self, step: Step) -> Result<Start, Halt> {
        let Some(answer) = (self.answers)(&step) else {
            return Err(Halt::Run(step));
        };
        let spoilt = match &answer {
            Err(failure) if failure.reason.blame() == Blame::Host => Some(failure.clone()),
            Err(failure) if step.contender == Contender::Baseline => {
                Some(Failure::new(Reason::BaselineFailed, failure))
            }
            _ => None,
        };
        let timing = answer.map(|reading| {
            self.verdicts
                .extend(step.verify.into_iter().zip(reading.verdicts));
            step.prompt_set
                .into_iter()
                .for_each(|set| self.note_repetition(set, step.contender, &reading.repetition));
            reading.timing
        });
        self.starts.push(timing);
        let Some(spoilt) = spoilt else {
            return Ok(self.starts.len() - 1);
        };
        self.unverified.clear();
        self.needs_control.clear();
        Err(Halt::Spoilt(spoilt))
    }
}
