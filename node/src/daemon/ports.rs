//! The daemon reaches the chain, the evaluator and the clock only through these, so a test can stand in for each.

use async_trait::async_trait;
use scrutineer_chain::{Block, ChainError, Client, Keypair, Subnet};
use scrutineer_config::{BlockNumber, Campaign, Hotkey, PatchHash};
use scrutineer_evaluator::Evaluator;
use scrutineer_report::{Failure, Image, Job, Report};

pub(crate) type Clock = Box<dyn Fn() -> u64 + Send + Sync>;

pub(crate) fn unix_ms() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as u64)
}

#[async_trait]
pub(crate) trait Chain: Send + Sync {
    fn validator(&self) -> Hotkey;
    async fn finalized_head(&self) -> Result<BlockNumber, ChainError>;
    async fn block(&self, number: BlockNumber) -> Result<Block, ChainError>;
    async fn subnet(&self, hotkeys: &[Hotkey]) -> Result<Subnet, ChainError>;
    async fn hotkey_of(&self, uid: u16) -> Result<Option<Hotkey>, ChainError>;
    /// Timelocked or in the clear, as the subnet demands. Returns the block that includes the call.
    async fn send_weights(
        &self,
        subnet: &Subnet,
        weights: &[(u16, u16)],
        version_key: u64,
        unix_ms: u64,
    ) -> Result<BlockNumber, ChainError>;
}

pub(crate) struct Subtensor {
    pub client: Client,
    pub hotkey: Keypair,
}

#[async_trait]
impl Chain for Subtensor {
    fn validator(&self) -> Hotkey {
        self.hotkey.hotkey()
    }

    async fn finalized_head(&self) -> Result<BlockNumber, ChainError> {
        self.client.finalized_head().await
    }

    async fn block(&self, number: BlockNumber) -> Result<Block, ChainError> {
        self.client.block(number).await
    }

    async fn subnet(&self, hotkeys: &[Hotkey]) -> Result<Subnet, ChainError> {
        self.client.subnet(self.validator(), hotkeys).await
    }

    async fn hotkey_of(&self, uid: u16) -> Result<Option<Hotkey>, ChainError> {
        self.client.hotkey_of(uid).await
    }

    async fn send_weights(
        &self,
        subnet: &Subnet,
        weights: &[(u16, u16)],
        version_key: u64,
        unix_ms: u64,
    ) -> Result<BlockNumber, ChainError> {
        let included = if subnet.commit_reveal {
            self.client.commit_weights(&self.hotkey, weights, version_key, &subnet.epoch, unix_ms).await
        } else {
            self.client.set_weights(&self.hotkey, weights, version_key).await
        };
        included.map(|position| position.block)
    }
}

#[async_trait]
pub(crate) trait Evaluate: Send + Sync {
    async fn fetch(&self, campaign: &Campaign, hotkey: Hotkey, url: &str, hash: PatchHash) -> Result<Vec<u8>, Failure>;
    async fn prepare(&self, campaign: &Campaign) -> Result<(), Failure>;
    async fn gate(&self, campaign: &Campaign, patch: &[u8]) -> Result<Vec<String>, Failure>;
    async fn build(&self, campaign: &Campaign, patch: Option<&[u8]>) -> Result<Image, Failure>;
    async fn run(&self, campaign: &Campaign, job: &Job) -> Report;
    async fn remove_images(&self, keep: &[PatchHash]) -> Result<(), Failure>;
    async fn remove_containers(&self) -> Result<(), Failure>;
}

#[async_trait]
impl Evaluate for Evaluator {
    async fn fetch(&self, campaign: &Campaign, hotkey: Hotkey, url: &str, hash: PatchHash) -> Result<Vec<u8>, Failure> {
        scrutineer_evaluator::fetch_patch(&campaign.intake, hotkey, url, hash).await
    }

    async fn prepare(&self, campaign: &Campaign) -> Result<(), Failure> {
        Evaluator::prepare(self, campaign).await
    }

    async fn gate(&self, campaign: &Campaign, patch: &[u8]) -> Result<Vec<String>, Failure> {
        Evaluator::gate(self, campaign, patch).await
    }

    async fn build(&self, campaign: &Campaign, patch: Option<&[u8]>) -> Result<Image, Failure> {
        Evaluator::build(self, campaign, patch).await
    }

    async fn run(&self, campaign: &Campaign, job: &Job) -> Report {
        Evaluator::run(self, campaign, job).await
    }

    async fn remove_images(&self, keep: &[PatchHash]) -> Result<(), Failure> {
        Evaluator::remove_images(self, keep).await
    }

    async fn remove_containers(&self) -> Result<(), Failure> {
        Evaluator::remove_containers(self).await
    }
}
