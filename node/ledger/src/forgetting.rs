//! Takes out the old records on which no verdict or weight can rest any more. The signed evidence still has them.
//!
//! Each write leaves a sound ledger, so work that is cut short simply goes on at the next sweep.

use std::collections::BTreeSet;
use std::sync::PoisonError;

use rocksdb::{Direction, IteratorMode, PrefixRange, ReadOptions, WriteBatch};
use scrutineer_config::{BlockNumber, Campaign, CampaignId, Hotkey, PatchHash, SubmissionId};
use scrutineer_protocol::evidence::{Summary, Vector};
use scrutineer_protocol::submission::Submission;
use scrutineer_protocol::weight_journal::WeightRecord;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::evidence::{LogKey, delete_table, log_table, sightings};
use crate::{Ledger, Result, decode, encode, keys};

const PAYMENTS_KNOWN_FROM: &str = "meta/payments-known-from";
const ROWS_IN_A_BATCH: usize = 1000;
/// Of vectors and of bundles' digests, however old. It is as many as the journal watches in sixteen mechanisms.
const NEWEST_KEPT: u64 = 2048;

fn forgotten(campaign: CampaignId) -> String {
    format!("shed/campaign/{campaign}")
}

/// What is old by the chain, and by the node's clock too, since a node that catches up judges old blocks today.
#[derive(Debug, Clone, Copy)]
pub struct Horizon {
    pub block: BlockNumber,
    pub unix_ms: u64,
}

impl Ledger {
    /// Its rounds are gone, and its submissions are going, but for its winners.
    pub fn is_forgotten(&self, campaign: CampaignId) -> Result<bool> {
        Ok(self.get(&forgotten(campaign))?.unwrap_or(false))
    }

    /// An earlier transfer may have paid for a patch, and have no binding.
    pub fn payments_known_from(&self) -> Result<BlockNumber> {
        Ok(self.get(PAYMENTS_KNOWN_FROM)?.unwrap_or_default())
    }

    /// Only once it has long ended, all of it is signed, and no campaign `in_force` can cite its payments.
    pub fn forget_campaign(
        &self,
        campaign: &Campaign,
        in_force: &[&Campaign],
        horizon: Horizon,
    ) -> Result<()> {
        let (id, _turn) = (
            campaign.id,
            self.indexing.lock().unwrap_or_else(PoisonError::into_inner),
        );
        let read_until = self.seen_until(id)?.unwrap_or_default().min(horizon.block);
        let Some(closing) = campaign
            .closes_at_block
            .filter(|_| campaign.has_ended_at(read_until))
        else {
            return Ok(());
        };
        for other in in_force {
            if first_citable(other, self.seen_until(other.id)?.unwrap_or_default())
                .is_some_and(|it| it < closing)
            {
                return Ok(());
            }
        }
        let (last_round, shed) = (self.briefs(id, 0..1)?.rows.pop(), self.rounds_shed(id)?);
        let is_over =
            last_round.is_none_or(|it| it.ordinal <= shed && it.ended_ms < Some(horizon.unix_ms));
        let is_busy = self
            .open_submissions()?
            .iter()
            .any(|open| open.campaign == id);
        if !is_over || is_busy || self.facts_after(0).next().is_some() || self.is_forgotten(id)? {
            return Ok(());
        }
        let mut batch = WriteBatch::default();
        for table in [keys::rounds(id), keys::fingerprints(id), keys::sketches(id)] {
            delete_table(&mut batch, &table);
        }
        self.unindex_rounds(&mut batch, id);
        batch.put(
            PAYMENTS_KNOWN_FROM,
            encode(&self.payments_known_from()?.max(closing)),
        );
        batch.put(forgotten(id), encode(&true));
        self.db.write(batch)?;
        tracing::info!("campaign {id} ended long ago, and only its winners stay in the ledger");
        Ok(())
    }

