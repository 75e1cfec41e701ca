//! With `[retention]`, removes what nothing needs any more, once it is old enough.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::TryStreamExt;
use scrutineer_config::{BlockNumber, CampaignId, NodeFile, RetentionSettings};
use scrutineer_ledger::{Horizon, LogKey};
use scrutineer_protocol::evidence::{FileName, Summary, mirrored_path};

use crate::daemon::Daemon;
use super::unloader::without_work;
use crate::daemon::worker::{Activity, Worker};
use crate::remote::store::{Store, UPLOADS};

const DAY_MS: u64 = 86_400_000;

#[derive(Clone)]
pub(super) struct Retention {
    pub keep_days: u32,
    pub keep_records_days: Option<u32>,
    pub blocks_a_day: u64,
    pub uploads: Store,
}

impl Worker for Retention {
    const JOB: &str = "remove what is old";

    async fn step(&mut self, daemon: &Daemon) -> anyhow::Result<Activity> {
        let (now_ms, cursor) = (
            (daemon.clock)(),
            daemon.ledger.cursor()?.unwrap_or_default(),
        );
        let horizon = |days: u32| Horizon {
            block: BlockNumber(cursor.0.saturating_sub(self.blocks_a_day * u64::from(days))),
            unix_ms: now_ms.saturating_sub(DAY_MS * u64::from(days)),
        };
        let bulk = horizon(self.keep_days);
        if daemon.attests() {
            shed_patches_and_reports(daemon, bulk.unix_ms).await?;
        }
        if let Some(days) = self.keep_records_days {
            forget_records(daemon, horizon(days)).await?;
        }
        if daemon.attests() {
            shed_bundles(daemon, bulk.unix_ms).await?;
            self.remove_uploads(daemon, bulk.unix_ms).await?;
            remove_assets(daemon, bulk.block).await?;
        }
        Ok(Activity::Idle)
    }

    /// Six hours on a real chain.
    fn rest(block_time: Duration) -> Duration {
        block_time * 1800
    }
}

impl Retention {
    pub fn of(file: &NodeFile) -> anyhow::Result<Option<Self>> {
        let Some(RetentionSettings {
            keep_days,
            keep_records_days,
            ..
        }) = file.retention
        else {
            return Ok(None);
        };
        let blocks_a_day = DAY_MS.div_ceil(file.chain.block_ms.max(1));
        Ok(Some(Self {
            keep_days,
            keep_records_days,
            blocks_a_day,
            uploads: Store::of_node(file)?,
        }))
    }

    async fn remove_uploads(&self, daemon: &Daemon, before_ms: u64) -> anyhow::Result<()> {
        // A node that is catching up has not yet read the commitments that name them.
        daemon
            .tip
            .subscribe()
            .wait_for(|tip| tip.taken.is_some_and(|(taken, _)| taken >= tip.head))
            .await?;
        let open = daemon.ledger.open_submissions()?;
        let wanted = Vec::from_iter(
            open.into_iter()
                .filter_map(|it| Some(it.commitment?.retrieval_url)),
        );
        let mut uploads = self.uploads.list(UPLOADS);
        while let Some(upload) = uploads.try_next().await? {
            let is_wanted = wanted
                .iter()
                .any(|url| url.contains(upload.location.as_ref()));
            if !is_wanted && upload.last_modified.timestamp_millis() < before_ms as i64 {
                self.uploads.remove(&upload).await?;
            }
        }
        Ok(())
    }
}

async fn shed_patches_and_reports(daemon: &Daemon, before_ms: u64) -> anyhow::Result<()> {
    let (campaigns, mut last) = (daemon.ledger.campaigns()?, None);
    while let Some(hash) = daemon.ledger.patch_after(last)? {
        daemon.ledger.shed_patch(hash, &campaigns, before_ms)?;
        last = Some(hash);
        tokio::task::yield_now().await;
    }
    for campaign in campaigns {
        shed_reports(daemon, campaign.id, before_ms).await?;
    }
    Ok(())
}

/// Of rounds that are in the signed evidence, which has all that they say.
async fn shed_reports(daemon: &Daemon, campaign: CampaignId, before_ms: u64) -> anyhow::Result<()> {
    let ledger = &daemon.ledger;
    let summary = ledger.of_log::<Summary>(daemon.hotkey.hotkey(), LogKey::Summary)?;
    let signed = summary
        .and_then(|it| Some(it.campaigns.get(&campaign)?.rounds))
        .unwrap_or(0);
    for ordinal in ledger.rounds_shed(campaign)? + 1..=signed {
        let Some(round) = ledger.round(campaign, ordinal)? else {
            break;
        };
        for challenger in &round.entrants.challengers {
            if ledger.submission(challenger.id)?.changed_at_ms() >= before_ms {
                return Ok(());
            }
        }
        let mut update = daemon.update();
        update.shed_reports(&round);
        update.commit_without_waiting()?;
        tokio::task::yield_now().await;
    }
    Ok(())
}

