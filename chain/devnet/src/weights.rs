//! The runtime's rules for setting, committing and revealing weights, checked in Subtensor's order.

use std::collections::BTreeSet;

use parity_scale_codec::Decode;
use scale_value::Value;

use crate::codec::{CallError, SUBTENSOR, event, number};
use crate::neurons::ROOT_NETUID;
use crate::primitives::{AccountId, blake2_256};
use crate::state::{DispatchResult, State};
use crate::{NETUID, beacon};

pub(crate) const REVEAL_PERIOD_EPOCHS: u64 = 1;
const COMMIT_REVEAL_VERSION: u16 = 4;
const USUAL_COMMIT_LIMIT: u8 = 10;

/// What the subnet asks of weights, and the faults that are switched on for them.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct WeightRules {
    pub commit_reveal: bool,
    /// Whether the subnet has Null consensus, and not Yuma.
    pub is_null: bool,
    pub mechanisms: u8,
    pub stake_threshold: u64,
    pub version_key: u64,
    pub min_weights: u16,
    /// The fewest blocks between two updates by one validator.
    pub rate_limit: u64,
    /// Timelocked commits by one hotkey, in one mechanism and epoch, under Yuma consensus.
    pub commit_limit: u8,
    pub loses_reveals: bool,
    pub fails_with: Option<CallError>,
}

impl Default for WeightRules {
    fn default() -> Self {
        Self {
            commit_reveal: true,
            is_null: false,
            mechanisms: 1,
            stake_threshold: 0,
            version_key: 0,
            min_weights: 1,
            rate_limit: 5,
            commit_limit: USUAL_COMMIT_LIMIT,
            loses_reveals: false,
            fails_with: None,
        }
    }
}

#[derive(Debug, Clone, Decode)]
pub(crate) struct WeightList {
    pub uids: Vec<u16>,
    pub values: Vec<u16>,
    pub version_key: u64,
}

impl WeightList {
    /// Each uid with its weight, scaled so that `largest` becomes `u16::MAX`.
    fn scaled_up(&self, largest: u16) -> Vec<(u16, u16)> {
        let largest = u64::from(largest);
        let scaled = self.values.iter().map(|value| {
            // Half of the divisor makes the division round to the nearest.
            ((u64::from(*value) * u64::from(u16::MAX) + largest / 2) / largest) as u16
        });
        self.uids.iter().copied().zip(scaled).collect()
    }
}

/// Timelocked weights that wait for their reveal.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct SealedWeights {
    pub hotkey: AccountId,
    pub mechanism: u8,
    pub block: u64,
    pub epoch: u64,
    pub sealed: Vec<u8>,
    /// The drand round whose signature opens them.
    pub round: u64,
}

/// The number that stands for one mechanism of the subnet, in storage keys and events.
pub(crate) fn storage_index(mechanism: u8) -> Value {
    number(u32::from(mechanism) * 4096 + u32::from(NETUID))
}

fn ensure(holds: bool, error: &'static str) -> Result<(), CallError> {
    if holds {
        Ok(())
    } else {
        Err(CallError::module(SUBTENSOR, error))
    }
}

impl State {
    pub fn set_weights(
        &mut self,
        hotkey: AccountId,
        netuid: u16,
        mechanism: u8,
        weights: &WeightList,
    ) -> DispatchResult {
        self.fail_if_switched()?;
        ensure(!self.rules.commit_reveal, "CommitRevealEnabled")?;
        self.store_weights(hotkey, netuid, mechanism, weights)
    }

    pub fn commit_weights(
        &mut self,
        netuid: u16,
        version: u16,
        commit: SealedWeights,
    ) -> DispatchResult {
        self.fail_if_switched()?;
        ensure(
            self.has_mechanism(netuid, commit.mechanism),
            "MechanismDoesNotExist",
        )?;
        ensure(self.rules.commit_reveal, "CommitRevealDisabled")?;
        let is_known_version = version == COMMIT_REVEAL_VERSION;
        ensure(is_known_version, "IncorrectCommitRevealVersion")?;

        let uid = self.staked_uid(netuid, &commit.hotkey)?;
        if self.rules.is_null {
            ensure(self.neurons[uid].has_permit, "NeuronNoValidatorPermit")?;
        }
        self.check_rate_and_record(uid, commit.mechanism, "CommittingWeightsTooFast")?;
        ensure(commit.round >= self.drand_round(), "InvalidRevealRound")?;
        ensure(self.has_room_for(&commit), "TooManyUnrevealedCommits")?;

        let hash = Value::from_bytes(blake2_256(&commit.sealed));
        let fields = [
            Value::from_bytes(commit.hotkey),
            storage_index(commit.mechanism),
            hash,
            number(commit.round),
        ];
        self.sealed_weights.push(commit);
        Ok(vec![event(SUBTENSOR, "TimelockedWeightsCommitted", fields)])
    }

    /// The error of the `fail-weights` switch, while that is on.
    fn fail_if_switched(&self) -> Result<(), CallError> {
        match &self.rules.fails_with {
            Some(error) => Err(error.clone()),
            None => Ok(()),
        }
    }

    pub fn has_mechanism(&self, netuid: u16, mechanism: u8) -> bool {
        netuid == NETUID && mechanism < self.rules.mechanisms
    }

