//! Each campaign's fees and shares, by the day. They are part of the index, and go on counting what
//! the ledger has forgotten. They decide nothing, so a damaged row that only they need stops no
//! write.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use scrutineer_config::{BlockNumber, Campaign, CampaignId};
use scrutineer_protocol::accounts::{Day, PaidFee};
use scrutineer_protocol::weight_journal::{WeightRecord, WeightStatus};

use crate::error::{LedgerError, Result};
use crate::reader::Reader;
use crate::store::{Batch, Store};
use crate::tables::{BINDINGS, CAMPAIGNS, DAYS, FORMAT, SUBMISSIONS, WEIGHT_REASONS, WEIGHTS};

/// A ledger of this format has no accounts.
const FORMAT_WITHOUT_ACCOUNTS: u32 = 3;

impl Reader {
    /// Oldest first. In a ledger that `run` has yet to upgrade, they are counted afresh.
    pub fn days(&self, campaign: CampaignId) -> Result<Vec<Day>> {
        let Some(counted) = Books::of_an_old_ledger(&self.store)? else {
            return self.store.scan(&DAYS.of(campaign)).collect();
        };
        let own = counted
            .days
            .into_iter()
            .filter(|((id, _), _)| *id == campaign);
        Ok(own.map(|(_, day)| day).collect())
    }
}

/// The days that one batch changes. Its user has the ledger's turn until the batch is written.
pub(crate) struct Books<'a> {
    /// It does not show the batch yet.
    store: &'a Store,
    /// By campaign and first block.
    days: BTreeMap<(CampaignId, BlockNumber), Day>,
    /// One patch may be committed again on the same payment.
    payments: BTreeSet<(BlockNumber, u32)>,
}

impl<'a> Books<'a> {
    pub fn new(store: &'a Store) -> Self {
        Self {
            store,
            days: BTreeMap::new(),
            payments: BTreeSet::new(),
        }
    }

    /// Counts all the submissions and vectors that it holds. `None` if it keeps accounts already.
    pub fn of_an_old_ledger(store: &'a Store) -> Result<Option<Self>> {
        if store.get(&FORMAT)? != Some(FORMAT_WITHOUT_ACCOUNTS) {
            return Ok(None);
        }
        let campaigns = sound_rows(store.scan(&CAMPAIGNS)).collect::<Result<Vec<Campaign>>>()?;

        let mut books = Self::new(store);
        for submission in sound_rows(store.scan(&SUBMISSIONS)) {
            let submission = submission?;
            let campaign = campaigns.iter().find(|it| it.id == submission.campaign);
            if let Some(fee) = campaign.and_then(|it| PaidFee::of(it, &submission)) {
                books.count_fee(fee)?;
            }
        }
        for record in sound_rows(store.scan(&WEIGHTS)) {
            books.count_weights(&record?)?;
        }
        Ok(Some(books))
    }

    pub fn count_fee_unless_bound(&mut self, fee: PaidFee) -> Result<()> {
        if self.store.contains(&BINDINGS.row(fee.payment))? {
            return Ok(());
        }
        self.count_fee(fee)
    }

    fn count_fee(&mut self, fee: PaidFee) -> Result<()> {
        if !self.payments.insert(fee.payment) {
            return Ok(());
        }
        let (paid_at, _) = fee.payment;
        if let Some(day) = unless_damaged(self.day(fee.campaign, paid_at))? {
            day.count_fee(fee.amount);
        }
        Ok(())
    }

    /// Only a vector that the chain has shown counts, and only if its reasons say whom it pays.
    pub fn count_weights(&mut self, record: &WeightRecord) -> Result<()> {
        if !matches!(record.status, WeightStatus::Set { .. }) {
            return Ok(());
        }
        let stored = self.store.get(&WEIGHT_REASONS.row(record.number));
        let Some(reasons) = unless_damaged(stored)?.flatten() else {
            return Ok(());
        };

        let start = reasons.epoch_start;
        let parts = reasons.parts.unwrap_or_default();
        let campaigns = BTreeSet::from_iter(parts.iter().map(|part| part.campaign));
        for campaign in campaigns {
            if let Some(day) = unless_damaged(self.day(campaign, start))? {
                day.count_epoch(campaign, start, &parts);
            }
        }
        Ok(())
    }

    fn day(&mut self, campaign: CampaignId, block: BlockNumber) -> Result<&mut Day> {
        let empty = Day::around(block);
        match self.days.entry((campaign, empty.from_block)) {
            Entry::Occupied(changed) => Ok(changed.into_mut()),
            Entry::Vacant(place) => {
                let stored = self.store.get(&DAYS.of(campaign).row(empty.from_block))?;
                Ok(place.insert(stored.unwrap_or(empty)))
            }
        }
    }

    pub fn write(self, batch: &mut Batch) {
        for ((campaign, from_block), day) in self.days {
            batch.put(&DAYS.of(campaign).row(from_block), &day);
        }
    }
}

fn sound_rows<T>(rows: impl Iterator<Item = Result<T>>) -> impl Iterator<Item = Result<T>> {
    rows.filter_map(|row| unless_damaged(row).transpose())
}

/// A row that does not decode is left as it is, so that `ledger verify` goes on naming it.
fn unless_damaged<T>(read: Result<T>) -> Result<Option<T>> {
    match read {
        Err(error @ LedgerError::Damaged(..)) => {
            tracing::error!("the accounts are incomplete: {error}; run `scrutineer ledger verify`");
            Ok(None)
        }
        other => other.map(Some),
    }
}
