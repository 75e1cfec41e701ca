//! Sets weights once in every epoch: journalled, then signed, and counted as set only when read back.

use anyhow::Context;
use scrutineer_chain::{Subnet, Validator, WeightRefusal};
use scrutineer_config::{BlockNumber, Campaign, Hotkey};
use scrutineer_weights::{Weight, leader_share, weight_vector};

use super::worker::{Activity, Worker};
use super::{Daemon, Signing};
use crate::ledger::{Leader, WeightRecord, WeightStatus};

/// Further behind than this, the ledger may not know the leaders.
const CATCHING_UP_BLOCKS: u64 = 20;
/// A commit that slips into the next epoch could be read early, so an epoch's last blocks are left out.
const EPOCH_END_BLOCKS: u64 = 6;
/// Covers the longest reveal period, of 100 epochs.
const RECORDS_WATCHED: usize = 128;

#[derive(Default)]
pub(super) struct Publisher {
    /// Nothing can change before this block, unless a reveal comes.
    next_look: BlockNumber,
    last_reveal: Option<BlockNumber>,
}

impl Worker for Publisher {
    const JOB: &str = "set weights";

    async fn step(&mut self, daemon: &Daemon) -> anyhow::Result<Activity> {
        let (head, last_reveal) = (daemon.tip().head, daemon.ledger.last_reveal()?);
        if head > BlockNumber(0) && (head >= self.next_look || last_reveal != self.last_reveal) {
            self.next_look = look(daemon, last_reveal).await?;
            self.last_reveal = last_reveal;
        }
        Ok(Activity::Idle)
    }
}

/// Does what is due, and returns the block at which to look again.
async fn look(daemon: &Daemon, last_reveal: Option<BlockNumber>) -> anyhow::Result<BlockNumber> {
    let mut leaders = Vec::new();
    for campaign in &daemon.campaigns {
        leaders.extend(daemon.ledger.leader(campaign.id)?.map(|leader| (campaign, leader)));
    }
    let hotkeys: Vec<_> = leaders.iter().map(|(_, leader)| leader.hotkey).chain(daemon.weights.burn_hotkey).collect();
    let subnet = daemon.chain.subnet(&hotkeys).await?;
    let (epoch, validator) = (subnet.epoch, subnet.validator.as_ref().ok_or(WeightRefusal::NotRegistered)?);
    let cursor = daemon.ledger.cursor()?.unwrap_or_default();
    anyhow::ensure!(cursor.since(epoch.head) <= CATCHING_UP_BLOCKS, "the endpoint is behind the ledger");
    let is_catching_up = epoch.head.since(cursor) > CATCHING_UP_BLOCKS;

    let mut records = daemon.ledger.newest_weights(RECORDS_WATCHED)?;
    // While catching up, the follower has not reached the reveal's event, and the stored vector must do.
    let is_revealed = is_catching_up || last_reveal.is_some_and(|block| block >= epoch.started_at);
    for record in &mut records {
        if let Some(status) = read_back(record, &subnet, validator, is_revealed) {
            journal(daemon, record, status)?;
        }
    }

    let is_sent =
        |record: &WeightRecord| record.epoch == epoch.index && !matches!(record.status, WeightStatus::Failed { .. });
    let is_ending =
        subnet.commit_reveal && epoch.next_start().since(epoch.head) <= EPOCH_END_BLOCKS.min(epoch.tempo / 3);
    if records.iter().any(is_sent) || is_ending {
        return Ok(epoch.next_start());
    } else if epoch.head < validator.may_set_from {
        return Ok(validator.may_set_from.min(epoch.next_start()));
    }
    let weights = if is_catching_up { on_chain(daemon, validator).await? } else { earned(daemon, &subnet, &leaders)? };
    if daemon.signing == Signing::DryRun {
        let pairs: Vec<_> = weights.iter().map(|weight| (weight.uid, weight.value)).collect();
        tracing::info!("dry run: the weights of epoch {} would be {pairs:?}", epoch.index);
        return Ok(epoch.next_start());
    } else if !weights.is_empty() {
        let number = records.first().map_or(1, |newest| newest.number + 1);
        let status = WeightStatus::Journalled;
        journal_and_send(
            daemon,
            &subnet,
            WeightRecord { number, epoch: epoch.index, computed_at_block: epoch.head, weights, status },
        )
        .await?;
    }
    Ok(epoch.head.next())
}

