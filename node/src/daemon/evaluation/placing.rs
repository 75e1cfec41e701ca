//! Where gains stack: finds the tree that a challenger races on, and builds it.
//!
//! [`scrutineer_protocol::placement`] says which trees to try.

use scrutineer_config::PatchHash;
use scrutineer_protocol::placement::{Build, Options, Placed, Placement};
use scrutineer_protocol::standing::Standing;
use scrutineer_protocol::submission::{Event, Submission};
use scrutineer_report::{Blame, Failure, Merged, Reason};
use scrutineer_weights::{Footing, Tree};

use super::announcements::announce_a_refusal;
use super::builds::build;
use super::trees::Trees;

/// One challenger, about to be placed on the leader's present tree.
pub(super) struct Placing<'a> {
    trees: &'a Trees<'a>,
    submission: &'a Submission,
    base: Tree,
    options: Options,
    last: Option<Placement>,
    /// The hash of the files that were built last.
    built: Option<PatchHash>,
}

/// What came of one footing.
enum Attempt {
    /// With the events of its build, unless it was built before.
    Built(Option<[Event; 3]>),
    /// The patch is refused for this, unless a later footing does better.
    Failed(Failure),
}

impl<'a> Placing<'a> {
    /// `trees` must be those of `standing`.
    pub fn new(
        trees: &'a Trees<'a>,
        standing: &Standing,
        submission: &'a Submission,
    ) -> Result<Self, Failure> {
        let base = trees.base_of(submission)?;
        let last = trees.records.ledger.placement(submission);
        let last = last.map_err(Failure::host)?;
        Ok(Self {
            trees,
            submission,
            options: Options::of(submission, &base, standing, last.as_ref()),
            base,
            built: last.as_ref().and_then(|last| last.built),
            last,
        })
    }

    /// Also returns the events of a new build. An error is the host's.
    pub async fn place(&mut self) -> Result<(Placement, Option<[Event; 3]>), Failure> {
        let mut refusal = self.options.last_resort.clone();
        for footing in self.options.footings.clone() {
            match self.attempt(footing).await? {
                Attempt::Built(events) => return Ok((self.ending(Placed::Races(footing)), events)),
                Attempt::Failed(failure) => refusal = failure,
            }
            if refusal.reason == Reason::AddsNothing {
                break;
            }
        }
        announce_a_refusal(self.submission.id, refusal.reason);
        Ok((self.ending(Placed::Refused(refusal)), None))
    }

    /// For a built submission that the host has failed to place. Its round then fails for the same
    /// cause and sends it back, so that it soon holds up nobody.
    pub fn untried(&self) -> Placement {
        let outcome = match self.options.footings.first() {
            Some(footing) => Placed::Races(*footing),
            None => Placed::Refused(self.options.last_resort.clone()),
        };
        self.options.placement(outcome, None)
    }

    fn ending(&self, outcome: Placed) -> Placement {
        self.options.placement(outcome, self.built)
    }

    async fn attempt(&mut self, footing: Footing) -> Result<Attempt, Failure> {
        let trees = self.trees;
        let patch = trees.patch_of(self.submission.id).await?;
        let base = trees.files_of(&self.base).await?;
        let onto = trees
            .files_of(self.options.onto(footing, &self.base))
            .await?;

        let merged = trees.merge(&patch, &base, &onto).await;
        let files = match merged.map_err(Failure::host)? {
            Merged::Tree(files) => files,
            Merged::AddsNothing => {
                let detail = "merged onto the leader's tree, it changes no file";
                return Ok(Attempt::Failed(Failure::new(Reason::AddsNothing, detail)));
            }
            Merged::Conflict(why) => {
                return Ok(Attempt::Failed(Failure::new(Reason::NeedsRebase, why)));
            }
        };

        let hash = PatchHash::of(&files);
        self.built = Some(hash);
        self.record_the_build(footing, hash)?;
        if self.was_built_before() {
            return Ok(Attempt::Built(None));
        }
        match self.build_twice_if_unclear(&files).await {
            Ok(events) => Ok(Attempt::Built(Some(events))),
            Err(failure) if failure.reason.blame() == Blame::Host => Err(failure),
            Err(failure) => Ok(Attempt::Failed(self.blame(footing, &onto, failure).await?)),
        }
    }

    /// It comes before any log, since it tells whose the log is, and whose code that may quote.
    fn record_the_build(&self, footing: Footing, files: PatchHash) -> Result<(), Failure> {
        let onto = self.options.onto(footing, &self.base).clone();
        let mut update = self.trees.records.update();
        let recorded = update.build(self.submission, Build { files, onto });
        recorded.map_err(Failure::host)?;
        update.commit().map_err(Failure::host)
    }

    /// Whether these very files have passed their build, as for one that a round has deferred.
    fn was_built_before(&self) -> bool {
        let is_queued = matches!(self.submission.last(), Event::BenchQueued {});
        let has_these_files =
            |last: &Placement| matches!(last.outcome, Placed::Races(_)) && last.built == self.built;
        is_queued && self.last.as_ref().is_some_and(has_these_files)
    }

    async fn build_twice_if_unclear(&self, files: &[u8]) -> Result<[Event; 3], Failure> {
        let Trees {
            evaluator,
            campaign,
            ..
        } = self.trees;
        match build(*evaluator, campaign, files).await {
            Err(failure) if failure.reason.blame() == Blame::Unclear => {
                build(*evaluator, campaign, files).await
            }
            outcome => outcome,
        }
    }

    /// An image that the host has kept shows only that the tree built once.
    async fn build_without_the_patch(&self, onto: &[u8]) -> Result<(), Failure> {
        let trees = self.trees;
        self.build_twice_if_unclear(onto).await?;
        trees.evaluator.check_build(trees.campaign, onto).await
    }

    /// A failed build is the patch's own only on the tree that it was written on, and only while
    /// that tree, `onto`, still builds without it.
    async fn blame(
        &self,
        footing: Footing,
        onto: &[u8],
        failure: Failure,
    ) -> Result<Failure, Failure> {
        let code = failure.reason;
        if footing == Footing::Merged {
            let detail = format!("merged onto the leader's tree, it failed as {code}");
            return Ok(Failure::new(Reason::NeedsRebase, detail));
        }
        if onto.is_empty() {
            return Ok(failure);
        }
        match self.build_without_the_patch(onto).await {
            Ok(()) => Ok(failure),
            Err(of_the_host) if of_the_host.reason.blame() == Blame::Host => Err(of_the_host),
            Err(_) => {
                let detail = format!("the tree that it was written on fails as {code} too");
                Ok(Failure::new(Reason::NeedsRebase, detail))
            }
        }
    }
}
