//! The node's HTTP server: the API, the pages and the metrics. It has one thread of its own, which yields to all others.

mod api;
mod error;
mod listener;
mod metrics;
mod pacing;
mod pages;
pub(crate) mod progress;
mod round_view;
mod site;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Context;
use api::uploads::Uploads;
use pacing::Pacer;
use scrutineer_config::{NodeFile, ServerSettings};
use scrutineer_ledger::Ledger;
use site::Site;
use tokio::sync::oneshot;

use crate::daemon::Daemon;

const CATCH_UP_EVERY: Duration = Duration::from_millis(250);

/// Dropping it stops the server.
pub(crate) struct Server {
    pub address: SocketAddr,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

/// Where the server's ledger comes from.
pub(crate) enum Origin {
    Daemon(Arc<Daemon>),
    /// Another process writes it, or none does.
    Replica(Ledger),
}

impl Server {
    /// `listen` takes the place of the node file's address.
    pub fn start(
        file: &NodeFile,
        listen: Option<SocketAddr>,
        origin: Origin,
    ) -> anyhow::Result<Self> {
        let mut settings: ServerSettings = file.server.clone().unwrap_or_default();
        let wanted = listen.unwrap_or(settings.listen);
        let hands_out_urls = file.server.is_some() && matches!(origin, Origin::Daemon(_));
        let is_nameless = hands_out_urls && settings.url.is_none() && wanted.ip().is_unspecified();
        anyhow::ensure!(
            !is_nameless,
            "{wanted} is every address, so `server.url` must say where miners find it"
        );
        let listener =
            TcpListener::bind(wanted).with_context(|| format!("cannot listen on {wanted}"))?;
        listener.set_nonblocking(true)?;
        settings.listen = listener.local_addr()?;
        let (address, is_a_replica) = (settings.listen, matches!(origin, Origin::Replica(_)));
        let site = Arc::new(match origin {
            Origin::Replica(ledger) => Site::new(file, settings, ledger.into(), None),
            Origin::Daemon(daemon) => {
                let uploads = file
                    .server
                    .as_ref()
                    .map(|_| Uploads::new(file, daemon.clone()))
                    .transpose()?;
                Site::new(file, settings, daemon.ledger.clone(), uploads)
            }
        });

        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(4)
            .build()?;
        let ((stop, stopped), engine_cores) = (
            oneshot::channel(),
            Vec::from_iter(file.docker.engine_cores()),
        );
        let thread = std::thread::Builder::new()
            .name("server".into())
            .spawn(move || {
                let pacer = Arc::new(Pacer::for_this_thread(site.clone(), &engine_cores));
                let (routes, rate) = (
                    api::routes()
                        .merge(pages::routes())
                        .with_state(site.clone()),
                    site.settings.requests_per_second,
                );
                runtime.block_on(async {
                    let Ok(listener) = tokio::net::TcpListener::from_std(listener) else {
                        return tracing::error!("the server cannot use its socket");
                    };
                    tokio::select! {
                        () = listener::serve(listener, routes, rate, pacer.clone()) => {}
                        () = pacer.keep_pace() => {}
                        () = follow(&site.ledger), if is_a_replica => {}
                        _ = stopped => {}
                    }
                });
                runtime.shutdown_timeout(Duration::from_secs(5));
            })?;
        Ok(Self {
            address,
            running: Some((stop, thread)),
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            let _ = (stop.send(()), thread.join());
        }
    }
}

async fn follow(ledger: &Ledger) {
    let mut has_warned = false;
    loop {
        tokio::time::sleep(CATCH_UP_EVERY).await;
        let failure = ledger.catch_up().err();
        failure
            .iter()
            .filter(|_| !has_warned)
            .for_each(|error| tracing::warn!("cannot follow the ledger: {error}"));
        has_warned = failure.is_some();
    }
}
