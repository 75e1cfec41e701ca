//! From the seats' races to one leader, on every kind of node.

use scrutineer_config::EmissionRule;

use super::*;
use crate::daemon::following::Following;
use crate::daemon::tests::pay::paying_by;

/// It only watches the evidence of its evaluators, which has no files.
fn follower_beside(seat: &Node) -> Node {
    let peers = SEATS.map(|uri| json!({"hotkey": live::key(uri).hotkey(), "urls": ["unread"]}));
    let settings = serde_json::from_value(json!({"evaluators": peers})).unwrap();
    let open = |_: &str| Ok(Box::new(Files::default()) as _);
    let following = Following::new(&settings, None, &open).unwrap();

    let mut follower = seat.peer("//Dave", vec![seated()]);
    follower.daemon.following = Some(Arc::new(following));
    follower
}

/// Each earner's share in one epoch that is still to come.
fn shares(node: &Node) -> Vec<(Option<Hotkey>, f64)> {
    let block = BlockNumber(1000);
    let campaigns = node.daemon.campaigns.all();
    let earners = node.ledger().earners(campaigns, 0, block).unwrap();
    let parts = earners.parts(block, |_| Some(1));
    parts.iter().map(|it| (it.hotkey, it.weight)).collect()
}

#[tokio::test]
async fn a_lone_seat_founds_its_panel_with_its_winners_and_their_pay_goes_on_unchanged() {
    let mut nodes = [Node::new(vec![paying_by(EmissionRule::Contribution)])];
    for (number, patch) in [(1, "80"), (2, "60")] {
        nodes[0].submit(number, patch);
        nodes[0].evaluate_until_idle().await;
    }
    let before = shares(&nodes[0]);

    until(&mut nodes, |node| node.stored_panel().founding.is_some()).await;

    let [node] = &nodes;
    let winners = node.stored_panel().winners;
    let carried = Vec::from_iter(winners.iter().map(|winner| winner.entry.hotkey));
    assert_eq!(carried, [miner(1), miner(2)]);
    assert_eq!(paid(&node.daemon), carried);
    assert_eq!(shares(node), before);
    node.expect_a_sound_record().await;
}

#[tokio::test]
async fn three_seats_crown_a_gain_at_the_middle_one_of_their_prices() {
    let mut seats = three_seats().await;
    seats[0].outside.set_time("80", 70);
    seats[2].outside.set_time("80", 90);
    let id = submit(&seats, 1, "80");

    let verdict = until_the_verdict(&mut seats, id).await;

    assert_eq!(verdict.ruling, Ruling::Crowned);
    assert_eq!(findings(&verdict), ["faster"; 3]);
    for seat in &seats {
        let amount = seat.stored_panel().winners[0].price().amount;
        assert_eq!(seats[1].credit_amounts(), [amount / 1_000_000]);
        assert_eq!(paid(&seat.daemon), [miner(1)]);
        seat.expect_a_sound_record().await;
    }
}

#[tokio::test]
async fn a_seat_that_lost_the_vote_drops_its_winner_races_again_and_keeps_a_sound_record() {
    let mut seats = three_seats().await;
    seats[0].outside.set_time("80", 100);
    seats[1].outside.set_time("80", 100);
    let fluke = submit(&seats, 1, "80");
    seats[2].evaluate_until_idle().await;
    let gain = submit(&seats, 2, "90");
    seats[2].evaluate_until_idle().await;
    assert_eq!(seats[2].credited(), [miner(1)]);
    assert_eq!(paid(&seats[2].daemon), []);

    let verdict = until_the_verdict(&mut seats, fluke).await;
    assert_eq!(verdict.ruling, Ruling::NoGain);
    assert_eq!(findings(&verdict), ["no_gain", "no_gain", "faster"]);
    let verdict = until_the_verdict(&mut seats, gain).await;
    assert_eq!(findings(&verdict), ["faster"; 3]);

    let outvoted = &mut seats[2];
    assert_eq!(outvoted.credited(), [miner(2)]);
    assert_eq!(outvoted.setbacks(), [vec![], vec![Reason::Deferred]]);
    outvoted.expect_a_sound_record().await;
    outvoted.change_hotkey("//Eve");
    outvoted.expect_a_sound_record().await;
}

#[tokio::test]
async fn a_seat_that_never_got_the_patch_takes_over_the_winner_and_times_it() {
    let mut seats = three_seats().await;
    let id = submit(&seats[..2], 1, "80");
    let verdict = until_the_verdict(&mut seats, id).await;
    assert_eq!(verdict.ruling, Ruling::Crowned);
    assert_eq!(seats[2].leader(), Some(miner(1)));
    assert_eq!(seats[2].outside.starts(), [""; 0]);

    seats[2].upload(1, "80");
    seats[2].allow_retimings(None);
    until(&mut seats, |node| {
        node.stored_panel().winners[0].prices.len() == 3
    })
    .await;

    assert!(seats[2].outside.starts().contains(&"80".to_owned()));
    seats[2].expect_a_sound_record().await;
}

