//! Reads a round's reports as the answers to the starts that the rules ask for, one by one.
//!
//! The rules are written as straight-line code. Where they ask for a start that has no report yet,
//! they halt with it: that is the step to run next.

use std::collections::BTreeMap;

use scrutineer_config::{Calibration, Campaign, Latency, RoundRules};
use scrutineer_report::{Blame, Failure, Job, Reason};

use crate::fault::Fault;
use crate::reading::Reading;
use crate::repetition::Repeats;
use crate::step::{Contender, Start, Step};
use crate::timing::{Latencies, Timing};

/// Why the rules cannot go on.
pub(crate) enum Halt {
    /// This step has no report yet.
    Run(Step),
    /// The host or the baseline failed, so the stage that was running proves nothing.
    Spoilt(Failure),
}

/// What all the starts of a stage have in common.
#[derive(Clone, Copy)]
pub(crate) struct Turn {
    pub prompt_set: u32,
    pub priming: u32,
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
    /// As [`Step::is_confidential`], for every start.
    is_confidential: bool,
    /// What came of each start so far.
    starts: Vec<Result<Timing, Failure>>,
    prompt_sets_used: u32,
    /// The starts whose tokens wait to be teacher-forced.
    unverified: Vec<Start>,
    /// For each start whose tokens have been teacher-forced, whether they passed.
    verdicts: BTreeMap<Start, Result<(), Fault>>,
    /// For each prompt set, the starts that answered it.
    outputs: BTreeMap<u32, Vec<Output>>,
    /// The starts that repeat themselves more than the baseline's first on the same prompts.
    too_repetitive: BTreeMap<Start, Fault>,
    ceilings: Latencies,
    /// The first start of the stage that is running.
    stage_began_at: Option<Start>,
    /// In that stage an entry has failed, been late or repeated itself, and the baseline has not
    /// run since. Only its run shows that neither the host nor the prompts are to blame.
    needs_a_control: bool,
    /// The baseline's start whose own tokens are verified, as proof that the limits can be met here.
    self_check: Option<Start>,
}

impl<'a> Replay<'a> {
    pub fn new(terms: Terms<'a>, answers: Answers<'a>, is_confidential: bool) -> Self {
        Self {
            terms,
            answers,
            is_confidential,
            starts: Vec::new(),
            prompt_sets_used: 0,
            unverified: Vec::new(),
            verdicts: BTreeMap::new(),
            outputs: BTreeMap::new(),
            too_repetitive: BTreeMap::new(),
            ceilings: Latencies::ceilings(terms.latency),
            stage_began_at: None,
            needs_a_control: false,
            self_check: None,
        }
    }

    pub fn begin_stage(&mut self) {
        self.stage_began_at = Some(self.starts.len());
        self.needs_a_control = false;
    }

    pub fn end_stage(&mut self) {
        self.stage_began_at = None;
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
    pub fn time(&mut self, contender: Contender, turn: Turn) -> Result<Start, Halt> {
        let start = self.starts.len();
        let is_the_baseline = contender == Contender::Baseline;
        if is_the_baseline && self.self_check.is_none() {
            self.self_check = Some(start);
            self.unverified.push(start);
        }

        let can_verify = is_the_baseline && !self.terms.needs_a_scorer;
        self.ask_for(Step {
            contender,
            prompt_set: Some(turn.prompt_set),
            verify: if can_verify {
                self.unverified.clone()
            } else {
                Vec::new()
            },
            priming: turn.priming,
            is_confidential: self.is_confidential,
        })?;

        match (contender, &self.starts[start]) {
            (Contender::Baseline, Ok(timing)) => {
                let margin = self.terms.calibration.latency_margin;
                self.ceilings.raise_to(timing.latencies, margin);
                self.needs_a_control = false;
            }
            (Contender::Entry(_), Ok(timing)) => {
                self.unverified.push(start);
                self.needs_a_control |= timing.latencies.check(self.ceilings).is_err();
            }
            (_, Err(_)) => self.needs_a_control = true,
        }
        Ok(start)
    }

    pub fn needs_a_control(&self) -> bool {
        self.needs_a_control
    }

    /// Whether it did not run to its end.
    pub fn has_failed(&self, start: Start) -> bool {
        self.starts[start].is_err()
    }

    pub fn is_all_verified(&self) -> bool {
        self.unverified.is_empty()
    }

    /// Asks for an untimed start of the baseline, if any tokens are still to be verified.
    pub fn verify_the_rest(&mut self) -> Result<(), Halt> {
        if self.is_all_verified() {
            return Ok(());
        }
        self.ask_for(Step {
            contender: Contender::Baseline,
            prompt_set: None,
            verify: self.unverified.clone(),
            priming: 0,
            is_confidential: self.is_confidential,
        })
    }

    /// The timing of a start in which nothing has been found wrong, or its first fault. It is
    /// final once the start's tokens are verified.
    pub fn assess(&self, start: Start) -> Result<&Timing, Fault> {
        let timing = self.starts[start]
            .as_ref()
            .map_err(|failure| Fault::Failed(failure.clone()))?;
        if let Some(Err(fault)) = self.verdicts.get(&start) {
            return Err(fault.clone());
        }
        if let Some(fault) = self.too_repetitive.get(&start) {
            return Err(fault.clone());
        }
        timing.latencies.check(self.ceilings)?;
        Ok(timing)
    }

    /// Halts if the baseline's own tokens have failed their verification.
    pub fn require_a_sound_baseline(&self) -> Result<(), Halt> {
        match self.self_check.and_then(|start| self.verdicts.get(&start)) {
            Some(Err(fault)) => {
                let failure = Failure::new(Reason::BaselineFailed, fault.clone().into_failure());
                Err(Halt::Spoilt(failure))
            }
            _ => Ok(()),
        }
    }

    /// Takes the next report as the answer to `step`, or halts if there is none.
    fn ask_for(&mut self, step: Step) -> Result<(), Halt> {
        match (self.answers)(&step) {
            None => return Err(Halt::Run(step)),
            Some(Ok(reading)) => self.note_reading(step, reading),
            Some(Err(failure)) => self.note_failure(step.contender, failure)?,
        }
        Ok(())
    }

    fn note_reading(&mut self, step: Step, reading: Reading) {
        let start = self.starts.len();
        self.starts.push(Ok(reading.timing));
        self.unverified.retain(|it| !step.verify.contains(it));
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

        let Some(baseline) = outputs.iter().find(|output| output.is_baseline) else {
            // Of two entries that differ, only the baseline can show which is off.
            self.needs_a_control |= differs;
            return;
        };
        for output in outputs.iter().filter(|output| !output.is_baseline) {
            if let Err(fault) = output.repeats.check(&baseline.repeats) {
                self.too_repetitive.insert(output.start, fault);
            }
        }
    }

    /// Halts if it was the host or the baseline that failed.
    fn note_failure(&mut self, contender: Contender, failure: Failure) -> Result<(), Halt> {
        let start = self.starts.len();
        // It may become a verdict, which others read.
        let failure = failure.without_time_spent();
        self.starts.push(Err(failure.clone()));
        let cause = if failure.reason.blame() == Blame::Host {
            failure
        } else if contender == Contender::Baseline {
            Failure::new(Reason::BaselineFailed, failure)
        } else {
            return Ok(());
        };

        // The spoilt starts prove nothing, so no more starts are spent on checking them.
        let first_spoilt = self.stage_began_at.take().unwrap_or(start);
        self.unverified.retain(|it| *it < first_spoilt);
        self.self_check = self.self_check.filter(|it| *it < first_spoilt);
        Err(Halt::Spoilt(cause))
    }
}
