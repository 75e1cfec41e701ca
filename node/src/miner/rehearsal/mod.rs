//! Runs the validator's own code on a patch, as far as this machine allows, and says what it left out.

use std::path::PathBuf;

use anyhow::Context;
use scrutineer_config::{Campaign, Digest, PatchHash, printable, private};
use scrutineer_evaluator::{Evaluator, OwnServers, PlainProcesses, Settings, Traces};
use scrutineer_report::{Blame, Failure, Inspection, Job, Reason};
use scrutineer_weights::{Contender, Score};
use serde::Serialize;
use serde_json::json;
use url::Url;

use super::api::{Api, Brief};
use super::bar::Bar;
use super::engines::Engines;
use super::left_out;
use super::patch_flags::{Depth, Gated, PatchFlags, gates, make_cache_private};
use super::timing::{TimedStart, screen};
use crate::host::errors::{CommandError, Refusal};
use crate::cli::{Output, bench, table};
use crate::host::signals::until_interrupted;
use crate::runner::workbench;

const STEPS: [&str; 5] = ["gates", "copies", "build", "verification", "timing"];

#[derive(Serialize)]
struct Step {
    name: &'static str,
    status: &'static str,
    detail: String,
}

pub(super) struct Rehearsal<'a> {
    flags: &'a PatchFlags,
    /// Without the held-out pool, which only validators have.
    campaign: Campaign,
    settings: Settings,
    /// With `--no-docker`.
    processes: Option<PlainProcesses>,
    pub patch: Vec<u8>,
    left_out: Vec<String>,
    steps: Vec<Step>,
    inspection: Option<Inspection>,
    failure: Option<Failure>,
    score: Option<Score>,
    bar: Option<Bar>,
    starts: Vec<TimedStart>,
    logs: Option<PathBuf>,
}

impl<'a> Rehearsal<'a> {
    /// Reads or makes the patch, and runs the gates.
    pub async fn gate(
        flags: &'a PatchFlags,
        campaign: &Campaign,
        traces: Traces,
    ) -> Result<Self, CommandError> {
        let mut campaign = campaign.clone();
        campaign.workload.held_out = None;
        let mut settings = workbench::settings(None, "check")?;
        settings.docker.gpus = flags.gpus.clone();
        settings.any_gpu = flags.any_gpu;
        if let Some(folder) = &flags.model_dir {
            settings.models.folders.insert(
                campaign.model.repository.clone(),
                std::path::absolute(folder)?,
            );
        }

        // A dry run leaves nothing behind, and needs the engine's copy only for the gates.
        let needs_scratch = flags.installed.no_docker && traces == Traces::None;
        let scratch = needs_scratch
            .then(private::scratch)
            .transpose()
            .context("cannot make a scratch folder")?;
        if let Some(scratch) = &scratch {
            settings.data_dir = scratch.path().into();
            settings.cache_dir = scratch.path().into();
        }
        if traces == Traces::Cached {
            make_cache_private(&settings);
        }
        // Before the gates, which may have no other way to the baseline's source.
        let processes = flags.installed.find(&settings, &campaign).await?;

        let Gated {
            patch,
            left_out,
            outcome,
        } = gates(flags, &campaign, &settings, traces).await?;
        let mut rehearsal = Self {
            flags,
            campaign,
            settings,
            processes,
            patch,
            left_out,
            steps: Vec::new(),
            inspection: None,
            failure: None,
            score: None,
            bar: None,
            starts: Vec::new(),
            logs: None,
        };
        match outcome {
            Err(failure) if failure.reason.blame() == Blame::Host => return Err(failure.into()),
            Err(failure) => rehearsal.fail("gates", failure),
            Ok(inspection) => {
                rehearsal.note(
                    "gates",
                    "passed",
                    format!("it changes {} file(s)", inspection.files.len()),
                );
                rehearsal.inspection = Some(inspection);
            }
        }
        Ok(rehearsal)
    }

    pub fn patch_hash(&self) -> PatchHash {
        PatchHash::of(&self.patch)
    }

    pub fn is_refused(&self) -> bool {
        self.failure.is_some()
    }

    /// `None` if it has not passed the gates.
    pub fn fingerprint(&self) -> Option<Digest> {
        self.inspection.as_ref().map(|found| found.fingerprint)
    }

    fn servers(&self) -> anyhow::Result<Vec<Api>> {
        Api::all(self.flags.api.as_ref(), Some(&self.campaign))
    }

