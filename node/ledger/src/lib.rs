//! The node's memory, in RocksDB. Whatever must hold together is written in one [`Update`].

mod continuity;
mod copy;
mod evidence;
mod forgetting;
mod index;
mod integrity;
mod keys;
mod logs;
mod pay;
mod shedding;
mod update;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use continuity::Numbering;
pub use copy::Contents;
pub use evidence::{Fact, LogKey};
pub use forgetting::Horizon;
pub use index::{
    Defence, List, News, Page, RoundBrief, STAGE_BUCKETS_S, StartSummary, StartTiming, Tallies,
};
pub use integrity::Integrity;
pub use pay::SubnetRecord;
use rocksdb::{DB, IteratorMode, Options, PrefixRange, ReadOptions, WriteBatch};
use scrutineer_chain_types::Transfer;
use scrutineer_config::{
    BlockNumber, Campaign, CampaignId, Digest, Hotkey, PatchHash, SubmissionId,
};
use scrutineer_protocol::alarm::{Alarm, AlarmKind};
use scrutineer_protocol::home::Home;
use scrutineer_protocol::lists::{Edition, ListWatch, Roster};
use scrutineer_protocol::round::Round;
use scrutineer_protocol::standing::{Leader, Standing};
use scrutineer_protocol::submission::{Binding, IllegalTransition, Submission};
use scrutineer_protocol::weight_journal::{LastSent, WeightReasons, WeightRecord};
use scrutineer_report::{Report, Sketch};
use scrutineer_weights::Credit;
use serde::de::DeserializeOwned;
pub use update::Update;

/// Format 1 lacks the index, format 2 the evidence, and format 3 the numbers of its writes. An earlier release would
/// not keep them up.
const FORMAT: u32 = 4;
/// A running node may replace a file just as a reader opens it.
const TRIES_BESIDE_A_WRITER: usize = 5;

#[derive(Debug, thiserror::Error)]
pub enum LedgerError {
    #[error("another scrutineer is running on the ledger at {}", .0.display())]
    InUse(PathBuf),
    #[error("there is no ledger at {} yet; `scrutineer run` makes it", .0.display())]
    Absent(PathBuf),
    #[error(
        "the ledger has format {0}, and this release reads formats up to {FORMAT}; upgrade scrutineer"
    )]
    Newer(u32),
    #[error("the ledger's store failed: {0}")]
    Store(#[from] rocksdb::Error),
    #[error("the ledger's record {0} is damaged: {1}")]
    Damaged(String, String),
    #[error(
        "the ledger at {} is damaged, and was left as it is: {}. Move it aside, and then run \
         `scrutineer ledger restore` on a backup or `scrutineer evidence import` on the node's own evidence",
        .0.display(),
        .1
    )]
    Unsound(PathBuf, String),
    #[error("cannot use {}: {}", .0.display(), .1)]
    File(PathBuf, std::io::Error),
    #[error("the ledger is open only for reading")]
    ReadOnly,
    #[error(transparent)]
    Illegal(#[from] IllegalTransition),
}

type Result<T, E = LedgerError> = std::result::Result<T, E>;

pub struct Ledger {
    db: DB,
    /// Held while the index is read and written.
    indexing: Mutex<()>,
    /// `None` for a reader.
    numbering: Mutex<Option<Numbering>>,
}

