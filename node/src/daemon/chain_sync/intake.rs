//! Turns a block's commitments into submissions, by the rules in the protocol's `admission`.
//!
//! The outcome depends on the chain and the campaigns alone, and is written together with the
//! cursor.

use std::collections::HashMap;
use std::sync::Arc;

use scrutineer_chain::{Block, Commitment, CommitmentEvent, ListPointer, ReportPayload};
use scrutineer_config::{BlockNumber, Campaign, CampaignId, Hotkey, PatchHash, Position};
use scrutineer_ledger::{LedgerError, Reader, Update};
use scrutineer_protocol::admission::{
    Admission, CitedTransfer, Precedents, names_campaign, newly_expired, payment_of, sighted_in,
    submission_id,
};
use scrutineer_protocol::evidence;
use scrutineer_protocol::late_retry::is_late;
use scrutineer_protocol::rebased_try::SentToRebase;
use scrutineer_protocol::submission::{Binding, Event, Submission};

use super::reports::{BlockReports, note_own_commitments};
use crate::daemon::shared::{Campaigns, Records};
use crate::daemon::weight_setter::backlog;

pub(in crate::daemon) struct Intake {
    pub records: Records,
    pub campaigns: Campaigns,
    pub validator: Hotkey,
    /// A follower lists submissions too, but may have joined too late to know their payments.
    pub is_follower: bool,
}

pub(super) struct Taken {
    /// Whether the block points to a new list of campaigns.
    pub has_a_new_list: bool,
    /// Whether it shows that the node has missed reports, and must join a panel anew.
    pub has_left_a_panel: bool,
}

impl Intake {
    pub(super) fn take_in(&self, block: &Block, head: BlockNumber) -> Result<Taken, LedgerError> {
        let campaigns = self.campaigns.all();
        let mut draft = BlockDraft {
            ledger: &self.records.ledger,
            block,
            campaigns: Vec::new(),
            bound: HashMap::new(),
            accepted: Vec::new(),
            update: self.records.update(),
        };
        if self.is_follower {
            draft.open_to_those_joined(&campaigns)?;
        } else {
            draft.open_to(&campaigns)?;
        }

        // Before the commitments, since a founding lists the undecided submissions anew.
        let ledger = &self.records.ledger;
        let reports = BlockReports::of(ledger, block, self.validator);
        let has_left_a_panel = reports.take_in(&campaigns, &mut draft.update)?;
        note_own_commitments(ledger, block, self.validator, &mut draft.update)?;

        let mut has_a_new_list = false;
        for event in &block.commitments {
            match ListPointer::decode(&event.payload) {
                Some(pointer) => has_a_new_list |= draft.add_list(event, pointer)?,
                None if ReportPayload::is_one(&event.payload) => {}
                None if self.is_follower => {
                    draft.add_sighting(&campaigns, event);
                    if draft.knows_the_payment_of(event)? {
                        draft.add_commitment(event)?;
                    }
                }
                None => draft.add_commitment(event)?,
            }
        }
        draft.add_transfers(&campaigns);
        draft.add_reveals_of(self.validator);

        let mut update = draft.update;
        update.swaps(&block.hotkey_swaps);
        backlog::note(&self.records.ledger, &mut update, head, block.number)?;
        update.cursor(block.number.next());

        // Waiting for the disk at every block would slow a catch-up. One that is lost is read
        // again.
        if block.commitments.is_empty() {
            update.commit_without_waiting()?;
        } else {
            update.commit()?;
        }
        Ok(Taken {
            has_a_new_list,
            has_left_a_panel,
        })
    }
}

/// One block's write, while it is put together.
struct BlockDraft<'a> {
    ledger: &'a Reader,
    block: &'a Block,
    /// Those that have not had this block yet.
    campaigns: Vec<&'a Campaign>,
    /// Bindings made in this block, which the ledger does not hold yet.
    bound: HashMap<(BlockNumber, u32), Binding>,
    /// Likewise, the submissions that this block has added.
    accepted: Vec<Submission>,
    update: Update<'a>,
}

impl<'a> BlockDraft<'a> {
    /// The cursor goes back for a campaign that is added late. The others have had those blocks,
    /// and are left out.
    fn open_to(&mut self, campaigns: &'a [Arc<Campaign>]) -> Result<(), LedgerError> {
        for campaign in campaigns {
            let seen_until = self.ledger.seen_until(campaign.id)?.unwrap_or_default();
            if seen_until <= self.block.number {
                self.campaigns.push(campaign);
                self.update
                    .seen_until(campaign.id, self.block.number.next());
            }
        }
        Ok(())
    }

