//! `scrutineer campaign init --log`: a workload that is like a log of real traffic, with a public
//! and a held-out pool that are made from it.

mod lengths;
#[cfg(test)]
mod tests;

use std::path::Path;

use anyhow::{Context, anyhow, bail};
use scrutineer_config::{Campaign, Column, Digest, Tier, Workload, durable};
use scrutineer_evaluator::{
    HELD_OUT_PART, LeftOut, LogLengths, LogPart, LogSplit, NewPool, PreviewError, Settings,
    TrafficLog, fewest_public_rows, preview, read_traffic_log,
};
use serde::Serialize;

use super::draft::Draft;
use super::overrides::{self, Override, is_given};
use crate::host::errors::CommandError;
use crate::runner::workbench;

/// The keys that say which rows the pools have.
const KEYS_OF_THE_POOLS: [&str; 4] = [
    "workload.pool",
    "workload.pool_hash",
    "workload.held_out",
    "workload.dropped_rows",
];
/// Each of these gives inputs their lengths in another way than tiers do.
const KEYS_IN_PLACE_OF_TIERS: [&str; 3] = [
    "workload.max_input_tokens",
    "workload.max_turns",
    "workload.trace",
];

/// What a log has given, besides the terms that are in the draft.
pub(super) struct FromLog {
    split: LogSplit,
    column: Option<Column>,
    system_column: Option<String>,
    public_contents: Vec<String>,
    /// The length that the engine must allow a request with its answer.
    pub context_tokens: u64,
    pub problems: Vec<String>,
}

/// What was made of a log.
#[derive(Serialize)]
pub(crate) struct LogSummary {
    /// Where the log holds its prompts. The owner must see it, since its texts become public.
    pub column: Option<Column>,
    /// The same for its system prompts, if they lie apart.
    pub system_column: Option<String>,
    /// The kinds of things that the public pool holds, in words.
    pub public_contents: Vec<String>,
    pub pool: String,
    pub pool_rows: usize,
    pub held_out: String,
    pub held_out_rows: usize,
    pub tiers: Vec<Tier>,
    pub output_tokens: u32,
}

impl FromLog {
    /// Fits the draft's workload to the log. The draft must name the model and the log's columns.
    pub async fn derive(
        draft: &mut Draft,
        log: &NewPool,
        settings: &Settings,
        given: &[Override],
    ) -> Result<Self, CommandError> {
        if let Some(key) = KEYS_OF_THE_POOLS.iter().find(|key| is_given(given, key)) {
            return Err(CommandError::bad_input(anyhow!(
                "--log makes the pools, so --set cannot give `{key}`; use --pool for one of your own"
            )));
        }
        // The workload can be read only once it has a hash. The pools' own come later.
        draft.set("workload.pool_hash", log.hash)?;
        overrides::apply(draft, given, "workload.")?;
        let workload = draft.section("workload").map_err(CommandError::bad_input)?;
        let model = draft.section("model").map_err(CommandError::bad_input)?;

        let traffic = read_traffic_log(settings, log, workload, model)
            .await
            .map_err(workbench::preview_error)?;
        Self::fit(draft, traffic, given).map_err(CommandError::bad_input)
    }

    fn fit(draft: &mut Draft, mut traffic: TrafficLog, given: &[Override]) -> anyhow::Result<Self> {
        let mut problems = describe_left_out(&traffic.left_out);
        let unfitted: Workload = draft.section("workload")?;
        let split = traffic.split();
        check_sizes(&split, &unfitted, &problems)?;

        let measured = &traffic.lengths;
        problems.extend(set_output_tokens(draft, measured, given)?);
        problems.extend(set_tiers(draft, measured, given)?);

        let workload: Workload = draft.section("workload")?;
        let request_s = lengths::request_s(measured, &workload);
        draft.set("time_limits.request_s", request_s)?;

        let fewest = fewest_public_rows(*workload.output_lengths().start());
        let is_small = (split.public.rows as u64) < fewest;
        if is_small && !is_given(given, "workload.accept_small_pool") {
            draft.set("workload.accept_small_pool", true)?;
            problems.push(format!(
                "a patch could hold the answers to a public pool of under {fewest} rows; \
                 `accept_small_pool` is set, since only the held-out pool decides a race"
            ));
        }
        Ok(Self {
            split,
            column: unfitted.column,
            system_column: unfitted.system_column,
            public_contents: traffic.public_contents.iter().cloned().collect(),
            context_tokens: lengths::context_tokens(measured, &workload),
            problems,
        })
    }

    /// Writes the pools beside the manifest, and then the manifest. The columns that the owner
    /// has named are the log's, so they give way to the pools'.
    pub fn save(&self, draft: &mut Draft, manifest: &Path) -> Result<Campaign, CommandError> {
        let public = PoolFile::of("pool", &self.split.public);
        let held_out = PoolFile::of("held-out", &self.split.held_out);
        for (table, file) in [("workload", &public), ("workload.held_out", &held_out)] {
            draft.set(&format!("{table}.pool"), &file.name)?;
            draft.set(&format!("{table}.pool_hash"), file.hash)?;
        }
        draft.set("workload.column", "messages")?;
        draft.remove("workload.system_column")?;
        draft.remove("workload.answer_column")?;

        let campaign = draft.campaign(manifest)?;
        for file in [public, held_out] {
            let path = campaign.resolve(&file.name);
            durable::write(&path, file.text.as_bytes())
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        draft.save(manifest)
    }

    pub fn summary(&self, workload: &Workload) -> LogSummary {
        let held_out = workload.held_out.as_ref();
        LogSummary {
            column: self.column.clone(),
            system_column: self.system_column.clone(),
            public_contents: self.public_contents.clone(),
            pool: workload.pool.clone(),
            pool_rows: self.split.public.rows,
            held_out: held_out.map(|it| it.pool.clone()).unwrap_or_default(),
            held_out_rows: self.split.held_out.rows,
            tiers: workload.tiers.clone(),
            output_tokens: workload.output_tokens,
        }
    }
}

/// It is named for its hash, so it never replaces the pool of another campaign.
struct PoolFile<'a> {
    name: String,
    hash: Digest,
    text: &'a str,
}

