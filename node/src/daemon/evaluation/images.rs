//! Removes the images that no round will start again.

use std::collections::BTreeSet;

use scrutineer_config::{BlockNumber, Campaign, PatchHash, SubmissionId};
use scrutineer_ledger::{LedgerError, Reader};
use scrutineer_protocol::placement::Placed;
use scrutineer_protocol::submission::Submission;
use scrutineer_weights::CreditStatus;

use crate::daemon::next_retiming;
use crate::daemon::shared::Campaigns;
use crate::runner::Evaluate;

/// For a node that times no winner again.
pub(in crate::daemon) async fn remove_spent_images(
    ledger: &Reader,
    campaigns: &Campaigns,
    evaluator: &dyn Evaluate,
) -> anyhow::Result<()> {
    let keep = patches_in_use(ledger, campaigns)?;
    Ok(evaluator.remove_images(&keep).await?)
}

/// The patches whose images a node that judges keeps, here and on its fleet's workers: those in
/// use, and those that will soon be timed again. `starts_per_day` is the operator's limit on that.
pub(super) fn kept_by_a_judge(
    ledger: &Reader,
    campaigns: &Campaigns,
    head: BlockNumber,
    starts_per_day: Option<u32>,
) -> Result<Vec<PatchHash>, LedgerError> {
    let mut keep = patches_in_use(ledger, campaigns)?;
    for campaign in campaigns.all() {
        if next_retiming::read(ledger, &campaign, head, starts_per_day)?.is_none() {
            continue;
        }
        for hash in settling_patches(ledger, &campaign)? {
            if !keep.contains(&hash) {
                keep.push(hash);
            }
        }
    }
    Ok(keep)
}

/// Those of the winners whose credits are settling, and of the winners that they beat.
fn settling_patches(ledger: &Reader, campaign: &Campaign) -> Result<Vec<PatchHash>, LedgerError> {
    let mut ids = BTreeSet::new();
    for winner in ledger.grounds(campaign.id)?.winners {
        if winner.status == CreditStatus::Settling {
            ids.insert(winner.id());
            ids.extend(winner.predecessor);
        }
    }

    let mut patches = Vec::new();
    for id in ids {
        patches.extend(of_a_winner(ledger, campaign, id)?);
    }
    Ok(patches)
}

/// The hash that its image goes by. Where gains stack, that is of its whole tree.
fn of_a_winner(
    ledger: &Reader,
    campaign: &Campaign,
    id: SubmissionId,
) -> Result<Option<PatchHash>, LedgerError> {
    if campaign.emission.stacks {
        let tree = ledger.own_stack(campaign.id)?.tree_of(Some(id));
        if let Some(files) = ledger.tree_files(campaign, &tree)? {
            return Ok(Some(PatchHash::of(&files)));
        }
    }
    // A new winner's tree is stored only once a round or a merge has needed it.
    of_a_challenger(ledger, &ledger.submission(id)?)
}

fn of_a_challenger(
    ledger: &Reader,
    submission: &Submission,
) -> Result<Option<PatchHash>, LedgerError> {
    let built = ledger.placement(submission)?.and_then(|it| it.built);
    Ok(built.or(submission.patch_hash()))
}

/// The ledger is read in the order in which a submission moves on (open, in a round, leading),
/// since another worker may be moving one.
fn patches_in_use(ledger: &Reader, campaigns: &Campaigns) -> Result<Vec<PatchHash>, LedgerError> {
    let baseline = PatchHash::of(b"");
    let mut in_use = vec![baseline];

    for open in ledger.open_submissions()? {
        let placement = ledger.placement(&open)?;
        if !placement.is_some_and(|it| matches!(it.outcome, Placed::Refused(_))) {
            in_use.extend(of_a_challenger(ledger, &open)?);
        }
    }

    for campaign in campaigns.all() {
        for round in ledger.running_rounds(campaign.id)? {
            for id in round.entrants.winners() {
                in_use.extend(of_a_winner(ledger, &campaign, id)?);
            }
            for challenger in &round.entrants.challengers {
                in_use.extend(of_a_challenger(ledger, &ledger.submission(challenger.id)?)?);
            }
        }
        if let Some(leader) = ledger.leader(campaign.id)? {
            in_use.extend(of_a_winner(ledger, &campaign, leader.submission)?);
        }
    }
    Ok(in_use)
}
