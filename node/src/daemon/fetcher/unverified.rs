//! The fetcher's writes to one submission.

use std::sync::Arc;

use scrutineer_chain::Commitment;
use scrutineer_config::{BlockNumber, Campaign};
use scrutineer_ledger::LedgerError;
use scrutineer_protocol::ownership::Ownership;
use scrutineer_protocol::patch_wait::{self, PatchWait, WaitState};
use scrutineer_protocol::submission::{Event, FetchWait, Submission};
use scrutineer_report::{Failure, Reason};

use super::downloads::Request;
use crate::daemon::shared::{Campaigns, Records};
use crate::daemon::stored_patches;

/// A submission on its way from `committed` to `verified`.
pub(super) struct Unverified<'a> {
    records: &'a Records,
    campaign: Arc<Campaign>,
    commitment: Commitment,
    submission: Submission,
}

impl<'a> Unverified<'a> {
    /// `None` if it is past these stages, or its campaign is not in force.
    pub fn of(records: &'a Records, campaigns: &Campaigns, submission: Submission) -> Option<Self> {
        if !patch_wait::is_unverified(&submission) {
            return None;
        }
        let campaign = campaigns.get(submission.campaign)?;
        let commitment = submission.commitment.clone()?;
        Some(Self {
            records,
            campaign,
            commitment,
            submission,
        })
    }

    pub fn awaits_bytes(&self) -> bool {
        patch_wait::awaits_bytes(&self.submission)
    }

    pub fn wait(&self) -> PatchWait<'_> {
        PatchWait {
            submission: &self.submission,
            intake: &self.campaign.intake,
        }
    }

    pub fn blocks_waited(&self) -> FetchWait {
        self.submission.fetch_wait
    }

    pub fn into_request(self, last_tried_at: Option<BlockNumber>) -> Request {
        Request {
            id: self.submission.id,
            campaign: self.campaign,
            miner: self.submission.hotkey,
            commitment: self.commitment,
            last_tried_at,
        }
    }

    pub fn advance_without_download(&mut self, head: BlockNumber) -> Result<(), LedgerError> {
        if self.is_decided()? {
            return self.record(Event::Decided {});
        }
        if let Event::Committed { .. } = self.submission.last() {
            self.submission.first_fetch = Some(head);
            self.record(Event::PickedUp {
                job_id: self.submission.id,
            })?;
        }

        // A miner who pays again for its own patch need not serve it again.
        let is_repaid = self.awaits_bytes() && self.ownership()? == Ownership::Repaid;
        if is_repaid
            && let Some(patch) = stored_patches::if_sound(&self.records.ledger, &self.submission)
        {
            self.store_patch(&patch)?;
        }

        self.settle_ownership()
    }

    pub fn take_delivery(&mut self, patch: &[u8]) -> Result<(), LedgerError> {
        self.store_patch(patch)?;
        self.settle_ownership()
    }

    pub fn count_a_block(&mut self, state: WaitState) -> Result<(), LedgerError> {
        let counted = state.added_to(self.submission.fetch_wait);
        if counted == self.submission.fetch_wait {
            return Ok(());
        }
        self.submission.fetch_wait = counted;

        if state.is_in_the_way && counted.has_given_way(&self.campaign.intake) {
            let id = self.submission.id;
            tracing::warn!("submission {id}: later commitments no longer wait for its patch");
        }
        self.store_the_wait()
    }

    /// After a try that ran in so many `blocks`, and failed by the miner's fault.
    pub fn count_against_the_deadline(
        &mut self,
        failure: Failure,
        blocks: u64,
    ) -> Result<(), LedgerError> {
        if self.wait().ends_with_miners_fault(&failure) {
            return self.record(Event::Rejected(failure));
        }
        self.submission.fetch_wait.failed_blocks += blocks;
        self.store_the_wait()
    }

    /// After a try that failed by no fault of the miner's.
    pub fn give_up_if_it_is_time(
        &mut self,
        failure: Failure,
        head: BlockNumber,
    ) -> Result<(), LedgerError> {
        if !self.wait().ends_with_excused_fault(&failure, head) {
            return Ok(());
        }
        let unavailable = Failure::new(Reason::PatchUnavailable, failure.detail);
        self.record(Event::Rejected(unavailable))
    }

    /// Whether the panel has its verdict, and the patch does not come at the first try. One that
    /// does come goes on to `verified`, so that it owns its bytes here too.
    fn is_decided(&self) -> Result<bool, LedgerError> {
        let ledger = &self.records.ledger;
        let Submission { campaign, id, .. } = self.submission;
        Ok(self.awaits_bytes()
            && self.submission.fetch_wait != FetchWait::default()
            && ledger.verdict(campaign, id)?.is_some())
    }

    fn settle_ownership(&mut self) -> Result<(), LedgerError> {
        match self.ownership()?.next_event(&self.submission) {
            Some(event) => self.record(event),
            None => Ok(()),
        }
    }

    fn ownership(&self) -> Result<Ownership, LedgerError> {
        let ledger = &self.records.ledger;
        let mut of_the_patch = Vec::new();
        for other in
            ledger.submissions_of_patch(self.submission.campaign, self.commitment.patch_hash)?
        {
            if !ledger.is_a_second_try(&self.submission, &other)? {
                of_the_patch.push(other);
            }
        }
        Ownership::of(
            &self.submission,
            &of_the_patch,
            &self.campaign.intake,
            || ledger.swaps(),
        )
    }

    /// A power cut that loses it only makes the wait longer.
    fn store_the_wait(&mut self) -> Result<(), LedgerError> {
        let mut update = self.records.update();
        update.advance(&mut self.submission, [])?;
        update.commit_without_waiting()
    }

    fn store_patch(&mut self, patch: &[u8]) -> Result<(), LedgerError> {
        let fetched = Event::Fetched {
            size: patch.len(),
            patch_hash: self.commitment.patch_hash,
        };
        let mut update = self.records.update();
        update.patch(patch);
        update.advance(&mut self.submission, [fetched])?;
        update.commit()
    }

    fn record(&mut self, event: Event) -> Result<(), LedgerError> {
        self.records.advance(&mut self.submission, [event])
    }
}
