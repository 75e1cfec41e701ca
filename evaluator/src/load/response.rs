//! Takes the framing off an HTTP/1.1 response, however its bytes are split.

use httparse::Status;
use scrutineer_report::{Failure, Reason};

use super::event::error_message;

/// For the head, a chunk's size line, and what is kept of an error's body.
const LIMIT: usize = 1 << 16;

/// What the next bytes of the response are.
#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Head,
    /// With this many bytes to come.
    Body(u64),
    /// A body of no stated length.
    UntilClosed,
    ChunkSize,
    /// With this many bytes to come.
    Chunk(u64),
    /// The line break after a chunk.
    ChunkEnd,
    Trailers,
    Over,
}

#[derive(Default)]
pub(super) struct Response {
    state: State,
    /// The head or line that is not whole yet.
    unfinished: Vec<u8>,
    status: u16,
    keeps_alive: bool,
    error_body: Vec<u8>,
}

fn malformed(what: impl std::fmt::Display) -> Failure {
    Failure::new(
        Reason::InvalidStream,
        format!("the reply is not HTTP: {what}"),
    )
}

impl Response {
    pub fn is_over(&self) -> bool {
        self.state == State::Over
    }

    /// Hands the body of a successful response to `take`.
    pub fn feed(
        &mut self,
        mut bytes: &[u8],
        mut take: impl FnMut(&[u8]) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        while !bytes.is_empty() {
            let length = match self.state {
                // A connection with bytes after its response is not used again.
                State::Over => {
                    self.keeps_alive = false;
                    break;
                }
                State::UntilClosed => bytes.len(),
                State::Body(left) | State::Chunk(left) => left.min(bytes.len() as u64) as usize,
                _ => memchr::memchr(b'\n', bytes).map_or(bytes.len(), |end| end + 1),
            };
            let (piece, rest) = bytes.split_at(length);
            bytes = rest;

            self.state = match self.state {
                State::UntilClosed => State::UntilClosed,
                State::Body(left) if left == length as u64 => State::Over,
                State::Body(left) => State::Body(left - length as u64),
                State::Chunk(left) if left == length as u64 => State::ChunkEnd,
                State::Chunk(left) => State::Chunk(left - length as u64),
                _ => {
                    self.take_framing(piece)?;
                    continue;
                }
            };

            if self.is_success() {
                take(piece)?;
            } else if self.error_body.len() < LIMIT {
                self.error_body.extend_from_slice(piece);
            } else {
                self.state = State::Over;
            }
        }
        Ok(())
    }

    /// `piece` goes no further than the end of a line.
    fn take_framing(&mut self, piece: &[u8]) -> Result<(), Failure> {
        self.unfinished.extend_from_slice(piece);
        let text = &self.unfinished[..];
        if text.len() > LIMIT {
            return Err(malformed(
                "its head or a line of its framing is past the limit of 64 KiB",
            ));
        }
        if !piece.ends_with(b"\n") {
            return Ok(());
        }

        let is_blank = matches!(text, b"\r\n" | b"\n");
        self.state = match self.state {
            State::Head if !text.starts_with(b"HTTP/1.") => {
                return Err(malformed("it has no status line"));
            }
            State::Head if text.ends_with(b"\n\r\n") || text.ends_with(b"\n\n") => {
                self.read_head()?
            }
            State::Head => return Ok(()),
            State::ChunkSize => match httparse::parse_chunk_size(text) {
                Ok(Status::Complete((_, 0))) => State::Trailers,
                Ok(Status::Complete((_, size))) => State::Chunk(size),
                _ => return Err(malformed("a chunk has no size")),
            },
            State::ChunkEnd if is_blank => State::ChunkSize,
            State::ChunkEnd => return Err(malformed("a chunk is longer than its size")),
            _ if is_blank => State::Over,
            trailers => trailers,
        };
        self.unfinished.clear();
        Ok(())
    }

    /// Notes the status and whether the connection stays open, and returns what follows the head.
    fn read_head(&mut self) -> Result<State, Failure> {
        let mut headers = [httparse::EMPTY_HEADER; 100];
        let mut head = httparse::Response::new(&mut headers);
        head.parse(&self.unfinished).map_err(malformed)?;

        self.status = head.code.unwrap_or_default();
        let is_http_1_1 = head.version == Some(1);
        let will_close = header(&head, "connection").is_some_and(|value| value.contains("close"));
        self.keeps_alive = is_http_1_1 && !will_close;

        match self.status {
            // An interim response: the real head is still to come.
            100..200 => Ok(State::Head),
            // These never have a body.
            204 | 304 => Ok(State::Over),
            _ => start_of_body(&head),
        }
    }

    fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// The server has closed the connection. Whether the stream was whole is for its reader to say.
    pub fn close(&mut self) -> Result<(), Failure> {
        if self.state == State::Head {
            return Err(Failure::new(
                Reason::RequestFailed,
                "the connection closed before any reply",
            ));
        }
        self.keeps_alive = false;
        self.state = State::Over;
        Ok(())
    }

    /// Returns whether the connection stays open.
    pub fn finish(self) -> Result<bool, Failure> {
        if self.is_success() {
            return Ok(self.keeps_alive);
        }
        let refusal = format!("HTTP {}: {}", self.status, error_message(&self.error_body));
        Err(Failure::new(Reason::RequestFailed, refusal))
    }
}

fn start_of_body(head: &httparse::Response<'_, '_>) -> Result<State, Failure> {
    if header(head, "transfer-encoding").is_some_and(|encoding| encoding == "chunked") {
        return Ok(State::ChunkSize);
    }
    let Some(length) = header(head, "content-length") else {
        return Ok(State::UntilClosed);
    };
    match length.parse::<u64>() {
        Ok(0) => Ok(State::Over),
        Ok(length) => Ok(State::Body(length)),
        Err(_) => Err(malformed("its length is not a number")),
    }
}

/// The value of the first header with this name, trimmed and in lower case.
fn header(head: &httparse::Response<'_, '_>, name: &str) -> Option<String> {
    let found = head
        .headers
        .iter()
        .find(|header| header.name.eq_ignore_ascii_case(name))?;
    let value = String::from_utf8_lossy(found.value);
    Some(value.trim().to_ascii_lowercase())
}
