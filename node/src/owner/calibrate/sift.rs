//! Finds a pool's rows whose answers loop or end early: in a sample first, and in the rest only if
//! that pays.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use anyhow::Context;
use scrutineer_config::Campaign;
use scrutineer_evaluator::{Evaluator, Flaw, Pool, Sift, SiftedRow};
use scrutineer_protocol::words;
use serde::Serialize;

use super::journal::{Entry, Journal};

pub(super) const SAMPLE_ROWS: usize = 1000;
/// A sample with no more flawed rows than this ends the sifting: so few give a patch nothing to
/// gain.
const HARMLESS_FLAWS: usize = 5;
const MOST_ROWS_UNASKED: usize = 200_000;
const REPORT_EVERY: Duration = Duration::from_secs(30);

#[derive(Default, Serialize)]
pub(crate) struct Sifted {
    pub tried: usize,
    pub looping: usize,
    pub ending_early: usize,
    #[serde(skip)]
    pub untried: usize,
}

impl Sifted {
    fn add(&mut self, rows: &[SiftedRow]) {
        self.tried += rows.len();
        self.looping += rows
            .iter()
            .filter(|row| row.flaw == Some(Flaw::Loops))
            .count();
        self.ending_early += rows
            .iter()
            .filter(|row| row.flaw == Some(Flaw::EndsEarly))
            .count();
    }

    pub fn flawed(&self) -> usize {
        self.looping + self.ending_early
    }

    fn is_mostly_flawed(&self) -> bool {
        2 * self.flawed() > self.tried
    }
}

pub(super) fn pools(campaign: &Campaign) -> Vec<Pool> {
    let held_out = campaign.workload.held_out.as_ref().map(|_| Pool::HeldOut);
    [Pool::Public].into_iter().chain(held_out).collect()
}

/// Adds the flawed rows to the campaign's dropped ones. `asked` is a number of rows to try,
/// whatever the sample shows.
pub(super) async fn sift(
    evaluator: &Evaluator,
    journal: &Journal,
    campaign: &mut Campaign,
    asked: Option<usize>,
) -> anyhow::Result<Sifted> {
    // Every pool is sifted on the terms as they were, before any row was dropped.
    let before = campaign.clone();
    let mut all = Sifted::default();
    for pool in pools(&before) {
        let size = evaluator.count_rows(&before, pool).await?;
        let mut sifting = Sifting::new(journal, &before, pool, size, asked);
        sifting.resume();
        sifting.finish(evaluator).await?;

        let Sifted {
            tried,
            looping,
            ending_early,
            ..
        } = sifting.counts;
        anyhow::ensure!(
            !sifting.counts.is_mostly_flawed(),
            "of {tried} rows, {looping} loop and {ending_early} end early; \
             lower `workload.output_tokens`, or use another pool"
        );
        all.add(&sifting.rows);
        all.untried += size - tried;

        let dropped = match (pool, &mut campaign.workload.held_out) {
            (Pool::HeldOut, Some(held_out)) => &mut held_out.dropped_rows,
            _ => &mut campaign.workload.dropped_rows,
        };
        let flawed = sifting.rows.iter().filter(|row| row.flaw.is_some());
        dropped.extend(flawed.map(|sifted| sifted.row));
    }
    Ok(all)
}

/// One pool's progress.
struct Sifting<'a> {
    journal: &'a Journal,
    campaign: &'a Campaign,
    pool: Pool,
    /// The most rows that may be tried.
    most: usize,
    stops_at_a_clean_sample: bool,
    rows: Vec<SiftedRow>,
    counts: Sifted,
}

impl<'a> Sifting<'a> {
    fn new(
        journal: &'a Journal,
        campaign: &'a Campaign,
        pool: Pool,
        size: usize,
        asked: Option<usize>,
    ) -> Self {
        Self {
            journal,
            campaign,
            pool,
            most: asked.unwrap_or(MOST_ROWS_UNASKED).min(size),
            stops_at_a_clean_sample: asked.is_none(),
            rows: Vec::new(),
            counts: Sifted::default(),
        }
    }

    /// The entry of the batch that follows the rows so far.
    fn next_entry(&self) -> Entry {
        let is_held_out = self.pool == Pool::HeldOut;
        self.journal
            .sifted(self.campaign, (is_held_out, self.rows.len()))
    }

    fn add(&mut self, mut batch: Vec<SiftedRow>) {
        // A run that was allowed more rows may have saved it.
        batch.truncate(self.most - self.rows.len());
        self.counts.add(&batch);
        self.rows.extend(batch);
    }

