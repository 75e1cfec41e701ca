//! A submission: what its miner committed, and an append-only log of what has happened to it.

mod binding;
mod event;
mod fetch_wait;

pub use binding::Binding;
pub use event::{Event, Logged, STAGES};
pub use fetch_wait::FetchWait;
use scrutineer_chain_types::Commitment;
use scrutineer_config::{
    Account, BlockNumber, CampaignId, Digest, Hotkey, PatchHash, Position, SubmissionId,
};
use scrutineer_report::{Blame, Failure};
use serde::{Deserialize, Serialize};

#[derive(Debug, thiserror::Error)]
#[error("submission {id} cannot go from {from} to {to}")]
pub struct IllegalTransition {
    id: SubmissionId,
    from: String,
    to: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Submission {
    pub id: SubmissionId,
    pub campaign: CampaignId,
    pub hotkey: Hotkey,
    /// The hotkey's owner at the commitment, where the node could read it. It decides only whose
    /// turn it is in a long queue.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub coldkey: Option<Account>,
    /// `None` if the payload named the campaign but could not be read.
    pub commitment: Option<Commitment>,
    /// The block and event index of the transfer that is bound to it.
    pub payment: Option<(BlockNumber, u32)>,
    /// In a [rebased try](crate::rebased_try), the submission that had the verdict.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rebase_of: Option<SubmissionId>,
    /// The chain's head when the node first tried to fetch the patch.
    pub first_fetch: Option<BlockNumber>,
    #[serde(default, skip_serializing_if = "FetchWait::is_unused")]
    pub fetch_wait: FetchWait,
    /// Known once it has passed the gates.
    #[serde(default)]
    pub fingerprint: Option<Digest>,
    #[serde(default)]
    pub similar_to: Option<Likeness>,
    /// The log's first event. It is kept apart, so that the log is never empty.
    committed: Logged,
    later: Vec<Logged>,
}

/// The earlier patch that a submission's is most like.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Likeness {
    pub submission: SubmissionId,
    pub similarity: f64,
}

impl Submission {
    pub fn new(
        id: SubmissionId,
        campaign: CampaignId,
        hotkey: Hotkey,
        commitment: Option<Commitment>,
        unix_ms: u64,
    ) -> Self {
        let cited = commitment
            .as_ref()
            .and_then(|commitment| commitment.payment);
        let event = Event::Committed {
            hotkey,
            commit_block: id.block,
            payment_block: cited.map(|position| position.block),
            payment_tx: cited.map(|position| position.extrinsic),
        };

        Self {
            id,
            campaign,
            hotkey,
            coldkey: None,
            commitment,
            payment: None,
            rebase_of: None,
            first_fetch: None,
            fetch_wait: FetchWait::default(),
            fingerprint: None,
            similar_to: None,
            committed: Logged { unix_ms, event },
            later: Vec::new(),
        }
    }

    /// Every event, oldest first.
    pub fn log(&self) -> impl Iterator<Item = &Logged> {
        std::iter::once(&self.committed).chain(&self.later)
    }

    /// The events after the commitment that no round brought.
    pub fn outside_rounds(&self) -> impl Iterator<Item = &Logged> {
        self.log()
            .zip(&self.later)
            .filter(|(last, next)| !next.event.is_of_a_round(&last.event))
            .map(|(_, next)| next)
    }

    /// Whose turn it uses.
    pub fn owner(&self) -> Account {
        self.coldkey.unwrap_or(self.hotkey.0)
    }

    /// Whether its bytes have arrived.
    pub fn was_fetched(&self) -> bool {
        self.has_reached(|event| matches!(event, Event::Fetched { .. }))
    }

    pub fn last(&self) -> &Event {
        &self.newest().event
    }

    fn newest(&self) -> &Logged {
        self.later.last().unwrap_or(&self.committed)
    }

    pub fn append(&mut self, event: Event, unix_ms: u64) -> Result<(), IllegalTransition> {
        if !event.may_follow(self.last()) {
            return Err(IllegalTransition {
                id: self.id,
                from: self.last().state(),
                to: event.state(),
            });
        }
        self.later.push(Logged { unix_ms, event });
        Ok(())
    }

    pub fn patch_hash(&self) -> Option<PatchHash> {
        self.commitment
            .as_ref()
            .map(|commitment| commitment.patch_hash)
    }

    /// The extrinsic that its commitment names as the fee, whether or not that was accepted.
    pub(crate) fn cited_payment(&self) -> Option<Position> {
        self.commitment.as_ref()?.payment
    }

    pub fn has_reached(&self, stage: fn(&Event) -> bool) -> bool {
        self.log().any(|logged| stage(&logged.event))
    }

    /// Whether intake refused it, so that a rejection comes straight after the commitment.
    pub fn was_refused(&self) -> bool {
        self.later
            .first()
            .is_some_and(|logged| matches!(logged.event, Event::Rejected(_)))
    }

    /// Whether it is on its way to a round.
    pub fn is_waiting(&self) -> bool {
        !self.last().is_settled() && !matches!(self.last(), Event::RoundAssigned { .. })
    }

    /// How far along the [`STAGES`] it is, from 1. A requeue takes it back.
    pub fn stages_passed(&self) -> usize {
        self.log()
            .filter_map(|logged| logged.event.stage())
            .last()
            .map_or(0, |stage| stage + 1)
    }

    pub fn committed_at_ms(&self) -> u64 {
        self.committed.unix_ms
    }

    /// The ordinals of the rounds that it has been assigned to.
    pub fn ordinals(&self) -> impl Iterator<Item = u64> {
        self.log().filter_map(|logged| match logged.event {
            Event::RoundAssigned { ordinal, .. } => Some(ordinal),
            _ => None,
        })
    }

    /// As it was on entering its first round from this ordinal on.
    pub fn on_entering(mut self, first_round: u64) -> Self {
        let entry = self.later.iter().position(|logged| {
            matches!(logged.event, Event::RoundAssigned { ordinal, .. } if ordinal >= first_round)
        });
        if let Some(entry) = entry {
            self.later.truncate(entry + 1);
        }
        self
    }

    /// When its newest event came.
    pub fn changed_at_ms(&self) -> u64 {
        self.newest().unix_ms
    }

    /// The faults that sent it back into a queue.
    pub fn setbacks(&self) -> impl Iterator<Item = &Failure> {
        self.log().filter_map(|logged| match &logged.event {
            Event::InfraFailed(failure) => Some(failure),
            _ => None,
        })
    }

    /// Whether the gates or its build have had their one retry for an unclear fault.
    pub fn was_requeued(&self) -> bool {
        self.setbacks()
            .any(|failure| failure.reason.blame() == Blame::Unclear)
    }
}
