//! Chat templates, against the transformers library. The cases are in `fixtures/templates`.

use std::collections::BTreeMap;
use std::process::Command;

use scrutineer_config::Digest;
use serde_json::json;
use tempfile::TempDir;

use super::{MODEL, all_of, campaign, folder, prompts, rows};
use crate::workload::chat::ChatTemplate;

fn fixture(name: &str) -> String {
    std::fs::read_to_string(folder("fixtures/templates").join(name)).unwrap()
}

/// A prompt for each row of `rows.jsonl`. With no template, the model's own is used.
fn render(template: Option<&str>, model_folder: &std::path::Path) -> Vec<String> {
    let changes = json!({"chat": true, "column": "messages", "chat_template": template});
    let campaign = campaign(2, changes);
    let chat = ChatTemplate::of(&campaign.workload, model_folder).unwrap();

    let mut prompts = Vec::new();
    for row in all_of(&rows(&campaign, fixture("rows.jsonl")).unwrap()) {
        let messages = Vec::from_iter(row.messages().cloned());
        prompts.push(chat.apply(&messages, &row).unwrap());
    }
    prompts
}

/// `json` has each template's prompts, by its file's name.
fn assert_renders(json: &str) {
    let expected: BTreeMap<String, Vec<String>> = serde_json::from_str(json).unwrap();
    assert!(!expected.is_empty());
    for (name, prompts) in expected {
        let template = fixture(&name);
        for saved in [template.clone(), template.replace('\n', "\r\n")] {
            assert_eq!(render(Some(&saved), &folder(MODEL)), prompts, "{name}");
        }
    }
}

/// Validators must agree on these, whatever a later transformers does.
#[test]
fn templates_render_as_recorded() {
    assert_renders(&fixture("expected.json"));
}

#[test]
fn templates_render_as_in_transformers_itself() {
    let python = std::env::var("SCRUTINEER_TRANSFORMERS_PYTHON")
        .expect("run this through `make`, which installs transformers");
    let output = Command::new(python)
        .arg(folder("fixtures/templates/render.py"))
        .env("HF_HUB_OFFLINE", "1")
        .output()
        .unwrap();

    let log = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{log}");
    assert_renders(&String::from_utf8(output.stdout).unwrap());
}

#[test]
fn a_row_with_tools_gets_the_models_template_for_tools() {
    let model = TempDir::new().unwrap();
    let templates = json!([
        {"name": "default", "template": "{{ eos_token }}"},
        {"name": "tool_use", "template": "{{ tools[0].function.name }}"},
    ]);
    for (name, content) in [
        ("tokenizer_config.json", json!({"chat_template": templates})),
        ("special_tokens_map.json", json!({"eos_token": "end"})),
    ] {
        std::fs::write(model.path().join(name), content.to_string()).unwrap();
    }

    assert_eq!(render(None, model.path()), ["end", "end", "weigh"]);
}

#[test]
fn a_template_that_python_would_write_an_address_for_is_refused() {
    let template = "{{ messages[0].items }}";
    let changes = json!({"chat": true, "column": "messages", "chat_template": template});
    let campaign = campaign(2, changes);
    let chat = ChatTemplate::of(&campaign.workload, &folder(MODEL)).unwrap();
    let row = rows(&campaign, fixture("rows.jsonl")).unwrap().get(0);

    let refusal = chat.apply(std::slice::from_ref(&row.question), &row);

    assert!(refusal.unwrap_err().contains("cannot be written out"));
}

#[test]
fn a_template_that_cannot_do_without_content_gets_an_empty_one() {
    let template = "{% for message in messages %}{{ '|' + message.content }}{% endfor %}";
    let rendered = render(Some(template), &folder(MODEL));
    assert_eq!(rendered[2], "|Weigh the parcel.||412");
}

#[test]
fn what_a_template_never_reads_is_warned_of() {
    let changes = json!({"chat": true, "column": "messages"});
    let prompts = prompts(changes, &fixture("rows.jsonl"));

    let warnings = prompts.warnings().join("\n");
    for expected in [
        "row 1 of the prompt pool has `documents`",
        "row 2 of the prompt pool has `tool_calls`",
    ] {
        assert!(warnings.contains(expected), "{warnings}");
    }
    assert!(prompts.first_requests(Digest::of("seed"), 3).is_ok());
}

#[test]
fn a_template_that_names_tools_and_does_not_show_them_is_warned_of() {
    let warnings = |template: &str| {
        let changes = json!({"chat": true, "column": "messages", "chat_template": template});
        let prompts = prompts(changes, &fixture("rows.jsonl"));
        prompts.warnings().join("\n")
    };

    let only_in_a_turn = warnings("{% for m in messages %}{{ m.tools }}{% endfor %}");
    assert!(only_in_a_turn.contains("has `tools`"), "{only_in_a_turn}");
    assert_eq!(warnings("{{ tools }}{{ documents }}{{ messages }}"), "");
}

#[test]
fn a_check_without_the_model_says_how_to_see_whether_tools_are_shown() {
    let reminder = |chat: bool| {
        let campaign = campaign(2, json!({"chat": chat, "column": "messages"}));
        let read = rows(&campaign, fixture("rows.jsonl")).unwrap();
        read.template_reminder(&campaign.workload)
    };

    assert!(reminder(true).unwrap().contains("`tools`; run"));
    assert_eq!(reminder(false), None);
}