    /// Whether, by the rows so far, the sample will be enough.
    fn may_stop_at_the_sample(&self) -> bool {
        self.stops_at_a_clean_sample && self.counts.flawed() <= HARMLESS_FLAWS
    }

    fn is_done(&self) -> bool {
        let has_the_sample = self.rows.len() >= SAMPLE_ROWS;
        let is_clear_cut = self.may_stop_at_the_sample() || self.counts.is_mostly_flawed();
        self.rows.len() == self.most || (has_the_sample && is_clear_cut)
    }

    /// Adds the batches that an earlier run has saved.
    fn resume(&mut self) {
        while !self.is_done() {
            let batch: Vec<SiftedRow> = self.next_entry().read().unwrap_or_default();
            if batch.is_empty() {
                break;
            }
            self.add(batch);
        }
        if !self.rows.is_empty() {
            tracing::info!(
                "{} sifted rows are kept from an earlier run",
                self.rows.len()
            );
        }
    }

    async fn finish(&mut self, evaluator: &Evaluator) -> anyhow::Result<()> {
        if self.is_done() {
            return Ok(());
        }
        tracing::info!("trying rows of a pool on the baseline");
        let campaign = self.campaign;
        let mut pace = Pace::default();
        let sift = Sift {
            pool: self.pool,
            places: self.rows.len()..self.most,
            on_batch: &mut |batch| self.record(batch, &mut pace),
        };
        evaluator
            .sift(campaign, sift)
            .await
            .context("the baseline failed")
    }

    /// Saves and adds a new batch, and says whether to go on.
    fn record(
        &mut self,
        batch: Vec<SiftedRow>,
        pace: &mut Pace,
    ) -> std::io::Result<ControlFlow<()>> {
        self.next_entry().write(&batch)?;
        self.add(batch);
        if self.is_done() {
            return Ok(ControlFlow::Break(()));
        }

        let goal = if self.may_stop_at_the_sample() {
            self.most.min(SAMPLE_ROWS)
        } else {
            self.most
        };
        pace.report(&self.counts, goal);
        Ok(ControlFlow::Continue(()))
    }
}

/// Measures the pace from the first batch on, so that the engine's start does not count.
#[derive(Default)]
struct Pace {
    /// When the first batch came, and how many rows had been tried by then.
    first_batch: Option<(Instant, usize)>,
    reported_at: Option<Instant>,
}

impl Pace {
    /// Logs the time that is left, unless the pace is not known yet or the last report is recent.
    fn report(&mut self, counts: &Sifted, goal: usize) {
        let tried = counts.tried;
        let (began, tried_then) = *self.first_batch.get_or_insert((Instant::now(), tried));
        let is_too_soon = self
            .reported_at
            .is_some_and(|at| at.elapsed() < REPORT_EVERY);
        if tried == tried_then || is_too_soon {
            return;
        }
        self.reported_at = Some(Instant::now());

        let seconds_a_row = began.elapsed().as_secs_f64() / (tried - tried_then) as f64;
        let seconds_left = seconds_a_row * goal.saturating_sub(tried) as f64;
        let left = words::duration(seconds_left.ceil() as u64);
        let flawed = counts.flawed();
        tracing::info!("{tried} of {goal} rows are sifted, {flawed} flawed; about {left} to go");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many rows of 5,000 are tried, when one in `every` loops.
    fn tried(every: u32, asked: Option<usize>) -> usize {
        let sample = include_str!("../../../../config/tests/format-2.toml");
        let campaign = Campaign::parse(sample, "sample".as_ref()).unwrap();
        let journal = Journal::of(&campaign, "never-written".as_ref());
        let mut sifting = Sifting::new(&journal, &campaign, Pool::Public, 5000, asked);
        let mut rows = (1..).map(|row| SiftedRow {
            row,
            flaw: (row % every == 0).then_some(Flaw::Loops),
        });
        while !sifting.is_done() {
            sifting.add(rows.by_ref().take(100).collect());
        }
        sifting.counts.tried
    }

    #[test]
    fn only_a_sample_with_some_flaws_leads_to_the_whole_pool() {
        assert_eq!(tried(200, None), 1000);
        assert_eq!(tried(100, None), 5000);
        assert_eq!(tried(1, None), 1000, "a useless pool is refused at once");
        assert_eq!(tried(200, Some(2050)), 2050);
        assert_eq!(tried(200, Some(0)), 0);
    }
}
