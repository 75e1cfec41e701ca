//! Output lengths that differ, conversations that return, and recorded traces.

use std::collections::HashSet;
use std::time::Duration;

use scrutineer_config::Digest;
use scrutineer_report::Job;
use serde_json::{Value, json};

use super::{campaign, in_memory, pool, prompts, rows};
use crate::load::Release;
use crate::workload::{Pool, Prompts, Recording, Request, Rows};

/// The warm-up's first.
fn batches(prompts: &Prompts, set: u32) -> Vec<Vec<Request>> {
    let set = prompts.draw(Digest::of("seed"), set).unwrap();
    let all = [set.warm_up].into_iter().chain(set.timed);
    all.map(|batch| batch.requests).collect()
}

fn text_of(prompts: &Prompts, request: &Request) -> String {
    prompts.tokenizer.decode(&request.prompt, false).unwrap()
}

fn output_lengths(batch: &[Request]) -> Vec<u32> {
    batch.iter().map(|request| request.output_tokens).collect()
}

fn shared_tokens(one: &Request, other: &Request) -> usize {
    let pairs = one.prompt.iter().zip(&other.prompt);
    pairs.take_while(|(one, other)| one == other).count()
}

fn jsonl(lines: impl IntoIterator<Item = Value>) -> String {
    let lines = Vec::from_iter(lines.into_iter().map(|line| line.to_string()));
    lines.join("\n")
}

#[test]
fn a_tier_gives_its_requests_their_output_length() {
    let tiers = json!([
        {"input_tokens": 10, "output_tokens": 3, "weight": 1},
        {"input_tokens": 100, "weight": 1},
    ]);
    let prompts = prompts(json!({"tiers": tiers, "requests_per_batch": 4}), &pool(12));

    for request in batches(&prompts, 0).concat() {
        let expected = if request.prompt.len() < 100 { 3 } else { 8 };
        assert_eq!(request.output_tokens, expected);
    }
}

#[test]
fn a_stored_answer_gives_its_request_its_length_within_the_limits() {
    let answers = ["a", "abcde", "abcdefghijklm"];
    let in_a_column = answers.map(|answer| json!({"prompt": "q", "reply": answer}));
    let in_turns = answers.map(|answer| json!({"chat": ["q", answer]}));

    for (key, name, lines) in [
        ("answer_column", "reply", in_a_column),
        ("column", "chat", in_turns),
    ] {
        let mut changes = json!({"answer_lengths": true, "min_output_tokens": 3});
        changes[key] = json!(name);
        let prompts = prompts(changes, &jsonl(lines));

        let mut lengths = output_lengths(&batches(&prompts, 0).concat());
        lengths.sort_unstable();
        assert_eq!(lengths, [3, 5, 8], "{key}");
    }
}

#[test]
fn a_row_with_no_answer_cannot_give_a_length() {
    let campaign = campaign(2, json!({"answer_lengths": true}));
    let refusal = rows(&campaign, pool(3)).err().unwrap().detail;
    assert!(refusal.contains("line 1 has no answer"), "{refusal}");
}

#[test]
fn short_outputs_need_a_larger_pool_whatever_the_longest_may_be() {
    let tiers = json!([{"input_tokens": 9, "output_tokens": 1000, "weight": 1}]);
    let changes = json!({"output_tokens": 100_000, "accept_small_pool": false, "tiers": tiers});
    let refusal = rows(&campaign(2, changes), pool(250)).err().unwrap().detail;
    assert!(refusal.contains("give it 25000 rows"), "{refusal}");
}

/// Batches of four requests, from conversations of three turns.
fn conversations(max_input_tokens: u32) -> Prompts {
    let row = json!({"chat": ["first", "abc", "second", "defg", "third", "hijkl"]});
    let changes = json!({
        "column": "chat", "chat": true, "max_turns": 3, "max_input_tokens": max_input_tokens,
        "requests_per_batch": 4, "answer_lengths": true, "min_output_tokens": 2,
    });
    prompts(changes, &jsonl(vec![row; 12]))
}

