//! What a seat commits: through crashes and refusals, and beside a list of campaigns.

use scrutineer_chain::{CarriedList, ListPointer, PAYLOAD_LIMIT};
use scrutineer_protocol::lists::newest_list;
use scrutineer_protocol::panel::{Report as SeatReport, Statement};

use super::*;
use crate::daemon::tests::fake::CommitFault;
use crate::daemon::tests::lists::{self, OWNER, Site};
use crate::daemon::tests::node::TEMPO;

/// How many seals the node has committed.
fn seals_of(node: &Node) -> usize {
    let mut seals = 0;
    for event in node.outside.own_commitments() {
        let report = SeatReport::read(&event.payload).unwrap();
        let statements = report.statements_on(campaign().id);
        seals += statements
            .filter(|it| matches!(it, Statement::Seal { .. }))
            .count();
    }
    seals
}

fn spoil_the_next_commitment(node: &Node, fault: CommitFault) {
    let mut outside = node.outside.0.lock().unwrap();
    outside.commit_faults.push_back(fault);
}

async fn report_until_it_fails(node: &mut Node) {
    for _ in 0..MOST_TURNS {
        if node.report().await.is_err() {
            return;
        }
    }
    panic!("no report has failed");
}

#[tokio::test]
async fn a_seat_that_crashes_around_its_commitment_stands_by_what_it_has_journalled() {
    for fault in [CommitFault::Lost, CommitFault::Unanswered] {
        let mut seats = three_seats().await;
        let id = submit(&seats, 1, "80");
        let seat = &mut seats[0];
        seat.evaluate_until_idle().await;
        spoil_the_next_commitment(seat, fault);
        report_until_it_fails(seat).await;
        let journal = seat.ledger().sealed_findings(campaign().id).unwrap();

        // Its price changes before it can try again.
        seat.restart(vec![seated()]).unwrap();
        seat.outside.set_time("80", 78);
        seat.allow_retimings(None);
        let credits = seat.credit_amounts();
        seat.evaluate_until_idle().await;
        assert_ne!(seat.credit_amounts(), credits);

        let verdict = until_the_verdict(&mut seats, id).await;
        let shown = verdict.seats[0].finding.as_ref();
        assert_eq!(shown, Some(&journal[&id].finding));
        assert_eq!(seals_of(&seats[0]), 1);
    }
}

#[tokio::test]
async fn a_seat_that_is_restored_from_before_its_seal_says_nothing_else_and_counts_as_late() {
    let mut seats = three_seats().await;
    let backup = seats[0].back_up();
    let id = submit(&seats, 1, "80");
    until(&mut seats[..1], |node| seals_of(node) == 1).await;

    seats[0].restore(backup, vec![seated()]);
    seats[0].outside.set_time("80", 100);
    let verdict = until_the_verdict(&mut seats, id).await;

    assert_eq!(findings(&verdict), ["none", "faster", "faster"]);
    assert!(verdict.seats[0].is_late);
    assert_eq!(seals_of(&seats[0]), 1);
    assert_eq!(seats[0].leader(), Some(miner(1)));
}

async fn score_in_the_evidence(node: &Node) -> Option<f64> {
    let report = Files::of(&node.daemon).verified(None).await;
    assert_eq!(report["ok"], true, "{report}");
    report["submissions"][0]["score"].as_f64()
}

#[tokio::test]
async fn a_sealed_race_is_not_in_the_evidence_until_its_ballot_opens() {
    let mut seats = three_seats().await;
    let id = submit(&seats, 1, "80");
    until(&mut seats[..2], |node| seals_of(node) == 1).await;
    assert_eq!(seats[0].verdicts(), ["scored"]);
    assert_eq!(score_in_the_evidence(&seats[0]).await, None);

    until(&mut seats[2..], |node| seals_of(node) == 1).await;
    seats[0].follow(1).await;

    assert_eq!(seats[0].verdict_on(id), None);
    assert!(score_in_the_evidence(&seats[0]).await.is_some());
}

fn list_named(name: &str) -> ListPointer {
    ListPointer {
        hash: Digest::of(name),
        url: format!("https://lists.example/{name}"),
    }
}

/// The list that a miner would find, if the node's newest commitment is a report.
fn carried_list(node: &Node) -> Option<(ListPointer, BlockNumber)> {
    let newest = node.outside.own_commitments().pop()?;
    SeatReport::read(&newest.payload)?;
    newest_list(Some((newest.position.block, newest.payload)))
}

#[tokio::test]
async fn a_report_carries_its_hotkeys_list_and_puts_back_a_new_one_that_it_has_crossed() {
    let old = list_named("old");
    let new = list_named("new");
    let mut nodes = [Node::new(vec![campaign()])];
    nodes[0].commit(0, &old);
    until(&mut nodes, |node| node.stored_panel().founding.is_some()).await;
    assert_eq!(carried_list(&nodes[0]), Some((old, BlockNumber(100))));

    spoil_the_next_commitment(&nodes[0], CommitFault::Crossed(new.to_string()));
    submit(&nodes, 1, "80");
    until(&mut nodes, |node| node.outside.own_commitments().len() == 4).await;
    let published_at = nodes[0].outside.own_commitments()[2].position.block;

    // Far sooner than its next heartbeat.
    for _ in 0..6 {
        nodes[0].report().await.unwrap();
    }
    assert_eq!(carried_list(&nodes[0]), Some((new, published_at)));
}

#[tokio::test]
async fn a_newcomer_finds_a_carried_list_and_a_later_report_is_no_new_list() {
    let site = Site::start().await;
    let list = CarriedList {
        pointer: site.list(&lists::campaign()),
        block: BlockNumber(100),
    };
    let report = SeatReport::default().payload(Some(&list));
    let mut node = lists::newcomer();
    node.commit(OWNER, &list.pointer);

    for _ in 0..2 {
        node.add_blocks(5);
        node.commit(OWNER, &report);
        node.follow(1).await;

        let edition = node.ledger().edition().unwrap().unwrap();
        assert_eq!(edition.block, list.block);
        assert_eq!(node.detail_of_the_alarm(AlarmKind::CampaignList), None);
    }
}

#[tokio::test]
async fn a_report_that_holds_a_campaigns_id_is_no_submission() {
    let mut node = Node::new(vec![campaign()]);
    let id = campaign().id;
    node.commit(1, &format!("report1|{id}"));
    node.commit(2, &format!("{}#90|report1|{id}", list_named("list")));
    node.follow(1).await;
    assert_eq!(node.verdicts(), [""; 0]);

    node.commit(3, &format!("other1|{id}"));
    node.follow(1).await;
    assert_eq!(node.verdicts(), ["malformed_commitment"]);
}

#[tokio::test]
async fn reports_that_the_chain_refuses_raise_an_alarm_until_one_lands() {
    let mut node = Node::new(vec![campaign()]);
    for _ in 0..2 {
        node.commit(0, &"x".repeat(PAYLOAD_LIMIT));
    }
    for _ in 0..3 {
        assert_eq!(node.detail_of_the_alarm(AlarmKind::CannotReport), None);
        report_until_it_fails(&mut node).await;
    }
    let detail = node.detail_of_the_alarm(AlarmKind::CannotReport).unwrap();
    assert!(detail.contains("SpaceLimitExceeded"), "{detail}");

    // A new epoch renews the quota. Blocks that were skipped would be a backlog to judge first.
    node.follow(TEMPO as usize).await;
    node.report().await.unwrap();
    assert_eq!(node.outside.own_commitments().len(), 3);
    assert_eq!(node.detail_of_the_alarm(AlarmKind::CannotReport), None);
}
