//! `scrutineer check`: what a validator would say of a patch, at no cost.

use std::path::PathBuf;

use anyhow::Context;
use scrutineer_config::durable;
use scrutineer_evaluator::Traces;
use serde::Serialize;

use super::outlook::Outlook;
use super::rehearsal::{self, Findings, Rehearsal};
use super::terms::CampaignChoice;
use crate::host::errors::CommandError;

pub(crate) struct Options {
    pub rehearsal: rehearsal::Options,
    /// Where to write the patch that was made from a checkout.
    pub save_patch: Option<PathBuf>,
    pub campaign: CampaignChoice,
}

#[derive(Serialize)]
pub(crate) struct Checked {
    #[serde(flatten)]
    pub findings: Findings,
    /// `None` if a step failed.
    pub outlook: Option<Outlook>,
}

pub(crate) async fn check(options: &Options) -> Result<Checked, CommandError> {
    let campaign = options.campaign.load().await?;
    let mut rehearsal = Rehearsal::gate(&options.rehearsal, &campaign, Traces::Cached).await?;
    if let Some(path) = &options.save_patch {
        durable::write(path, rehearsal.patch())
            .with_context(|| format!("cannot write {}", path.display()))?;
    }

    // A miner may be looking into a patch that it has submitted already, so the other steps still
    // run.
    if let Some(original) = rehearsal.find_original().await? {
        rehearsal.fail_as_a_copy_of(original);
    }

    rehearsal.run().await?;
    rehearsal.find_bar().await?;
    let findings = rehearsal.conclude();

    let mut outlook = None;
    if let Some(bar) = findings.bar {
        let servers = rehearsal.validators()?;
        let scores = rehearsal.scores();
        let choice = &options.campaign;
        outlook = Some(Outlook::find(&campaign, scores, bar.rivals, choice, &servers).await);
    }
    Ok(Checked { findings, outlook })
}
