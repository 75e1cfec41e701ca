//! `scrutineer doctor`: checks what a node needs, and says how to mend what fails.

use std::path::Path;

use scrutineer_chain::{Client, CommitRefusal, OnRefusal, WeightRefusal};
use scrutineer_config::{
    Campaign, ChainSettings, FollowSettings, Hotkey, NodeFile, Peer, redacted,
};
use scrutineer_evaluator::Evaluator;
use scrutineer_ledger::Ledger;
use scrutineer_protocol::lists::{faults_of, newest_list};
use serde::Serialize;
use serde_json::json;
use tokio::process::Command;

use crate::host::errors::CommandError;
use super::{Output, table};
use crate::daemon::{NoBurn, connect};
use crate::host::wallet;
use crate::remote::evidence::{open_source, read_head};
use crate::remote::lists::ListReader;
use crate::remote::patch_sources::check_listed_key;
use crate::remote::store::{PUBLISHED, Store};
use crate::runner::fleet::Fleet;

/// Room for an engine's image and a model.
const DISK_WANTED_GIB: u64 = 20;
const FOLLOWERS_DISK_GIB: u64 = 1;
/// A list's hash and URL, with room to spare.
const COMMITMENT_BYTES: usize = 256;

#[derive(Serialize)]
struct Check {
    name: &'static str,
    ok: bool,
    detail: String,
    mend: Option<&'static str>,
}

fn check(name: &'static str, outcome: Result<String, impl ToString>, mend: &'static str) -> Check {
    let ok = outcome.is_ok();
    let detail = outcome.unwrap_or_else(|error| redacted(&error.to_string()));
    Check {
        name,
        ok,
        detail,
        mend: (!ok).then_some(mend),
    }
}

pub(super) async fn doctor(config: &Path) -> Result<Output, CommandError> {
    let file = NodeFile::load(config).map_err(CommandError::bad_input)?;
    let (hotkey, ledger) = (
        wallet::open(&file.wallet).map(|key| key.hotkey()),
        Ledger::open_read_only(&file.data_dir).ok(),
    );
    let client = connect(
        &file.chain,
        ledger.as_ref().map(Ledger::home).transpose()?.flatten(),
        OnRefusal::Fail,
    )
    .await;
    let campaigns = campaigns(&file, client.as_ref().ok()).await;
    let mut checks = vec![
        check(
            "campaigns",
            campaigns
                .as_deref()
                .map_err(ToString::to_string)
                .and_then(fit_to_run),
            "Mend the manifest, or its path in `campaigns`; of a published list, tell its owner.",
        ),
        check(
            "wallet",
            hotkey.as_ref().map(Hotkey::to_string),
            "Make the hotkey with btcli, or mend the [wallet] section.",
        ),
        check(
            "chain",
            client
                .as_ref()
                .map(|client| format!("genesis 0x{}", hex::encode(client.genesis()))),
            "Set `chain.endpoint` to a Subtensor node that this host can reach, on the ledger's chain; or upgrade scrutineer if the runtime is newer.",
        ),
    ];
    if let Ok(client) = &client {
        let listed = campaigns.as_deref().unwrap_or_default();
        let mend = "Mend or remove that URL. Each must be a node of the same chain.";
        checks.push(check(
            "fallbacks",
            fallbacks(&file.chain, client).await,
            mend,
        ));
        let mend = "Add a node that keeps all state to `chain.archive_endpoints`.";
        checks.push(check(
            "history",
            history(client, listed, ledger.as_ref(), file.follow.is_some()).await,
            mend,
        ));
        if let Ok(hotkey) = &hotkey {
            let outcome = permit(client, *hotkey, listed, &file).await;
            let mend = outcome.as_ref().err().map_or("", mend_permit);
            checks.push(check("permit", outcome, mend));
            let mend = "Do as the detail says: lists of campaigns and submissions are both such commitments.";
            checks.push(check(
                "commitments",
                commitments(client, *hotkey).await,
                mend,
            ));
        }
    }
    if let Some(follow) = &file.follow {
        let mend = "Mend that peer's hotkey or URL in [follow]. A node serves its evidence under /v1/evidence.";
        checks.push(check("evidence", peers(follow).await, mend));
    }
    if file.runs_engines() {
        checks.extend(engine_checks(&file, campaigns.as_deref().ok(), hotkey.ok()).await);
    }
    if file.server.is_some() && file.uploads.s3.is_some() {
        let listed = async {
            anyhow::Ok(format!(
                "{} published file(s)",
                Store::of_node(&file)?.sizes(PUBLISHED).await?.len()
            ))
        };
        checks.push(check(
            "store",
            listed.await,
            "Mend `uploads.s3`, or its keys in the environment.",
        ));
    }
    if let Err(damage @ scrutineer_ledger::LedgerError::Unsound(..)) =
        Ledger::open_read_only(&file.data_dir)
    {
        checks.push(check(
            "ledger",
            Err(damage),
            "Restore a backup, or import the node's own evidence.",
        ));
    }
    checks.push(check(
        "disk",
        disk(&file),
        "Free some space, or move `data_dir` and `cache_dir` to a larger disk.",
    ));

    let rows = checks.iter().map(|check| {
        [
            check.name.into(),
            if check.ok { "ok" } else { "FAILED" }.into(),
            check.detail.clone(),
        ]
    });
    let mends: String = checks
        .iter()
        .filter_map(|check| Some(format!("\n{}: {}", check.name, check.mend?)))
        .collect();
    let text = table::render(["CHECK", "RESULT", "DETAIL"], rows) + &mends;
    let ok = checks.iter().all(|check| check.ok);
    Ok(Output {
        json: json!({"ok": ok, "checks": checks}),
        text,
        is_no: !ok,
    })
}