    /// A follower's campaigns count as unread, so that they are read whole if it comes to judge.
    fn open_to_those_joined(&mut self, campaigns: &'a [Arc<Campaign>]) -> Result<(), LedgerError> {
        if self.block.commitments.is_empty() {
            return Ok(());
        }
        for campaign in campaigns {
            if self.ledger.joined(campaign.id)?.is_some() {
                self.campaigns.push(campaign);
            }
        }
        Ok(())
    }

    /// False if it cites a block of its campaign that the follower has not read. The follower
    /// would then call a good payment missing.
    fn knows_the_payment_of(&self, event: &CommitmentEvent) -> Result<bool, LedgerError> {
        let Ok(commitment) = Commitment::decode(&event.payload) else {
            return Ok(true);
        };
        let mut campaigns = self.campaigns.iter();
        let Some(campaign) = campaigns.find(|it| it.id == commitment.campaign_id) else {
            return Ok(false);
        };

        let joined = self.ledger.joined(campaign.id)?;
        let read_from = joined.map_or(self.block.number, |joined| joined.from_block);
        let unread = campaign.opens_at_block..read_from;
        Ok(commitment
            .payment
            .is_none_or(|cited| !unread.contains(&cited.block)))
    }

    /// Returns whether the list is news.
    fn add_list(
        &mut self,
        event: &CommitmentEvent,
        pointer: ListPointer,
    ) -> Result<bool, LedgerError> {
        let watch = self.ledger.list_watch()?;
        let Some(mut watch) = watch.filter(|watch| watch.publisher == event.hotkey) else {
            return Ok(false);
        };

        let is_news = watch.hear_of(pointer, self.block.number);
        self.update.list_watch(Some(&watch));
        Ok(is_news)
    }

    fn add_sighting(&mut self, campaigns: &[Arc<Campaign>], event: &CommitmentEvent) {
        if let Some(campaign) = sighted_in(campaigns, event) {
            self.update.sighting(campaign, submission_id(event));
        }
    }

    fn add_commitment(&mut self, event: &CommitmentEvent) -> Result<(), LedgerError> {
        let id = submission_id(event);
        let _span = tracing::info_span!("submission", submission = %id).entered();

        // An import can hold submissions from past the block that it goes on from.
        let known = self.ledger.find_submission(id)?;
        if known.is_some_and(|known| !known.was_refused()) {
            return Ok(());
        }

        let decoded = Commitment::decode(&event.payload);
        let named = self
            .campaigns
            .iter()
            .copied()
            .find(|campaign| names_campaign(event, &decoded, campaign.id));
        let Some(campaign) = named else {
            if let Ok(commitment) = &decoded {
                self.bind_if_ended(event, commitment)?;
            }
            let why = match decoded {
                Ok(commitment) => format!("it is for campaign {}", commitment.campaign_id),
                Err(error) => error.to_string(),
            };
            let hotkey = event.hotkey;
            tracing::info!(%hotkey, "commitment {id} by {hotkey} is passed over: {why}");
            return Ok(());
        };

        let precedents = match &decoded {
            Ok(commitment) => self.precedents_of(campaign, commitment)?,
            Err(_) => Precedents::default(),
        };
        let admission = Admission::of(campaign, event, decoded, &precedents, self.update.unix_ms);
        self.update.fee(campaign, &admission.submission);
        self.add_admission(admission)
    }

    /// Validators that ran a campaign which has since ended have bound its payments. A node that
    /// joined later must bind them too, or they would pay again in a campaign that it runs.
    fn bind_if_ended(
        &mut self,
        event: &CommitmentEvent,
        commitment: &Commitment,
    ) -> Result<(), LedgerError> {
        let Some(campaign) = self.ended_campaign(commitment.campaign_id)? else {
            return Ok(());
        };
        let precedents = self.precedents_of(&campaign, commitment)?;
        let decoded = Ok(commitment.clone());
        let admission = Admission::of(&campaign, event, decoded, &precedents, self.update.unix_ms);
        let (Ok(binding), Some(payment)) = (admission.outcome, admission.submission.payment) else {
            return Ok(());
        };

        // The same patch may cite it again, and a block may be read again.
        if self.binding(payment)?.is_none() {
            self.bound.insert(payment, binding);
            let intake = evidence::Intake::of(&admission.submission);
            self.update.bind_only(&intake);
        }
        Ok(())
    }

    fn ended_campaign(&self, id: CampaignId) -> Result<Option<Campaign>, LedgerError> {
        let Some(ended) = self.ledger.ended_campaign(id)? else {
            return Ok(None);
        };
        // If the node has run another manifest under this id, its evidence states that one, and
        // readers would judge the binding by it.
        let as_run = self.ledger.campaign(id)?;
        let is_undisputed = as_run.is_none_or(|as_run| as_run == ended);
        Ok(is_undisputed.then_some(ended))
    }

