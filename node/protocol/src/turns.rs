//! Rounds may run side by side, but they end in the order in which they opened, so that the lead
//! goes as if they had run one by one.

use scrutineer_config::{Campaign, SubmissionId};
use scrutineer_report::{Blame, Reason};
use scrutineer_weights::{Bar, Contender, Judgement, Next, Outcome, Purpose, overtaken};

use crate::round::{Phase, Round};
use crate::schedule::is_a_fault;
use crate::standing::Standing;
use crate::submission::Submission;
use crate::swaps::Swaps;

/// Later winners stop waiting for a submission after this many failures in its own starts,
const MOST_OWN_FAILURES: usize = 3;
/// or after this many in any start, since a patch can also spoil the baseline's that follows it.
const MOST_FAILURES: usize = 10;

/// A round or two more can move a record by about this many times the calibrated noise.
const RECORD_NOISES: f64 = 3.0;

/// Whether the oldest of a campaign's running rounds can end now.
pub fn is_due_to_end(oldest: &Round) -> bool {
    oldest.phase == Phase::AwaitingItsTurn
}

/// Ends a round whose turn has come. `standing` is as the earlier rounds have left it.
///
/// A race has no say over the lead unless it [`ran_against_the_present_bar`], or if it
/// `wins_out_of_turn`: a submission that [`is_ahead_of`] its winner still [`keeps_its_turn`].
pub fn end(
    mut round: Round,
    campaign: &Campaign,
    standing: &Standing,
    swaps: &Swaps,
    wins_out_of_turn: bool,
) -> Round {
    let is_outdated = !ran_against_the_present_bar(&round, campaign, standing, swaps);
    if is_finished(&round) && (is_outdated || wins_out_of_turn) {
        let speed_to_beat = standing.speed_to_beat(campaign, swaps, round.opened_at);
        round.judgement = overtaken(round.judgement, &round.entrants, speed_to_beat);
        round.phase = Phase::Overtaken { speed_to_beat };
    } else {
        round.phase = Phase::Ended;
    }
    round
}

/// Whether its leader is still the one to beat. The record may have moved a little, as rounds
/// beside it timed the leader again.
pub fn ran_against_the_present_bar(
    round: &Round,
    campaign: &Campaign,
    standing: &Standing,
    swaps: &Swaps,
) -> bool {
    let block = round.opened_at;
    match round.entrants.purpose {
        Purpose::Retiming(_) => true,
        Purpose::Screen => {
            round.entrants.leader == standing.unbanned_leader(campaign, swaps, block)
        }
        Purpose::Race(bar) => {
            let present = standing.bar(campaign, swaps, block);
            let little = campaign.round.min_gain + RECORD_NOISES * campaign.calibration.noise;
            round.entrants.leader == standing.defender(campaign, swaps, block)
                && is_as_good_as(
                    bar,
                    present,
                    little,
                    &round.judgement,
                    round.entrants.leader,
                )
        }
    }
}

/// Whether the `present` bar would have served the race as its own did, to within a `little`.
fn is_as_good_as(
    own: Bar,
    present: Bar,
    little: f64,
    judgement: &Judgement,
    leader: Option<SubmissionId>,
) -> bool {
    let outcome = leader.and_then(|id| judgement.outcomes.get(&id));
    if !matches!(outcome, Some(Outcome::Disqualified(_))) {
        return (own.record - present.record).abs() <= little;
    }

    let timings = leader.and_then(|id| judgement.timings.get(&id));
    let is_truly_out = timings.is_some_and(|it| present.leaders_strikes.after(&it.marks).is_out());
    let moved = own.record_without_the_leader - present.record_without_the_leader;
    is_truly_out && moved.abs() <= little
}

/// Whether all its starts have run, and it is not void.
pub fn is_finished(round: &Round) -> bool {
    round.judgement.next == Next::Done
}

/// Of the challengers that won in a finished round, the one that committed last.
pub fn newest_winner(round: &Round) -> Option<SubmissionId> {
    if !is_finished(round) {
        return None;
    }
    round.judgement.wins().map(|win| win.challenger).max()
}

/// Whether `other`, which has no final verdict yet, committed before the round's `winner` and was
/// sent back by an earlier round. The winner could then be a copy of it.
pub fn is_ahead_of(other: &Submission, winner: SubmissionId, round: &Round) -> bool {
    let first_round = other.ordinals().next();
    let was_in_an_earlier_round = first_round.is_some_and(|first| first < round.ordinal);
    let is_in_this_round = round.entrant_ids().any(|id| id == other.id);

    other.campaign == round.campaign
        && other.id < winner
        && was_in_an_earlier_round
        && !is_in_this_round
}

/// Whether later winners must still wait for the submission. `tries` are its rounds, oldest first,
/// and `is_round_finished` tells that of the campaign's round with any ordinal.
///
/// A void round counts against it only if the host has finished another since its last try. So an
/// outage costs nothing however long it lasts, and a patch that voids all its own rounds stalls
/// nobody for long.
pub fn keeps_its_turn<E>(
    id: SubmissionId,
    tries: &[Round],
    is_round_finished: impl Fn(u64) -> Result<bool, E>,
) -> Result<bool, E> {
    let mut own_failures = 0;
    let mut failures = 0;
    let mut last_try: Option<u64> = None;

    for round in tries {
        if let Some(reason) = fault_in_a_finished_round(round, id) {
            own_failures += usize::from(reason.blame() != Blame::Host);
            failures += 1;
        } else if is_void_by_a_fault(round)
            && let Some(last_try) = last_try
            && is_any_finished(last_try + 1..round.ordinal, &is_round_finished)?
        {
            let failed_start = round.steps.last().map(|step| step.contender);
            own_failures += usize::from(failed_start == Some(Contender::Entry(id)));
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
    (is_finished(round) && is_a_fault(failure.reason)).then_some(failure.reason)
}

fn is_void_by_a_fault(round: &Round) -> bool {
    round
        .void_reason()
        .is_some_and(|reason| reason != Reason::Interrupted)
}

fn is_any_finished<E>(
    ordinals: std::ops::Range<u64>,
    is_round_finished: impl Fn(u64) -> Result<bool, E>,
) -> Result<bool, E> {
    for ordinal in ordinals {
        if is_round_finished(ordinal)? {
            return Ok(true);
        }
    }
    Ok(false)
}
