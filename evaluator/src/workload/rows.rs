//! The rows of a pool that a campaign draws from, and whether they are enough.

use std::collections::HashSet;
use std::sync::Arc;

use scrutineer_config::{Campaign, Digest, Workload};
use scrutineer_report::{Failure, Job};

use super::pool::{self, Dropped, Layout, MOST_ROWS_NAMED, PoolFile, Row, Table};

/// A patch of 5 MiB holds the answers to 2.5 million tokens, and should hold no more than a tenth
/// of a pool's.
const FEWEST_ANSWER_TOKENS: u64 = 25_000_000;
/// A pool is checked with no tokenizer at hand, so its answers' usual length is reckoned from the
/// bytes of its first rows.
const ROWS_SAMPLED: usize = 1000;
const ANSWER_BYTES_PER_TOKEN: usize = 4;

/// Which of a campaign's prompt pools is meant.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pool {
    Public,
    /// The private pool for timed starts. Where a campaign has none, the public one stands in.
    HeldOut,
}

impl Pool {
    /// The one that the prompt set with this number is drawn from.
    pub(crate) fn of_set(set: u32) -> Self {
        if set >= Job::FIRST_HELD_OUT_SET {
            Self::HeldOut
        } else {
            Self::Public
        }
    }
}

/// What a campaign says of one of its pools.
struct PoolTerms<'a> {
    location: &'a str,
    dropped: Dropped<'a>,
}

impl<'a> PoolTerms<'a> {
    fn of(workload: &'a Workload, pool: Pool) -> Self {
        let (location, numbers) = match (pool, &workload.held_out) {
            (Pool::HeldOut, Some(held_out)) => (&held_out.pool, &held_out.dropped_rows),
            _ => (&workload.pool, &workload.dropped_rows),
        };
        let dropped = Dropped {
            numbers,
            all_unusable: workload.drop_unusable_rows,
        };
        Self { location, dropped }
    }

    /// For a row that could be sent.
    fn drops(&self, table: &Table, number: u32) -> bool {
        let is_blank = table.blank.binary_search(&number).is_ok();
        self.dropped.numbers.contains(&number) || (is_blank && self.dropped.all_unusable)
    }

    fn describe(&self, problem: &str) -> String {
        format!("the prompt pool {}: {problem}", self.location)
    }
}

impl Table {
    pub fn read(campaign: &Campaign, pool: Pool, file: PoolFile) -> Result<Self, Failure> {
        let terms = PoolTerms::of(&campaign.workload, pool);
        pool::read(file, &Layout::of(&campaign.workload), terms.dropped)
            .map_err(|problem| Failure::host(terms.describe(&problem)))
    }

    /// Whether [`Self::read`] would accept the same file and columns for this campaign.
    pub fn suits(&self, campaign: &Campaign, pool: Pool) -> bool {
        let terms = PoolTerms::of(&campaign.workload, pool);
        self.unusable.iter().all(|row| terms.dropped.excuses(*row))
    }
}

/// A pool's rows, less the dropped ones.
pub(crate) struct Rows {
    /// Other campaigns can find it for as long as it is held.
    pub(super) table: Arc<Table>,
    /// Indexes into the table.
    kept: Vec<u32>,
    /// Says that rows or fields were left out, or that a patch could memorise the pool. Only a
    /// campaign of format 1 is warned of the second; a later one is refused.
    pub warning: Option<String>,
}

impl Rows {
    /// As [`Self::of`], for a pool that is not shared.
    pub fn read(campaign: &Campaign, pool: Pool, file: PoolFile) -> Result<Self, Failure> {
        let table = Table::read(campaign, pool, file)?;
        Self::of(campaign, pool, Arc::new(table))
    }

    /// Refuses a pool that has too few rows for one start, or that a patch could memorise.
    pub fn of(campaign: &Campaign, pool: Pool, table: Arc<Table>) -> Result<Self, Failure> {
        let workload = &campaign.workload;
        let terms = PoolTerms::of(workload, pool);
        let kept: Vec<u32> = (0..table.count())
            .filter(|index| !terms.drops(&table, table.number(*index)))
            .map(|index| index as u32)
            .collect();

        let needed = rows_per_start(workload);
        if kept.len() < needed {
            let problem = format!("it has {} rows, and one start needs {needed}", kept.len());
            return Err(Failure::host(terms.describe(&problem)));
        }

        if workload.max_turns.is_some() && !has_a_later_turn(&table, &kept) {
            let problem = "no row has an answer and then another turn, so with \
                           `workload.max_turns` no conversation would return";
            return Err(Failure::host(terms.describe(problem)));
        }

        let weakness = match pool {
            Pool::Public => memorisable(&table, &kept, workload),
            Pool::HeldOut => None,
        };
        if let Some(problem) = weakness.as_ref().filter(|_| campaign.format > 1) {
            return Err(Failure::host(terms.describe(problem)));
        }

        let mut problems = Vec::from_iter(weakness);
        problems.extend(left_out(&table, workload));
        problems.extend(unsent_fields(&table));
        problems.extend(blank_rows(&table, terms.dropped));
        let warning = (!problems.is_empty()).then(|| terms.describe(&problems.join("; ")));
        Ok(Self {
            table,
            kept,
            warning,
        })
    }

    pub fn count(&self) -> usize {
        self.kept.len()
    }

    /// For a check that has no model at hand, and so cannot tell what its chat template leaves out.
    pub fn template_reminder(&self, workload: &Workload) -> Option<String> {
        if !workload.chat || self.table.first_index_with.is_empty() {
            return None;
        }
        let names = Vec::from_iter(self.table.first_index_with.keys().copied());
        Some(format!(
            "the prompt pool has `{}`; run `campaign prompts` to see whether the chat template \
             shows them",
            names.join("` and `")
        ))
    }

