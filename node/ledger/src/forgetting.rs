//! Takes out the old records that [`scrutineer_protocol::forgetting`] lets go. The signed evidence
//! still has them.
//!
//! Each write leaves a sound ledger, so work that is cut short simply goes on at the next sweep.

use std::collections::BTreeSet;

use scrutineer_config::{BlockNumber, Campaign, CampaignId, Hotkey, SubmissionId};
use scrutineer_protocol::evidence::Summary;
use scrutineer_protocol::forgetting::{
    CampaignRemains, ForgottenCampaigns, Horizon, LastRound, can_cite_before, first_number_kept,
    is_spent_in_log,
};
use scrutineer_protocol::submission::Submission;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::error::Result;
use crate::index::{unindex_rounds, unindex_submissions};
use crate::reader::Reader;
use crate::store::Batch;
use crate::table::{Key, Row, Table};
use crate::tables::{
    ALIGNMENTS, BINDINGS, BRIEFS, BUILDS, BUILT_FOR, BY_PATCH, BY_PAYMENT, FINGERPRINT_OWNERS,
    FORGOTTEN, PAYMENTS_KNOWN_FROM, PLACEMENTS, REVEALS, ROUNDS, SEALED, SIGHTINGS, SKETCHES,
    SUBMISSIONS, TREES, UNDECIDED, VERDICTS, WEIGHT_REASONS, WEIGHTS, log_bindings, log_digests,
    log_submissions, log_vectors, start_of,
};
use crate::writer::Ledger;

const ROWS_IN_A_BATCH: usize = 1000;

impl Reader {
    /// Its rounds are gone, and its submissions are going, but for its winners.
    pub fn is_forgotten(&self, campaign: CampaignId) -> Result<bool> {
        self.store.get_or_default(&FORGOTTEN.row(campaign))
    }

    /// An earlier transfer may have paid for a patch, and have no binding.
    pub fn payments_known_from(&self) -> Result<BlockNumber> {
        self.store.get_or_default(&PAYMENTS_KNOWN_FROM)
    }
}

impl Ledger {
    /// Only once it has long ended, all of it is signed, and no campaign `in_force` can cite its
    /// payments.
    pub fn forget_campaign(
        &self,
        campaign: &Campaign,
        in_force: &[&Campaign],
        horizon: Horizon,
    ) -> Result<()> {
        let id = campaign.id;
        self.in_turn(|_| {
            let seen_until = self.read_until(id)?;
            let Some(closing) = horizon.closing_if_long_ended(campaign, seen_until) else {
                return Ok(());
            };
            if self.is_forgotten(id)? || self.can_any_cite_before(in_force, closing)? {
                return Ok(());
            }
            if self.remains_of(id)?.may_be_forgotten(horizon) {
                self.remove_campaign(id, closing)?;
            }
            Ok(())
        })
    }

    /// A follower keeps no such mark for each campaign.
    fn read_until(&self, campaign: CampaignId) -> Result<BlockNumber> {
        let until = if self.follows()? {
            self.cursor()?
        } else {
            self.seen_until(campaign)?
        };
        Ok(until.unwrap_or_default())
    }

