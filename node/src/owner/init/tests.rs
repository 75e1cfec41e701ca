//! The steps of `campaign init` that need no image and no hub.

use serde_json::Value;

use super::*;

fn terms_of(draft: &Draft) -> Value {
    toml::from_str(&draft.text().unwrap()).unwrap()
}

#[test]
fn a_pool_from_another_folder_is_copied_so_that_the_manifest_shows_no_path() {
    let elsewhere = tempfile::tempdir().unwrap();
    let pool = elsewhere.path().join("prompts.jsonl");
    std::fs::write(&pool, "rows").unwrap();
    let pool = pool.to_str().unwrap();
    let hash = Digest::of("rows");

    let here = tempfile::tempdir().unwrap();
    let name = place_pool(&here.path().join("c.toml"), pool, hash, b"rows").unwrap();
    assert!(!name.contains('/'), "{name}");
    assert_eq!(
        std::fs::read_to_string(here.path().join(name)).unwrap(),
        "rows"
    );

    assert_eq!(
        place_pool(&elsewhere.path().join("c.toml"), pool, hash, b"rows").unwrap(),
        "prompts.jsonl"
    );
}

#[tokio::test]
async fn the_column_is_proposed_unless_the_owner_names_one() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("pool.csv");
    std::fs::write(&path, "instruction,input,output\nAdd,1 and 2,3\n").unwrap();
    let models = ModelSettings::default();
    let pool = NewPool::read(&models, path.to_str().unwrap())
        .await
        .unwrap();

    for (text, expected) in [
        ("name=x", json!(["instruction", "input"])),
        ("workload.column=output", Value::Null),
    ] {
        let mut draft = template::draft().unwrap();
        let overrides = [Override::parse(text).unwrap()];
        assert!(propose_columns(&mut draft, &pool, &overrides).is_ok());
        assert_eq!(terms_of(&draft)["workload"]["column"], expected, "{text}");
    }
}

#[test]
fn native_sources_are_denied_unless_an_install_command_is_set() {
    for (text, is_denied) in [
        ("name=x", true),
        ("engine.install=[]", true),
        ("engine.install=['make']", false),
    ] {
        let mut draft = template::draft().unwrap();
        deny_unbuilt_sources(&mut draft, &[Override::parse(text).unwrap()]).unwrap();

        let terms = terms_of(&draft);
        let denied = terms["patch"]["denied_paths"].as_array().unwrap();
        assert_eq!(denied.contains(&json!("*.cu")), is_denied, "{text}");
        assert!(denied.contains(&json!("*.so")), "{text}");
    }
}

#[test]
fn gains_stack_unless_the_owner_says_no_or_pays_the_leader_alone() {
    for (text, stacks) in [
        ("name=x", true),
        ("emission.rule=contribution", true),
        ("emission.stacks=false", false),
        ("emission.rule=leader", false),
    ] {
        let mut draft = template::draft().unwrap();
        let given = [Override::parse(text).unwrap()];

        unstack_for_the_leader_rule(&mut draft, &given).unwrap();
        assert!(overrides::apply(&mut draft, &given, "").is_ok());

        let emission: scrutineer_config::Emission = draft.section("emission").unwrap();
        assert_eq!(emission.stacks, stacks, "{text}");
    }
}
