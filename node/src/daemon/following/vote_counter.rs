//! Counts a follower's votes: writes down what its evaluators agree on, and raises alarms for the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use scrutineer_config::{BlockNumber, Campaign, CampaignId, Digest, Hotkey};
use scrutineer_ledger::LogKey;
use scrutineer_protocol::alarm::AlarmKind;
use scrutineer_protocol::evidence::{Dispute, Summary, Vote, agree};
use scrutineer_protocol::pay::Lineage;
use scrutineer_weights::Finding;

use crate::daemon::Daemon;
use super::{Following, View};
use crate::daemon::worker::{Activity, Worker};

/// One day. A dispute counts for good, but the operator has heard of it by then.
const DISPUTE_ALARM_BLOCKS: u64 = 7200;

pub(super) struct VoteCounter {
    following: Arc<Following>,
    /// The chain's head when it began.
    began_at: Option<BlockNumber>,
    /// Honest evaluators end their rounds at different times, so only dissent that lasts raises an alarm.
    dissent_since: BTreeMap<(CampaignId, Hotkey), BlockNumber>,
    /// With the manifest that each is of, since they are slow to work out.
    manifest_hashes: BTreeMap<CampaignId, (Arc<Campaign>, Digest)>,
}

impl Worker for VoteCounter {
    const JOB: &str = "count the evaluators' votes";

    async fn step(&mut self, daemon: &Daemon) -> anyhow::Result<Activity> {
        let (head, following) = (daemon.head(), self.following.clone());
        let (settings, mut refusals) = (&following.settings, Vec::new());
        let peers = settings.evaluators.iter().chain(&settings.auditors);
        let views = BTreeMap::from_iter(
            peers.filter_map(|peer| Some((peer.hotkey, following.view(peer.hotkey)?))),
        );
        let is_starting = views.len() < settings.evaluators.len() + settings.auditors.len();
        // Whoever answers first must not decide alone, and a peer that never answers must not stop the rest.
        if head == BlockNumber(0)
            || (head.since(*self.began_at.get_or_insert(head)) < settings.stale_after_blocks / 4
                && is_starting)
        {
            return Ok(Activity::Idle);
        }
        refusals.extend(
            views
                .iter()
                .filter_map(|(peer, view)| Some(format!("{peer}: {}", view.refusal.as_ref()?))),
        );
        let disputes = disputes(daemon, &following)?;
        let logs = settings
            .evaluators
            .iter()
            .filter_map(|peer| views.get(&peer.hotkey)?.verified.as_deref());
        note_inherited_winners(daemon, &Vec::from_iter(logs))?;

        let (unread, mut dissent) = (View::default(), BTreeSet::new());
        let view_of = |peer: Hotkey| views.get(&peer).unwrap_or(&unread);
        for campaign in daemon.campaigns() {
            let (manifest_hash, mut votes) = (self.manifest_hash(&campaign), Vec::new());
            for evaluator in settings.evaluators.iter().map(|peer| peer.hotkey) {
                let view = view_of(evaluator);
                let until = |summary: &Summary| {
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
            let before = daemon.ledger.agreed(campaign.id)?;
            let agreement = agree(&campaign, &votes, settings.quorum(), before.clone());
            if let Some(standing) = agreement
                .standing
                .filter(|standing| Some(standing) != before.as_ref())
            {
                let mut update = daemon.update();
                update.agreed(campaign.id, &standing);
                update.commit()?;
                tracing::info!(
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

        daemon.alarm(AlarmKind::EvidenceRefused, refusals.into_iter().next())?;
        daemon.alarm(AlarmKind::EvaluatorsDisagree, self.lasting(dissent, head))?;
        let is_followed = |it: &&Dispute| {
            settings
                .evaluators
                .iter()
                .any(|peer| peer.hotkey == it.evaluator)
        };
        let recent = disputes
            .iter()
            .filter(is_followed)
            .filter(|it| head.since(it.block) < DISPUTE_ALARM_BLOCKS)
            .max_by_key(|it| it.block);
        let words = |it: &Dispute| {
            format!(
                "an audit disputes the verdict of {} on submission {}",
                it.evaluator, it.submission
            )
        };
        daemon.alarm(AlarmKind::VerdictDisputed, recent.map(words))?;
        Ok(Activity::Idle)
    }

    fn rest(block_time: Duration) -> Duration {
        block_time
    }
}

impl VoteCounter {
    pub fn new(following: Arc<Following>) -> Self {
        Self {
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

/// Anyone can commit a patch again once it is public, so where evaluators differ, the earliest winner counts.
fn note_inherited_winners(daemon: &Daemon, logs: &[&Summary]) -> anyhow::Result<()> {
    let campaigns = daemon.campaigns();
    for lineage in Lineage::among(&campaigns) {
        let mut winners = Vec::new();
        for log in logs {
            let Some(parent) = log.campaigns.get(&lineage.parent.id) else {
                continue;
            };
            let winner = lineage.winner(&parent.standing, |id| {
                daemon.ledger.of_log(log.signer, LogKey::Submission(id))
            });
            winners.extend(winner?);
        }

        let known = daemon.ledger.inherited_winner(lineage)?;
        if let Some(winner) = winners
            .into_iter()
            .min()
            .filter(|winner| Some(*winner) != known)
        {
            let mut update = daemon.update();
            update.agreed_winner(lineage, winner);
            update.commit()?;
        }
    }
    Ok(())
}

/// This node's own, and its auditors'. They come from the ledger, so that no outage or later lie takes one back.
fn disputes(daemon: &Daemon, following: &Following) -> anyhow::Result<Vec<Dispute>> {
    let (own, mut disputes) = (
        following.sampler.as_ref().map(|_| daemon.hotkey.hotkey()),
        Vec::new(),
    );
    for auditor in following
        .settings
        .auditors
        .iter()
        .map(|peer| peer.hotkey)
        .chain(own)
    {
        disputes.extend(
            daemon
                .ledger
                .of_log::<Summary>(auditor, LogKey::Summary)?
                .into_iter()
                .flat_map(|it| it.disputes),
        );
    }
    Ok(disputes)
}

/// A claim that an audit found to be overstated counts as if its evaluator had not made it.
fn vote<'a>(summary: &'a Summary, campaign: CampaignId, disputes: &[Dispute]) -> Option<Vote<'a>> {
    let (known, evaluator) = (summary.campaigns.get(&campaign)?, summary.signer);
    let is_upheld = |id| {
        let measured_by = known.measured_by.get(&id);
        let is_of_it = |dispute: &Dispute| {
            dispute.evaluator == evaluator || Some(&dispute.evaluator) == measured_by
        };
        !disputes
            .iter()
            .any(|it| it.submission == id && it.finding == Finding::Overstated && is_of_it(it))
    };
    let mut standing = known.standing.clone();
    standing.leader = standing
        .leader
        .filter(|leader| is_upheld(leader.submission));
    standing
        .credits
        .retain(|(_, credit)| is_upheld(credit.submission));
    Some(Vote {
        evaluator,
        standing,
        measured_by: &known.measured_by,
    })
}
