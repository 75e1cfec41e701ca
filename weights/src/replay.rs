//! Reads a round's reports as the answers to the starts that the rules ask for, one by one.
//!
//! The rules are written as straight-line code. Where they ask for a start that has no report yet,
//! they halt with it: that is the step to run next.

use std::collections::{BTreeMap, BTreeSet};

use scrutineer_config::{Campaign, SubmissionId};
use scrutineer_report::{Blame, Failure, Measurements, Reason, Report};
use serde::{Deserialize, Serialize};

use crate::checks::{self, Fault, Latencies};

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

/// The index of a start's report.
pub(crate) type Start = usize;

pub(crate) struct Replay<'a> {
    campaign: &'a Campaign,
    reports: &'a [Report],
    taken: usize,
    prompt_sets: u32,
    unverified: Vec<Start>,
    gaps: BTreeMap<Start, &'a [Vec<f64>]>,
    ceilings: Latencies,
    /// Prompt sets on which an entry has failed or been late, and the baseline has not run since.
    needs_control: BTreeSet<u32>,
}

impl<'a> Replay<'a> {
    pub fn new(campaign: &'a Campaign, reports: &'a [Report]) -> Self {
        Self {
            campaign,
            reports,
            taken: 0,
            prompt_sets: 0,
            unverified: Vec::new(),
            gaps: BTreeMap::new(),
            ceilings: Latencies::ceilings(campaign),
            needs_control: BTreeSet::new(),
        }
    }

    pub fn fresh_prompts(&mut self) -> u32 {
        self.prompt_sets += 1;
        self.prompt_sets - 1
    }

    pub fn time(&mut self, contender: Contender, prompt_set: u32) -> Result<Start, Halt> {
        let can_score = contender == Contender::Baseline && self.campaign.engine.scorer_args.is_empty();
        let verify = if can_score { std::mem::take(&mut self.unverified) } else { Vec::new() };
        let start = self.take(Step { contender, prompt_set: Some(prompt_set), verify })?;
        match (contender, &self.reports[start]) {
            (Contender::Baseline, Ok(measured)) => {
                self.ceilings.raise_to(Latencies::of(measured), self.campaign.calibration.latency_margin);
                self.needs_control.remove(&prompt_set);
            }
            (_, Ok(measured)) => {
                self.unverified.push(start);
                self.needs_control.extend(Latencies::of(measured).check(self.ceilings).is_err().then_some(prompt_set));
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
        self.reports[start].as_ref().is_err_and(|failure| failure.reason.blame() == Blame::Miner)
    }

    /// Runs whatever is still needed before the starts so far can be assessed.
    pub fn close(&mut self) -> Result<(), Halt> {
        while let Some(&prompt_set) = self.needs_control.first() {
            self.time(Contender::Baseline, prompt_set)?;
        }
        if !self.unverified.is_empty() {
            let verify = std::mem::take(&mut self.unverified);
            self.take(Step { contender: Contender::Baseline, prompt_set: None, verify })?;
        }
        Ok(())
    }

    /// The measurements of a start that passed. Only for starts before the last [`Self::close`].
    pub fn assess(&self, start: Start) -> Result<&'a Measurements, Fault> {
        let measured = self.reports[start].as_ref().map_err(|failure| match failure.reason.blame() {
            Blame::Miner => Fault::Certain(failure.clone()),
            Blame::Unclear | Blame::Host => Fault::Doubtful(failure.clone()),
        })?;
        self.gaps.get(&start).map_or(Ok(()), |gaps| checks::verify(gaps, &self.campaign.calibration))?;
        Latencies::of(measured).check(self.ceilings).map(|()| measured)
    }

    /// As [`Self::assess`], for a baseline, whose faults are the host's.
    pub fn baseline(&self, start: Start) -> Result<&'a Measurements, Halt> {
        self.assess(start).map_err(|(Fault::Certain(failure) | Fault::Doubtful(failure))| {
            Halt::Spoilt(Failure::new(Reason::BaselineFailed, failure))
        })
    }

    fn take(&mut self, step: Step) -> Result<Start, Halt> {
        let start = self.taken;
        let Some(report) = self.reports.get(start) else {
            return Err(Halt::Run(step));
        };
        self.taken += 1;
        let spoilt = match report {
            Err(failure) if failure.reason.blame() == Blame::Host => failure.clone(),
            Err(failure) if step.contender == Contender::Baseline => Failure::new(Reason::BaselineFailed, failure),
            Err(_) => return Ok(start),
            Ok(measured) if !self.answers(measured, &step) => Failure::host("a report does not cover its job"),
            Ok(measured) => {
                self.gaps.extend(step.verify.into_iter().zip(measured.gaps.iter().map(Vec::as_slice)));
                return Ok(start);
            }
        };
        self.unverified.clear();
        self.needs_control.clear();
        Err(Halt::Spoilt(spoilt))
    }

    /// Fails closed: every request must be whole, and every token to verify must have its gap.
    fn answers(&self, measured: &Measurements, step: &Step) -> bool {
        let workload = &self.campaign.workload;
        let (requests, tokens) =
            ((workload.batches * workload.requests_per_batch) as usize, workload.output_tokens as usize);
        let is_timed = measured.batches.len() == workload.batches as usize
            && measured.requests().count() == requests
            && measured.requests().all(|request| request.sequence.output.len() == tokens);
        let is_scored =
            |gaps: &Vec<Vec<f64>>| gaps.len() == requests && gaps.iter().all(|request| request.len() == tokens);
        (is_timed || step.prompt_set.is_none())
            && measured.gaps.len() == step.verify.len()
            && measured.gaps.iter().all(is_scored)
    }
}
