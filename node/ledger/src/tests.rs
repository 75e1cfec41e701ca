//! Tests of whole ledgers. `ledger-3` is that of a real run, and every later release must read all
//! of it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use scrutineer_config::{BlockNumber, PatchHash};
use scrutineer_protocol::api::accounts::Accounts;
use scrutineer_protocol::round::RoundStatus;
use scrutineer_weights::CreditStatus;
use tempfile::TempDir;

use crate::files::{folder, mark_path};
use crate::records::{Change, RoundChange, SubmissionChange, WeightsChange};
use crate::store::{Batch, Durability, RawRow, Store};
use crate::table::{Bytes, Row};
use crate::tables::{DAYS, FORMAT};
use crate::{Costs, EntryStatus, Ledger, LedgerError, List, Reader, copy_fixture};

fn fixture() -> TempDir {
    let data_dir = tempfile::tempdir().unwrap();
    copy_fixture("ledger-3", data_dir.path());
    data_dir
}

fn ledger_of_format(format: u32) -> TempDir {
    let data_dir = tempfile::tempdir().unwrap();
    let ledger = Ledger::open(data_dir.path()).unwrap();
    let mut update = ledger.update(0);
    update.batch.put(&FORMAT, &format);
    update.commit().unwrap();
    data_dir
}

fn files_in(data_dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let in_the_folder = folder(data_dir).read_dir().unwrap();
    in_the_folder
        .map(|file| file.unwrap().path())
        .chain([mark_path(data_dir)])
        .map(|path| (path.clone(), std::fs::read(path).unwrap()))
        .collect()
}

fn rows_of(reader: &Reader) -> BTreeMap<String, Vec<u8>> {
    let mut rows = BTreeMap::new();
    for row in reader.store.every_row() {
        let RawRow { key, value } = row.unwrap();
        rows.insert(String::from_utf8(key.to_vec()).unwrap(), value.to_vec());
    }
    rows
}

#[test]
fn a_second_writer_is_refused_and_a_reader_is_not() {
    let data_dir = tempfile::tempdir().unwrap();
    let ledger = Ledger::open(data_dir.path()).unwrap();
    let mut update = ledger.update(0);
    update.cursor(BlockNumber(9));
    update.commit().unwrap();

    let second = Ledger::open(data_dir.path());
    assert!(matches!(second, Err(LedgerError::InUse(_))));
    let reader = Reader::open(data_dir.path()).unwrap();
    assert_eq!(reader.cursor().unwrap(), Some(BlockNumber(9)));
}

#[test]
fn only_an_update_that_is_not_empty_is_a_change() {
    let data_dir = tempfile::tempdir().unwrap();
    let ledger = Ledger::open(data_dir.path()).unwrap();
    let reader = ledger.reader();
    let changes = ledger.changes();

    ledger.update(0).commit().unwrap();
    assert!(!changes.has_changed().unwrap());

    let mut update = ledger.update(0);
    update.cursor(BlockNumber(9));
    update.commit_without_waiting().unwrap();
    assert!(changes.has_changed().unwrap());
    assert_eq!(reader.cursor().unwrap(), Some(BlockNumber(9)));
}

#[test]
fn a_ledger_from_a_later_release_is_left_alone() {
    let data_dir = ledger_of_format(5);
    let writer = Ledger::open(data_dir.path());
    assert!(matches!(writer, Err(LedgerError::Newer(5))));
    let reader = Reader::open(data_dir.path());
    assert!(matches!(reader, Err(LedgerError::Newer(5))));
}

#[test]
fn a_ledger_of_a_format_that_was_never_released_is_refused_with_no_file_changed() {
    for format in [1, 2] {
        let data_dir = ledger_of_format(format);
        let scratch = tempfile::tempdir().unwrap();
        let before = files_in(data_dir.path());

        for refusal in [
            Ledger::open(data_dir.path()).err(),
            Reader::open(data_dir.path()).err(),
            Reader::open_replica(data_dir.path(), scratch.path()).err(),
        ] {
            assert!(matches!(refusal, Some(LedgerError::Older(found)) if found == format));
        }
        assert!(files_in(data_dir.path()) == before);
    }
}

#[test]
fn a_format_3_ledger_becomes_format_4_with_every_row_as_it_was() {
    let data_dir = fixture();
    let mut before = rows_of(&Reader::open(data_dir.path()).unwrap());
    assert_eq!(before.remove(FORMAT.key()).unwrap(), b"3");

    drop(Ledger::open(data_dir.path()).unwrap());
    let ledger = Ledger::open(data_dir.path()).unwrap();

    assert_eq!(ledger.store.get(&FORMAT).unwrap(), Some(4));
    let after = rows_of(&ledger);
    for (key, value) in &before {
        assert_eq!(after.get(key), Some(value), "{key}");
    }
    let found = ledger.integrity();
    assert_eq!(found.problems, Vec::<String>::new());
    assert_eq!((found.submissions, found.rounds), (5, 1));
}

