//! Who has a claim on one mechanism's weights, how large it is at a block, and why.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use scrutineer_config::{BlockNumber, Campaign, CampaignId, EmissionRule, Hotkey, SubmissionId};
use scrutineer_weights::{Credit, Share, credit_shares, leader_share, with_remainder};
use serde::{Deserialize, Serialize};

use crate::pay::Succession;
use crate::standing::Standing;
use crate::swaps::Swaps;

#[derive(PartialEq)]
pub struct Earners {
    mechanism: u8,
    /// Those of other mechanisms too, since a parent or a successor may pay in one.
    campaigns: Vec<Arc<Campaign>>,
    claims: Vec<Earner>,
    pub successions: Vec<Succession>,
    pub swaps: Swaps,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Earner {
    pub campaign: CampaignId,
    pub submission: SubmissionId,
    /// The key that its miner has now.
    pub hotkey: Hotkey,
    /// `None` under the `leader` rule.
    pub credit: Option<Credit>,
    pub note: Option<Note>,
}

/// Why a share is not paid.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Note {
    Vacant,
    Closed,
    Banned,
    Deregistered,
    PaidElsewhere,
}

/// One claim's part in a vector, or a campaign that has none.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub campaign: CampaignId,
    pub submission: Option<SubmissionId>,
    pub hotkey: Option<Hotkey>,
    pub uid: Option<u16>,
    /// ln(best time before it / its time), under the `contribution` rule.
    pub credit: Option<f64>,
    /// Of the whole emission.
    pub weight: f64,
    pub note: Option<Note>,
}

impl Earner {
    pub fn is_earning(&self) -> bool {
        self.note.is_none() && self.credit.is_none_or(|credit| credit.amount > 0)
    }
}

impl Earners {
    pub fn of(
        mechanism: u8,
        standings: Vec<(Arc<Campaign>, Standing)>,
        successions: Vec<Succession>,
        swaps: Swaps,
    ) -> Self {
        let mut campaigns = Vec::new();
        let mut claims = Vec::new();
        for (campaign, standing) in standings {
            let Standing { leader, credits } = standing.under_present_keys(&swaps);
            let winners = if campaign.emission.rule == EmissionRule::Leader {
                Vec::from_iter(leader.map(|leader| (leader.hotkey, leader.submission, None)))
            } else {
                Vec::from_iter(
                    credits
                        .into_iter()
                        .map(|(hotkey, credit)| (hotkey, credit.submission, Some(credit))),
                )
            };
            for (hotkey, submission, credit) in winners {
                claims.push(Earner {
                    campaign: campaign.id,
                    submission,
                    hotkey,
                    credit,
                    note: None,
                });
            }
            campaigns.push(campaign);
        }
        Self {
            mechanism,
            campaigns,
            claims,
            successions,
            swaps,
        }
    }

    /// Those that pay in the mechanism.
    pub fn campaigns(&self) -> impl Iterator<Item = &Arc<Campaign>> {
        self.campaigns
            .iter()
            .filter(move |campaign| campaign.emission.mechanism == self.mechanism)
    }

    pub fn hotkeys(&self) -> impl Iterator<Item = Hotkey> {
        let own = self
            .claims
            .iter()
            .filter(move |claim| self.campaigns().any(|it| it.id == claim.campaign));
        own.map(|claim| claim.hotkey)
    }

    /// In the epoch that starts at `block`.
    pub fn shares(&self, block: BlockNumber, uids: &BTreeMap<Hotkey, u16>) -> Vec<(Hotkey, Share)> {
        let paid = self.paid(block, |hotkey| uids.contains_key(&hotkey));
        paid.into_iter()
            .map(|(claim, share)| (claim.hotkey, share))
            .collect()
    }

