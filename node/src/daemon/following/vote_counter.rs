//! Counts a follower's votes: writes down what its evaluators agree on, and raises alarms for the
//! rest.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use scrutineer_config::{BlockNumber, Campaign, CampaignId, Digest, Hotkey};
use scrutineer_protocol::alarm::AlarmKind;
use scrutineer_protocol::evidence::{Dispute, Summary, Vote, agree};
use scrutineer_protocol::pay::Lineage;
use scrutineer_protocol::standing::Standing;
use scrutineer_weights::Finding;

use super::{Following, View};
use crate::daemon::alarms::Alarms;
use crate::daemon::shared::{Campaigns, ChainTip, Records};
use crate::daemon::worker::{Activity, Wake, Worker};

/// One day. A dispute counts for good, but the operator has heard of it by then.
const DISPUTE_ALARM_BLOCKS: u64 = 7200;

pub(in crate::daemon) struct VoteCounter {
    records: Records,
    campaigns: Campaigns,
    tip: ChainTip,
    alarms: Alarms,
    /// The node's own.
    hotkey: Hotkey,
    following: Arc<Following>,
    /// The chain's head when it began.
    began_at: Option<BlockNumber>,
    /// Honest evaluators end their rounds at different times, so only dissent that lasts raises
    /// an alarm.
    dissent_since: BTreeMap<(CampaignId, Hotkey), BlockNumber>,
    /// With the manifest that each is of, since they are slow to work out.
    manifest_hashes: BTreeMap<CampaignId, (Arc<Campaign>, Digest)>,
}

impl Worker for VoteCounter {
    const JOB: &str = "count the evaluators' votes";

    async fn step(&mut self) -> anyhow::Result<Activity> {
        let head = self.tip.head();
        if head == BlockNumber(0) {
            return Ok(Activity::Idle);
        }
        let began_at = *self.began_at.get_or_insert(head);

        let following = self.following.clone();
        let settings = &following.settings;
        let peers = settings.evaluators.iter().chain(&settings.auditors);
        let views = BTreeMap::from_iter(
            peers.filter_map(|peer| Some((peer.hotkey, following.view(peer.hotkey)?))),
        );
        let is_starting = views.len() < settings.evaluators.len() + settings.auditors.len();
        // Whoever answers first must not decide alone, and a peer that never answers must not stop
        // the rest.
        if is_starting && head.since(began_at) < settings.stale_after_blocks / 4 {
            return Ok(Activity::Idle);
        }

        let mut refusals = Vec::new();
        refusals.extend(
            views
                .iter()
                .filter_map(|(peer, view)| Some(format!("{peer}: {}", view.refusal.as_ref()?))),
        );
        let disputes = disputes(&self.records, &following, self.hotkey)?;
        let logs = settings
            .evaluators
            .iter()
            .filter_map(|peer| views.get(&peer.hotkey)?.verified.as_deref())
            .filter(|log| log.has_upgraded());
        note_inherited_winners(&self.records, &self.campaigns.all(), &Vec::from_iter(logs))?;

        let unread = View::default();
        let mut dissent = BTreeSet::new();
        let view_of = |peer: Hotkey| views.get(&peer).unwrap_or(&unread);
        for campaign in self.campaigns.all() {
            let manifest_hash = self.manifest_hash(&campaign);
            let mut votes = Vec::new();
            for evaluator in settings.evaluators.iter().map(|peer| peer.hotkey) {
                let view = view_of(evaluator);
                let until = |summary: &Summary| {
                    // Its verdicts are only stated, and it judges by other rules than the rest.
                    if !summary.has_upgraded() {
                        return Err("it has not upgraded, and still signs evidence of format 1");
                    }
                    summary
                        .complete_until(&campaign, manifest_hash)
                        .ok_or("it runs other terms, or none")
                };
                match self.fresh(view, head, until) {
                    Ok(summary) => votes.extend(vote(summary, campaign.id, &disputes)),
                    Err(why) => {
                        refusals.push(format!("{evaluator}, for campaign {}: {why}", campaign.id))
                    }
                }
            }
            let before = self.records.ledger.agreed(campaign.id)?;
            let agreement = agree(&campaign, &votes, settings.quorum(), before.clone());
            if let Some(standing) = agreement
                .standing
                .filter(|standing| Some(standing) != before.as_ref())
            {
                let mut update = self.records.update();
                update.agreed(campaign.id, &standing);
                update.commit()?;
                tracing::info!(
                    campaign = %campaign.id,
                    "the evaluators agree on new claims in campaign {}",
                    campaign.id
                );
            }
            dissent.extend(
                agreement
                    .dissenters
                    .into_iter()
                    .map(|evaluator| (campaign.id, evaluator)),
            );
        }
        for auditor in settings.auditors.iter().map(|peer| peer.hotkey) {
            let until = |summary: &Summary| {
                summary
                    .head
                    .as_ref()
                    .map(|head| head.next_block)
                    .ok_or("it has no head")
            };
            refusals.extend(
                self.fresh(view_of(auditor), head, until)
                    .err()
                    .map(|why| format!("{auditor}: {why}")),
            );
        }

        self.alarms
            .set(AlarmKind::EvidenceRefused, refusals.into_iter().next())?;
        let lasting_dissent = self.lasting(dissent, head);
        self.alarms
            .set(AlarmKind::EvaluatorsDisagree, lasting_dissent)?;
        let recent = disputes
            .iter()
            .filter(|it| following.is_evaluator(it.evaluator))
            .filter(|it| head.since(it.block) < DISPUTE_ALARM_BLOCKS)
            .max_by_key(|it| it.block);
        let words = |it: &Dispute| {
            format!(
                "an audit disputes the verdict of {} on submission {}",
                it.evaluator, it.submission
            )
        };
        self.alarms
            .set(AlarmKind::VerdictDisputed, recent.map(words))?;
        Ok(Activity::Idle)
    }

