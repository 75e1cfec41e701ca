//! The whole daemon, running on the dev chain with a stand-in for the evaluator.

use scrutineer_chain::{Client, Keypair, OnRefusal, PAYLOAD_LIMIT};
use scrutineer_config::ChainSettings;
use scrutineer_devnet::{Devnet, Endpoint, NETUID, NEURONS, Options};
use scrutineer_protocol::alarm::AlarmKind;
use scrutineer_protocol::weight_journal::{WeightRecord, WeightStatus};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use super::*;
use crate::daemon::connect;
use crate::daemon::ports::Subtensor;

const BLOCK_MS: u64 = 80;
pub const BURN: (u16, u16) = (0, 65535);
/// What a leader gets beside the burn, by the default `leader` rule.
pub const LEADERS: u16 = 7282;

/// Each is derived once, since that takes 2,048 rounds of PBKDF2.
pub fn key(uri: &str) -> Keypair {
    static DERIVED: Mutex<BTreeMap<String, Keypair>> = Mutex::new(BTreeMap::new());

    let derive = || Keypair::from_uri(uri).unwrap();
    let mut keys = DERIVED.lock().unwrap();
    keys.entry(uri.to_owned()).or_insert_with(derive).clone()
}

/// It is open from genesis, and its shares do not decay while a test runs.
pub fn open_campaign() -> Campaign {
    let mut campaign = campaign();
    campaign.opens_at_block = BlockNumber(0);
    campaign.fees[0].from_block = BlockNumber(0);
    campaign.emission.decay_blocks = u64::MAX;
    campaign
}

pub struct Live {
    pub devnet: Devnet,
    /// The node's own way to the chain. Miners use another.
    pub endpoint: Endpoint,
    pub miners: Client,
    pub chain_settings: Value,
    pub alarm_settings: AlarmSettings,
    pub campaigns: Vec<Campaign>,
    pub validator: &'static str,
    pub outside: Fake,
    running: Option<Running>,
    dir: tempfile::TempDir,
}

struct Running {
    ledger: Arc<Ledger>,
    /// It owns the daemon.
    task: JoinHandle<()>,
}

impl Live {
    /// Weights are plain, and the first epoch outlasts the test. The node is not started yet.
    pub async fn plain() -> Self {
        Self::plain_with_tempo(50_000).await
    }

    pub async fn plain_with_tempo(tempo: u16) -> Self {
        Self::with(|options| {
            options.commit_reveal = false;
            options.tempo = tempo;
        })
        .await
    }

    pub async fn with(change: impl FnOnce(&mut Options)) -> Self {
        let mut options = Options::default();
        options.block_ms = BLOCK_MS;
        options.tempo = 40;
        change(&mut options);
        let devnet = Devnet::start(options).await.unwrap();

        let mut chain_settings = json!({
            "endpoint": devnet.endpoint(),
            "netuid": NETUID,
            "block_ms": BLOCK_MS,
            "drand": Devnet::drand(),
        });
        let miners = Client::connect(&serde_json::from_value(chain_settings.clone()).unwrap())
            .await
            .unwrap();
        let endpoint = devnet
            .add_endpoint(Options::default().listen)
            .await
            .unwrap();
        chain_settings["endpoint"] = endpoint.url().into();

        Self {
            devnet,
            endpoint,
            miners,
            chain_settings,
            alarm_settings: AlarmSettings::default(),
            campaigns: vec![open_campaign()],
            validator: "//Alice",
            outside: Fake::default(),
            running: None,
            dir: tempfile::tempdir().unwrap(),
        }
    }

    pub async fn start(&mut self) {
        self.start_with(|_| {}).await;
    }

    pub async fn start_with(&mut self, change: impl FnOnce(&mut Daemon)) {
        let mut daemon = self.open_daemon().await;
        change(&mut daemon);

        let ledger = daemon.records.ledger.clone();
        let task = tokio::spawn(async move { daemon.run(std::future::pending()).await.unwrap() });
        self.running = Some(Running { ledger, task });
    }

    pub async fn open_daemon(&self) -> Daemon {
        let settings: ChainSettings = serde_json::from_value(self.chain_settings.clone()).unwrap();
        let mut daemon = daemon(self.dir.path(), &self.outside);
        let known_home = daemon.records.ledger.home().unwrap();
        let client = connect(&settings, known_home, OnRefusal::Fail)
            .await
            .unwrap();

        let home = Home {
            genesis: hex::encode(client.genesis()),
            netuid: NETUID,
        };
        let head = client.finalized_head().await.unwrap();
        adopt(&daemon.records.ledger, &home, &self.campaigns, head).unwrap();
        daemon.campaigns.replace(self.campaigns.clone());

        daemon.chain = Arc::new(Subtensor {
            client,
            hotkey: key(self.validator),
        });
        daemon.block_time = Duration::from_millis(BLOCK_MS);
        daemon.stall_after = Duration::from_secs(settings.stall_after_s);
        daemon.alarms = Alarms::new(
            daemon.records.clone(),
            self.alarm_settings.clone(),
            daemon.chain.validator(),
            daemon.block_time,
        );
        daemon
    }

