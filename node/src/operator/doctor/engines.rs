//! The doctor's checks of what a node needs to open patches and run engines.

use std::time::Duration;

use anyhow::{Context, anyhow};
use scrutineer_config::{Campaign, Hotkey, NodeFile};
use scrutineer_evaluator::Evaluator;
use scrutineer_ledger::Reader;
use tokio::process::Command;
use tokio::time::timeout;

use super::check::Check;
use crate::host::{sealing_key, wallet};
use crate::remote::patch_sources::check_listed_key;
use crate::runner::fleet::Fleet;

const GIT_TIME_LIMIT: Duration = Duration::from_secs(60);

/// `campaigns` and `hotkey` are `None` if they could not be read.
pub(super) async fn checks(
    file: &NodeFile,
    campaigns: Option<&[Campaign]>,
    hotkey: Option<Hotkey>,
) -> Vec<Check> {
    let evaluator = Evaluator::new(file.into());
    let docker = evaluator.docker_version().await;
    let has_docker = docker.is_ok();
    let mut checks = vec![
        Check::new(
            "docker",
            docker.map_err(|failure| failure.detail),
            "Install and start Docker, and let this user reach it; or mend `docker.host`.",
        ),
        Check::new("git", git_version().await, "Install git."),
    ];

    // With Nomad, the GPUs are on other hosts.
    if file.nomad.is_some() {
        if let Some(hotkey) = hotkey {
            checks.push(Check::new(
                "nomad",
                nomad(file, hotkey).await,
                "Mend `nomad.address`, NOMAD_TOKEN, or `nomad.store` and its keys in the \
                 environment.",
            ));
        }
    } else if let Some(campaigns) = campaigns {
        let slots = slots(&evaluator, file, campaigns).await;
        let can_start_a_container = has_docker && slots.is_ok();
        checks.push(Check::new(
            "gpus",
            slots,
            "Install the NVIDIA driver, or take the campaign off the list if this host lacks its \
             GPUs.",
        ));
        if can_start_a_container {
            checks.extend(toolkit_check(&evaluator, campaigns).await);
        }
    }

    if let (Some(campaigns), Some(hotkey)) = (campaigns, hotkey) {
        checks.push(Check::new(
            "sealing",
            sealing(file, hotkey, campaigns),
            "Send the campaign's owner what `scrutineer identity` prints, or restore \
             `sealing_key_file`.",
        ));
    }
    checks
}

async fn git_version() -> anyhow::Result<String> {
    let mut git = Command::new("git");
    git.arg("--version").kill_on_drop(true);
    match timeout(GIT_TIME_LIMIT, git.output()).await {
        Ok(Ok(output)) if output.status.success() => {
            Ok(String::from_utf8_lossy(&output.stdout).trim().into())
        }
        _ => Err(anyhow!("git is missing or does not work")),
    }
}

async fn nomad(file: &NodeFile, hotkey: Hotkey) -> anyhow::Result<String> {
    let fleet = Fleet::of(file, hotkey)?.context("there is no [nomad]")?;
    let jobs = fleet.check().await?;
    Ok(format!(
        "Nomad and the store answer; this node has {jobs} job(s)"
    ))
}

/// How many of each campaign's rounds this host can run side by side.
async fn slots(
    evaluator: &Evaluator,
    file: &NodeFile,
    campaigns: &[Campaign],
) -> anyhow::Result<String> {
    if campaigns.is_empty() {
        return Ok("no campaign needs one".into());
    }

    let mut lines = Vec::new();
    for campaign in campaigns {
        let count = evaluator
            .count_slots(campaign)
            .await
            .map_err(|failure| anyhow!(failure.detail))?;
        let gpus = match campaign.hardware.gpu_count {
            0 => "no GPU".into(),
            each => format!("{each} {}", campaign.hardware.gpu_names.join(" or ")),
        };
        let sharing = if count > 1 && file.docker.engine_cpus.is_none() {
            ", which share their cores"
        } else {
            ""
        };
        lines.push(format!("{count} slot(s) with {gpus}{sharing}"));
    }
    Ok(lines.join("; "))
}

/// `None` if no campaign needs a GPU.
async fn toolkit_check(evaluator: &Evaluator, campaigns: &[Campaign]) -> Option<Check> {
    let campaign = campaigns
        .iter()
        .find(|campaign| campaign.hardware.gpu_count > 0)?;
    let outcome = match evaluator.check_gpu_access(campaign).await {
        Ok(()) => Ok("a container starts with a GPU".into()),
        Err(failure) => Err(failure.detail),
    };
    Some(Check::new(
        "toolkit",
        outcome,
        "Install the NVIDIA Container Toolkit, and restart Docker.",
    ))
}

fn sealing(file: &NodeFile, hotkey: Hotkey, campaigns: &[Campaign]) -> anyhow::Result<String> {
    // A ledger that does not open says nothing of the key.
    if let Ok(ledger) = Reader::open(&file.data_dir) {
        sealing_key::check(file, &ledger)?;
    }

    let key_file = file.sealing_key_file();
    let sealed: Vec<_> = campaigns
        .iter()
        .filter(|campaign| !campaign.validators.is_empty())
        .collect();
    for campaign in &sealed {
        anyhow::ensure!(key_file.exists(), "{} is missing", key_file.display());
        let key = wallet::read_sealing_key(&key_file)?;
        check_listed_key(campaign, hotkey, &key).map_err(anyhow::Error::msg)?;
    }
    Ok(format!(
        "{} campaign(s) list this validator's key",
        sealed.len()
    ))
}
