//! Nodes that join a campaign long after its opening, and `weights explain`.

use scrutineer_chain::{Client, HotkeySwap};
use scrutineer_config::{ListedPanel, SubmissionId};
use scrutineer_devnet::{NEURONS, Options};
use scrutineer_protocol::alarm::AlarmKind;
use scrutineer_protocol::consensus::Agreement;
use scrutineer_protocol::panel::{
    self, Checkpoint, Finding, Founding, LoneSeats, Panel, Statement,
};

use super::live::{BURN, LEADERS, Live, key};
use super::*;
use crate::daemon::following::Following;
use crate::daemon::ports::Subtensor;
use crate::operator::explain::{Question, answer};
use crate::remote::evidence::{Source, open_source};
use crate::remote::store::Store;

/// A node that has read every block, and makes the seats' files for them.
struct Scene {
    node: Node,
    /// It stands for every seat's server.
    files: tempfile::TempDir,
}

/// Its seats are the miners with these numbers.
fn with_seats(seats: &[u8]) -> Campaign {
    let mut campaign = campaign();
    let seats = Vec::from_iter(seats.iter().copied().map(miner));
    campaign.panels = vec![ListedPanel::new(BlockNumber(100), seats)];
    campaign
}

/// Makes `daemon` a new follower of these hotkeys, whose evidence lies in `folder`.
fn follow(daemon: &mut Daemon, hotkeys: &[Hotkey], folder: &Path) {
    let peers = hotkeys
        .iter()
        .map(|it| json!({"hotkey": it, "urls": [folder]}));
    let settings = json!({"evaluators": Vec::from_iter(peers)});
    let settings = serde_json::from_value(settings).unwrap();
    let following = Following::new(&settings, None, &open_source).unwrap();
    daemon.following = Some(Arc::new(following));

    let mut update = daemon.records.update();
    update.follows(true);
    update.commit().unwrap();
}

fn joined_at(daemon: &Daemon) -> Option<u64> {
    let joined = daemon.records.ledger.joined(campaign().id).unwrap();
    joined.map(|joined| joined.from_block.0)
}

fn stored_panel(daemon: &Daemon) -> Panel {
    daemon.records.ledger.stored_panel(campaign().id).unwrap()
}

impl Scene {
    fn new(campaign: Campaign) -> Self {
        Self {
            node: Node::new(vec![campaign]),
            files: tempfile::tempdir().unwrap(),
        }
    }

    fn true_checkpoint(&self) -> Checkpoint {
        let campaigns = self.node.daemon.campaigns.all();
        self.node.ledger().checkpoint(&campaigns).unwrap()
    }

    /// Serves the file, and commits its hash in the newest block.
    fn report(&self, seat: u8, checkpoint: &Checkpoint, statement: Option<Statement>) {
        let file = checkpoint.to_file().unwrap();
        let hash = Digest::of(&file);
        std::fs::write(self.files.path().join(Checkpoint::file_name(hash)), file).unwrap();

        let mut report = panel::Report {
            previous: BlockNumber(self.node.newest_block().0 - 1),
            checkpoint: Some(hash),
            ..panel::Report::default()
        };
        if let Some(statement) = statement {
            report.add(campaign().id, statement);
        }
        self.node.commit(seat, &report.payload(None));
    }

    /// In the block after this one.
    async fn heartbeats(&self, block: u64, seats: &[u8]) {
        self.node.skip_to(block).await;
        for seat in seats {
            self.report(*seat, &self.true_checkpoint(), None);
        }
    }

    /// No range of blocks finds it any longer.
    fn lose_the_opening(&self) {
        self.node.outside.0.lock().unwrap().blocks[100].number = BlockNumber(0);
    }

    fn newcomer(&self, dir: &Path, followed: &[u8]) -> Daemon {
        let mut daemon = daemon(dir, &self.node.outside);
        let hotkeys = Vec::from_iter(followed.iter().copied().map(miner));
        follow(&mut daemon, &hotkeys, self.files.path());

        let campaigns = self.node.daemon.campaigns.all();
        let campaigns = Vec::from_iter(campaigns.iter().map(|it| Campaign::clone(it)));
        let head = self.node.newest_block();
        adopt(&daemon.records.ledger, &home(), &campaigns, head).unwrap();
        daemon.campaigns.replace(campaigns);
        daemon
    }
}

