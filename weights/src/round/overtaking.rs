//! What becomes of a round whose claims to the lead were made out of turn, beside an earlier round.

use scrutineer_report::{Failure, Reason};

use super::{Decision, Entrants, Judgement, Outcome};
use crate::emission::billionths;

/// Scores are against the baseline, so they stand. The lead stays as it is, and whoever might take it runs again.
///
/// `speed_to_beat` is the present leader's [`crate::Credit::speed`], or 0.
pub fn overtaken(mut judgement: Judgement, entrants: &Entrants, speed_to_beat: u64) -> Judgement {
    let confirmations = std::mem::take(&mut judgement.confirmations);
    for id in entrants.challengers.iter().map(|challenger| challenger.id) {
        let Some(score) = judgement.outcomes.get(&id).and_then(Outcome::score) else {
            continue;
        };
        let has_won = confirmations
            .iter()
            .any(|it| it.challenger == id && it.decision == Decision::Confirmed);
        if has_won || billionths(-libm::log(1.0 - score.high)) > speed_to_beat {
            let failure = Failure::new(
                Reason::Deferred,
                "a round that ran beside its own came first",
            );
            judgement.outcomes.insert(id, Outcome::Requeued(failure));
        }
    }
    Judgement {
        leader: entrants.leader,
        ..judgement
    }
}
