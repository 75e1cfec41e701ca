//! Reads a trace in Mooncake's format: when each request came, how long it and its answer were, and
//! which blocks of its prompt other requests had too. It holds no text.

use std::collections::HashMap;
use std::time::Duration;

use scrutineer_config::{Trace, Workload, redacted};
use scrutineer_report::Failure;
use serde::de::DeserializeOwned;
use serde_json::{Number, Value};

use super::pool::{self, PoolFile};

/// A request's own text is this many times shorter than a block, so that it displaces little of a
/// prefix that was shared.
const OWN_TEXTS_PER_BLOCK: u32 = 4;

/// With any of these, aiperf sends other requests than a line's lengths and hashes describe.
const UNREPLAYABLE_FIELDS: [&str; 5] = ["session_id", "delay", "text_input", "messages", "payload"];

/// One line of the file.
struct Line {
    timestamp_ms: f64,
    input_length: u32,
    output_length: Option<u32>,
    hash_ids: Option<Vec<Number>>,
}

impl Line {
    /// Each field is read by itself, so that an error can name it.
    fn parse(json: &str) -> Result<Self, String> {
        let mut record: Value =
            serde_json::from_str(json).map_err(|error| format!("is not JSON: {error}"))?;
        for name in UNREPLAYABLE_FIELDS {
            if !record[name].is_null() {
                return Err(format!(
                    "has `{name}`, and only `timestamp`, `input_length`, `output_length` and \
                     `hash_ids` can be replayed"
                ));
            }
        }
        for name in ["input_length", "output_length"] {
            // pandas writes a column with a gap in it as floats.
            if let Some(length) = record[name].as_f64().filter(|length| length.fract() == 0.0) {
                record[name] = Value::from(length as i64);
            }
        }
        Ok(Self {
            timestamp_ms: field(&record, "timestamp", "a number of milliseconds")?,
            input_length: field(&record, "input_length", "a whole number of tokens")?,
            output_length: field(&record, "output_length", "a whole number of tokens")?,
            hash_ids: field(&record, "hash_ids", "a list of numbers")?,
        })
    }
}

fn field<T: DeserializeOwned>(record: &Value, name: &str, kind: &str) -> Result<T, String> {
    serde_json::from_value(record[name].clone())
        .map_err(|_| format!("has no `{name}` that is {kind}"))
}

/// One request of a trace, within the workload's limits on lengths.
pub(super) struct RecordedRequest {
    /// Since the first of its batch.
    pub due: Duration,
    pub input_tokens: u32,
    pub output_tokens: u32,
    /// Enough to cover its input. Blocks with the same number have the same text.
    pub blocks: Vec<usize>,
}

/// The first requests of a trace, as many as one start sends.
///
/// Every start replays the same ones. Another stretch could be many times as busy, and the limits
/// on a patch's time come from the baseline's earlier starts.
pub(crate) struct Recording {
    requests: Vec<RecordedRequest>,
    block_tokens: u32,
    /// Says how many requests do not have their recorded lengths, if any.
    pub warning: Option<String>,
}

impl Recording {
    pub fn read(workload: &Workload, trace: &Trace, file: PoolFile) -> Result<Self, Failure> {
        let describe = |problem: &str| format!("the trace {}: {problem}", redacted(&trace.file));
        let needed = ((workload.batches + 1) * workload.requests_per_batch) as usize;

        let mut reader = Reader::new(workload, trace);
        pool::read_records(file, needed, |json| reader.add(json))
            .map_err(|problem| Failure::host(describe(&problem)))?;
        let count = reader.requests.len();
        if count < needed {
            let problem = format!("it has {count} requests, and one start needs {needed}");
            return Err(Failure::host(describe(&problem)));
        }

        let departures = reader.departures();
        let warning = (!departures.is_empty()).then(|| describe(&departures.join("; ")));
        Ok(Self {
            requests: reader.requests,
            block_tokens: trace.block_tokens,
            warning,
        })
    }

    /// `number` counts on through all the starts of a seed.
    pub(super) fn request(&self, number: usize) -> &RecordedRequest {
        &self.requests[number % self.requests.len()]
    }

    pub(super) fn block_tokens(&self) -> usize {
        self.block_tokens as usize
    }

    /// The length of the text at a request's end, which no other request has.
    pub(super) fn own_tokens(&self, request: &RecordedRequest) -> u32 {
        (request.input_tokens / OWN_TEXTS_PER_BLOCK).clamp(1, self.most_own_tokens())
    }

    pub(super) fn most_own_tokens(&self) -> u32 {
        self.block_tokens / OWN_TEXTS_PER_BLOCK
    }

    pub(super) fn mean_output_tokens(&self) -> u32 {
        let lengths = self.requests.iter().map(|request| request.output_tokens);
        let total: u64 = lengths.map(u64::from).sum();
        (total / self.requests.len() as u64) as u32
    }
}

