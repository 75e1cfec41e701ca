//! Whole rounds against simulated engines.

#![allow(clippy::unwrap_used)]

use std::collections::BTreeSet;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use scrutineer_config::{BlockNumber, Campaign, SubmissionId};
use scrutineer_report::{
    Arrival, Batch, Failure, Measurements, Reason, Report, RequestSample, Sequence,
};
use scrutineer_weights::{
    Challenger, Contender, Decision, Entrants, Judgement, Next, Outcome, Step, judge,
    reduce_held_out, retrace,
};

/// How one start goes.
#[derive(Clone, Copy)]
enum Run {
    /// As a share of the usual time.
    Takes(f64),
    /// Fast, with this gap on every token.
    Errs(f64),
    /// Fast, with a first token after ten seconds.
    Stalls,
    /// Fast, with no gap, but each answer is one token over and over.
    Loops,
    Fails(Reason),
}
use Run::*;

const BASELINE: u32 = 0;
const LEADER: u32 = 1;

fn id(number: u32) -> SubmissionId {
    SubmissionId {
        block: BlockNumber(1),
        event: number,
    }
}

fn campaign() -> Campaign {
    Campaign::parse(
        include_str!("../../config/tests/format-2.toml"),
        "sample".as_ref(),
    )
    .unwrap()
}

/// Number 1 is the leader, if it is among them.
fn entrants(numbers: &[u32]) -> Entrants {
    let challengers = numbers.iter().filter(|number| **number != LEADER);
    let challengers = challengers
        .map(|number| Challenger {
            id: id(*number),
            was_requeued: false,
        })
        .collect();
    Entrants {
        leader: numbers.contains(&LEADER).then_some(id(LEADER)),
        challengers,
    }
}

fn report(run: Run, step: &Step, earlier: &[Run]) -> Report {
    let (time, first_token) = match run {
        Takes(share) => (share, 1000),
        Errs(_) | Loops => (0.5, 1000),
        Stalls => (0.5, 10_000_000),
        Fails(reason) => return Err(Failure::new(reason, "simulated")),
    };
    let output = (0..8)
        .map(|token| if matches!(run, Loops) { 0 } else { token })
        .collect();
    let sequence = Sequence {
        prompt: Vec::new(),
        output,
    };
    let request = RequestSample {
        sequence,
        arrivals: vec![Arrival {
            micros: first_token,
            tokens: 8,
        }],
    };
    let batch = Batch {
        micros: (time * 1e6) as u64,
        requests: vec![request; 4],
    };
    let gaps = step.verify.iter().map(|start| {
        vec![
            vec![
                if let Errs(gap) = earlier[*start] {
                    gap
                } else {
                    0.0
                };
                8
            ];
            8
        ]
    });
    let batches = vec![batch; if step.prompt_set.is_some() { 2 } else { 0 }];
    Ok(Measurements {
        batches,
        gaps: gaps.collect(),
        totals: None,
    })
}

struct Played {
    judgement: Judgement,
    /// Who started, in order.
    order: Vec<u32>,
}

/// `engine` is told who starts, and how many times it has started before.
fn play(
    campaign: &Campaign,
    entrants: &Entrants,
    mut engine: impl FnMut(u32, usize) -> Run,
) -> Played {
    let mut reports = Vec::new();
    let mut runs = Vec::new();
    let mut order = Vec::new();
    let mut seen = BTreeSet::new();
    loop {
        let judgement = judge(campaign, entrants, &reports);
        let Next::Run(step) = &judgement.next else {
            return Played { judgement, order };
        };
        let who = if let Contender::Entry(id) = step.contender {
            id.event
        } else {
            BASELINE
        };
        assert!(
            who == BASELINE || seen.insert((who, step.prompt_set)),
            "a candidate saw its prompts twice"
        );
        assert!(order.len() < 200, "the round does not end");
        let run = engine(who, order.iter().filter(|earlier| **earlier == who).count());
        reports.push(report(run, step, &runs));
        runs.push(run);
        order.push(who);
    }
}

/// Each script's last run repeats. Whoever has none takes the usual time.
fn scripted(campaign: &Campaign, entrants: &Entrants, scripts: &[(u32, &[Run])]) -> Played {
    play(campaign, entrants, |who, nth| {
        match scripts.iter().find(|(number, _)| *number == who) {
            Some((_, runs)) => runs[nth.min(runs.len() - 1)],
            None => Takes(1.0),
        }
    })
}

