//! What the server reads, so that no request costs more as the ledger grows. It decides nothing, and can be made again.

mod keys;
mod rebuild;
mod records;
mod remove;
mod write;

use std::ops::Range;

pub use keys::List;
pub use records::{Defence, News, RoundBrief, STAGE_BUCKETS_S, StartSummary, StartTiming, Tallies};
use rocksdb::{Direction, IteratorMode};
use scrutineer_config::{BlockNumber, CampaignId, PatchHash, SubmissionId};
use scrutineer_protocol::round::Round;
use scrutineer_protocol::submission::Submission;
use scrutineer_protocol::weight_journal::WeightRecord;
use serde::de::DeserializeOwned;
pub(super) use write::{Indexer, put_start};

use crate::keys::{WEIGHTS, numbered};
use crate::{Ledger, Result};

/// Of a list, newest first.
pub struct Page<T> {
    pub total: u64,
    pub rows: Vec<T>,
}

impl Ledger {
    fn length(&self, table: &str) -> Result<u64> {
        Ok(self.get(&keys::length(table))?.unwrap_or(0))
    }

    fn trimmed(&self, table: &str) -> Result<u64> {
        Ok(self.get(&keys::trimmed(table))?.unwrap_or(0))
    }

    /// `table` has the numbers after `trimmed` up to `last`, and `rows` count from its end.
    fn page<T: DeserializeOwned>(
        &self,
        table: &str,
        (trimmed, last): (u64, u64),
        rows: Range<u64>,
    ) -> Result<Page<T>> {
        let (total, newest) = (
            last.saturating_sub(trimmed),
            numbered(table, last.saturating_sub(rows.start)),
        );
        let found = self.scan(
            table,
            IteratorMode::From(newest.as_bytes(), Direction::Reverse),
        );
        let count = rows.end.min(total).saturating_sub(rows.start);
        Ok(Page {
            total,
            rows: found.take(count as usize).collect::<Result<_>>()?,
        })
    }

    pub fn list(&self, list: List, rows: Range<u64>) -> Result<Page<Submission>> {
        let table = list.table();
        let Page { total, rows } =
            self.page(&table, (self.trimmed(&table)?, self.length(&table)?), rows)?;
        // One may be forgotten between the two reads.
        let found = rows
            .into_iter()
            .filter_map(|id| self.find_submission(id).transpose());
        Ok(Page {
            total,
            rows: found.collect::<Result<_>>()?,
        })
    }

    pub fn briefs(&self, campaign: CampaignId, rows: Range<u64>) -> Result<Page<RoundBrief>> {
        let table = keys::briefs(campaign);
        let newest = self
            .scan::<RoundBrief>(&table, IteratorMode::End)
            .next()
            .transpose()?;
        self.page(&table, (0, newest.map_or(0, |newest| newest.ordinal)), rows)
    }

    pub fn brief(&self, campaign: CampaignId, ordinal: u64) -> Result<Option<RoundBrief>> {
        self.get(&numbered(&keys::briefs(campaign), ordinal))
    }

    pub fn weight_history(&self, rows: Range<u64>) -> Result<Page<WeightRecord>> {
        let number_at = |end| {
            self.scan::<WeightRecord>(WEIGHTS, end)
                .next()
                .map_or(Ok(0), |it| it.map(|it| it.number))
        };
        self.page(
            WEIGHTS,
            (
                number_at(IteratorMode::Start)?.saturating_sub(1),
                number_at(IteratorMode::End)?,
            ),
            rows,
        )
    }

    /// The block at which weights were last read back. With none yet, that of the node's first try.
    pub fn weights_set_at(&self, mechanism: u8) -> Result<Option<BlockNumber>> {
        let first = self
            .scan::<WeightRecord>(WEIGHTS, IteratorMode::Start)
            .next()
            .transpose()?;
        Ok(self
            .get(&keys::last_set(mechanism))?
            .or(first.map(|record| record.computed_at_block)))
    }

    pub fn defence(&self, submission: &Submission) -> Result<Option<Defence>> {
        submission
            .last()
            .score()
            .map_or(Ok(None), |_| self.get(&keys::defence(submission.id)))
    }

    pub fn tallies(&self) -> Result<Tallies> {
        Ok(self.get(keys::TALLIES)?.unwrap_or_default())
    }

    /// Those on their way to a round, in chain order.
    pub fn waiting(&self, campaign: CampaignId) -> impl Iterator<Item = Result<SubmissionId>> {
        self.scan(&keys::waiting(campaign), IteratorMode::Start)
    }

    /// For each campaign that has the patch: how good its best claim is, and the newest such claim.
    /// 2 owns the patch, 1 passed intake, and 0 was refused.
    pub fn shown(&self, hash: PatchHash) -> Result<Vec<(u8, Submission)>> {
        let claims = self.scan::<(u8, SubmissionId)>(&keys::shown(hash), IteratorMode::Start);
        let found = claims.map(|claim| {
            claim.and_then(|(rank, id)| Ok(self.find_submission(id)?.map(|it| (rank, it))))
        });
        found.filter_map(Result::transpose).collect()
    }

    /// One for each of the round's steps that has ended.
    pub fn starts(&self, round: &Round) -> Result<Vec<StartSummary>> {
        self.scan(
            &keys::starts(round.campaign, round.ordinal),
            IteratorMode::Start,
        )
        .collect()
    }

    /// In milliseconds. `start` counts from 0.
    pub fn request_times(&self, round: &Round, start: usize) -> Result<Vec<f64>> {
        Ok(self
            .get(&numbered(
                &keys::requests(round.campaign, round.ordinal),
                start as u64 + 1,
            ))?
            .unwrap_or_default())
    }

    pub fn newest_news(&self) -> Result<u64> {
        self.length(keys::FEED)
    }

    pub fn news_after(&self, number: u64, limit: usize) -> Result<Vec<News>> {
        let first = numbered(keys::FEED, number.saturating_add(1));
        self.scan(
            keys::FEED,
            IteratorMode::From(first.as_bytes(), Direction::Forward),
        )
        .take(limit)
        .collect()
    }
}
