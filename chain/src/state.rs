//! Storage at one block, read in batches: one request fetches any number of items.

use std::sync::{Arc, LazyLock};

use parity_scale_codec::{Compact, Decode};
use scale_value::Value;
use scrutineer_config::{Account, BlockNumber};
use subxt::ext::frame_decode::storage::{encode_storage_key, encode_storage_key_prefix};
use subxt::ext::scale_decode::DecodeAsType;
use subxt::metadata::StorageEntryMetadata;

use crate::error::{incompatible, request_failed};
use crate::names::{self, Name};
use crate::needs::Need;
use crate::runtime::{Runtime, Runtimes};
use crate::socket::{Hex, Socket, StorageValues};
use crate::{BlockHash, ChainError};

// These three have the same key and shape in every runtime, so they are read before it is known.
static NUMBER_KEY: LazyLock<Hex> = LazyLock::new(|| plain_key(names::NUMBER));
static LAST_UPGRADE_KEY: LazyLock<Hex> = LazyLock::new(|| plain_key(names::LAST_UPGRADE));
static EVENTS_KEY: LazyLock<Hex> = LazyLock::new(|| plain_key(names::EVENTS));

fn plain_key((pallet, item): Name) -> Hex {
    Hex::of(&encode_storage_key_prefix(pallet, item))
}

/// A number as a storage key or an argument of a call. The metadata decides how wide it is encoded.
pub(crate) fn number(value: impl Into<u128>) -> Value {
    Value::u128(value.into())
}

/// A storage item, and the keys of one of its entries.
#[derive(Clone)]
pub(crate) struct Query {
    item: Name,
    keys: Vec<Value>,
}

impl Query {
    pub fn new(item: Name) -> Self {
        Self {
            item,
            keys: Vec::new(),
        }
    }

    /// An item whose first key is the netuid.
    pub fn of_subnet(item: Name, netuid: u16) -> Self {
        Self::new(item).with_number(netuid)
    }

    /// An item whose first key names one mechanism of a subnet.
    pub fn of_mechanism(item: Name, netuid: u16, mechanism: u8) -> Self {
        Self::new(item).with_number(names::mechanism_index(netuid, mechanism))
    }

    pub fn with_key(mut self, key: Value) -> Self {
        self.keys.push(key);
        self
    }

    pub fn with_number(self, key: impl Into<u128>) -> Self {
        self.with_key(number(key))
    }

    pub fn with_account(self, key: Account) -> Self {
        self.with_key(Value::from_bytes(key.0))
    }
}

/// The storage of one block. It keeps what it has fetched, so no entry is asked for twice.
pub(crate) struct State {
    pub socket: Arc<Socket>,
    pub hash: BlockHash,
    pub number: BlockNumber,
    pub runtime: Arc<Runtime>,
    values: StorageValues,
}

impl State {
    /// It costs one request.
    pub async fn open(
        socket: Arc<Socket>,
        runtimes: &Runtimes,
        hash: BlockHash,
    ) -> Result<Self, ChainError> {
        let keys = [&*NUMBER_KEY, &*LAST_UPGRADE_KEY];
        let values = socket.storage(hash, &keys).await?;
        Self::from_values(socket, runtimes, hash, values).await
    }

    /// As [`Self::open`], and the same request fetches what [`Self::take_events`] returns.
    pub async fn open_with_events(
        socket: Arc<Socket>,
        runtimes: &Runtimes,
        hash: BlockHash,
    ) -> Result<Self, ChainError> {
        let keys = [&*NUMBER_KEY, &*LAST_UPGRADE_KEY, &*EVENTS_KEY];
        let values = socket.storage(hash, &keys).await?;
        Self::from_values(socket, runtimes, hash, values).await
    }

