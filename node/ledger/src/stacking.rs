//! Where gains stack: the winners' trees, and on which of them each challenger races.

use std::collections::{BTreeMap, BTreeSet};

use scrutineer_config::{Campaign, CampaignId, Digest, PatchHash, SubmissionId};
use scrutineer_protocol::api::stacking::{TreeView, WinnerState};
use scrutineer_protocol::api::trees::{LeadersTree, TreeWinner};
use scrutineer_protocol::placement::{Build, Placed, Placement};
use scrutineer_protocol::submission::Submission;
use scrutineer_weights::{Stack, Tree};

use crate::error::Result;
use crate::reader::Reader;
use crate::tables::{BUILDS, BUILT_FOR, PLACEMENTS, TREES};
use crate::update::Update;

impl Reader {
    /// By the node's own rounds, so its newest winners may not be crowned yet.
    pub fn own_stack(&self, campaign: CampaignId) -> Result<Stack> {
        Ok(Stack::of(&self.grounds(campaign)?.winners))
    }

    /// The one that is public, and that patches are written on: the panel's. It is empty where gains
    /// do not stack.
    pub fn crowned_stack(&self, campaign: &Campaign) -> Result<Stack> {
        if !campaign.emission.stacks {
            return Ok(Stack::default());
        }
        let panel = self.panel(campaign)?;
        Ok(panel.map(|panel| panel.stack()).unwrap_or_default())
    }

    /// The panel's tree. `None` where gains do not stack, and until the node has joined the panel.
    pub fn tree_view(&self, campaign: &Campaign) -> Result<Option<TreeView>> {
        if !campaign.emission.stacks {
            return Ok(None);
        }
        let Some(panel) = self.panel(campaign)? else {
            return Ok(None);
        };
        let stack = panel.stack();
        let own = self.grounds(campaign.id)?.winners;

        let mut winners = Vec::new();
        let mut states = Vec::new();
        for winner in &panel.winners {
            let id = winner.submission;
            let entry = winner.entry;
            let commitment = self.find_submission(id)?.and_then(|it| it.commitment);
            let commitment = commitment.filter(|it| it.patch_hash == entry.patch_hash);
            winners.push(TreeWinner {
                submission_id: id,
                hotkey: entry.hotkey,
                patch_hash: entry.patch_hash,
                written_on: commitment.map(|it| it.baseline_commit),
                on: entry.on,
            });
            states.extend(WinnerState::of(id, &stack, &own));
        }
        let tree = LeadersTree::new(campaign, winners, stack.evicted);
        Ok(Some(TreeView { tree, states }))
    }

    /// Whether the leader's tree is in question, so that the node opens no race.
    pub fn holds_races(&self, campaign: &Campaign) -> Result<bool> {
        let standing = self.standing(campaign.id)?;
        Ok(standing.holds_races(campaign, &self.swaps()?, self.head()?))
    }

    /// The submissions that have no tree to race on, and wait for the panel before they are rejected.
    pub fn parked(&self, campaign: &Campaign) -> Result<BTreeSet<SubmissionId>> {
        // On the panel's own tree, they are rejected at once.
        if self.own_stack(campaign.id)? == self.crowned_stack(campaign)? {
            return Ok(BTreeSet::new());
        }

        let placements = PLACEMENTS.of(campaign.id);
        let mut refused = Vec::new();
        for id in self.waiting(campaign.id) {
            let id = id?;
            let placement = self.store.get(&placements.row(id))?;
            if placement.is_some_and(|it| matches!(it.outcome, Placed::Refused(_))) {
                refused.push(self.submission(id)?);
            }
        }
        Ok(self.placed(campaign, &refused)?.into_keys().collect())
    }

    /// All that the submission has been merged into, oldest first.
    pub fn builds(&self, submission: &Submission) -> Result<Vec<Build>> {
        let builds = BUILDS.of(submission.campaign);
        self.store.get_or_default(&builds.row(submission.id))
    }

