//! The node's HTTP server: the API, the pages and the metrics. It only reads the ledger, and has
//! one thread of its own, which yields to all others.
//!
//! To add a route, put its reply in `scrutineer_protocol::api`, write its handler in `api/`, and
//! list that in `api::router`.

mod api;
mod capacity;
mod costs;
mod credit_view;
mod embargo;
mod error;
mod holdups;
mod listener;
mod metrics;
mod pacing;
mod pages;
mod panel_view;
pub(crate) mod progress;
mod recent_pace;
mod remembered;
mod round_view;
mod site;
mod store;
mod submission_view;
mod timestamp;
mod tree_view;
mod uploads;
mod weight_view;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Context;
use pacing::Pacer;
use scrutineer_config::{NodeFile, ServerSettings};
use scrutineer_ledger::Reader;
use site::Site;
use tokio::sync::oneshot;
use uploads::Uploads;

use crate::remote::chain::LiveNode;

const CATCH_UP_EVERY: Duration = Duration::from_millis(250);
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(5);

/// Dropping it stops the server.
pub(crate) struct Server {
    pub address: SocketAddr,
    running: Option<Running>,
}

struct Running {
    stop: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

/// Where the server's ledger comes from.
pub(crate) enum Origin {
    /// A node in this process writes it.
    Daemon {
        ledger: Reader,
        node: Arc<dyn LiveNode>,
    },
    /// Another process writes it, or none does.
    Replica(Reader),
}

impl Server {
    /// `listen` takes the place of the node file's address.
    pub fn start(
        file: &NodeFile,
        listen: Option<SocketAddr>,
        origin: Origin,
    ) -> anyhow::Result<Self> {
        let is_a_replica = matches!(origin, Origin::Replica(_));
        let takes_uploads = file.server.is_some() && !is_a_replica;

        let mut settings: ServerSettings = file.server.clone().unwrap_or_default();
        let wanted = listen.unwrap_or(settings.listen);
        // An upload is answered with a URL on this server, which miners then commit.
        let is_nameless = takes_uploads && settings.url.is_none() && wanted.ip().is_unspecified();
        anyhow::ensure!(
            !is_nameless,
            "{wanted} is every address, so `server.url` must say where miners find it"
        );
        let socket =
            TcpListener::bind(wanted).with_context(|| format!("cannot listen on {wanted}"))?;
        socket.set_nonblocking(true)?;
        // With port 0, the system has only now chosen one.
        let address = socket.local_addr()?;
        settings.listen = address;

        let site = match origin {
            Origin::Daemon { ledger, node } if takes_uploads => {
                let uploads = Uploads::new(file, &ledger, node)?;
                Site::new(file, settings, ledger, Some(uploads))
            }
            Origin::Daemon { ledger, .. } | Origin::Replica(ledger) => {
                Site::new(file, settings, ledger, None)
            }
        };
        let engine_cores = Vec::from_iter(file.docker.engine_cores());
        let running = spawn(socket, Arc::new(site), is_a_replica, engine_cores)?;
        Ok(Self {
            address,
            running: Some(running),
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(running) = self.running.take() {
            // Either fails only if the thread has ended already.
            let _ = running.stop.send(());
            let _ = running.thread.join();
        }
    }
}

/// Starts the server's thread, with a runtime of its own.
fn spawn(
    socket: TcpListener,
    site: Arc<Site>,
    is_a_replica: bool,
    engine_cores: Vec<u16>,
) -> std::io::Result<Running> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(4)
        .build()?;
    let (stop, stopped) = oneshot::channel();
    let thread = std::thread::Builder::new()
        .name("server".into())
        .spawn(move || {
            let pacer = Arc::new(Pacer::for_this_thread(site.clone(), &engine_cores));
            runtime.block_on(serve(socket, &site, pacer, is_a_replica, stopped));
            runtime.shutdown_timeout(SHUTDOWN_LIMIT);
        })?;
    Ok(Running { stop, thread })
}

async fn serve(
    socket: TcpListener,
    site: &Arc<Site>,
    pacer: Arc<Pacer>,
    is_a_replica: bool,
    stopped: oneshot::Receiver<()>,
) {
    let routes = api::routes()
        .merge(pages::routes())
        .with_state(site.clone());
    let Ok(socket) = tokio::net::TcpListener::from_std(socket) else {
        tracing::error!("the server cannot use its socket");
        return;
    };
    let counted = site.clone();
    tokio::spawn(async move { counted.capacity.count_the_gpus().await });

    let requests_per_second = site.settings.requests_per_second;
    tokio::select! {
        () = listener::serve(socket, routes, requests_per_second, pacer.clone()) => {}
        () = pacer.keep_pace() => {}
        () = keep_catching_up(&site.ledger), if is_a_replica => {}
        _ = stopped => {}
    }
}

/// A replica sees another process's writes only when it asks for them. It warns once for each
/// run of failures.
async fn keep_catching_up(replica: &Reader) {
    let mut has_warned = false;
    loop {
        tokio::time::sleep(CATCH_UP_EVERY).await;
        match replica.catch_up() {
            Ok(()) => has_warned = false,
            Err(_) if has_warned => {}
            Err(error) => {
                tracing::warn!("cannot follow the ledger: {error}");
                has_warned = true;
            }
        }
    }
}
