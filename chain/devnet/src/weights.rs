//! The runtime's rules for setting, committing and revealing weights, checked in Subtensor's order.

use std::collections::BTreeSet;

use parity_scale_codec::Decode;
use scale_value::Value;

use crate::chain::blake2_256;
use crate::codec::{Fault, SUBTENSOR, event, number};
use crate::state::{AccountId, Dispatch, State};
use crate::{NETUID, beacon};

pub(crate) const RATE_LIMIT_BLOCKS: u64 = 5;
pub(crate) const REVEAL_PERIOD_EPOCHS: u64 = 1;
pub(crate) const MIN_WEIGHTS: u16 = 1;
const COMMIT_REVEAL_VERSION: u16 = 4;
const MOST_UNREVEALED_COMMITS: usize = 10;

#[derive(Debug, Clone, Decode)]
pub(crate) struct WeightList {
    pub uids: Vec<u16>,
    pub values: Vec<u16>,
    pub version_key: u64,
}

#[derive(Debug, Clone)]
pub(crate) struct SealedWeights {
    pub hotkey: AccountId,
    pub block: u64,
    pub epoch: u64,
    pub sealed: Vec<u8>,
    pub round: u64,
}

fn fault(name: &'static str) -> Fault {
    Fault::Module(SUBTENSOR, name)
}

fn ensure(holds: bool, error: &'static str) -> Result<(), Fault> {
    if holds { Ok(()) } else { Err(fault(error)) }
}

impl State {
    pub fn set_weights(&mut self, hotkey: AccountId, netuid: u16, mechanism: u8, weights: &WeightList) -> Dispatch {
        ensure(!self.commit_reveal, "CommitRevealEnabled")?;
        self.store_weights(hotkey, netuid, mechanism, weights)
    }

    pub fn commit_weights(&mut self, netuid: u16, mechanism: u8, version: u16, commit: SealedWeights) -> Dispatch {
        ensure(netuid == NETUID && mechanism == 0, "MechanismDoesNotExist")?;
        ensure(self.commit_reveal, "CommitRevealDisabled")?;
        ensure(version == COMMIT_REVEAL_VERSION, "IncorrectCommitRevealVersion")?;
        let uid = self.uid_of(netuid, &commit.hotkey).ok_or(fault("HotKeyNotRegisteredInSubNet"))?;
        self.spend_turn(uid, "CommittingWeightsTooFast")?;
        ensure(commit.round >= self.drand_round(), "InvalidRevealRound")?;
        let pending = self.sealed_weights.iter().filter(|earlier| earlier.hotkey == commit.hotkey).count();
        ensure(pending < MOST_UNREVEALED_COMMITS, "TooManyUnrevealedCommits")?;

        let hash = Value::from_bytes(blake2_256(&commit.sealed));
        let fields = [Value::from_bytes(commit.hotkey), number(netuid), hash, number(commit.round)];
        self.sealed_weights.push(commit);
        Ok(vec![event(SUBTENSOR, "TimelockedWeightsCommitted", fields)])
    }

    /// Opens the commits whose epoch and pulse have come. One that fails, or whose epoch passes, goes in silence.
    pub fn reveal_weights(&mut self) -> Vec<Value> {
        let (epoch, round) = (self.epoch, self.drand_round());
        self.sealed_weights.retain(|commit| commit.epoch + REVEAL_PERIOD_EPOCHS >= epoch);
        let is_due = |commit: &mut SealedWeights| commit.epoch + REVEAL_PERIOD_EPOCHS == epoch && commit.round <= round;
        let due: Vec<_> = self.sealed_weights.extract_if(.., is_due).collect();
        due.iter().filter_map(|commit| self.reveal(commit)).flatten().collect()
    }

    fn reveal(&mut self, commit: &SealedWeights) -> Option<Vec<Value>> {
        let plaintext = beacon::open(&commit.sealed, commit.round)?;
        let (hotkey, weights) = <(Vec<u8>, WeightList)>::decode(&mut &plaintext[..]).ok()?;
        if hotkey != commit.hotkey {
            return None;
        }
        let mut events = self.store_weights(commit.hotkey, NETUID, 0, &weights).ok()?;
        events.push(event(SUBTENSOR, "TimelockedWeightsRevealed", [number(NETUID), Value::from_bytes(hotkey)]));
        Some(events)
    }

    /// The subnet's stake threshold is zero, so that rule cannot fail here.
    fn store_weights(&mut self, hotkey: AccountId, netuid: u16, mechanism: u8, weights: &WeightList) -> Dispatch {
        let WeightList { uids, values, version_key } = weights;
        ensure(netuid != 0, "CanNotSetRootNetworkWeights")?;
        ensure(uids.len() == values.len(), "WeightVecNotEqualSize")?;
        ensure(netuid == NETUID && mechanism == 0, "MechanismDoesNotExist")?;
        ensure(uids.len() <= self.neurons.len(), "UidsLengthExceedUidsInSubNet")?;
        let uid = self.uid_of(netuid, &hotkey).ok_or(fault("HotKeyNotRegisteredInSubNet"))?;
        ensure(*version_key >= self.version_key, "IncorrectWeightVersionKey")?;
        if !self.commit_reveal {
            self.spend_turn(uid, "SettingWeightsTooFast")?;
        }
        let only_itself = *uids == [uid as u16];
        ensure(self.neurons[uid].has_permit || only_itself, "NeuronNoValidatorPermit")?;
        ensure(BTreeSet::from_iter(uids).len() == uids.len(), "DuplicateUids")?;
        ensure(uids.iter().all(|uid| usize::from(*uid) < self.neurons.len()), "UidVecContainInvalidOne")?;
        ensure(uids.len() >= MIN_WEIGHTS.into(), "WeightVecLengthIsLow")?;

        let largest = u64::from(values.iter().copied().max().unwrap_or(0).max(1));
        let upscale = |value: &u16| ((u64::from(*value) * u64::from(u16::MAX) + largest / 2) / largest) as u16;
        self.neurons[uid].weights = uids.iter().copied().zip(values.iter().map(upscale)).collect();
        Ok(vec![event(SUBTENSOR, "WeightsSet", [number(netuid), number(uid as u64)])])
    }

    fn spend_turn(&mut self, uid: usize, error: &'static str) -> Result<(), Fault> {
        let last_update = &mut self.neurons[uid].last_update;
        ensure(*last_update == 0 || self.block - *last_update >= RATE_LIMIT_BLOCKS, error)?;
        *last_update = self.block;
        Ok(())
    }
}
