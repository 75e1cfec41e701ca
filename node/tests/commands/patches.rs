//! `patch inspect` and `diagnose`.

use std::path::Path;
use std::process::Command;

use scrutineer_config::Digest;
use serde_json::{Value, json};

/// The exit code, the JSON and the text.
fn run(dir: &Path, line: &str) -> (i32, Value, String) {
    let [json, text] = [&["--json"][..], &[]].map(|flags| {
        Command::new(env!("CARGO_BIN_EXE_scrutineer"))
            .args(line.split(' '))
            .args(flags)
            .current_dir(dir)
            .output()
            .unwrap()
    });
    assert_eq!(json.status, text.status);
    (
        json.status.code().unwrap(),
        serde_json::from_slice(&json.stdout).unwrap(),
        String::from_utf8(text.stdout).unwrap(),
    )
}

#[test]
fn inspect_hashes_the_raw_bytes_and_says_no_with_a_reason() {
    let dir = tempfile::tempdir().unwrap();
    let patch = "--- a/pkg/a.py\n+++ b/pkg/a.py\n@@ -1 +1 @@\n-old = 1\n+new = 2\n";
    let saved = format!("\u{feff}{patch}").replace('\n', "\r\n");
    std::fs::create_dir_all(dir.path().join("source/pkg")).unwrap();
    for (name, content) in [
        ("source/pkg/a.py", "old = 1\n"),
        ("clean", patch),
        ("saved", &saved),
    ] {
        std::fs::write(dir.path().join(name), content).unwrap();
    }
    let inspect = |rest: &str| run(dir.path(), &format!("patch inspect {rest}"));

    let (code, clean, text) = inspect("clean --baseline source --allow x pkg/** --deny *.so");
    assert_eq!(
        (code, &clean["ok"], &clean["reason"], &clean["files"]),
        (0, &json!(true), &json!(null), &json!(["pkg/a.py"]))
    );
    assert!(text.contains(clean["patch_fingerprint"].as_str().unwrap()));
    let other = inspect("saved --baseline source").1;
    assert_eq!(
        (&other["patch_fingerprint"], &other["patch_hash"]),
        (&clean["patch_fingerprint"], &json!(Digest::of(saved)))
    );

    for (flags, reason) in [
        ("--allow x/**", "path_not_allowed"),
        ("--deny a.py", "path_denied"),
        ("--api pkg/*", "api_removed"),
    ] {
        let (code, refused, text) = inspect(&format!("clean --baseline source {flags}"));
        assert_eq!(
            (code, &refused["reason"], &refused["patch_hash"]),
            (1, &json!(reason), &clean["patch_hash"])
        );
        assert!(text.contains("pkg/a.py"), "{text}");
    }
    assert_eq!(
        inspect("/dev/zero --baseline source").1["reason"],
        "patch_too_large"
    );
    assert_eq!(
        ["absent --baseline source", "clean --baseline absent"].map(|rest| inspect(rest).0),
        [2, 2]
    );
}

#[test]
fn diagnose_names_the_cause_or_nothing_and_the_log_cannot_steer_the_terminal() {
    let dir = tempfile::tempdir().unwrap();
    let crash = "Traceback (most recent call last):\n  File \"/src/pkg/a.py\", line 7, in f\n    mine()\n\
                 \x20 File \"/lib/b.py\", line 9, in g\nMemoryError: full \x1b[2J\x07";
    std::fs::write(dir.path().join("crash"), crash).unwrap();
    std::fs::write(dir.path().join("healthy"), "INFO: ready\n").unwrap();
    let fields = |found: &Value| {
        json!(["error_type", "file", "line", "kind"].map(|field| found.get(field).unwrap()))
    };

    let (code, found, text) = run(dir.path(), "diagnose crash --patched pkg/a.py");
    assert_eq!(
        (code, fields(&found)),
        (0, json!(["MemoryError", "/lib/b.py", 9, "memory"]))
    );
    assert!(
        text.contains("/src/pkg/a.py:7")
            && text.contains("mine()")
            && !text.contains(['\x1b', '\x07']),
        "{text}"
    );
    let (code, found, _) = run(dir.path(), "diagnose healthy");
    assert_eq!(
        (code, fields(&found), found.get("message")),
        (0, json!([null, null, null, null]), Some(&Value::Null))
    );
    assert_eq!(run(dir.path(), "diagnose absent").0, 2);
}
