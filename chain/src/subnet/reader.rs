//! Reads a [`Subnet`] or a [`Metagraph`] from the newest finalized block.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::UNIX_EPOCH;

use scale_value::{Value, ValueDef};
use scrutineer_config::{Account, BlockNumber, Hotkey};
use subxt::ext::scale_decode::DecodeAsType;

use super::{Consensus, Subnet, Validator};
use crate::error::incompatible;
use crate::names::{self, Name};
use crate::state::{Query, State};
use crate::{
    ChainError, Client, ERA_BLOCKS, EpochSchedule, Metagraph, WeightsOnChain, safe_mode, stake,
};

/// Commits are looked for in at most this many past epochs.
const LONGEST_REVEAL_PERIOD: u64 = 100;
/// The commits that a hotkey may make in an epoch, where the chain has no setting for it.
const USUAL_COMMIT_LIMIT: u8 = 10;

/// The items that are read here, and whose only key is the netuid.
const SUBNET_ITEMS: [Name; 12] = [
    names::OWNER_HOTKEY,
    names::OWNER_COLDKEY,
    names::SUBNET_REGISTERED_AT,
    names::NEURON_COUNT,
    names::MECHANISM_COUNT,
    names::CONSENSUS,
    names::PERMITS,
    names::RATE_LIMIT,
    names::VERSION_KEY,
    names::MIN_WEIGHTS,
    names::COMMIT_REVEAL,
    names::COMMIT_LIMIT,
];

/// The same, for a metagraph.
const METAGRAPH_ITEMS: [Name; 4] = [
    names::NEURON_COUNT,
    names::CONSENSUS,
    names::CONSENSUS_WEIGHTS,
    names::VALIDATOR_TRUST,
];

impl Client {
    /// A mechanism as `validator` finds it, with the present uids of `hotkeys`. It takes four or
    /// five requests.
    pub async fn subnet(
        &self,
        mechanism: u8,
        validator: Hotkey,
        hotkeys: &[Hotkey],
    ) -> Result<Subnet, ChainError> {
        self.read_head(|state| async move {
            let needs = state.runtime.needs_to_set_weights();
            state.runtime.require(&needs)?;

            let reader = Reader {
                state,
                netuid: self.settings.netuid,
                mechanism,
            };
            let subnet = reader.subnet(validator, hotkeys).await?;
            self.check_head_is_recent(&subnet.epoch)?;
            Ok(subnet)
        })
        .await
    }

    /// It takes four requests.
    pub async fn metagraph(&self, mechanism: u8) -> Result<Metagraph, ChainError> {
        self.read_head(|state| async move {
            let reader = Reader {
                state,
                netuid: self.settings.netuid,
                mechanism,
            };
            reader.metagraph().await
        })
        .await
    }

    /// A node that is still syncing announces new heads all the time, so only a block's age gives
    /// it away.
    fn check_head_is_recent(&self, epoch: &EpochSchedule) -> Result<(), ChainError> {
        let now_ms = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        let age_s = now_ms.saturating_sub(epoch.unix_ms) / 1000;
        let era_s = ERA_BLOCKS * self.settings.block_ms / 1000;
        let is_old = age_s > self.settings.stall_after_s + era_s;

        // Genesis has no timestamp.
        if is_old && epoch.head > BlockNumber(0) {
            return Err(ChainError::OldHead(age_s));
        }
        Ok(())
    }
}

/// A validator's timelocked commit that still waits for its reveal.
struct UnrevealedCommit {
    epoch_index: u64,
    block: BlockNumber,
    round: u64,
}

struct Reader {
    state: State,
    netuid: u16,
    mechanism: u8,
}

impl Reader {
    async fn subnet(mut self, validator: Hotkey, hotkeys: &[Hotkey]) -> Result<Subnet, ChainError> {
        let queries = self.first_queries(validator, hotkeys);
        self.state.prefetch(queries).await?;
        let owner = Hotkey(Account(self.get(names::OWNER_HOTKEY).await?));
        let owners_coldkey = Account(self.get(names::OWNER_COLDKEY).await?);
        let epoch = EpochSchedule::read(&mut self.state, self.netuid).await?;
        let consensus = self.consensus().await?;
        let validator_uid: Option<u16> = self.state.try_get(self.uid_query(validator)).await?;

        // The keys of the second batch depend on what the first has shown.
        let owners_hotkeys = Query::new(names::OWNED_HOTKEYS).with_account(owners_coldkey);
        let mut queries = vec![self.uid_query(owner), owners_hotkeys.clone()];
        if let Some(uid) = validator_uid {
            queries.extend([self.weights_query(uid), self.registration_query(uid)]);
        }
        queries.extend(commit_epochs(&epoch).map(|index| self.commit_queue_query(index)));
        self.state.prefetch(queries).await?;

        let owned: Vec<[u8; 32]> = self.state.get(owners_hotkeys).await?;
        let mut burning = BTreeSet::from([owner]);
        burning.extend(hotkeys.iter().filter(|hotkey| owned.contains(&hotkey.0.0)));

        let mut with_uids = hotkeys.to_vec();
        with_uids.extend([owner, validator]);
        let uids = self.uids(with_uids).await?;

        let is_owner = validator == owner;
        let mut validator = match validator_uid {
            Some(uid) => Some(self.validator(validator, uid, &epoch).await?),
            None => None,
        };
        // The owner's hotkey needs no stake, and under Yuma consensus no permit.
        if is_owner && let Some(exempt) = &mut validator {
            exempt.has_permit |= consensus == Consensus::Yuma;
            exempt.stake_shortfall = None;
        }

        let neuron_count: u16 = self.get(names::NEURON_COUNT).await?;
        let commit_reveal: bool = self.get(names::COMMIT_REVEAL).await?;
        let commit_limit = self.commit_limit(consensus).await?;
        Ok(Subnet {
            mechanism: self.mechanism,
            epoch,
            commit_reveal,
            consensus,
            owner,
            uids,
            validator,
            burning,
            registered_at: BlockNumber(self.get(names::SUBNET_REGISTERED_AT).await?),
            safe_mode_until: safe_mode::until(&mut self.state).await?,
            commit_limit: commit_reveal.then_some(commit_limit),
            mechanisms: self.get(names::MECHANISM_COUNT).await?,
            version_key: self.get(names::VERSION_KEY).await?,
            fewest_weights: neuron_count.min(self.get(names::MIN_WEIGHTS).await?).into(),
        })
    }

