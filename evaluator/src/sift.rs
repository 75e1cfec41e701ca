//! Puts a pool's rows to an engine, a batch at a time, to find those whose answers loop or end
//! early.

use std::ops::{ControlFlow, Range};

use scrutineer_config::Campaign;
use scrutineer_report::Failure;
use serde::{Deserialize, Serialize};

use crate::OrHostFault;
use crate::engine::EngineClient;
use crate::workload::{Flaw, Pool, PromptBatch, Prompts};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct SiftedRow {
    /// Its number in the pool's file.
    pub row: u32,
    pub flaw: Option<Flaw>,
}

/// Takes each batch as it is answered, and says whether to go on.
pub type OnBatch<'a> = dyn FnMut(Vec<SiftedRow>) -> std::io::Result<ControlFlow<()>> + Send + 'a;

/// Which rows to try, and who is told the results.
pub struct Sift<'a> {
    pub pool: Pool,
    /// Places in one fixed shuffle of the pool, so that any beginning is a fair sample.
    pub places: Range<usize>,
    pub on_batch: &'a mut OnBatch<'a>,
}

impl<'a> Sift<'a> {
    /// A mutable borrow of a trait object does not shorten by itself, as it must to sit beside a
    /// start's other borrows.
    pub(crate) fn reborrowed<'b>(self) -> Sift<'b>
    where
        'a: 'b,
    {
        Sift {
            pool: self.pool,
            places: self.places,
            on_batch: self.on_batch,
        }
    }

    pub(crate) async fn run(
        self,
        client: &EngineClient<'_>,
        campaign: &Campaign,
        prompts: &Prompts,
    ) -> Result<(), Failure> {
        let batch_size = campaign.workload.requests_per_batch as usize;
        let mut untried =
            prompts.one_for_each_row(self.pool, campaign.workload.pool_hash, self.places);

        loop {
            let drawn: Result<(Vec<_>, Vec<_>), _> = untried.by_ref().take(batch_size).collect();
            let (rows, requests) = drawn?;
            if rows.is_empty() {
                return Ok(());
            }

            let batch = PromptBatch { requests };
            let answers = client.run_untimed(batch, prompts).await?;
            let sifted = rows
                .into_iter()
                .zip(&answers.requests)
                .map(|(row, request)| SiftedRow {
                    row,
                    flaw: prompts.flaw(&request.sequence.output),
                });

            let next =
                (self.on_batch)(sifted.collect()).or_host_fault("save the rows that were tried")?;
            if next.is_break() {
                return Ok(());
            }
        }
    }
}