async fn engine_checks(
    file: &NodeFile,
    campaigns: Option<&[Campaign]>,
    hotkey: Option<Hotkey>,
) -> Vec<Check> {
    let evaluator = Evaluator::new(file.into());
    let docker = evaluator
        .docker_version()
        .await
        .map_err(|failure| failure.detail);
    let has_docker = docker.is_ok();
    let mut checks = vec![
        check(
            "docker",
            docker,
            "Install and start Docker, and let this user reach it; or mend `docker.host`.",
        ),
        check("git", git_version().await, "Install git."),
    ];
    if file.nomad.is_some() {
        let mend =
            "Mend `nomad.address`, NOMAD_TOKEN, or `nomad.store` and its keys in the environment.";
        if let Some(hotkey) = hotkey {
            checks.push(check("nomad", nomad(file, hotkey).await, mend));
        }
    } else if let Some(campaigns) = campaigns {
        let mend = "Install the NVIDIA driver, or take the campaign off the list if this host lacks its GPUs.";
        let slots = slots(&evaluator, file, campaigns).await;
        let can_probe = has_docker && slots.is_ok();
        checks.push(check("gpus", slots, mend));
        if let Some(campaign) = campaigns
            .iter()
            .find(|campaign| can_probe && campaign.hardware.gpu_count > 0)
        {
            let started = evaluator
                .check_gpu_access(campaign)
                .await
                .map_err(|failure| failure.detail);
            let mend = "Install the NVIDIA Container Toolkit, and restart Docker.";
            checks.push(check(
                "toolkit",
                started.map(|()| "a container starts with a GPU".into()),
                mend,
            ));
        }
    }
    if let Some(campaigns) = campaigns {
        let mend = "Send the campaign's owner what `scrutineer identity` prints, or restore `sealing_key_file`.";
        checks
            .extend(hotkey.map(|hotkey| check("sealing", sealing(file, hotkey, campaigns), mend)));
    }
    checks
}

async fn peers(follow: &FollowSettings) -> anyhow::Result<String> {
    for Peer { hotkey, urls, .. } in follow.evaluators.iter().chain(&follow.auditors) {
        for (number, url) in (1..).zip(urls) {
            let head = read_head(&*open_source(url)?, Some(*hotkey)).await;
            head.map_err(|fault| anyhow::anyhow!("URL {number} of {hotkey}: {fault}"))?;
        }
    }
    Ok(format!(
        "{} evaluator(s) sign their heads; the quorum is {}",
        follow.evaluators.len(),
        follow.quorum()
    ))
}