    async fn metagraph(mut self) -> Result<Metagraph, ChainError> {
        let last_updates = self.mechanism_query(names::LAST_UPDATE);
        let mut queries = EpochSchedule::queries(self.netuid);
        queries.extend(METAGRAPH_ITEMS.map(|item| self.subnet_query(item)));
        queries.push(last_updates.clone());
        self.state.prefetch(queries).await?;
        let epoch = EpochSchedule::read(&mut self.state, self.netuid).await?;
        let neuron_count: u16 = self.get(names::NEURON_COUNT).await?;
        let updates: Vec<u64> = self.state.get(last_updates).await?;
        let consensus = self.yuma_result(names::CONSENSUS_WEIGHTS).await?;
        let trust = self.yuma_result(names::VALIDATOR_TRUST).await?;

        let mut queries = Vec::new();
        for uid in 0..neuron_count {
            queries.extend([self.weights_query(uid), self.holder_query(uid)]);
        }
        queries.extend(commit_epochs(&epoch).map(|index| self.commit_queue_query(index)));
        self.state.prefetch(queries).await?;

        let mut hotkeys = Vec::new();
        let mut validators = Vec::new();
        for uid in 0..neuron_count {
            let hotkey = Hotkey(Account(self.state.get(self.holder_query(uid)).await?));
            hotkeys.push(hotkey);

            let weights: Vec<(u16, u16)> = self.state.get(self.weights_query(uid)).await?;
            if weights.is_empty() {
                continue;
            }
            let commits = self.unrevealed_commits(hotkey, &epoch).await?;
            validators.push(WeightsOnChain {
                uid,
                hotkey,
                weights,
                last_sent: updates.get(usize::from(uid)).copied().map(BlockNumber),
                unrevealed: commits.iter().map(|commit| commit.block).collect(),
                trust: trust.get(usize::from(uid)).copied(),
            });
        }
        Ok(Metagraph {
            block: epoch.head,
            epoch: epoch.present_epoch(),
            hotkeys,
            consensus,
            validators,
        })
    }

    /// By uid. It is empty under Null consensus, and on a runtime that lacks the item.
    async fn yuma_result(&mut self, item: Name) -> Result<Vec<u16>, ChainError> {
        if self.consensus().await? == Consensus::Null {
            return Ok(Vec::new());
        }
        let query = self.subnet_query(item);
        let stored: Option<Vec<u16>> = self.state.get_if_known(query).await?;
        Ok(stored.unwrap_or_default())
    }

    /// Everything whose keys are known before anything is read.
    fn first_queries(&self, validator: Hotkey, hotkeys: &[Hotkey]) -> Vec<Query> {
        let mut queries = Vec::from(SUBNET_ITEMS.map(|item| self.subnet_query(item)));
        queries.extend(EpochSchedule::queries(self.netuid));
        queries.extend(hotkeys.iter().map(|hotkey| self.uid_query(*hotkey)));
        queries.push(self.uid_query(validator));
        queries.extend(stake::queries(validator, self.netuid));
        queries.push(safe_mode::query());
        queries.push(self.mechanism_query(names::LAST_UPDATE));
        queries
    }

    /// The uids of those of `hotkeys` that are registered.
    async fn uids(&mut self, hotkeys: Vec<Hotkey>) -> Result<BTreeMap<Hotkey, u16>, ChainError> {
        let mut uids = BTreeMap::new();
        for hotkey in hotkeys {
            let uid: Option<u16> = self.state.try_get(self.uid_query(hotkey)).await?;
            if let Some(uid) = uid {
                uids.insert(hotkey, uid);
            }
        }
        Ok(uids)
    }

