//! With `[retention]`, removes what nothing needs any more, once it is old enough.
//!
//! To **shed** is to drop the bulk (patches, reports and bundles) and keep its records. To
//! **forget** is to drop the records too.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::TryStreamExt;
use object_store::ObjectMeta;
use scrutineer_config::{BlockNumber, Campaign, CampaignId, Hotkey, NodeFile};
use scrutineer_ledger::{Horizon, LedgerError};
use scrutineer_protocol::evidence::{FileName, Summary, mirrored_path};
use scrutineer_protocol::round::Round;

use super::unloader::without_work;
use crate::daemon::shared::{Campaigns, ChainTip, Records, Tip};
use crate::daemon::worker::{Activity, Wake, Worker};
use crate::remote::store::{Store, UPLOADS};
use crate::runner::Evaluate;

const DAY_MS: u64 = 86_400_000;
/// Six hours on a real chain.
const BLOCKS_BETWEEN_SWEEPS: u32 = 1800;

/// What the node file asks for.
#[derive(Clone)]
pub(in crate::daemon) struct RetentionPlan {
    pub keep_days: u32,
    pub keep_records_days: Option<u32>,
    pub blocks_a_day: u64,
    pub uploads: Store,
}

impl RetentionPlan {
    /// `None` where the node keeps everything.
    pub fn of(file: &NodeFile) -> anyhow::Result<Option<Self>> {
        let Some(settings) = file.retention else {
            return Ok(None);
        };
        Ok(Some(Self {
            keep_days: settings.keep_days,
            keep_records_days: settings.keep_records_days,
            blocks_a_day: DAY_MS.div_ceil(file.chain.block_ms.max(1)),
            uploads: Store::of_node(file)?,
        }))
    }

    fn days_before(&self, now: Horizon, days: u32) -> Horizon {
        let days = u64::from(days);
        Horizon {
            block: BlockNumber(now.block.0.saturating_sub(self.blocks_a_day * days)),
            unix_ms: now.unix_ms.saturating_sub(DAY_MS * days),
        }
    }
}

pub(in crate::daemon) struct Retention {
    pub plan: RetentionPlan,
    pub records: Records,
    pub campaigns: Campaigns,
    pub tip: ChainTip,
    pub evaluator: Arc<dyn Evaluate>,
    pub mirror: Option<Store>,
    /// The node's own hotkey.
    pub signer: Hotkey,
    /// Whether the node runs engines and signs evidence of them.
    pub attests: bool,
    /// Empty unless the node is a follower.
    pub followed: FollowedPeers,
}

#[derive(Default)]
pub(in crate::daemon) struct FollowedPeers {
    pub evaluators: Vec<Hotkey>,
    pub auditors: Vec<Hotkey>,
}

impl Worker for Retention {
    const JOB: &str = "remove what is old";

    async fn step(&mut self) -> anyhow::Result<Activity> {
        let now = Horizon {
            unix_ms: self.records.unix_ms(),
            block: self.records.ledger.cursor()?.unwrap_or_default(),
        };
        let bulk = self.plan.days_before(now, self.plan.keep_days);

        if self.attests {
            self.shed_patches_and_reports(bulk.unix_ms).await?;
        }
        if let Some(days) = self.plan.keep_records_days {
            self.forget_records(self.plan.days_before(now, days))
                .await?;
        }
        if self.attests {
            self.shed_bundles(bulk.unix_ms).await?;
            self.remove_uploads(bulk.unix_ms).await?;
            self.remove_assets(bulk.block).await?;
        }
        Ok(Activity::Idle)
    }

    fn wake(&self) -> Wake {
        Wake::AfterBlocks(BLOCKS_BETWEEN_SWEEPS)
    }
}

impl Retention {
    async fn shed_patches_and_reports(&self, before_ms: u64) -> Result<(), LedgerError> {
        let ledger = &self.records.ledger;
        let campaigns = ledger.campaigns()?;

        let mut last = None;
        while let Some(hash) = ledger.patch_after(last)? {
            ledger.shed_patch(hash, &campaigns, before_ms)?;
            last = Some(hash);
            tokio::task::yield_now().await;
        }

        for campaign in campaigns {
            self.shed_reports(campaign.id, before_ms).await?;
        }
        Ok(())
    }