impl Ledger {
    /// Refuses a damaged ledger, and then changes none of its files.
    pub fn open(data_dir: &Path) -> Result<Self> {
        // Opened for writing, RocksDB would delete whatever it cannot make sense of.
        match Self::open_read_only(data_dir) {
            Ok(found) => found.read_every_block()?,
            Err(LedgerError::Absent(_)) => {}
            Err(error) => return Err(error),
        }

        let mut ledger = Self::checked(open_store(data_dir)?)?;
        let newest = ledger.newest_write()?;
        let numbering = Numbering::resume(data_dir, newest);
        let numbering =
            numbering.map_err(|error| LedgerError::File(continuity::mark_path(data_dir), error))?;
        ledger.numbering = Mutex::new(Some(numbering));

        let format: Option<u32> = ledger.get(keys::FORMAT)?;
        if format == Some(1) {
            tracing::info!("indexing the ledger, once");
            ledger.rebuild_index()?;
        }
        let mut batch = WriteBatch::default();
        batch.put(keys::FORMAT, FORMAT.to_string());
        ledger.write(batch, true)?;
        // The first numbered write then lies in a table, and is lost with any of an earlier release's.
        if format.is_some() && newest == 0 {
            ledger.db.flush()?;
        }
        // Not every file system has let the new files inherit the folder's privacy.
        make_private(&folder(data_dir))?;
        Ok(ledger)
    }

    /// A view as of now. It works beside a running node.
    pub fn open_read_only(data_dir: &Path) -> Result<Self> {
        for _ in 1..TRIES_BESIDE_A_WRITER {
            match Self::open_whole(data_dir) {
                Err(LedgerError::Unsound(..) | LedgerError::Store(_)) => {}
                outcome => return outcome,
            }
        }
        Self::open_whole(data_dir)
    }

    /// A view that [`Self::catch_up`] brings up to date. A ledger that has no index is left as it is, for the release
    /// that wrote it, and a copy in `scratch` gets one.
    pub fn open_replica(data_dir: &Path, scratch: &Path) -> Result<Self> {
        let found = Self::open_read_only(data_dir)?;
        if found.get(keys::FORMAT)? < Some(2) {
            tracing::warn!(
                "an earlier release wrote this ledger, so a copy of it is served, which does not change"
            );
            found.copy_to(scratch)?;
            return Self::open(scratch);
        }
        let path = folder(data_dir);
        let mut options = Options::default();
        // It must hold on to files that the node removes.
        options.set_max_open_files(-1);
        options.set_log_level(rocksdb::LogLevel::Error);
        let open = || DB::open_as_secondary(&options, path.as_path(), scratch);
        Self::checked(open().or_else(|_| open()).or_else(|_| open())?)
    }

    pub fn catch_up(&self) -> Result<()> {
        match self.db.try_catch_up_with_primary() {
            // It is a copy.
            Err(error) if error.kind() == rocksdb::ErrorKind::NotSupported => Ok(()),
            outcome => Ok(outcome?),
        }
    }

    fn checked(db: DB) -> Result<Self> {
        let ledger = Self {
            db,
            indexing: Mutex::default(),
            numbering: Mutex::default(),
        };
        match ledger.get(keys::FORMAT)? {
            Some(format) if format > FORMAT => Err(LedgerError::Newer(format)),
            _ => Ok(ledger),
        }
    }

