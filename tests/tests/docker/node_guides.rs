//! Runs every command in the validator's and the explorer's walk-through, as it is written there.
//! The validator's server is reached only through real nginx, with the example's settings.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use reqwest::{Certificate, Response, StatusCode};
use scrutineer_config::NodeFile;
use scrutineer_tests::published::{Published, answer};
use scrutineer_tests::world::{hotkey, list};
use scrutineer_tests::{free_address, output_of, require_program, tiny, until_listening};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::guides::reader::Reader;

/// The uids. The owner has 0, and its node is a follower.
const VALIDATOR: usize = 1;
const MINER: usize = 2;
const STREAMS_OF_ONE_CLIENT: usize = 4;
/// It ends a test that would hang, and measures nothing.
const LONGEST_SILENCE: Duration = Duration::from_secs(120);

const EXAMPLE: &str = include_str!("../../../examples/deploy/nginx.conf");
/// In place of the system's main file. It is one process, which writes only in its own folder.
const MAIN_SETTINGS: &str = "
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path body;
    fastcgi_temp_path fastcgi;
    proxy_temp_path proxy;
    scgi_temp_path scgi;
    uwsgi_temp_path uwsgi;
    include site.conf;
}
";

/// nginx, with a certificate that it has signed itself.
struct Proxy {
    address: SocketAddr,
    /// Of the server behind it.
    node_address: SocketAddr,
    _nginx: Child,
    dir: TempDir,
}

impl Proxy {
    async fn start() -> Self {
        require_program("nginx");
        let dir = tempfile::tempdir().unwrap();
        let address = free_address();
        let node_address = free_address();

        let mut openssl = std::process::Command::new("openssl");
        openssl
            .args("req -x509 -newkey rsa:2048 -nodes -subj /CN=validator".split(' '))
            .args(["-keyout", "privkey.pem", "-out", "fullchain.pem"])
            .args(["-addext", &format!("subjectAltName=IP:{}", address.ip())])
            // rustls refuses a server whose certificate is an authority's.
            .args(["-addext", "basicConstraints=critical,CA:FALSE"]);
        output_of(openssl.current_dir(dir.path()));

        let site = EXAMPLE
            .replace("/etc/letsencrypt/live/validator.example.com/", "")
            .replace("listen 443", &format!("listen {address}"))
            .replace("127.0.0.1:8640", &node_address.to_string());
        assert!(site.contains(&format!("listen {address} ssl;")), "{site}");
        assert!(site.contains(&format!("http://{node_address};")), "{site}");
        std::fs::write(dir.path().join("site.conf"), site).unwrap();
        std::fs::write(dir.path().join("main.conf"), MAIN_SETTINGS).unwrap();

        let mut nginx = Command::new("nginx");
        nginx.args(["-e", "stderr", "-c", "main.conf", "-p"]);
        let nginx = nginx.arg(dir.path()).kill_on_drop(true).spawn().unwrap();
        until_listening(address).await;
        Self {
            address,
            node_address,
            _nginx: nginx,
            dir,
        }
    }

    fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    fn certificate(&self) -> PathBuf {
        self.dir.path().join("fullchain.pem")
    }

    /// The miner's events. `client` is the loopback address to connect from, and `claimed` is the
    /// one that the request names as its own.
    async fn open_events(&self, client: [u8; 4], claimed: &str) -> Response {
        let pem = std::fs::read(self.certificate()).unwrap();
        let http = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([Certificate::from_pem(&pem).unwrap()])
            .local_address(IpAddr::from(client))
            .read_timeout(LONGEST_SILENCE)
            .build()
            .unwrap();
        let miner = hotkey(MINER).hotkey();
        let request = http.get(format!("{}/v1/events?hotkey={miner}", self.url()));
        let request = request.header("x-forwarded-for", claimed);
        request.send().await.unwrap()
    }
}

