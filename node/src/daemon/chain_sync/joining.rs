//! Finds the block from which the node must read each campaign's reports. It is part of the chain
//! sync's step, since it may move the cursor back.

use std::sync::Arc;

use async_trait::async_trait;
use scrutineer_chain::{ChainError, ReportPayload};
use scrutineer_config::{BlockNumber, Campaign, Hotkey};
use scrutineer_ledger::LedgerError;
use scrutineer_protocol::panel::{Joined, LoneSeats, Start, Terms};

use crate::daemon::following::Following;
use crate::daemon::ports::{Chain, Fetch};
use crate::daemon::shared::{Campaigns, Records};
use crate::remote::chain::Blocks;
use crate::remote::checkpoints::{Reach, StartFinder};
use crate::remote::evidence::Source;

const BLOCKS_BETWEEN_TRIES: u64 = 10;

pub(in crate::daemon) struct Joining {
    pub records: Records,
    pub campaigns: Campaigns,
    pub chain: Arc<dyn Chain>,
    pub peers: Arc<dyn Fetch>,
    /// `None` for a node that judges.
    pub following: Option<Arc<Following>>,
    /// The hotkey in `campaigns_from`.
    pub publisher: Option<Hotkey>,
    /// The node itself, or the one evaluator that it follows.
    pub fallback_seat: Option<Hotkey>,
    /// The revision of the roster whose panels have all been tried.
    pub tried_revision: Option<u64>,
    /// The head at which to try again, if any is still unjoined.
    pub retry_at: Option<BlockNumber>,
}

impl Joining {
    pub(super) async fn join_every_panel(&mut self) -> anyhow::Result<()> {
        let revision = self.records.ledger.roster()?.map(|it| it.revision);
        let is_a_retry_due = match self.retry_at {
            Some(block) => self.records.ledger.head()? >= block,
            None => false,
        };
        if revision == self.tried_revision && !is_a_retry_due {
            return Ok(());
        }

        self.retry_at = self.join_the_unjoined().await?;
        self.tried_revision = revision;
        Ok(())
    }

    pub(super) fn look_again(&mut self) {
        self.tried_revision = None;
    }

    /// Returns when to try again, if any is left.
    async fn join_the_unjoined(&self) -> anyhow::Result<Option<BlockNumber>> {
        let mut unjoined = Vec::new();
        for campaign in self.campaigns.all() {
            if !self.is_joined(&campaign)? && !self.join_without_the_past(&campaign).await? {
                unjoined.push(campaign);
            }
        }
        if unjoined.is_empty() {
            return Ok(None);
        }

        let head = self.chain.reader().next_head(BlockNumber(0)).await?;
        let mut finder = StartFinder::new(self, head);
        let mut retry_at = None;
        for campaign in unjoined {
            let swaps = self.records.ledger.swaps()?;
            let terms = Terms {
                campaign: &campaign,
                lone: self.lone_seats(&campaign),
                swaps: &swaps,
            };
            let cursor = self.cursor()?;
            match finder.find(terms, cursor).await? {
                Some(start) => self.join_at(&campaign, &start)?,
                None => {
                    self.leave(&campaign)?;
                    if !campaign.has_ended_at(head) {
                        retry_at = Some(BlockNumber(head.0 + BLOCKS_BETWEEN_TRIES));
                    }
                }
            }
        }
        Ok(retry_at)
    }

    fn cursor(&self) -> Result<BlockNumber, LedgerError> {
        Ok(self.records.ledger.cursor()?.unwrap_or_default())
    }

    fn lone_seats(&self, campaign: &Campaign) -> LoneSeats {
        let lone = LoneSeats {
            publisher: self.publisher,
            fallback: self.fallback_seat,
        };
        lone.of(campaign)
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

    /// Returns whether it could: the node reads the opening anyway, or no earlier report counts.
    async fn join_without_the_past(&self, campaign: &Campaign) -> anyhow::Result<bool> {
        let cursor = self.cursor()?;
        let lone = self.lone_seats(campaign);
        let has_a_past = campaign.opens_at_block < cursor;
        if has_a_past && self.needs_the_past(campaign, lone, cursor).await? {
            return Ok(false);
        }

        let joined = Joined {
            lone,
            from_block: cursor.max(campaign.opens_at_block),
            is_assumed: has_a_past,
        };
        let mut update = self.records.update();
        update.leave(campaign.id);
        update.join(campaign.id, &joined);
        update.commit()?;
        Ok(true)
    }

    fn join_at(&self, campaign: &Campaign, start: &Start) -> Result<(), LedgerError> {
        let id = campaign.id;
        let from_block = start.state.block;
        let joined = Joined {
            lone: self.lone_seats(campaign),
            from_block,
            is_assumed: false,
        };

        let mut update = self.records.update();
        update.leave(id);
        update.join(id, &joined);
        if from_block > campaign.opens_at_block {
            update.start_from(id, start)?;
            tracing::info!(
                campaign = %id,
                "campaign {id} is joined at the checkpoint of block {from_block}"
            );
        }
        update.cursor(self.cursor()?.min(from_block));
        update.commit()
    }

    /// What it has read under another lone seat must not be paid by meanwhile.
    fn leave(&self, campaign: &Campaign) -> Result<(), LedgerError> {
        if self.records.ledger.joined(campaign.id)?.is_none() {
            return Ok(());
        }
        let mut update = self.records.update();
        update.leave(campaign.id);
        update.commit()
    }

    /// Whether others' reports from before `cursor` may count. The node's own do not matter, since
    /// a lone seat founds its panel anew.
    async fn needs_the_past(
        &self,
        campaign: &Campaign,
        lone: LoneSeats,
        cursor: BlockNumber,
    ) -> Result<bool, ChainError> {
        if self.following.is_some() || campaign.panel_at(cursor).is_some() {
            return Ok(true);
        }
        let Some(publisher) = lone.publisher.filter(|it| Some(*it) != lone.fallback) else {
            return Ok(false);
        };
        let newest = self.chain.commitment_of(publisher).await?;
        Ok(newest.is_some_and(|(_, payload)| ReportPayload::is_one(&payload)))
    }
}

#[async_trait]
impl Reach for Joining {
    fn reader(&self) -> &dyn Blocks {
        self.chain.reader()
    }

    async fn commitment_of(
        &self,
        hotkey: Hotkey,
    ) -> Result<Option<(BlockNumber, Vec<u8>)>, ChainError> {
        self.chain.commitment_of(hotkey).await
    }

    fn open(&self, url: &str) -> anyhow::Result<Box<dyn Source>> {
        self.peers.open_evidence(url)
    }

    fn named_sources(&self, hotkey: Hotkey) -> &[Box<dyn Source>] {
        match &self.following {
            Some(following) => following.sources_of(hotkey),
            None => &[],
        }
    }
}
