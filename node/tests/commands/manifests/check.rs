//! What `campaign check` finds in a manifest.

use scrutineer_config::Campaign;
use scrutineer_evaluator::SealingKey;
use serde_json::{Value, json};

use super::{ALICE, campaign_command, checked_with, demo_with};

#[test]
fn check_names_the_key_and_line_of_what_is_unfair_or_unrunnable() {
    let (code, clean) = campaign_command(demo_with("", "").0.path(), "check c.toml --strict");
    assert_eq!(
        (code, &clean["burn"][0]),
        (
            0,
            &json!({"gain": 0.03, "at_first": 0.9, "after_decay": 0.98})
        ),
        "{clean}"
    );
    let mistyped = format!(
        "[[validators]]\nhotkey = '{ALICE}'\nsealing_key = 'age1{}'\n[intake]",
        "q".repeat(58)
    );
    for (old, new, severity, key) in [
        ("\"1024\"", "\"32\"", "unrunnable", "engine.args"),
        (
            "\"--enforce-eager\"",
            "\"--port=1\"",
            "unrunnable",
            "engine.args",
        ),
        (
            "\"*.so\"",
            "\"*.so \"",
            "unrunnable",
            "patch.denied_paths[0]",
        ),
        (
            ALICE,
            "5C4hrfjw9DjXZTzV3MwzrrAr9P1MJhSrvWGWqi1eSuyUpnhM",
            "unrunnable",
            "fees[0].recipient",
        ),
        ("[intake]", &mistyped, "unrunnable", "validators"),
        (
            "[\"vllm/**\"]",
            "[\"vllm/**\", \"csrc/**\"]",
            "unfair",
            "patch.allowed_paths",
        ),
        (
            "[intake]",
            "[intake]\nmax_payment_age_blocks = 9",
            "unfair",
            "intake.max_payment_age_blocks",
        ),
        (
            "\"prompts.jsonl\"",
            "'/home/me/prompts.jsonl'",
            "unrunnable",
            "workload.pool",
        ),
        ("seconds_per_start = 95", "", "unfair", "calibration"),
        (
            "seconds_per_start = 95",
            "false_disqualification_rate = 0.01",
            "unfair",
            "calibration.false_disqualification_rate",
        ),
        (
            "[[fees]]\nfrom_block = 0",
            "[[fees]]\nfrom_block = 5",
            "unfair",
            "fees",
        ),
        (
            "request_gap_limit = 0.05",
            "request_gap_limit = 10",
            "unfair",
            "calibration.request_gap_limit",
        ),
        (
            "latency_margin = 4.0",
            "latency_margin = 100",
            "unfair",
            "calibration.latency_margin",
        ),
        ("noise = 0.10", "noise = 1", "unfair", "calibration.noise"),
        ("rule = \"leader\"", "cap = 0", "unfair", "emission"),
        (
            "opens_at_block = 0",
            "opens_at_block = 0\ncloses_at_block = 9\npays_until_block = 9",
            "unfair",
            "pays_until_block",
        ),
    ] {
        let (dir, text) = demo_with(old, new);
        let (code, printed) = campaign_command(dir.path(), "check c.toml --strict");
        let found = &printed["findings"][0];
        assert_eq!(
            (code, &found["severity"], &found["key"]),
            (1, &json!(severity), &json!(key)),
            "{new}: {printed}"
        );
        let line = text
            .lines()
            .nth(found["line"].as_u64().unwrap() as usize - 1)
            .unwrap();
        assert!(
            line.contains(key.trim_end_matches("[0]").rsplit('.').next().unwrap()),
            "{key} is not in: {line}"
        );
        assert_eq!(printed["findings"][1]["severity"], "advice", "{printed}");
    }
}

#[test]
fn check_refuses_a_secret_by_its_key_and_never_shows_it() {
    for (old, new, key) in [
        (
            "[engine.env]",
            "[engine.env]\nHF_TOKEN = 'Hidden42'",
            "engine.env.HF_TOKEN",
        ),
        (
            "\"prompts.jsonl\"",
            "'https://pools.test/a.jsonl?signature=Hidden42'",
            "workload.pool",
        ),
        ("[engine.env]", "[engine.env]\n# HF_TOKEN = 'Hidden42'", "#"),
    ] {
        let (dir, _) = demo_with(old, new);
        let (code, printed) = campaign_command(dir.path(), "check c.toml");
        assert_eq!(code, 1, "{printed}");
        assert_eq!(printed["findings"][0]["key"], key);
        assert!(!printed.to_string().contains("Hidden42"), "{printed}");
    }
}

