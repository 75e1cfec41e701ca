//! Runs every command in the owner's and the miner's walk-through, as it is written there, against
//! the dev chain.

pub(crate) mod reader;

use std::process::Stdio;

use scrutineer_config::Campaign;
use scrutineer_devnet::{Devnet, Options};
use scrutineer_tests::web::Web;
use scrutineer_tests::world::{TWELVE_STAGES, hotkey, list};
use scrutineer_tests::{free_address, output_of, tiny, until_listening};
use serde_json::{Value, json};
use tokio::process::Child;

use self::reader::Reader;

/// A tiny engine on this host, as a miner without Docker starts one.
async fn serve(reader: &mut Reader, variable: &'static str, folder: &str) -> Child {
    let address = free_address();
    let model = tiny::folder().join("model");
    reader
        .variables
        .insert(variable, format!("http://{address}"));
    let flags = format!(
        "--model {} --served-model-name model --host {} --port {}",
        model.display(),
        address.ip(),
        address.port()
    );
    let server = reader
        .shell(&format!(
            "cd {folder}; exec python3 -m vllm vllm {flags} 2>/dev/null"
        ))
        .spawn()
        .unwrap();
    until_listening(address).await;
    server
}

async fn reader(devnet: &Devnet, web: &Web) -> Reader {
    let dir = tempfile::tempdir().unwrap();
    let address = free_address();
    tiny::put_model(web, &"1".repeat(40));
    std::fs::write(
        dir.path().join("prompts.jsonl"),
        tiny::pool(0..200).replace('\n', "\r\n"),
    )
    .unwrap();
    let variables = [
        ("NETWORK", "dev".into()),
        ("ENDPOINT", devnet.endpoint()),
        ("NETUID", "1".into()),
        ("WALLET", "alice".into()),
        ("OWNER", hotkey(0).hotkey().to_string()),
        ("RECIPIENT", tiny::RECIPIENT.into()),
        ("LISTEN", address.to_string()),
        ("URL", format!("http://{address}")),
        ("IMAGE", tiny::image_as_engines(dir.path())),
        ("MODEL", "test/tiny".into()),
        ("GPU", "NVIDIA H200".into()),
        ("POOL", "prompts.jsonl".into()),
        ("LOG", "requests.jsonl".into()),
        ("CHEAT", hotkey(2).hotkey().to_string()),
        ("BT_NETWORK", devnet.endpoint()),
        ("SCRUTINEER_NETUID", "1".into()),
        ("BT_WALLET", String::new()),
        ("UNPATCHED", "unpatched".into()),
        (
            "BT_WALLET_PATH",
            dir.path().join("wallets").display().to_string(),
        ),
        ("HF_ENDPOINT", web.url("")),
        ("SCRUTINEER_CACHE", "cache".into()),
    ];
    let mut reader = Reader::new(dir, variables);
    reader.open("owner", include_str!("../../../docs/owner.md"));
    reader.open("miner", include_str!("../../../docs/miner.md"));
    reader.variables.remove("BT_WALLET");
    let mut wallets = reader
        .shell("exec scrutineer devnet --listen 127.0.0.1:0 --wallets wallets")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    tokio::io::AsyncReadExt::read_u8(wallets.stdout.as_mut().unwrap())
        .await
        .unwrap();
    reader
}

