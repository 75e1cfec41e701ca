//! Writes that reach the ledger together or not at all.

use std::collections::BTreeMap;
use std::sync::PoisonError;

use rocksdb::WriteBatch;
use scrutineer_chain_types::Transfer;
use scrutineer_config::{BlockNumber, Campaign, CampaignId, Digest, PatchHash, SubmissionId};
use scrutineer_protocol::alarm::{Alarm, AlarmKind};
use scrutineer_protocol::home::Home;
use scrutineer_protocol::lists::{Edition, ListWatch, Roster};
use scrutineer_protocol::round::Round;
use scrutineer_protocol::standing::Standing;
use scrutineer_protocol::submission::{Binding, Event, Submission};
use scrutineer_protocol::weight_journal::{LastSent, WeightReasons, WeightRecord, WeightStatus};
use scrutineer_report::{Inspection, Report};
use serde::Serialize;

use crate::index::{Indexer, put_start};
use crate::{Fact, Ledger, Result, StartSummary, encode, keys};

#[must_use]
pub struct Update<'a> {
    ledger: &'a Ledger,
    pub(super) batch: WriteBatch,
    pub unix_ms: u64,
    /// Logged once they are true.
    news: Vec<String>,
    is_quiet: bool,
    /// What the index must learn.
    submissions: BTreeMap<SubmissionId, Submission>,
    rounds: Vec<Round>,
    weights: Vec<WeightRecord>,
    /// What the evidence must tell, besides what those imply.
    facts: Vec<Fact>,
}

impl<'a> Update<'a> {
    pub(super) fn new(ledger: &'a Ledger, unix_ms: u64) -> Self {
        let (batch, news, submissions, rounds, weights, facts) = Default::default();
        Self {
            ledger,
            batch,
            unix_ms,
            news,
            is_quiet: false,
            submissions,
            rounds,
            weights,
            facts,
        }
    }

    /// For what happened long ago, and must not be logged as news.
    pub fn quiet(self) -> Self {
        Self {
            is_quiet: true,
            ..self
        }
    }

    /// Returns once the writes are on disk.
    pub fn commit(self) -> Result<()> {
        self.write(true)
    }

    /// For what can be done again. A power cut may lose it, but only whole, and with all that came after it.
    pub fn commit_without_waiting(self) -> Result<()> {
        self.write(false)
    }

    fn write(mut self, waits_for_disk: bool) -> Result<()> {
        let _turn = self
            .ledger
            .indexing
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let mut indexer = Indexer::new(self.ledger, &mut self.batch);
        self.submissions
            .values()
            .try_for_each(|submission| indexer.changed_submission(submission))?;
        self.rounds
            .iter()
            .try_for_each(|round| indexer.changed_round(round, self.unix_ms))?;
        self.weights
            .iter()
            .try_for_each(|record| indexer.changed_weights(record))?;
        indexer.finish();
        let mut facts = self.implied_facts()?;
        facts.append(&mut self.facts);
        self.ledger.queue(&mut self.batch, &facts)?;

        self.ledger.write(self.batch, waits_for_disk)?;
        self.news
            .iter()
            .filter(|_| !self.is_quiet)
            .for_each(|line| tracing::info!("{line}"));
        Ok(())
    }

    fn implied_facts(&self) -> Result<Vec<Fact>> {
        let mut facts = Vec::new();
        for now in self.submissions.values() {
            let (before, events) = (
                self.ledger.find_submission(now.id)?,
                now.outside_rounds().count(),
            );
            let is_news = before.is_none_or(|before| {
                before.was_refused() || before.outside_rounds().count() < events
            });
            facts.extend(is_news.then_some(Fact::Submission(now.id, events)));
        }
        let ended = self.rounds.iter().filter(|round| !round.is_running());
        facts.extend(ended.map(|round| Fact::Round(round.campaign, round.ordinal)));
        // A follower's evidence has no vectors.
        let has_vectors = !self.weights.is_empty() && !self.ledger.follows()?;
        facts.extend(
            self.weights
                .iter()
                .filter(|_| has_vectors)
                .filter_map(|record| match record.status {
                    WeightStatus::Set { block, .. } => Some(Fact::ReadBack(record.number, block)),
                    _ => None,
                }),
        );
        Ok(facts)
    }

    pub fn attest(&mut self, fact: Fact) {
        self.facts.push(fact);
    }

    pub(super) fn put(&mut self, key: &str, value: &impl Serialize) {
        self.batch.put(key, encode(value));
    }

    pub(super) fn put_or_delete(&mut self, key: &str, value: Option<impl Serialize>) {
        match value {
            Some(value) => self.put(key, &value),
            None => self.batch.delete(key),
        }
    }

    pub fn home(&mut self, home: &Home) {
        self.put(keys::HOME, home);
    }

    pub fn cursor(&mut self, next: BlockNumber) {
        self.put(keys::CURSOR, &next);
        self.put(keys::READ_AT, &self.unix_ms.clone());
    }

    pub fn head(&mut self, head: BlockNumber) {
        self.put(keys::HEAD, &head);
    }

    pub fn roster(&mut self, roster: &Roster) {
        self.put(keys::ROSTER, roster);
    }

