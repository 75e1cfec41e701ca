//! Lets campaigns share what is large and the same for them all, for only as long as one of them
//! holds it.

use std::sync::{Arc, Mutex, PoisonError, Weak};

pub(crate) struct Shared<K, V>(Mutex<Vec<(K, Weak<V>)>>);

impl<K: PartialEq, V> Shared<K, V> {
    pub const fn empty() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    pub fn find(&self, key: &K) -> Option<Arc<V>> {
        let entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        entries
            .iter()
            .filter(|(known, _)| known == key)
            .find_map(|(_, value)| value.upgrade())
    }

    /// Lets others find `value` for as long as the returned handle, or a clone of it, lives.
    pub fn share(&self, key: K, value: V) -> Arc<V> {
        let value = Arc::new(value);
        let mut entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        entries.retain(|(_, earlier)| earlier.strong_count() > 0);
        entries.push((key, Arc::downgrade(&value)));
        value
    }
}
