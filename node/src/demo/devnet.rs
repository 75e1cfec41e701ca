//! `scrutineer devnet`: the dev chain as a tool of its own.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use scrutineer_chain::Keypair;
use scrutineer_config::Drand;
use scrutineer_devnet::{Devnet, DevnetError, NETUID, NEURONS, Switch};
use serde::Serialize;

use crate::host::errors::CommandError;
use crate::host::signals::interruption;
use crate::host::wallet;

pub(crate) struct Options {
    pub chain: scrutineer_devnet::Options,
    /// A second address for the same chain.
    pub fallback: Option<SocketAddr>,
    /// Where to write the neurons' btcli wallets.
    pub wallets: Option<PathBuf>,
    pub switches: Vec<Switch>,
}

/// The `[chain]` of a node file that uses this chain.
#[derive(Serialize)]
pub(crate) struct ChainSection {
    endpoint: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    fallback_endpoints: Vec<String>,
    netuid: u16,
    block_ms: u64,
    drand: Drand,
}

/// Runs the chain until it is interrupted.
pub(crate) async fn run(
    options: Options,
    on_start: impl FnOnce(&ChainSection) -> anyhow::Result<()>,
) -> Result<(), CommandError> {
    let interrupted = interruption()?;
    let block_ms = options.chain.block_ms;
    let devnet = Devnet::start(options.chain).await.map_err(command_error)?;
    let fallback = match options.fallback {
        Some(listen) => Some(devnet.add_endpoint(listen).await.map_err(command_error)?),
        None => None,
    };
    if let Some(folder) = &options.wallets {
        write_wallets(folder).map_err(CommandError::bad_input)?;
    }

    on_start(&ChainSection {
        endpoint: devnet.endpoint(),
        fallback_endpoints: fallback.iter().map(|endpoint| endpoint.url()).collect(),
        netuid: NETUID,
        block_ms,
        drand: Devnet::drand(),
    })?;

    // Once every switch is thrown, only the interruption is left to wait for.
    tokio::select! {
        () = interrupted => Ok(()),
        Err(error) = throw_switches(&devnet, &options.switches) => {
            Err(CommandError::bad_input(error))
        }
    }
}

/// Throws a switch on the chain that another process serves at `address`.
pub(crate) async fn throw(switch: &str, address: SocketAddr) -> Result<(), CommandError> {
    let switch: Switch = switch.parse().map_err(|error: DevnetError| {
        let advice = "`scrutineer devnet switch --help` lists the switches";
        CommandError::bad_input(anyhow!("{error}; {advice}"))
    })?;
    switch.throw_at(address).await.map_err(command_error)
}

fn command_error(error: DevnetError) -> CommandError {
    match error {
        DevnetError::Listen(..) | DevnetError::NoChain(_) => error.into(),
        _ => CommandError::bad_input(error),
    }
}

async fn throw_switches(devnet: &Devnet, switches: &[Switch]) -> anyhow::Result<()> {
    for (number, switch) in (1..).zip(switches) {
        devnet
            .switch(switch)
            .await
            .with_context(|| format!("switch {number}"))?;
        tracing::info!("switch {number} is thrown");
    }
    Ok(())
}

fn write_wallets(folder: &Path) -> anyhow::Result<()> {
    for uri in NEURONS {
        let hotkey = Keypair::from_uri(uri)?;
        let coldkey = Keypair::from_uri(&format!("{uri}//stash"))?;
        let files = [
            ("hotkeys/default", hotkey.to_key_file()),
            ("hotkeys/defaultpub.txt", hotkey.to_public_file()),
            ("coldkey", coldkey.to_key_file()),
            ("coldkeypub.txt", coldkey.to_public_file()),
        ];

        let own_folder = folder.join(uri.trim_start_matches('/').to_lowercase());
        for (name, text) in &files {
            wallet::write_key_file(&own_folder.join(name), text)?;
        }
    }
    Ok(())
}
