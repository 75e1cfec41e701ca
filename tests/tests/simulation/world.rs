//! Plays a script: two honest evaluators, a liar, a follower of the first, and a follower of all three.
//! The three evaluators are a panel, or else each is its own lone seat.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex};

use async_trait::async_trait;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use scrutineer::harness::{Node, Ports, Source};
use scrutineer_chain::{Block, Keypair};
use scrutineer_config::{BlockNumber, Campaign, GitCommit, Hotkey, ListedPanel, NodeFile};
use scrutineer_protocol::panel::Alignment;
use serde_json::json;
use tempfile::TempDir;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use crate::chain::{BLOCK, Endpoint, FakeChain, TEMPO};
use crate::host::Host;
use crate::invariants::{self, Outcome};
use crate::script::{CALM, LAST_BEFORE_THE_SEQUEL, Lie, MINERS, Mishap, NODES, Script, miner};
use crate::trees;

pub const HONEST: [usize; 2] = [0, 1];
pub const LIAR: usize = 2;
pub const FOLLOWER_OF_ONE: usize = 3;
pub const FOLLOWER_OF_THREE: usize = 4;
pub const OWNER: u8 = 100;
pub const NEWCOMER: u8 = 101;
/// Far more than any run needs, so that reaching it means that something is stuck.
const LAST_BLOCK: u64 = 2000;
/// For the last rounds to be signed and read, with a pause after a refusal.
const NEWS_BLOCKS: u64 = 8;
/// The least that a manifest allows.
const PATIENCE_BLOCKS: u64 = 30;

static KEYS: LazyLock<[Keypair; NODES]> = LazyLock::new(|| {
    std::array::from_fn(|node| Keypair::from_uri(&format!("//Validator{node}")).unwrap())
});

pub fn hotkey(node: usize) -> Hotkey {
    KEYS[node].hotkey()
}

/// A node's server, which is down with the node.
#[derive(Clone)]
pub struct Served {
    signer: Hotkey,
    node: Arc<Mutex<Option<Node>>>,
    is_forged: bool,
}

#[async_trait]
impl Source for Served {
    async fn read(&self, name: &str, _: usize) -> anyhow::Result<Option<Vec<u8>>> {
        tokio::time::sleep(BLOCK / 25).await;
        let node = self
            .node
            .lock()
            .unwrap()
            .clone()
            .ok_or_else(|| anyhow::anyhow!("connection refused"))?;
        let forge = |file| {
            String::from_utf8(file)
                .unwrap()
                .replacen("\"seed_block\":", "\"seed_block\":1", 1)
                .into()
        };
        Ok(node
            .evidence(self.signer, name)?
            .map(|file| if self.is_forged { forge(file) } else { file }))
    }
}

pub struct Validator {
    pub node: Node,
    pub served: Served,
    pub endpoint: Endpoint,
    file: NodeFile,
    running: Option<JoinHandle<anyhow::Result<()>>>,
    starts: u64,
}

pub struct World<'a> {
    pub script: &'a Script,
    pub campaign: Campaign,
    pub chain: Arc<FakeChain>,
    pub validators: Vec<Validator>,
    began: Instant,
    folder: TempDir,
    /// The block of the sequel's commitment, once that is made.
    sequel_at: Option<u64>,
    /// Every host shares it.
    is_sabotaged: Arc<AtomicBool>,
}

pub async fn play(script: &Script) -> Outcome {
    let mut world = World::new(script);
    for node in 0..NODES {
        world.start(node);
    }
    let mut mishaps = script.mishaps.iter().peekable();
    let mut settled_at = None;
    for block in 2..LAST_BLOCK {
        for tick in 10 * block..10 * (block + 1) {
            while let Some((_, mishap)) = mishaps.next_if(|(due, _)| *due <= tick) {
                world.suffer(*mishap).await;
            }
            tokio::time::sleep(BLOCK / 10).await;
        }
        world.author(block);
        world.lie(block).await;
        for validator in &mut world.validators {
            if let Some(ended) = validator.running.take_if(|task| task.is_finished()) {
                panic!("a daemon stopped: {:?}", ended.await);
            }
        }
        // A retiming may open after a pause, and move a credit. The wait then begins again.
        let calm_from = world.calm_from().filter(|calm| block > *calm);
        let is_at_rest = calm_from.is_some_and(|calm| world.are_the_honest_at_rest(calm));
        settled_at = is_at_rest.then_some(settled_at.unwrap_or(block));
        if let Some(epoch) =
            settled_at.and_then(|since| world.common_epoch_after(since + NEWS_BLOCKS))
            && invariants::has_noticed_the_liar(&world)
        {
            let outcome = invariants::check(&world, epoch).await;
            for node in 0..NODES {
                world.stop(node).await;
            }
            return outcome;
        }
    }
    let alarms = Vec::from_iter(
        world
            .validators
            .iter()
            .map(|validator| validator.node.alarms().unwrap()),
    );
    panic!("it never came to rest (settled at {settled_at:?}): {script:?} {alarms:?}");
}

