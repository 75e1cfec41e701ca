//! What must hold once a run has come to rest.

use std::collections::BTreeSet;

use scrutineer::harness::verify;
use scrutineer_protocol::panel::Ruling;
use scrutineer_tests::world::list;
use serde_json::{Value, json};

use crate::chain::Sent;
use crate::script::{Lie, NODES, Play};
use crate::world::{FOLLOWER_OF_THREE, HONEST, LIAR, World, hotkey};
use crate::{credits, trees, vectors};

pub struct Outcome {
    pub cell: (usize, usize),
    pub has_a_panel: bool,
    pub stacks: bool,
    /// As the first honest evaluator has them.
    pub evictions: usize,
    /// Whether the honest evaluators have the same leader.
    pub is_agreed: bool,
    pub rounds: usize,
    pub retimings: usize,
    pub setbacks: usize,
    pub vectors: usize,
    pub history: (Vec<Value>, Vec<Sent>),
}

/// Whether the follower of three has an alarm about what the liar has done to its evidence.
pub fn has_noticed_the_liar(world: &World) -> bool {
    let script = world.script;
    let words = match script.lie {
        Lie::Omit => "leaves out commitment",
        Lie::Forge => "forged",
        Lie::Vanish(_) => "connection refused",
        Lie::Fork(_) if script.spares(FOLLOWER_OF_THREE) && script.spares(LIAR) => "forked",
        // Only an audit finds invented timings. A follower that was down until a fork has seen only
        // one of the two logs.
        Lie::NothingMore | Lie::Fork(_) => return true,
    };
    let liar = hotkey(LIAR).to_string();
    let alarms = world.validators[FOLLOWER_OF_THREE].node.alarms().unwrap();
    alarms.iter().any(|(kind, detail)| {
        kind == "evidence_refused" && detail.contains(&liar) && detail.contains(words)
    })
}

pub async fn check(world: &World<'_>, epoch: u64) -> Outcome {
    let ledgers = HONEST.map(|node| world.validators[node].node.submissions().unwrap());
    ledgers
        .iter()
        .for_each(|submissions| each_commitment_has_its_one_true_verdict(world, submissions));
    ledgers
        .iter()
        .for_each(|submissions| no_payment_serves_two_patches(submissions));
    let intake = |submissions: &Vec<Value>| {
        Value::from_iter(
            submissions
                .iter()
                .map(|it| json!([it["id"], it["payment"]])),
        )
    };
    assert_eq!(
        intake(&ledgers[0]),
        intake(&ledgers[1]),
        "honest nodes accept different submissions"
    );

    for node in HONEST {
        if world.script.stacks {
            trees::check(world, node);
        } else {
            credits::follow_the_true_speeds(world, node);
        }
        credits::the_newest_paid_winner_leads(world, node);
        if !world.script.has_a_saboteur() {
            credits::retimings_keep_to_their_limit(world, node);
        }
    }

    let sent = world.chain.state().sent.clone();
    vectors::check(world, &sent, epoch);
    for node in (0..NODES).filter(|node| *node != LIAR) {
        has_only_expected_alarms(world, node);
        if world.script.has_a_panel {
            knows_the_panels_true_rulings(world, node);
        }
    }

    let mut verified = Vec::new();
    for (node, submissions) in HONEST.into_iter().zip(&ledgers) {
        let validator = &world.validators[node];
        let report = verify(&validator.served, Some(&validator.endpoint))
            .await
            .unwrap();
        assert_eq!(
            (&report["ok"], &report["carried_over"]),
            (&json!(true), &json!(0)),
            "{report}"
        );
        let scores = Vec::from_iter(
            submissions
                .iter()
                .map(|it| &last_event(it)["detail"]["score"]),
        );
        assert_eq!(
            Vec::from_iter(list(&report["submissions"]).iter().map(|it| &it["score"])),
            scores
        );
        let leader = credits::standing(world, node).leader;
        assert_eq!(
            report["campaigns"][0]["leader"]["submission"],
            json!(leader.map(|it| it.submission))
        );
        verified.push(report);
    }
    let leader = |report: &Value| report["campaigns"][0]["leader"]["submission"].clone();
    let events = ledgers
        .iter()
        .flatten()
        .flat_map(|submission| list(&submission["later"]));
    Outcome {
        cell: world.script.cell,
        has_a_panel: world.script.has_a_panel,
        stacks: world.script.stacks,
        evictions: trees::crowned(world, HONEST[0]).evicted.len(),
        is_agreed: leader(&verified[0]) == leader(&verified[1]),
        rounds: verified
            .iter()
            .map(|report| report["rounds"].as_u64().unwrap() as usize)
            .sum(),
        retimings: HONEST
            .iter()
            .map(|node| credits::retimings(world, *node).len())
            .sum(),
        setbacks: events
            .filter(|event| event["state"] == "infra_failed")
            .count(),
        vectors: sent.len(),
        history: (verified, sent),
    }
}

