//! Makes the index from the ledger's own records, which is all that format 2 adds to format 1.

use rocksdb::{IteratorMode, WriteBatch};
use scrutineer_protocol::round::Round;
use scrutineer_protocol::submission::{Event, Submission};

use super::keys;
use super::records::StartSummary;
use super::write::{Indexer, put_start};
use crate::keys::{SUBMISSIONS, WEIGHTS, rounds};
use crate::{Ledger, Result};

const SUBMISSIONS_IN_A_BATCH: usize = 1000;

impl Ledger {
    /// It changes no other record, so one that is cut short is simply done again.
    pub(crate) fn rebuild_index(&self) -> Result<()> {
        self.in_batch(|batch| {
            batch.delete_range(keys::PREFIX, &keys::PREFIX.replace('/', "0"));
            Ok(())
        })?;
        let mut submissions = self
            .scan::<Submission>(SUBMISSIONS, IteratorMode::Start)
            .peekable();
        while submissions.peek().is_some() {
            self.in_batch(|batch| {
                let mut indexer = Indexer::new(self, batch);
                submissions
                    .by_ref()
                    .take(SUBMISSIONS_IN_A_BATCH)
                    .try_for_each(|it| indexer.submission(None, &it?))?;
                indexer.finish();
                Ok(())
            })?;
        }
        self.in_batch(|batch| {
            let mut indexer = Indexer::new(self, batch);
            self.scan(WEIGHTS, IteratorMode::Start)
                .try_for_each(|record| record.map(|record| indexer.weights(&record)))
        })?;
        for campaign in self.campaigns()? {
            for round in self.scan::<Round>(&rounds(campaign.id), IteratorMode::Start) {
                let round = round?;
                self.in_batch(|batch| {
                    for (start, report) in (1..).zip(self.each_report(&round)) {
                        put_start(
                            batch,
                            &round,
                            start,
                            StartSummary::of(&report?, &campaign.calibration, None),
                        );
                    }
                    Indexer::new(self, batch)
                        .round(&round, self.times_of(&round)?)
                        .map(drop)
                })?;
            }
        }
        Ok(())
    }

    fn in_batch(&self, fill: impl FnOnce(&mut WriteBatch) -> Result<()>) -> Result<()> {
        let mut batch = WriteBatch::default();
        fill(&mut batch)?;
        Ok(self.db.write(batch)?)
    }

    /// A round has no times of its own. These are when it opened, and when its last challenger had a first result.
    fn times_of(&self, round: &Round) -> Result<(u64, u64)> {
        let mut times = (0, 0);
        for challenger in &round.entrants.challengers {
            let submission = self.submission(challenger.id)?;
            let is_assigned = |event: &Event| matches!(event, Event::RoundAssigned { ordinal, .. } if *ordinal == round.ordinal);
            let mut from_then = submission
                .log()
                .skip_while(|logged| !is_assigned(&logged.event))
                .map(|logged| logged.unix_ms);
            times = times.max(
                from_then
                    .next()
                    .map_or(times, |opened| (opened, from_then.next().unwrap_or(opened))),
            );
        }
        Ok(times)
    }
}
