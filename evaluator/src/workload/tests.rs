mod models;
mod pools;
mod production;
mod templates;

use std::collections::HashSet;
use std::path::PathBuf;

use scrutineer_config::Campaign;
use scrutineer_report::Job;
use serde_json::{Value, json};

use super::*;

fn folder(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// One token for each letter, digit and space.
const MODEL: &str = "../tests/tiny/model";

fn campaign(format: u32, changes: Value) -> Campaign {
    let sample = folder(&format!("../config/tests/format-{format}.toml"));
    let mut terms = json!(Campaign::load(&sample).unwrap());
    terms["workload"]["requests_per_batch"] = 1.into();
    terms["workload"]["template"] = "{nonce} {prompt}".into();
    terms["workload"]
        .as_object_mut()
        .unwrap()
        .extend(changes.as_object().cloned().unwrap());
    Campaign::parse(&terms.to_string(), "test".as_ref()).unwrap()
}

fn rows(campaign: &Campaign, pool: impl Into<Vec<u8>>) -> Result<Rows, Failure> {
    Rows::read(campaign, Pool::Public, in_memory(pool))
}

fn in_memory(pool: impl Into<Vec<u8>>) -> PoolFile {
    let bytes: Vec<u8> = pool.into();
    PoolFile::InMemory(bytes.into())
}

fn all_of(rows: &Rows) -> Vec<pool::Row> {
    (0..rows.count()).map(|index| rows.get(index)).collect()
}

fn pool(rows: usize) -> String {
    (0..rows)
        .map(|row| format!("row {row} has one two three four five six seven words more"))
        .map(|prompt| format!("{}\n", json!({"prompt": prompt})))
        .collect()
}

fn load_prompts(
    campaign: &Campaign,
    public: Rows,
    held_out: Option<Rows>,
    model_folder: &Path,
) -> Result<Prompts, Failure> {
    let workload = campaign.workload.clone();
    Prompts::new(
        workload,
        public,
        held_out,
        None,
        &campaign.model,
        model_folder,
    )
}

fn prompts(changes: Value, pool: &str) -> Prompts {
    prompts_in(2, changes, pool)
}

fn prompts_in(format: u32, changes: Value, pool: &str) -> Prompts {
    let campaign = campaign(format, changes);
    let public = rows(&campaign, pool).unwrap();
    let mut prompts = load_prompts(&campaign, public, None, &folder(MODEL)).unwrap();
    Arc::make_mut(&mut prompts.tokenizer).add_tokens(&[tokenizers::AddedToken::from("\n", false)]);
    prompts
}

/// The warm-up's first.
fn texts(prompts: &Prompts, seed: &str, set: u32) -> Vec<String> {
    let PromptSet { warm_up, timed } = prompts.draw(Digest::of(seed), set).unwrap();
    let all = warm_up
        .requests
        .into_iter()
        .chain(timed.into_iter().flat_map(|batch| batch.requests));
    all.map(|request| prompts.tokenizer.decode(&request.prompt, false).unwrap())
        .collect()
}

#[test]
fn no_prompt_comes_twice_even_when_the_pool_wraps() {
    let prompts = prompts(json!({}), &pool(3));
    let all = [("one", 0), ("one", 1), ("one", 2), ("two", 0)]
        .map(|(seed, set)| texts(&prompts, seed, set));
    assert_eq!(HashSet::<_>::from_iter(all.concat()).len(), 12);
}

#[test]
fn a_rows_prompt_is_the_same_in_any_range_of_places() {
    let prompts = prompts(json!({}), &pool(5));
    let seed = Digest::of("seed");
    let all = Vec::from_iter(
        prompts
            .one_for_each_row(Pool::Public, seed, 0..9)
            .map(Result::unwrap),
    );
    let some = Vec::from_iter(
        prompts
            .one_for_each_row(Pool::Public, seed, 2..4)
            .map(Result::unwrap),
    );

    assert_eq!(
        all.iter()
            .map(|(row, _)| *row)
            .collect::<HashSet<u32>>()
            .len(),
        5
    );
    assert_eq!(some, all[2..4].to_vec());
}

/// Validators must agree on these, so no release and no machine may change them.
#[test]
fn a_seed_gives_the_same_requests_everywhere() {
    expect_the_agreed_requests(1);
    expect_the_agreed_requests(2);
}

fn expect_the_agreed_requests(format: u32) {
    assert_eq!(
        texts(&prompts_in(format, json!({}), &pool(9)), "seed", 1)[2],
        "19241444 row 2 has one two three four five six seven words more"
    );
    let everything = json!({
        "perturbation": 0.1, "requests_per_batch": 3, "requests_per_s": 2.5,
        "shared_prefix": {"tokens": 20, "groups": 2}, "chat": true,
        "tiers": [{"input_tokens": 30, "weight": 2}, {"input_tokens": 200, "weight": 1}],
    });
    let set = prompts_in(format, everything, &pool(20))
        .draw(Digest::of("seed"), 1)
        .unwrap();
    let requests = Vec::from_iter(set.timed.iter().map(prompts_and_schedule));
    assert_eq!(
        Digest::of(json!(requests).to_string()).hex(),
        "08f3c7886baa9f84285db55d969f08a5dc13b199aea07deeb2bc5b06cd6f93e1"
    );
}

fn prompts_and_schedule(batch: &PromptBatch) -> Value {
    let mut prompts = Vec::new();
    let mut schedule = Vec::new();
    for request in &batch.requests {
        prompts.push(&request.prompt);
        if let Release::At(due) = request.release {
            schedule.push(due);
        }
    }
    json!([prompts, schedule])
}

#[test]
fn each_batch_has_every_tier_at_its_length_and_ends_on_its_own_row() {
    let tiers = json!([{"input_tokens": 10, "weight": 3}, {"input_tokens": 500, "weight": 1}]);
    let texts = texts(
        &prompts(json!({"tiers": tiers, "requests_per_batch": 4}), &pool(12)),
        "seed",
        0,
    );
    for batch in texts.chunks(4) {
        let mut lengths = Vec::from_iter(batch.iter().map(|text| text.len() - "12345678 ".len()));
        lengths.sort();
        assert_eq!(lengths, [10, 10, 10, 500]);
        assert!(batch.iter().all(|text| text.ends_with("words more")));
    }
}

#[test]
fn a_prefix_is_shared_within_its_group_and_its_batch_alone() {
    let changes = json!({"shared_prefix": {"tokens": 200, "groups": 2}, "requests_per_batch": 4});
    let texts = texts(&prompts(changes, &pool(50)), "seed", 0);
    assert!(texts.chunks(4).all(
        |batch| batch[0][..200] == batch[2][..200] && batch[0][200..208] != batch[2][200..208]
    ));
    assert_eq!(
        texts
            .iter()
            .map(|text| &text[..200])
            .collect::<HashSet<_>>()
            .len(),
        6
    );
}

#[test]
fn the_seed_changes_a_rows_words_and_leaves_most_of_them() {
    let row = pool(1);
    let prompts = prompts(json!({"perturbation": 0.03}), &pool(1).repeat(3));
    let forms: HashSet<_> = (0..20)
        .flat_map(|set| texts(&prompts, "seed", set))
        .map(|text| text[9..].to_owned())
        .collect();
    assert!(forms.len() > 20, "{forms:?}");
    assert!(
        forms
            .iter()
            .all(|form| !row.contains(&format!("\"{form}\""))
                && form.split(' ').count().abs_diff(12) <= 1)
    );
}

#[test]
fn held_out_sets_draw_from_the_held_out_pool_and_dropped_rows_are_never_drawn() {
    let held_out =
        json!({"pool": "private", "pool_hash": Digest::of("private"), "dropped_rows": [0]});
    let campaign = campaign(2, json!({"held_out": held_out, "dropped_rows": [1]}));
    let private = Rows::read(
        &campaign,
        Pool::HeldOut,
        in_memory(pool(4).replace("row", "own")),
    )
    .unwrap();
    let public = rows(&campaign, pool(4)).unwrap();
    let prompts = load_prompts(&campaign, public, Some(private), &folder(MODEL));
    let drawn = |set| {
        HashSet::from_iter(
            texts(prompts.as_ref().unwrap(), "seed", set)
                .iter()
                .map(|text| text[9..14].to_owned()),
        )
    };
    assert_eq!(
        drawn(0),
        HashSet::from(["row 0", "row 2", "row 3"].map(String::from))
    );
    assert_eq!(
        drawn(Job::FIRST_HELD_OUT_SET + 1),
        HashSet::from(["own 1", "own 2", "own 3"].map(String::from))
    );
}

#[test]
fn a_conversation_goes_through_the_models_chat_template_up_to_its_last_question() {
    let turns = [
        ("system", "be brief"),
        ("user", "one"),
        ("assistant", "two"),
        ("user", "three"),
        ("assistant", "no"),
    ];
    let row =
        json!({"messages": turns.map(|(role, content)| json!({"role": role, "content": content}))});
    let prompts = prompts(
        json!({"chat": true, "column": "messages", "template": "{prompt} {nonce}"}),
        &format!("{row}\n").repeat(3),
    );
    let text = &texts(&prompts, "seed", 0)[0];
    assert_eq!(
        text.replace(char::is_numeric, ""),
        "bos system be brief user one assistant two user three  assistant "
    );
}

#[test]
fn parquet_and_jsonl_as_people_save_it_give_the_same_rows() {
    let plain = "{\"prompt\": \"café\"}\n{\"prompt\": \"b\"}\n{\"prompt\": \"c\"}\n";
    let saved = "\u{feff}{\"prompt\": \"café\"}\r\n\r\n {\"prompt\": \"b\"} \r\
                 \u{feff}{\"prompt\": \"c\", \"id\": 3}";
    let parquet =
        |name: &str| std::fs::read(folder(&format!("fixtures/pools/{name}.parquet"))).unwrap();
    let by_text = campaign(2, json!({}));
    let by_turns = campaign(2, json!({"column": "messages"}));
    let expected = all_of(&rows(&by_text, plain).unwrap());
    for (campaign, pool) in [
        (&by_text, saved.into()),
        (&by_text, parquet("snappy")),
        (&by_turns, parquet("zstd")),
    ] {
        assert_eq!(all_of(&rows(campaign, pool).unwrap()), expected);
    }
    let unknown = rows(&campaign(2, json!({"column": "text"})), parquet("zstd"))
        .err()
        .unwrap();
    assert!(
        unknown.detail.ends_with("one of id, prompt, messages"),
        "{unknown}"
    );
    assert!(
        rows(&by_text, &parquet("zstd")[..200])
            .err()
            .unwrap()
            .detail
            .contains("not valid Parquet")
    );
}

#[test]
fn a_bad_pool_is_refused_with_its_line_or_its_size() {
    let refusal = |pool: &str| rows(&campaign(2, json!({})), pool).err().unwrap().detail;
    assert!(refusal("{\"prompt\": \"a\"}\n\n{\"text\": \"b\"}").contains("line 3 has no `prompt`"));
    assert!(
        refusal("{\"prompt\": \"a\"}\n```")
            .contains("line 2 is no JSON object; JSONL has one a line")
    );
    assert!(refusal("{\"prompt\": \"a\"}").contains("has 1 rows, and one start needs 3"));
}

#[test]
fn a_pool_that_fits_in_a_patch_is_refused_unless_the_campaign_accepts_it() {
    let warning = |format, changes, pool: String| {
        rows(&campaign(format, changes), pool).map(|rows| rows.warning)
    };
    let long = json!({"output_tokens": 100_000, "accept_small_pool": false});
    assert_eq!(warning(2, long.clone(), pool(250)), Ok(None));
    assert!(
        warning(2, long.clone(), pool(249).repeat(9))
            .unwrap_err()
            .detail
            .contains("its 249 different rows; give it 250")
    );
    assert_eq!(
        warning(2, json!({"accept_small_pool": true}), pool(3)),
        Ok(None)
    );
    assert!(warning(1, long, pool(3)).unwrap().is_some());
}

#[test]
fn output_must_be_in_the_vocabulary_and_match_its_text() {
    let mut prompts = prompts(json!({}), &pool(3));
    Arc::make_mut(&mut prompts.tokenizer)
        .add_tokens(&[tokenizers::AddedToken::from("b\u{fffd}", false)]);
    let check = |output: &[u32], text| prompts.check_output(output, text);
    assert_eq!(check(&[1, 2], "ab"), Ok(()));
    assert!(check(&[1, 2], "ba").is_err());
    assert!(check(&[1, 2], "a").is_err());
    let broken = prompts.tokenizer.token_to_id("b\u{fffd}").unwrap();
    assert_eq!(
        [check(&[1, broken], "a"), check(&[1, broken], "ab")],
        [Ok(()), Ok(())]
    );
    assert!(check(&[1, 2], "").is_err());
    assert!(check(&[1, 9999], "a").is_err());
}

#[test]
fn an_answer_is_flawed_if_it_loops_or_ends_before_its_last_token() {
    let prompts = prompts(json!({}), &pool(3));
    let fresh = Vec::from_iter(100..132);
    let end = 36;
    let flaw = |parts: &[&[u32]]| prompts.flaw(&parts.concat());
    assert_eq!(
        [
            flaw(&[&fresh]),
            flaw(&[&fresh, &[end]]),
            flaw(&[&fresh, &fresh[..12]])
        ],
        [None; 3]
    );
    assert_eq!(flaw(&[&fresh, &[end, 1]]), Some(Flaw::EndsEarly));
    assert_eq!(
        [
            flaw(&[&fresh[..4], &[1, 2, 3].repeat(10)]),
            flaw(&[&fresh.repeat(3)])
        ],
        [Some(Flaw::Loops); 2]
    );
}

#[test]
fn a_long_conversation_loses_its_oldest_turns_and_a_bad_row_can_be_dropped() {
    let turns = [
        ("user", "a".repeat(900)),
        ("assistant", "b".into()),
        ("user", "c".into()),
        ("assistant", "d".into()),
    ];
    let mut turns =
        Vec::from(turns.map(|(role, content)| json!({"role": role, "content": content})));
    turns.extend([
        json!({"role": "user", "content": "last"}),
        json!({"role": "assistant", "content": null}),
    ]);
    let pool = format!(
        "{{}}\n{}",
        format!("{}\n", json!({"prompt": turns})).repeat(3)
    );
    let text = |most: u32| {
        let changes =
            json!({"max_input_tokens": most, "dropped_rows": [0], "template": "{prompt}{nonce}"});
        texts(&prompts(changes, &pool), "seed", 0)[0]
            .replace(char::is_numeric, "")
            .replace("\n\n", " ")
    };
    assert_eq!([text(100), text(12), text(2)], ["c d last", "last", "st"]);
}

#[test]
fn earlier_turns_may_fill_a_tier_and_leave_the_last_turn_empty() {
    let turns = [("user", "ab"), ("assistant", "c"), ("user", "")]
        .map(|(role, content)| json!({"role": role, "content": content}));
    let pool = format!("{}\n", json!({"prompt": turns})).repeat(3);
    // Three letters, and five tokens around each of the two earlier turns.
    let tiers = json!([{"input_tokens": 13, "weight": 1}]);
    let changes = json!({"tiers": tiers, "template": "{prompt}{nonce}"});

    let text = texts(&prompts(changes, &pool), "seed", 0).remove(0);

    assert_eq!(text.replace(char::is_numeric, ""), "ab\n\nc\n\n");
}

#[test]
fn the_models_own_size_bounds_the_ids_and_a_doubled_character_is_forgiven() {
    let mut prompts = prompts(json!({}), &pool(3));
    Arc::make_mut(&mut prompts.tokenizer).add_tokens(&[tokenizers::AddedToken::from("世", false)]);
    let wide = prompts.tokenizer.token_to_id("世").unwrap();
    assert_eq!(prompts.check_output(&[wide, 1], "世世a"), Ok(()));
    assert!(prompts.check_output(&[wide, 1], "世aa").is_err());
    prompts.vocabulary_size = Some(64);
    assert_eq!(prompts.check_output(&[1, 63], "a"), Ok(()));
    prompts.vocabulary_size = Some(2);
    assert!(prompts.check_output(&[1, 2], "ab").is_err());
}

#[test]
fn text_may_trail_its_ids_a_little_and_may_not_be_saved_for_the_end() {
    let check = |length_after: fn(usize) -> usize| {
        let arrival = scrutineer_report::Arrival {
            micros: 0,
            tokens: 1,
        };
        let arrivals = vec![arrival; 400];
        let text_lengths = (1..=400).map(length_after).collect();
        let reply = crate::load::stream::Reply {
            output: vec![1; 400],
            arrivals,
            text_lengths,
            text: String::new(),
        };
        prompts(json!({}), &pool(3)).check_pace(&reply).is_ok()
    };
    assert!(check(|tokens| tokens.saturating_sub(100)) && !check(|tokens| tokens / 400 * 400));
}
