//! Holds one validator's weights on chain against the vector of the epoch in which it sent them.

use scrutineer_chain::{EpochSchedule, WeightsOnChain};
use scrutineer_config::{BlockNumber, Hotkey};
use serde::Serialize;

use super::Vectors;

#[derive(Serialize)]
pub(crate) struct Comparison {
    pub uid: u16,
    pub hotkey: Hotkey,
    /// Its (uid, value) pairs on chain.
    pub weights: Vec<(u16, u16)>,
    /// The epoch with whose vector they are compared.
    pub epoch: Option<u64>,
    pub agreement: Agreement,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Agreement {
    Equal,
    Differs,
    /// They differ from the likeliest epoch's, but a sealed commit hides when they were sent.
    ProbablyDiffers,
    /// They are from an epoch whose vector the reports do not tell.
    Unknown,
}

/// An epoch in which weights may have been sent.
#[derive(Debug, PartialEq)]
struct Sending {
    index: u64,
    start: BlockNumber,
    is_certain: bool,
}

impl Comparison {
    pub(super) fn of(on_chain: WeightsOnChain, vectors: &Vectors) -> Self {
        let schedule = &vectors.subnet.epoch;
        let sending = Sending::of(on_chain.last_sent, &on_chain.unrevealed, schedule);
        let known = sending.filter(|it| vectors.replay.knows_the_pay_at(it.start));
        let agreement = match &known {
            Some(sending) => sending.agreement(&on_chain.weights, vectors),
            None => Agreement::Unknown,
        };
        Self {
            uid: on_chain.uid,
            hotkey: on_chain.hotkey,
            weights: on_chain.weights,
            epoch: known.map(|sending| sending.index),
            agreement,
        }
    }
}

impl Sending {
    /// The chain keeps only the block of a validator's last call. While commits are sealed, the
    /// weights that it shows are from before those, and most likely from the epoch just before.
    fn of(
        last_sent: Option<BlockNumber>,
        unrevealed: &[BlockNumber],
        schedule: &EpochSchedule,
    ) -> Option<Self> {
        // The chain does not say when earlier epochs began, so each is taken to be one tempo long.
        let tempo = schedule.tempo.max(1);
        let epochs_back = match unrevealed.iter().min() {
            Some(oldest) => schedule.started_at.since(*oldest).div_ceil(tempo) + 1,
            None => schedule.started_at.since(last_sent?).div_ceil(tempo),
        };
        Some(Self {
            index: schedule.index.checked_sub(epochs_back)?,
            start: BlockNumber(schedule.started_at.0.saturating_sub(epochs_back * tempo)),
            is_certain: unrevealed.is_empty(),
        })
    }

    fn agreement(&self, weights: &[(u16, u16)], vectors: &Vectors) -> Agreement {
        let expected = vectors.at(self.start);
        let expected = Vec::from_iter(expected.iter().map(|it| (it.uid, it.value)));
        let mut found = weights.to_vec();
        found.sort();

        if found == expected {
            Agreement::Equal
        } else if self.is_certain {
            Agreement::Differs
        } else {
            Agreement::ProbablyDiffers
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Epoch 10 began at block 1000.
    fn sending(last_sent: u64, unrevealed: &[u64]) -> (u64, u64, bool) {
        let mut schedule = EpochSchedule::default();
        schedule.index = 10;
        schedule.started_at = BlockNumber(1000);
        schedule.tempo = 100;

        let unrevealed = Vec::from_iter(unrevealed.iter().copied().map(BlockNumber));
        let sending = Sending::of(Some(BlockNumber(last_sent)), &unrevealed, &schedule).unwrap();
        (sending.index, sending.start.0, sending.is_certain)
    }

    #[test]
    fn weights_are_dated_by_the_last_call_or_else_guessed_from_the_oldest_sealed_commit() {
        assert_eq!(sending(1000, &[]), (10, 1000, true));
        assert_eq!(sending(999, &[]), (9, 900, true));
        assert_eq!(sending(899, &[]), (8, 800, true));
        assert_eq!(sending(1005, &[1005]), (9, 900, false));
        assert_eq!(sending(1005, &[905, 1005]), (8, 800, false));
    }
}