#[tokio::test(flavor = "multi_thread")]
async fn an_owner_opens_a_campaign_a_miner_wins_it_and_the_next_one_starts_from_that_patch() {
    let devnet = Devnet::start(Options::default()).await.unwrap();
    let web = Web::start().await;
    let skip = async |blocks: u32| {
        devnet
            .switch(&format!("skip {blocks}").parse().unwrap())
            .await
            .unwrap()
    };
    let mut reader = reader(&devnet, &web).await;

    // The next test runs it.
    reader.take("owner: The short way");
    reader.run("owner: Write the campaign").await;
    let workload = [
        ("batches", "2"),
        ("requests_per_batch", "20"),
        ("concurrency", "20"),
        ("chat", "false"),
    ];
    reader.edit("campaign.toml", &workload);
    reader.edit(
        "campaign.toml",
        &[
            ("output_tokens", "12\naccept_small_pool = true"),
            ("gpu_count", "0"),
            ("gpu_names", "[]"),
        ],
    );
    reader.edit(
        "campaign.toml",
        &[
            ("cache_paths", "[]"),
            ("p99_ttft_ms", "10000"),
            ("p99_itl_ms", "10000"),
        ],
    );
    assert!(
        reader
            .run("owner: Prove it")
            .await
            .contains("with a gain of 10%: 89.5% at first")
    );
    // A CI host does not stay as it was calibrated, and two pairs show so plain a gain.
    reader.edit(
        "campaign.toml",
        &[
            ("noise", "0.05"),
            ("confidence", "0.8\nmax_confirmation_starts = 2"),
        ],
    );
    // Retimings would run beside the successor's calibration, and add to the rounds that are counted.
    let node_file = std::fs::read_to_string(reader.path("node.toml")).unwrap();
    let node_file = node_file.replace("# starts_per_day = 120", "starts_per_day = 0");
    std::fs::write(reader.path("node.toml"), node_file).unwrap();
    let mut node = reader.start("owner: Start the validator");
    until_listening(reader.variables["LISTEN"].parse().unwrap()).await;
    reader.run("owner: Open it").await;
    skip(300).await;

    reader.variables.insert("BT_WALLET", "bob".into());
    let listed = reader.run("miner: Choose a campaign").await;
    for expected in [
        "0.15 TAO",
        "nobody; the lead needs",
        "0 waiting",
        " alpha (",
    ] {
        assert!(listed.contains(expected), "{expected}");
    }
    assert!(
        reader
            .run("miner: Get the baseline")
            .await
            .contains("0.15 TAO")
    );
    output_of(
        std::process::Command::new("cp")
            .arg("-r")
            .args([reader.path("engine"), reader.path("unpatched")]),
    );
    // It is calibrated as the next baseline, so it must still sleep far longer than the scheduler jitters.
    reader.edit("engine/vllm/model.py", &[("STEP_SECONDS", "0.01")]);
    assert_eq!(
        reader
            .run("miner: Check it at home")
            .await
            .matches("  passed  ")
            .count(),
        6
    );
    let servers = [
        serve(&mut reader, "BASELINE_URL", "unpatched").await,
        serve(&mut reader, "PATCHED_URL", "engine").await,
    ];
    assert_eq!(
        reader
            .run("miner: Check it on a rented machine")
            .await
            .matches("  passed  ")
            .count(),
        5
    );
    drop(servers);
    reader.run("miner: Submit").await;
    let watched = reader.run("miner: Watch").await;
    assert!(
        (1..)
            .zip(TWELVE_STAGES)
            .all(|(number, stage)| watched.contains(&format!("{number}/12  {stage} ")))
    );
    assert!(
        watched.contains("a score is expected")
            && watched.contains("It leads.")
            && watched.contains("It is still settling")
            && reader.path("logs/build.log").exists()
    );
    reader.run("miner: Completions").await;
    assert!(
        std::fs::read_to_string(reader.path("scrutineer.bash"))
            .unwrap()
            .contains("--max-fee-tao")
    );
    let is_paid = |record: &Value| {
        record["status"] == "set"
            && list(&record["weights"])
                .iter()
                .any(|weight| weight["uid"] == 1)
    };
    reader
        .until(|status| list(&status["weights"]).iter().any(is_paid))
        .await;

    reader.variables.remove("BT_WALLET");
    reader
        .run("owner: Change the fee, ban a cheat, close")
        .await;
    let hint = "- scrutineer campaign schedule next.toml --config node.toml --open\n";
    assert!(reader.run("owner: Raise the floor").await.contains(hint));
    let status = reader
        .until(|status| list(&status["campaigns"]).len() == 2)
        .await;
    let [old, new] =
        ["campaign.toml", "next.toml"].map(|name| Campaign::load(&reader.path(name)).unwrap());
    let taken = &status["campaigns"][0];
    assert_eq!(
        [
            &taken["fees"][1]["amount_tao"],
            &taken["bans"],
            &taken["closes_at_block"]
        ],
        [&json!("0.2"), &json!(old.bans), &json!(old.closes_at_block)]
    );
    assert!(
        status["campaigns"][1]["manifest_hash"] == json!(new.manifest_hash())
            && status["alarms"] == json!([]),
        "{status}"
    );
    reader.expect_nothing_left();

    // A miner who has nothing but the chain gets the winner's patch in the new baseline.
    let script = format!(
        "mkdir fresh; cd fresh; scrutineer checkout engine --campaign {}; grep -q '= 0.01$' engine/vllm/model.py",
        new.id
    );
    assert!(reader.shell(&script).status().await.unwrap().success());

    // The owner's node loses its ledger, and the list's only server is that stopped node.
    node.kill().await.unwrap();
    let script = r#"scrutineer evidence export --config node.toml --out evidence
        rm -r data/ledger
        { scrutineer doctor --config node.toml || true; } | grep '^campaigns  *ok  *2 listed'
        scrutineer evidence import evidence --signer "$OWNER" --config node.toml | grep '^Imported 1 round(s), 1 submission(s) and 1 patch'"#;
    assert!(reader.shell(script).status().await.unwrap().success());
}

