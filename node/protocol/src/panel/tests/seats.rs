//! What a seat says, and how it comes in line.

use scrutineer_chain_types::Commitment;
use scrutineer_weights::Quorum;

use super::own_work::{OwnWinner, RacePlace};
use super::*;
use crate::standing::Standing;
use crate::submission::{Event, Logged, Submission};

const ALL: &[u8] = &[1, 2, 3];
const THREE: Quorum = Quorum { seats: 3, liars: 1 };

/// Its log skips the stages that do not matter here.
fn submission(table: &Table, id: SubmissionId, events: &[Event]) -> Submission {
    let commitment = Commitment {
        campaign_id: table.campaign.id,
        baseline_commit: table.campaign.engine.baseline_commit,
        patch_hash: entry().patch_hash,
        retrieval_url: String::new(),
        payment: None,
    };
    let new = Submission::new(id, table.campaign.id, entry().hotkey, Some(commitment), 0);
    let logged = events.iter().cloned();
    let logged = logged.map(|event| Logged { unix_ms: 0, event });
    let mut stored = json!(new);
    stored["later"] = json!(Vec::from_iter(logged));
    serde_json::from_value(stored).unwrap()
}

/// The seat has raced these, each in a round of its own, and those with `true` have won.
fn having_raced(table: &Table, races: &[(SubmissionId, bool)]) -> OwnWork {
    let mut own = OwnWork::default();
    for (ordinal, (id, has_won)) in (1..).zip(races) {
        let round_id = String::new();
        let scored = Event::Scored {
            score: 0.05,
            interval: [0.04, 0.06],
            ordinal,
            round_id: String::new(),
        };
        let events = [Event::RoundAssigned { ordinal, round_id }, scored];
        let submission = submission(table, *id, &events);
        own.winners.extend(has_won.then(|| OwnWinner {
            winner: PricedWinner {
                submission: *id,
                entry: entry(),
                price: price(5),
            },
            is_measured: true,
            race: RacePlace::of(&submission),
            quorum: Some(THREE),
        }));
        own.undecided.push(submission);
    }
    own.undecided.sort_by_key(|submission| submission.id);
    own
}

/// That of seat 3.
#[derive(Default)]
struct Journal(BTreeMap<SubmissionId, SealedFinding>);

impl Journal {
    fn statements(&mut self, table: &Table, own: &OwnWork) -> Vec<Statement> {
        let seat = Seat {
            campaign: &table.campaign,
            panel: &table.panel,
            seat: key(3),
            block: BlockNumber(table.block),
            own,
            journal: &self.0,
            // As if its hotkey were swapped after every report.
            secret: Digest::of(table.block.to_le_bytes()),
            judged_until: None,
        };
        let mut statements = Vec::new();
        for due in seat.statements_due() {
            self.0.extend(due.sealed.map(|it| (it.submission, it)));
            statements.push(due.statement);
        }
        statements
    }
}

fn alignment(table: &Table, own: &OwnWork) -> Option<Alignment> {
    Alignment::due(table.campaign.id, &table.panel, own)
}

#[test]
fn a_seat_stands_by_its_journal_and_with_none_leaves_its_seal_unopened() {
    let mut table = Table::of(3);
    let won = having_raced(&table, &[(FIRST, true)]);
    let lost = having_raced(&table, &[(FIRST, false)]);
    let mut journal = Journal::default();
    let seal = journal.statements(&table, &won);
    table.block += 1;
    assert_eq!(journal.statements(&table, &lost), seal);

    table.say(3, seal);
    table.seal(1, FIRST, &NO_GAIN);
    assert_eq!(journal.statements(&table, &won), []);
    table.seal(2, FIRST, &NO_GAIN);
    assert_eq!(Journal::default().statements(&table, &won), []);

    table.say(3, journal.statements(&table, &lost));
    let vote = &table.panel.ballots[&FIRST].votes[&key(3)];
    assert_eq!(*vote, Vote::Shown(faster(5)));
}

#[test]
fn a_late_finding_is_journalled_too() {
    let mut table = Table::of(3);
    table.vote(FIRST, &[faster(5), NO_GAIN], ALL);
    let mut journal = Journal::default();
    let told = journal.statements(&table, &having_raced(&table, &[(FIRST, true)]));
    assert!(matches!(told[..], [Statement::Tell { .. }]));

    let lost = having_raced(&table, &[(FIRST, false)]);
    assert_eq!(journal.statements(&table, &lost), told);
}

