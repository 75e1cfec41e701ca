//! A node's health: green while no alarm stands.

use std::path::Path;

use scrutineer_ledger::{Ledger, LedgerError};
use scrutineer_protocol::alarm::{Alarm, AlarmKind};

use crate::host::clock::unix_ms;
use crate::host::run_lock::{NodeState, node_state};

/// A node that is dead, frozen or unable to write cannot record an alarm, so one is added for it.
pub(crate) fn alarms(
    ledger: &Ledger,
    data_dir: &Path,
    stall_after_s: u64,
) -> Result<Vec<Alarm>, LedgerError> {
    let mut alarms = ledger.alarms()?;
    let read_at = ledger.read_at()?.unwrap_or(0);
    let is_idle = unix_ms().saturating_sub(read_at) > stall_after_s * 1000;

    let added = match node_state(data_dir) {
        Ok(NodeState::Running) if !is_idle => return Ok(alarms),
        Ok(NodeState::Running) => unread(
            format!("no block has been read in the last {stall_after_s} s"),
            read_at,
        ),
        Ok(NodeState::Stopped) => unread("the node is not running".into(), read_at),
        Ok(NodeState::CannotWrite { since_unix_ms }) => {
            let detail = "the node cannot write its ledger; is the data folder's disk full?".into();
            Alarm {
                kind: AlarmKind::CannotWrite,
                detail,
                since_unix_ms,
            }
        }
        Err(error) => unread(
            format!("cannot tell whether the node is running: {error}"),
            read_at,
        ),
    };
    if alarms.iter().all(|alarm| alarm.kind != added.kind) {
        alarms.push(added);
    }
    Ok(alarms)
}

fn unread(detail: String, since_unix_ms: u64) -> Alarm {
    Alarm {
        kind: AlarmKind::ChainUnreadable,
        detail,
        since_unix_ms,
    }
}
