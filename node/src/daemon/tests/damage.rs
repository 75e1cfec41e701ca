//! Flipped bits, cuts and removals in every file of the ledger, the store and the mirror, and in
//! the sealing key.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use scrutineer_config::NodeFile;
use scrutineer_evaluator::SealingKey;
use scrutineer_ledger::LedgerError;
use scrutineer_protocol::alarm::AlarmKind;
use scrutineer_protocol::evidence::{FileName, mirrored_path};
use serde_json::json;

use super::evidence::Files;
use super::*;
use crate::daemon::mirror::{Mirror, WouldFork, refuse_to_fork};
use crate::host::sealing_key;
use crate::operator::ledger::backup::backup;
use crate::operator::ledger::verify::verify;
use crate::remote::store::{PUBLISHED, Store, UPLOADS, folder_of_node, published_path};

const SEEDS: u64 = 6;

/// Every file under a folder, by its path within it.
type Snapshot = BTreeMap<PathBuf, Vec<u8>>;

fn snapshot(folder: &Path) -> Snapshot {
    let mut files = Snapshot::new();
    let mut unread = vec![folder.to_owned()];
    while let Some(path) = unread.pop() {
        if path.is_dir() {
            unread.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else {
            files.insert(
                path.strip_prefix(folder).unwrap().into(),
                std::fs::read(&path).unwrap(),
            );
        }
    }
    files
}

fn lay_out(files: &Snapshot) -> tempfile::TempDir {
    // In memory, a write that waits for the disk costs nothing.
    let folder = tempfile::tempdir_in("/dev/shm")
        .or_else(|_| tempfile::tempdir())
        .unwrap();
    for (name, bytes) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }
    folder
}

#[derive(Debug, Clone, Copy)]
enum Harm {
    Flip(usize),
    Cut(usize),
    Remove,
}

impl Harm {
    fn all_for(length: usize) -> Vec<Self> {
        let mut harms = vec![Self::Remove];
        for seed in (0..SEEDS).filter(|_| length > 0) {
            let random =
                u32::from_le_bytes(*Digest::of(seed.to_le_bytes()).0.first_chunk().unwrap())
                    as usize;
            harms.extend([
                Self::Flip(random % (8 * length)),
                Self::Cut(if seed == 0 { 0 } else { random % length }),
            ]);
        }
        harms
    }

    fn done_to(self, files: &Snapshot, name: &Path) -> Snapshot {
        let mut files = files.clone();
        match self {
            Self::Flip(bit) => files.get_mut(name).unwrap()[bit / 8] ^= 1 << (bit % 8),
            Self::Cut(length) => files.get_mut(name).unwrap().truncate(length),
            Self::Remove => _ = files.remove(name),
        }
        files
    }
}

/// Each of the files with each harm in turn, and what was done.
fn each_damage(files: &Snapshot) -> impl Iterator<Item = (String, Snapshot)> {
    files.iter().flat_map(move |(name, bytes)| {
        let harms = Harm::all_for(bytes.len()).into_iter();
        harms.map(move |harm| {
            (
                format!("{}: {harm:?}", name.display()),
                harm.done_to(files, name),
            )
        })
    })
}

fn write_block(ledger: &Ledger, block: u64) -> scrutineer_ledger::Update<'_> {
    let mut update = ledger.update(0);
    let transfer = Transfer {
        position: Position {
            block: BlockNumber(block),
            extrinsic: 0,
        },
        event: 0,
        from: miner(1).0,
        to: miner(2).0,
        amount: Rao(1),
    };
    update.transfers(BlockNumber(block), &[transfer]);
    update
}

fn blocks_in(ledger: &Reader) -> Vec<u64> {
    (0..99)
        .filter(|block| !ledger.transfers(BlockNumber(*block)).unwrap().is_empty())
        .collect()
}

/// Blocks 0 to 29, over three starts: the first two lie in tables, and the last in the log.
fn files_of_a_ledger() -> Snapshot {
    let folder = lay_out(&Snapshot::new());
    for first in [0, 10, 20] {
        let ledger = Ledger::open(folder.path()).unwrap();
        (first..first + 10).for_each(|block| write_block(&ledger, block).commit().unwrap());
    }
    snapshot(folder.path())
}

fn file_named(files: &Snapshot, part: &str) -> PathBuf {
    files
        .keys()
        .rfind(|name| name.to_str().unwrap().contains(part))
        .unwrap()
        .clone()
}

