//! A validator that joins after a campaign has ended binds the same payments as those that ran it.

use scrutineer_chain::{Commitment, HotkeySwap, Transfer};
use scrutineer_config::{BlockNumber, Campaign, Position, Rao, SubmissionId};
use scrutineer_ledger::Ledger;
use serde_json::json;

use super::evidence::{Files, expect_detail};
use super::lists::{OWNER, Site, campaign, changed, newcomer};
use super::{Node, home, miner};
use crate::operator::evidence::import::store_peers_log;

/// It closes at block 200, and has ended by block 300.
fn ended_campaign() -> Campaign {
    let mut ended = changed(json!({"closes_at_block": 200, "pays_until_block": 200}));
    ended.id = "0a1b2c3d-0000-4000-8000-00000000000a".parse().unwrap();
    ended.intake.max_payment_age_blocks = 50;
    ended
}

impl Node {
    fn commitment_to_the_ended(&self, number: u8, payment: Position) -> Commitment {
        Commitment {
            campaign_id: ended_campaign().id,
            ..self.commitment(number, "40", payment)
        }
    }

    fn submit_citing(&self, number: u8, payment: Position) {
        let patch = format!("9{number}");
        self.upload(number, &patch);
        self.commit(number, &self.commitment(number, &patch, payment));
    }

    async fn join_after_the_end(&mut self, site: &Site) {
        self.join_after_the_end_of(ended_campaign(), site).await;
    }

    /// The list of block 300 leaves out the ended campaign, and is the first that the node sees.
    async fn join_after_the_end_of(&mut self, ended: Campaign, site: &Site) {
        let first = site.list_after(None, &[ended, campaign()]);
        self.add_blocks(300 - self.newest_block().0 as usize);
        self.commit(OWNER, &site.list_after(Some((&first, 0)), &[campaign()]));

        // It is stopped between taking the list and reading its first block.
        let lists = self.daemon.chain_sync().lists.unwrap();
        lists.settle().await.unwrap();
        self.restart(vec![campaign()]).unwrap();
        self.follow(2).await;
    }
}

#[tokio::test]
async fn a_transfer_that_paid_in_an_ended_campaign_does_not_pay_again_on_a_newcomer() {
    let site = Site::start().await;
    let mut node = newcomer();
    let first = node.pay(1);
    node.commit(1, &node.commitment_to_the_ended(1, first));
    node.submit_citing(1, first);
    let second = node.pay(2);
    node.commit(2, &node.commitment_to_the_ended(2, second));
    node.join_after_the_end(&site).await;

    node.restart(vec![campaign()]).unwrap();
    node.submit_citing(2, second);
    node.follow(1).await;
    assert_eq!(node.verdicts(), ["payment_already_used"; 2]);
    assert_eq!(node.ledger().campaigns().unwrap().len(), 1);
    node.expect_a_sound_record().await;

    let without_causes = Files::of(&node.daemon)
        .resigned(|entries| entries.retain(|entry| entry.get("binding").is_none()));
    let report = without_causes.verified(Some(&node.outside)).await;
    expect_detail(&report, "refused as payment_already_used, and is good");

    node.change_hotkey("//Bob");
    node.expect_a_sound_record().await;
}

#[tokio::test]
async fn a_batch_of_two_fees_pays_once_in_an_ended_campaign_and_once_in_a_running_one() {
    let site = Site::start().await;
    let mut node = newcomer();
    let batch = node.in_newest_block(|block, position| {
        for event in 0..2 {
            block.transfers.push(Transfer {
                position,
                event,
                from: miner(1).0,
                to: campaign().fees[0].recipient,
                amount: Rao(500_000_000),
            });
        }
        position
    });
    node.commit(1, &node.commitment_to_the_ended(1, batch));
    node.submit_citing(1, batch);
    node.commit(1, &node.commitment(1, "70", batch));

    node.join_after_the_end(&site).await;
    assert_eq!(node.verdicts(), ["verified", "payment_already_used"]);
    node.expect_a_sound_record().await;
}

#[tokio::test]
async fn an_import_takes_over_a_binding_and_makes_no_submission_of_it() {
    let site = Site::start().await;
    let mut peer = newcomer();
    let paid = peer.pay(1);
    peer.commit(1, &peer.commitment_to_the_ended(1, paid));
    peer.join_after_the_end(&site).await;

    let folder = tempfile::tempdir().unwrap();
    let ledger = Ledger::open(folder.path()).unwrap();
    let files = Files::of(&peer.daemon);
    let head = peer.newest_block();
    let stored = store_peers_log(&ledger, home(), &files, &peer.outside, head, &[campaign()]).await;
    assert!(stored.is_ok());

    let binding = ledger.binding((paid.block, paid.extrinsic)).unwrap();
    assert_eq!(binding.unwrap().campaign, ended_campaign().id);
    let id = SubmissionId {
        block: paid.block,
        event: paid.extrinsic + 1,
    };
    assert!(ledger.ended_intake(id).unwrap().is_some());
    assert!(ledger.find_submission(id).unwrap().is_none());
}

#[tokio::test]
async fn a_mistyped_id_or_a_commitment_that_an_ended_campaign_refused_binds_nothing() {
    let site = Site::start().await;
    let mut node = newcomer();
    let first = node.pay(1);
    let mut mistyped = node.commitment_to_the_ended(1, first);
    mistyped.campaign_id = "0a1b2c3d-0000-4000-8000-00000000000b".parse().unwrap();
    node.commit(1, &mistyped);
    node.submit_citing(1, first);

    let second = node.pay(2);
    let mut refused = node.commitment_to_the_ended(2, second);
    refused.retrieval_url = "https://elsewhere.example/40".into();
    node.commit(2, &refused);
    node.submit_citing(2, second);

    node.join_after_the_end(&site).await;
    assert_eq!(node.verdicts(), ["verified"; 2]);
    node.expect_a_sound_record().await;
}

#[tokio::test]
async fn a_ban_that_a_swap_carried_in_an_ended_campaign_leaves_a_fee_unbound_on_every_validator() {
    let mut ended = ended_campaign();
    ended.opens_at_block = BlockNumber(50);
    let bans = json!([{"hotkey": miner(1), "from_block": 70, "reason": "cheated"}]);
    ended.bans = serde_json::from_value(bans).unwrap();

    let mut early = Node::new(vec![ended.clone(), campaign()]);
    let mut late = newcomer();
    for node in [&early, &late] {
        // The running campaign opens at block 100.
        let swap = HotkeySwap {
            block: BlockNumber(60),
            event: 0,
            old: miner(1),
            new: miner(2),
        };
        node.outside.0.lock().unwrap().blocks[60]
            .hotkey_swaps
            .push(swap);

        let paid = node.pay(2);
        node.commit(2, &node.commitment_to_the_ended(2, paid));
        node.submit_citing(2, paid);
    }

    early.follow(2).await;
    assert_eq!(early.verdicts(), ["hotkey_banned", "verified"]);

    let site = Site::start().await;
    late.join_after_the_end_of(ended, &site).await;
    assert_eq!(late.verdicts(), ["verified"]);
    late.expect_a_sound_record().await;
}
