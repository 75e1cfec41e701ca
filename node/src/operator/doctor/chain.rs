//! The doctor's checks of the endpoints, and of what the chain lets the hotkey do.

use anyhow::anyhow;
use scrutineer_chain::{Client, CommitRefusal, OnRefusal, WeightRefusal};
use scrutineer_config::{Campaign, ChainSettings, Hotkey, NodeFile};
use scrutineer_ledger::Reader;

use super::check::Check;
use crate::daemon::NoBurn;

/// A list's hash and URL, with room to spare.
const COMMITMENT_BYTES: usize = 256;

pub(super) async fn checks(
    file: &NodeFile,
    client: &Client,
    campaigns: &[Campaign],
    ledger: Option<&Reader>,
    hotkey: Option<Hotkey>,
) -> Vec<Check> {
    let mut checks = vec![
        Check::new(
            "fallbacks",
            fallbacks(&file.chain, client).await,
            "Mend or remove that URL. Each must be a node of the same chain.",
        ),
        Check::new(
            "history",
            history(file, client, campaigns, ledger).await,
            "Add a node that keeps all state to `chain.archive_endpoints`.",
        ),
    ];
    let Some(hotkey) = hotkey else {
        return checks;
    };

    let permitted = permit(file, client, campaigns, hotkey).await;
    let mend = permitted.as_ref().err().map_or("", mend_for_permit);
    checks.push(Check::new("permit", permitted, mend));
    checks.push(Check::new(
        "commitments",
        commitments(client, hotkey).await,
        "Do as the detail says: lists, reports and submissions are all such commitments.",
    ));
    checks
}

/// Connects to each endpoint by itself. A dead fallback would otherwise show only when needed.
async fn fallbacks(settings: &ChainSettings, client: &Client) -> anyhow::Result<String> {
    let lists = [
        ("chain.endpoint", std::slice::from_ref(&settings.endpoint)),
        ("chain.fallback_endpoints", &settings.fallback_endpoints),
        ("chain.archive_endpoints", &settings.archive_endpoints),
    ];
    let count: usize = lists.iter().map(|(_, urls)| urls.len()).sum();
    if count == 1 {
        return Ok("none is listed".into());
    }

    for (key, urls) in lists {
        for (number, url) in (1..).zip(urls) {
            let mut alone = settings.clone();
            alone.endpoint = url.clone();
            alone.fallback_endpoints = Vec::new();
            Client::connect_to(&alone, Some(client.genesis()), OnRefusal::Fail)
                .await
                .map_err(|error| anyhow!("URL {number} of `{key}`: {error}"))?;
        }
    }
    Ok(format!("all {count} endpoints answer"))
}

/// Reads the oldest block that the node has yet to read.
async fn history(
    file: &NodeFile,
    client: &Client,
    campaigns: &[Campaign],
    ledger: Option<&Reader>,
) -> anyhow::Result<String> {
    let head = client.finalized_head().await?;
    let mut oldest = head;
    for campaign in campaigns {
        let seen_until = match ledger {
            Some(ledger) => ledger.seen_until(campaign.id)?,
            None => None,
        };
        let first_unread = seen_until.unwrap_or_default().max(campaign.opens_at_block);
        oldest = oldest.min(first_unread);
    }

    client.block(oldest).await?;
    if file.follow.is_some() {
        Ok(format!("commitments can be checked from block {oldest} on"))
    } else {
        Ok(format!("{} block(s) to catch up", head.since(oldest)))
    }
}

async fn permit(
    file: &NodeFile,
    client: &Client,
    campaigns: &[Campaign],
    hotkey: Hotkey,
) -> anyhow::Result<String> {
    // Mechanisms differ only in whether they exist, so the highest stands for all.
    let mechanisms = campaigns.iter().map(|campaign| campaign.emission.mechanism);
    let mechanism = mechanisms.max().unwrap_or(0);
    let subnet = client
        .subnet(mechanism, hotkey, file.weights.burn_hotkey.as_slice())
        .await?;
    let validator = subnet.validator.as_ref();
    let uid = validator.ok_or(WeightRefusal::NotRegistered)?.uid;

    // The smallest vector that the node sends: everything to one other uid.
    subnet.check_weights(&[(uid.wrapping_add(1), u16::MAX)], file.weights.version_key)?;
    let can_burn = subnet
        .burning
        .iter()
        .any(|burn| subnet.uids.contains_key(burn));
    anyhow::ensure!(can_burn, NoBurn);

    let commit_reveal = if subnet.commit_reveal { "on" } else { "off" };
    Ok(format!(
        "uid {uid} may set weights; commit-reveal is {commit_reveal}"
    ))
}

fn mend_for_permit(error: &anyhow::Error) -> &'static str {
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
            "Check `chain.netuid`, or take off the list the campaign with that \
             `emission.mechanism`."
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

async fn commitments(client: &Client, hotkey: Hotkey) -> anyhow::Result<String> {
    match client.check_commitment(hotkey, COMMITMENT_BYTES).await? {
        Ok(()) => Ok("the subnet takes them with no fee".into()),
        // The check of the permit reports that.
        Err(CommitRefusal::NotRegistered) => Ok("unknown until the hotkey is registered".into()),
        // A seat's reports may well use it up.
        Err(CommitRefusal::QuotaSpent { renewed_at }) => Ok(format!(
            "the subnet takes them with no fee, and the hotkey's quota is renewed at block {renewed_at}"
        )),
        Err(refusal) => Err(anyhow!("{refusal}")),
    }
}
