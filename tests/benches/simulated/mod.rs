//! The real daemon and ledger, on the simulation's chain and host.

#[path = "../../tests/simulation/chain.rs"]
mod chain;
#[path = "../../tests/simulation/host.rs"]
mod host;
#[path = "../../tests/simulation/script.rs"]
mod script;

use std::path::Path;
use std::sync::Arc;

pub use chain::BLOCK;
use chain::{Endpoint, FakeChain};
use rand::SeedableRng;
use script::{Play, Script, miner};
use scrutineer::harness::{Node, Ports};
use scrutineer_chain::Keypair;
use scrutineer_config::{BlockNumber, Campaign, NodeFile};
use scrutineer_tests::merged;
use serde_json::{Value, json};

/// A round that takes longer has hung. Retimings may fill a few hundred blocks.
const PATIENCE_BLOCKS: u64 = 5000;
/// Nothing is sent this close to a campaign's end, so that every round ends while it still pays.
const QUIET_BLOCKS: u64 = 50;
/// The node never lags this far.
const BLOCKS_WITH_REPORTS: u64 = 500;

pub fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap()
}

pub struct Validator {
    node: Node,
    chain: Arc<FakeChain>,
    campaigns: Vec<Campaign>,
}

impl Validator {
    /// It runs a campaign for each of `terms`, which open in that order.
    pub fn start(
        folder: &Path,
        terms: Vec<Value>,
        settings: Value,
        clock: impl Fn() -> u64 + Send + Sync + 'static,
    ) -> Self {
        let script = Script::of(0);
        let campaigns = Vec::from_iter(terms.into_iter().map(|it| campaign_with(&script, it)));
        let file = write_node_file(folder, settings);
        let key = Keypair::from_uri("//Alice").unwrap();

        let chain = Arc::new(FakeChain::default());
        chain.state().neurons = vec![(key.hotkey(), 0), (miner(0), 0)];
        for _ in 0..3 {
            chain.author(0, |_| {});
        }

        let rng = rand_chacha::ChaCha8Rng::seed_from_u64(0).into();
        let host = Arc::new(host::Host {
            noise: script.noise(),
            is_a_liar: false,
            is_sabotaged: Arc::default(),
            rng,
        });
        let endpoint = Endpoint {
            chain: chain.clone(),
            validator: key.hotkey(),
            is_down: Arc::default(),
            blind_at: None,
        };
        let sources = &|_: &str| unreachable!("it follows nobody");
        let ports = Ports {
            chain: Box::new(endpoint),
            patch_sources: host.clone(),
            evaluator: host,
            clock: Arc::new(clock),
            sources,
        };

        let node = Node::open(&file).unwrap().at_a_pace_of(BLOCK);
        let daemon = node.run(&file, (campaigns.clone(), key), BlockNumber(0), ports);
        tokio::spawn(daemon.unwrap());
        Self {
            node,
            chain,
            campaigns,
        }
    }

    pub fn head(&self) -> u64 {
        self.chain.head()
    }

    /// A patch for each of these shares of the baseline's time, in one block. Returns when all
    /// have verdicts, and no retiming runs.
    pub async fn submit(&self, times: &[f64]) {
        while self.is_about_to_close(self.head() + 1) {
            self.let_a_block_pass().await;
        }
        let block = self.head() + 1;
        let campaign = self.campaign_at(block);

        // Too little to tell in a timing, and enough to make each patch a new one.
        let nudge = block as f64 * 1e-12;
        let plays = times
            .iter()
            .map(|time| (block, 0, Play::Honest(time + nudge)))
            .collect();
        let script = Script {
            plays,
            ..Script::of(0)
        };
        self.chain.author(0, |block| script.fill(campaign, block));

        while !self.node.is_settled(campaign, BlockNumber(block)).unwrap() {
            assert!(
                self.head() < block + PATIENCE_BLOCKS,
                "block {block} has no verdicts; the alarms are {:?}",
                self.node.alarms()
            );
            self.let_a_block_pass().await;
        }

        // The chain shares the process, and so the memory that is measured.
        let mut state = self.chain.state();
        let read = &mut state.blocks[block as usize];
        read.commitments = Default::default();
        read.transfers = Default::default();
    }

    fn campaign_at(&self, block: u64) -> &Campaign {
        let mut campaigns = self.campaigns.iter();
        let newest = campaigns.rfind(|it| it.opens_at_block.0 <= block).unwrap();
        assert!(
            !newest.is_closed_at(BlockNumber(block - 1)),
            "the campaigns have run out at block {block}"
        );
        newest
    }

    fn is_about_to_close(&self, block: u64) -> bool {
        let campaign = self.campaign_at(block);
        campaign.is_closed_at(BlockNumber(block + QUIET_BLOCKS))
    }

    /// Until the last verdict is signed.
    pub async fn settle(&self) {
        for _ in 0..10 {
            self.let_a_block_pass().await;
        }
    }

    /// Those of the chain, which keeps each one.
    pub fn bytes_of_blocks(&self) -> usize {
        let state = &mut *self.chain.state();
        state.sent.clear();
        size_of_val(&state.blocks[..])
    }

    async fn let_a_block_pass(&self) {
        tokio::time::sleep(BLOCK).await;
        self.chain.author(0, |_| {});

        // The node's reports would otherwise count as its memory.
        if let Some(long_read) = self.head().checked_sub(BLOCKS_WITH_REPORTS) {
            self.chain.state().blocks[long_read as usize].commitments = Vec::new();
        }
    }
}

fn campaign_with(script: &Script, terms: Value) -> Campaign {
    let manifest = merged(json!(script.campaign()), terms);
    Campaign::parse(&manifest.to_string(), "bench".as_ref()).unwrap()
}

fn write_node_file(folder: &Path, settings: Value) -> NodeFile {
    let block_ms = BLOCK.as_millis() as u64;
    let required = json!({
        "format": 1,
        "data_dir": "data",
        "campaigns": ["unread"],
        "wallet": {"name": "unread"},
        "chain": {"endpoint": "ws://127.0.0.1:9", "netuid": 1, "block_ms": block_ms},
    });
    let path = folder.join("node.json");
    std::fs::write(&path, merged(required, settings).to_string()).unwrap();
    NodeFile::load(&path).unwrap()
}
