//! What lists and pages show of a round, in a form that is cheap to read.

use std::fmt::{self, Display, Formatter};

use scrutineer_config::{BlockNumber, Hotkey, SubmissionId};
use scrutineer_protocol::round::{Round, RoundStatus};
use scrutineer_report::{Reason, TimeSpent};
use scrutineer_weights::{Contender, Next, Outcome, Purpose, Score};
use serde::{Deserialize, Serialize};

/// A screen's brief may lack the fields that have a default.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RoundBrief {
    pub ordinal: u64,
    #[serde(default)]
    pub purpose: Purpose,
    pub status: RoundStatus,
    pub void_reason: Option<Reason>,
    pub seed_block: BlockNumber,
    pub seed_block_hash: String,
    pub opened_ms: u64,
    /// When a slot or a fleet's worker took it. Another campaign's task may come first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub begun_ms: Option<u64>,
    /// When its scores were published.
    pub scored_ms: Option<u64>,
    /// How many starts had run by then. `None` also for a round that this node did not see run.
    #[serde(default)]
    pub starts_until_scored: Option<u64>,
    pub ended_ms: Option<u64>,
    /// The leader that its challengers had to beat. In a retiming it need not run.
    pub incumbent: Option<SubmissionId>,
    #[serde(default)]
    leader_before: Option<SubmissionId>,
    /// Who leads after it, or meanwhile. It need not be among the entries.
    pub leader: Option<SubmissionId>,
    /// Earlier winners first.
    pub entries: Vec<EntryBrief>,
    #[serde(default)]
    spent: TimeSpent,
}

/// What a brief says that its round does not.
pub(crate) struct RoundContext<'a> {
    /// The brief that the round had until now.
    pub before: Option<&'a RoundBrief>,
    pub now_ms: u64,
    /// The time of the starts that have ended since.
    pub added: TimeSpent,
    /// By the campaign's standing, before this write and after it.
    pub leader_before: Option<SubmissionId>,
    pub leader_after: Option<SubmissionId>,
}

impl RoundBrief {
    pub(crate) fn of(round: &Round, entries: Vec<EntryBrief>, context: &RoundContext<'_>) -> Self {
        let before = context.before;
        let now_ms = context.now_ms;
        let leader = match round.entrants.purpose {
            // A credit that moves can pass the lead to a winner that did not run.
            Purpose::Race(_) | Purpose::Retiming(_) => context.leader_after,
            Purpose::Screen if round.decides_the_lead() => round.judgement.leader,
            Purpose::Screen => round.entrants.leader,
        };
        let spent_before = before.map(|before| before.spent).unwrap_or_default();
        let has_begun = !round.steps.is_empty() || round.phase.job().is_some();
        let begun_before_ms = before.and_then(|before| before.begun_ms);

        let mut brief = Self {
            ordinal: round.ordinal,
            purpose: round.entrants.purpose,
            status: round.status(),
            void_reason: round.void_reason(),
            seed_block: round.seed_block,
            seed_block_hash: round.seed_block_hash.clone(),
            opened_ms: before.map_or(now_ms, |before| before.opened_ms),
            begun_ms: begun_before_ms.or(has_begun.then_some(now_ms)),
            scored_ms: before.and_then(|before| before.scored_ms),
            starts_until_scored: before.and_then(|before| before.starts_until_scored),
            ended_ms: (!round.is_running()).then_some(now_ms),
            incumbent: round.entrants.leader,
            leader_before: context.leader_before,
            leader,
            entries,
            spent: spent_before + context.added,
        };
        if brief.scored_ms.is_none() && brief.is_scored() {
            brief.scored_ms = Some(now_ms);
            brief.starts_until_scored = before.is_some().then(|| starts_run(round));
        }
        brief
    }

    fn is_scored(&self) -> bool {
        let mut entries = self.entries.iter();
        entries.all(|entry| entry.status != EntryStatus::Running)
    }