#[tokio::test]
async fn a_newcomer_passes_over_a_liars_state_and_ends_with_the_panel_that_the_others_have() {
    let scene = Scene::new(with_seats(&[1, 2, 3]));
    scene.heartbeats(200, &[1, 2, 3]).await;
    scene.heartbeats(550, &[1]).await;
    scene.heartbeats(670, &[2]).await;
    let mut lie = scene.true_checkpoint();
    for state in &mut lie.campaigns.get_mut(&campaign().id).unwrap().states {
        state.panel.term += 1;
    }
    scene.report(3, &lie, None);
    scene.node.skip_to(680).await;

    let dir = tempfile::tempdir().unwrap();
    let newcomer = scene.newcomer(dir.path(), &[1, 2, 3]);
    catch_up(&newcomer).await;
    assert_eq!(joined_at(&newcomer), Some(540));
    assert_eq!(stored_panel(&newcomer), stored_panel(&scene.node.daemon));
}

#[tokio::test]
async fn a_seat_that_has_swapped_its_key_is_found_through_the_files_of_the_others() {
    let scene = Scene::new(with_seats(&[1, 2, 3]));
    scene.node.skip_to(200).await;
    scene.node.in_newest_block(|block, _| {
        block.hotkey_swaps.push(HotkeySwap {
            block: block.number,
            event: 0,
            old: miner(3),
            new: miner(4),
        });
    });
    scene.heartbeats(550, &[1]).await;
    scene.heartbeats(670, &[2, 4]).await;
    scene.node.skip_to(680).await;

    let dir = tempfile::tempdir().unwrap();
    let newcomer = scene.newcomer(dir.path(), &[1, 2, 3]);
    catch_up(&newcomer).await;
    assert_eq!(joined_at(&newcomer), Some(660));
    let record = stored_panel(&newcomer).record_of(miner(3));
    assert_eq!(record.heard_at, Some(BlockNumber(671)));
}

#[tokio::test]
async fn with_too_few_backers_a_newcomer_reads_from_the_opening() {
    let scene = Scene::new(with_seats(&[1, 2, 3]));
    scene.heartbeats(550, &[1]).await;

    let dir = tempfile::tempdir().unwrap();
    let newcomer = scene.newcomer(dir.path(), &[1, 2, 3]);
    catch_up(&newcomer).await;
    assert_eq!(joined_at(&newcomer), Some(100));
}

#[tokio::test]
async fn with_no_checkpoint_and_no_archive_a_follower_reads_on_raises_an_alarm_and_joins_later() {
    let scene = Scene::new(with_seats(&[1]));
    scene.node.skip_to(500).await;
    scene.lose_the_opening();

    let dir = tempfile::tempdir().unwrap();
    let newcomer = scene.newcomer(dir.path(), &[1]);
    let ledger = &newcomer.records.ledger;
    let mut chain_sync = newcomer.chain_sync();
    while chain_sync.step().await.unwrap() == Activity::Busy {}
    newcomer.panel_watch().step().await.unwrap();
    assert_eq!(joined_at(&newcomer), None);
    assert_eq!(ledger.cursor().unwrap(), Some(BlockNumber(502)));
    let alarm = ledger.alarm(AlarmKind::PanelStalled).unwrap().unwrap();
    assert!(alarm.detail.contains("checkpoint"), "{}", alarm.detail);

    scene.heartbeats(550, &[1]).await;
    while chain_sync.step().await.unwrap() == Activity::Busy {}
    newcomer.panel_watch().step().await.unwrap();
    assert_eq!(joined_at(&newcomer), Some(540));
    assert!(ledger.alarm(AlarmKind::PanelStalled).unwrap().is_none());
}

/// Every validator's server shows this folder.
struct Servers(std::path::PathBuf);

#[async_trait]
impl Fetch for Servers {
    async fn ask_peers(&self, _: &Campaign, _: Hotkey, _: PatchHash) -> Result<Vec<u8>, Failure> {
        Err(Failure::host("there are no patches"))
    }

    async fn fetch(
        &self,
        _: &Campaign,
        _: Hotkey,
        _: &str,
        _: PatchHash,
    ) -> Result<Vec<u8>, Failure> {
        Err(Failure::host("there are no patches"))
    }

    fn open_evidence(&self, url: &str) -> anyhow::Result<Box<dyn Source>> {
        assert_eq!(url, "http://127.0.0.1:1/v1/evidence");
        open_source(self.0.to_str().unwrap())
    }
}

