//! One block's storage, read by the names of Subtensor's items. The runtime APIs answer from it.

use parity_scale_codec::Decode;
use scale_value::Value;

use crate::NETUID;
use crate::codec::{Codec, SUBTENSOR, number};
use crate::primitives::AccountId;
use crate::storage::Storage;

pub(crate) struct View<'a> {
    pub storage: &'a Storage,
    pub codec: &'a Codec,
    pub block: u64,
}

impl View<'_> {
    /// `None` for an item that is absent, or does not decode.
    pub fn find<T: Decode>(&self, item: &str, keys: Vec<Value>) -> Option<T> {
        let key = self.codec.key(SUBTENSOR, item, keys).ok()?;
        let mut bytes = self.storage.get(&key, self.block)?;
        T::decode(&mut bytes).ok()
    }

    pub fn get<T: Decode + Default>(&self, item: &str, keys: Vec<Value>) -> T {
        self.find(item, keys).unwrap_or_default()
    }

    pub fn of_subnet<T: Decode + Default>(&self, item: &str) -> T {
        self.get(item, vec![number(NETUID)])
    }

    pub fn of_uid<T: Decode + Default>(&self, item: &str, uid: u16) -> T {
        self.get(item, vec![number(NETUID), number(uid)])
    }

    pub fn owner(&self, hotkey: &AccountId) -> AccountId {
        self.get("Owner", vec![Value::from_bytes(hotkey)])
    }

    pub fn stake(&self, hotkey: &AccountId, netuid: u16) -> u64 {
        let keys = vec![Value::from_bytes(hotkey), number(netuid)];
        self.get("TotalHotkeyAlpha", keys)
    }
}
