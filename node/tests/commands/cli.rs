//! The command line's outputs and exit codes.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/cpu-demo");

fn scrutineer(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_scrutineer"));
    command.args(arguments);
    command
}

/// The exit code, standard output and standard error.
fn run(command: &mut Command) -> (i32, String, String) {
    let output = command.output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

#[test]
fn a_payload_decodes_to_its_fields_and_its_text_cannot_steer_the_terminal() {
    let id = "0a1b2c3d-0000-4000-8000-00000000abcd";
    let commit = "ab".repeat(20);
    let hash = format!("sha256:{}", "cd".repeat(32));
    let payload = format!("v2|{id}|{commit}|{hash}|https://store.example/\u{1b}[2J|12|3");
    let (code, printed, _) = run(&mut scrutineer(&[
        "commitment",
        "decode",
        &payload,
        "--json",
    ]));
    let expected = json!({
        "campaign_id": id, "baseline_commit": commit, "patch_hash": hash,
        "retrieval_url": "https://store.example/\u{1b}[2J", "payment_block": 12, "payment_tx": 3,
    });
    assert_eq!(
        (code, serde_json::from_str::<Value>(&printed).unwrap()),
        (0, expected)
    );
    assert!(
        run(&mut scrutineer(&["commitment", "decode", &payload]))
            .1
            .contains("store.example/\\u{1b}[2J")
    );
}

#[test]
fn bad_input_exits_with_2_and_names_its_cause() {
    for (arguments, cause) in [
        (&["commitment", "decode", "v2|a|b"][..], "5 or 7 parts"),
        (
            &["campaign", "check", "absent.toml"],
            "absent.toml: cannot be read",
        ),
        (
            &["campaign", "check", &format!("{EXAMPLE}/node.toml")],
            "unknown key",
        ),
        (
            &["run", "--config", &format!("{EXAMPLE}/node.toml")],
            "cannot read the key file",
        ),
        (
            &["bench", "--url", "localhost:8000", "--model", "m"],
            "like http://127.0.0.1:8000",
        ),
        (
            &[
                "bench",
                "--url",
                "http://127.0.0.1:1",
                "--model",
                "m",
                "--requests",
                "5000000",
            ],
            "past the limit",
        ),
        (&["devnet", "--listen", "0.0.0.0:0"], "loopback only"),
        (
            &["devnet", "--listen", "127.0.0.1:0", "--spec", "300"],
            "none is built in for runtime 300",
        ),
        (
            &[
                "init",
                "--config",
                "/nonexistent/node.toml",
                "--endpoint",
                "localhost:9944",
            ],
            "must start with wss://",
        ),
    ] {
        let (code, printed, errors) = run(scrutineer(arguments).arg("--json"));
        assert!(
            code == 2 && errors.contains(cause),
            "{arguments:?}: {code} {errors}"
        );
        assert!(
            serde_json::from_str::<Value>(&printed).unwrap()["error"]
                .as_str()
                .unwrap()
                .contains(cause)
        );
    }
}

#[test]
fn without_docker_the_demo_says_what_to_do_in_one_sentence() {
    let dir = tempfile::tempdir().unwrap();
    let mut demo = scrutineer(&["demo"]);
    let (code, _, errors) = run(demo
        .env(
            "DOCKER_HOST",
            format!("unix://{}/none", dir.path().display()),
        )
        .env("SCRUTINEER_CACHE", dir.path()));
    assert_eq!((code, errors.lines().count()), (3, 1));
    assert!(errors.contains("The demo needs Docker: install and start it"));
}

#[test]
fn the_demo_never_overwrites_files_that_are_not_its_own() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("node.toml"), "mine").unwrap();
    assert_eq!(run(scrutineer(&["demo", "--dir"]).arg(dir.path())).0, 2);
    assert_eq!(
        std::fs::read_to_string(dir.path().join("node.toml")).unwrap(),
        "mine"
    );
}

#[test]
fn the_dev_chain_announces_the_beacon_that_the_example_node_file_has() {
    let mut devnet = scrutineer(&["devnet", "--listen", "127.0.0.1:0", "--json"])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let line = BufReader::new(devnet.stdout.take().unwrap()).lines().next();
    devnet.kill().and(devnet.wait()).unwrap();
    let example =
        scrutineer_config::NodeFile::load(format!("{EXAMPLE}/node.toml").as_ref()).unwrap();
    assert_eq!(
        serde_json::from_str::<Value>(&line.unwrap().unwrap()).unwrap()["drand"],
        json!(example.chain.drand)
    );
}