#[test]
fn what_raced_a_provisional_winner_is_held_back_and_races_again_if_that_is_not_crowned() {
    let table = Table::of(3);
    let mut own = having_raced(&table, &[(FIRST, true), (SECOND, false)]);
    let statements = Journal::default().statements(&table, &own);
    assert!(matches!(
        statements[..],
        [Statement::Seal {
            submission: FIRST,
            ..
        }]
    ));
    assert_eq!(alignment(&table, &own), None);

    own.undecided.remove(0);
    own.winners[0].quorum = None;
    let alignment = alignment(&table, &own).unwrap();
    assert_eq!((alignment.kept, alignment.sent_back), (0, vec![SECOND]));
}

#[test]
fn a_win_in_a_race_for_other_seats_is_raced_again() {
    let table = Table::of(5);
    let own = having_raced(&table, &[(FIRST, true)]);
    assert_eq!(alignment(&table, &own).unwrap().sent_back, [FIRST]);
    assert_eq!(Journal::default().statements(&table, &own), []);
}

#[test]
fn of_two_seats_that_wait_for_each_other_the_one_out_of_order_gives_way() {
    let mut table = Table::of(3);
    let in_order = having_raced(&table, &[(FIRST, true), (SECOND, true)]);
    let out_of_order = having_raced(&table, &[(SECOND, true), (FIRST, false)]);
    table.seal(3, SECOND, &faster(5));
    assert_eq!(alignment(&table, &out_of_order), None);

    table.seal(1, FIRST, &faster(5));
    assert_eq!(alignment(&table, &in_order), None);
    let alignment = alignment(&table, &out_of_order).unwrap();
    assert_eq!(
        (alignment.kept, alignment.sent_back),
        (0, vec![FIRST, SECOND])
    );
}

#[test]
fn so_does_one_whose_races_wait_for_the_timing_of_a_later_provisional_winner() {
    let mut table = Table::of(3);
    let mut own = having_raced(&table, &[(SECOND, true)]);
    let came_late = submission(&table, FIRST, &[Event::BenchQueued {}]);
    own.undecided.insert(0, came_late);
    table.seal(1, FIRST, &faster(5));
    assert_eq!(alignment(&table, &own), None);

    own.awaited = Some(SECOND);
    let alignment = alignment(&table, &own).unwrap();
    assert_eq!((alignment.kept, alignment.sent_back), (0, vec![SECOND]));
}

#[test]
fn a_seat_races_a_winner_that_a_liar_has_priced_at_nothing() {
    let mut table = Table::of(3);
    table.vote(FIRST, &[faster(5), faster(0), NO_GAIN], &[]);
    assert_eq!(table.leader(), None);

    let standing = Standing::default();
    let submissions = BTreeMap::from([(FIRST, submission(&table, FIRST, &[]))]);
    let own = OwnWork::new(
        &standing,
        &table.panel,
        &submissions,
        &BTreeMap::new(),
        |_| false,
    );
    let aligned = standing.aligned(&table.campaign, &alignment(&table, &own).unwrap());
    let defender = aligned.defender(&table.campaign, &table.swaps, BlockNumber(table.block));
    assert_eq!(defender, Some(FIRST));
}

#[test]
fn a_seat_that_cannot_fetch_a_patch_is_unable_after_five_patiences() {
    let mut table = Table::of(3);
    let own = OwnWork {
        undecided: vec![submission(
            &table,
            FIRST,
            &[Event::PickedUp { job_id: FIRST }],
        )],
        ..OwnWork::default()
    };
    let mut journal = Journal::default();
    table.seal(1, FIRST, &faster(5));
    table.wait(4, ALL);
    assert_eq!(journal.statements(&table, &own), []);

    table.wait(1, ALL);
    assert_eq!(journal.statements(&table, &own).len(), 1);
    assert_eq!(journal.0[&FIRST].finding, Finding::Unable);
}

#[test]
fn a_winner_whose_commitment_the_seat_has_never_seen_is_priced_at_nothing() {
    let mut table = Table::with_no_panel();
    table.list(table.block, 1..=3);
    table.say(1, founding::founding());
    let none = BTreeMap::new();
    let own = OwnWork::new(
        &Standing::default(),
        &table.panel,
        &none,
        &BTreeMap::new(),
        |_| false,
    );

    let worthless = Statement::Price {
        submission: FIRST,
        price: Price::default(),
    };
    assert_eq!(Journal::default().statements(&table, &own), [worthless]);
}

#[test]
fn one_of_several_seats_races_again_what_it_has_imported() {
    let table = Table::of(3);
    let mut own = having_raced(&table, &[(FIRST, false)]);
    assert_eq!(alignment(&table, &own), None);

    own.is_imported = true;
    assert_eq!(Journal::default().statements(&table, &own), []);
    assert_eq!(alignment(&table, &own).unwrap().sent_back, [FIRST]);
}
