//! Keeps a seat's reports within the chain's quota, and its hotkey's list of campaigns in them.

use scrutineer_chain_types::{CarriedList, PAYLOAD_LIMIT, ReportPayload};
use scrutineer_config::{BlockNumber, CampaignId, SubmissionId};
use serde::{Deserialize, Serialize};

use super::{Due, Report, SealedFinding, Urgency};

/// The chain's `MaxSpace`, for each hotkey, subnet and epoch.
pub const EPOCH_QUOTA_BYTES: usize = 3100;
/// The chain counts at least this much for a commitment.
const LEAST_COST_BYTES: usize = 100;
/// No epoch holds more.
const MOST_REMEMBERED: usize = EPOCH_QUOTA_BYTES / LEAST_COST_BYTES;
/// The owner may publish a list with the same hotkey at any time.
const BYTES_FOR_A_LIST: usize = 300;

/// What the node has read on chain of its own hotkey's commitments.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OwnCommitments {
    /// The place and the cost of the newest ones, oldest first.
    recent: Vec<(SubmissionId, usize)>,
    /// The newest list of campaigns among them.
    pub list: Option<CarriedList>,
    /// Whether a report that was on its way has since put an older list back, or none.
    pub is_list_outdated: bool,
}

impl OwnCommitments {
    /// A commitment that is read twice counts once.
    pub fn note(&mut self, place: SubmissionId, payload: &[u8]) {
        self.note_a_list(CarriedList::in_commitment(place.block, payload));
        if self.recent.last().is_none_or(|(last, _)| *last < place) {
            let report = ReportPayload::decode(payload);
            self.is_list_outdated = report.is_some_and(|report| report.list != self.list);
            self.recent.push((place, cost(payload.len())));
            let too_many = self.recent.len().saturating_sub(MOST_REMEMBERED);
            self.recent.drain(..too_many);
        }
    }

    pub fn note_a_list(&mut self, list: Option<CarriedList>) {
        let block_of = |list: &Option<CarriedList>| list.as_ref().map(|it| it.block);
        if block_of(&list) > block_of(&self.list) {
            self.list = list;
        }
    }

    pub fn newest_block(&self) -> Option<BlockNumber> {
        self.recent.last().map(|(place, _)| place.block)
    }

    fn spent_since(&self, epoch_start: BlockNumber) -> usize {
        let in_the_epoch = self.recent.iter().filter(|(it, _)| it.block >= epoch_start);
        in_the_epoch.map(|(_, cost)| cost).sum()
    }
}

fn cost(payload_bytes: usize) -> usize {
    payload_bytes.max(LEAST_COST_BYTES)
}

/// What one report may spend.
pub struct Room<'a> {
    pub own: &'a OwnCommitments,
    pub epoch_start: BlockNumber,
    /// How many more heartbeats fall due in this epoch.
    pub heartbeats_left: u64,
    pub is_a_heartbeat: bool,
}

impl Room<'_> {
    pub fn bytes_left(&self) -> usize {
        EPOCH_QUOTA_BYTES.saturating_sub(self.own.spent_since(self.epoch_start))
    }

    /// Whether the chain would refuse even the shortest commitment.
    pub fn is_used_up(&self) -> bool {
        self.bytes_left() < LEAST_COST_BYTES
    }

    /// What is left once the heartbeats and a new list have their room.
    fn bytes_for_statements(&self, heartbeat_bytes: usize) -> usize {
        let heartbeats = (self.heartbeats_left as usize).saturating_mul(cost(heartbeat_bytes));
        let reserve = heartbeats.min(EPOCH_QUOTA_BYTES / 2) + BYTES_FOR_A_LIST;
        self.bytes_left().saturating_sub(reserve).min(PAYLOAD_LIMIT)
    }

    /// Once half of the quota is spent, what can wait goes only with the next heartbeat. So does a
    /// time-out, since a liar can bring about many.
    pub fn can_spare_a_report(&self) -> bool {
        self.bytes_left() > EPOCH_QUOTA_BYTES / 2
    }

    fn is_worth_a_report(&self, urgency: Urgency) -> bool {
        self.is_a_heartbeat || urgency <= Urgency::Raced || self.can_spare_a_report()
    }
}

/// Adds to `report` the most urgent of `due`, as far as there is room. Returns what must be
/// journalled before it is signed.
pub fn pack(
    report: &mut Report,
    mut due: Vec<Due>,
    room: &Room,
) -> Vec<(CampaignId, SealedFinding)> {
    due.sort_by_key(|it| it.urgency);
    if !due
        .first()
        .is_some_and(|it| room.is_worth_a_report(it.urgency))
    {
        return Vec::new();
    }

    let list = room.own.list.as_ref();
    let limit = room.bytes_for_statements(report.payload(list).len());
    let mut to_journal = Vec::new();
    for next in due {
        let mut longer = report.clone();
        longer.add(next.campaign, next.statement.clone());
        if cost(longer.payload(list).len()) > limit {
            break;
        }
        *report = longer;
        to_journal.extend(next.sealed.map(|sealed| (next.campaign, sealed)));
    }
    to_journal
}