    /// The challenger that was merged into the files with this hash.
    pub fn built_for(&self, campaign: CampaignId, files: PatchHash) -> Result<Option<Submission>> {
        match self.store.get(&BUILT_FOR.of(campaign).row(files))? {
            Some(id) => self.find_submission(id),
            None => Ok(None),
        }
    }

    /// The newest, whichever tree it was made for.
    pub fn placement(&self, submission: &Submission) -> Result<Option<Placement>> {
        let placements = PLACEMENTS.of(submission.campaign);
        self.store.get(&placements.row(submission.id))
    }

    /// Those of `submissions` whose placements hold on the leader's present tree.
    pub fn placed(
        &self,
        campaign: &Campaign,
        submissions: &[Submission],
    ) -> Result<BTreeMap<SubmissionId, Placed>> {
        let mut placed = BTreeMap::new();
        if !campaign.emission.stacks {
            return Ok(placed);
        }
        let tree = self.own_stack(campaign.id)?.leaders_tree();
        for submission in submissions {
            let placement = self.placement(submission)?;
            let outcome = placement
                .as_ref()
                .and_then(|it| it.outcome_on(&tree, submission));
            placed.extend(outcome.map(|outcome| (submission.id, outcome.clone())));
        }
        Ok(placed)
    }

    /// The tree as one patch to the baseline. `None` if it has not been merged here, or is damaged.
    pub fn tree_files(&self, campaign: &Campaign, tree: &Tree) -> Result<Option<Vec<u8>>> {
        if tree.top().is_none() {
            return Ok(Some(Vec::new()));
        }
        let row = TREES.of(campaign.id).row(tree.name(campaign));
        let stored = self.store.get_bytes(&row)?.unwrap_or_default();
        Ok(sound_files(&stored).map(<[u8]>::to_vec))
    }

    /// The node's own winners without whose patches it cannot make the leader's tree: those in it,
    /// and those in the trees that they were written on, evicted or not.
    pub fn makers_of_the_leaders_tree(
        &self,
        campaign: &Campaign,
    ) -> Result<BTreeSet<SubmissionId>> {
        let stack = self.own_stack(campaign.id)?;
        let mut bases = BTreeMap::new();
        for winner in &stack.winners {
            if let Some(commitment) = self.submission(winner.submission)?.commitment {
                bases.insert(winner.submission, commitment.baseline_commit);
            }
        }

        let tree = stack.leaders_tree();
        let steps = stack.merges_for(campaign, &tree, |id| bases.get(&id).copied(), |_| false);
        let mut makers = BTreeSet::from_iter(tree.layers().iter().copied());
        makers.extend(steps.unwrap_or_default().iter().map(|step| step.layer));
        Ok(makers)
    }
}

/// Those in a row of [`TREES`], unless it is damaged.
pub(crate) fn sound_files(stored: &[u8]) -> Option<&[u8]> {
    let (hash, files) = stored.split_first_chunk()?;
    (Digest(*hash) == Digest::of(files)).then_some(files)
}

impl Update<'_> {
    pub fn placement(&mut self, submission: &Submission, placement: &Placement) {
        let row = PLACEMENTS.of(submission.campaign).row(submission.id);
        self.batch.put(&row, placement);
    }

    /// It becomes the newest of the submission's builds.
    pub fn build(&mut self, submission: &Submission, build: Build) -> Result<()> {
        let Submission { id, campaign, .. } = *submission;
        self.batch
            .put(&BUILT_FOR.of(campaign).row(build.files), &id);

        let mut builds = self.ledger.builds(submission)?;
        builds.retain(|earlier| *earlier != build);
        builds.push(build);
        self.batch.put(&BUILDS.of(campaign).row(id), &builds);
        Ok(())
    }

    /// They are stored after their hash, since no commitment vouches for them.
    pub fn tree_files(&mut self, campaign: &Campaign, tree: &Tree, files: &[u8]) {
        let row = TREES.of(campaign.id).row(tree.name(campaign));
        let stored = [&Digest::of(files).0[..], files].concat();
        self.batch.put_bytes(&row, &stored);
    }
}
