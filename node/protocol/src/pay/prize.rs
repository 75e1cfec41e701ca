//! The share that a new winner would be paid, for a miner who has yet to submit.

use scrutineer_config::{BlockNumber, Campaign, CampaignId, EmissionRule, SubmissionId};
use scrutineer_weights::{Credit, Share, credit_shares, leader_share, with_remainder};

use super::Lineage;

/// A [`Credit`] is counted in parts of this.
const WHOLE_CREDIT: f64 = 1e9;
/// A share changes smoothly, so it is added up from its values at this many blocks.
const SAMPLED_BLOCKS: u64 = 48;

/// A winner that is paid now.
#[derive(Debug, Clone, Copy)]
pub struct PaidWinner {
    pub campaign: CampaignId,
    pub submission: SubmissionId,
    /// It counts only under the `contribution` rule.
    pub credit: f64,
}

/// A patch that would be committed to `campaign` at `block`, and save `gain` of the record's time.
pub struct Newcomer<'a> {
    pub campaign: &'a Campaign,
    pub block: BlockNumber,
    pub gain: f64,
}

impl Newcomer<'_> {
    /// Its fraction of the mechanism's emission at `paid_at`, if nobody wins after it.
    ///
    /// The others count, since they fill the cap and share the remainder. `campaigns` are all that
    /// are published.
    pub fn share(&self, campaigns: &[Campaign], paid: &[PaidWinner], paid_at: BlockNumber) -> f64 {
        let own = self.campaign;
        if self.gain <= own.round.min_gain || !own.pays_at(paid_at) {
            return 0.0;
        }

        let others = campaigns.iter().filter(|other| {
            other.id != own.id
                && other.emission.mechanism == own.emission.mechanism
                && other.pays_at(paid_at)
        });
        let mut earned = Vec::new();
        for campaign in others.chain([own]) {
            let credits = self.credits_in(campaign, paid);
            let shares = shares_by_rule(campaign, &credits, paid_at);
            let remainder = campaign.emission.remainder;
            earned.extend(shares.into_iter().map(|share| (share, remainder)));
        }

        // Shares that add up to more than the whole are scaled down together, as in the vector.
        let shares = with_remainder(&earned);
        let total: f64 = shares.iter().map(|share| share.fraction()).sum();
        let newcomers = shares.last().map_or(0.0, |share| share.fraction());
        newcomers / total.max(1.0)
    }

    /// What it earns in its first `blocks`, counted in blocks of the mechanism's whole emission.
    pub fn blocks_earned(&self, campaigns: &[Campaign], paid: &[PaidWinner], blocks: u64) -> f64 {
        let end_of_pay = self.campaign.pays_until_block;
        let paid_blocks = end_of_pay.map_or(blocks, |end| end.since(self.block).min(blocks));
        let step = paid_blocks as f64 / SAMPLED_BLOCKS as f64;

        let shares = (0..SAMPLED_BLOCKS).map(|sample| {
            let age = ((sample as f64 + 0.5) * step) as u64;
            let paid_at = BlockNumber(self.block.0.saturating_add(age));
            self.share(campaigns, paid, paid_at)
        });
        shares.sum::<f64>() * step
    }

    /// A parent whose later wins may hold the same gain, which is then paid there and not here.
    /// [`Self::share`] supposes that none does.
    ///
    /// Where either campaign has the `leader` rule, it is the parent's winner that gives way.
    pub fn paying_parent(&self, campaigns: &[Campaign]) -> Option<CampaignId> {
        if self.campaign.emission.rule == EmissionRule::Leader {
            return None;
        }
        let parent = campaigns.iter().find(|other| {
            other.emission.rule != EmissionRule::Leader
                && other.pays_at(self.block)
                && Lineage::between(other, self.campaign).is_some()
        });
        parent.map(|parent| parent.id)
    }

    /// In its own campaign, the newcomer's comes last.
    fn credits_in(&self, campaign: &Campaign, paid: &[PaidWinner]) -> Vec<Credit> {
        let winners = paid.iter().filter(|winner| winner.campaign == campaign.id);
        let mut credits: Vec<Credit> = winners
            .map(|winner| credit_of(winner.submission, winner.credit))
            .collect();
        if campaign.id == self.campaign.id {
            let submission = SubmissionId {
                block: self.block,
                event: 0,
            };
            credits.push(credit_of(submission, -(1.0 - self.gain).ln()));
        }
        credits
    }
}

/// Pay does not depend on a credit's speed.
fn credit_of(submission: SubmissionId, amount: f64) -> Credit {
    Credit::new(submission, 0, (amount * WHOLE_CREDIT).round() as u64)
}

/// Under the `leader` rule, the last of `credits` is the leader's.
fn shares_by_rule(campaign: &Campaign, credits: &[Credit], block: BlockNumber) -> Vec<Share> {
    let rule = &campaign.emission;
    if rule.rule != EmissionRule::Leader {
        return credit_shares(rule, credits, block);
    }
    let leader = credits.last();
    Vec::from_iter(leader.map(|leader| leader_share(rule, leader.submission.block, block)))
}

