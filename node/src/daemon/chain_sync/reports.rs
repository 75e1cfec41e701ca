//! Takes a block's reports into the campaigns' panels, in the write that moves the cursor past it.

use std::sync::Arc;

use scrutineer_chain::{Block, CommitmentEvent};
use scrutineer_config::{Campaign, Hotkey};
use scrutineer_ledger::{LedgerError, Reader, Update};
use scrutineer_protocol::admission::submission_id;
use scrutineer_protocol::panel::{Joined, Panel, Report, Terms};
use scrutineer_protocol::swaps::Swaps;

/// The well-formed reports of one block.
pub(super) struct BlockReports<'a> {
    ledger: &'a Reader,
    block: &'a Block,
    validator: Hotkey,
    reports: Vec<(&'a CommitmentEvent, Report)>,
}

impl<'a> BlockReports<'a> {
    pub fn of(ledger: &'a Reader, block: &'a Block, validator: Hotkey) -> Self {
        let events = block.commitments.iter();
        let reports = events.filter_map(|event| Some((event, Report::read(&event.payload)?)));
        Self {
            ledger,
            block,
            validator,
            reports: reports.collect(),
        }
    }

    /// Returns whether the node has left a panel, of which it turns out to have missed reports.
    pub fn take_in(
        &self,
        campaigns: &[Arc<Campaign>],
        update: &mut Update,
    ) -> Result<bool, LedgerError> {
        if self.reports.is_empty() {
            return Ok(false);
        }
        let mut swaps = self.ledger.swaps()?;
        for swap in &self.block.hotkey_swaps {
            swaps.insert(*swap);
        }

        let mut has_left_a_panel = false;
        for campaign in campaigns {
            let Some(joined) = self.ledger.joined(campaign.id)? else {
                continue;
            };
            if self.shows_a_gap(campaign, joined) {
                update.leave(campaign.id);
                has_left_a_panel = true;
            } else if joined.from_block <= self.block.number {
                self.take_into(campaign, joined, &swaps, update)?;
            }
        }
        Ok(has_left_a_panel)
    }

    /// A new list had hidden the publisher's reports when the node joined.
    fn shows_a_gap(&self, campaign: &Campaign, joined: Joined) -> bool {
        let publisher = joined.lone.publisher;
        joined.is_assumed
            && publisher != joined.lone.fallback
            && self.reports.iter().any(|(event, report)| {
                let unread = campaign.opens_at_block..joined.from_block;
                Some(event.hotkey) == publisher
                    && unread.contains(&report.previous)
                    && !report.begins_to_found(campaign.id)
            })
    }

    fn take_into(
        &self,
        campaign: &Campaign,
        joined: Joined,
        swaps: &Swaps,
        update: &mut Update,
    ) -> Result<(), LedgerError> {
        let terms = Terms {
            campaign,
            lone: joined.lone,
            swaps,
        };
        let mut panel: Option<Panel> = None;
        for (event, report) in &self.reports {
            let place = submission_id(event);
            if !terms.may_count(event.hotkey, place) {
                continue;
            }
            let panel = match &mut panel {
                Some(panel) => panel,
                None => panel.insert(self.ledger.stored_panel(campaign.id)?),
            };
            let Some(effects) = panel.take_in(terms, event.hotkey, place, report) else {
                continue;
            };

            if let Some(founding) = panel.founding.filter(|_| effects.is_founded) {
                update.founding(campaign.id, founding)?;
            }
            for verdict in &effects.verdicts {
                update.verdict(campaign.id, verdict);
            }
            update.keep_the_past_panel(campaign, place.block)?;
            update.panel(campaign.id, panel);
            self.keep_the_standing(campaign, panel, update);
        }
        Ok(())
    }

    /// For whenever the node has no founded panel, as when the owner first lists seats. A lone seat
    /// has its own standing to fall back on.
    fn keep_the_standing(&self, campaign: &Campaign, panel: &Panel, update: &mut Update) {
        let Some(reported) = panel.standing_at(self.block.number) else {
            return;
        };
        let is_others = panel.seating.lone_seat() != Some(self.validator);
        update.agreed(campaign.id, is_others.then(|| reported.standing()).as_ref());
    }
}

/// Every one of them uses up the quota, and any may hold a list.
pub(super) fn note_own_commitments(
    ledger: &Reader,
    block: &Block,
    validator: Hotkey,
    update: &mut Update,
) -> Result<(), LedgerError> {
    let mut events = block
        .commitments
        .iter()
        .filter(|it| it.hotkey == validator)
        .peekable();
    if events.peek().is_none() {
        return Ok(());
    }

    let mut own = ledger.own_commitments(validator)?;
    for event in events {
        own.note(submission_id(event), &event.payload);
    }
    update.own_commitments(validator, &own);
    Ok(())
}
