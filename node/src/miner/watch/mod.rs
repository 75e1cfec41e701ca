//! `scrutineer watch`: a submission's stages as they happen, its verdict, and its private logs.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow};
use clap::Args;
use scrutineer_config::{BlockNumber, Hotkey, SubmissionId};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, sleep};
use url::Url;

use super::api::{Api, Brief};
use super::own_view::own_view;
use super::patch_flags::http_url;
use super::terms::published;
use super::timeline::{Timeline, verdict};
use crate::cli::keys::WalletFlags;
use crate::cli::network::ChainFlags;
use crate::host::errors::CommandError;
use crate::cli::Output;

const POLL: Duration = Duration::from_secs(1);
/// A validator that restarts is waited for this long.
const PATIENCE: Duration = Duration::from_secs(600);
const MOST_LOGS: usize = 200;

#[derive(Args)]
pub(in crate::cli) struct Arguments {
    /// As `submit` printed it [default: the newest that the wallet's hotkey has on chain]
    submission: Option<SubmissionId>,
    /// A validator's server [default: the first that answers, of those that the published campaigns list]
    #[arg(long, value_name = "URL", alias = "api-base", env = "SCRUTINEER_API", value_parser = http_url)]
    #[arg(hide_env_values = true)]
    api: Option<Url>,
    /// At the end, sign with the hotkey for the logs of the build and the engine, and write them into this folder
    #[arg(long, value_name = "DIR")]
    logs: Option<PathBuf>,
    /// Show where it stands now, and do not wait for the verdict
    #[arg(long)]
    once: bool,
    /// The hotkey that publishes the campaigns [default: the subnet owner's]
    #[arg(long, value_name = "HOTKEY")]
    publisher: Option<Hotkey>,
    #[command(flatten)]
    chain: ChainFlags,
    #[command(flatten)]
    wallet: WalletFlags,
}

#[derive(Deserialize)]
struct InBlock {
    next_block: BlockNumber,
    submissions: Vec<Brief>,
}

pub(in crate::cli) async fn watch(arguments: &Arguments) -> Result<Output, CommandError> {
    // Before the wait, so that nobody comes back to a prompt for a password.
    let signer = arguments
        .logs
        .as_ref()
        .map(|_| arguments.wallet.hotkey())
        .transpose()?;
    let (api, id) = find(arguments).await?;
    let (mut timeline, path) = (Timeline::default(), format!("/v1/submissions/{id}"));
    let mut view = loop {
        let view: Value = patiently(&api, &path).await?;
        timeline
            .news(&view)
            .iter()
            .for_each(|line| eprintln!("{line}"));
        if view["is_final"] == true || arguments.once {
            break view;
        }
        sleep(POLL).await;
    };
    if let Some(own) = own_view(&api, &path, &view, &arguments.wallet, signer.as_ref()).await {
        view = own;
    }
    let (mut text, is_no) = (
        verdict(&view),
        view["latest_state"] == "rejected" || view["latest_state"] == "disqualified",
    );
    if let Some((folder, signer)) = arguments.logs.as_ref().zip(signer) {
        let saved = save_logs(&api, &path, &signer, folder)
            .await
            .with_context(|| format!("{text}\ncannot fetch the logs"))?;
        text += &format!("\n{} log(s) are in {}.", saved.len(), folder.display());
        view.as_object_mut()
            .map(|view| view.insert("logs".into(), saved.into()));
    } else if is_no {
        text += "\nFor your private logs, add --logs DIR.";
    }
    Ok(Output {
        json: view,
        text,
        is_no,
    })
}

/// Waits until a server has read the commitment's block.
async fn find(arguments: &Arguments) -> Result<(Api, SubmissionId), CommandError> {
    let (mut servers, mut hotkey) = (Api::all(arguments.api.as_ref(), None)?, None);
    let mut block = arguments.submission.map(|id| id.block);
    if servers.is_empty() || block.is_none() {
        let (chain, mut campaign_id) = (arguments.chain.connect(None).await?, None);
        if block.is_none() {
            let miner = *hotkey.insert(arguments.wallet.hotkey_address()?);
            let newest = chain.client.standing(miner).await?.newest_submission();
            (block, campaign_id) = newest
                .map(|(at, commitment)| (at, commitment.campaign_id))
                .unzip();
        }
        if servers.is_empty() && block.is_some() {
            for campaign in published(&chain, arguments.publisher).await? {
                servers.extend(Api::all(
                    None,
                    Some(&campaign).filter(|it| campaign_id.is_none_or(|id| id == it.id)),
                )?);
            }
        }
    }
    let block = block
        .ok_or_else(|| CommandError::bad_input(anyhow!("the hotkey has no submission on chain")))?;
    let path = format!("/v1/blocks/{block}/submissions");
    let mut first = Err(CommandError::bad_input(anyhow!(
        "the campaign lists no server; give --api"
    )));
    for api in servers {
        first = api
            .get::<InBlock>(&path)
            .await
            .map(|answer| (api, answer))
            .map_err(Into::into);
        if first.is_ok() {
            break;
        }
    }
    let (api, mut answer) = first?;
    if answer.next_block <= block {
        eprintln!(
            "Waiting for {} to read block {block}; it is at {}.",
            api.url, answer.next_block
        );
    }
    while answer.next_block <= block && !arguments.once {
        sleep(POLL).await;
        answer = patiently(&api, &path).await?;
    }
    let found = answer
        .submissions
        .iter()
        .find(|it| Some(it.id) == arguments.submission || Some(it.hotkey) == hotkey);
    let unknown = || {
        CommandError::bad_input(anyhow!(
            "{} has no such submission in block {block}",
            api.url
        ))
    };
    let id = found.ok_or_else(unknown)?.id;
    Ok((api, id))
}

async fn patiently<T: DeserializeOwned>(api: &Api, path: &str) -> anyhow::Result<T> {
    let (began, mut has_warned) = (Instant::now(), false);
    loop {
        match api.get(path).await {
            Err(error) if began.elapsed() < PATIENCE => {
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!("{error:#}; trying again for ten minutes");
                }
                sleep(2 * POLL).await;
            }
            outcome => return outcome,
        }
    }
}

async fn save_logs(
    api: &Api,
    path: &str,
    signer: &scrutineer_chain::Keypair,
    folder: &Path,
) -> anyhow::Result<Vec<String>> {
    let listing: Value =
        serde_json::from_slice(&api.get_as(signer, &format!("{path}/logs")).await?)?;
    let names = listing["logs"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|log| log["name"].as_str());
    let is_plain = |name: &&str| {
        name.len() < 100
            && name
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    std::fs::create_dir_all(folder)?;
    let mut saved = Vec::new();
    for name in names.filter(is_plain).take(MOST_LOGS) {
        let file = folder.join(format!("{name}.log"));
        scrutineer_config::durable::write(
            &file,
            &api.get_as(signer, &format!("{path}/logs/{name}")).await?,
        )?;
        saved.push(file.to_string_lossy().into());
    }
    Ok(saved)
}
