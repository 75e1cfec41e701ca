//! The state as clients see it: raw keys and values, as of every block.

use std::collections::{BTreeMap, BTreeSet};

use scale_value::{Value, value};

use crate::codec::{Codec, Entry, SPEC_NAME, SUBTENSOR, list, number};
use crate::commitments::{self, BURN_RAO, Slot};
use crate::neurons::{LENT, ROOT_WEIGHT};
use crate::state::State;
use crate::weights::{REVEAL_PERIOD_EPOCHS, storage_index};
use crate::{DevnetError, NETUID};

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
        versions[..versions.partition_point(|(since, _)| *since <= block)]
            .last()?
            .1
            .as_deref()
    }

    pub fn keys<'a>(&'a self, prefix: &'a [u8], block: u64) -> impl Iterator<Item = &'a [u8]> {
        let keys = self
            .history
            .range(prefix.to_vec()..)
            .map(|(key, _)| key.as_slice());
        keys.take_while(|key| key.starts_with(prefix))
            .filter(move |key| self.get(key, block).is_some())
    }

    pub fn record(
        &mut self,
        state: &State,
        events: Entry,
        codec: &Codec,
    ) -> Result<(), DevnetError> {
        // Runtimes differ in what they store.
        let encode = |named: Vec<Named>| -> Result<Vec<Entry>, DevnetError> {
            let present = named
                .into_iter()
                .filter(|(pallet, item, ..)| codec.has_storage(pallet, item));
            present
                .map(|(pallet, item, keys, value)| codec.entry(pallet, item, keys, &value))
                .collect()
        };
        let mut entries = encode(ticking(state))?;
        entries.push(events);
        (self.written.0.block, self.written.0.unix_ms) = (state.block, state.unix_ms);
        if self.written.0 != *state {
            let parts = [
                accounts(state),
                committed(state),
                subnet(state),
                neurons(state),
                weights(state),
            ];
            let lasting = encode(parts.into_iter().flatten().collect())?;
            let keys = BTreeSet::from_iter(lasting.iter().map(|(key, _)| key.clone()));
            for removed in self.written.1.difference(&keys) {
                self.history
                    .entry(removed.clone())
                    .or_default()
                    .push((state.block, None));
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
        (
            "Drand",
            "LastStoredRound",
            vec![],
            number(state.drand_round()),
        ),
        (
            SUBTENSOR,
            "BlocksSinceLastStep",
            vec![netuid()],
            number(state.block - state.last_step),
        ),
    ]
}

fn accounts(state: &State) -> Vec<Named> {
    let mut entries = Vec::new();
    for (id, funds) in &state.accounts {
        let data =
            value!({ free: (funds.free), reserved: 0u8, frozen: 0u8, flags: (1u128 << 127) });
        let info = list([
            number(funds.nonce),
            number(0u8),
            number(1u8),
            number(0u8),
            data,
        ]);
        entries.push(("System", "Account", vec![Value::from_bytes(id)], info));
    }

    let mut owned = BTreeMap::<_, Vec<_>>::new();
    for (hotkey, coldkey) in &state.owners {
        entries.push((
            SUBTENSOR,
            "Owner",
            vec![Value::from_bytes(hotkey)],
            Value::from_bytes(coldkey),
        ));
        owned
            .entry(coldkey)
            .or_default()
            .push(Value::from_bytes(hotkey));
    }
    for (coldkey, hotkeys) in owned {
        entries.push((
            SUBTENSOR,
            "OwnedHotkeys",
            vec![Value::from_bytes(coldkey)],
            list(hotkeys),
        ));
    }
    entries
}

fn committed(state: &State) -> Vec<Named> {
    const PLAIN_ITEMS: [&str; 4] = [
        "CommitmentOf",
        "LastCommitment",
        "RevealedCommitments",
        "UsedSpaceOf",
    ];
    const CHANNEL_ITEMS: [&str; 4] = [
        "ChannelCommitmentOf",
        "ChannelLastCommitment",
        "ChannelRevealedCommitments",
        "ChannelUsedSpaceOf",
    ];

    let mut entries = Vec::new();
    for ((hotkey, slot), kept) in &state.commitments {
        let hotkey = Value::from_bytes(hotkey);
        let ([newest_item, block_item, opened_item, space_item], keys) = match *slot {
            Slot::Plain => (PLAIN_ITEMS, vec![netuid(), hotkey]),
            Slot::Channel { mechanism, channel } => (
                CHANNEL_ITEMS,
                vec![storage_index(mechanism), hotkey, number(channel)],
            ),
        };

        if let Some((block, fields)) = &kept.newest {
            let registration = list([number(0u8), number(*block), commitments::info(fields)]);
            entries.push((commitments::PALLET, newest_item, keys.clone(), registration));
            entries.push((
                commitments::PALLET,
                block_item,
                keys.clone(),
                number(*block),
            ));
        }
        if !kept.opened.is_empty() {
            let opened = kept
                .opened
                .iter()
                .map(|(bytes, block)| list([Value::from_bytes(bytes), number(*block)]));
            entries.push((commitments::PALLET, opened_item, keys.clone(), list(opened)));
        }
        entries.push((
            commitments::PALLET,
            space_item,
            keys,
            list([number(kept.counted_in), number(kept.space_used)]),
        ));
    }

    // A burn that the owner has turned off keeps its record, so a reader must look at `enabled`.
    let burn = Value::named_composite([
        ("enabled", Value::bool(state.burns_commitments)),
        ("burn", number(BURN_RAO)),
        ("min_burn", number(BURN_RAO)),
        ("max_burn", number(BURN_RAO)),
        ("half_life", number(1u8)),
        ("increase_mult", number(1u128 << 64)),
        ("last_update_block", number(0u8)),
    ]);
    entries.push((
        commitments::PALLET,
        "CommitBurnConfig",
        vec![list([storage_index(0), number(0u8)])],
        burn,
    ));
    entries
}

fn subnet(state: &State) -> Vec<Named> {
    let rules = &state.rules;
    let of_subnet = [
        ("NetworksAdded", Value::bool(true)),
        ("SubnetworkN", number(state.neurons.len() as u64)),
        ("MechanismCountCurrent", number(rules.mechanisms)),
        (
            "SubnetEpochConsensus",
            Value::unnamed_variant(if rules.is_null { "Null" } else { "Yuma" }, []),
        ),
        (
            "SubnetOwner",
            Value::from_bytes(state.coldkey_of(state.owner_uid)),
        ),
        (
            "SubnetOwnerHotkey",
            Value::from_bytes(state.neurons[state.owner_uid].hotkey),
        ),
        ("NetworkRegisteredAt", number(state.registered_at)),
        ("Tempo", number(state.tempo)),
        ("LastEpochBlock", number(state.epoch_start)),
        ("SubnetEpochIndex", number(state.epoch)),
        (
            "CommitRevealWeightsEnabled",
            Value::bool(rules.commit_reveal),
        ),
        ("RevealPeriodEpochs", number(REVEAL_PERIOD_EPOCHS)),
        ("WeightsSetRateLimit", number(rules.rate_limit)),
        ("MaxTimelockedCommitsPerHotkey", number(rules.commit_limit)),
        ("WeightsVersionKey", number(rules.version_key)),
        ("MinAllowedWeights", number(rules.min_weights)),
        (
            "ValidatorPermit",
            list(
                state
                    .neurons
                    .iter()
                    .map(|neuron| Value::bool(neuron.has_permit)),
            ),
        ),
    ];
    let mut entries = vec![
        (
            "System",
            "LastRuntimeUpgrade",
            vec![],
            list([number(state.spec_version), Value::string(SPEC_NAME)]),
        ),
        (
            SUBTENSOR,
            "StakeThreshold",
            vec![],
            number(rules.stake_threshold),
        ),
        (SUBTENSOR, "TaoWeight", vec![], number(ROOT_WEIGHT)),
    ];
    entries.extend(of_subnet.map(|(item, value)| (SUBTENSOR, item, vec![netuid()], value)));
    if let Some(until) = state.safe_mode_until {
        entries.push(("SafeMode", "EnteredUntil", vec![], number(until)));
    }
    entries
}

fn neurons(state: &State) -> Vec<Named> {
    let mut entries = Vec::new();
    for (uid, neuron) in (0u16..).zip(&state.neurons) {
        let (hotkey, link) = (
            || Value::from_bytes(neuron.hotkey),
            |other| list([number(LENT), Value::from_bytes(other)]),
        );
        let parents = state
            .neurons
            .iter()
            .filter(|parent| parent.child == Some(neuron.hotkey));
        let items = [
            ("Uids", [netuid(), hotkey()], number(uid)),
            ("Keys", [netuid(), number(uid)], hotkey()),
            (
                "BlockAtRegistration",
                [netuid(), number(uid)],
                number(neuron.registered_at),
            ),
            (
                "TotalHotkeyAlpha",
                [hotkey(), netuid()],
                number(neuron.alpha),
            ),
            (
                "TotalHotkeyAlpha",
                [hotkey(), number(0u8)],
                number(neuron.root_tao),
            ),
            (
                "ChildKeys",
                [hotkey(), netuid()],
                list(neuron.child.map(link)),
            ),
            (
                "ParentKeys",
                [hotkey(), netuid()],
                list(parents.map(|parent| link(parent.hotkey))),
            ),
        ];
        entries.extend(items.map(|(item, keys, value)| (SUBTENSOR, item, keys.into(), value)));
    }
    entries
}

fn weights(state: &State) -> Vec<Named> {
    let mut entries = Vec::new();
    for mechanism in 0..state.rules.mechanisms {
        let updates = state
            .neurons
            .iter()
            .map(|neuron| number(neuron.last_update(mechanism)));
        entries.push((
            SUBTENSOR,
            "LastUpdate",
            vec![storage_index(mechanism)],
            list(updates),
        ));
    }
    for (uid, neuron) in (0u16..).zip(&state.neurons) {
        for (mechanism, weights) in &neuron.weights {
            let weights = weights
                .iter()
                .map(|(uid, value)| list([number(*uid), number(*value)]));
            entries.push((
                SUBTENSOR,
                "Weights",
                vec![storage_index(*mechanism), number(uid)],
                list(weights),
            ));
        }
    }
    let mut queues = BTreeMap::<_, Vec<_>>::new();
    for commit in &state.sealed_weights {
        let (who, sealed) = (
            Value::from_bytes(commit.hotkey),
            Value::from_bytes(&commit.sealed),
        );
        let queue = queues.entry((commit.mechanism, commit.epoch)).or_default();
        queue.push(list([
            who,
            number(commit.block),
            sealed,
            number(commit.round),
        ]));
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
