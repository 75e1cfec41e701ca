//! What `status` shows of a campaign whose gains stack.

use scrutineer_config::{Campaign, SubmissionId};
use scrutineer_ledger::{LedgerError, Reader};
use scrutineer_protocol::api::stacking::TreeView;
use scrutineer_protocol::submission::Submission;
use scrutineer_protocol::words;
use scrutineer_report::Reason;
use serde::Serialize;

#[derive(Serialize)]
pub(crate) struct StackingStatus {
    /// `None` until the node has joined the panel.
    pub tree: Option<TreeView>,
    /// The node's own winners that the panel has yet to crown, whose patches are still secret.
    pub uncrowned: Vec<SubmissionId>,
    pub holds_races: bool,
    pub parked: Vec<SubmissionId>,
    /// The open submissions that a round has sent back because of a tree.
    pub sent_back: Vec<SentBack>,
}

#[derive(Serialize)]
pub(crate) struct SentBack {
    pub submission: SubmissionId,
    pub reason: Reason,
    pub message: &'static str,
}

impl StackingStatus {
    /// `None` where gains do not stack. `open` are the open submissions of all campaigns.
    pub(super) fn read(
        ledger: &Reader,
        campaign: &Campaign,
        open: &[Submission],
    ) -> Result<Option<Self>, LedgerError> {
        if !campaign.emission.stacks {
            return Ok(None);
        }
        let crowned = ledger.crowned_stack(campaign)?;
        let own = ledger.own_stack(campaign.id)?.winners;
        let own = own.iter().map(|winner| winner.submission);
        let waiting = open
            .iter()
            .filter(|it| it.campaign == campaign.id && it.is_waiting());

        Ok(Some(Self {
            tree: ledger.tree_view(campaign)?,
            uncrowned: own.filter(|id| !crowned.has_won(*id)).collect(),
            holds_races: ledger.holds_races(campaign)?,
            parked: Vec::from_iter(ledger.parked(campaign)?),
            sent_back: waiting.filter_map(SentBack::of).collect(),
        }))
    }
}

impl SentBack {
    fn of(submission: &Submission) -> Option<Self> {
        let reason = submission.setbacks().last()?.reason;
        Some(Self {
            submission: submission.id,
            reason,
            message: words::sent_back(reason)?,
        })
    }
}