    /// Refusals that `signer` has signed, and the submissions of forgotten campaigns. Their patches must be shed first.
    pub async fn forget_submissions(&self, signer: Hotkey, horizon: Horizon) -> Result<()> {
        let (mut ended, mut winning) = (
            Vec::new(),
            BTreeSet::<(CampaignId, Option<PatchHash>)>::new(),
        );
        for campaign in self.campaigns()? {
            if self.is_forgotten(campaign.id)? {
                for winner in self.winners(campaign.id)? {
                    winning.insert((campaign.id, self.submission(winner)?.patch_hash()));
                }
                ended.push((
                    campaign.id,
                    1000 * u64::from(campaign.intake.reveal_after_s.unwrap_or(0)),
                ));
            }
        }
        let is_spent = |it: &Submission| -> Result<bool> {
            if it.was_refused() {
                let is_old = it.id.block < horizon.block && it.changed_at_ms() < horizon.unix_ms;
                return Ok(is_old
                    && self
                        .of_log::<IgnoredAny>(signer, LogKey::Submission(it.id))?
                        .is_some());
            }
            let is_old = |secret_for_ms| it.changed_at_ms() + secret_for_ms < horizon.unix_ms;
            let has_ended = ended
                .iter()
                .any(|(campaign, secret)| *campaign == it.campaign && is_old(*secret));
            Ok(has_ended && !winning.contains(&(it.campaign, it.patch_hash())))
        };
        self.sweep(
            keys::SUBMISSIONS,
            None,
            |rows: Vec<(String, Submission)>, batch| {
                let mut spent = Vec::new();
                for (key, submission) in rows {
                    if is_spent(&submission)? {
                        batch.delete(key);
                        submission
                            .payment
                            .into_iter()
                            .for_each(|payment| batch.delete(keys::binding(payment)));
                        let claims = submission
                            .patch_hash()
                            .map(|hash| keys::claims(submission.campaign, hash));
                        claims.into_iter().for_each(|claims| {
                            batch.delete(keys::submission(&claims, submission.id))
                        });
                        spent.push(submission);
                    }
                }
                self.unindex_submissions(batch, &spent)
            },
        )
        .await
    }

    /// Those in the journal, with their reasons and their reveals.
    pub async fn forget_weights(&self, horizon: Horizon) -> Result<()> {
        let newest = self
            .newest_weights(1)?
            .first()
            .map_or(0, |newest| newest.number);
        let end = keys::numbered(keys::WEIGHTS, (newest + 1).saturating_sub(NEWEST_KEPT));
        let (mut is_old, mut mechanisms) = (true, BTreeSet::new());
        self.sweep(
            keys::WEIGHTS,
            Some(end),
            |rows: Vec<(String, WeightRecord)>, batch| {
                for (key, record) in rows {
                    // The history is paged by number, so it must have no holes.
                    is_old &= record.computed_at_block < horizon.block;
                    if is_old {
                        batch.delete(key);
                        batch.delete(keys::numbered(keys::WEIGHT_REASONS, record.number));
                        mechanisms.insert(record.mechanism);
                    }
                }
                Ok(())
            },
        )
        .await?;
        let oldest = self
            .scan::<WeightRecord>(keys::WEIGHTS, IteratorMode::Start)
            .next()
            .transpose()?;
        let first_block = oldest.map_or(0, |oldest| oldest.computed_at_block.0);
        for table in mechanisms.into_iter().map(keys::reveals) {
            self.remove_before(&table, keys::numbered(&table, first_block))
                .await?;
        }
        Ok(())
    }

    pub async fn forget_sightings(&self, campaign: CampaignId, before: BlockNumber) -> Result<()> {
        self.remove_before(
            &sightings(campaign),
            keys::in_block(&sightings(campaign), before),
        )
        .await
    }