    /// The same shares, with their reasons.
    pub fn parts(&self, block: BlockNumber, uid_of: impl Fn(Hotkey) -> Option<u16>) -> Vec<Part> {
        let paid = self.paid(block, |hotkey| uid_of(hotkey).is_some());
        let total = paid
            .iter()
            .map(|(_, share)| share.fraction())
            .sum::<f64>()
            .max(1.0);

        let mut parts = Vec::new();
        for campaign in self.campaigns() {
            let own = Vec::from_iter(
                paid.iter()
                    .filter(|(claim, _)| claim.campaign == campaign.id),
            );
            if own.is_empty() {
                parts.push(Part::vacant(campaign.id));
            }
            parts.extend(own.into_iter().map(|(claim, share)| Part {
                campaign: campaign.id,
                submission: Some(claim.submission),
                hotkey: Some(claim.hotkey),
                uid: uid_of(claim.hotkey),
                credit: claim.credit.map(|credit| credit.amount as f64 / 1e9),
                weight: share.fraction() / total,
                note: claim.note,
            }));
        }
        parts
    }

    /// Each of the mechanism's claims, with its share. One that has a note gets nothing.
    fn paid(
        &self,
        block: BlockNumber,
        is_registered: impl Fn(Hotkey) -> bool,
    ) -> Vec<(Earner, Share)> {
        let in_force = self.in_force_at(block);
        let mut claims = Vec::new();
        let mut earned = Vec::new();
        for campaign in self.campaigns() {
            let mut own = Vec::from_iter(
                in_force
                    .iter()
                    .copied()
                    .filter(|claim| claim.campaign == campaign.id),
            );
            for succession in &self.successions {
                own.iter_mut()
                    .for_each(|claim| succession.pay_once(claim, campaign, &in_force));
            }

            let shares = shares(campaign, &own, block);
            for (mut claim, mut share) in own.into_iter().zip(shares) {
                if claim.note.is_none() && !is_registered(claim.hotkey) {
                    claim.note = Some(Note::Deregistered);
                    share = Share::NONE;
                }
                claims.push(claim);
                earned.push((share, campaign.emission.remainder));
            }
        }
        claims.into_iter().zip(with_remainder(&earned)).collect()
    }

    /// All claims, with a note on those that their own campaign does not pay at `block`.
    fn in_force_at(&self, block: BlockNumber) -> Vec<Earner> {
        let mut claims = self.claims.clone();
        for campaign in &self.campaigns {
            for claim in claims
                .iter_mut()
                .filter(|claim| claim.campaign == campaign.id)
            {
                if !campaign.pays_at(block) {
                    claim.note = Some(Note::Closed);
                } else if self.swaps.ban_on(campaign, claim.hotkey, block).is_some() {
                    claim.note = Some(Note::Banned);
                }
            }
        }
        claims
    }
}

impl Part {
    fn vacant(campaign: CampaignId) -> Self {
        let note = Some(Note::Vacant);
        Self {
            campaign,
            submission: None,
            hotkey: None,
            uid: None,
            credit: None,
            weight: 0.0,
            note,
        }
    }
}

/// Those in which the campaigns pay.
pub fn mechanisms(campaigns: &[Arc<Campaign>]) -> BTreeSet<u8> {
    campaigns
        .iter()
        .map(|campaign| campaign.emission.mechanism)
        .collect()
}

/// What each of one campaign's claims earns by its rule.
fn shares(campaign: &Campaign, claims: &[Earner], block: BlockNumber) -> Vec<Share> {
    let credits = Vec::from_iter(
        claims
            .iter()
            .filter(|claim| claim.note.is_none())
            .filter_map(|claim| claim.credit),
    );
    let mut credited = credit_shares(&campaign.emission, &credits, block).into_iter();
    let shares = claims.iter().map(|claim| match (claim.note, claim.credit) {
        (Some(_), _) => Share::NONE,
        (None, Some(_)) => credited.next().unwrap_or(Share::NONE),
        (None, None) => leader_share(&campaign.emission, claim.submission.block, block),
    });
    shares.collect()
}
