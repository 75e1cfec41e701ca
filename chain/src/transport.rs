//! The WebSocket under the JSON-RPC client.
//!
//! jsonrpsee's own transport drops the headers of a refused handshake, and with them how long to
//! wait.

use std::sync::{Arc, OnceLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::io::{BufReader, BufWriter};
use jsonrpsee::core::client::{ReceivedMessage, TransportReceiverT, TransportSenderT};
use reqwest::header::{CONNECTION, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE};
use reqwest::{Response, StatusCode, Upgraded, Url};
use soketto::Incoming;
use soketto::connection::{Builder, Error as FrameError, Mode};
use tokio::time::Instant;
use tokio_util::compat::{Compat, TokioAsyncReadCompatExt};

use crate::budget::Budget;
use crate::error::describe;
use crate::{ChainError, Refusal};

const REPLY_LIMIT_BYTES: usize = 32 << 20;

type Stream = BufReader<BufWriter<Compat<Upgraded>>>;

pub(crate) struct Sender(soketto::Sender<Stream>);

pub(crate) struct Receiver {
    frames: soketto::Receiver<Stream>,
    budget: Arc<Budget>,
    /// Set if the endpoint refuses us by closing the socket.
    pub closed_by: Arc<OnceLock<Refusal>>,
}

pub(crate) async fn connect(
    url: &str,
    budget: Arc<Budget>,
) -> Result<(Sender, Receiver), ChainError> {
    let url = http_url(url)
        .ok_or_else(|| ChainError::Unreachable("the endpoint is no WebSocket URL".into()))?;
    let response = ask_for_upgrade(url).await.map_err(unreachable)?;
    let status = response.status();
    if let Some(refusal) = Refusal::at_handshake(status, response.headers()) {
        return Err(ChainError::RateLimited(refusal));
    }
    if status != StatusCode::SWITCHING_PROTOCOLS {
        return Err(ChainError::Unreachable(format!(
            "the endpoint answers HTTP {status}"
        )));
    }

    let stream = response.upgrade().await.map_err(unreachable)?;
    let stream = BufReader::new(BufWriter::new(stream.compat()));
    let mut builder = Builder::new(stream, Mode::Client);
    builder.set_max_message_size(REPLY_LIMIT_BYTES);
    builder.set_max_frame_size(REPLY_LIMIT_BYTES);
    let (sender, frames) = builder.finish();

    let receiver = Receiver {
        frames,
        budget,
        closed_by: Arc::default(),
    };
    Ok((Sender(sender), receiver))
}

/// The URL at which the handshake is made, which is an HTTP request.
fn http_url(url: &str) -> Option<Url> {
    let mut url = Url::parse(url).ok()?;
    let scheme = match url.scheme() {
        "ws" => "http",
        "wss" => "https",
        _ => return None,
    };
    url.set_scheme(scheme).ok()?;
    Some(url)
}

async fn ask_for_upgrade(url: Url) -> reqwest::Result<Response> {
    // A proxy for the web is rarely meant for the chain, which is often on this host.
    let client = reqwest::Client::builder().no_proxy().http1_only().build()?;
    let key = BASE64_STANDARD.encode(rand::random::<[u8; 16]>());
    client
        .get(url)
        .header(CONNECTION, "Upgrade")
        .header(UPGRADE, "websocket")
        .header(SEC_WEBSOCKET_VERSION, "13")
        .header(SEC_WEBSOCKET_KEY, key)
        .send()
        .await
}

/// Names the innermost cause, and never the URL, which may hold a key.
fn unreachable(error: reqwest::Error) -> ChainError {
    let error = error.without_url();
    let mut cause: &dyn std::error::Error = &error;
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    ChainError::Unreachable(describe(cause))
}

impl TransportSenderT for Sender {
    type Error = FrameError;

    async fn send(&mut self, message: String) -> Result<(), FrameError> {
        self.0.send_text_owned(message).await?;
        self.0.flush().await
    }

    async fn close(&mut self) -> Result<(), FrameError> {
        self.0.close().await
    }
}

impl TransportReceiverT for Receiver {
    type Error = FrameError;

    async fn receive(&mut self) -> Result<ReceivedMessage, FrameError> {
        let mut message = Vec::new();
        match self.frames.receive(&mut message).await? {
            Incoming::Data(_) => Ok(ReceivedMessage::Bytes(message)),
            Incoming::Pong(_) => Ok(ReceivedMessage::Pong),
            Incoming::Closed(reason) => {
                let description = reason.descr.unwrap_or_default();
                if let Some(refusal) = Refusal::at_close(reason.code, &description) {
                    self.budget.refused(Instant::now(), &refusal);
                    self.closed_by.get_or_init(|| refusal);
                }
                Err(FrameError::Closed)
            }
        }
    }
}