    /// What the node has noted of one signer's evidence, where no later entry can refer to it.
    /// The digests of the bundles from `held_from` on stay.
    pub async fn forget_in_log(
        &self,
        summary: &Summary,
        held_from: u64,
        horizon: Horizon,
    ) -> Result<()> {
        let (signer, mut ended) = (summary.signer, BTreeSet::new());
        for (id, known) in &summary.campaigns {
            let own = self.campaign(*id)?;
            if own
                .iter()
                .chain([&known.terms])
                .all(|terms| terms.has_ended_at(horizon.block))
            {
                ended.insert(*id);
            }
        }
        let audited = self
            .audits_due()
            .map(|claim| Ok(claim?.submission))
            .collect::<Result<BTreeSet<_>>>()?;
        let is_spent = |it: &Submission| -> Result<bool> {
            let has_led = summary
                .campaigns
                .get(&it.campaign)
                .is_some_and(|all| all.measured_by.contains_key(&it.id));
            let is_over = ended.contains(&it.campaign) && it.last().is_settled() && !has_led;
            Ok((is_over || it.was_refused())
                && !audited.contains(&it.id)
                && !self.knows_of(it.campaign, it.id)?)
        };
        let table = log_table(signer) + keys::SUBMISSIONS;
        self.sweep(
            &table,
            Some(keys::in_block(&table, horizon.block)),
            |rows: Vec<(String, Submission)>, batch| {
                for (key, submission) in rows {
                    if is_spent(&submission)? {
                        batch.delete(key);
                        submission
                            .payment
                            .into_iter()
                            .for_each(|paid| batch.delete(LogKey::Binding(paid).of(signer)));
                    }
                }
                Ok(())
            },
        )
        .await?;

        let first_kept = |newest: u64| (newest + 1).saturating_sub(NEWEST_KEPT);
        let newest = summary
            .vectors
            .values()
            .map(|vector| vector.number)
            .max()
            .unwrap_or(0);
        let end = LogKey::Vector(first_kept(newest)).of(signer);
        self.sweep(
            &(log_table(signer) + LogKey::VECTORS),
            Some(end),
            |rows: Vec<(String, Vector)>, batch| {
                rows.iter()
                    .filter(|(_, it)| it.epoch_start < horizon.block)
                    .for_each(|(key, _)| batch.delete(key));
                Ok(())
            },
        )
        .await?;
        let end = LogKey::Digest(first_kept(summary.bundles).min(held_from)).of(signer);
        self.remove_before(&(log_table(signer) + LogKey::DIGESTS), end)
            .await
    }

    /// As a submission or as a sighting. A log must then go on accounting for it.
    fn knows_of(&self, campaign: CampaignId, id: SubmissionId) -> Result<bool> {
        let has = |table: &str| {
            self.db
                .get_pinned(keys::submission(table, id))
                .map(|row| row.is_some())
        };
        Ok(has(keys::SUBMISSIONS)? || has(&sightings(campaign))?)
    }

    async fn remove_before(&self, table: &str, end: String) -> Result<()> {
        let remove = |rows: Vec<(String, IgnoredAny)>, batch: &mut WriteBatch| {
            rows.iter().for_each(|(key, _)| batch.delete(key));
            Ok(())
        };
        self.sweep(table, Some(end), remove).await
    }

    /// Shows `decide` a table's rows up to `end`, some at a time. No other write comes between its look and its batch.
    async fn sweep<T: DeserializeOwned>(
        &self,
        table: &str,
        end: Option<String>,
        mut decide: impl FnMut(Vec<(String, T)>, &mut WriteBatch) -> Result<()>,
    ) -> Result<()> {
        let mut next = table.to_owned();
        loop {
            {
                let _turn = self.indexing.lock().unwrap_or_else(PoisonError::into_inner);
                let (rows, mut batch) = (
                    self.some_rows(table, &next, end.as_deref())?,
                    WriteBatch::default(),
                );
                let Some((last, _)) = rows.last() else {
                    return Ok(());
                };
                next = format!("{last}\0");
                decide(rows, &mut batch)?;
                self.db.write(batch)?;
            }
            tokio::task::yield_now().await;
        }
    }

    fn some_rows<T: DeserializeOwned>(
        &self,
        table: &str,
        from: &str,
        end: Option<&str>,
    ) -> Result<Vec<(String, T)>> {
        let mut range = ReadOptions::default();
        range.set_iterate_range(PrefixRange(table));
        end.into_iter()
            .for_each(|end| range.set_iterate_upper_bound(end));
        range.fill_cache(false);
        let rows = self.db.iterator_opt(
            IteratorMode::From(from.as_bytes(), Direction::Forward),
            range,
        );
        let decoded = rows.take(ROWS_IN_A_BATCH).map(|row| {
            let (key, value) = row?;
            Ok((String::from_utf8_lossy(&key).into(), decode(&key, &value)?))
        });
        decoded.collect()
    }
}
