//! The index's keys. All begin with [`PREFIX`].

use scrutineer_config::{CampaignId, Hotkey, PatchHash, SubmissionId};
use scrutineer_protocol::submission::Submission;

pub(super) const PREFIX: &str = "index/";
pub(super) const TALLIES: &str = "index/tallies";
pub(super) const FEED: &str = "index/feed/";
const STARTS: &str = "index/start/";
const REQUESTS: &str = "index/requests/";

/// A list of submissions in the order of their intake. Its entries are numbered, so any page costs the same.
#[derive(Debug, Clone, Copy)]
pub enum List {
    /// Those that intake accepted.
    Campaign(CampaignId),
    Hotkey(Hotkey),
    /// Those that it did not, of one campaign or of all.
    Refused(Option<CampaignId>),
}

impl List {
    pub(super) fn all_of(submission: &Submission) -> impl Iterator<Item = Self> + use<> {
        let (campaign, is_refused) = (submission.campaign, submission.was_refused());
        let own = if is_refused {
            Self::Refused(Some(campaign))
        } else {
            Self::Campaign(campaign)
        };
        [own, Self::Hotkey(submission.hotkey)]
            .into_iter()
            .chain(is_refused.then_some(Self::Refused(None)))
    }

    pub(super) fn table(self) -> String {
        match self {
            Self::Campaign(id) => format!("index/list/campaign/{id}/"),
            Self::Hotkey(hotkey) => format!("index/list/hotkey/{}/", hex::encode(hotkey.0.0)),
            Self::Refused(Some(id)) => format!("index/list/refused/{id}/"),
            Self::Refused(None) => "index/list/refused/all/".into(),
        }
    }
}

/// How many entries a numbered table has had.
pub(super) fn length(table: &str) -> String {
    format!("index/length/{table}")
}

/// How many of its first numbers have no entry any more.
pub(super) fn trimmed(table: &str) -> String {
    format!("index/trimmed/{table}")
}

pub(super) fn waiting(campaign: CampaignId) -> String {
    format!("index/waiting/{campaign}/")
}

/// For each campaign, the submission that stands for a patch.
pub(super) fn shown(hash: PatchHash) -> String {
    format!("index/shown/{hash}/")
}

pub(super) fn shown_in(hash: PatchHash, campaign: CampaignId) -> String {
    format!("{}{campaign}", shown(hash))
}

/// Every table of a campaign's rounds.
pub(super) fn of_rounds(campaign: CampaignId) -> [String; 3] {
    [
        briefs(campaign),
        format!("{STARTS}{campaign}/"),
        format!("{REQUESTS}{campaign}/"),
    ]
}

pub(super) fn briefs(campaign: CampaignId) -> String {
    format!("index/round/{campaign}/")
}

pub(super) fn starts(campaign: CampaignId, ordinal: u64) -> String {
    format!("{STARTS}{campaign}/{ordinal:020}/")
}

pub(super) fn requests(campaign: CampaignId, ordinal: u64) -> String {
    format!("{REQUESTS}{campaign}/{ordinal:020}/")
}

pub(super) fn defence(leader: SubmissionId) -> String {
    format!("index/defence/{leader}")
}

pub(super) fn last_set(mechanism: u8) -> String {
    format!("index/last-set/{mechanism}")
}