#[test]
fn a_later_turn_extends_the_last_prompt_by_the_stored_answer_and_waits_for_it() {
    let prompts = conversations(1000);
    let later = Release::AfterPrevious;

    for batch in batches(&prompts, 0) {
        let releases = Vec::from_iter(batch.iter().map(|request| request.release));
        assert_eq!(releases, [Release::AtOnce, later, later, Release::AtOnce]);
        assert_eq!(output_lengths(&batch), [3, 4, 5, 3]);
        assert!(batch[1].prompt.starts_with(&batch[0].prompt));
        assert!(batch[2].prompt.starts_with(&batch[1].prompt));

        let text = text_of(&prompts, &batch[2]).replace(char::is_numeric, "");
        let words = Vec::from_iter(text.split_whitespace()).join(" ");
        let expected =
            "bos user first assistant abc user second assistant defg user third assistant";
        assert_eq!(words, expected);
    }
}

#[test]
fn every_turn_has_a_nonce_that_no_other_request_has_brought() {
    let prompts = conversations(1000);
    let requests = [batches(&prompts, 0), batches(&prompts, 1)]
        .concat()
        .concat();

    let mut nonces = HashSet::new();
    for request in &requests {
        let mut digits = text_of(&prompts, request);
        digits.retain(char::is_numeric);
        assert!(nonces.insert(digits.split_off(digits.len() - 8)));
    }
}

#[test]
fn a_conversation_ends_before_the_turn_that_would_be_too_long() {
    // Two turns take 14 letters, the second's nonce and its space, and five tokens around each of
    // their three messages.
    for (most_tokens, expected) in [(38, [3, 4, 3, 4]), (37, [3; 4])] {
        let batch = batches(&conversations(most_tokens), 0).remove(0);
        assert_eq!(output_lengths(&batch), expected);
    }
}

#[test]
fn a_pool_in_which_no_conversation_returns_is_refused() {
    let changes = json!({"max_turns": 2, "max_input_tokens": 99, "requests_per_batch": 2});
    let refusal = rows(&campaign(2, changes), pool(6)).err().unwrap().detail;
    assert!(
        refusal.contains("no conversation would return"),
        "{refusal}"
    );
}

fn trace_terms() -> Value {
    let trace = json!({"file": "t", "hash": Digest::of("t"), "block_tokens": 64, "speed": 2});
    json!({
        "trace": trace, "chat": true, "requests_per_batch": 4, "max_input_tokens": 300,
        "min_output_tokens": 2,
    })
}

fn read_trace(changes: Value, lines: Vec<Value>) -> Result<Recording, String> {
    let workload = campaign(2, changes).workload;
    let trace = workload.trace.as_ref().unwrap();
    Recording::read(&workload, trace, in_memory(jsonl(lines))).map_err(|failure| failure.detail)
}

fn line(timestamp: u32, input_length: u32, output_length: u32, hash_ids: &[i64]) -> Value {
    json!({
        "timestamp": timestamp, "input_length": input_length, "output_length": output_length,
        "hash_ids": hash_ids,
    })
}

/// In each batch the second request shares two blocks with the first, and the third repeats it.
fn replay() -> Prompts {
    let batch = |began: u32| {
        [
            line(began, 200, 5, &[7, -8, 9, 10]),
            line(began + 100, 250, 1, &[7, -8, 11, 12]),
            line(began + 100, 200, 99, &[7, -8, 9, 10]),
            line(began + 500, 4000, 3, &[]),
        ]
    };
    let lines = [1000, 5000, 9000].map(batch).concat();
    let mut prompts = prompts(trace_terms(), &pool(12));
    prompts.recording = Some(read_trace(trace_terms(), lines).unwrap());
    prompts
}

#[test]
fn a_trace_gives_each_request_its_arrival_and_its_lengths() {
    let prompts = replay();

    for batch in batches(&prompts, 1) {
        let releases = Vec::from_iter(batch.iter().map(|request| request.release));
        let due = [0, 50, 50, 250].map(|ms| Release::At(Duration::from_millis(ms)));
        assert_eq!(releases, due);
        let inputs = Vec::from_iter(batch.iter().map(|request| request.prompt.len()));
        assert_eq!(inputs, [200, 250, 200, 300]);
        assert_eq!(output_lengths(&batch), [5, 2, 8, 3]);

        let text = text_of(&prompts, &batch[0]);
        assert!(text.contains("words more assistant"), "{text}");
    }
    assert!(prompts.warnings()[0].contains("9 of the 12 requests"));
}

