//! The validator: workers, each named for its job, under one supervisor.
//!
//! They share the ledger, the chain's tip and, in a follower, its view of each peer. Each stage of
//! a submission belongs to one worker, so no two ever write the same record.

mod alarms;
mod announcement;
mod assembly;
mod chain_sync;
mod cleanup;
mod evaluation;
mod evidence_pause;
mod evidence_signer;
mod fetcher;
mod following;
#[cfg(feature = "harness")]
pub mod harness;
mod live_node;
mod mirror;
mod next_retiming;
mod panel;
mod ports;
mod roster;
mod sealed_rounds;
mod shared;
mod start_error;
mod startup;
mod stored_patches;
mod subnet_watch;
mod supervisor;
#[cfg(test)]
mod tests;
mod weight_setter;
mod worker;
mod write_check;

use std::sync::Arc;
use std::time::Duration;

use scrutineer_chain::Keypair;
use scrutineer_config::{RetimingSettings, WeightSettings};
use scrutineer_ledger::Reader;

use self::alarms::Alarms;
pub(crate) use self::announcement::{AlarmState, Announcement};
use self::chain_sync::lists::Subscription;
use self::cleanup::logs::LogCleanup;
use self::cleanup::retention::RetentionPlan;
use self::evaluation::Driven;
use self::following::Following;
use self::live_node::LiveHandles;
pub(crate) use self::mirror::{WouldFork, mirror_ends_with_ledger};
use self::ports::Chain;
pub(crate) use self::ports::Fetch;
pub(crate) use self::roster::{adopt, in_force};
use self::shared::{Campaigns, ChainTip, Records};
pub(crate) use self::startup::connect;
pub(crate) use self::weight_setter::NoBurn;
use crate::host::run_lock::RunLock;
use crate::remote::chain::LiveNode;
use crate::remote::store::Store;
use crate::runner::Evaluate;
use crate::runner::fleet::Fleet;

/// All that the workers are made from. `startup` fills it in, and `assembly` hands each worker its
/// part. No worker sees the whole.
pub(crate) struct Daemon {
    records: Records,
    campaigns: Campaigns,
    tip: ChainTip,
    alarms: Alarms,
    chain: Arc<dyn Chain>,
    patch_sources: Arc<dyn Fetch>,
    evaluator: Arc<dyn Evaluate>,
    /// It signs the evidence.
    hotkey: Keypair,
    signing: Signing,
    block_time: Duration,
    stall_after: Duration,
    /// `None` unless the node file has `campaigns_from`.
    subscription: Option<Arc<Subscription>>,
    weights: WeightSettings,
    retiming: RetimingSettings,
    run_lock: Arc<RunLock>,
    mirror: Option<Store>,
    log_cleanup: LogCleanup,
    retention: Option<RetentionPlan>,
    /// `None` for a node that judges for itself.
    following: Option<Arc<Following>>,
    /// The most rounds that run side by side.
    slots: usize,
    /// Whether builds have a worker of their own, and run beside rounds.
    builds_apart: bool,
    /// `None` where rounds run on this host.
    fleet: Option<Arc<Fleet>>,
    driven: Arc<Driven>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Signing {
    On,
    /// Each epoch's vector is logged, and neither journalled nor signed. Nor is any evidence
    /// signed.
    DryRun,
}

impl Daemon {
    pub fn ledger(&self) -> Reader {
        self.records.ledger.reader()
    }

    pub fn live_node(&self) -> Arc<dyn LiveNode> {
        Arc::new(LiveHandles {
            tip: self.tip.clone(),
            campaigns: self.campaigns.clone(),
            chain: self.chain.clone(),
            block_time: self.block_time,
        })
    }

    /// A follower runs them only if it audits.
    fn runs_engines(&self) -> bool {
        self.following
            .as_ref()
            .is_none_or(|following| following.sampler.is_some())
    }

    /// How many starts a day each campaign's retimings may have. A follower judges nothing.
    fn retiming_starts_per_day(&self) -> Option<u32> {
        match self.following {
            Some(_) => Some(0),
            None => self.retiming.starts_per_day,
        }
    }

    /// Whether it commits reports, in the campaigns where it has a seat.
    fn reports(&self) -> bool {
        self.signing == Signing::On && self.following.is_none()
    }

    /// Whether it signs evidence of what it measures.
    fn attests(&self) -> bool {
        self.signing == Signing::On && self.runs_engines()
    }
}
