//! What one endpoint's connections share: the chain, the endpoint's faults and its rate limit.
//! Switches act on these.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use clap::ValueEnum;
use tokio::sync::{Mutex, watch};

use crate::chain::Chain;
use crate::switch::{Action, EndpointFault, LastingFault};
use crate::{DevnetError, Switch, unix_ms};

/// The ways in which an endpoint falls short of the chain behind it. [`EndpointFault`] sets them.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Faults {
    keeps_blocks: Option<u64>,
    stalls_at: Option<u64>,
    lag: u64,
    finality_every: u64,
    rate_limit: Option<u64>,
    pub retry_after_s: Option<u64>,
    pub is_silent: bool,
    pub is_forbidden: bool,
    pub drops_after_submit: bool,
    pub loses_transactions: bool,
    pub refuses_bodies: bool,
}

impl Faults {
    /// The finalized head, as this endpoint tells it.
    pub fn finalized(&self, chain: &Chain) -> u64 {
        let lagging = chain.finalized().saturating_sub(self.lag);
        let head = lagging.min(self.stalls_at.unwrap_or(u64::MAX));
        head - head % self.finality_every.max(1)
    }

    /// Whether this endpoint has forgotten the state of `block`.
    pub fn has_pruned(&self, block: u64, chain: &Chain) -> bool {
        let age = chain.finalized().saturating_sub(block);
        self.keeps_blocks.is_some_and(|kept| age >= kept)
    }

    /// Switches a fault off, if it is one of an endpoint's.
    fn mend(&mut self, fault: LastingFault) {
        match fault {
            LastingFault::KeepBlocks => self.keeps_blocks = None,
            LastingFault::Stall => self.stalls_at = None,
            LastingFault::Lag => self.lag = 0,
            LastingFault::FinalityEvery => self.finality_every = 0,
            LastingFault::Silent => self.is_silent = false,
            LastingFault::RateLimit => self.rate_limit = None,
            LastingFault::RetryAfter => self.retry_after_s = None,
            LastingFault::Forbid => self.is_forbidden = false,
            LastingFault::DropAfterSubmit => self.drops_after_submit = false,
            LastingFault::LoseTransactions => self.loses_transactions = false,
            LastingFault::RefuseBodies => self.refuses_bodies = false,
            LastingFault::HoldPool
            | LastingFault::LoseReveals
            | LastingFault::FailWeights
            | LastingFault::Bookkeeping => {}
        }
    }
}

/// The second over which the rate limit counts.
struct RateWindow {
    began: Instant,
    requests: u64,
}

impl RateWindow {
    fn starting_now() -> Self {
        Self {
            began: Instant::now(),
            requests: 0,
        }
    }
}

pub(crate) struct EndpointState {
    pub chain: Arc<Mutex<Chain>>,
    pub faults: watch::Sender<Faults>,
    /// Each change drops every socket.
    pub drop_sockets: watch::Sender<()>,
    /// Each change closes every socket as a gateway does for a breach of its policy.
    pub close_sockets: watch::Sender<()>,
    requests: AtomicU64,
    window: std::sync::Mutex<RateWindow>,
}

impl EndpointState {
    pub fn new(chain: Arc<Mutex<Chain>>) -> Self {
        Self {
            chain,
            faults: watch::Sender::new(Faults::default()),
            drop_sockets: watch::Sender::new(()),
            close_sockets: watch::Sender::new(()),
            requests: AtomicU64::new(0),
            window: std::sync::Mutex::new(RateWindow::starting_now()),
        }
    }

    pub fn faults(&self) -> Faults {
        *self.faults.borrow()
    }

    pub fn requests(&self) -> u64 {
        self.requests.load(Ordering::Relaxed)
    }

    /// Counts a request, and says whether the rate limit lets it through.
    pub fn count_and_admit(&self) -> bool {
        self.requests.fetch_add(1, Ordering::Relaxed);

        let mut window = self.window.lock().unwrap_or_else(PoisonError::into_inner);
        if window.began.elapsed() >= Duration::from_secs(1) {
            *window = RateWindow::starting_now();
        }
        window.requests += 1;

        let limit = self.faults().rate_limit;
        limit.is_none_or(|limit| window.requests <= limit)
    }

    /// As [`crate::Endpoint::switch`].
    pub async fn switch(&self, switch: &Switch) -> Result<(), DevnetError> {
        self.wait_until(|chain| chain.best() + 1 >= switch.at_block)
            .await;

        let mut chain = self.chain.lock().await;
        let blocks_to_settle = match switch.action.clone() {
            Action::Endpoint(fault) => {
                self.inject(fault, &chain);
                0
            }
            Action::Mend { faults } => {
                self.mend(&faults, &mut chain);
                0
            }
            Action::Skip { blocks } => {
                return (0..blocks).try_for_each(|_| chain.author_block(unix_ms()));
            }
            Action::Chain(fault) => chain.inject(fault)?,
            Action::Subnet(change) => {
                chain.queue_change(change)?;
                1
            }
        };
        let settled_at = chain.best() + blocks_to_settle;
        drop(chain);

        self.wait_until(|chain| blocks_to_settle == 0 || chain.finalized() >= settled_at)
            .await;
        Ok(())
    }

    async fn wait_until(&self, holds: impl Fn(&Chain) -> bool) {
        let mut new_block = self.chain.lock().await.new_block.subscribe();
        while !holds(&*self.chain.lock().await) {
            if new_block.changed().await.is_err() {
                return;
            }
        }
    }

    /// Switches a fault on.
    fn inject(&self, fault: EndpointFault, chain: &Chain) {
        self.faults.send_modify(|faults| match fault {
            EndpointFault::KeepBlocks { blocks } => faults.keeps_blocks = Some(blocks),
            EndpointFault::Stall { block } => faults.stalls_at = block.or(Some(chain.finalized())),
            EndpointFault::Lag { blocks } => faults.lag = blocks,
            EndpointFault::FinalityEvery { blocks } => faults.finality_every = blocks.get(),
            EndpointFault::Silent => faults.is_silent = true,
            EndpointFault::RateLimit { per_second } => faults.rate_limit = Some(per_second),
            EndpointFault::RetryAfter { seconds } => faults.retry_after_s = Some(seconds),
            EndpointFault::Forbid => faults.is_forbidden = true,
            EndpointFault::CloseSockets => self.close_sockets.send_replace(()),
            EndpointFault::DropSockets => self.drop_sockets.send_replace(()),
            EndpointFault::DropAfterSubmit => faults.drops_after_submit = true,
            EndpointFault::LoseTransactions => faults.loses_transactions = true,
            EndpointFault::RefuseBodies => faults.refuses_bodies = true,
        });
    }

    /// Switches the named faults off, or all of them if none is named.
    fn mend(&self, named: &[LastingFault], chain: &mut Chain) {
        let ended = if named.is_empty() {
            LastingFault::value_variants()
        } else {
            named
        };
        self.faults.send_modify(|faults| {
            for fault in ended {
                faults.mend(*fault);
                chain.mend(*fault);
            }
        });
    }
}
