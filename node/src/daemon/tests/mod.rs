//! The workers on a real ledger, stepped by hand, with stand-ins for the chain and the evaluator.

mod audits;
mod backlog;
mod checkpoints;
mod consensus;
mod copies;
mod damage;
mod ended_campaigns;
mod evidence;
mod evidence_pause;
mod evidence_upgrade;
mod fake;
mod faults;
mod fetching;
mod following;
mod forgetting;
mod intake;
mod late_retries;
mod lists;
mod live;
mod logs;
mod new_validators;
mod node;
mod panel;
mod pay;
mod races;
mod release;
mod retention;
mod retimings;
mod shipping;
mod slots;
mod stacking;
mod stops;
mod subnet_changes;
mod supervisor;
mod unloading;
mod waits;
mod weights;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use futures::stream::BoxStream;
use scrutineer_chain::{Block, ChainError, Commitment, CommitmentEvent, Subnet, Transfer};
use scrutineer_config::{
    Account, AlarmSettings, BlockNumber, Campaign, CampaignId, Digest, Hotkey, PatchHash, Position,
    Rao, RetimingSettings,
};
use scrutineer_evaluator::Slot;
use scrutineer_ledger::{Ledger, Reader};
use scrutineer_protocol::home::Home;
use scrutineer_protocol::round::{Machine, Round};
use scrutineer_protocol::submission::Event;
use scrutineer_report::{
    Arrival, Batch, Failure, Image, Inspection, Job, Measurements, Pushed, Reason, Report,
    RequestSample, Sequence, Sketch, TimeSpent,
};
use scrutineer_weights::Winner;
use serde_json::json;
use tokio::sync::Semaphore;

use self::fake::Fake;
use self::node::Node;
use super::alarms::Alarms;
use super::cleanup::logs::LogCleanup;
use super::evaluation::{Duty, Evaluation};
use super::fetcher::Fetcher;
use super::ports::{Chain, Clock, Fetch, Inclusion};
use super::shared::{ChainTip, Records};
use super::start_error::StartError;
use super::worker::{Activity, Worker};
use super::{Daemon, Signing, adopt};
use crate::host::run_lock::RunLock;
use crate::remote::chain::Blocks;
use crate::runner::Evaluate;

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

/// Each block's is its own, and the same on every stand-in chain.
fn hash_of(block: BlockNumber) -> [u8; 32] {
    Digest::of(block.0.to_le_bytes()).0
}

/// `None` sets no limit.
fn retiming_limit(starts_per_day: Option<u32>) -> RetimingSettings {
    let mut settings = RetimingSettings::default();
    settings.starts_per_day = starts_per_day;
    settings
}

/// Its clock stands at 0. It times no winner again, so its rounds are all races.
fn daemon(data_dir: &Path, outside: &Fake) -> Daemon {
    daemon_with_clock(data_dir, outside, Arc::new(|| 0))
}

fn daemon_with_clock(data_dir: &Path, outside: &Fake, clock: Clock) -> Daemon {
    let ledger = Arc::new(Ledger::open(data_dir).unwrap());
    let records = Records { ledger, clock };
    let block_time = Duration::ZERO;
    let alarms = Alarms::new(
        records.clone(),
        AlarmSettings::default(),
        outside.validator(),
        block_time,
    );
    let log_cleanup = LogCleanup {
        ledger: records.ledger.clone(),
        folder: data_dir.join("logs"),
        settings: Default::default(),
    };
    Daemon {
        records,
        campaigns: Default::default(),
        tip: Default::default(),
        alarms,
        chain: Arc::new(outside.clone()),
        patch_sources: Arc::new(outside.clone()),
        evaluator: Arc::new(outside.clone()),
        hotkey: live::key("//Alice"),
        signing: Signing::On,
        block_time,
        stall_after: Duration::MAX,
        subscription: None,
        weights: Default::default(),
        run_lock: Arc::new(RunLock::open(data_dir).unwrap()),
        mirror: None,
        log_cleanup,
        retention: None,
        retiming: retiming_limit(Some(0)),
        following: None,
        slots: 1,
        builds_apart: false,
        fleet: None,
        driven: Default::default(),
    }
}

/// Takes in every block that the chain has.
async fn catch_up(daemon: &Daemon) {
    let mut chain_sync = daemon.chain_sync();
    while chain_sync.step().await.unwrap() == Activity::Busy {}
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
fn verdicts(ledger: &Reader) -> Vec<String> {
    let newest_first = ledger.newest_submissions(100).unwrap();
    newest_first
        .iter()
        .rev()
        .map(|submission| verdict(submission.last()))
        .collect()
}

fn verdict(last: &Event) -> String {
    match last.failure() {
        Some(failure) => failure.reason.to_string(),
        None => last.state(),
    }
}
