//! What every route has: the ledger, its campaigns, and the node's settings.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::time::Duration;

use axum::http::{HeaderMap, StatusCode, Uri};
use scrutineer_chain::Transfer;
use scrutineer_config::{
    BlockNumber, Campaign, CampaignId, Digest, EvidenceSettings, Hotkey, NodeFile, ServerSettings,
    SubmissionId,
};
use scrutineer_evaluator::Settings;
use scrutineer_ledger::{LedgerError, Reader, RoundBrief};
use scrutineer_protocol::accounts::Day;
use scrutineer_protocol::admission::is_citable_fee;
use scrutineer_protocol::alarm::Alarm;
use scrutineer_protocol::api::campaigns::CampaignStatus;
use scrutineer_protocol::api::speedup::Speedup;
use scrutineer_protocol::lists::Roster;
use scrutineer_protocol::submission::Submission;

use super::capacity::Capacity;
use super::embargo::KnownEmbargo;
use super::error::{ApiError, Result};
use super::holdups::Holdups;
use super::progress::Queue;
use super::remembered::Remembered;
use super::store::SiteStore;
use super::tree_view::Published;
use super::uploads::Uploads;
use crate::host::clock::unix_ms;
use crate::host::gpus::GpuWatch;
use crate::host::health;
use crate::remote::signed;

/// An event stream holds its connection, and other requests need some of those.
const MOST_STREAMS: usize = 64;
const MOST_STREAMS_OF_ONE_CLIENT: usize = 4;

pub(super) struct Site {
    pub ledger: Reader,
    pub settings: ServerSettings,
    pub netuid: u16,
    pub block_time: Duration,
    data_dir: PathBuf,
    stall_after_s: u64,
    /// Tells where logs are.
    pub evaluator: Settings,
    pub evidence: EvidenceSettings,
    pub uploads: Option<Uploads>,
    pub store: SiteStore,
    pub gpus: GpuWatch,
    pub capacity: Capacity,
    /// False where they go to a fleet.
    pub runs_rounds_here: bool,
    /// The client of each open event stream.
    streams: Mutex<Vec<Weak<IpAddr>>>,
    campaigns: Mutex<Option<KnownCampaigns>>,
    /// The last answer of [`Self::citable_fees`], and the block that it is for.
    citable_fees: Mutex<Option<(BlockNumber, Vec<Transfer>)>>,
}

/// A manifest is slow to read, so they are kept until the roster has a new revision.
struct KnownCampaigns {
    revision: u64,
    campaigns: Vec<Arc<Listed>>,
}

pub(super) type Shared = axum::extract::State<Arc<Site>>;

/// A campaign that the node runs, or once ran.
pub(super) struct Listed {
    pub terms: Arc<Campaign>,
    pub manifest_hash: Digest,
    pub is_in_force: bool,
    /// When this node first had it.
    pub since_ms: Option<u64>,
    pub embargo: KnownEmbargo,
    /// Those of its accounts.
    pub days: Remembered<Arc<Vec<Day>>>,
    pub holdups: Remembered<Holdups>,
    pub published: Remembered<Arc<Published>>,
    speedup: Remembered<Speedup>,
    pub queue: Remembered<Arc<Queue>>,
    detectable_gain: OnceLock<Option<f64>>,
}

impl Listed {
    /// In a ledger with no roster, every campaign is in force.
    fn new(terms: Campaign, roster: Option<&Roster>) -> Self {
        Self {
            manifest_hash: terms.manifest_hash(),
            embargo: KnownEmbargo::default(),
            days: Remembered::default(),
            holdups: Remembered::default(),
            published: Remembered::default(),
            speedup: Remembered::default(),
            queue: Remembered::default(),
            detectable_gain: OnceLock::new(),
            is_in_force: roster.is_none_or(|roster| roster.in_force.contains(&terms.id)),
            since_ms: roster.and_then(|roster| roster.since_unix_ms.get(&terms.id).copied()),
            terms: terms.into(),
        }
    }

    /// The smallest that leads 95 times in 100. It takes a simulation, so it is worked out once.
    pub fn detectable_gain(&self) -> Option<f64> {
        *self
            .detectable_gain
            .get_or_init(|| scrutineer_weights::sensitivity(&self.terms).smallest_gain)
    }

    pub fn status(&self, head: BlockNumber) -> CampaignStatus {
        if !self.is_in_force {
            CampaignStatus::Archived
        } else if self.terms.is_closed_at(head) {
            CampaignStatus::Closed
        } else if head < self.terms.opens_at_block {
            CampaignStatus::Draft
        } else {
            CampaignStatus::Open
        }
    }
}

impl Site {
    pub fn new(
        file: &NodeFile,
        settings: ServerSettings,
        ledger: Reader,
        uploads: Option<Uploads>,
    ) -> Self {
        Self {
            ledger,
            settings,
            netuid: file.chain.netuid,
            block_time: Duration::from_millis(file.chain.block_ms),
            data_dir: file.data_dir.clone(),
            stall_after_s: file.chain.stall_after_s,
            evaluator: file.into(),
            evidence: file.evidence.clone(),
            uploads,
            store: SiteStore::of(file),
            gpus: GpuWatch::default(),
            capacity: Capacity::of(file),
            runs_rounds_here: file.nomad.is_none(),
            streams: Mutex::default(),
            campaigns: Mutex::default(),
            citable_fees: Mutex::default(),
        }
    }

