//! The schemas in docs/reference/, as an outside validator applies them to this repository's files.

use std::path::{Path, PathBuf};

use scrutineer_tests::public::web_tool;
use serde_json::{Value, json};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

fn in_repository(path: &str) -> PathBuf {
    Path::new(ROOT).join(path)
}

/// Each fault has the `path` and `value` at which it lies, and a `message`.
async fn faults(schema: &str, file: &Path) -> Vec<Value> {
    let output = web_tool("python")
        .arg(in_repository("tests/schemas/validate.py"))
        .arg(in_repository(&format!(
            "docs/reference/{schema}.schema.json"
        )))
        .arg(file)
        .output()
        .await
        .unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{}: {errors}", file.display());
    serde_json::from_slice(&output.stdout).unwrap()
}

/// Every TOML file in examples/, with the schema that its name calls for.
fn examples() -> Vec<(&'static str, PathBuf)> {
    let mut examples = Vec::new();
    for folder in in_repository("examples").read_dir().unwrap() {
        let files = folder.unwrap().path().read_dir().into_iter().flatten();
        for file in files {
            let path = file.unwrap().path();
            let schema = match path.file_name().unwrap().to_str().unwrap() {
                "node.toml" => "node-file",
                "worker.toml" => "worker-file",
                name if name.ends_with(".toml") => "manifest",
                _ => continue,
            };
            examples.push((schema, path));
        }
    }
    examples
}

#[tokio::test]
async fn every_example_and_sample_fits_its_schema() {
    let mut files = examples();
    assert!(files.len() >= 10, "only these were found: {files:?}");
    for (schema, path) in [
        ("manifest", "config/tests/format-1.toml"),
        ("manifest", "config/tests/format-2.toml"),
        ("manifest", "node/protocol/src/play/campaign.toml"),
        ("node-file", "node/src/operator/node-template.toml"),
        ("node-file", "config/src/reference/samples/evaluator.toml"),
        ("node-file", "config/src/reference/samples/auditor.toml"),
    ] {
        files.push((schema, in_repository(path)));
    }

    for (schema, file) in files {
        let found = faults(schema, &file).await;
        assert!(found.is_empty(), "{}: {found:?}", file.display());
    }
}

#[tokio::test]
async fn a_template_lacks_only_the_blanks_that_its_command_fills() {
    let blanks = [json!(""), json!([])];
    for template in [
        "node/src/owner/template.toml",
        "node/demo/panel-campaign.toml",
    ] {
        let found = faults("manifest", &in_repository(template)).await;
        assert!(!found.is_empty(), "{template}: its blanks were accepted");
        for fault in found {
            assert!(blanks.contains(&fault["value"]), "{template}: {fault}");
        }
    }
}

#[tokio::test]
async fn a_misspelt_key_or_a_bad_value_is_refused() {
    let manifest = ("manifest", "config/tests/format-2.toml");
    let node_file = ("node-file", "node/src/operator/node-template.toml");
    let worker_file = ("worker-file", "examples/deploy/worker.toml");
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("changed.toml");

    for ((schema, sample), right, wrong, named) in [
        (manifest, "perturbation", "pertubation", "pertubation"),
        (manifest, "batches = 2", "batches = 1", "batches"),
        (manifest, "\"leader\"", "\"winner\"", "rule"),
        (manifest, "\"0.5\"", "\"0,5\"", "amount_tao"),
        (node_file, "block_ms", "blok_ms", "blok_ms"),
        (
            worker_file,
            "[store.s3]",
            "docker.slots = 2\n[store.s3]",
            "slots",
        ),
    ] {
        let text = std::fs::read_to_string(in_repository(sample)).unwrap();
        std::fs::write(&file, text.replace(right, wrong)).unwrap();

        let found = faults(schema, &file).await;
        assert_eq!(found.len(), 1, "{wrong}: {found:?}");
        let fault = format!("{} {}", found[0]["path"], found[0]["message"]);
        assert!(fault.contains(named), "{wrong}: {fault}");
    }
}