#[test]
fn init_writes_a_file_that_loads_for_each_network_and_replaces_none_unasked() {
    let dir = tempfile::tempdir().unwrap();
    let init = |arguments: &[&str]| {
        run(scrutineer(&["init", "--config", "etc/node.toml"])
            .args(arguments)
            .current_dir(&dir))
    };
    let load = || scrutineer_config::NodeFile::load(&dir.path().join("etc/node.toml")).unwrap();
    let (code, printed, _) = init(&[
        "--wallet-name",
        "it's \"mine\"",
        "--wallet-path",
        "keys",
        "--data-dir",
        "etc/db",
    ]);
    assert!(
        code == 0
            && printed.contains("Put the manifest in place")
            && printed.contains("scrutineer doctor")
    );
    assert_eq!(
        load().wallet.hotkey_file(),
        dir.path().join("keys/it's \"mine\"/hotkeys/default")
    );
    assert_eq!(
        (load().data_dir, load().chain.budget(&load().chain.endpoint)),
        (dir.path().join("etc/db"), None)
    );

    assert_eq!(
        [
            init(&["--netuid", "7"]).0,
            init(&["--network", "finney", "--force"]).0
        ],
        [2, 2]
    );
    assert_eq!(load().chain.netuid, 1);
    assert_eq!(
        init(&["--network", "finney", "--netuid", "7", "--force"]).0,
        0
    );
    let chain = load().chain;
    assert_eq!(
        (
            chain.netuid,
            chain.archive_endpoints.len(),
            chain.budget(&chain.endpoint)
        ),
        (7, 2, Some(1.0))
    );
}

#[test]
fn each_key_that_init_comments_out_stays_in_its_own_table_whatever_tables_are_added() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("node.toml");
    let bob = "5FHneW46xGXgs5mUiveU4sbTyGBzmstUspZC92UhjJM694ty";
    let mut init = scrutineer(&[
        "init",
        "--network",
        "dev",
        "--listen",
        "127.0.0.1:1",
        "--url",
        "http://127.0.0.1:2",
    ]);
    init.args([
        "--model-hub",
        "http://127.0.0.1:3",
        "--audit",
        "--follow",
        &format!("{bob}@http://127.0.0.1:4"),
    ]);
    assert_eq!(run(init.current_dir(&dir)).0, 0);

    let written = std::fs::read_to_string(&path).unwrap().replace("5…", bob);
    let lines = written.lines().map(|line| {
        line.strip_prefix("# ")
            .filter(|key| key.contains(" = "))
            .unwrap_or(line)
    });
    let file =
        scrutineer_config::NodeFile::parse(&Vec::from_iter(lines).join("\n"), &path).unwrap();
    assert_eq!(file.docker.engine_cpus.as_deref(), Some("2-15"));
    assert!(
        written.contains("url = \"http://127.0.0.1:2\"")
            && written.contains("hub = \"http://127.0.0.1:3\"")
    );
}

#[test]
fn init_writes_a_follower_that_lists_no_evaluator() {
    let dir = tempfile::tempdir().unwrap();
    let mut init = scrutineer(&["init", "--no-gpu"]);
    assert_eq!(run(init.current_dir(&dir)).0, 0);

    let file = scrutineer_config::NodeFile::load(&dir.path().join("node.toml")).unwrap();
    assert!(!file.runs_engines());
    assert!(file.follow.unwrap().evaluators.is_empty());
}