    fn add_admission(&mut self, admission: Admission) -> Result<(), LedgerError> {
        let Admission {
            mut submission,
            outcome,
        } = admission;
        match outcome {
            Ok(binding) => {
                if let Some(payment) = submission.payment
                    && submission.rebase_of.is_none()
                {
                    self.bound.insert(payment, binding);
                }
                self.accepted.push(submission.clone());
                self.update.accept_and_bind(&mut submission, binding)
            }
            Err(failure) => self
                .update
                .advance(&mut submission, [Event::Rejected(failure)]),
        }
    }

    /// From the ledger, and from this block.
    fn precedents_of(
        &self,
        campaign: &Campaign,
        commitment: &Commitment,
    ) -> Result<Precedents, LedgerError> {
        let mut swaps = self.ledger.swaps()?;
        for swap in &self.block.hotkey_swaps {
            swaps.insert(*swap);
        }
        let transfers = match commitment.payment {
            Some(cited) => self.transfers_at(cited)?,
            None => Vec::new(),
        };
        let cites_an_old_payment = commitment
            .payment
            .is_some_and(|cited| is_late(campaign, cited.block, self.block.number));
        let of_the_patch = if cites_an_old_payment {
            self.submissions_of_patch(campaign.id, commitment.patch_hash)?
        } else {
            Vec::new()
        };

        let of_the_payment = match commitment.payment {
            Some(cited) if campaign.emission.stacks => {
                self.submissions_paid_in(campaign.id, cited.block)?
            }
            _ => Vec::new(),
        };
        // This block's reports are not in the ledger yet, and its verdicts do not count here.
        let sent_to_rebase = if of_the_payment.is_empty() {
            SentToRebase::default()
        } else {
            let panel = self.ledger.panel(campaign)?;
            panel.map(|it| it.sent_to_rebase).unwrap_or_default()
        };
        Ok(Precedents {
            swaps,
            transfers,
            of_the_patch,
            of_the_payment,
            sent_to_rebase,
        })
    }

    fn submissions_paid_in(
        &self,
        campaign: CampaignId,
        block: BlockNumber,
    ) -> Result<Vec<Submission>, LedgerError> {
        let mut submissions = self.ledger.submissions_paid_in(campaign, block)?;
        for submission in &self.accepted {
            let paid_in = submission.payment.map(|(paid_in, _)| paid_in);
            if submission.campaign == campaign && paid_in == Some(block) {
                submissions.push(submission.clone());
            }
        }
        // An import can hold later ones.
        submissions.sort_by_key(|submission| submission.id);
        Ok(submissions)
    }

    fn submissions_of_patch(
        &self,
        campaign: CampaignId,
        hash: PatchHash,
    ) -> Result<Vec<Submission>, LedgerError> {
        let mut submissions = self.ledger.submissions_of_patch(campaign, hash)?;
        for submission in &self.accepted {
            if submission.campaign == campaign && submission.patch_hash() == Some(hash) {
                submissions.push(submission.clone());
            }
        }
        // An import can hold later ones.
        submissions.sort_by_key(|submission| submission.id);
        Ok(submissions)
    }

    fn transfers_at(&self, cited: Position) -> Result<Vec<CitedTransfer>, LedgerError> {
        let mut transfers = if cited.block == self.block.number {
            self.block.transfers.clone()
        } else {
            self.ledger.transfers(cited.block)?
        };
        transfers.retain(|transfer| transfer.position == cited);

        let mut with_bindings = Vec::new();
        for transfer in transfers {
            let bound = self.binding(payment_of(&transfer))?;
            with_bindings.push(CitedTransfer { transfer, bound });
        }
        Ok(with_bindings)
    }

    fn binding(&self, payment: (BlockNumber, u32)) -> Result<Option<Binding>, LedgerError> {
        let stored = self.ledger.binding(payment)?;
        Ok(stored.or(self.bound.get(&payment).copied()))
    }

    /// They are kept for as long as they can be bound, since ordinary endpoints soon forget events.
    fn add_transfers(&mut self, campaigns: &[Arc<Campaign>]) {
        self.update
            .transfers(self.block.number, &self.block.transfers);
        if let Some(expired) = newly_expired(campaigns, self.block.number) {
            self.update.transfers(expired, &[]);
        }
    }

    fn add_reveals_of(&mut self, validator: Hotkey) {
        for (mechanism, hotkey) in &self.block.weights_revealed {
            if *hotkey == validator {
                self.update.reveal(*mechanism, self.block.number);
            }
        }
    }
}
