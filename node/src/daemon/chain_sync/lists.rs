//! Follows the lists of campaigns that one hotkey publishes. It is part of the follower's step.
//!
//! Lists are taken in chain order. While one cannot be fetched, the node reads no block that it could change.

use std::path::PathBuf;
use std::time::Duration;

use futures::TryStreamExt;
use scrutineer_chain::ListPointer;
use scrutineer_config::{BlockNumber, Campaign, Hotkey, NodeFile};
use scrutineer_ledger::{Ledger, LedgerError};
use scrutineer_protocol::alarm::AlarmKind;
use scrutineer_protocol::lists::{
    Admitted, Edition, History, Link, ListError, ListWatch, NOTICE_BLOCKS, check_succession,
    describe_faults, new_placeholders, newest_list,
};

use crate::daemon::Daemon;
use crate::daemon::startup::{StartError, record_campaigns};
use crate::remote::lists::ListReader;

const LONGEST_LOOK_AT_A_BLOCK: Duration = Duration::from_secs(60);

pub(super) struct Subscription {
    pub publisher: Hotkey,
    pub netuid: u16,
    /// Those that the node file lists itself, and that file's folder.
    pub own: Vec<Campaign>,
    pub folder: PathBuf,
}

/// The node file's `own` campaigns and those of the list that the node last adopted, less any that it refuses.
pub(crate) fn in_force(
    file: &NodeFile,
    own: Vec<Campaign>,
    ledger: &Ledger,
) -> Result<Vec<Campaign>, StartError> {
    Ok(admitted(file, &own, ledger)?.campaigns)
}

fn admitted(file: &NodeFile, own: &[Campaign], ledger: &Ledger) -> Result<Admitted, StartError> {
    let is_followed = ledger
        .list_watch()?
        .is_some_and(|watch| Some(watch.publisher) == file.campaigns_from);
    let published = match ledger.edition()? {
        Some(edition) if is_followed => edition.campaigns(&file.folder)?,
        _ => Vec::new(),
    };
    Ok(Admitted::of(own, published, |campaign| {
        ledger.has_taken_in(campaign)
    })?)
}

/// The operator can fill in a manifest of the node's own, so a placeholder there is bad input.
pub(super) fn refuse_placeholders(own: &[Campaign], ledger: &Ledger) -> Result<(), StartError> {
    for campaign in own {
        let keys = new_placeholders(campaign, ledger.campaign(campaign.id)?.as_ref());
        if let Some(faults) = describe_faults(&[], &keys) {
            let id = campaign.id;
            return Err(StartError::Setting(anyhow::anyhow!(
                "campaign {id} has {faults}; put the real value there"
            )));
        }
    }
    Ok(())
}

/// Raises or clears `campaign_refused` at the start. From then on, only a new list changes it.
pub(super) fn report_refusals(
    daemon: &Daemon,
    file: &NodeFile,
    own: &[Campaign],
) -> Result<(), StartError> {
    let alarm = admitted(file, own, &daemon.ledger)?.alarm();
    Ok(daemon.alarm(AlarmKind::CampaignRefused, alarm)?)
}

/// What was read from a hotkey that the node file no longer names is dropped.
pub(super) fn forget_other_publishers(
    ledger: &Ledger,
    publisher: Option<Hotkey>,
) -> Result<(), LedgerError> {
    if ledger
        .list_watch()?
        .is_none_or(|watch| Some(watch.publisher) == publisher)
    {
        return Ok(());
    }
    let mut update = ledger.update(0);
    update.list_watch(None);
    update.edition(None);
    update.alarm(AlarmKind::CampaignList, None);
    update.commit()
}

/// Adopts or refuses the lists that wait. If one cannot be taken, returns the first block that must not be read yet.
pub(super) async fn settle(daemon: &Daemon) -> anyhow::Result<Option<BlockNumber>> {
    let Some(subscription) = &daemon.subscription else {
        return Ok(None);
    };
    let publisher = subscription.publisher;
    // A node that is new, or that reads no blocks, can hear of a list only from the chain's storage.
    let newest = async || anyhow::Ok(newest_list(daemon.chain.commitment_of(publisher).await?));
    let mut watch = match daemon.ledger.list_watch()? {
        Some(watch) => watch,
        None => {
            let mut watch = ListWatch {
                publisher,
                block: BlockNumber(0),
                pending: Default::default(),
            };
            match newest().await? {
                Some((pointer, block)) => _ = watch.hear_of(pointer, block),
                None => tracing::info!("{publisher} has published no campaigns yet"),
            }
            store(daemon, &watch).map(|()| watch)?
        }
    };
    while let Some((pointer, block)) = watch.pending.pop_front() {
        let why = match adopt(daemon, subscription, (pointer, block), block, &watch).await? {
            Ok(()) => continue,
            Err(ListError::Unavailable(why)) => why,
            Err(ListError::Invalid(why)) => {
                let detail = format!(
                    "the list of block {block} is refused, and the one before it stands: {why}"
                );
                daemon
                    .alarm(AlarmKind::CampaignList, Some(detail))
                    .and_then(|()| store(daemon, &watch))?;
                continue;
            }
        };
        let barrier = BlockNumber(block.0 + NOTICE_BLOCKS);
        // A later list can take its place, but is never refused for want of it.
        if daemon
            .ledger
            .cursor()?
            .is_some_and(|cursor| cursor >= barrier)
            && let Some(later) = newest().await?.filter(|(_, later)| *later > block)
        {
            let watch = ListWatch {
                publisher,
                block: later.1,
                pending: Default::default(),
            };
            if adopt(daemon, subscription, later, block, &watch)
                .await?
                .is_ok()
            {
                return Ok(None);
            }
        }
        let detail = format!(
            "the list of block {block} is not taken, and intake waits at block {barrier}: {why}"
        );
        return Ok(daemon
            .alarm(AlarmKind::CampaignList, Some(detail))
            .map(|()| Some(barrier))?);
    }
    Ok(None)
}

