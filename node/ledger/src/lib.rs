//! The node's records, in typed tables on RocksDB.
//!
//! A [`Reader`] answers questions and cannot write. A [`Ledger`] is the one handle that can, and
//! whatever must hold together is written in one [`Update`].
//!
//! To store something new, declare its table in `tables.rs`. Then give `Reader` and `Update` a
//! method each, in the file of its subject.

// The store.
mod blocking;
mod continuity;
mod error;
mod files;
mod format;
mod records;
mod store;
mod table;
mod tables;

// The handles.
mod reader;
mod update;
mod writer;

// What they read and write, by subject.
mod accounts;
mod alarms;
mod alignments;
mod blocks;
mod campaigns;
mod checkpoints;
mod evidence;
mod facts;
mod following;
mod index;
mod logs;
mod own_work;
mod panels;
mod pay;
mod rounds;
mod sealing_key;
mod seals;
mod second_tries;
mod speedup;
mod stacking;
mod submissions;
mod weights;

// Upkeep.
mod copy;
mod forgetting;
mod integrity;
mod shedding;

#[cfg(feature = "fixtures")]
mod fixtures;
#[cfg(test)]
mod tests;

pub use copy::Contents;
pub use error::LedgerError;
#[cfg(feature = "fixtures")]
pub use fixtures::copy_fixture;
pub use index::Page;
pub use integrity::Integrity;
pub use reader::Reader;
pub use records::{
    Costs, CreditPoint, Defence, EntryBrief, EntryStatus, Fact, Histogram, List, News, PERCENTILES,
    RoundBrief, STAGE_BUCKETS_S, StartSummary, StartTiming, SubnetRecord, Tallies,
};
pub use scrutineer_protocol::forgetting::Horizon;
pub use seals::SealedRounds;
pub use update::Update;
pub use writer::Ledger;
