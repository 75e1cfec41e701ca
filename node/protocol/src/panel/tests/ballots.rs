//! From the first seal to the verdict.

use super::*;

const ALL: &[u8] = &[1, 2, 3];

#[test]
fn the_verdict_is_the_finding_that_enough_seats_share() {
    let cases = [
        (vec![faster(5), faster(5), NO_GAIN], Ruling::Crowned),
        (vec![faster(5), NO_GAIN, NO_GAIN], Ruling::NoGain),
        (vec![faster(5), faster(5), disqualified()], Ruling::Crowned),
        (vec![faster(5), NO_GAIN, disqualified()], Ruling::NoGain),
        (vec![rejected(), rejected(), faster(5)], Ruling::Rejected),
        (vec![faster(5), NO_GAIN, rejected()], Ruling::Split),
        // The halves of an even panel.
        (vec![faster(5), disqualified()], Ruling::Disqualified),
        (vec![NO_GAIN, faster(5)], Ruling::Crowned),
        (vec![rejected(), NO_GAIN], Ruling::NoGain),
    ];
    for (findings, ruling) in cases {
        let mut table = Table::of(findings.len() as u8);
        table.vote(FIRST, &findings, &[]);
        assert_eq!(table.ruling(FIRST), Some(ruling), "{findings:?}");
    }
}

#[test]
fn seats_that_name_different_miners_crown_nobody() {
    let for_another = Finding::Faster {
        score: Millionths(0),
        entry: Authorship {
            hotkey: key(2),
            ..entry()
        },
        price: price(5),
    };
    let mut table = Table::of(3);
    table.vote(FIRST, &[faster(5), for_another, NO_GAIN], &[]);
    assert_eq!(table.ruling(FIRST), Some(Ruling::Split));
    assert_eq!(table.panel.newest_split.unwrap().0, FIRST);
}

#[test]
fn no_finding_counts_before_all_have_sealed_and_no_seal_after_the_wait() {
    let mut table = Table::of(3);
    for seat in [1, 2] {
        table.seal(seat, FIRST, &NO_GAIN);
        table.show(seat, FIRST, &NO_GAIN);
    }
    table.tell(3, FIRST, &NO_GAIN);
    assert!(table.panel.is_sealed(FIRST));

    table.wait(1, ALL);
    table.seal(3, FIRST, &NO_GAIN);
    let votes = &table.panel.ballots[&FIRST].votes;
    assert!(!table.panel.is_sealed(FIRST));
    assert_eq!(votes.len(), 2);
    assert!(votes.values().all(|vote| vote.finding().is_none()));
}

#[test]
fn neither_a_copied_seal_nor_a_changed_finding_opens() {
    let mut table = Table::of(3);
    table.seal(1, FIRST, &faster(5));
    table.say(2, [table.seal_of(1, FIRST, &faster(5))]);
    table.seal(3, FIRST, &NO_GAIN);
    table.seal(3, FIRST, &faster(5));
    for seat in [1, 2, 3] {
        table.show(seat, FIRST, &faster(5));
    }

    let votes = table.panel.ballots[&FIRST].votes.values();
    let are_shown = Vec::from_iter(votes.map(|vote| vote.finding().is_some()));
    assert_eq!(are_shown, [true, false, false]);
}

#[test]
fn a_seat_that_never_shows_delays_the_verdict_by_one_patience_and_is_late() {
    let mut table = Table::of(3);
    table.seal(3, FIRST, &NO_GAIN);
    table.vote(FIRST, &[faster(5), faster(5)], &[]);
    assert_eq!(table.ruling(FIRST), None);

    table.wait(1, ALL);
    assert_eq!(table.ruling(FIRST), Some(Ruling::Crowned));
    let lates = [1, 2, 3].map(|seat| table.panel.record_of(key(seat)).late);
    assert_eq!(lates, [0, 0, 1]);
}

#[test]
fn a_late_finding_breaks_a_tie() {
    let mut table = Table::of(3);
    table.vote(FIRST, &[faster(5), NO_GAIN], ALL);
    table.wait(4, ALL);
    table.tell(2, FIRST, &faster(5));
    assert_eq!(table.ruling(FIRST), None);

    table.tell(3, FIRST, &faster(5));
    assert_eq!(table.ruling(FIRST), Some(Ruling::Crowned));
    assert_eq!(table.panel.record_of(key(2)).outvoted, 1);
    assert_eq!(table.panel.record_of(key(3)).late, 1);
}

#[test]
fn a_tie_that_nobody_breaks_is_a_split_after_five_patiences() {
    let mut table = Table::of(3);
    table.vote(FIRST, &[faster(5), NO_GAIN], ALL);
    table.wait(5, ALL);
    assert_eq!(table.ruling(FIRST), Some(Ruling::Split));
}

