//! Turns a block's commitments into submissions. The outcome depends on the chain and the campaigns
//! alone, and is written together with the cursor.

use std::collections::HashMap;

use scrutineer_chain::{
    Block, CitedPayment, Commitment, CommitmentEvent, ListPointer, PaymentFault, Transfer, Usage,
};
use scrutineer_config::{BlockNumber, Campaign, SubmissionId, UrlFault};
use scrutineer_ledger::{LedgerError, Update};
use scrutineer_protocol::submission::{Binding, Event, Submission};
use scrutineer_protocol::swaps::Swaps;
use scrutineer_report::{Failure, Reason};

use crate::daemon::Daemon;
use crate::daemon::weight_setter::backlog;

/// Returns whether the block points to a new list of campaigns.
pub(super) fn take_in(daemon: &Daemon, block: &Block) -> Result<bool, LedgerError> {
    let campaigns = daemon.campaigns();
    let mut intake = BlockIntake {
        daemon,
        block,
        campaigns: Vec::new(),
        bound: HashMap::new(),
        update: daemon.update(),
    };
    // The cursor goes back for a campaign that is added late; the others have had these blocks.
    for campaign in campaigns.iter().filter(|_| daemon.following.is_none()) {
        if daemon.ledger.seen_until(campaign.id)?.unwrap_or_default() <= block.number {
            intake.campaigns.push(campaign);
            intake.update.seen_until(campaign.id, block.number.next());
        }
    }
    let mut has_a_list = false;
    for event in &block.commitments {
        match ListPointer::decode(&event.payload) {
            Some(pointer) => has_a_list |= intake.list(event, pointer)?,
            None if daemon.following.is_some() => intake.sighting(event),
            None => intake.commitment(event)?,
        }
    }

    // Transfers are kept for as long as they can be cited, since ordinary endpoints soon forget events.
    let mut update = intake.update;
    update.transfers(block.number, &block.transfers);
    let longest_age = campaigns
        .iter()
        .map(|campaign| campaign.intake.max_payment_age_blocks)
        .max();
    if let Some(expired) = block.number.0.checked_sub(longest_age.unwrap_or(0) + 1) {
        update.transfers(BlockNumber(expired), &[]);
    }
    for (mechanism, _) in block
        .weights_revealed
        .iter()
        .filter(|(_, hotkey)| *hotkey == daemon.chain.validator())
    {
        update.reveal(*mechanism, block.number);
    }
    update.swaps(&block.hotkey_swaps);
    backlog::note(daemon, &mut update, block.number)?;
    update.cursor(block.number.next());
    if block.commitments.is_empty() {
        update.commit_without_waiting()
    } else {
        update.commit()
    }
    .map(|()| has_a_list)
}

struct BlockIntake<'a> {
    daemon: &'a Daemon,
    block: &'a Block,
    campaigns: Vec<&'a Campaign>,
    /// Bindings made in this block, which the ledger does not hold yet.
    bound: HashMap<(BlockNumber, u32), Binding>,
    update: Update<'a>,
}

impl BlockIntake<'_> {
    fn list(&mut self, event: &CommitmentEvent, pointer: ListPointer) -> Result<bool, LedgerError> {
        let watch = self
            .daemon
            .ledger
            .list_watch()?
            .filter(|watch| watch.publisher == event.hotkey);
        let Some(mut watch) = watch else {
            return Ok(false);
        };
        let is_news = watch.hear_of(pointer, self.block.number);
        self.update.list_watch(Some(&watch));
        Ok(is_news)
    }

    /// A follower judges nothing. It only notes what its evaluators must account for.
    fn sighting(&mut self, event: &CommitmentEvent) {
        let id = SubmissionId {
            block: event.position.block,
            event: event.event,
        };
        let named = Commitment::decode(&event.payload)
            .ok()
            .and_then(|it| self.daemon.campaign(it.campaign_id));
        if let Some(campaign) = named.filter(|campaign| campaign.opens_at_block <= id.block) {
            self.update.sighting(campaign.id, id);
        }
    }

    fn commitment(&mut self, event: &CommitmentEvent) -> Result<(), LedgerError> {
        let id = SubmissionId {
            block: event.position.block,
            event: event.event,
        };
        // An import can hold submissions from past the block that it goes on from.
        if self
            .daemon
            .ledger
            .find_submission(id)?
            .is_some_and(|known| !known.was_refused())
        {
            return Ok(());
        }
        let decoded = Commitment::decode(&event.payload);
        let is_named = |campaign: &&Campaign| match &decoded {
            Ok(commitment) => commitment.campaign_id == campaign.id,
            Err(_) => String::from_utf8_lossy(&event.payload)
                .to_lowercase()
                .contains(&campaign.id.to_string()),
        };
        let Some(campaign) = self.campaigns.iter().copied().find(is_named) else {
            let why = decoded.map_or_else(
                |error| error.to_string(),
                |other| format!("it is for campaign {}", other.campaign_id),
            );
            tracing::info!("commitment {id} by {} is passed over: {why}", event.hotkey);
            return Ok(());
        };

        let mut submission = Submission::new(
            id,
            campaign.id,
            event.hotkey,
            decoded.clone().ok(),
            self.update.unix_ms,
        );
        let failure = match decoded {
            Err(error) => Failure::new(Reason::MalformedCommitment, error),
            Ok(commitment) => {
                let binding = Binding {
                    campaign: campaign.id,
                    hotkey: event.hotkey,
                    patch_hash: commitment.patch_hash,
                };
                let swaps = self.swaps_before(id)?;
                let transfers = self.cited_transfers(&swaps, &commitment, binding)?;
                match admit_after(&swaps, campaign, event, &commitment, &transfers) {
                    Err(failure) => failure,
                    Ok(payment) => {
                        submission.payment =
                            payment.map(|transfer| (transfer.position.block, transfer.event));
                        self.bound
                            .extend(submission.payment.map(|payment| (payment, binding)));
                        return self.update.accept_and_bind(&mut submission, binding);
                    }
                }
            }
        };
        self.update
            .advance(&mut submission, [Event::Rejected(failure)])
    }

    fn swaps_before(&self, commitment: SubmissionId) -> Result<Swaps, LedgerError> {
        let stored = self.daemon.ledger.swaps()?;
        let all = Swaps::from_iter(stored.iter().chain(self.block.hotkey_swaps.iter().copied()));
        Ok(all.before(commitment))
    }

    fn cited_transfers(
        &self,
        swaps: &Swaps,
        commitment: &Commitment,
        binding: Binding,
    ) -> Result<Vec<(Transfer, Usage)>, LedgerError> {
        let Some(cited) = commitment.payment else {
            return Ok(Vec::new());
        };
        let ledger = &self.daemon.ledger;
        let transfers = if cited.block == self.block.number {
            self.block.transfers.clone()
        } else {
            ledger.transfers(cited.block)?
        };
        let with_usage = |transfer: Transfer| {
            let payment = (cited.block, transfer.event);
            let bound = ledger
                .binding(payment)?
                .or(self.bound.get(&payment).copied());
            Ok((transfer, swaps.usage(payment, bound, binding)))
        };
        transfers
            .into_iter()
            .filter(|transfer| transfer.position == cited)
            .map(with_usage)
            .collect()
    }
}
