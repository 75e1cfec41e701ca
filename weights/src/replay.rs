//! Reads a round's reports as the answers to the starts that the rules ask for, one by one.
//!
//! The rules are written as straight-line code. Where they ask for a start that has no report yet,
//! they halt with it: that is the step to run next.

use std::collections::{BTreeMap, BTreeSet};

use scrutineer_config::{Calibration, Campaign, Latency, RoundRules};
use scrutineer_report::{Blame, Failure, Job, Reason};

// The screen and the contest take these from here, with the methods that speak of them.
pub(crate) use crate::fault::Fault;
use crate::reading::Reading;
use crate::repetition::Repeats;
use crate::step::Step;
pub(crate) use crate::step::{Contender, Start};
use crate::timing::{Latencies, Timing};

/// Why the rules cannot go on.
pub(crate) enum Halt {
    /// This step has no report yet.
    Run(Step),
    /// The host or the baseline failed, so the starts since the last [`Replay::close`] prove
    /// nothing.
    Spoilt(Failure),
}

/// The part of a campaign that the rules read.
#[derive(Clone, Copy)]
pub(crate) struct Terms<'a> {
    pub round: &'a RoundRules,
    pub calibration: &'a Calibration,
    pub latency: &'a Latency,
    /// Whether verification takes a start of its own. Otherwise a timed baseline does it too.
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

/// Says what came of each step in turn, or `None` for one that has not run.
pub(crate) type Answers<'a> = &'a mut dyn FnMut(&Step) -> Option<Result<Reading, Failure>>;

/// How much the output of one start repeats itself.
struct Output {
    start: Start,
    is_baseline: bool,
    repeats: Repeats,
}

pub(crate) struct Replay<'a> {
    terms: Terms<'a>,
    answers: Answers<'a>,
    /// What came of each start so far.
    starts: Vec<Result<Timing, Failure>>,
    prompt_sets_used: u32,
    /// The starts whose tokens wait to be teacher-forced.
    unverified: Vec<Start>,
    /// For each start whose tokens have been teacher-forced, whether they passed.
    verdicts: BTreeMap<Start, Result<(), Fault>>,
    /// For each prompt set, the starts that answered it.
    outputs: BTreeMap<u32, Vec<Output>>,
    ceilings: Latencies,
    /// The prompt sets on which an entry has failed, been late or repeated itself, and the baseline
    /// has not run since. Only its run shows that neither the host nor the prompts are to blame.
    needs_control: BTreeSet<u32>,
}

impl<'a> Replay<'a> {
    pub fn new(terms: Terms<'a>, answers: Answers<'a>) -> Self {
        Self {
            terms,
            answers,
            starts: Vec::new(),
            prompt_sets_used: 0,
            unverified: Vec::new(),
            verdicts: BTreeMap::new(),
            outputs: BTreeMap::new(),
            ceilings: Latencies::ceilings(terms.latency),
            needs_control: BTreeSet::new(),
        }
    }

    /// Draws a prompt set that no start of this round has seen.
    pub fn fresh_prompts(&mut self) -> u32 {
        let prompt_set = self.prompt_sets_used;
        self.prompt_sets_used += 1;
        prompt_set
    }

    /// As [`Self::fresh_prompts`], from the held-out pool if the campaign has one.
    pub fn fresh_held_out_prompts(&mut self) -> u32 {
        let prompt_set = self.fresh_prompts();
        if self.terms.has_held_out_pool {
            prompt_set + Job::FIRST_HELD_OUT_SET
        } else {
            prompt_set
        }
    }

