//! Manifests and node files, as people write and save them.

use std::path::Path;

use scrutineer_config::{BlockNumber, Campaign, NodeFile, Rao};

const MANIFEST: &str = include_str!("../format-2.toml");
const FORMAT_1: &str = include_str!("../format-1.toml");

fn load(bytes: impl AsRef<[u8]>) -> Result<Campaign, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    Campaign::load(file.path()).map_err(|error| error.to_string())
}

fn hash(bytes: impl AsRef<[u8]>) -> String {
    load(bytes).unwrap().manifest_hash().to_string()
}

fn edited(old: &str, new: &str) -> String {
    assert!(MANIFEST.contains(old), "{old}");
    MANIFEST.replacen(old, new, 1)
}

/// Ledgers hold this hash, so no release may change it.
#[test]
fn a_format_1_manifest_keeps_its_hash() {
    assert_eq!(
        hash(FORMAT_1),
        "sha256:443050d05301ed65eaf12f377e1e16fe2e68e93efa78a10e581bdbf781003002"
    );
    let with_its_default = FORMAT_1.replace("batches = 2", "batches = 2\nperturbation = 0");
    assert_eq!(hash(with_its_default), hash(FORMAT_1));
}

#[test]
fn the_way_a_manifest_is_written_or_saved_does_not_change_its_hash() {
    let as_json =
        serde_json::to_vec_pretty(&toml::from_str::<serde_json::Value>(MANIFEST).unwrap()).unwrap();
    let as_utf16: Vec<u8> = format!("\u{feff}{MANIFEST}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for variant in [
        as_json,
        as_utf16,
        format!("\u{feff}# a comment\n{MANIFEST}")
            .replace('\n', "\r\n")
            .into(),
        format!("{MANIFEST}\n[latency]\np99_itl_ms = 50\np99_ttft_ms = 2e3").into(),
        edited("abcdef", "ABCDEF").into(),
        edited(
            "batches = 2",
            "batches = 2\ncolumn = 'prompt'\ntiers = []\nchat = false",
        )
        .into(),
        edited(
            "emission.rule",
            "emission.mechanism = 0\nemission.cap = 1\nemission.rule",
        )
        .into(),
    ] {
        assert_eq!(hash(variant), hash(MANIFEST));
    }
}

#[test]
fn terms_change_the_hash_and_the_schedule_does_not() {
    for (old, new) in [
        ("output_tokens = 8", "output_tokens = 9"),
        ("\"serve\"", "\"run\""),
        ("vllm/**", "vllm/*.py"),
    ] {
        assert_ne!(hash(edited(old, new)), hash(MANIFEST), "{old}");
    }
    let with_emission = |terms| {
        hash(edited(
            "emission.rule = \"leader\"",
            &format!("emission = {{ {terms} }}"),
        ))
    };
    let hashes = [
        "",
        "rate = 2",
        "cap = 0.5",
        "mechanism = 1",
        "rule = 'leader'",
    ]
    .map(with_emission);
    assert_eq!(std::collections::BTreeSet::from(hashes).len(), 5);
    for (old, new) in [
        (
            "opens_at_block = 100",
            "opens_at_block = 7\ncloses_at_block = 9\npays_until_block = 9",
        ),
        ("\"0.5\"", "3"),
        ("Sample", "Other"),
    ] {
        assert_eq!(hash(edited(old, new)), hash(MANIFEST), "{old}");
    }
}