#[test]
fn the_dev_chain_with_its_wallets_and_a_fault_meets_a_node_file_from_init() {
    let dir = tempfile::tempdir().unwrap();
    let mut devnet = scrutineer(&[
        "devnet",
        "--listen",
        "127.0.0.1:0",
        "--fallback",
        "127.0.0.1:0",
        "--json",
    ]);
    devnet
        .args([
            "--wallets",
            "wallets",
            "--block-ms",
            "50",
            "--switch",
            "5 version-key 9",
        ])
        .current_dir(&dir);
    let mut devnet = devnet
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let chain: Value = BufReader::new(devnet.stdout.take().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap()
        .parse()
        .unwrap();
    let thrown = BufReader::new(devnet.stderr.as_mut().unwrap())
        .lines()
        .next();

    let mut init = scrutineer(&[
        "init",
        "--network",
        "dev",
        "--wallet-path",
        "wallets",
        "--wallet-name",
        "alice",
    ]);
    init.args([
        "--endpoint",
        chain["fallback_endpoints"][0].as_str().unwrap(),
        "--campaign",
    ]);
    let (_, steps, _) = run(init
        .arg(format!("{EXAMPLE}/campaign.toml"))
        .current_dir(&dir));
    let (_, report, _) =
        run(scrutineer(&["doctor", "--config", "node.toml", "--json"]).current_dir(&dir));
    devnet.kill().and(devnet.wait()).unwrap();

    assert!(
        thrown.unwrap().unwrap().ends_with("switch 1 is thrown") && steps.lines().count() == 2,
        "{steps}"
    );
    let report: Value = report.parse().unwrap();
    let permit = report["checks"]
        .as_array()
        .unwrap()
        .iter()
        .find(|check| check["name"] == "permit")
        .unwrap();
    assert_eq!(permit["mend"], "Raise `weights.version_key`.");
    assert_eq!(
        json!(
            scrutineer_config::NodeFile::load(&dir.path().join("node.toml"))
                .unwrap()
                .chain
                .drand
        ),
        chain["drand"]
    );
}

fn json_of(arguments: &[&str]) -> (i32, Value) {
    let (code, printed, _) = run(scrutineer(arguments).arg("--json"));
    (code, serde_json::from_str(&printed).unwrap())
}

#[test]
fn simulate_puts_the_reference_rule_beside_ours() {
    let rates = |gain| {
        json_of(&[
            "campaign", "simulate", "--noise", "0.005", "--gain", gain, "--trials", "200",
        ])
        .1
    };
    let no_op = rates("0");
    let faster = rates("0.1");
    assert_eq!(
        [&no_op["crowned_rate"], &faster["crowned_rate"]],
        [0.0, 1.0]
    );
    assert!(no_op["reference"]["crowned_rate"].as_f64() > Some(0.7));
    assert_eq!(
        run(&mut scrutineer(&[
            "campaign", "simulate", "--noise", "nan", "--gain", "0"
        ]))
        .0,
        2
    );
    assert!(no_op["mean_engine_starts"].as_f64() < faster["mean_engine_starts"].as_f64());
}

#[test]
fn check_tells_what_a_campaign_can_detect_and_refuses_a_small_pool_that_it_does_not_accept() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::copy(
        format!("{EXAMPLE}/prompts.jsonl"),
        dir.path().join("prompts.jsonl"),
    )
    .unwrap();
    let check = |old: &str, new: &str| {
        let manifest = std::fs::read_to_string(format!("{EXAMPLE}/campaign.toml")).unwrap();
        let path = dir.path().join("c");
        assert!(manifest.contains(old));
        std::fs::write(&path, manifest.replace(old, new)).unwrap();
        json_of(&["campaign", "check", path.to_str().unwrap()])
    };
    let [noisy, quiet] =
        ["noise = 0.1\n", "noise = 0.01\n"].map(|noise| check("noise = 0.10\n", noise).1);
    assert!(
        noisy["smallest_detectable_gain"].as_f64() > Some(0.2),
        "{noisy}"
    );
    assert!(
        (0.02..0.08).contains(&quiet["smallest_detectable_gain"].as_f64().unwrap()),
        "{quiet}"
    );
    let hours = quiet["starts_per_verdict"].as_f64().unwrap() * 95.0 / 3600.0;
    assert_eq!(
        (&quiet["hours_per_verdict"], &quiet["pool_rows"]),
        (&json!(hours), &json!(128))
    );

    let (code, refusal) = check("accept_small_pool = true", "");
    assert!(
        code == 2
            && refusal["error"]
                .as_str()
                .unwrap()
                .contains("could hold the answers"),
        "{refusal}"
    );
}

#[test]
fn bench_reports_a_recorded_stream_and_exits_by_what_went_wrong() {
    let bench = |recording: &'static str| {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for mut socket in listener.incoming().flatten() {
                let is_asked = BufReader::new(&socket).split(b'}').next().is_some();
                let _ = is_asked.then(|| {
                    write!(
                        socket,
                        "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{recording}",
                        recording.len()
                    )
                });
            }
        });
        json_of(&[
            "bench",
            "--url",
            &url,
            "--model",
            "m",
            "--concurrency",
            "1",
            "--requests",
            "3",
            "--output-tokens",
            "12",
        ])
    };
    let figures = |(code, report): (i32, Value)| {
        json!([
            code,
            report["requests_ok"],
            report["requests_failed"],
            report["output_tokens"]
        ])
    };
    assert_eq!(
        figures(bench(include_str!(
            "../../../evaluator/fixtures/vllm/completions-stream-speculative.body"
        ))),
        json!([0, 3, 0, 36])
    );
    assert_eq!(
        figures(bench(include_str!(
            "../../../evaluator/fixtures/vllm/error-midstream.body"
        ))),
        json!([1, 0, 3, 0])
    );
    assert_eq!(
        json_of(&["bench", "--url", "http://127.0.0.1:1", "--model", "m"]).0,
        3
    );
}
