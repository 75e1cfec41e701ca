//! From `committed` to `verified`: fetches each patch before its deadline, and settles who owns it.
//!
//! The rules are in the protocol's `patch_wait` and `ownership`.

mod downloads;
mod unverified;
mod winners;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use scrutineer_config::{BlockNumber, Hotkey, SubmissionId};
use scrutineer_ledger::LedgerError;
use scrutineer_protocol::alarm::AlarmKind;
use scrutineer_protocol::overdue;
use scrutineer_protocol::patch_wait::{WaitState, newest_arrivals};
use scrutineer_protocol::submission::FetchWait;
use scrutineer_report::{Blame, Failure};
use tokio::time::{Instant, timeout_at};

use self::downloads::{Downloads, Finished};
use self::unverified::Unverified;
pub(super) use self::winners::WinnerFetcher;
use super::alarms::Alarms;
use super::ports::Fetch;
use super::shared::{Campaigns, ChainTip, Records, Tip};
use super::worker::{Activity, Worker};

const BLOCKS_BEFORE_AN_ALARM: u64 = 15;
/// A slow download goes on in the next step, after a look for new blocks.
const LONGEST_STEP: Duration = Duration::from_millis(500);

pub(super) struct Fetcher {
    records: Records,
    campaigns: Campaigns,
    tip: ChainTip,
    alarms: Alarms,
    patch_sources: Arc<dyn Fetch>,
    validator: Hotkey,
    /// Under a block's time, so that a running download keeps no block from being counted.
    longest_step: Duration,
    downloads: Downloads,
    failed_tries: BTreeMap<SubmissionId, FailedTry>,
    /// However far the head jumps past it, as after a pause, that counts as one block.
    counted_head: BlockNumber,
    /// The tip when the open submissions were last read.
    surveyed_at: Option<Tip>,
}

/// A submission's newest.
struct FailedTry {
    ended_at: BlockNumber,
    /// What went wrong, if that was not the miner's fault.
    excuse: Option<String>,
}

impl Worker for Fetcher {
    const JOB: &str = "fetch patches";

    async fn step(&mut self) -> anyhow::Result<Activity> {
        let outcome = self.survey_and_download().await;
        if outcome.is_err() {
            // They would time out while this worker backs off, and their miners would be blamed.
            self.downloads = Downloads::default();
            self.surveyed_at = None;
        }
        Ok(outcome?)
    }
}

impl Fetcher {
    pub fn new(
        records: Records,
        campaigns: Campaigns,
        tip: ChainTip,
        alarms: Alarms,
        patch_sources: Arc<dyn Fetch>,
        validator: Hotkey,
        block_time: Duration,
    ) -> Self {
        Self {
            records,
            campaigns,
            tip,
            alarms,
            patch_sources,
            validator,
            longest_step: (block_time / 2).min(LONGEST_STEP),
            downloads: Downloads::default(),
            failed_tries: BTreeMap::new(),
            counted_head: BlockNumber(0),
            surveyed_at: None,
        }
    }

    /// It is idle only with no download left, since they move on only within a step.
    async fn survey_and_download(&mut self) -> Result<Activity, LedgerError> {
        let tip = self.tip.now();
        if tip.head == BlockNumber(0) {
            return Ok(Activity::Idle);
        }
        if self.surveyed_at != Some(tip) {
            self.survey(tip.head)?;
            self.surveyed_at = Some(tip);
        }

        let deadline = Instant::now() + self.longest_step;
        loop {
            let next = timeout_at(deadline, self.downloads.next(&self.patch_sources)).await;
            match next {
                Ok(Some(finished)) => self.record(finished)?,
                Ok(None) => return Ok(Activity::Idle),
                Err(_) => return Ok(Activity::Busy),
            }
        }
    }

