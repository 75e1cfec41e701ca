//! Storage at one block, read in batches: one request fetches any number of items.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use parity_scale_codec::{Compact, Decode};
use scale_value::Value;
use scrutineer_config::BlockNumber;
use serde::Deserialize;
use serde_json::json;
use subxt::ext::frame_decode::storage::{encode_storage_key, encode_storage_key_prefix};
use subxt::ext::scale_decode::DecodeAsType;

use crate::error::{incompatible, request_failed};
use crate::names::{self, Name};
use crate::needs::Need;
use crate::runtime::{Runtime, Runtimes};
use crate::socket::{Hex, Socket};
use crate::{BlockHash, ChainError};

/// These three have the same key and shape in every runtime, so they are read before it is known.
static NUMBER: LazyLock<Hex> = LazyLock::new(|| plain_key(names::NUMBER));
static SPEC: LazyLock<Hex> = LazyLock::new(|| plain_key(names::LAST_UPGRADE));
pub(crate) static EVENTS: LazyLock<Hex> = LazyLock::new(|| plain_key(names::EVENTS));

fn plain_key((pallet, item): Name) -> Hex {
    Hex::of(&encode_storage_key_prefix(pallet, item))
}

/// An item, and its keys.
pub(crate) type Query = (Name, Vec<Value>);

type Values = HashMap<Hex, Option<Hex>>;

pub(crate) struct State {
    pub socket: Arc<Socket>,
    pub hash: BlockHash,
    pub number: BlockNumber,
    pub runtime: Arc<Runtime>,
    values: Values,
}

impl State {
    /// It costs one request, which also fetches the keys in `with`.
    pub async fn open(
        socket: Arc<Socket>,
        runtimes: &Runtimes,
        hash: BlockHash,
        with: &[&Hex],
    ) -> Result<Self, ChainError> {
        let values = fetch(&socket, hash, &[&[&*NUMBER, &*SPEC], with].concat()).await?;
        let bytes = |key| {
            values
                .get(key)
                .and_then(Option::as_ref)
                .map_or(&[][..], |value| &value.0)
        };
        let Compact(spec) = Compact::<u32>::decode(&mut bytes(&SPEC))
            .map_err(|_| request_failed("the state is empty"))?;
        // Genesis stores no number.
        let number = BlockNumber(u32::decode(&mut bytes(&NUMBER)).unwrap_or(0).into());
        let runtime = runtimes.that_ran(&socket, spec, hash).await?;
        Ok(Self {
            socket,
            hash,
            number,
            runtime,
            values,
        })
    }

    pub fn take_raw(&mut self, key: &Hex) -> Option<Vec<u8>> {
        Some(self.values.remove(key)??.0)
    }

    /// Fetches in one request what `get` would fetch in one each. Items that the runtime lacks are left out.
    pub async fn prefetch(
        &mut self,
        queries: impl IntoIterator<Item = Query>,
    ) -> Result<(), ChainError> {
        let keys = queries.into_iter().filter_map(|query| self.key(query).ok());
        let keys: Vec<_> = keys.filter(|key| !self.values.contains_key(key)).collect();
        if !keys.is_empty() {
            self.values
                .extend(fetch(&self.socket, self.hash, &Vec::from_iter(&keys)).await?);
        }
        Ok(())
    }

    /// The value, or the item's default. Decoding by type sees through newtypes such as `NetUid`.
    pub async fn try_get<T: DecodeAsType>(
        &mut self,
        query: Query,
    ) -> Result<Option<T>, ChainError> {
        let (item, key) = (query.0, self.key(query.clone())?);
        self.prefetch([query]).await?;
        let metadata = self.runtime.metadata();
        let entry = metadata
            .pallet_by_name(item.0)
            .and_then(|pallet| pallet.storage()?.entry_by_name(item.1));
        let entry = entry.ok_or_else(|| incompatible(item, "it is not in the metadata"))?;
        let stored = self
            .values
            .get(&key)
            .and_then(Option::as_ref)
            .map(|value| &value.0[..]);
        let decode = |mut bytes| T::decode_as_type(&mut bytes, entry.value_ty(), metadata.types());
        stored
            .or(entry.default_value())
            .map(decode)
            .transpose()
            .map_err(|error| incompatible(item, error))
    }

    /// As [`Self::try_get`], for an item that only some runtimes have.
    pub async fn get_if_known<T: DecodeAsType>(
        &mut self,
        query: Query,
    ) -> Result<Option<T>, ChainError> {
        if Need::Storage(query.0).is_met_by(&self.runtime) {
            self.try_get(query).await
        } else {
            Ok(None)
        }
    }

    pub async fn get<T: DecodeAsType>(&mut self, query: Query) -> Result<T, ChainError> {
        let item = query.0;
        self.try_get(query)
            .await?
            .ok_or_else(|| incompatible(item, "it has no value"))
    }

    fn key(&self, (item, keys): Query) -> Result<Hex, ChainError> {
        let metadata = self.runtime.metadata();
        let entry = metadata
            .pallet_by_name(item.0)
            .and_then(|pallet| pallet.storage()?.entry_by_name(item.1));
        // A map that has gained a key would give a prefix, at which nothing is stored.
        if entry.is_some_and(|entry| entry.keys().len() != keys.len()) {
            return Err(incompatible(item, "it has another number of keys"));
        }
        let key = encode_storage_key(item.0, item.1, keys, metadata, metadata.types());
        key.map(Hex).map_err(|error| incompatible(item, error))
    }
}

async fn fetch(socket: &Socket, block: BlockHash, keys: &[&Hex]) -> Result<Values, ChainError> {
    #[derive(Deserialize)]
    struct Reply {
        changes: Vec<(Hex, Option<Hex>)>,
    }
    let replies: Vec<Reply> = socket
        .request("state_queryStorageAt", json!([keys, Hex::of(&block)]))
        .await?;
    let values: Values = replies
        .into_iter()
        .flat_map(|reply| reply.changes)
        .collect();
    // A node lists absent values too, so one that is left out must not be taken for a default.
    let is_whole = keys.iter().all(|key| values.contains_key(key));
    if is_whole {
        Ok(values)
    } else {
        Err(request_failed(
            "the reply leaves out storage that was asked for",
        ))
    }
}
