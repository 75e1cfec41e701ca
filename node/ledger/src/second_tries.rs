//! When a payment, or a patch, may be judged once more: after a split, after `needs_rebase`, and
//! after a commitment that named an unknown tree.

use scrutineer_config::{BlockNumber, Campaign, CampaignId};
use scrutineer_protocol::admission::{Precedents, admit_after_all};
use scrutineer_protocol::ownership::{MOST_UNKNOWN_TREES, has_named_an_unknown_tree};
use scrutineer_protocol::panel::{Panel, Ruling};
use scrutineer_protocol::submission::{Binding, Submission};

use crate::error::Result;
use crate::reader::Reader;

impl Reader {
    /// Whether `later` may be judged as if `earlier` had never come: that one's miner was owed
    /// another try, and has committed again with no new fee.
    pub fn is_a_second_try(&self, later: &Submission, earlier: &Submission) -> Result<bool> {
        let has_a_new_payment = later.payment.is_some() && later.payment != earlier.payment;
        if later.id <= earlier.id || has_a_new_payment {
            return Ok(false);
        }
        let is_owed = self.may_be_repeated(earlier)? || self.is_a_rebase(later, earlier)?;
        Ok(is_owed && self.swaps()?.have_one_author(earlier, later))
    }

    /// Whether its payment is still good for the same patch.
    pub fn may_be_repeated(&self, submission: &Submission) -> Result<bool> {
        let verdict = self.verdict(submission.campaign, submission.id)?;
        let is_split = verdict.is_some_and(|verdict| verdict.ruling == Ruling::Split);
        Ok(is_split || self.may_name_another_tree(submission)?)
    }

    fn is_a_rebase(&self, later: &Submission, earlier: &Submission) -> Result<bool> {
        if later.payment.is_some() {
            return Ok(later.rebase_of.is_some() && earlier.rebase_of.is_none());
        }
        // With no fee, intake has had no reason to tie the two together.
        let sent = self.stored_panel(earlier.campaign)?.sent_to_rebase;
        Ok(sent.had_before(earlier.id, later.id.block))
    }

    fn may_name_another_tree(&self, submission: &Submission) -> Result<bool> {
        let Some(hash) = submission.patch_hash() else {
            return Ok(false);
        };
        if !self.names_an_unknown_tree(submission)? {
            return Ok(false);
        }

        let mut unknown_trees = 0;
        for other in self.submissions_of_patch(submission.campaign, hash)? {
            let counts = other.id <= submission.id && other.payment == submission.payment;
            unknown_trees += usize::from(counts && self.names_an_unknown_tree(&other)?);
        }
        Ok(unknown_trees <= MOST_UNKNOWN_TREES)
    }

    fn names_an_unknown_tree(&self, submission: &Submission) -> Result<bool> {
        let verdict = self.verdict(submission.campaign, submission.id)?;
        has_named_an_unknown_tree(submission, verdict.as_ref(), || {
            Ok(self.stored_panel(submission.campaign)?.seating.quorum())
        })
    }

    /// Those that the panel has rejected as `needs_rebase`, and whose payment has had no rebased
    /// try. They are in chain order, each with the block of its verdict.
    pub fn awaiting_a_rebase(
        &self,
        campaign: CampaignId,
    ) -> Result<Vec<(Submission, BlockNumber)>> {
        let sent = self.stored_panel(campaign)?.sent_to_rebase;
        let mut awaiting = Vec::new();
        for (id, verdict_block) in sent.iter() {
            let Some(submission) = self.find_submission(id)? else {
                continue;
            };
            let is_accepted = submission.campaign == campaign && !submission.was_refused();
            if is_accepted && !self.has_had_its_rebased_try(&submission)? {
                awaiting.push((submission, verdict_block));
            }
        }
        Ok(awaiting)
    }

    /// The panel's winners that intake refused only because it had not joined the panel, each as it
    /// should have been accepted.
    pub fn missed_rebased_tries(
        &self,
        campaign: &Campaign,
        panel: &Panel,
    ) -> Result<Vec<(Submission, Binding)>> {
        let mut missed = Vec::new();
        if panel.sent_to_rebase.is_empty() {
            return Ok(missed);
        }
        for winner in &panel.winners {
            let submission = self.find_submission(winner.submission)?;
            let refused = submission.filter(|it| it.campaign == campaign.id && it.was_refused());
            let Some(refused) = refused else { continue };
            let Some(cited) = refused.commitment.as_ref().and_then(|it| it.payment) else {
                continue;
            };

            let precedents = Precedents {
                swaps: self.swaps()?,
                of_the_payment: self.submissions_paid_in(campaign.id, cited.block)?,
                sent_to_rebase: panel.sent_to_rebase.clone(),
                ..Precedents::default()
            };
            missed.extend(admit_after_all(campaign, &refused, &precedents));
        }
        Ok(missed)
    }

    fn has_had_its_rebased_try(&self, submission: &Submission) -> Result<bool> {
        let Some((paid_in, _)) = submission.payment else {
            return Ok(false);
        };
        let others = self.submissions_paid_in(submission.campaign, paid_in)?;
        Ok(others
            .iter()
            .any(|other| other.payment == submission.payment && other.rebase_of.is_some()))
    }
}
