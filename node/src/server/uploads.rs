//! Who may upload a patch, how often, and how much. The routes are in `api/uploads.rs`.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::sync::Arc;

use axum::http::StatusCode;
use governor::{DefaultKeyedRateLimiter, Quota};
use scrutineer_chain::ChainError;
use scrutineer_config::{BlockNumber, Campaign, Hotkey, NodeFile};
use scrutineer_ledger::Reader;
use tokio::runtime::Handle;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::error::{ApiError, Result};
use crate::remote::chain::LiveNode;
use crate::remote::signed::{UploadRequest, network_name};
use crate::remote::store::{Store, UploadKey};

const MOST_UPLOADS_OF_ONE_HOTKEY: usize = 1000;
/// Strangers must not be able to spend the node's requests to the chain.
const BLOCKS_BETWEEN_LOOKS: u32 = 2;
/// For how long a hotkey that was seen to be registered is taken to be so still.
const BLOCKS_OF_TRUST: u32 = 100;

/// An upload takes two requests, and a hotkey's hourly limit counts each kind apart.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Step {
    Authorise,
    Write,
}

pub(super) struct Uploads {
    pub store: Store,
    pub network: String,
    pub netuid: u16,
    ledger: Reader,
    node: Arc<dyn LiveNode>,
    /// The node's. A socket to the chain must not come to live on the server's thread.
    runtime: Handle,
    per_hour: u32,
    stored_mib: u32,
    rates: DefaultKeyedRateLimiter<(Hotkey, Step)>,
    registered: Mutex<Registered>,
}

/// The subnet's hotkeys, as the chain last gave them.
#[derive(Default)]
struct Registered {
    asked_at: Option<Instant>,
    hotkeys: BTreeSet<Hotkey>,
}

impl Uploads {
    /// It must be called on the node's runtime.
    pub fn new(file: &NodeFile, ledger: &Reader, node: Arc<dyn LiveNode>) -> anyhow::Result<Self> {
        let genesis_hex = ledger.home()?.map(|home| home.genesis).unwrap_or_default();
        let mut genesis = [0; 32];
        hex::decode_to_slice(genesis_hex, &mut genesis)?;

        let per_hour = file.uploads.per_hour;
        let quota = Quota::per_hour(NonZeroU32::new(per_hour).unwrap_or(NonZeroU32::MIN));
        Ok(Self {
            store: Store::of_node(file)?,
            network: network_name(genesis).into(),
            netuid: file.chain.netuid,
            ledger: ledger.clone(),
            node,
            runtime: Handle::current(),
            per_hour,
            stored_mib: file.uploads.stored_mib,
            rates: DefaultKeyedRateLimiter::keyed(quota),
            registered: Mutex::default(),
        })
    }

    /// Checks a request, and counts it against its hotkey's rate. The patch would be at `url`.
    pub async fn admit(&self, request: &UploadRequest, url: &str, step: Step) -> Result<()> {
        if request.network != self.network || request.netuid != self.netuid {
            return Err(ApiError::invalid(format!(
                "this node is on subnet {} of the network `{}`",
                self.netuid, self.network
            )));
        }
        request.check()?;
        self.check_campaign(request, url)?;
        if !self.is_registered(request.hotkey).await? {
            return Err(ApiError::forbidden(
                "the hotkey is not registered on the subnet",
            ));
        }

        // Last, so that only a hotkey's own good requests use up its rate.
        self.rates.check_key(&(request.hotkey, step)).map_err(|_| {
            let why = format!("a hotkey has {} uploads an hour", self.per_hour);
            ApiError::new(StatusCode::TOO_MANY_REQUESTS, why)
        })
    }

    /// Checks that the hotkey may store so many more bytes in the campaign.
    pub async fn check_room(&self, key: UploadKey, bytes: usize) -> Result<()> {
        let sizes = self.store.sizes(&key.folder()).await?;
        let total = sizes.iter().sum::<u64>() + bytes as u64;
        let most_bytes = u64::from(self.stored_mib) << 20;
        if sizes.len() >= MOST_UPLOADS_OF_ONE_HOTKEY || total > most_bytes {
            return Err(ApiError::forbidden(format!(
                "a hotkey may store {MOST_UPLOADS_OF_ONE_HOTKEY} uploads and {} MiB in one \
                 campaign",
                self.stored_mib
            )));
        }
        Ok(())
    }

    /// Checks that the campaign would take a patch from this hotkey at `url`.
    fn check_campaign(&self, request: &UploadRequest, url: &str) -> Result<()> {
        let campaign = self
            .node
            .campaigns()
            .into_iter()
            .find(|campaign| campaign.id == request.campaign_id)
            .ok_or_else(|| ApiError::not_found("campaign"))?;
        let head = self.node.head();

        if !takes_uploads_at(&campaign, head) {
            return Err(ApiError::conflict("the campaign is not open"));
        }
        if campaign.intake.check_url(url, request.hotkey).is_err() {
            return Err(ApiError::conflict(
                "the campaign does not allow patches on this node",
            ));
        }
        if self.ledger.is_subnet_replaced()? {
            return Err(ApiError::conflict("the campaign's subnet was removed"));
        }
        let swaps = self.ledger.swaps()?;
        if let Some(ban) = swaps.ban_on(&campaign, request.hotkey, head) {
            return Err(ApiError::forbidden(format!(
                "the hotkey is banned: {}",
                ban.reason
            )));
        }
        Ok(())
    }

    async fn is_registered(&self, hotkey: Hotkey) -> Result<bool> {
        // The lock is held while the chain is asked, so that requests share one answer.
        let mut registered = self.registered.lock().await;
        let blocks = if registered.hotkeys.contains(&hotkey) {
            BLOCKS_OF_TRUST
        } else {
            BLOCKS_BETWEEN_LOOKS
        };
        let lifetime = self.node.block_time() * blocks;
        if registered
            .asked_at
            .is_none_or(|time| time.elapsed() > lifetime)
        {
            registered.asked_at = Some(Instant::now());
            registered.hotkeys = self.ask_for_hotkeys().await?;
        }

        // A subnet always has its owner, so an empty set means that the last look failed.
        if registered.hotkeys.is_empty() {
            return Err(ChainError::ReadTimeout.into());
        }
        Ok(registered.hotkeys.contains(&hotkey))
    }

    async fn ask_for_hotkeys(&self) -> Result<BTreeSet<Hotkey>> {
        let node = self.node.clone();
        let task = self.runtime.spawn(async move { node.hotkeys().await });
        let hotkeys = task
            .await
            .map_err(|error| ApiError::unavailable("chain", error))?;
        Ok(hotkeys?)
    }
}

fn takes_uploads_at(campaign: &Campaign, head: BlockNumber) -> bool {
    let has_opened = head.next() >= campaign.opens_at_block;
    // A payment from before the closing may still need a patch at a new URL.
    has_opened && !campaign.has_ended_at(head)
}
