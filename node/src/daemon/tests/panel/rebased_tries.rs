//! Where gains stack: a payment that stays good after `needs_rebase`, or after an unknown tree.

use scrutineer_config::{EmissionRule, GitCommit};
use scrutineer_protocol::api::accounts::Accounts;
use scrutineer_weights::Tree;

use super::*;
use crate::daemon::tests::evidence::expect_wrong;
use crate::operator::evidence::import::store_peers_log;

/// It conflicts with the winner `80-a`, and gains only over the baseline.
const CONFLICTING: &str = "90-a";

fn stacking(mut campaign: Campaign) -> Campaign {
    campaign.emission.rule = EmissionRule::Contribution;
    campaign.emission.stacks = true;
    campaign
}

/// Miner 1 leads, and the panel has rejected miner 2's patch as `needs_rebase`.
struct Scene {
    seats: Vec<Node>,
    campaign: Campaign,
    leaders_tree: GitCommit,
    rejected: SubmissionId,
    payment: Position,
}

impl Scene {
    async fn with_one_seat(campaign: Campaign) -> Self {
        Self::on(vec![Node::new(vec![campaign.clone()])], campaign).await
    }

    /// If there is a fee, miner 2 has also cited its payment for `90-b`, before the verdict.
    async fn on(mut seats: Vec<Node>, campaign: Campaign) -> Self {
        until(&mut seats, |node| node.stored_panel().founding.is_some()).await;
        let winner = submit(&seats, 1, "80-a");
        let verdict = until_the_verdict(&mut seats, winner).await;
        assert_eq!(verdict.ruling, Ruling::Crowned);

        let rejected = submit(&seats, 2, CONFLICTING);
        let payment = seats[0].in_newest_block(|block, _| block.transfers.last().unwrap().position);
        if !campaign.fees.is_empty() {
            seats[0].commit(2, &commitment(miner(2), "90-b", payment));
        }
        until_the_verdict(&mut seats, rejected).await;
        assert_eq!(seats[0].verdicts()[1], "needs_rebase");

        Self {
            leaders_tree: Tree::default().with(winner).name(&campaign),
            seats,
            campaign,
            rejected,
            payment,
        }
    }

    /// By miner 2, on its first payment.
    fn commit_on(&self, base: GitCommit, patch: &str) -> SubmissionId {
        for seat in &self.seats {
            seat.upload(2, patch);
        }
        let on_that_base = Commitment {
            baseline_commit: base,
            ..commitment(miner(2), patch, self.payment)
        };
        self.seats[0].commit(2, &on_that_base);
        self.seats[0].newest_commitment()
    }

    async fn ruling_on(&mut self, id: SubmissionId) -> Ruling {
        until_the_verdict(&mut self.seats, id).await.ruling
    }

    fn awaiting_a_rebase(&self) -> Vec<SubmissionId> {
        let awaiting = self.seats[0].ledger().awaiting_a_rebase(self.campaign.id);
        Vec::from_iter(awaiting.unwrap().iter().map(|(it, _)| it.id))
    }

    fn fees_in(&self, ledger: &Reader) -> String {
        let days = ledger.days(self.campaign.id).unwrap();
        Accounts::of(&self.campaign, &days, 0).fees_tao.to_string()
    }
}

/// For each submission, whether intake refused it, and of which it is a rebase.
fn admissions(ledger: &Reader) -> Vec<(SubmissionId, bool, Option<SubmissionId>)> {
    let submissions = ledger.newest_submissions(100).unwrap();
    let of_each = submissions.iter();
    Vec::from_iter(of_each.map(|it| (it.id, it.was_refused(), it.rebase_of)))
}

#[tokio::test]
async fn a_rebased_patch_wins_on_its_first_payment_and_every_reader_of_the_chain_admits_it() {
    let campaign = stacking(seated());
    let mut scene = Scene::on(three_nodes(&campaign), campaign.clone()).await;
    let fees = scene.fees_in(scene.seats[0].ledger());
    assert_eq!(scene.awaiting_a_rebase(), [scene.rejected]);

    let rebased = scene.commit_on(scene.leaders_tree, "90-b");
    scene.commit_on(scene.leaders_tree, "90-c");
    assert_eq!(scene.ruling_on(rebased).await, Ruling::Crowned);

    assert!(scene.awaiting_a_rebase().is_empty());
    let used = "payment_already_used";
    for seat in &scene.seats {
        assert_eq!(seat.verdicts()[2..], [used, "scored", used]);
        assert_eq!(paid(&seat.daemon), [miner(1), miner(2)]);
        assert_eq!(scene.fees_in(seat.ledger()), fees);
        seat.expect_a_sound_record().await;
    }

    // It reads the whole chain at one go, and then once more.
    let newcomer = scene.seats[0].peer("//Dave", vec![campaign.clone()]);
    for _ in 0..2 {
        let mut update = newcomer.daemon.records.update();
        update.cursor(campaign.opens_at_block);
        update.seen_until(campaign.id, campaign.opens_at_block);
        update.commit().unwrap();
        catch_up(&newcomer.daemon).await;
        assert_eq!(
            admissions(newcomer.ledger()),
            admissions(scene.seats[0].ledger())
        );
    }
}

fn store_the_panel(node: &Node, panel: &Panel) {
    let mut update = node.daemon.records.update();
    update.panel(campaign().id, panel);
    update.commit().unwrap();
}