#[test]
fn check_finds_a_workload_whose_longest_round_would_not_fit_its_evidence() {
    let (dir, _) = demo_with("", "");
    let mut terms = json!(Campaign::load(&dir.path().join("c.toml")).unwrap());
    terms["workload"]["batches"] = json!(50);
    terms["workload"]["output_tokens"] = json!(500);
    for (starts, is_found) in [(24, false), (128, true)] {
        terms["round"]["max_challengers"] = json!(32);
        terms["round"]["max_confirmation_starts"] = json!(starts);
        std::fs::write(dir.path().join("c.json"), terms.to_string()).unwrap();
        let (_, printed) = campaign_command(dir.path(), "check c.json");
        let findings = printed["findings"]
            .as_array()
            .unwrap_or_else(|| panic!("{printed}"));
        assert_eq!(
            findings
                .iter()
                .any(|found| found["key"] == "workload.batches"),
            is_found,
            "{printed}"
        );
    }
}

/// The severity of what `check` finds at `key`.
fn severity_at(key: &str, changes: &[(&str, Value)]) -> Option<String> {
    let printed = checked_with(changes);
    let findings = printed["findings"]
        .as_array()
        .unwrap_or_else(|| panic!("{printed}"));
    let finding = findings.iter().find(|finding| finding["key"] == key)?;
    finding["severity"].as_str().map(String::from)
}

#[test]
fn check_accepts_any_drift_limit_since_it_decides_nothing() {
    let key = "calibration.drift_limit";
    assert_eq!(severity_at(key, &[(key, json!(10))]), None);
}

#[test]
fn check_warns_when_the_engine_trusts_model_code_that_is_not_fetched() {
    let key = "model.remote_code";
    let trusting = ("engine.args", json!(["--trust-remote-code"]));
    assert_eq!(severity_at(key, &[]), None);
    assert_eq!(
        severity_at(key, std::slice::from_ref(&trusting)).as_deref(),
        Some("advice")
    );
    assert_eq!(severity_at(key, &[trusting, (key, json!(true))]), None);
}

#[test]
fn check_warns_when_native_sources_are_allowed_and_nothing_compiles_them() {
    let key = "patch.denied_paths";
    let none_denied = (key, json!([]));
    let only_python = ("patch.allowed_paths", json!(["vllm/*.py"]));
    let installing = ("engine.install", json!(["make"]));
    assert_eq!(
        severity_at(key, std::slice::from_ref(&none_denied)).as_deref(),
        Some("advice")
    );
    assert_eq!(severity_at(key, &[none_denied.clone(), only_python]), None);
    assert_eq!(severity_at(key, &[none_denied, installing]), None);
}

#[test]
fn check_warns_of_a_validator_that_is_reached_over_a_network_without_tls() {
    for (url, is_found) in [
        ("http://subnet.example.com", true),
        ("http://127.0.0.1.example.com", true),
        ("https://subnet.example.com", false),
        ("http://127.0.0.1:8640", false),
        ("http://localhost:8640", false),
    ] {
        let key = "q".repeat(58);
        let listed = format!(
            "[[validators]]\nhotkey = '{ALICE}'\nsealing_key = 'age1{key}'\nurl = '{url}'\n[intake]"
        );
        let (dir, _) = demo_with("[intake]", &listed);
        let (_, printed) = campaign_command(dir.path(), "check c.toml");
        let mut findings = printed["findings"].as_array().unwrap().iter();
        let has_warned = findings.any(|found| found["key"] == "validators[0].url");
        assert_eq!(has_warned, is_found, "{url}: {printed}");
    }
}

#[test]
fn check_finds_prefixes_that_allow_uploads_to_no_listed_validator() {
    let key = SealingKey::generate().public();
    let uploads = "https://a.test/stage0/private/campaigns/";
    for (prefix, is_found) in [
        ("https://b.test/", true),
        ("https://a.test/patches/", true),
        ("https://a.test/", false),
        (uploads, false),
    ] {
        let (dir, text) = demo_with("http://127.0.0.1:8080/patches/", prefix);
        let listed = format!(
            "\n[[validators]]\nhotkey = '{ALICE}'\nsealing_key = '{key}'\nurl = 'https://a.test/'\n"
        );
        std::fs::write(dir.path().join("c.toml"), text + &listed).unwrap();

        let (code, printed) = campaign_command(dir.path(), "check c.toml --strict");
        // Miners may be meant to host their patches, so it stops no publication.
        assert_eq!(code, 0, "{prefix}: {printed}");
        let names_the_cure = printed["findings"].to_string().contains(uploads);
        assert_eq!(names_the_cure, is_found, "{prefix}: {printed}");
    }
}