/// Those of the node file, and those that are published now.
pub(super) async fn campaigns(
    file: &NodeFile,
    client: Option<&Client>,
) -> anyhow::Result<Vec<Campaign>> {
    let own = file.load_campaigns()?;
    let Some((publisher, client)) = file.campaigns_from.zip(client) else {
        return Ok(own);
    };
    let Some((pointer, block)) = newest_list(client.standing(publisher).await?.commitment) else {
        return Ok(own);
    };
    let store = Store::existing(file);
    let history = ListReader::new(store.as_ref(), file.chain.netuid)?
        .history(pointer, block)
        .await?;
    if let Some(warning) = &history.warning {
        tracing::warn!("{warning}");
    }
    Ok(history.in_force.merged_with(&own, &file.folder)?)
}

fn fit_to_run(campaigns: &[Campaign]) -> Result<String, String> {
    let mut complaints = Vec::new();
    for campaign in campaigns {
        complaints.extend(
            faults_of(campaign).map(|faults| format!("campaign {} has {faults}", campaign.id)),
        );
    }
    if complaints.is_empty() {
        Ok(format!("{} listed", campaigns.len()))
    } else {
        Err(complaints.join("; "))
    }
}

async fn commitments(client: &Client, hotkey: Hotkey) -> anyhow::Result<String> {
    match client.check_commitment(hotkey, COMMITMENT_BYTES).await? {
        Ok(()) => Ok("the subnet takes them with no fee".into()),
        // The check of the permit reports that.
        Err(CommitRefusal::NotRegistered) => Ok("unknown until the hotkey is registered".into()),
        Err(refusal) => Err(anyhow::anyhow!("{refusal}")),
    }
}

fn sealing(file: &NodeFile, hotkey: Hotkey, campaigns: &[Campaign]) -> anyhow::Result<String> {
    let sealed = Vec::from_iter(
        campaigns
            .iter()
            .filter(|campaign| !campaign.validators.is_empty()),
    );
    for campaign in &sealed {
        anyhow::ensure!(
            file.sealing_key_file().exists(),
            "{} is missing",
            file.sealing_key_file().display()
        );
        check_listed_key(campaign, hotkey, &wallet::sealing_key(file)?)
            .map_err(anyhow::Error::msg)?;
    }
    Ok(format!(
        "{} campaign(s) list this validator's key",
        sealed.len()
    ))
}

/// A dead fallback would otherwise show only when it is needed.
async fn fallbacks(settings: &ChainSettings, client: &Client) -> anyhow::Result<String> {
    let lists = [
        ("chain.endpoint", std::slice::from_ref(&settings.endpoint)),
        ("chain.fallback_endpoints", &settings.fallback_endpoints),
        ("chain.archive_endpoints", &settings.archive_endpoints),
    ];
    let count: usize = lists.iter().map(|(_, urls)| urls.len()).sum();
    for (key, urls) in lists.into_iter().filter(|_| count > 1) {
        for (number, url) in (1..).zip(urls) {
            let mut alone = settings.clone();
            (alone.endpoint, alone.fallback_endpoints) = (url.clone(), Vec::new());
            let outcome = Client::connect_to(&alone, Some(client.genesis()), OnRefusal::Fail).await;
            outcome.map_err(|error| anyhow::anyhow!("URL {number} of `{key}`: {error}"))?;
        }
    }
    Ok(if count > 1 {
        format!("all {count} endpoints answer")
    } else {
        "none is listed".into()
    })
}

/// Reads the oldest block that the node has yet to read.
async fn history(
    client: &Client,
    campaigns: &[Campaign],
    ledger: Option<&Ledger>,
    follows: bool,
) -> anyhow::Result<String> {
    let head = client.finalized_head().await?;
    let mut oldest = head;
    for campaign in campaigns {
        let seen_until = ledger
            .map(|ledger| ledger.seen_until(campaign.id))
            .transpose()?
            .flatten();
        oldest = oldest.min(seen_until.unwrap_or_default().max(campaign.opens_at_block));
    }
    client.block(oldest).await?;
    let blocks = head.since(oldest);
    Ok(if follows {
        format!("commitments can be checked from block {oldest} on")
    } else {
        format!("{blocks} block(s) to catch up")
    })
}

