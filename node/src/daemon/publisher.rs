//! Sets each mechanism's weights once in every epoch: journalled, then signed, and set only when read back.

use std::collections::BTreeMap;

use scrutineer_chain::{ChainError, Subnet, WeightRefusal};
use scrutineer_config::BlockNumber;
use scrutineer_weights::Weight;

use super::earnings::{self, Claims};
use super::journal::{self, Journal};
use super::worker::{Activity, Worker};
use super::{Daemon, Signing};
use crate::ledger::{AlarmKind, WeightStatus};

/// Further behind than this, the ledger may not know the leaders.
const CATCHING_UP_BLOCKS: u64 = 20;
/// A commit that slips into the next epoch could be read early, so an epoch's last blocks are left out.
const EPOCH_END_BLOCKS: u64 = 6;
/// Blocks between looks while an outcome is awaited or a rule stands in the way, and otherwise: an owner can
/// call an epoch early.
const SOON_BLOCKS: u64 = 8;
const LATER_BLOCKS: u64 = 60;
const ERRORS_BEFORE_AN_ALARM: u32 = 3;

#[derive(Default)]
pub(super) struct Publisher {
    mechanisms: BTreeMap<u8, Watch>,
    last_reveal: Option<BlockNumber>,
}

#[derive(Default)]
struct Watch {
    next_look: BlockNumber,
    errors: u32,
    trouble: Option<String>,
    foreign_use: Option<String>,
}

impl Worker for Publisher {
    const JOB: &str = "set weights";

    async fn step(&mut self, daemon: &Daemon) -> anyhow::Result<Activity> {
        let (head, last_reveal) = (daemon.tip().head, daemon.ledger.last_reveal()?);
        if head == BlockNumber(0) {
            return Ok(Activity::Idle);
        }
        let (is_revealed, mut outcome) = (std::mem::replace(&mut self.last_reveal, last_reveal) != last_reveal, Ok(()));
        for mechanism in daemon.mechanisms() {
            let watch = self.mechanisms.entry(mechanism).or_default();
            if head < watch.next_look && !is_revealed {
                continue;
            }
            match watch.look(daemon, mechanism).await {
                Ok(next_look) => (watch.next_look, watch.errors) = (next_look, 0),
                Err(error) => {
                    (watch.next_look, watch.errors) = (head, watch.errors + 1);
                    if watch.errors >= ERRORS_BEFORE_AN_ALARM {
                        watch.trouble = Some(format!("{error:#}"));
                    }
                    outcome = Err(error);
                }
            }
        }
        // After a restart, an alarm stands until the chain has been read.
        if outcome.is_ok() || self.mechanisms.values().any(|watch| watch.trouble.is_some()) {
            daemon.alarm(AlarmKind::WeightsNotSet, self.mechanisms.values().find_map(|watch| watch.trouble.clone()))?;
        }
        if outcome.is_ok() {
            let foreign_use = self.mechanisms.values().find_map(|watch| watch.foreign_use.clone());
            daemon.alarm(AlarmKind::ForeignWeights, foreign_use)?;
        }
        outcome.map(|()| Activity::Idle)
    }
}