#[tokio::test]
async fn a_judge_with_no_verdicts_learns_from_the_checkpoint_what_the_panel_still_awaits() {
    let mut listed = with_seats(&[1]);
    listed.panels[0].patience_blocks = 30;
    let entry = json!({"hotkey": miner(1), "sealing_key": "", "url": "http://127.0.0.1:1/"});
    listed.validators = vec![serde_json::from_value(entry).unwrap()];
    let mut scene = Scene::new(listed);
    scene.node.daemon.patch_sources = Arc::new(Servers(scene.files.path().into()));
    let node = &scene.node;
    let undecided = || -> Vec<SubmissionId> {
        let panel = stored_panel(&node.daemon);
        let undecided = node.ledger().undecided(campaign().id, &panel).unwrap();
        undecided.iter().map(|submission| submission.id).collect()
    };

    node.submit(7, "90");
    node.submit(8, "80");
    node.skip_to(110).await;
    let submission = node.ledger().newest_submissions(2).unwrap()[1].id;
    let reason = "build_failed".to_owned();
    let finding = Finding::Rejected { reason };
    let verdict = Statement::Tell {
        term: 1,
        submission,
        finding,
    };
    scene.report(1, &scene.true_checkpoint(), Some(verdict));
    // By the second of these, the panel itself has forgotten that verdict.
    scene.heartbeats(500, &[1]).await;
    scene.heartbeats(510, &[1]).await;
    node.submit(9, "70");
    node.skip_to(512).await;
    let awaited = undecided();
    assert_eq!(awaited.len(), 2);

    // As an import leaves it.
    let opening = BlockNumber(100);
    let founding = Founding {
        block: opening,
        judged_until: opening,
    };
    let mut update = node.daemon.records.update();
    update.founding(campaign().id, founding).unwrap();
    update.leave(campaign().id);
    update.commit().unwrap();

    catch_up(&node.daemon).await;
    assert_eq!(joined_at(&node.daemon), Some(510));
    assert_eq!(undecided(), awaited);
}

