//! Who earns from one mechanism's weights, how much at a block, and why.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use scrutineer_config::{BlockNumber, Campaign, CampaignId, EmissionRule, Hotkey, SubmissionId};
use scrutineer_weights::{Credit, Share, cap_factor, credit_shares, leader_share, with_remainder};
use serde::{Deserialize, Serialize};

use crate::panel::PanelStanding;
use crate::pay::{Factors, Lineage, Succession};
use crate::standing::Standing;
use crate::swaps::Swaps;

/// All that is needed to work out one mechanism's shares at any block.
#[derive(PartialEq)]
pub struct Earners {
    mechanism: u8,
    /// Those of other mechanisms too, since a parent or a successor may pay in one.
    campaigns: Vec<Arc<Campaign>>,
    earners: Vec<Earner>,
    pub successions: Vec<Succession>,
    pub swaps: Swaps,
    /// The standings among those that are the panels'.
    pub reported: BTreeMap<CampaignId, PanelStanding>,
}

/// A winning submission: a campaign's leader, or one that has credit in it.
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

/// Why a share is not paid. With `vacant`, the campaign has no winner, and with `closed` its pay
/// has ended. With `banned` or `deregistered`, that has happened to the miner. With
/// `paid_elsewhere`, the same gain is paid in the campaign's parent or successor.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Note {
    Vacant,
    Closed,
    Banned,
    Deregistered,
    PaidElsewhere,
}

/// One earner's part in a vector, or a campaign that has no earner.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub campaign: CampaignId,
    pub submission: Option<SubmissionId>,
    pub hotkey: Option<Hotkey>,
    pub uid: Option<u16>,
    /// ln(best time before it / its time), under the `contribution` rule.
    pub credit: Option<f64>,
    /// A fraction of the whole emission.
    pub weight: f64,
    pub note: Option<Note>,
    /// `None` where there is a note, and in the records of release 819258e.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub factors: Option<Factors>,
}

/// What one earner gets in an epoch.
struct Payout {
    earner: Earner,
    /// What its campaign's rule gives it.
    by_rule: Share,
    /// The same for all of a campaign's earners.
    cap_factor: f64,
    /// With its part of the remainder.
    share: Share,
}

