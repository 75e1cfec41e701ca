//! Submissions, with their payments, their patches and what tells a copy from an original.

use std::collections::BTreeMap;

use scrutineer_config::{BlockNumber, CampaignId, Digest, PatchHash, SubmissionId};
use scrutineer_protocol::evidence::Intake;
use scrutineer_protocol::submission::{Binding, Event, Submission};
use scrutineer_report::{Inspection, Sketch};

use crate::error::{LedgerError, Result};
use crate::reader::Reader;
use crate::table::Table;
use crate::tables::{
    BINDINGS, BY_PATCH, BY_PAYMENT, ENDED_INTAKES, FINGERPRINT_OWNERS, OPEN, PATCHES, SKETCHES,
    SUBMISSIONS,
};
use crate::update::{Milestone, Update};

impl Reader {
    /// For an id that the ledger itself has given, so that its absence is damage.
    pub fn submission(&self, id: SubmissionId) -> Result<Submission> {
        self.store.require(&SUBMISSIONS.row(id))
    }

    pub fn find_submission(&self, id: SubmissionId) -> Result<Option<Submission>> {
        self.store.get(&SUBMISSIONS.row(id))
    }

    pub fn submissions_in(&self, block: BlockNumber) -> Result<Vec<Submission>> {
        self.store.scan(&SUBMISSIONS.in_block(block)).collect()
    }

    /// Newest first.
    pub fn newest_submissions(&self, limit: usize) -> Result<Vec<Submission>> {
        self.store.scan_back(&SUBMISSIONS).take(limit).collect()
    }

    /// Those that are not settled, in chain order.
    pub fn open_submissions(&self) -> Result<Vec<Submission>> {
        self.submissions_named_in(&OPEN)
    }

    /// Those that intake accepted, in chain order.
    pub fn submissions_of_patch(
        &self,
        campaign: CampaignId,
        hash: PatchHash,
    ) -> Result<Vec<Submission>> {
        self.submissions_named_in(&BY_PATCH.of(campaign).of(hash))
    }

    /// Those that intake accepted on a payment in this block, in chain order. It is whole only for a
    /// campaign whose gains stack.
    pub fn submissions_paid_in(
        &self,
        campaign: CampaignId,
        block: BlockNumber,
    ) -> Result<Vec<Submission>> {
        self.submissions_named_in(&BY_PAYMENT.of(campaign).of(block))
    }

    fn submissions_named_in(
        &self,
        table: &Table<SubmissionId, SubmissionId>,
    ) -> Result<Vec<Submission>> {
        let ids = self.store.scan(table);
        ids.map(|id| self.submission(id?)).collect()
    }

    /// What the transfer with this block and event index has paid for.
    pub fn binding(&self, payment: (BlockNumber, u32)) -> Result<Option<Binding>> {
        self.store.get(&BINDINGS.row(payment))
    }

    /// What [`Update::bind_only`] has stored.
    pub fn ended_intake(&self, id: SubmissionId) -> Result<Option<Intake>> {
        self.store.get(&ENDED_INTAKES.row(id))
    }

    /// The bytes of a submission that has been fetched.
    pub fn patch(&self, submission: &Submission) -> Result<Vec<u8>> {
        let Some(hash) = submission.patch_hash() else {
            return Err(LedgerError::missing(""));
        };
        let row = PATCHES.row(hash);
        let bytes = self.store.get_bytes(&row)?;
        bytes.ok_or_else(|| LedgerError::missing(row.key()))
    }

    /// A node that joined late, or that sheds old patches, has only those that could still run.
    pub fn find_patch(&self, submission: &Submission) -> Result<Option<Vec<u8>>> {
        match submission.patch_hash() {
            Some(hash) => self.store.get_bytes(&PATCHES.row(hash)),
            None => Ok(None),
        }
    }

    /// `None` if the node lacks it, or the stored bytes have another hash.
    pub fn sound_patch(&self, hash: PatchHash) -> Result<Option<Vec<u8>>> {
        let bytes = self.store.get_bytes(&PATCHES.row(hash))?;
        Ok(bytes.filter(|bytes| PatchHash::of(bytes) == hash))
    }