fn last_event(submission: &Value) -> &Value {
    list(&submission["later"]).last().unwrap()
}

fn each_commitment_has_its_one_true_verdict(world: &World, submissions: &[Value]) {
    let verdict = |event: &Value| {
        event["detail"]["reason"]
            .as_str()
            .or(event["state"].as_str())
            .unwrap()
            .to_owned()
    };
    let plays = &world.script.plays;
    assert_eq!(submissions.len(), plays.len());
    for (submission, (.., play)) in submissions.iter().zip(plays) {
        let found = verdict(last_event(submission));
        let was_too_late = world.script.has_a_panel && found == "decided";
        assert!(
            was_too_late || found == play.verdict(),
            "{play:?} ends as {found}"
        );
    }
    for events in submissions
        .iter()
        .map(|submission| list(&submission["later"]))
    {
        // A score stands unless its own race takes it back.
        let is_final = |pair: &[Value]| match pair[0]["state"].as_str().unwrap() {
            "scored" => pair[1]["state"] != "infra_failed" && pair[1]["state"] != "disqualified",
            state => ["rejected", "disqualified", "decided"].contains(&state),
        };
        assert!(
            !events.windows(2).any(is_final),
            "it went on after a verdict: {events:?}"
        );
    }
}

fn no_payment_serves_two_patches(submissions: &[Value]) {
    let paid = Vec::from_iter(
        submissions
            .iter()
            .filter(|it| !it["payment"].is_null())
            .map(|it| it["payment"].to_string()),
    );
    assert_eq!(BTreeSet::from_iter(&paid).len(), paid.len());
}

fn has_only_expected_alarms(world: &World, node: usize) {
    let has_a_panel = world.script.has_a_panel;
    let liar = hotkey(LIAR).to_string();
    let alarms = world.validators[node].node.alarms().unwrap();
    for (kind, detail) in &alarms {
        let is_expected = match kind.as_str() {
            "weights_not_set" => true,
            // A close call is a split once the liar has gone.
            "evaluators_disagree" => has_a_panel,
            "panel_stalled" => node == FOLLOWER_OF_THREE && !has_a_panel,
            _ => node == FOLLOWER_OF_THREE && detail.contains(&liar),
        };
        assert!(is_expected, "node {node}: {alarms:?}");
    }
}

fn knows_the_panels_true_rulings(world: &World, node: usize) {
    let plays = &world.script.plays;
    let seats_ledger = world.validators[HONEST[0]].node.ledger();
    let newest_first = seats_ledger.newest_submissions(plays.len()).unwrap();

    let ledger = world.validators[node].node.ledger();
    for (submission, (.., play)) in newest_first.iter().rev().zip(plays) {
        let verdict = ledger.verdict(world.campaign.id, submission.id).unwrap();
        let ruling = verdict.map(|verdict| verdict.ruling);
        let is_true = match play {
            _ if submission.was_refused() => ruling.is_none(),
            _ if play.is_a_sure_winner() => ruling == Some(Ruling::Crowned),
            Play::Honest(_) => matches!(
                ruling,
                Some(Ruling::Crowned | Ruling::NoGain | Ruling::Split)
            ),
            Play::Favoured => ruling == Some(Ruling::NoGain),
            Play::WrongOutput | Play::Crash => ruling == Some(Ruling::Disqualified),
            _ => ruling == Some(Ruling::Rejected),
        };
        assert!(is_true, "node {node} has {ruling:?} for {play:?}");
    }
}