/// Returns whether it was refused.
fn expect_whole_or_refused(files: &Snapshot, what: &str) -> bool {
    let folder = lay_out(files);
    match Ledger::open(folder.path()) {
        Ok(ledger) => {
            assert_eq!(blocks_in(&ledger), Vec::from_iter(0..30), "{what}");
            false
        }
        Err(error) => {
            assert!(
                error.to_string().contains("scrutineer ledger restore"),
                "{what}: {error}"
            );
            assert!(
                snapshot(folder.path()) == *files,
                "{what}: the refusal changed a file"
            );
            let verified = Reader::open(folder.path()).map(|ledger| ledger.integrity().problems);
            assert!(
                !verified.is_ok_and(|problems| problems.is_empty()),
                "{what}: it passes as sound"
            );
            true
        }
    }
}

#[test]
fn damage_to_any_file_of_the_ledger_is_harmless_or_refused_with_nothing_changed() {
    let mut files = files_of_a_ledger();
    files.retain(|name, _| !name.to_str().unwrap().contains("LOG.old"));
    for (what, damaged) in each_damage(&files) {
        let is_refused = expect_whole_or_refused(&damaged, &what);
        let is_needed = [".log:", ".sst:", "CURRENT", "MANIFEST"]
            .iter()
            .any(|kind| what.contains(kind));
        assert!(is_needed || !is_refused, "{what} should be harmless");
    }

    files.retain(|name, _| !name.starts_with("ledger"));
    assert!(expect_whole_or_refused(&files, "the whole folder is gone"));
}

/// It then forgets a table, while the log still holds the newest writes.
#[test]
fn a_manifest_that_is_cut_anywhere_hides_no_write() {
    let files = files_of_a_ledger();
    let manifest = file_named(&files, "MANIFEST");
    for length in (0..files[&manifest].len()).step_by(7) {
        expect_whole_or_refused(
            &Harm::Cut(length).done_to(&files, &manifest),
            &format!("cut to {length}"),
        );
    }
}

#[test]
fn a_flipped_log_is_refused_even_where_there_is_no_mark() {
    let files = files_of_a_ledger();
    let unmarked = Harm::Remove.done_to(&files, Path::new("ledger.mark"));
    assert!(expect_whole_or_refused(
        &Harm::Flip(8 * 30).done_to(&unmarked, &file_named(&files, ".log")),
        "a flip"
    ));
}

#[test]
fn writes_that_a_power_cut_tore_are_dropped_and_the_ledger_goes_on() {
    let folder = lay_out(&files_of_a_ledger());
    let ledger = Ledger::open(folder.path()).unwrap();
    let synced = snapshot(folder.path());
    (30..33).for_each(|block| {
        write_block(&ledger, block)
            .commit_without_waiting()
            .unwrap()
    });
    drop(ledger);
    let files = snapshot(folder.path());
    let log = file_named(&files, ".log");

    for kept in (synced[&log].len()..files[&log].len()).step_by(97) {
        for filler in [None, Some(0), Some(0xa5)] {
            let mut torn = Harm::Cut(kept).done_to(&files, &log);
            if let Some(byte) = filler {
                torn.get_mut(&log)
                    .unwrap()
                    .resize(files[&log].len() + 100, byte);
            }
            let folder = lay_out(&torn);
            write_block(&Ledger::open(folder.path()).unwrap(), 50)
                .commit()
                .unwrap();

            let blocks = blocks_in(&Ledger::open(folder.path()).unwrap());
            assert_eq!(
                blocks[..30],
                Vec::from_iter(0..30),
                "{kept} bytes, then {filler:?}"
            );
            assert_eq!(blocks.last(), Some(&50));
        }
    }
}

#[test]
fn a_folder_that_never_had_a_ledger_is_not_called_damaged() {
    let folder = lay_out(&Snapshot::from([("ledger/LOCK".into(), Vec::new())]));
    assert!(matches!(
        Reader::open(folder.path()),
        Err(LedgerError::Absent(_))
    ));
    Ledger::open(folder.path()).unwrap();
}

#[tokio::test]
async fn a_damaged_file_of_the_store_is_named_and_never_handed_out_and_its_own_bytes_mend_it() {
    let upload = format!("{UPLOADS}/campaign/patches/miner/upload.diff");
    let kept = [
        (upload, b"a patch".to_vec()),
        (published_path(Digest::of("a list")), b"a list".to_vec()),
    ];
    let folder = lay_out(&Snapshot::new());
    for (path, bytes) in &kept {
        Store::in_folder(folder.path(), 0o700)
            .unwrap()
            .put_new(path, bytes.clone())
            .await
            .unwrap();
    }

    let files = snapshot(folder.path());
    for (what, damaged) in each_damage(&files) {
        let folder = lay_out(&damaged);
        let store = Store::in_folder(folder.path(), 0o700).unwrap();
        let problems = [
            store.damage_in(UPLOADS).await.unwrap(),
            store.damage_in(PUBLISHED).await.unwrap(),
        ]
        .concat();
        for (path, bytes) in &kept {
            let is_sound = damaged.get(Path::new(path)) == Some(bytes);
            assert_eq!(
                problems
                    .iter()
                    .any(|problem| problem.contains(path.as_str())),
                !is_sound,
                "{what}"
            );
            assert_eq!(
                matches!(store.read(path).await, Ok(Some(_))),
                is_sound,
                "{what}"
            );
            assert_eq!(
                matches!(store.open(path).await, Ok(Some(_))),
                is_sound,
                "{what}"
            );

            assert_eq!(
                store.put_new(path, bytes.clone()).await.unwrap(),
                !is_sound,
                "{what}"
            );
            assert_eq!(
                store.read(path).await.unwrap().as_ref(),
                Some(bytes),
                "{what}"
            );
        }
    }
}

