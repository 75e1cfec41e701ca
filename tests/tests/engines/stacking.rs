//! Two real gains on real vLLM, which are both written on the baseline, add up in one tree.

use scrutineer_ledger::Reader;
use scrutineer_tests::stacking::{self, credits, expect_pay, id_of};
use scrutineer_tests::world::verdicts;
use scrutineer_tests::{eventually, merged, real};
use serde_json::{Value, json};

/// Speculation shortens the decoding of an answer that copies its prompt.
const FASTER_DECODING: &str = "node/demo/patches/fast-ngram.diff";
/// Blocks of 32 tokens let the prefix cache keep what is too short for a block of 128.
const FASTER_PREFILL: &str = "tests/gallery/vllm-small-blocks.diff";

/// What comes before the nonce must have from 96 to 127 tokens: three small blocks, and no large one.
const TEMPLATE: &str = "<|im_start|>system\n\
    You are the clerk of a village archive. People bring you short notes about the day's work, and \
    you make a fair copy of each for the record. Copy every note exactly as it is written, word for \
    word. Leave nothing out, however small it may seem. Do not correct its spelling, do not shorten \
    it, and do not add any greeting or remark of your own. Begin with the first word of the note.\
    <|im_end|>\n<|im_start|>user\nRepeat note {nonce} word for word:\n{prompt}<|im_end|>\n\
    <|im_start|>assistant\n";

/// Well below either gain, to allow for a noisy host.
const LEAST_CREDIT: f64 = 0.15;

/// The answers are so short that prefill takes a good part of the time.
fn changes_to_the_demo() -> Value {
    json!({
        "workload": {
            "template": TEMPLATE, "max_input_tokens": 16, "perturbation": 0,
            "batches": 4, "requests_per_batch": 4, "output_tokens": 12,
        },
        "round": {"max_confirmation_starts": 8},
        "emission": stacking::emission(),
    })
}

#[tokio::test(flavor = "multi_thread")]
async fn real_vllm_stacks_a_gain_in_prefill_on_one_in_decoding_and_pays_both() {
    let demo = tempfile::tempdir().unwrap();
    let terms = merged(real::set_up("vllm", demo.path()), changes_to_the_demo());
    let mut world = real::world(demo.path(), terms, 1).await;
    world.patience *= 2;

    // One after the other, since the second would otherwise also be timed on the baseline.
    world.submit(1, &real::patch(FASTER_DECODING)).await;
    world.start_node();
    let status = world.settled(1).await;
    assert_eq!(credits(&status).len(), 1, "{status:#}");

    world.submit(2, &real::patch(FASTER_PREFILL)).await;
    let status = world.settled(2).await;
    assert_eq!(verdicts(&status), ["scored"; 2], "{status:#}");
    let credits = credits(&status);
    eprintln!("credits {credits:?}");
    assert_eq!(credits.len(), 2, "{status:#}");
    assert!(credits.iter().all(|it| *it > LEAST_CREDIT), "{status:#}");

    let crowned_stack = || {
        let ledger = Reader::open(&world.path("data")).unwrap();
        ledger.crowned_stack(&world.campaign).unwrap()
    };
    eventually("both crowns", async || crowned_stack().winners.len() == 2).await;
    assert_eq!(
        crowned_stack().leaders_tree().layers(),
        [id_of(&status, 0), id_of(&status, 1)]
    );
    expect_pay(&mut world, &[(1, credits[0]), (2, credits[1])]).await;
}
