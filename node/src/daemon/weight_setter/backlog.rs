//! Tells when the ledger's leaders may be out of date, because the node has read blocks long after other validators.
//!
//! The **backlog** is every submission from before the end of those blocks. Nobody can add to it afterwards.

use std::collections::BTreeSet;

use scrutineer_config::{BlockNumber, Campaign};
use scrutineer_ledger::{LedgerError, Update};
use scrutineer_protocol::submission::{Event, FetchWait, Submission};
use scrutineer_weights::Next;

use crate::daemon::Daemon;
use crate::daemon::evaluation::queue;

/// Further behind than this, the ledger may not know the leaders.
pub(super) const CATCHING_UP_BLOCKS: u64 = 20;
const SETBACKS_BEFORE_PASSING_OVER: usize = 3;
const ROUNDS_SEARCHED: usize = 32;

/// Part of the write that takes `block` in.
pub(super) fn note(
    daemon: &Daemon,
    update: &mut Update,
    block: BlockNumber,
) -> Result<(), LedgerError> {
    if daemon.head().since(block) > CATCHING_UP_BLOCKS
        && block >= daemon.ledger.read_late_until()?
    {
        update.read_late_until(block.next());
    }
    Ok(())
}

/// How many of the backlog hold back the node's own vector. Once none does, the backlog is struck off, so that one
/// which was passed over cannot bring it back.
pub(super) fn settle(daemon: &Daemon) -> Result<usize, LedgerError> {
    let end = daemon.ledger.read_late_until()?;
    if daemon.following.is_some() || end <= daemon.ledger.judged_until()? {
        return Ok(0);
    }

    let unjudged = count_unjudged(daemon, end)?;
    if unjudged == 0 {
        let mut update = daemon.update();
        update.judged_until(end);
        update.commit_without_waiting()?;
    }
    Ok(unjudged)
}

fn count_unjudged(daemon: &Daemon, end: BlockNumber) -> Result<usize, LedgerError> {
    // No round may end between the two reads, or a submission that it sends back would be in neither.
    let _turn = daemon.driven.lock();
    let open = daemon.ledger.open_submissions()?;

    let mut unjudged = BTreeSet::new();
    for campaign in daemon.campaigns() {
        let own = Vec::from_iter(
            open.iter()
                .filter(|submission| submission.campaign == campaign.id),
        );
        let is_a_round_due = is_a_round_due(&campaign, &own, daemon.head());
        for submission in own {
            if holds_back(&campaign, submission, is_a_round_due) {
                unjudged.insert(submission.id);
            }
        }
        // A score is published before its confirmation.
        for round in daemon.ledger.running_rounds(campaign.id)? {
            unjudged.extend(
                round
                    .entrants
                    .challengers
                    .iter()
                    .map(|challenger| challenger.id),
            );
        }
    }

    let mut awaited = Vec::new();
    for id in unjudged.into_iter().filter(|id| id.block < end) {
        let submission = daemon.ledger.submission(id)?;
        if !is_passed_over(daemon, &submission)? {
            awaited.push(submission);
        }
    }

    // No later verdict may ever come to show that the host is well. The vector then lacks one submission at most, as
    // it would on a validator that was never late. But where nobody leads, it would only burn.
    if let [last] = awaited.as_slice()
        && keeps_failing(last)
        && has_a_leader(daemon)?
    {
        return Ok(0);
    }
    Ok(awaited.len())
}

fn keeps_failing(submission: &Submission) -> bool {
    queue::setbacks(submission) >= SETBACKS_BEFORE_PASSING_OVER
}

fn has_a_leader(daemon: &Daemon) -> Result<bool, LedgerError> {
    for campaign in daemon.campaigns() {
        if daemon.ledger.leader(campaign.id)?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

fn holds_back(campaign: &Campaign, submission: &Submission, is_a_round_due: bool) -> bool {
    match submission.last() {
        Event::Committed { .. } | Event::PickedUp { .. } => {
            let wait = submission.fetch_wait;
            !wait.has_given_way(&campaign.intake)
                && wait.excused_blocks < FetchWait::patience(&campaign.intake)
        }
        // Other validators wait for its cohort too.
        Event::BenchQueued {} => is_a_round_due || submission.ordinals().next().is_some(),
        _ => true,
    }
}

fn is_a_round_due(campaign: &Campaign, open: &[&Submission], head: BlockNumber) -> bool {
    let queued = Vec::from_iter(
        open.iter()
            .filter(|submission| matches!(submission.last(), Event::BenchQueued {})),
    );
    queued.len() >= campaign.round.cohort as usize
        || queued
            .iter()
            .any(|submission| head.since(submission.id.block) >= campaign.round.longest_wait_blocks)
}

/// It keeps failing, though the host is well enough to judge later ones.
fn is_passed_over(daemon: &Daemon, submission: &Submission) -> Result<bool, LedgerError> {
    if !keeps_failing(submission) {
        return Ok(false);
    }
    let rounds = daemon
        .ledger
        .newest_rounds(submission.campaign, ROUNDS_SEARCHED)?;
    let mut judged = rounds
        .iter()
        .filter(|round| round.judgement.next == Next::Done);
    Ok(judged.any(|round| {
        round
            .entrants
            .challengers
            .iter()
            .any(|challenger| challenger.id > submission.id)
    }))
}
