//! Finds the submission to watch, and a server that knows of it.

use anyhow::anyhow;
use scrutineer_config::{BlockNumber, CampaignId, Hotkey, SubmissionId};
use scrutineer_evaluator::Traces;
use serde::Deserialize;
use tokio::time::sleep;

use super::options::Options;
use super::polling::{POLL, get_patiently};
use crate::host::errors::CommandError;
use crate::host::wallet_choice::WalletChoice;
use crate::miner::api::{Api, Brief};
use crate::miner::terms::{connect, published};
use crate::remote::chain::Connection;

/// What is known of the submission before any server is asked.
enum Wanted {
    Id(SubmissionId),
    /// From the chain's storage, which has its block but not its id.
    Newest {
        hotkey: Hotkey,
        block: BlockNumber,
        campaign: CampaignId,
    },
}

impl Wanted {
    async fn newest_of(wallet: &WalletChoice, chain: &Connection) -> Result<Self, CommandError> {
        let hotkey = wallet.hotkey_address()?;
        let standing = chain.client.standing(hotkey).await?;
        let Some((block, commitment)) = standing.newest_submission() else {
            let why = anyhow!(
                "the hotkey {hotkey} has no submission on chain; name another with --wallet and \
                 --wallet-hotkey, or give the id that `scrutineer submit` printed"
            );
            return Err(CommandError::bad_input(why));
        };
        Ok(Self::Newest {
            hotkey,
            block,
            campaign: commitment.campaign_id,
        })
    }

    fn block(&self) -> BlockNumber {
        match self {
            Self::Id(id) => id.block,
            Self::Newest { block, .. } => *block,
        }
    }

    fn may_be_in(&self, candidate: CampaignId) -> bool {
        match self {
            Self::Id(_) => true,
            Self::Newest { campaign, .. } => *campaign == candidate,
        }
    }

    /// `listed` is a submission of the same block.
    fn matches(&self, listed: &Brief) -> bool {
        match self {
            Self::Id(id) => listed.id == *id,
            Self::Newest { hotkey, .. } => listed.hotkey == *hotkey,
        }
    }
}

/// A server's submissions of one block.
#[derive(Deserialize)]
struct InBlock {
    /// The first block that the server has not read.
    next_block: BlockNumber,
    submissions: Vec<Brief>,
}

/// Waits until a server has read the commitment's block.
pub(super) async fn locate(options: &Options) -> Result<(Api, SubmissionId), CommandError> {
    let (wanted, servers) = wanted_and_servers(options).await?;
    let block = wanted.block();
    let path = format!("/v1/blocks/{block}/submissions");
    let (api, mut answer) = first_to_answer(servers, &path).await?;

    if answer.next_block <= block {
        eprintln!(
            "Waiting for {} to read block {block}; it is at {}.",
            api.url, answer.next_block
        );
    }
    while answer.next_block <= block && !options.once {
        sleep(POLL).await;
        answer = get_patiently(&api, &path).await?;
    }

    let found = answer
        .submissions
        .iter()
        .find(|listed| wanted.matches(listed));
    match found {
        Some(submission) => Ok((api, submission.id)),
        None => Err(CommandError::bad_input(anyhow!(
            "{} has no such submission in block {block}; check the id that `scrutineer submit` \
             printed, or ask another validator with --api",
            api.url
        ))),
    }
}

/// The chain is asked only for what the options leave open.
async fn wanted_and_servers(options: &Options) -> Result<(Wanted, Vec<Api>), CommandError> {
    let mut servers = Api::all(options.api.as_ref(), None)?;
    if let Some(id) = options.submission
        && !servers.is_empty()
    {
        return Ok((Wanted::Id(id), servers));
    }

    let chain = connect(&options.chain).await?;
    let wanted = match options.submission {
        Some(id) => Wanted::Id(id),
        None => Wanted::newest_of(&options.wallet, &chain).await?,
    };
    if servers.is_empty() {
        let listed = published(&chain, &options.chain, options.publisher, Traces::Cached).await?;
        for campaign in listed.campaigns {
            if wanted.may_be_in(campaign.id) {
                servers.extend(Api::all(None, Some(&campaign))?);
            }
        }
    }
    Ok((wanted, servers))
}

/// If none answers, the error is the last one's.
async fn first_to_answer(servers: Vec<Api>, path: &str) -> Result<(Api, InBlock), CommandError> {
    let mut last_error =
        CommandError::bad_input(anyhow!("the campaign lists no server; give --api"));
    for api in servers {
        match api.get::<InBlock>(path).await {
            Ok(answer) => return Ok((api, answer)),
            Err(error) => last_error = error.into(),
        }
    }
    Err(last_error)
}
