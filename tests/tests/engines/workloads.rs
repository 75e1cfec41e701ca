//! Workloads like production on real vLLM. Each takes one start, which verifies its own tokens.

use std::path::Path;

use scrutineer_config::{Campaign, Digest, NodeFile};
use scrutineer_evaluator::Evaluator;
use scrutineer_report::{Job, Sequence};
use scrutineer_tests::world::tidy;
use scrutineer_tests::{merged, real};
use scrutineer_weights::gap_figures;
use serde_json::{Value, json};

/// Times the demo's baseline on this workload, and returns the first timed batch.
async fn verified_batch(demo: &Path, terms: Value, workload: Value) -> Vec<Sequence> {
    let common = json!({
        "api": {"probes": []},
        "workload": {
            "template": "Repeat note {nonce} word for word:\n{prompt}", "chat": true,
            "max_input_tokens": 600, "batches": 2, "requests_per_batch": 3, "concurrency": 3,
            "min_output_tokens": 4, "output_tokens": 20,
        },
    });
    let terms = merged(merged(terms, common), json!({"workload": workload}));
    let path = demo.join("campaign.json");
    std::fs::write(&path, terms.to_string()).unwrap();
    let campaign = Campaign::load(&path).unwrap();

    let node = NodeFile::load(&demo.join("node.toml")).unwrap();
    std::fs::create_dir_all(&node.data_dir).unwrap();
    let evaluator = Evaluator::new((&node).into());
    let job = Job {
        name: "start".into(),
        image_id: evaluator.build(&campaign, None).await.unwrap().id,
        seed: Digest::of("seed"),
        prompt_set: Some(0),
        verify: Vec::new(),
        verifies_itself: true,
        priming: 0,
    };
    let report = evaluator.run(&campaign, &job, None).await;
    tidy(&node.data_dir);

    let measured = report.unwrap();
    let limits = &campaign.calibration;
    let [mean_gap, _, worst_request_gap] = gap_figures(&measured.gaps[0], limits);
    assert!(mean_gap <= limits.mean_gap_limit, "{mean_gap}");
    assert!(
        worst_request_gap <= limits.request_gap_limit,
        "{worst_request_gap}"
    );

    let requests = measured.batches[0].requests.iter();
    requests.map(|request| request.sequence.clone()).collect()
}

fn output_lengths(batch: &[Sequence]) -> Vec<usize> {
    batch.iter().map(|sequence| sequence.output.len()).collect()
}

fn shared_tokens(one: &Sequence, other: &Sequence) -> usize {
    let pairs = one.prompt.iter().zip(&other.prompt);
    pairs.take_while(|(one, other)| one == other).count()
}

#[tokio::test(flavor = "multi_thread")]
async fn real_vllm_answers_conversations_at_their_stored_lengths() {
    let demo = tempfile::tempdir().unwrap();
    let terms = real::set_up("vllm", demo.path());
    let mut pool = String::new();
    for line in real::patch("examples/cpu-demo/prompts.jsonl").lines() {
        let row: Value = serde_json::from_str(line).unwrap();
        let note = &row["prompt"];
        let turns = json!([note, note, note, "No", note, note]);
        pool += &format!("{}\n", json!({"chat": turns}));
    }
    std::fs::write(demo.path().join("chats.jsonl"), &pool).unwrap();
    let workload = json!({
        "pool": "chats.jsonl", "pool_hash": Digest::of(pool), "column": "chat",
        "max_turns": 3, "answer_lengths": true,
    });

    let batch = verified_batch(demo.path(), terms, workload).await;

    assert_eq!(output_lengths(&batch), [20, 4, 20]);
    for turns in batch.windows(2) {
        assert_eq!(shared_tokens(&turns[0], &turns[1]), turns[0].prompt.len());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn real_vllm_answers_a_replayed_trace() {
    let demo = tempfile::tempdir().unwrap();
    let terms = real::set_up("vllm", demo.path());
    let mut trace = String::new();
    for place in 0..9 {
        let line = json!({
            "timestamp": 500 * place, "input_length": 300, "output_length": 8 + 4 * (place % 3),
            "hash_ids": [1, 10 + place, 20 + place],
        });
        trace += &format!("{line}\n");
    }
    std::fs::write(demo.path().join("trace.jsonl"), &trace).unwrap();
    let trace = json!({"file": "trace.jsonl", "hash": Digest::of(trace), "block_tokens": 128});

    let batch = verified_batch(demo.path(), terms, json!({"trace": trace})).await;

    assert_eq!(output_lengths(&batch), [8, 12, 16]);
    assert!(batch.iter().all(|sequence| sequence.prompt.len() == 300));
    assert!((128..200).contains(&shared_tokens(&batch[0], &batch[2])));
}