    /// `index` is below [`Self::count`].
    pub(super) fn get(&self, index: usize) -> Row {
        self.table.row(self.kept[index] as usize)
    }

    /// Every index, sorted by a hash of its row's own number, so that dropping one row leaves the
    /// others in their order.
    pub(super) fn shuffled(&self, seed: Digest) -> Vec<u32> {
        let prefix = format!("{seed}:row:");
        let hash = |index: u32| {
            let number = self.table.number(self.kept[index as usize] as usize);
            Digest::of(format!("{prefix}{number}"))
        };

        // Whole hashes would take more memory than short rows do, so only ties are given them.
        let mut order: Vec<(u32, u32)> = (0..self.kept.len() as u32)
            .map(|index| (first_bits(hash(index)), index))
            .collect();
        order.sort_unstable();
        for tied in order.chunk_by_mut(|one, other| one.0 == other.0) {
            tied.sort_by_key(|(_, index)| hash(*index));
        }
        order.into_iter().map(|(_, index)| index).collect()
    }
}

/// They sort as the whole hash does.
fn first_bits(hash: Digest) -> u32 {
    let [first, second, third, fourth, ..] = hash.0;
    u32::from_be_bytes([first, second, third, fourth])
}

/// For the timed batches, and one more to warm up.
fn rows_per_start(workload: &Workload) -> usize {
    ((workload.batches + 1) * workload.requests_per_batch) as usize
}

fn has_a_later_turn(table: &Table, kept: &[u32]) -> bool {
    let mut rows = kept.iter().map(|index| table.row(*index as usize));
    rows.any(|row| row.request_lengths().len() > 1)
}

/// Unless the manifest drops them, they are sent all the same. To refuse them would stop a running
/// campaign, and to leave them out would change its prompts.
fn blank_rows(table: &Table, dropped: Dropped) -> Option<String> {
    let mut numbers = table.blank.clone();
    numbers.retain(|number| !dropped.numbers.contains(number));
    if numbers.is_empty() {
        return None;
    }
    let named = Vec::from_iter(numbers.iter().take(MOST_ROWS_NAMED).map(u32::to_string));
    let outcome = if dropped.all_unusable {
        "`drop_unusable_rows` leaves them out"
    } else {
        "mend them, list them in `dropped_rows`, or set `workload.drop_unusable_rows = true`"
    };
    Some(format!(
        "the prompt is empty in {} of its rows (first {}); {outcome}",
        numbers.len(),
        named.join(", ")
    ))
}

/// What a request asks for on average. A trace's prompts are no row's, so its lengths do not count.
fn mean_output_tokens(table: &Table, workload: &Workload) -> u64 {
    let mut lengths: Vec<u32> = Vec::new();
    if workload.answer_lengths {
        for index in 0..table.count().min(ROWS_SAMPLED) {
            let tokens = table.row(index).answer.len() / ANSWER_BYTES_PER_TOKEN;
            lengths.push(workload.output_length_for(tokens));
        }
    } else {
        for (tier, count) in workload.tiers.iter().zip(workload.tier_counts()) {
            let tokens = workload.output_tokens_of(tier);
            lengths.extend(std::iter::repeat_n(tokens, count as usize));
        }
    }

    let total: u64 = lengths.iter().copied().map(u64::from).sum();
    let mean = total.checked_div(lengths.len() as u64);
    mean.unwrap_or(u64::from(workload.output_tokens))
}

/// Says how many rows the campaign drops without naming them, if any.
fn left_out(table: &Table, workload: &Workload) -> Option<String> {
    let cause = table.first_cause.as_ref()?;
    let count = table.unusable.len();
    workload
        .drop_unusable_rows
        .then(|| format!("`drop_unusable_rows` leaves out {count} of its rows; first, {cause}"))
}

/// They are no error, since a field of such a name may mean something else.
fn unsent_fields(table: &Table) -> Option<String> {
    let mut fields = Vec::new();
    for (name, row) in &table.first_row_with_unsent {
        fields.push(format!("`{name}` (first in row {row})"));
    }
    if fields.is_empty() {
        return None;
    }
    Some(format!(
        "no prompt has its {}; to send a text, name it in `workload.column` or \
         `workload.system_column`",
        fields.join(" or ")
    ))
}

/// How many different rows a public pool needs, if no patch is to hold their answers.
pub fn fewest_public_rows(output_tokens: u32) -> u64 {
    FEWEST_ANSWER_TOKENS.div_ceil(u64::from(output_tokens.max(1)))
}

/// Says why a patch could hold the pool's answers, if it could and the campaign does not accept
/// that.
fn memorisable(table: &Table, kept: &[u32], workload: &Workload) -> Option<String> {
    if workload.accept_small_pool {
        return None;
    }
    let needed = FEWEST_ANSWER_TOKENS.div_ceil(mean_output_tokens(table, workload));
    // Dropped rows count, so that a calibration does not turn a pool that passed into one that is
    // refused.
    let last_number = table.number(*kept.last()? as usize);
    let dropped = workload.dropped_rows.range(..last_number).count() as u64;

    let mut contents = HashSet::new();
    for index in kept {
        contents.insert(table.packed_request(*index as usize));
        if contents.len() as u64 + dropped >= needed {
            return None;
        }
    }
    Some(format!(
        "a patch could hold the answers to its {} different rows; give it {needed} rows, \
         or set `workload.accept_small_pool = true`",
        contents.len()
    ))
}
