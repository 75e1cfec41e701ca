//! Decides which files run, and against whom. Where gains stack, it merges the patch onto the
//! leader's tree as a seat would.

use scrutineer_config::{Campaign, GitCommit};
use scrutineer_evaluator::BaselineSource;
use scrutineer_report::{Failure, Merge, Merged, Reason};
use scrutineer_weights::Tree;
use serde::Serialize;

use super::options::{Depth, Options};
use crate::miner::patch::{self, Base};
use crate::miner::winners::{LeadersCode, Leading, Winners};

const REBASE: &str = "`scrutineer rebase` moves a checkout onto the leader's tree";

/// On which tree the patch runs here, where gains stack.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Footing {
    /// On the leader's, on which it was written. With no leader, that is the baseline.
    OnTheLeader,
    Merged,
    /// On an older one, so that it must beat all of the leader's gains alone.
    AsWritten,
    /// On its own, though a seat might merge it. Its score then says little of its chances.
    Unmerged,
}

/// What the `merge` step says.
pub(super) enum MergeStep {
    Passed(String),
    Skipped(String),
    Failed(Failure),
}

#[derive(Default)]
pub(super) struct Placement {
    /// As one patch to the baseline. `None` if there is nothing to run.
    pub files: Option<Vec<u8>>,
    /// `None` if its code is private, cannot be had, or may not run here.
    pub leader: Option<LeadersCode>,
    /// This and the next two are `None` where gains do not stack.
    pub footing: Option<Footing>,
    pub leaders_tree: Option<GitCommit>,
    pub step: Option<MergeStep>,
    /// Why the leader is left out, though its code is public.
    pub notice: Option<String>,
}

/// A patch that has passed the gates.
pub(super) struct Placing<'a> {
    pub options: &'a Options,
    pub campaign: &'a Campaign,
    pub winners: &'a Winners<'a>,
    /// `None` if the patch was gated on a folder.
    pub source: Option<&'a BaselineSource>,
    pub base: &'a Base,
    pub patch: &'a [u8],
}