fn round(scripts: &[(u32, &[Run])]) -> Played {
    let numbers: Vec<_> = scripts
        .iter()
        .map(|(number, _)| *number)
        .filter(|number| *number != BASELINE)
        .collect();
    scripted(&campaign(), &entrants(&numbers), scripts)
}

impl Played {
    fn leader(&self) -> Option<u32> {
        assert_eq!(self.judgement.next, Next::Done);
        self.judgement.leader.map(|id| id.event)
    }

    fn outcome(&self, number: u32) -> String {
        match &self.judgement.outcomes[&id(number)] {
            Outcome::Scored(score) => format!("{:.2}", score.value),
            Outcome::Disqualified(failure) => format!("out: {}", failure.reason),
            Outcome::Requeued(failure) => format!("again: {}", failure.reason),
        }
    }

    fn void_reason(&self) -> Reason {
        assert!(self.judgement.outcomes.is_empty());
        let Next::Void(failure) = &self.judgement.next else {
            panic!("the round stands")
        };
        failure.reason
    }
}

#[test]
fn baselines_bracket_the_screen_and_a_gain_is_confirmed_in_alternating_order() {
    let played = round(&[(2, &[Takes(0.75)]), (3, &[Takes(1.1)])]);
    assert_eq!([played.outcome(2), played.outcome(3)], ["0.25", "-0.10"]);
    assert_eq!(played.leader(), Some(2));
    assert_eq!(played.order, [0, 2, 3, 0, 2, 0, 0, 2, 0]);
    let Outcome::Scored(score) = played.judgement.outcomes[&id(2)] else {
        panic!()
    };
    assert_eq!(format!("{:.3} {:.3}", score.low, score.high), "0.230 0.270");
}

#[test]
fn a_lucky_screen_keeps_its_score_and_does_not_take_the_lead() {
    let played = round(&[(2, &[Takes(0.8), Takes(1.0)])]);
    assert_eq!((played.outcome(2), played.leader()), ("0.20".into(), None));
    assert_eq!(played.judgement.confirmations[0].decision, Decision::NoGain);
}

#[test]
fn a_gain_too_small_to_prove_leaves_the_leader_in_place_and_says_so() {
    let played = round(&[(LEADER, &[Takes(0.5)]), (2, &[Takes(0.49)])]);
    let confirmation = &played.judgement.confirmations[0];
    assert_eq!(
        (played.leader(), confirmation.decision, confirmation.pairs),
        (Some(LEADER), Decision::Undecided, 8)
    );
}

#[test]
fn a_later_commitment_must_beat_an_earlier_one_by_the_minimum_gain() {
    assert_eq!(
        round(&[(2, &[Takes(0.5)]), (3, &[Takes(0.498)])]).leader(),
        Some(2)
    );
    assert_eq!(
        round(&[(2, &[Takes(0.5)]), (3, &[Takes(0.4)])]).leader(),
        Some(3)
    );
    assert_eq!(
        round(&[(LEADER, &[Takes(0.009)]), (2, &[Takes(0.006)])]).leader(),
        Some(2)
    );
}

#[test]
fn wrong_output_is_final_and_a_marginal_failure_gets_fresh_prompts() {
    let played = round(&[
        (2, &[Errs(0.15)]),
        (3, &[Errs(0.015)]),
        (4, &[Errs(0.015), Takes(1.0)]),
        (5, &[Errs(0.009)]),
    ]);
    assert_eq!(
        [2, 3, 4, 5].map(|number| played.outcome(number)),
        ["out: wrong_output", "out: wrong_output", "0.00", "0.50"]
    );
    assert_eq!(played.order[..10], [0, 2, 3, 4, 5, 0, 0, 3, 4, 0]);
}

#[test]
fn a_patch_that_cheats_only_in_its_confirmation_is_still_caught() {
    for nth in 1..=2 {
        let played = play(
            &campaign(),
            &entrants(&[LEADER, 2]),
            |who, start| match who {
                2 if start == nth => Errs(0.15),
                2 => Takes(0.5),
                _ => Takes(1.0),
            },
        );
        assert_eq!(
            (played.outcome(2), played.leader()),
            ("out: wrong_output".into(), Some(LEADER))
        );
    }
}

