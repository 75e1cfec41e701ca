//! Keeps the index in step. Its writes join those that they describe, under the ledger's one lock.

use std::collections::HashMap;

use rocksdb::WriteBatch;
use scrutineer_config::SubmissionId;
use scrutineer_protocol::round::Round;
use scrutineer_protocol::submission::{Event, Submission};
use scrutineer_protocol::weight_journal::{WeightRecord, WeightStatus};
use scrutineer_weights::{Next, Outcome};
use serde::Serialize;
use serde_json::{Value, json};

use super::keys::{self, List};
use super::records::*;
use crate::keys::{numbered, submission};
use crate::{Ledger, Result, encode};

/// A client that reconnects can go back this far.
const NEWS_KEPT: u64 = 10_000;

pub(crate) struct Indexer<'a> {
    ledger: &'a Ledger,
    batch: &'a mut WriteBatch,
    /// What the batch has changed, and the ledger does not show yet.
    lengths: HashMap<String, u64>,
    shown: HashMap<String, (u8, SubmissionId)>,
    tallies: Option<Tallies>,
}

impl<'a> Indexer<'a> {
    pub fn new(ledger: &'a Ledger, batch: &'a mut WriteBatch) -> Self {
        Self {
            ledger,
            batch,
            lengths: HashMap::new(),
            shown: HashMap::new(),
            tallies: None,
        }
    }

    pub fn finish(self) {
        self.tallies
            .iter()
            .for_each(|tallies| self.batch.put(keys::TALLIES, encode(tallies)));
    }

    /// `entry` is given its own number, from 1.
    fn append<T: Serialize>(&mut self, table: &str, entry: impl FnOnce(u64) -> T) -> Result<u64> {
        let known = self.lengths.get(table).copied();
        let number = 1 + known.map_or_else(|| self.ledger.length(table), Ok)?;
        self.lengths.insert(table.into(), number);
        self.batch.put(keys::length(table), encode(&number));
        self.batch
            .put(numbered(table, number), encode(&entry(number)));
        Ok(number)
    }

    fn news(&mut self, kind: &str, data: Value) -> Result<()> {
        let number = self.append(keys::FEED, |number| News {
            number,
            kind: kind.into(),
            data,
        })?;
        number
            .checked_sub(NEWS_KEPT)
            .into_iter()
            .for_each(|old| self.batch.delete(numbered(keys::FEED, old)));
        Ok(())
    }

    /// `before` is how the ledger has it.
    pub fn submission(&mut self, before: Option<&Submission>, now: &Submission) -> Result<()> {
        let (id, campaign) = (now.id, now.campaign);
        if before.is_none() {
            List::all_of(now).try_for_each(|list| self.append(&list.table(), |_| id).map(drop))?;
        }
        let key = submission(&keys::waiting(campaign), id);
        if now.is_waiting() {
            self.batch.put(key, encode(&id));
        } else if before.is_some_and(Submission::is_waiting) {
            self.batch.delete(key);
        }
        self.show(now)?;
        self.tally(before, now)
    }

    /// Whoever commits another's hash must not take its place.
    fn show(&mut self, now: &Submission) -> Result<()> {
        let Some(hash) = now.patch_hash() else {
            return Ok(());
        };
        let is_owner = now.has_reached(|event| matches!(event, Event::Verified { .. }));
        let (key, claim) = (
            keys::shown_in(hash, now.campaign),
            (u8::from(!now.was_refused()) + u8::from(is_owner), now.id),
        );
        let known = self.shown.get(&key).copied();
        if known.map_or_else(|| self.ledger.get(&key), |known| Ok(Some(known)))? < Some(claim) {
            self.batch.put(&key, encode(&claim));
            self.shown.insert(key, claim);
        }
        Ok(())
    }

    fn tally(&mut self, before: Option<&Submission>, now: &Submission) -> Result<()> {
        let tallies = self
            .tallies
            .take()
            .map_or_else(|| self.ledger.tallies(), Ok)?;
        let tallies = self.tallies.insert(tallies);
        if !now.was_refused() {
            let states = tallies.states.entry(now.campaign).or_default();
            before
                .and_then(|before| states.get_mut(&before.last().state()))
                .into_iter()
                .for_each(|count| *count = count.saturating_sub(1));
            *states.entry(now.last().state()).or_default() += 1;
            states.retain(|_, count| *count > 0);
        }
        let counted = before.map_or(0, |before| before.log().count() - 1);
        for (earlier, later) in now.log().zip(now.log().skip(1)).skip(counted) {
            later
                .event
                .failure()
                .into_iter()
                .for_each(|it| *tallies.faults.entry(it.reason.code().into()).or_default() += 1);
            let (stay, ms) = (
                tallies.stays.entry(earlier.event.state()).or_default(),
                later.unix_ms.saturating_sub(earlier.unix_ms),
            );
            stay.sum_ms += ms;
            stay.counts[STAGE_BUCKETS_S.partition_point(|limit| *limit < ms as f64 / 1000.0)] += 1;
        }
        Ok(())
    }

