//! What decides the pay besides the rounds: hotkey swaps, bans and inherited winners.

use std::collections::BTreeMap;
use std::sync::Arc;

use scrutineer_chain_types::HotkeySwap;
use scrutineer_config::{BlockNumber, Campaign, CampaignId, SubmissionId};
use scrutineer_protocol::bans;
use scrutineer_protocol::pay::{Earners, Lineage};
use scrutineer_protocol::standing::{Leader, Standing};
use scrutineer_protocol::swaps::Swaps;
use scrutineer_weights::Stack;

use crate::error::Result;
use crate::reader::Reader;
use crate::tables::{self, SWAPS};
use crate::update::Update;

impl Reader {
    /// Who earns in one mechanism, of these campaigns, in an epoch that starts at `block`.
    pub fn earners(
        &self,
        campaigns: Vec<Arc<Campaign>>,
        mechanism: u8,
        block: BlockNumber,
    ) -> Result<Earners> {
        let mut reported = BTreeMap::new();
        for campaign in &campaigns {
            if let Some(standing) = self.panel_standing(campaign, block)? {
                reported.insert(campaign.id, standing);
            }
        }

        Earners::of_panels(
            mechanism,
            campaigns,
            reported,
            self.swaps()?,
            |campaign| self.standing_before_the_panel(campaign),
            |lineage| self.inherited_winner_before_the_panel(lineage),
        )
    }

    /// The one that the next epoch's weights would follow from.
    pub fn paid_standing(&self, campaign: &Campaign) -> Result<Standing> {
        match self.panel_standing(campaign, self.head()?)? {
            Some(reported) => Ok(reported.standing()),
            None => self.standing_before_the_panel(campaign.id),
        }
    }

    /// The one that users are shown. A lone seat's own is at most a few blocks ahead of what it has
    /// reported, and has grounds.
    pub fn shown_standing(&self, campaign: &Campaign) -> Result<Standing> {
        if self.judges_alone(campaign)? {
            self.standing(campaign.id)
        } else {
            self.paid_standing(campaign)
        }
    }

    /// That of [`Self::paid_standing`].
    pub fn paid_stack(&self, campaign: &Campaign) -> Result<Stack> {
        match self.panel_standing(campaign, self.head()?)? {
            Some(_) => self.crowned_stack(campaign),
            None => Ok(self.standing_before_the_panel(campaign.id)?.stack()),
        }
    }

    /// That of [`Self::shown_standing`].
    pub fn shown_stack(&self, campaign: &Campaign) -> Result<Stack> {
        if self.judges_alone(campaign)? {
            self.own_stack(campaign.id)
        } else {
            self.paid_stack(campaign)
        }
    }

    /// What others last decided, if they ever have, and otherwise the node's own.
    fn standing_before_the_panel(&self, campaign: CampaignId) -> Result<Standing> {
        match self.agreed(campaign)? {
            Some(agreed) => Ok(agreed),
            None => self.standing(campaign),
        }
    }

    /// As [`Lineage::winner`].
    fn inherited_winner_before_the_panel(&self, lineage: Lineage) -> Result<Option<SubmissionId>> {
        if let Some(agreed) = self.store.get(&tables::agreed_winner(lineage))? {
            return Ok(Some(agreed));
        }
        let standing = self.standing(lineage.parent.id)?;
        lineage.winner(&standing, |id| self.find_submission(id))
    }

    /// Those that the node has read from the chain, or found in evidence and then on the chain.
    pub fn swaps(&self) -> Result<Swaps> {
        self.store.scan(&SWAPS).collect()
    }

    /// It costs far less than reading them.
    pub fn swap_count(&self) -> Result<usize> {
        self.store.count(&SWAPS)
    }

    /// As [`bans::present_leader`], at the chain's head.
    pub fn present_leader(&self, campaign: &Campaign) -> Result<Option<Leader>> {
        let Some(leader) = self.leader(campaign.id)? else {
            return Ok(None);
        };
        let swaps = self.swaps()?;
        Ok(bans::present_leader(campaign, leader, &swaps, self.head()?))
    }
}

impl Update<'_> {
    pub fn swaps(&mut self, swaps: &[HotkeySwap]) {
        for swap in swaps {
            let place = SubmissionId {
                block: swap.block,
                event: swap.event,
            };
            self.batch.put(&SWAPS.row(place), swap);
        }
    }
}