/// This host has no GPU, and the tiny engine needs small starts.
const FLAGS_FOR_THE_TINY_ENGINE: &str = "--set workload.batches=2 --set workload.requests_per_batch=20 \
    --set workload.concurrency=20 --set workload.chat=false --set 'engine.cache_paths=[]'";

/// Requests of two sizes as a gateway logs them, and one that failed.
fn traffic_log() -> String {
    let mut log = format!("{}\n", json!({"error": "timeout"}));
    // A tenth is held out, and that pool needs 120 rows.
    for number in 0..1200 {
        let words = if number % 2 == 0 { 4 } else { 12 };
        let content = format!("{}{number}", "word ".repeat(words));
        let row = json!({
            "request": {"messages": [{"role": "user", "content": content}]},
            "response": {"usage": {"completion_tokens": 17}},
        });
        log += &format!("{row}\n");
    }
    log
}

/// A busy CI host can calibrate to limits on timing that are too loose to publish. Any other fault
/// fails the test.
async fn has_loose_timing(reader: &Reader) -> bool {
    let mut check = reader.shell("scrutineer campaign check campaign.toml --json");
    let review: Value = serde_json::from_slice(&check.output().await.unwrap().stdout).unwrap();
    for finding in list(&review["findings"]) {
        let key = &finding["key"];
        let is_of_timing = key == "calibration.latency_margin" || key == "calibration.noise";
        assert!(is_of_timing || finding["severity"] == "advice", "{review}");
    }
    review["ready"] == false
}