impl Watch {
    /// Does what is due, and returns the block at which to look again.
    async fn look(&mut self, daemon: &Daemon, mechanism: u8) -> anyhow::Result<BlockNumber> {
        // Read before the claims, so that those are at least as new.
        let cursor = daemon.ledger.cursor()?.unwrap_or_default();
        let claims = Claims::read(daemon, mechanism)?;
        let subnet = daemon.chain.subnet(mechanism, &claims.hotkeys()).await?;
        let (epoch, after) = (subnet.epoch, |blocks| BlockNumber(subnet.epoch.head.0 + blocks));
        anyhow::ensure!(cursor.since(epoch.head) <= CATCHING_UP_BLOCKS, "the endpoint is behind the ledger");
        let is_catching_up = epoch.head.since(cursor) > CATCHING_UP_BLOCKS;

        let mut journal = Journal::open(daemon, mechanism)?;
        if let Some(validator) = &subnet.validator {
            journal.read_back(&subnet, validator, daemon.ledger.cursor()?.unwrap_or_default())?;
            self.foreign_use = journal.foreign_use(validator, epoch.head)?;
        }
        if daemon.signing == Signing::DryRun {
            if !is_catching_up {
                rehearse(daemon, &subnet, &claims.vector(&subnet)?);
            }
            return Ok(if is_catching_up { after(SOON_BLOCKS) } else { epoch.next_start() });
        }
        self.trouble = journal.failure();
        let Some(validator) = &subnet.validator else {
            self.trouble = Some(WeightRefusal::NotRegistered.to_string());
            return Ok(after(SOON_BLOCKS));
        };

        let is_waiting = journal.is_in_doubt() || journal.awaits_outcome(&epoch);
        let next_look = after(if is_waiting { SOON_BLOCKS } else { LATER_BLOCKS }).min(epoch.next_start());
        let is_ending =
            subnet.commit_reveal && epoch.next_start().since(epoch.head) <= EPOCH_END_BLOCKS.min(epoch.tempo / 3);
        let allowed_from = validator.may_set_from.max(journal.retry_from());
        if journal.is_in_doubt() || journal.has_sent_in(&epoch) || is_ending {
            return Ok(next_look);
        } else if epoch.head < allowed_from {
            return Ok(next_look.min(allowed_from));
        } else if is_catching_up && validator.weights.is_empty() {
            return Ok(after(SOON_BLOCKS));
        }

        let weights = if is_catching_up {
            let sealed_for = if subnet.commit_reveal { (epoch.reveal_period + 1) * epoch.tempo } else { 0 };
            let by_chain = BlockNumber(validator.last_sent.unwrap_or_default().0.saturating_sub(sealed_for));
            earnings::repeated(daemon, &subnet, validator, journal.last_chosen_at().unwrap_or(by_chain)).await?
        } else {
            claims.vector(&subnet)?
        };
        if let Err(refusal) = subnet.check_weights(&pairs(&weights), daemon.weights.version_key) {
            self.trouble = Some(refusal.to_string());
            return Ok(after(SOON_BLOCKS));
        }
        send(daemon, &subnet, &mut journal, weights).await?;
        self.trouble = journal.failure();
        Ok(after(1))
    }
}

fn pairs(weights: &[Weight]) -> Vec<(u16, u16)> {
    weights.iter().map(|weight| (weight.uid, weight.value)).collect()
}

fn rehearse(daemon: &Daemon, subnet: &Subnet, weights: &[Weight]) {
    let (pairs, Subnet { mechanism, epoch, .. }) = (pairs(weights), subnet);
    tracing::info!("dry run: the weights of epoch {} in mechanism {mechanism} would be {pairs:?}", epoch.index);
    if let Err(refusal) = subnet.check_weights(&pairs, daemon.weights.version_key) {
        tracing::warn!("dry run: they would not be sent, since {refusal}");
    }
}

async fn send(daemon: &Daemon, subnet: &Subnet, journal: &mut Journal<'_>, weights: Vec<Weight>) -> anyhow::Result<()> {
    let pairs = pairs(&weights);
    journal.begin(&subnet.epoch, weights)?;
    let outcome = match daemon.chain.send_weights(subnet, &pairs, daemon.weights.version_key).await {
        Ok(inclusion) => {
            journal.advance_newest(WeightStatus::Submitted)?;
            inclusion.await
        }
        Err(error) => Err(error),
    };
    let block = match outcome {
        Ok(position) => position.block,
        // It may still land, so it stays in doubt until the chain tells.
        Err(error @ ChainError::FinalityTimeout) => return Err(error.into()),
        Err(error) => return Ok(journal.advance_newest(WeightStatus::Failed { why: error.to_string() })?),
    };
    journal.advance_newest(journal::included(subnet, block))?;

    // The chain shields a uid's newcomer from weights sent before it came, but not from those that crossed with it.
    let neurons = daemon.chain.neurons(&Vec::from_iter(pairs.iter().map(|(uid, _)| *uid))).await?;
    if let Some((uid, _)) = neurons.iter().find(|(_, (_, came))| subnet.epoch.head < *came && *came <= block) {
        journal.advance_newest(WeightStatus::Failed { why: format!("uid {uid} changed hands on their way") })?;
    }
    Ok(())
}
