//! The state as clients see it: raw keys and values, as of every block.

use std::collections::{BTreeMap, BTreeSet};

use scale_value::{Value, value};

use crate::codec::{Codec, Entry, SPEC_NAME, SUBTENSOR, list, number};
use crate::neurons::{LENT, ROOT_WEIGHT};
use crate::state::State;
use crate::weights::{REVEAL_PERIOD_EPOCHS, storage_index};
use crate::{DevnetError, NETUID, commitments};

/// The blocks at which a value changed, in order. `None` is a removal.
type Versions = Vec<(u64, Option<Vec<u8>>)>;
/// A pallet, an item, its keys and its value.
type Named = (&'static str, &'static str, Vec<Value>, Value);

#[derive(Default)]
pub(crate) struct Storage {
    history: BTreeMap<Vec<u8>, Versions>,
    /// The state that was last written out in full, and the keys that it made.
    written: (State, BTreeSet<Vec<u8>>),
}

impl Storage {
    pub fn get(&self, key: &[u8], block: u64) -> Option<&[u8]> {
        let versions = self.history.get(key)?;
        versions[..versions.partition_point(|(since, _)| *since <= block)].last()?.1.as_deref()
    }

    pub fn keys<'a>(&'a self, prefix: &'a [u8], block: u64) -> impl Iterator<Item = &'a [u8]> {
        let keys = self.history.range(prefix.to_vec()..).map(|(key, _)| key.as_slice());
        keys.take_while(|key| key.starts_with(prefix)).filter(move |key| self.get(key, block).is_some())
    }

    pub fn record(&mut self, state: &State, events: Entry, codec: &Codec) -> Result<(), DevnetError> {
        // Runtimes differ in what they store.
        let encode = |named: Vec<Named>| -> Result<Vec<Entry>, DevnetError> {
            let present = named.into_iter().filter(|(pallet, item, ..)| codec.has_storage(pallet, item));
            present.map(|(pallet, item, keys, value)| codec.entry(pallet, item, keys, &value)).collect()
        };
        let mut entries = encode(ticking(state))?;
        entries.push(events);
        (self.written.0.block, self.written.0.unix_ms) = (state.block, state.unix_ms);
        if self.written.0 != *state {
            let lasting = encode([accounts(state), subnet(state), neurons(state), weights(state)].concat())?;
            let keys = BTreeSet::from_iter(lasting.iter().map(|(key, _)| key.clone()));
            for removed in self.written.1.difference(&keys) {
                self.history.entry(removed.clone()).or_default().push((state.block, None));
            }
            self.written = (state.clone(), keys);
            entries.extend(lasting);
        }
        for (key, value) in entries {
            let versions = self.history.entry(key).or_default();
            if versions.last().and_then(|(_, newest)| newest.as_ref()) != Some(&value) {
                versions.push((state.block, Some(value)));
            }
        }
        Ok(())
    }
}

fn netuid() -> Value {
    number(NETUID)
}

/// What changes in every block.
fn ticking(state: &State) -> Vec<Named> {
    vec![
        ("System", "Number", vec![], number(state.block)),
        ("Timestamp", "Now", vec![], number(state.unix_ms)),
        ("Drand", "LastStoredRound", vec![], number(state.drand_round())),
        (SUBTENSOR, "BlocksSinceLastStep", vec![netuid()], number(state.block - state.epoch_start)),
    ]
}

fn accounts(state: &State) -> Vec<Named> {
    let mut entries = Vec::new();
    for (id, funds) in &state.accounts {
        let data = value!({ free: (funds.free), reserved: 0u8, frozen: 0u8, flags: (1u128 << 127) });
        let info = list([number(funds.nonce), number(0u8), number(1u8), number(0u8), data]);
        entries.push(("System", "Account", vec![Value::from_bytes(id)], info));
    }
    for (hotkey, coldkey) in &state.owners {
        entries.push((SUBTENSOR, "Owner", vec![Value::from_bytes(hotkey)], Value::from_bytes(coldkey)));
    }
    for (hotkey, commitments) in &state.commitments {
        let keys = || vec![netuid(), Value::from_bytes(hotkey)];
        if let Some((block, fields)) = &commitments.newest {
            let registration = list([number(0u8), number(*block), commitments::info(fields)]);
            entries.push(("Commitments", "CommitmentOf", keys(), registration));
            entries.push(("Commitments", "LastCommitment", keys(), number(*block)));
        }
        if !commitments.opened.is_empty() {
            let opened =
                commitments.opened.iter().map(|(bytes, block)| list([Value::from_bytes(bytes), number(*block)]));
            entries.push(("Commitments", "RevealedCommitments", keys(), list(opened)));
        }
    }
    entries
}