    pub fn update(&self, unix_ms: u64) -> Update<'_> {
        Update::new(self, unix_ms)
    }

    /// The newest finalized block that the node has heard of.
    pub fn head(&self) -> Result<BlockNumber> {
        let read = BlockNumber(self.cursor()?.unwrap_or_default().0.saturating_sub(1));
        Ok(read.max(self.get(keys::HEAD)?.unwrap_or_default()))
    }

    pub fn roster(&self) -> Result<Option<Roster>> {
        self.get(keys::ROSTER)
    }

    /// Every one that the node has run.
    pub fn campaigns(&self) -> Result<Vec<Campaign>> {
        self.scan(keys::CAMPAIGNS, IteratorMode::Start).collect()
    }

    pub fn round(&self, campaign: CampaignId, ordinal: u64) -> Result<Option<Round>> {
        self.get(&keys::numbered(&keys::rounds(campaign), ordinal))
    }

    pub fn weight_reasons(&self, record: &WeightRecord) -> Result<Option<WeightReasons>> {
        self.get(&keys::numbered(keys::WEIGHT_REASONS, record.number))
    }

    pub fn home(&self) -> Result<Option<Home>> {
        self.get(keys::HOME)
    }

    /// The next block to take in.
    pub fn cursor(&self) -> Result<Option<BlockNumber>> {
        self.get(keys::CURSOR)
    }

    /// The last block in which the chain revealed this validator's weights.
    pub fn last_reveal(&self) -> Result<Option<BlockNumber>> {
        self.get(keys::LAST_REVEAL)
    }

    /// The blocks after `block` in which the chain revealed this validator's weights, oldest first.
    pub fn reveals_after(&self, mechanism: u8, block: BlockNumber) -> Result<Vec<BlockNumber>> {
        let table = keys::reveals(mechanism);
        let newest_first = self.scan(&table, IteratorMode::End);
        let later =
            newest_first.take_while(|reveal| !reveal.as_ref().is_ok_and(|reveal| *reveal <= block));
        Ok(later
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .rev()
            .collect())
    }

    pub fn last_sent(&self, mechanism: u8) -> Result<Option<LastSent>> {
        self.get(&keys::last_sent(mechanism))
    }

    /// When the cursor was last written, in Unix milliseconds.
    pub fn read_at(&self) -> Result<Option<u64>> {
        self.get(keys::READ_AT)
    }

    pub fn alarm(&self, kind: AlarmKind) -> Result<Option<Alarm>> {
        self.get(&keys::alarm(kind))
    }

    pub fn alarms(&self) -> Result<Vec<Alarm>> {
        self.scan(keys::ALARMS, IteratorMode::Start).collect()
    }

    /// The manifest as it was when the node last ran it.
    pub fn campaign(&self, id: CampaignId) -> Result<Option<Campaign>> {
        self.get(&keys::campaign(id))
    }

    pub fn list_watch(&self) -> Result<Option<ListWatch>> {
        self.get(keys::LIST_WATCH)
    }

    /// The published list that is in force.
    pub fn edition(&self) -> Result<Option<Edition>> {
        self.get(keys::EDITION)
    }

    /// The first block that has not been taken in for this campaign.
    pub fn seen_until(&self, id: CampaignId) -> Result<Option<BlockNumber>> {
        self.get(&keys::seen_until(id))
    }

    pub fn transfers(&self, block: BlockNumber) -> Result<Vec<Transfer>> {
        Ok(self.get(&keys::transfers(block))?.unwrap_or_default())
    }

    pub fn binding(&self, payment: (BlockNumber, u32)) -> Result<Option<Binding>> {
        self.get(&keys::binding(payment))
    }

    pub fn submission(&self, id: SubmissionId) -> Result<Submission> {
        self.find_submission(id)?
            .ok_or_else(|| missing(keys::submission(keys::SUBMISSIONS, id)))
    }

    pub fn find_submission(&self, id: SubmissionId) -> Result<Option<Submission>> {
        self.get(&keys::submission(keys::SUBMISSIONS, id))
    }

    pub fn submissions_in(&self, block: BlockNumber) -> Result<Vec<Submission>> {
        self.scan(
            &keys::in_block(keys::SUBMISSIONS, block),
            IteratorMode::Start,
        )
        .collect()
    }

    /// Newest first.
    pub fn newest_submissions(&self, limit: usize) -> Result<Vec<Submission>> {
        self.scan(keys::SUBMISSIONS, IteratorMode::End)
            .take(limit)
            .collect()
    }

    /// Those that are not settled, in chain order.
    pub fn open_submissions(&self) -> Result<Vec<Submission>> {
        self.indexed(keys::OPEN)
    }

    /// Every submission of this patch that intake accepted, in chain order.
    pub fn claims(&self, campaign: CampaignId, hash: PatchHash) -> Result<Vec<Submission>> {
        self.indexed(&keys::claims(campaign, hash))
    }

    pub fn fingerprint_owner(
        &self,
        campaign: CampaignId,
        fingerprint: Digest,
    ) -> Result<Option<SubmissionId>> {
        self.get(&keys::fingerprint(campaign, fingerprint))
    }

    /// Of the campaign's winners, and of the `newest` submissions that have passed the gates and are no copies.
    pub fn sketches(
        &self,
        campaign: CampaignId,
        newest: usize,
    ) -> Result<BTreeMap<SubmissionId, Sketch>> {
        let (table, winners) = (keys::sketches(campaign), self.winners(campaign)?);
        let of_winners = winners
            .into_iter()
            .filter_map(|id| self.get(&keys::submission(&table, id)).transpose());
        self.scan(&table, IteratorMode::End)
            .take(newest)
            .chain(of_winners)
            .collect()
    }

    /// The leader, and all that hold a credit.
    fn winners(&self, campaign: CampaignId) -> Result<BTreeSet<SubmissionId>> {
        let credits: Vec<Credit> = self.get(&keys::credits(campaign))?.unwrap_or_default();
        Ok(credits
            .iter()
            .map(|it| it.submission)
            .chain(self.leader(campaign)?.map(|it| it.submission))
            .collect())
    }

    /// The bytes of a submission that has been fetched.
    pub fn patch(&self, submission: &Submission) -> Result<Vec<u8>> {
        self.find_patch(submission)?
            .ok_or_else(|| missing(submission.patch_hash().map(keys::patch).unwrap_or_default()))
    }

    /// A node that joined late, or that sheds old patches, has only those that could still run.
    pub fn find_patch(&self, submission: &Submission) -> Result<Option<Vec<u8>>> {
        Ok(submission
            .patch_hash()
            .map(|hash| self.db.get(keys::patch(hash)))
            .transpose()?
            .flatten())
    }

    /// Newest first.
    pub fn newest_rounds(&self, campaign: CampaignId, limit: usize) -> Result<Vec<Round>> {
        self.scan(&keys::rounds(campaign), IteratorMode::End)
            .take(limit)
            .collect()
    }

    /// Oldest first. Rounds end in order, so they are the newest.
    pub fn running_rounds(&self, campaign: CampaignId) -> Result<Vec<Round>> {
        let rounds = self.scan::<Round>(&keys::rounds(campaign), IteratorMode::End);
        let running = rounds.take_while(|round| round.as_ref().map_or(true, Round::is_running));
        Ok(running
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .rev()
            .collect())
    }

    /// Those that the submission has been a challenger in, oldest first.
    pub fn rounds_of(&self, submission: &Submission) -> Result<Vec<Round>> {
        if self.is_forgotten(submission.campaign)? {
            return Ok(Vec::new());
        }
        let keys = submission
            .ordinals()
            .map(|ordinal| keys::numbered(&keys::rounds(submission.campaign), ordinal));
        keys.map(|key| self.get(&key)?.ok_or_else(|| missing(key)))
            .collect()
    }

    /// The leader first.
    pub fn entrants(&self, round: &Round) -> Result<Vec<Submission>> {
        round.entrant_ids().map(|id| self.submission(id)).collect()
    }

    /// Whether miners may have paid under its id. Other terms for a campaign that has opened count
    /// too: they are refused as such, before anything is signed.
    pub fn has_taken_in(&self, campaign: &Campaign) -> Result<bool> {
        let Some(stored) = self.campaign(campaign.id)? else {
            return Ok(false);
        };
        let has_opened = stored.opens_at_block < self.seen_until(campaign.id)?.unwrap_or_default();
        Ok(has_opened || stored.manifest_hash() == campaign.manifest_hash())
    }

    pub fn reports(&self, round: &Round) -> Result<Vec<Report>> {
        self.each_report(round).collect()
    }

    fn each_report(&self, round: &Round) -> impl Iterator<Item = Result<Report>> {
        self.scan(
            &keys::reports(round.campaign, round.ordinal),
            IteratorMode::Start,
        )
    }

    pub fn leader(&self, campaign: CampaignId) -> Result<Option<Leader>> {
        self.get(&keys::leader(campaign))
    }

    /// One for each submission that has taken the lead, oldest first, with its hotkey.
    pub fn credits(&self, campaign: CampaignId) -> Result<Vec<(Hotkey, Credit)>> {
        let credits: Vec<Credit> = self.get(&keys::credits(campaign))?.unwrap_or_default();
        credits
            .into_iter()
            .map(|credit| Ok((self.submission(credit.submission)?.hotkey, credit)))
            .collect()
    }

    /// By the node's own rounds.
    pub fn standing(&self, campaign: CampaignId) -> Result<Standing> {
        Ok(Standing {
            leader: self.leader(campaign)?,
            credits: self.credits(campaign)?,
        })
    }

    /// Newest first.
    pub fn newest_weights(&self, limit: usize) -> Result<Vec<WeightRecord>> {
        self.scan(keys::WEIGHTS, IteratorMode::End)
            .take(limit)
            .collect()
    }

    fn indexed(&self, index: &str) -> Result<Vec<Submission>> {
        self.scan(index, IteratorMode::Start)
            .map(|id| self.submission(id?))
            .collect()
    }

    fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.db
            .get_pinned(key)?
            .map(|value| decode(key.as_bytes(), &value))
            .transpose()
    }

    fn scan<T: DeserializeOwned>(
        &self,
        prefix: &str,
        from: IteratorMode,
    ) -> impl Iterator<Item = Result<T>> + use<'_, T> {
        let mut range = ReadOptions::default();
        range.set_iterate_range(PrefixRange(prefix));
        self.db.iterator_opt(from, range).map(|entry| {
            entry
                .map_err(Into::into)
                .and_then(|(key, value)| decode(&key, &value))
        })
    }
}

