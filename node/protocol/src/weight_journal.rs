//! The records of the weights that a validator has sent, and of what became of them.

use std::fmt::{self, Display, Formatter};

use scrutineer_config::{BlockNumber, Hotkey};
use scrutineer_weights::Weight;
use serde::{Deserialize, Serialize};

use crate::pay::{Part, Ranking};

/// Why a vector in the weight journal is what it is.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WeightReasons {
    pub version_key: u64,
    pub burn_uid: u16,
    pub epoch_start: BlockNumber,
    /// `None` where a node that was catching up repeated an earlier vector.
    pub parts: Option<Vec<Part>>,
}

/// One entry of the weight journal.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct WeightRecord {
    pub number: u64,
    #[serde(default)]
    pub mechanism: u8,
    pub epoch: u64,
    pub computed_at_block: BlockNumber,
    /// Set only where the call succeeded.
    #[serde(default)]
    pub included_at_block: Option<BlockNumber>,
    pub weights: Vec<Weight>,
    #[serde(flatten)]
    pub status: WeightStatus,
}

impl WeightRecord {
    /// Each uid with its value.
    pub fn pairs(&self) -> Vec<(u16, u16)> {
        self.weights
            .iter()
            .map(|weight| (weight.uid, weight.value))
            .collect()
    }

    /// The sum of the values. It is at least 1, so that a value can be divided by it.
    pub fn total(&self) -> f64 {
        self.weights
            .iter()
            .map(|weight| f64::from(weight.value))
            .sum::<f64>()
            .max(1.0)
    }

    pub fn ranking(&self, reasons: Option<&WeightReasons>) -> Ranking {
        let burn_uid = reasons.map(|reasons| reasons.burn_uid);
        let parts = reasons.and_then(|reasons| reasons.parts.as_deref());
        Ranking::of(&self.weights, burn_uid, parts)
    }

    pub fn revealed_at(&self) -> Option<BlockNumber> {
        match self.status {
            WeightStatus::Set { revealed_at, .. } => revealed_at,
            _ => None,
        }
    }
}

impl Display for WeightRecord {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "the weights of epoch {}", self.epoch)?;
        if self.mechanism != 0 {
            write!(f, " in mechanism {}", self.mechanism)?;
        }
        Ok(())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum WeightStatus {
    /// Written before signing.
    Journalled,
    /// Handed to an endpoint.
    Submitted,
    /// `reveal_epoch` is `None` for weights that were set in the clear.
    Included {
        block: BlockNumber,
        reveal_epoch: Option<u64>,
    },
    /// Read back from the chain at `block`. Timelocked weights have had their reveal event too.
    Set {
        block: BlockNumber,
        #[serde(default)]
        revealed_at: Option<BlockNumber>,
    },
    Failed {
        why: String,
    },
}

/// When the validator's hotkey was last seen to send weights.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastSent {
    pub hotkey: Hotkey,
    pub block: BlockNumber,
    /// The newest block in which it sent weights that this node had not made.
    pub foreign: Option<BlockNumber>,
}
