//! Notices when the netuid passes to another subnet, or the subnet to another owner.

use std::sync::Arc;

use scrutineer_chain::{Block, Subnet};
use scrutineer_config::Hotkey;
use scrutineer_ledger::{LedgerError, SubnetRecord};
use scrutineer_protocol::alarm::AlarmKind;

use super::alarms::Alarms;
use super::ports::Chain;
use super::shared::Records;

const REPLACED: &str = "the subnet of this ledger was removed, and its netuid may be another's \
    now. The node sets no weights and takes no submissions; to validate the new subnet, give it a \
    new `data_dir`";

#[derive(Clone)]
pub(super) struct SubnetWatch {
    pub records: Records,
    pub alarms: Alarms,
    pub chain: Arc<dyn Chain>,
    /// The node file's `campaigns_from`.
    pub publisher: Option<Hotkey>,
}

impl SubnetWatch {
    /// Holds `subnet` against what the ledger knows of it, and raises or clears the alarm.
    pub fn note(&self, subnet: &Subnet) -> Result<(), LedgerError> {
        let known = self.records.ledger.subnet()?;
        // An endpoint that lags shows a past which has been noted already.
        if known.is_some_and(|known| subnet.epoch.head < known.checked_at) {
            return Ok(());
        }

        let record = self.record_of(subnet, known);
        let mut update = self.records.update();
        update.subnet(&record);
        update.commit_without_waiting()?;

        self.alarms
            .set(AlarmKind::SubnetChanged, complaint(&record, subnet.owner))
    }

    /// Fails while the netuid is another subnet's. The block then stays unread, so a mistaken
    /// endpoint costs no miner.
    pub async fn check_before_intake(&self, block: &Block) -> anyhow::Result<()> {
        let known = self.records.ledger.subnet()?;
        let is_vouched_for =
            known.is_some_and(|known| block.number <= known.checked_at && !known.is_replaced);
        if block.commitments.is_empty() || is_vouched_for {
            return Ok(());
        }

        // What stops weights need not stop intake, so the last answer stands where there is no new
        // one.
        if let Ok(subnet) = self.chain.subnet(0, &[]).await {
            self.note(&subnet)?;
        }
        anyhow::ensure!(!self.records.ledger.is_subnet_replaced()?, REPLACED);
        Ok(())
    }

    fn record_of(&self, subnet: &Subnet, known: Option<SubnetRecord>) -> SubnetRecord {
        // The first registration that the node saw is the one that its ledger belongs to.
        let registered_at = known.map_or(subnet.registered_at, |known| known.registered_at);

        // A publisher that never owned the subnet was chosen on purpose, and raises no alarm.
        let was_the_owner = known.is_some_and(|known| known.owning_publisher == self.publisher);
        let owning_publisher = self
            .publisher
            .filter(|publisher| was_the_owner || *publisher == subnet.owner);

        SubnetRecord {
            registered_at,
            checked_at: subnet.epoch.head,
            is_replaced: registered_at != subnet.registered_at,
            owning_publisher,
        }
    }
}

/// The detail of the alarm `subnet_changed`.
fn complaint(record: &SubnetRecord, owner: Hotkey) -> Option<String> {
    if record.is_replaced {
        return Some(REPLACED.to_owned());
    }
    let publisher = record
        .owning_publisher
        .filter(|publisher| *publisher != owner)?;
    Some(format!(
        "the subnet's owner hotkey is now {owner}, and miners read its campaigns, but \
         `campaigns_from` is {publisher}"
    ))
}