impl Placing<'_> {
    /// An error is this machine's.
    pub async fn place(&self) -> Result<Placement, Failure> {
        let mut placement = Placement::default();
        let written = match self.merge_onto(&self.base.files).await? {
            Merged::Tree(files) => files,
            Merged::AddsNothing => {
                let detail = "it only undoes the winners' changes";
                placement.fail(Reason::AddsNothing, detail);
                return Ok(placement);
            }
            Merged::Conflict(why) => {
                placement.fail(Reason::NeedsRebase, why);
                return Ok(placement);
            }
        };
        placement.files = Some(written.clone());

        if self.campaign.emission.stacks {
            placement.footing = Some(Footing::Unmerged);
            self.meet_the_leaders_tree(&mut placement).await?;
        } else if self.options.up_to == Depth::Timing {
            placement.leader = self.winners.revealed_leader().await;
        }

        if placement.leader.is_some()
            && let Some(why) = self.why_winners_cannot_run()
        {
            placement.leader = None;
            if placement.footing == Some(Footing::Merged) {
                placement.footing = Some(Footing::Unmerged);
                placement.files = Some(written);
            }
            placement.notice = (self.options.up_to > Depth::Gates).then(|| why.to_owned());
        }
        Ok(placement)
    }

    async fn meet_the_leaders_tree(&self, placement: &mut Placement) -> Result<(), Failure> {
        let base = self.winners.tree_named(self.base.name);
        let Some((leading, base)) = self.winners.leading.as_ref().zip(base) else {
            let unanswered = "no validator says which tree leads; see --api";
            let step = match patch::mismatch(self.base.name, self.campaign, self.winners) {
                Some(failure) => MergeStep::Failed(failure),
                None => MergeStep::Skipped(unanswered.into()),
            };
            placement.step = Some(step);
            return Ok(());
        };
        placement.leaders_tree = Some(leading.name());

        let leaders_tree = leading.stack.leaders_tree();
        if base == leaders_tree {
            placement.leader = leaders_code(&leaders_tree, self.base.files.clone());
            let detail = match leaders_tree.top() {
                Some(_) => "it is written on the leader's tree",
                None => "nobody leads, so there is nothing to merge it with",
            };
            placement.pass(Footing::OnTheLeader, detail);
            return Ok(());
        }

        let onto = match self.source {
            Some(source) => self.winners.files_of(&leaders_tree, source).await,
            None => Err(anyhow::anyhow!("--baseline gives too little to merge on")),
        };
        match onto {
            Ok(onto) => self.merge_from(&base, leading, onto, placement).await,
            Err(error) => {
                let why = format!("cannot make the leader's tree: {error:#}");
                placement.step = Some(MergeStep::Skipped(why));
                Ok(())
            }
        }
    }

    /// `base` is another tree than the leader's, which has the files `onto`.
    async fn merge_from(
        &self,
        base: &Tree,
        leading: &Leading,
        onto: Vec<u8>,
        placement: &mut Placement,
    ) -> Result<(), Failure> {
        // A seat would not bring an evicted winner's code back.
        let may_race_as_written = leading.stack.stands(base);
        match self.merge_onto(&onto).await? {
            Merged::Tree(_) if self.options.as_written && may_race_as_written => {
                let detail = "it merges onto the leader's tree, but runs here as it was written";
                placement.pass(Footing::AsWritten, detail);
            }
            Merged::Tree(files) => {
                placement.files = Some(files);
                placement.pass(Footing::Merged, "it merges onto the leader's tree");
            }
            Merged::Conflict(why) if may_race_as_written => {
                let detail = format!(
                    "it does not merge onto the leader's tree: {why}. So it races as it was \
                     written, and must beat all of the leader's gains alone. {REBASE}"
                );
                placement.pass(Footing::AsWritten, detail);
            }
            Merged::Conflict(why) => {
                let detail = format!(
                    "{why}, and a winner in the tree that it was written on has been evicted. \
                     {REBASE}"
                );
                placement.fail(Reason::NeedsRebase, detail);
                return Ok(());
            }
            Merged::AddsNothing => {
                let detail = "merged onto the leader's tree, it changes no file";
                placement.fail(Reason::AddsNothing, detail);
                return Ok(());
            }
        }
        placement.leader = leaders_code(&leading.stack.leaders_tree(), onto);
        Ok(())
    }

    async fn merge_onto(&self, onto: &[u8]) -> Result<Merged, Failure> {
        let Some(source) = self.source else {
            // It is written on the baseline, and is asked for nowhere else.
            return Ok(Merged::Tree(self.patch.to_vec()));
        };
        let merge = Merge {
            patch: self.patch,
            base: &self.base.files,
            onto,
        };
        source.merge(merge).await
    }

    fn why_winners_cannot_run(&self) -> Option<&'static str> {
        if self.options.own_servers.is_some() {
            return Some("The leader's code was left out, since your own servers ran the patch.");
        }
        self.options.shuns_winners().then_some(
            "The leader's code was left out, since strangers wrote it, nobody has reviewed it, and \
             nothing confines it without Docker. --trust-winners runs it all the same.",
        )
    }
}

/// `None` for the baseline, which runs anyway.
fn leaders_code(tree: &Tree, files: Vec<u8>) -> Option<LeadersCode> {
    let submission = tree.top().filter(|_| !files.is_empty())?;
    Some(LeadersCode { submission, files })
}

impl Placement {
    fn pass(&mut self, footing: Footing, detail: impl Into<String>) {
        self.footing = Some(footing);
        self.step = Some(MergeStep::Passed(detail.into()));
    }

    fn fail(&mut self, reason: Reason, detail: impl std::fmt::Display) {
        self.step = Some(MergeStep::Failed(Failure::new(reason, detail)));
    }
}
