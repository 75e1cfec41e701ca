//! Who holds each uid, and with what stake.

use std::collections::BTreeMap;

use scale_value::Value;

use crate::NETUID;
use crate::codec::{CallError, SUBTENSOR, event, number};
use crate::metadata::FIRST_CHANNEL_SPEC;
use crate::primitives::AccountId;
use crate::state::{DispatchResult, SUBTENSORS_ACCOUNT, State};

pub(crate) const ROOT_NETUID: u16 = 0;
/// What root stake counts for, in parts of `u64::MAX`.
pub(crate) const ROOT_WEIGHT: u64 = u64::MAX / 100 * 18;
/// How much of its stake a parent lends to its child, in parts of `u64::MAX`.
pub(crate) const LENT_SHARE: u64 = u64::MAX / 2;
pub(crate) const MAX_UIDS: usize = 256;
pub(crate) const REGISTRATION_RAO: u64 = 100_000_000;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Neuron {
    pub hotkey: AccountId,
    pub registered_at: u64,
    pub has_permit: bool,
    pub alpha: u64,
    pub root_tao: u64,
    pub child: Option<AccountId>,
    /// The block of its last weights or timelocked commit, by mechanism.
    pub last_update: BTreeMap<u8, u64>,
    /// Each uid with the weight that it is given, by mechanism.
    pub weights: BTreeMap<u8, Vec<(u16, u16)>>,
    /// These two are from the last epoch, in parts of `u16::MAX`.
    pub consensus: u16,
    pub trust: u16,
}

impl Neuron {
    /// A registration counts as an update, so a new validator has to wait out the rate limit.
    pub fn last_update(&self, mechanism: u8) -> u64 {
        self.last_update
            .get(&mechanism)
            .copied()
            .unwrap_or(self.registered_at)
    }

    fn own_stake(&self) -> u128 {
        own_stake(self.alpha, self.root_tao)
    }
}

/// A stake weight before any of it is lent.
pub(crate) fn own_stake(alpha: u64, root_tao: u64) -> u128 {
    u128::from(alpha) + u128::from(root_tao) * 18 / 100
}

impl State {
    pub fn uid_of(&self, netuid: u16, hotkey: &AccountId) -> Option<usize> {
        self.neurons
            .iter()
            .position(|neuron| netuid == NETUID && neuron.hotkey == *hotkey)
    }

    pub fn coldkey_of(&self, uid: usize) -> AccountId {
        self.owners
            .get(&self.neurons[uid].hotkey)
            .copied()
            .unwrap_or_default()
    }

    /// The neurons that lend stake to `child`.
    pub fn parents_of(&self, child: AccountId) -> impl Iterator<Item = &Neuron> {
        self.neurons
            .iter()
            .filter(move |parent| parent.child == Some(child))
    }

    /// Its own stake, less the half that it lends, plus the halves that its parents lend it.
    pub fn stake_weight(&self, uid: usize) -> u64 {
        let neuron = &self.neurons[uid];
        let kept = match neuron.child {
            Some(_) => neuron.own_stake() / 2,
            None => neuron.own_stake(),
        };
        let parents = self.parents_of(neuron.hotkey);
        let borrowed = parents.map(Neuron::own_stake).sum::<u128>() / 2;
        u64::try_from(kept + borrowed).unwrap_or(u64::MAX)
    }

    /// Under Null consensus, only the uid with the most stake has a permit.
    pub fn elect_if_null_consensus(&mut self) {
        if !self.rules.is_null {
            return;
        }

        // `max_by_key` takes the last of equals, so in reverse a tie goes to the lowest uid.
        let elected = (0..self.neurons.len())
            .rev()
            .max_by_key(|uid| self.stake_weight(*uid));
        for (uid, neuron) in self.neurons.iter_mut().enumerate() {
            neuron.has_permit = Some(uid) == elected;
        }
    }

    pub fn burned_register(
        &mut self,
        coldkey: AccountId,
        netuid: u16,
        hotkey: AccountId,
    ) -> DispatchResult {
        if netuid != NETUID {
            return Err(pallet_error("SubnetNotExists"));
        }
        if self.uid_of(netuid, &hotkey).is_some() {
            return Err(pallet_error("HotKeyAlreadyRegisteredInSubNet"));
        }
        let owner = *self.owners.entry(hotkey).or_insert(coldkey);
        if owner != coldkey {
            return Err(pallet_error("NonAssociatedColdKey"));
        }

        let mut events = self.transfer(coldkey, SUBTENSORS_ACCOUNT, REGISTRATION_RAO, true)?;
        let uid = self.uid_to_evict().unwrap_or(self.neurons.len());
        events.push(self.assign_uid(uid, hotkey));
        self.elect_if_null_consensus();
        Ok(events)
    }

    /// With no emission to go by, a full subnet evicts its oldest neuron but the owner.
    fn uid_to_evict(&self) -> Option<usize> {
        if self.neurons.len() < MAX_UIDS {
            return None;
        }
        (0..self.neurons.len())
            .filter(|uid| *uid != self.owner_uid)
            .min_by_key(|uid| self.neurons[*uid].registered_at)
    }

    /// Gives `uid` to `hotkey`, in place of any holder, and returns the event.
    pub fn assign_uid(&mut self, uid: usize, hotkey: AccountId) -> Value {
        // An older runtime keeps the commitments of a hotkey that it deregisters.
        if self.spec_version >= FIRST_CHANNEL_SPEC {
            let evicted = self.neurons.get(uid).map(|neuron| neuron.hotkey);
            self.commitments
                .retain(|(holder, _), _| Some(*holder) != evicted);
        }

        if uid >= self.neurons.len() {
            self.neurons.resize_with(uid + 1, Neuron::default);
        }
        self.neurons[uid] = Neuron {
            hotkey,
            registered_at: self.block,
            ..Neuron::default()
        };
        // A switch names no coldkey, so a hotkey that has none owns itself.
        self.owners.entry(hotkey).or_insert(hotkey);
        self.clear_weights_for(uid);

        let hotkey = Value::from_bytes(hotkey);
        let fields = [number(NETUID), number(uid as u64), hotkey];
        event(SUBTENSOR, "NeuronRegistered", fields)
    }

    /// A new holder does not inherit the weight that validators gave to the uid.
    fn clear_weights_for(&mut self, uid: usize) {
        for neuron in &mut self.neurons {
            for (target, weight) in neuron.weights.values_mut().flatten() {
                if usize::from(*target) == uid {
                    *weight = 0;
                }
            }
        }
    }
}

fn pallet_error(name: &str) -> CallError {
    CallError::module(SUBTENSOR, name)
}