fn folder(data_dir: &Path) -> PathBuf {
    data_dir.join("ledger")
}

fn make_private(folder: &Path) -> Result<()> {
    scrutineer_config::private::close_to_others(folder)
        .map_err(|error| LedgerError::File(folder.into(), error))
}

/// For writing. It is made if there is none.
fn open_store(data_dir: &Path) -> Result<DB> {
    let path = folder(data_dir);
    make_private(&path)?;

    let mut options = Options::default();
    options.create_if_missing(true);
    options.set_keep_log_file_num(5);
    // RocksDB's own log would otherwise grow for as long as the node runs.
    options.set_max_log_file_size(1 << 20);
    // Most writes only move the cursor. The usual 64 MiB of them would sit in memory, and `status` would replay them.
    options.set_write_buffer_size(2 << 20);
    options.set_max_bytes_for_level_base(16 << 20);
    // The files' indexes then share the block cache. Otherwise they stay in memory, and grow with the ledger.
    let mut tables = rocksdb::BlockBasedOptions::default();
    tables.set_index_type(rocksdb::BlockBasedIndexType::TwoLevelIndexSearch);
    options.set_block_based_table_factory(&tables);
    // Not every build of RocksDB has the same codecs, and a ledger must open in all of them.
    options.set_compression_type(rocksdb::DBCompressionType::None);

    DB::open(&options, &path).map_err(|error| {
        let is_locked = ["While lock file", "lock hold by current process"]
            .iter()
            .any(|text| error.as_ref().contains(text));
        if is_locked {
            LedgerError::InUse(path.clone())
        } else {
            error.into()
        }
    })
}