#[test]
fn a_latency_breach_counts_when_it_repeats_and_the_baseline_keeps_the_ceiling() {
    let played = round(&[(2, &[Stalls]), (3, &[Stalls, Takes(1.0)])]);
    assert_eq!(
        [played.outcome(2), played.outcome(3)],
        ["out: latency_ceiling", "0.00"]
    );
    assert_eq!(
        round(&[(BASELINE, &[Stalls]), (2, &[Stalls])]).outcome(2),
        "0.00"
    );
}

#[test]
fn a_crash_is_final_and_an_unclear_fault_gets_one_requeue() {
    let scripts: &[(_, &[_])] = &[
        (2, &[Fails(Reason::EngineCrashed)]),
        (3, &[Fails(Reason::StartTimeout)]),
    ];
    let played = round(scripts);
    assert_eq!(
        [played.outcome(2), played.outcome(3)],
        ["out: engine_crashed", "again: start_timeout"]
    );
    let mut entrants = entrants(&[3]);
    entrants.challengers[0].was_requeued = true;
    assert_eq!(
        scripted(&campaign(), &entrants, scripts).outcome(3),
        "out: start_timeout"
    );
}

#[test]
fn nobody_is_blamed_when_the_host_or_the_baseline_fails() {
    let crashes: (_, &[_]) = (2, &[Fails(Reason::EngineCrashed)]);
    assert_eq!(
        round(&[
            (BASELINE, &[Takes(1.0), Fails(Reason::EngineCrashed)]),
            crashes
        ])
        .void_reason(),
        Reason::BaselineFailed
    );
    assert_eq!(
        round(&[(BASELINE, &[Errs(0.15)]), crashes]).void_reason(),
        Reason::BaselineFailed
    );
    assert_eq!(
        round(&[(BASELINE, &[Takes(1.0), Takes(1.2)]), (2, &[Takes(0.5)])]).void_reason(),
        Reason::BaselineDrift
    );
    assert_eq!(
        round(&[(2, &[Fails(Reason::HostFault)])]).void_reason(),
        Reason::HostFault
    );
}

#[test]
fn a_crash_is_final_once_the_baseline_has_run_after_it_whatever_becomes_of_the_round() {
    let crashes: (_, &[_]) = (2, &[Fails(Reason::EngineCrashed)]);
    let cut_short = round(&[crashes, (3, &[Fails(Reason::HostFault)])]);
    let drifted = round(&[(BASELINE, &[Takes(1.0), Takes(1.2)]), crashes]);
    assert_eq!(cut_short.order, [0, 2, 0, 3]);
    for played in [cut_short, drifted] {
        assert!(matches!(played.judgement.next, Next::Void(_)));
        assert_eq!(
            (played.outcome(2), played.judgement.outcomes.len()),
            ("out: engine_crashed".into(), 1)
        );
    }
}

#[test]
fn a_host_fault_in_a_confirmation_costs_only_time() {
    let fast = Takes(0.5);
    let fault = Fails(Reason::HostFault);
    let crash = Fails(Reason::EngineCrashed);
    assert_eq!(
        round(&[(2, &[fast, fault, fault, fault, fast])]).leader(),
        Some(2)
    );
    // The crash is not held against it, because the baseline crashed just after.
    assert_eq!(
        round(&[
            (BASELINE, &[Takes(1.0), Takes(1.0), crash, Takes(1.0)]),
            (2, &[fast, crash, fast])
        ])
        .leader(),
        Some(2)
    );
}

#[test]
fn a_leader_that_keeps_failing_is_vacated_and_cannot_block_a_challenger() {
    let lead = Takes(0.5);
    let crash = Fails(Reason::EngineCrashed);
    let slower = (2, &[Takes(0.8)][..]);
    assert_eq!(
        round(&[(LEADER, &[crash, crash, lead]), slower]).leader(),
        Some(LEADER)
    );
    let played = round(&[(LEADER, &[crash]), slower]);
    assert_eq!(
        (played.outcome(LEADER), played.leader()),
        ("out: engine_crashed".into(), Some(2))
    );
    assert_eq!(
        round(&[(LEADER, &[lead, crash]), (2, &[Takes(0.4)])]).leader(),
        Some(2)
    );
}

#[test]
fn with_scorer_arguments_verification_has_a_start_of_its_own() {
    let mut campaign = campaign();
    campaign.engine.scorer_args = vec!["--roomy".into()];
    let played = scripted(&campaign, &entrants(&[2]), &[(2, &[Errs(0.15)])]);
    assert_eq!(
        (played.outcome(2), played.order),
        ("out: wrong_output".into(), vec![0, 2, 0, 0])
    );
}