    /// Asks the validators for the submission that came first with the same tokens. They learn only a hash.
    pub async fn find_original(&mut self) -> anyhow::Result<Option<Brief>> {
        let Some(fingerprint) = self.fingerprint() else {
            return Ok(None);
        };
        let mut why_not = Some("the campaign lists no server to ask; see --api".to_owned());
        // One that knows of none may only be behind the others.
        for api in self.servers()? {
            match api.fingerprint_owner(self.campaign.id, fingerprint).await {
                Ok(Some(original)) => {
                    self.note(
                        "copies",
                        "passed",
                        format!("it is your own submission {}", original.id),
                    );
                    return Ok(Some(original));
                }
                Ok(None) => why_not = None,
                Err(error) => why_not = why_not.map(|_| format!("{error:#}")),
            }
        }
        match why_not {
            Some(why_not) => self.note("copies", "skipped", why_not),
            None => self.note("copies", "passed", "no earlier patch has its tokens".into()),
        }
        Ok(None)
    }

    /// It comes after the timing, during which the lead may have changed hands.
    pub async fn find_bar(&mut self) -> anyhow::Result<()> {
        if !self.is_refused() {
            let servers = self.servers()?;
            self.bar = Some(Bar::find(&self.campaign, &servers).await);
        }
        Ok(())
    }

    /// The refusal for a patch that lacks files of its checkout.
    pub fn incomplete(&self) -> Option<Refusal> {
        self.left_out_notice()
            .map(|notice| Refusal::new("files_left_out", notice))
    }

    fn left_out_notice(&self) -> Option<String> {
        if self.left_out.is_empty() {
            return None;
        }
        Some(format!(
            "the patch leaves out {}. A new file counts only under {}, and only if git does not ignore it. \
             Move in what the patch needs, and name the rest with --leave-out",
            left_out::names(&self.left_out),
            printable(&self.campaign.engine.source_paths.join(" or "), 300)
        ))
    }

    /// The refusal for a patch that was timed below the bar.
    pub fn too_slow(&self) -> Option<Refusal> {
        let score = self.score?.value;
        let least = self.bar?.least_score;
        let why = format!(
            "it scored {score:.3} here, and the lead needs more than {least:.3}; --even-if-behind submits it anyway"
        );
        (score <= least).then(|| Refusal::new("cannot_lead", why))
    }

    pub fn fail_as_a_copy_of(&mut self, Brief { id, hotkey }: Brief) {
        let detail = format!(
            "it has the tokens of submission {id}, which only {hotkey} can have measured again"
        );
        self.fail("copies", Failure::new(Reason::DuplicatePatch, detail));
    }

    /// Builds, verifies and times a patch that has passed the gates.
    pub async fn run(&mut self) -> Result<(), CommandError> {
        let flags = self.flags;
        if self.inspection.is_none() {
            return Ok(());
        } else if let Some(urls) = flags.baseline_url.as_ref().zip(flags.patched_url.as_ref()) {
            self.note("build", "skipped", "your own servers run the patch".into());
            if flags.up_to == Depth::Timing {
                self.on_own_servers(urls).await?;
            }
        } else if flags.up_to > Depth::Gates {
            match self.processes.take() {
                Some(processes) => self.as_plain_processes(&processes).await?,
                None => self.in_docker().await?,
            }
        }
        if !self.is_refused() {
            self.skip_the_rest("--up-to leaves it out");
        }
        Ok(())
    }

    async fn on_own_servers(
        &mut self,
        (baseline, patched): (&Url, &Url),
    ) -> Result<(), CommandError> {
        let key = bench::api_key().map_err(CommandError::bad_input)?;
        let servers = OwnServers::new(&self.settings, &self.campaign, key).await?;
        let run = async |who, job: &Job| {
            servers
                .run(
                    if who == Contender::Baseline {
                        baseline
                    } else {
                        patched
                    },
                    job,
                )
                .await
        };
        let outcome = screen(&self.campaign, ["", ""], &mut self.starts, run).await;
        self.note_screen(outcome.context("cannot compare the two servers")?);
        Ok(())
    }

    async fn in_docker(&mut self) -> Result<(), CommandError> {
        let settings = self.settings.clone();
        if Evaluator::new(settings.clone())
            .docker_version()
            .await
            .is_err()
        {
            self.skip_the_rest(
                "Docker is not running; see --no-docker, or --baseline-url and --patched-url",
            );
            return Ok(());
        }
        let campaign = self.campaign.clone();
        let work = async |evaluator: &Evaluator| {
            self.go_as_far_as_possible(&Engines::InDocker(evaluator, &campaign))
                .await;
            Ok(evaluator.remove_images(&[PatchHash::of(b"")]).await?)
        };
        self.logs = Some(workbench::with_settings(settings, work).await?.1);
        Ok(())
    }

    async fn as_plain_processes(&mut self, processes: &PlainProcesses) -> Result<(), CommandError> {
        let work = async {
            self.go_as_far_as_possible(&Engines::Plain(processes)).await;
            Ok(())
        };
        let outcome = until_interrupted(work).await;
        processes.forget(&self.patch);
        self.logs = Some(processes.logs());
        outcome
    }

