//! Queues the facts that the node's evidence has yet to tell.

use std::collections::{BTreeSet, VecDeque};

use scrutineer_config::{CampaignId, Hotkey, SubmissionId};
use scrutineer_protocol::panel::Alignment;
use scrutineer_protocol::round::Round;
use scrutineer_protocol::submission::{Event, Submission};
use scrutineer_protocol::weight_journal::{WeightRecord, WeightStatus};

use crate::error::Result;
use crate::records::Fact;
use crate::store::{Batch, Store};
use crate::tables::{
    ALIGNMENTS, ENDED_INTAKES, EVIDENCE_SIGNER, FACTS, FACTS_NOTED, FOLLOWS, ROUNDS, SUBMISSIONS,
};
use crate::writer::Ledger;

const FACTS_IN_A_BATCH: usize = 1000;

/// What the evidence must tell of a submission that is about to be written.
pub(crate) fn of_submission(store: &Store, now: &Submission) -> Result<Option<Fact>> {
    // The events that a round brought are told with that round.
    let events = now.outside_rounds().count();
    let is_news = match store.get(&SUBMISSIONS.row(now.id))? {
        Some(before) => before.was_refused() || before.outside_rounds().count() < events,
        None => true,
    };
    Ok(is_news.then_some(Fact::Submission(now.id, events)))
}

pub(crate) fn of_round(round: &Round) -> Option<Fact> {
    let has_ended = !round.is_running();
    has_ended.then_some(Fact::Round(round.campaign, round.ordinal))
}

pub(crate) fn of_weights(store: &Store, record: &WeightRecord) -> Result<Option<Fact>> {
    let WeightStatus::Set { block, .. } = record.status else {
        return Ok(None);
    };
    // A follower's evidence has no vectors.
    let has_vectors = !store.get_or_default(&FOLLOWS)?;
    Ok(has_vectors.then_some(Fact::ReadBack(record.number, block)))
}

/// Once for a batch. The caller has the turn until the batch is written.
pub(crate) fn queue(store: &Store, batch: &mut Batch, facts: Vec<Fact>) -> Result<()> {
    if facts.is_empty() {
        return Ok(());
    }
    let mut number = store.get_or_default(&FACTS_NOTED)?;
    for fact in facts {
        number += 1;
        batch.put(&FACTS.row(number), &(number, fact));
    }
    batch.put(&FACTS_NOTED, &number);
    Ok(())
}

impl Ledger {
    /// Makes `signer` the hotkey whose evidence the node keeps up. If it was not, all that the
    /// ledger holds is queued for it.
    pub fn attest_as(&self, signer: Hotkey) -> Result<()> {
        if self.evidence_signer()? == Some(signer) {
            return Ok(());
        }
        self.in_turn(|_| {
            // There is no signer until the end, so work that is cut short is begun again.
            let mut batch = Batch::default();
            batch.delete(&EVIDENCE_SIGNER);
            batch.clear(&FACTS);
            self.write_unnumbered(batch)?;

            self.queue_the_past()?;

            let mut batch = Batch::default();
            batch.put(&EVIDENCE_SIGNER, &signer);
            self.write_unnumbered(batch)
        })
    }

    fn queue_the_past(&self) -> Result<()> {
        // A follower's evidence holds only its audits.
        if self.follows()? {
            return Ok(());
        }

        let campaigns = self.campaigns()?;
        let mut forgotten = BTreeSet::new();
        for campaign in &campaigns {
            if self.is_forgotten(campaign.id)? {
                forgotten.insert(campaign.id);
            }
        }

        self.queue_acceptances(&forgotten)?;
        for campaign in &campaigns {
            self.queue_rounds(campaign.id)?;
        }
        // Refusals come only now, since a campaign that was added late can refuse a payment that a
        // later block has bound.
        let submissions = self.store.scan(&SUBMISSIONS);
        self.queue_each(submissions, |submission| up_to_now(submission, &forgotten))
    }

    /// With each alignment in its place among them.
    fn queue_rounds(&self, campaign: CampaignId) -> Result<()> {
        let alignments = self.store.scan(&ALIGNMENTS.of(campaign));
        let mut alignments: VecDeque<Alignment> = alignments.collect::<Result<_>>()?;
        let as_fact = |alignment: Alignment| Fact::Alignment(campaign, alignment.number);

        let rounds = self.store.scan(&ROUNDS.of(campaign));
        self.queue_each(rounds, |round: &Round| {
            let earlier = alignments.partition_point(|it| it.after_round < round.ordinal);
            let mut facts = Vec::from_iter(alignments.drain(..earlier).map(as_fact));
            facts.extend(of_round(round));
            facts
        })?;
        self.write_facts(alignments.into_iter().map(as_fact).collect())
    }

    /// In chain order, since which of a batch's transfers is bound depends on those bound before.
    fn queue_acceptances(&self, forgotten: &BTreeSet<CampaignId>) -> Result<()> {
        let mut bindings: VecDeque<SubmissionId> = VecDeque::new();
        for intake in self.store.scan(&ENDED_INTAKES) {
            bindings.push_back(intake?.identity.submission);
        }

        let submissions = self.store.scan(&SUBMISSIONS);
        self.queue_each(submissions, |submission: &Submission| {
            let earlier = bindings.partition_point(|id| *id <= submission.id);
            let mut facts = Vec::from_iter(bindings.drain(..earlier).map(Fact::Binding));
            facts.extend(up_to_its_first_round(submission, forgotten));
            facts
        })?;
        self.write_facts(bindings.into_iter().map(Fact::Binding).collect())
    }

    fn queue_each<T, F: IntoIterator<Item = Fact>>(
        &self,
        records: impl Iterator<Item = Result<T>>,
        mut facts_of: impl FnMut(&T) -> F,
    ) -> Result<()> {
        let mut facts = Vec::new();
        for record in records {
            facts.extend(facts_of(&record?));
            if facts.len() >= FACTS_IN_A_BATCH {
                self.write_facts(std::mem::take(&mut facts))?;
            }
        }
        self.write_facts(facts)
    }

    fn write_facts(&self, facts: Vec<Fact>) -> Result<()> {
        let mut batch = Batch::default();
        queue(&self.store, &mut batch, facts)?;
        self.write_unnumbered(batch)
    }
}

fn up_to_its_first_round(
    submission: &Submission,
    forgotten: &BTreeSet<CampaignId>,
) -> Option<Fact> {
    if submission.was_refused() || forgotten.contains(&submission.campaign) {
        return None;
    }
    let after_the_commitment = submission.log().skip(1);
    let events = after_the_commitment
        .take_while(|logged| !matches!(logged.event, Event::RoundAssigned { .. }))
        .count();
    Some(Fact::Submission(submission.id, events))
}

fn up_to_now(submission: &Submission, forgotten: &BTreeSet<CampaignId>) -> Option<Fact> {
    // With its campaign's rounds gone, there is no telling what became of an accepted one.
    if !submission.was_refused() && forgotten.contains(&submission.campaign) {
        return None;
    }
    let events = submission.outside_rounds().count();
    Some(Fact::Submission(submission.id, events))
}
