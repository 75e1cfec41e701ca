//! How the panel's demo has ended: what each seat found, and each validator's weights on chain.

use std::path::PathBuf;

use scrutineer_config::{BlockNumber, Hotkey, SubmissionId};
use scrutineer_protocol::panel::{Ruling, SeatFinding, Verdict};
use scrutineer_weights::Weight;
use serde::Serialize;

use super::files::NAMES;
use crate::demo::report::NamedSubmission;

#[derive(Serialize)]
pub(crate) struct PanelReport {
    /// Whether every patch was crowned, and the validators that run all pay the last one alike.
    pub ok: bool,
    /// As the first seat has them.
    pub submissions: Vec<NamedSubmission>,
    /// The miner's name.
    pub leader: Option<&'static str>,
    /// The first seat's, as the chain shows them.
    pub weights: Vec<Weight>,
    pub verdicts: Vec<NamedVerdict>,
    pub stopped: StoppedSeat,
    pub validators: Vec<ValidatorsWeights>,
    /// Not counting the set-up.
    pub seconds: u64,
    /// Of the first seat's pages, if they stay up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// The first seat's node file, with which to look again.
    #[serde(skip)]
    pub config: PathBuf,
}

#[derive(Serialize)]
pub(crate) struct NamedVerdict {
    /// The miner's.
    pub name: &'static str,
    pub submission: SubmissionId,
    pub block: BlockNumber,
    pub ruling: Ruling,
    pub seats: Vec<NamedFinding>,
}

#[derive(Serialize)]
pub(crate) struct NamedFinding {
    /// The seat's.
    pub name: &'static str,
    #[serde(flatten)]
    pub found: SeatFinding,
}

#[derive(Serialize)]
pub(crate) struct StoppedSeat {
    pub name: &'static str,
    pub block: BlockNumber,
}

#[derive(Serialize)]
pub(crate) struct ValidatorsWeights {
    pub name: &'static str,
    pub hotkey: Hotkey,
    pub running: bool,
    /// As the chain shows them. Those of a stopped seat are the last that it set.
    pub weights: Vec<Weight>,
}

impl NamedVerdict {
    pub(super) fn of(name: &'static str, verdict: Verdict) -> Self {
        let seats = NAMES.into_iter().zip(verdict.seats);
        let seats = seats.map(|(name, found)| NamedFinding { name, found });
        Self {
            name,
            submission: verdict.submission,
            block: verdict.block,
            ruling: verdict.ruling,
            seats: seats.collect(),
        }
    }
}

/// Whether all that run have one vector, which pays `miner`.
pub(super) fn agree_on_paying(validators: &[ValidatorsWeights], miner: Hotkey) -> bool {
    let mut running = validators.iter().filter(|it| it.running);
    let Some(first) = running.next() else {
        return false;
    };
    let pays_the_miner = first.weights.iter().any(|weight| weight.hotkey == miner);
    pays_the_miner && running.all(|it| it.weights == first.weights)
}

#[cfg(test)]
mod tests {
    use scrutineer_config::Account;

    use super::*;

    const MINER: Hotkey = Hotkey(Account([1; 32]));
    const STRANGER: Hotkey = Hotkey(Account([2; 32]));

    fn paying(value: u16) -> ValidatorsWeights {
        let weight = Weight {
            uid: 4,
            hotkey: MINER,
            value,
        };
        ValidatorsWeights {
            name: "seat",
            hotkey: STRANGER,
            running: true,
            weights: vec![weight],
        }
    }

    #[test]
    fn vectors_that_differ_by_one_or_pay_another_miner_do_not_agree() {
        assert!(agree_on_paying(&[paying(7), paying(7)], MINER));
        assert!(!agree_on_paying(&[paying(7), paying(7), paying(8)], MINER));
        assert!(!agree_on_paying(&[paying(7), paying(7)], STRANGER));
    }

    #[test]
    fn a_stopped_seats_last_vector_does_not_count() {
        let stopped = ValidatorsWeights {
            running: false,
            ..paying(8)
        };
        assert!(agree_on_paying(&[paying(7), stopped, paying(7)], MINER));
    }
}
