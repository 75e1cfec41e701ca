//! The workers on a real ledger, stepped by hand, with stand-ins for the chain and the evaluator.

mod alarms;
mod audits;
mod copies;
mod damage;
mod evidence;
mod faults;
mod fetching;
mod following;
mod forgetting;
mod intake;
mod lists;
mod live;
mod pay;
mod retention;
mod slots;
mod unloading;
mod waits;
mod weights;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use futures::stream::BoxStream;
use scrutineer_chain::{Block, ChainError, Commitment, CommitmentEvent, Subnet, Transfer};
use scrutineer_config::{
    Account, BlockNumber, Campaign, CampaignId, Digest, Hotkey, PatchHash, Position, Rao,
};
use scrutineer_evaluator::Slot;
use scrutineer_ledger::Ledger;
use scrutineer_protocol::home::Home;
use scrutineer_protocol::round::Machine;
use scrutineer_report::{
    Arrival, Batch, Failure, Image, Inspection, Job, Measurements, Pushed, Reason, Report,
    RequestSample, Sequence, Sketch,
};

use super::ports::{Chain, Fetch, Inclusion};
use super::evaluation::queue::Duty;
use super::worker::{Activity, Worker};
use super::{Daemon, chain_sync, evaluation, fetcher, startup};
use crate::remote::chain::Blocks;
use crate::runner::Evaluate;

#[derive(Default)]
struct Outside {
    /// By number.
    blocks: Vec<Block>,
    pages: HashMap<String, String>,
    /// By (call, patch): how the next such calls fail.
    faults: HashMap<(&'static str, String), VecDeque<Reason>>,
    /// By patch: its engine runs until this is closed.
    held: HashMap<String, Arc<tokio::sync::Semaphore>>,
    kept_images: Vec<PatchHash>,
    spent: Vec<CampaignId>,
    loaded: BTreeSet<CampaignId>,
    /// By patch: the one that this host times in its place.
    swapped: HashMap<String, String>,
}

#[derive(Clone, Default)]
struct Fake(Arc<Mutex<Outside>>);

impl Fake {
    fn call(&self, call: &'static str, patch: &[u8]) -> Result<String, Failure> {
        let patch = String::from_utf8_lossy(patch).into_owned();
        let fault = self
            .0
            .lock()
            .unwrap()
            .faults
            .get_mut(&(call, patch.clone()))
            .and_then(VecDeque::pop_front);
        fault.map_or(Ok(patch), |reason| Err(Failure::new(reason, "scripted")))
    }
}

#[async_trait]
impl Blocks for Fake {
    async fn block_hash(&self, block: BlockNumber) -> Result<[u8; 32], ChainError> {
        Ok(self.0.lock().unwrap().blocks[block.0 as usize].hash)
    }

    async fn next_head(&self, _: BlockNumber) -> Result<BlockNumber, ChainError> {
        Ok(BlockNumber(self.0.lock().unwrap().blocks.len() as u64 - 1))
    }

    fn blocks(
        &self,
        range: RangeInclusive<BlockNumber>,
    ) -> BoxStream<'_, Result<Block, ChainError>> {
        let mut blocks = self.0.lock().unwrap().blocks.clone();
        blocks.retain(|block| range.contains(&block.number));
        Box::pin(futures::stream::iter(blocks.into_iter().map(Ok)))
    }
}

#[async_trait]
impl Chain for Fake {
    fn validator(&self) -> Hotkey {
        miner(0)
    }

    fn reader(&self) -> &dyn Blocks {
        self
    }

    async fn subnet(&self, _: u8, _: &[Hotkey]) -> Result<Subnet, ChainError> {
        Err(ChainError::ReadTimeout)
    }

    async fn neurons(&self, _: &[u16]) -> Result<BTreeMap<u16, (Hotkey, BlockNumber)>, ChainError> {
        Err(ChainError::ReadTimeout)
    }

    async fn hotkeys(&self) -> Result<BTreeSet<Hotkey>, ChainError> {
        Err(ChainError::ReadTimeout)
    }

    async fn commitment_of(
        &self,
        hotkey: Hotkey,
    ) -> Result<Option<(BlockNumber, Vec<u8>)>, ChainError> {
        let outside = self.0.lock().unwrap();
        let newest = outside
            .blocks
            .iter()
            .flat_map(|block| &block.commitments)
            .rfind(|event| event.hotkey == hotkey);
        Ok(newest.map(|event| (event.position.block, event.payload.clone())))
    }

    async fn send_weights<'a>(
        &'a self,
        _: &Subnet,
        _: &[(u16, u16)],
        _: u64,
    ) -> Result<Inclusion<'a>, ChainError> {
        Err(ChainError::ReadTimeout)
    }
}

#[async_trait]
impl Fetch for Fake {
    async fn ask_peers(&self, _: &Campaign, _: Hotkey, _: PatchHash) -> Result<Vec<u8>, Failure> {
        Err(Failure::host("there are no peers"))
    }

