//! Finds the block from which the node must read each campaign's reports. It is part of the chain
//! sync's step, since it may move the cursor back.

use std::sync::Arc;

use scrutineer_chain::{ChainError, ReportPayload};
use scrutineer_config::{BlockNumber, Campaign, Hotkey};
use scrutineer_ledger::LedgerError;
use scrutineer_protocol::panel::{Joined, LoneSeats};

use crate::daemon::ports::Chain;
use crate::daemon::shared::{Campaigns, Records};

pub(in crate::daemon) struct Joining {
    pub records: Records,
    pub campaigns: Campaigns,
    pub chain: Arc<dyn Chain>,
    /// The hotkey in `campaigns_from`.
    pub publisher: Option<Hotkey>,
    /// The node itself, or the one evaluator that it follows.
    pub fallback_seat: Option<Hotkey>,
    pub is_follower: bool,
    /// The revision of the roster whose panels are all joined.
    pub joined_revision: Option<u64>,
}

impl Joining {
    pub(super) async fn join_every_panel(&mut self) -> anyhow::Result<()> {
        let revision = self.records.ledger.roster()?.map(|it| it.revision);
        if revision == self.joined_revision {
            return Ok(());
        }
        for campaign in self.campaigns.all() {
            if !self.is_joined(&campaign)? {
                self.join(&campaign).await?;
            }
        }
        self.joined_revision = revision;
        Ok(())
    }

    pub(super) fn look_again(&mut self) {
        self.joined_revision = None;
    }

    fn lone_seats(&self, campaign: &Campaign) -> LoneSeats {
        LoneSeats {
            publisher: self.publisher.filter(|_| campaign.is_published()),
            fallback: self.fallback_seat,
        }
    }

    /// A node that now takes another hotkey for the lone seat has read the wrong reports.
    fn is_joined(&self, campaign: &Campaign) -> Result<bool, LedgerError> {
        let ledger = &self.records.ledger;
        let Some(joined) = ledger.joined(campaign.id)? else {
            return Ok(false);
        };
        let has_listed_seats = ledger
            .stored_panel(campaign.id)?
            .seating
            .listed_from
            .is_some();
        Ok(has_listed_seats || joined.lone == self.lone_seats(campaign))
    }

    async fn join(&self, campaign: &Campaign) -> anyhow::Result<()> {
        let cursor = self.records.ledger.cursor()?.unwrap_or_default();
        let lone = self.lone_seats(campaign);
        let opening = campaign.opens_at_block;

        let is_assumed = opening < cursor && !self.needs_the_past(campaign, lone, cursor).await?;
        let from_block = if is_assumed { cursor } else { opening };

        let mut update = self.records.update();
        update.leave(campaign.id);
        let joined = Joined {
            lone,
            from_block,
            is_assumed,
        };
        update.join(campaign.id, &joined);
        update.cursor(cursor.min(from_block));
        Ok(update.commit()?)
    }

    /// Whether others' reports from before `cursor` may count. The node's own do not matter, since
    /// a lone seat founds its panel anew.
    async fn needs_the_past(
        &self,
        campaign: &Campaign,
        lone: LoneSeats,
        cursor: BlockNumber,
    ) -> Result<bool, ChainError> {
        if self.is_follower || campaign.panel_at(cursor).is_some() {
            return Ok(true);
        }
        let Some(publisher) = lone.publisher.filter(|it| Some(*it) != lone.fallback) else {
            return Ok(false);
        };
        let newest = self.chain.commitment_of(publisher).await?;
        Ok(newest.is_some_and(|(_, payload)| ReportPayload::is_one(&payload)))
    }
}
