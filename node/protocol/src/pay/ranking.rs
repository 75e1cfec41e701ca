//! A vector's miners from the best paid down, each with the step from its claims to its u16 value.

use std::cmp::Reverse;

use scrutineer_config::Hotkey;
use scrutineer_weights::Weight;
use serde::Serialize;
use utoipa::ToSchema;

use super::Part;

#[derive(Debug, PartialEq, Serialize, ToSchema)]
pub struct RankedMiner {
    /// It counts from 1. Equal values have the same rank.
    pub rank: usize,
    pub uid: u16,
    #[schema(value_type = String)]
    pub hotkey: Hotkey,
    /// The sum of its claims' weights. It is null for a vector whose claims were not recorded.
    pub earned: Option<f64>,
    /// Its weight on chain, which is 65535 × `earned` / `largest_share`, rounded.
    pub value: u16,
}

#[derive(Debug, PartialEq, Serialize, ToSchema)]
pub struct Ranking {
    /// The best paid comes first. The uid that burns is no miner.
    pub miners: Vec<RankedMiner>,
    /// The share, of a miner or of the burn, whose value is 65535. It is null where `earned` is.
    pub largest_share: Option<f64>,
}

impl Ranking {
    pub fn of(weights: &[Weight], burn_uid: Option<u16>, parts: Option<&[Part]>) -> Self {
        let mut paid = weights.to_vec();
        paid.retain(|weight| Some(weight.uid) != burn_uid);
        paid.sort_by_key(|weight| Reverse(weight.value));

        let mut miners = Vec::new();
        for weight in &paid {
            let ahead = paid.partition_point(|other| other.value > weight.value);
            miners.push(RankedMiner {
                rank: ahead + 1,
                uid: weight.uid,
                hotkey: weight.hotkey,
                earned: parts.map(|parts| earned_by(weight.uid, parts)),
                value: weight.value,
            });
        }

        let earned = miners.iter().filter_map(|miner| miner.earned);
        let burnt = 1.0 - earned.clone().sum::<f64>();
        let largest = earned.fold(burnt, f64::max);
        Self {
            miners,
            largest_share: parts.map(|_| largest),
        }
    }

    /// The miner's value as a quotient. `None` if the vector's claims were not recorded.
    pub fn arithmetic(&self, miner: &RankedMiner) -> Option<String> {
        let earned = miner.earned? * 100.0;
        let largest = self.largest_share? * 100.0;
        let value = miner.value;
        Some(format!(
            "65535 × its {earned:.4}% ÷ the largest share of {largest:.4}% = {value}"
        ))
    }
}

fn earned_by(uid: u16, parts: &[Part]) -> f64 {
    let own = parts.iter().filter(|part| part.uid == Some(uid));
    own.map(|part| part.weight).sum()
}
