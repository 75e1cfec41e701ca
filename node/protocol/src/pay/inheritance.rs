//! Which campaign succeeds which, and the rule that pays a gain in only one of them.

use std::sync::Arc;

use scrutineer_config::{Campaign, CampaignId, PatchHash, SubmissionId};
use scrutineer_weights::Credit;
use serde::{Deserialize, Serialize};

use crate::pay::{Earner, Note};
use crate::standing::Standing;
use crate::submission::Submission;

/// Two measurements of one gain lie within this many times the calibrated noise of each other.
const NOISES_APART: f64 = 3.0;

/// A campaign, and one whose baseline has a patch from it. A successor's own successors count too.
#[derive(Clone, Copy)]
pub struct Lineage<'a> {
    pub parent: &'a Campaign,
    pub successor: &'a Campaign,
    pub patch: PatchHash,
}

impl<'a> Lineage<'a> {
    pub fn between(parent: &'a Campaign, successor: &'a Campaign) -> Option<Self> {
        let shared = parent
            .engine
            .inherits
            .as_ref()
            .map_or(&[][..], |inherits| inherits.patches.as_slice());
        let inherited = &successor.engine.inherits.as_ref()?.patches;
        let next = inherited.get(shared.len())?;

        let builds_on_it = parent.engine.origin_commit() == successor.engine.origin_commit()
            && shared
                .iter()
                .zip(inherited)
                .all(|(ours, theirs)| ours.hash == theirs.hash);
        // Campaigns for other models or GPUs may share an engine, and are no parents.
        let is_its_parent = match next.campaign {
            Some(named) => named == parent.id,
            None => {
                parent.model.repository == successor.model.repository
                    && parent.hardware.gpu_names == successor.hardware.gpu_names
                    && parent.hardware.gpu_count == successor.hardware.gpu_count
            }
        };
        (builds_on_it && is_its_parent).then_some(Self {
            parent,
            successor,
            patch: PatchHash(next.hash),
        })
    }

    pub fn among(campaigns: &'a [Arc<Campaign>]) -> Vec<Self> {
        let mut lineages = Vec::new();
        for parent in campaigns {
            lineages.extend(
                campaigns
                    .iter()
                    .filter_map(|other| Self::between(parent, other)),
            );
        }
        lineages
    }

    /// Whether the parent would still take submissions once the successor has opened, and could close then.
    pub fn leaves_the_parent_open(self) -> bool {
        let opening = self.successor.opens_at_block;
        opening > self.parent.opens_at_block && !self.parent.is_closed_at(opening)
    }

    /// The last submission that won with the inherited patch, by the parent's `standing`.
    pub fn winner<E>(
        self,
        standing: &Standing,
        find: impl Fn(SubmissionId) -> Result<Option<Submission>, E>,
    ) -> Result<Option<SubmissionId>, E> {
        let credited = standing.credits.iter().map(|(_, credit)| credit.submission);
        let mut winner = None;
        for id in credited.chain(standing.leader.map(|leader| leader.submission)) {
            if find(id)?.is_some_and(|submission| submission.patch_hash() == Some(self.patch)) {
                winner = winner.max(Some(id));
            }
        }
        Ok(winner)
    }

    /// Where the owner chose a patch that no winner sent, all wins before the successor's opening count as inherited.
    pub fn succession(self, winner: Option<SubmissionId>) -> Succession {
        let opening = SubmissionId {
            block: self.successor.opens_at_block,
            event: 0,
        };
        Succession {
            parent: self.parent.id,
            successor: self.successor.id,
            inherited_until: winner.unwrap_or(opening),
        }
    }
}

/// For miners: a parent counts as closed from its successor's opening, whatever its manifest says.
pub fn close_parents(mut campaigns: Vec<Campaign>) -> Vec<Campaign> {
    for successor in campaigns.clone() {
        for parent in &mut campaigns {
            if Lineage::between(parent, &successor).is_some_and(Lineage::leaves_the_parent_open) {
                parent.closes_at_block = Some(successor.opens_at_block);
            }
        }
    }
    campaigns
}

/// Where a successor's baseline parts from its parent's wins. The parent's later wins and all of the successor's are
/// gains over the same engine, so they could be the same gain. No comparison of patches could tell: a gain can be
/// written in other words, and sent with another key. So they are paid as if they were one campaign's.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Succession {
    pub parent: CampaignId,
    pub successor: CampaignId,
    /// The successor's baseline has the parent's wins up to this submission.
    pub inherited_until: SubmissionId,
}

impl Succession {
    /// Takes from `claim`, which is of `campaign`, what the other campaign pays for. `claims` are all of both.
    pub fn pay_once(&self, claim: &mut Earner, campaign: &Campaign, claims: &[Earner]) {
        if !claim.is_earning() || !self.covers(claim) {
            return;
        }
        let doubt =
            ((campaign.round.min_gain + NOISES_APART * campaign.calibration.noise) * 1e9) as u64;

        for rival in claims
            .iter()
            .filter(|it| it.campaign != campaign.id && it.is_earning() && self.covers(it))
        {
            match (claim.credit, rival.credit) {
                (Some(_), Some(_)) if claim.submission < rival.submission => {}
                (Some(mut own), Some(earlier)) => {
                    let to_beat = self.speed_over_successor(rival.campaign, earlier, claims);
                    let ahead = self
                        .speed_over_successor(campaign.id, own, claims)
                        .saturating_sub(to_beat);
                    if ahead <= doubt {
                        claim.note = Some(Note::PaidElsewhere);
                        return;
                    }
                    own.amount = own.amount.min(ahead);
                    claim.credit = Some(own);
                }
                // The `leader` rule has one seat, which passes to the successor.
                _ if campaign.id == self.parent => claim.note = Some(Note::PaidElsewhere),
                _ => {}
            }
        }
    }

    fn covers(&self, claim: &Earner) -> bool {
        claim.campaign == self.successor
            || (claim.campaign == self.parent && claim.submission > self.inherited_until)
    }

    /// ln(time of the successor's baseline / its time), in billionths.
    fn speed_over_successor(&self, campaign: CampaignId, credit: Credit, claims: &[Earner]) -> u64 {
        if campaign == self.successor {
            return credit.speed;
        }
        let inherited = claims
            .iter()
            .filter(|claim| claim.campaign == self.parent && !self.covers(claim));
        let last = inherited
            .max_by_key(|claim| claim.submission)
            .and_then(|claim| claim.credit);
        credit
            .speed
            .saturating_sub(last.map_or(0, |last| last.speed))
    }
}
