//! Reads a miner's patch, or makes it from a checkout, and puts it through the gates.

mod base;
mod left_out;
mod lineage;

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
pub(super) use base::{Base, mismatch};
pub(super) use left_out::notice as left_out_notice;
use scrutineer_config::{Campaign, GitCommit};
use scrutineer_evaluator::{BaselineSource, Evaluator, Settings, Traces, inspect_patch};
use scrutineer_report::{Failure, Inspection};

use super::rebase::refuse_during_a_rebase;
use super::winners::Winners;
use crate::host::errors::CommandError;
use crate::host::files::read_patch;

/// The patch that a miner has named.
pub(crate) struct PatchChoice {
    /// A patch file, or a checkout with the changes in it.
    pub path: PathBuf,
    /// The files and folders of the checkout that are not meant for the patch.
    pub leave_out: Vec<PathBuf>,
    /// The unpatched source, where neither Docker nor a repository can give it.
    pub baseline: Option<PathBuf>,
    /// The name of the tree that a patch file was written on. `None` means the baseline.
    pub base: Option<GitCommit>,
}

pub(super) struct Gated {
    pub patch: Vec<u8>,
    pub base: Base,
    /// `None` if the patch was gated on a folder.
    pub source: Option<BaselineSource>,
    /// The files of a checkout that are not in the patch, and that the miner may have meant.
    pub left_out: Vec<String>,
    pub outcome: Result<Inspection, Failure>,
}

pub(super) struct Gates<'a> {
    pub choice: &'a PatchChoice,
    pub campaign: &'a Campaign,
    pub winners: &'a Winners<'a>,
    pub settings: &'a Settings,
    pub traces: Traces,
}

impl Gates<'_> {
    /// The patch, read or made, and what the gates say of it on the tree that it was written on.
    pub async fn run(&self) -> Result<Gated, CommandError> {
        let choice = self.choice;
        let is_checkout = choice.path.is_dir();
        if let Some(folder) = &choice.baseline
            && (is_checkout || !folder.is_dir())
        {
            let misuse =
                anyhow!("--baseline takes a folder, and goes with a patch, not a checkout");
            return Err(CommandError::bad_input(misuse));
        }
        if is_checkout && choice.base.is_some() {
            return Err(CommandError::bad_input(anyhow!(
                "--base goes with a patch's file; a checkout knows its own tree, and `scrutineer \
                 rebase` changes that"
            )));
        }

        if is_checkout {
            self.gate_checkout().await
        } else {
            self.gate_file().await
        }
    }

    async fn gate_file(&self) -> Result<Gated, CommandError> {
        let choice = self.choice;
        let campaign = self.campaign;
        let (patch, _) = read_patch(&choice.path)
            .with_context(|| format!("cannot read {}", choice.path.display()))
            .map_err(CommandError::bad_input)?;

        let source = match &choice.baseline {
            Some(folder) => self.source_near(folder).await?,
            None => Some(self.baseline_source(None, self.traces).await?),
        };
        let base = match choice.base.zip(source.as_ref()) {
            Some((name, source)) => Base::named(name, campaign, self.winners, source).await?,
            None => Base::baseline(campaign),
        };

        let mut outcome = match &source {
            Some(source) => source.gate_on(campaign, &base.files, &patch).await,
            None => {
                let folder = choice.baseline.as_deref().context("no baseline is named")?;
                inspect_patch(&patch, folder, &campaign.patch, &campaign.api.modules).await
            }
        };
        if choice.base.is_none() {
            outcome = outcome.map_err(|it| base::with_advice(it, campaign, self.winners));
        }
        Ok(Gated {
            patch,
            base,
            source,
            left_out: Vec::new(),
            outcome,
        })
    }

    async fn gate_checkout(&self) -> Result<Gated, CommandError> {
        let campaign = self.campaign;
        let checkout = self.choice.path.as_path();
        refuse_during_a_rebase(checkout)?;
        let source = self.baseline_source(Some(checkout), self.traces).await?;
        let own_tree = lineage::tree_of(&source, campaign, checkout).await?;

        let start = own_tree.as_ref().map_or(&source, |own| &own.source);
        let patch = start.diff(campaign, checkout).await.map_err(|failure| {
            CommandError::bad_input(anyhow!(
                "{} is no checkout of the baseline: {}",
                checkout.display(),
                failure.detail
            ))
        })?;
        let base = match &own_tree {
            Some(own) => Base::of_a_checkout(own.name, &own.source, self.winners, &source).await?,
            None => Base::baseline(campaign),
        };
        lineage::check_winners(campaign, self.settings, &base.files, &patch, self.traces).await?;

        let not_in_patch = start.left_out(checkout, left_out::BY_PRODUCTS).await?;
        let left_out = left_out::possibly_meant(
            &not_in_patch,
            &patch,
            &campaign.engine.source_paths,
            &self.choice.leave_out,
        );

        let outcome = source.gate_on(campaign, &base.files, &patch).await;
        Ok(Gated {
            patch,
            base,
            source: Some(source),
            left_out,
            outcome,
        })
    }

    /// A folder such as an installed engine has no winner's code, so the true baseline is better if
    /// it is near. `None` if the folder must do.
    async fn source_near(&self, folder: &Path) -> anyhow::Result<Option<BaselineSource>> {
        let campaign = self.campaign;
        let baseline = campaign.engine.baseline_commit;
        let needs_a_tree = self.choice.base.is_some_and(|name| name != baseline);
        let leading = self.winners.leading.as_ref();
        let has_winners = campaign.engine.inherits.is_some()
            || leading.is_some_and(|leading| leading.name() != baseline);
        if !needs_a_tree && !has_winners {
            return Ok(None);
        }

        match self.baseline_source(Some(folder), Traces::None).await {
            Ok(source) => Ok(Some(source)),
            Err(error) if needs_a_tree => Err(error.context("--base needs more than a folder")),
            Err(_) => Ok(None),
        }
    }

    async fn baseline_source(
        &self,
        checkout: Option<&Path>,
        traces: Traces,
    ) -> anyhow::Result<BaselineSource> {
        let source = Evaluator::new(self.settings.clone())
            .baseline_source(self.campaign, checkout, traces)
            .await;
        source.map_err(|failure| {
            anyhow!(
                "cannot get the baseline's source: {}; give a checkout that holds the baseline \
                 commit, or a patch and --baseline DIR",
                failure.detail
            )
        })
    }
}
