//! The state that decides whether and how a validator may set weights.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::UNIX_EPOCH;

use scale_value::{Value, ValueDef};
use scrutineer_config::{Account, BlockNumber, Hotkey, Rao};

use crate::client::number;
use crate::error::incompatible;
use crate::names::{self, Name};
use crate::state::{Query, State};
use crate::transaction::ERA_BLOCKS;
use crate::{ChainError, Client, EpochSchedule, needs, safe_mode, stake};

/// Under Null consensus, the mechanisms share this many weights.
const NULL_WEIGHTS: usize = 2500;
const LONGEST_REVEAL_PERIOD: u64 = 100;
/// The commits that a hotkey may make in an epoch, where the chain has no setting for it.
const USUAL_COMMIT_LIMIT: u8 = 10;

/// One mechanism of a subnet, at one finalized block.
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "harness", derive(serde::Deserialize))]
#[non_exhaustive]
pub struct Subnet {
    pub mechanism: u8,
    pub epoch: EpochSchedule,
    pub commit_reveal: bool,
    pub consensus: Consensus,
    pub owner: Hotkey,
    /// The owner's uid and those of the hotkeys asked for, where they are registered.
    pub uids: BTreeMap<Hotkey, u16>,
    /// `None` if the validator is not registered.
    pub validator: Option<Validator>,
    /// The owner's hotkey, and those of the hotkeys asked for that the owner's coldkey holds. The chain burns what
    /// these earn as miners, and pays every other hotkey.
    #[cfg_attr(feature = "harness", serde(default))]
    pub burning: BTreeSet<Hotkey>,
    /// The block at which the subnet was registered. It changes when the netuid passes to another subnet, and is
    /// zero while no subnet has it.
    #[cfg_attr(feature = "harness", serde(default))]
    pub registered_at: BlockNumber,
    #[cfg_attr(feature = "harness", serde(default))]
    safe_mode_until: Option<BlockNumber>,
    /// The timelocked commits that a hotkey may make in one epoch. `None` where weights go in the clear.
    #[cfg_attr(feature = "harness", serde(default))]
    commit_limit: Option<u8>,
    mechanisms: u8,
    version_key: u64,
    fewest_weights: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "harness", derive(serde::Deserialize))]
#[non_exhaustive]
pub enum Consensus {
    Yuma,
    /// Only the hotkey with the most stake may set weights.
    Null,
}

#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "harness", derive(serde::Deserialize))]
#[non_exhaustive]
pub struct Validator {
    pub uid: u16,
    /// Its (uid, value) pairs on chain.
    pub weights: Vec<(u16, u16)>,
    /// The block in which it last set or committed weights, if it has since it registered.
    pub last_sent: Option<BlockNumber>,
    /// The first block at which the rate limit allows it to set or commit weights.
    pub may_set_from: BlockNumber,
    /// The blocks of its timelocked commits that still wait for their reveal.
    pub unrevealed: Vec<BlockNumber>,
    /// The drand rounds to which those are sealed.
    #[cfg_attr(feature = "harness", serde(default))]
    pub(crate) sealed_to: Vec<u64>,
    /// How many of those were made in the epoch in which the next would count.
    #[cfg_attr(feature = "harness", serde(default))]
    commits_in_epoch: usize,
    has_permit: bool,
    stake_shortfall: Option<(Rao, Rao)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum WeightRefusal {
    #[error("the subnet has no mechanism {0}")]
    NoMechanism(u8),
    #[error("the hotkey is not registered on the subnet")]
    NotRegistered,
    #[error("the hotkey's stake weight is {has}, and the chain asks for {needs}")]
    Stake { has: Rao, needs: Rao },
    #[error("the hotkey has no validator permit")]
    NoPermit,
    #[error(
        "the subnet runs Null consensus, where only the hotkey with the most stake has a permit"
    )]
    NotElected,
    #[error("the subnet asks for a `weights.version_key` of at least {0}")]
    VersionKey(u64),
    #[error(
        "the subnet asks for at least {0} weights; its owner must lower MinAllowedWeights to 1"
    )]
    TooFew(usize),
    #[error("the subnet takes at most {0} weights")]
    TooMany(usize),
    #[error("the chain is in safe mode until block {0}, and takes no weights before that ends")]
    SafeMode(BlockNumber),
    #[error(
        "the chain has paused timelocked commits on this subnet: its MaxTimelockedCommitsPerHotkey is 0"
    )]
    CommitsPaused,
    #[error("the hotkey has made the {0} timelocked commit(s) that the chain allows in one epoch")]
    TooManyUnrevealed(u8),
}