    /// Does all that needs no download, and queues the tries that are due.
    fn survey(&mut self, head: BlockNumber) -> Result<(), LedgerError> {
        let is_a_new_block = head > self.counted_head;
        if is_a_new_block {
            self.counted_head = head;
            self.downloads.count_a_block();
        }

        let open = self.records.ledger.open_submissions()?;
        let complaint = overdue::first_complaint(&self.campaigns.all(), &open, head);
        self.alarms.set(AlarmKind::SubmissionWaits, complaint)?;

        let newest_arrivals = newest_arrivals(&open);
        let new_validators = self.records.ledger.new_validators()?;
        let mut awaited = BTreeMap::new();
        let mut requests = Vec::new();
        for submission in open {
            let id = submission.id;
            let campaign = submission.campaign;
            let newest_arrival = newest_arrivals.get(&campaign).copied();
            let Some(mut unverified) = Unverified::of(&self.records, &self.campaigns, submission)
            else {
                continue;
            };
            let _span = tracing::info_span!("submission", submission = %id).entered();

            unverified.advance_without_download(head)?;
            if !unverified.awaits_bytes() {
                continue;
            }

            // A newly listed validator could get only some patches. The others would lose their
            // places to those, so all wait, and no block is counted.
            let notice_end = new_validators.waits_until(campaign, self.validator, head);
            if notice_end.is_some() {
                continue;
            }

            let failed_try = self.failed_tries.get(&id);
            let state = WaitState {
                is_excused: failed_try.is_some_and(|failed| failed.excuse.is_some()),
                is_in_the_way: unverified.wait().is_in_the_way_of(newest_arrival),
            };
            if is_a_new_block {
                unverified.count_a_block(state)?;
            }
            awaited.insert(id, unverified.blocks_waited());

            let pause = unverified.wait().blocks_between_tries(state);
            let last_tried_at = failed_try.map(|failed| failed.ended_at);
            if last_tried_at.is_none_or(|block| head.since(block) >= pause) {
                requests.push(unverified.into_request(last_tried_at));
            }
        }

        self.downloads.queue(requests);
        self.failed_tries.retain(|id, _| awaited.contains_key(id));
        self.update_alarm(&awaited)
    }

    /// `cannot_fetch` stands while a patch has long been out of reach by no fault of its miner's.
    fn update_alarm(&self, awaited: &BTreeMap<SubmissionId, FetchWait>) -> Result<(), LedgerError> {
        let mut has_an_untried_patch = false;
        for (id, wait) in awaited {
            if wait.excused_blocks < BLOCKS_BEFORE_AN_ALARM {
                continue;
            }
            let Some(failed_try) = self.failed_tries.get(id) else {
                has_an_untried_patch = true;
                continue;
            };
            if let Some(excuse) = &failed_try.excuse {
                let detail = format!("submission {id}: {excuse}");
                return self.alarms.set(AlarmKind::CannotFetch, Some(detail));
            }
        }

        // After a restart, an alarm stands until its patch has been tried.
        if has_an_untried_patch {
            return Ok(());
        }
        self.alarms.set(AlarmKind::CannotFetch, None)
    }

    fn record(&mut self, finished: Finished) -> Result<(), LedgerError> {
        let Finished {
            id,
            blocks,
            outcome,
        } = finished;
        let _span = tracing::info_span!("submission", submission = %id).entered();

        let submission = self.records.ledger.submission(id)?;
        let unverified = Unverified::of(&self.records, &self.campaigns, submission);
        // It may have been found a duplicate meanwhile.
        let Some(mut unverified) = unverified.filter(Unverified::awaits_bytes) else {
            return Ok(());
        };
        let failure = match outcome {
            Ok(patch) => return unverified.take_delivery(&patch),
            Err(failure) => failure,
        };

        let is_excused = failure.reason.blame() == Blame::Host;
        let failed_try = FailedTry {
            ended_at: self.counted_head,
            excuse: is_excused.then(|| failure.detail.clone()),
        };
        let earlier = self.failed_tries.insert(id, failed_try);
        // A try can fail in every block, so only the first and a change of blame are logged.
        if earlier.is_none_or(|earlier| earlier.excuse.is_some() != is_excused) {
            log_failure(id, &failure, is_excused);
        }

        if is_excused {
            unverified.give_up_if_it_is_time(failure, self.counted_head)
        } else {
            unverified.count_against_the_deadline(failure, blocks)
        }
    }
}

fn log_failure(id: SubmissionId, failure: &Failure, is_excused: bool) {
    let reason = failure.reason;
    if is_excused {
        tracing::warn!(%reason, "submission {id}: {failure}; trying again at no cost to its miner");
    } else {
        tracing::info!(%reason, "submission {id}: {failure}; trying again until its deadline");
    }
}
