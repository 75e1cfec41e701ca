//! Keeps track of the backlog in the ledger. [`scrutineer_protocol::backlog`] has its rules.

use std::collections::BTreeSet;
use std::sync::Arc;

use scrutineer_config::{BlockNumber, Campaign, SubmissionId};
use scrutineer_ledger::{LedgerError, Reader, Update};
use scrutineer_protocol::backlog::{
    BacklogProgress, has_failed_where_the_baseline_ran, has_judged_a_later_one, is_read_late,
    keeps_failing, unjudged,
};
use scrutineer_protocol::submission::Submission;

use crate::daemon::evaluation::Driven;
use crate::daemon::shared::{Campaigns, ChainTip, Records};

const ROUNDS_SEARCHED: usize = 32;

/// Moves the backlog's end past `block`, if that is read late. It is part of the write that takes
/// the block in.
pub(in crate::daemon) fn note(
    ledger: &Reader,
    update: &mut Update,
    head: BlockNumber,
    block: BlockNumber,
) -> Result<(), LedgerError> {
    if is_read_late(block, head) && block >= ledger.read_late_until()? {
        update.read_late_until(block.next());
    }
    Ok(())
}

pub(in crate::daemon) struct Backlog {
    pub records: Records,
    pub campaigns: Campaigns,
    pub tip: ChainTip,
    pub driven: Arc<Driven>,
    /// A follower judges nothing, so it has no backlog.
    pub is_follower: bool,
}

impl Backlog {
    /// How many of the backlog hold back the node's own vector in `mechanism`. Once none is
    /// awaited, the backlog is struck off, so that one which was passed over cannot bring it back.
    pub fn count_or_strike_off(&self, mechanism: u8) -> Result<usize, LedgerError> {
        let ledger = &self.records.ledger;
        let end = ledger.read_late_until()?;
        if self.is_follower || end <= ledger.judged_until()? {
            return Ok(0);
        }

        let awaited = self.read_awaited(end)?;
        if awaited.is_empty() {
            let mut update = self.records.update();
            update.judged_until(end);
            update.commit_without_waiting()?;
            return Ok(0);
        }

        let progress = self.note_progress(end, awaited.len())?;
        if progress.is_overdue(self.tip.head()) {
            return self.count_past_the_deadline(&awaited, end, mechanism);
        }
        Ok(awaited.len())
    }

    fn note_progress(
        &self,
        end: BlockNumber,
        awaited: usize,
    ) -> Result<BacklogProgress, LedgerError> {
        let before = self.records.ledger.backlog_progress()?;
        let progress = BacklogProgress::after(before, end, awaited, self.tip.head());
        if before != Some(progress) {
            let mut update = self.records.update();
            update.backlog_progress(&progress);
            update.commit_without_waiting()?;
        }
        Ok(progress)
    }

    /// Past the deadline, no winner waits for its pay. All that is still held back is a vector that
    /// might burn everything only because the host is broken.
    fn count_past_the_deadline(
        &self,
        awaited: &[Submission],
        end: BlockNumber,
        mechanism: u8,
    ) -> Result<usize, LedgerError> {
        if self.has_had_a_winner(mechanism, end)? {
            return Ok(0);
        }

        let mut count = 0;
        for submission in awaited {
            let could_earn = self
                .campaigns
                .get(submission.campaign)
                .is_some_and(|campaign| {
                    campaign.emission.mechanism == mechanism && campaign.pays_at(self.tip.head())
                });
            if could_earn && !self.fails_on_a_working_host(submission)? {
                count += 1;
            }
        }
        Ok(count)
    }

    fn read_awaited(&self, end: BlockNumber) -> Result<Vec<Submission>, LedgerError> {
        // No round may end between the reads of the open submissions and of the running rounds, or
        // a submission that it sends back would be in neither.
        let _turn = self.driven.lock();
        let unjudged = self.read_unjudged()?;

        let mut awaited = Vec::new();
        for id in unjudged.into_iter().filter(|id| id.block < end) {
            let submission = self.records.ledger.submission(id)?;
            if !self.is_passed_over(&submission)? {
                awaited.push(submission);
            }
        }

        // No later verdict may ever come to show that the host is well. The vector then lacks one
        // submission at most, as it would on a validator that was never late. But where nobody
        // has won, it would only burn.
        if let [last] = awaited.as_slice()
            && keeps_failing(last)
            && let Some(campaign) = self.campaigns.get(last.campaign)
            && self.has_had_a_winner(campaign.emission.mechanism, end)?
        {
            return Ok(Vec::new());
        }
        Ok(awaited)
    }

    fn read_unjudged(&self) -> Result<BTreeSet<SubmissionId>, LedgerError> {
        let ledger = &self.records.ledger;
        let open = ledger.open_submissions()?;

        let mut ids = BTreeSet::new();
        for campaign in self.campaigns.all() {
            if self.is_paid_by_reports(&campaign)? {
                continue;
            }
            let running = ledger.running_rounds(campaign.id)?;
            ids.extend(unjudged(&campaign, &open, &running, self.tip.head()));
        }
        Ok(ids)
    }

    /// Its standing then comes from the chain, whatever this node has judged.
    fn is_paid_by_reports(&self, campaign: &Campaign) -> Result<bool, LedgerError> {
        let panel = self.records.ledger.panel(campaign)?;
        Ok(panel.is_some_and(|panel| panel.founding.is_some()))
    }

    /// It keeps failing, though the host is well enough to judge later ones, or though it was part
    /// of a backlog that has been struck off.
    fn is_passed_over(&self, submission: &Submission) -> Result<bool, LedgerError> {
        if !keeps_failing(submission) {
            return Ok(false);
        }
        let ledger = &self.records.ledger;
        if submission.id.block < ledger.judged_until()? {
            return Ok(true);
        }
        let rounds = ledger.newest_rounds(submission.campaign, ROUNDS_SEARCHED)?;
        Ok(has_judged_a_later_one(&rounds, submission.id))
    }

    fn fails_on_a_working_host(&self, submission: &Submission) -> Result<bool, LedgerError> {
        // Only its newest tries tell of the host as it is now. The last of them may still run.
        let ordinals: Vec<u64> = submission.ordinals().collect();
        let mut rounds = Vec::new();
        for ordinal in ordinals.into_iter().rev().take(2) {
            rounds.extend(self.records.ledger.round(submission.campaign, ordinal)?);
        }
        Ok(keeps_failing(submission) && has_failed_where_the_baseline_ran(&rounds, submission.id))
    }

    /// In a campaign that paid in `mechanism` at `block`. One that has since lost its pay counts
    /// too, or the repeated vector would go on paying it.
    fn has_had_a_winner(&self, mechanism: u8, block: BlockNumber) -> Result<bool, LedgerError> {
        for campaign in self.campaigns.all() {
            if campaign.emission.mechanism != mechanism || !campaign.pays_at(block) {
                continue;
            }
            let standing = self.records.ledger.standing(campaign.id)?;
            if standing.leader.is_some() || !standing.credits.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
