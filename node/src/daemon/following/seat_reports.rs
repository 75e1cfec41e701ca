//! Finds the reports of a peer that has a seat, and holds them against that peer's log.

use scrutineer_config::{BlockNumber, Campaign, Hotkey, SubmissionId};
use scrutineer_ledger::Reader;
use scrutineer_protocol::evidence::{Fault, Log};
use scrutineer_protocol::panel::Seating;
use scrutineer_protocol::swaps::Swaps;

use super::ALARM_BLOCKS;

/// Of each campaign. This bounds the work of one block.
const MOST_VERDICTS: usize = 256;

/// What the signer has lately reported in `campaign` that its log does not bear out.
pub(super) fn contradiction(
    ledger: &Reader,
    campaign: &Campaign,
    log: &Log,
) -> anyhow::Result<Option<String>> {
    match check(ledger, campaign, log) {
        Ok(()) => Ok(None),
        // The node's own fault says nothing of the peer.
        Err(Fault::Ledger(error)) => Err(error.into()),
        Err(fault) => Ok(Some(format!("in campaign {}, {fault}", campaign.id))),
    }
}

fn check(ledger: &Reader, campaign: &Campaign, log: &Log) -> Result<(), Fault> {
    let head = ledger.head()?;
    // Retention may have taken an ended campaign's submissions out of the log.
    if campaign.has_ended_at(head) {
        return Ok(());
    }
    // Before the panel, so that this has taken in every earlier block.
    let cursor = ledger.cursor()?.unwrap_or_default();
    let Some(panel) = ledger.panel(campaign)? else {
        return Ok(());
    };
    let swaps = ledger.swaps()?;
    let signer = log.summary.signer;
    let Some(seat) = panel.seating.seat_of(signer, &swaps) else {
        return Ok(());
    };

    let record = panel.record_of(seat);
    let heard_at = record.heard_at.unwrap_or_default();
    if key_before(&panel.seating, seat, &swaps, heard_at) == signer {
        log.check_evidence_link(record)?;
    }

    // Before the founding, the signer may have gone by a panel of its own.
    if let Some(founding) = panel.founding
        && let Some(known) = log.summary.campaigns.get(&campaign.id)
    {
        known.check_rebased_tries(&panel.sent_to_rebase, founding.block.next()..cursor)?;
    }

    let oldest_age = log.summary.blocks_to_tell_of_a_round() + ALARM_BLOCKS;
    for verdict in ledger.newest_verdicts(campaign.id, MOST_VERDICTS)? {
        let is_recent = head.since(verdict.block) < oldest_age;
        let committed_at = verdict.submission.block;
        if is_recent && key_before(&panel.seating, seat, &swaps, committed_at) == signer {
            log.check_shown_finding(campaign.id, &verdict, seat)?;
        }
    }
    Ok(())
}

/// What a seat reported before a hotkey swap rests on its old key's log.
fn key_before(seating: &Seating, seat: Hotkey, swaps: &Swaps, block: BlockNumber) -> Hotkey {
    let start = SubmissionId { block, event: 0 };
    seating.present_key(seat, &swaps.before(start))
}
