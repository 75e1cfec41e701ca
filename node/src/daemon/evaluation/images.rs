//! Removes the images that no round will start again.

use scrutineer_config::PatchHash;
use scrutineer_ledger::{LedgerError, Reader};
use scrutineer_protocol::submission::Submission;

use crate::daemon::shared::Campaigns;
use crate::runner::Evaluate;

pub(in crate::daemon) async fn remove_spent_images(
    ledger: &Reader,
    campaigns: &Campaigns,
    evaluator: &dyn Evaluate,
) -> anyhow::Result<()> {
    let keep = patches_in_use(ledger, campaigns)?;
    Ok(evaluator.remove_images(&keep).await?)
}

/// The ledger is read in the order in which a submission moves on (open, in a round, leading),
/// since another worker may be moving one.
fn patches_in_use(ledger: &Reader, campaigns: &Campaigns) -> Result<Vec<PatchHash>, LedgerError> {
    let baseline = PatchHash::of(b"");
    let mut in_use = vec![baseline];

    let open = ledger.open_submissions()?;
    in_use.extend(open.iter().filter_map(Submission::patch_hash));

    for campaign in campaigns.all() {
        for round in ledger.running_rounds(campaign.id)? {
            for id in round.entrant_ids() {
                in_use.extend(ledger.submission(id)?.patch_hash());
            }
        }
        if let Some(leader) = ledger.leader(campaign.id)? {
            in_use.push(leader.patch_hash);
        }
    }
    Ok(in_use)
}