#[tokio::test]
async fn a_seat_that_read_a_rebased_try_without_the_panels_verdict_takes_it_over_once_it_wins() {
    let campaign = stacking(seated());
    let mut scene = Scene::on(three_nodes(&campaign), campaign.clone()).await;
    let late = &scene.seats[2];
    late.skip_to(late.newest_block().0).await;

    let panel = late.stored_panel();
    let mut unjoined = panel.clone();
    unjoined.sent_to_rebase = Default::default();
    store_the_panel(late, &unjoined);
    let rebased = scene.commit_on(scene.leaders_tree, "90-b");
    late.skip_to(late.newest_block().0).await;
    store_the_panel(late, &panel);
    assert_eq!(late.verdicts().pop().unwrap(), "payment_already_used");

    assert_eq!(scene.ruling_on(rebased).await, Ruling::Crowned);
    until(&mut scene.seats, |seat| seat.leader() == Some(miner(2))).await;

    let late = &scene.seats[2];
    assert_eq!(
        admissions(late.ledger()),
        admissions(scene.seats[0].ledger())
    );
    let winners = late.stored_panel().winners;
    assert!(winners[1].prices.values().all(|price| price.may_lead));
    late.expect_a_sound_record().await;
}

#[tokio::test]
async fn the_same_bytes_win_on_another_base_with_an_old_payment_or_with_no_fee() {
    let mut short_lived = stacking(campaign());
    short_lived.intake.max_payment_age_blocks = 1;
    let mut free = stacking(campaign());
    free.fees.clear();

    for campaign in [short_lived, free] {
        let mut scene = Scene::with_one_seat(campaign).await;
        let rebased = scene.commit_on(scene.leaders_tree, CONFLICTING);
        assert_eq!(scene.ruling_on(rebased).await, Ruling::Crowned);

        let again = scene.commit_on(scene.leaders_tree, CONFLICTING);
        assert_eq!(scene.ruling_on(again).await, Ruling::Rejected);
        assert_eq!(scene.seats[0].verdicts().pop().unwrap(), "duplicate_patch");
        scene.seats[0].expect_a_sound_record().await;
    }
}

#[tokio::test]
async fn a_second_needs_rebase_earns_no_third_try_and_a_signer_that_grants_one_is_found_out() {
    let mut scene = Scene::with_one_seat(stacking(campaign())).await;
    let second = scene.commit_on(scene.campaign.engine.baseline_commit, "85-a");
    assert_eq!(scene.ruling_on(second).await, Ruling::Rejected);
    let third = scene.commit_on(scene.leaders_tree, "85-c");
    scene.seats[0].follow(2).await;

    let seat = &scene.seats[0];
    assert_eq!(
        seat.verdicts()[3..],
        ["needs_rebase", "payment_already_used"]
    );
    assert!(scene.awaiting_a_rebase().is_empty());
    seat.expect_a_sound_record().await;

    let granted = Files::of(&seat.daemon).resigned(|entries| {
        for intake in entries.iter_mut().filter_map(|it| it.get_mut("intake")) {
            if intake["submission"] == json!(third) {
                intake["refusal"] = json!(null);
                intake["payment"] = json!([scene.payment.block, scene.payment.extrinsic]);
                intake["rebase_of"] = json!(second);
            }
        }
    });
    expect_wrong(&granted, "its payment has had its rebased try").await;

    // Only a reader that has the panel can tell whether the second was earned.
    let signer = seat.daemon.hotkey.hotkey();
    let log = seat.ledger().load_log(signer, home()).unwrap();
    let known = log.summary.campaign(scene.campaign.id).unwrap();
    for (panel, is_earned) in [(seat.stored_panel(), true), (Panel::default(), false)] {
        let blocks = BlockNumber(0)..seat.newest_block();
        let outcome = known.check_rebased_tries(&panel.sent_to_rebase, blocks);
        assert_eq!(outcome.is_ok(), is_earned);
    }
}

#[tokio::test]
async fn an_import_knows_that_the_try_is_used_and_counts_its_fee_once() {
    let mut scene = Scene::with_one_seat(stacking(campaign())).await;
    let rebased = scene.commit_on(scene.leaders_tree, "90-b");
    scene.ruling_on(rebased).await;

    let peer = &scene.seats[0];
    let files = Files::of(&peer.daemon);
    let folder = tempfile::tempdir().unwrap();
    let ledger = Ledger::open(folder.path()).unwrap();
    let head = peer.newest_block();
    let campaigns = [scene.campaign.clone()];
    let imported = store_peers_log(&ledger, home(), &files, &peer.outside, head, &campaigns).await;
    assert!(imported.is_ok());

    assert_eq!(admissions(&ledger), admissions(peer.ledger()));
    assert_eq!(scene.fees_in(&ledger), scene.fees_in(peer.ledger()));
    let payment = (scene.payment.block, scene.payment.extrinsic);
    let bound_to = ledger.binding(payment).unwrap().unwrap().patch_hash;
    assert_eq!(bound_to, PatchHash::of(CONFLICTING.as_bytes()));
}

#[tokio::test]
async fn a_payment_forgives_three_unknown_trees_and_no_fourth() {
    for (wrong_names, last_verdict) in [(3, "scored"), (4, "duplicate_patch")] {
        let mut node = Node::new(vec![stacking(campaign())]);
        let right = node.commitment(1, "80-a", node.pay(1));
        let wrong = Commitment {
            baseline_commit: GitCommit::abridging(Digest::of("no tree")),
            ..right.clone()
        };
        node.upload(1, "80-a");

        for _ in 0..wrong_names {
            node.commit(1, &wrong);
            node.evaluate_until_idle().await;
        }
        node.commit(1, &right);
        node.evaluate_until_idle().await;

        let mut expected = vec!["baseline_mismatch"; wrong_names];
        expected.push(last_verdict);
        assert_eq!(node.verdicts(), expected);
        node.expect_a_sound_record().await;
    }
}