    async fn from_values(
        socket: Arc<Socket>,
        runtimes: &Runtimes,
        hash: BlockHash,
        values: StorageValues,
    ) -> Result<Self, ChainError> {
        // The record of the last upgrade begins with the spec version.
        let mut last_upgrade = stored_at(&values, &LAST_UPGRADE_KEY).unwrap_or_default();
        let Compact(spec_version) = Compact::<u32>::decode(&mut last_upgrade)
            .map_err(|_| request_failed("the state is empty"))?;

        // Genesis stores no number.
        let mut stored_number = stored_at(&values, &NUMBER_KEY).unwrap_or_default();
        let number = BlockNumber(u32::decode(&mut stored_number).unwrap_or(0).into());

        let runtime = runtimes.for_reading(&socket, spec_version, hash).await?;
        Ok(Self {
            socket,
            hash,
            number,
            runtime,
            values,
        })
    }

    /// The block's events, still encoded. Empty unless they came with [`Self::open_with_events`].
    pub fn take_events(&mut self) -> Vec<u8> {
        match self.values.remove(&*EVENTS_KEY) {
            Some(Some(Hex(bytes))) => bytes,
            _ => Vec::new(),
        }
    }

    /// Fetches in one request what `get` would fetch in one each. Items that the runtime lacks are
    /// left out.
    pub async fn prefetch(
        &mut self,
        queries: impl IntoIterator<Item = Query>,
    ) -> Result<(), ChainError> {
        let keys = queries.into_iter().filter_map(|query| self.key(query).ok());
        let keys: Vec<_> = keys.filter(|key| !self.values.contains_key(key)).collect();
        if !keys.is_empty() {
            let fetched = self
                .socket
                .storage(self.hash, &Vec::from_iter(&keys))
                .await?;
            self.values.extend(fetched);
        }
        Ok(())
    }

    /// The stored value, or else the item's default. `None` if there is neither.
    ///
    /// Decoding by type sees through newtypes such as `NetUid`.
    pub async fn try_get<T: DecodeAsType>(
        &mut self,
        query: Query,
    ) -> Result<Option<T>, ChainError> {
        let item = query.item;
        let key = self.key(query.clone())?;
        self.prefetch([query]).await?;

        let entry = self
            .entry(item)
            .ok_or_else(|| incompatible(item, "it is not in the metadata"))?;
        let Some(mut bytes) = stored_at(&self.values, &key).or(entry.default_value()) else {
            return Ok(None);
        };
        let types = self.runtime.metadata().types();
        T::decode_as_type(&mut bytes, entry.value_ty(), types)
            .map(Some)
            .map_err(|error| incompatible(item, error))
    }

    /// As [`Self::try_get`], for an item that only some runtimes have.
    pub async fn get_if_known<T: DecodeAsType>(
        &mut self,
        query: Query,
    ) -> Result<Option<T>, ChainError> {
        if self.runtime.has(Need::Storage(query.item)) {
            self.try_get(query).await
        } else {
            Ok(None)
        }
    }

    /// As [`Self::try_get`], for an item that always has a value.
    pub async fn get<T: DecodeAsType>(&mut self, query: Query) -> Result<T, ChainError> {
        let item = query.item;
        let value = self.try_get(query).await?;
        value.ok_or_else(|| incompatible(item, "it has no value"))
    }

    fn entry(&self, (pallet, name): Name) -> Option<&StorageEntryMetadata> {
        let pallet = self.runtime.metadata().pallet_by_name(pallet)?;
        pallet.storage()?.entry_by_name(name)
    }

    fn key(&self, query: Query) -> Result<Hex, ChainError> {
        let Query { item, keys } = query;
        // A map that has gained a key would give a prefix, at which nothing is stored.
        let entry = self.entry(item);
        if entry.is_some_and(|entry| entry.keys().len() != keys.len()) {
            return Err(incompatible(item, "it has another number of keys"));
        }

        let (pallet, name) = item;
        let metadata = self.runtime.metadata();
        let key = encode_storage_key(pallet, name, keys, metadata, metadata.types());
        key.map(Hex).map_err(|error| incompatible(item, error))
    }
}

fn stored_at<'a>(values: &'a StorageValues, key: &Hex) -> Option<&'a [u8]> {
    let Hex(bytes) = values.get(key)?.as_ref()?;
    Some(bytes.as_slice())
}
