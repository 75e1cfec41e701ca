//! Where gains stack: the panel's trees, and how a winner comes out of them.
//!
//! Every seat must race the same tree, so none evicts a winner by itself. It says in its price that
//! the winner may not lead, and takes the winner out once enough seats have said so.

use scrutineer_config::{Campaign, SubmissionId};
use scrutineer_weights::{Stack, StackedWinner};

use super::Panel;

impl Panel {
    /// It means nothing unless the campaign's gains stack.
    pub fn stack(&self) -> Stack {
        let winners = self.winners.iter().map(|winner| StackedWinner {
            submission: winner.submission,
            on: winner.entry.on,
        });
        Stack {
            winners: winners.collect(),
            evicted: self.evicted.clone(),
        }
    }

    /// Whether a seat's own winner is still its secret, since other seats have yet to crown it.
    pub fn is_a_secret_winner(&self, own_winner: SubmissionId) -> bool {
        !self.seating.quorum().is_lone() && self.winner(own_winner).is_none()
    }

    /// An eviction needs as many seats as a verdict, and is for good.
    pub(super) fn count_votes_to_evict(&mut self) {
        let needed = self.seating.quorum().needed();
        let evictions_before = self.evicted.len();
        for winner in &self.winners {
            let votes = winner.prices.values().filter(|it| !it.may_lead).count();
            if votes >= needed && !self.evicted.contains(&winner.submission) {
                self.evicted.push(winner.submission);
            }
        }
        // The races behind any seals were run on another tree.
        if self.evicted.len() > evictions_before {
            self.begin_a_term();
        }
    }

    /// Of a founder's list, only winners count, and each once.
    pub(super) fn carry_evictions(&mut self, campaign: &Campaign, evicted: &[SubmissionId]) {
        self.evicted.clear();
        for id in evicted.iter().filter(|_| campaign.emission.stacks) {
            if self.winner(*id).is_some() && !self.evicted.contains(id) {
                self.evicted.push(*id);
            }
        }
    }
}
