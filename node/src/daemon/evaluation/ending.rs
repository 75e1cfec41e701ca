//! Ends a campaign's rounds in the order in which they opened, so that the lead goes as if they had run one by one.

use scrutineer_config::{Campaign, SubmissionId};
use scrutineer_ledger::LedgerError;
use scrutineer_protocol::round::Round;
use scrutineer_protocol::submission::Submission;
use scrutineer_report::{Blame, Reason};
use scrutineer_weights::{Contender, Decision, Next, Outcome, overtaken};

use crate::daemon::Daemon;
use super::rounds;

/// Later winners stop waiting for a submission after this many failures in its own starts,
const MOST_OWN_FAILURES: usize = 3;
/// or after this many in any start, since a patch can also spoil the baseline's that follows it.
const MOST_FAILURES: usize = 10;

/// Returns the rounds that have still not ended, oldest first. The caller holds the lock of `daemon.driven`.
pub(super) fn end_in_turn(daemon: &Daemon, campaign: &Campaign) -> anyhow::Result<Vec<Round>> {
    // The caller's manifest may be hours old, and the evidence will hold the round to the bans of now.
    let newest = daemon.campaign(campaign.id);
    let campaign = newest.as_deref().unwrap_or(campaign);
    let mut running = daemon.ledger.running_rounds(campaign.id)?;
    while running.first().is_some_and(|round| round.is_held) {
        let (mut round, standing) = (running.remove(0), daemon.ledger.standing(campaign.id)?);
        let swaps = daemon.ledger.swaps()?;
        let has_an_old_leader =
            round.entrants.leader != standing.defender(campaign, &swaps, round.seed_block);
        if round.judgement.next == Next::Done
            && (has_an_old_leader || wins_out_of_turn(daemon, &round, &running)?)
        {
            let speed_to_beat = standing.speed_to_beat(campaign, &swaps, round.seed_block);
            round.judgement = overtaken(round.judgement, &round.entrants, speed_to_beat);
            round.overtaken = Some(speed_to_beat);
        }
        round.is_held = false;
        let mut update = daemon.update();
        let challengers = rounds::record_judgement(daemon, &round, &mut update)?;
        if round.judgement.next == Next::Done {
            update.standing(
                campaign.id,
                &standing,
                &standing.after(campaign, &swaps, &round, &challengers),
            );
        }
        update.commit()?;
        tracing::info!("round {} is {}", round.ordinal, round.status());
    }
    Ok(running)
}

/// Whether another round has sent back an earlier commitment, of which a winner here could be a copy.
fn wins_out_of_turn(
    daemon: &Daemon,
    round: &Round,
    later_rounds: &[Round],
) -> anyhow::Result<bool> {
    let wins = round
        .judgement
        .confirmations
        .iter()
        .filter(|it| it.decision == Decision::Confirmed);
    let Some(winner) = wins.map(|won| won.challenger).max() else {
        return Ok(false);
    };
    let mut unfinished = daemon.ledger.open_submissions()?;
    for challenger in later_rounds
        .iter()
        .flat_map(|later| &later.entrants.challengers)
    {
        unfinished.push(daemon.ledger.submission(challenger.id)?);
    }
    unfinished.retain(|other| {
        other.campaign == round.campaign
            && other.id < winner
            && other
                .ordinals()
                .next()
                .is_some_and(|first| first < round.ordinal)
            && round.entrant_ids().all(|id| id != other.id)
    });
    for earlier in &unfinished {
        if keeps_its_turn(daemon, earlier)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// A void round counts against a submission only if the host has finished another since that one's last try. So an
/// outage costs nothing however long it lasts, and a patch that voids all its own rounds stalls nobody for long.
fn keeps_its_turn(daemon: &Daemon, submission: &Submission) -> Result<bool, LedgerError> {
    let mut own_failures = 0;
    let mut failures = 0;
    let mut last_try = None;
    for round in daemon.ledger.rounds_of(submission)? {
        if let Some(reason) = fault_in_a_finished_round(&round, submission.id) {
            own_failures += usize::from(reason.blame() != Blame::Host);
            failures += 1;
        } else if round
            .void_reason()
            .is_some_and(|reason| reason != Reason::Interrupted)
            && let Some(last_try) = last_try
            && has_finished_a_round_between(daemon, last_try, &round)?
        {
            let failed_start = round.steps.last().map(|step| step.contender);
            own_failures += usize::from(failed_start == Some(Contender::Entry(submission.id)));
            failures += 1;
        }
        last_try = Some(round.ordinal);
    }
    Ok(own_failures < MOST_OWN_FAILURES && failures < MOST_FAILURES)
}

fn fault_in_a_finished_round(round: &Round, id: SubmissionId) -> Option<Reason> {
    let Outcome::Requeued(failure) = round.judgement.outcomes.get(&id)? else {
        return None;
    };
    (round.judgement.next == Next::Done && failure.reason != Reason::Deferred)
        .then_some(failure.reason)
}

fn has_finished_a_round_between(
    daemon: &Daemon,
    earlier: u64,
    later: &Round,
) -> Result<bool, LedgerError> {
    for ordinal in earlier + 1..later.ordinal {
        if daemon
            .ledger
            .round(later.campaign, ordinal)?
            .is_some_and(|round| round.judgement.next == Next::Done)
        {
            return Ok(true);
        }
    }
    Ok(false)
}
