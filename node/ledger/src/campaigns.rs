//! The campaigns that the node has run, and the published list that names them.

use scrutineer_config::{BlockNumber, Campaign, CampaignId};
use scrutineer_protocol::lists::{Edition, ListWatch, NewValidators, Roster};
use scrutineer_protocol::taken_in::is_taken_in;

use crate::error::Result;
use crate::reader::Reader;
use crate::tables::{
    CAMPAIGNS, EDITION, ENDED_CAMPAIGNS, LIST_WATCH, NEW_VALIDATORS, ROSTER, SEEN_UNTIL,
};
use crate::update::Update;

impl Reader {
    /// Every one that the node has run.
    pub fn campaigns(&self) -> Result<Vec<Campaign>> {
        self.store.scan(&CAMPAIGNS).collect()
    }

    /// The manifest as it was when the node last ran it.
    pub fn campaign(&self, id: CampaignId) -> Result<Option<Campaign>> {
        self.store.get(&CAMPAIGNS.row(id))
    }

    /// The last manifest of a campaign that had left the published list before the node joined.
    pub fn ended_campaign(&self, id: CampaignId) -> Result<Option<Campaign>> {
        self.store.get(&ENDED_CAMPAIGNS.row(id))
    }

    /// The first block that has not been taken in for this campaign.
    pub fn seen_until(&self, id: CampaignId) -> Result<Option<BlockNumber>> {
        self.store.get(&SEEN_UNTIL.row(id))
    }

    /// Whether miners may have paid under its id, by [`is_taken_in`].
    pub fn has_taken_in(&self, campaign: &Campaign) -> Result<bool> {
        let Some(stored) = self.campaign(campaign.id)? else {
            return Ok(false);
        };
        let seen_until = self.seen_until(campaign.id)?.unwrap_or_default();
        Ok(is_taken_in(campaign, &stored, seen_until))
    }

    pub fn roster(&self) -> Result<Option<Roster>> {
        self.store.get(&ROSTER)
    }

    pub fn list_watch(&self) -> Result<Option<ListWatch>> {
        self.store.get(&LIST_WATCH)
    }

    /// The published list that is in force.
    pub fn edition(&self) -> Result<Option<Edition>> {
        self.store.get(&EDITION)
    }

    /// As of the list in force.
    pub fn new_validators(&self) -> Result<NewValidators> {
        self.store.get_or_default(&NEW_VALIDATORS)
    }
}

impl Update<'_> {
    pub fn campaign(&mut self, campaign: &Campaign) {
        self.batch.put(&CAMPAIGNS.row(campaign.id), campaign);
    }

    pub fn ended_campaign(&mut self, campaign: &Campaign) {
        self.batch.put(&ENDED_CAMPAIGNS.row(campaign.id), campaign);
    }

    pub fn seen_until(&mut self, id: CampaignId, block: BlockNumber) {
        self.batch.put(&SEEN_UNTIL.row(id), &block);
    }

    pub fn roster(&mut self, roster: &Roster) {
        self.batch.put(&ROSTER, roster);
    }

    pub fn list_watch(&mut self, watch: Option<&ListWatch>) {
        self.batch.put_or_delete(&LIST_WATCH, watch);
    }

    pub fn edition(&mut self, edition: Option<&Edition>) {
        self.batch.put_or_delete(&EDITION, edition);
    }

    pub fn new_validators(&mut self, validators: &NewValidators) {
        self.batch.put(&NEW_VALIDATORS, validators);
    }
}
