//! Takes the framing off an HTTP/1.1 response, however its bytes are split.

use httparse::Status;
use scrutineer_report::{Failure, Reason};

use super::event::error_message;

/// For the head, a chunk's size line, and what is kept of an error's body.
const LIMIT: usize = 1 << 16;

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Head,
    /// With this many bytes to come.
    Body(u64),
    UntilClosed,
    ChunkSize,
    Chunk(u64),
    ChunkEnd,
    Trailers,
    Over,
}

#[derive(Default)]
pub(super) struct Response {
    place: Place,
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
        self.place == Place::Over
    }

    /// Hands the body of a successful response to `take`.
    pub fn feed(
        &mut self,
        mut bytes: &[u8],
        mut take: impl FnMut(&[u8]) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        while !bytes.is_empty() {
            let length = match self.place {
                Place::Over => {
                    self.keeps_alive = false;
                    break;
                }
                Place::UntilClosed => bytes.len(),
                Place::Body(left) | Place::Chunk(left) => left.min(bytes.len() as u64) as usize,
                _ => memchr::memchr(b'\n', bytes).map_or(bytes.len(), |end| end + 1),
            };
            let piece;
            (piece, bytes) = bytes.split_at(length);
            self.place = match self.place {
                Place::UntilClosed => Place::UntilClosed,
                Place::Body(left) if left == length as u64 => Place::Over,
                Place::Body(left) => Place::Body(left - length as u64),
                Place::Chunk(left) if left == length as u64 => Place::ChunkEnd,
                Place::Chunk(left) => Place::Chunk(left - length as u64),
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
                self.place = Place::Over;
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
        } else if !piece.ends_with(b"\n") {
            return Ok(());
        }
        let is_blank = matches!(text, b"\r\n" | b"\n");
        self.place = match self.place {
            Place::Head if !text.starts_with(b"HTTP/1.") => {
                return Err(malformed("it has no status line"));
            }
            Place::Head if text.ends_with(b"\n\r\n") || text.ends_with(b"\n\n") => {
                self.read_head()?
            }
            Place::Head => return Ok(()),
            Place::ChunkSize => match httparse::parse_chunk_size(text) {
                Ok(Status::Complete((_, 0))) => Place::Trailers,
                Ok(Status::Complete((_, size))) => Place::Chunk(size),
                _ => return Err(malformed("a chunk has no size")),
            },
            Place::ChunkEnd if is_blank => Place::ChunkSize,
            Place::ChunkEnd => return Err(malformed("a chunk is longer than its size")),
            _ if is_blank => Place::Over,
            trailers => trailers,
        };
        self.unfinished.clear();
        Ok(())
    }

    fn read_head(&mut self) -> Result<Place, Failure> {
        let mut headers = [httparse::EMPTY_HEADER; 100];
        let mut head = httparse::Response::new(&mut headers);
        head.parse(&self.unfinished).map_err(malformed)?;
        let header = |name: &str| {
            let header = head
                .headers
                .iter()
                .find(|header| header.name.eq_ignore_ascii_case(name))?;
            Some(
                String::from_utf8_lossy(header.value)
                    .trim()
                    .to_ascii_lowercase(),
            )
        };
        self.status = head.code.unwrap_or_default();
        self.keeps_alive = head.version == Some(1)
            && header("connection").is_none_or(|value| !value.contains("close"));
        Ok(
            match (
                self.status,
                header("transfer-encoding"),
                header("content-length"),
            ) {
                (100..200, ..) => Place::Head,
                (204 | 304, ..) => Place::Over,
                (_, Some(encoding), _) if encoding == "chunked" => Place::ChunkSize,
                (_, _, Some(length)) => match length
                    .parse()
                    .map_err(|_| malformed("its length is not a number"))?
                {
                    0 => Place::Over,
                    length => Place::Body(length),
                },
                _ => Place::UntilClosed,
            },
        )
    }

    fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// The server has closed the connection. Whether the stream was whole is for its reader to say.
    pub fn close(&mut self) -> Result<(), Failure> {
        if self.place == Place::Head {
            return Err(Failure::new(
                Reason::RequestFailed,
                "the connection closed before any reply",
            ));
        }
        (self.keeps_alive, self.place) = (false, Place::Over);
        Ok(())
    }

    /// Returns whether the connection stays open.
    pub fn finish(self) -> Result<bool, Failure> {
        let refusal = || format!("HTTP {}: {}", self.status, error_message(&self.error_body));
        if self.is_success() {
            Ok(self.keeps_alive)
        } else {
            Err(Failure::new(Reason::RequestFailed, refusal()))
        }
    }
}
