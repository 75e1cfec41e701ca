//! `scrutineer status`: what the ledger holds.

use std::fmt::Write;
use std::path::Path;

use scrutineer_config::{NodeFile, printable};
use scrutineer_weights::Next;
use serde_json::{Value, json};

use super::{CommandError, Output, table};
use crate::ledger::{Ledger, Round, WeightStatus};
use crate::lifecycle::Submission;

/// Of each list, the newest.
const ROWS: usize = 200;

pub(super) fn status(config: &Path) -> Result<Output, CommandError> {
    let file = NodeFile::load(config).map_err(CommandError::bad_input)?;
    let listed = file.load_campaigns().map_err(CommandError::bad_input)?;
    let ledger = Ledger::open_read_only(&file.data_dir)?;
    let cursor = ledger.cursor()?.unwrap_or_default();
    let mut text = format!("Next block to read: {cursor}\n");

    let mut campaigns = Vec::new();
    for campaign in listed {
        let (leader, rounds) = (ledger.leader(campaign.id)?, ledger.newest_rounds(campaign.id, ROWS)?);
        let lead = leader.map_or("nobody leads".into(), |leader| format!("submission {} leads", leader.submission));
        let round = rounds
            .first()
            .map_or("no round yet".into(), |last| format!("round {} is {}", last.ordinal, round_status(last)));
        writeln!(text, "Campaign \"{}\": {lead}; {round}", printable(&campaign.name, 100))?;
        let rounds: Value = rounds.iter().rev().map(round_json).collect();
        campaigns.push(
            json!({"id": campaign.id, "manifest_hash": campaign.manifest_hash(), "leader": leader, "rounds": rounds}),
        );
    }

    let submissions = ledger.newest_submissions(ROWS)?;
    let named: Vec<_> = submissions.iter().rev().map(|submission| (submission.id.to_string(), submission)).collect();
    write!(text, "\n{}", table::verdicts(&named))?;

    let mut weights = ledger.newest_weights(ROWS)?;
    match weights.iter().find(|record| matches!(record.status, WeightStatus::Set { .. })) {
        Some(last) => {
            write!(text, "\nWeights last read back, of epoch {}:\n{}", last.epoch, table::weights(&last.weights))?
        }
        None => write!(text, "\nNo weights have been read back from the chain yet.")?,
    }
    weights.reverse();

    let submissions: Value = submissions.iter().rev().map(submission_json).collect();
    Ok(Output::new(
        json!({"next_block": cursor, "campaigns": campaigns, "submissions": submissions, "weights": weights}),
        text,
    ))
}

fn round_status(round: &Round) -> &'static str {
    match round.judgement.next {
        Next::Run(_) => "running",
        Next::Void(_) => "void",
        Next::Done => "complete",
    }
}

fn round_json(round: &Round) -> Value {
    let void_reason = if let Next::Void(failure) = &round.judgement.next { Some(failure.reason) } else { None };
    json!({
        "id": round.id(), "ordinal": round.ordinal, "status": round_status(round), "void_reason": void_reason,
        "seed_block": round.seed_block, "engine_starts": round.steps.len(), "baseline_drift": round.judgement.drift,
        "outcomes": round.judgement.outcomes, "confirmations": round.judgement.confirmations,
    })
}

pub(crate) fn submission_json(submission: &Submission) -> Value {
    let (last, failure) = (submission.last(), submission.last().failure());
    json!({
        "id": submission.id, "campaign_id": submission.campaign, "hotkey": submission.hotkey,
        "patch_hash": submission.patch_hash(), "state": last.state(), "score": last.score(),
        "reason": failure.map(|failure| failure.reason), "detail": failure.map(|failure| &failure.detail),
        "message": failure.map(|failure| failure.reason.sentence()), "next_step": failure.map(|failure| failure.reason.advice()),
        "events": submission.log().collect::<Vec<_>>(),
    })
}
