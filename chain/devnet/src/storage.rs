//! The state as clients see it: raw keys and values, as of every block.

use std::collections::BTreeMap;

use scale_value::{Value, value};

use crate::codec::{Codec, SUBTENSOR, list, number};
use crate::state::State;
use crate::weights::{MIN_WEIGHTS, RATE_LIMIT_BLOCKS, REVEAL_PERIOD_EPOCHS};
use crate::{DevnetError, NETUID};

type Snapshot = BTreeMap<Vec<u8>, Vec<u8>>;
/// The blocks at which a value changed, in order. `None` is a removal.
type Versions = Vec<(u64, Option<Vec<u8>>)>;

#[derive(Default)]
pub(crate) struct Storage {
    history: BTreeMap<Vec<u8>, Versions>,
    newest: Snapshot,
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

    pub fn record(&mut self, state: &State, events: Vec<Value>, codec: &Codec) -> Result<(), DevnetError> {
        let snapshot = snapshot(state, events, codec)?;
        let removed = self.newest.keys().filter(|key| !snapshot.contains_key(*key));
        let changed = snapshot.keys().filter(|key| self.newest.get(*key) != snapshot.get(*key));
        for key in removed.chain(changed) {
            self.history.entry(key.clone()).or_default().push((state.block, snapshot.get(key).cloned()));
        }
        self.newest = snapshot;
        Ok(())
    }
}

fn snapshot(state: &State, events: Vec<Value>, codec: &Codec) -> Result<Snapshot, DevnetError> {
    let (netuid, account) = (|| number(NETUID), |id| Value::from_bytes(id));
    let mut entries = vec![
        ("System", "Number", vec![], number(state.block)),
        ("System", "Events", vec![], list(events)),
        ("Timestamp", "Now", vec![], number(state.unix_ms)),
        ("Drand", "LastStoredRound", vec![], number(state.drand_round())),
    ];
    for (id, funds) in &state.accounts {
        let data = value!({ free: (funds.free), reserved: 0u8, frozen: 0u8, flags: (1u128 << 127) });
        let info = list([number(funds.nonce), number(0u8), number(1u8), number(0u8), data]);
        entries.push(("System", "Account", vec![account(id)], info));
    }

    let subnet = [
        ("NetworksAdded", Value::bool(true)),
        ("SubnetworkN", number(state.neurons.len() as u64)),
        ("SubnetOwner", account(&state.neurons[0].coldkey)),
        ("SubnetOwnerHotkey", account(&state.neurons[0].hotkey)),
        ("Tempo", number(state.tempo)),
        ("LastEpochBlock", number(state.epoch_start)),
        ("SubnetEpochIndex", number(state.epoch)),
        ("BlocksSinceLastStep", number(state.block - state.epoch_start)),
        ("CommitRevealWeightsEnabled", Value::bool(state.commit_reveal)),
        ("RevealPeriodEpochs", number(REVEAL_PERIOD_EPOCHS)),
        ("WeightsSetRateLimit", number(RATE_LIMIT_BLOCKS)),
        ("WeightsVersionKey", number(state.version_key)),
        ("MinAllowedWeights", number(MIN_WEIGHTS)),
        ("LastUpdate", list(state.neurons.iter().map(|neuron| number(neuron.last_update)))),
        ("ValidatorPermit", list(state.neurons.iter().map(|neuron| Value::bool(neuron.has_permit)))),
    ];
    entries.extend(subnet.map(|(item, value)| (SUBTENSOR, item, vec![netuid()], value)));

    for (uid, neuron) in (0u16..).zip(&state.neurons) {
        let hotkey = || account(&neuron.hotkey);
        entries.push((SUBTENSOR, "Uids", vec![netuid(), hotkey()], number(uid)));
        entries.push((SUBTENSOR, "Keys", vec![netuid(), number(uid)], hotkey()));
        entries.push((SUBTENSOR, "Owner", vec![hotkey()], account(&neuron.coldkey)));
        if !neuron.weights.is_empty() {
            let weights = neuron.weights.iter().map(|(uid, value)| list([number(*uid), number(*value)]));
            entries.push((SUBTENSOR, "Weights", vec![netuid(), number(uid)], list(weights)));
        }
        if let Some((block, info)) = &neuron.commitment {
            let registration = list([number(0u8), number(*block), info.clone()]);
            entries.push(("Commitments", "CommitmentOf", vec![netuid(), hotkey()], registration));
            entries.push(("Commitments", "LastCommitment", vec![netuid(), hotkey()], number(*block)));
        }
    }
    for commits in state.sealed_weights.chunk_by(|one, next| one.epoch == next.epoch) {
        let queue = commits.iter().map(|commit| {
            list([
                account(&commit.hotkey),
                number(commit.block),
                Value::from_bytes(&commit.sealed),
                number(commit.round),
            ])
        });
        entries.push((SUBTENSOR, "TimelockedWeightCommits", vec![netuid(), number(commits[0].epoch)], list(queue)));
    }
    entries.into_iter().map(|(pallet, item, keys, value)| codec.entry(pallet, item, keys, &value)).collect()
}
