//! `scrutineer doctor`: checks what a node needs, and says how to mend what fails.

mod chain;
mod check;
mod engines;
mod seats;

use std::path::Path;

use anyhow::anyhow;
pub(crate) use check::Check;
use scrutineer_chain::{Client, OnRefusal};
use scrutineer_config::{Campaign, FollowSettings, Hotkey, NodeFile, Peer};
use scrutineer_ledger::{LedgerError, Reader};
use scrutineer_protocol::lists::faults_of;
use serde::Serialize;

use super::campaigns::listed_campaigns;
use super::load_node_file;
use crate::daemon::connect;
use crate::host::errors::CommandError;
use crate::host::wallet;
use crate::remote::evidence::{open_source, read_head};
use crate::remote::store::{PUBLISHED, Store};

/// Room for an engine's image and a model.
const DISK_WANTED_GIB: u64 = 20;
const FOLLOWERS_DISK_GIB: u64 = 1;

#[derive(Serialize)]
pub(crate) struct Checkup {
    pub ok: bool,
    pub checks: Vec<Check>,
}

/// A check that needs what an earlier one has found broken is left out.
pub(crate) async fn doctor(config: &Path) -> Result<Checkup, CommandError> {
    let file = load_node_file(config)?;
    let hotkey = wallet::open(&file.wallet).map(|key| key.hotkey());
    let ledger = Reader::open(&file.data_dir);
    let home = match &ledger {
        Ok(ledger) => ledger.home()?,
        Err(_) => None,
    };
    let client = connect(&file.chain, home, OnRefusal::Fail).await;
    let campaigns = listed_campaigns(&file, client.as_ref().ok()).await;

    let mut checks = vec![
        Check::new(
            "campaigns",
            fitness(&campaigns),
            "Mend the manifest, or its path in `campaigns`; of a published list, tell its owner.",
        ),
        Check::new(
            "wallet",
            hotkey.as_ref().map(Hotkey::to_string),
            "Make the hotkey with btcli, or mend the [wallet] section.",
        ),
        Check::new(
            "chain",
            client.as_ref().map(genesis),
            "Set `chain.endpoint` to a Subtensor node that this host can reach, on the ledger's \
             chain; or upgrade scrutineer if the runtime is newer.",
        ),
    ];
    let hotkey = hotkey.ok();
    let campaigns = campaigns.as_deref().ok();

    if let Ok(client) = &client {
        let listed = campaigns.unwrap_or_default();
        let ledger = ledger.as_ref().ok();
        checks.extend(chain::checks(&file, client, listed, ledger, hotkey).await);
        if let (Some(campaigns), Some(hotkey)) = (campaigns, hotkey) {
            checks.push(seats::check(&file, client, campaigns, ledger, hotkey).await);
        }
    }
    if let Some(follow) = &file.follow {
        checks.push(Check::new(
            "evidence",
            peers(follow).await,
            "Mend that peer's hotkey or URL in [follow]. A node serves its evidence under \
             /v1/evidence.",
        ));
    }
    if file.runs_engines() {
        checks.extend(engines::checks(&file, campaigns, hotkey).await);
    }
    checks.extend(storage_checks(&file, ledger.err()).await);

    let ok = checks.iter().all(|check| check.ok);
    Ok(Checkup { ok, checks })
}

fn fitness(campaigns: &anyhow::Result<Vec<Campaign>>) -> Result<String, String> {
    let campaigns = campaigns.as_ref().map_err(ToString::to_string)?;
    let mut complaints = Vec::new();
    for campaign in campaigns {
        if let Some(faults) = faults_of(campaign) {
            complaints.push(format!("campaign {} has {faults}", campaign.id));
        }
    }
    if complaints.is_empty() {
        Ok(format!("{} listed", campaigns.len()))
    } else {
        Err(complaints.join("; "))
    }
}

fn genesis(client: &Client) -> String {
    format!("genesis 0x{}", hex::encode(client.genesis()))
}

async fn peers(follow: &FollowSettings) -> anyhow::Result<String> {
    for Peer { hotkey, urls, .. } in follow.evaluators.iter().chain(&follow.auditors) {
        for (number, url) in (1..).zip(urls) {
            let source = open_source(url)?;
            read_head(&*source, Some(*hotkey))
                .await
                .map_err(|fault| anyhow!("URL {number} of {hotkey}: {fault}"))?;
        }
    }
    let count = follow.evaluators.len() + follow.auditors.len();
    Ok(format!("{count} listed peer(s) sign their heads"))
}

async fn storage_checks(file: &NodeFile, ledger_error: Option<LedgerError>) -> Vec<Check> {
    let mut checks = Vec::new();
    if file.server.is_some() && file.uploads.s3.is_some() {
        checks.push(Check::new(
            "store",
            published_files(file).await,
            "Mend `uploads.s3`, or its keys in the environment.",
        ));
    }
    // A node that has never run has no ledger to open, which is no fault.
    let ledger_advice = match &ledger_error {
        Some(LedgerError::Unsound(..)) => {
            Some("Restore a backup, or import the node's own evidence.")
        }
        Some(LedgerError::Older(_) | LedgerError::Newer(_)) => {
            Some("Run the release that wrote it, or use a new `data_dir`.")
        }
        _ => None,
    };
    if let (Some(error), Some(advice)) = (ledger_error, ledger_advice) {
        checks.push(Check::new("ledger", Err(error), advice));
    }
    checks.push(Check::new(
        "disk",
        disk(file),
        "Free some space, or move `data_dir` and `cache_dir` to a larger disk.",
    ));
    checks
}

async fn published_files(file: &NodeFile) -> anyhow::Result<String> {
    let sizes = Store::of_node(file)?.sizes(PUBLISHED).await?;
    Ok(format!("{} published file(s)", sizes.len()))
}

fn disk(file: &NodeFile) -> anyhow::Result<String> {
    let wanted = if file.runs_engines() {
        DISK_WANTED_GIB
    } else {
        FOLLOWERS_DISK_GIB
    };
    let mut least = u64::MAX;
    for folder in [file.data_dir.clone(), file.cache_dir()] {
        let free = free_gib(&folder)?;
        anyhow::ensure!(
            free >= wanted,
            "{} has {free} GiB free, and wants {wanted}",
            folder.display()
        );
        least = least.min(free);
    }
    Ok(format!("{least} GiB free"))
}

/// The folder need not exist yet.
fn free_gib(folder: &Path) -> anyhow::Result<u64> {
    let nearest = folder.ancestors().find(|path| path.exists());
    let stats = rustix::fs::statvfs(nearest.unwrap_or(folder))?;
    Ok(stats.f_bavail.saturating_mul(stats.f_frsize) >> 30)
}
