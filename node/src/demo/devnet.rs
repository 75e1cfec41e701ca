//! `scrutineer devnet`: the dev chain as a tool of its own.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::{Args, ValueEnum};
use scrutineer_chain::Keypair;
use scrutineer_devnet::{Devnet, DevnetError, NETUID, NEURONS, Options, Switch};
use serde_json::json;

use crate::host::errors::CommandError;
use super::{Output, table};
use crate::host::signals::interruption;
use crate::host::wallet;

#[derive(Args)]
#[command(after_long_help = switches())]
pub(super) struct Arguments {
    /// A loopback address; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9944")]
    listen: SocketAddr,
    /// Another address for the same chain, which no switch of an endpoint touches
    #[arg(long, value_name = "ADDR")]
    fallback: Option<SocketAddr>,
    /// Milliseconds between blocks
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u64).range(1..=600_000))]
    block_ms: u64,
    /// Whether weights must be timelocked
    #[arg(long, default_value = "on")]
    commit_reveal: Setting,
    /// Blocks in an epoch
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u16).range(10..))]
    tempo: u16,
    /// The runtime's version at genesis, from 439 on
    #[arg(long, value_name = "VERSION", default_value_t = 461)]
    spec: u32,
    /// SCALE-encoded V15 or V16 metadata for that runtime, in place of the built-in one
    #[arg(long, value_name = "FILE")]
    metadata: Option<PathBuf>,
    /// Write btcli wallets named alice, bob, charlie, dave and eve into this folder
    #[arg(long, value_name = "DIR")]
    wallets: Option<PathBuf>,
    /// A fault or a change, such as "100 stall"; they are thrown in the order given, and --help lists them
    #[arg(long = "switch", value_name = "[BLOCK] NAME [VALUE]...")]
    switches: Vec<Switch>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Setting {
    On,
    Off,
}

fn switches() -> String {
    table::render(
        ["SWITCH", "EFFECT"],
        Switch::list().into_iter().map(<[String; 2]>::from),
    )
}

/// Prints the node file's `[chain]` section as soon as the chain is up.
pub(super) async fn devnet(arguments: Arguments, as_json: bool) -> Result<(), CommandError> {
    let failed = |error| match error {
        DevnetError::Listen(..) => CommandError::from(error),
        other => CommandError::bad_input(other),
    };
    let (interrupted, mut options) = (interruption()?, Options::default());
    (options.listen, options.block_ms, options.tempo) =
        (arguments.listen, arguments.block_ms, arguments.tempo);
    (options.spec_version, options.metadata) = (arguments.spec, arguments.metadata);
    options.commit_reveal = arguments.commit_reveal == Setting::On;
    let devnet = Devnet::start(options).await.map_err(failed)?;
    let fallback = futures::future::OptionFuture::from(
        arguments.fallback.map(|listen| devnet.add_endpoint(listen)),
    );
    let fallback = fallback.await.transpose().map_err(failed)?;
    arguments
        .wallets
        .iter()
        .try_for_each(|folder| write_wallets(folder))
        .map_err(CommandError::bad_input)?;

    let mut json = json!({
        "endpoint": devnet.endpoint(), "netuid": NETUID, "block_ms": arguments.block_ms, "drand": Devnet::drand(),
    });
    if let Some(fallback) = &fallback {
        json["fallback_endpoints"] = json!([fallback.url()]);
    }
    let text = format!(
        "# The dev chain is up. For a node file:\n{}",
        toml::to_string(&json!({"chain": json}))?
    );
    Output::new(json, text).print(as_json);

    let play = async {
        for (number, switch) in (1..).zip(&arguments.switches) {
            devnet
                .switch(switch)
                .await
                .with_context(|| format!("switch {number}"))?;
            tracing::info!("switch {number} is thrown");
        }
        std::future::pending::<anyhow::Result<()>>().await
    };
    tokio::select! { () = interrupted => Ok(()), outcome = play => outcome.map_err(CommandError::bad_input) }
}

fn write_wallets(folder: &Path) -> anyhow::Result<()> {
    for uri in NEURONS {
        let (hotkey, coldkey) = (
            Keypair::from_uri(uri)?,
            Keypair::from_uri(&format!("{uri}//stash"))?,
        );
        let folder = folder.join(uri.trim_start_matches('/').to_lowercase());
        let files = [
            ("hotkeys/default", hotkey.to_key_file()),
            ("hotkeys/defaultpub.txt", hotkey.to_public_file()),
            ("coldkey", coldkey.to_key_file()),
            ("coldkeypub.txt", coldkey.to_public_file()),
        ];
        files
            .iter()
            .try_for_each(|(name, text)| wallet::write_key_file(&folder.join(name), text))?;
    }
    Ok(())
}
