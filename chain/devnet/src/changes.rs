//! What the switches that change the subnet do to its state.

use scale_value::Value;

use crate::codec::{SUBTENSOR, event, number};
use crate::metadata::FIRST_CHANNEL_SPEC;
use crate::neurons::Neuron;
use crate::primitives::AccountId;
use crate::state::State;
use crate::switch::Change;
use crate::weights::WeightRules;
use crate::{DevnetError, NETUID};

impl State {
    /// Makes the change, and returns its events.
    pub fn change(&mut self, change: &Change) -> Result<Vec<Value>, DevnetError> {
        self.check_possible(change)?;
        let events = self.make_change(change)?;
        self.elect_if_null_consensus();
        Ok(events)
    }

    fn make_change(&mut self, change: &Change) -> Result<Vec<Value>, DevnetError> {
        match *change {
            Change::Register { uid, hotkey } => {
                return Ok(vec![self.assign_uid(self.index_of(uid)?, hotkey)]);
            }
            Change::SwapHotkey {
                uid,
                hotkey,
                netuid,
            } => {
                return Ok(vec![self.swap_hotkey(self.index_of(uid)?, hotkey, netuid)]);
            }
            Change::SwapColdkey { uid, coldkey } => {
                return Ok(vec![self.swap_coldkey(self.index_of(uid)?, coldkey)]);
            }
            Change::SubnetOwner { uid } => {
                return Ok(vec![self.hand_subnet_to(self.index_of(uid)?)]);
            }
            Change::ReuseNetuid { hotkey } => return Ok(self.reuse_netuid(hotkey)),
            Change::Permit { uid, on_or_off } => self.neuron_mut(uid)?.has_permit = on_or_off,
            Change::Stake {
                uid,
                alpha,
                root_tao,
            } => {
                let neuron = self.neuron_mut(uid)?;
                neuron.alpha = alpha.0;
                neuron.root_tao = root_tao.map_or(0, |tao| tao.0);
            }
            Change::Child { uid, child_uid } => {
                let child = self.neuron_mut(child_uid)?.hotkey;
                self.neuron_mut(uid)?.child = Some(child);
            }
            Change::StakeThreshold { amount } => self.rules.stake_threshold = amount.0,
            Change::VersionKey { key } => self.rules.version_key = key,
            Change::MinWeights { count } => self.rules.min_weights = count,
            Change::WeightsRateLimit { blocks } => self.rules.rate_limit = blocks,
            Change::Mechanisms { count } => self.rules.mechanisms = count,
            Change::NullConsensus => self.rules.is_null = true,
            Change::CommitLimit { count } => self.rules.commit_limit = count,
            Change::FreeCommitments { on_or_off } => self.burns_commitments = !on_or_off,
            Change::SafeMode { blocks } => {
                self.safe_mode_until = (blocks > 0).then_some(self.block + u64::from(blocks))
            }
            Change::Tempo { blocks } => {
                self.tempo = blocks;
                self.epoch_start = self.block;
            }
        }
        Ok(Vec::new())
    }

    fn check_possible(&self, change: &Change) -> Result<(), DevnetError> {
        match change {
            Change::Register { hotkey, .. } | Change::SwapHotkey { hotkey, .. }
                if self.uid_of(NETUID, hotkey).is_some() =>
            {
                Err(DevnetError::Switch("that hotkey has a uid already".into()))
            }
            Change::FreeCommitments { .. } | Change::CommitLimit { .. }
                if self.spec_version < FIRST_CHANNEL_SPEC =>
            {
                Err(DevnetError::Switch(format!(
                    "runtime {} has no such setting; use runtime {FIRST_CHANNEL_SPEC}",
                    self.spec_version
                )))
            }
            _ => Ok(()),
        }
    }

    fn index_of(&self, uid: u16) -> Result<usize, DevnetError> {
        let index = usize::from(uid);
        if index < self.neurons.len() {
            Ok(index)
        } else {
            Err(DevnetError::Switch(format!("there is no uid {uid}")))
        }
    }

    fn neuron_mut(&mut self, uid: u16) -> Result<&mut Neuron, DevnetError> {
        let index = self.index_of(uid)?;
        Ok(&mut self.neurons[index])
    }

