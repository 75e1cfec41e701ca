//! Logs in, manifests out, with the tiny engine's tokenizer, in which each letter is a token.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::*;

const TINY_MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/tiny/model");
/// A start of it takes 12 rows.
const SAMPLE: &str = include_str!("../../../../config/tests/format-2.toml");

struct Made {
    folder: tempfile::TempDir,
    settings: Settings,
    from_log: FromLog,
    campaign: Campaign,
}

impl Made {
    fn rows_of(&self, name: &str) -> Vec<Value> {
        let text = std::fs::read_to_string(self.folder.path().join(name)).unwrap();
        let rows = text.lines().map(|line| serde_json::from_str(line).unwrap());
        rows.collect()
    }

    fn public_rows(&self) -> Vec<Value> {
        self.rows_of(&self.campaign.workload.pool)
    }

    fn held_out_rows(&self) -> Vec<Value> {
        self.rows_of(&self.campaign.workload.held_out.as_ref().unwrap().pool)
    }

    fn has_problem(&self, words: &str) -> bool {
        self.from_log.problems.iter().any(|it| it.contains(words))
    }
}

fn message(error: CommandError) -> String {
    let (CommandError::BadInput(error) | CommandError::Environment(error)) = error;
    format!("{error:#}")
}

/// The log's turns are under `request.messages`, and the model takes 2,048 tokens.
async fn make(log: &[Value], given: &[&str]) -> Result<Made, String> {
    let folder = tempfile::tempdir().unwrap();
    let model = folder.path().join("model");
    std::fs::create_dir(&model).unwrap();
    let tokenizer = Path::new(TINY_MODEL).join("tokenizer.json");
    std::fs::copy(tokenizer, model.join("tokenizer.json")).unwrap();
    let config = json!({"max_position_embeddings": 2048});
    std::fs::write(model.join("config.json"), config.to_string()).unwrap();
    let mut settings = Settings::new(folder.path().join("data"), folder.path().join("cache"));
    settings.models.folders.insert("owner/model".into(), model);

    let path = folder.path().join("log.jsonl");
    let lines: String = log.iter().map(|row| format!("{row}\n")).collect();
    std::fs::write(&path, lines).unwrap();
    let log = NewPool::read(&settings.models, path.to_str().unwrap()).await;
    let log = log.unwrap();

    let mut draft = Draft::parse(SAMPLE).unwrap();
    draft.remove("workload.accept_small_pool").unwrap();
    draft.set("workload.column", "request.messages").unwrap();
    let given = Vec::from_iter(given.iter().map(|text| Override::parse(text).unwrap()));
    let derived = FromLog::derive(&mut draft, &log, &settings, &given).await;
    let from_log = derived.map_err(message)?;
    let saved = from_log.save(&mut draft, &folder.path().join("c.toml"));
    Ok(Made {
        campaign: saved.map_err(message)?,
        folder,
        settings,
        from_log,
    })
}

fn turn(role: &str, content: &str) -> Value {
    json!({"role": role, "content": content})
}

/// A request of its own, with so many tokens.
fn logged(number: usize, tokens: usize) -> Value {
    let question = format!("{number:a>tokens$}");
    json!({
        "api_key": "private",
        "request": {"user": "private", "messages": [turn("user", &question)]},
        "response": {"usage": {"completion_tokens": 100 + number % 100}},
    })
}

#[tokio::test]
async fn a_log_gives_tiers_an_output_length_and_two_pools_that_hold_only_its_requests() {
    let mut log = Vec::from_iter((0..400).map(|number| match number % 100 {
        0..50 => logged(number, 40),
        50..95 => logged(number, 400),
        _ => logged(number, 5000),
    }));
    log.extend([logged(0, 40), json!({"error": "timeout"})]);

    let made = make(&log, &[]).await.unwrap();

    let workload = &made.campaign.workload;
    assert_eq!(workload.output_tokens, 124);
    let tiers = json!([
        {"input_tokens": 40, "weight": 50},
        {"input_tokens": 400, "weight": 45},
        {"input_tokens": 2048 - 124 - 256, "weight": 5},
    ]);
    assert_eq!(json!(workload.tiers), tiers);
    assert_eq!(made.from_log.context_tokens, 2048);
    for words in [
        "line 402",
        "1 row(s) repeat",
        "20 of 400",
        "accept_small_pool",
    ] {
        assert!(made.has_problem(words), "{:?}", made.from_log.problems);
    }

    assert_eq!(made.public_rows().len(), 361);
    assert_eq!(made.held_out_rows().len(), 39);
    let both = json!([made.public_rows(), made.held_out_rows()]);
    assert!(!both.to_string().contains("private"));
    assert_eq!(try_a_batch(&made.settings, &made.campaign).await, [""; 0]);
}

