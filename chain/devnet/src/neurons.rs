//! Who holds each uid, with what stake, and what changes that.

use std::collections::BTreeMap;

use scale_value::Value;
use sp_core::{Pair, sr25519};

use crate::codec::{Fault, SUBTENSOR, event, number};
use crate::state::{AccountId, Dispatch, SUBTENSORS_ACCOUNT, State};
use crate::switch::Change;
use crate::{DevnetError, NETUID};

/// What root stake counts for, and what a parent lends, in parts of `u64::MAX`.
pub(crate) const ROOT_WEIGHT: u64 = u64::MAX / 100 * 18;
pub(crate) const LENT: u64 = u64::MAX / 2;
const MOST_UIDS: usize = 256;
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
        self.last_update.get(&mechanism).copied().unwrap_or(self.registered_at)
    }
}

pub(crate) fn dev_account(uri: &str) -> Result<AccountId, DevnetError> {
    let pair = sr25519::Pair::from_string(uri, None);
    pair.map(|pair| pair.public().0).map_err(|_| DevnetError::Switch("it is not a key's URI".into()))
}

impl State {
    pub fn uid_of(&self, netuid: u16, hotkey: &AccountId) -> Option<usize> {
        self.neurons.iter().position(|neuron| netuid == NETUID && neuron.hotkey == *hotkey)
    }

    pub fn coldkey_of(&self, uid: usize) -> AccountId {
        self.owners.get(&self.neurons[uid].hotkey).copied().unwrap_or_default()
    }

    pub fn stake_weight(&self, uid: usize) -> u64 {
        let held = |neuron: &Neuron| u128::from(neuron.alpha) + u128::from(neuron.root_tao) * 18 / 100;
        let neuron = &self.neurons[uid];
        let parents = self.neurons.iter().filter(|parent| parent.child == Some(neuron.hotkey));
        let kept = held(neuron) / if neuron.child.is_some() { 2 } else { 1 };
        (kept + parents.map(held).sum::<u128>() / 2).try_into().unwrap_or(u64::MAX)
    }

    pub fn burned_register(&mut self, coldkey: AccountId, netuid: u16, hotkey: AccountId) -> Dispatch {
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
        let oldest = (1..self.neurons.len()).min_by_key(|uid| self.neurons[*uid].registered_at);
        let uid = oldest.filter(|_| self.neurons.len() >= MOST_UIDS).unwrap_or(self.neurons.len());
        events.push(self.seat(uid, hotkey));
        Ok(events)
    }

    fn seat(&mut self, uid: usize, hotkey: AccountId) -> Value {
        self.neurons.resize_with(self.neurons.len().max(uid + 1), Neuron::default);
        self.neurons[uid] = Neuron { hotkey, registered_at: self.block, ..Neuron::default() };
        self.owners.entry(hotkey).or_insert(hotkey);
        let weights = self.neurons.iter_mut().flat_map(|neuron| neuron.weights.values_mut().flatten());
        weights.filter(|(target, _)| usize::from(*target) == uid).for_each(|(_, value)| *value = 0);
        event(SUBTENSOR, "NeuronRegistered", [number(NETUID), number(uid as u64), Value::from_bytes(hotkey)])
    }

    /// Makes the change, and returns its event if it has one.
    pub fn change(&mut self, change: &Change) -> Result<Option<Value>, DevnetError> {
        let count = self.neurons.len();
        let known = |uid: u16| {
            Some(usize::from(uid))
                .filter(|uid| *uid < count)
                .ok_or(DevnetError::Switch(format!("there is no uid {uid}")))
        };
        let accounts = |keys: &[AccountId]| keys.iter().map(Value::from_bytes).collect::<Vec<_>>();
        match *change {
            Change::Register { hotkey, .. } | Change::SwapHotkey { hotkey, .. }
                if self.uid_of(NETUID, &hotkey).is_some() =>
            {
                return Err(DevnetError::Switch("that hotkey has a uid already".into()));
            }
            Change::Register { uid, hotkey } => return Ok(Some(self.seat(known(uid)?, hotkey))),
            Change::SwapHotkey { uid, hotkey } => {
                let coldkey = self.coldkey_of(known(uid)?);
                let old = std::mem::replace(&mut self.neurons[known(uid)?].hotkey, hotkey);
                self.owners.remove(&old);
                self.owners.insert(hotkey, coldkey);
                return Ok(Some(event(SUBTENSOR, "HotkeySwapped", accounts(&[coldkey, old, hotkey]))));
            }
            Change::SwapColdkey { uid, coldkey } => {
                let old = self.coldkey_of(known(uid)?);
                self.owners.values_mut().filter(|owner| **owner == old).for_each(|owner| *owner = coldkey);
                let funds = std::mem::take(&mut self.accounts.entry(old).or_default().free);
                self.accounts.entry(coldkey).or_default().free += funds;
                return Ok(Some(event(SUBTENSOR, "ColdkeySwapped", accounts(&[old, coldkey]))));
            }
            Change::Permit { uid, on_or_off } => self.neurons[known(uid)?].has_permit = on_or_off,
            Change::Stake { uid, alpha, root_tao } => {
                let neuron = &mut self.neurons[known(uid)?];
                (neuron.alpha, neuron.root_tao) = (alpha.0, root_tao.map_or(0, |tao| tao.0));
            }
            Change::Child { uid, child_uid } => {
                self.neurons[known(uid)?].child = Some(self.neurons[known(child_uid)?].hotkey)
            }
            Change::StakeThreshold { amount } => self.rules.stake_threshold = amount.0,
            Change::VersionKey { key } => self.rules.version_key = key,
            Change::MinWeights { count } => self.rules.min_weights = count,
            Change::WeightsRateLimit { blocks } => self.rules.rate_limit = blocks,
            Change::Mechanisms { count } => self.rules.mechanisms = count,
            Change::NullConsensus => self.rules.is_null = true,
        }
        if self.rules.is_null {
            let elected = (0..count).rev().max_by_key(|uid| self.stake_weight(*uid));
            self.neurons.iter_mut().enumerate().for_each(|(uid, neuron)| neuron.has_permit = Some(uid) == elected);
        }
        Ok(None)
    }
}