    /// Who led until it ended. A round beside it may have put another in the incumbent's place.
    pub fn leader_before(&self) -> Option<SubmissionId> {
        if self.purpose.is_screen() {
            self.incumbent
        } else {
            self.leader_before
        }
    }

    pub fn changes_the_lead(&self) -> bool {
        self.leader != self.leader_before()
    }

    pub fn challengers(&self) -> impl Iterator<Item = &EntryBrief> {
        let is_a_contest = !self.purpose.is_retiming();
        let entries = self.entries.iter();
        entries.filter(move |entry| is_a_contest && Some(entry.submission) != self.incumbent)
    }

    /// Of its starts so far. `None` if it has ended with no time on record.
    pub fn time_spent(&self) -> Option<TimeSpent> {
        let is_unrecorded = self.ended_ms.is_some() && self.spent.is_unknown();
        (!is_unrecorded).then_some(self.spent)
    }

    /// Each challenger's equal share of that time.
    pub fn ms_per_challenger(&self) -> Option<u64> {
        let challengers = self.challengers().count() as u64;
        self.time_spent()?.total_ms().checked_div(challengers)
    }

    /// `None` unless the round is complete, and has scored whoever leads after it.
    pub fn leader_score(&self) -> Option<Score> {
        if self.status != RoundStatus::Complete {
            return None;
        }
        let leader = self.leader?;
        let mut entries = self.entries.iter();
        entries.find(|entry| entry.submission == leader)?.score
    }
}

/// A round stores its next step with the report of the last.
fn starts_run(round: &Round) -> u64 {
    let has_a_next_step = matches!(round.judgement.next, Next::Run(_));
    let steps = round.steps.len() as u64;
    steps.saturating_sub(u64::from(has_a_next_step))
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
    pub(crate) fn of(submission: SubmissionId, hotkey: Hotkey, round: &Round) -> Self {
        let judgement = &round.judgement;
        let contender = Contender::Entry(submission);
        let has_begun = round.steps.iter().any(|step| step.contender == contender);
        let has_starts_left = matches!(judgement.next, Next::Run(_));
        let (status, score) = match judgement.outcomes.get(&submission) {
            Some(Outcome::Scored(score)) => (EntryStatus::Scored, Some(*score)),
            Some(Outcome::Disqualified(_)) => (EntryStatus::Disqualified, None),
            None if has_starts_left => (EntryStatus::Running, None),
            None if judgement.next == Next::Done && !has_begun => (EntryStatus::NotNeeded, None),
            Some(Outcome::Requeued(_)) | None => (EntryStatus::InfraFailed, None),
        };
        Self {
            submission,
            hotkey: hotkey.to_string(),
            status,
            score,
        }
    }

    pub(crate) fn has_a_verdict(&self) -> bool {
        matches!(self.status, EntryStatus::Scored | EntryStatus::Disqualified)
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
    /// It is the leader, and every challenger failed before its turn.
    NotNeeded,
}

impl Display for EntryStatus {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The newest result that a winner has had since its win, as a race's leader or in a retiming: a
/// score, or why it was disqualified.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Defence {
    pub ordinal: u64,
    pub score: Option<f64>,
    pub reason: Option<Reason>,
    #[serde(default)]
    pub is_of_a_retiming: bool,
}

impl Defence {
    /// `None` unless the round is complete, and has a result for the winner.
    pub(crate) fn of(winner: SubmissionId, round: &Round) -> Option<Self> {
        if round.status() != RoundStatus::Complete {
            return None;
        }
        let (score, reason) = match round.judgement.outcomes.get(&winner)? {
            Outcome::Scored(score) => (Some(score.value), None),
            Outcome::Disqualified(failure) => (None, Some(failure.reason)),
            Outcome::Requeued(_) => return None,
        };
        Some(Self {
            ordinal: round.ordinal,
            score,
            reason,
            is_of_a_retiming: round.entrants.purpose.is_retiming(),
        })
    }
}
