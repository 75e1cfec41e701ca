//! Runs the validator's own code on a patch, as far as this machine allows, and says what it left
//! out.

mod bar;
mod built;
mod checklist;
mod engines;
mod findings;
mod options;
mod timing;

use std::path::PathBuf;

use anyhow::Context;
pub(crate) use bar::{Bar, Lead, Rivals};
pub(super) use built::Built;
use checklist::{Checklist, StepName};
use engines::{Contenders, Engines, ImageIds};
pub(crate) use findings::{Findings, Prospect};
pub(crate) use options::{Depth, Options, ServerUrls};
use scrutineer_config::{Campaign, Digest, PatchHash, private};
use scrutineer_evaluator::{Evaluator, OwnServers, PlainProcesses, Settings, Traces};
use scrutineer_report::{Blame, Failure, Inspection, Reason};
use scrutineer_weights::{Headroom, Score};
use timing::{Home, Raced, TimedStart, Verdict};

use super::api::{Api, Brief};
use super::{cache, patch};
use crate::host::api_key::api_key;
use crate::host::errors::{CommandError, Refusal};
use crate::host::signals::until_interrupted;
use crate::runner::workbench;

/// Its steps are called in order: `gate`, `find_original`, `run`, `find_bar` and `conclude`.
pub(super) struct Rehearsal<'a> {
    options: &'a Options,
    /// Without the held-out pool, which only validators have.
    campaign: Campaign,
    settings: Settings,
    /// For an installed engine.
    processes: Option<PlainProcesses>,
    patch: Vec<u8>,
    left_out: Vec<String>,
    checklist: Checklist,
    /// `None` if the patch has not passed the gates.
    inspection: Option<Inspection>,
    /// `None` until the patch has been built.
    images: Option<ImageIds>,
    score: Option<Score>,
    /// Of every race. `score` is the best of them.
    scores: Vec<Score>,
    headroom: Headroom,
    bar: Option<Bar>,
    starts: Vec<TimedStart>,
    logs: Option<PathBuf>,
}

impl<'a> Rehearsal<'a> {
    /// Reads or makes the patch, and runs the gates.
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
        let gated = patch::gate(&options.patch, &campaign, &settings, traces).await?;