/// A node with two bundles or more, and its mirror's files.
async fn mirrored_node() -> (Node, Snapshot) {
    let mut node = Node::new(vec![campaign()]);
    Files::of(&node.daemon);
    node.submit(1, "50");
    node.follow(3).await;
    Files::of(&node.daemon);

    let folder = lay_out(&Snapshot::new());
    mirror_in(&node, folder.path()).step().await.unwrap();
    let files = snapshot(folder.path());
    assert!(files.len() > 2);
    (node, files)
}

fn mirror_in(node: &Node, folder: &Path) -> Mirror {
    node.daemon.mirror(Store::in_folder(folder, 0o755).unwrap())
}

fn mirrored(node: &Node, name: FileName) -> PathBuf {
    mirrored_path(node.daemon.hotkey.hotkey(), name).into()
}

#[tokio::test]
async fn any_damaged_file_of_the_mirror_is_mended_at_the_start_and_later_too() {
    let (node, files) = mirrored_node().await;
    for (what, damaged) in each_damage(&files) {
        let folder = lay_out(&damaged);
        mirror_in(&node, folder.path()).step().await.unwrap();
        assert!(snapshot(folder.path()) == files, "{what}");
    }

    let folder = lay_out(&files);
    let mut mirror = mirror_in(&node, folder.path());
    mirror.step().await.unwrap();
    std::fs::write(
        folder.path().join(mirrored(&node, FileName::Bundle(1))),
        "rot",
    )
    .unwrap();
    for _ in 0..files.len() {
        mirror.step().await.unwrap();
    }
    assert!(snapshot(folder.path()) == files);
}

#[tokio::test]
async fn damage_to_a_bundle_that_only_the_mirror_has_is_an_alarm_until_it_is_put_back() {
    let (node, files) = mirrored_node().await;
    let first = mirrored(&node, FileName::Bundle(1));
    let mut update = node.daemon.records.update();
    update.shed_bundle(node.daemon.hotkey.hotkey(), 1, &files[&first]);
    update.commit().unwrap();

    let folder = lay_out(&files);
    let mut mirror = mirror_in(&node, folder.path());
    for (bytes, is_raised) in [(&files[&first][..100], true), (&files[&first][..], false)] {
        std::fs::write(folder.path().join(&first), bytes).unwrap();
        for _ in 0..files.len() {
            mirror.step().await.unwrap();
        }
        assert_eq!(
            node.ledger()
                .alarm(AlarmKind::CannotMirror)
                .unwrap()
                .is_some(),
            is_raised
        );
    }
}

fn node_file(folder: &Path) -> NodeFile {
    let settings = json!({
        "format": 1,
        "data_dir": "data",
        "campaigns": ["unread"],
        "wallet": {"name": "unread"},
        "chain": {"endpoint": "ws://127.0.0.1:9", "netuid": 1},
        "evidence": {"mirror_folder": folder},
    });
    std::fs::write(folder.join("node.json"), settings.to_string()).unwrap();
    NodeFile::load(&folder.join("node.json")).unwrap()
}

#[tokio::test]
async fn a_ledger_that_is_behind_its_mirror_does_not_start_even_if_the_mirrors_head_is_gone() {
    let (node, files) = mirrored_node().await;
    let signer = node.daemon.hotkey.hotkey();
    let behind = Node::new(vec![campaign()]);
    Files::of(&behind.daemon);

    for files in [
        Harm::Remove.done_to(&files, &mirrored(&node, FileName::Head)),
        files,
    ] {
        let folder = lay_out(&files);
        let file = node_file(folder.path());
        refuse_to_fork(&file, node.ledger(), signer).await.unwrap();
        assert!(
            refuse_to_fork(&file, behind.ledger(), signer)
                .await
                .unwrap_err()
                .is::<WouldFork>()
        );

        let before = snapshot(folder.path());
        mirror_in(&behind, folder.path()).step().await.unwrap_err();
        assert!(snapshot(folder.path()) == before);
    }
}