    /// The latest to open comes first.
    pub fn campaigns(&self) -> std::result::Result<Vec<Arc<Listed>>, LedgerError> {
        let roster = self.ledger.roster()?;
        let revision = roster.as_ref().map_or(0, |roster| roster.revision);
        let mut known = self
            .campaigns
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = known.as_ref().filter(|known| known.revision == revision) {
            return Ok(known.campaigns.clone());
        }

        let mut campaigns = Vec::new();
        for terms in self.ledger.campaigns()? {
            campaigns.push(Arc::new(Listed::new(terms, roster.as_ref())));
        }
        campaigns.sort_by_key(|listed| std::cmp::Reverse(listed.terms.opens_at_block));
        *known = Some(KnownCampaigns {
            revision,
            campaigns: campaigns.clone(),
        });
        Ok(campaigns)
    }

    pub fn in_force(&self) -> std::result::Result<Vec<Arc<Campaign>>, LedgerError> {
        Ok(self
            .campaigns()?
            .iter()
            .filter(|listed| listed.is_in_force)
            .map(|listed| listed.terms.clone())
            .collect())
    }

    pub fn campaign(&self, id: CampaignId) -> Result<Arc<Listed>> {
        self.campaigns()?
            .into_iter()
            .find(|listed| listed.terms.id == id)
            .ok_or_else(|| ApiError::not_found("campaign"))
    }

    pub fn speedup(&self, listed: &Listed) -> std::result::Result<Speedup, LedgerError> {
        listed.speedup.get_or_read(&self.ledger, || {
            let known = self.campaigns()?;
            let known = Vec::from_iter(known.iter().map(|it| Arc::clone(&it.terms)));
            self.ledger.speedup(&listed.terms, &known)
        })
    }

    /// The transfers that a commitment in `block` could cite in some campaign, used or not. Finding
    /// them reads a day of the chain's transfers, so it is done once for each block.
    pub fn citable_fees(
        &self,
        block: BlockNumber,
    ) -> std::result::Result<Vec<Transfer>, LedgerError> {
        let campaigns = self.in_force()?;
        let mut known = self
            .citable_fees
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if let Some((known_for, fees)) = known.as_ref()
            && *known_for == block
        {
            return Ok(fees.clone());
        }

        let fees = self.ledger.transfers_where(|transfer| {
            campaigns
                .iter()
                .any(|campaign| is_citable_fee(campaign, transfer, block))
        })?;
        *known = Some((block, fees.clone()));
        Ok(fees)
    }

    /// Refuses an id that no campaign has, where an empty list would otherwise be the answer.
    pub fn require_campaign(&self, id: CampaignId) -> Result<()> {
        self.campaign(id).map(drop)
    }

    /// As anyone may see it.
    pub fn submission(&self, id: SubmissionId) -> Result<Submission> {
        let found = self.ledger.find_submission(id)?;
        self.public_submission(found.ok_or_else(|| ApiError::not_found("submission"))?)
    }

    /// The campaign's newest round, if that has not ended.
    pub fn running_round(
        &self,
        campaign: CampaignId,
    ) -> std::result::Result<Option<RoundBrief>, LedgerError> {
        let newest = self.ledger.briefs(campaign, 0..1)?.rows.pop();
        Ok(newest.filter(|round| round.ended_ms.is_none()))
    }

    pub fn alarms(&self) -> std::result::Result<Vec<Alarm>, LedgerError> {
        health::alarms(&self.ledger, &self.data_dir, self.stall_after_s)
    }

    /// Whether this host is timing a round.
    pub fn is_measuring(&self) -> std::result::Result<bool, LedgerError> {
        let mut has_a_running_round = false;
        for campaign in self.in_force()? {
            has_a_running_round |= self.running_round(campaign.id)?.is_some();
        }
        // A round that a stopped node has left is not running.
        let idle_ms = unix_ms().saturating_sub(self.ledger.read_at()?.unwrap_or(0));
        let is_node_alive = idle_ms <= self.stall_after_s * 1000;
        Ok(self.runs_rounds_here && has_a_running_round && is_node_alive)
    }

    /// A stream keeps its place for as long as it holds what this returns.
    pub fn reserve_a_stream(&self, client: IpAddr) -> Option<Arc<IpAddr>> {
        let mut streams = self.streams.lock().unwrap_or_else(PoisonError::into_inner);
        streams.retain(|stream| stream.strong_count() > 0);
        let own = streams
            .iter()
            .filter_map(Weak::upgrade)
            .filter(|other| **other == client)
            .count();
        if streams.len() >= MOST_STREAMS || own >= MOST_STREAMS_OF_ONE_CLIENT {
            return None;
        }

        let place = Arc::new(client);
        streams.push(Arc::downgrade(&place));
        Some(place)
    }

    /// Refuses a validator that a list has added to the campaign, until the notice is over.
    pub fn require_notice_is_over(&self, campaign: CampaignId, validator: Hotkey) -> Result<()> {
        let head = self.ledger.head()?;
        let new_validators = self.ledger.new_validators()?;
        match new_validators.waits_until(campaign, validator, head) {
            None => Ok(()),
            Some(end) => Err(ApiError::new(
                StatusCode::TOO_EARLY,
                format!("a newly listed validator gets no patch before block {end}"),
            )),
        }
    }

    /// Who has signed for this very request.
    pub fn pass_holder(&self, uri: &Uri, headers: &HeaderMap) -> Result<Hotkey> {
        let path = uri.path();
        let mut urls = vec![format!("{}{path}", self.settings.public_url())];
        // A client on this host may go round the proxy, and sign for the socket's own address.
        let listen = self.settings.listen;
        if listen.ip().is_loopback() {
            urls.push(format!("http://{listen}{path}"));
        }
        Ok(signed::holder_of_pass(headers, &urls)?)
    }
}