    /// Whether its hotkey is below the limit on commits, in its mechanism and epoch.
    fn has_room_for(&self, commit: &SealedWeights) -> bool {
        let queued = self
            .sealed_weights
            .iter()
            .filter(|other| other.hotkey == commit.hotkey)
            .filter(|other| other.mechanism == commit.mechanism && other.epoch == commit.epoch)
            .count();
        let limit = if self.rules.is_null {
            USUAL_COMMIT_LIMIT
        } else {
            self.rules.commit_limit
        };
        queued < usize::from(limit)
    }

    /// Opens the commits whose epoch and drand round have come. One that fails, or whose epoch has
    /// passed, is dropped with no event.
    pub fn reveal_weights(&mut self) -> Vec<Value> {
        let epoch = self.epoch;
        let round = self.drand_round();
        self.sealed_weights
            .retain(|commit| commit.epoch + REVEAL_PERIOD_EPOCHS >= epoch);
        let due: Vec<_> = self
            .sealed_weights
            .extract_if(.., |commit| {
                commit.epoch + REVEAL_PERIOD_EPOCHS == epoch && commit.round <= round
            })
            .collect();

        due.iter()
            .filter_map(|commit| self.reveal(commit))
            .flatten()
            .collect()
    }

    fn reveal(&mut self, commit: &SealedWeights) -> Option<Vec<Value>> {
        let plaintext = beacon::open(&commit.sealed, commit.round)?;
        let (hotkey, weights) = <(Vec<u8>, WeightList)>::decode(&mut &plaintext[..]).ok()?;
        if hotkey != commit.hotkey || self.rules.loses_reveals {
            return None;
        }

        let mut events = self
            .store_weights(commit.hotkey, NETUID, commit.mechanism, &weights)
            .ok()?;
        let fields = [storage_index(commit.mechanism), Value::from_bytes(hotkey)];
        events.push(event(SUBTENSOR, "TimelockedWeightsRevealed", fields));
        Some(events)
    }

    fn store_weights(
        &mut self,
        hotkey: AccountId,
        netuid: u16,
        mechanism: u8,
        weights: &WeightList,
    ) -> DispatchResult {
        let WeightList { uids, values, .. } = weights;
        ensure(netuid != ROOT_NETUID, "CanNotSetRootNetworkWeights")?;
        ensure(uids.len() == values.len(), "WeightVecNotEqualSize")?;
        ensure(
            self.has_mechanism(netuid, mechanism),
            "MechanismDoesNotExist",
        )?;
        let fits_subnet = uids.len() <= self.neurons.len();
        ensure(fits_subnet, "UidsLengthExceedUidsInSubNet")?;

        let uid = self.staked_uid(netuid, &hotkey)?;
        let is_up_to_date = weights.version_key >= self.rules.version_key;
        ensure(is_up_to_date, "IncorrectWeightVersionKey")?;
        // Timelocked weights met the rate limit when they were committed.
        if !self.rules.commit_reveal {
            self.check_rate_and_record(uid, mechanism, "SettingWeightsTooFast")?;
        }
        self.check_targets(uid, uids)?;

        // Null consensus stores the weights as they are.
        let largest = if self.rules.is_null {
            u16::MAX
        } else {
            values.iter().copied().max().unwrap_or(0).max(1)
        };
        let scaled = weights.scaled_up(largest);
        self.neurons[uid].weights.insert(mechanism, scaled);

        let fields = [storage_index(mechanism), number(uid as u64)];
        Ok(vec![event(SUBTENSOR, "WeightsSet", fields)])
    }

    /// Checks that `uid` may give weight to just these `targets`.
    fn check_targets(&self, uid: usize, targets: &[u16]) -> Result<(), CallError> {
        let only_itself = targets == [uid as u16];
        let is_exempt = !self.rules.is_null && (only_itself || uid == self.owner_uid);
        let is_permitted = self.neurons[uid].has_permit || is_exempt;
        ensure(is_permitted, "NeuronNoValidatorPermit")?;

        let are_distinct = BTreeSet::from_iter(targets).len() == targets.len();
        ensure(are_distinct, "DuplicateUids")?;

        let uid_count = self.neurons.len();
        let all_exist = targets
            .iter()
            .all(|target| usize::from(*target) < uid_count);
        ensure(all_exist, "UidVecContainInvalidOne")?;

        let are_enough = targets.len() >= uid_count.min(self.rules.min_weights.into());
        ensure(only_itself || are_enough, "WeightVecLengthIsLow")
    }

    /// The hotkey's uid, if it has the stake to set weights. The subnet's owner needs none.
    fn staked_uid(&self, netuid: u16, hotkey: &AccountId) -> Result<usize, CallError> {
        let Some(uid) = self.uid_of(netuid, hotkey) else {
            return Err(CallError::module(SUBTENSOR, "HotKeyNotRegisteredInSubNet"));
        };
        let has_stake =
            uid == self.owner_uid || self.stake_weight(uid) >= self.rules.stake_threshold;
        ensure(has_stake, "NotEnoughStakeToSetWeights")?;
        Ok(uid)
    }

    /// Records an update in this block, or fails with `error` if the last one is too recent.
    fn check_rate_and_record(
        &mut self,
        uid: usize,
        mechanism: u8,
        error: &'static str,
    ) -> Result<(), CallError> {
        let last_update = self.neurons[uid].last_update(mechanism);
        let has_waited = last_update == 0 || self.block - last_update >= self.rules.rate_limit;
        ensure(has_waited, error)?;

        self.neurons[uid].last_update.insert(mechanism, self.block);
        Ok(())
    }
}
