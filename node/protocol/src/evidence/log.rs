//! What one signer's evidence establishes so far. Each entry is checked against it, and changes it whole or not at all.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use scrutineer_chain_types::{Commitment, Transfer, Usage};
use scrutineer_config::{
    BlockNumber, Campaign, CampaignId, Digest, Hotkey, Position, SubmissionId,
};
use scrutineer_report::Reason;
use scrutineer_weights::weight_vector;
use serde::{Deserialize, Serialize};

use super::{
    Committed, Dispute, Entry, Fault, Head, Identity, Intake, Progress, SavedLog, Unreadable,
    Unsaved, Vector, require,
};
use crate::home::Home;
use crate::pay::{Earners, Lineage, Succession};
use crate::standing::Standing;
use crate::submission::{Binding, Event, Logged, Submission};
use crate::swaps::Swaps;

/// The part of a log that does not grow with its submissions.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Summary {
    pub signer: Hotkey,
    pub chain: Home,
    pub bundles: u64,
    pub newest: Option<Digest>,
    /// The freshest that has been borne out.
    pub head: Option<Head>,
    /// Once its signer has been seen to fork it.
    pub forked_at: Option<u64>,
    pub campaigns: BTreeMap<CampaignId, KnownCampaign>,
    pub submissions: u64,
    pub carried_over: u64,
    pub audits: u64,
    pub disputes: Vec<Dispute>,
    /// By mechanism: the newest that was signed, and the newest that the chain showed.
    pub vectors: BTreeMap<u8, Vector>,
    pub read_back: BTreeMap<u8, Vector>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct KnownCampaign {
    pub terms: Campaign,
    pub manifest_hash: Digest,
    /// Verdicts rest on its schedule for the blocks before this one.
    pub used_until: BlockNumber,
    /// A follower has found every commitment that it saw before this block.
    pub checked_until: BlockNumber,
    pub rounds: u64,
    pub standing: Standing,
    /// Whose round each winner won in.
    pub measured_by: BTreeMap<SubmissionId, Hotkey>,
}

impl Summary {
    pub fn empty(signer: Hotkey, chain: Home) -> Self {
        Self {
            signer,
            chain,
            bundles: 0,
            newest: None,
            head: None,
            forked_at: None,
            campaigns: BTreeMap::new(),
            submissions: 0,
            carried_over: 0,
            audits: 0,
            disputes: Vec::new(),
            vectors: BTreeMap::new(),
            read_back: BTreeMap::new(),
        }
    }

    pub fn campaign(&self, id: CampaignId) -> Result<&KnownCampaign, Fault> {
        self.campaigns.get(&id).ok_or_else(|| no_manifest(id))
    }

    pub(super) fn campaign_mut(&mut self, id: CampaignId) -> Result<&mut KnownCampaign, Fault> {
        self.campaigns.get_mut(&id).ok_or_else(|| no_manifest(id))
    }

    pub fn rounds(&self) -> u64 {
        self.campaigns.values().map(|known| known.rounds).sum()
    }

    /// Half-way between two heads, a log shows a past that its signer has left behind.
    pub fn is_at_its_head(&self) -> bool {
        self.forked_at.is_none()
            && self
                .head
                .as_ref()
                .is_some_and(|head| head.bundles == self.bundles)
    }

    /// The block before which it holds all of a campaign's commitments, if it has judged them by these very terms.
    pub fn complete_until(
        &self,
        campaign: &Campaign,
        manifest_hash: Digest,
    ) -> Option<BlockNumber> {
        let (known, until) = (
            self.campaigns.get(&campaign.id)?,
            *self.head.as_ref()?.complete_until.get(&campaign.id)?,
        );
        let is_same = known
            .terms
            .has_same_past(campaign, until.max(known.used_until));
        (known.manifest_hash == manifest_hash && is_same).then_some(until)
    }
}

fn no_manifest(id: CampaignId) -> Fault {
    Fault::wrong(format!("campaign {id} has no manifest in the log"))
}

pub struct Log {
    pub summary: Summary,
    pub swaps: Swaps,
    /// The block at which its signer began to note swaps, by the bundles that were read since the
    /// log was loaded.
    pub has_every_swap_from: Option<BlockNumber>,
    /// `None` for a log that is never saved. Then `unsaved` holds everything.
    saved: Option<Box<dyn SavedLog>>,
    unsaved: Unsaved,
}

