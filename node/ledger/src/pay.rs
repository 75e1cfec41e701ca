//! What decides the pay besides the rounds: hotkey swaps, inherited winners, the backlog and the subnet's identity.

use std::sync::Arc;

use rocksdb::IteratorMode;
use scrutineer_chain_types::HotkeySwap;
use scrutineer_config::{BlockNumber, Campaign, Hotkey, SubmissionId};
use scrutineer_protocol::pay::{Earners, Lineage};
use scrutineer_protocol::standing::Leader;
use scrutineer_protocol::swaps::Swaps;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::evidence::log_table;
use crate::{Ledger, Result, Update, keys};

const SWAPS: &str = "swap/";
const READ_LATE_UNTIL: &str = "meta/read-late-until";
const JUDGED_UNTIL: &str = "meta/judged-until";
const SUBNET: &str = "meta/subnet";

/// What the node has seen of its netuid.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct SubnetRecord {
    /// That of the subnet which the ledger is of. It never changes.
    pub registered_at: BlockNumber,
    pub checked_at: BlockNumber,
    /// The netuid was then another subnet's, or nobody's.
    pub is_replaced: bool,
    /// The hotkey in `campaigns_from`, if it has been seen to be the owner's.
    pub owning_publisher: Option<Hotkey>,
}

fn swaps_in_log(signer: Hotkey) -> String {
    log_table(signer) + "swaps"
}

fn agreed_winner(lineage: Lineage) -> String {
    format!("agreed/{}/inherited/{}", lineage.parent.id, lineage.patch)
}

impl Ledger {
    /// Who earns in one mechanism, of these campaigns.
    pub fn earners(&self, campaigns: Vec<Arc<Campaign>>, mechanism: u8) -> Result<Earners> {
        let mut successions = Vec::new();
        for lineage in Lineage::among(&campaigns) {
            successions.push(lineage.succession(self.inherited_winner(lineage)?));
        }

        let mut standings = Vec::new();
        for campaign in campaigns {
            let standing = self.paid_standing(campaign.id)?;
            standings.push((campaign, standing));
        }
        Ok(Earners::of(
            mechanism,
            standings,
            successions,
            self.swaps()?,
        ))
    }

    /// Those that the node has read from the chain, or found in evidence and then on the chain.
    pub fn swaps(&self) -> Result<Swaps> {
        self.scan::<HotkeySwap>(SWAPS, IteratorMode::Start)
            .collect()
    }

    /// It costs far less than reading them.
    pub fn swap_count(&self) -> Result<usize> {
        self.scan::<IgnoredAny>(SWAPS, IteratorMode::Start)
            .try_fold(0, |count, row| row.map(|_| count + 1))
    }

    pub fn swaps_in_log(&self, signer: Hotkey) -> Result<Swaps> {
        Ok(self.get(&swaps_in_log(signer))?.unwrap_or_default())
    }

    /// As [`Swaps::ban_on_author`], for a question that is asked often.
    pub fn ban_reason(
        &self,
        campaign: &Campaign,
        hotkey: Hotkey,
        submission: SubmissionId,
        block: BlockNumber,
    ) -> Result<Option<String>> {
        if campaign.bans.is_empty() {
            return Ok(None);
        }
        Ok(self
            .swaps()?
            .ban_on_author(campaign, hotkey, submission, block)
            .map(|ban| ban.reason.clone()))
    }

    /// Under the key that it has now. One that is banned leads no longer, though only the next round records that.
    pub fn present_leader(&self, campaign: &Campaign) -> Result<Option<Leader>> {
        let Some(leader) = self.leader(campaign.id)? else {
            return Ok(None);
        };
        let swaps = self.swaps()?;
        let hotkey = swaps.present_key(leader.hotkey, leader.submission);
        Ok(swaps
            .ban_on(campaign, hotkey, self.head()?)
            .is_none()
            .then_some(Leader { hotkey, ..leader }))
    }

    /// As [`Lineage::winner`]. A follower has no submissions, and takes it from its evaluators.
    pub fn inherited_winner(&self, lineage: Lineage) -> Result<Option<SubmissionId>> {
        match self.get::<SubmissionId>(&agreed_winner(lineage))? {
            Some(agreed) => Ok(Some(agreed)),
            None => lineage.winner(&self.standing(lineage.parent.id)?, |id| {
                self.find_submission(id)
            }),
        }
    }

    /// The block after the last one that the node took in long after the chain had made it.
    pub fn read_late_until(&self) -> Result<BlockNumber> {
        Ok(self.get(READ_LATE_UNTIL)?.unwrap_or_default())
    }

    /// The backlog from before this block has been judged.
    pub fn judged_until(&self) -> Result<BlockNumber> {
        Ok(self.get(JUDGED_UNTIL)?.unwrap_or_default())
    }

    pub fn subnet(&self) -> Result<Option<SubnetRecord>> {
        self.get(SUBNET)
    }

    pub fn is_subnet_replaced(&self) -> Result<bool> {
        Ok(self.subnet()?.is_some_and(|record| record.is_replaced))
    }
}

impl Update<'_> {
    pub fn swaps(&mut self, swaps: &[HotkeySwap]) {
        for swap in swaps {
            self.put(
                &keys::submission(
                    SWAPS,
                    SubmissionId {
                        block: swap.block,
                        event: swap.event,
                    },
                ),
                swap,
            );
        }
    }

    pub fn swaps_in_log(&mut self, signer: Hotkey, swaps: &Swaps) {
        self.put(&swaps_in_log(signer), swaps);
    }

    pub fn agreed_winner(&mut self, lineage: Lineage, winner: SubmissionId) {
        self.put(&agreed_winner(lineage), &winner);
    }

    pub fn read_late_until(&mut self, block: BlockNumber) {
        self.put(READ_LATE_UNTIL, &block);
    }

    pub fn judged_until(&mut self, block: BlockNumber) {
        self.put(JUDGED_UNTIL, &block);
    }

    pub fn subnet(&mut self, record: &SubnetRecord) {
        self.put(SUBNET, record);
    }
}
