//! `scrutineer status`: what the ledger holds.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use scrutineer_config::{NodeFile, printable};
use scrutineer_ledger::{Ledger, LogKey};
use scrutineer_protocol::evidence::Summary;
use scrutineer_protocol::round::Round;
use scrutineer_protocol::standing::Standing;
use scrutineer_protocol::weight_journal::WeightStatus;
use serde_json::{Value, json};

use crate::host::errors::CommandError;
use super::{Output, table};
use crate::daemon::in_force;
use crate::host::health;
use crate::operator::submission_view::submission_json;

/// Of each list, the newest.
const ROWS: usize = 200;

pub(super) fn status(config: &Path, is_check: bool) -> Result<Output, CommandError> {
    let file = NodeFile::load(config).map_err(CommandError::bad_input)?;
    let own = file.load_campaigns().map_err(CommandError::bad_input)?;
    let ledger = Ledger::open_read_only(&file.data_dir)?;
    let listed = in_force(&file, own, &ledger)?;
    let cursor = ledger.cursor()?.unwrap_or_default();
    let alarms = health::alarms(&ledger, &file.data_dir, file.chain.stall_after_s)?;
    let queue = ledger.open_submissions()?;
    let health = if alarms.is_empty() { "green" } else { "red" };
    let mut text = format!("Health: {health}\n");
    alarms.iter().try_for_each(|alarm| {
        writeln!(text, "  {}: {}", alarm.kind, printable(&alarm.detail, 1000))
    })?;
    writeln!(
        text,
        "Next block to read: {cursor}\nWaiting for a verdict: {}",
        queue.len()
    )?;

    let followed = file
        .follow
        .iter()
        .flat_map(|follow| follow.evaluators.iter().chain(&follow.auditors));
    let own = ledger.evidence_signer()?.filter(|_| file.runs_engines());
    let mut evidence = Vec::new();
    for signer in own.into_iter().chain(followed.map(|peer| peer.hotkey)) {
        let Some(summary) = ledger.of_log::<Summary>(signer, LogKey::Summary)? else {
            continue;
        };
        let (is_own, bundles, next_block) = (
            Some(signer) == own,
            summary.bundles,
            summary.head.as_ref().map(|head| head.next_block),
        );
        let whose = if is_own {
            "Own evidence".into()
        } else {
            format!("Evidence of {signer}")
        };
        writeln!(
            text,
            "{whose}: {bundles} bundle(s), before block {}",
            next_block.unwrap_or_default()
        )?;
        evidence.push(json!({
            "signer": signer, "own": is_own, "bundles": bundles, "rounds": summary.rounds(), "next_block": next_block,
            "audits": summary.audits, "disputes": summary.disputes,
        }));
    }

    let swaps = ledger.swaps()?;
    let mut campaigns = Vec::new();
    for campaign in listed {
        let Standing { leader, credits } = ledger
            .paid_standing(campaign.id)?
            .under_present_keys(&swaps);
        let rounds = ledger.newest_rounds(campaign.id, ROWS)?;
        let lead = leader.filter(|leader| swaps.ban_on(&campaign, leader.hotkey, cursor).is_none());
        let lead = lead.map_or("nobody leads".into(), |leader| {
            format!("submission {} leads", leader.submission)
        });
        let no_round = if file.follow.is_some() {
            "its evaluators run the rounds"
        } else {
            "no round yet"
        };
        let round = rounds.first().map_or(no_round.into(), |last| {
            format!("round {} is {}", last.ordinal, last.status())
        });
        writeln!(
            text,
            "Campaign \"{}\": {lead}; {round}",
            printable(&campaign.name, 100)
        )?;
        let rounds: Value = rounds.iter().rev().map(round_json).collect();
        let credits = credits.into_iter().map(|(hotkey, credit)| {
            json!({"submission": credit.submission, "hotkey": hotkey, "credit": credit.amount as f64 / 1e9})
        });
        campaigns.push(json!({
            "id": campaign.id, "manifest_hash": campaign.manifest_hash(), "leader": leader, "rounds": rounds,
            "name": campaign.name, "opens_at_block": campaign.opens_at_block, "closes_at_block": campaign.closes_at_block,
            "pays_until_block": campaign.pays_until_block, "fees": campaign.fees, "bans": campaign.bans,
            "credits": Value::from_iter(credits),
        }));
    }

    let submissions = ledger.newest_submissions(ROWS)?;
    let named: Vec<_> = submissions
        .iter()
        .rev()
        .map(|submission| (submission.id.to_string(), submission))
        .collect();
    write!(text, "\n{}", table::verdicts(&named))?;

    let mut weights = ledger.newest_weights(ROWS)?;
    weights.reverse();
    let read_back = weights
        .iter()
        .filter(|record| matches!(record.status, WeightStatus::Set { .. }));
    let by_mechanism: BTreeMap<_, _> = read_back.map(|record| (record.mechanism, record)).collect();
    for last in by_mechanism.values() {
        write!(
            text,
            "\nLast read back, {last}:\n{}",
            table::weights(&last.weights)
        )?;
    }
    if by_mechanism.is_empty() {
        write!(text, "\nNo weights have been read back from the chain yet.")?;
    }

    let submissions: Value = submissions.iter().rev().map(submission_json).collect();
    let json = json!({
        "health": health, "alarms": alarms, "next_block": cursor, "campaigns": campaigns, "submissions": submissions,
        "queue": Value::from_iter(queue.iter().take(ROWS).map(|waiting| json!(waiting.id))), "weights": weights,
        "evidence": evidence,
    });
    Ok(Output {
        json,
        text,
        is_no: is_check && !alarms.is_empty(),
    })
}

fn round_json(round: &Round) -> Value {
    json!({
        "id": round.id(), "ordinal": round.ordinal, "status": round.status(), "void_reason": round.void_reason(), "overtaken": round.overtaken.is_some(),
        "seed_block": round.seed_block, "engine_starts": round.steps.len(), "baseline_drift": round.judgement.drift,
        "outcomes": round.judgement.outcomes, "confirmations": round.judgement.confirmations,
    })
}