        let mut rehearsal = Self {
            options,
            campaign,
            settings,
            processes,
            patch: gated.patch,
            left_out: gated.left_out,
            checklist: Checklist::default(),
            inspection: None,
            images: None,
            score: None,
            scores: Vec::new(),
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

    pub fn scores(&self) -> &[Score] {
        &self.scores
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

    /// Builds, verifies and times a patch that has passed the gates.
    pub async fn run(&mut self) -> Result<(), CommandError> {
        if self.inspection.is_none() {
            return Ok(());
        }

        let options = self.options;
        if let Some(urls) = &options.own_servers {
            self.checklist
                .skip(StepName::Build, "your own servers run the patch");
            if options.up_to == Depth::Timing {
                self.on_own_servers(urls).await?;
            }
        } else if options.up_to > Depth::Gates {
            match self.processes.take() {
                Some(processes) => self.as_plain_processes(processes).await?,
                None => self.in_docker().await?,
            }
        }

        if !self.is_refused() {
            self.skip_the_rest("--up-to leaves it out");
        }
        Ok(())
    }

    async fn on_own_servers(&mut self, urls: &ServerUrls) -> Result<(), CommandError> {
        let key = api_key().map_err(CommandError::bad_input)?;
        let campaign = self.campaign.clone();
        let servers = OwnServers::new(&self.settings, &campaign, key).await?;

        let contenders = Contenders::Running { servers, urls };
        let raced = self.time(&contenders).await;
        self.note_race(raced.context("cannot compare the two servers")?);
        Ok(())
    }

    async fn in_docker(&mut self) -> Result<(), CommandError> {
        let docker = Evaluator::new(self.settings.clone()).docker_version().await;
        if docker.is_err() {
            self.skip_the_rest(
                "Docker is not running; see --no-docker, or --baseline-url and --patched-url",
            );
            return Ok(());
        }

        let settings = self.settings.clone();
        let campaign = self.campaign.clone();
        let ((), logs) = workbench::with_settings(settings, async |evaluator: &Evaluator| {
            let engines = Engines::InDocker(evaluator, &campaign);
            self.go_as_far_as_possible(&engines).await;
            Ok(())
        })
        .await?;
        self.logs = Some(logs);
        Ok(())
    }

    async fn as_plain_processes(&mut self, processes: PlainProcesses) -> Result<(), CommandError> {
        let work = async {
            self.go_as_far_as_possible(&Engines::Plain(&processes))
                .await;
            Ok(())
        };
        let outcome = until_interrupted(work).await;

        self.logs = Some(processes.logs());
        self.processes = Some(processes);
        outcome
    }

    async fn go_as_far_as_possible(&mut self, engines: &Engines<'_>) {
        if let Err(failure) = self.build_and_time(engines).await {
            self.skip_the_rest(&format!("this machine could not do it: {failure}"));
        }
    }

    /// An error is this machine's.
    async fn build_and_time(&mut self, engines: &Engines<'_>) -> Result<(), Failure> {
        tracing::info!("building the patch");
        let images = match engines.build(&self.patch, self.options.reuse).await {
            Ok(images) => images,
            Err(failure) if failure.reason.blame() == Blame::Host => return Err(failure),
            Err(failure) => {
                self.checklist.fail(StepName::Build, failure);
                return Ok(());
            }
        };
        let detail = if images.is_an_edit {
            "its modules import; an earlier check's build and caches are reused (see --fresh)"
        } else {
            "it builds, and its modules import"
        };
        self.checklist.pass(StepName::Build, detail);
        self.images = Some(images.clone());
        if self.options.up_to < Depth::Timing {
            return Ok(());
        }

        if let Err(failure) = engines.check_hardware().await {
            self.skip_the_rest(&format!(
                "this machine lacks the campaign's GPUs (see --any-gpu): {}",
                failure.detail
            ));
            return Ok(());
        }

        let patch = self.patch.clone();
        let contenders = Contenders::Built {
            engines,
            images,
            patch: &patch,
        };
        let raced = self.time(&contenders).await?;
        self.note_race(raced);
        Ok(())
    }

    /// One slow start may be this machine's doing. So a patch that seems unable to lead is timed once
    /// more, and its better score counts. An error is this machine's.
    async fn time(&mut self, contenders: &Contenders<'_>) -> Result<Raced, Failure> {
        // `find_bar` reports a client that cannot be made.
        let validators = self.validators().unwrap_or_default();
        let mut home = Home::new(contenders, &mut self.starts);
        let first = home.race(&self.campaign).await?;
        let Verdict::Scored(score) = first.verdict else {
            return Ok(first);
        };
        self.scores.push(score);

        let rivals = Rivals::find(self.campaign.id, &validators).await;
        if score.value > rivals.least_score(self.campaign.round.min_gain) {
            return Ok(first);
        }
        tracing::info!(
            "a score of {:.3} cannot lead; one start may have been disturbed, so both run again",
            score.value
        );
        let second = home.race(&self.campaign).await?;
        if let Verdict::Scored(score) = second.verdict {
            self.scores.push(score);
        }
        Ok(first.or_better(second))
    }

    fn note_race(&mut self, raced: Raced) {
        self.headroom = raced.headroom;
        match raced.verdict {
            Verdict::Scored(score) => {
                self.checklist
                    .pass(StepName::Verification, "the timed tokens are the model's");
                let detail = format!(
                    "score {:.3} ({:.3} to {:.3}); 0 is baseline speed",
                    score.value, score.low, score.high
                );
                self.checklist.pass(StepName::Timing, detail);
                self.score = Some(score);
            }
            Verdict::Disqualified(failure) if failure.reason == Reason::WrongOutput => {
                self.checklist.fail(StepName::Verification, failure);
            }
            Verdict::Disqualified(failure) => self.checklist.fail(StepName::Timing, failure),
        }
    }

    pub fn skip_the_rest(&mut self, why: &str) {
        self.checklist.skip_the_rest(why);
    }

    /// It comes after the timing, during which the lead may have changed hands.
    pub async fn find_bar(&mut self) -> anyhow::Result<()> {
        if !self.is_refused() {
            let validators = self.validators()?;
            self.bar = Some(Bar::find(&self.campaign, &validators).await);
        }
        Ok(())
    }

    /// Skips the steps that a failure has kept from running, and gives all that was found.
    pub fn conclude(&mut self) -> Findings {
        self.skip_the_rest("another step failed");

        let failure = self.checklist.first_failure();
        let files = self.inspection.as_ref().map(|found| found.files.clone());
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
            left_out: self.left_out.clone(),
            left_out_notice: self.left_out_notice(),
            bar: self.bar,
            score: self.score.map(|score| score.value),
            interval: self.score.map(|score| [score.low, score.high]),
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
