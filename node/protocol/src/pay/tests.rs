//! The arithmetic that is shown leads to the vector that is set.

use std::collections::BTreeMap;
use std::sync::Arc;

use scrutineer_config::{Account, BlockNumber, Campaign, Hotkey, PatchHash, SubmissionId};
use scrutineer_weights::{Credit, weight_vector};
use serde_json::{Value, json};

use super::{Earners, Part, Ranking};
use crate::standing::{Leader, Standing};
use crate::swaps::Swaps;

const EPOCH_START: BlockNumber = BlockNumber(200);
/// Each miner's number is its uid, but this one has none.
const DEREGISTERED: u8 = 9;

fn miner(number: u8) -> Hotkey {
    Hotkey(Account([number; 32]))
}

/// Miner 1 has credits of 0.2 and 0.1, and leads with the second. Miner 2 has one of 0.4, and the
/// deregistered miner one of 0.1. All are half way through their decay.
fn standing() -> Standing {
    let mut standing = Standing::default();
    let credits = [(1, 2_u64), (2, 4), (DEREGISTERED, 1), (1, 1)];
    for (event, (number, tenths)) in (0..).zip(credits) {
        let block = BlockNumber(100);
        let submission = SubmissionId { block, event };
        let credit = Credit::new(submission, 0, tenths * 100_000_000);
        standing.credits.push((miner(number), credit));
        standing.leader = Some(Leader {
            submission,
            hotkey: miner(number),
            patch_hash: PatchHash::of(b""),
            won_at_ordinal: 1,
        });
    }
    standing
}

/// Under one campaign for each of these tables of `[emission]`.
fn explained(emissions: &[Value]) -> (Vec<Part>, Ranking) {
    let sample = include_str!("../../../../config/tests/format-2.toml");
    let mut standings = Vec::new();
    for (number, emission) in emissions.iter().enumerate() {
        let mut campaign = Campaign::parse(sample, "sample".as_ref()).unwrap();
        let id = format!("00000000-0000-4000-8000-{number:012}");
        campaign.id = id.parse().unwrap();
        campaign.emission = serde_json::from_value(emission.clone()).unwrap();
        campaign.emission.decay_blocks = 200;
        standings.push((Arc::new(campaign), standing()));
    }
    let earners = Earners::of(0, standings, Vec::new(), Swaps::default());

    let uids = BTreeMap::from([(miner(1), 1_u16), (miner(2), 2)]);
    let shares = earners.shares(EPOCH_START, &uids);
    let weights = weight_vector(&shares, &uids, (0, miner(0)));
    let parts = earners.parts(EPOCH_START, |hotkey| uids.get(&hotkey).copied());
    let ranking = Ranking::of(&weights, Some(0), Some(parts.as_slice()));
    (parts, ranking)
}

#[test]
fn the_factors_of_each_claim_multiply_to_its_weight_and_those_lead_to_each_value() {
    for (emissions, first_claim) in [
        (
            vec![json!({})],
            "credit 0.2000 × rate 1 × decay 0.6000 = 12.00%",
        ),
        (
            vec![json!({"rate": 2, "cap": 0.48})],
            "credit 0.2000 × rate 2 × decay 0.6000 × 0.5000 for the cap of 0.48 = 12.00%",
        ),
        (
            vec![json!({"remainder": "earners"})],
            "credit 0.2000 × rate 1 × decay 0.6000 × 2.3810 for its part of the remainder = 28.57%",
        ),
        (
            vec![json!({"rate": 2}), json!({"rate": 2})],
            "credit 0.2000 × rate 2 × decay 0.6000 × 0.5952 to fit the whole = 14.29%",
        ),
        (
            vec![json!({"rule": "leader"})],
            "start weight 0.1 × decay 0.6000 = 6.00%",
        ),
    ] {
        let (parts, ranking) = explained(&emissions);
        assert_eq!(parts[0].arithmetic().unwrap(), first_claim);

        for part in &parts {
            let Some(factors) = part.factors else {
                assert_eq!(part.hotkey, Some(miner(DEREGISTERED)));
                continue;
            };
            let undecayed = part.credit.unwrap_or(1.0) * factors.rate;
            let product = undecayed * factors.decay * factors.cap_factor * factors.scale;
            assert!((product - part.weight).abs() < 1e-8, "{part:?}");
        }

        assert!(!ranking.miners.is_empty());
        for ranked in &ranking.miners {
            let value = 65535.0 * ranked.earned.unwrap() / ranking.largest_share.unwrap();
            let error = value - f64::from(ranked.value);
            assert!(error.abs() < 0.501, "{ranking:?}");
        }
    }
}

#[test]
fn miners_are_ranked_by_all_their_claims_together_and_the_burn_is_no_miner() {
    let (_, ranking) = explained(&[json!({})]);
    let places = ranking.miners.iter().map(|it| (it.rank, it.uid));
    assert_eq!(Vec::from_iter(places), [(1, 2), (2, 1)]);
    assert_eq!(
        ranking.arithmetic(&ranking.miners[1]).unwrap(),
        "65535 × its 18.0000% ÷ the largest share of 58.0000% = 20338"
    );
}
