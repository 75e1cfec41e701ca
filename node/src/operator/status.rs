//! `scrutineer status`: what the ledger holds.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::path::Path;

use scrutineer_config::{
    Ban, BlockNumber, Campaign, CampaignId, Digest, Fee, Hotkey, NodeFile, SubmissionId,
};
use scrutineer_ledger::{LedgerError, Reader};
use scrutineer_protocol::alarm::Alarm;
use scrutineer_protocol::api::accounts::Accounts;
use scrutineer_protocol::api::panels::{PanelView, VerdictView};
use scrutineer_protocol::api::rounds::RoundKind;
use scrutineer_protocol::api::speedup::Speedup;
use scrutineer_protocol::api::stacking::RacedOn;
use scrutineer_protocol::evidence::Dispute;
use scrutineer_protocol::round::{Round, RoundStatus};
use scrutineer_protocol::standing::{Leader, Standing};
use scrutineer_protocol::submission::Submission;
use scrutineer_protocol::swaps::Swaps;
use scrutineer_protocol::weight_journal::{WeightRecord, WeightStatus};
use scrutineer_report::Reason;
use scrutineer_weights::{CreditStatus, Decision, Outcome, Purpose, Race};
use serde::Serialize;

use super::load_node_file;
use super::stacking::StackingStatus;
use super::submission_view::SubmissionView;
use crate::daemon::in_force;
use crate::host::errors::CommandError;
use crate::host::health;

/// The most that a list shows.
const ROWS: usize = 200;

/// Submissions, rounds and weights are the newest ones, listed oldest first.
#[derive(Serialize)]
pub(crate) struct Status {
    pub health: Health,
    pub alarms: Vec<Alarm>,
    pub next_block: BlockNumber,
    /// The first of those that wait for a verdict.
    pub queue: Vec<SubmissionId>,
    #[serde(skip)]
    pub queue_length: usize,
    pub evidence: Vec<EvidenceStatus>,
    pub campaigns: Vec<CampaignStatus>,
    pub submissions: Vec<SubmissionView>,
    pub weights: Vec<WeightRecord>,
    #[serde(skip)]
    pub is_follower: bool,
    #[serde(skip)]
    pub block_ms: u64,
}

