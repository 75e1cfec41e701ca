//! The ways to find a submission besides its id: in a list, or by its patch.

use scrutineer_config::{CampaignId, Hotkey, SubmissionId};
use scrutineer_protocol::submission::{Event, Submission};
use serde::{Deserialize, Serialize};

/// A list of submissions in the order of their intake. Its entries are numbered, so any page costs
/// the same.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum List {
    /// Those that intake accepted.
    Campaign(CampaignId),
    Hotkey(Hotkey),
    /// Those that it did not, of one campaign or of all.
    Refused(Option<CampaignId>),
}

impl List {
    /// Those that the submission is in.
    pub(crate) fn all_of(submission: &Submission) -> Vec<Self> {
        let campaign = submission.campaign;
        let of_its_hotkey = Self::Hotkey(submission.hotkey);
        if submission.was_refused() {
            vec![
                Self::Refused(Some(campaign)),
                of_its_hotkey,
                Self::Refused(None),
            ]
        } else {
            vec![Self::Campaign(campaign), of_its_hotkey]
        }
    }
}

/// A submission that may stand for its patch. Of those in a campaign the greatest does: the newest
/// of the best rank. So whoever commits another's hash does not take its place.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "(u8, SubmissionId)", into = "(u8, SubmissionId)")]
pub(crate) struct Shown {
    /// 2 owns the patch, 1 passed intake, and 0 was refused.
    pub rank: u8,
    pub submission: SubmissionId,
}

impl Shown {
    pub fn of(submission: &Submission) -> Self {
        let is_accepted = !submission.was_refused();
        let is_owner = submission.has_reached(|event| matches!(event, Event::Verified { .. }));
        Self {
            rank: u8::from(is_accepted) + u8::from(is_owner),
            submission: submission.id,
        }
    }
}

impl From<(u8, SubmissionId)> for Shown {
    fn from((rank, submission): (u8, SubmissionId)) -> Self {
        Self { rank, submission }
    }
}

impl From<Shown> for (u8, SubmissionId) {
    fn from(shown: Shown) -> Self {
        (shown.rank, shown.submission)
    }
}