#[test]
fn a_format_3_ledger_opens_whole_and_its_round_is_a_screen_with_its_stated_verdict() {
    let data_dir = fixture();
    let ledger = Ledger::open(data_dir.path()).unwrap();

    let submissions = ledger.newest_submissions(9).unwrap();
    let states: Vec<_> = submissions
        .iter()
        .map(|submission| submission.last().state())
        .collect();
    assert_eq!(
        states,
        [
            "rejected",
            "rejected",
            "disqualified",
            "disqualified",
            "scored"
        ]
    );

    let winner = &submissions[4];
    let payment = winner.payment.unwrap();
    let hash = ledger.binding(payment).unwrap().unwrap().patch_hash;
    assert_eq!(PatchHash::of(&ledger.patch(winner).unwrap()), hash);
    assert_eq!(ledger.transfers(payment.0).unwrap().len(), 1);
    assert_eq!(
        ledger.submissions_of_patch(winner.campaign, hash).unwrap(),
        std::slice::from_ref(winner)
    );
    let leader = ledger.leader(winner.campaign).unwrap().unwrap();
    assert_eq!(leader.submission, winner.id);
    assert_eq!(ledger.newest_weights(1).unwrap()[0].pairs().len(), 2);
    assert_eq!(ledger.home().unwrap().unwrap().netuid, 1);

    let campaign = ledger.campaign(winner.campaign).unwrap().unwrap();
    let round = ledger.round(campaign.id, 1).unwrap().unwrap();
    let reports = ledger.reports(&round).unwrap();
    assert_eq!(reports.len(), round.steps.len());
    assert!(round.entrants.purpose.is_screen());
    assert_eq!(round.judgement.leader, Some(winner.id));

    let credited = ledger.winner(&campaign, winner.id).unwrap().unwrap();
    assert_eq!(credited.status, CreditStatus::Stated);
    assert_eq!(ledger.winner(&campaign, submissions[3].id).unwrap(), None);
}

#[test]
fn the_index_of_a_format_3_ledger_is_read_and_its_news_are_written_alike() {
    let data_dir = fixture();
    let reader = Reader::open(data_dir.path()).unwrap();
    let campaign = reader.campaigns().unwrap()[0].id;

    let accepted = reader.list(List::Campaign(campaign), 0..9).unwrap();
    assert_eq!(accepted.total, 4);
    let winner = &accepted.rows[3];
    let shown = reader.shown(winner.patch_hash().unwrap()).unwrap();
    assert_eq!(shown, [(2, winner.clone())]);

    let round = reader.round(campaign, 1).unwrap().unwrap();
    let brief = reader.brief(campaign, 1).unwrap().unwrap();
    assert_eq!(brief.status, RoundStatus::Complete);
    assert_eq!(brief.entries[0].status, EntryStatus::Scored);
    assert!(brief.purpose.is_screen() && brief.changes_the_lead());
    assert_eq!(brief.time_spent(), None);
    assert_eq!(reader.starts(&round).unwrap().len(), round.steps.len());
    assert_eq!(reader.costs(campaign).unwrap(), Costs::default());

    let stored = reader.news_after(0, usize::MAX).unwrap();
    let weights = reader.newest_weights(1).unwrap().remove(0);
    for written in [
        SubmissionChange::of(winner, winner.log().last().unwrap()).into_news(0),
        RoundChange::of(&round, &brief, brief.ended_ms.unwrap()).into_news(0),
        WeightsChange::of(&weights).into_news(0),
    ] {
        let is_stored = stored
            .iter()
            .any(|news| news.kind == written.kind && news.data == written.data);
        assert!(is_stored, "{written:?}");
    }
}

#[test]
fn the_fees_of_a_format_3_ledger_are_counted_and_a_payment_counts_once_however_often_it_is_cited() {
    let data_dir = fixture();
    let reader = Reader::open(data_dir.path()).unwrap();
    let campaign = reader.campaigns().unwrap().remove(0);
    let fees = |reader: &Reader| {
        let days = reader.days(campaign.id).unwrap();
        Accounts::of(&campaign, &days, 0).fees_tao.to_string()
    };
    assert_eq!(fees(&reader), "0.4");
    drop(reader);
    let ledger = Ledger::open(data_dir.path()).unwrap();
    assert_eq!(fees(&ledger.reader()), "0.4");

    let mut submission = ledger.newest_submissions(9).unwrap().remove(4);
    let binding = ledger.binding(submission.payment.unwrap()).unwrap();
    submission.payment = Some((BlockNumber(9000), 1));
    // It is cited twice in one block, and again in the next.
    for block in [9001, 9002] {
        let mut update = ledger.update(0);
        for event in [1, 2] {
            submission.id.block = BlockNumber(block);
            submission.id.event = event;
            update.fee(&campaign, &submission);
            update
                .accept_and_bind(&mut submission, binding.unwrap())
                .unwrap();
        }
        update.commit().unwrap();
        assert_eq!(fees(&ledger.reader()), "0.5");
    }
}

