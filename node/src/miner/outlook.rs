//! What a timed patch can hope for: its chance of leading, and the pay that this is worth.

use std::time::Duration;

use scrutineer_config::{BlockNumber, Campaign, Rao};
use scrutineer_evaluator::Traces;
use scrutineer_protocol::BLOCKS_IN_A_DAY;
use scrutineer_protocol::pay::{Newcomer, PaidWinner};
use scrutineer_weights::{Odds, Quorum, Score};
use serde::Serialize;

use super::api::Api;
use super::campaigns::paid_winners;
use super::rehearsal::Rivals;
use super::terms::{CampaignChoice, connect, published};
use crate::host::errors::CommandError;

/// Pay is added up over this long. Further ahead, a later winner is ever likelier to change it.
const WEEK_IN_BLOCKS: u64 = 7 * BLOCKS_IN_A_DAY;
/// The verdict is ready, and must not wait long for a chain that only prices it.
const CHAIN_PATIENCE: Duration = Duration::from_secs(20);

#[derive(Serialize)]
pub(crate) struct Outlook {
    /// Those that would each race it.
    pub seats: u8,
    /// The share of the best time so far that it saves.
    pub gain: Option<f64>,
    pub chance_of_leading: Option<f64>,
    pub pay: Option<ExpectedPay>,
    /// Why any of those is `None`.
    pub unknown: Option<Unknown>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Unknown {
    NotTimed,
    NoValidatorAnswers,
    NotMerged,
    NoChainNamed,
    ChainNotRead,
    CampaignClosed,
}

/// All that the patch's races at home have given.
#[derive(Clone, Copy)]
pub(super) enum Timed<'a> {
    /// Empty if it was not timed.
    OverTheBaseline(&'a [Score]),
    OverTheLeader(&'a [Score]),
    /// It has run without the code that a seat would merge it with.
    Unmerged,
}

/// For the first week, if nobody wins after it.
#[derive(Debug, Serialize)]
pub(crate) struct ExpectedPay {
    /// `None` if submitting is free.
    pub fee_tao: Option<Rao>,
    pub if_it_leads: Amount,
    /// That, times the chance of leading.
    pub expected: Amount,
    /// `None` if alpha has no price.
    pub covers_the_fee: Option<bool>,
    /// Winners that could lessen it are not known, or a parent may pay for the same gain.
    pub is_upper_bound: bool,
}

#[derive(Debug, Serialize)]
pub(crate) struct Amount {
    pub alpha: f64,
    pub tao: Option<f64>,
}

impl Outlook {
    /// Nothing here can fail a check: what cannot be learnt is named in `unknown`.
    pub(super) async fn find(
        campaign: &Campaign,
        timed: Timed<'_>,
        rivals: Rivals,
        choice: &CampaignChoice,
        servers: &[Api],
    ) -> Self {
        let mut outlook = Self {
            seats: Quorum::newest_in(campaign).seats,
            gain: None,
            chance_of_leading: None,
            pay: None,
            unknown: None,
        };
        let odds = match odds_against(rivals, campaign, timed) {
            Ok(odds) => odds,
            Err(why) => {
                outlook.unknown = Some(why);
                return outlook;
            }
        };
        outlook.gain = Some(odds.gain);
        outlook.chance_of_leading = Some(odds.chance_of_leading);

        let market = Market::find(campaign, choice, servers).await;
        let gain = odds.gain_if_it_leads.unwrap_or(0.0);
        match market.and_then(|market| market.pay(campaign, gain, odds.chance_of_leading)) {
            Ok(pay) => outlook.pay = Some(pay),
            Err(why) => outlook.unknown = Some(why),
        }
        outlook
    }
}

fn odds_against(rivals: Rivals, campaign: &Campaign, timed: Timed<'_>) -> Result<Odds, Unknown> {
    if matches!(timed, Timed::OverTheBaseline([])) {
        return Err(Unknown::NotTimed);
    }
    let opposition = rivals.opposition().ok_or(Unknown::NoValidatorAnswers)?;
    let odds = match timed {
        Timed::OverTheBaseline(scores) => Odds::of(campaign, scores, opposition),
        Timed::OverTheLeader(gains) => Odds::over_the_leader(campaign, gains, opposition),
        Timed::Unmerged => return Err(Unknown::NotMerged),
    };
    odds.ok_or(Unknown::NotTimed)
}

/// What a campaign's mechanism pays now, and to whom.
struct Market {
    head: BlockNumber,
    alpha_per_block: f64,
    tao_per_alpha: Option<f64>,
    /// `None` if no list of them can be read.
    campaigns: Option<Vec<Campaign>>,
    /// `None` if no validator says.
    paid: Option<Vec<PaidWinner>>,
}

impl Market {
    /// It asks only a chain that the miner has named.
    async fn find(
        campaign: &Campaign,
        choice: &CampaignChoice,
        servers: &[Api],
    ) -> Result<Self, Unknown> {
        if choice.chain.network.is_none() || choice.chain.netuid.is_none() {
            return Err(Unknown::NoChainNamed);
        }

        let mechanism = campaign.emission.mechanism;
        let reading = Self::on_chain(choice, mechanism);
        let mut market = match tokio::time::timeout(CHAIN_PATIENCE, reading).await {
            Ok(Ok(market)) => market,
            Ok(Err(CommandError::BadInput(error) | CommandError::Environment(error))) => {
                tracing::warn!("cannot read the subnet's emission: {error}");
                return Err(Unknown::ChainNotRead);
            }
            Err(_) => return Err(Unknown::ChainNotRead),
        };
        market.paid = paid_winners(mechanism, servers).await;
        Ok(market)
    }

    async fn on_chain(choice: &CampaignChoice, mechanism: u8) -> Result<Self, CommandError> {
        let chain = connect(&choice.chain).await?;
        let head = chain.client.finalized_head().await?;
        let emission = chain.client.emission().await?;
        // A campaign from a file may be in no list.
        let listed = published(&chain, &choice.chain, choice.publisher, Traces::Cached).await;
        Ok(Self {
            head,
            alpha_per_block: emission.miners_alpha_per_block(mechanism),
            tao_per_alpha: emission.tao_per_alpha,
            campaigns: listed.ok().map(|listed| listed.campaigns),
            paid: None,
        })
    }

    /// For a patch that leads with this `chance`, and then has this `gain`.
    fn pay(&self, campaign: &Campaign, gain: f64, chance: f64) -> Result<ExpectedPay, Unknown> {
        // A file's fees and schedule may be out of date.
        let campaigns = self.campaigns.as_deref().unwrap_or_default();
        let listed = campaigns.iter().find(|listed| listed.id == campaign.id);
        let campaign = listed.unwrap_or(campaign);
        if campaign.is_closed_at(self.head) {
            return Err(Unknown::CampaignClosed);
        }

        let newcomer = Newcomer {
            campaign,
            block: self.head.max(campaign.opens_at_block),
            gain,
        };
        let paid = self.paid.as_deref().unwrap_or_default();
        let alpha = self.alpha_per_block * newcomer.blocks_earned(campaigns, paid, WEEK_IN_BLOCKS);
        let expected = self.amount(chance * alpha);

        let fee_tao = campaign.fee_at(newcomer.block).map(|fee| fee.amount);
        let fee = fee_tao.unwrap_or_default().in_tao();
        let knows_the_others = self.campaigns.is_some() && self.paid.is_some();
        Ok(ExpectedPay {
            fee_tao,
            if_it_leads: self.amount(alpha),
            covers_the_fee: expected.tao.map(|tao| tao >= fee),
            expected,
            is_upper_bound: !knows_the_others || newcomer.paying_parent(campaigns).is_some(),
        })
    }

    fn amount(&self, alpha: f64) -> Amount {
        Amount {
            alpha,
            tao: self.tao_per_alpha.map(|price| price * alpha),
        }
    }
}

#[cfg(test)]
mod tests {
    use scrutineer_config::Account;
    use serde_json::json;

    use super::*;
    use crate::host::chain_choice::ChainChoice;
    use crate::miner::rehearsal::Lead;

    const HEAD: BlockNumber = BlockNumber(1000);

    /// Its leader gets a steady tenth of the emission, and its fee is 5 TAO.
    fn campaign() -> Campaign {
        let sample = include_str!("../../../config/tests/format-2.toml");
        let mut campaign = Campaign::parse(sample, "sample".as_ref()).unwrap();
        let emission = json!({"rule": "leader", "start_weight": 0.1, "floor_weight": 0.1});
        campaign.emission = serde_json::from_value(emission).unwrap();
        let fee = json!({"from_block": 0, "amount_tao": "5", "recipient": Account([7; 32])});
        campaign.fees = vec![serde_json::from_value(fee).unwrap()];
        campaign
    }

    fn market() -> Market {
        Market {
            head: HEAD,
            alpha_per_block: 0.5,
            tao_per_alpha: Some(0.01),
            campaigns: Some(vec![campaign()]),
            paid: Some(Vec::new()),
        }
    }

    /// Of a patch with these scores, where no chain is named.
    async fn outlook(lead: Lead, scores: &[f64]) -> Outlook {
        let scores = Vec::from_iter(scores.iter().map(|value| {
            let score = json!({"value": value, "low": value - 0.01, "high": value + 0.01});
            serde_json::from_value::<Score>(score).unwrap()
        }));
        let rivals = Rivals {
            lead,
            record_score: None,
        };
        let choice = CampaignChoice {
            id_or_file: None,
            publisher: None,
            chain: ChainChoice {
                network: None,
                netuid: Some(10),
                fallback_endpoints: Vec::new(),
                archive_endpoints: Vec::new(),
            },
        };
        let timed = Timed::OverTheBaseline(&scores);
        Outlook::find(&campaign(), timed, rivals, &choice, &[]).await
    }

    #[test]
    fn the_expected_pay_is_a_weeks_prize_times_the_chance_and_is_held_against_the_fee() {
        let likely = market().pay(&campaign(), 0.05, 0.5).unwrap();
        assert!((likely.if_it_leads.alpha - 2520.0).abs() < 1e-3);
        assert!((likely.expected.tao.unwrap() - 12.6).abs() < 1e-3);
        assert_eq!(likely.covers_the_fee, Some(true));
        assert!(!likely.is_upper_bound);

        let unlikely = market().pay(&campaign(), 0.05, 0.1).unwrap();
        assert_eq!(unlikely.covers_the_fee, Some(false));
    }

    #[test]
    fn what_the_market_does_not_show_is_not_made_up() {
        let mut market = market();
        market.tao_per_alpha = None;
        market.paid = None;
        let pay = market.pay(&campaign(), 0.05, 0.5).unwrap();
        assert_eq!(pay.covers_the_fee, None);
        assert!(pay.is_upper_bound);
    }

    #[test]
    fn the_published_schedule_goes_before_a_files() {
        let mut closed = campaign();
        closed.closes_at_block = Some(HEAD);
        let mut market = market();
        market.campaigns = Some(vec![closed]);
        let why = market.pay(&campaign(), 0.05, 0.5).unwrap_err();
        assert_eq!(why, Unknown::CampaignClosed);
    }

    #[tokio::test]
    async fn each_figure_is_given_as_far_as_it_can_be_known() {
        let untimed = outlook(Lead::Vacant, &[]).await;
        assert_eq!(untimed.unknown, Some(Unknown::NotTimed));

        let unanswered = outlook(Lead::Unknown, &[0.3]).await;
        assert_eq!(unanswered.unknown, Some(Unknown::NoValidatorAnswers));
        assert_eq!(unanswered.chance_of_leading, None);

        let unpriced = outlook(Lead::Vacant, &[0.3]).await;
        assert_eq!(unpriced.unknown, Some(Unknown::NoChainNamed));
        assert!(unpriced.chance_of_leading > Some(0.95) && unpriced.pay.is_none());
    }
}