    /// A runtime without the setting knows only Yuma consensus.
    async fn consensus(&mut self) -> Result<Consensus, ChainError> {
        let query = self.subnet_query(names::CONSENSUS);
        let Some(stored) = self.state.get_if_known::<Value>(query).await? else {
            return Ok(Consensus::Yuma);
        };
        match stored.value {
            ValueDef::Variant(kind) if kind.name == "Yuma" => Ok(Consensus::Yuma),
            ValueDef::Variant(kind) if kind.name == "Null" => Ok(Consensus::Null),
            other => Err(incompatible(names::CONSENSUS, format!("it is {other}"))),
        }
    }

    /// The chain's setting binds only under Yuma consensus.
    async fn commit_limit(&mut self, consensus: Consensus) -> Result<u8, ChainError> {
        let query = self.subnet_query(names::COMMIT_LIMIT);
        let setting: Option<u8> = self.state.get_if_known(query).await?;
        match setting {
            Some(limit) if consensus == Consensus::Yuma => Ok(limit),
            _ => Ok(USUAL_COMMIT_LIMIT),
        }
    }

    async fn validator(
        &mut self,
        hotkey: Hotkey,
        uid: u16,
        epoch: &EpochSchedule,
    ) -> Result<Validator, ChainError> {
        let commits = self.unrevealed_commits(hotkey, epoch).await?;
        let permits: Vec<bool> = self.get(names::PERMITS).await?;
        let updates: Vec<u64> = self
            .state
            .get(self.mechanism_query(names::LAST_UPDATE))
            .await?;
        let rate_limit: u64 = self.get(names::RATE_LIMIT).await?;
        let registered_at: u64 = self.state.get(self.registration_query(uid)).await?;
        let weights = self.state.get(self.weights_query(uid)).await?;
        let stake_shortfall = stake::shortfall(&mut self.state, hotkey, self.netuid).await?;

        // Registering counts as an update, so it starts the rate limit although nothing was sent.
        let last_update = updates
            .get(usize::from(uid))
            .copied()
            .filter(|block| *block > 0);
        let last_sent = last_update.filter(|block| *block > registered_at);
        let may_set_from = last_update.map_or(0, |block| block.saturating_add(rate_limit));

        let next_commits_epoch = epoch.index_of_next_block();
        let commits_in_epoch = commits
            .iter()
            .filter(|commit| commit.epoch_index == next_commits_epoch)
            .count();
        Ok(Validator {
            uid,
            weights,
            last_sent: last_sent.map(BlockNumber),
            may_set_from: BlockNumber(may_set_from),
            unrevealed: commits.iter().map(|commit| commit.block).collect(),
            sealed_to: commits.iter().map(|commit| commit.round).collect(),
            commits_in_epoch,
            has_permit: permits.get(usize::from(uid)) == Some(&true),
            stake_shortfall,
        })
    }

    async fn unrevealed_commits(
        &mut self,
        hotkey: Hotkey,
        epoch: &EpochSchedule,
    ) -> Result<Vec<UnrevealedCommit>, ChainError> {
        let mut commits = Vec::new();
        for epoch_index in commit_epochs(epoch) {
            let query = self.commit_queue_query(epoch_index);
            let queue: Vec<([u8; 32], u64, Vec<u8>, u64)> = self.state.get(query).await?;
            for (committer, block, _ciphertext, round) in queue {
                if committer == hotkey.0.0 {
                    commits.push(UnrevealedCommit {
                        epoch_index,
                        block: BlockNumber(block),
                        round,
                    });
                }
            }
        }
        Ok(commits)
    }

    /// An item whose only key is the netuid.
    async fn get<T: DecodeAsType>(&mut self, item: Name) -> Result<T, ChainError> {
        self.state.get(self.subnet_query(item)).await
    }

    fn subnet_query(&self, item: Name) -> Query {
        Query::of_subnet(item, self.netuid)
    }

    fn mechanism_query(&self, item: Name) -> Query {
        Query::of_mechanism(item, self.netuid, self.mechanism)
    }

    fn uid_query(&self, hotkey: Hotkey) -> Query {
        self.subnet_query(names::UIDS).with_account(hotkey.0)
    }

    fn holder_query(&self, uid: u16) -> Query {
        self.subnet_query(names::KEYS).with_number(uid)
    }

    fn registration_query(&self, uid: u16) -> Query {
        self.subnet_query(names::REGISTERED_AT).with_number(uid)
    }

    fn weights_query(&self, uid: u16) -> Query {
        self.mechanism_query(names::WEIGHTS).with_number(uid)
    }

    fn commit_queue_query(&self, epoch_index: u64) -> Query {
        self.mechanism_query(names::WEIGHT_COMMITS)
            .with_number(epoch_index)
    }
}

/// The epochs whose queues may hold a commit. One in an epoch's last block may count for the next.
fn commit_epochs(epoch: &EpochSchedule) -> RangeInclusive<u64> {
    let reveal_period = epoch.reveal_period.min(LONGEST_REVEAL_PERIOD);
    epoch.index.saturating_sub(reveal_period)..=epoch.index.saturating_add(1)
}
