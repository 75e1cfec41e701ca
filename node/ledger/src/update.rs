//! Writes that reach the ledger together or not at all. The methods that fill an update are in the
//! file of their subject.

use std::collections::BTreeMap;

use scrutineer_config::{Campaign, CampaignId, Hotkey, SubmissionId};
use scrutineer_protocol::accounts::PaidFee;
use scrutineer_protocol::panel::Ruling;
use scrutineer_protocol::round::Round;
use scrutineer_protocol::standing::Leader;
use scrutineer_protocol::submission::{Event, Submission};
use scrutineer_protocol::weight_journal::WeightRecord;

use crate::accounts::Books;
use crate::continuity::Numbering;
use crate::error::Result;
use crate::facts;
use crate::index::{Indexer, RoundEffects};
use crate::records::Fact;
use crate::store::{Batch, Durability};
use crate::writer::Ledger;

#[must_use]
pub struct Update<'a> {
    pub(crate) ledger: &'a Ledger,
    pub unix_ms: u64,
    pub(crate) batch: Batch,
    /// The records in the batch that the index and the evidence must learn of.
    pub(crate) submissions: BTreeMap<SubmissionId, Submission>,
    pub(crate) ended_intakes: Vec<SubmissionId>,
    pub(crate) fees: Vec<PaidFee>,
    pub(crate) rounds: Vec<Round>,
    pub(crate) round_effects: RoundEffects,
    pub(crate) weights: Vec<WeightRecord>,
    /// What the evidence must tell, besides what those imply.
    pub(crate) facts: Vec<Fact>,
    pub(crate) milestones: Vec<Milestone>,
    is_quiet: bool,
}

impl Ledger {
    pub fn update(&self, unix_ms: u64) -> Update<'_> {
        Update {
            ledger: self,
            unix_ms,
            batch: Batch::default(),
            submissions: BTreeMap::new(),
            ended_intakes: Vec::new(),
            fees: Vec::new(),
            rounds: Vec::new(),
            round_effects: RoundEffects::default(),
            weights: Vec::new(),
            facts: Vec::new(),
            milestones: Vec::new(),
            is_quiet: false,
        }
    }
}

impl Update<'_> {
    /// For what happened long ago, and must not be logged as if it were new.
    pub fn quiet(mut self) -> Self {
        self.is_quiet = true;
        self
    }

    /// Counts the submission's payment, unless an earlier update has bound it. It belongs in the
    /// update that accepts the submission.
    pub fn fee(&mut self, campaign: &Campaign, submission: &Submission) {
        self.fees.extend(PaidFee::of(campaign, submission));
    }

    /// Returns once the writes are on disk.
    pub fn commit(self) -> Result<()> {
        let ledger = self.ledger;
        ledger.in_turn(|numbering| self.write(numbering, Durability::OnDisk))
    }

    /// For what can be done again. A power cut may lose it, but only whole, and with all that came
    /// after it.
    pub fn commit_without_waiting(self) -> Result<()> {
        let ledger = self.ledger;
        ledger.in_short_turn(|numbering| self.write(numbering, Durability::Buffered))
    }

    fn write(mut self, numbering: &mut Numbering, durability: Durability) -> Result<()> {
        self.index()?;
        self.keep_accounts()?;
        self.queue_facts()?;

        let is_empty = self.batch.is_empty();
        numbering.write(&self.ledger.store, self.batch, durability)?;

        if !self.is_quiet {
            self.milestones.iter().for_each(Milestone::log);
        }
        if !is_empty {
            self.ledger.announce_change();
        }
        Ok(())
    }

    fn index(&mut self) -> Result<()> {
        let mut indexer = Indexer::new(&self.ledger.store, &mut self.batch);
        for submission in self.submissions.values() {
            indexer.submission(submission)?;
        }
        for round in &self.rounds {
            indexer.round(round, &self.round_effects, self.unix_ms)?;
        }
        for record in &self.weights {
            indexer.weights(record)?;
        }
        indexer.finish();
        Ok(())
    }

    fn keep_accounts(&mut self) -> Result<()> {
        let mut books = Books::new(&self.ledger.store);
        for fee in &self.fees {
            books.count_fee_unless_bound(*fee)?;
        }
        for record in &self.weights {
            books.count_weights(record)?;
        }
        books.write(&mut self.batch);
        Ok(())
    }

    fn queue_facts(&mut self) -> Result<()> {
        let store = &self.ledger.store;

        // A reader judges each payment by the bindings that it has met so far.
        let mut in_chain_order = BTreeMap::new();
        for &id in &self.ended_intakes {
            in_chain_order.insert(id, Fact::Binding(id));
        }
        for (&id, submission) in &self.submissions {
            if let Some(fact) = facts::of_submission(store, submission)? {
                in_chain_order.insert(id, fact);
            }
        }

        // A follower's evidence holds only its audits.
        if !in_chain_order.is_empty() && self.ledger.follows()? {
            in_chain_order.clear();
        }

        let mut all = Vec::from_iter(in_chain_order.into_values());
        all.extend(self.rounds.iter().filter_map(facts::of_round));
        for record in &self.weights {
            all.extend(facts::of_weights(store, record)?);
        }
        all.append(&mut self.facts);
        facts::queue(store, &mut self.batch, all)
    }
}

/// Something to log once the update has made it true.
pub(crate) enum Milestone {
    Committed(SubmissionId, Hotkey),
    Advanced(SubmissionId, Box<Event>),
    LeadTaken(Leader),
    LeadVacant(CampaignId),
    Ruled(SubmissionId, Ruling),
}

impl Milestone {
    fn log(&self) {
        match self {
            Self::Committed(id, hotkey) => {
                tracing::info!(submission = %id, "submission {id}: committed by {hotkey}");
            }
            Self::Advanced(id, event) => {
                tracing::info!(submission = %id, "submission {id}: {event}");
            }
            Self::LeadTaken(leader) => {
                let id = leader.submission;
                let hotkey = leader.hotkey;
                tracing::info!(submission = %id, "submission {id} takes the lead for {hotkey}");
            }
            Self::Ruled(id, ruling) => {
                tracing::info!(submission = %id, "submission {id}: the panel's verdict is {ruling}");
            }
            Self::LeadVacant(id) => {
                tracing::info!(campaign = %id, "the lead of campaign {id} is vacant");
            }
        }
    }
}
