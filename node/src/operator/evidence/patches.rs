//! Fetches the patches that an imported ledger needs, so that its node can go on racing.

use std::collections::BTreeSet;

use anyhow::Context;
use scrutineer_config::{Campaign, SubmissionId};
use scrutineer_ledger::{Ledger, LedgerError};
use scrutineer_weights::CreditStatus;

use crate::daemon::Fetch;
use crate::host::clock::unix_ms;

/// Returns their count.
pub(super) async fn fetch_patches(
    ledger: &Ledger,
    sources: &dyn Fetch,
    campaigns: &[Campaign],
) -> anyhow::Result<usize> {
    let mut count = 0;
    for campaign in campaigns {
        let needed = needed_for_a_race(ledger, campaign)?;
        for id in &needed {
            fetch_and_store(ledger, sources, campaign, *id).await?;
            count += 1;
        }

        // Rounds go on without such a winner, so its patch is not worth a failed import.
        for id in winners_that_may_run(ledger, campaign)?.difference(&needed) {
            match fetch_and_store(ledger, sources, campaign, *id).await {
                Ok(()) => count += 1,
                Err(error) => tracing::warn!("an earlier winner cannot be run: {error:#}"),
            }
        }
    }
    Ok(count)
}

/// The open submissions that the peer had fetched, the leader, and all that its tree is made from.
fn needed_for_a_race(
    ledger: &Ledger,
    campaign: &Campaign,
) -> Result<BTreeSet<SubmissionId>, LedgerError> {
    let mut open = ledger.open_submissions()?;
    open.retain(|open| open.campaign == campaign.id && open.was_fetched());

    let mut needed = ledger.makers_of_the_leaders_tree(campaign)?;
    needed.extend(open.iter().map(|open| open.id));
    needed.extend(ledger.leader(campaign.id)?.map(|leader| leader.submission));
    Ok(needed)
}

/// Those that may be timed again, or lead again. Where gains stack that is all of them, since a patch
/// may yet come that was written on the tree of one that is evicted.
fn winners_that_may_run(
    ledger: &Ledger,
    campaign: &Campaign,
) -> Result<BTreeSet<SubmissionId>, LedgerError> {
    let mut winners = ledger.standing(campaign.id)?.grounds.winners;
    winners.retain(|winner| campaign.emission.stacks || winner.status != CreditStatus::Failed);
    Ok(winners.iter().map(|winner| winner.id()).collect())
}

/// From the campaign's other validators or, failing that, from the miner's URL.
async fn fetch_and_store(
    ledger: &Ledger,
    sources: &dyn Fetch,
    campaign: &Campaign,
    id: SubmissionId,
) -> anyhow::Result<()> {
    let submission = ledger.submission(id)?;
    let miner = submission.hotkey;
    let commitment = submission.commitment;
    let commitment = commitment.context("an accepted submission has no commitment")?;
    let hash = commitment.patch_hash;

    let patch = match sources.ask_peers(campaign, miner, hash).await {
        Ok(patch) => patch,
        Err(refusal) => {
            let url = &commitment.retrieval_url;
            let fetched = sources.fetch(campaign, miner, url, hash).await;
            fetched
                .with_context(|| format!("submission {id}: {}; and at its URL", refusal.detail))?
        }
    };

    let mut update = ledger.update(unix_ms());
    update.patch(&patch);
    Ok(update.commit_without_waiting()?)
}
