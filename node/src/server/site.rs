//! What every route has: the ledger, its campaigns, and the node's settings.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::time::Duration;

use axum::http::{HeaderMap, Uri};
use scrutineer_config::{
    BlockNumber, Campaign, CampaignId, Digest, EvidenceSettings, Hotkey, NodeFile, ServerSettings,
    SubmissionId,
};
use scrutineer_evaluator::Settings;
use scrutineer_ledger::{Ledger, LedgerError, RoundBrief};
use scrutineer_protocol::alarm::Alarm;
use scrutineer_protocol::standing::Leader;
use scrutineer_protocol::submission::Submission;
use scrutineer_weights::Score;
use serde::{Deserialize, Serialize};

use super::api::uploads::{SiteStore, Uploads};
use super::error::{ApiError, Result};
use crate::host::clock::unix_ms;
use crate::host::gpus::GpuWatch;
use crate::host::health;
use crate::remote::signed;

/// They hold their connections, of which others need some.
const MOST_STREAMS: usize = 64;
const MOST_STREAMS_OF_ONE_CLIENT: usize = 4;
/// A leader runs in every round, so only void rounds lie between its scores.
const ROUNDS_SEARCHED: u64 = 20;

pub(super) struct Site {
    pub ledger: Arc<Ledger>,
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
    /// False where they go to a fleet.
    pub runs_rounds_here: bool,
    streams: Mutex<Vec<Weak<IpAddr>>>,
    /// With the roster's revision, since a manifest is slow to read.
    campaigns: Mutex<Option<(u64, Vec<Arc<Listed>>)>>,
}

pub(super) type Shared = axum::extract::State<Arc<Site>>;

/// A campaign that the node runs, or once ran.
pub(super) struct Listed {
    pub terms: Arc<Campaign>,
    pub manifest_hash: Digest,
    pub is_in_force: bool,
    pub since_ms: Option<u64>,
    detectable_gain: OnceLock<Option<f64>>,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, utoipa::ToSchema,
)]
#[serde(rename_all = "snake_case")]
pub(super) enum CampaignStatus {
    Open,
    /// Its opening block is still to come.
    Draft,
    Closed,
    /// The node no longer runs it.
    Archived,
}

impl CampaignStatus {
    pub fn name(self) -> &'static str {
        ["open", "draft", "closed", "archived"][self as usize]
    }
}

impl Listed {
    /// The smallest that leads 95 times in 100. It takes a simulation, so it is worked out once.
    pub fn detectable_gain(&self) -> Option<f64> {
        *self
            .detectable_gain
            .get_or_init(|| scrutineer_weights::sensitivity(&self.terms).smallest_gain)
    }

    pub fn status(&self, head: BlockNumber) -> CampaignStatus {
        match () {
            () if !self.is_in_force => CampaignStatus::Archived,
            () if self.terms.is_closed_at(head) => CampaignStatus::Closed,
            () if head < self.terms.opens_at_block => CampaignStatus::Draft,
            () => CampaignStatus::Open,
        }
    }
}

impl Site {
    pub fn new(
        file: &NodeFile,
        settings: ServerSettings,
        ledger: Arc<Ledger>,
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
            runs_rounds_here: file.nomad.is_none(),
            streams: Mutex::default(),
            campaigns: Mutex::default(),
        }
    }

    /// The latest to open comes first.
    pub fn campaigns(&self) -> std::result::Result<Vec<Arc<Listed>>, LedgerError> {
        let (roster, mut known) = (
            self.ledger.roster()?,
            self.campaigns
                .lock()
                .unwrap_or_else(PoisonError::into_inner),
        );
        let revision = roster.as_ref().map_or(0, |roster| roster.revision);
        if let Some((_, campaigns)) = known.as_ref().filter(|(known, _)| *known == revision) {
            return Ok(campaigns.clone());
        }
        let listed = |terms: Campaign| Listed {
            manifest_hash: terms.manifest_hash(),
            detectable_gain: OnceLock::new(),
            is_in_force: roster
                .as_ref()
                .is_none_or(|roster| roster.in_force.contains(&terms.id)),
            since_ms: roster
                .as_ref()
                .and_then(|roster| roster.since_unix_ms.get(&terms.id).copied()),
            terms: terms.into(),
        };
        let mut campaigns = Vec::from_iter(
            self.ledger
                .campaigns()?
                .into_iter()
                .map(listed)
                .map(Arc::new),
        );
        campaigns.sort_by_key(|listed| std::cmp::Reverse(listed.terms.opens_at_block));
        Ok(known.insert((revision, campaigns)).1.clone())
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

    pub fn submission(&self, id: SubmissionId) -> Result<Submission> {
        self.ledger
            .find_submission(id)?
            .ok_or_else(|| ApiError::not_found("submission"))
    }

    pub fn leader(&self, campaign: &Campaign) -> Result<Option<Leader>> {
        Ok(self.ledger.present_leader(campaign)?)
    }

    /// The newest round that scored a leader, and that score.
    pub fn last_score(
        &self,
        campaign: CampaignId,
        leader: SubmissionId,
    ) -> Result<Option<(RoundBrief, Score)>> {
        let recent = self
            .ledger
            .briefs(campaign, 0..ROUNDS_SEARCHED)?
            .rows
            .into_iter();
        Ok(recent
            .filter(|round| round.leader == Some(leader))
            .find_map(|round| round.leader_score().map(|score| (round, score))))
    }

    pub fn alarms(&self) -> std::result::Result<Vec<Alarm>, LedgerError> {
        health::alarms(&self.ledger, &self.data_dir, self.stall_after_s)
    }

    /// A round that a stopped node has left is not running.
    pub fn is_measuring(&self) -> std::result::Result<bool, LedgerError> {
        let mut is_running = false;
        for campaign in self.in_force()? {
            is_running |= self
                .ledger
                .briefs(campaign.id, 0..1)?
                .rows
                .iter()
                .any(|round| round.ended_ms.is_none());
        }
        let idle_ms = unix_ms().saturating_sub(self.ledger.read_at()?.unwrap_or(0));
        Ok(self.runs_rounds_here && is_running && idle_ms <= self.stall_after_s * 1000)
    }

    /// A stream keeps its place for as long as it holds what this returns.
    pub fn place_for_a_stream(&self, client: IpAddr) -> Option<Arc<IpAddr>> {
        let (mut streams, place) = (
            self.streams.lock().unwrap_or_else(PoisonError::into_inner),
            Arc::new(client),
        );
        streams.retain(|stream| stream.strong_count() > 0);
        let own = streams
            .iter()
            .filter_map(Weak::upgrade)
            .filter(|other| *other == place)
            .count();
        (streams.len() < MOST_STREAMS && own < MOST_STREAMS_OF_ONE_CLIENT)
            .then(|| streams.push(Arc::downgrade(&place)))?;
        Some(place)
    }

    /// Who has signed for this very request.
    pub fn pass_holder(&self, uri: &Uri, headers: &HeaderMap) -> Result<Hotkey> {
        let mut servers = vec![self.settings.public_url()];
        servers.extend(
            self.settings
                .listen
                .ip()
                .is_loopback()
                .then(|| format!("http://{}", self.settings.listen)),
        );
        let urls = Vec::from_iter(
            servers
                .iter()
                .map(|server| format!("{server}{}", uri.path())),
        );
        Ok(signed::holder_of_pass(headers, &urls)?)
    }
}