    async fn go_as_far_as_possible(&mut self, engines: &Engines<'_>) {
        if let Err(failure) = self.build_and_time(engines).await {
            self.skip_the_rest(&format!("this machine could not do it: {failure}"));
        }
    }

    /// An error is this machine's.
    async fn build_and_time(&mut self, engines: &Engines<'_>) -> Result<(), Failure> {
        let patch = &self.patch.clone()[..];
        tracing::info!("building the patch");
        let [baseline, patched] = match engines.build(patch).await {
            Ok(images) => images,
            Err(failure) if failure.reason.blame() == Blame::Host => return Err(failure),
            Err(failure) => {
                self.fail("build", failure);
                return Ok(());
            }
        };
        self.note(
            "build",
            "passed",
            "it builds, and its modules import".into(),
        );
        if self.flags.up_to < Depth::Timing {
            return Ok(());
        } else if let Err(failure) = engines.check_hardware().await {
            self.skip_the_rest(&format!(
                "this machine lacks the campaign's GPUs (see --any-gpu): {}",
                failure.detail
            ));
            return Ok(());
        }
        let run = async |who, job: &Job| {
            engines
                .run(job, (who != Contender::Baseline).then_some(patch))
                .await
        };
        let outcome = screen(&self.campaign, [&baseline, &patched], &mut self.starts, run).await?;
        self.note_screen(outcome);
        Ok(())
    }

    fn note_screen(&mut self, outcome: Result<Score, Failure>) {
        match outcome {
            Err(failure) if failure.reason == Reason::WrongOutput => {
                self.fail("verification", failure)
            }
            Err(failure) => self.fail("timing", failure),
            Ok(
                score @ Score {
                    value, low, high, ..
                },
            ) => {
                self.note(
                    "verification",
                    "passed",
                    "the timed tokens are the model's".into(),
                );
                self.note(
                    "timing",
                    "passed",
                    format!("score {value:.3} ({low:.3} to {high:.3}); 0 is baseline speed"),
                );
                self.score = Some(score);
            }
        }
    }

    fn note(&mut self, name: &'static str, status: &'static str, detail: String) {
        self.steps.retain(|step| step.name != name);
        self.steps.push(Step {
            name,
            status,
            detail,
        });
    }

    fn fail(&mut self, name: &'static str, failure: Failure) {
        self.note(name, "failed", failure.to_string());
        self.failure.get_or_insert(failure);
    }

    pub fn skip_the_rest(&mut self, why: &str) {
        for name in STEPS {
            if self.steps.iter().all(|step| step.name != name) {
                self.note(name, "skipped", why.into());
            }
        }
    }

    fn prospect(&self) -> &'static str {
        match self.score.zip(self.bar) {
            Some(_) if self.too_slow().is_some() => {
                "It would be scored, but it cannot take the lead."
            }
            Some((score, bar)) if bar.safe_score.is_none_or(|safe| score.value < safe) => {
                "No step that ran would refuse it, but its gain is small enough to be lost in the noise."
            }
            _ => "No step that ran would refuse it.",
        }
    }

    pub fn report(&mut self) -> Output {
        self.skip_the_rest("another step failed");
        self.steps
            .sort_by_key(|step| STEPS.iter().position(|name| *name == step.name));
        let rows = self
            .steps
            .iter()
            .map(|step| [step.name.into(), step.status.into(), step.detail.clone()]);
        let failure = self.failure.as_ref();
        let mut text = table::render(["STEP", "RESULT", "DETAIL"], rows);
        text += &match failure {
            Some(failure) => format!(
                "\nA validator would refuse it: {}\n",
                failure.reason.sentence()
            ),
            None => format!("\n{}\n", self.prospect()),
        };
        text.extend(self.bar.map(|bar| bar.to_string()));
        text.extend(
            self.left_out_notice()
                .map(|notice| format!("`submit` would refuse it: {notice}.\n")),
        );
        text.extend(
            self.logs
                .iter()
                .map(|logs| format!("The logs are in {}.\n", logs.display())),
        );
        let json = json!({
            "ok": failure.is_none(), "reason": failure.map(|it| it.reason), "message": failure.map(|it| it.reason.sentence()),
            "detail": failure.map(|it| &it.detail), "cause": failure.and_then(|it| it.cause.as_ref()), "steps": self.steps,
            "campaign_id": self.campaign.id, "patch_hash": self.patch_hash(),
            "patch_fingerprint": self.fingerprint(), "left_out": self.left_out, "bar": self.bar,
            "files": self.inspection.as_ref().map_or(&[][..], |found| &found.files),
            "score": self.score.map(|score| score.value), "interval": self.score.map(|score| [score.low, score.high]),
            "starts": self.starts, "logs": self.logs.as_ref().map(|logs| logs.to_string_lossy()),
        });
        Output {
            json,
            text,
            is_no: failure.is_some(),
        }
    }
}