    /// The peer readers' views are no change that the supervisor knows of.
    fn wake(&self) -> Wake {
        Wake::AfterBlocks(1)
    }
}

impl VoteCounter {
    pub fn new(
        records: Records,
        campaigns: Campaigns,
        tip: ChainTip,
        alarms: Alarms,
        hotkey: Hotkey,
        following: Arc<Following>,
    ) -> Self {
        Self {
            records,
            campaigns,
            tip,
            alarms,
            hotkey,
            following,
            began_at: None,
            dissent_since: BTreeMap::new(),
            manifest_hashes: BTreeMap::new(),
        }
    }

    fn manifest_hash(&mut self, campaign: &Arc<Campaign>) -> Digest {
        self.manifest_hashes
            .retain(|id, (of, _)| *id != campaign.id || Arc::ptr_eq(of, campaign));
        self.manifest_hashes
            .entry(campaign.id)
            .or_insert_with(|| (campaign.clone(), campaign.manifest_hash()))
            .1
    }

    /// `until` says up to which block the evidence speaks.
    fn fresh<'a>(
        &self,
        view: &'a View,
        head: BlockNumber,
        until: impl Fn(&Summary) -> Result<BlockNumber, &'static str>,
    ) -> Result<&'a Summary, String> {
        let cause = view
            .outage
            .as_ref()
            .map_or(String::new(), |outage| format!(" ({outage})"));
        let summary = view
            .verified
            .as_deref()
            .ok_or_else(|| format!("none of its evidence is verified yet{cause}"))?;
        match until(summary)? {
            until if head.0.abs_diff(until.0) <= self.following.settings.stale_after_blocks => {
                Ok(summary)
            }
            until => Err(format!(
                "its evidence is stale, and ends at block {until}{cause}"
            )),
        }
    }

    fn lasting(
        &mut self,
        dissent: BTreeSet<(CampaignId, Hotkey)>,
        head: BlockNumber,
    ) -> Option<String> {
        let since = |key| self.dissent_since.get(&key).copied().unwrap_or(head);
        self.dissent_since = dissent.into_iter().map(|key| (key, since(key))).collect();
        let patience = self.following.settings.stale_after_blocks;
        let lasting = self
            .dissent_since
            .iter()
            .filter(|(_, since)| head.since(**since) >= patience);
        let names = Vec::from_iter(
            lasting.map(|((campaign, evaluator), _)| format!("{evaluator} in campaign {campaign}")),
        );
        (!names.is_empty()).then(|| format!("no quorum backs the claims of {}", names.join(", ")))
    }
}

/// Anyone can commit a patch again once it is public, so where evaluators differ, the earliest
/// winner counts.
fn note_inherited_winners(
    records: &Records,
    campaigns: &[Arc<Campaign>],
    logs: &[&Summary],
) -> anyhow::Result<()> {
    for lineage in Lineage::among(campaigns) {
        let mut winners = Vec::new();
        for log in logs {
            let Some(parent) = log.campaigns.get(&lineage.parent.id) else {
                continue;
            };
            let winner = lineage.winner(&parent.standing, |id| {
                records.ledger.log_submission(log.signer, id)
            });
            winners.extend(winner?);
        }

        let known = None;
        if let Some(winner) = winners
            .into_iter()
            .min()
            .filter(|winner| Some(*winner) != known)
        {
            let mut update = records.update();
            update.agreed_winner(lineage, winner);
            update.commit()?;
        }
    }
    Ok(())
}

/// This node's own, and its auditors'. They come from the ledger, so that no outage or later lie
/// takes one back.
fn disputes(records: &Records, following: &Following, own: Hotkey) -> anyhow::Result<Vec<Dispute>> {
    let listed = following.settings.auditors.iter().map(|peer| peer.hotkey);
    let own = following.sampler.is_some().then_some(own);

    let mut disputes = Vec::new();
    for auditor in listed.chain(own) {
        if let Some(summary) = records.ledger.log_summary(auditor)? {
            disputes.extend(summary.disputes);
        }
    }
    Ok(disputes)
}

/// A win that an audit found to be overstated counts as if its evaluator had not stated it.
fn vote<'a>(summary: &'a Summary, campaign: CampaignId, disputes: &[Dispute]) -> Option<Vote<'a>> {
    let known = summary.campaigns.get(&campaign)?;
    let evaluator = summary.signer;
    let is_upheld = |id| {
        let measured_by = known.measured_by.get(&id);
        let is_of_it = |dispute: &Dispute| {
            dispute.evaluator == evaluator || Some(&dispute.evaluator) == measured_by
        };
        !disputes
            .iter()
            .any(|it| it.submission == id && it.finding == Finding::Overstated && is_of_it(it))
    };
    let Standing {
        leader, credits, ..
    } = &known.standing;
    let credits = credits.iter().filter(|(_, it)| is_upheld(it.submission));
    // The grounds are the evaluator's own measurements, on which there is nothing to agree.
    let standing = Standing {
        leader: leader.filter(|leader| is_upheld(leader.submission)),
        credits: credits.copied().collect(),
        ..Standing::default()
    };
    Some(Vote {
        evaluator,
        standing,
        measured_by: &known.measured_by,
    })
}
