//! Makes the series of a campaign and its ancestors, from the winners that the speed-up counts.

use anyhow::Context;
use scrutineer_config::{Campaign, ModelSettings, PatchHash};
use scrutineer_evaluator::{Tree, Trees, fetch_file};
use scrutineer_ledger::Reader;
use scrutineer_protocol::api::speedup::{Generation, Speedup};
use scrutineer_report::{Failure, Merge, Merged};

use super::series::Series;
use super::wins::{StoredWin, Win, Wins};
use crate::host::errors::CommandError;
use crate::owner::stored_tree::StoredTree;
use crate::runner::stacked::Merger;

/// All that a series is made from.
pub(super) struct Generations<'a> {
    pub ledger: &'a Reader,
    /// Those that the node has run.
    pub known: &'a [Campaign],
    /// The one that is released.
    pub campaign: &'a Campaign,
    pub models: &'a ModelSettings,
    pub trees: &'a Trees,
}

impl Generations<'_> {
    pub async fn series(&self, speedup: &Speedup) -> Result<Series, CommandError> {
        let mut series = Series::on(self.trees.stock());
        for (place, generation) in speedup.generations.iter().enumerate() {
            let mut known = self.known.iter();
            let campaign = known.find(|it| Some(it.id) == generation.campaign_id);

            let mut rivals = Vec::new();
            match campaign {
                Some(campaign) if campaign.emission.stacks => {
                    let has_them_all = self.add_layers(&mut series, campaign, generation).await?;
                    if has_them_all {
                        continue;
                    }
                }
                Some(campaign) => rivals = self.stored_wins(campaign, generation)?,
                None => {}
            }
            self.end_with_the_inherited_patch(&mut rivals, place, generation)
                .await?;
            series.add_rivals(self.trees, rivals).await?;
        }
        Ok(series)
    }

    fn stored_wins(
        &self,
        campaign: &Campaign,
        generation: &Generation,
    ) -> Result<Vec<StoredWin>, CommandError> {
        let wins = Wins::of(self.ledger, campaign)?;
        let mut stored = Vec::new();
        for step in &generation.winners {
            let win = wins.counted(step)?;
            let patch = self.ledger.sound_patch(win.patch_hash)?;
            stored.push(StoredWin { win, patch });
        }
        Ok(stored)
    }

    /// `place` is the generation's. A patch that the ledger lacks lies with the manifest.
    async fn end_with_the_inherited_patch(
        &self,
        rivals: &mut Vec<StoredWin>,
        place: usize,
        generation: &Generation,
    ) -> anyhow::Result<()> {
        let inherits = self.campaign.engine.inherits.as_ref();
        let Some(inherited) = inherits.and_then(|it| it.patches.get(place)) else {
            return Ok(());
        };
        let hash = PatchHash(inherited.hash);

        let sent = rivals.pop_if(|last| last.win.patch_hash == hash);
        let win = sent.map_or_else(|| Win::inherited(generation, hash), |sent| sent.win);
        let advice = "the ledger lacks an inherited patch; run this in a folder that has its file";
        let patch = match self.ledger.sound_patch(hash)? {
            Some(patch) => patch,
            None => fetch_file(self.campaign, self.models, &inherited.file, inherited.hash)
                .await
                .context(advice)?,
        };
        rivals.push(StoredWin {
            win,
            patch: Some(patch),
        });
        Ok(())
    }

    /// For a campaign whose gains stack. Returns false if the node cannot make its inherited patch
    /// from the winners' own, so that one commit must stand for them all.
    async fn add_layers(
        &self,
        series: &mut Series,
        campaign: &Campaign,
        generation: &Generation,
    ) -> Result<bool, CommandError> {
        let wins = Wins::of(self.ledger, campaign)?;
        let inherited = generation.inherited_patch_hash;
        let stack = self.ledger.shown_stack(campaign)?;
        let layers = Vec::from_iter(generation.winners.iter().map(|it| it.submission_id));
        let tree = stack.find_tree(&layers);
        let tree = tree.context("the campaign's winners have just changed; run this again")?;
        let stored = StoredTree::read(self.ledger, stack, tree)?;
        name_those_in_no_commit(series, &stored, &wins, inherited.is_some())?;

        let merger = OnABaseline {
            trees: self.trees,
            baseline: series.end().clone(),
        };
        let files = match stored.require_its_patches(campaign) {
            Ok(()) => stored.files_by_layer(campaign, &merger).await?,
            Err(refusal) if inherited.is_none() => return Err(refusal.into()),
            Err(_) => Vec::new(),
        };

        let whole = files.last().map(|whole| PatchHash::of(whole));
        if inherited.is_some() && inherited != whole {
            let why = "this node cannot make the inherited patch from its winners' own, so that \
                       patch's commit stands for it";
            for step in &generation.winners {
                series.leave_out(wins.counted(step)?, why);
            }
            return Ok(false);
        }

        for (step, files) in generation.winners.iter().zip(&files) {
            let tree = self.trees.of_files(&merger.baseline, files).await?;
            series.add_layer(wins.counted(step)?, tree);
        }
        Ok(true)
    }
}

/// The winners that are not in the tree. Those that won after it was inherited are no part of the
/// release.
fn name_those_in_no_commit(
    series: &mut Series,
    stored: &StoredTree,
    wins: &Wins<'_>,
    is_inherited: bool,
) -> Result<(), CommandError> {
    let ids = stored.stack.winners.iter().map(|winner| winner.submission);
    let mut ids = Vec::from_iter(ids);
    if is_inherited {
        let top = ids.iter().position(|id| Some(*id) == stored.tree.top());
        ids.truncate(top.unwrap_or(0));
    }

    for id in ids.into_iter().filter(|id| !stored.tree.holds(*id)) {
        let why = if stored.stack.evicted.contains(&id) {
            "it has been evicted"
        } else {
            "a later winner has replaced its tree"
        };
        series.leave_out(wins.read(id)?, why);
    }
    Ok(())
}

/// Merges as the seats of the campaign with this baseline did.
struct OnABaseline<'a> {
    trees: &'a Trees,
    baseline: Tree,
}

#[async_trait::async_trait]
impl Merger for OnABaseline<'_> {
    async fn merge(&self, merge: Merge<'_>) -> Result<Merged, Failure> {
        self.trees.merge(&self.baseline, merge).await
    }
}