    async fn fetch(
        &self,
        _: &Campaign,
        _: Hotkey,
        url: &str,
        _: PatchHash,
    ) -> Result<Vec<u8>, Failure> {
        let page = self.0.lock().unwrap().pages.get(url).cloned();
        page.map(Vec::from)
            .ok_or_else(|| Failure::new(Reason::FetchFailed, "404"))
    }
}

/// A patch here is the percentage of the baseline's time that its engine takes. Its tokens are its words,
/// parted by `-`, up to a `~`.
#[async_trait]
impl Evaluate for Fake {
    async fn machine(&self, _: &Slot) -> Machine {
        Machine::default()
    }

    async fn take_slot(&self, campaign: &Campaign) -> Result<Slot, Failure> {
        self.0.lock().unwrap().loaded.insert(campaign.id);
        self.call("prepare", b"").map(|_| Slot::default())
    }

    async fn gate(&self, _: &Campaign, patch: &[u8]) -> Result<Inspection, Failure> {
        let (patch, mut sketch) = (self.call("gate", patch)?, Sketch::default());
        let tokens = patch.split('~').next().unwrap();
        sketch.extend(
            tokens
                .split('-')
                .map(|word| u32::from_le_bytes(*Digest::of(word).0.first_chunk().unwrap())),
        );
        Ok(Inspection {
            files: Vec::new(),
            fingerprint: Digest::of(tokens),
            sketch,
        })
    }

    async fn build(&self, _: &Campaign, patch: Option<&[u8]>) -> Result<Image, Failure> {
        Ok(Image {
            id: self.call("build", patch.unwrap_or(b"100"))?,
            tag: String::new(),
            build_log: String::new(),
        })
    }

    async fn check_imports(&self, _: &Campaign, patch: &[u8]) -> Result<(), Failure> {
        self.call("imports", patch).map(drop)
    }

    async fn push(&self, _: &Campaign, image: &Image) -> Result<Option<Pushed>, Failure> {
        self.call("push", image.id.as_bytes()).map(|_| None)
    }

    async fn run_in(&self, _: &Slot, _: &Campaign, job: &Job, _: Option<&[u8]>) -> Report {
        let held = self.0.lock().unwrap().held.get(&job.image_id).cloned();
        if let Some(release) = held {
            release.acquire().await.unwrap_err();
        }
        let swapped = self.0.lock().unwrap().swapped.get(&job.image_id).cloned();
        let micros = self
            .call("run", swapped.unwrap_or(job.image_id.clone()).as_bytes())?
            .split(['-', '~'])
            .next()
            .unwrap()
            .parse()
            .unwrap();
        let sequence = Sequence {
            prompt: vec![job.prompt_set.unwrap_or(0)],
            output: vec![0; 8],
        };
        let request = RequestSample {
            sequence,
            arrivals: vec![Arrival { micros, tokens: 8 }],
        };
        let batches = vec![
            Batch {
                micros,
                requests: vec![request; 4]
            };
            2
        ];
        Ok(Measurements {
            batches,
            gaps: vec![vec![vec![0.0; 8]; 8]; job.verify.len()],
            totals: None,
        })
    }

    async fn remove_images(&self, keep: &[PatchHash]) -> Result<(), Failure> {
        self.0.lock().unwrap().kept_images = keep.into();
        Ok(())
    }

    async fn remove_assets(&self, spent: &[Campaign], _: &[Campaign]) -> Result<(), Failure> {
        self.0.lock().unwrap().spent = spent.iter().map(|campaign| campaign.id).collect();
        Ok(())
    }

    fn loaded_campaigns(&self) -> BTreeSet<CampaignId> {
        self.0.lock().unwrap().loaded.clone()
    }

    fn unload(&self, campaign: CampaignId) {
        self.0.lock().unwrap().loaded.remove(&campaign);
    }

    async fn remove_containers(&self) -> Result<(), Failure> {
        Ok(())
    }
}

fn miner(number: u8) -> Hotkey {
    Hotkey(Account([number; 32]))
}

/// It opens at block 100.
fn campaign() -> Campaign {
    Campaign::parse(
        include_str!("../../../../config/tests/format-2.toml"),
        "sample".as_ref(),
    )
    .unwrap()
}

fn home() -> Home {
    Home {
        genesis: "00".into(),
        netuid: 1,
    }
}

fn daemon(data_dir: &std::path::Path, outside: &Fake) -> Daemon {
    Daemon {
        ledger: Ledger::open(data_dir).unwrap().into(),
        campaigns: Default::default(),
        subscription: None,
        weights: Default::default(),
        alarms: Default::default(),
        run_lock: crate::host::run_lock::RunLock::open(data_dir).unwrap(),
        signing: super::Signing::On,
        hotkey: live::key("//Alice"),
        mirror: None,
        log_cleanup: super::cleanup::logs::LogCleanup {
            folder: data_dir.join("logs"),
            settings: Default::default(),
        },
        retention: None,
        following: None,
        builds_apart: false,
        slots: 1,
        fleet: None,
        driven: Default::default(),
        block_time: Duration::ZERO,
        stall_after: Duration::MAX,
        chain: Box::new(outside.clone()),
        patch_sources: Arc::new(outside.clone()),
        evaluator: Arc::new(outside.clone()),
        clock: Box::new(|| 0),
        tip: Default::default(),
    }
}

