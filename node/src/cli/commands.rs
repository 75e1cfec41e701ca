//! The commands that are short enough to share a file.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use scrutineer_chain::Commitment;
use scrutineer_config::NodeFile;
use scrutineer_ledger::Ledger;
use serde_json::{Value, json};

use crate::host::errors::CommandError;
use super::{Output, table};
use crate::host::signals::interruption;
use crate::daemon::{Daemon, Signing, StartError};
use crate::host::wallet;
use crate::server::{Origin, Server};

pub(super) async fn run(
    config: &Path,
    listen: Option<SocketAddr>,
    dry_run: bool,
) -> Result<Output, CommandError> {
    let file = NodeFile::load(config).map_err(CommandError::bad_input)?;
    let daemon: Arc<Daemon> = Daemon::open(
        &file,
        if dry_run {
            Signing::DryRun
        } else {
            Signing::On
        },
    )
    .await
    .map_err(|error: StartError| {
        if error.is_bad_input() {
            CommandError::bad_input(error)
        } else {
            error.into()
        }
    })?;
    let server = match Server::start(&file, listen, Origin::Daemon(daemon.clone())) {
        // Nobody asked for this address, and another node on the host may have it.
        Err(error) if listen.is_none() && file.server.is_none() => {
            tracing::warn!("the pages and the API are not served: {error:#}; set `server.listen`");
            None
        }
        outcome => Some(outcome?),
    };
    server
        .iter()
        .for_each(|server| tracing::info!("serving http://{}", server.address));
    daemon.run(interruption()?).await?;
    drop(server);
    let cursor = daemon.ledger.cursor()?.unwrap_or_default();
    Ok(Output::new(
        json!({"next_block": cursor}),
        format!("Stopped. The next start goes on from block {cursor}."),
    ))
}

/// Prints the address as soon as it listens.
pub(super) async fn serve(
    config: &Path,
    listen: Option<SocketAddr>,
    as_json: bool,
) -> Result<(), CommandError> {
    let (file, interrupted) = (
        NodeFile::load(config).map_err(CommandError::bad_input)?,
        interruption()?,
    );
    let scratch = scrutineer_config::private::scratch()?;
    let server = Server::start(
        &file,
        listen,
        Origin::Replica(Ledger::open_replica(&file.data_dir, scratch.path())?),
    )?;
    let url = format!("http://{}", server.address);
    Output::new(json!({"url": url}), format!("Serving {url}")).print(as_json);
    interrupted.await;
    Ok(())
}

pub(super) fn identity(config: &Path) -> Result<Output, CommandError> {
    let entry = validator_entry(&NodeFile::load(config).map_err(CommandError::bad_input)?)?;
    let text = format!(
        "# For the campaign's manifest:\n{}",
        toml::to_string(&json!({"validators": [entry]}))?
    );
    Ok(Output::new(entry, text))
}


pub(super) fn completions(shell: clap_complete::Shell) -> Output {
    let mut script = Vec::new();
    clap_complete::generate(
        shell,
        &mut <super::Arguments as clap::CommandFactory>::command(),
        "scrutineer",
        &mut script,
    );
    let script = String::from_utf8_lossy(&script);
    Output::new(json!({"script": script}), script.into())
}

pub(super) fn decode_commitment(payload: &str) -> Result<Output, CommandError> {
    let commitment = Commitment::decode(payload.as_bytes()).map_err(CommandError::bad_input)?;
    let fields = [
        ("campaign_id", json!(commitment.campaign_id)),
        ("baseline_commit", json!(commitment.baseline_commit)),
        ("patch_hash", json!(commitment.patch_hash)),
        ("retrieval_url", json!(commitment.retrieval_url)),
        (
            "payment_block",
            json!(commitment.payment.map(|payment| payment.block)),
        ),
        (
            "payment_tx",
            json!(commitment.payment.map(|payment| payment.extrinsic)),
        ),
    ];
    let given = fields.iter().filter(|(_, value)| !value.is_null());
    let rows = given.map(|(name, value)| {
        [
            name.to_string(),
            value.as_str().map_or_else(|| value.to_string(), Into::into),
        ]
    });
    let text = table::render(["FIELD", "VALUE"], rows);
    Ok(Output::new(fields.into_iter().collect(), text))
}
