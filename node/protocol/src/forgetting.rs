//! Which old records a node may forget: those on which no verdict or weight can rest any more.

use std::collections::{BTreeMap, BTreeSet};

use scrutineer_config::{BlockNumber, Campaign, CampaignId, PatchHash, SubmissionId};

use crate::admission::first_citable;
use crate::evidence::Summary;
use crate::shedding::secret_for_ms;
use crate::submission::Submission;

/// Of vectors and of bundles' digests, however old. It is as many as the weight journal watches in
/// sixteen mechanisms.
const NEWEST_KEPT: u64 = 2048;

/// What lies before this is old. It has a time by the node's clock as well as a block, since a node
/// that catches up judges old blocks today.
#[derive(Debug, Clone, Copy)]
pub struct Horizon {
    pub block: BlockNumber,
    pub unix_ms: u64,
}

impl Horizon {
    /// Whether it was committed, and last changed, before the horizon.
    pub fn has_passed(self, submission: &Submission) -> bool {
        submission.id.block < self.block && submission.changed_at_ms() < self.unix_ms
    }

    /// The block at which a campaign closed, if it had ended by the horizon and the node has read
    /// it to its end. `seen_until` is how far the node has read it.
    pub fn closing_if_long_ended(
        self,
        campaign: &Campaign,
        seen_until: BlockNumber,
    ) -> Option<BlockNumber> {
        let closing = campaign.closes_at_block?;
        let has_ended = campaign.has_ended_at(seen_until.min(self.block));
        has_ended.then_some(closing)
    }

    /// Whether a campaign had ended by the horizon under the terms in a signer's log, and under the
    /// node's own if it has any.
    pub fn has_ended_for_both(self, in_log: &Campaign, own: Option<&Campaign>) -> bool {
        in_log.has_ended_at(self.block) && own.is_none_or(|own| own.has_ended_at(self.block))
    }
}

/// Of a numbered run of vectors or digests, those from this number on stay whatever their age.
pub fn first_number_kept(newest: u64) -> u64 {
    (newest + 1).saturating_sub(NEWEST_KEPT)
}

/// Whether a campaign that has been read up to `seen_until` can still be paid with a transfer from
/// before `block`. The bindings from then must stay for as long as one can.
pub fn can_cite_before(campaign: &Campaign, seen_until: BlockNumber, block: BlockNumber) -> bool {
    first_citable(campaign, seen_until).is_some_and(|first| first < block)
}

/// What a node still holds of a campaign that has long ended.
pub struct CampaignRemains {
    pub last_round: Option<LastRound>,
    /// The rounds up to this ordinal have lost their reports.
    pub rounds_shed: u64,
    pub has_open_submissions: bool,
    /// Of any campaign.
    pub has_unsigned_facts: bool,
}

pub struct LastRound {
    pub ordinal: u64,
    /// `None` while it runs.
    pub ended_ms: Option<u64>,
}

impl CampaignRemains {
    pub fn may_be_forgotten(&self, horizon: Horizon) -> bool {
        let are_rounds_over = self.last_round.as_ref().is_none_or(|last| {
            // A running round passes as old. It still has its reports, and that keeps the campaign.
            let is_old = last.ended_ms.is_none_or(|ended| ended < horizon.unix_ms);
            is_old && last.ordinal <= self.rounds_shed
        });
        are_rounds_over && !self.has_open_submissions && !self.has_unsigned_facts
    }
}

/// The campaigns whose rounds a node has forgotten.
#[derive(Default)]
pub struct ForgottenCampaigns(BTreeMap<CampaignId, ForgottenCampaign>);

struct ForgottenCampaign {
    secret_for_ms: u64,
    winning_patches: BTreeSet<Option<PatchHash>>,
}

impl ForgottenCampaigns {
    pub fn insert(&mut self, campaign: &Campaign, winners: &[Submission]) {
        let forgotten = ForgottenCampaign {
            secret_for_ms: secret_for_ms(campaign),
            winning_patches: winners.iter().map(Submission::patch_hash).collect(),
        };
        self.0.insert(campaign.id, forgotten);
    }

    /// Whether an accepted submission may go with its campaign. It stays if its patch has won, or
    /// was not yet revealed at the horizon.
    pub fn let_go_of(&self, submission: &Submission, horizon: Horizon) -> bool {
        let Some(campaign) = self.0.get(&submission.campaign) else {
            return false;
        };
        let is_old = submission.changed_at_ms() + campaign.secret_for_ms < horizon.unix_ms;
        is_old && !campaign.winning_patches.contains(&submission.patch_hash())
    }
}

/// Whether no later entry of a signer's log, and no audit, can refer to an old submission in it.
pub fn is_spent_in_log(
    submission: &Submission,
    log: &Summary,
    ended_campaigns: &BTreeSet<CampaignId>,
    due_an_audit: &BTreeSet<SubmissionId>,
) -> bool {
    let campaign = log.campaigns.get(&submission.campaign);
    let has_led = campaign.is_some_and(|known| known.has_ever_won(submission.id));
    let has_ended = ended_campaigns.contains(&submission.campaign);
    let is_over = has_ended && submission.last().is_settled() && !has_led;
    (is_over || submission.was_refused()) && !due_an_audit.contains(&submission.id)
}