    /// Of rounds that are in the signed evidence, which has all that they say.
    async fn shed_reports(&self, campaign: CampaignId, before_ms: u64) -> Result<(), LedgerError> {
        let ledger = &self.records.ledger;
        let summary = ledger.log_summary(self.signer)?;
        let last_signed = summary
            .and_then(|summary| summary.campaigns.get(&campaign).map(|signed| signed.rounds))
            .unwrap_or(0);
        let first_unshed = ledger.rounds_shed(campaign)? + 1;

        for ordinal in first_unshed..=last_signed {
            let Some(round) = ledger.round(campaign, ordinal)? else {
                break;
            };
            // Rounds are shed in order, so one that is too new ends the sweep.
            if self.changed_at_ms(&round)? >= before_ms {
                return Ok(());
            }

            let mut update = self.records.update();
            update.shed_reports(&round);
            update.commit_without_waiting()?;
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    /// A race is as new as its challengers' verdicts. A retiming has none, and is as new as its
    /// end.
    fn changed_at_ms(&self, round: &Round) -> Result<u64, LedgerError> {
        let ledger = &self.records.ledger;
        if round.entrants.purpose.is_retiming() {
            let brief = ledger.brief(round.campaign, round.ordinal)?;
            return Ok(brief.and_then(|brief| brief.ended_ms).unwrap_or(0));
        }

        let mut newest_ms = 0;
        for challenger in &round.entrants.challengers {
            newest_ms = newest_ms.max(ledger.submission(challenger.id)?.changed_at_ms());
        }
        Ok(newest_ms)
    }

    /// Those that the mirror has long held, byte for byte.
    async fn shed_bundles(&self, before_ms: u64) -> anyhow::Result<()> {
        let Some(mirror) = &self.mirror else {
            return Ok(());
        };
        let ledger = &self.records.ledger;
        let first_unshed = ledger.bundles_shed(self.signer)? + 1;

        for number in first_unshed.. {
            let name = FileName::Bundle(number);
            let path = mirrored_path(self.signer, name);
            let copy = mirror.open(&path).await?;
            let Some(copy) = copy.filter(|copy| is_older(&copy.meta, before_ms)) else {
                break;
            };
            let Some(file) = ledger.evidence_file(self.signer, name)? else {
                break;
            };

            if copy.bytes().await? != file {
                tracing::warn!(
                    bundle = number,
                    "the mirror's {name} had been changed, and is written again"
                );
                mirror.replace(&path, file).await?;
                break;
            }

            let mut update = self.records.update();
            update.shed_bundle(self.signer, number, &file);
            update.commit_without_waiting()?;
        }
        Ok(())
    }

    async fn forget_records(&self, horizon: Horizon) -> Result<(), LedgerError> {
        let ledger = &self.records.ledger;
        let in_force = self.campaigns.all();
        let campaigns = ledger.campaigns()?;

        if self.attests || ledger.follows()? {
            let in_force: Vec<&Campaign> = in_force.iter().map(Arc::as_ref).collect();
            for campaign in &campaigns {
                ledger.forget_campaign(campaign, &in_force, horizon)?;
            }
            ledger.forget_submissions(self.signer, horizon).await?;
        }
        ledger.forget_weights(horizon).await?;

        let peer_logs = self.peer_logs()?;
        for campaign in &campaigns {
            let before = self.first_needed_sighting(campaign, &peer_logs, horizon.block);
            ledger.forget_sightings(campaign.id, before).await?;
        }
        for log in &peer_logs {
            ledger.forget_in_log(log, u64::MAX, horizon).await?;
        }

        if let Some(own_log) = ledger.log_summary(self.signer)? {
            // The mirror is recognised by the digest of its newest bundle.
            let held_from = ledger.bundles_shed(self.signer)?;
            ledger.forget_in_log(&own_log, held_from, horizon).await?;
        }
        Ok(())
    }

    fn peer_logs(&self) -> Result<Vec<Summary>, LedgerError> {
        let mut logs = Vec::new();
        for peer in self
            .followed
            .evaluators
            .iter()
            .chain(&self.followed.auditors)
        {
            logs.extend(self.records.ledger.log_summary(*peer)?);
        }
        Ok(logs)
    }

    /// While a campaign pays, an evaluator that has left out a commitment stays refused. So a
    /// sighting is kept until every evaluator has accounted for it.
    fn first_needed_sighting(
        &self,
        campaign: &Campaign,
        peer_logs: &[Summary],
        horizon: BlockNumber,
    ) -> BlockNumber {
        if campaign.has_ended_at(horizon) {
            return horizon;
        }

        let mut first_needed = horizon;
        for evaluator in &self.followed.evaluators {
            let log = peer_logs.iter().find(|log| log.signer == *evaluator);
            let known = log.and_then(|log| log.campaigns.get(&campaign.id));
            let checked_until = known.map_or(BlockNumber(0), |known| known.checked_until);
            first_needed = first_needed.min(checked_until);
        }
        first_needed
    }

    /// Those that no open submission names.
    async fn remove_uploads(&self, before_ms: u64) -> anyhow::Result<()> {
        // A node that is catching up has not yet read the commitments that name them.
        self.tip.changes().wait_for(has_caught_up).await?;

        let open = self.records.ledger.open_submissions()?;
        let wanted_urls: Vec<String> = open
            .into_iter()
            .filter_map(|submission| submission.commitment)
            .map(|commitment| commitment.retrieval_url)
            .collect();

        let mut uploads = self.plan.uploads.list(UPLOADS);
        while let Some(upload) = uploads.try_next().await? {
            let is_wanted = wanted_urls
                .iter()
                .any(|url| url.contains(upload.location.as_ref()));
            if !is_wanted && is_older(&upload, before_ms) {
                self.plan.uploads.remove(&upload).await?;
            }
        }
        Ok(())
    }

    /// Those of the campaigns that had ended by `block`, and have no work left.
    async fn remove_assets(&self, block: BlockNumber) -> Result<(), LedgerError> {
        let ledger = &self.records.ledger;
        let campaigns = ledger.campaigns()?;
        let ended: BTreeSet<CampaignId> = campaigns
            .iter()
            .filter(|campaign| campaign.has_ended_at(block))
            .map(|campaign| campaign.id)
            .collect();
        let idle = without_work(ledger, ended)?;
        let (spent, kept): (Vec<_>, Vec<_>) = campaigns
            .into_iter()
            .partition(|campaign| idle.contains(&campaign.id));
        if spent.is_empty() {
            return Ok(());
        }

        // An error would have the whole sweep done again at once, for as long as Docker is down.
        if let Err(failure) = self.evaluator.remove_assets(&spent, &kept).await {
            tracing::warn!(
                "what ended campaigns used stays for now: {}",
                failure.detail
            );
        }
        Ok(())
    }
}

fn has_caught_up(tip: &Tip) -> bool {
    tip.taken.is_some_and(|(taken, _)| taken >= tip.head)
}

fn is_older(object: &ObjectMeta, before_ms: u64) -> bool {
    object.last_modified.timestamp_millis() < before_ms as i64
}
