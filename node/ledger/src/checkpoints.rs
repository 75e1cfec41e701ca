//! The panels' states at their last boundaries, the checkpoint files that the node makes of those
//! as a seat, and a start from the files of others.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use scrutineer_config::{BlockNumber, Campaign, CampaignId, Digest};
use scrutineer_protocol::panel::{Checkpoint, Founding, Offer, Start};

use crate::error::Result;
use crate::reader::Reader;
use crate::tables::{CHECKPOINTS, KEPT_CHECKPOINTS, PANELS, PAST_PANELS, UNDECIDED};
use crate::update::Update;

/// The one that the chain names may be a few reports behind the newest.
const FILES_KEPT: usize = 4;
/// A slow reader of the server holds only one piece in memory.
const PIECE_BYTES: usize = 64 << 10;

impl Reader {
    /// Of these campaigns, as far as the node has read.
    pub fn checkpoint(&self, campaigns: &[Arc<Campaign>]) -> Result<Checkpoint> {
        let mut offers = BTreeMap::new();
        for campaign in campaigns {
            if let Some(offer) = self.offer(campaign)? {
                offers.insert(campaign.id, offer);
            }
        }

        let openings = campaigns.iter().map(|campaign| campaign.opens_at_block);
        let first_opening = openings.min().unwrap_or_default();
        let swaps = self.swaps()?;
        let since_then = swaps.iter().filter(|swap| swap.block >= first_opening);
        Ok(Checkpoint::new(since_then.collect(), offers))
    }

    fn offer(&self, campaign: &Campaign) -> Result<Option<Offer>> {
        // Blocks are taken in meanwhile. In this order, each row is as new as the one before.
        let cursor = self.cursor()?.unwrap_or_default();
        let Some(joined) = self.joined(campaign.id)? else {
            return Ok(None);
        };
        let present = self.stored_panel(campaign.id)?;
        let past = self.store.get_or_default(&PAST_PANELS.row(campaign.id))?;
        let has_gone_back = self.cursor()? < Some(cursor);
        if has_gone_back || self.joined(campaign.id)? != Some(joined) {
            return Ok(None);
        }

        let mut states = past.states(campaign, &present, cursor);
        states.retain(|state| joined.is_assumed || state.block >= joined.from_block);

        let mut undecided = BTreeSet::new();
        for id in self.store.scan(&UNDECIDED.of(campaign.id)) {
            let id = id?;
            if !present.is_closed(id) {
                undecided.insert(id);
            }
        }
        Ok(Some(Offer { states, undecided }))
    }

    /// The hashes of the node's own files, oldest first.
    pub fn kept_checkpoints(&self) -> Result<Vec<Digest>> {
        self.store.get_or_default(&KEPT_CHECKPOINTS)
    }

    /// Pieces count from 0. `None` past the file's end.
    pub fn checkpoint_piece(&self, hash: Digest, number: u64) -> Result<Option<Vec<u8>>> {
        self.store.get_bytes(&CHECKPOINTS.of(hash).row(number))
    }

    /// `None` unless it is kept.
    pub fn checkpoint_file(&self, hash: Digest) -> Result<Option<Vec<u8>>> {
        let mut file = Vec::new();
        let mut pieces = 0;
        while let Some(piece) = self.checkpoint_piece(hash, pieces)? {
            file.extend(piece);
            pieces += 1;
        }
        Ok((Digest::of(&file) == hash).then_some(file))
    }
}

impl Update<'_> {
    /// For an update in which a report of `block` changes the campaign's panel.
    pub fn keep_the_past_panel(&mut self, campaign: &Campaign, block: BlockNumber) -> Result<()> {
        let row = PAST_PANELS.row(campaign.id);
        let mut past = self.ledger.store.get_or_default(&row)?;
        if past.keep(campaign, self.ledger.stored_panel(campaign.id)?, block) {
            self.batch.put(&row, &past);
        }
        Ok(())
    }

    /// It takes the place of the oldest.
    pub fn checkpoint_file(&mut self, file: &[u8]) -> Result<()> {
        let hash = Digest::of(file);
        let mut kept = self.ledger.kept_checkpoints()?;
        kept.retain(|other| *other != hash);
        kept.push(hash);

        let too_many = kept.len().saturating_sub(FILES_KEPT);
        for old in kept.drain(..too_many) {
            self.batch.clear(&CHECKPOINTS.of(old));
        }
        let pieces = CHECKPOINTS.of(hash);
        for (number, piece) in (0..).zip(file.chunks(PIECE_BYTES)) {
            self.batch.put_bytes(&pieces.row(number), piece);
        }
        self.batch.put(&KEPT_CHECKPOINTS, &kept);
        Ok(())
    }

    /// The node must then read the campaign's reports from the start's block.
    pub fn start_from(&mut self, campaign: CampaignId, start: &Start) -> Result<()> {
        let block = start.state.block;
        self.batch.put(&PANELS.row(campaign), &start.state.panel);
        self.swaps(&Vec::from_iter(start.swaps.iter()));

        // As at a founding, every submission from that block on awaits its verdict.
        let as_if_founded = Founding {
            block,
            judged_until: block,
        };
        self.founding(campaign, as_if_founded)?;
        for id in &start.undecided {
            self.batch.put(&UNDECIDED.of(campaign).row(*id), id);
        }
        Ok(())
    }
}
