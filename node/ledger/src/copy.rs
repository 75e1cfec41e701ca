//! Copies a ledger row by row, which works beside a running node and gives the same rows in any build of RocksDB,
//! and puts a ledger that was made elsewhere in place.

use std::path::Path;

use rocksdb::{IteratorMode, WriteBatch};
use scrutineer_config::{Digest, durable};
use serde::{Deserialize, Serialize};

use crate::continuity::{as_damage, mark_path};
use crate::evidence::delete_table;
use crate::{Ledger, LedgerError, Result, Update, folder, open_store};

const BATCH_BYTES: usize = 4 << 20;
const ACCEPTS_FORK: &str = "meta/accepts-fork";
const LAST_SENT: &str = "last-sent/";

/// Tells whether a copy is whole.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contents {
    pub rows: u64,
    pub digest: Digest,
}

impl Ledger {
    /// `data_dir` must hold no ledger. The copy has this ledger's format.
    pub fn copy_to(&self, data_dir: &Path) -> Result<Contents> {
        let copy = open_store(data_dir)?;
        let mut contents = Contents {
            rows: 0,
            digest: Digest::of(""),
        };
        let mut batch = WriteBatch::default();
        for row in self.db.iterator(IteratorMode::Start) {
            let (key, value) = row.map_err(|error| as_damage(self.db.path(), error.into()))?;
            let digest =
                Digest::of([contents.digest.0, Digest::of(&key).0, Digest::of(&value).0].concat());
            contents = Contents {
                rows: contents.rows + 1,
                digest,
            };
            batch.put(key, value);
            if batch.size_in_bytes() > BATCH_BYTES {
                copy.write(std::mem::take(&mut batch))?;
            }
        }
        copy.write(batch)?;
        copy.flush()?;
        Ok(contents)
    }

    /// Moves the closed ledger of one data folder into another, which has none.
    pub fn move_into_place(from: &Path, data_dir: &Path) -> Result<()> {
        // The mark goes first: alone, it keeps a node from starting with an empty ledger.
        for (source, target) in [
            (mark_path(from), mark_path(data_dir)),
            (folder(from), folder(data_dir)),
        ] {
            let moved =
                std::fs::rename(source, &target).and_then(|()| durable::sync_folder_of(&target));
            moved.map_err(|error| LedgerError::File(target, error))?;
        }
        Ok(())
    }

    /// Whether the operator has chosen to go on from a backup that is older than the mirror.
    pub fn accepts_fork(&self) -> Result<bool> {
        Ok(self.get(ACCEPTS_FORK)?.unwrap_or(false))
    }
}

impl Update<'_> {
    pub fn accepts_fork(&mut self, accepts: bool) {
        self.put_or_delete(ACCEPTS_FORK, accepts.then_some(true));
    }

    /// A backup lacks the vectors that the node sent after it. As in a new ledger, only a use of the hotkey after the
    /// next look at the chain can then be called foreign.
    pub fn forget_last_sent(&mut self) {
        delete_table(&mut self.batch, LAST_SENT);
    }
}
