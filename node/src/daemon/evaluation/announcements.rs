//! Logs in plain words what a round that has ended did to the lead, the credits and the leader's
//! tree.

use scrutineer_config::{Campaign, SubmissionId};
use scrutineer_protocol::api::stacking::{RacedOn, TreeState};
use scrutineer_protocol::round::Round;
use scrutineer_protocol::standing::Standing;
use scrutineer_protocol::words;
use scrutineer_report::Reason;
use scrutineer_weights::{Contender, CreditStatus, Decision, Layer, Outcome, Race, Winner};

/// `before` and `now` are the campaign's standing on either side of the round.
pub(super) fn announce(campaign: &Campaign, round: &Round, before: &Standing, now: &Standing) {
    let status = round.status();
    tracing::info!(%status, "round {} is {status}", round.ordinal);
    round.judgement.races.iter().for_each(announce_a_race);
    for challenger in &round.entrants.challengers {
        announce_a_footing(round, challenger.id);
    }

    let earlier_winners = before.all_winners(campaign);
    for (place, winner) in now.all_winners(campaign).iter().enumerate() {
        let is_unchanged = earlier_winners.get(place).is_some_and(|earlier| {
            earlier.credit.amount == winner.credit.amount && earlier.status == winner.status
        });
        if !is_unchanged {
            announce_a_credit(winner);
        }
    }
    announce_the_tree(campaign, before, now);
}

/// Where gains stack: what has become of each winner's code, by the node's own standing.
pub(in crate::daemon) fn announce_the_tree(campaign: &Campaign, before: &Standing, now: &Standing) {
    let old_stack = before.stack();
    let stack = now.stack();
    for id in stack.winners.iter().map(|winner| winner.submission) {
        let old_state = TreeState::of(id, &old_stack, &before.grounds.winners);
        let state = TreeState::of(id, &stack, &now.grounds.winners);
        if let Some(state) = state.filter(|_| state != old_state) {
            tracing::info!(submission = %id, %state, "submission {id}: {}", state.sentence());
        }
    }

    let tree = stack.leaders_tree();
    if tree != old_stack.leaders_tree() {
        let id = campaign.id;
        let count = tree.layers().len();
        tracing::info!(campaign = %id, "campaign {id}: this node's tree now has {count} winner(s)");
    }
}

/// For a challenger that has no tree to race on.
pub(super) fn announce_a_refusal(id: SubmissionId, reason: Reason) {
    tracing::info!(
        submission = %id,
        %reason,
        "submission {id}: it has no tree to race on, and is rejected as {reason} once the panel has \
         crowned every winner in this node's tree"
    );
}

/// Where gains stack: the tree that it has raced on, and whether that has sent it back.
fn announce_a_footing(round: &Round, id: SubmissionId) {
    if let Some(raced_on) = RacedOn::of(round, id) {
        let footing = raced_on.footing;
        tracing::info!(submission = %id, footing, "submission {id}: {}", raced_on.message);
    }
    if let Some(Outcome::Requeued(failure)) = round.judgement.outcomes.get(&id)
        && let Some(why) = words::sent_back(failure.reason)
    {
        tracing::info!(submission = %id, reason = %failure.reason, "submission {id}: {why}");
    }
}

fn announce_a_race(race: &Race) {
    let verdict = match race.decision {
        Decision::Open => return,
        Decision::Won => "it has won its race",
        Decision::NoGain => "it has lost its race, since the minimum gain is out of reach",
        Decision::Undecided => "its race has run out of pairs, and is undecided",
        Decision::BelowRecord => "it has beaten the leader, but not the record",
    };
    let opponent = match race.against {
        Contender::Baseline => "the baseline".to_owned(),
        Contender::Entry(id) => format!("submission {id}"),
    };

    let id = race.challenger;
    let percent = 100.0 * race.gain;
    let pairs = race.pairs;
    tracing::info!(
        submission = %id,
        "submission {id}: {verdict}; it gained {percent:.1}% on {opponent} in {pairs} pair(s)"
    );
}

fn announce_a_credit(winner: &Winner) {
    let credit = winner.credit.value();
    let [low, high] = winner.interval;
    let pairs = winner.pairs_ever;
    let grounds = format!("{pairs} pair(s) put its gain between {low:.4} and {high:.4}");
    let is_condemned = winner.layer.as_ref().is_some_and(Layer::is_condemned);

    let news = match winner.status {
        CreditStatus::Settling => format!("its credit is {credit:.4}, and settling; {grounds}"),
        CreditStatus::Settled => format!("its credit has settled at {credit:.4}; {grounds}"),
        CreditStatus::Failed if is_condemned => "its credit is 0".to_owned(),
        CreditStatus::Failed => "it is no longer paid, since it has failed too often".to_owned(),
        CreditStatus::Stated => format!("its credit is {credit:.4}"),
    };
    let id = winner.id();
    tracing::info!(submission = %id, "submission {id}: {news}");
}