/// One client uses up its streams, whoever it claims to be, and that costs another client nothing.
async fn expect_limits_by_client(proxy: &Proxy) {
    let mut streams = Vec::new();
    for _ in 0..STREAMS_OF_ONE_CLIENT {
        streams.push(proxy.open_events([127, 0, 0, 2], "127.0.0.2").await);
    }
    assert!(streams.iter().all(|it| it.status() == StatusCode::OK));

    let one_more = proxy.open_events([127, 0, 0, 2], "127.0.0.9").await;
    assert_eq!(one_more.status(), StatusCode::TOO_MANY_REQUESTS);
    let other_client = proxy.open_events([127, 0, 0, 3], "127.0.0.2").await;
    assert_eq!(other_client.status(), StatusCode::OK);
}

async fn until_streamed(stream: &mut Response, wanted: &str) {
    let mut text = String::new();
    while !text.contains(wanted) {
        let chunk = stream.chunk().await.unwrap().unwrap();
        text += &String::from_utf8_lossy(&chunk);
    }
}

/// In an empty folder, with the variables that both pages need.
fn reader(subnet: &Published, proxy: &Proxy) -> Reader {
    let certificate = proxy.certificate().display().to_string();
    let variables = BTreeMap::from([
        ("ENDPOINT", subnet.world.endpoint()),
        ("NETUID", "1".to_owned()),
        ("URL", proxy.url()),
        ("SSL_CERT_FILE", certificate.clone()),
        ("CURL_CA_BUNDLE", certificate),
        ("no_proxy", "*".to_owned()),
    ]);
    Reader::new(tempfile::tempdir().unwrap(), variables)
}

fn validator(subnet: &Published, proxy: &Proxy) -> Reader {
    let mut reader = reader(subnet, proxy);
    let wallets = subnet.world.path("wallets").display().to_string();
    reader.variables.extend([
        ("NETWORK", "dev".to_owned()),
        ("WALLET", VALIDATOR.to_string()),
        ("OWNER", hotkey(0).hotkey().to_string()),
        ("LISTEN", proxy.node_address.to_string()),
        ("BT_WALLET_PATH", wallets),
        ("HF_ENDPOINT", subnet.world.web.url("")),
    ]);
    reader.open("validator", include_str!("../../../docs/validator.md"));
    reader
}

fn explorer(subnet: &Published, proxy: &Proxy) -> Reader {
    let mut reader = reader(subnet, proxy);
    let seat = hotkey(VALIDATOR).hotkey().to_string();
    reader.variables.insert("SEAT", seat);
    reader.open("explorer", include_str!("../../../docs/explorer.md"));
    reader
}

/// The test's blocks are shorter than the dev chain's usual ones, and it needs no retiming.
fn fit_the_node_file(validator: &Reader, subnet: &Published) {
    let owners_file = NodeFile::load(&subnet.world.path("node.json")).unwrap();
    let block_ms = owners_file.chain.block_ms.to_string();
    validator.edit("node.toml", &[("block_ms", block_ms.as_str())]);

    let path = validator.path("node.toml");
    let text = std::fs::read_to_string(&path).unwrap();
    let text = text.replace("# starts_per_day = 120", "starts_per_day = 0");
    std::fs::write(path, text).unwrap();
}

/// The owner's part: it gives the validator the only seat, and sends the miners' uploads there.
async fn publish_with_a_seat_for(entry: &Value, subnet: &mut Published, proxy: &Proxy) {
    subnet.world.switch(&format!("permit {VALIDATOR} on")).await;
    subnet.change_campaign(json!({
        "validators": [entry],
        "panels": [{"from_block": 0, "seats": [entry["hotkey"]]}],
        "intake": {"url_prefixes": [format!("{}/stage0/", proxy.url())]},
        "emission": {"rule": "contribution", "rate": 0.2},
    }));
    subnet.world.change("node.json", json!({"follow": {}}));
    subnet.world.start_node();
    subnet.publish().await;
}

/// The disk's check depends on the machine, so only that one may fail.
async fn expect_a_fit_host(validator: &mut Reader) {
    let (_, printed) = validator.attempt("validator: Check the host").await;
    assert!(printed.contains("a seat of 1, from block 0"), "{printed}");

    let mut failed = printed.lines().filter(|line| line.contains("  FAILED  "));
    assert!(failed.all(|line| line.starts_with("disk ")), "{printed}");
}

