//! The first steps of Yuma consensus: each uid's consensus weight, and each validator's trust.
//!
//! No validator ever counts as inactive here, and no weight for itself is left out.

use crate::state::State;

/// One validator's weights in one mechanism.
struct Vote {
    uid: usize,
    stake: f64,
    /// By uid. They add up to 1.
    shares: Vec<f64>,
}

impl State {
    /// Subtensor mixes its mechanisms' results by their parts of the emission. Here those are equal.
    pub fn run_consensus(&mut self) {
        let mechanism_part = 1.0 / f64::from(self.rules.mechanisms);
        let mut consensus = vec![0.0; self.neurons.len()];
        let mut trust = vec![0.0; self.neurons.len()];
        for mechanism in 0..self.rules.mechanisms {
            let votes = self.votes(mechanism);
            for (target, mixed) in consensus.iter_mut().enumerate() {
                let agreed = backed_by_half(&votes, target);
                *mixed += agreed * mechanism_part;
                for vote in &votes {
                    trust[vote.uid] += vote.shares[target].min(agreed) * mechanism_part;
                }
            }
        }

        for (uid, neuron) in self.neurons.iter_mut().enumerate() {
            neuron.consensus = to_u16(consensus[uid]);
            neuron.trust = to_u16(trust[uid]);
        }
    }

    fn votes(&self, mechanism: u8) -> Vec<Vote> {
        let mut votes = Vec::new();
        for (uid, neuron) in self.neurons.iter().enumerate() {
            let may_vote = neuron.has_permit || uid == self.owner_uid;
            if may_vote && let Some(weights) = neuron.weights.get(&mechanism) {
                votes.push(Vote {
                    uid,
                    stake: self.stake_weight(uid) as f64,
                    shares: shares_by_uid(weights, self.neurons.len()),
                });
            }
        }

        // A dev chain begins with no stake, and would then have no consensus.
        if votes.iter().all(|vote| vote.stake == 0.0) {
            for vote in &mut votes {
                vote.stake = 1.0;
            }
        }
        votes
    }
}

fn shares_by_uid(weights: &[(u16, u16)], uid_count: usize) -> Vec<f64> {
    let total: f64 = weights.iter().map(|(_, value)| f64::from(*value)).sum();
    let mut shares = vec![0.0; uid_count];
    for &(target, value) in weights {
        if let Some(share) = shares.get_mut(usize::from(target)) {
            *share = f64::from(value) / total.max(1.0);
        }
    }
    shares
}

/// The largest share that half of the stake gives to `target`, or exceeds.
fn backed_by_half(votes: &[Vote], target: usize) -> f64 {
    let all_stake: f64 = votes.iter().map(|vote| vote.stake).sum();
    let mut largest_first = Vec::from_iter(votes);
    largest_first.sort_by(|one, other| other.shares[target].total_cmp(&one.shares[target]));

    let mut backing = 0.0;
    for vote in largest_first {
        backing += vote.stake;
        if backing >= all_stake / 2.0 {
            return vote.shares[target];
        }
    }
    0.0
}

fn to_u16(fraction: f64) -> u16 {
    (fraction * f64::from(u16::MAX)).round() as u16
}
