//! Keeps track of the backlog in the ledger. [`scrutineer_protocol::backlog`] has its rules.

use std::collections::BTreeSet;
use std::sync::Arc;

use scrutineer_config::{BlockNumber, SubmissionId};
use scrutineer_ledger::{LedgerError, Reader, Update};
use scrutineer_protocol::backlog::{has_judged_a_later_one, is_read_late, keeps_failing, unjudged};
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
    /// How many of the backlog hold back the node's own vector. Once none does, the backlog is
    /// struck off, so that one which was passed over cannot bring it back.
    pub fn count_or_strike_off(&self) -> Result<usize, LedgerError> {
        let ledger = &self.records.ledger;
        let end = ledger.read_late_until()?;
        if self.is_follower || end <= ledger.judged_until()? {
            return Ok(0);
        }

        let awaited = self.count_awaited(end)?;
        if awaited == 0 {
            let mut update = self.records.update();
            update.judged_until(end);
            update.commit_without_waiting()?;
        }
        Ok(awaited)
    }

    fn count_awaited(&self, end: BlockNumber) -> Result<usize, LedgerError> {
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
        // leads, it would only burn.
        if let [last] = awaited.as_slice()
            && keeps_failing(last)
            && self.has_a_leader()?
        {
            return Ok(0);
        }
        Ok(awaited.len())
    }

    fn read_unjudged(&self) -> Result<BTreeSet<SubmissionId>, LedgerError> {
        let ledger = &self.records.ledger;
        let open = ledger.open_submissions()?;

        let mut ids = BTreeSet::new();
        for campaign in self.campaigns.all() {
            let running = ledger.running_rounds(campaign.id)?;
            ids.extend(unjudged(&campaign, &open, &running, self.tip.head()));
        }
        Ok(ids)
    }

    /// It keeps failing, though the host is well enough to judge later ones.
    fn is_passed_over(&self, submission: &Submission) -> Result<bool, LedgerError> {
        if !keeps_failing(submission) {
            return Ok(false);
        }
        let ledger = &self.records.ledger;
        let rounds = ledger.newest_rounds(submission.campaign, ROUNDS_SEARCHED)?;
        Ok(has_judged_a_later_one(&rounds, submission.id))
    }

    fn has_a_leader(&self) -> Result<bool, LedgerError> {
        for campaign in self.campaigns.all() {
            if self.records.ledger.leader(campaign.id)?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
