//! The state that decides whether and how a validator may set weights.

use std::collections::BTreeMap;

use scale_value::Value;
use scrutineer_config::{Account, BlockNumber, Hotkey};

use crate::client::{AtBlock, fetch, number, try_fetch};
use crate::{ChainError, Client, EpochSchedule, names, runtime};

/// A subnet at one finalized block.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Subnet {
    pub epoch: EpochSchedule,
    pub commit_reveal: bool,
    pub owner: Hotkey,
    /// The owner's uid and those of the hotkeys asked for, where they are registered.
    pub uids: BTreeMap<Hotkey, u16>,
    /// `None` if the validator is not registered.
    pub validator: Option<Validator>,
    version_key: u64,
    fewest_weights: usize,
}

#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Validator {
    pub uid: u16,
    /// Its (uid, value) pairs on chain.
    pub weights: Vec<(u16, u16)>,
    /// The first block at which the rate limit allows it to set or commit weights.
    pub may_set_from: BlockNumber,
    has_permit: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum WeightRefusal {
    #[error("the hotkey is not registered on the subnet")]
    NotRegistered,
    #[error("the hotkey has no validator permit")]
    NoPermit,
    #[error("the subnet asks for a `weights.version_key` of at least {0}")]
    VersionKey(u64),
    #[error("the subnet asks for at least {0} weights; its owner must lower MinAllowedWeights to 1")]
    TooFew(usize),
}

impl Subnet {
    /// The rules that a timelocked commit meets only at its reveal, where a failure emits nothing.
    pub fn check_weights(&self, weights: &[(u16, u16)], version_key: u64) -> Result<(), WeightRefusal> {
        let validator = self.validator.as_ref().ok_or(WeightRefusal::NotRegistered)?;
        let only_itself = matches!(weights, [(uid, _)] if *uid == validator.uid);
        if version_key < self.version_key {
            Err(WeightRefusal::VersionKey(self.version_key))
        } else if !validator.has_permit && !only_itself {
            Err(WeightRefusal::NoPermit)
        } else if weights.len() < self.fewest_weights && !only_itself {
            Err(WeightRefusal::TooFew(self.fewest_weights))
        } else {
            Ok(())
        }
    }
}

impl Client {
    /// The subnet as `validator` finds it, with the present uids of `hotkeys`.
    pub async fn subnet(&self, validator: Hotkey, hotkeys: &[Hotkey]) -> Result<Subnet, ChainError> {
        self.read_head(|at| async move {
            runtime::TO_SET_WEIGHTS.check(at.metadata_ref(), at.spec_version())?;
            let key = || vec![self.netuid()];
            let owner = Hotkey(Account(fetch(&at, names::OWNER_HOTKEY, key()).await?));
            let mut uids = BTreeMap::new();
            for &hotkey in hotkeys.iter().chain([&owner, &validator]) {
                let keys = vec![self.netuid(), Value::from_bytes(hotkey.0.0)];
                uids.extend(try_fetch::<u16>(&at, names::UIDS, keys).await?.map(|uid| (hotkey, uid)));
            }
            let validator = match uids.get(&validator) {
                Some(&uid) => Some(self.validator(&at, uid, validator == owner).await?),
                None => None,
            };
            let neurons: u16 = fetch(&at, names::NEURON_COUNT, key()).await?;
            Ok(Subnet {
                epoch: self.epoch(&at).await?,
                commit_reveal: fetch(&at, names::COMMIT_REVEAL, key()).await?,
                owner,
                uids,
                validator,
                version_key: fetch(&at, names::VERSION_KEY, key()).await?,
                fewest_weights: neurons.min(fetch(&at, names::MIN_WEIGHTS, key()).await?).into(),
            })
        })
        .await
    }

    /// The hotkey that holds `uid` now.
    pub async fn hotkey_of(&self, uid: u16) -> Result<Option<Hotkey>, ChainError> {
        let account: [u8; 32] =
            self.read_head(|at| async move { fetch(&at, names::KEYS, vec![self.netuid(), number(uid)]).await }).await?;
        Ok((account != [0; 32]).then_some(Hotkey(Account(account))))
    }

    async fn validator(&self, at: &AtBlock, uid: u16, is_owner: bool) -> Result<Validator, ChainError> {
        let key = || vec![self.netuid()];
        let permits: Vec<bool> = fetch(at, names::PERMITS, key()).await?;
        let updates: Vec<u64> = fetch(at, names::LAST_UPDATE, key()).await?;
        let rate_limit: u64 = fetch(at, names::RATE_LIMIT, key()).await?;
        let last_update = updates.get(usize::from(uid)).filter(|block| **block > 0);
        Ok(Validator {
            uid,
            weights: fetch(at, names::WEIGHTS, vec![self.netuid(), number(uid)]).await?,
            may_set_from: BlockNumber(last_update.map_or(0, |block| block.saturating_add(rate_limit))),
            has_permit: is_owner || permits.get(usize::from(uid)) == Some(&true),
        })
    }

    async fn epoch(&self, at: &AtBlock) -> Result<EpochSchedule, ChainError> {
        let read = |item| fetch::<u64>(at, item, vec![self.netuid()]);
        Ok(EpochSchedule {
            head: BlockNumber(at.block_number()),
            index: read(names::EPOCH_INDEX).await?,
            started_at: BlockNumber(read(names::LAST_EPOCH_BLOCK).await?),
            tempo: read(names::TEMPO).await?,
            pending_at: read(names::PENDING_EPOCH_AT).await?,
            blocks_since_step: read(names::BLOCKS_SINCE_STEP).await?,
            reveal_period: read(names::REVEAL_PERIOD).await?,
        })
    }
}
