//! The panel's winners, their prices, and the standing that they make at a block.

use std::collections::BTreeMap;

use scrutineer_config::{BlockNumber, Hotkey, PatchHash, SubmissionId};
use scrutineer_weights::Credit;
use serde::{Deserialize, Serialize};

use super::ballot::Sitting;
use super::{Authorship, Price};
use crate::standing::{Leader, Standing};

/// A day. Weights go by the prices at an epoch's first block, so older ones are dropped.
pub const HISTORY_BLOCKS: u64 = 7200;

/// A submission that the panel has crowned, or carried over.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PanelWinner {
    pub submission: SubmissionId,
    pub entry: Authorship,
    /// Each seat's newest.
    pub prices: BTreeMap<Hotkey, Price>,
    /// The panel's price from each of these blocks on, oldest first.
    history: Vec<(BlockNumber, Price)>,
}

/// A winner with one price.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct PricedWinner {
    pub submission: SubmissionId,
    pub entry: Authorship,
    pub price: Price,
}

/// What the reports up to some block have decided about pay.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PanelStanding {
    /// The campaign's only seat, if it lists none.
    pub lone_seat: Option<Hotkey>,
    /// In the order in which they won.
    pub winners: Vec<PricedWinner>,
}

impl PanelWinner {
    /// `prices` must not be empty.
    pub(super) fn new(
        submission: SubmissionId,
        entry: Authorship,
        prices: BTreeMap<Hotkey, Price>,
        liars: u8,
        block: BlockNumber,
    ) -> Self {
        let price = safe_median(&Vec::from_iter(prices.values().copied()), liars);
        Self {
            submission,
            entry,
            prices,
            history: vec![(block, price)],
        }
    }

    /// The panel's present one.
    pub fn price(&self) -> Price {
        let newest = self.history.last();
        newest.map(|(_, price)| *price).unwrap_or_default()
    }

    /// `None` if it had not yet won at the end of `block`.
    pub(super) fn priced_at(&self, block: BlockNumber) -> Option<PricedWinner> {
        let (_, price) = self.history.iter().rfind(|(from, _)| *from <= block)?;
        Some(self.with_price(*price))
    }

    /// For one that comes from a checkpoint.
    pub(super) fn is_well_formed(&self) -> bool {
        let of_the_panel = self.history.iter().map(|(_, price)| price);
        let mut prices = self.prices.values().chain(of_the_panel);
        prices.all(|price| price.is_well_formed())
    }

    pub fn priced(&self) -> PricedWinner {
        self.with_price(self.price())
    }

    /// As a seat takes it over. While any seat lets it lead, it has some credit, so that the seat
    /// races it. A liar could otherwise price it at nothing, and then back a copy of it.
    pub(super) fn to_take_over(&self) -> PricedWinner {
        let mut price = self.price();
        if self.prices.values().any(|it| it.may_lead) {
            price.amount = price.amount.max(1);
        }
        self.with_price(price)
    }

    fn with_price(&self, price: Price) -> PricedWinner {
        PricedWinner {
            submission: self.submission,
            entry: self.entry,
            price,
        }
    }

    /// A seat that has not timed it yet counts as backing the present price. A liar could otherwise
    /// be half of those that have.
    pub(super) fn median_price(&self, sitting: &Sitting) -> Price {
        let present = self.price();
        let of_the_alive = sitting.alive.iter().map(|seat| self.prices.get(seat));
        let prices = Vec::from_iter(of_the_alive.map(|it| it.copied().unwrap_or(present)));
        safe_median(&prices, sitting.seating.liars)
    }

    pub(super) fn set_price(&mut self, price: Price, block: BlockNumber) {
        if price != self.price() {
            self.history.push((block, price));
        }

        let is_old = |from: BlockNumber| block.since(from) > HISTORY_BLOCKS;
        let old_ones = self.history.partition_point(|(from, _)| is_old(*from));
        // The newest of the old ones still holds at the history's first block.
        self.history.drain(..old_ones.saturating_sub(1));
    }
}

/// While liars are fewer than half, each figure lies between two honest ones. Of two prices, it is
/// the lower. Where so few have priced that liars could be most of them, it is the highest that an
/// honest seat surely backs.
fn safe_median(prices: &[Price], liars: u8) -> Price {
    fn of<T: Ord + Copy + Default>(prices: &[Price], rank: usize, figure: fn(&Price) -> T) -> T {
        let mut figures = Vec::from_iter(prices.iter().map(figure));
        figures.sort();
        figures.get(rank).copied().unwrap_or_default()
    }

    let highest = prices.len().saturating_sub(1);
    let rank = (highest / 2).min(highest.saturating_sub(liars.into()));
    Price {
        speed: of(prices, rank, |it| it.speed),
        amount: of(prices, rank, |it| it.amount),
        may_lead: of(prices, rank, |it| it.may_lead),
    }
}

impl PricedWinner {
    pub fn credit(&self) -> Credit {
        Credit::new(self.submission, self.price.speed, self.price.amount)
    }

    pub(crate) fn as_leader(&self, won_at_ordinal: u64) -> Leader {
        Leader {
            submission: self.submission,
            hotkey: self.entry.hotkey,
            patch_hash: self.entry.patch_hash,
            won_at_ordinal,
        }
    }
}

impl PanelStanding {
    /// It has no grounds, and its leader's ordinal is 0: each seat has rounds of its own.
    pub fn standing(&self) -> Standing {
        let leader = self.winners.iter().rfind(|winner| winner.price.may_lead);
        let credits = self.winners.iter().map(|it| (it.entry.hotkey, it.credit()));
        Standing {
            leader: leader.map(|winner| winner.as_leader(0)),
            credits: credits.collect(),
            ..Standing::default()
        }
    }

    /// The last submission that won with this patch.
    pub fn winner_with(&self, patch: PatchHash) -> Option<SubmissionId> {
        let with_it = self
            .winners
            .iter()
            .filter(|it| it.entry.patch_hash == patch);
        with_it.map(|winner| winner.submission).max()
    }
}
