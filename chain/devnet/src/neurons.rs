//! Who holds each uid, and with what stake.

use std::collections::BTreeMap;

use scale_value::Value;
use sp_core::{Pair, sr25519};

use crate::codec::{Fault, SUBTENSOR, event, number};
use crate::metadata::FIRST_CHANNEL_SPEC;
use crate::state::{AccountId, Dispatch, SUBTENSORS_ACCOUNT, State};
use crate::{DevnetError, NETUID};

/// What root stake counts for, and what a parent lends, in parts of `u64::MAX`.
pub(crate) const ROOT_WEIGHT: u64 = u64::MAX / 100 * 18;
pub(crate) const LENT: u64 = u64::MAX / 2;
pub(crate) const MOST_UIDS: usize = 256;
const REGISTRATION_RAO: u64 = 100_000_000;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Neuron {
    pub hotkey: AccountId,
    pub registered_at: u64,
    pub has_permit: bool,
    pub alpha: u64,
    pub root_tao: u64,
    pub child: Option<AccountId>,
    /// By mechanism.
    pub last_update: BTreeMap<u8, u64>,
    pub weights: BTreeMap<u8, Vec<(u16, u16)>>,
}

impl Neuron {
    /// A registration counts as an update, so a new validator has to wait out the rate limit.
    pub fn last_update(&self, mechanism: u8) -> u64 {
        self.last_update
            .get(&mechanism)
            .copied()
            .unwrap_or(self.registered_at)
    }
}

/// A stake weight before any of it is lent.
pub(crate) fn own_stake(alpha: u64, root_tao: u64) -> u128 {
    u128::from(alpha) + u128::from(root_tao) * 18 / 100
}

pub(crate) fn dev_account(uri: &str) -> Result<AccountId, DevnetError> {
    let pair = sr25519::Pair::from_string(uri, None);
    pair.map(|pair| pair.public().0)
        .map_err(|_| DevnetError::Switch("it is not a key's URI".into()))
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

    pub fn stake_weight(&self, uid: usize) -> u64 {
        let held = |neuron: &Neuron| own_stake(neuron.alpha, neuron.root_tao);
        let neuron = &self.neurons[uid];
        let parents = self
            .neurons
            .iter()
            .filter(|parent| parent.child == Some(neuron.hotkey));
        let kept = held(neuron) / if neuron.child.is_some() { 2 } else { 1 };
        (kept + parents.map(held).sum::<u128>() / 2)
            .try_into()
            .unwrap_or(u64::MAX)
    }

    pub fn burned_register(
        &mut self,
        coldkey: AccountId,
        netuid: u16,
        hotkey: AccountId,
    ) -> Dispatch {
        let fault = |name| Err(Fault::of(SUBTENSOR, name));
        if netuid != NETUID {
            return fault("SubnetNotExists");
        } else if self.uid_of(netuid, &hotkey).is_some() {
            return fault("HotKeyAlreadyRegisteredInSubNet");
        } else if *self.owners.entry(hotkey).or_insert(coldkey) != coldkey {
            return fault("NonAssociatedColdKey");
        }
        let mut events = self.transfer(coldkey, SUBTENSORS_ACCOUNT, REGISTRATION_RAO, true)?;
        // With no emission to go by, a full subnet evicts its oldest neuron but the owner.
        let others = (0..self.neurons.len()).filter(|uid| *uid != self.owner_uid);
        let oldest = others.min_by_key(|uid| self.neurons[*uid].registered_at);
        let uid = oldest
            .filter(|_| self.neurons.len() >= MOST_UIDS)
            .unwrap_or(self.neurons.len());
        events.push(self.seat(uid, hotkey));
        Ok(events)
    }

    pub fn seat(&mut self, uid: usize, hotkey: AccountId) -> Value {
        if self.spec_version >= FIRST_CHANNEL_SPEC {
            let evicted = self.neurons.get(uid).map(|neuron| neuron.hotkey);
            self.commitments
                .retain(|(holder, _), _| Some(*holder) != evicted);
        }
        self.neurons
            .resize_with(self.neurons.len().max(uid + 1), Neuron::default);
        self.neurons[uid] = Neuron {
            hotkey,
            registered_at: self.block,
            ..Neuron::default()
        };
        self.owners.entry(hotkey).or_insert(hotkey);
        let weights = self
            .neurons
            .iter_mut()
            .flat_map(|neuron| neuron.weights.values_mut().flatten());
        weights
            .filter(|(target, _)| usize::from(*target) == uid)
            .for_each(|(_, value)| *value = 0);
        event(
            SUBTENSOR,
            "NeuronRegistered",
            [
                number(NETUID),
                number(uid as u64),
                Value::from_bytes(hotkey),
            ],
        )
    }
}
