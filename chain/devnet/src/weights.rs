//! The runtime's rules for setting, committing and revealing weights, checked in Subtensor's order.

use std::collections::BTreeSet;

use parity_scale_codec::Decode;
use scale_value::Value;

use crate::chain::blake2_256;
use crate::codec::{Fault, SUBTENSOR, event, number};
use crate::state::{AccountId, Dispatch, State};
use crate::{NETUID, beacon};

pub(crate) const REVEAL_PERIOD_EPOCHS: u64 = 1;
const COMMIT_REVEAL_VERSION: u16 = 4;
const USUAL_COMMIT_LIMIT: u8 = 10;

/// What the subnet asks of weights, and the faults that are switched on for them.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct WeightRules {
    pub commit_reveal: bool,
    pub is_null: bool,
    pub mechanisms: u8,
    pub stake_threshold: u64,
    pub version_key: u64,
    pub min_weights: u16,
    pub rate_limit: u64,
    /// Timelocked commits by one hotkey, in one mechanism and epoch, under Yuma consensus.
    pub commit_limit: u8,
    pub loses_reveals: bool,
    pub fails_with: Option<Fault>,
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

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct SealedWeights {
    pub hotkey: AccountId,
    pub mechanism: u8,
    pub block: u64,
    pub epoch: u64,
    pub sealed: Vec<u8>,
    pub round: u64,
}

pub(crate) fn storage_index(mechanism: u8) -> Value {
    number(u32::from(mechanism) * 4096 + u32::from(NETUID))
}

fn ensure(holds: bool, error: &'static str) -> Result<(), Fault> {
    if holds {
        Ok(())
    } else {
        Err(Fault::of(SUBTENSOR, error))
    }
}

impl State {
    pub fn set_weights(
        &mut self,
        hotkey: AccountId,
        netuid: u16,
        mechanism: u8,
        weights: &WeightList,
    ) -> Dispatch {
        self.rules.fails_with.clone().map_or(Ok(()), Err)?;
        ensure(!self.rules.commit_reveal, "CommitRevealEnabled")?;
        self.store_weights(hotkey, netuid, mechanism, weights)
    }

    pub fn commit_weights(&mut self, netuid: u16, version: u16, commit: SealedWeights) -> Dispatch {
        self.rules.fails_with.clone().map_or(Ok(()), Err)?;
        ensure(
            netuid == NETUID && commit.mechanism < self.rules.mechanisms,
            "MechanismDoesNotExist",
        )?;
        ensure(self.rules.commit_reveal, "CommitRevealDisabled")?;
        ensure(
            version == COMMIT_REVEAL_VERSION,
            "IncorrectCommitRevealVersion",
        )?;
        let uid = self.staked_uid(netuid, &commit.hotkey)?;
        ensure(
            !self.rules.is_null || self.neurons[uid].has_permit,
            "NeuronNoValidatorPermit",
        )?;
        self.spend_turn(uid, commit.mechanism, "CommittingWeightsTooFast")?;
        ensure(commit.round >= self.drand_round(), "InvalidRevealRound")?;
        let its_own = self
            .sealed_weights
            .iter()
            .filter(|other| other.hotkey == commit.hotkey);
        let queued = its_own
            .filter(|other| other.mechanism == commit.mechanism && other.epoch == commit.epoch)
            .count();
        let limit = if self.rules.is_null {
            USUAL_COMMIT_LIMIT
        } else {
            self.rules.commit_limit
        };
        ensure(queued < usize::from(limit), "TooManyUnrevealedCommits")?;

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

    /// Opens the commits whose epoch and pulse have come. One that fails, or whose epoch passes, goes in silence.
    pub fn reveal_weights(&mut self) -> Vec<Value> {
        let (epoch, round) = (self.epoch, self.drand_round());
        self.sealed_weights
            .retain(|commit| commit.epoch + REVEAL_PERIOD_EPOCHS >= epoch);
        let is_due = |commit: &mut SealedWeights| {
            commit.epoch + REVEAL_PERIOD_EPOCHS == epoch && commit.round <= round
        };
        let due: Vec<_> = self.sealed_weights.extract_if(.., is_due).collect();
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
        let who = [storage_index(commit.mechanism), Value::from_bytes(hotkey)];
        events.push(event(SUBTENSOR, "TimelockedWeightsRevealed", who));
        Some(events)
    }

    fn store_weights(
        &mut self,
        hotkey: AccountId,
        netuid: u16,
        mechanism: u8,
        weights: &WeightList,
    ) -> Dispatch {
        let (
            WeightList {
                uids,
                values,
                version_key,
            },
            rules,
        ) = (weights, self.rules.clone());
        ensure(netuid != 0, "CanNotSetRootNetworkWeights")?;
        ensure(uids.len() == values.len(), "WeightVecNotEqualSize")?;
        ensure(
            netuid == NETUID && mechanism < rules.mechanisms,
            "MechanismDoesNotExist",
        )?;
        ensure(
            uids.len() <= self.neurons.len(),
            "UidsLengthExceedUidsInSubNet",
        )?;
        let uid = self.staked_uid(netuid, &hotkey)?;
        ensure(
            *version_key >= rules.version_key,
            "IncorrectWeightVersionKey",
        )?;
        if !rules.commit_reveal {
            self.spend_turn(uid, mechanism, "SettingWeightsTooFast")?;
        }
        let only_itself = *uids == [uid as u16];
        let is_exempt = !rules.is_null && (only_itself || uid == self.owner_uid);
        ensure(
            self.neurons[uid].has_permit || is_exempt,
            "NeuronNoValidatorPermit",
        )?;
        ensure(
            BTreeSet::from_iter(uids).len() == uids.len(),
            "DuplicateUids",
        )?;
        ensure(
            uids.iter()
                .all(|uid| usize::from(*uid) < self.neurons.len()),
            "UidVecContainInvalidOne",
        )?;
        ensure(
            only_itself || uids.len() >= self.neurons.len().min(rules.min_weights.into()),
            "WeightVecLengthIsLow",
        )?;

        let largest = if rules.is_null {
            u16::MAX
        } else {
            values.iter().copied().max().unwrap_or(0).max(1)
        };
        let largest = u64::from(largest);
        let upscale = |value: &u16| {
            ((u64::from(*value) * u64::from(u16::MAX) + largest / 2) / largest) as u16
        };
        self.neurons[uid].weights.insert(
            mechanism,
            uids.iter()
                .copied()
                .zip(values.iter().map(upscale))
                .collect(),
        );
        Ok(vec![event(
            SUBTENSOR,
            "WeightsSet",
            [storage_index(mechanism), number(uid as u64)],
        )])
    }

    fn staked_uid(&self, netuid: u16, hotkey: &AccountId) -> Result<usize, Fault> {
        let uid = self
            .uid_of(netuid, hotkey)
            .ok_or(Fault::of(SUBTENSOR, "HotKeyNotRegisteredInSubNet"))?;
        ensure(
            uid == self.owner_uid || self.stake_weight(uid) >= self.rules.stake_threshold,
            "NotEnoughStakeToSetWeights",
        )?;
        Ok(uid)
    }

    fn spend_turn(&mut self, uid: usize, mechanism: u8, error: &'static str) -> Result<(), Fault> {
        let last_update = self.neurons[uid].last_update(mechanism);
        ensure(
            last_update == 0 || self.block - last_update >= self.rules.rate_limit,
            error,
        )?;
        self.neurons[uid].last_update.insert(mechanism, self.block);
        Ok(())
    }
}