/// Stops the dry run as Ctrl-C does, once it has shown a vector.
async fn try_a_dry_run(validator: &mut Reader) {
    let mut command = validator.lasting("validator: Try it");
    let mut node = command.stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(node.stderr.take().unwrap()).lines();
    loop {
        let line = log.next_line().await.unwrap().unwrap();
        println!("{line}");
        if line.contains("dry run: the weights of epoch") {
            assert!(line.contains("would be [(0, 65535)]"), "{line}");
            break;
        }
    }

    let interrupt = format!("kill -INT {}", node.id().unwrap());
    output_of(std::process::Command::new("sh").args(["-c", &interrupt]));
    while log.next_line().await.unwrap().is_some() {}
    assert!(node.wait().await.unwrap().success());
}

/// A comment brings the patch near the 5 MiB that a miner may upload.
async fn submit_a_large_gain(subnet: &Published, proxy: &Proxy) {
    let faster = format!("STEP_SECONDS = 0.003  # {}", "x".repeat(5_200_000));
    let patch = tiny::edit(tiny::MODEL, "STEP_SECONDS = 0.03", &faster);
    let mut submit = subnet.command(MINER, &subnet.submission("large", &patch));
    submit.env("SSL_CERT_FILE", proxy.certificate());
    let (code, printed) = answer(&mut submit).await;
    assert_eq!(code, 0, "{printed}");
}

fn is_healthy_and_pays_the_miner(status: &Value) -> bool {
    let pays_the_miner = |record: &Value| {
        let mut weights = list(&record["weights"]).iter();
        record["status"] == "set" && weights.any(|weight| weight["uid"] == MINER)
    };
    status["health"] == "green" && list(&status["weights"]).iter().any(pays_the_miner)
}

fn expect_all_in(printed: &str, parts: &[&str]) {
    for part in parts {
        assert!(printed.contains(part), "no {part:?} in: {printed}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_validator_takes_a_seat_behind_nginx_and_an_explorer_checks_its_verdict() {
    let mut subnet = Published::new(json!({})).await;
    let proxy = Proxy::start().await;
    let mut validator = validator(&subnet, &proxy);
    let miner = hotkey(MINER).hotkey().to_string();

    validator.run("validator: Write the node file").await;
    fit_the_node_file(&validator, &subnet);
    let identity = validator.run("validator: Ask for a seat").await;
    let mut as_json = validator.shell("scrutineer identity --json");
    let (_, entry) = answer(as_json.stdout(Stdio::piped())).await;
    let sealing_key = entry["sealing_key"].as_str().unwrap();
    expect_all_in(&identity, &["campaign add-validator", sealing_key]);
    publish_with_a_seat_for(&entry, &mut subnet, &proxy).await;

    expect_a_fit_host(&mut validator).await;
    try_a_dry_run(&mut validator).await;
    assert_eq!(subnet.world.weights_of(VALIDATOR).await, []);

    let _node = validator.start("validator: Start it");
    until_listening(proxy.node_address).await;
    expect_limits_by_client(&proxy).await;
    let mut events = proxy.open_events([127, 0, 0, 4], "127.0.0.4").await;
    // The stream's opening is too short to fill a buffer, so a proxy with one would keep it.
    until_streamed(&mut events, "retry:").await;
    submit_a_large_gain(&subnet, &proxy).await;
    until_streamed(&mut events, "event: submission").await;
    validator.until(is_healthy_and_pays_the_miner).await;

    let watched = validator.run("validator: Watch it").await;
    expect_all_in(&watched, &[" leads;", r#""service":"scrutineer""#]);
    let backed_up = validator.run("validator: Back it up").await;
    expect_all_in(&backed_up, &["is sound: 1 submission", "Copied the ledger"]);
    validator.expect_nothing_left();

    let mut explorer = explorer(&subnet, &proxy);
    let counted = explorer.run("explorer: See what has happened").await;
    expect_all_in(&counted, &[r#""scored":1"#]);
    let explained = explorer.run("explorer: Work out the weights").await;
    let paid = format!("Uid {MINER}: 65535 × its ");
    expect_all_in(&explained, &["ITS WEIGHTS ON CHAIN", &miner, &paid]);
    let verified = explorer.run("explorer: Verify a seat's evidence").await;
    let leads = format!("by {miner} leads");
    expect_all_in(&verified, &["Verified: ", "against the chain", &leads]);
    explorer.expect_nothing_left();
}