impl Log {
    /// An empty log that stays in memory.
    pub fn new(signer: Hotkey, chain: Home) -> Self {
        Self {
            summary: Summary::empty(signer, chain),
            swaps: Swaps::default(),
            has_every_swap_from: None,
            saved: None,
            unsaved: Unsaved::default(),
        }
    }

    /// A log that goes on from where it was last saved.
    pub fn resume(summary: Summary, swaps: Swaps, saved: Box<dyn SavedLog>) -> Self {
        Self {
            summary,
            swaps,
            has_every_swap_from: None,
            saved: Some(saved),
            unsaved: Unsaved::default(),
        }
    }

    /// The caller must save it, with the summary. If that fails, the log must be loaded again.
    pub fn take_unsaved(&mut self) -> Unsaved {
        std::mem::take(&mut self.unsaved)
    }

    fn find<T: Clone>(
        &self,
        unsaved: Option<&T>,
        look_up: impl FnOnce(&dyn SavedLog) -> Result<Option<T>, Unreadable>,
    ) -> Result<Option<T>, Unreadable> {
        match (unsaved, &self.saved) {
            (None, Some(saved)) => look_up(saved.as_ref()),
            _ => Ok(unsaved.cloned()),
        }
    }

    pub fn submission(&self, id: SubmissionId) -> Result<Option<Submission>, Unreadable> {
        self.find(self.unsaved.submissions.get(&id), |saved| {
            saved.submission(id)
        })
    }

    pub fn known_submission(&self, id: SubmissionId) -> Result<Submission, Fault> {
        self.submission(id)?
            .ok_or_else(|| Fault::wrong(format!("submission {id} has no intake in the log")))
    }

    /// Whether it holds a verdict of intake on a commitment. One from before the campaign came to open earlier is none.
    pub fn accounts_for(&self, id: SubmissionId) -> Result<bool, Unreadable> {
        let Some(submission) = self.submission(id)? else {
            return Ok(false);
        };
        let terms = self
            .summary
            .campaigns
            .get(&submission.campaign)
            .map(|known| &known.terms);
        let was_open = terms
            .is_some_and(|terms| terms.opens_at_block <= id.block && !terms.is_closed_at(id.block));
        Ok(!was_open
            || submission
                .last()
                .failure()
                .is_none_or(|failure| failure.reason != Reason::CampaignNotOpen))
    }

    /// Those that have changed since the log was last saved, in chain order.
    pub fn unsaved_submissions(&self) -> impl Iterator<Item = &Submission> {
        self.unsaved.submissions.values()
    }

    pub fn binding(&self, payment: (BlockNumber, u32)) -> Result<Option<Binding>, Unreadable> {
        self.find(self.unsaved.bindings.get(&payment), |saved| {
            saved.binding(payment)
        })
    }

    /// Those that the reader's own node has kept from a block, which spares it an archive.
    pub fn kept_transfers(&self, block: BlockNumber) -> Result<Vec<Transfer>, Unreadable> {
        match &self.saved {
            Some(saved) => saved.transfers(block),
            None => Ok(Vec::new()),
        }
    }

    pub fn vector(&self, number: u64) -> Result<Option<Vector>, Unreadable> {
        self.find(self.unsaved.vectors.get(&number), |saved| {
            saved.vector(number)
        })
    }

    pub fn digest(&self, bundle: u64) -> Result<Option<Digest>, Unreadable> {
        self.find(self.unsaved.digests.get(&bundle), |saved| {
            saved.digest(bundle)
        })
    }

    pub(super) fn keep(&mut self, submission: Submission) {
        self.unsaved.submissions.insert(submission.id, submission);
    }

    /// Ends a bundle whose entries have all been applied.
    pub fn close_bundle(&mut self, digest: Digest) {
        (self.summary.bundles, self.summary.newest) = (self.summary.bundles + 1, Some(digest));
        self.unsaved.digests.insert(self.summary.bundles, digest);
    }

