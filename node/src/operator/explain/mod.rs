//! `scrutineer weights explain`: works out the epoch's vector from the chain and the seats'
//! checkpoints, as a validator does, and holds every validator's weights against it.

mod reasons;
mod replay;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow};
use scrutineer_chain::{Client, Epoch, Subnet};
use scrutineer_config::{Account, BlockNumber, Campaign, Hotkey, NodeFile};
use scrutineer_protocol::consensus::{Comparison, ConsensusShare};
use scrutineer_protocol::lists::newest_list;
use scrutineer_protocol::panel::LoneSeats;
use scrutineer_protocol::pay::Ranking;
use scrutineer_weights::{Weight, weight_vector};
use serde::Serialize;

pub(crate) use self::reasons::CampaignReasons;
use self::replay::Replay;
use super::campaigns::listed_campaigns;
use crate::daemon::NoBurn;
use crate::host::chain_choice::ChainChoice;
use crate::host::errors::CommandError;
use crate::host::files::node_file;
use crate::remote::evidence::{Source, open_source};
use crate::remote::lists::fetch_list_in_force;

pub(crate) struct Options {
    /// A node file, which takes the place of `chain`, `publisher` and `manifests`.
    pub config: Option<PathBuf>,
    pub chain: ChainChoice,
    pub publisher: Option<Hotkey>,
    pub manifests: Vec<PathBuf>,
    pub mechanism: u8,
    /// That of a campaign which lists none.
    pub seat: Option<Hotkey>,
    /// URLs or folders that may hold the seats' checkpoints.
    pub evidence: Vec<String>,
    pub burn_hotkey: Option<Hotkey>,
}

/// All that the vector rests on, besides the chain.
pub(crate) struct Question {
    pub campaigns: Vec<Arc<Campaign>>,
    pub lone: LoneSeats,
    pub sources: Vec<Box<dyn Source>>,
    pub mechanism: u8,
    pub burn_hotkey: Option<Hotkey>,
}

#[derive(Serialize)]
pub(crate) struct Explanation {
    pub mechanism: u8,
    pub epoch: u64,
    /// The vector follows from the standing at the end of this block.
    pub epoch_start: BlockNumber,
    pub head: BlockNumber,
    pub campaigns: Vec<CampaignReasons>,
    /// It takes what no miner has earned.
    pub burn_uid: u16,
    pub weights: Vec<Weight>,
    #[serde(flatten)]
    pub ranking: Ranking,
    pub consensus: Vec<ConsensusShare>,
    pub validators: Vec<Comparison>,
}

pub(crate) async fn explain(options: &Options) -> Result<Explanation, CommandError> {
    let node = node_file(options.config.as_deref())?;
    let settings = options.chain.settings(node.as_ref())?;
    let mut own = Vec::new();
    for path in &options.manifests {
        own.push(Campaign::load(path).map_err(CommandError::bad_input)?);
    }
    let sources = open_sources(options, node.as_ref()).map_err(CommandError::bad_input)?;
    let client = Client::connect(&settings).await?;

    let publisher = match (&node, options.publisher) {
        (Some(file), _) => file.campaigns_from,
        (None, None) if own.is_empty() => Some(client.owner_hotkey().await?),
        (None, named) => named,
    };
    let campaigns = match (&node, publisher) {
        (Some(file), _) => listed_campaigns(file, Some(&client)).await?,
        (None, Some(publisher)) => with_those_of(publisher, own, &client, settings.netuid).await?,
        (None, None) => own,
    };
    let mechanism = options.mechanism;
    if !campaigns
        .iter()
        .any(|it| it.emission.mechanism == mechanism)
    {
        return Err(CommandError::bad_input(anyhow!(
            "no campaign pays in mechanism {mechanism}; see --mechanism, --campaigns-from and \
             --campaign"
        )));
    }

    let follow = node.as_ref().and_then(|file| file.follow.as_ref());
    let followed = follow.and_then(|follow| follow.lone_evaluator());
    let own_burn = node.as_ref().and_then(|file| file.weights.burn_hotkey);
    let question = Question {
        campaigns: campaigns.into_iter().map(Arc::new).collect(),
        lone: LoneSeats {
            publisher,
            fallback: options.seat.or(followed),
        },
        sources,
        mechanism,
        burn_hotkey: options.burn_hotkey.or(own_burn),
    };
    Ok(answer(&client, &question).await?)
}