    /// Asks for a timed start, and notes any verification or control that it calls for.
    pub fn time(&mut self, contender: Contender, prompt_set: u32) -> Result<Start, Halt> {
        let can_verify = contender == Contender::Baseline && !self.terms.needs_a_scorer;
        let verify = if can_verify {
            std::mem::take(&mut self.unverified)
        } else {
            Vec::new()
        };
        let start = self.ask_for(Step {
            contender,
            prompt_set: Some(prompt_set),
            verify,
        })?;

        match (contender, &self.starts[start]) {
            (Contender::Baseline, Ok(timing)) => {
                let margin = self.terms.calibration.latency_margin;
                self.ceilings.raise_to(timing.latencies, margin);
                self.needs_control.remove(&prompt_set);
            }
            (Contender::Entry(_), Ok(timing)) => {
                self.unverified.push(start);
                if timing.latencies.check(self.ceilings).is_err() {
                    self.needs_control.insert(prompt_set);
                }
            }
            (_, Err(_)) => {
                self.needs_control.insert(prompt_set);
            }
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

    /// The time of a start in which nothing has been found wrong so far. It may not be verified
    /// yet.
    pub fn provisional_time(&self, start: Start) -> Option<f64> {
        self.assess(start).ok().map(Timing::total)
    }

    /// Asks for the controls and the verification that are still needed before the starts so far
    /// can be assessed.
    pub fn close(&mut self) -> Result<(), Halt> {
        while let Some(&prompt_set) = self.needs_control.first() {
            self.time(Contender::Baseline, prompt_set)?;
        }
        if !self.unverified.is_empty() {
            let verify = std::mem::take(&mut self.unverified);
            self.ask_for(Step {
                contender: Contender::Baseline,
                prompt_set: None,
                verify,
            })?;
        }
        Ok(())
    }

    /// The timing of a start that passed every check, or its first fault. It is final only for
    /// starts before the last [`Self::close`].
    pub fn assess(&self, start: Start) -> Result<&Timing, Fault> {
        let timing = self.starts[start]
            .as_ref()
            .map_err(|failure| Fault::of(failure.clone()))?;
        if let Some(Err(fault)) = self.verdicts.get(&start) {
            return Err(fault.clone());
        }
        self.check_repetition(start)?;
        timing.latencies.check(self.ceilings)?;
        Ok(timing)
    }

    /// As [`Self::assess`], for a baseline, whose faults are the host's.
    pub fn baseline(&self, start: Start) -> Result<&Timing, Halt> {
        self.assess(start).map_err(|fault| {
            Halt::Spoilt(Failure::new(Reason::BaselineFailed, fault.into_failure()))
        })
    }

    /// Compares an entry's output with the baseline's first on the same prompts, if there is one.
    fn check_repetition(&self, start: Start) -> Result<(), Fault> {
        for outputs in self.outputs.values() {
            let own = outputs
                .iter()
                .find(|output| output.start == start && !output.is_baseline);
            let baseline = outputs.iter().find(|output| output.is_baseline);
            if let Some((own, baseline)) = own.zip(baseline) {
                own.repeats.check(&baseline.repeats)?;
            }
        }
        Ok(())
    }

    /// Takes the next report as the answer to `step`, or halts if there is none.
    fn ask_for(&mut self, step: Step) -> Result<Start, Halt> {
        let answer = (self.answers)(&step);
        let start = self.starts.len();
        match answer {
            None => return Err(Halt::Run(step)),
            Some(Ok(reading)) => self.note_reading(start, step, reading),
            Some(Err(failure)) => self.note_failure(step.contender, failure)?,
        }
        Ok(start)
    }

    fn note_reading(&mut self, start: Start, step: Step, reading: Reading) {
        self.starts.push(Ok(reading.timing));
        self.verdicts
            .extend(step.verify.into_iter().zip(reading.verdicts));
        if let Some(prompt_set) = step.prompt_set {
            let output = Output {
                start,
                is_baseline: step.contender == Contender::Baseline,
                repeats: reading.repetition,
            };
            self.note_output(prompt_set, output);
        }
    }

    fn note_output(&mut self, prompt_set: u32, own: Output) {
        let outputs = self.outputs.entry(prompt_set).or_default();
        let differs = outputs.iter().any(|other| {
            own.repeats.check(&other.repeats).is_err() || other.repeats.check(&own.repeats).is_err()
        });
        outputs.push(own);

        // Of two entries that differ, only the baseline can show which is off.
        if differs && !outputs.iter().any(|output| output.is_baseline) {
            self.needs_control.insert(prompt_set);
        }
    }

    /// Halts if it was the host or the baseline that failed.
    fn note_failure(&mut self, contender: Contender, failure: Failure) -> Result<(), Halt> {
        self.starts.push(Err(failure.clone()));
        let cause = if failure.reason.blame() == Blame::Host {
            failure
        } else if contender == Contender::Baseline {
            Failure::new(Reason::BaselineFailed, failure)
        } else {
            return Ok(());
        };

        // The spoilt starts prove nothing, so no more starts are spent on checking them.
        self.unverified.clear();
        self.needs_control.clear();
        Err(Halt::Spoilt(cause))
    }
}
