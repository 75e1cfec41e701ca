//! Races in which a challenger runs with winners' code, and is not blamed for it.

use scrutineer_report::Reason;
use scrutineer_weights::Footing::{AsWritten, Merged, OnTheLeader};
use scrutineer_weights::{Bar, Challenger, Entrants, Footing, Purpose, reduce_to_totals, retrace};

use crate::engines::Run::*;
use crate::engines::*;

const CRASHES: Run = Fails(Reason::EngineCrashed);
/// The leader's tree, while it is well.
const SOUND: Run = Takes(0.8);
const ON_THE_BASELINE: Footing = AsWritten {
    on: None,
    speed: 0,
    is_under_the_leader: false,
};

/// On an older tree that is as fast as the leader's.
fn on_an_older_tree(is_under_the_leader: bool) -> Footing {
    AsWritten {
        on: Some(id(99)),
        speed: 223_144_000,
        is_under_the_leader,
    }
}

/// The challengers are numbered from 2.
fn on_footings(footings: &[Footing]) -> Entrants {
    let challengers = (2..).zip(footings).map(|(number, footing)| {
        let mut challenger = Challenger::new(id(number));
        challenger.footing = Some(*footing);
        challenger
    });
    Entrants {
        leader: Some(id(LEADER)),
        challengers: challengers.collect(),
        purpose: Purpose::Race(Bar {
            record: 0.22,
            record_without_the_leader: 0.22,
            leaders_least_gain: Some(0.16),
            ..Bar::default()
        }),
    }
}

fn race(leader: &[Run], challengers: &[(Footing, Run)]) -> Played {
    let footings = Vec::from_iter(challengers.iter().map(|(footing, _)| *footing));
    play(&campaign(), &on_footings(&footings), |who, nth| match who {
        BASELINE => Takes(1.0),
        LEADER => leader[nth.min(leader.len() - 1)],
        _ => challengers[who as usize - 2].1,
    })
}

#[test]
fn a_gain_over_the_leaders_tree_wins_on_any_footing() {
    for footing in [OnTheLeader, Merged, ON_THE_BASELINE] {
        let played = race(&[SOUND], &[(footing, Takes(0.6))]);
        assert_eq!(played.leader(), Some(2), "{footing:?}");
    }
}

#[test]
fn a_failure_is_the_patchs_own_only_on_its_own_base_and_where_that_is_seen_to_run() {
    for (footing, outcome) in [
        (OnTheLeader, "out: engine_crashed"),
        (ON_THE_BASELINE, "out: engine_crashed"),
        (on_an_older_tree(true), "out: engine_crashed"),
        (on_an_older_tree(false), "again: needs_rebase"),
        (Merged, "again: merge_failed"),
    ] {
        let played = race(&[SOUND], &[(footing, CRASHES)]);
        assert_eq!(played.outcome(2), outcome, "{footing:?}");
    }
}

#[test]
fn a_loss_is_final_only_for_a_patch_that_gains_nothing_on_its_own_base() {
    for (footing, time, outcome) in [
        (OnTheLeader, 0.8, "0.20"),
        (Merged, 0.8, "again: merge_failed"),
        (ON_THE_BASELINE, 1.0, "0.00"),
        (ON_THE_BASELINE, 0.9, "again: needs_rebase"),
        (on_an_older_tree(true), 0.8, "0.20"),
    ] {
        let played = race(&[SOUND], &[(footing, Takes(time))]);
        assert_eq!(played.outcome(2), outcome, "{footing:?}");
        assert_eq!(played.leader(), Some(LEADER));
    }
}

#[test]
fn a_patch_after_a_winner_must_first_be_merged_onto_its_tree() {
    let played = race(&[SOUND], &[(Merged, Takes(0.6)), (Merged, Takes(0.4))]);
    assert_eq!(played.leader(), Some(2));
    assert_eq!(played.outcome(3), "again: deferred");
}

#[test]
fn a_patch_that_will_race_again_keeps_its_place_before_a_later_gain() {
    let later = (ON_THE_BASELINE, Takes(0.6));
    for earlier in [
        (Merged, CRASHES),
        (Merged, SOUND),
        (ON_THE_BASELINE, Takes(0.9)),
    ] {
        let played = race(&[SOUND], &[earlier, later]);
        assert_eq!(played.outcome(3), "again: deferred", "{:?}", earlier.0);
        assert_eq!(played.leader(), Some(LEADER));
    }

    for finished in [(OnTheLeader, CRASHES), (OnTheLeader, SOUND)] {
        assert_eq!(race(&[SOUND], &[finished, later]).leader(), Some(3));
    }
}

#[test]
fn a_winner_that_breaks_every_tree_is_out_and_its_challengers_are_not() {
    for campaign in [campaign(), with_a_held_out_pool()] {
        for (broken, reason) in [(CRASHES, "engine_crashed"), (Errs(5.0), "wrong_output")] {
            let entrants = on_footings(&[OnTheLeader, Merged]);
            let played = play(&campaign, &entrants, |who, _| match who {
                BASELINE => Takes(1.0),
                _ => broken,
            });

            assert_eq!(played.outcome(LEADER), format!("out: {reason}"));
            assert_eq!(played.outcome(2), "again: leader_failing");
            assert_eq!(played.outcome(3), "again: leader_failing");
        }
    }
}

#[test]
fn nobody_is_disqualified_on_a_tree_that_fails_in_other_stages_than_they_do() {
    let played = race(&[SOUND, CRASHES, SOUND], &[(OnTheLeader, CRASHES)]);
    assert_eq!(played.outcome(2), "again: leader_failing");
    assert_eq!(played.leader(), Some(LEADER));
}

#[test]
fn a_slow_tree_costs_no_challenger_its_race_and_lets_none_past_the_record() {
    let slow = [Takes(1.0)];
    for footing in [OnTheLeader, Merged] {
        let played = race(&slow, &[(footing, Takes(0.85))]);
        assert_eq!(played.outcome(2), "again: leader_failing");
        assert_eq!(played.leader(), Some(LEADER));
    }
    assert_eq!(race(&slow, &[(Merged, Takes(0.6))]).leader(), Some(2));
}

#[test]
fn a_leader_that_the_host_has_lost_stops_no_race_and_gets_nobody_blamed() {
    let lost = [Fails(Reason::PatchUnavailable)];
    assert_eq!(race(&lost, &[(Merged, Takes(0.6))]).leader(), Some(2));

    let no_gain = race(&lost, &[(OnTheLeader, SOUND)]);
    assert_eq!(no_gain.outcome(2), "0.20");
    assert_eq!(no_gain.leader(), Some(LEADER));

    let failing = race(&lost, &[(OnTheLeader, CRASHES)]);
    assert_eq!(failing.outcome(2), "again: needs_rebase");
}

#[test]
fn a_race_with_a_winners_code_in_a_challenger_has_the_same_verdict_from_its_totals_alone() {
    for (footing, is_confidential) in [
        (OnTheLeader, true),
        (Merged, true),
        (on_an_older_tree(false), true),
        (ON_THE_BASELINE, false),
    ] {
        let mut played = race(&[SOUND], &[(footing, Takes(0.6))]);
        reduce_to_totals(&campaign(), &played.steps, &mut played.reports);

        for measured in played.reports.iter().flatten() {
            let is_bare = measured.batches.is_empty() && measured.gaps.is_empty();
            assert_eq!(is_bare, is_confidential, "{footing:?}");
        }
        let replayed = retrace(&campaign(), &on_footings(&[footing]), &played.reports);
        assert_eq!(replayed, (played.judgement, played.steps));
    }
}
