//! Where gains stack, every seat comes to hold the patches that the panel has published.

use scrutineer_config::EmissionRule;

use super::*;

#[tokio::test]
async fn a_seat_fetches_a_winner_that_was_crowned_without_it_once_that_can_be_had() {
    let mut stacking = seated();
    stacking.emission.rule = EmissionRule::Contribution;
    stacking.emission.stacks = true;
    let mut seats = three_nodes(&stacking);
    until(&mut seats, |node| node.stored_panel().records.len() == 3).await;
    let id = submit(&seats[..2], 1, "80");
    let verdict = until_the_verdict(&mut seats, id).await;
    assert_eq!(verdict.ruling, Ruling::Crowned);

    let absent = &seats[2];
    let stored = || absent.ledger().sound_patch(PatchHash::of(b"80")).unwrap();
    let mut winner_fetcher = absent.daemon.winner_fetcher();
    winner_fetcher.step().await.unwrap();
    assert_eq!(stored(), None);

    absent.upload(1, "80");
    winner_fetcher.step().await.unwrap();
    assert_eq!(stored(), Some(b"80".to_vec()));
}
