//! Makes an honest seat's next report. It mirrors the daemon's reporter.

use scrutineer_chain_types::CarriedList;
use scrutineer_config::{BlockNumber, Digest, Hotkey};
use scrutineer_protocol::panel::{EvidenceLink, Panel, Report, Room, Seat, pack};

use crate::chain::Chain;
use crate::ledger::Ledger;
use crate::script::{Script, TEMPO};

/// What came of one look.
#[derive(Default)]
pub struct Look {
    /// With its payload. Its findings are journalled.
    pub report: Option<(Report, String)>,
    /// Whether statements are due that it does not hold.
    pub has_more_to_say: bool,
}

impl Ledger {
    pub fn look_at(&mut self, panel: &Panel, script: &Script, chain: &Chain, key: Hotkey) -> Look {
        let Some(seat) = panel.seating.seat_of(key, &self.swaps) else {
            return Look::default();
        };
        let block = BlockNumber(self.cursor);
        let seat = Seat {
            campaign: &script.campaign,
            panel,
            seat,
            block,
            own: &self.own_work(panel),
            journal: &self.journal,
            secret: Digest::of(key.0.0),
            judged_until: panel.founding.is_none().then(|| self.own_judging_until()),
        };
        let due = seat.statements_due();
        let needs_a_heartbeat = seat.is_a_heartbeat_due();
        let has_a_time_out = panel.awaits_a_report(block);
        if due.is_empty() && !needs_a_heartbeat && !has_a_time_out {
            return Look::default();
        }

        let mut own = self.own_commitments.get(&key).cloned().unwrap_or_default();
        let mut previous = own.newest_block().unwrap_or_default();
        if let Some((block, payload)) = chain.commitment_of(key) {
            own.note_a_list(CarriedList::in_commitment(*block, payload));
            previous = previous.max(*block);
        }
        if previous >= block {
            return Look::default();
        }

        let next_start = BlockNumber(chain.epoch_start() + TEMPO);
        let room = Room {
            own: &own,
            epoch_start: BlockNumber(chain.epoch_start()),
            heartbeats_left: next_start.since(block) / panel.seating.heartbeat_blocks(),
            is_a_heartbeat: needs_a_heartbeat,
        };
        let mut report = Report {
            previous,
            evidence: Some(EvidenceLink {
                bundle: block.0,
                digest: Digest([1; 32]),
            }),
            checkpoint: Some(Digest([2; 32])),
            sections: Vec::new(),
        };
        let due_count = due.len();
        for (_, sealed) in pack(&mut report, due, &room) {
            self.journal.insert(sealed.submission, sealed);
        }

        let packed = report.statements_on(script.campaign.id).count();
        let ends_a_wait = has_a_time_out && room.can_spare_a_report();
        let is_sent = packed > 0 || needs_a_heartbeat || ends_a_wait;
        let payload = report.payload(own.list.as_ref());
        Look {
            report: is_sent.then_some((report, payload)),
            has_more_to_say: packed < due_count,
        }
    }
}
