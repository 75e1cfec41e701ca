//! The steps of a rehearsal that run engines: the build, the verification and the timing.

use anyhow::Context;
use scrutineer_evaluator::{Evaluator, OwnServers, PlainProcesses};
use scrutineer_report::{Blame, Failure, Reason};
use scrutineer_weights::Score;

use super::checklist::StepName;
use super::engines::{BuiltLeader, Contenders, Engines};
use super::timing::{Home, Raced, Verdict};
use super::{Depth, Footing, Rehearsal, Rivals, ServerUrls};
use crate::host::api_key::api_key;
use crate::host::errors::{CommandError, Refusal};
use crate::host::signals::until_interrupted;
use crate::miner::winners::UNREVIEWED;
use crate::runner::workbench;

impl Rehearsal<'_> {
    /// Builds, verifies and times a patch that has passed the gates.
    pub async fn run(&mut self) -> Result<(), CommandError> {
        if self.placement.files.is_none() {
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
        self.tell_of_unconfined_winners()?;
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

    /// The leader is left out unless the miner trusts it, but the patch's own base cannot be.
    fn tell_of_unconfined_winners(&self) -> Result<(), Refusal> {
        let is_on_winners = !self.base.files.is_empty();
        if is_on_winners && self.options.shuns_winners() {
            let why = format!(
                "the patch is written on winners' code, which --no-docker would run. {UNREVIEWED} \
                 Read it, or use a machine with nothing to lose, and then add --trust-winners. Or \
                 move a checkout off it with `scrutineer rebase --baseline-only`"
            );
            return Err(Refusal::new("unreviewed_code", why));
        }

        let inherits_winners = self.campaign.engine.inherits.is_some();
        if is_on_winners || inherits_winners || self.placement.leader.is_some() {
            tracing::warn!("winners' code is about to run without Docker. {UNREVIEWED}");
        }
        Ok(())
    }

    async fn go_as_far_as_possible(&mut self, engines: &Engines<'_>) {
        if let Err(failure) = self.build_and_time(engines).await {
            self.skip_the_rest(&format!("this machine could not do it: {failure}"));
        }
    }

    /// An error is this machine's.
    async fn build_and_time(&mut self, engines: &Engines<'_>) -> Result<(), Failure> {
        tracing::info!("building the patch");
        let files = self.placement.files.clone().unwrap_or_default();
        let leader = self.placement.leader.as_ref().map(|it| it.files.clone());
        let built = engines.build(&files, leader.as_deref(), self.options.reuse);
        let images = match built.await {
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

        let leader = match leader {
            Some(leader) => self.build_the_leader(engines, leader).await,
            None => None,
        };
        let contenders = Contenders::Built {
            engines,
            images,
            patch: &files,
            leader,
        };
        let raced = self.time(&contenders).await?;
        self.note_race(raced);
        Ok(())
    }

    /// A leader that does not build is no fault of the patch, which is timed without it.
    async fn build_the_leader(
        &mut self,
        engines: &Engines<'_>,
        files: Vec<u8>,
    ) -> Option<BuiltLeader> {
        tracing::info!("building the leader");
        let built = Box::pin(engines.build_as_it_is(Some(files.as_slice()))).await;
        match built {
            Ok(image_id) => Some(BuiltLeader { image_id, files }),
            Err(failure) => {
                let why = format!("The leader was left out, since it did not build: {failure}");
                self.placement.notice = Some(why);
                None
            }
        }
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
        self.gains.extend(first.gain);

        let min_gain = self.campaign.round.min_gain;
        let may_lead = match first.gain {
            Some(gain) => gain.value > min_gain,
            None if self.placement.footing == Some(Footing::Unmerged) => score.value > min_gain,
            None => {
                let rivals = Rivals::find(self.campaign.id, &validators).await;
                score.value > rivals.least_score(min_gain)
            }
        };
        if may_lead {
            return Ok(first);
        }
        tracing::info!(
            "it seems too slow to lead; a start may have been disturbed, so all run again"
        );
        let second = home.race(&self.campaign).await?;
        if let Verdict::Scored(score) = second.verdict {
            self.scores.push(score);
            self.gains.extend(second.gain);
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
                self.note_gain(raced.gain);
            }
            Verdict::Disqualified(failure) if failure.reason == Reason::WrongOutput => {
                self.checklist.fail(StepName::Verification, failure);
            }
            Verdict::Disqualified(failure) => self.checklist.fail(StepName::Timing, failure),
        }
    }

    fn note_gain(&mut self, gain: Option<Score>) {
        self.gain = gain;
        if gain.is_none() && self.placement.leader.is_some() {
            let why = "The leader was left out, since its start failed here.";
            self.placement.notice.get_or_insert_with(|| why.to_owned());
        }
    }
}