impl Earner {
    /// Those that a campaign's rule pays.
    fn all_in(campaign: &Campaign, standing: Standing) -> Vec<Self> {
        if campaign.emission.rule == EmissionRule::Leader {
            let leader = standing.leader.map(|leader| Self {
                campaign: campaign.id,
                submission: leader.submission,
                hotkey: leader.hotkey,
                credit: None,
                note: None,
            });
            return Vec::from_iter(leader);
        }

        let credits = standing.credits.into_iter();
        credits
            .map(|(hotkey, credit)| Self {
                campaign: campaign.id,
                submission: credit.submission,
                hotkey,
                credit: Some(credit),
                note: None,
            })
            .collect()
    }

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
        let mut earners = Vec::new();
        for (campaign, standing) in standings {
            let standing = standing.under_present_keys(&swaps);
            earners.extend(Earner::all_in(&campaign, standing));
            campaigns.push(campaign);
        }
        Self {
            mechanism,
            campaigns,
            earners,
            successions,
            swaps,
            reported: BTreeMap::new(),
        }
    }

    /// By the `reported` standings. For a campaign that has none, `own_standing` gives the standing,
    /// and `own_winner` answers as [`Lineage::winner`] does.
    pub fn of_panels<E>(
        mechanism: u8,
        campaigns: Vec<Arc<Campaign>>,
        reported: BTreeMap<CampaignId, PanelStanding>,
        swaps: Swaps,
        own_standing: impl Fn(CampaignId) -> Result<Standing, E>,
        own_winner: impl Fn(Lineage) -> Result<Option<SubmissionId>, E>,
    ) -> Result<Self, E> {
        let mut successions = Vec::new();
        for lineage in Lineage::among(&campaigns) {
            let winner = match reported.get(&lineage.parent.id) {
                Some(standing) => standing.winner_with(lineage.patch),
                None => own_winner(lineage)?,
            };
            successions.push(lineage.succession(winner));
        }

        let mut standings = Vec::new();
        for campaign in campaigns {
            let standing = match reported.get(&campaign.id) {
                Some(reported) => reported.standing(),
                None => own_standing(campaign.id)?,
            };
            standings.push((campaign, standing));
        }

        let mut earners = Self::of(mechanism, standings, successions, swaps);
        earners.reported = reported;
        Ok(earners)
    }

    /// The campaigns that pay in the mechanism.
    pub fn campaigns(&self) -> impl Iterator<Item = &Arc<Campaign>> {
        self.campaigns
            .iter()
            .filter(move |campaign| campaign.emission.mechanism == self.mechanism)
    }

    /// The panels' standings on which the mechanism's shares rest.
    pub fn reported_in_use(&self) -> BTreeMap<CampaignId, PanelStanding> {
        let mut ids = BTreeSet::from_iter(self.campaigns().map(|campaign| campaign.id));
        for succession in &self.successions {
            ids.extend([succession.parent, succession.successor]);
        }
        let mut reported = self.reported.clone();
        reported.retain(|id, _| ids.contains(id));
        reported
    }

    /// The present key of each earner in the mechanism's campaigns.
    pub fn hotkeys(&self) -> impl Iterator<Item = Hotkey> {
        self.earners
            .iter()
            .filter(move |earner| {
                self.campaigns()
                    .any(|campaign| campaign.id == earner.campaign)
            })
            .map(|earner| earner.hotkey)
    }

    /// Those, and any other that a panel may have paid at an earlier block.
    pub fn possible_hotkeys(&self) -> Vec<Hotkey> {
        let mut hotkeys = BTreeSet::from_iter(self.hotkeys());
        for campaign in self.campaigns() {
            let winners = self
                .reported
                .get(&campaign.id)
                .into_iter()
                .flat_map(|it| &it.winners);
            hotkeys
                .extend(winners.map(|it| self.swaps.present_key(it.entry.hotkey, it.submission)));
        }
        hotkeys.into_iter().collect()
    }

    /// Each earner's share in the epoch that starts at `block`.
    pub fn shares(&self, block: BlockNumber, uids: &BTreeMap<Hotkey, u16>) -> Vec<(Hotkey, Share)> {
        let paid = self.paid(block, |hotkey| uids.contains_key(&hotkey));
        paid.into_iter()
            .map(|payout| (payout.earner.hotkey, payout.share))
            .collect()
    }

    /// The same shares, with their reasons.
    pub fn parts(&self, block: BlockNumber, uid_of: impl Fn(Hotkey) -> Option<u16>) -> Vec<Part> {
        let paid = self.paid(block, |hotkey| uid_of(hotkey).is_some());
        // Shares that add up to more than the whole are scaled down together, as in the vector.
        let total = paid
            .iter()
            .map(|payout| payout.share.fraction())
            .sum::<f64>()
            .max(1.0);

        let mut parts = Vec::new();
        for campaign in self.campaigns() {
            let own: Vec<_> = paid
                .iter()
                .filter(|payout| payout.earner.campaign == campaign.id)
                .collect();
            if own.is_empty() {
                parts.push(Part::vacant(campaign.id));
            }
            for payout in own {
                let earner = payout.earner;
                let weight = payout.share.fraction() / total;
                parts.push(Part {
                    campaign: campaign.id,
                    submission: Some(earner.submission),
                    hotkey: Some(earner.hotkey),
                    uid: uid_of(earner.hotkey),
                    credit: earner.credit.map(Credit::value),
                    weight,
                    note: earner.note,
                    factors: payout.factors(campaign, block, weight),
                });
            }
        }
        parts
    }

    /// Each of the mechanism's earners, with its share. One that has a note gets nothing.
    fn paid(&self, block: BlockNumber, is_registered: impl Fn(Hotkey) -> bool) -> Vec<Payout> {
        let in_force = self.in_force_at(block);
        let mut payouts = Vec::new();
        let mut earned = Vec::new();
        for campaign in self.campaigns() {
            let own = self.paid_once_in(campaign, &in_force);
            let shares = shares_by_rule(campaign, &own, block);
            let cap_factor = cap_factor(&campaign.emission, &paid_credits(&own), block);
            for (mut earner, mut share) in own.into_iter().zip(shares) {
                if earner.note.is_none() && !is_registered(earner.hotkey) {
                    earner.note = Some(Note::Deregistered);
                    share = Share::NONE;
                }
                payouts.push(Payout {
                    earner,
                    by_rule: share,
                    cap_factor,
                    share,
                });
                earned.push((share, campaign.emission.remainder));
            }
        }

        for (payout, share) in payouts.iter_mut().zip(with_remainder(&earned)) {
            payout.share = share;
        }
        payouts
    }

    /// A campaign's earners, less what a parent or a successor pays for the same gain.
    fn paid_once_in(&self, campaign: &Campaign, in_force: &[Earner]) -> Vec<Earner> {
        let mut own = in_force.to_vec();
        own.retain(|earner| earner.campaign == campaign.id);
        for succession in &self.successions {
            for earner in &mut own {
                succession.pay_once(earner, campaign, in_force);
            }
        }
        own
    }

    /// All earners, with a note on those that their own campaign does not pay at `block`.
    fn in_force_at(&self, block: BlockNumber) -> Vec<Earner> {
        let mut earners = self.earners.clone();
        for campaign in &self.campaigns {
            let own = earners
                .iter_mut()
                .filter(|earner| earner.campaign == campaign.id);
            for earner in own {
                if !campaign.pays_at(block) {
                    earner.note = Some(Note::Closed);
                } else if self.swaps.ban_on(campaign, earner.hotkey, block).is_some() {
                    earner.note = Some(Note::Banned);
                }
            }
        }
        earners
    }
}

