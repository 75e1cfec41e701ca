//! The state as clients see it: raw keys and values, as of every block.

use std::collections::{BTreeMap, BTreeSet};

use crate::DevnetError;
use crate::codec::{Codec, Entry};
use crate::state::State;
use crate::storage_items::{self, Item};

/// A key's value from one block on.
struct Version {
    since: u64,
    /// `None` is a removal.
    value: Option<Vec<u8>>,
}

#[derive(Default)]
pub(crate) struct Storage {
    /// Each key's versions, oldest first.
    history: BTreeMap<Vec<u8>, Vec<Version>>,
    /// The state whose lasting items were last written out, and the keys that they made.
    written_state: State,
    written_keys: BTreeSet<Vec<u8>>,
}

impl Storage {
    pub fn get(&self, key: &[u8], block: u64) -> Option<&[u8]> {
        let versions = self.history.get(key)?;
        let written = versions.partition_point(|version| version.since <= block);
        versions[..written].last()?.value.as_deref()
    }

    /// The keys under `prefix` that have a value at `block`, in order.
    pub fn keys<'a>(&'a self, prefix: &'a [u8], block: u64) -> impl Iterator<Item = &'a [u8]> {
        self.history
            .range(prefix.to_vec()..)
            .map(|(key, _)| key.as_slice())
            .take_while(|key| key.starts_with(prefix))
            .filter(move |key| self.get(key, block).is_some())
    }

    /// Writes the state and the events of a new block.
    pub fn record(
        &mut self,
        state: &State,
        events: Entry,
        codec: &Codec,
    ) -> Result<(), DevnetError> {
        let mut entries = encode(storage_items::per_block(state), codec)?;
        entries.push(events);

        // The lasting items are encoded again only if more has changed than the block and the time.
        self.written_state.block = state.block;
        self.written_state.unix_ms = state.unix_ms;
        if self.written_state != *state {
            let lasting = encode(storage_items::lasting(state), codec)?;
            let keys = BTreeSet::from_iter(lasting.iter().map(|(key, _)| key.clone()));
            self.remove_all_but(&keys, state.block);
            self.written_state = state.clone();
            self.written_keys = keys;
            entries.extend(lasting);
        }

        for (key, value) in entries {
            self.put(key, value, state.block);
        }
        Ok(())
    }

    /// Removes the lasting items whose keys are not among `kept`.
    fn remove_all_but(&mut self, kept: &BTreeSet<Vec<u8>>, block: u64) {
        for removed in self.written_keys.difference(kept) {
            let versions = self.history.entry(removed.clone()).or_default();
            versions.push(Version {
                since: block,
                value: None,
            });
        }
    }

    fn put(&mut self, key: Vec<u8>, value: Vec<u8>, block: u64) {
        let versions = self.history.entry(key).or_default();
        let newest = versions.last().and_then(|version| version.value.as_ref());
        if newest != Some(&value) {
            versions.push(Version {
                since: block,
                value: Some(value),
            });
        }
    }
}

/// Runtimes differ in what they store, so an item that this one lacks is left out.
fn encode(items: Vec<Item>, codec: &Codec) -> Result<Vec<Entry>, DevnetError> {
    items
        .into_iter()
        .filter(|item| codec.has_storage(item.pallet, item.name))
        .map(|item| codec.entry(item.pallet, item.name, item.keys, &item.value))
        .collect()
}
