//! A log's campaigns and totals, and the rules for a manifest that enters it.

use std::collections::BTreeMap;

use scrutineer_config::{BlockNumber, Campaign, CampaignId, Digest, Hotkey, SubmissionId};
use serde::{Deserialize, Serialize};

use super::rebased_tries::StatedTry;
use super::{Dispute, Fault, Head, Vector, require};
use crate::home::Home;
use crate::standing::Standing;

/// The part of a log that does not grow with its submissions.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Summary {
    pub signer: Hotkey,
    pub chain: Home,
    pub bundles: u64,
    /// The digest of the last bundle.
    pub newest: Option<Digest>,
    /// The freshest head that the bundles have been found to match.
    pub head: Option<Head>,
    /// Set once its signer has been seen to sign two different logs, which part at or before this
    /// bundle.
    pub forked_at: Option<u64>,
    /// The `next_block` of its first bundle of format 2. While it is `None`, the bundles are of
    /// format 1. So are all those of a summary that release 819258e saved, which lacks the field.
    #[serde(default)]
    pub upgraded_at: Option<BlockNumber>,
    pub campaigns: BTreeMap<CampaignId, KnownCampaign>,
    pub submissions: u64,
    /// How many rounds have a verdict that is taken as stated.
    pub carried_over: u64,
    pub audits: u64,
    /// How many of those have a finding that is taken as stated.
    #[serde(default)]
    pub audits_carried_over: u64,
    pub disputes: Vec<Dispute>,
    /// By mechanism, the newest vector that was signed.
    pub vectors: BTreeMap<u8, Vector>,
    /// By mechanism, the newest vector that the chain showed.
    pub read_back: BTreeMap<u8, Vector>,
}

/// What a log establishes about one campaign.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct KnownCampaign {
    pub terms: Campaign,
    pub manifest_hash: Digest,
    /// Verdicts rest on its schedule for the blocks before this one.
    pub used_until: BlockNumber,
    /// Every commitment that a follower saw on chain before this block has been found in the log.
    pub checked_until: BlockNumber,
    pub rounds: u64,
    /// Whether any of its rounds is not a screen.
    #[serde(default)]
    pub has_raced: bool,
    pub standing: Standing,
    /// For each submission that has ever won a round, the validator that measured that round.
    pub measured_by: BTreeMap<SubmissionId, Hotkey>,
    /// How many alignments it has had,
    #[serde(default)]
    pub alignments: u64,
    /// and how many winners those have taken over from the panel, at credits that are only stated.
    #[serde(default)]
    pub adopted: u64,
    /// For each winner, the highest amount of credit that it has ever had.
    #[serde(default)]
    highest_credits: BTreeMap<SubmissionId, u64>,
    /// The payment of each [late retry](crate::late_retry) that it has accepted, outside rebased
    /// tries.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) late_retries: Vec<(BlockNumber, u32)>,
    /// At most one for each payment.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) rebased_tries: Vec<StatedTry>,
}

impl KnownCampaign {
    fn unused(terms: Campaign) -> Self {
        Self {
            manifest_hash: terms.manifest_hash(),
            terms,
            used_until: BlockNumber(0),
            checked_until: BlockNumber(0),
            rounds: 0,
            has_raced: false,
            standing: Standing::default(),
            measured_by: BTreeMap::new(),
            alignments: 0,
            adopted: 0,
            highest_credits: BTreeMap::new(),
            late_retries: Vec::new(),
            rebased_tries: Vec::new(),
        }
    }

    pub(super) fn set_standing(&mut self, standing: Standing) {
        for (_, credit) in self.standing.credits.iter().chain(&standing.credits) {
            let highest = self.highest_credits.entry(credit.submission).or_default();
            *highest = credit.amount.max(*highest);
        }
        self.standing = standing;
    }

