//! What a node keeps of the metagraph in each epoch, and when its own weights count as diverging.

use scrutineer_chain_types::{Epoch, Metagraph};
use scrutineer_config::{BlockNumber, Hotkey};
use scrutineer_weights::Weight;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Agreement, Comparison, ConsensusShare};
use crate::weight_journal::{WeightRecord, WeightStatus};

/// A trust is low below this part of the best validator's. No fixed figure would do: a mechanism in
/// which nobody votes lowers every validator's trust.
const LEAST_PART_OF_THE_BEST_TRUST: f64 = 0.95;
/// New weights earn no trust until an epoch has run on them, and one late vector is no divergence.
const EPOCHS_BEFORE_AN_ALARM: u32 = 3;

/// One mechanism's weights on chain, as this validator last read them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ConsensusReading {
    #[schema(value_type = u64)]
    pub read_at_block: BlockNumber,
    pub epoch: u64,
    /// This validator's hotkey.
    #[schema(value_type = String)]
    pub validator: Hotkey,
    /// The part of this validator's weights that the consensus left unclipped, from 0 to 1. It is
    /// null while it has no weights on chain, and under Null consensus.
    pub trust: Option<f64>,
    /// The highest trust of any validator.
    pub best_trust: Option<f64>,
    /// For how many epochs in a row `trust` has been below 95% of `best_trust`.
    pub epochs_of_low_trust: u32,
    /// Each uid's share by the majority of the stake. The chain mixes all of the subnet's
    /// mechanisms in this, and in each trust.
    pub consensus: Vec<ConsensusShare>,
    /// Each one's weights are compared with this validator's vector of the same epoch.
    pub validators: Vec<Comparison>,
}

impl ConsensusReading {
    /// `journal` has the validator's recent vectors in the mechanism, newest first. `last` is its
    /// reading before this one.
    pub fn of(
        metagraph: &Metagraph,
        validator: Hotkey,
        journal: &[WeightRecord],
        last: Option<&Self>,
    ) -> Self {
        let own_vector = |epoch: Epoch| vector_of(epoch, journal);
        let mut validators = Vec::new();
        for on_chain in &metagraph.validators {
            validators.push(Comparison::of(on_chain, metagraph.epoch, own_vector));
        }

        let own = validators.iter().find(|it| it.hotkey == validator);
        let trust = own.and_then(|own| own.trust);
        let trusts = validators.iter().filter_map(|it| it.trust);
        let best_trust = trusts.reduce(f64::max);

        let mut reading = Self {
            read_at_block: metagraph.block,
            epoch: metagraph.epoch.index,
            validator,
            trust,
            best_trust,
            epochs_of_low_trust: 0,
            consensus: ConsensusShare::all_in(metagraph),
            validators,
        };
        reading.epochs_of_low_trust = reading.count_low_epochs(last);
        reading
    }

    fn count_low_epochs(&self, last: Option<&Self>) -> u32 {
        let trusts = self.trust.zip(self.best_trust);
        let is_low = trusts.is_some_and(|(own, best)| own < best * LEAST_PART_OF_THE_BEST_TRUST);
        if !is_low {
            return 0;
        }
        match last.filter(|last| last.validator == self.validator) {
            // A restart reads the same epoch again.
            Some(last) if last.epoch == self.epoch => last.epochs_of_low_trust.max(1),
            Some(last) => last.epochs_of_low_trust.saturating_add(1),
            None => 1,
        }
    }

    /// How many of the other validators have weights that are not this one's.
    pub fn differing(&self) -> usize {
        let others = self.validators.iter();
        let differing = others.filter(|it| {
            let differs = matches!(
                it.agreement,
                Agreement::Differs | Agreement::ProbablyDiffers
            );
            differs && it.hotkey != self.validator
        });
        differing.count()
    }

    /// The detail of `weights_diverge`.
    pub fn divergence(&self) -> Option<String> {
        if self.epochs_of_low_trust < EPOCHS_BEFORE_AN_ALARM {
            return None;
        }
        let own = self.trust? * 100.0;
        let best = self.best_trust? * 100.0;
        Some(format!(
            "the chain clips this validator's weights, and so its dividends: its trust is \
             {own:.1}%, where another's is {best:.1}%. See the page /weights, or run `scrutineer \
             weights explain --config FILE`"
        ))
    }
}

/// The newest that has not failed.
fn vector_of(epoch: Epoch, journal: &[WeightRecord]) -> Option<Vec<Weight>> {
    let mut of_the_epoch = journal.iter().filter(|it| it.epoch == epoch.index);
    let record = of_the_epoch.find(|it| !matches!(it.status, WeightStatus::Failed { .. }))?;
    Some(record.weights.clone())
}

#[cfg(test)]
mod tests {
    use scrutineer_chain_types::WeightsOnChain;
    use scrutineer_config::Account;

    use super::*;

    fn hotkey(uid: u16) -> Hotkey {
        Hotkey(Account([uid as u8; 32]))
    }

    /// After a reading by uid 0 of each of these epochs, with its own trust and another's.
    fn has_an_alarm(epochs: &[(u64, [u16; 2])]) -> bool {
        let mut last: Option<ConsensusReading> = None;
        for &(index, trusts) in epochs {
            let validators = (0_u16..).zip(trusts).map(|(uid, trust)| WeightsOnChain {
                uid,
                hotkey: hotkey(uid),
                weights: vec![(0, 65535)],
                last_sent: None,
                unrevealed: Vec::new(),
                trust: Some(trust),
            });
            let started_at = BlockNumber(index * 100);
            let metagraph = Metagraph {
                block: started_at,
                epoch: Epoch {
                    index,
                    started_at,
                    tempo: 100,
                },
                hotkeys: vec![hotkey(0), hotkey(1)],
                consensus: vec![65535, 0],
                validators: validators.collect(),
            };
            let reading = ConsensusReading::of(&metagraph, hotkey(0), &[], last.as_ref());
            last = Some(reading);
        }
        last.unwrap().divergence().is_some()
    }

    #[test]
    fn only_three_epochs_in_a_row_of_a_trust_well_below_anothers_raise_the_alarm() {
        let low = [60_000, 65_535];
        let close = [64_000, 65_535];
        assert!(has_an_alarm(&[(1, low), (2, low), (3, low)]));
        assert!(!has_an_alarm(&[(1, low), (2, low)]));
        assert!(!has_an_alarm(&[(1, low), (2, low), (2, low)]));
        assert!(!has_an_alarm(&[(1, low), (2, close), (3, low), (4, low)]));
        assert!(!has_an_alarm(&[(1, low), (2, low), (3, low), (4, close)]));

        for alike in [[0, 0], [32_768, 32_768]] {
            assert!(!has_an_alarm(&[(1, alike), (2, alike), (3, alike)]));
        }
    }
}
