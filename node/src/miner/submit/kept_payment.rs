//! Finds a payment that is good for one more patch, since the panel has rejected its first as
//! `needs_rebase`.
//!
//! Unlike an unused fee, it is taken unasked: no other hotkey can cite it.

use std::collections::HashSet;

use futures::future::join_all;
use scrutineer_config::{GitCommit, Position, SubmissionId};

use super::attempt::Attempt;
use super::journal::Submitted;
use super::unused_fee::is_on_half_of;
use crate::host::errors::{CommandError, Refusal};
use crate::miner::api::KeptPayment;

impl Attempt<'_> {
    /// That of a submission with this patch's code, or else the oldest.
    pub(super) async fn choose_a_kept_payment(&self) -> anyhow::Result<Option<KeptPayment>> {
        let asks_to_pay = self.options.pays_anew || self.options.again.is_some();
        if !self.campaign.emission.stacks || asks_to_pay || self.repeated.is_some() {
            return Ok(None);
        }

        // In this order, so that a verdict which comes in between is not missed.
        let unruled = self.awaiting_its_verdict().await?;
        let mut choices = self.kept_payments().await?;
        if let Some(cited) = self.options.cited_payment {
            choices.retain(|kept| kept.payment() == Some(cited));
            return Ok(choices.pop());
        }

        let head = self.chain.client.finalized_head().await?;
        let is_a_fee_due = self.campaign.fee_at(head.next()).is_some();
        if is_a_fee_due {
            choices.retain(|kept| kept.payment().is_some());
        }
        // A fee that the journal holds as unused goes first, since that grows too old. Only the same
        // code still needs its verdict then, or it would be a duplicate.
        let would_pay = is_a_fee_due && self.journal.entries().paid.is_none();
        if !would_pay {
            choices.retain(|kept| self.has_the_code_of(kept));
        }

        let chosen = choices
            .into_iter()
            .min_by_key(|kept| (!self.has_the_code_of(kept), kept.submission_id));
        if let Some(KeptPayment { submission_id, .. }) = chosen {
            tracing::info!(
                "submission {submission_id} needs a rebase, so this is its second try, for no fee"
            );
        } else if would_pay && let Some(id) = unruled {
            let why = format!(
                "the fee of submission {id} is good for this patch once the verdict needs_rebase \
                 is on chain; run this again then, or pay another with --pay-anew"
            );
            return Err(Refusal::new("unused_payment", why).into());
        }
        Ok(chosen)
    }

    /// The hotkey's newest submission, if it needs a rebase and has no verdict yet. A seat shows its
    /// finding some blocks before the chain has the verdict.
    async fn awaiting_its_verdict(&self) -> anyhow::Result<Option<SubmissionId>> {
        let newest = self.newest_on_chain().await?;
        let Some(newest) = newest.filter(|it| it.payment.is_some()) else {
            return Ok(None);
        };

        let questions = self
            .servers
            .iter()
            .map(|api| api.newest_submissions_of(self.hotkey()));
        let answers = join_all(questions).await;
        let mut rows = answers.into_iter().flatten().flatten();
        let row = rows.find(|row| row.id.block == newest.block && row.awaits_a_verdict_to_rebase());
        Ok(row.map(|row| row.id))
    }

    /// For just before the commitment, since the check may have taken hours.
    pub(super) async fn confirm_the_kept_payment(&self) -> Result<(), CommandError> {
        let Some(chosen) = self.kept else {
            return Ok(());
        };
        let Some(Position { block, extrinsic }) = chosen.payment() else {
            return Ok(());
        };

        let id = chosen.submission_id;
        let still_kept = self.kept_payments().await?;
        if !still_kept.iter().any(|kept| kept.submission_id == id) {
            let why = format!(
                "the validators no longer list the payment of submission {id} as good; run the \
                 same command again"
            );
            return Err(Refusal::new("payment_already_used", why).into());
        }
        eprintln!(
            "Nothing is paid: this uses the one more try of submission {id}, whose fee is extrinsic \
             {extrinsic} of block {block}."
        );
        Ok(())
    }

    /// The same code on the same tree would spend the one more try on the same verdict. Running
    /// `submit` twice must not do that.
    pub(super) async fn refuse_the_same_try_again(&self) -> Result<(), Refusal> {
        let is_on_purpose = self.options.repeats_on_purpose();
        let repeated = self.kept.filter(|kept| self.has_the_code_of(kept));
        let Some(kept) = repeated.filter(|_| !is_on_purpose) else {
            return Ok(());
        };
        let Some(Position { block, extrinsic }) = kept.payment() else {
            return Ok(());
        };

        let id = kept.submission_id;
        if self.tree_to_leave(id).await != Some(self.base) {
            return Ok(());
        }
        let why = format!(
            "this is submission {id} again, on the same tree, and its fee is good for only one \
             more try; run `scrutineer rebase` first. To send it as it is, add --payment-block \
             {block} --payment-tx {extrinsic}"
        );
        Err(Refusal::new("needs_rebase", why))
    }

    /// A rebase may leave a patch's bytes as they were. `earlier` has those bytes, but if it was on
    /// another tree, this patch has not been submitted.
    pub(super) async fn refuse_a_rebase_with_no_fee(
        &self,
        earlier: Submitted,
    ) -> Result<(), Refusal> {
        let Some(id) = earlier.id.filter(|_| self.campaign.emission.stacks) else {
            return Ok(());
        };
        let old_tree = self.tree_to_leave(id).await;
        if old_tree.is_none_or(|tree| tree == self.base) {
            return Ok(());
        }
        let why = format!(
            "it is submission {id} on a new tree, and this run has no earlier fee to use for it; \
             --again {id} pays for another try"
        );
        Err(Refusal::new("duplicate_patch", why))
    }

    /// That of a submission with the verdict `needs_rebase`. One validator's word will do, since a
    /// refusal costs no money.
    async fn tree_to_leave(&self, id: SubmissionId) -> Option<GitCommit> {
        let views = self.views_of(id).await;
        views
            .iter()
            .find_map(|view| view.submission.tree_to_leave())
    }

    pub(super) fn has_the_code_of(&self, kept: &KeptPayment) -> bool {
        let has_its_tokens =
            self.fingerprint.is_some() && kept.patch_fingerprint == self.fingerprint;
        has_its_tokens || kept.patch_hash == Some(self.patch_hash)
    }

    /// Whether an earlier commitment of this patch is one that the chosen try takes the place of.
    pub(super) fn is_sent_to_rebase(&self, earlier: Submitted) -> bool {
        self.kept.is_some_and(|kept| {
            let is_on_its_payment =
                earlier.block == kept.submission_id.block || earlier.payment == kept.payment();
            is_on_its_payment && earlier.block <= kept.verdict_block
        })
    }

    /// The hotkey's, by at least half of the validators that answer. One that lies could otherwise
    /// have every commitment refused for its payment.
    async fn kept_payments(&self) -> anyhow::Result<Vec<KeptPayment>> {
        let mut committed = self.journal.entries().submitted;
        committed.extend(self.newest_on_chain().await?);

        let questions = self
            .servers
            .iter()
            .map(|api| api.unused_payments(self.campaign.id));
        let mut answers = Vec::from_iter(join_all(questions).await.into_iter().flatten());
        // A follower speaks for no block.
        answers.retain(|answer| answer.next_block.0 > 0);

        let mut listed: Vec<KeptPayment> = Vec::new();
        let mut lists: Vec<HashSet<_>> = Vec::new();
        for answer in answers {
            // A commitment that the validator has yet to read may have used one up.
            let unread = committed.iter().filter(|it| it.block >= answer.next_block);
            let cited_since = Vec::from_iter(unread.filter_map(|it| it.payment));

            let mut own = answer.kept_payments;
            own.retain(|kept| {
                let is_used = kept.payment().is_some_and(|it| cited_since.contains(&it));
                kept.hotkey == self.hotkey() && !is_used
            });
            lists.push(HashSet::from_iter(own.iter().map(identity)));
            listed.extend(own);
        }

        listed.retain(|kept| is_on_half_of(&lists, &identity(kept)));
        Ok(listed)
    }
}

/// What all honest validators say alike of it.
fn identity(kept: &KeptPayment) -> (SubmissionId, Option<Position>) {
    (kept.submission_id, kept.payment())
}