#[test]
fn a_format_3_ledger_with_rows_that_do_not_decode_is_upgraded_and_they_are_still_named() {
    let data_dir = fixture();
    let campaigns = Reader::open(data_dir.path()).unwrap().campaigns().unwrap();
    let keys = [
        "campaign/0",
        "submission/0",
        "weights/0",
        "weight-reasons/0",
    ];
    let mut batch = Batch::default();
    for key in keys {
        batch.put(&Row::new(key), &7);
    }
    let store = Store::open_for_writing(&folder(data_dir.path())).unwrap();
    store.write(batch, Durability::OnDisk).unwrap();
    drop(store);

    let ledger = Ledger::open(data_dir.path()).unwrap();

    let days = ledger.days(campaigns[0].id).unwrap();
    let accounts = Accounts::of(&campaigns[0], &days, 0);
    assert_eq!(accounts.fees_tao.to_string(), "0.4");
    let problems = ledger.integrity().problems.concat();
    for key in keys {
        assert!(
            problems.contains(&format!("{key} is damaged")),
            "{problems}"
        );
    }
}

#[test]
fn a_damaged_day_of_the_accounts_refuses_no_submission_and_is_still_named() {
    let data_dir = fixture();
    let ledger = Ledger::open(data_dir.path()).unwrap();
    let campaign = ledger.campaigns().unwrap().remove(0);
    let day = DAYS.of(campaign.id).row(BlockNumber(7200));
    let mut batch = Batch::default();
    batch.put(&Row::at(day.key().to_owned()), &7);
    ledger.write_unnumbered(batch).unwrap();

    let mut submission = ledger.newest_submissions(9).unwrap().remove(4);
    let binding = ledger.binding(submission.payment.unwrap()).unwrap();
    let payment = (BlockNumber(9000), 1);
    submission.payment = Some(payment);
    submission.id.block = BlockNumber(9001);
    let mut update = ledger.update(0);
    update.fee(&campaign, &submission);
    update
        .accept_and_bind(&mut submission, binding.unwrap())
        .unwrap();
    update.commit().unwrap();

    assert!(ledger.binding(payment).unwrap().is_some());
    let problems = ledger.integrity().problems.concat();
    assert!(problems.contains(day.key()), "{problems}");
}

/// Replaces the first row under `prefix`, or deletes it.
fn damage(ledger: &Ledger, prefix: &str, value: Option<&str>) {
    let mut keys = rows_of(ledger).into_keys();
    let row = Row::<Bytes>::at(keys.find(|key| key.starts_with(prefix)).unwrap());
    let mut batch = Batch::default();
    match value {
        Some(value) => batch.put_bytes(&row, value.as_bytes()),
        None => batch.delete(&row),
    }
    ledger.write_unnumbered(batch).unwrap();
}

#[test]
fn each_kind_of_damage_is_named() {
    for (prefix, value, words) in [
        ("patch/", Some("other bytes"), "another hash"),
        ("binding/", None, "not bound to its patch"),
        ("report/", None, "lacks reports"),
        ("leader/", None, "not that of its last complete round"),
        ("round/", None, "it is missing"),
        ("weights/", Some("{"), "EOF"),
    ] {
        let data_dir = fixture();
        let ledger = Ledger::open(data_dir.path()).unwrap();
        assert_eq!(ledger.integrity().problems, Vec::<String>::new());

        damage(&ledger, prefix, value);

        let found = ledger.integrity();
        let problems = found.problems.concat();
        assert!(problems.contains(words), "{prefix}: {problems}");
        assert_eq!(found.submissions, 5);
    }
}

#[test]
fn unreadable_grounds_costs_and_credit_histories_are_named() {
    for table in ["grounds/", "index/costs/", "index/credit/", "index/day/"] {
        let data_dir = fixture();
        let ledger = Ledger::open(data_dir.path()).unwrap();
        let key = format!("{table}{}", ledger.campaigns().unwrap()[0].id);

        // It is JSON, but of no record.
        let mut batch = Batch::default();
        batch.put(&Row::at(key.clone()), &7);
        ledger.write_unnumbered(batch).unwrap();

        let problems = ledger.integrity().problems.concat();
        assert!(problems.contains(&key), "{table}: {problems}");
    }
}
