//! Reads one streamed completion from a server that may be hostile. A token counts when its id arrives.

use scrutineer_report::{Arrival, Failure, Reason};

use super::event::{Event, error_message};
use super::shape::Shape;

const EVENT_LIMIT: usize = 1 << 20;
const TEXT_LIMIT_PER_TOKEN: usize = 512;
/// A whole reply may be this much, and more for each token asked for, and a few echoes of the request.
const REPLY_LIMIT: usize = 4 << 20;
const REPLY_LIMIT_PER_TOKEN: usize = 4096;
/// A stream's first event may differ from the rest. Where all differ, no shape is of use.
const MOST_SHAPES: usize = 3;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Expected {
    /// From a candidate: just this many ids.
    Exactly(usize),
    /// From any server: it may stop early, and one that sends no ids is taken at its word.
    AtMost(usize),
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Reply {
    /// Empty where the server sends no ids.
    pub output: Vec<u32>,
    /// Kept only for a candidate.
    pub text: String,
    /// For a candidate: the length of its text so far, after each arrival.
    pub text_lengths: Vec<usize>,
    pub arrivals: Vec<Arrival>,
}

#[derive(Default)]
pub(super) struct Completion {
    most_tokens: usize,
    is_exact: bool,
    bytes_left: usize,
    event_limit: usize,
    /// The line that is not whole yet, and the event's data so far.
    line: Vec<u8>,
    data: Vec<u8>,
    shape: Option<Shape>,
    shapes_taken: usize,
    /// Reused from event to event.
    ids: Vec<u32>,
    reply: Reply,
    text_bytes: usize,
    /// Until an id comes: when each chunk of text came, how many had no text, and the server's own count.
    text_chunks: Vec<u64>,
    empty_chunks: usize,
    usage: Option<u64>,
    is_finished: bool,
}

fn invalid(detail: impl std::fmt::Display) -> Failure {
    Failure::new(Reason::InvalidStream, detail)
}

impl Completion {
    pub fn new(expected: Expected, request_bytes: usize) -> Self {
        let (Expected::Exactly(most_tokens) | Expected::AtMost(most_tokens)) = expected;
        let bytes_left = REPLY_LIMIT + most_tokens * REPLY_LIMIT_PER_TOKEN + 4 * request_bytes;
        // vLLM echoes the prompt's ids in its first event.
        let event_limit = EVENT_LIMIT + request_bytes;
        Self {
            most_tokens,
            event_limit,
            is_exact: matches!(expected, Expected::Exactly(_)),
            bytes_left,
            ..Self::default()
        }
    }

    /// How many have carried tokens so far.
    pub fn chunks(&self) -> usize {
        self.reply.arrivals.len() + self.text_chunks.len()
    }

    /// Framing and comments count too, or a server could keep the reader busy without end.
    pub fn count_bytes(&mut self, bytes: usize) -> Result<(), Failure> {
        let too_long = || invalid("the reply is past the limit of 4 MiB and 4 KiB a token");
        self.bytes_left = self.bytes_left.checked_sub(bytes).ok_or_else(too_long)?;
        Ok(())
    }

    /// Takes the next bytes of the body, which came `micros` after the request.
    pub fn feed(&mut self, mut bytes: &[u8], micros: u64) -> Result<(), Failure> {
        while !bytes.is_empty() {
            let piece;
            (piece, bytes) =
                bytes.split_at(memchr::memchr(b'\n', bytes).map_or(bytes.len(), |end| end + 1));
            if self.data.len() + self.line.len() + piece.len() > self.event_limit {
                return Err(invalid("an event is larger than the limit of 1 MiB"));
            } else if self.line.is_empty() && piece.ends_with(b"\n") {
                self.take_line(piece, micros)?;
                continue;
            }
            self.line.extend_from_slice(piece);
            if piece.ends_with(b"\n") {
                let line = std::mem::take(&mut self.line);
                self.take_line(&line, micros)?;
            }
        }
        Ok(())
    }

    fn take_line(&mut self, line: &[u8], micros: u64) -> Result<(), Failure> {
        if let Some(data) = line.strip_prefix(b"data:") {
            self.data.extend_from_slice(data);
        } else if line.trim_ascii().is_empty() {
            let mut data = std::mem::take(&mut self.data);
            self.take_event(data.trim_ascii(), micros)?;
            data.clear();
            self.data = data;
        }
        Ok(())
    }

    fn take_event(&mut self, data: &[u8], micros: u64) -> Result<(), Failure> {
        if data.is_empty() || data == b"[DONE]" {
            return Ok(());
        }
        if let Some(text) = self
            .shape
            .as_ref()
            .and_then(|shape| shape.read(data, &mut self.ids))
        {
            let ids = std::mem::take(&mut self.ids);
            self.take_ids(&ids, micros)?;
            self.ids = ids;
            return self.take_text(text, micros);
        }
        let malformed =
            |error: &dyn std::error::Error| invalid(format!("an event is malformed: {error}"));
        let text = str::from_utf8(data).map_err(|error| malformed(&error))?;
        let event: Event = serde_json::from_str(text).map_err(|error| malformed(&error))?;
        if event.is_error() {
            return Err(Failure::new(Reason::RequestFailed, error_message(data)));
        }
        if event.is_plain() && self.shapes_taken < MOST_SHAPES {
            (self.shape, self.shapes_taken) = (Shape::of(text), self.shapes_taken + 1);
        }
        self.usage = event
            .usage
            .and_then(|usage| usage.completion_tokens)
            .or(self.usage);
        for choice in event.choices.iter().flatten() {
            self.take_ids(choice.token_ids.as_deref().unwrap_or_default(), micros)?;
            self.take_text(choice.text(), micros)?;
            self.is_finished |= choice.finish_reason.is_some();
        }
        if let (Some(ids), false) = (event.output_ids, self.is_exact) {
            self.take_ids(
                ids.strip_prefix(&self.reply.output[..]).unwrap_or(&ids),
                micros,
            )?;
            self.is_finished |= event
                .meta_info
                .is_some_and(|ending| ending.finish_reason.is_some());
        }
        Ok(())
    }

    fn take_ids(&mut self, ids: &[u32], micros: u64) -> Result<(), Failure> {
        if self.reply.output.len() + ids.len() > self.most_tokens {
            return Err(self.too_many());
        } else if !ids.is_empty() {
            self.reply.arrivals.push(Arrival {
                micros,
                tokens: ids.len() as u32,
            });
            self.reply.output.extend_from_slice(ids);
        }
        Ok(())
    }

    fn take_text(&mut self, text: &str, micros: u64) -> Result<(), Failure> {
        self.text_bytes += text.len();
        if self.text_bytes > self.most_tokens * TEXT_LIMIT_PER_TOKEN {
            return Err(invalid("it sent more text than its tokens can hold"));
        } else if self.is_exact {
            self.reply.text.push_str(text);
            self.reply
                .text_lengths
                .resize(self.reply.arrivals.len(), self.text_bytes);
        } else if text.is_empty() {
            self.empty_chunks += 1;
        } else if self.reply.output.is_empty() {
            self.text_chunks.push(micros);
        }
        if self.text_chunks.len() > self.most_tokens {
            Err(self.too_many())
        } else {
            Ok(())
        }
    }

    fn too_many(&self) -> Failure {
        invalid(format!(
            "it sent more than the {} tokens asked for",
            self.most_tokens
        ))
    }

    /// HTTP 200, `[DONE]` and the engine's own count prove nothing; tokens and a finish reason must be there.
    pub fn finish(mut self) -> Result<Reply, Failure> {
        if self.reply.output.is_empty() {
            self.reply.arrivals = self.arrivals_without_ids();
        }
        let tokens = self
            .reply
            .arrivals
            .iter()
            .map(|arrival| arrival.tokens as usize)
            .sum::<usize>();
        let count = || format!("{tokens} of {} token ids", self.most_tokens);
        if !self.is_finished {
            return Err(Failure::new(
                Reason::RequestFailed,
                format!("the stream broke off after {}", count()),
            ));
        } else if tokens == 0 || (self.is_exact && tokens != self.most_tokens) {
            return Err(invalid(format!("it finished after {}", count())));
        }
        Ok(self.reply)
    }

    /// The server's count, as far as its text could hold it, is spread evenly over the chunks of text.
    fn arrivals_without_ids(&self) -> Vec<Arrival> {
        let (chunks, most) = (
            self.text_chunks.len(),
            self.most_tokens.min(self.text_bytes + self.empty_chunks),
        );
        let tokens = self
            .usage
            .map_or(chunks, |usage| usage.min(most as u64) as usize)
            .max(chunks);
        let share = |place: usize| (tokens * (place + 1) / chunks - tokens * place / chunks) as u32;
        self.text_chunks
            .iter()
            .enumerate()
            .map(|(place, micros)| Arrival {
                micros: *micros,
                tokens: share(place),
            })
            .collect()
    }
}