    /// The block and the time are the bundle's.
    pub fn apply(&mut self, entry: &Entry, block: BlockNumber, unix_ms: u64) -> Result<(), Fault> {
        match entry {
            Entry::Campaign(manifest) => self.apply_campaign(manifest),
            Entry::Swap(swap) => {
                self.unsaved
                    .swaps
                    .extend(self.swaps.insert(*swap).then_some(*swap));
                Ok(())
            }
            Entry::Intake(intake) => self.apply_intake(intake),
            Entry::Progress(progress) => self.apply_progress(progress),
            Entry::Round(record) => self.apply_round(record, unix_ms),
            Entry::Vector(vector) => self.apply_vector(vector),
            Entry::ReadBack { vector, .. } => self.apply_read_back(*vector),
            Entry::Audit(record) => self.apply_audit(record, block),
        }
        .map_err(|fault| fault.within(entry))
    }

    fn apply_campaign(&mut self, manifest: &Campaign) -> Result<(), Fault> {
        // The rules trust a manifest's figures to be in their ranges, which only parsing checks.
        let text = serde_json::to_string(manifest).map_err(Fault::wrong)?;
        let (terms, manifest_hash) = (manifest.clone(), manifest.manifest_hash());
        Campaign::parse(&text, "its manifest".as_ref()).map_err(Fault::wrong)?;
        let (used_until, checked_until, rounds, standing, measured_by) = Default::default();
        let mut now = KnownCampaign {
            terms,
            manifest_hash,
            used_until,
            checked_until,
            rounds,
            standing,
            measured_by,
        };
        let before = self.summary.campaigns.get(&manifest.id);
        if let Some(before) =
            before.filter(|before| before.used_until > before.terms.opens_at_block)
        {
            require(
                before.manifest_hash == manifest_hash,
                "its terms change after it opened",
            )?;
            require(
                before.terms.has_same_past(manifest, before.used_until),
                "its schedule changes in the past",
            )?;
            now = KnownCampaign {
                terms: now.terms,
                ..before.clone()
            };
        }
        self.summary.campaigns.insert(manifest.id, now);
        Ok(())
    }

    fn apply_intake(&mut self, intake: &Intake) -> Result<(), Fault> {
        let Intake {
            identity:
                Identity {
                    submission: id,
                    hotkey,
                    commitment,
                    payment,
                },
            campaign,
            unix_ms,
            ..
        } = *intake;
        let earlier = self.submission(id)?;
        // A refused one is read again if its campaign comes to open earlier.
        require(
            earlier.as_ref().is_none_or(Submission::was_refused),
            "it was accepted before",
        )?;
        let full = commitment.map(
            |Committed {
                 baseline_commit,
                 patch_hash,
                 cited_payment: payment,
             }| Commitment {
                campaign_id: campaign,
                baseline_commit,
                patch_hash,
                retrieval_url: String::new(),
                payment,
            },
        );
        let mut submission = Submission::new(id, campaign, hotkey, full, unix_ms);
        submission.payment = payment;
        match &intake.refusal {
            Some(refusal) => {
                require(payment.is_none(), "it is refused, and binds a payment")?;
                submission
                    .append(Event::Rejected(refusal.clone()), unix_ms)
                    .map_err(Fault::wrong)?;
            }
            None => self.check_acceptance(intake)?,
        }
        let known = self.summary.campaign_mut(campaign)?;
        known.used_until = known.used_until.max(id.block.next());
        self.summary.submissions += u64::from(earlier.is_none());
        self.unsaved.bindings.extend(payment.zip(intake.binding()));
        self.keep(submission);
        Ok(())
    }

    /// The rules of intake that need no chain.
    fn check_acceptance(&self, intake: &Intake) -> Result<(), Fault> {
        let Identity {
            submission: SubmissionId { block, .. },
            hotkey,
            commitment,
            payment,
        } = intake.identity;
        let campaign = &self.summary.campaign(intake.campaign)?.terms;
        let commitment =
            commitment.ok_or_else(|| Fault::wrong("it is accepted with no commitment"))?;
        let is_open = block >= campaign.opens_at_block
            && !campaign.is_closed_at(payment.map_or(block, |paid| paid.0));
        let swaps = self.swaps.before(intake.identity.submission);
        let is_banned = swaps.ban_on(campaign, hotkey, block).is_some();
        require(
            is_open && !is_banned,
            "it is accepted, though banned or out of time",
        )?;
        require(
            commitment.baseline_commit == campaign.engine.baseline_commit,
            "it is accepted for another baseline",
        )?;
        require(
            campaign.fee_at(block).is_some() == payment.is_some(),
            "its payment is at odds with the fee",
        )?;
        let Some(payment) = payment else {
            return Ok(());
        };
        let is_cited = |cited: Position| cited.block == payment.0 && cited.block <= block;
        require(
            commitment.cited_payment.is_some_and(is_cited),
            "its payment is not the earlier one that it cites",
        )?;
        let wanted = Binding {
            campaign: campaign.id,
            hotkey,
            patch_hash: commitment.patch_hash,
        };
        let usage = swaps.usage(payment, self.binding(payment)?, wanted);
        require(
            usage != Usage::OtherPatch,
            "its payment is bound to another patch",
        )
    }