impl<'a> PoolFile<'a> {
    fn of(kind: &str, part: &'a LogPart) -> Self {
        let hash = Digest::of(&part.text);
        Self {
            name: format!("{kind}-{:.12}.jsonl", hash.hex()),
            hash,
            text: &part.text,
        }
    }
}

/// Makes a batch of requests as a start would, and returns what stood in the way.
pub(super) async fn try_a_batch(settings: &Settings, campaign: &Campaign) -> Vec<String> {
    let workload = &campaign.workload;
    let count = workload.requests_per_batch as usize;
    match preview(settings, campaign, None, workload.pool_hash, count).await {
        Ok(shown) => shown.warnings,
        Err(PreviewError::BadInput(failure) | PreviewError::Download(failure)) => {
            vec![failure.detail]
        }
    }
}

fn describe_left_out(left_out: &LeftOut) -> Vec<String> {
    let mut problems = Vec::new();
    if let Some(cause) = &left_out.first_cause {
        let count = left_out.unusable;
        problems.push(format!(
            "{count} row(s) of the log cannot be used, and are left out; first, {cause}"
        ));
    }
    if left_out.repeated > 0 {
        let count = left_out.repeated;
        problems.push(format!(
            "{count} row(s) repeat an earlier request, and are left out"
        ));
    }
    if left_out.has_unread_rest {
        problems.push("the log is larger than a pool needs, so its end is left out".to_owned());
    }
    problems
}

/// `problems` say where the log's other rows have gone.
fn check_sizes(split: &LogSplit, workload: &Workload, problems: &[String]) -> anyhow::Result<()> {
    let batches = workload.batches as usize + 1;
    let rows_per_start = batches.saturating_mul(workload.requests_per_batch as usize);
    // A calibration may drop half of a pool's rows.
    let fewest = rows_per_start.saturating_mul(2).max(1);
    if split.public.rows.min(split.held_out.rows) >= fewest {
        return Ok(());
    }

    let held_out = split.held_out.rows;
    let rows = split.public.rows + held_out;
    let mut reasons = vec![format!(
        "the log has {rows} different request(s), of which {held_out} are held out, and each of \
         the two pools needs {fewest}; nothing was written: one conversation in {HELD_OUT_PART} is \
         held out, always the same ones, so that no later campaign publishes them"
    )];
    let together = split.largest_conversation;
    if together > 1 && together > rows / 2 {
        reasons.push(format!(
            "{together} requests begin with the same turn of the user's, and so are in one pool: \
             if that is an example in a preamble, move the preamble to a system message"
        ));
    }
    reasons.extend_from_slice(problems);
    bail!(
        "{}; give a log of over {} requests, or make a start smaller, as with \
         --set workload.batches=2",
        reasons.join("; "),
        fewest.saturating_mul(HELD_OUT_PART)
    )
}

/// Returns any problem.
fn set_output_tokens(
    draft: &mut Draft,
    measured: &LogLengths,
    given: &[Override],
) -> anyhow::Result<Option<String>> {
    let key = "workload.output_tokens";
    if is_given(given, key) {
        return Ok(None);
    }
    let workload: Workload = draft.section("workload")?;
    let Some(tokens) = lengths::output_tokens(measured, &workload) else {
        return Ok(Some(format!(
            "the log has no answers and no `usage.completion_tokens`, so a request asks for {} \
             tokens; --set {key}=N changes that",
            workload.output_tokens
        )));
    };
    draft.set(key, tokens)?;
    Ok(None)
}

/// Returns any problem.
fn set_tiers(
    draft: &mut Draft,
    measured: &LogLengths,
    given: &[Override],
) -> anyhow::Result<Option<String>> {
    if KEYS_IN_PLACE_OF_TIERS
        .iter()
        .any(|key| is_given(given, key))
    {
        return Ok(None);
    }
    draft.remove("workload.max_input_tokens")?;
    if is_given(given, "workload.tiers") {
        return Ok(None);
    }

    let workload: Workload = draft.section("workload")?;
    let longest = lengths::longest_input(measured, &workload)?;
    let inputs = &measured.inputs;
    let tiers = lengths::tiers(inputs, longest, workload.requests_per_batch);
    draft.set("workload.tiers", tiers)?;

    let too_long = inputs.iter().filter(|tokens| **tokens > longest).count();
    let sampled = inputs.len();
    Ok((too_long > 0).then(|| {
        format!(
            "{too_long} of {sampled} sampled requests are past the {longest} tokens that the model \
             has room for, and count as that long"
        )
    }))
}
