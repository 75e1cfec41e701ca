//! Evidence in the ledger: what the node has yet to attest, what it has signed, and what it has read of others'.

use std::sync::PoisonError;

use rocksdb::{Direction, IteratorMode, WriteBatch};
use scrutineer_config::{BlockNumber, CampaignId, Hotkey, SubmissionId};
use scrutineer_protocol::evidence::{AuditRecord, AuditedVerdict, FileName, Vector};
use scrutineer_protocol::round::Round;
use scrutineer_protocol::standing::Standing;
use scrutineer_protocol::submission::{Event, Submission};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::keys::numbered;
use crate::{Ledger, Result, Update, encode, keys};

const SIGNER: &str = "meta/evidence-signer";
const FOLLOWS: &str = "meta/follows";
const FACTS_NOTED: &str = "meta/facts-noted";
const FACTS: &str = "unattested/";
const AGREED: &str = "agreed/";
const AUDITS: &str = "audit/";
/// A file is stored and served in pieces, so that many readers of a large one cost little memory.
const PIECE_BYTES: usize = 256 << 10;
const FACTS_IN_A_BATCH: usize = 1000;

/// Something that the evidence must tell. It is queued in the very write that makes it so.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fact {
    /// With how many of its events outside rounds had happened.
    Submission(SubmissionId, usize),
    Round(CampaignId, u64),
    Vector(Vector),
    ReadBack(u64, BlockNumber),
    Audit(Box<AuditRecord>),
}

/// The parts of what one signer's evidence has established.
#[derive(Clone, Copy)]
pub enum LogKey {
    Summary,
    Submission(SubmissionId),
    Binding((BlockNumber, u32)),
    Vector(u64),
    Digest(u64),
}

impl LogKey {
    pub(super) const VECTORS: &str = "vector/";
    pub(super) const DIGESTS: &str = "digest/";

    pub(super) fn of(self, signer: Hotkey) -> String {
        let part = match self {
            Self::Summary => "summary".into(),
            Self::Submission(id) => keys::submission(keys::SUBMISSIONS, id),
            Self::Binding(payment) => keys::binding(payment),
            Self::Vector(number) => numbered(Self::VECTORS, number),
            Self::Digest(number) => numbered(Self::DIGESTS, number),
        };
        log_table(signer) + &part
    }
}

pub(super) fn sightings(campaign: CampaignId) -> String {
    format!("sighting/{campaign}/")
}

pub(super) fn log_table(signer: Hotkey) -> String {
    format!("log/{}/", hex::encode(signer.0.0))
}

fn piece_key(signer: Hotkey, name: FileName, piece: u64) -> String {
    numbered(
        &format!("evidence/{}/{name}/", hex::encode(signer.0.0)),
        piece,
    )
}

/// Lead changes come first.
fn audit_key(claim: &AuditedVerdict) -> String {
    let table = format!("{AUDITS}{}/", u8::from(claim.won.is_none()));
    format!(
        "{}/{}/{}",
        keys::submission(&table, claim.submission),
        claim.evaluator,
        claim.bundle
    )
}

pub(super) fn delete_table(batch: &mut WriteBatch, table: &str) {
    batch.delete_range(table, &format!("{}0", table.trim_end_matches('/')));
}

impl Ledger {
    /// The hotkey whose evidence the node keeps up.
    pub fn evidence_signer(&self) -> Result<Option<Hotkey>> {
        self.get(SIGNER)
    }

    /// Queues all that the ledger holds, unless it is `signer`'s evidence that is being kept up already.
    pub fn attest_as(&self, signer: Hotkey) -> Result<()> {
        if self.evidence_signer()? == Some(signer) {
            return Ok(());
        }
        let _turn = self.indexing.lock().unwrap_or_else(PoisonError::into_inner);
        let mut batch = WriteBatch::default();
        batch.delete(SIGNER);
        delete_table(&mut batch, FACTS);
        self.db.write(batch)?;

        let mut forgotten = Vec::new();
        for campaign in self.campaigns()? {
            forgotten.extend(self.is_forgotten(campaign.id)?.then_some(campaign.id));
        }
        let submissions = |events: fn(&Submission) -> Option<usize>| {
            let all = self.scan::<Submission>(keys::SUBMISSIONS, IteratorMode::Start);
            // With its rounds gone, there is no telling what became of these.
            let all = all.filter(|it| {
                !it.as_ref()
                    .is_ok_and(|it| !it.was_refused() && forgotten.contains(&it.campaign))
            });
            all.filter_map(move |found| {
                found
                    .map(|it| Some(Fact::Submission(it.id, events(&it)?)))
                    .transpose()
            })
        };
        // Refusals come last, since a campaign that was added late can refuse a payment that a later block has bound.
        self.queue_all(submissions(|submission| {
            let before_rounds = submission
                .log()
                .skip(1)
                .take_while(|it| !matches!(it.event, Event::RoundAssigned { .. }));
            (!submission.was_refused()).then(|| before_rounds.count())
        }))?;
        for campaign in self.campaigns()? {
            let table = keys::rounds(campaign.id);
            let ended = self
                .scan::<Round>(&table, IteratorMode::Start)
                .filter(|it| !it.as_ref().is_ok_and(Round::is_running));
            self.queue_all(
                ended.map(|round| round.map(|round| Fact::Round(round.campaign, round.ordinal))),
            )?;
        }
        self.queue_all(submissions(|submission| {
            Some(submission.outside_rounds().count())
        }))?;
        Ok(self.db.put(SIGNER, encode(&signer))?)
    }

