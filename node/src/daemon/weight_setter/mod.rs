//! Sets each mechanism's weights once in every epoch: journalled, then signed, and set only when read back.

use std::collections::BTreeMap;

use futures::TryStreamExt;
use scrutineer_chain::{ChainError, Subnet, WeightRefusal};
use scrutineer_config::BlockNumber;
use scrutineer_protocol::alarm::AlarmKind;
use scrutineer_protocol::pay::Earners;
use scrutineer_protocol::weight_journal::WeightStatus;
use scrutineer_weights::Weight;

use super::weight_setter::backlog::CATCHING_UP_BLOCKS;
use super::weight_setter::journal::Journal;
use super::worker::{Activity, Worker};
use super::{Daemon, Signing, subnet_watch};

/// A shorter gap, as after a restart, closes too soon to be worth an alarm.
const FAR_BEHIND_BLOCKS: u64 = 100;
/// A commit that slips into the next epoch could be read early, so an epoch's last blocks are left out.
const EPOCH_END_BLOCKS: u64 = 6;
/// Blocks between looks while an outcome is awaited or a rule stands in the way, and otherwise: an owner can
/// call an epoch early.
const SOON_BLOCKS: u64 = 8;
const LATER_BLOCKS: u64 = 60;
const ERRORS_BEFORE_AN_ALARM: u32 = 3;

#[derive(Default)]
pub(super) struct WeightSetter {
    mechanisms: BTreeMap<u8, Watch>,
    last_reveal: Option<BlockNumber>,
}

#[derive(Default)]
struct Watch {
    next_look: BlockNumber,
    errors: u32,
    trouble: Option<String>,
    /// What stood in the way when a vector was last due.
    obstacle: Option<String>,
    foreign_use: Option<String>,
}

impl Worker for WeightSetter {
    const JOB: &str = "set weights";

