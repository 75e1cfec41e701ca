//! Made-up requests and gaps in the shape of `examples/vllm-h200`, and their size in format 1.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use scrutineer_report::{Arrival, Measurements, Report, RequestSample, Sequence};
use scrutineer_weights::{Step, abridged};
use serde_json::json;

pub const BATCHES: u32 = 6;
pub const REQUESTS_PER_BATCH: u32 = 64;
pub const OUTPUT_TOKENS: u32 = 256;
const REQUESTS: usize = (BATCHES * REQUESTS_PER_BATCH) as usize;
/// Each has the shared prefix and its tier's text.
const PROMPT_TOKENS: [usize; 4] = [1024 + 512, 1024 + 512, 1024 + 512, 1024 + 4096];
const VOCABULARY: f64 = 151_643.0;

/// Each start is packed and judged by itself, so it gains nothing from the others that are like it.
const PROMPT_SETS: u64 = 4;
/// Past this many in a round, format 1 abridged its prompts.
const FORMAT_1_PROMPT_TOKENS: usize = 1 << 24;

pub struct Samples(Vec<PromptSet>);

/// The answers to one set of prompts.
struct PromptSet {
    /// Their prompts are abridged already, as the node's would be in any round of this size.
    requests: Vec<RequestSample>,
    gaps: Vec<Vec<f64>>,
    format_1: Format1Bytes,
}

#[derive(Default)]
struct Format1Bytes {
    whole: usize,
    abridged: usize,
    /// It had small made-up ids for held-out prompts and their outputs.
    held_out: usize,
    gaps: usize,
}

impl Samples {
    pub fn new() -> Self {
        Self((0..PROMPT_SETS).map(PromptSet::draw).collect())
    }

    fn of(&self, step: &Step) -> &PromptSet {
        &self.0[step.prompt_set.unwrap_or(0) as usize % self.0.len()]
    }

    /// Replaces a start's requests and gaps, and keeps its batches' times.
    pub fn fill(&self, step: &Step, measured: &mut Measurements) {
        let set = self.of(step);
        let by_batch = set.requests.chunks(REQUESTS_PER_BATCH as usize);
        for (batch, requests) in measured.batches.iter_mut().zip(by_batch) {
            batch.requests = requests.to_vec();
        }
        measured.gaps = vec![set.gaps.clone(); step.verify.len()];
    }

    /// What release 819258e would write for the requests and gaps of these starts.
    pub fn bytes_in_format_1(&self, steps: &[Step], reports: &[Report]) -> usize {
        let with_reports = steps.iter().zip(reports);
        let finished = with_reports.filter_map(|(step, report)| report.is_ok().then_some(step));
        let finished = Vec::from_iter(finished);

        let timed = finished.iter().filter(|step| step.prompt_set.is_some());
        let tokens_per_start = REQUESTS / PROMPT_TOKENS.len() * PROMPT_TOKENS.iter().sum::<usize>();
        let abridges = timed.count() * tokens_per_start > FORMAT_1_PROMPT_TOKENS;

        let mut total = 0;
        for step in finished {
            let bytes = &self.of(step).format_1;
            total += bytes.gaps * step.verify.len();
            total += match step.prompt_set {
                None => 0,
                Some(_) if step.is_held_out() => bytes.held_out,
                Some(_) if abridges => bytes.abridged,
                Some(_) => bytes.whole,
            };
        }
        total
    }
}

impl PromptSet {
    fn draw(seed: u64) -> Self {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let made_up = Sequence {
            prompt: Vec::new(),
            output: (0..OUTPUT_TOKENS).collect(),
        };

        let mut format_1 = Format1Bytes::default();
        let mut requests = Vec::new();
        for prompt_tokens in PROMPT_TOKENS.into_iter().cycle().take(REQUESTS) {
            let whole = draw_sequence(rng, prompt_tokens);
            let sequence = abridged(&whole);
            let arrivals = draw_arrivals(rng);
            format_1.whole += bytes_as_json(&whole, &arrivals);
            format_1.abridged += bytes_as_json(&sequence, &arrivals);
            format_1.held_out += bytes_as_json(&made_up, &arrivals);
            requests.push(RequestSample { sequence, arrivals });
        }

        let gaps = Vec::from_iter((0..REQUESTS).map(|_| draw_gaps(rng)));
        format_1.gaps = json!(gaps).to_string().len();
        Self {
            requests,
            gaps,
            format_1,
        }
    }
}

fn bytes_as_json(sequence: &Sequence, arrivals: &[Arrival]) -> usize {
    let arrivals = Vec::from_iter(arrivals.iter().map(|it| (it.micros, it.tokens)));
    let request =
        json!({"prompt": sequence.prompt, "output": sequence.output, "arrivals": arrivals});
    request.to_string().len()
}

/// By Zipf's law, since a tokenizer gives its lower ids to the more common tokens.
fn draw_token(rng: &mut ChaCha8Rng) -> u32 {
    let log_of_id: f64 = rng.gen_range(10.0_f64.ln()..VOCABULARY.ln());
    log_of_id.exp() as u32
}

/// About a quarter of the output is phrases from the prompt.
fn draw_sequence(rng: &mut ChaCha8Rng, prompt_tokens: usize) -> Sequence {
    let prompt = Vec::from_iter((0..prompt_tokens).map(|_| draw_token(rng)));
    let mut output = Vec::new();
    while output.len() < OUTPUT_TOKENS as usize {
        if rng.gen_bool(0.04) {
            let length: usize = rng.gen_range(4..=12);
            let from: usize = rng.gen_range(0..prompt_tokens - length);
            output.extend_from_slice(&prompt[from..from + length]);
        } else {
            output.push(draw_token(rng));
        }
    }
    output.truncate(OUTPUT_TOKENS as usize);
    Sequence { prompt, output }
}

/// Steps of 6 to 10 ms. Some wait for another request's prefill, and a few share a chunk.
fn draw_arrivals(rng: &mut ChaCha8Rng) -> Vec<Arrival> {
    let mut arrivals = Vec::new();
    let mut micros: u64 = rng.gen_range(30_000..600_000);
    let mut left = OUTPUT_TOKENS;
    while left > 0 {
        let tokens = if rng.gen_bool(0.01) { left.min(2) } else { 1 };
        arrivals.push(Arrival { micros, tokens });
        left -= tokens;

        let wait: u64 = if rng.gen_bool(0.06) {
            rng.gen_range(17_000..45_000)
        } else {
            rng.gen_range(6_000..10_000)
        };
        micros += wait;
    }
    arrivals
}

/// As in the recording of an honest bf16 engine in `weights/fixtures/`, 3% are not zero.
fn draw_gaps(rng: &mut ChaCha8Rng) -> Vec<f64> {
    let mut gaps = vec![0.0_f64; OUTPUT_TOKENS as usize];
    for gap in &mut gaps {
        if rng.gen_bool(0.03) {
            *gap = rng.gen_range(0.0..0.12);
        }
    }
    gaps
}
