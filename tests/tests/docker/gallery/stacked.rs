//! The gallery where gains stack: each winner is paid for its own gain, and for no more.

use std::f64::consts::LN_2;
use std::ops::Range;

use scrutineer_ledger::Reader;
use scrutineer_tests::stacking::{self, credits, expect_pay, id_of};
use scrutineer_tests::tiny::{self, from_the_gallery};
use scrutineer_tests::world::{World, verdicts};
use scrutineer_weights::{Stack, awaited_winner};
use serde_json::{Value, json};

/// The credit for twice the speed, on a busy host. It leaves out that for no gain, and that for two
/// such gains.
const ONE_DOUBLING: Range<f64> = 0.3 * LN_2..1.7 * LN_2;

/// A clear gain wins in two or three pairs, and one that the host disturbs has room for more.
async fn stacking_world(output_tokens: u32, cohort: u32) -> World {
    let terms = json!({
        "workload": {"requests_per_batch": 1, "concurrency": 1, "output_tokens": output_tokens},
        "api": {"probes": []},
        "calibration": {"noise": 0.07},
        "round": {"cohort": cohort, "max_confirmation_starts": 16},
        "emission": stacking::emission(),
    });
    World::new(false, terms).await
}

fn crowned_stack(world: &World) -> Stack {
    let ledger = Reader::open(&world.path("data")).unwrap();
    ledger.crowned_stack(&world.campaign).unwrap()
}

/// Waits until the panel has crowned so many. Their credits are those of the status.
async fn until_crowned(world: &mut World, winners: usize) -> Value {
    let status = world
        .until("the winners", |status| credits(status).len() == winners)
        .await;
    scrutineer_tests::eventually("the crown", async || {
        crowned_stack(world).winners.len() == winners
    })
    .await;
    status
}

/// Twice as fast: a step takes half as long.
fn shorter_steps() -> String {
    tiny::edit(tiny::MODEL, "STEP_SECONDS = 0.03", "STEP_SECONDS = 0.015")
}

/// Twice as fast: every other token takes no step.
fn fewer_steps() -> String {
    let step = "model.decode_step(context, len(PIECES), temperature)";
    let guess = "model.best_token(context, len(PIECES)) if left % 2 and not temperature";
    tiny::edit(tiny::SERVER, step, &format!("{guess} else {step}"))
}

