//! Rounds on a held-out pool.

use std::collections::BTreeSet;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use scrutineer_report::Reason;
use scrutineer_weights::{Judgement, Next, Outcome, Step, reduce_to_totals, retrace};

use crate::engines::Run::*;
use crate::engines::*;

#[test]
fn every_pair_is_on_held_out_prompts_and_a_failed_start_is_repeated_on_public_ones() {
    let held_out = |runs| {
        let played = scripted(&with_a_held_out_pool(), &entrants(&[2]), &[(2, runs)]);
        let flags = Vec::from_iter(played.steps.iter().map(Step::is_held_out));
        (played, flags)
    };
    assert_eq!(held_out(&[Takes(0.5)]).1, [true; 6]);

    let (played, flags) = held_out(&[Fails(Reason::EngineCrashed)]);
    assert_eq!(played.order, [2, 0, 2, 0]);
    assert_eq!(flags, [true, true, false, false]);

    // What it shows on public prompts counts for nothing.
    let (played, _) = held_out(&[Fails(Reason::EngineCrashed), Takes(0.1), Takes(1.0)]);
    assert_eq!((played.outcome(2), played.leader()), ("0.00".into(), None));
}

/// All of a judgement but the wording of its failures.
fn gist(mut judgement: Judgement) -> Judgement {
    for outcome in judgement.outcomes.values_mut() {
        if let Outcome::Disqualified(failure) | Outcome::Requeued(failure) = outcome {
            failure.detail.clear();
        }
    }
    if let Next::Void(failure) = &mut judgement.next {
        failure.detail.clear();
    }
    judgement
}

#[test]
fn the_totals_of_held_out_starts_give_the_same_verdict_and_hold_no_request_or_gap() {
    let mut campaign = with_a_held_out_pool();
    let entrants = entrants(&[LEADER, 2, 3]);
    let mishaps = [
        Errs(1.5 * campaign.calibration.mean_gap_limit),
        Errs(5.0),
        Stalls,
        Stalls,
        Stalls,
        Loops,
        Fails(Reason::EngineKilled),
        Fails(Reason::HostFault),
    ];

    let mut rng = StdRng::seed_from_u64(7);
    let mut reasons = BTreeSet::new();
    for round in 0..200 {
        campaign.workload.requests_per_s = (round % 4 == 0).then_some(2.0);
        let played = play(&campaign, &entrants, |who, _| {
            if rng.gen_bool(0.3) {
                return mishaps[rng.gen_range(0..mishaps.len())];
            }
            Takes((1.0 - 0.2 * f64::from(who)) * rng.gen_range(0.999..1.001))
        });
        let (steps, mut reports) = (played.steps, played.reports);

        reduce_to_totals(&campaign, &steps, &mut reports);
        let (replayed, asked) = retrace(&campaign, &entrants, &reports);
        assert_eq!(asked, steps);
        assert_eq!(gist(replayed), gist(played.judgement.clone()));
        for (step, report) in steps.iter().zip(&reports) {
            let Ok(measured) = report else { continue };
            let is_bare = measured.batches.is_empty() && measured.gaps.is_empty();
            assert_eq!(is_bare, step.meets_secrets(&steps));
        }

        // An imported round is published again.
        let published = reports.clone();
        reduce_to_totals(&campaign, &steps, &mut reports);
        assert_eq!(reports, published);

        for outcome in played.judgement.outcomes.values() {
            if let Outcome::Disqualified(failure) = outcome {
                reasons.insert(failure.reason.code());
            }
        }
    }
    assert!(
        reasons.contains("wrong_output") && reasons.contains("latency_ceiling"),
        "{reasons:?}"
    );
}
