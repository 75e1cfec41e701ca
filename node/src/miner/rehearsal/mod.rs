//! Runs the validator's own code on a patch, as far as this machine allows, and says what it left
//! out.

mod bar;
mod built;
mod checklist;
mod engines;
mod findings;
mod options;
mod placement;
mod running;
mod timing;

use std::path::PathBuf;

use anyhow::Context;
pub(crate) use bar::{Bar, Lead, Rivals};
pub(super) use built::Built;
use checklist::{Checklist, StepName};
use engines::ImageIds;
pub(crate) use findings::{Findings, GainOverTheLeader, Prospect};
pub(crate) use options::{Depth, Options, ServerUrls};
pub(crate) use placement::Footing;
use placement::{MergeStep, Placement, Placing};
use scrutineer_config::{Campaign, Digest, GitCommit, PatchHash, private};
use scrutineer_evaluator::{PlainProcesses, Settings, Traces};
use scrutineer_report::{Blame, Failure, Inspection, Reason};
use scrutineer_weights::{Headroom, Score};
use timing::TimedStart;

use super::api::{Api, Brief};
use super::cache;
use super::outlook::Timed;
use super::patch::{self, Base, Gates};
use super::winners::Winners;
use crate::host::errors::{CommandError, Refusal};

/// Its steps are called in order: `gate`, `find_original`, `note_the_merge`, `run`, `find_bar` and
/// `conclude`.
pub(super) struct Rehearsal<'a> {
    options: &'a Options,
    /// Without the held-out pool, which only validators have.
    campaign: Campaign,
    settings: Settings,
    /// For an installed engine.
    processes: Option<PlainProcesses>,
    patch: Vec<u8>,
    base: Base,
    placement: Placement,
    left_out: Vec<String>,
    checklist: Checklist,
    /// `None` if the patch has not passed the gates.
    inspection: Option<Inspection>,
    /// `None` until the patch has been built.
    images: Option<ImageIds>,
    score: Option<Score>,
    /// Of every race. `score` is the best of them.
    scores: Vec<Score>,
    /// As those two, but over the leader. They are empty unless that has run here.
    gain: Option<Score>,
    gains: Vec<Score>,
    headroom: Headroom,
    bar: Option<Bar>,
    starts: Vec<TimedStart>,
    logs: Option<PathBuf>,
}

impl<'a> Rehearsal<'a> {
    /// Reads or makes the patch, runs the gates, and merges it where gains stack.
    pub async fn gate(
        options: &'a Options,
        campaign: &Campaign,
        traces: Traces,
    ) -> Result<Self, CommandError> {
        let mut campaign = campaign.clone();
        campaign.workload.held_out = None;
        let mut settings = evaluator_settings(options, &campaign)?;

        // A dry run leaves nothing behind, and needs the engine's copy only for the gates.
        let needs_scratch = options.installed.is_some() && traces == Traces::None;
        let scratch = needs_scratch
            .then(private::scratch)
            .transpose()
            .context("cannot make a scratch folder")?;
        if let Some(scratch) = &scratch {
            settings.data_dir = scratch.path().into();
            settings.cache_dir = scratch.path().into();
        }
        if traces == Traces::Cached {
            cache::make_private(&settings);
        }

        // Before the gates, which may have no other way to the baseline's source.
        let processes = match &options.installed {
            Some(installed) => Some(installed.find(&settings, &campaign).await?),
            None => None,
        };
        let winners = Winners::find(&campaign, options.api.as_ref(), &settings, traces).await?;
        let gates = Gates {
            choice: &options.patch,
            campaign: &campaign,
            winners: &winners,
            settings: &settings,
            traces,
        };
        let gated = Box::pin(gates.run()).await?;

        let mut placement = Placement::default();
        if gated.outcome.is_ok() {
            let placing = Placing {
                options,
                campaign: &campaign,
                winners: &winners,
                source: gated.source.as_ref(),
                base: &gated.base,
                patch: &gated.patch,
            };
            placement = Box::pin(placing.place()).await?;
        }

        let mut rehearsal = Self {
            options,
            campaign,
            settings,
            processes,
            patch: gated.patch,
            base: gated.base,
            placement,
            left_out: gated.left_out,
            checklist: Checklist::default(),
            inspection: None,
            images: None,
            score: None,
            scores: Vec::new(),
            gain: None,
            gains: Vec::new(),
            headroom: Headroom::default(),
            bar: None,
            starts: Vec::new(),
            logs: None,
        };
        rehearsal.note_gates(gated.outcome)?;
        Ok(rehearsal)
    }

