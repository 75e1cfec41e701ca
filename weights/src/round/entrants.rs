//! Who runs in a round, and what for. It is fixed when the round opens.

use scrutineer_config::SubmissionId;
use serde::{Deserialize, Serialize};

use crate::quorum::Quorum;
use crate::strikes::Strikes;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entrants {
    /// The patch to beat. In a retiming it only names the leader, and need not run.
    pub leader: Option<SubmissionId>,
    /// Oldest commitment first.
    pub challengers: Vec<Challenger>,
    #[serde(default, skip_serializing_if = "Purpose::is_screen")]
    pub purpose: Purpose,
}

impl Entrants {
    /// A race with no record to beat, as an audit or a miner's rehearsal runs it.
    pub fn outside_a_contest(leader: Option<SubmissionId>, challenger: SubmissionId) -> Self {
        Self {
            leader,
            challengers: vec![Challenger::new(challenger)],
            purpose: Purpose::Race(Bar::default()),
        }
    }

    /// Those that took the lead in earlier rounds, and run in this one.
    pub fn winners(&self) -> Vec<SubmissionId> {
        match self.purpose {
            Purpose::Retiming(retiming) => {
                let predecessor = retiming.predecessor.into_iter();
                predecessor.chain([retiming.winner]).collect()
            }
            Purpose::Race(_) | Purpose::Screen => Vec::from_iter(self.leader),
        }
    }

    pub fn footing_of(&self, id: SubmissionId) -> Option<Footing> {
        let challenger = self.challengers.iter().find(|it| it.id == id)?;
        challenger.footing
    }

    /// The winner on whose tree this challenger runs. `None` is the baseline.
    pub fn beneath(&self, challenger: SubmissionId) -> Option<SubmissionId> {
        match self.footing_of(challenger)? {
            Footing::OnTheLeader | Footing::Merged => self.leader,
            Footing::AsWritten { on, .. } => on,
        }
    }

    /// Whether a winner's code runs beside a challenger's, and so can read it.
    pub(crate) fn is_confidential(&self) -> bool {
        let mut challengers = self.challengers.iter();
        challengers.any(|challenger| self.beneath(challenger.id).is_some())
    }

    /// All that run: the winners, and then the challengers.
    pub fn ids(&self) -> impl Iterator<Item = SubmissionId> {
        let challengers = self.challengers.iter().map(|challenger| challenger.id);
        self.winners().into_iter().chain(challengers)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// The challengers race for the lead.
    Race(Bar),
    /// A winner is timed again, so that its credit settles.
    Retiming(Retiming),
    /// A round of evidence format 1, under a rule that is gone. Its verdict stands as it is stated.
    #[default]
    Screen,
}

impl Purpose {
    pub fn is_screen(&self) -> bool {
        *self == Self::Screen
    }

    pub fn is_retiming(&self) -> bool {
        matches!(self, Self::Retiming(_))
    }

    pub fn is_an_inquiry(&self) -> bool {
        matches!(self, Self::Retiming(retiming) if retiming.is_an_inquiry)
    }
}

/// What a race knows of earlier rounds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Bar {
    /// The best speed that a winner has proved, as ln(baseline's time / its time).
    pub record: f64,
    /// What it falls to if the leader is put out in this round.
    pub record_without_the_leader: f64,
    pub leaders_strikes: Strikes,
    /// How many pairs the leader has had with the baseline. Its next ones get other caches.
    pub leaders_pairs: u32,
    /// The panel for which the race is run. Each of several seats needs less proof.
    #[serde(default, skip_serializing_if = "Quorum::is_lone")]
    pub quorum: Quorum,
    /// Where gains stack: a leader's tree that gains less on the baseline has turned slow.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leaders_least_gain: Option<f64>,
    /// How many winners had been evicted. With that, the entrants' trees are known.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub evictions: usize,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Retiming {
    pub winner: SubmissionId,
    /// The winner that it beat, if that can still run.
    pub predecessor: Option<SubmissionId>,
    /// How many pairs it has had with the baseline. Its next ones get other caches.
    pub earlier_pairs: u32,
    /// Where gains stack: its tree is on trial, or has changed. A failed build then counts against
    /// it, or a tree that no longer builds could never be blamed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_an_inquiry: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Challenger {
    pub id: SubmissionId,
    /// An earlier commitment that has no verdict, and no seat in this round. This one can then
    /// lose, but not win.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waits_for: Option<SubmissionId>,
    /// Faults of the host keep sending it back. The baseline then starts first, to show whether the
    /// host is well.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_troubled: bool,
    /// Only where gains stack.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub footing: Option<Footing>,
    /// Only a [`Purpose::Screen`] has it. It decides nothing, but its signature covers it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    was_requeued: Option<bool>,
}

impl Challenger {
    pub fn new(id: SubmissionId) -> Self {
        Self {
            id,
            waits_for: None,
            is_troubled: false,
            footing: None,
            was_requeued: None,
        }
    }
}

/// On which tree a challenger's patch runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Footing {
    /// On the leader's, on which it was written. With no leader, that is the baseline.
    OnTheLeader,
    /// It was written on another, and is merged onto the leader's.
    Merged,
    /// On the one that it was written on, since it did not merge, or did not win so.
    AsWritten {
        /// The top of that tree. `None` is the baseline.
        on: Option<SubmissionId>,
        /// That tree's [`crate::Credit::speed`].
        speed: u64,
        /// Whether the leader's tree holds that one, and so shows whether its code is sound.
        is_under_the_leader: bool,
    },
}