    /// Every worker is cut off wherever it is.
    pub async fn kill(&mut self) {
        let Running { ledger, task } = self.running.take().unwrap();
        task.abort();
        // The supervisor holds the ledger for each worker until that worker is dropped, so this
        // also waits for their readers, which would keep the next start from opening it.
        while Arc::strong_count(&ledger) > 1 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    pub fn ledger(&self) -> &Reader {
        &self.running.as_ref().unwrap().ledger
    }

    pub async fn switch(&self, switch: &str) {
        self.endpoint
            .switch(&switch.parse().unwrap())
            .await
            .unwrap();
    }

    pub async fn until(&self, what: &str, holds: impl Fn(&Self) -> bool) {
        let began = std::time::Instant::now();
        while !holds(self) {
            let is_in_time = began.elapsed() < Duration::from_secs(90);
            assert!(
                is_in_time,
                "never saw {what}: {:?} {:?} {:?}",
                self.verdicts(),
                self.journal(),
                self.ledger().alarms()
            );
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    pub async fn pass(&self, blocks: u64) {
        let until = BlockNumber(self.miners.finalized_head().await.unwrap().0 + blocks);
        while self.miners.next_head(until).await.unwrap() < until {}
    }

    /// Pays, uploads and commits, to the first campaign.
    pub async fn submit(&self, uid: usize, patch: &str) -> Commitment {
        self.submit_to(&self.campaigns[0], uid, patch).await
    }

    pub async fn submit_to(&self, campaign: &Campaign, uid: usize, patch: &str) -> Commitment {
        let hotkey = key(NEURONS[uid]);
        let payment = self
            .miners
            .transfer(&hotkey, campaign.fees[0].recipient, Rao(500_000_000))
            .await
            .unwrap();
        let commitment = Commitment {
            campaign_id: campaign.id,
            ..commitment(hotkey.hotkey(), patch, payment)
        };
        self.outside
            .0
            .lock()
            .unwrap()
            .pages
            .insert(commitment.retrieval_url.clone(), patch.into());
        self.miners
            .set_commitment(&hotkey, commitment.to_string().as_bytes())
            .await
            .unwrap();
        commitment
    }

    /// So that the node can commit no report in this epoch.
    pub async fn use_up_the_commitment_quota(&self) {
        let hotkey = key(self.validator);
        let filler = [b'x'; PAYLOAD_LIMIT];
        for _ in 0..2 {
            self.miners.set_commitment(&hotkey, &filler).await.unwrap();
        }
    }

    /// Starts with the weights held back, and stops again once `uid` leads.
    pub async fn seat(&mut self, uid: usize) {
        self.start_with(|daemon| daemon.signing = Signing::DryRun)
            .await;
        self.submit(uid, "50").await;
        self.until("a leader", |live| {
            live.ledger().leader(campaign().id).unwrap().is_some()
        })
        .await;
        self.kill().await;
    }

    pub fn verdicts(&self) -> Vec<String> {
        verdicts(self.ledger())
    }

    /// Oldest first.
    pub fn journal(&self) -> Vec<WeightRecord> {
        self.ledger()
            .newest_weights(999)
            .unwrap()
            .into_iter()
            .rev()
            .collect()
    }

    /// Each record's status, or why it failed.
    pub fn statuses(&self) -> Vec<String> {
        let status = |record: &WeightRecord| match &record.status {
            WeightStatus::Failed { why } => why.clone(),
            other => json!(other)["status"].as_str().unwrap().into(),
        };
        self.journal().iter().map(status).collect()
    }

    pub fn alarm(&self, kind: AlarmKind) -> Option<String> {
        self.ledger().alarm(kind).unwrap().map(|alarm| alarm.detail)
    }

    pub async fn expect_alarm(&self, kind: AlarmKind, words: &str) {
        self.until(words, |live| {
            live.alarm(kind)
                .is_some_and(|detail| detail.contains(words))
        })
        .await;
    }

    pub async fn on_chain(&self, mechanism: u8) -> Vec<(u16, u16)> {
        self.miners
            .subnet(mechanism, key(self.validator).hotkey(), &[])
            .await
            .unwrap()
            .validator
            .unwrap()
            .weights
    }

    /// Waits until the node has read back a vector that it makes from now on, then reads the
    /// chain itself.
    pub async fn expect_new_weights(&self, expected: &[(u16, u16)]) {
        self.expect_weights_after(self.journal().len(), 0, expected)
            .await;
    }

    pub async fn expect_weights(&self, expected: &[(u16, u16)]) {
        self.expect_weights_after(0, 0, expected).await;
    }

    pub async fn expect_weights_after(
        &self,
        records: usize,
        mechanism: u8,
        expected: &[(u16, u16)],
    ) {
        let is_it = |record: &WeightRecord| {
            matches!(record.status, WeightStatus::Set { .. })
                && record.mechanism == mechanism
                && record.pairs() == expected
        };
        self.until("the weights", |live| {
            live.journal()[records..].iter().any(is_it)
        })
        .await;
        assert_eq!(self.on_chain(mechanism).await, expected);
    }

    pub async fn send_weights_from_outside(&self, weights: &[(u16, u16)]) -> BlockNumber {
        let hotkey = key(self.validator);
        let subnet = self.miners.subnet(0, hotkey.hotkey(), &[]).await.unwrap();
        self.miners
            .send_weights(&hotkey, &subnet, weights, 0)
            .await
            .unwrap()
            .included()
            .await
            .unwrap()
            .block
    }
}