#[test]
fn a_bad_manifest_is_refused_with_its_key_and_its_cause() {
    for (text, message) in [
        (
            edited("output_tokens", "ouput_tokens"),
            "unknown key `workload.ouput_tokens`; the nearest known key is `output_tokens`",
        ),
        (
            edited("allowed_paths", "allow_paths"),
            "the nearest known key is `allowed_paths`",
        ),
        (
            edited("batches = 2", "batches = \"2\""),
            "`workload.batches`: invalid type",
        ),
        (edited("batches = 2\n", ""), "missing field `batches`"),
        (
            edited("concurrency = 1", "concurrency = 0"),
            "`workload.concurrency` is 0, but must be from 1 to 4",
        ),
        (edited("noise = 0.01", "noise = nan"), "`calibration.noise`"),
        (
            edited("emission.rule", "emission.cap = 0.5\nemission.rule"),
            "belongs to the `contribution` rule",
        ),
        (edited("{nonce}", ""), "must hold {nonce}"),
        (edited("engine@sha256", "engine:latest"), "must be pinned"),
        (
            edited("\"/src\"", "\"/src/../etc\""),
            "`engine.source_root`",
        ),
        (
            edited("from_block = 200", "from_block = 50"),
            "rising order",
        ),
        (edited("utQY", "utQZ"), "`fees[0].recipient`"),
        (
            edited("format = 2", "format = 3"),
            "this release reads format 1 to 2",
        ),
        (
            edited(
                "\"pool.jsonl\"",
                "\"hf://datasets/owner/name@main/rows.parquet\"",
            ),
            "with a full revision",
        ),
        (
            edited("batches = 2", "batches = 2\nsampling = {}"),
            "`calibration.mean_gap_floor` must be given",
        ),
        (
            edited(
                "batches = 2",
                "batches = 2\ntiers = [{input_tokens = 9, weight = 0}]",
            ),
            "`workload.tiers.weight`",
        ),
        (
            edited(
                "batches = 2",
                "batches = 99\ntiers = [{input_tokens = 999999, weight = 1}]",
            ),
            "input tokens in each",
        ),
        (
            edited("\"Sample\"", "“Sample”"),
            "line 4 is not valid TOML (use straight quotes)",
        ),
        (
            "{\"name\": \"a\", \"name\": \"b\"}".into(),
            "`name` appears twice",
        ),
        (
            format!("```toml\n{MANIFEST}```"),
            "remove the Markdown fence",
        ),
        ("// a comment\n{}".into(), "not valid JSON"),
        ("[".repeat(100_000), "not valid TOML"),
        (
            format!("{MANIFEST}#{}", " ".repeat(1 << 20)),
            "limit of 1 MiB",
        ),
    ] {
        let error = load(text).unwrap_err();
        assert!(error.contains(message), "wanted {message:?} in {error:?}");
    }
    assert!(
        load(b"name = \"caf\xe9\"")
            .unwrap_err()
            .contains("save it as UTF-8")
    );
}

#[test]
fn a_fault_comes_with_its_line_in_toml_and_in_json_however_lines_end() {
    for (old, new) in [
        ("batches = 2", "Batches = 2"),
        ("concurrency = 1", "concurrency = 0"),
        ("\"0.5\"", "\"0,5\""),
    ] {
        let toml = edited(old, new);
        let mark = new.split(" = ").next().unwrap();
        let json = format!("{:#}", toml::from_str::<serde_json::Value>(&toml).unwrap());
        for text in [
            toml.replace('\n', "\r"),
            format!("\u{feff}\n\n{toml}").replace('\n', "\r\n"),
            toml,
            json,
        ] {
            let line = text
                .replace("\r\n", "\n")
                .split(['\r', '\n'])
                .position(|line| line.contains(mark))
                .unwrap()
                + 1;
            assert!(
                load(&text)
                    .unwrap_err()
                    .contains(&format!(": line {line}: ")),
                "{}",
                load(&text).unwrap_err()
            );
        }
    }
}

