//! Opens a round: stores it, and gives each challenger its seat, in one write.

use anyhow::Context;
use scrutineer_config::CampaignId;
use scrutineer_protocol::round_progress;
use scrutineer_protocol::submission::Submission;

use super::spans::round_span;
use crate::daemon::shared::{Campaigns, ChainTip, Records};

/// The newest block that has been taken in is its seed. The caller holds the lock of
/// [`super::Driven`].
pub(in crate::daemon) fn open(
    records: &Records,
    campaigns: &Campaigns,
    tip: &ChainTip,
    campaign: CampaignId,
    mut challengers: Vec<Submission>,
) -> anyhow::Result<()> {
    let (seed_block, seed_hash) = tip.now().taken.context("no block has been taken in yet")?;
    // A campaign that was added since the challengers were chosen may have moved the tip back.
    if !round_progress::may_seed(seed_block, &challengers) {
        return Ok(());
    }
    // The caller's manifest may be hours old, so the one in force is used.
    let Some(campaign) = campaigns.get(campaign) else {
        return Ok(());
    };

    let ledger = &records.ledger;
    let standing = ledger.standing(campaign.id)?;
    let leader = standing.defender(&campaign, &ledger.swaps()?, seed_block);
    let previous = ledger.newest_rounds(campaign.id, 1)?.pop();
    let round = round_progress::open(
        &campaign,
        previous.as_ref(),
        seed_block,
        seed_hash,
        leader,
        &challengers,
    );

    let _span = round_span(&round).entered();
    let mut update = records.update();
    update.round(&round);
    for challenger in &mut challengers {
        update.advance(challenger, [round_progress::assignment(&round)])?;
    }
    Ok(update.commit()?)
}
