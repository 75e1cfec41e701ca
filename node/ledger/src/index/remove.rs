//! Takes what the ledger forgets out of the index. The tallies go on counting it.

use std::collections::{BTreeMap, BTreeSet};

use rocksdb::{Direction, IteratorMode, WriteBatch};
use scrutineer_config::{CampaignId, SubmissionId};
use scrutineer_protocol::submission::Submission;

use super::keys::{self, List};
use crate::evidence::delete_table;
use crate::keys::numbered;
use crate::{Ledger, Result, encode};

impl Ledger {
    pub(crate) fn unindex_rounds(&self, batch: &mut WriteBatch, campaign: CampaignId) {
        keys::of_rounds(campaign)
            .iter()
            .for_each(|table| delete_table(batch, table));
    }

    /// The caller holds the ledger's lock until the batch is written.
    pub(crate) fn unindex_submissions(
        &self,
        batch: &mut WriteBatch,
        gone: &[Submission],
    ) -> Result<()> {
        let mut lists = BTreeMap::<String, BTreeSet<SubmissionId>>::new();
        for submission in gone {
            List::all_of(submission)
                .for_each(|list| _ = lists.entry(list.table()).or_default().insert(submission.id));
            batch.delete(keys::defence(submission.id));
            if let Some(key) = submission
                .patch_hash()
                .map(|hash| keys::shown_in(hash, submission.campaign))
                && self
                    .get::<(u8, SubmissionId)>(&key)?
                    .is_some_and(|(_, shown)| shown == submission.id)
            {
                batch.delete(key);
            }
        }
        lists
            .iter()
            .try_for_each(|(table, ids)| self.unlist(batch, table, ids))
    }

    /// Older entries move up into the holes, so that the numbers stay in one run.
    fn unlist(
        &self,
        batch: &mut WriteBatch,
        table: &str,
        ids: &BTreeSet<SubmissionId>,
    ) -> Result<()> {
        let first = self.trimmed(table)? + 1;
        let (mut found, mut moving, mut passed) = (0, Vec::new(), Vec::new());
        for id in self.scan(
            table,
            IteratorMode::From(numbered(table, first).as_bytes(), Direction::Forward),
        ) {
            match id? {
                id if ids.contains(&id) => {
                    found += 1;
                    moving.append(&mut passed);
                }
                id => passed.push(id),
            }
            if found == ids.len() as u64 {
                break;
            }
        }
        (first..first + found).for_each(|number| batch.delete(numbered(table, number)));
        (first + found..)
            .zip(moving)
            .for_each(|(number, id)| batch.put(numbered(table, number), encode(&id)));
        if first + found > self.length(table)? {
            [keys::length(table), keys::trimmed(table)]
                .iter()
                .for_each(|key| batch.delete(key));
        } else {
            batch.put(keys::trimmed(table), encode(&(first + found - 1)));
        }
        Ok(())
    }
}