impl Subnet {
    /// The chain's rules but for the rate limit. A timelocked commit meets most only at its reveal, in silence.
    pub fn check_weights(
        &self,
        weights: &[(u16, u16)],
        version_key: u64,
    ) -> Result<(), WeightRefusal> {
        let validator = self
            .validator
            .as_ref()
            .ok_or(WeightRefusal::NotRegistered)?;
        let only_itself = matches!(weights, [(uid, _)] if *uid == validator.uid);
        let is_null = self.consensus == Consensus::Null;
        let most = if is_null {
            NULL_WEIGHTS / usize::from(self.mechanisms.max(1))
        } else {
            usize::MAX
        };
        let fewest = self.fewest_weights.min(most);
        if self.mechanism >= self.mechanisms {
            Err(WeightRefusal::NoMechanism(self.mechanism))
        } else if let Some((has, needs)) = validator.stake_shortfall {
            Err(WeightRefusal::Stake { has, needs })
        } else if version_key < self.version_key {
            Err(WeightRefusal::VersionKey(self.version_key))
        } else if !validator.has_permit && is_null {
            Err(WeightRefusal::NotElected)
        } else if !validator.has_permit && !only_itself {
            Err(WeightRefusal::NoPermit)
        } else if weights.len() < fewest && !only_itself {
            Err(WeightRefusal::TooFew(fewest))
        } else if weights.len() > most {
            Err(WeightRefusal::TooMany(most))
        } else {
            self.check_moment(validator)
        }
    }

    /// The refusals that pass without anyone's doing on the subnet.
    fn check_moment(&self, validator: &Validator) -> Result<(), WeightRefusal> {
        if let Some(until) = self.safe_mode_until {
            return Err(WeightRefusal::SafeMode(until));
        }
        match self.commit_limit {
            Some(0) => Err(WeightRefusal::CommitsPaused),
            Some(limit) if validator.commits_in_epoch >= usize::from(limit) => {
                Err(WeightRefusal::TooManyUnrevealed(limit))
            }
            _ => Ok(()),
        }
    }
}

impl Client {
    /// A mechanism as `validator` finds it, with the present uids of `hotkeys`. It takes four or five requests.
    pub async fn subnet(
        &self,
        mechanism: u8,
        validator: Hotkey,
        hotkeys: &[Hotkey],
    ) -> Result<Subnet, ChainError> {
        self.read_head(|state| async move {
            needs::check(&state.runtime, needs::to_set_weights(&state.runtime))?;
            let subnet = Reader {
                state,
                netuid: self.settings.netuid,
                mechanism,
            }
            .subnet(validator, hotkeys)
            .await?;
            // A node that is still syncing announces new heads all the time, so only a block's age gives it away.
            let now_ms = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
            let age_s = now_ms.saturating_sub(subnet.epoch.unix_ms) / 1000;
            let is_old =
                age_s > self.settings.stall_after_s + ERA_BLOCKS * self.settings.block_ms / 1000;
            if is_old && subnet.epoch.head > BlockNumber(0) {
                Err(ChainError::OldHead(age_s))
            } else {
                Ok(subnet)
            }
        })
        .await
    }

    /// Those of `uids` that exist, each with the hotkey that holds it now and the block at which it registered.
    pub async fn neurons(
        &self,
        uids: &[u16],
    ) -> Result<BTreeMap<u16, (Hotkey, BlockNumber)>, ChainError> {
        let queries = |uid: &u16| {
            [names::KEYS, names::REGISTERED_AT]
                .map(|item| (item, vec![self.netuid(), number(*uid)]))
        };
        self.read_head(|mut state| async move {
            state
                .prefetch(Vec::from_iter(uids.iter().flat_map(queries)))
                .await?;
            let mut neurons = BTreeMap::new();
            for uid in uids {
                let [key, registration] = queries(uid);
                let (account, block) = (
                    state.get(key).await?,
                    BlockNumber(state.get(registration).await?),
                );
                neurons.extend(
                    (account != [0; 32]).then_some((*uid, (Hotkey(Account(account)), block))),
                );
            }
            Ok(neurons)
        })
        .await
    }
}

