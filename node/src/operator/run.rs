//! `scrutineer run`: the daemon and its server, until they are interrupted.

use std::net::SocketAddr;
use std::path::PathBuf;

use scrutineer_config::{BlockNumber, NodeFile};
use serde::Serialize;

use super::load_node_file;
use crate::daemon::{Daemon, Signing};
use crate::host::errors::CommandError;
use crate::host::signals::interruption;
use crate::server::{Origin, Server};

pub(crate) struct Options {
    pub config: PathBuf,
    /// It takes the place of the node file's address.
    pub listen: Option<SocketAddr>,
    pub dry_run: bool,
}

#[derive(Serialize)]
pub(crate) struct Stopped {
    /// Where the next start goes on.
    pub next_block: BlockNumber,
}

pub(crate) async fn run(options: &Options) -> Result<Stopped, CommandError> {
    let file = load_node_file(&options.config)?;
    let signing = if options.dry_run {
        Signing::DryRun
    } else {
        Signing::On
    };
    let daemon = match Daemon::open(&file, signing).await {
        Err(error) if error.is_bad_input() => return Err(CommandError::bad_input(error)),
        outcome => outcome?,
    };

    let origin = Origin::Daemon {
        ledger: daemon.ledger(),
        node: daemon.live_node(),
    };
    let server = start_server(&file, options.listen, origin)?;
    daemon.run(interruption()?).await?;
    drop(server);

    let next_block = daemon.ledger().cursor()?.unwrap_or_default();
    Ok(Stopped { next_block })
}

fn start_server(
    file: &NodeFile,
    listen: Option<SocketAddr>,
    origin: Origin,
) -> anyhow::Result<Option<Server>> {
    let is_asked_for = listen.is_some() || file.server.is_some();
    match Server::start(file, listen, origin) {
        Ok(server) => {
            tracing::info!("serving http://{}", server.address);
            Ok(Some(server))
        }
        Err(error) if is_asked_for => Err(error),
        // Another node on the host may have the default address.
        Err(error) => {
            tracing::warn!("the pages and the API are not served: {error:#}; set `server.listen`");
            Ok(None)
        }
    }
}