    /// `None` for a submission that has never won.
    pub(super) fn highest_credit(&self, id: SubmissionId) -> Option<u64> {
        let mut credits = self.standing.credits.iter().map(|(_, credit)| credit);
        let present = credits.find(|it| it.submission == id).map(|it| it.amount);
        present.max(self.highest_credits.get(&id).copied())
    }

    /// In a round or by an alignment, and whether or not it is still a winner.
    pub(crate) fn has_ever_won(&self, id: SubmissionId) -> bool {
        self.measured_by.contains_key(&id) || self.highest_credit(id).is_some()
    }

    pub fn late_retries_on(&self, payment: (BlockNumber, u32)) -> usize {
        let retries = self.late_retries.iter().filter(|it| **it == payment);
        retries.count()
    }

    /// Whether a verdict rests on a block since its opening.
    fn is_in_use(&self) -> bool {
        self.used_until > self.terms.opens_at_block
    }

    /// Notes that a verdict rests on its schedule at `block`.
    pub(super) fn note_use_at(&mut self, block: BlockNumber) {
        self.used_until = self.used_until.max(block.next());
    }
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
            upgraded_at: None,
            campaigns: BTreeMap::new(),
            submissions: 0,
            carried_over: 0,
            audits: 0,
            audits_carried_over: 0,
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

    /// Whether it has a bundle of format 2. Until then, all its verdicts are taken as stated.
    pub fn has_upgraded(&self) -> bool {
        self.upgraded_at.is_some()
    }

    /// Whether the log is unforked, and ends just where its head says. Half-way between two heads,
    /// a log shows a past that its signer has left behind.
    pub fn is_at_its_head(&self) -> bool {
        let bundles_in_head = self.head.as_ref().map(|head| head.bundles);
        self.forked_at.is_none() && bundles_in_head == Some(self.bundles)
    }

    /// Whether it has judged the campaign by these very terms, as far as it goes.
    pub fn has_terms_of(&self, campaign: &Campaign, manifest_hash: Digest) -> bool {
        let Some(known) = self.campaigns.get(&campaign.id) else {
            return false;
        };
        let complete_until = self.stated_complete_until(campaign.id).unwrap_or_default();
        let until = complete_until.max(known.used_until);
        known.manifest_hash == manifest_hash && known.terms.has_same_past(campaign, until)
    }

    /// The block before which it holds all of a campaign's commitments, if it has judged them by
    /// these very terms.
    pub fn complete_until(
        &self,
        campaign: &Campaign,
        manifest_hash: Digest,
    ) -> Option<BlockNumber> {
        let until = self.stated_complete_until(campaign.id)?;
        self.has_terms_of(campaign, manifest_hash).then_some(until)
    }

    fn stated_complete_until(&self, id: CampaignId) -> Option<BlockNumber> {
        self.head.as_ref()?.complete_until.get(&id).copied()
    }

    /// A manifest may change freely until it is in use. After that its terms and its past are
    /// fixed.
    pub(super) fn apply_campaign(&mut self, manifest: &Campaign) -> Result<(), Fault> {
        // The rules trust a manifest's figures to be in their ranges, which only parsing checks.
        let text = serde_json::to_string(manifest).map_err(Fault::wrong)?;
        Campaign::parse(&text, "its manifest".as_ref()).map_err(Fault::wrong)?;

        match self.campaigns.get_mut(&manifest.id) {
            Some(known) if known.is_in_use() => {
                require(
                    known.manifest_hash == manifest.manifest_hash(),
                    "its terms change after it opened",
                )?;
                require(
                    known.terms.has_same_past(manifest, known.used_until),
                    "its schedule changes in the past",
                )?;
                known.terms = manifest.clone();
            }
            _ => {
                let known = KnownCampaign::unused(manifest.clone());
                self.campaigns.insert(manifest.id, known);
            }
        }
        Ok(())
    }
}

fn no_manifest(id: CampaignId) -> Fault {
    Fault::wrong(format!("campaign {id} has no manifest in the log"))
}