async fn permit(
    client: &Client,
    hotkey: Hotkey,
    campaigns: &[Campaign],
    file: &NodeFile,
) -> anyhow::Result<String> {
    // Mechanisms differ only in whether they exist, so the highest stands for all.
    let mechanism = campaigns
        .iter()
        .map(|campaign| campaign.emission.mechanism)
        .max()
        .unwrap_or(0);
    let subnet = client
        .subnet(mechanism, hotkey, file.weights.burn_hotkey.as_slice())
        .await?;
    let uid = subnet
        .validator
        .as_ref()
        .ok_or(WeightRefusal::NotRegistered)?
        .uid;
    // The smallest vector that the node sends: everything to one other uid.
    subnet.check_weights(&[(uid.wrapping_add(1), u16::MAX)], file.weights.version_key)?;
    let can_burn = subnet
        .burning
        .iter()
        .any(|burn| subnet.uids.contains_key(burn));
    anyhow::ensure!(can_burn, NoBurn);
    Ok(format!(
        "uid {uid} may set weights; commit-reveal is {}",
        if subnet.commit_reveal { "on" } else { "off" }
    ))
}

fn mend_permit(error: &anyhow::Error) -> &'static str {
    use WeightRefusal::*;
    match error.downcast_ref() {
        Some(NotRegistered) => {
            "Check `chain.netuid`, and register the hotkey there with `btcli subnets register`."
        }
        Some(Stake { .. } | NoPermit | NotElected) => {
            "Stake more to the hotkey. Permits are given out at each epoch."
        }
        Some(VersionKey(_)) => "Raise `weights.version_key`.",
        Some(NoMechanism(_)) => {
            "Check `chain.netuid`, or take off the list the campaign with that `emission.mechanism`."
        }
        Some(SafeMode(_) | CommitsPaused | TooManyUnrevealed(_)) => {
            "Wait: the node sends weights once the chain takes them."
        }
        Some(_) => "Ask the subnet's owner to change that setting.",
        None if error.is::<NoBurn>() => {
            "Set `weights.burn_hotkey` to a registered hotkey of the subnet's owner."
        }
        None => "Check this host's clock, and that the endpoint has caught up with the chain.",
    }
}

async fn git_version() -> anyhow::Result<String> {
    let output = Command::new("git")
        .arg("--version")
        .kill_on_drop(true)
        .output();
    let output = tokio::time::timeout(std::time::Duration::from_secs(60), output).await;
    let output = output
        .ok()
        .and_then(Result::ok)
        .filter(|output| output.status.success());
    let output = output.ok_or_else(|| anyhow::anyhow!("git is missing or does not work"))?;
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}

async fn slots(
    evaluator: &Evaluator,
    file: &NodeFile,
    campaigns: &[Campaign],
) -> anyhow::Result<String> {
    let mut lines = Vec::new();
    for campaign in campaigns {
        let count = evaluator
            .count_slots(campaign)
            .await
            .map_err(|failure| anyhow::anyhow!(failure.detail))?;
        let gpus = match (campaign.hardware.gpu_count, &campaign.hardware.gpu_names) {
            (0, _) => "no GPU".into(),
            (each, names) => format!("{each} {}", names.join(" or ")),
        };
        let sharing = if count > 1 && file.docker.engine_cpus.is_none() {
            ", which share their cores"
        } else {
            ""
        };
        lines.push(format!("{count} slot(s) with {gpus}{sharing}"));
    }
    Ok(if lines.is_empty() {
        "no campaign needs one".into()
    } else {
        lines.join("; ")
    })
}

async fn nomad(file: &NodeFile, hotkey: Hotkey) -> anyhow::Result<String> {
    let fleet = Fleet::of(file, hotkey)?.ok_or_else(|| anyhow::anyhow!("there is no [nomad]"))?;
    Ok(format!(
        "Nomad and the store answer; this node has {} job(s)",
        fleet.check().await?
    ))
}

fn disk(file: &NodeFile) -> anyhow::Result<String> {
    let (mut least, wanted) = (
        u64::MAX,
        if file.runs_engines() {
            DISK_WANTED_GIB
        } else {
            FOLLOWERS_DISK_GIB
        },
    );
    for folder in [file.data_dir.clone(), file.cache_dir()] {
        let stats = rustix::fs::statvfs(
            folder
                .ancestors()
                .find(|path| path.exists())
                .unwrap_or(&folder),
        )?;
        let free = stats.f_bavail.saturating_mul(stats.f_frsize) >> 30;
        anyhow::ensure!(
            free >= wanted,
            "{} has {free} GiB free, and wants {wanted}",
            folder.display()
        );
        least = least.min(free);
    }
    Ok(format!("{least} GiB free"))
}