impl Status {
    /// For each mechanism, the newest weights that the chain was seen to show.
    pub fn last_read_back(&self) -> Vec<&WeightRecord> {
        let mut by_mechanism = BTreeMap::new();
        for record in &self.weights {
            if matches!(record.status, WeightStatus::Set { .. }) {
                by_mechanism.insert(record.mechanism, record);
            }
        }
        by_mechanism.into_values().collect()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Health {
    Green,
    /// An alarm stands.
    Red,
}

impl Display for Health {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// How much the ledger has of one signer's evidence.
#[derive(Serialize)]
pub(crate) struct EvidenceStatus {
    pub signer: Hotkey,
    #[serde(rename = "own")]
    pub is_own: bool,
    pub bundles: u64,
    pub rounds: u64,
    pub next_block: Option<BlockNumber>,
    pub audits: u64,
    pub disputes: Vec<Dispute>,
}

#[derive(Serialize)]
pub(crate) struct CampaignStatus {
    pub id: CampaignId,
    pub name: String,
    pub manifest_hash: Digest,
    pub opens_at_block: BlockNumber,
    pub closes_at_block: Option<BlockNumber>,
    pub pays_until_block: Option<BlockNumber>,
    pub fees: Vec<Fee>,
    pub bans: Vec<Ban>,
    pub leader: Option<Leader>,
    #[serde(skip)]
    pub is_leader_banned: bool,
    pub credits: Vec<CreditView>,
    pub rounds: Vec<RoundView>,
    /// By the node's own rounds, which may be ahead of the panel.
    pub own_leader: Option<Leader>,
    #[serde(skip)]
    pub judges_alone: bool,
    /// `None` until the node has joined it.
    pub panel: Option<PanelView>,
    pub verdicts: Vec<VerdictView>,
    pub speedup: Speedup,
    pub accounts: Accounts,
    /// `None` where gains do not stack.
    pub stacking: Option<StackingStatus>,
}

#[derive(Serialize)]
pub(crate) struct CreditView {
    pub submission: SubmissionId,
    pub hotkey: Hotkey,
    pub credit: f64,
    /// By the node's own rounds. `None` on a follower.
    pub own_credit: Option<f64>,
    /// `None` on a follower, and until the campaign's first race has ended.
    pub status: Option<CreditStatus>,
}

#[derive(Serialize)]
pub(crate) struct RoundView {
    pub id: String,
    pub ordinal: u64,
    pub kind: RoundKind,
    /// The winner that a retiming times again.
    pub retimes: Option<SubmissionId>,
    pub status: RoundStatus,
    pub void_reason: Option<Reason>,
    pub overtaken: bool,
    pub seed_block: BlockNumber,
    pub engine_starts: usize,
    pub baseline_drift: Option<f64>,
    pub outcomes: BTreeMap<SubmissionId, Outcome>,
    /// The races that are decided.
    pub confirmations: Vec<Race>,
    /// By challenger. It is empty where gains do not stack.
    pub trees: BTreeMap<SubmissionId, RacedOn>,
}

impl RoundView {
    fn of(round: Round) -> Self {
        let retimes = match round.entrants.purpose {
            Purpose::Retiming(retiming) => Some(retiming.winner),
            Purpose::Race(_) | Purpose::Screen => None,
        };
        let mut decided = round.judgement.races.clone();
        decided.retain(|race| race.decision != Decision::Open);
        let challengers = round.entrants.challengers.iter();
        let trees = challengers.filter_map(|it| Some((it.id, RacedOn::of(&round, it.id)?)));
        let trees = BTreeMap::from_iter(trees);

        Self {
            id: round.id(),
            ordinal: round.ordinal,
            kind: RoundKind::of(round.entrants.purpose),
            retimes,
            status: round.status(),
            void_reason: round.void_reason(),
            overtaken: round.phase.speed_to_beat().is_some(),
            seed_block: round.seed_block,
            engine_starts: round.steps.len(),
            baseline_drift: round.judgement.drift,
            outcomes: round.judgement.outcomes,
            confirmations: decided,
            trees,
        }
    }
}

pub(crate) fn status(config: &Path) -> Result<Status, CommandError> {
    let file = load_node_file(config)?;
    let own_campaigns = file.load_campaigns().map_err(CommandError::bad_input)?;
    let ledger = Reader::open(&file.data_dir)?;
    let listed = in_force(&file, own_campaigns, &ledger)?;

    let next_block = ledger.cursor()?.unwrap_or_default();
    let alarms = health::alarms(&ledger, &file.data_dir, file.chain.stall_after_s)?;
    let health = if alarms.is_empty() {
        Health::Green
    } else {
        Health::Red
    };
    let queue = ledger.open_submissions()?;
    let evidence = evidence_statuses(&ledger, &file)?;

    let swaps = ledger.swaps()?;
    let mut campaigns = Vec::new();
    for campaign in &listed {
        let status = campaign_status(&ledger, campaign, &queue, &swaps, next_block)?;
        campaigns.push(status);
    }

    let submissions = ledger.newest_submissions(ROWS)?;
    let mut weights = ledger.newest_weights(ROWS)?;
    weights.reverse();

    Ok(Status {
        health,
        alarms,
        next_block,
        queue: queue.iter().take(ROWS).map(|waiting| waiting.id).collect(),
        queue_length: queue.len(),
        evidence,
        campaigns,
        submissions: submissions.iter().rev().map(SubmissionView::of).collect(),
        weights,
        is_follower: file.follow.is_some(),
        block_ms: file.chain.block_ms,
    })
}

/// The node's own evidence first, then that of the peers which it follows.
fn evidence_statuses(ledger: &Reader, file: &NodeFile) -> Result<Vec<EvidenceStatus>, LedgerError> {
    let own = ledger.evidence_signer()?.filter(|_| file.runs_engines());
    let mut signers = Vec::from_iter(own);
    if let Some(follow) = &file.follow {
        let peers = follow.evaluators.iter().chain(&follow.auditors);
        signers.extend(peers.map(|peer| peer.hotkey));
    }

    let mut statuses = Vec::new();
    for signer in signers {
        let Some(summary) = ledger.log_summary(signer)? else {
            continue;
        };
        statuses.push(EvidenceStatus {
            signer,
            is_own: Some(signer) == own,
            bundles: summary.bundles,
            rounds: summary.rounds(),
            next_block: summary.head.as_ref().map(|head| head.next_block),
            audits: summary.audits,
            disputes: summary.disputes,
        });
    }
    Ok(statuses)
}

fn campaign_status(
    ledger: &Reader,
    campaign: &Campaign,
    open: &[Submission],
    swaps: &Swaps,
    next_block: BlockNumber,
) -> Result<CampaignStatus, LedgerError> {
    let Standing {
        mut leader,
        credits,
        ..
    } = ledger.shown_standing(campaign)?.under_present_keys(swaps);
    let own = ledger.standing(campaign.id)?.under_present_keys(swaps);
    // The panel's leader has no round of its own.
    if leader.map(|it| it.submission) == own.leader.map(|it| it.submission) {
        leader = own.leader;
    }
    let is_leader_banned =
        leader.is_some_and(|leader| swaps.ban_on(campaign, leader.hotkey, next_block).is_some());

    let winners = own.grounds.winners.iter();
    let statuses = BTreeMap::from_iter(winners.map(|it| (it.id(), it.status)));
    let own_credits = own
        .credits
        .iter()
        .map(|(_, it)| (it.submission, it.value()));
    let own_credits = BTreeMap::from_iter(own_credits);
    let credits = credits.into_iter().map(|(hotkey, credit)| CreditView {
        submission: credit.submission,
        hotkey,
        credit: credit.value(),
        own_credit: own_credits.get(&credit.submission).copied(),
        status: statuses.get(&credit.submission).copied(),
    });
    let rounds = ledger.newest_rounds(campaign.id, ROWS)?;
    let panel = ledger.panel(campaign)?;
    let verdicts = ledger.newest_verdicts(campaign.id, ROWS)?;

    // The server goes by the stored manifests, and its figures must be the same.
    let stored = ledger.campaigns()?;
    let as_run = stored.iter().find(|it| it.id == campaign.id);
    let as_run = as_run.unwrap_or(campaign);

    Ok(CampaignStatus {
        id: campaign.id,
        name: campaign.name.clone(),
        manifest_hash: campaign.manifest_hash(),
        opens_at_block: campaign.opens_at_block,
        closes_at_block: campaign.closes_at_block,
        pays_until_block: campaign.pays_until_block,
        fees: campaign.fees.clone(),
        bans: campaign.bans.clone(),
        leader,
        is_leader_banned,
        credits: credits.collect(),
        rounds: rounds.into_iter().rev().map(RoundView::of).collect(),
        own_leader: own.leader,
        judges_alone: ledger.judges_alone(campaign)?,
        panel: panel.map(|panel| PanelView::of(campaign.id, &panel, next_block)),
        verdicts: verdicts.iter().rev().map(VerdictView::of).collect(),
        speedup: ledger.speedup(as_run, &stored)?,
        accounts: accounts(ledger, as_run)?,
        stacking: StackingStatus::read(ledger, as_run, open)?,
    })
}

/// Its totals are of all days, and it lists only the newest.
fn accounts(ledger: &Reader, campaign: &Campaign) -> Result<Accounts, LedgerError> {
    let days = ledger.days(campaign.id)?;
    let slot_ms = ledger.costs(campaign.id)?.total_ms();
    let mut accounts = Accounts::of(campaign, &days, slot_ms);
    accounts.days.drain(..days.len().saturating_sub(ROWS));
    Ok(accounts)
}
