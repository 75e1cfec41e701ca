//! A node's health: green while no alarm stands.

use std::path::Path;

use scrutineer_ledger::{LedgerError, Reader};
use scrutineer_protocol::alarm::{Alarm, AlarmKind};

use super::clock::unix_ms;
use super::run_lock::{NodeState, node_state};

/// The alarms that stand. A node that is dead, frozen or unable to write cannot record an alarm, so
/// one is added for it.
pub(crate) fn alarms(
    ledger: &Reader,
    data_dir: &Path,
    stall_after_s: u64,
) -> Result<Vec<Alarm>, LedgerError> {
    let mut alarms = ledger.alarms()?;
    let read_at = ledger.read_at()?.unwrap_or(0);
    let is_idle = unix_ms().saturating_sub(read_at) > stall_after_s * 1000;

    let added = match node_state(data_dir) {
        Ok(NodeState::Running) if !is_idle => return Ok(alarms),
        Ok(NodeState::Running) => {
            let detail = format!("no block has been read in the last {stall_after_s} s");
            chain_unreadable(detail, read_at)
        }
        Ok(NodeState::Stopped) => chain_unreadable("the node is not running".into(), read_at),
        Ok(NodeState::CannotWrite { since_unix_ms }) => Alarm {
            kind: AlarmKind::CannotWrite,
            detail: "the node cannot write its ledger; is the data folder's disk full?".into(),
            since_unix_ms,
        },
        Err(error) => {
            let detail = format!("cannot tell whether the node is running: {error}");
            chain_unreadable(detail, read_at)
        }
    };

    let is_recorded = alarms.iter().any(|alarm| alarm.kind == added.kind);
    if !is_recorded {
        alarms.push(added);
    }
    Ok(alarms)
}

fn chain_unreadable(detail: String, since_unix_ms: u64) -> Alarm {
    Alarm {
        kind: AlarmKind::ChainUnreadable,
        detail,
        since_unix_ms,
    }
}
