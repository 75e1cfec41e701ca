//! One stand-in for the chain, miners' hosts and the evaluator.

use scrutineer_protocol::panel::EPOCH_QUOTA_BYTES;
use scrutineer_report::{Merge, Merged};

use super::*;

/// The chain counts at least this much of the quota for a commitment.
const LEAST_COST_BYTES: usize = 100;

/// How a commitment can go wrong.
pub(super) enum CommitFault {
    /// It never reaches the chain.
    Lost,
    /// It lands, and its sender does not learn so.
    Unanswered,
    /// This payload, from the same hotkey, lands just before it.
    Crossed(String),
}

#[derive(Default)]
pub(super) struct Outside {
    /// By number.
    pub blocks: Vec<Block>,
    /// With one, its blocks take the place of these.
    pub shared_chain: Option<Fake>,
    /// `None` for miner 0's hotkey.
    pub validator: Option<Hotkey>,
    /// The next answers to a question for the subnet.
    pub subnets: VecDeque<Result<Subnet, ChainError>>,
    /// With none, other questions for the subnet and all commitments time out.
    pub tempo: Option<u64>,
    /// How the next commitments go wrong.
    pub commit_faults: VecDeque<CommitFault>,
    pub pages: HashMap<String, String>,
    /// By (call, patch): how the next such calls fail.
    pub faults: HashMap<(&'static str, String), VecDeque<Reason>>,
    /// By patch: its engine runs until this is closed.
    pub held: HashMap<String, Arc<Semaphore>>,
    pub kept_images: Vec<PatchHash>,
    pub spent: Vec<CampaignId>,
    pub loaded: BTreeSet<CampaignId>,
    /// By patch: the one that this host times in its place.
    pub swapped: HashMap<String, String>,
    /// By real diff: the patch that this host merges in its place.
    pub short_forms: HashMap<String, String>,
    /// Every start so far.
    pub jobs: Vec<Job>,
    /// By place in `jobs`: that start runs until this is closed.
    pub held_starts: HashMap<usize, Arc<Semaphore>>,
    /// Starts take these in turn. With none, they take no time.
    pub start_times: Vec<Duration>,
    pub build_time: Duration,
}

#[derive(Clone, Default)]
pub(super) struct Fake(pub Arc<Mutex<Outside>>);

impl Fake {
    pub fn with_blocks<T>(&self, work: impl FnOnce(&mut Vec<Block>) -> T) -> T {
        let shared = self.0.lock().unwrap().shared_chain.clone();
        let holder = shared.as_ref().unwrap_or(self);
        let mut outside = holder.0.lock().unwrap();
        work(&mut outside.blocks)
    }

    pub fn add_block(&self) {
        self.with_blocks(|blocks| {
            let number = BlockNumber(blocks.len() as u64);
            blocks.push(Block {
                number,
                hash: hash_of(number),
                ..Block::default()
            });
        });
    }

    fn head(&self) -> u64 {
        self.with_blocks(|blocks| blocks.len() as u64 - 1)
    }

    fn tempo(&self) -> Result<u64, ChainError> {
        self.0.lock().unwrap().tempo.ok_or(ChainError::ReadTimeout)
    }

    /// All of the validator's, oldest first.
    pub fn own_commitments(&self) -> Vec<CommitmentEvent> {
        let validator = self.validator();
        self.with_blocks(|blocks| {
            let events = blocks.iter().flat_map(|block| &block.commitments);
            let own = events.filter(|event| event.hotkey == validator);
            own.cloned().collect()
        })
    }

    /// In a new block, since the node may have read the newest.
    fn land(&self, payload: &[u8]) -> Result<Position, ChainError> {
        let tempo = self.tempo()?;
        let block = BlockNumber(self.head() + 1);
        let mut spent = payload.len().max(LEAST_COST_BYTES);
        for earlier in self.own_commitments() {
            if earlier.position.block.0 / tempo == block.0 / tempo {
                spent += earlier.payload.len().max(LEAST_COST_BYTES);
            }
        }
        if spent > EPOCH_QUOTA_BYTES {
            return Err(ChainError::Dispatch("SpaceLimitExceeded".into()));
        }

        let hotkey = self.validator();
        let position = Position {
            block,
            extrinsic: 0,
        };
        let event = CommitmentEvent {
            position,
            event: 0,
            hotkey,
            coldkey: hotkey.0,
            payload: payload.into(),
        };
        self.add_block();
        self.with_blocks(|blocks| blocks[block.0 as usize].commitments.push(event));
        Ok(position)
    }

    /// The patch's engine runs until the semaphore is closed.
    pub fn hold(&self, patch: &str) -> Arc<Semaphore> {
        let release = Arc::new(Semaphore::new(0));
        let mut outside = self.0.lock().unwrap();
        outside.held.insert(patch.into(), release.clone());
        release
    }

