//! How a round opens, and what each start's report does to it. [`crate::turns`] ends it.

use scrutineer_chain_types::BlockHash;
use scrutineer_config::{BlockNumber, Campaign};
use scrutineer_report::{Blame, Failure, Reason, Report};
use scrutineer_weights::{Contender, Entrants, Judgement, Next, Outcome, Step, judge, retrace};

use crate::round::{Phase, Provenance, Round};
use crate::submission::Event;

/// The block after the newest entrant's commitment. No miner could know its hash when committing,
/// and no validator can choose among several.
pub fn seed_block(entrants: &Entrants) -> BlockNumber {
    let newest = entrants.ids().map(|id| id.block).max();
    newest.unwrap_or_default().next()
}

/// The round that follows `previous`, the campaign's newest, with no start run yet. `seed_hash` is
/// that of the entrants' [`seed_block`].
pub fn open(
    campaign: &Campaign,
    previous: Option<&Round>,
    entrants: Entrants,
    opened_at: BlockNumber,
    seed_hash: BlockHash,
) -> Round {
    Round {
        campaign: campaign.id,
        ordinal: previous.map_or(1, |previous| previous.ordinal + 1),
        opened_at,
        seed_block: seed_block(&entrants),
        seed_block_hash: hex::encode(seed_hash),
        seat: None,
        judgement: judge(campaign, &entrants, &[]),
        entrants,
        steps: Vec::new(),
        provenance: Provenance::default(),
        imported_from: None,
        phase: Phase::Running,
    }
}

/// What each challenger's log gains when the round opens.
pub fn assignment(round: &Round) -> Event {
    Event::RoundAssigned {
        ordinal: round.ordinal,
        round_id: round.id(),
    }
}

/// The steps of the round's `reports`, and the one that comes next.
///
/// `None` if the rules ask for other starts than the round has had, as they may where another
/// release began it. It must then be [`abandon`]ed.
pub fn steps_to_resume(
    campaign: &Campaign,
    round: &Round,
    reports: &[Report],
) -> Option<Vec<Step>> {
    if round.entrants.purpose.is_screen() {
        return None;
    }
    let (judgement, asked) = retrace(campaign, &round.entrants, reports);
    let follows_the_rules =
        judgement.next == round.judgement.next && asked.starts_with(&round.steps);
    follows_the_rules.then_some(asked)
}

/// Makes the round void, and sends back those that it had scored.
pub fn abandon(round: &mut Round) {
    let detail = format!("round {} began under other rules", round.ordinal);
    let failure = Failure::new(Reason::Interrupted, detail);

    for outcome in round.judgement.outcomes.values_mut() {
        if matches!(outcome, Outcome::Scored(_)) {
            *outcome = Outcome::Requeued(failure.clone());
        }
    }
    round.judgement.races.clear();
    round.judgement.leader = round.entrants.leader;
    round.judgement.next = Next::Void(failure);
    round.phase = Phase::AwaitingItsTurn;
}

/// The start's failure, if it is the host's. The slot is then given up, and the starts so far are
/// compared with no later one.
pub fn host_fault<'a>(step: &Step, report: &'a Report) -> Option<&'a Failure> {
    let failure = report.as_ref().err()?;
    let is_the_hosts =
        failure.reason.blame() == Blame::Host || step.contender == Contender::Baseline;
    is_the_hosts.then_some(failure)
}

/// Moves the round on by one start. `judgement` counts that start's report.
pub fn after_a_start(round: &mut Round, judgement: Judgement, has_host_failed: bool) {
    match &judgement.next {
        // The rest of its starts are for whichever slot takes it next.
        Next::Run(_) if has_host_failed => round.phase = Phase::Running,
        // The next step is stored with the report, so that no stop of the node can fall unnoticed
        // between two starts that must share a slot.
        Next::Run(next) => round.steps.push(next.clone()),
        Next::Void(_) | Next::Done => round.phase = Phase::AwaitingItsTurn,
    }
    round.judgement = judgement;
}
