//! Writes down a round's verdicts, and ends a campaign's rounds by the rules of
//! [`scrutineer_protocol::turns`].

use scrutineer_config::Campaign;
use scrutineer_ledger::{LedgerError, Reader, Update};
use scrutineer_protocol::placement::Placed;
use scrutineer_protocol::round::Round;
use scrutineer_protocol::standing::events_due;
use scrutineer_protocol::submission::Submission;
use scrutineer_protocol::turns;

use super::announcements::announce;
use super::driven::DrivenLock;
use super::spans::round_span;
use crate::daemon::shared::{Campaigns, Records};

/// Ends each round whose turn has come. Returns those that still run, oldest first.
pub(super) fn end_in_turn(
    records: &Records,
    campaigns: &Campaigns,
    campaign: &Campaign,
    lock: &mut DrivenLock<'_>,
) -> anyhow::Result<Vec<Round>> {
    // The caller's manifest may be hours old, and the evidence will hold the round to the bans of
    // now.
    let in_force = campaigns.get(campaign.id);
    let campaign = in_force.as_deref().unwrap_or(campaign);

    let mut running = records.ledger.running_rounds(campaign.id)?;
    while running.first().is_some_and(turns::is_due_to_end) {
        let oldest = running.remove(0);
        lock.forget_the_outlook(campaign.id);
        end(records, campaign, oldest, &running)?;
    }
    Ok(running)
}

/// The round, its challengers and the campaign's standing change in one write.
fn end(
    records: &Records,
    campaign: &Campaign,
    round: Round,
    later_rounds: &[Round],
) -> Result<(), LedgerError> {
    let _span = round_span(&round).entered();
    let ledger = &records.ledger;
    let standing = ledger.standing(campaign.id)?;
    let swaps = ledger.swaps()?;
    let is_out_of_turn = wins_out_of_turn(ledger, campaign, &round, later_rounds)?;
    let round = turns::end(round, campaign, &standing, &swaps, is_out_of_turn);

    let mut update = records.update();
    let challengers = record_judgement(ledger, &round, &mut update)?;
    let new_standing = standing.after(campaign, &swaps, &round, &challengers);
    update.standing(&round, &standing, &new_standing)?;
    update.commit()?;

    announce(campaign, &round, &standing, &new_standing);
    Ok(())
}

/// Whether another round has sent back an earlier commitment, of which a winner here could be a
/// copy.
fn wins_out_of_turn(
    ledger: &Reader,
    campaign: &Campaign,
    round: &Round,
    later_rounds: &[Round],
) -> Result<bool, LedgerError> {
    let Some(winner) = turns::newest_winner(round) else {
        return Ok(false);
    };

    // One that a later round has scored is no longer open, though that round has yet to end.
    let mut unfinished = ledger.open_submissions()?;
    let placed = ledger.placed(campaign, &unfinished)?;
    unfinished.retain(|other| !matches!(placed.get(&other.id), Some(Placed::Refused(_))));
    for later in later_rounds {
        unfinished.extend(challengers_of(ledger, later)?);
    }

    for other in &unfinished {
        if turns::is_ahead_of(other, winner, round) && keeps_its_turn(ledger, other)? {
            return Ok(true);
        }
    }
    Ok(false)
}

fn keeps_its_turn(ledger: &Reader, submission: &Submission) -> Result<bool, LedgerError> {
    let tries = ledger.rounds_of(submission)?;
    turns::keeps_its_turn(submission.id, &tries, |ordinal| {
        let round = ledger.round(submission.campaign, ordinal)?;
        Ok(round.as_ref().is_some_and(turns::is_finished))
    })
}

/// Stores the round, brings its challengers in line with its judgement, and returns them.
pub(super) fn record_judgement(
    ledger: &Reader,
    round: &Round,
    update: &mut Update<'_>,
) -> Result<Vec<Submission>, LedgerError> {
    update.round(round);

    let mut challengers = challengers_of(ledger, round)?;
    for challenger in &mut challengers {
        let events = events_due(challenger, round);
        if !events.is_empty() {
            update.advance(challenger, events)?;
        }
    }
    Ok(challengers)
}

fn challengers_of(ledger: &Reader, round: &Round) -> Result<Vec<Submission>, LedgerError> {
    let challengers = round.entrants.challengers.iter();
    challengers
        .map(|challenger| ledger.submission(challenger.id))
        .collect()
}