    fn queue_all(&self, facts: impl Iterator<Item = Result<Fact>>) -> Result<()> {
        let mut facts = facts.peekable();
        while facts.peek().is_some() {
            let mut batch = WriteBatch::default();
            self.queue(
                &mut batch,
                &facts
                    .by_ref()
                    .take(FACTS_IN_A_BATCH)
                    .collect::<Result<Vec<_>>>()?,
            )?;
            self.db.write(batch)?;
        }
        Ok(())
    }

    /// The caller holds the ledger's lock until the batch is written.
    pub(super) fn queue(&self, batch: &mut WriteBatch, facts: &[Fact]) -> Result<()> {
        if !facts.is_empty() {
            let noted: u64 = self.get(FACTS_NOTED)?.unwrap_or(0);
            (noted + 1..).zip(facts).for_each(|(number, fact)| {
                batch.put(numbered(FACTS, number), encode(&(number, fact)))
            });
            batch.put(FACTS_NOTED, encode(&(noted + facts.len() as u64)));
        }
        Ok(())
    }

    /// Oldest first, each with its number. Starting late spares the store a walk over those that are deleted.
    pub fn facts_after(&self, number: u64) -> impl Iterator<Item = Result<(u64, Fact)>> {
        self.scan(
            FACTS,
            IteratorMode::From(numbered(FACTS, number + 1).as_bytes(), Direction::Forward),
        )
    }

    /// Of a file that the node has signed. Pieces count from 0.
    pub fn evidence_piece(
        &self,
        signer: Hotkey,
        name: FileName,
        piece: u64,
    ) -> Result<Option<Vec<u8>>> {
        Ok(self.db.get(piece_key(signer, name, piece))?)
    }

    pub fn evidence_file(&self, signer: Hotkey, name: FileName) -> Result<Option<Vec<u8>>> {
        let (mut file, mut pieces) = (None::<Vec<u8>>, 0);
        while let Some(piece) = self.evidence_piece(signer, name, pieces)? {
            file.get_or_insert_default().extend(piece);
            pieces += 1;
        }
        Ok(file)
    }

    pub fn of_log<T: DeserializeOwned>(&self, signer: Hotkey, key: LogKey) -> Result<Option<T>> {
        self.get(&key.of(signer))
    }

    /// Whether it is a follower's.
    pub fn follows(&self) -> Result<bool> {
        Ok(self.get(FOLLOWS)?.unwrap_or(false))
    }

    /// What a follower's evaluators last agreed on.
    pub fn agreed(&self, campaign: CampaignId) -> Result<Option<Standing>> {
        self.get(&format!("{AGREED}{campaign}"))
    }

    /// The one that the weights follow from.
    pub fn paid_standing(&self, campaign: CampaignId) -> Result<Standing> {
        self.agreed(campaign)?
            .map_or_else(|| self.standing(campaign), Ok)
    }

    /// The campaign's commitments that a follower has seen on chain, from `first` on.
    pub fn sightings(
        &self,
        campaign: CampaignId,
        first: BlockNumber,
    ) -> impl Iterator<Item = Result<SubmissionId>> {
        let table = sightings(campaign);
        self.scan(
            &table,
            IteratorMode::From(keys::in_block(&table, first).as_bytes(), Direction::Forward),
        )
    }

    pub fn audits_due(&self) -> impl Iterator<Item = Result<AuditedVerdict>> {
        self.scan(AUDITS, IteratorMode::Start)
    }
}

impl Update<'_> {
    pub fn attested(&mut self, fact: u64) {
        self.batch.delete(numbered(FACTS, fact));
    }

    /// A head is replaced while it is read, so it stays in one piece.
    pub fn evidence_file(&mut self, signer: Hotkey, name: FileName, file: &[u8]) {
        let pieces = file.chunks(if name == FileName::Head {
            usize::MAX
        } else {
            PIECE_BYTES
        });
        (0..)
            .zip(pieces)
            .for_each(|(piece, bytes)| self.batch.put(piece_key(signer, name, piece), bytes));
    }

    pub(super) fn forget_evidence_file(&mut self, signer: Hotkey, name: FileName, file: &[u8]) {
        (0..file.len().div_ceil(PIECE_BYTES) as u64)
            .for_each(|piece| self.batch.delete(piece_key(signer, name, piece)));
    }

    pub fn of_log(&mut self, signer: Hotkey, key: LogKey, value: &impl Serialize) {
        self.put(&key.of(signer), value);
    }

    pub fn forget_log(&mut self, signer: Hotkey) {
        delete_table(&mut self.batch, &log_table(signer));
    }

    /// A node that judges for itself again forgets what others agreed on.
    pub fn follows(&mut self, follows: bool) {
        self.put(FOLLOWS, &follows);
        if !follows {
            delete_table(&mut self.batch, AGREED);
        }
    }

    pub fn agreed(&mut self, campaign: CampaignId, standing: &Standing) {
        self.put(&format!("{AGREED}{campaign}"), standing);
    }

    pub fn sighting(&mut self, campaign: CampaignId, id: SubmissionId) {
        self.put(&keys::submission(&sightings(campaign), id), &id);
    }

    pub fn audit(&mut self, claim: &AuditedVerdict, is_due: bool) {
        self.put_or_delete(&audit_key(claim), is_due.then_some(claim));
    }
}