struct Reader {
    state: State,
    netuid: u16,
    mechanism: u8,
}

impl Reader {
    fn of_subnet(&self, item: Name) -> Query {
        (item, vec![number(self.netuid)])
    }

    fn of_mechanism(&self, item: Name, key: Option<u64>) -> Query {
        let index = names::mechanism_index(self.netuid, self.mechanism);
        (
            item,
            [number(index)].into_iter().chain(key.map(number)).collect(),
        )
    }

    fn uid_of(&self, hotkey: Hotkey) -> Query {
        (
            names::UIDS,
            vec![number(self.netuid), Value::from_bytes(hotkey.0.0)],
        )
    }

    async fn get<T: subxt::ext::scale_decode::DecodeAsType>(
        &mut self,
        item: Name,
    ) -> Result<T, ChainError> {
        self.state.get(self.of_subnet(item)).await
    }

    async fn subnet(mut self, validator: Hotkey, hotkeys: &[Hotkey]) -> Result<Subnet, ChainError> {
        use names::*;
        let identity = [
            OWNER_HOTKEY,
            OWNER_COLDKEY,
            SUBNET_REGISTERED_AT,
            NEURON_COUNT,
            MECHANISM_COUNT,
        ];
        let rules = [
            CONSENSUS,
            PERMITS,
            RATE_LIMIT,
            VERSION_KEY,
            MIN_WEIGHTS,
            COMMIT_REVEAL,
            COMMIT_LIMIT,
        ];
        let mut queries: Vec<_> = identity
            .into_iter()
            .chain(rules)
            .map(|item| self.of_subnet(item))
            .collect();
        queries.extend(EpochSchedule::queries(self.netuid));
        queries.extend(
            hotkeys
                .iter()
                .chain([&validator])
                .map(|hotkey| self.uid_of(*hotkey)),
        );
        queries.extend(stake::queries(validator, self.netuid));
        queries.extend([safe_mode::query(), self.of_mechanism(LAST_UPDATE, None)]);
        self.state.prefetch(queries).await?;

        let owner = Hotkey(Account(self.get(OWNER_HOTKEY).await?));
        let owners_coldkey: [u8; 32] = self.get(OWNER_COLDKEY).await?;
        let owners_hotkeys = (OWNED_HOTKEYS, vec![Value::from_bytes(owners_coldkey)]);
        let epoch = EpochSchedule::read(&mut self.state, self.netuid).await?;
        let consensus = self.consensus().await?;
        let validator_uid = self.state.try_get(self.uid_of(validator)).await?;
        let mut queries = vec![self.uid_of(owner), owners_hotkeys.clone()];
        queries.extend(validator_uid.into_iter().flat_map(|uid| self.of_uid(uid)));
        queries.extend(commit_epochs(&epoch).map(|index| self.commit_queue(index)));
        self.state.prefetch(queries).await?;

        let owned: Vec<[u8; 32]> = self.state.get(owners_hotkeys).await?;
        let mut burning = BTreeSet::from([owner]);
        burning.extend(hotkeys.iter().filter(|hotkey| owned.contains(&hotkey.0.0)));

        let mut uids = BTreeMap::new();
        for &hotkey in hotkeys.iter().chain([&owner, &validator]) {
            uids.extend(
                self.state
                    .try_get::<u16>(self.uid_of(hotkey))
                    .await?
                    .map(|uid| (hotkey, uid)),
            );
        }
        let mut found = match validator_uid {
            Some(uid) => Some(self.validator(validator, uid, &epoch).await?),
            None => None,
        };
        if let Some(exempt) = found.as_mut().filter(|_| validator == owner) {
            exempt.has_permit |= consensus == Consensus::Yuma;
            exempt.stake_shortfall = None;
        }
        let neurons: u16 = self.get(NEURON_COUNT).await?;
        let commit_reveal: bool = self.get(COMMIT_REVEAL).await?;
        let commit_limit = self.commit_limit(consensus).await?;
        Ok(Subnet {
            mechanism: self.mechanism,
            epoch,
            commit_reveal,
            consensus,
            owner,
            uids,
            validator: found,
            burning,
            registered_at: BlockNumber(self.get(SUBNET_REGISTERED_AT).await?),
            safe_mode_until: safe_mode::until(&mut self.state).await?,
            commit_limit: commit_reveal.then_some(commit_limit),
            mechanisms: self.get(MECHANISM_COUNT).await?,
            version_key: self.get(VERSION_KEY).await?,
            fewest_weights: neurons.min(self.get(MIN_WEIGHTS).await?).into(),
        })
    }

