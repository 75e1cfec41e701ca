//! Seats and followers on one chain, each with a ledger and a host of its own.

mod published_winners;
mod rebased_tries;
mod reports;
mod rulings;
mod successors;

use scrutineer_config::{ListedPanel, SubmissionId};
use scrutineer_protocol::admission::submission_id;
use scrutineer_protocol::alarm::AlarmKind;
use scrutineer_protocol::panel::{Finding, Panel, Ruling, Verdict};

use super::evidence::Files;
use super::pay::paid;
use super::*;

const SEATS: [&str; 3] = ["//Alice", "//Bob", "//Charlie"];
/// Some twenty turns of three seats.
const PATIENCE_BLOCKS: u64 = 150;
/// Far more than any test needs.
const MOST_TURNS: usize = 100;

/// The sample, with three seats from this block on.
fn with_a_panel_from(block: u64) -> Campaign {
    let hotkeys = SEATS.map(|uri| live::key(uri).hotkey());
    let mut panel = ListedPanel::new(BlockNumber(block), hotkeys.into());
    panel.patience_blocks = PATIENCE_BLOCKS;

    let mut campaign = campaign();
    campaign.panels = vec![panel];
    campaign
}

pub(super) fn seated() -> Campaign {
    with_a_panel_from(campaign().opens_at_block.0)
}

/// One node for each of [`SEATS`]. The chain's head is at block 100.
pub(super) fn three_nodes(campaign: &Campaign) -> Vec<Node> {
    let chain = Node::new(Vec::new());
    let nodes = SEATS.map(|uri| chain.peer(uri, vec![campaign.clone()]));
    nodes.into()
}

/// Each has reported once.
async fn three_seats() -> Vec<Node> {
    let mut seats = three_nodes(&seated());
    until(&mut seats, |node| node.stored_panel().records.len() == 3).await;
    seats
}

/// Only the hosts of `nodes` can fetch the patch.
fn submit(nodes: &[Node], number: u8, patch: &str) -> SubmissionId {
    for node in nodes {
        node.upload(number, patch);
    }
    nodes[0].submit(number, patch);
    nodes[0].newest_commitment()
}

/// The nodes take turns at all of their work, until `holds` of each.
pub(super) async fn until(nodes: &mut [Node], holds: impl Fn(&Node) -> bool) {
    for _ in 0..MOST_TURNS {
        for node in nodes.iter_mut() {
            node.take_a_turn().await;
        }
        if nodes.iter().all(&holds) {
            return;
        }
    }
    let verdicts = Vec::from_iter(nodes.iter().map(Node::verdicts));
    panic!("never: {verdicts:?}\n{:#?}", nodes[0].stored_panel());
}

/// All of the nodes have the same one.
pub(super) async fn until_the_verdict(nodes: &mut [Node], id: SubmissionId) -> Verdict {
    until(nodes, |node| node.verdict_on(id).is_some()).await;

    let verdict = nodes[0].verdict_on(id).unwrap();
    for node in nodes.iter() {
        assert_eq!(node.verdict_on(id).as_ref(), Some(&verdict));
    }
    verdict
}

/// By seat.
pub(super) fn findings(verdict: &Verdict) -> Vec<&'static str> {
    let names = verdict.seats.iter().map(|seat| match seat.finding {
        Some(Finding::Faster { .. }) => "faster",
        Some(Finding::NoGain { .. }) => "no_gain",
        Some(Finding::Disqualified { .. }) => "disqualified",
        Some(Finding::Rejected { .. }) => "rejected",
        Some(Finding::Unable) => "unable",
        None => "none",
    });
    names.collect()
}

impl Node {
    async fn take_a_turn(&mut self) {
        if self.daemon.following.is_none() {
            self.follow(1).await;
            self.do_all_that_is_due().await;
        }
        self.report().await.unwrap();
    }

    pub(super) fn newest_commitment(&self) -> SubmissionId {
        self.in_newest_block(|block, _| submission_id(block.commitments.last().unwrap()))
    }

    pub(super) fn stored_panel(&self) -> Panel {
        self.ledger().stored_panel(campaign().id).unwrap()
    }

    pub(super) fn verdict_on(&self, id: SubmissionId) -> Option<Verdict> {
        self.ledger().verdict(campaign().id, id).unwrap()
    }

    fn detail_of_the_alarm(&self, kind: AlarmKind) -> Option<String> {
        let alarm = self.ledger().alarm(kind).unwrap();
        alarm.map(|alarm| alarm.detail)
    }
}