fn campaign_of(script: &Script) -> Campaign {
    let mut campaign = script.campaign();
    if script.has_a_panel {
        // The liar is listed first, where a careless rule would give it the last word.
        let seats = [LIAR, HONEST[0], HONEST[1]].map(hotkey);
        let mut panel = ListedPanel::new(campaign.opens_at_block, seats.to_vec());
        panel.patience_blocks = PATIENCE_BLOCKS;
        campaign.panels = vec![panel];
    }
    campaign
}

fn node_file(script: &Script, folder: &TempDir, node: usize, data_dir: &str) -> NodeFile {
    let mut file = json!({
        "format": 1, "data_dir": data_dir, "campaigns": ["unread"], "wallet": {"name": "unread"},
        "chain": {
            "endpoint": "ws://127.0.0.1:9",
            "netuid": 1,
            "block_ms": 2 * BLOCK.as_millis() as u64,
        },
        "retiming": {"starts_per_day": script.retiming_starts},
    });
    let followed: &[_] = if node == FOLLOWER_OF_ONE {
        &HONEST[..1]
    } else {
        &[LIAR, HONEST[0], HONEST[1]]
    };
    let peers = followed.iter().map(
        |peer| json!({"hotkey": hotkey(*peer), "urls": [format!("http://peer.invalid/{peer}")]}),
    );
    // So that rounds side by side must come to the same as rounds one by one.
    if node == HONEST[1] {
        file["docker"] = json!({"slots": 3});
    }
    if node > LIAR {
        file["follow"] = json!({"evaluators": Vec::from_iter(peers), "stale_after_blocks": 20});
    }
    NodeFile::parse(&file.to_string(), &folder.path().join("node.json")).unwrap()
}

impl<'a> World<'a> {
    fn new(script: &'a Script) -> Self {
        // In memory, a write that waits for the disk costs nothing.
        let folder = tempfile::tempdir_in("/dev/shm")
            .or_else(|_| tempfile::tempdir())
            .unwrap();
        let chain = Arc::new(FakeChain::default());
        let neurons = [miner(OWNER)]
            .into_iter()
            .chain((0..NODES).map(hotkey))
            .chain((0..MINERS).map(miner));
        chain.state().neurons = neurons.map(|hotkey| (hotkey, 0)).collect();
        (0..2).for_each(|_| chain.author(script.seed, |_| {}));
        let validator = |node: usize| {
            let file = node_file(script, &folder, node, &node.to_string());
            let lie = Some(script.lie).filter(|_| node == LIAR);
            let blind_at = (lie == Some(Lie::Omit)).then_some(script.plays[0].0);
            Validator {
                node: Node::open(&file).unwrap(),
                served: Served {
                    signer: hotkey(node),
                    node: Arc::default(),
                    is_forged: lie == Some(Lie::Forge),
                },
                endpoint: Endpoint {
                    chain: chain.clone(),
                    validator: hotkey(node),
                    is_down: Arc::new(AtomicBool::new(false)),
                    blind_at,
                },
                file,
                running: None,
                starts: 0,
            }
        };
        let validators = (0..NODES).map(validator).collect();
        Self {
            script,
            campaign: campaign_of(script),
            chain,
            validators,
            began: Instant::now(),
            folder,
            sequel_at: None,
            is_sabotaged: Arc::default(),
        }
    }

    /// Any saboteur begins its harm with the sequel, whose races then show it.
    fn author(&mut self, number: u64) {
        let script = self.script;
        let awaits_the_sequel = script.stacks && self.sequel_at.is_none();
        if !awaits_the_sequel || !self.are_the_honest_at_rest(LAST_BEFORE_THE_SEQUEL) {
            let fill = |block: &mut Block| script.fill(&self.campaign, block);
            self.chain.author(script.seed, fill);
            return;
        }

        let base = self.oldest_common_tree();
        let fill = |block: &mut Block| script.add_the_sequel(&self.campaign, base, block);
        self.chain.author(script.seed, fill);
        self.sequel_at = Some(number);
        self.is_sabotaged.store(true, Ordering::Relaxed);
    }

    /// The name of the first winner's tree, or of the baseline if two lone seats differ on that.
    fn oldest_common_tree(&self) -> GitCommit {
        let [one, other] = HONEST.map(|node| {
            let stack = trees::crowned(self, node);
            let first = stack.winners.first().map(|winner| winner.submission);
            stack.tree_of(first).name(&self.campaign)
        });
        if one == other {
            one
        } else {
            self.campaign.engine.baseline_commit
        }
    }

    /// The block after which nothing is submitted and nothing goes wrong. `None` until that is known.
    fn calm_from(&self) -> Option<u64> {
        if !self.script.stacks {
            return Some(CALM);
        }
        self.sequel_at.map(|block| block.max(CALM))
    }

