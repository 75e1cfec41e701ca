//! Reads one streamed completion from a server that may be hostile. A token counts when its id arrives.

use scrutineer_config::printable;
use scrutineer_report::{Arrival, Failure, Reason, RequestSample, Sequence};
use serde::Deserialize;

const EVENT_LIMIT: usize = 1 << 20;
const TEXT_LIMIT_PER_TOKEN: usize = 512;

#[derive(Deserialize)]
struct Event {
    #[serde(default)]
    choices: Vec<Choice>,
    error: Option<serde_json::Value>,
    /// SGLang's errors are flat.
    message: Option<serde_json::Value>,
}

#[derive(Deserialize)]
struct Choice {
    text: Option<String>,
    token_ids: Option<Vec<u32>>,
    finish_reason: Option<String>,
}

#[derive(Default)]
pub(super) struct Completion {
    expected_tokens: usize,
    line: Vec<u8>,
    data: Vec<u8>,
    output: Vec<u32>,
    text: String,
    arrivals: Vec<Arrival>,
    is_finished: bool,
}

fn invalid(detail: impl std::fmt::Display) -> Failure {
    Failure::new(Reason::InvalidStream, detail)
}

impl Completion {
    pub fn new(expected_tokens: usize) -> Self {
        Self { expected_tokens, ..Self::default() }
    }

    /// Takes the next bytes of the body, which came `micros` after the request.
    pub fn feed(&mut self, bytes: &[u8], micros: u64) -> Result<(), Failure> {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            if self.data.len() + self.line.len() + piece.len() > EVENT_LIMIT {
                return Err(invalid("an event is larger than the limit of 1 MiB"));
            }
            self.line.extend_from_slice(piece);
            if !piece.ends_with(b"\n") {
                continue;
            }
            if let Some(data) = self.line.strip_prefix(b"data:") {
                self.data.extend_from_slice(data);
            } else if self.line.trim_ascii().is_empty() {
                let data = std::mem::take(&mut self.data);
                self.take_event(data.trim_ascii(), micros)?;
            }
            self.line.clear();
        }
        Ok(())
    }

    fn take_event(&mut self, data: &[u8], micros: u64) -> Result<(), Failure> {
        if data.is_empty() || data == b"[DONE]" {
            return Ok(());
        }
        let event: Event =
            serde_json::from_slice(data).map_err(|error| invalid(format!("an event is malformed: {error}")))?;
        if let Some(error) = event.error.or(event.message) {
            let message = error["message"].as_str().map_or_else(|| error.to_string(), str::to_owned);
            return Err(Failure::new(Reason::RequestFailed, printable(&message, 300)));
        }
        for choice in event.choices {
            let ids = choice.token_ids.unwrap_or_default();
            self.text.push_str(&choice.text.unwrap_or_default());
            self.is_finished |= choice.finish_reason.is_some();
            if self.output.len() + ids.len() > self.expected_tokens {
                return Err(invalid(format!("it sent more than the {} tokens asked for", self.expected_tokens)));
            } else if self.text.len() > self.expected_tokens * TEXT_LIMIT_PER_TOKEN {
                return Err(invalid("it sent more text than its tokens can hold"));
            } else if !ids.is_empty() {
                self.arrivals.push(Arrival { micros, tokens: ids.len() as u32 });
                self.output.extend(ids);
            }
        }
        Ok(())
    }

    /// HTTP 200, `[DONE]` and the engine's own count prove nothing; the ids and a finish reason must be there.
    pub fn finish(self, prompt: Vec<u32>) -> Result<(RequestSample, String), Failure> {
        let count = format!("{} of {} token ids", self.output.len(), self.expected_tokens);
        if !self.is_finished {
            return Err(Failure::new(Reason::RequestFailed, format!("the stream broke off after {count}")));
        } else if self.output.len() != self.expected_tokens {
            return Err(invalid(format!("it finished after {count}")));
        }
        Ok((RequestSample { sequence: Sequence { prompt, output: self.output }, arrivals: self.arrivals }, self.text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::recording;

    fn read(body: &[u8], tokens: usize, piece: usize) -> Result<(RequestSample, String), Failure> {
        let mut completion = Completion::new(tokens);
        body.chunks(piece).try_for_each(|bytes| completion.feed(bytes, 0))?;
        completion.finish(Vec::new())
    }

    #[test]
    fn recordings_read_the_same_however_they_are_split() {
        for (name, chunks, text) in [
            (
                "vllm/completions-stream-speculative",
                &[1, 5, 5, 1][..],
                " three four five six one two three four five six one two",
            ),
            ("vllm/completions-stream-utf8", &[1; 7], "🦀🦀"),
            ("sglang/completions-stream-utf8", &[1; 7], "🦀🦀"),
        ] {
            let (body, tokens) = (recording(name), chunks.iter().sum::<u32>() as usize);
            let whole = read(&body, tokens, body.len()).unwrap();
            assert_eq!(whole.0.arrivals.iter().map(|arrival| arrival.tokens).collect::<Vec<_>>(), chunks, "{name}");
            assert_eq!(whole.1.trim_end_matches('\u{fffd}'), text, "{name}");
            assert_eq!(read(&body, tokens, 1).unwrap(), whole, "{name}");
        }
    }

    #[test]
    fn an_error_event_under_http_200_fails_the_request() {
        let failure = read(&recording("vllm/error-midstream"), 20, 64).unwrap_err();
        assert_eq!(failure.reason, Reason::RequestFailed);
        assert!(failure.detail.starts_with("EngineCore encountered an issue"));
    }

    #[test]
    fn a_stream_without_a_finish_reason_has_failed_whatever_it_delivered() {
        for body in [&b"data: [DONE]\n\n"[..], b"data: {\"choices\":[{\"token_ids\":[5]}]}\n\n"] {
            assert_eq!(read(body, 1, 64).unwrap_err().reason, Reason::RequestFailed);
        }
    }

    #[test]
    fn comments_and_empty_chunks_do_not_start_the_clock() {
        let mut completion = Completion::new(1);
        completion
            .feed(b": keep-alive\r\n\r\ndata: {\"choices\":[{\"text\":\"\",\"token_ids\":[]}]}\r\n\r\n", 10)
            .unwrap();
        completion
            .feed(b"data: {\"choices\":[{\"token_ids\":[5],\"finish_reason\":\"length\"}]}\r\n\r\n", 500)
            .unwrap();
        assert_eq!(completion.finish(Vec::new()).unwrap().0.arrivals, [Arrival { micros: 500, tokens: 1 }]);
    }

    #[test]
    fn short_long_and_endless_streams_are_refused() {
        let body = recording("vllm/completions-stream-speculative");
        for (body, tokens, detail) in [
            (&body[..], 13, "after 12 of 13"),
            (&body, 11, "more than the 11"),
            (b"data: {\"choices\":[{\"token_ids\":[-1]}]}\n\n", 1, "malformed"),
            (&vec![b'x'; 2 << 20], 1, "1 MiB"),
            (&b"data: x\n".repeat(1 << 19), 1, "1 MiB"),
        ] {
            let failure = read(body, tokens, 4096).unwrap_err();
            assert!(failure.reason == Reason::InvalidStream && failure.detail.contains(detail), "{failure}");
        }
    }
}
