//! Takes a submission from `verified` to `bench_queued`: the gates, the search for copies, and the
//! build.

use scrutineer_config::Campaign;
use scrutineer_ledger::{LedgerError, Reader};
use scrutineer_protocol::builds;
use scrutineer_protocol::placement::{Placed, Placement};
use scrutineer_protocol::standing::Standing;
use scrutineer_protocol::submission::{Event, Submission};
use scrutineer_report::{Blame, Failure, Inspection};

use super::copies;
use super::placing::Placing;
use super::trees::Trees;
use crate::daemon::shared::Records;
use crate::runner::Evaluate;

/// An error is the host's, and the submission is queued again. `trees` must be those of `standing`.
pub(super) async fn gate_and_build(
    trees: &Trees<'_>,
    standing: &Standing,
    mut submission: Submission,
) -> anyhow::Result<()> {
    let Trees {
        records,
        evaluator,
        campaign,
        ..
    } = *trees;
    if !was_parked(&records.ledger, &submission)? {
        run_the_gates(trees, &mut submission).await?;
    }
    if !matches!(submission.last(), Event::Building {}) {
        return Ok(());
    }

    let outcome = if campaign.emission.stacks {
        place_and_build(trees, standing, &submission).await
    } else {
        let patch = records.ledger.patch(&submission)?;
        let events = build(evaluator, campaign, &patch).await;
        events.map(|events| (None, Some(events)))
    };
    match outcome {
        Ok((placement, events)) => {
            let mut update = records.update();
            if let Some(placement) = &placement {
                update.placement(&submission, placement);
            }
            update.advance(&mut submission, events.into_iter().flatten())?;
            Ok(update.commit()?)
        }
        Err(failure) => {
            let verdict = builds::failed(&submission, &failure);
            records.advance(&mut submission, [verdict])?;
            fail_if_host_fault(failure)
        }
    }
}

/// Whether it has passed the gates, and then found no tree to race on. Its build goes on from there.
fn was_parked(ledger: &Reader, submission: &Submission) -> Result<bool, LedgerError> {
    let placement = ledger.placement(submission)?;
    let was_refused = placement.is_some_and(|it| matches!(it.outcome, Placed::Refused(_)));
    Ok(was_refused && matches!(submission.last(), Event::Building {}))
}

/// One that passes is left at `building`. An error is the host's.
async fn run_the_gates(trees: &Trees<'_>, submission: &mut Submission) -> anyhow::Result<()> {
    let records = trees.records;
    if let Some(setback) = builds::interruption(submission) {
        records.advance(submission, [setback])?;
    }

    let inspection = match gate(trees, submission).await {
        Ok(inspection) => inspection,
        Err(failure) => {
            let events = builds::gates_failed(submission, &failure);
            records.advance(submission, events)?;
            return fail_if_host_fault(failure);
        }
    };

    for earlier in copies::held_back(&records.ledger, submission)? {
        // The gates have just worked, so a failure here is this patch's own.
        if let Ok(inspection) = gate(trees, &earlier).await {
            let mut update = records.update();
            copies::store_fingerprint(&records.ledger, &mut update, &earlier, &inspection)?;
            update.commit()?;
        }
    }
    Ok(pass_the_gates(records, submission, &inspection)?)
}

async fn gate(trees: &Trees<'_>, submission: &Submission) -> Result<Inspection, Failure> {
    let patch = trees.patch_of(submission.id).await?;
    let base = trees.files_of(&trees.base_of(submission)?).await?;
    trees.evaluator.gate_on(trees.campaign, &base, &patch).await
}

/// With no events, it has no tree to race on, and the schedule rejects it.
async fn place_and_build(
    trees: &Trees<'_>,
    standing: &Standing,
    submission: &Submission,
) -> Result<(Option<Placement>, Option<[Event; 3]>), Failure> {
    let (placement, events) = Placing::new(trees, standing, submission)?.place().await?;
    Ok((Some(placement), events))
}

/// For one that is built, but for another tree. Its log stays as it is, since a round may still
/// have it.
pub(super) async fn place_again(
    trees: &Trees<'_>,
    standing: &Standing,
    submission: &Submission,
) -> anyhow::Result<()> {
    let (placement, outcome) = match Placing::new(trees, standing, submission) {
        Ok(mut placing) => match placing.place().await {
            Ok((placement, _)) => (placement, Ok(())),
            Err(failure) => (placing.untried(), Err(failure.into())),
        },
        Err(failure) if failure.reason.blame() == Blame::Host => return Err(failure.into()),
        // Its base was a winner of this node's alone, which the panel has not crowned.
        Err(failure) => (Placement::refused(failure, submission, standing), Ok(())),
    };

    let mut update = trees.records.update();
    update.placement(submission, &placement);
    update.commit()?;
    outcome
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

pub(super) async fn build(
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
