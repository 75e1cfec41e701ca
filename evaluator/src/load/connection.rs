//! One connection, which carries one request at a time.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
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

    /// Whether it has been idle so briefly that the server will not have closed it.
    pub fn is_fresh(&self) -> bool {
        self.idle_since.elapsed() < IDLE_LIMIT
    }

    /// After a failed exchange: whether this was a kept connection on which no byte of the reply
    /// came.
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
                self.poll_response(context, buffer, sent, &mut response, completion)
            })
        })
        .await?;

        let can_be_kept = response.finish()?;
        self.is_kept = true;
        self.idle_since = Instant::now();
        Ok(can_be_kept)
    }

    /// Reads until the response is over or the socket has nothing more for now.
    fn poll_response(
        &mut self,
        context: &mut Context<'_>,
        buffer: &mut [u8],
        sent: Instant,
        response: &mut Response,
        completion: &mut Completion,
    ) -> Poll<Result<(), Failure>> {
        while !response.is_over() {
            let mut read = ReadBuf::new(buffer);
            let result = ready!(Pin::new(&mut self.socket).poll_read(context, &mut read));
            // These bytes are stamped before they are parsed.
            let since_sent = sent.elapsed();
            self.is_kept &= read.filled().is_empty();

            let chunks_before = completion.chunks();
            take_read(
                result.map(|()| read.filled()),
                since_sent,
                response,
                completion,
            )?;
            flood::count(completion.chunks() - chunks_before);
        }
        Poll::Ready(Ok(()))
    }
}

/// Passes what one read gave through the HTTP framing to the completion.
fn take_read(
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
