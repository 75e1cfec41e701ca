//! The rules for a submission's entries in the evidence: its intake, and its progress outside
//! rounds.

use scrutineer_chain_types::Usage;
use scrutineer_config::BlockNumber;

use super::{Committed, Fault, Identity, Intake, Log, Progress, require};
use crate::admission::may_be_a_base;
use crate::late_retry::is_late_retry;
use crate::submission::{Binding, Event, Submission};
use crate::swaps::Swaps;

impl Log {
    pub(super) fn apply_intake(&mut self, intake: &Intake) -> Result<(), Fault> {
        let identity = &intake.identity;
        let earlier = self.submission(identity.submission)?;
        // A refused one is read again if its campaign comes to open earlier.
        require(
            earlier.as_ref().is_none_or(Submission::was_refused),
            "it was accepted before",
        )?;

        require(
            intake.rebase_of.is_none() || identity.payment.is_some(),
            "it is a rebase, and has no payment",
        )?;

        let mut submission = intake.submission();
        match &intake.refusal {
            Some(refusal) => {
                require(
                    identity.payment.is_none(),
                    "it is refused, and binds a payment",
                )?;
                let rejected = Event::Rejected(refusal.clone());
                submission
                    .append(rejected, intake.unix_ms)
                    .map_err(Fault::wrong)?;
            }
            None => self.check_acceptance(intake)?,
        }

        let known = self.summary.campaign_mut(intake.campaign)?;
        known.note_use_at(identity.submission.block);
        if let Some(of) = intake.rebase_of {
            known.note_a_rebased_try(&submission, of);
        } else if let Some((payment, binding)) = identity.payment.zip(intake.binding()) {
            if is_late_retry(&known.terms, &submission) {
                known.late_retries.push(payment);
            }
            self.unsaved.bindings.insert(payment, binding);
        }
        if earlier.is_none() {
            self.summary.submissions += 1;
        }
        self.keep(submission);
        Ok(())
    }

    /// It must pass as any acceptance does, since it can cost another commitment its payment.
    pub(super) fn apply_binding(&mut self, intake: &Intake) -> Result<(), Fault> {
        require(intake.refusal.is_none(), "it is refused")?;
        require(intake.rebase_of.is_none(), "it is a rebase")?;
        self.check_acceptance(intake)?;
        let Some((payment, binding)) = intake.identity.payment.zip(intake.binding()) else {
            return Err(Fault::wrong("it binds no payment"));
        };

        let known = self.summary.campaign_mut(intake.campaign)?;
        known.note_use_at(intake.identity.submission.block);
        self.unsaved.bindings.insert(payment, binding);
        Ok(())
    }

    /// The rules of intake that need no chain.
    fn check_acceptance(&self, intake: &Intake) -> Result<(), Fault> {
        let Identity {
            submission: id,
            hotkey,
            commitment,
            payment,
        } = intake.identity;
        let campaign = &self.summary.campaign(intake.campaign)?.terms;
        let commitment =
            commitment.ok_or_else(|| Fault::wrong("it is accepted with no commitment"))?;

        // A payment from before the closing can still be cited after it.
        let paid_in = payment.map_or(id.block, |(block, _)| block);
        let is_open = id.block >= campaign.opens_at_block && !campaign.is_closed_at(paid_in);
        let swaps = self.swaps.before(id);
        let is_banned = swaps.ban_on(campaign, hotkey, id.block).is_some();
        require(
            is_open && !is_banned,
            "it is accepted, though banned or out of time",
        )?;
        require(
            may_be_a_base(campaign, commitment.baseline_commit),
            "it is accepted for another baseline",
        )?;

        let is_fee_due = campaign.fee_at(id.block).is_some();
        require(
            is_fee_due == payment.is_some(),
            "its payment is at odds with the fee",
        )?;
        match payment {
            Some(payment) => self.check_payment(intake, commitment, payment, &swaps),
            None => Ok(()),
        }
    }

    /// `swaps` are those from before the commitment.
    fn check_payment(
        &self,
        intake: &Intake,
        commitment: Committed,
        payment: (BlockNumber, u32),
        swaps: &Swaps,
    ) -> Result<(), Fault> {
        let (paid_in, _) = payment;
        let is_cited = commitment
            .cited_payment
            .is_some_and(|cited| cited.block == paid_in);
        let is_earlier = paid_in <= intake.identity.submission.block;
        require(
            is_cited && is_earlier,
            "its payment is not the earlier one that it cites",
        )?;

        if let Some(of) = intake.rebase_of {
            return self.check_rebased_try(intake, payment, of);
        }
        let wanted = Binding {
            campaign: intake.campaign,
            hotkey: intake.identity.hotkey,
            patch_hash: commitment.patch_hash,
        };
        let usage = swaps.usage(payment, self.binding(payment)?, wanted);
        require(
            usage != Usage::OtherPatch,
            "its payment is bound to another patch",
        )
    }

    pub(super) fn apply_progress(&mut self, progress: &Progress) -> Result<(), Fault> {
        let mut submission = self.known_submission(progress.submission)?;
        for logged in &progress.events {
            require(
                !logged.event.is_of_a_round(submission.last()),
                "only a round can bring one of its events",
            )?;
            submission
                .append(logged.event.clone(), logged.unix_ms)
                .map_err(Fault::wrong)?;
            require(
                !submission.was_refused(),
                "it is refused after intake accepted it",
            )?;
        }

        submission.fingerprint = progress.fingerprint;
        self.keep(submission);
        Ok(())
    }
}
