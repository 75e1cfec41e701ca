//! What goes into a report where the quota is short.

use scrutineer_chain_types::PAYLOAD_LIMIT;

use super::*;

const EPOCH_START: u64 = 360;

fn due(urgency: Urgency, block: u64) -> Due {
    Due {
        campaign: Table::with_no_panel().campaign.id,
        urgency,
        statement: Statement::Seal {
            term: 1,
            submission: id(block),
            seal: Seal([0; 20]),
        },
        sealed: Some(SealedFinding {
            submission: id(block),
            term: 1,
            finding: NO_GAIN,
            salt: SALT,
        }),
    }
}

/// The epoch before is full, and counts for nothing.
fn having_spent(bytes: usize) -> OwnCommitments {
    let mut own = OwnCommitments::default();
    own.note(id(EPOCH_START - 1), &[b'x'; EPOCH_QUOTA_BYTES]);
    own.note(id(EPOCH_START), &vec![b'x'; bytes]);
    own
}

fn room(own: &OwnCommitments) -> Room<'_> {
    Room {
        own,
        epoch_start: BlockNumber(EPOCH_START),
        heartbeats_left: 2,
        is_a_heartbeat: false,
    }
}

/// The blocks of the submissions that it journals, and the size of the payload.
fn packed(due: Vec<Due>, room: &Room) -> (Vec<u64>, usize) {
    let mut report = Report::default();
    let journalled = pack(&mut report, due, room);
    let blocks = journalled.iter().map(|(_, it)| it.submission.block.0);
    (blocks.collect(), report.payload(None).len())
}

#[test]
fn a_commitment_costs_at_least_100_bytes_and_counts_once() {
    let mut own = having_spent(1);
    own.note(id(EPOCH_START), b"x");
    assert_eq!(room(&own).bytes_left(), 3000);
}

#[test]
fn a_flood_fills_one_commitment_and_leaves_room_for_heartbeats_and_a_list() {
    let flood = vec![due(Urgency::Raced, 1); 100];
    let (_, bytes) = packed(flood.clone(), &room(&having_spent(100)));
    assert!((PAYLOAD_LIMIT - 40..=PAYLOAD_LIMIT).contains(&bytes));

    let (_, bytes) = packed(flood, &room(&having_spent(2000)));
    assert!((560..=600).contains(&bytes), "{bytes}");
}

#[test]
fn what_others_wait_for_goes_first_and_rejections_last() {
    let all = vec![
        due(Urgency::Unraced, 4),
        due(Urgency::Price, 3),
        due(Urgency::Raced, 2),
        due(Urgency::Awaited, 1),
    ];
    assert_eq!(
        packed(all.clone(), &room(&having_spent(100))).0,
        [1, 2, 3, 4]
    );
    assert_eq!(packed(all, &room(&having_spent(2490))).0, [1, 2]);
}

#[test]
fn once_half_is_spent_prices_and_time_outs_wait_for_a_heartbeat() {
    let prices = vec![due(Urgency::Price, 1)];
    assert!(room(&having_spent(1500)).can_spare_a_report());

    let own = having_spent(1600);
    let mut room = room(&own);
    assert!(!room.can_spare_a_report());
    assert!(packed(prices.clone(), &room).0.is_empty());
    room.is_a_heartbeat = true;
    assert_eq!(packed(prices, &room).0, [1]);
}
