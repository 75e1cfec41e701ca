//! What the server may ask of a running node.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use scrutineer_chain::ChainError;
use scrutineer_config::{BlockNumber, Campaign, Hotkey};

use super::ports::Chain;
use super::shared::{Campaigns, ChainTip};
use crate::remote::chain::LiveNode;

pub(super) struct LiveHandles {
    pub tip: ChainTip,
    pub campaigns: Campaigns,
    pub chain: Arc<dyn Chain>,
    pub block_time: Duration,
}

#[async_trait]
impl LiveNode for LiveHandles {
    fn head(&self) -> BlockNumber {
        self.tip.head()
    }

    fn campaigns(&self) -> Vec<Arc<Campaign>> {
        self.campaigns.all()
    }

    fn block_time(&self) -> Duration {
        self.block_time
    }

    async fn hotkeys(&self) -> Result<BTreeSet<Hotkey>, ChainError> {
        self.chain.hotkeys().await
    }
}