    pub fn reveal(&mut self, mechanism: u8, block: BlockNumber) {
        self.put(keys::LAST_REVEAL, &block);
        self.put(&keys::numbered(&keys::reveals(mechanism), block.0), &block);
    }

    pub fn last_sent(&mut self, mechanism: u8, seen: LastSent) {
        self.put(&keys::last_sent(mechanism), &seen);
    }

    pub fn alarm(&mut self, kind: AlarmKind, alarm: Option<Alarm>) {
        self.put_or_delete(&keys::alarm(kind), alarm);
    }

    pub fn campaign(&mut self, campaign: &Campaign) {
        self.put(&keys::campaign(campaign.id), campaign);
    }

    pub fn list_watch(&mut self, watch: Option<&ListWatch>) {
        self.put_or_delete(keys::LIST_WATCH, watch);
    }

    pub fn edition(&mut self, edition: Option<&Edition>) {
        self.put_or_delete(keys::EDITION, edition);
    }

    pub fn seen_until(&mut self, id: CampaignId, block: BlockNumber) {
        self.put(&keys::seen_until(id), &block);
    }

    /// An empty list forgets the block.
    pub fn transfers(&mut self, block: BlockNumber, transfers: &[Transfer]) {
        self.put_or_delete(
            &keys::transfers(block),
            Some(transfers).filter(|transfers| !transfers.is_empty()),
        );
    }

    /// Stores an accepted commitment, with its claim to the patch and the binding of its payment.
    pub fn accept_and_bind(&mut self, submission: &mut Submission, binding: Binding) -> Result<()> {
        self.put(
            &keys::submission(
                &keys::claims(binding.campaign, binding.patch_hash),
                submission.id,
            ),
            &submission.id,
        );
        if let Some(payment) = submission.payment {
            self.put(&keys::binding(payment), &binding);
        }
        self.news.push(format!(
            "submission {}: committed by {}",
            submission.id, submission.hotkey
        ));
        self.advance(submission, [])
    }

    /// Appends `events` to the submission's log, and stores it.
    pub fn advance(
        &mut self,
        submission: &mut Submission,
        events: impl IntoIterator<Item = Event>,
    ) -> Result<()> {
        for event in events {
            self.news
                .push(format!("submission {}: {event}", submission.id));
            submission.append(event, self.unix_ms)?;
        }
        let id = submission.id;
        self.submissions.insert(id, submission.clone());
        self.put(&keys::submission(keys::SUBMISSIONS, id), submission);
        self.put_or_delete(
            &keys::submission(keys::OPEN, id),
            Some(id).filter(|_| !submission.last().is_settled()),
        );
        Ok(())
    }

    pub fn patch(&mut self, bytes: &[u8]) {
        self.batch.put(keys::patch(PatchHash::of(bytes)), bytes);
    }

    /// The earliest of the submission and the present `owner` keeps the fingerprint.
    pub fn fingerprint(
        &mut self,
        submission: &Submission,
        patch: &Inspection,
        owner: Option<SubmissionId>,
    ) {
        let Submission { id, campaign, .. } = *submission;
        self.fingerprint_owner(campaign, patch.fingerprint, owner.unwrap_or(id).min(id));
        self.put(
            &keys::submission(&keys::sketches(campaign), id),
            &(id, &patch.sketch),
        );
    }

    pub fn fingerprint_owner(
        &mut self,
        campaign: CampaignId,
        fingerprint: Digest,
        owner: SubmissionId,
    ) {
        self.put(&keys::fingerprint(campaign, fingerprint), &owner);
    }

    pub fn round(&mut self, round: &Round) {
        self.put(
            &keys::numbered(&keys::rounds(round.campaign), round.ordinal),
            round,
        );
        self.rounds.push(round.clone());
    }

    /// The report of the round's newest step.
    pub fn report(&mut self, campaign: &Campaign, round: &Round, report: &Report) {
        let summary = StartSummary::of(report, &campaign.calibration, Some(self.unix_ms));
        put_start(&mut self.batch, round, round.steps.len(), summary);
        self.put(
            &keys::numbered(
                &keys::reports(round.campaign, round.ordinal),
                round.steps.len() as u64,
            ),
            report,
        );
    }

    pub fn standing(&mut self, campaign: CampaignId, before: &Standing, now: &Standing) {
        self.news
            .extend((before.leader != now.leader).then(|| match now.leader {
                Some(leader) => format!(
                    "submission {} takes the lead for {}",
                    leader.submission, leader.hotkey
                ),
                None => format!("the lead of campaign {campaign} is vacant"),
            }));
        self.put_or_delete(&keys::leader(campaign), now.leader);
        self.put(
            &keys::credits(campaign),
            &Vec::from_iter(now.credits.iter().map(|(_, credit)| credit)),
        );
    }

    pub fn weights(&mut self, record: &WeightRecord) {
        self.put(&keys::numbered(keys::WEIGHTS, record.number), record);
        self.weights.push(record.clone());
    }

    pub fn weight_reasons(&mut self, number: u64, reasons: &WeightReasons) {
        self.put(&keys::numbered(keys::WEIGHT_REASONS, number), reasons);
    }
}