fn commitment(hotkey: Hotkey, patch: &str, payment: Position) -> Commitment {
    Commitment {
        campaign_id: campaign().id,
        baseline_commit: campaign().engine.baseline_commit,
        patch_hash: PatchHash::of(patch.as_bytes()),
        retrieval_url: format!("https://store.example/{hotkey}/{patch}"),
        payment: Some(payment),
    }
}

/// Each submission's reason where it has one, else its state.
fn verdicts(ledger: &Ledger) -> Vec<String> {
    let verdict = |last: &scrutineer_protocol::submission::Event| {
        last.failure()
            .map_or_else(|| last.state(), |failure| failure.reason.to_string())
    };
    ledger
        .newest_submissions(100)
        .unwrap()
        .iter()
        .rev()
        .map(|submission| verdict(submission.last()))
        .collect()
}

struct Node {
    daemon: Daemon,
    outside: Fake,
    fetcher: fetcher::Fetcher,
    bench: evaluation::Evaluation,
    _dir: tempfile::TempDir,
}

impl Node {
    /// The chain's head is at block 100.
    fn new(campaigns: Vec<Campaign>) -> Self {
        let (dir, outside) = (tempfile::tempdir().unwrap(), Fake::default());
        let daemon = daemon(dir.path(), &outside);
        let mut node = Self {
            daemon,
            outside,
            fetcher: Default::default(),
            bench: Default::default(),
            _dir: dir,
        };
        node.add_blocks(101);
        node.restart(campaigns).unwrap();
        node
    }

    fn restart(&mut self, campaigns: Vec<Campaign>) -> Result<(), startup::StartError> {
        startup::adopt(
            &self.daemon.ledger,
            &home(),
            &campaigns,
            self.in_newest_block(|block, _| block.number),
        )?;
        self.daemon.set_campaigns(campaigns);
        self.daemon.tip = Default::default();
        (self.fetcher, self.bench) = Default::default();
        Ok(())
    }

    fn add_blocks(&self, count: usize) {
        let blocks = &mut self.outside.0.lock().unwrap().blocks;
        for _ in 0..count {
            let mut block = Block::default();
            block.number = BlockNumber(blocks.len() as u64);
            blocks.push(block);
        }
    }

    /// `add` is given the position of the block's next extrinsic.
    fn in_newest_block<T>(&self, add: impl FnOnce(&mut Block, Position) -> T) -> T {
        let mut outside = self.outside.0.lock().unwrap();
        let block = outside.blocks.last_mut().unwrap();
        let position = Position {
            block: block.number,
            extrinsic: (block.transfers.len() + block.commitments.len()) as u32,
        };
        add(block, position)
    }

    fn pay(&self, number: u8) -> Position {
        self.in_newest_block(|block, position| {
            let (from, to) = (miner(number).0, campaign().fees[0].recipient);
            block.transfers.push(Transfer {
                position,
                event: position.extrinsic,
                from,
                to,
                amount: Rao(500_000_000),
            });
            position
        })
    }

    /// Nothing lies at its URL yet.
    fn commitment(&self, number: u8, patch: &str, payment: Position) -> Commitment {
        commitment(miner(number), patch, payment)
    }

    fn upload(&self, number: u8, patch: &str) {
        self.outside.0.lock().unwrap().pages.insert(
            format!("https://store.example/{}/{patch}", miner(number)),
            patch.into(),
        );
    }

    fn commit(&self, number: u8, commitment: &impl ToString) {
        self.in_newest_block(|block, position| {
            let (hotkey, payload) = (miner(number), commitment.to_string().into());
            block.commitments.push(CommitmentEvent {
                position,
                event: position.extrinsic,
                hotkey,
                coldkey: hotkey.0,
                payload,
            });
        });
    }

    fn submit(&self, number: u8, patch: &str) -> Commitment {
        let commitment = self.commitment(number, patch, self.pay(number));
        self.upload(number, patch);
        self.commit(number, &commitment);
        commitment
    }

    fn fail(&self, call: &'static str, patch: &str, reasons: &[Reason]) {
        self.outside
            .0
            .lock()
            .unwrap()
            .faults
            .insert((call, patch.into()), reasons.iter().copied().collect());
    }

    /// Lets blocks pass, with the follower and the fetcher at work. The newest block is then still unread.
    async fn follow(&mut self, blocks: usize) {
        for _ in 0..blocks {
            while follower::ChainSync::default()
                .step(&self.daemon)
                .await
                .unwrap()
                == Activity::Busy
            {}
            self.fetcher.step(&self.daemon).await.unwrap();
            self.add_blocks(1);
        }
    }

    async fn evaluate(&mut self, most_steps: usize) {
        self.follow(3).await;
        for _ in 0..most_steps {
            self.bench.step(&self.daemon).await.unwrap();
        }
    }

    fn verdicts(&self) -> Vec<String> {
        verdicts(&self.daemon.ledger)
    }

    fn leader(&self) -> Option<Hotkey> {
        self.daemon
            .ledger
            .leader(campaign().id)
            .unwrap()
            .map(|leader| leader.hotkey)
    }
}