    fn can_any_cite_before(&self, campaigns: &[&Campaign], block: BlockNumber) -> Result<bool> {
        for campaign in campaigns {
            let seen_until = self.read_until(campaign.id)?;
            if can_cite_before(campaign, seen_until, block) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn remains_of(&self, campaign: CampaignId) -> Result<CampaignRemains> {
        let last_brief = self.store.last(&BRIEFS.of(campaign))?;
        let open = self.open_submissions()?;
        Ok(CampaignRemains {
            last_round: last_brief.map(|brief| LastRound {
                ordinal: brief.ordinal,
                ended_ms: brief.ended_ms,
            }),
            rounds_shed: self.rounds_shed(campaign)?,
            has_open_submissions: open.iter().any(|open| open.campaign == campaign),
            has_unsigned_facts: self.facts_after(0).next().is_some(),
        })
    }

    fn remove_campaign(&self, id: CampaignId, closing: BlockNumber) -> Result<()> {
        let mut batch = Batch::default();
        batch.clear(&ROUNDS.of(id));
        batch.clear(&FINGERPRINT_OWNERS.of(id));
        batch.clear(&SKETCHES.of(id));
        batch.clear(&ALIGNMENTS.of(id));
        batch.clear(&PLACEMENTS.of(id));
        batch.clear(&BUILDS.of(id));
        batch.clear(&BUILT_FOR.of(id));
        batch.clear(&TREES.of(id));
        batch.clear(&SEALED.of(id));
        batch.clear(&UNDECIDED.of(id));
        unindex_rounds(&mut batch, id);

        let payments_known_from = self.payments_known_from()?.max(closing);
        batch.put(&PAYMENTS_KNOWN_FROM, &payments_known_from);
        batch.put(&FORGOTTEN.row(id), &true);
        self.write_unnumbered(batch)?;

        tracing::info!(
            campaign = %id,
            "campaign {id} ended long ago, and only its winners stay in the ledger"
        );
        Ok(())
    }

    /// Refusals that `signer` has signed, and the submissions of forgotten campaigns. Their patches
    /// must be shed first.
    pub async fn forget_submissions(&self, signer: Hotkey, horizon: Horizon) -> Result<()> {
        let forgotten = self.forgotten_campaigns()?;
        let signed = log_submissions(signer);
        // Its evidence tells of no submission.
        let is_follower = self.follows()?;

        self.sweep(&SUBMISSIONS, None, |rows, batch| {
            let mut spent = Vec::new();
            for (_, submission) in rows {
                let is_spent = if submission.was_refused() {
                    horizon.has_passed(&submission)
                        && (is_follower || self.store.contains(&signed.row(submission.id))?)
                } else {
                    forgotten.let_go_of(&submission, horizon)
                };
                if is_spent {
                    delete_submission(batch, &submission);
                    spent.push(submission);
                }
            }
            unindex_submissions(&self.store, batch, &spent)
        })
        .await
    }

    fn forgotten_campaigns(&self) -> Result<ForgottenCampaigns> {
        let mut forgotten = ForgottenCampaigns::default();
        for campaign in self.campaigns()? {
            if self.is_forgotten(campaign.id)? {
                let ids = self.winners(campaign.id)?.into_iter();
                let mut winners: Vec<_> =
                    ids.map(|id| self.submission(id)).collect::<Result<_>>()?;
                for crowned in self.stored_panel(campaign.id)?.winners {
                    winners.extend(self.find_submission(crowned.submission)?);
                }
                forgotten.insert(&campaign, &winners);
            }
        }
        Ok(forgotten)
    }

    /// Those in the journal, with their reasons and their reveals.
    pub async fn forget_weights(&self, horizon: Horizon) -> Result<()> {
        let newest = self.store.last(&WEIGHTS)?.map_or(0, |record| record.number);
        let mut are_all_old = true;
        let mut mechanisms = BTreeSet::new();
        self.sweep(&WEIGHTS, Some(first_number_kept(newest)), |rows, batch| {
            for (row, record) in rows {
                // The history is paged by number, so it must have no holes.
                are_all_old &= record.computed_at_block < horizon.block;
                if are_all_old {
                    batch.delete(&row);
                    batch.delete(&WEIGHT_REASONS.row(record.number));
                    mechanisms.insert(record.mechanism);
                }
            }
            Ok(())
        })
        .await?;

        let oldest = self.store.first(&WEIGHTS)?;
        let first_block = oldest.map_or(BlockNumber(0), |record| record.computed_at_block);
        for mechanism in mechanisms {
            let reveals = REVEALS.of(mechanism);
            self.remove_before(&reveals, first_block).await?;
        }
        Ok(())
    }

    pub async fn forget_sightings(&self, campaign: CampaignId, before: BlockNumber) -> Result<()> {
        let sightings = SIGHTINGS.of(campaign);
        self.remove_before(&sightings, start_of(before)).await
    }

    /// What the node has noted of one signer's evidence, where no later entry can refer to it.
    /// The digests of the bundles from `held_from` on stay.
    pub async fn forget_in_log(
        &self,
        summary: &Summary,
        held_from: u64,
        horizon: Horizon,
    ) -> Result<()> {
        self.forget_submissions_in_log(summary, horizon).await?;
        self.forget_vectors_in_log(summary, horizon).await?;

        let digests = log_digests(summary.signer);
        let first_kept = first_number_kept(summary.bundles).min(held_from);
        self.remove_before(&digests, first_kept).await
    }

    async fn forget_submissions_in_log(&self, summary: &Summary, horizon: Horizon) -> Result<()> {
        let ended = self.ended_in_log(summary, horizon)?;
        let audited = self.submissions_due_an_audit()?;
        let submissions = log_submissions(summary.signer);
        let bindings = log_bindings(summary.signer);

        let end = start_of(horizon.block);
        self.sweep(&submissions, Some(end), |rows, batch| {
            for (row, submission) in rows {
                let is_spent = is_spent_in_log(&submission, summary, &ended, &audited);
                if !is_spent || self.has_seen_on_chain(&submission)? {
                    continue;
                }
                batch.delete(&row);
                if let Some(payment) = submission.payment {
                    batch.delete(&bindings.row(payment));
                }
            }
            Ok(())
        })
        .await
    }

    fn ended_in_log(&self, summary: &Summary, horizon: Horizon) -> Result<BTreeSet<CampaignId>> {
        let mut ended = BTreeSet::new();
        for (&id, known) in &summary.campaigns {
            let own_terms = self.campaign(id)?;
            if horizon.has_ended_for_both(&known.terms, own_terms.as_ref()) {
                ended.insert(id);
            }
        }
        Ok(ended)
    }

    fn submissions_due_an_audit(&self) -> Result<BTreeSet<SubmissionId>> {
        let mut submissions = BTreeSet::new();
        for verdict in self.audits_due() {
            submissions.insert(verdict?.submission);
        }
        Ok(submissions)
    }

    /// Whether the ledger holds it as a submission or as a sighting. A log must then go on
    /// accounting for it.
    fn has_seen_on_chain(&self, submission: &Submission) -> Result<bool> {
        let own = SUBMISSIONS.row(submission.id);
        let sighting = SIGHTINGS.of(submission.campaign).row(submission.id);
        Ok(self.store.contains(&own)? || self.store.contains(&sighting)?)
    }

    async fn forget_vectors_in_log(&self, summary: &Summary, horizon: Horizon) -> Result<()> {
        let newest = summary.vectors.values().map(|vector| vector.number).max();
        let first_kept = first_number_kept(newest.unwrap_or(0));
        let vectors = log_vectors(summary.signer);

        self.sweep(&vectors, Some(first_kept), |rows, batch| {
            for (row, vector) in rows {
                if vector.epoch_start < horizon.block {
                    batch.delete(&row);
                }
            }
            Ok(())
        })
        .await
    }

    async fn remove_before<K: Key, V>(&self, table: &Table<K, V>, end: K) -> Result<()> {
        // A row that is only deleted need not be readable.
        let table = Table::<K, IgnoredAny>::at(table.prefix().into());
        self.sweep(&table, Some(end), |rows, batch| {
            for (row, _) in rows {
                batch.delete(&row);
            }
            Ok(())
        })
        .await
    }

    /// Shows `decide` a table's rows below `end`, some at a time. No other write comes between its
    /// look and its batch.
    async fn sweep<K: Key, V: DeserializeOwned>(
        &self,
        table: &Table<K, V>,
        end: Option<K>,
        mut decide: impl FnMut(Vec<(Row<V>, V)>, &mut Batch) -> Result<()>,
    ) -> Result<()> {
        let end = end.map(|key| table.row(key));
        let mut last_seen: Option<Row<V>> = None;
        loop {
            last_seen = self.in_turn(|_| -> Result<Option<Row<V>>> {
                let after = last_seen.as_ref();
                let before = end.as_ref();
                let rows = self
                    .store
                    .rows_between(table, after, before, ROWS_IN_A_BATCH)?;
                let Some((last, _)) = rows.last() else {
                    return Ok(None);
                };
                let last = last.clone();

                let mut batch = Batch::default();
                decide(rows, &mut batch)?;
                self.write_unnumbered(batch)?;
                Ok(Some(last))
            })?;
            if last_seen.is_none() {
                return Ok(());
            }
            tokio::task::yield_now().await;
        }
    }
}

fn delete_submission(batch: &mut Batch, submission: &Submission) {
    batch.delete(&SUBMISSIONS.row(submission.id));
    batch.delete(&VERDICTS.of(submission.campaign).row(submission.id));
    if let Some(payment) = submission.payment {
        let (paid_in, _) = payment;
        let of_its_payment = BY_PAYMENT.of(submission.campaign).of(paid_in);
        batch.delete(&of_its_payment.row(submission.id));
        batch.delete(&BINDINGS.row(payment));
    }
    if let Some(hash) = submission.patch_hash() {
        let of_its_patch = BY_PATCH.of(submission.campaign).of(hash);
        batch.delete(&of_its_patch.row(submission.id));
    }
}