    /// `times` are those of its opening and of this change.
    pub fn round(&mut self, round: &Round, (opened_ms, now_ms): (u64, u64)) -> Result<RoundBrief> {
        let (key, judgement) = (
            numbered(&keys::briefs(round.campaign), round.ordinal),
            &round.judgement,
        );
        let before: Option<RoundBrief> = self.ledger.get(&key)?;
        let entry = |id: SubmissionId| {
            let (status, score) = match judgement.outcomes.get(&id) {
                Some(Outcome::Scored(score)) => ("scored", Some(*score)),
                Some(Outcome::Disqualified(_)) => ("disqualified", None),
                None if matches!(judgement.next, Next::Run(_)) => ("running", None),
                Some(Outcome::Requeued(_)) | None => ("infra_failed", None),
            };
            let hotkey = self.ledger.submission(id)?.hotkey.to_string();
            Ok(EntryBrief {
                submission: id,
                hotkey,
                status: status.into(),
                score,
            })
        };
        let entries = round.entrant_ids().map(entry).collect::<Result<Vec<_>>>()?;
        let is_scored = entries.iter().all(|entry| entry.status != "running");
        let brief = RoundBrief {
            ordinal: round.ordinal,
            status: round.status().into(),
            void_reason: round.void_reason(),
            seed_block: round.seed_block,
            seed_block_hash: round.seed_block_hash.clone(),
            opened_ms: before.as_ref().map_or(opened_ms, |before| before.opened_ms),
            scored_ms: before
                .and_then(|before| before.scored_ms)
                .or(is_scored.then_some(now_ms)),
            ended_ms: (!round.is_running()).then_some(now_ms),
            incumbent: round.entrants.leader,
            leader: if round.decides_the_lead() {
                judgement.leader
            } else {
                round.entrants.leader
            },
            entries,
        };
        self.batch.put(key, encode(&brief));
        if let Some(leader) = round.entrants.leader.filter(|_| round.decides_the_lead()) {
            let (score, reason) = match judgement.outcomes.get(&leader) {
                Some(Outcome::Scored(score)) => (Some(score.value), None),
                Some(Outcome::Disqualified(failure)) => (None, Some(failure.reason)),
                Some(Outcome::Requeued(_)) | None => return Ok(brief),
            };
            self.batch.put(
                keys::defence(leader),
                encode(&Defence {
                    ordinal: round.ordinal,
                    score,
                    reason,
                }),
            );
        }
        Ok(brief)
    }

    pub fn weights(&mut self, record: &WeightRecord) {
        if let WeightStatus::Set { block, .. } = record.status {
            self.batch
                .put(keys::last_set(record.mechanism), encode(&block));
        }
    }

    /// As [`Self::weights`], and it tells the stream.
    pub fn changed_weights(&mut self, record: &WeightRecord) -> Result<()> {
        self.weights(record);
        let (
            WeightRecord {
                number,
                mechanism,
                epoch,
                ..
            },
            status,
        ) = (record, &json!(record)["status"]);
        self.news(
            "weights",
            json!({"number": number, "mechanism": mechanism, "epoch": epoch, "status": status}),
        )
    }

    /// As [`Self::submission`], and it tells the stream of each new event.
    pub fn changed_submission(&mut self, now: &Submission) -> Result<()> {
        let before = self.ledger.find_submission(now.id)?;
        for logged in now
            .log()
            .skip(before.as_ref().map_or(0, |before| before.log().count()))
        {
            let data = json!({
                "submission_id": now.id, "campaign_id": now.campaign, "hotkey": now.hotkey, "patch_hash": now.patch_hash(),
                "state": logged.event.state(), "score": logged.event.score(),
                "reason": logged.event.failure().map(|failure| failure.reason), "unix_ms": logged.unix_ms,
            });
            self.news("submission", data)?;
        }
        self.submission(before.as_ref(), now)
    }

    /// As [`Self::round`], likewise.
    pub fn changed_round(&mut self, round: &Round, unix_ms: u64) -> Result<()> {
        let RoundBrief {
            ordinal,
            status,
            leader,
            incumbent,
            ..
        } = self.round(round, (unix_ms, unix_ms))?;
        let data = json!({
            "round_id": round.id(), "campaign_id": round.campaign, "ordinal": ordinal, "status": status,
            "engine_starts": round.steps.len(), "leader_changed": leader != incumbent, "unix_ms": unix_ms,
        });
        self.news("round", data)
    }
}

/// `start` counts from 1.
pub(crate) fn put_start(
    batch: &mut WriteBatch,
    round: &Round,
    start: usize,
    (summary, requests): (StartSummary, Vec<f64>),
) {
    batch.put(
        numbered(&keys::starts(round.campaign, round.ordinal), start as u64),
        encode(&summary),
    );
    batch.put(
        numbered(&keys::requests(round.campaign, round.ordinal), start as u64),
        encode(&requests),
    );
}
