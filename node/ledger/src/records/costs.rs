//! What a campaign's rounds have cost this node.

use scrutineer_report::TimeSpent;
use serde::{Deserialize, Serialize};

use super::round_brief::RoundBrief;

/// Running totals. They go on counting rounds that the ledger has forgotten.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Costs {
    pub races: TimeSpent,
    pub retimings: TimeSpent,
    /// The challengers that those races scored or disqualified, counted as each round ends.
    pub verdicts: u64,
}

impl Costs {
    pub fn total_ms(self) -> u64 {
        (self.races + self.retimings).total_ms()
    }

    /// Retimings are left out, since no verdict waits for them. `None` until there is a verdict.
    pub fn ms_per_verdict(self) -> Option<u64> {
        self.races.total_ms().checked_div(self.verdicts)
    }

    /// Makes it as if the round had not opened.
    pub fn take_back(&mut self, round: &RoundBrief) {
        let Some(spent) = round.time_spent() else {
            return;
        };
        if round.purpose.is_retiming() {
            self.retimings = less(self.retimings, spent);
        } else {
            self.races = less(self.races, spent);
        }
        if round.ended_ms.is_some() {
            let verdicts = round.challengers().filter(|entry| entry.has_a_verdict());
            self.verdicts = self.verdicts.saturating_sub(verdicts.count() as u64);
        }
    }

    /// `before` is the round as it was last counted, and `added` the time of its starts since.
    pub(crate) fn count(
        &mut self,
        before: Option<&RoundBrief>,
        now: &RoundBrief,
        added: TimeSpent,
    ) {
        if now.purpose.is_retiming() {
            self.retimings = self.retimings + added;
        } else {
            self.races = self.races + added;
        }

        let was_running = before.is_none_or(|before| before.ended_ms.is_none());
        let has_just_ended = was_running && now.ended_ms.is_some();
        // A verdict whose time nobody recorded would make the others look cheap.
        if has_just_ended && now.time_spent().is_some() {
            let verdicts = now.challengers().filter(|entry| entry.has_a_verdict());
            self.verdicts += verdicts.count() as u64;
        }
    }
}

fn less(all: TimeSpent, part: TimeSpent) -> TimeSpent {
    TimeSpent {
        container_ms: all.container_ms.saturating_sub(part.container_ms),
        model_load_ms: all.model_load_ms.saturating_sub(part.model_load_ms),
        compilation_ms: all.compilation_ms.saturating_sub(part.compilation_ms),
        warm_up_ms: all.warm_up_ms.saturating_sub(part.warm_up_ms),
        timed_ms: all.timed_ms.saturating_sub(part.timed_ms),
        verification_ms: all.verification_ms.saturating_sub(part.verification_ms),
        failed_ms: all.failed_ms.saturating_sub(part.failed_ms),
    }
}
