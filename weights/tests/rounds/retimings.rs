//! A winner is timed again.

use scrutineer_report::Reason;
use scrutineer_weights::{Entrants, Mark, Purpose, Retiming};

use crate::engines::Run::*;
use crate::engines::*;

const WINNER: u32 = 2;

fn retimed(scripts: &[(u32, &[Run])]) -> Played {
    let retiming = Retiming {
        winner: id(WINNER),
        predecessor: Some(id(LEADER)),
        earlier_pairs: 15,
        is_an_inquiry: false,
    };
    let entrants = Entrants {
        leader: Some(id(WINNER)),
        challengers: Vec::new(),
        purpose: Purpose::Retiming(retiming),
    };
    scripted(&campaign(), &entrants, scripts)
}

#[test]
fn it_runs_forwards_and_backwards_on_the_next_caches_and_the_last_start_verifies() {
    let played = retimed(&[(LEADER, &[Takes(0.5)]), (WINNER, &[Takes(0.25)])]);
    assert_eq!(played.order, [0, 1, 2, 2, 1, 0]);
    assert_eq!([played.steps[2].priming, played.steps[3].priming], [15, 0]);
    assert_eq!(played.steps[5].verify, [1, 2, 3, 4]);

    let timings = &played.judgement.timings;
    assert_eq!(timings[&id(WINNER)].over_baseline, [1.386_294; 2]);
    assert_eq!(
        timings[&id(WINNER)].over_predecessor,
        timings[&id(LEADER)].over_baseline
    );
}

#[test]
fn a_start_with_wrong_output_gives_a_mark_and_no_pair() {
    let played = retimed(&[(WINNER, &[Errs(0.15), Takes(0.5)])]);
    let timings = &played.judgement.timings[&id(WINNER)];
    assert_eq!(timings.marks, [Mark::Wrong, Mark::Passed]);
    assert_eq!(timings.over_baseline.len(), 1);
}

#[test]
fn it_goes_on_without_a_lost_predecessor_and_is_void_if_the_host_fails() {
    let played = retimed(&[(LEADER, &[Fails(Reason::PatchUnavailable)])]);
    assert_eq!(played.judgement.timings[&id(WINNER)].over_baseline.len(), 2);

    let played = retimed(&[(WINNER, &[Takes(0.5), Fails(Reason::HostFault)])]);
    assert_eq!(played.void_reason(), Reason::HostFault);
    assert!(played.judgement.timings.is_empty());
}

#[test]
fn a_winner_cannot_drop_its_starts_as_lags() {
    let played = retimed(&[(WINNER, &[Fails(Reason::ValidatorLagged)])]);
    assert_eq!(
        played.judgement.timings[&id(WINNER)].marks,
        [Mark::Failed; 2]
    );
}