#[test]
fn spaces_and_letter_case_are_mended_where_they_can_mean_nothing() {
    for (old, new) in [
        ("kind = \"vllm\"", "kind = \" vLLM\""),
        ("\"leader\"", "\"Leader \""),
        ("owner/model", " owner/model "),
    ] {
        assert_eq!(hash(edited(old, new)), hash(MANIFEST), "{new}");
    }
    let node = "format = 1\ndata_dir = 'données '\ncampaigns = [' a']\nwallet.name = 'w'\n\
                chain = { netuid = 1, endpoint = ' ws://a ' }";
    let file = NodeFile::parse(node, "/node.toml".as_ref()).unwrap();
    assert_eq!(
        (file.data_dir.to_str().unwrap(), &*file.chain.endpoint),
        ("/données", "ws://a")
    );
    assert!(
        NodeFile::parse(&node.replace("netuid = 1", "netuid = 0"), "n".as_ref())
            .unwrap_err()
            .to_string()
            .starts_with("n: line 5: ")
    );
}

#[test]
fn the_fee_is_the_last_one_in_force() {
    let campaign = load(MANIFEST).unwrap();
    let fees =
        [99, 100, 199, 200].map(|block| campaign.fee_at(BlockNumber(block)).map(|fee| fee.amount));
    assert_eq!(
        fees,
        [
            None,
            Some(Rao(150_000_000)),
            Some(Rao(150_000_000)),
            Some(Rao(500_000_000))
        ]
    );
}

#[test]
fn every_example_loads_with_paths_from_its_own_folder() {
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples");
    let gpus = ["cpu-demo", "vllm-h200", "sglang-8-gpus"].map(|name| {
        let file = NodeFile::load(&examples.join(name).join("node.toml")).unwrap();
        assert!(
            file.data_dir.is_absolute()
                && !file.wallet.hotkey_file().to_string_lossy().contains('~')
        );
        file.load_campaigns().unwrap()[0].hardware.gpu_count
    });
    assert_eq!(gpus, [0, 1, 8]);
}

#[test]
fn format_2_perturbs_and_has_a_larger_budget_unless_it_is_told_otherwise() {
    let with_defaults = FORMAT_1.replace("format = 1", "format = 2");
    let share = |keys: &str| {
        let manifest = with_defaults.replace("batches = 2", &format!("batches = 2\n{keys}"));
        load(manifest).unwrap().workload.perturbation
    };
    assert_eq!(
        [share(""), share("perturbation = 0")],
        [Some(0.03), Some(0.0)]
    );
    let budget = |manifest: &str| load(manifest).unwrap().round.max_confirmation_starts;
    assert_eq!(
        [FORMAT_1, with_defaults.as_str(), MANIFEST].map(budget),
        [16, 24, 16]
    );
}

#[test]
fn every_tier_is_in_every_batch_and_the_rest_follow_the_weights() {
    let counts = |requests: u32, weights: [u32; 3]| {
        let tiers = weights
            .map(|weight| format!("{{input_tokens = 8, weight = {weight}}}"))
            .join(",");
        let keys = format!("requests_per_batch = {requests}\ntiers = [{tiers}]");
        load(edited("requests_per_batch = 4", &keys))
            .unwrap()
            .workload
            .tier_counts()
    };
    assert_eq!(counts(20, [6, 3, 1]), [12, 6, 2]);
    assert_eq!(counts(4, [1000, 1, 1]), [2, 1, 1]);
}

#[test]
fn records_are_kept_no_shorter_than_the_bulk_that_refers_to_them() {
    let parse = |days: u32| {
        let node = "format = 1\ndata_dir = 'd'\ncampaigns = ['a']\nwallet.name = 'w'\n\
                    chain = { netuid = 1, endpoint = 'ws://a' }";
        NodeFile::parse(
            &format!("{node}\n[retention]\nkeep_days = 30\nkeep_records_days = {days}"),
            "n".as_ref(),
        )
    };
    assert_eq!(
        parse(30).unwrap().retention.unwrap().keep_records_days,
        Some(30)
    );
    let refusal = parse(29).unwrap_err().to_string();
    assert!(
        refusal.starts_with("n: line 8: ") && refusal.contains("retention.keep_records_days"),
        "{refusal}"
    );
}

