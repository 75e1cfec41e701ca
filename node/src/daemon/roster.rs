//! Works out which campaigns a node runs, and records them in its ledger.

use scrutineer_config::{BlockNumber, Campaign, Hotkey, NodeFile};
use scrutineer_ledger::{Ledger, LedgerError, Reader, Update};
use scrutineer_protocol::adoption::{Adoption, OnRecord};
use scrutineer_protocol::alarm::AlarmKind;
use scrutineer_protocol::home::Home;
use scrutineer_protocol::lists::{Admitted, describe_faults, new_placeholders};

use super::start_error::StartError;
use crate::host::clock::unix_ms;

/// The node file's `own` campaigns and those of the list that the node last adopted, less any that
/// it refuses.
pub(crate) fn in_force(
    file: &NodeFile,
    own: Vec<Campaign>,
    ledger: &Reader,
) -> Result<Vec<Campaign>, StartError> {
    Ok(admitted(file, &own, ledger)?.campaigns)
}

/// As [`in_force`], with what is wrong with them.
pub(super) fn admitted(
    file: &NodeFile,
    own: &[Campaign],
    ledger: &Reader,
) -> Result<Admitted, StartError> {
    let watch = ledger.list_watch()?;
    let is_subscribed = watch.is_some_and(|watch| Some(watch.publisher) == file.campaigns_from);
    let published = match ledger.edition()? {
        Some(edition) if is_subscribed => edition.campaigns(&file.folder)?,
        _ => Vec::new(),
    };
    Ok(Admitted::of(own, published, |campaign| {
        ledger.has_taken_in(campaign)
    })?)
}

/// The operator can fill in a manifest of the node's own, so a placeholder there is bad input.
pub(super) fn refuse_placeholders(own: &[Campaign], ledger: &Reader) -> Result<(), StartError> {
    for campaign in own {
        let id = campaign.id;
        let stored = ledger.campaign(id)?;
        let keys = new_placeholders(campaign, stored.as_ref());
        if let Some(faults) = describe_faults(&[], &keys) {
            let error = anyhow::anyhow!("campaign {id} has {faults}; put the real value there");
            return Err(StartError::Setting(error));
        }
    }
    Ok(())
}

/// What was read from a hotkey that the node file no longer names is dropped.
pub(super) fn forget_other_publishers(
    ledger: &Ledger,
    publisher: Option<Hotkey>,
) -> Result<(), LedgerError> {
    let watch = ledger.list_watch()?;
    if watch.is_none_or(|watch| Some(watch.publisher) == publisher) {
        return Ok(());
    }

    let mut update = ledger.update(0);
    update.list_watch(None);
    update.edition(None);
    update.alarm(AlarmKind::CampaignList, None);
    update.commit()
}

/// Ties the ledger to its chain and subnet, and records the campaigns.
pub(crate) fn adopt(
    ledger: &Ledger,
    home: &Home,
    campaigns: &[Campaign],
    head: BlockNumber,
) -> Result<(), StartError> {
    if let Some(other) = ledger.home()?.filter(|stored| stored != home) {
        return Err(StartError::OtherHome(other));
    }

    let mut update = ledger.update(unix_ms());
    record_campaigns(ledger, &mut update, campaigns, head)?;
    update.home(home);
    Ok(update.commit()?)
}

/// Records the campaigns, and moves the cursor back to the first block that any of them has not
/// seen. A new ledger's cursor starts from `head`. Returns the cursor as `update` leaves it.
pub(super) fn record_campaigns(
    ledger: &Reader,
    update: &mut Update,
    campaigns: &[Campaign],
    head: BlockNumber,
) -> Result<BlockNumber, StartError> {
    let cursor = ledger.cursor()?.unwrap_or(head);
    let is_follower = ledger.follows()?;
    let mut roster = ledger.roster()?.unwrap_or_default();
    let mut resume_at = cursor;

    for campaign in campaigns {
        let id = campaign.id;
        let record = OnRecord {
            manifest: ledger.campaign(id)?,
            seen_until: ledger.seen_until(id)?.unwrap_or_default(),
            cursor,
            payments_known_from: ledger.payments_known_from()?,
            is_follower,
        };
        let adoption = Adoption::of(campaign, &record)
            .map_err(|conflict| StartError::of_conflict(id, conflict))?;

        resume_at = resume_at.min(adoption.read_from);
        if adoption.starts_afresh {
            update.seen_until(id, BlockNumber(0));
        }
        // While it was off the list, its reports went unread.
        let has_another_opening = record
            .manifest
            .is_some_and(|it| it.opens_at_block != campaign.opens_at_block);
        if !roster.in_force.contains(&id) || has_another_opening {
            update.leave(id);
        }
        update.campaign(campaign);
        roster.since_unix_ms.entry(id).or_insert(update.unix_ms);
    }

    roster.revision += 1;
    roster.in_force = campaigns.iter().map(|campaign| campaign.id).collect();
    update.roster(&roster);

    // A follower learns the past as it joins each panel.
    let next_block = if is_follower { cursor } else { resume_at };
    update.cursor(next_block);
    Ok(next_block)
}
