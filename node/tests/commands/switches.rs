//! `devnet switch`, against a dev chain that is running.

use std::process::{Output, Stdio};

use scrutineer_chain::{Client, Keypair};
use scrutineer_config::ChainSettings;
use scrutineer_devnet::{Devnet, NETUID, Options};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Command;

const BLOCK_MS: u64 = 60;

async fn start() -> Devnet {
    let mut options = Options::default();
    options.block_ms = BLOCK_MS;
    Devnet::start(options).await.unwrap()
}

async fn run(endpoint: &str, switch: &str) -> Output {
    Command::new(env!("CARGO_BIN_EXE_scrutineer"))
        .args(["devnet", "switch", "--endpoint", endpoint])
        .args(switch.split(' '))
        .stdin(Stdio::null())
        .output()
        .await
        .unwrap()
}

async fn throw(endpoint: &str, switch: &str) {
    let output = run(endpoint, switch).await;
    assert!(output.status.success(), "{switch}: {output:?}");
}

/// The HTTP status with which the endpoint answers a new connection.
async fn status(endpoint: &str) -> String {
    let address = endpoint.trim_start_matches("ws://");
    let mut socket = TcpStream::connect(address).await.unwrap();
    let handshake = "GET / HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\n\
                     Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
                     Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n";
    socket.write_all(handshake.as_bytes()).await.unwrap();

    let mut line = String::new();
    BufReader::new(socket).read_line(&mut line).await.unwrap();
    line.split(' ').nth(1).unwrap().to_owned()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_to_the_subnet_is_final_when_the_command_ends() {
    let devnet = start().await;
    let settings = json!({"endpoint": devnet.endpoint(), "netuid": NETUID, "block_ms": BLOCK_MS});
    let settings: ChainSettings = serde_json::from_value(settings).unwrap();
    let client = Client::connect(&settings).await.unwrap();
    let newcomer = Keypair::from_uri("//Ferdie").unwrap().hotkey();

    throw(&devnet.endpoint(), "20 register 3 //Ferdie").await;

    let standing = client.standing(newcomer).await.unwrap();
    assert_eq!(standing.uid, Some(3));
    assert!(standing.head.0 >= 20);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_endpoint_that_lets_nobody_in_is_mended_one_fault_at_a_time_or_all_at_once() {
    let devnet = start().await;
    let endpoint = devnet.endpoint();
    let other = devnet
        .add_endpoint(Options::default().listen)
        .await
        .unwrap();

    for fault in ["silent", "rate-limit 0", "forbid"] {
        throw(&endpoint, fault).await;
    }
    assert_eq!(status(&endpoint).await, "403");
    assert_eq!(status(&other.url()).await, "101");

    throw(&endpoint, "mend forbid").await;
    assert_eq!(status(&endpoint).await, "429");

    throw(&endpoint, "mend").await;
    assert_eq!(status(&endpoint).await, "101");
}

/// The endpoint of some other program, which hangs up on every caller.
async fn no_dev_chain() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        loop {
            drop(listener.accept().await);
        }
    });
    format!("ws://{address}")
}

#[tokio::test(flavor = "multi_thread")]
async fn a_switch_that_cannot_be_thrown_says_why_and_the_chain_goes_on() {
    let devnet = start().await;
    let endpoint = devnet.endpoint();
    let stranger = no_dev_chain().await;

    for (url, switch, code, cause) in [
        (endpoint.as_str(), "stal", 2, "lists the switches"),
        (endpoint.as_str(), "stake 99 1", 2, "there is no uid 99"),
        (stranger.as_str(), "stall", 3, "no dev chain answers"),
        ("finney", "stall", 2, "that the dev chain printed"),
    ] {
        let output = run(url, switch).await;
        let errors = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(code), "{switch}: {errors}");
        assert!(errors.contains(cause), "{switch}: {errors}");
    }
    throw(&endpoint, "stake 1 1").await;
}
