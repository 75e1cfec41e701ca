//! `scrutineer campaigns`: what a miner can enter, at what fee, against whom, and for what pay.

use futures::future::{join_all, join3};
use scrutineer_chain::SubnetEmission;
use scrutineer_config::{BlockNumber, Campaign, CampaignId, EmissionRule, EngineKind, Hotkey, Rao};
use scrutineer_evaluator::Traces;
use scrutineer_protocol::BLOCKS_IN_A_DAY;
use scrutineer_protocol::api::campaigns::CampaignStatus;
use scrutineer_protocol::pay::{Newcomer, PaidWinner};
use serde::Serialize;
use url::Url;

use super::api::Api;
use super::queue::QueueAhead;
use super::rehearsal::Rivals;
use super::terms::{connect, published};
use crate::host::chain_choice::ChainChoice;
use crate::host::errors::CommandError;

pub(crate) struct Options {
    /// The share of the record's time that the priced patch saves.
    pub gain: f64,
    /// A validator's server. `None` means those that each campaign lists.
    pub api: Option<Url>,
    /// `None` means the hotkey of the subnet's owner.
    pub publisher: Option<Hotkey>,
    pub chain: ChainChoice,
}

#[derive(Serialize)]
pub(crate) struct Listing {
    /// The newest finalized one.
    pub block: BlockNumber,
    /// The time between two blocks, as the chain states it.
    pub block_ms: u64,
    pub gain: f64,
    pub tao_per_alpha: Option<f64>,
    pub campaigns: Vec<Offer>,
}

/// A campaign that has not closed.
#[derive(Serialize)]
pub(crate) struct Offer {
    pub id: CampaignId,
    pub name: String,
    pub status: CampaignStatus,
    pub opens_at_block: BlockNumber,
    pub closes_at_block: Option<BlockNumber>,
    pub pays_until_block: Option<BlockNumber>,
    pub engine: EngineKind,
    pub model: String,
    pub gpu_count: u16,
    pub gpu_names: Vec<String>,
    /// Now, or at its opening. `None` if submitting is free.
    pub fee_tao: Option<Rao>,
    pub rule: EmissionRule,
    /// Whether a patch is merged onto the leader's tree, and published if it wins.
    pub stacks: bool,
    #[serde(flatten)]
    pub rivals: Rivals,
    /// The baseline's time over the leader's. `None` if no leader is known.
    pub leader_speedup: Option<f64>,
    pub min_gain: f64,
    pub least_score: f64,
    #[serde(flatten)]
    pub queue: QueueAhead,
    /// `None` if the chain does not show its emission.
    pub prize: Option<Prize>,
}

/// What the priced gain would earn, if nobody won after it.
#[derive(Serialize)]
pub(crate) struct Prize {
    pub at_first: Pay,
    /// Once it has decayed for `decay_blocks`.
    pub at_the_floor: Pay,
    pub decay_blocks: u64,
    /// Whether a validator has said who is paid now. Others can only lessen the prize.
    pub counts_other_winners: bool,
    /// A campaign that this one succeeds, and that may already pay for some of the gain.
    pub paying_parent: Option<CampaignId>,
}

#[derive(Serialize)]
pub(crate) struct Pay {
    /// Of the emission of the mechanism's miners.
    pub share: f64,
    pub alpha_per_day: f64,
    pub tao_per_day: Option<f64>,
}

/// All that the chain and its list say, which every campaign's offer draws on.
struct Subnet {
    head: BlockNumber,
    campaigns: Vec<Campaign>,
    emission: Option<SubnetEmission>,
}

