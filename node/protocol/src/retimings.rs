//! When winners are timed again, and which of them is next.

use std::cmp::Reverse;

use scrutineer_config::{BlockNumber, Campaign, SubmissionId};
use scrutineer_weights::{CreditStatus, Retiming, Winner, awaited_winner, retiming_starts};

use crate::standing::Standing;
use crate::swaps::Swaps;

/// The retiming that a campaign would run next.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct NextRetiming {
    pub retiming: Retiming,
    /// From this block on it runs if the host is idle,
    pub due_at: BlockNumber,
    /// and from this one even if other campaigns have work.
    pub overdue_at: Option<BlockNumber>,
    /// It goes before the campaign's next race.
    pub is_owed: bool,
}

/// Credits that are settling take turns, a new one first. Once all have settled, an open campaign
/// times one paid winner a day. `starts_per_day` is the operator's limit.
pub fn next(
    campaign: &Campaign,
    standing: &Standing,
    swaps: &Swaps,
    tip: BlockNumber,
    starts_per_day: Option<u32>,
) -> Option<NextRetiming> {
    if !campaign.pays_at(tip) {
        return None;
    }
    if let Some(awaited) = for_an_inquiry(standing, tip) {
        return Some(awaited);
    }
    let retimings = &standing.grounds.retimings;
    let banned = standing.banned(campaign, swaps, tip);
    let mut winners = Vec::from_iter(&standing.grounds.winners);
    winners.retain(|it| it.status != CreditStatus::Failed && !banned.contains(&it.id()));
    if campaign.emission.stacks {
        let tree = standing.stack().leaders_tree();
        winners.retain(|it| tree.holds(it.id()) && !it.has_gone_bad());
    }

    let candidates = winners.iter().filter(|winner| match winner.status {
        CreditStatus::Settling => true,
        CreditStatus::Settled => winner.credit.amount > 0 && !campaign.is_closed_at(tip),
        CreditStatus::Failed | CreditStatus::Stated => false,
    });
    let due_at = |winner: &Winner| match winner.status {
        CreditStatus::Settling => retimings.rested_at(winner),
        _ => retimings.trickle_at(),
    };
    let winner = candidates.min_by_key(|it| {
        let is_settled = it.status != CreditStatus::Settling;
        let ordinal = retimings.last_ordinal(it);
        (due_at(it).max(tip), is_settled, ordinal, Reverse(it.id()))
    })?;

    let can_run = |id: &SubmissionId| winners.iter().any(|it| it.id() == *id);
    // A suspect is cleared or caught sooner with no third engine in each stage. But only the tree
    // beneath a layer can show whose the fault is.
    let runs_alone = winner.is_suspect && winner.layer.is_none();
    let predecessor = winner.predecessor.filter(|_| !runs_alone);
    let mut retiming = Retiming {
        winner: winner.id(),
        predecessor: predecessor.filter(can_run),
        earlier_pairs: winner.pairs_ever,
        is_an_inquiry: false,
    };
    if starts_per_day.is_some_and(|limit| limit < retiming_starts(&retiming)) {
        retiming.predecessor = None;
    }
    let allowed_at = retimings.allowed_at(retiming_starts(&retiming), starts_per_day)?;
    let due_at = due_at(winner).max(allowed_at);

    let is_settling = winner.status == CreditStatus::Settling;
    let waited_long_at = retimings.waited_long_at(winner);
    Some(NextRetiming {
        retiming,
        due_at,
        overdue_at: is_settling.then_some(due_at.max(waited_long_at)),
        is_owed: is_settling && retimings.is_owed(),
    })
}

/// Races wait for this retiming, so the operator's limit does not apply to it.
fn for_an_inquiry(standing: &Standing, tip: BlockNumber) -> Option<NextRetiming> {
    let winner = awaited_winner(&standing.grounds.winners)?;
    let due_at = standing.grounds.retimings.rested_at(winner);
    let retiming = Retiming {
        winner: winner.id(),
        predecessor: None,
        earlier_pairs: winner.pairs_ever,
        is_an_inquiry: true,
    };
    Some(NextRetiming {
        retiming,
        due_at,
        overdue_at: Some(due_at),
        is_owed: due_at <= tip,
    })
}
