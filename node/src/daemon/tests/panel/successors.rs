//! Which patch `campaign next` takes from the ledger of a seat.

use super::*;
use crate::host::errors::{CommandError, Refusal};
use crate::owner::next::{Code, leader_in_ledger};

/// The patch, or else the reason of the refusal.
fn inherited_from(seat: &Node) -> String {
    match leader_in_ledger(seat.ledger(), &seated()) {
        Ok(winner) => match winner.code {
            Code::Patch(patch) => String::from_utf8(patch).unwrap(),
            Code::Tree(_) => panic!("the sample's gains do not stack"),
        },
        Err(CommandError::BadInput(error) | CommandError::Environment(error)) => {
            error.downcast::<Refusal>().unwrap().reason.to_owned()
        }
    }
}

#[tokio::test]
async fn a_successor_inherits_the_panels_leader_and_not_the_seats_own() {
    let mut seats = three_seats().await;
    let first = submit(&seats, 1, "80");
    seats[2].evaluate_until_idle().await;
    assert_eq!(seats[2].leader(), Some(miner(1)));
    assert_eq!(inherited_from(&seats[2]), "no_leader");

    until_the_verdict(&mut seats, first).await;
    let second = submit(&seats, 2, "60");
    seats[2].evaluate_until_idle().await;
    assert_eq!(seats[2].leader(), Some(miner(2)));
    assert_eq!(inherited_from(&seats[2]), "80");

    until_the_verdict(&mut seats, second).await;
    assert_eq!(inherited_from(&seats[2]), "60");
}
