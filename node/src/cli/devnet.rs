//! `scrutineer devnet`: its flags, the lines that it offers for a node file, and its `switch`.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum};
use scrutineer_devnet::Switch;
use serde_json::json;

use super::{Output, table};
use crate::demo::devnet::{self, ChainSection, Options};
use crate::host::chain_choice::LOCAL;
use crate::host::errors::CommandError;

#[derive(Args)]
#[command(after_long_help = table_of_switches(), args_conflicts_with_subcommands = true)]
pub(super) struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    /// The loopback address to listen on. Port 0 picks a free port
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9944")]
    listen: SocketAddr,
    /// A second address for the same chain, which has none of the first one's faults
    #[arg(long, value_name = "ADDR")]
    fallback: Option<SocketAddr>,
    /// Milliseconds between blocks
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u64).range(1..=600_000))]
    block_ms: u64,
    /// Whether weights must be sent timelocked, to be revealed later
    #[arg(long, default_value = "on")]
    commit_reveal: Setting,
    /// How many blocks an epoch has
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u16).range(10..))]
    tempo: u16,
    /// The version of Subtensor's runtime to start with, from 439 on
    #[arg(long, value_name = "VERSION", default_value_t = 461)]
    spec: u32,
    /// A file with SCALE-encoded V15 or V16 metadata for that runtime, in place of the built-in one
    #[arg(long, value_name = "FILE")]
    metadata: Option<PathBuf>,
    /// Write btcli wallets named alice, bob, charlie, dave and eve into this folder
    ///
    /// They have no password, and replace no other key.
    #[arg(long, value_name = "DIR")]
    wallets: Option<PathBuf>,
    /// A fault or a change, such as "100 stall" to stall at block 100; repeat it for several
    #[arg(long = "switch", value_name = "[BLOCK] NAME [VALUE]...")]
    switches: Vec<Switch>,
}

#[derive(Subcommand)]
enum Command {
    /// Throw a switch on a dev chain that is running, and wait until it has taken effect. `mend`
    /// turns faults off again
    #[command(after_long_help = table_of_switches())]
    Switch {
        /// `[BLOCK] NAME [VALUE]...`, such as `stake 1 500`; --help lists them. Put it in quotes if
        /// it has flags of its own
        #[arg(value_name = "SWITCH", required = true)]
        words: Vec<String>,
        /// An address of the dev chain. An endpoint's fault strikes only this one
        #[arg(long, value_name = "URL", default_value = LOCAL, value_parser = address_in_url)]
        endpoint: SocketAddr,
    },
}

fn address_in_url(url: &str) -> Result<SocketAddr, String> {
    let address = url.trim_start_matches("ws://").trim_end_matches('/');
    address
        .replace("localhost:", "127.0.0.1:")
        .parse()
        .map_err(|_| format!("give the endpoint that the dev chain printed, such as {LOCAL}"))
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Setting {
    On,
    Off,
}

fn table_of_switches() -> String {
    table::render(
        ["SWITCH", "EFFECT"],
        Switch::list().into_iter().map(<[String; 2]>::from),
    )
}

impl Arguments {
    fn into_options(self) -> Options {
        let mut chain = scrutineer_devnet::Options::default();
        chain.listen = self.listen;
        chain.block_ms = self.block_ms;
        chain.commit_reveal = self.commit_reveal == Setting::On;
        chain.tempo = self.tempo;
        chain.spec_version = self.spec;
        chain.metadata = self.metadata;
        Options {
            chain,
            fallback: self.fallback,
            wallets: self.wallets,
            switches: self.switches,
        }
    }
}

/// A chain prints the node file's `[chain]` section as soon as it is up, and nothing at its end.
pub(super) async fn devnet(
    arguments: Arguments,
    as_json: bool,
) -> Result<Option<Output>, CommandError> {
    if let Some(Command::Switch { words, endpoint }) = &arguments.command {
        devnet::throw(&words.join(" "), *endpoint).await?;
        let text = "The switch is thrown.".to_owned();
        return Ok(Some(Output::new(json!({"ok": true}), text)));
    }

    devnet::run(arguments.into_options(), |section| print(section, as_json)).await?;
    Ok(None)
}

fn print(section: &ChainSection, as_json: bool) -> anyhow::Result<()> {
    let toml = toml::to_string(&json!({"chain": section}))?;
    let text = format!("# The dev chain is up. For a node file:\n{toml}");
    Output::of(section, text).print(as_json);
    Ok(())
}
