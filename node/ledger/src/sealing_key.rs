//! The public half of the node's sealing key, by which a lost or changed key file is noticed.

use crate::error::Result;
use crate::reader::Reader;
use crate::tables::SEALING_KEY;
use crate::update::Update;

impl Reader {
    /// Release 819258e recorded none.
    pub fn sealing_key(&self) -> Result<Option<String>> {
        self.store.get(&SEALING_KEY)
    }
}

impl Update<'_> {
    pub fn sealing_key(&mut self, public: String) {
        self.batch.put(&SEALING_KEY, &public);
    }
}