fn store(daemon: &Daemon, watch: &ListWatch) -> Result<(), LedgerError> {
    let mut update = daemon.update();
    update.list_watch(Some(watch));
    update.commit()
}

/// `since` is the block of the first list after the one in force. `watch` is stored if this one is adopted.
async fn adopt(
    daemon: &Daemon,
    subscription: &Subscription,
    (pointer, block): (ListPointer, BlockNumber),
    since: BlockNumber,
    watch: &ListWatch,
) -> Result<Result<(), ListError>, StartError> {
    let (ledger, folder) = (&daemon.ledger, &subscription.folder);
    let before = ledger.edition()?;
    let History {
        in_force: mut edition,
        warning,
    } = match fetch(subscription, pointer, block, before.is_none()).await {
        Ok(history) => history,
        Err(error) => return Ok(Err(error)),
    };
    if let Some(before) = before {
        if let Err(why) = check_link(daemon, subscription.publisher, &before, &edition).await {
            return Ok(Err(ListError::Invalid(why)));
        }
        let (old, new) = (before.campaigns(folder)?, edition.campaigns(folder)?);
        if let Err(why) = check_succession(&old, &new, since) {
            return Ok(Err(ListError::Invalid(why)));
        }
        // A campaign that leaves the list stays here until its last submission has a verdict.
        let waiting = ledger.open_submissions()?;
        let stays = |old: &Campaign| {
            new.iter().all(|now| now.id != old.id) && waiting.iter().any(|it| it.campaign == old.id)
        };
        edition.manifests.extend(
            old.iter()
                .zip(before.manifests)
                .filter(|(old, _)| stays(old))
                .map(|(_, text)| text),
        );
    }

    let admitted = Admitted::of(&subscription.own, edition.campaigns(folder)?, |campaign| {
        ledger.has_taken_in(campaign)
    })?;
    let mut update = daemon.update();
    match record_campaigns(ledger, &mut update, &admitted.campaigns, block) {
        // Only this node's own manifests can be at odds with it, and other nodes take the list.
        Err(error) if error.is_bad_input() => {
            return Ok(Err(ListError::Unavailable(format!(
                "{error}; see `campaigns` in the node file"
            ))));
        }
        outcome => outcome?,
    }
    update.edition(Some(&edition));
    update.list_watch(Some(watch));
    update.commit()?;
    tracing::info!(
        "the list of block {} is in force: {} campaign(s)",
        edition.block,
        admitted.campaigns.len()
    );

    let refusals = admitted.alarm();
    daemon.set_campaigns(admitted.campaigns);
    daemon.alarm(AlarmKind::CampaignRefused, refusals)?;
    Ok(Ok(daemon.alarm(AlarmKind::CampaignList, warning)?))
}

/// A node that has a list in force knows the past, and only a newcomer must look it up.
async fn fetch(
    subscription: &Subscription,
    pointer: ListPointer,
    block: BlockNumber,
    is_newcomer: bool,
) -> Result<History, ListError> {
    let mut reader = ListReader::new(None, subscription.netuid)?;
    if is_newcomer {
        return reader.history(pointer, block).await;
    }
    Ok(History {
        in_force: reader.edition(pointer, block).await?,
        warning: None,
    })
}

/// A list must name the one in force, or one committed since that this node has refused or could not fetch.
async fn check_link(
    daemon: &Daemon,
    publisher: Hotkey,
    before: &Edition,
    edition: &Edition,
) -> Result<(), String> {
    let Some(link) = &edition.previous else {
        return Ok(());
    };
    if link.hash == before.pointer.hash && link.block == before.block {
        return Ok(());
    }
    let lies_between = before.block < link.block && link.block < edition.block;
    if lies_between && !is_made_up(daemon, publisher, link).await {
        return Ok(());
    }
    Err(format!(
        "it names {} of block {} as the list before it, and that is {} of block {}",
        link.hash, link.block, before.pointer.hash, before.block
    ))
}

/// A block that the endpoint has dropped proves nothing, and the succession is checked in any case.
async fn is_made_up(daemon: &Daemon, publisher: Hotkey, link: &Link) -> bool {
    let mut blocks = daemon.chain.reader().blocks(link.block..=link.block);
    let read = tokio::time::timeout(LONGEST_LOOK_AT_A_BLOCK, blocks.try_next()).await;
    let Ok(Ok(Some(block))) = read else {
        return false;
    };

    let commitments = block
        .commitments
        .iter()
        .filter(|event| event.hotkey == publisher);
    let mut lists = commitments.filter_map(|event| ListPointer::decode(&event.payload));
    !lists.any(|pointer| pointer.hash == link.hash)
}