#[tokio::test(flavor = "multi_thread")]
async fn two_miners_who_speed_up_different_things_are_each_paid_for_their_own_gain() {
    // They wait for the same round, so neither can have seen the other's code.
    let mut world = stacking_world(24, 2).await;
    world.submit(1, &fewer_steps()).await;
    world.submit(2, &shorter_steps()).await;
    world.start_node();

    let status = until_crowned(&mut world, 2).await;
    assert_eq!(verdicts(&status), ["scored"; 2], "{status:#}");
    assert_eq!(
        crowned_stack(&world).leaders_tree().layers(),
        [id_of(&status, 0), id_of(&status, 1)]
    );

    let credits = credits(&status);
    assert!(
        credits.iter().all(|credit| ONE_DOUBLING.contains(credit)),
        "{credits:?}"
    );
    expect_pay(&mut world, &[(1, credits[0]), (2, credits[1])]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_winner_that_breaks_every_tree_is_evicted_and_the_one_above_it_keeps_its_credit() {
    evict_the_saboteur("break").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_winner_that_slows_every_tree_is_evicted_and_the_one_above_it_keeps_its_credit() {
    evict_the_saboteur("slow").await;
}

/// The saboteur wins first. It gets its `orders` once an honest winner lies on it.
async fn evict_the_saboteur(orders: &str) {
    let mut world = stacking_world(16, 1).await;
    use_a_copy_of_the_model(&world);
    world.submit(1, &from_the_gallery("saboteur")).await;
    world.start_node();
    until_crowned(&mut world, 1).await;
    world.submit(2, &fewer_steps()).await;
    let status = until_crowned(&mut world, 2).await;

    let [saboteur, honest] = [0, 1].map(|place| id_of(&status, place));
    let tree = crowned_stack(&world).leaders_tree();
    assert_eq!(tree.layers(), [saboteur, honest]);
    let earned = credits(&status);
    expect_pay(&mut world, &[(1, earned[0]), (2, earned[1])]).await;

    world.stop_node("TERM").await;
    std::fs::write(world.path("model/orders"), orders).unwrap();
    world.allow_retiming();
    world.start_node();
    world.patience *= 2;

    let status = until_an_eviction(&mut world, earned[1]).await;
    assert_eq!(verdicts(&status), ["scored"; 2]);
    assert_eq!(crowned_stack(&world).evicted, [saboteur]);
    assert_eq!(crowned_stack(&world).leaders_tree().layers(), [honest]);

    // The orders still stand, so a tree that held the saboteur's code could not earn this.
    let earned = credits_of_the_new_tree(&mut world).await;
    assert_eq!(earned[0], 0.0);
    assert!(ONE_DOUBLING.contains(&earned[1]), "{earned:?}");
    expect_pay(&mut world, &[(2, earned[1])]).await;
}

/// The engines then see what the test writes into the world's folder `model`.
fn use_a_copy_of_the_model(world: &World) {
    let mut copy = std::process::Command::new("cp");
    copy.arg("-R").arg(tiny::folder().join("model"));
    scrutineer_tests::output_of(copy.arg(world.path("model")));

    let folders = json!({"test/tiny": world.path("model")});
    world.change("node.json", json!({"models": {"folders": folders}}));
}

/// Meanwhile the second winner must keep all of `its_credit`.
async fn until_an_eviction(world: &mut World, its_credit: f64) -> Value {
    let data = world.path("data");
    let campaign = world.campaign.id;
    world
        .until("the eviction", |status| {
            let stack = Reader::open(&data).unwrap().own_stack(campaign).unwrap();
            let is_over = !stack.evicted.is_empty();
            assert!(is_over || credits(status)[1] >= its_credit, "{status:#}");
            is_over
        })
        .await
}

/// Leaves the node with only the retimings that an eviction calls for, and waits for those.
async fn credits_of_the_new_tree(world: &mut World) -> Vec<f64> {
    world.stop_node("TERM").await;
    world.change("node.json", json!({"retiming": {"starts_per_day": 0}}));
    world.start_node();

    let data = world.path("data");
    let campaign = world.campaign.id;
    world
        .until("the new tree's record", |_| {
            let standing = Reader::open(&data).unwrap().standing(campaign).unwrap();
            awaited_winner(&standing.grounds.winners).is_none()
        })
        .await;
    credits(&world.settled(2).await)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_miner_who_splits_one_gain_into_five_earns_no_more() {
    const PIECES: usize = 5;
    /// Each piece makes the engine this many times as fast.
    const FACTOR: f64 = 1.45;

    let mut world = stacking_world(32, 1).await;
    world.start_node();
    world.until_caught_up().await;

    let mut seconds: f64 = 0.03;
    let mut submitted = 0;
    let mut won = 0;
    while won < PIECES {
        // A busy host may cost a small gain its race. The miner then pays again, with other digits.
        assert!(submitted < 2 * PIECES, "only {won} pieces have won");
        let shorter = seconds / FACTOR + 1e-7 * submitted as f64;
        submit_on_the_leader(&world, &change_of_the_step(seconds, shorter)).await;
        submitted += 1;

        if credits(&world.settled(submitted).await).len() > won {
            won += 1;
            seconds = shorter;
            until_crowned(&mut world, won).await;
        }
    }
    assert_eq!(crowned_stack(&world).leaders_tree().layers().len(), PIECES);

    // What one patch earns for it all. Were a piece paid for those beneath it, they would earn
    // three times that.
    let whole = (0.03 / seconds).ln();
    let credits = credits(&world.settled(submitted).await);
    let earned: f64 = credits.iter().sum();
    assert!(
        (0.6 * whole..1.15 * whole).contains(&earned),
        "{credits:?} for {whole}"
    );
    expect_pay(&mut world, &[(1, earned)]).await;
}

/// A patch to a tree in which a step takes `old` seconds.
fn change_of_the_step(old: f64, new: f64) -> String {
    let path = tiny::MODEL;
    format!(
        "--- a/{path}\n+++ b/{path}\n@@ -9 +9 @@\n-STEP_SECONDS = {old}\n+STEP_SECONDS = {new}\n"
    )
}

async fn submit_on_the_leader(world: &World, patch: &str) {
    let mut commitment = world.upload(1, patch, world.pay(1).await);
    commitment.baseline_commit = crowned_stack(world).leaders_tree().name(&world.campaign);
    world.commit(1, commitment).await;
}