/// The sample, whose requests ask for 8 tokens, with more keys in its workload.
fn with_workload_keys(keys: &str) -> String {
    edited("batches = 2", &format!("batches = 2\n{keys}"))
}

fn trace_key(more: &str) -> String {
    let hash = "1".repeat(64);
    format!("trace = {{ file = 't.jsonl', hash = 'sha256:{hash}'{more} }}")
}

#[test]
fn a_workload_with_one_length_and_no_turns_or_trace_hashes_none_of_their_keys() {
    let keys = "answer_lengths = false\ntiers = [{ input_tokens = 4, weight = 1 }]";
    let workload = load(with_workload_keys(keys)).unwrap().workload;

    let hashed = serde_json::json!(workload);

    let tiers = serde_json::json!([{"input_tokens": 4, "weight": 1}]);
    assert_eq!(hashed["tiers"], tiers);
    for key in [
        "answer_lengths",
        "answer_column",
        "min_output_tokens",
        "max_turns",
        "trace",
    ] {
        assert!(hashed.get(key).is_none(), "{key}");
    }
}

#[test]
fn writing_a_traces_defaults_out_does_not_change_the_hash() {
    let with_trace = |more: &str| {
        let keys = format!("max_input_tokens = 9\n{}", trace_key(more));
        hash(with_workload_keys(&keys))
    };
    assert_eq!(
        with_trace(""),
        with_trace(", block_tokens = 512, speed = 1")
    );
    assert_ne!(with_trace(""), with_trace(", speed = 2"));
}

#[test]
fn lengths_turns_and_traces_that_cannot_work_are_refused_by_their_key() {
    let trace = trace_key("");
    let paced_twice = format!("{trace}\nrequests_per_s = 1");
    for (keys, refusal) in [
        (
            "tiers = [{ input_tokens = 4, output_tokens = 9, weight = 1 }]",
            "`workload.tiers.output_tokens` is 9, but must be from 2 to 8",
        ),
        (
            "min_output_tokens = 4",
            "`workload.min_output_tokens` has no use",
        ),
        ("answer_column = 'a'", "`workload.answer_column` has no use"),
        ("max_turns = 5", "`workload.max_turns` is more than"),
        (
            "max_turns = 2",
            "`workload.max_turns` needs `max_input_tokens`",
        ),
        (trace.as_str(), "`workload.trace` needs `max_input_tokens`"),
        (paced_twice.as_str(), "`workload.requests_per_s` has no use"),
    ] {
        let error = load(with_workload_keys(keys)).unwrap_err();
        assert!(error.contains(refusal), "{error}");
    }
}

fn node_file_with(tables: &str) -> Result<NodeFile, String> {
    let node = "format = 1\ndata_dir = 'd'\ncampaigns = ['a']\nwallet.name = 'w'\n\
                chain = { netuid = 1, endpoint = 'ws://a' }";
    NodeFile::parse(&format!("{node}\n{tables}"), "n".as_ref()).map_err(|error| error.to_string())
}

#[test]
fn a_follower_needs_no_evaluator_unless_it_audits() {
    let file = node_file_with("[follow]").unwrap();
    assert!(!file.runs_engines());
    assert_eq!(file.follow.unwrap().lone_evaluator(), None);

    let refusal = node_file_with("[follow]\n[audit]").unwrap_err();
    assert!(refusal.contains("needs `follow.evaluators`"), "{refusal}");
}

#[test]
fn a_followers_file_with_a_quorum_still_loads() {
    let hotkey = "5FHneW46xGXgs5mUiveU4sbTyGBzmstUspZC92UhjJM694ty";
    let tables = format!(
        "[follow]\nquorum = 2\n[[follow.evaluators]]\nhotkey = '{hotkey}'\nurls = ['https://a.example']"
    );
    let follow = node_file_with(&tables).unwrap().follow.unwrap();
    assert_eq!(follow.lone_evaluator().unwrap().to_string(), hotkey);
}