    /// The start with this place among all of the host's, from 0, runs until the semaphore is
    /// closed.
    pub fn hold_start(&self, place: usize) -> Arc<Semaphore> {
        let release = Arc::new(Semaphore::new(0));
        let mut outside = self.0.lock().unwrap();
        outside.held_starts.insert(place, release.clone());
        release
    }

    pub async fn until_start_begins(&self, place: usize) {
        while self.starts().len() <= place {
            tokio::task::yield_now().await;
        }
    }

    /// From now on, the engine of `patch` takes this percentage of the baseline's time.
    pub fn set_time(&self, patch: &str, percent: u32) {
        let mut outside = self.0.lock().unwrap();
        outside.swapped.insert(patch.into(), percent.to_string());
    }

    /// The patch of each start so far. The baseline's is `100`.
    pub fn starts(&self) -> Vec<String> {
        let outside = self.0.lock().unwrap();
        Vec::from_iter(outside.jobs.iter().map(|job| job.image_id.clone()))
    }

    /// Returns what holds this start, if anything does.
    fn note_start(&self, job: &Job) -> Option<Arc<Semaphore>> {
        let mut outside = self.0.lock().unwrap();
        let place = outside.jobs.len();
        outside.jobs.push(job.clone());

        let by_patch = outside.held.get(&job.image_id);
        by_patch.or(outside.held_starts.get(&place)).cloned()
    }

    /// That of the start which has just been noted.
    fn start_time(&self) -> Option<Duration> {
        let outside = self.0.lock().unwrap();
        let place = outside.jobs.len().checked_rem(outside.start_times.len())?;
        Some(outside.start_times[place])
    }

    /// The percentages of a tree's patches multiply.
    fn micros_of(&self, tree: &str) -> Result<u64, Failure> {
        // A real diff has a `+` of its own, and is given its time whole.
        let is_one_patch = self.0.lock().unwrap().swapped.contains_key(tree);
        let mut micros = 100.0;
        for patch in tree.split(|character| character == '+' && !is_one_patch) {
            let swapped = self.0.lock().unwrap().swapped.get(patch).cloned();
            let patch = self.call("run", swapped.as_deref().unwrap_or(patch).as_bytes())?;
            let percent: f64 = patch.split(['-', '~']).next().unwrap().parse().unwrap();
            micros *= percent / 100.0;
        }
        Ok(f64::round(micros) as u64)
    }

    pub fn call(&self, call: &'static str, patch: &[u8]) -> Result<String, Failure> {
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
        let hash = self.with_blocks(|blocks| blocks.get(block.0 as usize).map(|it| it.hash));
        hash.ok_or(ChainError::Pruned(block))
    }

    async fn next_head(&self, _: BlockNumber) -> Result<BlockNumber, ChainError> {
        Ok(BlockNumber(self.head()))
    }

    fn blocks(
        &self,
        range: RangeInclusive<BlockNumber>,
    ) -> BoxStream<'_, Result<Block, ChainError>> {
        let blocks = self.with_blocks(|blocks| {
            let wanted = blocks.iter().filter(|block| range.contains(&block.number));
            Vec::from_iter(wanted.cloned())
        });
        Box::pin(futures::stream::iter(blocks.into_iter().map(Ok)))
    }
}

#[async_trait]
impl Chain for Fake {
    fn validator(&self) -> Hotkey {
        self.0.lock().unwrap().validator.unwrap_or(miner(0))
    }

    fn reader(&self) -> &dyn Blocks {
        self
    }

    async fn subnet(&self, _: u8, _: &[Hotkey]) -> Result<Subnet, ChainError> {
        let scripted = self.0.lock().unwrap().subnets.pop_front();
        if let Some(answer) = scripted {
            return answer;
        }

        let tempo = self.tempo()?;
        let head = self.head();
        let started_at = head - head % tempo;
        let subnet = json!({
            "mechanism": 0,
            "epoch": {"head": head, "started_at": started_at, "tempo": tempo},
            "commit_reveal": false,
            "consensus": "Yuma",
            "owner": miner(0),
            "uids": {},
            "validator": null,
            "mechanisms": 1,
            "version_key": 0,
            "fewest_weights": 1,
        });
        Ok(serde_json::from_value(subnet).unwrap())
    }

    async fn neurons(&self, _: &[u16]) -> Result<BTreeMap<u16, (Hotkey, BlockNumber)>, ChainError> {
        Err(ChainError::ReadTimeout)
    }

    async fn metagraph(&self, _: u8) -> Result<scrutineer_chain::Metagraph, ChainError> {
        Err(ChainError::ReadTimeout)
    }

    async fn hotkeys(&self) -> Result<BTreeSet<Hotkey>, ChainError> {
        Err(ChainError::ReadTimeout)
    }

    async fn commitment_of(
        &self,
        hotkey: Hotkey,
    ) -> Result<Option<(BlockNumber, Vec<u8>)>, ChainError> {
        Ok(self.with_blocks(|blocks| {
            let mut events = blocks.iter().flat_map(|block| &block.commitments);
            let newest = events.rfind(|event| event.hotkey == hotkey);
            newest.map(|event| (event.position.block, event.payload.clone()))
        }))
    }