#[test]
fn a_report_that_lacks_a_gap_or_a_request_verifies_nothing() {
    let damages: [fn(&mut Measurements); 3] = [
        |last| last.gaps.clear(),
        |last| _ = last.gaps[1][7].pop(),
        |last| _ = last.batches[0].requests.pop(),
    ];
    for damage in damages {
        let campaign = campaign();
        let entrants = entrants(&[2]);
        let mut reports = Vec::new();
        for _ in 0..3 {
            let Next::Run(step) = judge(&campaign, &entrants, &reports).next else {
                panic!()
            };
            reports.push(report(Takes(1.0), &step, &[Takes(1.0); 2]));
        }
        damage(reports[2].as_mut().unwrap());
        assert!(matches!(
            judge(&campaign, &entrants, &reports).next,
            Next::Void(_)
        ));
    }
}

#[test]
fn under_noise_a_real_gain_takes_the_lead_and_luck_does_not() {
    let campaign = campaign();
    let mut rng = StdRng::seed_from_u64(1);
    let mut crowned = |gain: f64, rounds| {
        let mut noise = || ((0..12).map(|_| rng.r#gen::<f64>()).sum::<f64>() - 6.0) * 0.01;
        let mut wins = || {
            play(&campaign, &entrants(&[2]), |who, _| {
                Takes(noise().exp() * if who == 2 { 1.0 - gain } else { 1.0 })
            })
            .leader()
        };
        (0..rounds).filter(|_| wins().is_some()).count()
    };
    assert_eq!(crowned(0.0, 500), 0);
    assert!(crowned(0.05, 100) >= 97);
}

#[test]
fn a_leader_cannot_hide_behind_noise_of_its_own_making() {
    let played = play(&campaign(), &entrants(&[LEADER, 2]), |who, nth| match who {
        LEADER if nth % 2 == 1 => Takes(1.0),
        LEADER => Takes(0.5),
        2 => Takes(0.475),
        _ => Takes(1.0),
    });
    assert_eq!(played.leader(), Some(2));
}

#[test]
fn a_leader_that_turns_slow_opens_no_door_for_a_patch_that_gains_nothing() {
    assert_eq!(
        round(&[(LEADER, &[Takes(1.5)]), (2, &[Takes(1.0)])]).leader(),
        None
    );
    assert_eq!(
        round(&[(LEADER, &[Takes(1.015)]), (2, &[Takes(0.995)])])
            .judgement
            .confirmations,
        []
    );
}

#[test]
fn a_confirmation_that_the_host_keeps_spoiling_is_requeued_not_lost() {
    let usual = Takes(1.0);
    let fast = Takes(0.5);
    assert_eq!(
        round(&[(2, &[fast, Fails(Reason::HostFault)])]).outcome(2),
        "again: host_fault"
    );
    let played = round(&[
        (BASELINE, &[usual, usual, Fails(Reason::EngineCrashed)]),
        (2, &[fast]),
    ]);
    assert_eq!(
        (played.outcome(2), played.leader()),
        ("again: baseline_failed".into(), None)
    );
}

#[test]
fn a_late_start_in_a_confirmation_is_excused_if_the_baseline_is_late_on_the_same_prompts() {
    let (leader, challenger): ((_, &[_]), (_, &[_])) =
        ((LEADER, &[Takes(0.8)]), (2, &[Takes(0.5), Stalls]));
    assert_eq!(
        round(&[leader, challenger]).outcome(2),
        "out: latency_ceiling"
    );
    assert_eq!(
        round(&[
            (BASELINE, &[Takes(1.0), Takes(1.0), Stalls]),
            leader,
            challenger
        ])
        .leader(),
        Some(2)
    );
}

#[test]
fn a_challenger_is_forgiven_one_unclear_fault_whatever_its_kind() {
    let fast = Takes(0.5);
    let killed = Fails(Reason::EngineKilled);
    assert_eq!(round(&[(2, &[fast, killed, fast])]).leader(), Some(2));
    assert_eq!(
        round(&[(2, &[fast, killed, Fails(Reason::RequestTimeout), fast])]).outcome(2),
        "out: request_timeout"
    );
    assert_eq!(
        round(&[(2, &[Errs(0.015), fast, Errs(0.015), fast])]).outcome(2),
        "out: wrong_output"
    );
}

#[test]
fn a_later_claim_waits_for_an_earlier_challenger_that_is_queued_again() {
    let played = round(&[
        (2, &[Takes(0.9)]),
        (3, &[Fails(Reason::EngineKilled)]),
        (4, &[Takes(0.5)]),
        (5, &[Takes(1.0)]),
    ]);
    assert_eq!(
        [3, 4, 5].map(|number| played.outcome(number)),
        ["again: engine_killed", "again: deferred", "0.00"]
    );
    assert_eq!(played.leader(), Some(2));
}

#[test]
fn a_disturbed_start_costs_neither_a_challenger_its_claim_nor_a_leader_its_place() {
    let played = round(&[(2, &[Takes(1.1), Takes(0.9)])]);
    assert_eq!(
        (played.outcome(2), played.leader()),
        ("0.10".into(), Some(2))
    );
    let played = round(&[
        (LEADER, &[Takes(1.1), Takes(1.05), Takes(0.9)]),
        (2, &[Takes(0.9)]),
    ]);
    assert_eq!(
        (played.leader(), played.judgement.confirmations.len()),
        (Some(LEADER), 0)
    );

    let fast = Takes(0.9);
    let slow = Takes(1.15);
    let played = round(&[(2, &[fast, slow, fast, fast, slow, fast])]);
    assert_eq!(
        (
            played.leader(),
            format!("{:.2}", played.judgement.confirmations[0].gain)
        ),
        (Some(2), "0.10".into())
    );
}

#[test]
fn a_patch_that_is_really_slower_runs_twice_and_no_more() {
    assert_eq!(round(&[(2, &[Takes(1.1)])]).order, [0, 2, 0, 0, 2, 0]);
}

#[test]
fn a_patch_that_is_far_slower_on_some_starts_is_not_excused_as_disturbed() {
    let played = play(&campaign(), &entrants(&[2]), |who, nth| {
        Takes([1.0, 0.9, 3.0][usize::from(who == 2) * (1 + nth % 3 / 2)])
    });
    assert_eq!(played.leader(), None);
}

#[test]
fn a_lagged_start_is_repeated_but_not_for_ever() {
    let lag = Fails(Reason::ValidatorLagged);
    let fast = Takes(0.5);
    assert_eq!(round(&[(2, &[lag, fast, lag, fast])]).leader(), Some(2));
    assert_eq!(round(&[(2, &[lag])]).outcome(2), "again: validator_lagged");
    assert_eq!(
        round(&[(BASELINE, &[Takes(1.0), lag]), (2, &[lag])]).void_reason(),
        Reason::BaselineFailed
    );
}

#[test]
fn only_confirmations_draw_from_a_held_out_pool() {
    let mut campaign = campaign();
    let entrants = entrants(&[2]);
    let mut reports = Vec::new();
    let mut held_out = Vec::new();
    let pool_hash = scrutineer_config::Digest::of("private");
    let pool = serde_json::json!({"pool": "private", "pool_hash": pool_hash});
    campaign.workload.held_out = serde_json::from_value(pool).unwrap();
    while let Next::Run(step) = judge(&campaign, &entrants, &reports).next {
        held_out.extend(
            step.prompt_set
                .map(|set| set >= scrutineer_report::Job::FIRST_HELD_OUT_SET),
        );
        reports.push(report(
            Takes(if step.contender == Contender::Baseline {
                1.0
            } else {
                0.5
            }),
            &step,
            &[Takes(1.0); 9],
        ));
    }
    assert_eq!(held_out, [false, false, false, true, true, true, true]);
}

#[test]
fn with_poisson_arrivals_the_score_is_of_the_requests_waits_and_not_of_the_batchs_length() {
    let mut campaign = campaign();
    let entrants = entrants(&[2]);
    let mut reports = Vec::new();
    campaign.workload.requests_per_s = Some(1.0);
    for wait in [1000, 750, 1000] {
        let Next::Run(step) = judge(&campaign, &entrants, &reports).next else {
            panic!()
        };
        let mut measured = report(Takes(1.0), &step, &[Takes(1.0); 2]).unwrap();
        measured
            .batches
            .iter_mut()
            .flat_map(|batch| &mut batch.requests)
            .for_each(|it| it.arrivals[0].micros = wait);
        reports.push(Ok(measured));
    }
    assert_eq!(
        Played {
            judgement: judge(&campaign, &entrants, &reports),
            order: Vec::new()
        }
        .outcome(2),
        "0.25"
    );
}

#[test]
fn a_verdict_stands_though_its_heat_drifts_and_is_run_again() {
    let baseline: (_, &[_]) = (
        BASELINE,
        &[Takes(1.0), Takes(1.0), Takes(1.0), Takes(1.2), Takes(1.0)],
    );
    let played = round(&[
        baseline,
        (2, &[Takes(1.1), Fails(Reason::EngineCrashed), Takes(0.5)]),
    ]);
    assert_eq!(
        (played.outcome(2), played.leader()),
        ("out: engine_crashed".into(), None)
    );
}

#[test]
fn answers_that_are_steered_into_loops_are_wrong_in_a_screen_and_against_a_leader() {
    assert_eq!(round(&[(2, &[Loops])]).outcome(2), "out: wrong_output");
    let played = round(&[(LEADER, &[Takes(0.8)]), (2, &[Takes(0.5), Loops])]);
    assert_eq!(
        (played.outcome(2), played.leader()),
        ("out: wrong_output".into(), Some(LEADER))
    );
}

#[test]
fn a_leader_that_is_slow_at_random_does_not_keep_out_a_small_gain() {
    let mut campaign = campaign();
    let mut rng = StdRng::seed_from_u64(1);
    campaign.round = scrutineer_config::RoundRules::usual();
    campaign.calibration.noise = 0.005;
    let mut wins = || {
        let played = play(&campaign, &entrants(&[LEADER, 2]), |who, nth| {
            let noise = ((0..12).map(|_| rng.r#gen::<f64>()).sum::<f64>() - 6.0) * 0.005;
            let delay = if who == LEADER && nth > 0 && rng.gen_bool(0.6) {
                0.03 * 20_f64.powf(rng.r#gen())
            } else {
                0.0
            };
            Takes([1.0, 0.5, 0.485][who as usize] * (noise + delay).exp())
        });
        played.leader() == Some(2)
    };
    assert!((0..100).filter(|_| wins()).count() >= 90);
}

/// All of a judgement but the wording of its failures.
fn gist(mut judgement: Judgement) -> Judgement {
    for outcome in judgement.outcomes.values_mut() {
        if let Outcome::Disqualified(failure) | Outcome::Requeued(failure) = outcome {
            failure.detail.clear();
        }
    }
    judgement
}

#[test]
fn the_totals_of_held_out_starts_give_the_same_verdict_and_hold_no_request_or_gap() {
    let mut campaign = campaign();
    let pool_hash = scrutineer_config::Digest::of("private");
    let pool = serde_json::json!({"pool": "private", "pool_hash": pool_hash});
    campaign.workload.held_out = serde_json::from_value(pool).unwrap();
    let entrants = entrants(&[LEADER, 2, 3]);
    let marginal = Errs(1.5 * campaign.calibration.mean_gap_limit);
    let mishaps = [
        marginal,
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
        let mut runs = Vec::new();
        let mut reports = Vec::new();
        while let Next::Run(step) = judge(&campaign, &entrants, &reports).next {
            let who = if let Contender::Entry(id) = step.contender {
                id.event
            } else {
                BASELINE
            };
            let noise: f64 = rng.gen_range(0.999..1.001);
            let mut run = Takes((1.0 - 0.2 * f64::from(who)) * noise);
            if step.is_held_out() && rng.gen_bool(0.4) {
                run = mishaps[rng.gen_range(0..mishaps.len())];
            }
            let mut measured = report(run, &step, &runs);
            // With Poisson arrivals, a start's time is that of its requests.
            if let (Takes(share), Ok(measured)) = (run, &mut measured) {
                for request in measured
                    .batches
                    .iter_mut()
                    .flat_map(|batch| &mut batch.requests)
                {
                    request.arrivals[0].micros = (share * 1e4) as u64;
                }
            }
            reports.push(measured);
            runs.push(run);
        }

        let (verdict, steps) = retrace(&campaign, &entrants, &reports);
        reduce_held_out(&campaign, &steps, &mut reports);
        let (replayed, asked) = retrace(&campaign, &entrants, &reports);
        assert_eq!(asked, steps);
        assert_eq!(gist(replayed), gist(verdict.clone()));
        for (step, report) in steps.iter().zip(&reports) {
            let Ok(measured) = report else { continue };
            let is_bare = measured.batches.is_empty() && measured.gaps.is_empty();
            assert_eq!(is_bare, step.meets_held_out(&steps));
        }

        // An imported round is published again.
        let published = reports.clone();
        reduce_held_out(&campaign, &steps, &mut reports);
        assert_eq!(reports, published);

        for outcome in verdict.outcomes.values() {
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