/// The public half of the key with which the node would start.
fn key_at_start(file: &NodeFile) -> anyhow::Result<String> {
    let ledger = Ledger::open(&file.data_dir)?;
    Ok(sealing_key::adopt(file, &ledger)?.public())
}

/// No command takes the file for the node's key, or changes it.
async fn expect_key_refused(folder: &Path, what: &str) {
    let file = node_file(folder);
    let config = folder.join("node.json");
    let before = std::fs::read(file.sealing_key_file()).ok();

    let refusal = key_at_start(&file).unwrap_err().to_string();
    for advice in ["from a backup", "identity --accept-new-key"] {
        assert!(refusal.contains(advice), "{what}: {refusal}");
    }
    assert!(!refusal.contains("AGE-SECRET"), "{what}");
    assert!(sealing_key::read_or_make(&file).is_err(), "{what}");

    let soundness = verify(&config).await.ok().unwrap();
    assert_eq!(soundness.found.problems, [refusal], "{what}");

    let out = folder.join("backup");
    assert!(backup(&config, &out).await.is_err(), "{what}");
    assert!(out.join("backup.json").exists(), "{what}");
    assert!(!out.join("sealing.key").exists(), "{what}");

    let after = std::fs::read(file.sealing_key_file()).ok();
    assert!(after == before, "{what}: the refusal changed the file");
}

#[tokio::test]
async fn damage_to_the_sealing_key_is_harmless_or_refused_until_the_file_is_put_back() {
    let name = Path::new("data/sealing.key");
    let folder = lay_out(&Snapshot::from([("data/other".into(), Vec::new())]));
    let public = key_at_start(&node_file(folder.path())).unwrap();
    let files = snapshot(folder.path());
    let sound = &files[name];
    let secret = std::str::from_utf8(sound).unwrap().lines().last().unwrap();

    for harm in Harm::all_for(sound.len()) {
        let what = format!("{harm:?}");
        let damaged = harm.done_to(&files, name);
        let folder = lay_out(&damaged);
        let file = node_file(folder.path());

        if key_at_start(&file).is_ok() {
            let left = String::from_utf8_lossy(&damaged[name]);
            assert!(left.contains(secret), "{what}");
        } else {
            expect_key_refused(folder.path(), &what).await;
            std::fs::write(file.sealing_key_file(), sound).unwrap();
        }
        assert_eq!(key_at_start(&file).unwrap(), public, "{what}");
    }
}

#[tokio::test]
async fn a_ledger_takes_the_first_sealing_key_that_it_meets_and_another_only_on_purpose() {
    let first = SealingKey::generate();
    let key_file = ("data/sealing.key".into(), first.to_key_file().into_bytes());
    let folder = lay_out(&Snapshot::from([key_file]));
    let file = node_file(folder.path());
    assert_eq!(key_at_start(&file).unwrap(), first.public());

    let second = SealingKey::generate();
    std::fs::write(file.sealing_key_file(), second.to_key_file()).unwrap();
    expect_key_refused(folder.path(), "another key").await;
    sealing_key::accept_new(&file).unwrap();
    assert_eq!(key_at_start(&file).unwrap(), second.public());

    std::fs::remove_file(file.sealing_key_file()).unwrap();
    let running = Ledger::open(&file.data_dir).unwrap();
    sealing_key::accept_new(&file).unwrap_err();
    assert!(!file.sealing_key_file().exists());
    drop(running);

    sealing_key::accept_new(&file).unwrap();
    assert_ne!(key_at_start(&file).unwrap(), second.public());
}

#[test]
fn a_data_folder_that_others_could_read_becomes_private() {
    let names = [
        "data/logs/start.log",
        "data/store/campaigns/list",
        "data/ledger/LOG",
    ];
    let folder = lay_out(
        &names
            .iter()
            .map(|name| (PathBuf::from(name), Vec::new()))
            .collect(),
    );
    let mut paths = BTreeSet::new();
    for name in names {
        let inside = Path::new(name)
            .ancestors()
            .filter(|path| path.starts_with("data"));
        paths.extend(inside.map(|path| folder.path().join(path)));
    }
    for path in &paths {
        std::fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
    }

    let file = node_file(folder.path());
    crate::host::data_dir::prepare(&file, folder_of_node(&file)).unwrap();
    let _ledger = Ledger::open(&file.data_dir).unwrap();

    paths.extend(
        snapshot(&file.data_dir)
            .keys()
            .map(|name| file.data_dir.join(name)),
    );
    for path in paths {
        assert_eq!(
            path.metadata().unwrap().permissions().mode() & 0o077,
            0,
            "{}",
            path.display()
        );
    }
}
