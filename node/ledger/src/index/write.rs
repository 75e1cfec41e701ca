//! Keeps the index in step. Its writes join the batch of those that they describe.

use std::collections::HashMap;

use scrutineer_config::{Campaign, CampaignId, PatchHash, SubmissionId};
use scrutineer_protocol::round::Round;
use scrutineer_protocol::submission::Submission;
use scrutineer_protocol::weight_journal::{WeightRecord, WeightStatus};
use scrutineer_report::{Report, TimeSpent};

use crate::error::Result;
use crate::records::{
    Change, Costs, Defence, EntryBrief, List, RoundBrief, RoundChange, RoundContext, Shown,
    StartSummary, SubmissionChange, Tallies, WeightsChange, first_request_times, time_spent,
};
use crate::store::{Batch, Store};
use crate::table::Table;
use crate::tables::{
    self, BRIEFS, COSTS, FEED, LAST_SET, LEADERS, LISTS, REQUEST_TIMES, SHOWN, STARTS, SUBMISSIONS,
    TALLIES, WAITING,
};

/// A client that reconnects can go back this far.
const NEWS_KEPT: u64 = 10_000;

/// What a batch holds besides its rounds, and their briefs must show.
#[derive(Default)]
pub(crate) struct RoundEffects {
    /// The time of the starts that it reports, by campaign and ordinal.
    pub spent: HashMap<(CampaignId, u64), TimeSpent>,
    /// Who leads in each standing that it writes.
    pub leaders: HashMap<CampaignId, Option<SubmissionId>>,
}

/// Indexes the records in one batch. Its user has the ledger's turn until the batch is written.
pub(crate) struct Indexer<'a> {
    /// It does not show the batch yet.
    store: &'a Store,
    batch: &'a mut Batch,
    /// These four are what the batch has changed so far. Lengths go by their table's prefix.
    lengths: HashMap<String, u64>,
    shown: HashMap<(PatchHash, CampaignId), Shown>,
    tallies: Option<Tallies>,
    costs: HashMap<CampaignId, Costs>,
}

impl<'a> Indexer<'a> {
    pub fn new(store: &'a Store, batch: &'a mut Batch) -> Self {
        Self {
            store,
            batch,
            lengths: HashMap::new(),
            shown: HashMap::new(),
            tallies: None,
            costs: HashMap::new(),
        }
    }

    pub fn submission(&mut self, now: &Submission) -> Result<()> {
        let stored = self.store.get(&SUBMISSIONS.row(now.id))?;
        // An acceptance that takes the place of a refusal begins a new log.
        let was_refused = stored.as_ref().is_some_and(Submission::was_refused);
        let is_accepted_after_all = was_refused && !now.was_refused();
        let before = stored.as_ref().filter(|_| !is_accepted_after_all);

        let events_told = before.map_or(0, |before| before.log().count());
        for logged in now.log().skip(events_told) {
            self.add_news(SubmissionChange::of(now, logged))?;
        }

        if is_accepted_after_all {
            self.add_to_lists(now, vec![List::Campaign(now.campaign)])?;
        } else if before.is_none() {
            self.add_to_lists(now, List::all_of(now))?;
        }
        self.update_waiting(before, now);
        self.update_shown(now)?;
        self.update_tallies(before, now)
    }

    pub fn round(&mut self, round: &Round, effects: &RoundEffects, unix_ms: u64) -> Result<()> {
        let campaign = round.campaign;
        let row = BRIEFS.of(campaign).row(round.ordinal);
        let before = self.store.get(&row)?;
        let mut entries = Vec::new();
        for id in round.entrant_ids() {
            let hotkey = self.store.require(&SUBMISSIONS.row(id))?.hotkey;
            entries.push(EntryBrief::of(id, hotkey, round));
        }

        let stored_leader = self.store.get(&LEADERS.row(campaign))?;
        let leader_before = stored_leader.map(|leader| leader.submission);
        let leader_after = effects.leaders.get(&campaign).copied();
        let added = effects.spent.get(&(campaign, round.ordinal)).copied();
        let context = RoundContext {
            before: before.as_ref(),
            now_ms: unix_ms,
            added: added.unwrap_or_default(),
            leader_before,
            leader_after: leader_after.unwrap_or(leader_before),
        };
        let brief = RoundBrief::of(round, entries, &context);
        self.batch.put(&row, &brief);
        self.update_costs(campaign, &brief, &context)?;

        for winner in round.entrants.winners() {
            if let Some(defence) = Defence::of(winner, round) {
                self.batch.put(&tables::defence(winner), &defence);
            }
        }
        self.add_news(RoundChange::of(round, &brief, unix_ms))
    }