#[test]
fn a_tie_waits_for_a_seat_whose_earlier_gain_has_no_verdict() {
    // Seat 3 lies. It lets a close call tie, and seat 2 must hold back its next finding meanwhile.
    let mut table = Table::of(3);
    table.seal(3, SECOND, &NO_GAIN);
    table.vote(SECOND, &[faster(5)], ALL);
    table.show(3, SECOND, &NO_GAIN);
    table.vote(FIRST, &[NO_GAIN, faster(5)], ALL);
    assert!(!table.panel.awaits_a_report(BlockNumber(table.block + 1)));

    table.wait(5, ALL);
    assert_eq!(table.ruling(FIRST), Some(Ruling::Split));
    table.wait(4, ALL);
    table.tell(2, SECOND, &faster(5));
    assert_eq!(table.ruling(SECOND), Some(Ruling::Crowned));
}

#[test]
fn a_gain_waits_for_an_earlier_commitment_whose_crown_then_voids_it() {
    let findings = [faster(5), faster(5), faster(5)];
    let mut table = Table::of(3);
    table.seal(1, FIRST, &faster(5));
    table.seal(2, FIRST, &faster(5));
    table.vote(SECOND, &findings, &[]);
    assert_eq!(table.leader(), None);

    let stale = table.seal_of(1, SECOND, &faster(5));
    table.vote(FIRST, &findings, &[]);
    table.say(1, [stale]);
    assert_eq!(table.leader(), Some(FIRST));
    assert_eq!(table.ruling(SECOND), None);
    assert_eq!(table.panel.ballots, BTreeMap::new());
}

#[test]
fn a_liars_own_ballot_holds_up_no_gain() {
    let mut table = Table::of(3);
    table.seal(3, FIRST, &NO_GAIN);
    table.vote(SECOND, &[faster(5), faster(5), NO_GAIN], &[]);
    assert_eq!(table.leader(), Some(SECOND));
}

#[test]
fn a_time_out_asks_for_a_report_but_the_lapse_of_a_liars_ballot_does_not() {
    let mut table = Table::of(3);
    table.seal(3, FIRST, &NO_GAIN);
    let lapses_at = BlockNumber(table.block + 10 * PATIENCE);
    while table.block + 20 < lapses_at.0 {
        table.block += 5;
        table.hear_from(1..=3);
    }
    assert!(!table.panel.awaits_a_report(lapses_at));
    table.wait(1, ALL);
    assert_eq!(table.panel.ballots, BTreeMap::new());

    table.seal(1, SECOND, &NO_GAIN);
    table.seal(2, SECOND, &NO_GAIN);
    let times_out_at = table.block - 1 + PATIENCE;
    table.block += 20;
    table.hear_from(1..=3);
    assert!(!table.panel.awaits_a_report(BlockNumber(times_out_at - 1)));
    assert!(table.panel.awaits_a_report(BlockNumber(times_out_at)));
}

#[test]
fn nobody_waits_for_a_silent_seat() {
    let mut table = Table::of(3);
    table.wait(1, &[1, 2]);
    let began_at = table.block;
    table.vote(FIRST, &[faster(7), faster(5)], &[]);

    assert_eq!(table.verdicts[0].block.0, began_at + 3);
    assert_eq!(table.panel.winners[0].price(), price(5));
}

#[test]
fn with_too_few_alive_the_standing_holds_and_no_time_runs_out() {
    let mut table = Table::of(3);
    table.vote(FIRST, &[faster(5), faster(5), faster(5)], &[]);
    table.seal(1, SECOND, &NO_GAIN);
    table.wait(1, &[1]);
    let erasure = Statement::Price {
        submission: FIRST,
        price: price(0),
    };
    table.say(1, [erasure]);
    table.wait(12, &[1]);
    assert!(table.panel.is_stalled(BlockNumber(table.block)));
    assert_eq!(table.leader(), Some(FIRST));

    table.hear_from([2]);
    assert!(table.panel.ballots.contains_key(&SECOND));
}

#[test]
fn a_lone_seats_finding_is_the_verdict() {
    let mut table = Table::of(1);
    table.tell(1, FIRST, &faster(5));
    table.tell(1, FIRST, &NO_GAIN);
    assert_eq!(table.verdicts.len(), 1);
    assert_eq!(table.leader(), Some(FIRST));
}

#[test]
fn a_submission_is_sent_to_rebase_only_if_enough_seats_for_a_verdict_give_that_reason() {
    let rebase = || Finding::Rejected {
        reason: "needs_rebase".into(),
    };
    let cases = [
        (vec![rebase(), rebase(), NO_GAIN], true),
        (vec![rebase(), NO_GAIN, NO_GAIN], false),
        (vec![rebase(), rejected(), rejected()], false),
        (vec![rebase(), rejected(), NO_GAIN], false),
        // One of two seats makes a verdict, and no gain comes before a rejection.
        (vec![rebase(), NO_GAIN], false),
    ];
    for (findings, is_sent) in cases {
        let mut table = Table::of(findings.len() as u8);
        table.vote(FIRST, &findings, &[]);
        assert!(table.ruling(FIRST).is_some(), "{findings:?}");

        // As a newcomer has it from a checkpoint.
        let panel: Panel = serde_json::from_value(json!(table.panel)).unwrap();
        let had_it = panel
            .sent_to_rebase
            .had_before(FIRST, BlockNumber(table.block));
        assert_eq!(had_it, is_sent, "{findings:?}");
    }
}
