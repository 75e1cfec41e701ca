//! What the whole-system tests share: the tiny engine, a web server, and a world with a real node
//! in it.

#![allow(clippy::unwrap_used)]

pub mod api;
pub mod cluster;
pub mod docker_proxy;
pub mod host;
pub mod nvml;
pub mod peer;
pub mod public;
pub mod published;
pub mod real;
pub mod s3;
pub mod serving;
pub mod stacking;
pub mod tiny;
pub mod web;
pub mod world;

use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering};

/// The binary that `cargo nextest run --workspace` has just built.
pub fn scrutineer() -> Command {
    let mut command = Command::new(
        std::env::current_exe()
            .unwrap()
            .ancestors()
            .nth(2)
            .unwrap()
            .join("scrutineer"),
    );
    // Cargo sets this for tests. Users' shells do not, so the binary must find its libraries without it.
    command.env_remove("LD_LIBRARY_PATH");
    command
}

/// One of the scripts that use Bittensor's Python SDK. It keeps its caches in `home`.
pub fn sdk(script: &str, home: &std::path::Path) -> Command {
    let python = std::env::var("SCRUTINEER_SDK_PYTHON")
        .expect("run this through `make`, which installs the SDK");
    let mut command = Command::new(python);
    command
        .arg(format!("{}/sdk/{script}", env!("CARGO_MANIFEST_DIR")))
        .env("HOME", home);
    command
}

/// A loopback address of this process's own, for a server that must know its port beforehand.
pub fn free_address() -> std::net::SocketAddr {
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    let process = std::process::id().to_le_bytes();
    let port = 20_000 + TAKEN.fetch_add(1, Ordering::Relaxed);
    (
        [127, process[2].saturating_add(1), process[1], process[0]],
        port,
    )
        .into()
}

/// Waits until something listens at `address`.
pub async fn until_listening(address: std::net::SocketAddr) {
    eventually(&format!("a server at {address}"), async || {
        tokio::net::TcpStream::connect(address).await.is_ok()
    })
    .await;
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let began = std::time::Instant::now();
    while !holds().await {
        assert!(began.elapsed() < world::PATIENCE, "never saw {what}");
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
}

/// Runs a command that must succeed, and returns what it printed.
pub fn output_of(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("cannot run {command:?}; is it installed? {error}"));
    assert!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap().trim().into()
}

pub fn docker(arguments: &[&str]) -> String {
    output_of(Command::new("docker").args(arguments))
}

/// `field` is one of `/proc/PID/status`.
pub fn memory_mib(process: u32, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let kib = status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))
        .unwrap();
    kib.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1024.0
}

pub fn is_root() -> bool {
    output_of(Command::new("id").arg("-u")) == "0"
}

/// Fails the test unless the program is on the `PATH`. It does not run it.
pub fn require_program(name: &str) {
    let is_found = std::env::split_paths(&std::env::var_os("PATH").unwrap())
        .any(|folder| folder.join(name).exists());
    assert!(is_found, "{name} is not installed");
}

/// Lays `changes` over `base`, object by object.
pub fn merged(mut base: serde_json::Value, changes: serde_json::Value) -> serde_json::Value {
    match changes {
        serde_json::Value::Object(changes) if base.is_object() => {
            changes
                .into_iter()
                .for_each(|(key, change)| base[&key] = merged(base[&key].take(), change));
            base
        }
        replacement => replacement,
    }
}
