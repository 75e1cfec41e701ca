//! The wire format, and the reports that change nothing.

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use parity_scale_codec::Encode;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;

fn payload_of(body: &[u8]) -> Vec<u8> {
    format!("report1|{}", URL_SAFE_NO_PAD.encode(body)).into_bytes()
}

fn with_every_statement(table: &Table) -> Report {
    let submission = FIRST;
    let statements = [
        Statement::Carry {
            place: 0,
            submission,
            entry: entry(),
            price: price(5),
        },
        Statement::Found {
            evicted: Vec::new(),
            winners: 1,
            judged_until: BlockNumber(10),
        },
        Statement::Seal {
            term: 1,
            submission,
            seal: Seal([3; 20]),
        },
        Statement::Show {
            submission,
            finding: faster(5),
            salt: SALT,
        },
        Statement::Tell {
            term: 1,
            submission,
            finding: rejected(),
        },
        Statement::Price {
            submission,
            price: price(0),
        },
    ];
    table.report_of(1, statements)
}

#[test]
fn the_bytes_are_as_the_manual_has_them() {
    let report = Report {
        previous: BlockNumber(64),
        evidence: Some(EvidenceLink {
            bundle: 2,
            digest: Digest([0xee; 32]),
        }),
        ..with_every_statement(&Table::with_no_panel())
    };
    let entry = format!(
        "{}{}00",
        "63".repeat(32),
        hex::encode(Digest::of("patch").0)
    );
    let parts = [
        &format!("0101 01 08 {} 00", "ee".repeat(32)),
        "04 00000000000040008000000000000001 18",
        &format!("00 00 2c00 {entry} 141401"),
        "01 04 28 00",
        &format!("02 04 2c00 {}", "03".repeat(20)),
        &format!("03 2c00 00 50c30000 {entry} 141401 {}", "09".repeat(16)),
        &format!("04 04 2c00 03 30 {}", hex::encode("syntax_error")),
        "05 2c00 000000",
    ];
    let payload = payload_of(&hex::decode(parts.concat().replace(' ', "")).unwrap());

    assert_eq!(report.payload(None).as_bytes(), payload);
    assert_eq!(Report::read(&payload), Some(report));
    assert_eq!(Report::default().payload(None), "report1|AAAAAA");
}

#[test]
fn a_seal_is_the_hash_that_the_manual_gives() {
    let table = Table::of(3);
    let parts = [
        &format!("48 {}", hex::encode("scrutineer.seal.v1")),
        "00000000000040008000000000000001 01000000",
        &format!("{} 2c00 01 00000000 {}", "02".repeat(32), "09".repeat(16)),
    ];
    let hash = Digest::of(hex::decode(parts.concat().replace(' ', "")).unwrap());
    let place = table.panel.seal_place(&table.campaign, key(2), FIRST);
    assert_eq!(place.seal(&NO_GAIN, SALT).0, hash.0[..20]);
}

#[test]
fn a_report_with_any_malformed_part_is_none() {
    let table = Table::of(3);
    let body = with_every_statement(&table).encode();
    assert!(Report::read(&payload_of(&body)).is_some());
    assert_eq!(Report::read(&payload_of(&body[..body.len() - 1])), None);
    assert_eq!(Report::read(&payload_of(&[&body[..], &[0]].concat())), None);

    let too_dear = Statement::Price {
        submission: FIRST,
        price: Price {
            amount: u64::MAX,
            ..price(5)
        },
    };
    let with_markup = Statement::Tell {
        term: 1,
        submission: FIRST,
        finding: Finding::Rejected {
            reason: "<b>".into(),
        },
    };
    for statement in [too_dear, with_markup] {
        let payload = table.report_of(1, [statement]).payload(None);
        assert_eq!(Report::read(payload.as_bytes()), None);
    }
}

#[test]
fn an_outsiders_report_a_replayed_one_and_one_from_the_future_change_nothing() {
    let mut table = Table::of(3);
    let report = table.report_of(1, [table.seal_of(1, FIRST, &NO_GAIN)]);
    assert!(table.commit(1, &report));
    let before = table.panel.clone();

    let from_the_future = Report {
        previous: BlockNumber(1000),
        ..Report::default()
    };
    assert!(!table.commit(4, &report));
    assert!(!table.commit(1, &report));
    assert!(!table.commit(2, &from_the_future));
    assert_eq!(table.panel, before);
}

#[test]
fn a_block_that_is_read_twice_or_lies_before_the_opening_changes_nothing() {
    let mut table = Table::of(3);
    table.block -= 2;
    assert!(!table.say(1, []));

    let mut table = Table::with_no_panel();
    table.list(0, 1..=3);
    table.block = OPENING - 1;
    assert!(!table.say(1, []));
    assert!(table.say(1, []));
}

#[test]
fn a_seal_after_the_verdict_or_before_the_commitment_begins_no_ballot() {
    let mut table = Table::of(3);
    table.vote(FIRST, &[NO_GAIN, NO_GAIN, NO_GAIN], &[]);
    table.seal(1, FIRST, &faster(5));
    table.seal(1, id(table.block), &faster(5));
    assert_eq!(table.panel.ballots, BTreeMap::new());
}

#[test]
fn one_seat_begins_only_so_many_ballots() {
    let mut table = Table::of(3);
    let ids = (0..200).map(|event| SubmissionId { event, ..FIRST });
    let seals = Vec::from_iter(ids.map(|id| table.seal_of(3, id, &NO_GAIN)));
    table.say(3, seals);
    assert_eq!(table.panel.ballots.len(), 128);
}

#[test]
fn seeded_garbage_never_panics() {
    let rng = &mut ChaCha8Rng::seed_from_u64(0);
    let mut counted = 0;
    for seats in [1, 3] {
        let mut table = Table::of(seats);
        for _ in 0..2000 {
            let mut body = with_every_statement(&table).encode();
            for _ in 0..rng.gen_range(1..4) {
                let place = rng.gen_range(0..body.len());
                body[place] = rng.r#gen();
            }
            if let Some(report) = Report::read(&payload_of(&body)) {
                counted += u32::from(table.commit(1, &report));
                table.leader();
            }
        }
    }
    assert!(counted > 1000, "only {counted} reached the panel");
}
