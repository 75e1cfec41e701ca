//! How a round opens, and what each start's report does to it. [`crate::turns`] ends it.

use scrutineer_chain_types::BlockHash;
use scrutineer_config::{BlockNumber, Campaign, SubmissionId};
use scrutineer_report::{Blame, Failure, Reason, Report};
use scrutineer_weights::{
    Challenger, Contender, Entrants, Judgement, Next, Outcome, Step, judge, retrace,
};

use crate::round::{Phase, Provenance, Round};
use crate::submission::{Event, Submission};

/// Whether this block came after every commitment, so that no miner could know the prompts.
pub fn may_seed(seed_block: BlockNumber, challengers: &[Submission]) -> bool {
    challengers.iter().all(|entry| entry.id.block < seed_block)
}

/// The round that follows `previous`, the campaign's newest, with no start run yet.
pub fn open(
    campaign: &Campaign,
    previous: Option<&Round>,
    seed_block: BlockNumber,
    seed_hash: BlockHash,
    leader: Option<SubmissionId>,
    challengers: &[Submission],
) -> Round {
    let challengers = challengers.iter().map(|entry| Challenger {
        id: entry.id,
        was_requeued: entry.was_requeued(),
    });
    let entrants = Entrants {
        leader,
        challengers: challengers.collect(),
    };

    Round {
        campaign: campaign.id,
        ordinal: previous.map_or(1, |previous| previous.ordinal + 1),
        seed_block,
        seed_block_hash: hex::encode(seed_hash),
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