fn open_sources(
    options: &Options,
    node: Option<&NodeFile>,
) -> anyhow::Result<Vec<Box<dyn Source>>> {
    let mut places = options.evidence.clone();
    if let Some(follow) = node.and_then(|file| file.follow.as_ref()) {
        for peer in follow.evaluators.iter().chain(&follow.auditors) {
            places.extend_from_slice(&peer.urls);
        }
    }
    places.iter().map(|place| open_source(place)).collect()
}

/// The `own` campaigns, and those that `publisher` lists now.
async fn with_those_of(
    publisher: Hotkey,
    own: Vec<Campaign>,
    client: &Client,
    netuid: u16,
) -> anyhow::Result<Vec<Campaign>> {
    let commitment = client.standing(publisher).await?.commitment;
    let (pointer, block) = newest_list(commitment)
        .with_context(|| format!("{publisher} has published no campaigns"))?;
    let history = fetch_list_in_force(pointer, block, netuid).await?;
    Ok(history.in_force.merged_with(&own, Path::new("."))?)
}

pub(crate) async fn answer(client: &Client, question: &Question) -> anyhow::Result<Explanation> {
    let mut replay = Replay::begin(client, question).await?;
    // Before the epoch is read, so that none of them is from a later one.
    let metagraph = client.metagraph(question.mechanism).await?;
    let subnet = catch_up(client, question, &mut replay).await?;

    let vectors = Vectors {
        replay: &replay,
        subnet: &subnet,
        burn: subnet.burn(question.burn_hotkey).ok_or(NoBurn)?,
    };
    let epoch = subnet.epoch;
    let (burn_uid, _) = vectors.burn;
    let weights = vectors.at(epoch.started_at);
    let earners = replay.earners(epoch.started_at);
    let parts = earners.parts(epoch.started_at, |hotkey| subnet.uids.get(&hotkey).copied());

    let known_vector = |asked: Epoch| vectors.if_known(asked.started_at);
    let mut validators = Vec::new();
    for on_chain in &metagraph.validators {
        validators.push(Comparison::of(
            on_chain,
            epoch.present_epoch(),
            known_vector,
        ));
    }

    Ok(Explanation {
        mechanism: question.mechanism,
        epoch: epoch.index,
        epoch_start: epoch.started_at,
        head: epoch.head,
        campaigns: CampaignReasons::of_all(&replay, &subnet, &earners, &parts),
        burn_uid,
        ranking: Ranking::of(&weights, Some(burn_uid), Some(parts.as_slice())),
        weights,
        consensus: ConsensusShare::all_in(&metagraph),
        validators,
    })
}

/// Returns the subnet with every winner's uid, once `replay` has reached the block that it is of.
async fn catch_up(
    client: &Client,
    question: &Question,
    replay: &mut Replay,
) -> anyhow::Result<Subnet> {
    let nobody = Hotkey(Account::PLACEHOLDER);
    loop {
        let mut hotkeys = replay.hotkeys();
        hotkeys.extend(question.burn_hotkey);
        let subnet = client.subnet(question.mechanism, nobody, &hotkeys).await?;

        replay.read_until(client, subnet.epoch.head).await?;
        if replay.hotkeys().iter().all(|it| hotkeys.contains(it)) {
            return Ok(subnet);
        }
    }
}

/// Makes the vector of any recent epoch, with the present uids.
struct Vectors<'a> {
    replay: &'a Replay,
    subnet: &'a Subnet,
    burn: (u16, Hotkey),
}

impl Vectors<'_> {
    /// `None` unless the reports alone tell it.
    fn if_known(&self, epoch_start: BlockNumber) -> Option<Vec<Weight>> {
        let is_known = self.replay.knows_the_pay_at(epoch_start);
        is_known.then(|| self.at(epoch_start))
    }

    fn at(&self, epoch_start: BlockNumber) -> Vec<Weight> {
        let uids = &self.subnet.uids;
        let shares = self.replay.earners(epoch_start).shares(epoch_start, uids);
        weight_vector(&shares, uids, self.burn)
    }
}