    pub fn weights(&mut self, record: &WeightRecord) -> Result<()> {
        if let WeightStatus::Set { block, .. } = record.status {
            self.batch.put(&LAST_SET.row(record.mechanism), &block);
        }
        self.add_news(WeightsChange::of(record))
    }

    pub fn finish(self) {
        if let Some(tallies) = &self.tallies {
            self.batch.put(&TALLIES, tallies);
        }
    }

    fn add_news(&mut self, change: impl Change) -> Result<()> {
        let number = self.take_next_number(&FEED)?;
        self.batch.put(&FEED.row(number), &change.into_news(number));
        if let Some(too_old) = number.checked_sub(NEWS_KEPT) {
            self.batch.delete(&FEED.row(too_old));
        }
        Ok(())
    }

    fn add_to_lists(&mut self, submission: &Submission, lists: Vec<List>) -> Result<()> {
        for list in lists {
            let table = LISTS.of(list);
            let number = self.take_next_number(&table)?;
            self.batch.put(&table.row(number), &submission.id);
        }
        Ok(())
    }

    /// Entries count from 1.
    fn take_next_number<V>(&mut self, table: &Table<u64, V>) -> Result<u64> {
        let row = tables::length(table);
        let length = match self.lengths.get(table.prefix()) {
            Some(length) => *length,
            None => self.store.get_or_default(&row)?,
        };

        let number = length + 1;
        self.lengths.insert(table.prefix().into(), number);
        self.batch.put(&row, &number);
        Ok(number)
    }

    fn update_waiting(&mut self, before: Option<&Submission>, now: &Submission) {
        let row = WAITING.of(now.campaign).row(now.id);
        if now.is_waiting() {
            self.batch.put(&row, &now.id);
        } else if before.is_some_and(Submission::is_waiting) {
            self.batch.delete(&row);
        }
    }

    fn update_shown(&mut self, submission: &Submission) -> Result<()> {
        let Some(hash) = submission.patch_hash() else {
            return Ok(());
        };
        let row = SHOWN.of(hash).row(submission.campaign);
        let present = match self.shown.get(&(hash, submission.campaign)) {
            Some(shown) => Some(*shown),
            None => self.store.get(&row)?,
        };

        let candidate = Shown::of(submission);
        if present.is_none_or(|present| present < candidate) {
            self.batch.put(&row, &candidate);
            self.shown.insert((hash, submission.campaign), candidate);
        }
        Ok(())
    }

    fn update_costs(
        &mut self,
        campaign: CampaignId,
        brief: &RoundBrief,
        context: &RoundContext<'_>,
    ) -> Result<()> {
        let row = COSTS.row(campaign);
        let mut costs = match self.costs.get(&campaign) {
            Some(costs) => *costs,
            None => self.store.get_or_default(&row)?,
        };
        costs.count(context.before, brief, context.added);
        self.batch.put(&row, &costs);
        self.costs.insert(campaign, costs);
        Ok(())
    }

    fn update_tallies(&mut self, before: Option<&Submission>, now: &Submission) -> Result<()> {
        let mut tallies = match self.tallies.take() {
            Some(tallies) => tallies,
            None => self.store.get_or_default(&TALLIES)?,
        };
        tallies.count(before, now);
        self.tallies = Some(tallies);
        Ok(())
    }
}

/// Summarises the report of the round's newest step, and returns where its time went. It reads
/// nothing, so it needs no turn.
pub(crate) fn index_start(
    batch: &mut Batch,
    campaign: &Campaign,
    round: &Round,
    report: &Report,
    ended_ms: u64,
    took_ms: u64,
) -> TimeSpent {
    let spent = time_spent(round.steps.last(), report, took_ms);
    let start = round.steps.len() as u64;
    let summaries = STARTS.of(round.campaign).of(round.ordinal);
    let summary = StartSummary::of(report, &campaign.calibration, ended_ms, spent);
    batch.put(&summaries.row(start), &summary);

    let request_times = REQUEST_TIMES.of(round.campaign).of(round.ordinal);
    batch.put(&request_times.row(start), &first_request_times(report));
    spent
}