    async fn commit(&self, payload: &[u8]) -> Result<Position, ChainError> {
        let fault = self.0.lock().unwrap().commit_faults.pop_front();
        match fault {
            None => self.land(payload),
            Some(CommitFault::Lost) => Err(ChainError::Lapsed),
            Some(CommitFault::Unanswered) => {
                self.land(payload)?;
                Err(ChainError::FinalityTimeout)
            }
            Some(CommitFault::Crossed(other)) => {
                self.land(other.as_bytes())?;
                self.land(payload)
            }
        }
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

/// A patch here is the percentage of the baseline's time that its engine takes. Its tokens are its
/// words, parted by `-`, up to a `~`.
#[async_trait]
impl Evaluate for Fake {
    async fn machine(&self, _: &Slot) -> Machine {
        Machine::default()
    }

    async fn take_slot(&self, campaign: &Campaign) -> Result<Slot, Failure> {
        self.0.lock().unwrap().loaded.insert(campaign.id);
        self.call("prepare", b"").map(|_| Slot::default())
    }

    async fn merge(&self, _: &Campaign, merge: Merge<'_>) -> Result<Merged, Failure> {
        let patch = self.call("merge", merge.patch)?;
        let short_form = self.0.lock().unwrap().short_forms.get(&patch).cloned();
        let patch = short_form.unwrap_or(patch);
        Ok(merged(Merge {
            patch: patch.as_bytes(),
            ..merge
        }))
    }

    async fn gate_on(&self, _: &Campaign, _: &[u8], patch: &[u8]) -> Result<Inspection, Failure> {
        let patch = self.call("gate", patch)?;
        let tokens = patch.split('~').next().unwrap();
        let mut sketch = Sketch::default();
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
        // A tree with no change left in it is the baseline.
        let patch = patch.filter(|patch| !patch.is_empty());
        Ok(Image {
            id: self.call("build", patch.unwrap_or(b"100"))?,
            tag: String::new(),
            build_log: String::new(),
        })
    }

    async fn check_build(&self, _: &Campaign, patch: &[u8]) -> Result<(), Failure> {
        self.call("rebuild", patch).map(drop)
    }

    async fn check_imports(&self, _: &Campaign, patch: &[u8]) -> Result<(), Failure> {
        // The time passes here, since each start asks `build` for its image too.
        let build_time = self.0.lock().unwrap().build_time;
        if !build_time.is_zero() {
            tokio::time::sleep(build_time).await;
        }
        self.call("imports", patch).map(drop)
    }

    async fn push(&self, _: &Campaign, image: &Image) -> Result<Option<Pushed>, Failure> {
        self.call("push", image.id.as_bytes()).map(|_| None)
    }

    async fn run_in(&self, _: &Slot, _: &Campaign, job: &Job, _: Option<&[u8]>) -> Report {
        if let Some(release) = self.note_start(job) {
            release.acquire().await.unwrap_err();
        }
        if let Some(start_time) = self.start_time() {
            tokio::time::sleep(start_time).await;
        }
        // A fault of `start` is one tree's, and a fault of `run` is that of every tree with its patch.
        self.call("start", job.image_id.as_bytes())?;
        let micros = self.micros_of(&job.image_id)?;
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
        let verified = job.verify.len() + usize::from(job.verifies_itself);
        Ok(Measurements {
            batches,
            gaps: vec![vec![vec![0.0; 8]; 8]; verified],
            totals: None,
            spent: TimeSpent::default(),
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

/// A tree here is its patches, parted by `+`. Two patches conflict if they have the same second word.
fn merged(merge: Merge<'_>) -> Merged {
    let patch = str::from_utf8(merge.patch).unwrap();
    let base = Vec::from_iter(str::from_utf8(merge.base).unwrap().split_terminator('+'));
    let mut layers = Vec::from_iter(str::from_utf8(merge.onto).unwrap().split_terminator('+'));
    let place_of = |patch: &str| patch.split(['-', '~']).nth(1).map(String::from);

    if layers.iter().any(|it| change_of(it) == change_of(patch)) {
        return Merged::AddsNothing;
    }
    let is_in_one_only = |layer: &&&str| base.contains(layer) != layers.contains(layer);
    let mut differences = base.iter().chain(&layers).filter(is_in_one_only);
    if differences.any(|layer| place_of(layer) == place_of(patch)) {
        return Merged::Conflict("both change the same lines".into());
    }
    layers.push(patch);
    Merged::Tree(layers.join("+").into())
}

/// Patches with the same first two words make the same change, however else they differ.
fn change_of(patch: &str) -> Vec<&str> {
    let tokens = patch.split('~').next().unwrap();
    tokens.split('-').take(2).collect()
}