    fn apply_progress(
        &mut self,
        Progress {
            submission,
            fingerprint,
            events,
        }: &Progress,
    ) -> Result<(), Fault> {
        let mut submission = self.known_submission(*submission)?;
        for Logged { unix_ms, event } in events {
            require(
                !event.is_of_a_round(submission.last()),
                "only a round can bring one of its events",
            )?;
            submission
                .append(event.clone(), *unix_ms)
                .map_err(Fault::wrong)?;
            require(
                !submission.was_refused(),
                "it is refused after intake accepted it",
            )?;
        }
        submission.fingerprint = *fingerprint;
        self.keep(submission);
        Ok(())
    }

    fn apply_vector(&mut self, vector: &Vector) -> Result<(), Fault> {
        let is_each_once = BTreeSet::from_iter(&vector.campaigns).len() == vector.campaigns.len();
        let known = vector
            .campaigns
            .iter()
            .map(|id| self.summary.campaign(*id))
            .collect::<Result<Vec<_>, _>>()?;
        let is_paying = known
            .iter()
            .all(|known| known.terms.emission.mechanism == vector.mechanism);
        require(
            is_each_once && is_paying,
            "it counts a campaign twice, or one of another mechanism",
        )?;
        vector
            .successions
            .iter()
            .try_for_each(|succession| self.check_succession(succession))?;

        let shares = self
            .claims_of(vector)?
            .shares(vector.epoch_start, &vector.uids);
        let weights = weight_vector(&shares, &vector.uids, vector.burn);
        require(
            weights == vector.weights,
            "it does not follow from the rounds before it",
        )?;
        self.summary
            .vectors
            .insert(vector.mechanism, vector.clone());
        self.unsaved.vectors.insert(vector.number, vector.clone());
        Ok(())
    }

    fn check_succession(&self, stated: &Succession) -> Result<(), Fault> {
        let parent = self.summary.campaign(stated.parent)?;
        let successor = self.summary.campaign(stated.successor)?;
        let lineage = Lineage::between(&parent.terms, &successor.terms);
        let lineage = lineage.ok_or_else(|| {
            Fault::wrong("it names a successor that inherits nothing of its parent")
        })?;
        let winner = lineage.winner(&parent.standing, |id| self.submission(id))?;
        require(
            lineage.succession(winner) == *stated,
            "it misstates which wins a successor inherits",
        )
    }

    fn claims_of(&self, vector: &Vector) -> Result<Earners, Fault> {
        let mut ids = BTreeSet::from_iter(vector.campaigns.iter().copied());
        ids.extend(
            vector
                .successions
                .iter()
                .flat_map(|succession| [succession.parent, succession.successor]),
        );
        let mut standings = Vec::new();
        for id in ids {
            let known = self.summary.campaign(id)?;
            standings.push((Arc::new(known.terms.clone()), known.standing.clone()));
        }

        // The log may have swaps that came after the vector was made, but none from before its epoch can be left out.
        let swaps = self.swaps.until(
            vector
                .swaps_until
                .unwrap_or_default()
                .max(vector.epoch_start),
        );
        Ok(Earners::of(
            vector.mechanism,
            standings,
            vector.successions.clone(),
            swaps,
        ))
    }

    fn apply_read_back(&mut self, number: u64) -> Result<(), Fault> {
        let vector = self
            .vector(number)?
            .ok_or_else(|| Fault::wrong("it is not in the log"))?;
        self.summary.read_back.insert(vector.mechanism, vector);
        Ok(())
    }
}
