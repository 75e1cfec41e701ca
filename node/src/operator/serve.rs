//! `scrutineer serve`: the pages and the API alone, on a ledger that another process may write.

use std::net::SocketAddr;
use std::path::Path;

use scrutineer_config::private;
use scrutineer_ledger::Reader;
use serde::Serialize;

use super::load_node_file;
use crate::host::errors::CommandError;
use crate::host::signals::interruption;
use crate::server::{Origin, Server};

#[derive(Serialize)]
pub(crate) struct Serving {
    pub url: String,
}

/// Serves until it is interrupted.
pub(crate) async fn serve(
    config: &Path,
    listen: Option<SocketAddr>,
    on_listening: impl FnOnce(&Serving),
) -> Result<(), CommandError> {
    let file = load_node_file(config)?;
    let interrupted = interruption()?;

    let scratch = private::scratch()?;
    let replica = Reader::open_replica(&file.data_dir, scratch.path())?;
    let server = Server::start(&file, listen, Origin::Replica(replica))?;
    on_listening(&Serving {
        url: format!("http://{}", server.address),
    });

    interrupted.await;
    Ok(())
}