#[tokio::test]
async fn no_conversation_is_in_both_pools_and_tools_and_answers_are_read() {
    let tools = json!([{"type": "function", "function": {"name": "add"}}]);
    let mut log = Vec::new();
    for number in 0..400 {
        let mut messages = vec![turn("system", "be brief")];
        for question in [format!("topic {number}"), "go on".to_owned()] {
            messages.push(turn("user", &question));
            messages.push(turn("assistant", &"a".repeat(30)));
            log.push(json!({"request": {"messages": messages, "tools": tools}}));
        }
    }

    let made = make(&log, &[]).await.unwrap();

    let topics = |rows: Vec<Value>| -> BTreeSet<String> {
        let openings = rows.iter().map(|row| row["messages"][1].to_string());
        openings.collect()
    };
    let held_out = topics(made.held_out_rows());
    assert_eq!(held_out.len(), 38);
    assert!(held_out.is_disjoint(&topics(made.public_rows())));
    assert_eq!(made.public_rows()[0]["tools"], tools);
    assert_eq!(made.campaign.workload.output_tokens, 30);
}

#[tokio::test]
async fn a_later_campaign_from_a_longer_log_publishes_no_row_that_was_held_out() {
    let log = Vec::from_iter((0..800).map(|number| logged(number, 40)));
    let first = make(&log[..400], &[]).await.unwrap();

    let given = ["workload.requests_per_batch=8"];
    let second = make(&log, &given).await.unwrap();

    let public = second.public_rows();
    let held_out = second.held_out_rows();
    assert!(
        first
            .held_out_rows()
            .iter()
            .all(|row| held_out.contains(row))
    );
    assert!(first.public_rows().iter().all(|row| public.contains(row)));
}

/// Two requests of each of 400 conversations, each as one text.
fn transcripts(preamble: &str) -> Vec<Value> {
    let mut log = Vec::new();
    for number in 0..400 {
        let first = format!("{preamble}\nUser: topic {number}\nAssistant:");
        let second = format!("{first} yes\nUser: go on\nAssistant:");
        log.extend([json!({"prompt": first}), json!({"prompt": second})]);
    }
    log
}

#[tokio::test]
async fn a_history_in_one_text_stays_with_its_first_request_whatever_the_preamble() {
    let given = ["workload.column=prompt"];
    let made = make(&transcripts("Be brief."), &given).await.unwrap();

    let topics = |rows: Vec<Value>| -> BTreeSet<String> {
        let texts = rows
            .iter()
            .map(|row| row["messages"][0]["content"].as_str().unwrap());
        texts
            .map(|text| text.lines().nth(1).unwrap().to_owned())
            .collect()
    };
    let held_out = topics(made.held_out_rows());
    assert_eq!(held_out.len(), 38);
    assert!(held_out.is_disjoint(&topics(made.public_rows())));

    let with_an_example = transcripts("User: hi\nAssistant: hello");
    let refusal = make(&with_an_example, &given).await.err().unwrap();
    assert!(refusal.contains("800 requests begin with"), "{refusal}");
}

#[tokio::test]
async fn the_summary_names_all_that_is_published_and_no_user_is_named() {
    let log = Vec::from_iter((0..400).map(|number| {
        let messages = json!([
            {"role": "user", "name": "private", "content": format!("topic {number}")},
            {"role": "assistant", "name": "helper", "content": "yes", "reasoning_content": "hm"},
            turn("user", "go on"),
            turn("assistant", &"a".repeat(30)),
        ]);
        let request = json!({"messages": messages, "documents": [{"text": "a page"}]});
        json!({"request": request, "system": "be brief"})
    }));
    let given = [
        "workload.system_column=system",
        "workload.answer_lengths=true",
    ];

    let made = make(&log, &given).await.unwrap();

    let summary = made.from_log.summary(&made.campaign.workload);
    assert_eq!(summary.system_column.as_deref(), Some("system"));
    let contents = [
        "documents",
        "logged answers",
        "messages' `name`",
        "messages' `reasoning_content`",
        "system prompts",
        "the assistant's earlier turns",
        "users' messages",
    ];
    assert_eq!(summary.public_contents, contents);
    let both = json!([made.public_rows(), made.held_out_rows()]);
    assert!(!both.to_string().contains("private"));
}

#[tokio::test]
async fn what_the_owner_sets_is_not_derived() {
    let log = Vec::from_iter((0..400).map(|number| logged(number, 40)));
    let given = ["workload.output_tokens=9", "workload.max_input_tokens=50"];

    let workload = make(&log, &given).await.unwrap().campaign.workload;

    assert_eq!(workload.output_tokens, 9);
    assert_eq!(workload.max_input_tokens, Some(50));
    assert!(workload.tiers.is_empty());
}

#[tokio::test]
async fn a_log_that_cannot_fill_both_pools_is_refused_with_the_cause() {
    let log = Vec::from_iter((0..47).map(|number| logged(number, 40)));
    for (given, words) in [
        ("name=x", "47 different request(s), of which 5 are held out"),
        ("name=x", "a log of over 240 requests"),
        ("workload.column=text", "line 1 has no `text`"),
        ("workload.held_out.pool=mine.jsonl", "use --pool"),
    ] {
        let refusal = make(&log, &[given]).await.err().unwrap();
        assert!(refusal.contains(words), "{refusal}");
    }
}