impl Payout {
    /// Those that make `weight` of its credit. `None` if it is not paid.
    fn factors(&self, campaign: &Campaign, block: BlockNumber, weight: f64) -> Option<Factors> {
        if self.earner.note.is_some() {
            return None;
        }
        let mut factors = Factors::of(&campaign.emission, self.earner.submission, block);
        factors.cap_factor = self.cap_factor;
        if self.by_rule != Share::NONE {
            factors.scale = weight / self.by_rule.fraction();
        }
        Some(factors)
    }
}

impl Part {
    fn vacant(campaign: CampaignId) -> Self {
        Self {
            campaign,
            submission: None,
            hotkey: None,
            uid: None,
            credit: None,
            weight: 0.0,
            note: Some(Note::Vacant),
            factors: None,
        }
    }
}

/// The mechanisms in which the campaigns pay.
pub fn mechanisms(campaigns: &[Arc<Campaign>]) -> BTreeSet<u8> {
    campaigns
        .iter()
        .map(|campaign| campaign.emission.mechanism)
        .collect()
}

/// Those of one campaign's earners that count towards its cap.
fn paid_credits(earners: &[Earner]) -> Vec<Credit> {
    earners
        .iter()
        .filter(|earner| earner.note.is_none())
        .filter_map(|earner| earner.credit)
        .collect()
}

/// What each of one campaign's earners earns by its rule.
fn shares_by_rule(campaign: &Campaign, earners: &[Earner], block: BlockNumber) -> Vec<Share> {
    let credits = paid_credits(earners);

    // There is one of these for each credit that is paid, in the earners' order.
    let mut credited = credit_shares(&campaign.emission, &credits, block).into_iter();
    let shares = earners
        .iter()
        .map(|earner| match (earner.note, earner.credit) {
            (Some(_), _) => Share::NONE,
            (None, Some(_)) => credited.next().unwrap_or(Share::NONE),
            (None, None) => leader_share(&campaign.emission, earner.submission.block, block),
        });
    shares.collect()
}