fn subnet(state: &State) -> Vec<Named> {
    let rules = &state.rules;
    let of_subnet = [
        ("NetworksAdded", Value::bool(true)),
        ("SubnetworkN", number(state.neurons.len() as u64)),
        ("MechanismCountCurrent", number(rules.mechanisms)),
        ("SubnetEpochConsensus", Value::unnamed_variant(if rules.is_null { "Null" } else { "Yuma" }, [])),
        ("SubnetOwner", Value::from_bytes(state.coldkey_of(0))),
        ("SubnetOwnerHotkey", Value::from_bytes(state.neurons[0].hotkey)),
        ("Tempo", number(state.tempo)),
        ("LastEpochBlock", number(state.epoch_start)),
        ("SubnetEpochIndex", number(state.epoch)),
        ("CommitRevealWeightsEnabled", Value::bool(rules.commit_reveal)),
        ("RevealPeriodEpochs", number(REVEAL_PERIOD_EPOCHS)),
        ("WeightsSetRateLimit", number(rules.rate_limit)),
        ("WeightsVersionKey", number(rules.version_key)),
        ("MinAllowedWeights", number(rules.min_weights)),
        ("ValidatorPermit", list(state.neurons.iter().map(|neuron| Value::bool(neuron.has_permit)))),
    ];
    let of_chain = [
        ("System", "LastRuntimeUpgrade", vec![], list([number(state.spec_version), Value::string(SPEC_NAME)])),
        (SUBTENSOR, "StakeThreshold", vec![], number(rules.stake_threshold)),
        (SUBTENSOR, "TaoWeight", vec![], number(ROOT_WEIGHT)),
    ];
    of_subnet.into_iter().map(|(item, value)| (SUBTENSOR, item, vec![netuid()], value)).chain(of_chain).collect()
}

fn neurons(state: &State) -> Vec<Named> {
    let mut entries = Vec::new();
    for (uid, neuron) in (0u16..).zip(&state.neurons) {
        let (hotkey, link) =
            (|| Value::from_bytes(neuron.hotkey), |other| list([number(LENT), Value::from_bytes(other)]));
        let parents = state.neurons.iter().filter(|parent| parent.child == Some(neuron.hotkey));
        let items = [
            ("Uids", [netuid(), hotkey()], number(uid)),
            ("Keys", [netuid(), number(uid)], hotkey()),
            ("BlockAtRegistration", [netuid(), number(uid)], number(neuron.registered_at)),
            ("TotalHotkeyAlpha", [hotkey(), netuid()], number(neuron.alpha)),
            ("TotalHotkeyAlpha", [hotkey(), number(0u8)], number(neuron.root_tao)),
            ("ChildKeys", [hotkey(), netuid()], list(neuron.child.map(link))),
            ("ParentKeys", [hotkey(), netuid()], list(parents.map(|parent| link(parent.hotkey)))),
        ];
        entries.extend(items.map(|(item, keys, value)| (SUBTENSOR, item, keys.into(), value)));
    }
    entries
}

fn weights(state: &State) -> Vec<Named> {
    let mut entries = Vec::new();
    for mechanism in 0..state.rules.mechanisms {
        let updates = state.neurons.iter().map(|neuron| number(neuron.last_update(mechanism)));
        entries.push((SUBTENSOR, "LastUpdate", vec![storage_index(mechanism)], list(updates)));
    }
    for (uid, neuron) in (0u16..).zip(&state.neurons) {
        for (mechanism, weights) in &neuron.weights {
            let weights = weights.iter().map(|(uid, value)| list([number(*uid), number(*value)]));
            entries.push((SUBTENSOR, "Weights", vec![storage_index(*mechanism), number(uid)], list(weights)));
        }
    }
    let mut queues = BTreeMap::<_, Vec<_>>::new();
    for commit in &state.sealed_weights {
        let (who, sealed) = (Value::from_bytes(commit.hotkey), Value::from_bytes(&commit.sealed));
        let queue = queues.entry((commit.mechanism, commit.epoch)).or_default();
        queue.push(list([who, number(commit.block), sealed, number(commit.round)]));
    }
    for ((mechanism, epoch), queue) in queues {
        entries.push((
            SUBTENSOR,
            "TimelockedWeightCommits",
            vec![storage_index(mechanism), number(epoch)],
            list(queue),
        ));
    }
    entries
}