    /// An error is this machine's.
    fn note_gates(&mut self, outcome: Result<Inspection, Failure>) -> Result<(), Failure> {
        match outcome {
            Ok(inspection) => {
                let detail = format!("it changes {} file(s)", inspection.files.len());
                self.checklist.pass(StepName::Gates, detail);
                self.inspection = Some(inspection);
            }
            Err(failure) if failure.reason.blame() == Blame::Host => return Err(failure),
            Err(failure) => self.checklist.fail(StepName::Gates, failure),
        }
        Ok(())
    }

    pub fn patch(&self) -> &[u8] {
        &self.patch
    }

    pub fn patch_hash(&self) -> PatchHash {
        PatchHash::of(&self.patch)
    }

    /// The name of the tree that the patch is written on.
    pub fn base(&self) -> GitCommit {
        self.base.name
    }

    /// The refusal for a patch on a tree of which too few validators have told.
    pub fn unconfirmed_base(&self) -> Option<Refusal> {
        self.base.doubt()
    }

    /// Whether a rebase would change nothing.
    pub fn is_on_the_leaders_tree(&self) -> bool {
        self.placement.footing == Some(Footing::OnTheLeader)
    }

    pub fn timed(&self) -> Timed<'_> {
        let is_unmerged = self.placement.footing == Some(Footing::Unmerged);
        if !self.gains.is_empty() {
            Timed::OverTheLeader(&self.gains)
        } else if is_unmerged && !self.scores.is_empty() {
            Timed::Unmerged
        } else {
            Timed::OverTheBaseline(&self.scores)
        }
    }

    pub fn is_refused(&self) -> bool {
        self.checklist.first_failure().is_some()
    }

    /// `None` if it has not passed the gates.
    pub fn fingerprint(&self) -> Option<Digest> {
        self.inspection.as_ref().map(|found| found.fingerprint)
    }

    /// The refusal for a patch that lacks files of its checkout.
    pub fn incomplete(&self) -> Option<Refusal> {
        self.left_out_notice()
            .map(|notice| Refusal::new("files_left_out", notice))
    }

    fn left_out_notice(&self) -> Option<String> {
        patch::left_out_notice(&self.left_out, &self.campaign.engine.source_paths)
    }

    pub fn validators(&self) -> anyhow::Result<Vec<Api>> {
        Api::all(self.options.api.as_ref(), Some(&self.campaign))
    }

    /// Asks the validators for the submission that came first with the same tokens. They learn only
    /// a hash.
    ///
    /// The step passes until the caller says otherwise, with [`Self::fail_as_a_copy_of`].
    pub async fn find_original(&mut self) -> anyhow::Result<Option<Brief>> {
        let Some(fingerprint) = self.fingerprint() else {
            return Ok(None);
        };

        let mut was_answered = false;
        let mut why_unanswered = "the campaign lists no server to ask; see --api".to_owned();
        for api in self.validators()? {
            match api.fingerprint_owner(self.campaign.id, fingerprint).await {
                Ok(Some(original)) => {
                    let detail = format!("it is your own submission {}", original.id);
                    self.checklist.pass(StepName::Copies, detail);
                    return Ok(Some(original));
                }
                // One that knows of none may only be behind the others.
                Ok(None) => was_answered = true,
                Err(error) => why_unanswered = format!("{error:#}"),
            }
        }

        if was_answered {
            self.checklist
                .pass(StepName::Copies, "it is no copy of an earlier submission");
        } else {
            self.checklist.skip(StepName::Copies, why_unanswered);
        }
        Ok(None)
    }

    pub fn fail_as_a_copy_of(&mut self, original: Brief) {
        let Brief { id, hotkey } = original;
        let detail = format!(
            "it has the same code as submission {id}, which only {hotkey} can have measured again"
        );
        let failure = Failure::new(Reason::DuplicatePatch, detail);
        self.checklist.fail(StepName::Copies, failure);
    }

    /// It comes after the search for copies, as it does on a validator.
    pub fn note_the_merge(&mut self) {
        match self.placement.step.take() {
            Some(MergeStep::Passed(detail)) => self.checklist.pass(StepName::Merge, detail),
            Some(MergeStep::Skipped(why)) => self.checklist.skip(StepName::Merge, why),
            Some(MergeStep::Failed(failure)) => self.checklist.fail(StepName::Merge, failure),
            None => {}
        }
    }

    pub fn skip_the_rest(&mut self, why: &str) {
        self.checklist.skip_the_rest(why);
    }

    /// It comes after the timing, during which the lead may have changed hands.
    pub async fn find_bar(&mut self) -> anyhow::Result<()> {
        if self.is_refused() {
            return Ok(());
        }
        let validators = self.validators()?;
        let bar = Bar::find(&self.campaign, &validators).await;
        self.bar = Some(bar);

        // Where gains stack, a gain on one leader is still a gain on the next.
        if !self.campaign.emission.stacks
            && let Some(raced) = &self.placement.leader
            && let Lead::Held { submission_id, .. } = bar.rivals.lead
            && submission_id != raced.submission
        {
            self.gain = None;
            self.gains.clear();
        }
        Ok(())
    }

    /// Skips the steps that a failure has kept from running, and gives all that was found.
    pub fn conclude(&mut self) -> Findings {
        self.skip_the_rest("another step failed");

        let failure = self.checklist.first_failure();
        let files = self.inspection.as_ref().map(|found| found.files.clone());
        let over_the_leader = self.placement.leader.as_ref().zip(self.gain);
        let over_the_leader = over_the_leader.map(|(leader, gain)| GainOverTheLeader {
            submission_id: leader.submission,
            gain: gain.value,
            interval: [gain.low, gain.high],
        });
        Findings {
            ok: failure.is_none(),
            reason: failure.map(|failure| failure.reason),
            message: failure.map(|failure| failure.reason.sentence()),
            detail: failure.map(|failure| failure.detail.clone()),
            cause: failure.and_then(|failure| failure.cause.clone()),
            steps: self.checklist.steps(),
            campaign_id: self.campaign.id,
            patch_hash: self.patch_hash(),
            patch_fingerprint: self.fingerprint(),
            files: files.unwrap_or_default(),
            base: self.base.name,
            leaders_tree: self.placement.leaders_tree,
            footing: self.placement.footing,
            leader_left_out: self.placement.notice.clone(),
            left_out: self.left_out.clone(),
            left_out_notice: self.left_out_notice(),
            bar: self.bar,
            score: self.score.map(|score| score.value),
            interval: self.score.map(|score| [score.low, score.high]),
            over_the_leader,
            headroom: self.headroom.clone(),
            starts: self.starts.clone(),
            logs: self.logs.as_ref().map(|logs| logs.display().to_string()),
        }
    }
}

fn evaluator_settings(options: &Options, campaign: &Campaign) -> Result<Settings, CommandError> {
    let mut settings = cache::settings()?;
    settings.docker.gpus = options.gpus.clone();
    settings.any_gpu = options.any_gpu;
    if let Some(folder) = &options.model_dir {
        let repository = campaign.model.repository.clone();
        let folder = std::path::absolute(folder)?;
        settings.models.folders.insert(repository, folder);
    }
    Ok(settings)
}
