//! What a typed table is: a prefix of keys, with the types of its keys and of its values.

use std::borrow::Cow;
use std::marker::PhantomData;

use serde::de::DeserializeOwned;

use crate::error::{LedgerError, Result};

/// A value that names a row within a table.
pub(crate) trait Key {
    /// Rows are stored in the order of this text.
    fn text(self) -> String;
}

/// The key of a table that has a part for each `Owner`, with the keys `K` in it.
pub(crate) struct Per<Owner, K>(PhantomData<(Owner, K)>);

/// The value of a table whose rows are stored as they are. All other values are JSON.
pub(crate) enum Bytes {}

/// The rows whose keys begin with one prefix, which ends in a separator.
pub(crate) struct Table<K, V> {
    prefix: Cow<'static, str>,
    types: PhantomData<fn(K) -> V>,
}

impl<K, V> Table<K, V> {
    pub const fn new(prefix: &'static str) -> Self {
        Self {
            prefix: Cow::Borrowed(prefix),
            types: PhantomData,
        }
    }

    /// As [`Self::new`], for a prefix that is not a constant.
    pub fn at(prefix: String) -> Self {
        Self {
            prefix: Cow::Owned(prefix),
            types: PhantomData,
        }
    }

    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    pub fn holds(&self, key: &str) -> bool {
        key.starts_with(self.prefix())
    }

    /// The row with this whole key, if it is one of this table's.
    pub fn row_at(&self, key: &str) -> Option<Row<V>> {
        self.holds(key).then(|| Row::at(key.into()))
    }
}

impl<K: Key, V> Table<K, V> {
    pub fn row(&self, key: K) -> Row<V> {
        Row::at(format!("{}{}", self.prefix, key.text()))
    }
}

impl<Owner: Key, K, V> Table<Per<Owner, K>, V> {
    pub fn of(&self, owner: Owner) -> Table<K, V> {
        Table::at(format!("{}{}/", self.prefix, owner.text()))
    }
}

/// The place of one value, in a table or on its own.
pub(crate) struct Row<V> {
    key: Cow<'static, str>,
    value: PhantomData<fn() -> V>,
}

impl<V> Row<V> {
    pub const fn new(key: &'static str) -> Self {
        Self {
            key: Cow::Borrowed(key),
            value: PhantomData,
        }
    }

    /// As [`Self::new`], for a key that is not a constant.
    pub fn at(key: String) -> Self {
        Self {
            key: Cow::Owned(key),
            value: PhantomData,
        }
    }

    pub fn key(&self) -> &str {
        &self.key
    }
}

// A derived one would ask that `V` be `Clone` too.
impl<V> Clone for Row<V> {
    fn clone(&self) -> Self {
        Self {
            key: self.key.clone(),
            value: PhantomData,
        }
    }
}

impl<V: DeserializeOwned> Row<V> {
    pub fn decode(&self, stored: &[u8]) -> Result<V> {
        decode(self.key.as_bytes(), stored)
    }
}

pub(crate) fn decode<V: DeserializeOwned>(key: &[u8], stored: &[u8]) -> Result<V> {
    serde_json::from_slice(stored).map_err(|error| {
        LedgerError::Damaged(String::from_utf8_lossy(key).into(), error.to_string())
    })
}