/// The new status of a record, where the chain has settled it.
fn read_back(record: &WeightRecord, subnet: &Subnet, validator: &Validator, is_revealed: bool) -> Option<WeightStatus> {
    let failed = |why: &str| Some(WeightStatus::Failed { why: why.into() });
    let (epoch, is_on_chain) = (subnet.epoch, validator.weights == record.pairs());
    let set = Some(WeightStatus::Set { block: epoch.head });
    match record.status {
        WeightStatus::Journalled => failed("the node stopped before it learnt the outcome"),
        WeightStatus::Included { block, .. } if epoch.head < block => None,
        WeightStatus::Included { reveal_epoch: None, .. } if is_on_chain => set,
        WeightStatus::Included { reveal_epoch: None, .. } => failed("the chain shows other weights"),
        WeightStatus::Included { reveal_epoch: Some(due), .. } if epoch.index == due && is_revealed && is_on_chain => {
            set
        }
        WeightStatus::Included { reveal_epoch: Some(due), .. } if epoch.index > due => {
            failed("it was not read back in its reveal epoch")
        }
        _ => None,
    }
}

fn earned(daemon: &Daemon, subnet: &Subnet, leaders: &[(&Campaign, Leader)]) -> anyhow::Result<Vec<Weight>> {
    let epoch_start = subnet.epoch.started_at;
    let unbanned = leaders.iter().filter(|(campaign, leader)| campaign.ban_at(leader.hotkey, epoch_start).is_none());
    let shares: Vec<_> = unbanned
        .map(|(campaign, leader)| {
            (leader.hotkey, leader_share(&campaign.emission, leader.submission.block, epoch_start))
        })
        .collect();
    let with_uid = |hotkey: Hotkey| Some((*subnet.uids.get(&hotkey)?, hotkey));
    let burn = daemon.weights.burn_hotkey.and_then(with_uid).or_else(|| with_uid(subnet.owner));
    Ok(weight_vector(
        &shares,
        &subnet.uids,
        burn.context("neither `weights.burn_hotkey` nor the subnet's owner has a uid")?,
    ))
}

async fn on_chain(daemon: &Daemon, validator: &Validator) -> anyhow::Result<Vec<Weight>> {
    let mut weights = Vec::new();
    for &(uid, value) in validator.weights.iter().filter(|(_, value)| *value > 0) {
        weights.extend(daemon.chain.hotkey_of(uid).await?.map(|hotkey| Weight { uid, hotkey, value }));
    }
    Ok(weights)
}

/// If the journal cannot be written, nothing is signed.
async fn journal_and_send(daemon: &Daemon, subnet: &Subnet, mut record: WeightRecord) -> anyhow::Result<()> {
    let (pairs, version_key, epoch) = (record.pairs(), daemon.weights.version_key, subnet.epoch);
    subnet.check_weights(&pairs, version_key)?;
    journal(daemon, &mut record, WeightStatus::Journalled)?;
    let outcome = daemon.chain.send_weights(subnet, &pairs, version_key, (daemon.clock)()).await;
    let status = match &outcome {
        Ok(block) => {
            let included_in = epoch.index + u64::from(*block >= epoch.next_start());
            WeightStatus::Included {
                block: *block,
                reveal_epoch: subnet.commit_reveal.then_some(included_in + epoch.reveal_period),
            }
        }
        Err(error) => WeightStatus::Failed { why: error.to_string() },
    };
    journal(daemon, &mut record, status)?;
    Ok(outcome.map(drop)?)
}

fn journal(daemon: &Daemon, record: &mut WeightRecord, status: WeightStatus) -> anyhow::Result<()> {
    record.status = status;
    let mut update = daemon.update();
    update.weights(record);
    update.commit()?;
    match &record.status {
        WeightStatus::Set { .. } => {
            tracing::info!("the weights of epoch {} are on chain: {:?}", record.epoch, record.pairs())
        }
        WeightStatus::Failed { why } => tracing::warn!("the weights of epoch {} failed: {why}", record.epoch),
        status => tracing::debug!("the weights of epoch {}: {status:?}", record.epoch),
    }
    Ok(())
}
