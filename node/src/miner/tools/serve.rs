//! `check --serve`: the patched engine on a port of the loopback address, until it is interrupted.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use scrutineer_config::Campaign;
use scrutineer_evaluator::{Listening, SERVED_MODEL_NAME, Tool};
use serde::Serialize;
use tokio::net::TcpListener;
use tokio::sync::oneshot;

use crate::host::hint;
use crate::miner::check::Options;
use crate::miner::rehearsal::Built;

#[derive(Serialize)]
pub(crate) struct Served {
    pub url: String,
    /// The name to give in a request.
    pub model: &'static str,
    /// For a shell. It sends the engine the campaign's traffic, from any folder.
    pub bench_command: String,
}

pub(super) struct Server {
    listener: TcpListener,
    address: SocketAddr,
}

impl Server {
    /// An engine asks for no key and runs unreviewed code, so no other machine may reach it.
    pub async fn bind(port: Option<u16>) -> anyhow::Result<Self> {
        let wanted = SocketAddr::from((Ipv4Addr::LOCALHOST, port.unwrap_or(0)));
        let listener = TcpListener::bind(wanted).await.with_context(|| {
            format!("cannot listen on {wanted}; give another --port, or none for a free one")
        })?;
        let address = listener.local_addr()?;
        Ok(Self { listener, address })
    }

    pub fn describe(&self, options: &Options, campaign: &Campaign) -> Served {
        let url = format!("http://{}", self.address);
        let mut command = format!("scrutineer bench --url {url} --model {SERVED_MODEL_NAME}");

        let choice = &options.campaign;
        if let Some(file) = choice.path() {
            command += &format!(" --campaign {}", hint::word(from_anywhere(file)));
        } else {
            command += &format!(" --campaign {}{}", campaign.id, choice.chain.for_a_hint());
            if let Some(publisher) = choice.publisher {
                command += &format!(" --publisher {publisher}");
            }
        }
        if let Some(folder) = &options.rehearsal.model_dir {
            command += &format!(" --model-dir {}", hint::word(from_anywhere(folder)));
        }

        Served {
            url,
            model: SERVED_MODEL_NAME,
            bench_command: command,
        }
    }

    /// An interruption is how it is meant to end, once the engine is up.
    pub async fn run(
        self,
        built: &Built<'_>,
        mut interrupted: impl Future<Output = ()> + Unpin,
        on_ready: impl FnOnce(),
    ) -> anyhow::Result<()> {
        tracing::info!("starting the patch, to serve it");
        let (ready, until_ready) = oneshot::channel();
        let (stop, until_stopped) = oneshot::channel();
        let mut engine = Box::pin(built.run_patch(Tool::Serve(Listening {
            listener: self.listener,
            ready,
            stop: until_stopped,
        })));

        tokio::select! {
            Ok(()) = until_ready => on_ready(),
            ended = &mut engine => return Ok(ended.map(drop)?),
            () = &mut interrupted => bail!("it was interrupted"),
        }
        tokio::select! {
            ended = &mut engine => return Ok(ended.map(drop)?),
            () = &mut interrupted => {}
        }

        // The start is left to end by itself, so that it saves the engine's log.
        drop(stop);
        engine.await?;
        Ok(())
    }
}

fn from_anywhere(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}