fn encode(record: &impl serde::Serialize) -> Vec<u8> {
    serde_json::to_vec(record).expect("every map in a record has text keys")
}

fn decode<T: DeserializeOwned>(key: &[u8], value: &[u8]) -> Result<T> {
    serde_json::from_slice(value).map_err(|error| {
        LedgerError::Damaged(String::from_utf8_lossy(key).into(), error.to_string())
    })
}

fn missing(key: String) -> LedgerError {
    LedgerError::Damaged(key, "it is missing".into())
}

#[cfg(feature = "fixtures")]
#[allow(clippy::unwrap_used)]
pub fn copy_fixture(name: &str, data_dir: &Path) {
    std::fs::create_dir(data_dir.join("ledger")).unwrap();
    for file in std::fs::read_dir(
        Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("fixtures")
            .join(name),
    )
    .unwrap()
    .flatten()
    {
        std::fs::copy(file.path(), data_dir.join("ledger").join(file.file_name())).unwrap();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_writer_is_refused_and_a_reader_is_not() {
        let folder = tempfile::tempdir().unwrap();
        let ledger = Ledger::open(folder.path()).unwrap();
        let mut update = ledger.update(0);
        update.cursor(BlockNumber(9));
        update.commit().unwrap();

        assert!(matches!(
            Ledger::open(folder.path()),
            Err(LedgerError::InUse(_))
        ));
        assert_eq!(
            Ledger::open_read_only(folder.path())
                .unwrap()
                .cursor()
                .unwrap(),
            Some(BlockNumber(9))
        );
    }

    #[test]
    fn a_ledger_from_a_later_release_is_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        Ledger::open(folder.path())
            .unwrap()
            .db
            .put(keys::FORMAT, "5")
            .unwrap();
        assert!(matches!(
            Ledger::open(folder.path()),
            Err(LedgerError::Newer(5))
        ));
        assert!(matches!(
            Ledger::open_read_only(folder.path()),
            Err(LedgerError::Newer(5))
        ));
    }

    #[test]
    fn a_format_3_ledger_becomes_format_4_with_every_row_as_it_was() {
        let folder = tempfile::tempdir().unwrap();
        copy_fixture("ledger-3", folder.path());
        let before = Ledger::open_read_only(folder.path()).unwrap();
        assert_eq!(before.get::<u32>(keys::FORMAT).unwrap(), Some(3));
        let rows: Vec<_> = before
            .db
            .iterator(IteratorMode::Start)
            .map(|row| row.unwrap())
            .collect();
        drop(before);

        drop(Ledger::open(folder.path()).unwrap());
        let ledger = Ledger::open(folder.path()).unwrap();

        assert_eq!(ledger.get::<u32>(keys::FORMAT).unwrap(), Some(4));
        for (key, value) in rows
            .iter()
            .filter(|(key, _)| key[..] != *keys::FORMAT.as_bytes())
        {
            assert_eq!(ledger.db.get(key).unwrap(), Some(value.to_vec()));
        }
        let found = ledger.integrity();
        assert_eq!(
            (found.problems, found.submissions, found.rounds),
            (Vec::new(), 5, 1)
        );
    }

    /// The fixture is the ledger of a real demo run. Every later release must read all of it.
    #[test]
    fn a_format_1_ledger_opens_whole_and_its_round_replays_to_the_same_verdict() {
        let folder = tempfile::tempdir().unwrap();
        copy_fixture("ledger-1", folder.path());
        let ledger = Ledger::open(folder.path()).unwrap();

        let submissions = ledger.newest_submissions(9).unwrap();
        let states: Vec<_> = submissions
            .iter()
            .map(|submission| submission.last().state())
            .collect();
        assert_eq!(
            states,
            ["rejected", "disqualified", "disqualified", "scored"]
        );
        let winner = &submissions[3];
        let binding = ledger.binding(winner.payment.unwrap()).unwrap().unwrap();
        assert_eq!(
            PatchHash::of(&ledger.patch(winner).unwrap()),
            binding.patch_hash
        );
        assert_eq!(
            ledger.transfers(winner.payment.unwrap().0).unwrap().len(),
            1
        );
        assert_eq!(
            ledger.claims(winner.campaign, binding.patch_hash).unwrap(),
            std::slice::from_ref(winner)
        );
        assert_eq!(
            ledger.leader(winner.campaign).unwrap().unwrap().submission,
            winner.id
        );
        assert_eq!(ledger.newest_weights(1).unwrap()[0].pairs().len(), 2);
        assert_eq!(ledger.home().unwrap().unwrap().netuid, 1);

        let campaign = ledger.campaign(winner.campaign).unwrap().unwrap();
        let round = ledger.newest_rounds(campaign.id, 1).unwrap().remove(0);
        assert_eq!(
            scrutineer_weights::judge(&campaign, &round.entrants, &ledger.reports(&round).unwrap()),
            round.judgement
        );
    }
}