#[tokio::test(flavor = "multi_thread")]
async fn five_commands_and_no_edit_lead_from_an_image_and_a_log_to_a_published_campaign() {
    let devnet = Devnet::start(Options::default()).await.unwrap();
    let web = Web::start().await;
    let mut reader = reader(&devnet, &web).await;
    std::fs::write(reader.path("requests.jsonl"), traffic_log()).unwrap();
    let script = reader
        .take("owner: The short way")
        .replace("\\\n", " ")
        .replace(r#"--gpu "$GPU""#, FLAGS_FOR_THE_TINY_ENGINE);
    let commands = Vec::from_iter(script.lines());
    assert_eq!(commands.len(), 5, "{script}");

    for command in &commands[..3] {
        let status = reader.shell(command).status().await.unwrap();
        assert!(status.success(), "{command}");
    }
    let mut node = reader
        .shell(&format!("exec {}", commands[3]))
        .spawn()
        .unwrap();
    until_listening(reader.variables["LISTEN"].parse().unwrap()).await;
    let mut publish = commands[4].to_owned();
    if has_loose_timing(&reader).await {
        publish += " --ignore-findings";
    }
    assert!(reader.shell(&publish).status().await.unwrap().success());

    let status = reader
        .until(|status| list(&status["campaigns"]).len() == 1)
        .await;
    node.kill().await.unwrap();
    let campaign = Campaign::load(&reader.path("campaign.toml")).unwrap();
    let taken = &status["campaigns"][0];
    assert_eq!(taken["manifest_hash"], json!(campaign.manifest_hash()));
    assert_eq!(taken["opens_at_block"], campaign.opens_at_block.0);
    assert_eq!(campaign.workload.output_tokens, 17);
    assert!(campaign.workload.tiers.len() >= 2);
    assert!(campaign.workload.held_out.is_some());
    assert!(campaign.emission.stacks);
}

#[tokio::test(flavor = "multi_thread")]
async fn init_finds_an_editable_sglang_and_takes_other_keys() {
    let devnet = Devnet::start(Options::default()).await.unwrap();
    let web = Web::start().await;
    let reader = reader(&devnet, &web).await;
    let init = r#"scrutineer campaign init --engine SGLang --image "$IMAGE" --model "$MODEL" --pool "$POOL" --gpu "$GPU" \
        --gpu-count 8 --url-prefix https://store.example/ --set workload.output_tokens=9 --set name=Café"#;
    assert!(reader.shell(init).status().await.unwrap().success());
    assert_eq!(
        reader.shell(init).status().await.unwrap().code(),
        Some(2),
        "it replaces no manifest"
    );

    let Campaign {
        name,
        engine,
        workload,
        patch,
        time_limits,
        ..
    } = Campaign::load(&reader.path("campaign.toml")).unwrap();
    assert_eq!(
        (&*name, workload.output_tokens, &*engine.source_root),
        ("Café", 9, "/sgl")
    );
    assert_eq!(
        [engine.entrypoint, engine.args].concat().join(" "),
        "/usr/bin/python3 -m sglang.launch_server --context-length 8192 --tensor-parallel-size 8"
    );
    assert_eq!(patch.allowed(), ["python/sglang/**"]);
    assert!(patch.check("python/sglang/model.py").is_ok());
    assert!(
        patch.check("python/sglang/kernel.c").is_err(),
        "nothing would compile it"
    );
    assert_eq!(
        [time_limits.start_s, time_limits.priming_start_s],
        [3600, 6300]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn init_tells_sglang_to_use_the_cpu_when_no_gpu_is_named() {
    let devnet = Devnet::start(Options::default()).await.unwrap();
    let web = Web::start().await;
    let reader = reader(&devnet, &web).await;
    let init = r#"scrutineer campaign init --engine sglang --image "$IMAGE" --model "$MODEL" --pool "$POOL" \
        --url-prefix https://store.example/"#;
    assert!(reader.shell(init).status().await.unwrap().success());

    let campaign = Campaign::load(&reader.path("campaign.toml")).unwrap();
    assert_eq!(campaign.fees[0].amount.to_string(), "0.15");
    assert!(campaign.emission.stacks);
    assert_eq!(
        campaign.placeholders(),
        ["fees[0].recipient"],
        "nobody has said who gets the fee"
    );

    let engine = campaign.engine;
    assert_eq!(
        engine.args[..6],
        [
            "--context-length",
            "8192",
            "--device",
            "cpu",
            "--attention-backend",
            "torch_native"
        ]
    );
    assert_eq!(engine.env["SGLANG_USE_CPU_ENGINE"], "1");
}