#[test]
fn a_traces_blocks_are_shared_within_a_batch_alone_and_no_prompt_comes_twice() {
    let prompts = replay();
    let batches = [batches(&prompts, 0), batches(&prompts, 1)].concat();
    // The template's opening, and a few digits by chance.
    let little = 24;

    for batch in &batches {
        let two_blocks = 128..128 + little;
        assert!(two_blocks.contains(&shared_tokens(&batch[0], &batch[1])));
        assert!((150..200).contains(&shared_tokens(&batch[0], &batch[2])));
        assert!(shared_tokens(&batch[0], &batch[3]) < little);
    }
    for (place, batch) in batches.iter().enumerate() {
        for earlier in &batches[..place] {
            assert!(shared_tokens(&batch[0], &earlier[0]) < little);
        }
    }
}

#[test]
fn a_held_out_start_fills_a_trace_with_held_out_text_alone() {
    let mut prompts = replay();
    let private = in_memory(pool(12).replace("row", "own"));
    let campaign = campaign(2, trace_terms());
    prompts.held_out = Some(Rows::read(&campaign, Pool::HeldOut, private).unwrap());

    for (set, absent) in [(0, "own"), (Job::FIRST_HELD_OUT_SET, "row ")] {
        for request in batches(&prompts, set).concat() {
            assert!(!text_of(&prompts, &request).contains(absent));
        }
    }
}

#[test]
fn a_trace_that_cannot_be_replayed_is_refused_with_its_line_and_cause() {
    let mut in_a_session = line(9, 10, 2, &[]);
    in_a_session["session_id"] = json!("a");
    for (second, cause) in [
        (
            line(9, 10, 2, &[]),
            "it has 2 requests, and one start needs 12",
        ),
        (line(1, 10, 2, &[]), "line 2 is earlier"),
        (line(4_000_000, 10, 2, &[]), "line 2 comes over 1800 s"),
        (
            line(9, 6400, 2, &[1, 2]),
            "line 2 has 2 `hash_ids` for 6400 tokens",
        ),
        (in_a_session, "line 2 has `session_id`"),
        (json!({"input_length": 10}), "line 2 has no `timestamp`"),
        (
            json!({"timestamp": 9, "input_length": -1}),
            "line 2 has no `input_length`",
        ),
        (
            json!({"timestamp": 9, "input_length": 1, "hash_ids": "a"}),
            "line 2 has no `hash_ids`",
        ),
        (json!([9, 10, 2]), "line 2 has no `timestamp`"),
    ] {
        let lines = vec![line(5, 10, 2, &[1]), second];
        let refusal = read_trace(trace_terms(), lines).err().unwrap();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn a_trace_is_refused_at_the_line_that_takes_a_start_past_its_tokens() {
    let mut changes = trace_terms();
    changes["max_input_tokens"] = json!(2_000_000);
    changes["batches"] = json!(100);

    let lines = vec![line(0, 2_000_000, 2, &[]); 40];
    let refusal = read_trace(changes, lines).err().unwrap();

    assert!(refusal.contains("line 33 takes a start past"), "{refusal}");
}

#[test]
fn a_line_with_no_output_length_or_hashes_asks_for_the_most_and_shares_nothing() {
    let lines = vec![json!({"timestamp": 0.5, "input_length": 99, "type": "other"}); 12];
    let mut prompts = prompts(trace_terms(), &pool(12));
    prompts.recording = Some(read_trace(trace_terms(), lines).unwrap());

    let batch = batches(&prompts, 0).remove(0);

    assert_eq!(output_lengths(&batch), [8; 4]);
    assert!(shared_tokens(&batch[0], &batch[1]) < 24);
    assert!(prompts.warnings()[0].contains("no `output_length` in 12 of the 12"));
}

#[test]
fn a_length_may_be_written_with_a_point_if_it_is_whole() {
    let read = |length: f64| {
        let line = json!({"timestamp": 0, "input_length": length, "output_length": 4.0});
        read_trace(trace_terms(), vec![line; 12])
    };

    assert_eq!(read(99.0).unwrap().warning, None);
    assert!(read(99.5).is_err());
}

/// Both starts of a pair must get the same, though each may load the campaign anew.
#[test]
fn the_seed_alone_decides_conversations_and_replayed_requests() {
    let pairs = [
        [conversations(1000), conversations(1000)],
        [replay(), replay()],
    ];
    for [one, other] in pairs {
        let drawn = one.draw(Digest::of("seed"), 1).unwrap();
        assert_eq!(drawn, other.draw(Digest::of("seed"), 1).unwrap());
        assert_ne!(drawn, other.draw(Digest::of("another"), 1).unwrap());
    }
}
