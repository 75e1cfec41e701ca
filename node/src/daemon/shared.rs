//! The handles that workers share. Each is cheap to clone, and a worker holds only those it uses.

use std::collections::BTreeSet;
use std::sync::Arc;

use scrutineer_chain::BlockHash;
use scrutineer_config::{BlockNumber, Campaign, CampaignId, Hotkey};
use scrutineer_ledger::{Ledger, LedgerError, Update};
use scrutineer_protocol::evidence::Log;
use scrutineer_protocol::pay;
use scrutineer_protocol::submission::{Event, Submission};
use tokio::sync::watch;

use super::ports::Clock;

/// The ledger, with the clock that dates its writes.
#[derive(Clone)]
pub(super) struct Records {
    pub ledger: Arc<Ledger>,
    pub clock: Clock,
}

impl Records {
    pub fn unix_ms(&self) -> u64 {
        (self.clock)()
    }

    pub fn update(&self) -> Update<'_> {
        self.ledger.update(self.unix_ms())
    }

    /// Appends `events` to the submission's log, and returns once they are on disk.
    pub fn advance(
        &self,
        submission: &mut Submission,
        events: impl IntoIterator<Item = Event>,
    ) -> Result<(), LedgerError> {
        let mut update = self.update();
        update.advance(submission, events)?;
        update.commit()
    }

    pub fn load_log(&self, signer: Hotkey) -> anyhow::Result<Log> {
        let Some(home) = self.ledger.home()? else {
            anyhow::bail!("the ledger names no chain");
        };
        Ok(self.ledger.load_log(signer, home)?)
    }
}

/// The campaigns that the node runs. Only the chain sync changes them, between two blocks.
#[derive(Clone, Default)]
pub(super) struct Campaigns(watch::Sender<Vec<Arc<Campaign>>>);

impl Campaigns {
    pub fn all(&self) -> Vec<Arc<Campaign>> {
        self.0.borrow().clone()
    }

    pub fn get(&self, id: CampaignId) -> Option<Arc<Campaign>> {
        self.0
            .borrow()
            .iter()
            .find(|campaign| campaign.id == id)
            .cloned()
    }

    /// Those in which the campaigns pay.
    pub fn mechanisms(&self) -> BTreeSet<u8> {
        pay::mechanisms(&self.0.borrow())
    }

    pub fn replace(&self, campaigns: Vec<Campaign>) {
        self.0
            .send_replace(campaigns.into_iter().map(Arc::new).collect());
    }

    pub fn changes(&self) -> watch::Receiver<Vec<Arc<Campaign>>> {
        self.0.subscribe()
    }
}

/// How far the chain sync has got.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Tip {
    /// The newest finalized block. It is 0 until the chain has answered.
    pub head: BlockNumber,
    /// The newest block that this process has taken in.
    pub taken: Option<(BlockNumber, BlockHash)>,
}

/// The chain sync moves it, and the other workers count their deadlines by it.
#[derive(Clone, Default)]
pub(super) struct ChainTip(watch::Sender<Tip>);

impl ChainTip {
    pub fn now(&self) -> Tip {
        *self.0.borrow()
    }

    pub fn head(&self) -> BlockNumber {
        self.now().head
    }

    pub fn set_head(&self, head: BlockNumber) {
        self.0.send_if_modified(|tip| {
            let has_moved = tip.head != head;
            tip.head = head;
            has_moved
        });
    }

    pub fn set_taken(&self, block: BlockNumber, hash: BlockHash) {
        self.0.send_modify(|tip| tip.taken = Some((block, hash)));
    }

    pub fn changes(&self) -> watch::Receiver<Tip> {
        self.0.subscribe()
    }
}