    fn start(&mut self, node: usize) {
        let servers = Vec::from_iter(self.validators.iter().map(|it| it.served.clone()));
        let began = self.began;
        let validator = &mut self.validators[node];
        if validator.running.is_some() {
            return;
        }
        validator.starts += 1;
        let mut rng = ChaCha8Rng::seed_from_u64(self.script.seed);
        rng.set_stream(validator.starts * NODES as u64 + node as u64);
        let host = Arc::new(Host {
            noise: self.script.noise(),
            is_a_liar: node == LIAR,
            is_sabotaged: self.is_sabotaged.clone(),
            rng: rng.into(),
        });
        let ports = Ports {
            chain: Box::new(validator.endpoint.clone()),
            patch_sources: host.clone(),
            evaluator: host,
            clock: Arc::new(move || began.elapsed().as_millis() as u64),
            sources: &|url| {
                Ok(Box::new(
                    servers[url.rsplit('/').next().unwrap().parse::<usize>()?].clone(),
                ))
            },
        };
        let identity = (vec![self.campaign.clone()], KEYS[node].clone());
        let head = BlockNumber(self.chain.head());
        validator.running = Some(tokio::spawn(
            validator
                .node
                .run(&validator.file, identity, head, ports)
                .unwrap(),
        ));
        *validator.served.node.lock().unwrap() = Some(validator.node.clone());
    }

    async fn stop(&mut self, node: usize) {
        *self.validators[node].served.node.lock().unwrap() = None;
        if let Some(task) = self.validators[node].running.take() {
            task.abort();
            assert!(task.await.unwrap_err().is_cancelled());
        }
    }

    async fn suffer(&mut self, mishap: Mishap) {
        match mishap {
            Mishap::Crash(node) => self.stop(node).await,
            Mishap::Restart(node) => self.start(node),
            Mishap::Gap(node) => self.validators[node]
                .endpoint
                .is_down
                .store(true, Ordering::Relaxed),
            Mishap::Reconnect(node) => self.validators[node]
                .endpoint
                .is_down
                .store(false, Ordering::Relaxed),
            Mishap::Deregister(number) => self.chain.replace(miner(number), miner(NEWCOMER)),
        }
    }

    async fn lie(&mut self, block: u64) {
        match self.script.lie {
            Lie::Vanish(from) if block >= from => self.stop(LIAR).await,
            Lie::Fork(at) if block == at => {
                self.stop(LIAR).await;
                let liar = &mut self.validators[LIAR];
                liar.file = node_file(self.script, &self.folder, LIAR, "fork");
                liar.node = Node::open(&liar.file).unwrap();
                self.start(LIAR);
            }
            _ => {}
        }
    }

    fn are_the_honest_at_rest(&self, block: u64) -> bool {
        HONEST.iter().all(|node| self.is_at_rest(*node, block))
    }

    /// Whether it has read `block`, and has nothing left to judge, to report or to take over from the
    /// panel.
    fn is_at_rest(&self, number: usize, block: u64) -> bool {
        let node = &self.validators[number].node;
        if !node.is_settled(&self.campaign, BlockNumber(block)).unwrap() {
            return false;
        }
        let ledger = node.ledger();
        let Some(panel) = ledger.panel(&self.campaign).unwrap() else {
            return false;
        };
        let own = ledger.own_work(&self.campaign, &panel).unwrap();

        let mut measured = own.winners.iter().filter(|it| it.is_measured);
        let has_priced_all = measured.all(|it| {
            let crowned = panel.winner(it.winner.submission);
            let reported = crowned.and_then(|crowned| crowned.prices.get(&hotkey(number)));
            reported == Some(&it.winner.price)
        });
        panel.founding.is_some()
            && own.undecided.is_empty()
            && has_priced_all
            && Alignment::due(self.campaign.id, &panel, &own).is_none()
    }

    /// The honest nodes that know a standing. With no panel, the follower of three has no seat to
    /// follow.
    pub fn weight_setters(&self) -> Vec<usize> {
        let mut nodes = vec![HONEST[0], HONEST[1], FOLLOWER_OF_ONE];
        if self.script.has_a_panel {
            nodes.push(FOLLOWER_OF_THREE);
        }
        nodes
    }

    /// The newest epoch, if it began after `block` and all those have set weights in it.
    fn common_epoch_after(&self, block: u64) -> Option<u64> {
        let epoch = self.chain.head() / TEMPO;
        let sent = &self.chain.state().sent;
        let has_sent = |node| {
            sent.iter()
                .any(|it| it.validator == hotkey(node) && it.computed_at / TEMPO == epoch)
        };
        (epoch * TEMPO > block && self.weight_setters().into_iter().all(has_sent)).then_some(epoch)
    }
}
