//! Who owns a patch that several commit in different clothes.

use super::*;

#[tokio::test]
async fn equal_tokens_are_a_duplicate_and_a_near_copy_is_only_shown() {
    let mut node = Node::new(vec![campaign()]);
    for (number, patch) in [
        (1, "50-a-b-c"),
        (2, "50-a-b-c~mine"),
        (3, "50-a-b-c-d"),
        (4, "60-x-y-z"),
        (1, "50-a-b-c~again"),
    ] {
        node.submit(number, patch);
    }
    node.evaluate(20).await;
    assert_eq!(
        node.verdicts(),
        ["scored", "duplicate_patch", "scored", "scored", "scored"]
    );
    assert_eq!(node.leader(), Some(miner(1)));

    let mut all = node.ledger().newest_submissions(5).unwrap();
    all.reverse();
    let likeness = |place: usize| {
        all[place]
            .similar_to
            .map(|like| (like.submission, like.similarity))
    };
    assert_eq!(
        [0, 1, 2, 3].map(likeness),
        [None, Some((all[0].id, 1.0)), Some((all[0].id, 0.8)), None]
    );
}

#[tokio::test]
async fn a_copy_that_arrives_first_waits_for_the_earlier_commitments_bytes() {
    let mut node = Node::new(vec![campaign()]);
    node.commit(1, &node.commitment(1, "50", node.pay(1)));
    node.submit(2, "50~mine");
    node.evaluate(5).await;
    assert_eq!(node.verdicts(), ["picked_up", "verified"]);
    node.upload(1, "50");
    node.evaluate(5).await;
    assert_eq!(node.verdicts(), ["scored", "duplicate_patch"]);
}

#[tokio::test]
async fn a_fault_of_the_host_does_not_hand_a_patch_to_its_copier() {
    for call in ["gate", "build"] {
        let mut node = Node::new(vec![campaign()]);
        node.submit(1, "50");
        node.submit(2, "50~mine");
        node.fail(call, "50", &[Reason::HostFault; 3]);
        node.evaluate(20).await;
        assert_eq!(node.verdicts(), ["scored", "duplicate_patch"], "{call}");
    }
}

#[tokio::test]
async fn a_winner_is_compared_with_however_many_have_come_since() {
    let mut node = Node::new(vec![campaign()]);
    (1..)
        .zip(["120", "50", "130", "140"])
        .for_each(|(miner, patch)| _ = node.submit(miner, patch));
    node.evaluate(20).await;
    let newest = node.ledger().newest_submissions(4).unwrap();
    let compared = node.ledger().sketches(campaign().id, 1).unwrap();
    assert_eq!(
        Vec::from_iter(compared.into_keys()),
        [newest[2].id, newest[0].id]
    );
}
