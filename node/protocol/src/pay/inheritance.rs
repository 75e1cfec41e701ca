//! Which campaign succeeds which, and the rule that pays a gain in only one of them.

use std::sync::Arc;

use scrutineer_config::{Campaign, CampaignId, PatchHash, SubmissionId};
use scrutineer_weights::{Credit, Stack, Tree};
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
    /// Those that the successor's manifest names, where the patch is a whole tree of the parent's.
    pub winners: &'a [SubmissionId],
}

impl<'a> Lineage<'a> {
    /// `None` unless `successor` has all the patches that `parent` inherits, and then one of the
    /// parent's own.
    pub fn between(parent: &'a Campaign, successor: &'a Campaign) -> Option<Self> {
        let shared = match &parent.engine.inherits {
            Some(inherits) => inherits.patches.as_slice(),
            None => &[],
        };
        let inherited = &successor.engine.inherits.as_ref()?.patches;
        let next = inherited.get(shared.len())?;

        let has_same_origin = parent.engine.origin_commit() == successor.engine.origin_commit();
        let has_shared_patches = shared
            .iter()
            .zip(inherited)
            .all(|(ours, theirs)| ours.hash == theirs.hash);
        // Campaigns for other models or GPUs may share an engine, and are no parents.
        let is_its_parent = match next.campaign {
            Some(named) => named == parent.id,
            None => have_same_model_and_gpus(parent, successor),
        };

        (has_same_origin && has_shared_patches && is_its_parent).then_some(Self {
            parent,
            successor,
            patch: PatchHash(next.hash),
            winners: &next.winners,
        })
    }

    /// Every pair of a parent and a successor.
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

    /// Whether the parent would still take submissions once the successor has opened, and could
    /// close then.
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
        let mut winner = None;
        for id in standing.winners() {
            let patch = find(id)?.and_then(|submission| submission.patch_hash());
            if patch == Some(self.patch) {
                winner = winner.max(Some(id));
            }
        }
        Ok(winner)
    }

    /// Where the parent's gains stack, its tree that is inherited. `winner` is the one that won with
    /// the inherited patch, which is a whole tree only if it won on the baseline.
    pub fn tree(self, stack: &Stack, winner: Option<SubmissionId>) -> Option<Tree> {
        match self.winners {
            [] => stack.find_tree(&[winner?]),
            named => stack.find_tree(named),
        }
    }

    /// `winner` counts only if the manifest names none. Where the owner chose a patch that no winner
    /// sent, all wins before the successor's opening count as inherited.
    pub fn succession(self, winner: Option<SubmissionId>) -> Succession {
        let opening = SubmissionId {
            block: self.successor.opens_at_block,
            event: 0,
        };
        let newest_named = self.winners.iter().copied().max();
        Succession {
            parent: self.parent.id,
            successor: self.successor.id,
            inherited_until: newest_named.or(winner).unwrap_or(opening),
            is_of_a_tree: newest_named.is_some(),
        }
    }
}

fn have_same_model_and_gpus(one: &Campaign, other: &Campaign) -> bool {
    one.model.repository == other.model.repository
        && one.hardware.gpu_names == other.hardware.gpu_names
        && one.hardware.gpu_count == other.hardware.gpu_count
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

/// Where a successor's baseline parts from its parent's wins. The parent's later wins and all of
/// the successor's are gains over the same engine, so they could be the same gain. No comparison of
/// patches could tell: a gain can be written in other words, and sent with another key. So they are
/// paid as if they were one campaign's.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Succession {
    pub parent: CampaignId,
    pub successor: CampaignId,
    /// The successor's baseline has the parent's wins up to this submission.
    pub inherited_until: SubmissionId,
    /// Whether those wins are stacked, so that an eviction can take one out of the parent's later trees.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_of_a_tree: bool,
}

impl Succession {
    /// Takes from `earner`, which is in `campaign`, the gain that the other campaign pays for.
    /// `earners` must hold all those of both campaigns.
    pub fn pay_once(&self, earner: &mut Earner, campaign: &Campaign, earners: &[Earner]) {
        if !earner.is_earning() || !self.covers(earner) {
            return;
        }

        // A lead no larger than this, in billionths, may be the same gain measured again.
        let noise_margin =
            ((campaign.round.min_gain + NOISES_APART * campaign.calibration.noise) * 1e9) as u64;
        let rivals = earners.iter().filter(|rival| {
            rival.campaign != campaign.id && rival.is_earning() && self.covers(rival)
        });

        for rival in rivals {
            match (earner.credit, rival.credit) {
                // The earlier commitment keeps its credit, and the later gets only what it adds.
                (Some(_), Some(_)) if earner.submission < rival.submission => {}
                (Some(mut own), Some(earlier)) => {
                    let to_beat = self.speed_over_successor(rival.campaign, earlier, earners);
                    let own_speed = self.speed_over_successor(campaign.id, own, earners);
                    let ahead = own_speed.saturating_sub(to_beat);
                    if ahead <= noise_margin {
                        earner.note = Some(Note::PaidElsewhere);
                        return;
                    }
                    own.amount = own.amount.min(ahead);
                    earner.credit = Some(own);
                }
                // The `leader` rule has no credits. It pays one leader: the successor's.
                _ if campaign.id == self.parent => earner.note = Some(Note::PaidElsewhere),
                _ => {}
            }
        }
    }

    /// Whether the earner's gain is one that the successor's baseline lacks.
    fn covers(&self, earner: &Earner) -> bool {
        earner.campaign == self.successor
            || (earner.campaign == self.parent && earner.submission > self.inherited_until)
    }

    /// ln(time of the successor's baseline / its time), in billionths.
    fn speed_over_successor(
        &self,
        campaign: CampaignId,
        credit: Credit,
        earners: &[Earner],
    ) -> u64 {
        if campaign == self.successor {
            return credit.speed;
        }

        // A speed in the parent is over the parent's baseline, so it includes the inherited wins.
        credit.speed.saturating_sub(self.inherited_speed(earners))
    }

    /// Over the parent's baseline, in billionths.
    fn inherited_speed(&self, earners: &[Earner]) -> u64 {
        let inherited = earners
            .iter()
            .filter(|earner| earner.campaign == self.parent && !self.covers(earner));

        if self.is_of_a_tree {
            // One that is evicted has no credit, and later speeds no longer include its gain.
            let credits = inherited.filter_map(|earner| earner.credit);
            let paid = credits.filter(|credit| credit.amount > 0);
            return paid.map(|credit| credit.speed).max().unwrap_or(0);
        }
        let last = inherited.max_by_key(|earner| earner.submission);
        last.and_then(|earner| earner.credit)
            .map_or(0, |credit| credit.speed)
    }
}
