//! Switches that another process throws, at the address of the endpoint that they are meant for.
//!
//! The caller sends one line. The endpoint answers [`HEARD`] at once, and then [`THROWN`] or its
//! reason not to. This is not JSON-RPC, which the faults would cut off, and with which any web page
//! in the user's browser could throw switches.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Lines, Take};
use tokio::net::TcpStream;

use crate::endpoint_state::EndpointState;
use crate::{DevnetError, Switch};

/// No HTTP request begins so.
const OPENING: &str = "!";
const HEARD: &str = "heard";
const THROWN: &str = "thrown";
/// The most that either side reads.
const LIMIT_BYTES: u64 = 64 << 10;
/// A dev chain is heard from at once, so only some other program takes this long.
const PATIENCE: Duration = Duration::from_secs(10);

/// Waits for the connection's first byte, and leaves it unread.
pub(crate) async fn brings_a_switch(socket: &TcpStream) -> bool {
    let mut first = [0u8; OPENING.len()];
    socket.peek(&mut first).await.is_ok() && OPENING.as_bytes() == first.as_slice()
}

/// Throws the switch that the connection brings.
pub(crate) async fn answer(mut socket: TcpStream, endpoint: &EndpointState) -> io::Result<()> {
    let (reader, mut writer) = socket.split();
    let mut lines = BufReader::new(reader.take(LIMIT_BYTES)).lines();
    let line = lines.next_line().await?.unwrap_or_default();
    writer.write_all(format!("{HEARD}\n").as_bytes()).await?;

    let outcome = tokio::select! {
        outcome = parse_and_throw(&line, endpoint) => outcome,
        // A caller that hangs up takes back a switch whose block has not come.
        _ = lines.next_line() => return Ok(()),
    };
    let reply = match outcome {
        Ok(()) => format!("{THROWN}\n"),
        Err(error) => format!("{error}\n"),
    };
    writer.write_all(reply.as_bytes()).await
}

async fn parse_and_throw(line: &str, endpoint: &EndpointState) -> Result<(), DevnetError> {
    let switch: Switch = line.trim_start_matches(OPENING).parse()?;
    endpoint.switch(&switch).await
}

type Replies = Lines<BufReader<Take<TcpStream>>>;

impl Switch {
    /// As [`crate::Endpoint::switch`], on the endpoint that another process serves at `address`.
    pub async fn throw_at(&self, address: SocketAddr) -> Result<(), DevnetError> {
        if !address.ip().is_loopback() {
            return Err(DevnetError::NotLoopback(address));
        }
        let sent = tokio::time::timeout(PATIENCE, self.send(address)).await;
        let Ok(Some(mut replies)) = sent else {
            return Err(DevnetError::NoChain(address));
        };

        // This has no time limit, since the switch may wait for a distant block.
        match replies.next_line().await {
            Ok(Some(reply)) if reply == THROWN => Ok(()),
            Ok(Some(reason)) => Err(DevnetError::Switch(reason)),
            _ => Err(DevnetError::NoChain(address)),
        }
    }

    /// `None` unless a dev chain has heard it.
    async fn send(&self, address: SocketAddr) -> Option<Replies> {
        let mut socket = TcpStream::connect(address).await.ok()?;
        let request = format!("{OPENING}{}\n", self.line);
        socket.write_all(request.as_bytes()).await.ok()?;

        let mut replies = BufReader::new(socket.take(LIMIT_BYTES)).lines();
        let first = replies.next_line().await.ok().flatten()?;
        (first == HEARD).then_some(replies)
    }
}