/// Those that the mirror has long held, byte for byte.
async fn shed_bundles(daemon: &Daemon, before_ms: u64) -> anyhow::Result<()> {
    let (Some(mirror), signer) = (&daemon.mirror, daemon.hotkey.hotkey()) else {
        return Ok(());
    };
    for number in daemon.ledger.bundles_shed(signer)? + 1.. {
        let (name, copy) = (
            FileName::Bundle(number),
            mirror
                .open(&mirrored_path(signer, FileName::Bundle(number)))
                .await?,
        );
        let Some(copy) =
            copy.filter(|copy| copy.meta.last_modified.timestamp_millis() < before_ms as i64)
        else {
            break;
        };
        let Some(file) = daemon.ledger.evidence_file(signer, name)? else {
            break;
        };
        if copy.bytes().await? != file {
            tracing::warn!("the mirror's {name} had been changed, and is written again");
            mirror.replace(&mirrored_path(signer, name), file).await?;
            break;
        }
        let mut update = daemon.update();
        update.shed_bundle(signer, number, &file);
        update.commit_without_waiting()?;
    }
    Ok(())
}

async fn forget_records(daemon: &Daemon, horizon: Horizon) -> anyhow::Result<()> {
    let (ledger, own, in_force) = (&daemon.ledger, daemon.hotkey.hotkey(), daemon.campaigns());
    let campaigns = ledger.campaigns()?;
    if daemon.attests() {
        let in_force = Vec::from_iter(in_force.iter().map(|campaign| &**campaign));
        campaigns
            .iter()
            .try_for_each(|campaign| ledger.forget_campaign(campaign, &in_force, horizon))?;
        ledger.forget_submissions(own, horizon).await?;
    }
    ledger.forget_weights(horizon).await?;

    let summary_of = |signer| ledger.of_log::<Summary>(signer, LogKey::Summary);
    let peers = daemon
        .following
        .iter()
        .flat_map(|it| it.settings.evaluators.iter().chain(&it.settings.auditors));
    let logs = peers
        .filter_map(|peer| summary_of(peer.hotkey).transpose())
        .collect::<Result<Vec<_>, _>>()?;
    for campaign in &campaigns {
        // While it pays, an evaluator that has left out a commitment stays refused.
        let checked = daemon
            .following
            .iter()
            .flat_map(|it| &it.settings.evaluators)
            .map(|evaluator| {
                let known = logs
                    .iter()
                    .find(|log| log.signer == evaluator.hotkey)
                    .and_then(|it| it.campaigns.get(&campaign.id));
                known.map_or(BlockNumber(0), |known| known.checked_until)
            });
        let before = checked
            .filter(|_| !campaign.has_ended_at(horizon.block))
            .fold(horizon.block, BlockNumber::min);
        ledger.forget_sightings(campaign.id, before).await?;
    }
    for log in &logs {
        ledger.forget_in_log(log, u64::MAX, horizon).await?;
    }
    if let Some(log) = summary_of(own)? {
        // The mirror is recognised by the digest of its newest bundle.
        ledger
            .forget_in_log(&log, ledger.bundles_shed(own)?, horizon)
            .await?;
    }
    Ok(())
}

/// Those of the campaigns that had ended by `block`, and have no work left.
async fn remove_assets(daemon: &Daemon, block: BlockNumber) -> anyhow::Result<()> {
    let ledger = &daemon.ledger;
    let campaigns = ledger.campaigns()?;
    let ended = campaigns
        .iter()
        .filter(|campaign| campaign.has_ended_at(block));
    let idle = without_work(
        ledger,
        BTreeSet::from_iter(ended.map(|campaign| campaign.id)),
    )?;
    let (spent, kept): (Vec<_>, Vec<_>) = campaigns
        .into_iter()
        .partition(|campaign| idle.contains(&campaign.id));

    // An error would have the whole sweep done again at once, for as long as Docker is down.
    if !spent.is_empty()
        && let Err(failure) = daemon.evaluator.remove_assets(&spent, &kept).await
    {
        tracing::warn!(
            "what ended campaigns used stays for now: {}",
            failure.detail
        );
    }
    Ok(())
}
