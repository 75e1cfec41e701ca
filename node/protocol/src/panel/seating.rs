//! Who sits on a campaign's panel at a block.

use scrutineer_config::{
    BlockNumber, Campaign, Hotkey, ListedPanel, SubmissionId, USUAL_PATIENCE_BLOCKS,
};
use scrutineer_weights::Quorum;
use serde::{Deserialize, Serialize};

use crate::swaps::Swaps;

/// So a seat is left out only after it has missed two heartbeats in a row.
const HEARTBEATS_IN_A_PATIENCE: u64 = 3;

/// The seats, each under the hotkey by which it is listed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seating {
    /// That of its entry in `[[panels]]`. `None` before the first entry.
    pub listed_from: Option<BlockNumber>,
    /// The block from which its seats must report.
    pub began_at: BlockNumber,
    pub seats: Vec<Hotkey>,
    pub liars: u8,
    pub patience_blocks: u64,
}

/// Who may be the one seat of a campaign that lists none yet.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoneSeats {
    /// The hotkey whose list has the campaign. It is the seat from its first report on.
    pub publisher: Option<Hotkey>,
    /// The seat until then: the node itself, or the one evaluator that it follows.
    pub fallback: Option<Hotkey>,
}

/// All that a panel's state rests on, besides the reports.
#[derive(Clone, Copy)]
pub struct Terms<'a> {
    pub campaign: &'a Campaign,
    pub lone: LoneSeats,
    pub swaps: &'a Swaps,
}

impl LoneSeats {
    /// The publisher is no seat of a campaign that is not on its list.
    pub fn of(self, campaign: &Campaign) -> Self {
        Self {
            publisher: self.publisher.filter(|_| campaign.is_published()),
            ..self
        }
    }
}

impl Default for Seating {
    fn default() -> Self {
        Self::lone(None, BlockNumber(0))
    }
}

impl Seating {
    pub(super) fn lone(seat: Option<Hotkey>, opening: BlockNumber) -> Self {
        Self {
            listed_from: None,
            began_at: opening,
            seats: Vec::from_iter(seat),
            liars: 0,
            patience_blocks: USUAL_PATIENCE_BLOCKS,
        }
    }

    pub(super) fn listed(listed: &ListedPanel, opening: BlockNumber) -> Self {
        Self {
            listed_from: Some(listed.from_block),
            began_at: listed.from_block.max(opening),
            seats: listed.seats.clone(),
            liars: listed.liars(),
            patience_blocks: listed.patience_blocks,
        }
    }

    pub fn quorum(&self) -> Quorum {
        Quorum {
            seats: self.seats.len() as u8,
            liars: self.liars,
        }
    }

    /// `None` for a panel of several, or of none.
    pub fn lone_seat(&self) -> Option<Hotkey> {
        match self.seats[..] {
            [seat] => Some(seat),
            _ => None,
        }
    }

    pub fn heartbeat_blocks(&self) -> u64 {
        self.patience_blocks / HEARTBEATS_IN_A_PATIENCE
    }

    /// The key with which `seat` signs after all of `swaps`. Earlier swaps than the seating's own
    /// do not count, since only some validators have read those blocks.
    pub fn present_key(&self, seat: Hotkey, swaps: &Swaps) -> Hotkey {
        if self.listed_from.is_none() {
            return seat;
        }
        let block_before = BlockNumber(self.began_at.0.saturating_sub(1));
        swaps.present_key_after(seat, block_before)
    }

    /// The seat for which `hotkey` signs after all of `swaps`.
    pub fn seat_of(&self, hotkey: Hotkey, swaps: &Swaps) -> Option<Hotkey> {
        let mut seats = self.seats.iter().copied();
        seats.find(|seat| self.present_key(*seat, swaps) == hotkey)
    }
}

impl Terms<'_> {
    /// Whether a report by `hotkey` at this place could count. It spares an outsider's report the
    /// cost of reading the panel.
    pub fn may_count(&self, hotkey: Hotkey, place: SubmissionId) -> bool {
        let opening = self.campaign.opens_at_block;
        if place.block < opening {
            return false;
        }
        match self.campaign.panel_at(place.block) {
            Some(listed) => {
                let swaps = self.swaps.before(place);
                let seating = Seating::listed(listed, opening);
                seating.seat_of(hotkey, &swaps).is_some()
            }
            None => [self.lone.publisher, self.lone.fallback].contains(&Some(hotkey)),
        }
    }
}
