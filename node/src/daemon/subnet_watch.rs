//! Notices when the netuid passes to another subnet, or the subnet to another owner.

use scrutineer_chain::{Block, Subnet};
use scrutineer_ledger::{LedgerError, SubnetRecord};
use scrutineer_protocol::alarm::AlarmKind;

use super::Daemon;

const REPLACED: &str = "the subnet of this ledger was removed, and its netuid may be another's now. The node sets no \
                        weights and takes no submissions; to validate the new subnet, give it a new `data_dir`";

/// Holds `subnet` against what the ledger knows of it, and raises or clears the alarm.
pub(super) fn note(daemon: &Daemon, subnet: &Subnet) -> Result<(), LedgerError> {
    let known = daemon.ledger.subnet()?;
    // An endpoint that lags shows a past which has been noted already.
    if known.is_some_and(|known| subnet.epoch.head < known.checked_at) {
        return Ok(());
    }

    let registered_at = known.map_or(subnet.registered_at, |known| known.registered_at);
    let publisher = daemon
        .subscription
        .as_ref()
        .map(|subscription| subscription.publisher);
    let was_the_owner = known.is_some_and(|known| known.owning_publisher == publisher);
    let record = SubnetRecord {
        registered_at,
        checked_at: subnet.epoch.head,
        is_replaced: registered_at != subnet.registered_at,
        owning_publisher: publisher.filter(|publisher| was_the_owner || *publisher == subnet.owner),
    };
    let mut update = daemon.update();
    update.subnet(&record);
    update.commit_without_waiting()?;

    let detail = match record.owning_publisher {
        _ if record.is_replaced => Some(REPLACED.to_owned()),
        Some(publisher) if publisher != subnet.owner => Some(format!(
            "the subnet's owner hotkey is now {}, and miners read its campaigns, but `campaigns_from` is {publisher}",
            subnet.owner
        )),
        _ => None,
    };
    daemon.alarm(AlarmKind::SubnetChanged, detail)?;
    Ok(())
}

/// Fails while the netuid is another subnet's. The block then stays unread, so a mistaken endpoint costs no miner.
pub(super) async fn check_before_intake(daemon: &Daemon, block: &Block) -> anyhow::Result<()> {
    let known = daemon.ledger.subnet()?;
    let is_vouched_for =
        known.is_some_and(|known| block.number <= known.checked_at && !known.is_replaced);
    if block.commitments.is_empty() || is_vouched_for {
        return Ok(());
    }

    // What stops weights need not stop intake, so the last answer stands where there is no new one.
    if let Ok(subnet) = daemon.chain.subnet(0, &[]).await {
        note(daemon, &subnet)?;
    }
    anyhow::ensure!(!daemon.ledger.is_subnet_replaced()?, REPLACED);
    Ok(())
}
