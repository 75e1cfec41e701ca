//! Runs tries at patches side by side, so that no miner's slow host holds up another's.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use scrutineer_chain::Commitment;
use scrutineer_config::{BlockNumber, Campaign, Hotkey, SubmissionId};
use scrutineer_report::Failure;
use tracing::Instrument;

use crate::daemon::ports::Fetch;

/// Each may hold a connection and 5 MiB.
const MOST_AT_ONCE: usize = 64;
/// The other places are kept for first tries.
const MOST_BEFORE_A_RETRY: usize = 32;

type Outcome = Result<Vec<u8>, Failure>;

pub(super) struct Request {
    pub id: SubmissionId,
    pub campaign: Arc<Campaign>,
    pub miner: Hotkey,
    pub commitment: Commitment,
    /// `None` for a first try.
    pub last_tried_at: Option<BlockNumber>,
}

pub(super) struct Finished {
    pub id: SubmissionId,
    /// Those in which it ran, the first and the last included.
    pub blocks: u64,
    pub outcome: Outcome,
}

struct Running {
    id: SubmissionId,
    blocks: u64,
}

/// Dropping it cancels the tries.
#[derive(Default)]
pub(super) struct Downloads {
    /// Whatever was tried longest ago comes first.
    queued: Vec<Request>,
    /// A miner has one at a time, however many commitments it makes.
    running: BTreeMap<Hotkey, Running>,
    tries: FuturesUnordered<BoxFuture<'static, (Hotkey, Outcome)>>,
}

impl Downloads {
    /// They take the place of those that have not begun. One that is running is left out.
    pub fn queue(&mut self, mut requests: Vec<Request>) {
        requests.retain(|request| !self.is_running(request.id));
        requests.sort_by_key(|request| request.last_tried_at);
        self.queued = requests;
    }

    pub fn count_a_block(&mut self) {
        for running in self.running.values_mut() {
            running.blocks += 1;
        }
    }

    /// `None` once nothing is queued or running. Tries move on only while this is awaited, and
    /// outlive its cancelling.
    pub async fn next(&mut self, patch_sources: &Arc<dyn Fetch>) -> Option<Finished> {
        for request in std::mem::take(&mut self.queued) {
            if self.has_room_for(&request) {
                self.begin(request, patch_sources.clone());
            } else {
                self.queued.push(request);
            }
        }

        let (miner, outcome) = self.tries.next().await?;
        let Running { id, blocks } = self.running.remove(&miner)?;
        Some(Finished {
            id,
            blocks,
            outcome,
        })
    }

    fn is_running(&self, id: SubmissionId) -> bool {
        self.running.values().any(|running| running.id == id)
    }

    fn has_room_for(&self, request: &Request) -> bool {
        let is_a_retry = request.last_tried_at.is_some();
        let limit = if is_a_retry {
            MOST_BEFORE_A_RETRY
        } else {
            MOST_AT_ONCE
        };
        self.running.len() < limit && !self.running.contains_key(&request.miner)
    }

    fn begin(&mut self, request: Request, patch_sources: Arc<dyn Fetch>) {
        let Request {
            id,
            campaign,
            miner,
            commitment,
            ..
        } = request;
        self.running.insert(miner, Running { id, blocks: 1 });

        let download = async move {
            let url = &commitment.retrieval_url;
            let outcome = patch_sources
                .fetch(&campaign, miner, url, commitment.patch_hash)
                .await;
            (miner, outcome)
        };
        let span = tracing::info_span!("submission", submission = %id);
        self.tries.push(Box::pin(download.instrument(span)));
    }
}
