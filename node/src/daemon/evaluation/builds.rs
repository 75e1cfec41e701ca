//! Takes a submission from `verified` to `bench_queued`: the gates, the search for copies, and the
//! build.

use scrutineer_config::Campaign;
use scrutineer_ledger::LedgerError;
use scrutineer_protocol::builds;
use scrutineer_protocol::submission::{Event, Submission};
use scrutineer_report::{Blame, Failure, Inspection};

use super::copies;
use crate::daemon::shared::Records;
use crate::runner::Evaluate;

/// An error is the host's, and the submission is queued again.
pub(super) async fn gate_and_build(
    records: &Records,
    evaluator: &dyn Evaluate,
    campaign: &Campaign,
    mut submission: Submission,
) -> anyhow::Result<()> {
    if let Some(setback) = builds::interruption(&submission) {
        records.advance(&mut submission, [setback])?;
    }

    let patch = records.ledger.patch(&submission)?;
    let inspection = match evaluator.gate(campaign, &patch).await {
        Ok(inspection) => inspection,
        Err(failure) => {
            let events = builds::gates_failed(&submission, &failure);
            records.advance(&mut submission, events)?;
            return fail_if_host_fault(failure);
        }
    };

    copies::fingerprint_the_held_back(records, evaluator, campaign, &submission).await?;
    pass_the_gates(records, &mut submission, &inspection)?;
    if submission.last().is_settled() {
        return Ok(());
    }

    match build(evaluator, campaign, &patch).await {
        Ok(events) => Ok(records.advance(&mut submission, events)?),
        Err(failure) => {
            let verdict = builds::failed(&submission, &failure);
            records.advance(&mut submission, [verdict])?;
            fail_if_host_fault(failure)
        }
    }
}

/// In one write, it is rejected as a copy, or its fingerprint is stored and its build begins.
fn pass_the_gates(
    records: &Records,
    submission: &mut Submission,
    inspection: &Inspection,
) -> Result<(), LedgerError> {
    let ledger = &records.ledger;
    let mut update = records.update();

    submission.fingerprint = Some(inspection.fingerprint);
    submission.similar_to = copies::likeness(ledger, submission, inspection)?;
    let refusal = copies::refusal(ledger, submission, inspection)?;
    if refusal.is_none() {
        copies::store_fingerprint(ledger, &mut update, submission, inspection)?;
    }

    update.advance(submission, builds::gates_passed(inspection, refusal))?;
    update.commit()
}

async fn build(
    evaluator: &dyn Evaluate,
    campaign: &Campaign,
    patch: &[u8],
) -> Result<[Event; 3], Failure> {
    let image = evaluator.build(campaign, Some(patch)).await?;
    evaluator.check_imports(campaign, patch).await?;
    let pushed = evaluator.push(campaign, &image).await?;
    Ok(builds::built(image, pushed))
}

/// An error makes the whole campaign back off, which only a fault of the host should do.
fn fail_if_host_fault(failure: Failure) -> anyhow::Result<()> {
    match failure.reason.blame() {
        Blame::Host => Err(failure.into()),
        Blame::Miner | Blame::Unclear => Ok(()),
    }
}
