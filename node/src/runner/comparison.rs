//! The starts of one round or audit, on one slot of one host: the daemon's, or a worker's.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use scrutineer_config::{Campaign, Digest, SubmissionId};
use scrutineer_evaluator::Slot;
use scrutineer_protocol::jobs;
use scrutineer_protocol::round::Provenance;
use scrutineer_report::{Blame, Failure, Report};
use scrutineer_weights::{Contender, Entrants, Step};
use serde::{Deserialize, Serialize};

use crate::runner::Evaluate;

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

#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Patch(pub Vec<u8>);

impl From<Vec<u8>> for Patch {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }
}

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

/// After such a failure the slot is given up, and the starts so far are compared with no later one.
pub(crate) fn is_the_hosts(step: &Step, failure: &Failure) -> bool {
    failure.reason.blame() == Blame::Host || step.contender == Contender::Baseline
}

pub(crate) struct Stage<'a> {
    pub evaluator: &'a dyn Evaluate,
    pub slot: &'a Slot,
    pub campaign: &'a Campaign,
    pub comparison: &'a Comparison,
}

impl Stage<'_> {
    /// `reports` are those before this start.
    pub async fn run(
        &self,
        step: &Step,
        reports: &[Report],
        provenance: &mut Provenance,
    ) -> Report {
        let (
            Comparison {
                name,
                title,
                seed,
                patches,
                ..
            },
            number,
        ) = (self.comparison, reports.len() + 1);
        let (who, patch) = match step.contender {
            Contender::Baseline => ("the baseline".into(), None),
            Contender::Entry(id) => {
                let patch = patches
                    .get(&id)
                    .ok_or_else(|| Failure::host(format!("there is no patch for {id}")))?;
                (format!("submission {id}"), Some(&patch.0[..]))
            }
        };
        tracing::info!("{title}, start {number}: {}", jobs::describe(step, &who));
        // Normally the image is there. If the host has lost it, this makes it again from the stored patch.
        let image = self.evaluator.build(self.campaign, patch).await?.id;
        provenance.note_image((step.contender, image.clone()));
        let job = jobs::job(jobs::name(name, number), image, *seed, step, reports);
        let report = self
            .evaluator
            .run_in(self.slot, self.campaign, &job, patch)
            .await;
        match &report {
            Ok(measured) if !measured.batches.is_empty() => {
                let seconds = measured
                    .batches
                    .iter()
                    .map(|batch| batch.micros as f64)
                    .sum::<f64>()
                    / 1e6;
                tracing::info!("{who} took {seconds:.2} s");
            }
            Ok(_) => {}
            Err(failure) => tracing::info!("{who} failed: {failure}"),
        }
        // A verdict goes to its miner, and a patch can put any prompt into an error.
        let saw_secrets = patch.is_some() && step.is_held_out();
        report.map_err(|failure| match failure.reason {
            reason if saw_secrets && reason.blame() != Blame::Host => Failure::new(
                reason,
                "it was on held-out prompts, so only the validator's operator may see its words",
            ),
            _ => failure,
        })
    }
}
