//! What must hold of an honest evaluator's running credits, its lead and its retimings.

use scrutineer_ledger::Reader;
use scrutineer_protocol::round::Round;
use scrutineer_protocol::standing::Standing;

use crate::script::Play;
use crate::world::World;

/// A speed rests on a winner's pairs and its predecessor's, at least two of each. No seed's luck
/// takes it this many times the noise of one start from the truth.
const NOISES_FROM_THE_TRUTH: f64 = 8.0;

fn ledger(world: &World, node: usize) -> Reader {
    world.validators[node].node.ledger()
}

pub fn standing(world: &World, node: usize) -> Standing {
    ledger(world, node).standing(world.campaign.id).unwrap()
}

pub fn retimings(world: &World, node: usize) -> Vec<Round> {
    let ledger = ledger(world, node);
    let mut rounds = ledger.newest_rounds(world.campaign.id, 1000).unwrap();
    rounds.retain(|round| round.entrants.purpose.is_retiming());
    rounds
}

/// Only an honest patch ever wins, and the credits add up to no more than the best one's gain.
pub fn follow_the_true_speeds(world: &World, node: usize) {
    let plays = &world.script.plays;
    let mut submissions = ledger(world, node).newest_submissions(plays.len()).unwrap();
    submissions.reverse();
    let tolerance = NOISES_FROM_THE_TRUTH * world.script.noise();

    let mut best_speed = 0.0_f64;
    let mut total = 0.0;
    for (_, credit) in standing(world, node).credits {
        let place = submissions.iter().position(|it| it.id == credit.submission);
        let (_, _, play) = plays[place.unwrap()];
        let Play::Honest(time) = play else {
            panic!("{play:?} has won on node {node}");
        };

        let true_speed = -time.ln();
        let speed = credit.speed as f64 / 1e9;
        assert!(
            (speed - true_speed).abs() < tolerance,
            "node {node} credits a speed of {speed}, where it is {true_speed}"
        );
        best_speed = best_speed.max(true_speed);
        total += credit.value();
    }
    assert!(
        total < best_speed + tolerance,
        "node {node} pays {total} for a gain of {best_speed}"
    );
}

/// So the lead falls back from a winner that has lost its pay.
pub fn the_newest_paid_winner_leads(world: &World, node: usize) {
    let standing = standing(world, node);
    let newest_paid = standing.credits.iter().rfind(|(_, it)| it.amount > 0);
    assert_eq!(
        standing.leader.map(|leader| leader.submission),
        newest_paid.map(|(_, credit)| credit.submission),
        "node {node}"
    );
}

/// Where no winner fails, no retiming needs a control beyond the starts that were planned, and there
/// is no inquiry.
pub fn retimings_keep_to_their_limit(world: &World, node: usize) {
    let retimings = retimings(world, node);
    let starts: usize = retimings.iter().map(|round| round.steps.len()).sum();
    let limit = world.script.retiming_starts as usize;
    assert!(starts <= limit, "node {node} spent {starts} of {limit}");
}
