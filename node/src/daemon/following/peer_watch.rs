//! Raises the alarms about a follower's peers: `evidence_refused` and `verdict_disputed`. Neither
//! changes a weight.

use std::collections::BTreeMap;
use std::sync::Arc;

use scrutineer_config::{BlockNumber, Campaign, CampaignId, Digest, Hotkey};
use scrutineer_ledger::LedgerError;
use scrutineer_protocol::alarm::AlarmKind;
use scrutineer_protocol::evidence::Summary;

use super::{ALARM_BLOCKS, Following, View};
use crate::daemon::alarms::Alarms;
use crate::daemon::shared::{Campaigns, ChainTip, Records};
use crate::daemon::worker::{Activity, Wake, Worker};

pub(in crate::daemon) struct PeerWatch {
    pub records: Records,
    pub campaigns: Campaigns,
    pub tip: ChainTip,
    pub alarms: Alarms,
    /// The node's own.
    pub hotkey: Hotkey,
    pub following: Arc<Following>,
    /// The chain's head when it began.
    pub began_at: Option<BlockNumber>,
    /// With the manifest that each is of, since they are slow to work out.
    pub manifest_hashes: BTreeMap<CampaignId, (Arc<Campaign>, Digest)>,
}

impl Worker for PeerWatch {
    const JOB: &str = "watch the peers";

    async fn step(&mut self) -> anyhow::Result<Activity> {
        let head = self.tip.head();
        if head == BlockNumber(0) {
            return Ok(Activity::Idle);
        }
        let began_at = *self.began_at.get_or_insert(head);

        if !self.awaits_first_reads(head, began_at) {
            self.hash_new_manifests();
            let refusal = self.first_refusal(head)?;
            self.alarms.set(AlarmKind::EvidenceRefused, refusal)?;
        }
        let dispute = self.newest_dispute(head)?;
        self.alarms.set(AlarmKind::VerdictDisputed, dispute)?;
        Ok(Activity::Idle)
    }

    /// The peer readers' views are no change that the supervisor knows of.
    fn wake(&self) -> Wake {
        Wake::AfterBlocks(1)
    }
}

impl PeerWatch {
    /// A start must neither raise nor clear the alarm. But a peer that never answers must not hide
    /// the faults of the rest.
    fn awaits_first_reads(&self, head: BlockNumber, began_at: BlockNumber) -> bool {
        let following = &self.following;
        let is_any_untried = following.peers().any(|peer| following.view(peer).is_none());
        is_any_untried && head.since(began_at) < following.settings.stale_after_blocks / 4
    }

    fn hash_new_manifests(&mut self) {
        let mut hashes = BTreeMap::new();
        for campaign in self.campaigns.all() {
            let hash = match self.manifest_hashes.get(&campaign.id) {
                Some((known, hash)) if Arc::ptr_eq(known, &campaign) => *hash,
                _ => campaign.manifest_hash(),
            };
            hashes.insert(campaign.id, (campaign, hash));
        }
        self.manifest_hashes = hashes;
    }

    /// The detail of `evidence_refused`. A fault in the evidence itself is named before any other.
    fn first_refusal(&self, head: BlockNumber) -> Result<Option<String>, LedgerError> {
        let mut lesser = None;
        for peer in self.following.peers() {
            let view = self.following.view(peer).unwrap_or_default();
            if let Some(why) = view.refusal.as_ref().or(view.contradiction.as_ref()) {
                return Ok(Some(format!("{peer}: {why}")));
            }
            if lesser.is_none() {
                let why = self.why_it_is_of_no_use(&view, head)?;
                lesser = why.map(|why| format!("{peer}: {why}"));
            }
        }
        Ok(lesser)
    }

    fn why_it_is_of_no_use(
        &self,
        view: &View,
        head: BlockNumber,
    ) -> Result<Option<String>, LedgerError> {
        let outage = view.outage.as_ref();
        let cause = outage.map_or(String::new(), |outage| format!(" ({outage})"));
        let Some(summary) = view.verified.as_deref() else {
            return Ok(Some(format!("none of its evidence is verified yet{cause}")));
        };

        // Not by `complete_until`, which stands still while a seat holds a sealed round back.
        let until = summary.head.as_ref().map(|it| it.next_block);
        let until = until.unwrap_or_default();
        if head.0.abs_diff(until.0) > self.following.settings.stale_after_blocks {
            let why = format!("its evidence is stale, and ends at block {until}{cause}");
            return Ok(Some(why));
        }

        if !self.following.is_evaluator(summary.signer) {
            return Ok(None);
        }
        if !summary.has_upgraded() {
            let why = "it has not upgraded, and so makes no reports";
            return Ok(Some(why.into()));
        }
        let campaign = self.campaign_on_other_terms(summary)?;
        Ok(campaign.map(|id| format!("it runs campaign {id} on other terms, or not at all")))
    }

    /// A peer need not run a campaign in which it has no seat.
    fn campaign_on_other_terms(
        &self,
        summary: &Summary,
    ) -> Result<Option<CampaignId>, LedgerError> {
        let ledger = &self.records.ledger;
        for (id, (campaign, manifest_hash)) in &self.manifest_hashes {
            if summary.has_terms_of(campaign, *manifest_hash) {
                continue;
            }
            let swaps = ledger.swaps()?;
            let panel = ledger.panel(campaign)?;
            let seat = panel.and_then(|panel| panel.seating.seat_of(summary.signer, &swaps));
            if seat.is_some() || summary.campaigns.contains_key(id) {
                return Ok(Some(*id));
            }
        }
        Ok(None)
    }

    /// The detail of `verdict_disputed`. Disputes come from the ledger, so that no outage or later
    /// lie takes one back.
    fn newest_dispute(&self, head: BlockNumber) -> Result<Option<String>, LedgerError> {
        let following = &self.following;
        let listed = following.settings.auditors.iter().map(|peer| peer.hotkey);
        let own = following.sampler.is_some().then_some(self.hotkey);

        let mut disputes = Vec::new();
        for auditor in listed.chain(own) {
            if let Some(summary) = self.records.ledger.log_summary(auditor)? {
                disputes.extend(summary.disputes);
            }
        }

        let newest = disputes
            .iter()
            .filter(|it| following.is_evaluator(it.evaluator))
            .filter(|it| head.since(it.block) < ALARM_BLOCKS)
            .max_by_key(|it| it.block);
        Ok(newest.map(|it| {
            format!(
                "an audit disputes the verdict of {} on submission {}",
                it.evaluator, it.submission
            )
        }))
    }
}
