//! How a vector stands beside the other validators' weights, and beside the chain's consensus.

mod comparison;
mod reading;

pub use comparison::{Agreement, Comparison};
pub use reading::ConsensusReading;
use scrutineer_chain_types::Metagraph;
use scrutineer_config::Hotkey;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The share that the majority of the stake gives to one uid. The chain clips any weight above it.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ConsensusShare {
    pub uid: u16,
    #[schema(value_type = String)]
    pub hotkey: Hotkey,
    pub share: f64,
}

impl ConsensusShare {
    /// Those above zero, in uid order.
    pub fn all_in(metagraph: &Metagraph) -> Vec<Self> {
        let mut shares = Vec::new();
        let by_uid = metagraph.hotkeys.iter().zip(&metagraph.consensus);
        for (uid, (&hotkey, &value)) in (0..=u16::MAX).zip(by_uid) {
            if value > 0 {
                let share = fraction(value);
                shares.push(Self { uid, hotkey, share });
            }
        }
        shares
    }
}

/// The chain stores a fraction in parts of 65535.
fn fraction(parts: u16) -> f64 {
    f64::from(parts) / f64::from(u16::MAX)
}