#[cfg(test)]
mod tests {
    use scrutineer_config::Digest;
    use serde_json::{Value, json};

    use super::*;

    const NOW: BlockNumber = BlockNumber(1000);

    fn campaign(emission: Value) -> Campaign {
        let sample = include_str!("../../../../config/tests/format-2.toml");
        let mut campaign = Campaign::parse(sample, "sample".as_ref()).unwrap();
        campaign.emission = serde_json::from_value(emission).unwrap();
        campaign.round.min_gain = 0.01;
        campaign
    }

    fn winner(campaign: &Campaign, credit: f64) -> PaidWinner {
        PaidWinner {
            campaign: campaign.id,
            submission: SubmissionId {
                block: NOW,
                event: 1,
            },
            credit,
        }
    }

    /// For a gain of 5% in the first of `campaigns`.
    fn share(campaigns: &[Campaign], paid: &[PaidWinner], age: u64) -> String {
        let newcomer = Newcomer {
            campaign: &campaigns[0],
            block: NOW,
            gain: 0.05,
        };
        let share = newcomer.share(campaigns, paid, BlockNumber(NOW.0 + age));
        format!("{share:.4}")
    }

    #[test]
    fn a_gain_earns_its_credit_and_decays_to_the_floor() {
        let campaigns = [campaign(json!({"decay_blocks": 100}))];
        assert_eq!(share(&campaigns, &[], 0), "0.0513");
        assert_eq!(share(&campaigns, &[], 100), "0.0103");
    }

    #[test]
    fn earnings_follow_the_decay_and_stop_when_the_campaign_stops_paying() {
        let mut terms = campaign(json!({
            "rule": "leader", "start_weight": 0.1, "floor_weight": 0.02, "decay_blocks": 4800
        }));
        for (end_of_pay, expected) in [(None, "384.0"), (Some(NOW.0 + 4800), "288.0")] {
            terms.pays_until_block = end_of_pay.map(BlockNumber);
            let newcomer = Newcomer {
                campaign: &terms,
                block: NOW,
                gain: 0.05,
            };
            let earned = newcomer.blocks_earned(&[], &[], 9600);
            assert_eq!(format!("{earned:.1}"), expected);
        }
    }

    #[test]
    fn a_new_leader_takes_the_old_ones_place() {
        let campaigns = [campaign(json!({"rule": "leader", "remainder": "earners"}))];
        assert_eq!(
            share(&campaigns, &[winner(&campaigns[0], 0.0)], 0),
            "1.0000"
        );
        assert_eq!(
            share(&[campaign(json!({"rule": "leader"}))], &[], 0),
            "0.1000"
        );
    }

    #[test]
    fn earlier_winners_fill_the_cap_and_other_campaigns_share_the_remainder() {
        let capped = [campaign(json!({"cap": 0.1}))];
        assert_eq!(share(&capped, &[winner(&capped[0], 0.1487)], 0), "0.0256");

        let mut other = campaign(json!({"rule": "leader"}));
        other.id = "00000000-0000-4000-8000-000000000002".parse().unwrap();
        let paid = [winner(&other, 0.0)];
        let mut campaigns = [campaign(json!({"remainder": "earners"})), other];
        assert_eq!(share(&campaigns, &paid, 0), "0.3390");

        campaigns[1].emission.mechanism = 1;
        assert_eq!(share(&campaigns, &paid, 0), "1.0000");
    }

    #[test]
    fn a_parent_can_lessen_the_prize_for_as_long_as_it_pays() {
        let parent = campaign(json!({}));
        let patch = json!({"file": "a.diff", "hash": Digest::of("a"), "campaign": parent.id});
        let inherits = json!({"origin_commit": parent.engine.baseline_commit, "patches": [patch]});
        let mut successor = parent.clone();
        successor.id = "00000000-0000-4000-8000-000000000002".parse().unwrap();
        successor.engine.inherits = serde_json::from_value(inherits).unwrap();
        let newcomer = Newcomer {
            campaign: &successor,
            block: NOW,
            gain: 0.05,
        };

        let mut campaigns = [parent, successor.clone()];
        assert_eq!(newcomer.paying_parent(&campaigns), Some(campaigns[0].id));
        campaigns[0].pays_until_block = Some(NOW);
        assert_eq!(newcomer.paying_parent(&campaigns), None);
    }

    #[test]
    fn nothing_is_paid_below_the_minimum_gain_or_after_the_end() {
        let mut campaigns = [campaign(json!({}))];
        campaigns[0].pays_until_block = Some(BlockNumber(NOW.0 + 10));
        assert_eq!(share(&campaigns, &[], 10), "0.0000");

        campaigns[0].round.min_gain = 0.05;
        assert_eq!(share(&campaigns, &[], 0), "0.0000");
    }
}