#[tokio::test]
async fn only_the_last_few_files_stay_in_the_ledger_and_the_mirror() {
    let node = Node::new(vec![campaign()]);
    let folder = tempfile::tempdir().unwrap();
    let mut mirror = node.daemon.mirror(mirror_in(folder.path()));
    for number in 0..6 {
        let mut update = node.daemon.records.update();
        update.checkpoint_file(&[number; 100_000]).unwrap();
        update.commit().unwrap();
        mirror.step().await.unwrap();
    }

    let signer = node.daemon.hotkey.hotkey();
    let mirrored = folder.path().join(format!("evidence/{signer}"));
    for number in 0..6_u8 {
        let file = vec![number; 100_000];
        let hash = Digest::of(&file);
        let expected = (number >= 2).then_some(file);
        let copy = std::fs::read(mirrored.join(Checkpoint::file_name(hash))).ok();
        assert!(copy == expected, "file {number} in the mirror");
        let stored = node.ledger().checkpoint_file(hash).unwrap();
        assert!(stored == expected, "file {number} in the ledger");
    }
    assert_eq!(node.ledger().integrity().problems, [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_server_gives_a_kept_file_whole_and_no_other() {
    let node = Node::new(vec![campaign()]);
    let file = vec![7; 100_000];
    let mut update = node.daemon.records.update();
    update.checkpoint_file(&file).unwrap();
    update.commit().unwrap();

    let server = super::new_validators::serve(&node);
    let source = open_source(&format!("http://{}/v1/evidence", server.address)).unwrap();
    let kept = Checkpoint::file_name(Digest::of(&file));
    assert!(source.read(&kept, file.len()).await.unwrap() == Some(file));
    let other = Checkpoint::file_name(Digest::of("another"));
    assert_eq!(source.read(&other, 1000).await.unwrap(), None);
}

#[tokio::test]
async fn a_seat_begins_no_race_until_it_has_joined_its_panel() {
    let mut node = Node::new(vec![with_seats(&[0])]);
    node.submit(7, "90");
    node.follow(3).await;
    let mut update = node.daemon.records.update();
    update.leave(campaign().id);
    update.commit().unwrap();

    node.do_all_that_is_due().await;
    assert!(node.outside.starts().is_empty());
    node.evaluate_until_idle().await;
    assert!(!node.outside.starts().is_empty());
}

fn mirror_in(folder: &Path) -> Store {
    let settings = serde_json::from_value(json!({"mirror_folder": folder})).unwrap();
    Store::for_evidence(&settings).unwrap().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_follower_that_can_know_no_seat_says_so_and_not_that_it_is_catching_up() {
    let mut live = Live::plain().await;
    let folder = tempfile::tempdir().unwrap();
    live.start_with(|daemon| follow(daemon, &[], folder.path()))
        .await;
    live.expect_alarm(AlarmKind::WeightsNotSet, "knows no seat")
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn on_a_lite_endpoint_a_late_follower_and_weights_explain_find_the_seats_vector() {
    let mut live = Live::plain_with_tempo(100).await;
    let folder = tempfile::tempdir().unwrap();
    let seat = key("//Alice").hotkey();
    let mirrored = folder.path().join(format!("evidence/{seat}"));
    std::fs::create_dir_all(&mirrored).unwrap();
    live.start_with(|daemon| daemon.mirror = Some(mirror_in(folder.path())))
        .await;
    live.submit(1, "50").await;
    live.expect_weights(&[BURN, (1, LEADERS)]).await;

    // The winner's verdict is now in a block that the lite endpoint has lost.
    live.switch("skip 400").await;
    let skipped_to = live.miners.finalized_head().await.unwrap();
    live.expect_new_weights(&[BURN, (1, LEADERS)]).await;
    live.until("a mirrored checkpoint", |live| {
        let panel = live.ledger().stored_panel(campaign().id).unwrap();
        let record = panel.record_of(seat);
        let name = record.checkpoint.map(Checkpoint::file_name);
        let is_mirrored = name.is_some_and(|name| mirrored.join(name).exists());
        is_mirrored && record.heard_at > Some(skipped_to)
    })
    .await;
    let listen = Options::default().listen;
    let lite = live.devnet.add_endpoint(listen).await.unwrap();
    let pruning = "keep-blocks 390".parse().unwrap();
    lite.switch(&pruning).await.unwrap();
    let mut settings = live.chain_settings.clone();
    settings["endpoint"] = lite.url().into();
    let settings = serde_json::from_value(settings).unwrap();
    let client = Client::connect(&settings).await.unwrap();

    let question = Question {
        campaigns: vec![Arc::new(live.campaigns[0].clone())],
        lone: LoneSeats {
            publisher: None,
            fallback: Some(seat),
        },
        sources: vec![open_source(mirrored.to_str().unwrap()).unwrap()],
        mechanism: 0,
        burn_hotkey: None,
    };
    let explained = answer(&client, &question).await.unwrap();
    let pairs = explained.weights.iter().map(|it| (it.uid, it.value));
    assert_eq!(Vec::from_iter(pairs), [BURN, (1, LEADERS)]);
    let winner = key(NEURONS[1]).hotkey();
    assert_eq!(explained.campaigns[0].credits[0].hotkey, winner);
    assert_eq!(explained.campaigns[0].leader.unwrap().hotkey, winner);
    assert_eq!(explained.validators[0].agreement, Agreement::Equal);

    // Had the miner been banned, the seat's weights would be wrong.
    let mut banning = live.campaigns[0].clone();
    let bans = json!([{"hotkey": winner, "from_block": 0, "reason": "a test"}]);
    banning.bans = serde_json::from_value(bans).unwrap();
    let question = Question {
        campaigns: vec![Arc::new(banning)],
        ..question
    };
    let explained = answer(&client, &question).await.unwrap();
    let unpaid = explained.campaigns[0].credits[0].unpaid;
    assert_eq!(unpaid, Some("its miner is banned"));
    assert_eq!(explained.validators[0].agreement, Agreement::Differs);

    let dir = tempfile::tempdir().unwrap();
    let mut follower = daemon(dir.path(), &live.outside);
    follow(&mut follower, &[seat], &mirrored);
    let head = client.finalized_head().await.unwrap();
    adopt(&follower.records.ledger, &home(), &live.campaigns, head).unwrap();
    follower.campaigns.replace(live.campaigns.clone());
    let hotkey = key("//Eve");
    follower.chain = Arc::new(Subtensor { client, hotkey });
    follower.chain_sync().step().await.unwrap();

    let ledger = &follower.records.ledger;
    let standing = ledger.paid_standing(&live.campaigns[0]).unwrap();
    assert_eq!(standing.leader.map(|leader| leader.hotkey), Some(winner));
}