    async fn step(&mut self, daemon: &Daemon) -> anyhow::Result<Activity> {
        let (head, last_reveal) = (daemon.tip().head, daemon.ledger.last_reveal()?);
        if head == BlockNumber(0) {
            return Ok(Activity::Idle);
        }
        let (is_revealed, mut outcome) = (
            std::mem::replace(&mut self.last_reveal, last_reveal) != last_reveal,
            Ok(()),
        );
        for mechanism in daemon.mechanisms() {
            let watch = self.mechanisms.entry(mechanism).or_default();
            if head < watch.next_look && !is_revealed {
                continue;
            }
            match watch.look(daemon, mechanism).await {
                Ok(next_look) => (watch.next_look, watch.errors) = (next_look, 0),
                Err(error) => {
                    (watch.next_look, watch.errors) = (BlockNumber(0), watch.errors + 1);
                    if watch.errors >= ERRORS_BEFORE_AN_ALARM {
                        watch.trouble = Some(format!("{error:#}"));
                    }
                    outcome = Err(error);
                }
            }
        }
        // After a restart, an alarm stands until the chain has been read.
        if outcome.is_ok()
            || self
                .mechanisms
                .values()
                .any(|watch| watch.trouble.is_some())
        {
            daemon.alarm(
                AlarmKind::WeightsNotSet,
                self.mechanisms
                    .values()
                    .find_map(|watch| watch.trouble.clone()),
            )?;
        }
        if outcome.is_ok() {
            let foreign_use = self
                .mechanisms
                .values()
                .find_map(|watch| watch.foreign_use.clone());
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
        let unjudged = backlog::settle(daemon)?;
        let has_grounds = has_grounds(daemon, mechanism)?;
        let claims = read_claims(daemon, mechanism)?;
        let mut journal = Journal::open(daemon, mechanism)?;
        let last_paid = journal.newest_hotkeys(&claims.swaps);
        let hotkeys = Vec::from_iter(
            claims
                .hotkeys()
                .chain(daemon.weights.burn_hotkey)
                .chain(last_paid),
        );
        let subnet = daemon.chain.subnet(mechanism, &hotkeys).await?;
        let (epoch, after) = (subnet.epoch, |blocks| {
            BlockNumber(subnet.epoch.head.0 + blocks)
        });
        anyhow::ensure!(
            cursor.since(epoch.head) <= CATCHING_UP_BLOCKS,
            "the endpoint is behind the ledger"
        );

        subnet_watch::note(daemon, &subnet)?;
        if daemon.ledger.is_subnet_replaced()? {
            return Ok(after(LATER_BLOCKS));
        }
        daemon.alarm(AlarmKind::BurnIsPaid, earnings::paid_burn(daemon, &subnet))?;

        // Before a swap, its new key has no uid.
        let lacks_a_swap = claims
            .swaps
            .newest_block()
            .is_some_and(|block| block > epoch.head);
        if lacks_a_swap || read_claims(daemon, mechanism)? != claims {
            return Ok(epoch.head);
        }
        let unread = epoch.head.since(cursor);
        let is_catching_up = unread > CATCHING_UP_BLOCKS || unjudged > 0 || !has_grounds;
        let closing_blocks = if subnet.commit_reveal {
            EPOCH_END_BLOCKS.min(epoch.tempo / 3)
        } else {
            0
        };
        let closes_at = BlockNumber(epoch.next_start().0.saturating_sub(closing_blocks));

        if let Some(validator) = &subnet.validator {
            if epoch.head < closes_at {
                journal.disown_if_a_uid_moved(&subnet, &claims.swaps)?;
            }
            journal.read_back(
                &subnet,
                validator,
                daemon.ledger.cursor()?.unwrap_or_default(),
            )?;
            self.foreign_use = journal.foreign_use(validator, epoch.head)?;
        }
        if daemon.signing == Signing::DryRun {
            if !is_catching_up {
                rehearse(
                    daemon,
                    &subnet,
                    &earnings::earned(daemon, &subnet, &claims)?,
                );
            }
            self.trouble = None;
            return Ok(if is_catching_up {
                after(SOON_BLOCKS)
            } else {
                epoch.next_start()
            });
        }

        let delay = delay(unjudged, unread);
        let is_waiting = journal.is_in_doubt() || journal.awaits_outcome(&epoch) || delay.is_some();
        // The last look of an epoch comes while a commit can still be replaced.
        let last_chance = Some(BlockNumber(closes_at.0.saturating_sub(closing_blocks)))
            .filter(|block| *block > epoch.head);
        let mut next_look = after(if is_waiting {
            SOON_BLOCKS
        } else {
            LATER_BLOCKS
        })
        .min(last_chance.unwrap_or(epoch.next_start()));
        let allowed_from = subnet
            .validator
            .as_ref()
            .map(|validator| validator.may_set_from)
            .unwrap_or_default();
        let allowed_from = allowed_from.max(journal.retry_from());
        let is_due =
            !journal.is_in_doubt() && !journal.has_sent_in(&epoch) && epoch.head < closes_at;
        if is_due && epoch.head < allowed_from {
            next_look = next_look.min(allowed_from);
        } else if is_due {
            if !is_catching_up {
                read_swaps_ahead(daemon, epoch.head).await?;
                if read_claims(daemon, mechanism)? != claims {
                    return Ok(epoch.head);
                }
            }
            let claims = Some(&claims).filter(|_| !is_catching_up);
            let vector = choose(daemon, &subnet, &journal, claims).await?;
            (self.obstacle, next_look) = (vector.as_ref().err().cloned(), after(SOON_BLOCKS));
            if let Ok(weights) = vector {
                let pairs = pairs(&weights);
                let own = claims.filter(|_| daemon.following.is_none());
                let evidence = own
                    .map(|claims| earnings::attested(daemon, &subnet, claims))
                    .transpose()?;
                journal.begin(
                    &subnet.epoch,
                    weights,
                    &earnings::reasons(daemon, &subnet, claims)?,
                    evidence,
                )?;
                send(daemon, &subnet, &mut journal, &pairs).await?;
                next_look = after(1);
            }
        }
        self.trouble = self.obstacle.clone().or(journal.failure()).or(delay);
        Ok(next_look)
    }
}

fn read_claims(daemon: &Daemon, mechanism: u8) -> anyhow::Result<Earners> {
    Ok(daemon.ledger.earners(daemon.campaigns(), mechanism)?)
}

/// Why the node sets no vector of its own yet, where the operator should know.
fn delay(unjudged: usize, unread_blocks: u64) -> Option<String> {
    let cause = if unjudged > 0 {
        format!("{unjudged} submission(s) from before it caught up with the chain await a verdict")
    } else if unread_blocks > FAR_BEHIND_BLOCKS {
        "it is far behind the chain".to_owned()
    } else {
        return None;
    };
    Some(format!(
        "the node only repeats its last vector, since {cause}"
    ))
}

/// Uids are read at the chain's head, and the ledger may be a few blocks behind it. A swap in between would burn a
/// miner's share, or pay it to whoever has registered the old key.
async fn read_swaps_ahead(daemon: &Daemon, head: BlockNumber) -> anyhow::Result<()> {
    // A new campaign may just have sent the cursor far back, over blocks that were read already.
    let first = daemon
        .ledger
        .cursor()?
        .unwrap_or_default()
        .max(BlockNumber(head.0.saturating_sub(CATCHING_UP_BLOCKS)));
    if first > head {
        return Ok(());
    }
    let mut blocks = daemon.chain.reader().blocks(first..=head);
    while let Some(block) = blocks.try_next().await? {
        if !block.hotkey_swaps.is_empty() {
            let mut update = daemon.update();
            update.swaps(&block.hotkey_swaps);
            update.commit_without_waiting()?;
        }
    }
    Ok(())
}

/// A follower has none until its evaluators first agree.
fn has_grounds(daemon: &Daemon, mechanism: u8) -> anyhow::Result<bool> {
    let mut has_grounds = daemon.following.is_none();
    for campaign in daemon
        .campaigns()
        .iter()
        .filter(|campaign| campaign.emission.mechanism == mechanism)
    {
        has_grounds = has_grounds || daemon.ledger.agreed(campaign.id)?.is_some();
    }
    Ok(has_grounds)
}

/// The vector to send, or what stands in its way. Without `claims`, the ledger is behind.
async fn choose(
    daemon: &Daemon,
    subnet: &Subnet,
    journal: &Journal<'_>,
    claims: Option<&Earners>,
) -> anyhow::Result<Result<Vec<Weight>, String>> {
    let Some(validator) = &subnet.validator else {
        return Ok(Err(WeightRefusal::NotRegistered.to_string()));
    };
    let weights = match (claims, journal.sent_in(validator.last_sent)) {
        (Some(claims), _) => earnings::earned(daemon, subnet, claims)?,
        // What is in storage may be about to give way to this.
        (None, Some(last_sent)) => earnings::repeated(daemon, subnet, last_sent).await?,
        (None, None) if validator.weights.is_empty() || !validator.unrevealed.is_empty() => {
            let awaited = if daemon.following.is_some() {
                "its evaluators"
            } else {
                "its backlog"
            };
            let why = format!("the node is still catching up with the chain or {awaited}");
            return Ok(Err(format!("{why}, and has no vector to repeat yet")));
        }
        (None, None) => earnings::on_chain(daemon, subnet, validator).await?,
    };
    let checked = subnet.check_weights(&pairs(&weights), daemon.weights.version_key);
    Ok(checked
        .map(|()| weights)
        .map_err(|refusal| refusal.to_string()))
}

fn pairs(weights: &[Weight]) -> Vec<(u16, u16)> {
    weights
        .iter()
        .map(|weight| (weight.uid, weight.value))
        .collect()
}

fn rehearse(daemon: &Daemon, subnet: &Subnet, weights: &[Weight]) {
    let (
        pairs,
        Subnet {
            mechanism, epoch, ..
        },
    ) = (pairs(weights), subnet);
    tracing::info!(
        "dry run: the weights of epoch {} in mechanism {mechanism} would be {pairs:?}",
        epoch.index
    );
    if let Err(refusal) = subnet.check_weights(&pairs, daemon.weights.version_key) {
        tracing::warn!("dry run: they would not be sent, since {refusal}");
    }
}

async fn send(
    daemon: &Daemon,
    subnet: &Subnet,
    journal: &mut Journal<'_>,
    pairs: &[(u16, u16)],
) -> anyhow::Result<()> {
    let outcome = match daemon
        .chain
        .send_weights(subnet, pairs, daemon.weights.version_key)
        .await
    {
        Ok(inclusion) => {
            journal.advance_newest(WeightStatus::Submitted)?;
            inclusion.await
        }
        Err(error) => Err(error),
    };
    Ok(journal.advance_newest(match outcome {
        Ok(position) => journal::included(subnet, position.block),
        // It may still land, so it stays in doubt until the chain tells.
        Err(error @ ChainError::FinalityTimeout) => return Err(error.into()),
        Err(error) => WeightStatus::Failed {
            why: error.to_string(),
        },
    })?)
}
