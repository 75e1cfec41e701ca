//! What lists and pages show of a round, in a form that is cheap to read.

use std::fmt::{self, Display, Formatter};

use scrutineer_config::{BlockNumber, Hotkey, SubmissionId};
use scrutineer_protocol::round::{Round, RoundStatus};
use scrutineer_report::Reason;
use scrutineer_weights::{Judgement, Next, Outcome, Score};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RoundBrief {
    pub ordinal: u64,
    pub status: RoundStatus,
    pub void_reason: Option<Reason>,
    pub seed_block: BlockNumber,
    pub seed_block_hash: String,
    pub opened_ms: u64,
    /// When its scores were published.
    pub scored_ms: Option<u64>,
    pub ended_ms: Option<u64>,
    pub incumbent: Option<SubmissionId>,
    /// Who leads after it; for a round that is not complete, the incumbent.
    pub leader: Option<SubmissionId>,
    /// The incumbent first.
    pub entries: Vec<EntryBrief>,
}

impl RoundBrief {
    /// A round has no times of its own, so those that have passed come from its brief `before`.
    pub(crate) fn of(
        round: &Round,
        entries: Vec<EntryBrief>,
        before: Option<&Self>,
        now_ms: u64,
    ) -> Self {
        let is_scored = entries
            .iter()
            .all(|entry| entry.status != EntryStatus::Running);
        let scored_earlier_ms = before.and_then(|before| before.scored_ms);
        let incumbent = round.entrants.leader;
        let leader = if round.decides_the_lead() {
            round.judgement.leader
        } else {
            incumbent
        };

        Self {
            ordinal: round.ordinal,
            status: round.status(),
            void_reason: round.void_reason(),
            seed_block: round.seed_block,
            seed_block_hash: round.seed_block_hash.clone(),
            opened_ms: before.map_or(now_ms, |before| before.opened_ms),
            scored_ms: scored_earlier_ms.or(is_scored.then_some(now_ms)),
            ended_ms: (!round.is_running()).then_some(now_ms),
            incumbent,
            leader,
            entries,
        }
    }

    /// `None` unless the round is complete.
    pub fn leader_score(&self) -> Option<Score> {
        if self.status != RoundStatus::Complete {
            return None;
        }
        let leader = self.leader?;
        let mut entries = self.entries.iter();
        entries.find(|entry| entry.submission == leader)?.score
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct EntryBrief {
    pub submission: SubmissionId,
    /// As text, since reading an address costs more than all the rest.
    pub hotkey: String,
    pub status: EntryStatus,
    pub score: Option<Score>,
}

impl EntryBrief {
    pub(crate) fn of(submission: SubmissionId, hotkey: Hotkey, judgement: &Judgement) -> Self {
        let has_starts_left = matches!(judgement.next, Next::Run(_));
        let (status, score) = match judgement.outcomes.get(&submission) {
            Some(Outcome::Scored(score)) => (EntryStatus::Scored, Some(*score)),
            Some(Outcome::Disqualified(_)) => (EntryStatus::Disqualified, None),
            None if has_starts_left => (EntryStatus::Running, None),
            Some(Outcome::Requeued(_)) | None => (EntryStatus::InfraFailed, None),
        };
        Self {
            submission,
            hotkey: hotkey.to_string(),
            status,
            score,
        }
    }
}

/// How a submission has fared in one round.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EntryStatus {
    Scored,
    Disqualified,
    Running,
    InfraFailed,
}

impl Display for EntryStatus {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The newest result that a submission has had as a round's leader: a score, or why it was
/// disqualified.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Defence {
    pub ordinal: u64,
    pub score: Option<f64>,
    pub reason: Option<Reason>,
}

impl Defence {
    /// `None` unless the round has a say over the lead, and a result for the incumbent.
    pub(crate) fn of(incumbent: SubmissionId, round: &Round) -> Option<Self> {
        if !round.decides_the_lead() {
            return None;
        }
        let (score, reason) = match round.judgement.outcomes.get(&incumbent)? {
            Outcome::Scored(score) => (Some(score.value), None),
            Outcome::Disqualified(failure) => (None, Some(failure.reason)),
            Outcome::Requeued(_) => return None,
        };
        Some(Self {
            ordinal: round.ordinal,
            score,
            reason,
        })
    }
}