    fn swap_hotkey(&mut self, uid: usize, new: AccountId, only_on: Option<u16>) -> Value {
        let coldkey = self.coldkey_of(uid);
        let old = self.neurons[uid].hotkey;
        self.owners.insert(new, coldkey);

        // The uid and the channels move. The plain commitment stays with the old key.
        if only_on.is_none_or(|netuid| netuid == NETUID) {
            self.neurons[uid].hotkey = new;
            for parent in &mut self.neurons {
                if parent.child == Some(old) {
                    parent.child = Some(new);
                }
            }
            self.move_channels(old, new);
        }

        let keys = [coldkey, old, new].map(Value::from_bytes);
        match only_on {
            Some(netuid) => {
                let fields = keys.into_iter().chain([number(netuid)]);
                event(SUBTENSOR, "HotkeySwappedOnSubnet", fields)
            }
            None => {
                self.owners.remove(&old);
                event(SUBTENSOR, "HotkeySwapped", keys)
            }
        }
    }

    fn swap_coldkey(&mut self, uid: usize, new: AccountId) -> Value {
        let old = self.coldkey_of(uid);
        for owner in self.owners.values_mut() {
            if *owner == old {
                *owner = new;
            }
        }

        let balance = std::mem::take(&mut self.accounts.entry(old).or_default().free);
        self.accounts.entry(new).or_default().free += balance;

        let coldkeys = [old, new].map(Value::from_bytes);
        event(SUBTENSOR, "ColdkeySwapped", coldkeys)
    }

    fn hand_subnet_to(&mut self, uid: usize) -> Value {
        let old = self.coldkey_of(self.owner_uid);
        let new = self.coldkey_of(uid);
        self.owner_uid = uid;

        if old == new {
            let hotkey = Value::from_bytes(self.neurons[uid].hotkey);
            event(SUBTENSOR, "SubnetOwnerHotkeySet", [number(NETUID), hotkey])
        } else {
            let [old, new] = [old, new].map(Value::from_bytes);
            event(SUBTENSOR, "SubnetOwnerChanged", [number(NETUID), old, new])
        }
    }

    /// Nothing of the old subnet is left but its members' accounts.
    fn reuse_netuid(&mut self, hotkey: AccountId) -> Vec<Value> {
        const DYNAMIC_SUBNET: u16 = 1;
        self.neurons.clear();
        self.commitments.clear();
        self.sealed_weights.clear();
        self.rules = WeightRules {
            commit_reveal: self.rules.commit_reveal,
            ..WeightRules::default()
        };
        self.burns_commitments = false;
        self.registered_at = self.block;
        self.owner_uid = 0;

        let added = [number(NETUID), number(DYNAMIC_SUBNET)];
        vec![
            event(SUBTENSOR, "NetworkRemoved", [number(NETUID)]),
            event(SUBTENSOR, "NetworkAdded", added),
            self.assign_uid(0, hotkey),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Options;
    use crate::neurons::MAX_UIDS;

    const NEWCOMER: AccountId = [9; 32];

    /// Uid 1 is elected, and uid 2 has the next largest stake.
    fn under_null_consensus() -> State {
        let mut state = State::genesis(&Options::default(), 0).unwrap();
        state.neurons[1].alpha = 9;
        state.neurons[2].alpha = 5;
        state.change(&Change::NullConsensus).unwrap();
        assert_eq!(permits(&state), [1]);
        state
    }

    fn permits(state: &State) -> Vec<usize> {
        let uids = 0..state.neurons.len();
        uids.filter(|uid| state.neurons[*uid].has_permit).collect()
    }

    #[test]
    fn the_next_largest_stake_is_elected_when_the_validator_loses_its_uid() {
        let mut by_switch = under_null_consensus();
        let register = Change::Register {
            uid: 1,
            hotkey: NEWCOMER,
        };
        by_switch.change(&register).unwrap();
        assert_eq!(permits(&by_switch), [2]);

        let mut by_call = under_null_consensus();
        by_call.neurons.resize_with(MAX_UIDS, Neuron::default);
        let coldkey = by_call.coldkey_of(0);
        let registered = by_call.burned_register(coldkey, NETUID, NEWCOMER);
        assert!(registered.is_ok());
        assert_eq!(permits(&by_call), [2]);
    }

    #[test]
    fn a_new_subnet_under_an_old_netuid_has_yuma_consensus_and_so_no_election() {
        let mut state = under_null_consensus();
        let reuse = Change::ReuseNetuid { hotkey: NEWCOMER };
        state.change(&reuse).unwrap();
        assert!(!state.rules.is_null);
        assert!(permits(&state).is_empty());
    }
}
