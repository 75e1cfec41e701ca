//! A payment that has grown old, and the patch that it is bound to.

use super::evidence::{Files, expect_detail};
use super::*;

const PAYMENT_AGE_BLOCKS: usize = 5;

fn with_short_lived_payments() -> Campaign {
    let mut campaign = campaign();
    campaign.intake.max_payment_age_blocks = PAYMENT_AGE_BLOCKS as u64;
    campaign
}

/// Miner 1 has paid and committed, and nothing lay at its URL. The transfer is no longer stored.
async fn after_a_failed_fetch(campaign: Campaign) -> (Node, Commitment) {
    let mut node = Node::new(vec![campaign]);
    let paid = node.pay(1);
    let commitment = node.commitment(1, "50", paid);
    node.commit(1, &commitment);
    node.follow(60).await;

    assert_eq!(node.verdicts(), ["fetch_failed"]);
    assert!(node.ledger().transfers(paid.block).unwrap().is_empty());
    (node, commitment)
}

#[tokio::test]
async fn an_old_payment_buys_its_own_patch_one_measurement_and_nothing_else() {
    let (mut node, commitment) = after_a_failed_fetch(with_short_lived_payments()).await;
    let paid = commitment.payment.unwrap();

    node.commit(1, &node.commitment(1, "60", paid));
    node.commit(2, &node.commitment(2, "50", paid));
    node.upload(1, "50");
    node.commit(1, &commitment);
    node.evaluate(10).await;
    node.commit(1, &commitment);
    node.follow(3).await;

    assert_eq!(
        node.verdicts(),
        [
            "fetch_failed",
            "payment_too_old",
            "payment_too_old",
            "scored",
            "duplicate_patch"
        ]
    );
    node.expect_a_sound_record().await;
}

#[tokio::test]
async fn an_old_payment_buys_three_commitments_of_a_dead_url_in_one_block_or_in_several() {
    for blocks_between in [0, 1] {
        let (mut node, commitment) = after_a_failed_fetch(with_short_lived_payments()).await;
        for _ in 0..4 {
            node.commit(1, &commitment);
            node.follow(blocks_between).await;
        }
        node.follow(2).await;

        assert_eq!(
            node.verdicts()[1..],
            ["picked_up", "picked_up", "picked_up", "payment_too_old"]
        );
        node.expect_a_sound_record().await;
    }
}

#[tokio::test]
async fn an_old_payment_outlasts_the_closing_and_ends_with_the_campaign() {
    for (pays_until, verdict) in [(1000, "picked_up"), (110, "campaign_not_open")] {
        let mut campaign = with_short_lived_payments();
        campaign.closes_at_block = Some(BlockNumber(110));
        campaign.pays_until_block = Some(BlockNumber(pays_until));
        let (mut node, commitment) = after_a_failed_fetch(campaign).await;

        node.commit(1, &commitment);
        node.follow(2).await;
        assert_eq!(node.verdicts(), ["fetch_failed", verdict]);
    }
}

#[tokio::test]
async fn a_signer_that_accepts_a_fourth_late_retry_is_found_out() {
    let (mut node, commitment) = after_a_failed_fetch(with_short_lived_payments()).await;
    for _ in 0..4 {
        node.commit(1, &commitment);
    }
    node.follow(2).await;

    let paid = commitment.payment.unwrap();
    let all_accepted = Files::of(&node.daemon).resigned(|entries| {
        for intake in entries.iter_mut().filter_map(|it| it.get_mut("intake")) {
            intake["refusal"] = json!(null);
            intake["payment"] = json!([paid.block, paid.extrinsic]);
        }
    });
    let report = all_accepted.verified(Some(&node.outside)).await;
    expect_detail(
        &report,
        "it is accepted, and the chain says payment_too_old",
    );
}
