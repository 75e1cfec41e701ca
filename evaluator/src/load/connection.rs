//! One connection, which carries one request at a time.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Poll, ready};
use std::time::{Duration, Instant};

use scrutineer_report::{Failure, Reason};
use tokio::io::{AsyncRead, AsyncWriteExt, ReadBuf};

use super::flood;
use super::response::Response;
use super::stream::Completion;
use super::target::{Socket, Target};
use crate::OrHostFault;

/// Both engines close a connection after five idle seconds.
const IDLE_LIMIT: Duration = Duration::from_secs(2);

// One for all connections, so that it stays in the processor's cache.
thread_local!(static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; 1 << 16]));

pub(super) struct Connection {
    socket: Box<dyn Socket>,
    idle_since: Instant,
    /// It has carried a whole reply, and nothing since.
    is_kept: bool,
}

impl Connection {
    /// The relay accepts whatever the engine does, so no patch can make this fail.
    pub async fn open(target: &Target) -> Result<Self, Failure> {
        Ok(Self {
            socket: target.connect().await.or_host_fault("connect")?,
            idle_since: Instant::now(),
            is_kept: false,
        })
    }

    pub fn is_fresh(&self) -> bool {
        self.idle_since.elapsed() < IDLE_LIMIT
    }

    /// After a failed exchange.
    pub fn was_dropped_while_idle(&self) -> bool {
        self.is_kept
    }

    /// Returns whether the connection can carry another request.
    pub async fn exchange(
        &mut self,
        request: &[u8],
        sent: Instant,
        completion: &mut Completion,
    ) -> Result<bool, Failure> {
        self.socket.write_all(request).await.map_err(broken)?;
        self.socket.flush().await.map_err(broken)?;
        let mut response = Response::default();
        poll_fn(|context| {
            BUFFER.with_borrow_mut(|buffer| {
                while !response.is_over() {
                    let mut read = ReadBuf::new(buffer);
                    let result = ready!(Pin::new(&mut self.socket).poll_read(context, &mut read));
                    let (since_sent, chunks) = (sent.elapsed(), completion.chunks());
                    self.is_kept &= read.filled().is_empty();
                    take(
                        result.map(|()| read.filled()),
                        since_sent,
                        &mut response,
                        completion,
                    )?;
                    flood::count(completion.chunks() - chunks);
                }
                Poll::Ready(Ok::<_, Failure>(()))
            })
        })
        .await?;
        let can_be_kept = response.finish()?;
        (self.is_kept, self.idle_since) = (true, Instant::now());
        Ok(can_be_kept)
    }
}

fn take(
    read: io::Result<&[u8]>,
    since_sent: Duration,
    response: &mut Response,
    completion: &mut Completion,
) -> Result<(), Failure> {
    match read {
        // Many servers end TLS without saying so.
        Err(error) if error.kind() != ErrorKind::UnexpectedEof => Err(broken(error)),
        Err(_) | Ok([]) => response.close(),
        Ok(bytes) => {
            completion.count_bytes(bytes.len())?;
            response.feed(bytes, |body| {
                completion.feed(body, since_sent.as_micros() as u64)
            })
        }
    }
}

fn broken(error: io::Error) -> Failure {
    Failure::new(
        Reason::RequestFailed,
        format!("the connection broke: {error}"),
    )
}