pub(crate) async fn campaigns(options: &Options) -> Result<Listing, CommandError> {
    let chain = connect(&options.chain).await?;
    let listed = published(&chain, &options.chain, options.publisher, Traces::Cached).await?;
    let head = chain.client.finalized_head().await?;
    let block_time = chain.client.stated_block_time().await?;
    // A runtime may rename what the prize is made from, and the rest is still worth having.
    let emission = chain.client.emission().await;
    if let Err(error) = &emission {
        tracing::warn!("cannot read the subnet's emission: {error}");
    }
    let subnet = Subnet {
        head,
        campaigns: listed.campaigns,
        emission: emission.ok(),
    };

    let offers = subnet
        .campaigns
        .iter()
        .filter(|campaign| !campaign.is_closed_at(head))
        .map(|campaign| subnet.offer(campaign, options));
    let offers = join_all(offers).await;
    let campaigns: anyhow::Result<Vec<Offer>> = offers.into_iter().collect();

    Ok(Listing {
        block: head,
        block_ms: block_time.as_millis() as u64,
        gain: options.gain,
        tao_per_alpha: subnet.emission.as_ref().and_then(|it| it.tao_per_alpha),
        campaigns: campaigns?,
    })
}

impl Subnet {
    async fn offer(&self, campaign: &Campaign, options: &Options) -> anyhow::Result<Offer> {
        let servers = Api::all(options.api.as_ref(), Some(campaign))?;
        let (rivals, queue, paid) = join3(
            Rivals::find(campaign.id, &servers),
            QueueAhead::find(campaign.id, &servers),
            paid_winners(campaign.emission.mechanism, &servers),
        )
        .await;

        let status = if self.head < campaign.opens_at_block {
            CampaignStatus::Draft
        } else {
            CampaignStatus::Open
        };
        let newcomer = Newcomer {
            campaign,
            block: self.head.max(campaign.opens_at_block),
            gain: options.gain,
        };

        Ok(Offer {
            id: campaign.id,
            name: campaign.name.clone(),
            status,
            opens_at_block: campaign.opens_at_block,
            closes_at_block: campaign.closes_at_block,
            pays_until_block: campaign.pays_until_block,
            engine: campaign.engine.kind,
            model: campaign.model.repository.clone(),
            gpu_count: campaign.hardware.gpu_count,
            gpu_names: campaign.hardware.gpu_names.clone(),
            fee_tao: campaign.fee_at(newcomer.block).map(|fee| fee.amount),
            rule: campaign.emission.rule,
            stacks: campaign.emission.stacks,
            rivals,
            leader_speedup: rivals.lead.speedup(),
            min_gain: campaign.round.min_gain,
            least_score: rivals.least_score(campaign.round.min_gain),
            queue,
            prize: self.prize(&newcomer, paid.as_deref()),
        })
    }

    fn prize(&self, newcomer: &Newcomer<'_>, paid: Option<&[PaidWinner]>) -> Option<Prize> {
        let emission = self.emission.as_ref()?;
        let rule = &newcomer.campaign.emission;
        let floor_block = BlockNumber(newcomer.block.0.saturating_add(rule.decay_blocks));

        let others = paid.unwrap_or_default();
        let first_share = newcomer.share(&self.campaigns, others, newcomer.block);
        let floor_share = newcomer.share(&self.campaigns, others, floor_block);
        Some(Prize {
            at_first: Pay::of(first_share, rule.mechanism, emission),
            at_the_floor: Pay::of(floor_share, rule.mechanism, emission),
            decay_blocks: rule.decay_blocks,
            counts_other_winners: paid.is_some(),
            paying_parent: newcomer.paying_parent(&self.campaigns),
        })
    }
}

impl Pay {
    fn of(share: f64, mechanism: u8, emission: &SubnetEmission) -> Self {
        let alpha_per_block = share * emission.miners_alpha_per_block(mechanism);
        let alpha_per_day = alpha_per_block * BLOCKS_IN_A_DAY as f64;
        Self {
            share,
            alpha_per_day,
            tao_per_day: emission.tao_per_alpha.map(|price| price * alpha_per_day),
        }
    }
}

/// A server that lags knows of too few, so the longest list counts.
pub(super) async fn paid_winners(mechanism: u8, servers: &[Api]) -> Option<Vec<PaidWinner>> {
    let answers = join_all(servers.iter().map(|api| api.paid_winners(mechanism))).await;
    let lists = answers.into_iter().filter_map(Result::ok);
    lists.max_by_key(|winners| winners.len())
}
