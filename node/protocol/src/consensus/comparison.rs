//! Holds one validator's weights on chain against the vector of the epoch in which it sent them.

use scrutineer_chain_types::{Epoch, WeightsOnChain};
use scrutineer_config::{BlockNumber, Hotkey};
use scrutineer_weights::Weight;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::fraction;

/// One validator's weights on chain, beside the vector of the epoch in which it sent them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Comparison {
    pub uid: u16,
    #[schema(value_type = String)]
    pub hotkey: Hotkey,
    /// Its (uid, value) pairs on chain.
    #[schema(value_type = Vec<Vec<u16>>)]
    pub weights: Vec<(u16, u16)>,
    /// The part of its weights that the consensus left unclipped, from 0 to 1.
    pub trust: Option<f64>,
    /// The epoch with whose vector they are compared.
    pub epoch: Option<u64>,
    pub agreement: Agreement,
}

/// Whether a validator's weights are the vector of their epoch. With `probably_differs`, they are
/// not the likeliest epoch's, but a sealed commit hides when they were sent. With `unknown`, their
/// epoch's vector is not known.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Agreement {
    Equal,
    Differs,
    /// They differ from the likeliest epoch's, but a sealed commit hides when they were sent.
    ProbablyDiffers,
    /// They are from an epoch whose vector is not known.
    Unknown,
}

/// An epoch in which weights may have been sent.
struct Sending {
    epoch: Epoch,
    is_certain: bool,
}

impl Comparison {
    /// `vector_of` gives the vector of the present epoch or an earlier one, if that is known.
    pub fn of(
        on_chain: &WeightsOnChain,
        present: Epoch,
        vector_of: impl Fn(Epoch) -> Option<Vec<Weight>>,
    ) -> Self {
        let mut comparison = Self {
            uid: on_chain.uid,
            hotkey: on_chain.hotkey,
            weights: on_chain.weights.clone(),
            trust: on_chain.trust.map(fraction),
            epoch: None,
            agreement: Agreement::Unknown,
        };
        if let Some(sending) = Sending::of(on_chain.last_sent, &on_chain.unrevealed, present)
            && let Some(expected) = vector_of(sending.epoch)
        {
            comparison.epoch = Some(sending.epoch.index);
            comparison.agreement = sending.agreement(&on_chain.weights, &expected);
        }
        comparison
    }
}

impl Sending {
    /// The chain keeps only the block of a validator's last call. While commits are sealed, the
    /// weights that it shows are from before those, and most likely from the epoch just before.
    fn of(
        last_sent: Option<BlockNumber>,
        unrevealed: &[BlockNumber],
        present: Epoch,
    ) -> Option<Self> {
        // The chain does not say when earlier epochs began, so each is taken to be one tempo long.
        let tempo = present.tempo.max(1);
        let epochs_back = match unrevealed.iter().min() {
            Some(oldest) => present.started_at.since(*oldest).div_ceil(tempo) + 1,
            None => present.started_at.since(last_sent?).div_ceil(tempo),
        };
        let epoch = Epoch {
            index: present.index.checked_sub(epochs_back)?,
            started_at: BlockNumber(present.started_at.0.saturating_sub(epochs_back * tempo)),
            tempo,
        };
        Some(Self {
            epoch,
            is_certain: unrevealed.is_empty(),
        })
    }

    fn agreement(&self, weights: &[(u16, u16)], expected: &[Weight]) -> Agreement {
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
        let present = Epoch {
            index: 10,
            started_at: BlockNumber(1000),
            tempo: 100,
        };

        let unrevealed = Vec::from_iter(unrevealed.iter().copied().map(BlockNumber));
        let sending = Sending::of(Some(BlockNumber(last_sent)), &unrevealed, present).unwrap();
        let epoch = sending.epoch;
        (epoch.index, epoch.started_at.0, sending.is_certain)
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
