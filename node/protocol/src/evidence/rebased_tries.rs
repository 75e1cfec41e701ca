//! The rules for an intake that states a [rebased try](crate::rebased_try).
//!
//! A log holds no verdict of the panel's, so whether the try was earned is taken as stated. Only a
//! reader that has the panel can check that.

use std::ops::Range;

use scrutineer_config::{BlockNumber, PatchHash, SubmissionId};
use serde::{Deserialize, Serialize};

use super::{Fault, Intake, KnownCampaign, Log, require};
use crate::late_retry::{check_one_is_left, is_late_retry};
use crate::rebased_try::SentToRebase;
use crate::submission::Submission;

/// What a log has accepted as one payment's rebased try.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct StatedTry {
    payment: (BlockNumber, u32),
    of: SubmissionId,
    /// Its first commitment.
    begun_by: SubmissionId,
    patch_hash: Option<PatchHash>,
    late_retries: usize,
}

impl KnownCampaign {
    fn rebased_try_on(&self, payment: (BlockNumber, u32)) -> Option<&StatedTry> {
        self.rebased_tries.iter().find(|it| it.payment == payment)
    }

    /// For an accepted submission that is a rebase of `of`.
    pub(super) fn note_a_rebased_try(&mut self, submission: &Submission, of: SubmissionId) {
        let Some(payment) = submission.payment else {
            return;
        };
        let late_retries = usize::from(is_late_retry(&self.terms, submission));
        let mut tries = self.rebased_tries.iter_mut();
        match tries.find(|it| it.payment == payment) {
            Some(begun) => begun.late_retries += late_retries,
            None => self.rebased_tries.push(StatedTry {
                payment,
                of,
                begun_by: submission.id,
                patch_hash: submission.patch_hash(),
                late_retries,
            }),
        }
    }

    /// Holds the tries that began in these `blocks` against the panel's verdicts.
    pub fn check_rebased_tries(
        &self,
        sent: &SentToRebase,
        blocks: Range<BlockNumber>,
    ) -> Result<(), Fault> {
        for StatedTry { of, begun_by, .. } in &self.rebased_tries {
            if blocks.contains(&begun_by.block) && !sent.had_before(*of, begun_by.block) {
                return Err(Fault::wrong(format!(
                    "it accepts submission {begun_by} as a rebase of {of}, which the panel had not \
                     rejected as needs_rebase"
                )));
            }
        }
        Ok(())
    }
}

impl Log {
    /// Takes the place of the check on the payment's binding.
    pub(super) fn check_rebased_try(
        &self,
        intake: &Intake,
        payment: (BlockNumber, u32),
        of: SubmissionId,
    ) -> Result<(), Fault> {
        let known = self.summary.campaign(intake.campaign)?;
        require(
            known.terms.emission.stacks,
            "it is a rebase, though gains do not stack",
        )?;

        let ours = intake.submission();
        let original = self.known_submission(of)?;
        let has_the_payment = original.campaign == ours.campaign
            && original.payment == Some(payment)
            && original.cited_payment() == ours.cited_payment();
        require(
            has_the_payment && original.id.block < ours.id.block,
            "it is a rebase of no earlier submission on its payment",
        )?;
        require(
            self.swaps.have_one_author(&original, &ours),
            "it is a rebase of another miner's submission",
        )?;

        let begun = known.rebased_try_on(payment);
        require(
            begun.is_none_or(|it| it.of == of && it.patch_hash == ours.patch_hash()),
            "its payment has had its rebased try",
        )?;
        let late_retries = begun.map_or(0, |it| it.late_retries);
        check_one_is_left(&known.terms, ours.id.block, late_retries).map_err(|failure| {
            let why = format!("it is accepted, and the rules say {}", failure.reason);
            Fault::wrong(why)
        })
    }
}