    fn of_uid(&self, uid: u16) -> [Query; 2] {
        let registration = (names::REGISTERED_AT, vec![number(self.netuid), number(uid)]);
        [
            self.of_mechanism(names::WEIGHTS, Some(uid.into())),
            registration,
        ]
    }

    fn commit_queue(&self, epoch_index: u64) -> Query {
        self.of_mechanism(names::WEIGHT_COMMITS, Some(epoch_index))
    }

    /// The chain's setting binds only under Yuma consensus.
    async fn commit_limit(&mut self, consensus: Consensus) -> Result<u8, ChainError> {
        let query = self.of_subnet(names::COMMIT_LIMIT);
        let setting: Option<u8> = self.state.get_if_known(query).await?;
        Ok(setting
            .filter(|_| consensus == Consensus::Yuma)
            .unwrap_or(USUAL_COMMIT_LIMIT))
    }

    async fn validator(
        &mut self,
        hotkey: Hotkey,
        uid: u16,
        epoch: &EpochSchedule,
    ) -> Result<Validator, ChainError> {
        let mut unrevealed = Vec::new();
        let mut sealed_to = Vec::new();
        let mut commits_in_epoch = 0;
        for index in commit_epochs(epoch) {
            let queue = self.commit_queue(index);
            let commits: Vec<([u8; 32], u64, Vec<u8>, u64)> = self.state.get(queue).await?;
            for (_, block, _, round) in commits.into_iter().filter(|commit| commit.0 == hotkey.0.0)
            {
                unrevealed.push(BlockNumber(block));
                sealed_to.push(round);
                commits_in_epoch += usize::from(index == epoch.index_of_next_block());
            }
        }

        let [weights, registration] = self.of_uid(uid);
        let permits: Vec<bool> = self.get(names::PERMITS).await?;
        let updates: Vec<u64> = self
            .state
            .get(self.of_mechanism(names::LAST_UPDATE, None))
            .await?;
        let (rate_limit, registered_at): (u64, u64) = (
            self.get(names::RATE_LIMIT).await?,
            self.state.get(registration).await?,
        );
        let last_update = updates
            .get(usize::from(uid))
            .copied()
            .filter(|block| *block > 0);
        Ok(Validator {
            uid,
            weights: self.state.get(weights).await?,
            last_sent: last_update
                .filter(|block| *block > registered_at)
                .map(BlockNumber),
            may_set_from: BlockNumber(
                last_update.map_or(0, |block| block.saturating_add(rate_limit)),
            ),
            unrevealed,
            sealed_to,
            commits_in_epoch,
            has_permit: permits.get(usize::from(uid)) == Some(&true),
            stake_shortfall: stake::shortfall(&mut self.state, hotkey, self.netuid).await?,
        })
    }

    async fn consensus(&mut self) -> Result<Consensus, ChainError> {
        let query = self.of_subnet(names::CONSENSUS);
        let Some(stored) = self.state.get_if_known::<Value>(query).await? else {
            return Ok(Consensus::Yuma);
        };
        match stored.value {
            ValueDef::Variant(kind) if kind.name == "Yuma" => Ok(Consensus::Yuma),
            ValueDef::Variant(kind) if kind.name == "Null" => Ok(Consensus::Null),
            other => Err(incompatible(names::CONSENSUS, format!("it is {other}"))),
        }
    }
}

/// Commits are queued by epoch, and one in an epoch's last block may count for the next.
fn commit_epochs(epoch: &EpochSchedule) -> RangeInclusive<u64> {
    let oldest = epoch
        .index
        .saturating_sub(epoch.reveal_period.min(LONGEST_REVEAL_PERIOD));
    oldest..=epoch.index.saturating_add(1)
}