    pub fn fingerprint_owner(
        &self,
        campaign: CampaignId,
        fingerprint: Digest,
    ) -> Result<Option<SubmissionId>> {
        let owners = FINGERPRINT_OWNERS.of(campaign);
        self.store.get(&owners.row(fingerprint))
    }

    /// Of the campaign's winners, and of the `newest` submissions that have passed the gates and
    /// are no copies.
    pub fn sketches(
        &self,
        campaign: CampaignId,
        newest: usize,
    ) -> Result<BTreeMap<SubmissionId, Sketch>> {
        let table = SKETCHES.of(campaign);
        let of_the_newest = self.store.scan_back(&table).take(newest);
        let mut sketches = of_the_newest.collect::<Result<BTreeMap<_, _>>>()?;
        for winner in self.winners(campaign)? {
            sketches.extend(self.store.get(&table.row(winner))?);
        }
        Ok(sketches)
    }
}

impl Update<'_> {
    /// Stores an accepted commitment, lists it under its patch and its payment, and binds that
    /// payment unless it is a rebased try.
    pub fn accept_and_bind(&mut self, submission: &mut Submission, binding: Binding) -> Result<()> {
        let id = submission.id;
        let of_its_patch = BY_PATCH.of(binding.campaign).of(binding.patch_hash);
        self.batch.put(&of_its_patch.row(id), &id);
        self.await_a_verdict(binding.campaign, id)?;
        if let Some(payment) = submission.payment {
            let (paid_in, _) = payment;
            let of_its_payment = BY_PAYMENT.of(binding.campaign).of(paid_in);
            self.batch.put(&of_its_payment.row(id), &id);
            if submission.rebase_of.is_none() {
                self.batch.put(&BINDINGS.row(payment), &binding);
            }
        }

        self.milestones
            .push(Milestone::Committed(id, submission.hotkey));
        self.advance(submission, [])
    }

    /// Binds the payment of a commitment that an ended campaign accepted, and makes no submission.
    pub fn bind_only(&mut self, intake: &Intake) {
        let Some((payment, binding)) = intake.identity.payment.zip(intake.binding()) else {
            return;
        };
        let id = intake.identity.submission;
        self.batch.put(&BINDINGS.row(payment), &binding);
        self.batch.put(&ENDED_INTAKES.row(id), intake);
        self.ended_intakes.push(id);
    }

    /// Appends `events` to the submission's log, and stores it.
    pub fn advance(
        &mut self,
        submission: &mut Submission,
        events: impl IntoIterator<Item = Event>,
    ) -> Result<()> {
        let id = submission.id;
        for event in events {
            self.milestones
                .push(Milestone::Advanced(id, Box::new(event.clone())));
            submission.append(event, self.unix_ms)?;
        }

        self.submissions.insert(id, submission.clone());
        self.batch.put(&SUBMISSIONS.row(id), &*submission);
        if submission.last().is_settled() {
            self.batch.delete(&OPEN.row(id));
        } else {
            self.batch.put(&OPEN.row(id), &id);
        }
        Ok(())
    }

    pub fn patch(&mut self, bytes: &[u8]) {
        let row = PATCHES.row(PatchHash::of(bytes));
        self.batch.put_bytes(&row, bytes);
    }

    /// Stores the patch's sketch. The earlier of the submission and the present `owner` keeps the
    /// fingerprint.
    pub fn fingerprint(
        &mut self,
        submission: &Submission,
        patch: &Inspection,
        owner: Option<SubmissionId>,
    ) {
        let Submission { id, campaign, .. } = *submission;
        let earliest = owner.map_or(id, |owner| owner.min(id));
        self.fingerprint_owner(campaign, patch.fingerprint, earliest);

        let row = SKETCHES.of(campaign).row(id);
        self.batch.put(&row, &(id, patch.sketch.clone()));
    }

    pub fn fingerprint_owner(
        &mut self,
        campaign: CampaignId,
        fingerprint: Digest,
        owner: SubmissionId,
    ) {
        let row = FINGERPRINT_OWNERS.of(campaign).row(fingerprint);
        self.batch.put(&row, &owner);
    }
}