/// Takes a trace's lines in their order.
struct Reader<'a> {
    workload: &'a Workload,
    trace: &'a Trace,
    requests: Vec<RecordedRequest>,
    /// A hash may have any sign and size, so each gets a number.
    numbers_of_hashes: HashMap<String, usize>,
    /// With those that have no hash.
    blocks_seen: usize,
    batch_began_ms: f64,
    latest_ms: f64,
    input_tokens: u64,
    changed_requests: usize,
    without_output_length: usize,
}

impl<'a> Reader<'a> {
    fn new(workload: &'a Workload, trace: &'a Trace) -> Self {
        Self {
            workload,
            trace,
            requests: Vec::new(),
            numbers_of_hashes: HashMap::new(),
            blocks_seen: 0,
            batch_began_ms: 0.0,
            latest_ms: f64::NEG_INFINITY,
            input_tokens: 0,
            changed_requests: 0,
            without_output_length: 0,
        }
    }

    /// An error lacks its subject, such as "line 3", which the caller puts before it.
    fn add(&mut self, json: &str) -> Result<(), String> {
        let line = Line::parse(json)?;
        self.check_hash_count(&line)?;

        let due = self.note_arrival(line.timestamp_ms)?;
        let most_input_tokens = self.workload.max_input_tokens.unwrap_or(u32::MAX);
        let input_tokens = line.input_length.min(most_input_tokens);
        let output_length = line.output_length.unwrap_or(self.workload.output_tokens);
        let output_tokens = self.workload.output_length_for(output_length as usize);
        if input_tokens != line.input_length || output_tokens != output_length {
            self.changed_requests += 1;
        }
        if line.output_length.is_none() {
            self.without_output_length += 1;
        }
        self.count_input(input_tokens)?;

        let hashes = line.hash_ids.unwrap_or_default();
        let block_count = input_tokens.div_ceil(self.trace.block_tokens) as usize;
        let blocks = (0..block_count)
            .map(|place| self.number_block(hashes.get(place)))
            .collect();
        self.requests.push(RecordedRequest {
            due,
            input_tokens,
            output_tokens,
            blocks,
        });
        Ok(())
    }

    /// Where the replay is not what was recorded.
    fn departures(&self) -> Vec<String> {
        let count = self.requests.len();
        let mut departures = Vec::new();
        if self.changed_requests > 0 {
            departures.push(format!(
                "`max_input_tokens`, `output_tokens` or `min_output_tokens` changes the lengths of \
                 {} of the {count} requests that are replayed",
                self.changed_requests
            ));
        }
        if self.without_output_length > 0 {
            departures.push(format!(
                "there is no `output_length` in {} of the {count} requests that are replayed, so \
                 each of those asks for `output_tokens`",
                self.without_output_length
            ));
        }
        departures
    }

    /// It may be off by one, since some exporters hash only whole blocks.
    fn check_hash_count(&self, line: &Line) -> Result<(), String> {
        let hashes = line.hash_ids.as_ref().map_or(0, Vec::len);
        let block_tokens = self.trace.block_tokens;
        let blocks = line.input_length.div_ceil(block_tokens) as usize;
        if hashes == 0 || hashes.abs_diff(blocks) <= 1 {
            return Ok(());
        }
        Err(format!(
            "has {hashes} `hash_ids` for {} tokens, which make {blocks} blocks of {block_tokens}; \
             set `workload.trace.block_tokens` to the size that it was recorded with",
            line.input_length
        ))
    }

    /// Returns how long after the first of its batch the next request is due.
    fn note_arrival(&mut self, timestamp_ms: f64) -> Result<Duration, String> {
        if timestamp_ms < self.latest_ms {
            return Err("is earlier than the one before it; sort the trace by `timestamp`".into());
        }
        self.latest_ms = timestamp_ms;
        let batch_size = self.workload.requests_per_batch as usize;
        if self.requests.len().is_multiple_of(batch_size) {
            self.batch_began_ms = timestamp_ms;
        }

        let due_ms = (timestamp_ms - self.batch_began_ms) / self.trace.speed;
        let limit_s = Trace::LONGEST_BATCH_S;
        if due_ms > f64::from(limit_s) * 1000.0 {
            return Err(format!(
                "comes over {limit_s} s after the first of its batch; a `timestamp` is in \
                 milliseconds, and `workload.trace.speed` replays them faster"
            ));
        }
        Ok(Duration::from_micros((due_ms * 1000.0) as u64))
    }

    fn count_input(&mut self, tokens: u32) -> Result<(), String> {
        self.input_tokens += u64::from(tokens);
        let limit = Workload::MAX_INPUT_TOKENS_PER_START;
        if self.input_tokens > limit {
            return Err(format!(
                "takes a start past the limit of {limit} input tokens; replay fewer requests, or \
                 lower `workload.max_input_tokens`"
            ));
        }
        Ok(())
    }

    /// A block with no hash is like no other.
    fn number_block(&mut self, hash: Option<&Number>) -> usize {
        let unused = self.blocks_seen;
        self.blocks_seen += 1;
        match hash {
            Some(hash) => *self
                .numbers_of_hashes
                .entry(hash.to_string())
                .or_insert(unused),
            None => unused,
        }
    }
}
