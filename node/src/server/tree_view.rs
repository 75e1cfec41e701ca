//! Where gains stack: whose code is public, and what a submission has had to do with the trees.

use std::collections::BTreeSet;
use std::sync::Arc;

use scrutineer_config::{Campaign, PatchHash};
use scrutineer_ledger::{LedgerError, Reader};
use scrutineer_protocol::api::stacking::{RacedOn, StackingView, WinnerState};
use scrutineer_protocol::submission::Submission;
use scrutineer_report::Reason;
use scrutineer_weights::{Stack, Tree};

use super::error::Result;
use super::site::Site;

/// A host that keeps failing can give a submission rounds without end.
const MOST_ROUNDS_SHOWN: usize = 50;

/// The winners that are published, which are all that the panel has crowned. A seat's own newer
/// winners are still secret. It is empty where gains do not stack.
#[derive(Default)]
pub(super) struct Published {
    stack: Stack,
    patches: BTreeSet<PatchHash>,
}

impl Published {
    fn read(ledger: &Reader, campaign: &Campaign) -> std::result::Result<Self, LedgerError> {
        let Some(panel) = ledger.panel(campaign)? else {
            return Ok(Self::default());
        };
        let patches = panel.winners.iter().map(|winner| winner.entry.patch_hash);
        Ok(Self {
            stack: panel.stack(),
            patches: patches.collect(),
        })
    }

    pub fn has_patch(&self, hash: PatchHash) -> bool {
        self.patches.contains(&hash)
    }

    pub fn has_all_of(&self, tree: &Tree) -> bool {
        tree.layers().iter().all(|layer| self.stack.has_won(*layer))
    }
}

impl Site {
    pub fn published(&self, campaign: &Campaign) -> Result<Arc<Published>> {
        if !campaign.emission.stacks {
            return Ok(Arc::default());
        }
        let listed = self.campaign(campaign.id)?;
        let read = || Published::read(&self.ledger, campaign).map(Arc::new);
        Ok(listed.published.get_or_read(&self.ledger, read)?)
    }

    /// Anyone can work out the name of a tree whose newest winner is still secret, and so have a
    /// patch run on it.
    pub fn is_written_on_public_code(
        &self,
        submission: &Submission,
        campaign: &Campaign,
    ) -> Result<bool> {
        let commitment = submission.commitment.as_ref();
        let Some(commitment) = commitment.filter(|_| campaign.emission.stacks) else {
            return Ok(true);
        };
        let published = self.published(campaign)?;
        let name = commitment.baseline_commit;
        let base = published.stack.base_of(campaign, submission.id, name);
        Ok(base.is_some())
    }

    /// Whether the words of its failures could quote a winner that is still secret.
    pub fn may_quote_a_secret_winner(
        &self,
        submission: &Submission,
        campaign: &Campaign,
    ) -> Result<bool> {
        if !self.is_written_on_public_code(submission, campaign)? {
            return Ok(true);
        }

        // On any other tree, a failure keeps only its code. But a conflict names that tree's files.
        let reason = submission.last().failure().map(|failure| failure.reason);
        if reason != Some(Reason::NeedsRebase) {
            return Ok(false);
        }
        let published = self.published(campaign)?;
        let placement = self.ledger.placement(submission)?;
        Ok(placement.is_some_and(|it| !published.has_all_of(it.leaders_tree())))
    }

    /// `None` where gains do not stack.
    pub fn stacking_of(
        &self,
        submission: &Submission,
        campaign: &Campaign,
    ) -> Result<Option<StackingView>> {
        if !campaign.emission.stacks {
            return Ok(None);
        }
        let embargo = self.embargo(campaign.id)?;
        let shown = submission.ordinals().filter(|it| !embargo.hides_round(*it));
        let shown = Vec::from_iter(shown);
        let mut rounds = Vec::new();
        for ordinal in &shown[shown.len().saturating_sub(MOST_ROUNDS_SHOWN)..] {
            let round = self.ledger.round(campaign.id, *ordinal)?;
            rounds.extend(round.and_then(|round| RacedOn::of(&round, submission.id)));
        }

        let published = self.published(campaign)?;
        // The grounds hold every winner's pairs, so they are read only for one of them.
        let winner = if published.stack.has_won(submission.id) {
            let own = self.ledger.grounds(campaign.id)?.winners;
            WinnerState::of(submission.id, &published.stack, &own)
        } else {
            None
        };
        Ok(Some(StackingView { rounds, winner }))
    }
}