#[tokio::test]
async fn a_node_with_no_seat_builds_nothing_and_pays_what_the_panel_has_decided() {
    let mut nodes = three_seats().await;
    let unseated = nodes[0].peer("//Eve", vec![seated()]);
    // A build would show as a setback.
    unseated.fail("build", "80", &[Reason::HostFault]);
    nodes.push(unseated);
    nodes.push(follower_beside(&nodes[0]));

    let id = submit(&nodes, 1, "80");
    until_the_verdict(&mut nodes, id).await;
    until(&mut nodes[3..], |node| node.verdicts() == ["decided"]).await;

    for node in &nodes[3..] {
        assert!(node.setbacks()[0].is_empty());
        assert_eq!(node.outside.starts(), [""; 0]);
        assert!(node.outside.own_commitments().is_empty());
        assert_eq!(paid(&node.daemon), [miner(1)]);
    }
}

#[tokio::test]
async fn a_node_with_no_seat_never_sheds_the_patch_of_the_panels_winner() {
    let mut nodes = three_seats().await;
    nodes.push(nodes[0].peer("//Eve", vec![seated()]));
    let id = submit(&nodes, 1, "80");
    until_the_verdict(&mut nodes, id).await;
    until(&mut nodes[3..], |node| node.verdicts() == ["decided"]).await;

    let ledger = nodes[3].ledger();
    let hash = PatchHash::of(b"80");
    ledger.shed_patch(hash, &[seated()], u64::MAX).unwrap();

    let winner = ledger.submission(id).unwrap();
    assert_eq!(ledger.find_patch(&winner).unwrap(), Some(b"80".to_vec()));
}

#[tokio::test]
async fn with_too_few_seats_a_follower_raises_the_alarm_and_the_standing_holds() {
    let is_stalled = |node: &Node| node.detail_of_the_alarm(AlarmKind::PanelStalled).is_some();
    let mut nodes = three_seats().await;
    nodes.push(follower_beside(&nodes[0]));
    let first = submit(&nodes, 1, "80");
    until_the_verdict(&mut nodes, first).await;
    assert!(!is_stalled(&nodes[3]));

    let second = submit(&nodes, 2, "60");
    until(&mut nodes[2..], is_stalled).await;

    let follower = &nodes[3];
    assert_eq!(nodes[2].leader(), Some(miner(2)));
    assert_eq!(follower.verdict_on(second), None);
    assert_eq!(paid(&follower.daemon), [miner(1)]);
    assert_eq!(paid(&nodes[2].daemon), [miner(1)]);

    until_the_verdict(&mut nodes[1..], second).await;
    assert!(!is_stalled(&nodes[3]));
    assert_eq!(paid(&nodes[3].daemon), [miner(2)]);
}

#[tokio::test]
async fn after_a_split_the_same_payment_buys_another_measurement() {
    try_again_after_a_split(three_seats().await).await;
}

#[tokio::test]
async fn a_split_that_comes_after_its_payment_has_grown_old_still_buys_another_measurement() {
    let mut campaign = seated();
    campaign.intake.max_payment_age_blocks = 1;
    let mut seats = three_nodes(&campaign);
    until(&mut seats, |node| node.stored_panel().records.len() == 3).await;
    try_again_after_a_split(seats).await;
}

async fn try_again_after_a_split(mut seats: Vec<Node>) {
    seats[1].outside.set_time("80", 100);
    seats[2].fail("build", "80", &[Reason::BuildFailed; 9]);
    seats[1..].iter().for_each(|seat| seat.upload(1, "80"));
    let commitment = seats[0].submit(1, "80");
    let first = seats[0].newest_commitment();

    let verdict = until_the_verdict(&mut seats, first).await;
    assert_eq!(findings(&verdict), ["faster", "no_gain", "rejected"]);
    assert_eq!(verdict.ruling, Ruling::Split);
    let alarm = seats[0].detail_of_the_alarm(AlarmKind::EvaluatorsDisagree);
    assert!(alarm.unwrap().contains(&first.to_string()));

    seats[1].outside.set_time("80", 80);
    seats[2].fail("build", "80", &[]);
    seats[0].commit(1, &commitment);
    let second = seats[0].newest_commitment();

    let verdict = until_the_verdict(&mut seats, second).await;
    assert_eq!(findings(&verdict), ["faster"; 3]);
    for seat in &seats {
        assert_eq!(paid(&seat.daemon), [miner(1)]);
        seat.expect_a_sound_record().await;
    }
}

#[tokio::test]
async fn a_lone_campaign_that_gets_a_panel_keeps_its_leader() {
    let mut seats = three_nodes(&campaign());
    submit(&seats, 1, "80");
    until(&mut seats[..1], |node| {
        node.stored_panel().winners.len() == 1
    })
    .await;

    let listed = with_a_panel_from(seats[0].newest_block().0 + 1);
    for seat in &mut seats {
        seat.restart(vec![listed.clone()]).unwrap();
    }
    until(&mut seats, |node| {
        let panel = node.stored_panel();
        panel.seating.listed_from.is_some() && panel.founding.is_some()
    })
    .await;
    for seat in &seats {
        assert_eq!(paid(&seat.daemon), [miner(1)]);
    }

    // It beats the baseline, and not the leader that was carried over.
    let id = submit(&seats, 2, "90");
    let verdict = until_the_verdict(&mut seats, id).await;
    assert_eq!(findings(&verdict), ["no_gain"; 3]);
}
