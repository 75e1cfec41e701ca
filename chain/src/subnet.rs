//! The state that decides whether and how a validator may set weights.

mod reader;

use std::collections::{BTreeMap, BTreeSet};

use scrutineer_config::{BlockNumber, Hotkey, Rao};

use crate::EpochSchedule;
use crate::stake::Shortfall;

/// Under Null consensus, the mechanisms share this many weights.
const NULL_WEIGHTS: usize = 2500;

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
    /// The owner's hotkey, and those of the hotkeys asked for that the owner's coldkey holds. The
    /// chain burns what these earn as miners, and pays every other hotkey.
    #[cfg_attr(feature = "harness", serde(default))]
    pub burning: BTreeSet<Hotkey>,
    /// The block at which the subnet was registered. It changes when the netuid passes to another
    /// subnet, and is zero while no subnet has it.
    #[cfg_attr(feature = "harness", serde(default))]
    pub registered_at: BlockNumber,
    #[cfg_attr(feature = "harness", serde(default))]
    safe_mode_until: Option<BlockNumber>,
    /// The timelocked commits that a hotkey may make in one epoch. `None` where weights go in the
    /// clear.
    #[cfg_attr(feature = "harness", serde(default))]
    commit_limit: Option<u8>,
    /// How many mechanisms the subnet has.
    mechanisms: u8,
    /// The lowest version key that the subnet takes.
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
    stake_shortfall: Option<Shortfall>,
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
        "the chain has paused timelocked commits on this subnet: \
         its MaxTimelockedCommitsPerHotkey is 0"
    )]
    CommitsPaused,
    #[error("the hotkey has made the {0} timelocked commit(s) that the chain allows in one epoch")]
    TooManyUnrevealed(u8),
}

impl Subnet {
    pub fn mechanism_count(&self) -> u8 {
        self.mechanisms
    }

    /// The uid and hotkey that take what miners have not earned: `chosen` if the chain burns its
    /// pay, or else the owner's. `None` if that has no uid.
    pub fn burn(&self, chosen: Option<Hotkey>) -> Option<(u16, Hotkey)> {
        let chosen = chosen.filter(|hotkey| self.burning.contains(hotkey));
        let mut candidates = chosen.into_iter().chain([self.owner]);
        candidates.find_map(|hotkey| Some((*self.uids.get(&hotkey)?, hotkey)))
    }

    /// Applies the chain's rules for weights, except the rate limit.
    ///
    /// The chain checks most of them only when it reveals a timelocked commit, and then drops the
    /// weights in silence.
    pub fn check_weights(
        &self,
        weights: &[(u16, u16)],
        version_key: u64,
    ) -> Result<(), WeightRefusal> {
        let validator = self
            .validator
            .as_ref()
            .ok_or(WeightRefusal::NotRegistered)?;
        if self.mechanism >= self.mechanisms {
            return Err(WeightRefusal::NoMechanism(self.mechanism));
        }
        if let Some(Shortfall { has, needs }) = validator.stake_shortfall {
            return Err(WeightRefusal::Stake { has, needs });
        }
        if version_key < self.version_key {
            return Err(WeightRefusal::VersionKey(self.version_key));
        }

        // A validator that weighs only itself is exempt from the fewest weights, and under Yuma
        // consensus needs no permit.
        let is_self_weight = matches!(weights, [(uid, _)] if *uid == validator.uid);
        if !validator.has_permit && self.consensus == Consensus::Null {
            return Err(WeightRefusal::NotElected);
        }
        if !validator.has_permit && !is_self_weight {
            return Err(WeightRefusal::NoPermit);
        }

        let most = self.most_weights();
        let fewest = self.fewest_weights.min(most);
        if weights.len() < fewest && !is_self_weight {
            return Err(WeightRefusal::TooFew(fewest));
        }
        if weights.len() > most {
            return Err(WeightRefusal::TooMany(most));
        }

        self.check_temporary_refusals(validator)
    }

    fn most_weights(&self) -> usize {
        match self.consensus {
            Consensus::Null => NULL_WEIGHTS / usize::from(self.mechanisms.max(1)),
            Consensus::Yuma => usize::MAX,
        }
    }

    /// The refusals that end without any change to the subnet or the validator.
    fn check_temporary_refusals(&self, validator: &Validator) -> Result<(), WeightRefusal> {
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
