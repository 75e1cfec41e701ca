//! The starts of one round or audit, on one slot of one host: the daemon's, or a worker's.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use scrutineer_config::{Campaign, Digest, SubmissionId};
use scrutineer_evaluator::Slot;
use scrutineer_protocol::jobs;
use scrutineer_protocol::round::Provenance;
use scrutineer_report::{Blame, Failure, Measurements, Reason, Report};
use scrutineer_weights::{Contender, Entrants, Step};
use serde::{Deserialize, Serialize};
use tracing::{Instrument, Span};

use super::evaluate::Evaluate;

/// All that a host needs, besides the manifest, to run the starts of a round or an audit.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Comparison {
    /// Its starts' logs are named after it.
    pub name: String,
    /// For the host's own log.
    pub title: String,
    pub seed: Digest,
    pub entrants: Entrants,
    pub patches: BTreeMap<SubmissionId, Patch>,
}

/// A patch's bytes. In a fleet's job they are written in Base64.
#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Patch(pub Vec<u8>);

impl From<Patch> for String {
    fn from(patch: Patch) -> Self {
        BASE64_STANDARD.encode(patch.0)
    }
}

impl TryFrom<String> for Patch {
    type Error = base64::DecodeError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        BASE64_STANDARD.decode(text).map(Self)
    }
}

/// Runs a comparison's starts, one at a time, in one slot of this host.
pub(crate) struct SlotRunner<'a> {
    pub evaluator: &'a dyn Evaluate,
    pub slot: &'a Slot,
    pub campaign: &'a Campaign,
    pub comparison: &'a Comparison,
}

impl SlotRunner<'_> {
    /// This slot's hardware, with no image started yet.
    pub async fn fresh_provenance(&self) -> Provenance {
        Provenance {
            hardware: Some(self.evaluator.machine(self.slot).await),
            images: Vec::new(),
        }
    }

    /// Makes any image that the host lacks, so that no build falls between two timings. One that
    /// fails is tried again at its start, and counts only there.
    pub async fn build_ahead(&self) {
        for patch in self.comparison.patches.values() {
            let _ = self.evaluator.build(self.campaign, Some(&patch.0)).await;
        }
    }

    /// `earlier` are the reports before this start. Its image is noted in `provenance`.
    pub async fn start(
        &self,
        step: &Step,
        earlier: &[Report],
        provenance: &mut Provenance,
    ) -> Report {
        let span = match step.contender {
            Contender::Baseline => Span::none(),
            Contender::Entry(id) => tracing::info_span!("submission", submission = %id),
        };
        self.build_and_run(step, earlier, provenance)
            .instrument(span)
            .await
    }

    async fn build_and_run(
        &self,
        step: &Step,
        earlier: &[Report],
        provenance: &mut Provenance,
    ) -> Report {
        let comparison = self.comparison;
        let patch = self.patch_of(step.contender)?;
        let who = describe(step.contender);
        let start = earlier.len() + 1;
        let description = jobs::describe(step, &who);
        tracing::info!(start, "{}, start {start}: {description}", comparison.title);

        // Normally the image is there. If the host has lost it, this makes it again from the patch.
        let built = self.evaluator.build(self.campaign, patch).await;
        let image = built.map_err(|failure| self.excused(step, failure))?.id;
        provenance.note_image((step.contender, image.clone()));

        let name = jobs::name(&comparison.name, start);
        let job = jobs::job(name, image, comparison.seed, step, earlier);
        let report = self
            .evaluator
            .run_in(self.slot, self.campaign, &job, patch)
            .await;
        log_the_result(&who, &report);

        let saw_secrets = patch.is_some() && step.is_held_out();
        if saw_secrets {
            report.map_err(without_the_engines_words)
        } else {
            report
        }
    }

    /// A winner has built and run before, so a build that fails now must not cost it its pay. It
    /// sits the round out, as one whose patch is lost does. Only an inquiry holds that against it.
    fn excused(&self, step: &Step, failure: Failure) -> Failure {
        let entrants = &self.comparison.entrants;
        let winners = entrants.winners();
        let is_a_winner = step
            .contender
            .entry()
            .is_some_and(|id| winners.contains(&id));
        let is_the_hosts = failure.reason.blame() == Blame::Host;
        if !is_a_winner || is_the_hosts || entrants.purpose.is_an_inquiry() {
            return failure;
        }
        let detail = format!("a winner's image cannot be built again: {}", failure.reason);
        Failure::new(Reason::PatchUnavailable, detail)
    }

    /// `None` for the baseline.
    fn patch_of(&self, contender: Contender) -> Result<Option<&[u8]>, Failure> {
        let Contender::Entry(id) = contender else {
            return Ok(None);
        };
        match self.comparison.patches.get(&id) {
            Some(patch) => Ok(Some(patch.0.as_slice())),
            None => {
                let detail = format!("the ledger's patch of submission {id} is missing or damaged");
                Err(Failure::new(Reason::PatchUnavailable, detail))
            }
        }
    }
}

fn describe(contender: Contender) -> String {
    match contender {
        Contender::Baseline => "the baseline".into(),
        Contender::Entry(id) => format!("submission {id}"),
    }
}

fn log_the_result(who: &str, report: &Report) {
    match report {
        // A start that only verifies outputs is not timed.
        Ok(measured) if measured.batches.is_empty() => {}
        Ok(measured) => tracing::info!("{who} took {:.2} s", seconds_of(measured)),
        Err(failure) => tracing::info!(reason = %failure.reason, "{who} failed: {failure}"),
    }
}

fn seconds_of(measured: &Measurements) -> f64 {
    let micros = measured.batches.iter().map(|batch| batch.micros as f64);
    micros.sum::<f64>() / 1e6
}

/// A verdict goes to its miner, and a patch can put any held-out prompt into an error.
fn without_the_engines_words(failure: Failure) -> Failure {
    if failure.reason.blame() == Blame::Host {
        return failure;
    }
    let mut wordless = Failure::new(
        failure.reason,
        "it was on held-out prompts, so only the validator's operator may see its words",
    );
    wordless.spent = failure.spent;
    wordless
}
