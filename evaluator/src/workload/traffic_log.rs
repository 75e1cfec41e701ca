//! A log of real traffic, as the stuff of a new campaign: its requests, their lengths, and their
//! split into a public and a held-out pool.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::ControlFlow;
use std::path::Path;

use scrutineer_config::{Digest, Model, Workload};
use tokenizers::Tokenizer;

use super::compose::TOKENS_AROUND_A_TURN;
use super::log_side::Opening;
use super::model_files::read_json;
use super::pool::log::{LoggedAnswer, LoggedRequest, contents_of, read_log};
use super::pool::{Layout, PoolFile, Row};
use super::vocabulary;

/// Only so many requests are tokenized.
const SAMPLE_ROWS: usize = 2000;
/// Every miner downloads the pool. Past either of these, the rest of the log is not read.
const MOST_ROWS: usize = 1_000_000;
const MOST_BYTES: usize = 512 << 20;

pub struct TrafficLog {
    lines: Vec<Line>,
    pub left_out: LeftOut,
    pub lengths: LogLengths,
    /// The kinds of things that the public pool holds, in words.
    pub public_contents: BTreeSet<String>,
}

/// The records that are in neither pool.
#[derive(Debug, Default)]
pub struct LeftOut {
    pub unusable: usize,
    /// Which is the first of those, and why.
    pub first_cause: Option<String>,
    pub repeated: usize,
    /// Whether the log goes on past what a pool may hold.
    pub has_unread_rest: bool,
}

/// In the model's tokens.
#[derive(Debug, Default)]
pub struct LogLengths {
    /// Of a sample's requests, counted as a tier counts them. The shortest first.
    pub inputs: Vec<usize>,
    /// Of those of their answers that the log has. The shortest first.
    pub answers: Vec<usize>,
    /// Of the longest tools and documents of any request. A tier does not count them.
    pub most_tools: usize,
    /// The most that the model takes in a request with its answer, if its configuration says so.
    pub model_context: Option<u64>,
}

/// One of the two pools, as JSONL.
#[derive(Default)]
pub struct LogPart {
    pub text: String,
    pub rows: usize,
}

#[derive(Default)]
pub struct LogSplit {
    pub public: LogPart,
    pub held_out: LogPart,
    /// The most requests that have one first turn, and so must be in one pool.
    pub largest_conversation: usize,
}

struct Line {
    opening: Opening,
    json: String,
}

/// What is kept while the log is read.
#[derive(Default)]
struct Gathered {
    lines: Vec<Line>,
    bytes: usize,
    seen: HashSet<Digest>,
    /// The requests with the lowest hashes, which are a fair sample however the log is ordered.
    sample: BTreeMap<Digest, LoggedRequest>,
    longest_tools: String,
    public_contents: BTreeSet<String>,
    left_out: LeftOut,
}

impl TrafficLog {
    /// `workload` names the log's columns, and `folder` holds the model's tokenizer.
    pub(crate) fn read(
        file: PoolFile,
        workload: &Workload,
        model: &Model,
        folder: &Path,
    ) -> Result<Self, String> {
        let (tokenizer, _) = vocabulary::load(model, folder)?;
        let mut gathered = Gathered::default();
        read_log(file, &Layout::of(workload), |request| gathered.add(request))?;

        let mut lengths = gathered.measure(&tokenizer)?;
        lengths.model_context = model_context(folder);
        Ok(Self {
            lines: gathered.lines,
            left_out: gathered.left_out,
            lengths,
            public_contents: gathered.public_contents,
        })
    }

    /// A later request of a conversation repeats the earlier ones, so each conversation goes whole
    /// into one pool. Otherwise the public pool would show held-out prompts.
    pub fn split(&mut self) -> LogSplit {
        let mut lines = std::mem::take(&mut self.lines);
        lines.sort_by_key(|line| line.opening);

        let mut split = LogSplit::default();
        for line in &lines {
            let part = if line.opening.is_held_out() {
                &mut split.held_out
            } else {
                &mut split.public
            };
            part.text.push_str(&line.json);
            part.text.push('\n');
            part.rows += 1;
        }

        let conversations = lines.chunk_by(|one, other| one.opening == other.opening);
        split.largest_conversation = conversations.map(<[Line]>::len).max().unwrap_or(0);
        split
    }
}

impl Gathered {
    fn add(&mut self, request: Result<LoggedRequest, String>) -> ControlFlow<()> {
        if self.lines.len() >= MOST_ROWS || self.bytes >= MOST_BYTES {
            self.left_out.has_unread_rest = true;
            return ControlFlow::Break(());
        }
        match request {
            Ok(request) => self.keep(request),
            Err(cause) => {
                self.left_out.unusable += 1;
                self.left_out.first_cause.get_or_insert(cause);
            }
        }
        ControlFlow::Continue(())
    }

    fn keep(&mut self, mut request: LoggedRequest) {
        let json = std::mem::take(&mut request.line);
        let hash = Digest::of(&json);
        if !self.seen.insert(hash) {
            self.left_out.repeated += 1;
            return;
        }

        let row = &request.row;
        if row.tools.len() + row.documents.len() > self.longest_tools.len() {
            self.longest_tools = format!("{}{}", row.tools, row.documents);
        }
        let opening = Opening::of(row);
        if !opening.is_held_out() {
            self.public_contents.extend(contents_of(row));
        }
        self.bytes += json.len();
        self.lines.push(Line { opening, json });

        self.sample.insert(hash, request);
        if self.sample.len() > SAMPLE_ROWS {
            self.sample.pop_last();
        }
    }

    fn measure(&self, tokenizer: &Tokenizer) -> Result<LogLengths, String> {
        let mut inputs = Vec::new();
        let mut answers = Vec::new();
        for request in self.sample.values() {
            inputs.push(count_input(tokenizer, &request.row)?);
            match &request.answer {
                Some(LoggedAnswer::Tokens(tokens)) => answers.push(*tokens),
                Some(LoggedAnswer::Text(text)) => answers.push(count(tokenizer, text)?),
                None => {}
            }
        }

        // A request that failed has no answer, whatever the log says of its length.
        answers.retain(|tokens| *tokens > 0);
        inputs.sort_unstable();
        answers.sort_unstable();
        Ok(LogLengths {
            inputs,
            answers,
            most_tools: count(tokenizer, &self.longest_tools)?,
            model_context: None,
        })
    }
}

fn count_input(tokenizer: &Tokenizer, row: &Row) -> Result<usize, String> {
    let mut tokens = count(tokenizer, row.question.text())?;
    for turn in row.history.iter().chain(&row.tool_turns) {
        tokens += count(tokenizer, &turn.as_plain_text())? + TOKENS_AROUND_A_TURN;
    }
    Ok(tokens)
}

fn count(tokenizer: &Tokenizer, text: &str) -> Result<usize, String> {
    let encoding = tokenizer
        .encode_fast(text, false)
        .map_err(|error| format!("cannot tokenize: {error}"))?;
    Ok(encoding.len())
}

fn model_context(folder: &Path) -> Option<u64> {
    let config = read_json(folder, "config.json");
    let key = "max_position_embeddings";
    config["text_config"][key].as_u64().or(config[key].as_u64())
}
