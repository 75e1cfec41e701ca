//! `scrutineer check`: what a validator would say of a patch, at no cost.

use std::path::PathBuf;

use anyhow::Context;
use scrutineer_config::durable;
use scrutineer_evaluator::Traces;
use serde::Serialize;

use super::outlook::Outlook;
use super::rehearsal::{self, Findings, Rehearsal};
use super::terms::CampaignChoice;
use super::tools::{ToolChoice, ToolResults, Tools};
use crate::host::errors::CommandError;
use crate::host::signals::interruption;

pub(crate) struct Options {
    pub rehearsal: rehearsal::Options,
    /// Where to write the patch that was made from a checkout.
    pub save_patch: Option<PathBuf>,
    pub campaign: CampaignChoice,
    pub tools: ToolChoice,
}

#[derive(Serialize)]
pub(crate) struct Checked {
    #[serde(flatten)]
    pub findings: Findings,
    /// `None` if a step failed.
    pub outlook: Option<Outlook>,
    #[serde(flatten)]
    pub tools: ToolResults,
}

/// If the patched engine is served, `on_serving` gets the result as soon as that is up.
pub(crate) async fn check(
    options: &Options,
    on_serving: impl FnOnce(&Checked),
) -> Result<Checked, CommandError> {
    let tools = Tools::prepare(options).await?;
    let campaign = options.campaign.load_or_recall().await?;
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
    rehearsal.note_the_merge();

    // From here on, so that a signal between the rehearsal and the tools is not lost.
    let interrupted = tools.is_some().then(interruption).transpose()?;
    rehearsal.run().await?;
    rehearsal.find_bar().await?;
    let findings = rehearsal.conclude();

    let mut outlook = None;
    if let Some(bar) = findings.bar {
        let servers = rehearsal.validators()?;
        let timed = rehearsal.timed();
        let choice = &options.campaign;
        outlook = Some(Outlook::find(&campaign, timed, bar.rivals, choice, &servers).await);
    }

    let mut checked = Checked {
        findings,
        outlook,
        tools: ToolResults::default(),
    };
    if let Some((tools, interrupted)) = tools.zip(interrupted) {
        Box::pin(tools.run(&rehearsal, &mut checked, interrupted, on_serving)).await;
    }
    Ok(checked)
}
