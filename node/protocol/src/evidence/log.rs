//! What one signer's evidence establishes so far. Each entry is checked against it, and changes it
//! whole or not at all.
//!
//! [`Log::apply`] hands each kind of entry to the module that has its rules.

use scrutineer_chain_types::Transfer;
use scrutineer_config::{BlockNumber, Digest, Hotkey, SubmissionId};
use scrutineer_report::Reason;

use super::{Entry, Fault, SavedLog, Summary, Unreadable, Unsaved, Vector};
use crate::home::Home;
use crate::submission::{Binding, Submission};
use crate::swaps::Swaps;

pub struct Log {
    pub summary: Summary,
    pub swaps: Swaps,
    /// `None` for a log that is never saved. Then `unsaved` holds everything.
    saved: Option<Box<dyn SavedLog>>,
    pub(super) unsaved: Unsaved,
}

impl Log {
    /// An empty log that stays in memory.
    pub fn new(signer: Hotkey, chain: Home) -> Self {
        Self {
            summary: Summary::empty(signer, chain),
            swaps: Swaps::default(),
            saved: None,
            unsaved: Unsaved::default(),
        }
    }

    /// A log that goes on from where it was last saved.
    pub fn resume(summary: Summary, swaps: Swaps, saved: Box<dyn SavedLog>) -> Self {
        Self {
            summary,
            swaps,
            saved: Some(saved),
            unsaved: Unsaved::default(),
        }
    }

    /// Takes what has changed since the last save. The caller must save it, with the summary. If
    /// that fails, the log must be loaded again.
    pub fn take_unsaved(&mut self) -> Unsaved {
        std::mem::take(&mut self.unsaved)
    }

    /// A record in its unsaved form if it has one, since that is newer, and otherwise as it was
    /// saved.
    fn find<T: Clone>(
        &self,
        unsaved: Option<&T>,
        look_up: impl FnOnce(&dyn SavedLog) -> Result<Option<T>, Unreadable>,
    ) -> Result<Option<T>, Unreadable> {
        match (unsaved, &self.saved) {
            (None, Some(saved)) => look_up(saved.as_ref()),
            _ => Ok(unsaved.cloned()),
        }
    }

    pub fn submission(&self, id: SubmissionId) -> Result<Option<Submission>, Unreadable> {
        self.find(self.unsaved.submissions.get(&id), |saved| {
            saved.submission(id)
        })
    }

    /// A submission that the log must have. If it lacks it, the evidence is wrong.
    pub fn known_submission(&self, id: SubmissionId) -> Result<Submission, Fault> {
        self.submission(id)?
            .ok_or_else(|| Fault::wrong(format!("submission {id} has no intake in the log")))
    }

    /// Whether the log holds intake's verdict on a commitment. A refusal because the campaign was
    /// not open does not count if the campaign's present schedule has it open at that block.
    pub fn accounts_for(&self, id: SubmissionId) -> Result<bool, Unreadable> {
        let Some(submission) = self.submission(id)? else {
            return Ok(false);
        };

        let known = self.summary.campaigns.get(&submission.campaign);
        let was_open = known.is_some_and(|known| {
            known.terms.opens_at_block <= id.block && !known.terms.is_closed_at(id.block)
        });
        let reason = submission.last().failure().map(|failure| failure.reason);
        let is_outdated = was_open && reason == Some(Reason::CampaignNotOpen);
        Ok(!is_outdated)
    }

    /// The submissions that have changed since the log was last saved, in chain order.
    pub fn unsaved_submissions(&self) -> impl Iterator<Item = &Submission> {
        self.unsaved.submissions.values()
    }

    pub fn binding(&self, payment: (BlockNumber, u32)) -> Result<Option<Binding>, Unreadable> {
        self.find(self.unsaved.bindings.get(&payment), |saved| {
            saved.binding(payment)
        })
    }

    /// The transfers that the reader's own node has kept from a block, which spares it an archive.
    pub fn kept_transfers(&self, block: BlockNumber) -> Result<Vec<Transfer>, Unreadable> {
        match &self.saved {
            Some(saved) => saved.transfers(block),
            None => Ok(Vec::new()),
        }
    }

    pub fn vector(&self, number: u64) -> Result<Option<Vector>, Unreadable> {
        self.find(self.unsaved.vectors.get(&number), |saved| {
            saved.vector(number)
        })
    }

    pub fn digest(&self, bundle: u64) -> Result<Option<Digest>, Unreadable> {
        self.find(self.unsaved.digests.get(&bundle), |saved| {
            saved.digest(bundle)
        })
    }

    pub(super) fn keep(&mut self, submission: Submission) {
        self.unsaved.submissions.insert(submission.id, submission);
    }

    /// Begins a bundle of format 2, before any of its entries is applied.
    pub fn begin_bundle(&mut self, next_block: BlockNumber) {
        self.summary.upgraded_at.get_or_insert(next_block);
    }

    /// Ends a bundle whose entries have all been applied.
    pub fn close_bundle(&mut self, digest: Digest) {
        self.summary.bundles += 1;
        self.summary.newest = Some(digest);
        self.unsaved.digests.insert(self.summary.bundles, digest);
    }

    /// Checks an entry, and takes it in. The block and the time are its bundle's.
    pub fn apply(&mut self, entry: &Entry, block: BlockNumber, unix_ms: u64) -> Result<(), Fault> {
        let applied = match entry {
            Entry::Campaign(manifest) => self.summary.apply_campaign(manifest),
            Entry::Swap(swap) => {
                let is_new = self.swaps.insert(*swap);
                if is_new {
                    self.unsaved.swaps.push(*swap);
                }
                Ok(())
            }
            Entry::Intake(intake) => self.apply_intake(intake),
            Entry::Binding(intake) => self.apply_binding(intake),
            Entry::Progress(progress) => self.apply_progress(progress),
            Entry::Round(record) => self.apply_round(record, unix_ms),
            Entry::Alignment(alignment) => self.apply_alignment(alignment, unix_ms),
            Entry::Vector(vector) => self.apply_vector(vector),
            Entry::ReadBack { vector, .. } => self.apply_read_back(*vector),
            Entry::Audit(record) => self.apply_audit(record, block),
        };
        applied.map_err(|fault| fault.within(entry))
    }
}
